"""Loads transformers checkpoints for the segmenters."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from potvla.errors import PotvlaError


class ModelFamily(NamedTuple):
    processor_class: Any
    model_class: Any
    model_types: tuple[str, ...]
    """The accepted values of ``model_type`` in ``config.json``."""
    download_advice: str
    edit_config: Callable[[Any], None] | None = None


def load_pretrained(family: ModelFamily, name: str) -> tuple[Any, Any]:
    """Return the processor and the float32 model, on the GPU if there is one.

    Only safetensors are read: other formats are pickles.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model_type = transformers.PreTrainedConfig.get_config_dict(name)[0].get("model_type")
        if model_type not in family.model_types:
            raise PotvlaError(f"{name}: expected the model_type {' or '.join(family.model_types)}, got {model_type}")
        processor = family.processor_class.from_pretrained(name)
        config = getattr(family.model_class, "config_class", transformers.AutoConfig).from_pretrained(name)
        if family.edit_config:
            family.edit_config(config)
        model, loading_info = family.model_class.from_pretrained(
            name, config=config, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        detail = cause if Path(name).exists() else f"{family.download_advice}. ({cause})"
        raise PotvlaError(f"cannot load {name}: {detail}") from None
    if missing := loading_info["missing_keys"]:  # transformers initializes them randomly, without an error.
        raise PotvlaError(f"{name}: expected the weights of {type(model).__name__}, but {len(missing)} are missing")
    return processor, model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def select_dtype(device: torch.device) -> torch.dtype:
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 else torch.float32
