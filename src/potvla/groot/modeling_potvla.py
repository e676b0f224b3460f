"""LeRobot's GR00T policy with the object-token branch."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lerobot.policies.groot.configuration_groot import infer_groot_n1_7_action_horizon, is_raw_groot_n1_7_checkpoint
from lerobot.policies.groot.modeling_groot import GrootPolicy
from lerobot.policies.groot.processor_groot import N1_7_EMBODIMENT_MAPPING
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from potvla import tokens
from potvla.data.dataset import Dataset
from potvla.data.sidecar import get_default_directory, read_setup, read_sidecars
from potvla.errors import PotvlaError
from potvla.groot.configuration_potvla import PotvlaConfig
from potvla.groot.static_inference import StaticInference
from potvla.learning.head import ObjectTokenHead

_FEATURES, _MASK, _ = tokens.MODEL_KEYS
_BRANCH_MODULE = "action_head.branch"
_EMBODIMENT_MODULES = [f"action_head.{name}" for name in ("state_encoder", "action_encoder", "action_decoder")]
"""The base model has no trained weights in them for a new embodiment."""


class PotvlaPolicy(GrootPolicy):
    """Takes object tokens from the batch or, in training, from the sidecars by episode and frame index."""

    name = "potvla"
    config_class = PotvlaConfig

    def __init__(self, config: PotvlaConfig, dataset_meta: Any = None, **kwargs: Any) -> None:
        if config.object_tokens and config.token_schema != tokens.SCHEMA:
            raise PotvlaError(f"token_schema: the checkpoint was trained on {config.token_schema}, not {tokens.SCHEMA}")
        # Upstream passes no dataset_meta when it loads a base model by --policy.pretrained_path.
        sidecars, dataset_meta = {}, dataset_meta or getattr(config, "_runtime_dataset_meta", None)
        if dataset_meta is not None:
            base_horizon = infer_groot_n1_7_action_horizon(config.get_base_directory(), config.embodiment_tag)
            config.n_action_steps = min(config.n_action_steps, base_horizon or config.n_action_steps)
            config.fps, root = dataset_meta.fps, Path(dataset_meta.root)
            if config.object_tokens:  # Before the weights load, so that an error is raised early.
                directory = Path(config.sidecars or get_default_directory(root))
                sidecars = read_sidecars(directory, Dataset(root), for_training=True)
                config.monitor_setup = read_setup(directory)
        super().__init__(config, **kwargs)
        self._sidecars = sidecars
        self._groot_model.get_action = StaticInference(self._groot_model, config.static_inference)
        if sidecars:  # A checkpoint that is loaded afterwards overwrites these statistics.
            features = np.concatenate([arrays[_FEATURES][arrays[_MASK]] for arrays in sidecars.values()])
            self.head.branch.standardise.fit_statistics(torch.from_numpy(features))

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: str | Path, **kwargs: Any) -> Self:
        """Loads a checkpoint. For inference on a GPU it also compiles, so that a rollout's first tick does not."""
        if (config := kwargs.get("config")) and is_raw_groot_n1_7_checkpoint(pretrained_name_or_path):
            config.base_model_path = str(pretrained_name_or_path)  # Upstream recognizes only a sharded base model.
            return cls(config).eval()
        policy = super().from_pretrained(pretrained_name_or_path, **kwargs)
        if policy.head.device.type == "cuda" and policy._inference.is_enabled and kwargs.get("dataset_meta") is None:
            batch = policy._make_warm_up_batch()
            with torch.random.fork_rng([policy.head.device]):
                policy.predict_action_chunk(batch)
        return policy

    def train(self, mode: bool = True) -> Self:
        if mode:
            self._inference.release_snapshot()
        return super().train(mode)

    def eval(self) -> Self:
        """Upstream calls this for every action, and visiting all modules takes milliseconds."""
        return self.train(False) if self.training else self

    @property
    def _inference(self) -> StaticInference:
        return self._groot_model.get_action

    @property
    def head(self) -> nn.Module:
        return self._groot_model.action_head

    def _create_groot_model(self) -> nn.Module:
        model = super()._create_groot_model()
        if self.config.object_tokens:
            ObjectTokenHead.attach_object_branch(model.action_head)
        if self.config.gradient_checkpointing:
            for block in model.action_head.model.transformer_blocks:
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        return model

    def _get_default_peft_targets(self) -> dict[str, Any]:
        targets = r".*\.action_head\.model\.transformer_blocks\..*\.to_(q|k|v|out\.0)"
        return {"target_modules": targets, "modules_to_save": list(_EMBODIMENT_MODULES)}

    def _validate_peft_config(self, peft_config: Any) -> None:
        """Trains and saves the object branch in full: it is new, so an adapter cannot correct it."""
        super()._validate_peft_config(peft_config)
        if self.config.object_tokens:
            peft_config.modules_to_save = list(dict.fromkeys([*(peft_config.modules_to_save or ()), _BRANCH_MODULE]))

    def _filter_groot_inputs(self, batch: dict[str, Tensor], *, include_action: bool) -> dict[str, Tensor]:
        """Adds the object tokens, whose keys upstream drops."""
        inputs = super()._filter_groot_inputs(batch, include_action=include_action)
        if not include_action and "action_mask" in inputs:
            self._set_action_horizon(inputs["action_mask"].shape[1])
        if not self.config.object_tokens:
            return inputs
        objects, count = self._get_objects(batch), None
        if include_action or not self._inference.is_enabled:  # A graph keeps the padded slots, for a static shape.
            count = max(objects[_MASK].bool().any(dim=0).nonzero().flatten().tolist(), default=0) + 1
        return inputs | {key: values[:, :count].to(self.head.device) for key, values in objects.items()}

    def _set_action_horizon(self, horizon: int) -> None:
        """Denoises as many rows as the saved preprocessor pads to in training. Upstream always denoises 40."""
        self._groot_model.config.action_horizon = self.head.config.action_horizon = self.head.action_horizon = horizon

    @torch.compiler.disable
    def _get_objects(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if all(key in batch for key in tokens.MODEL_KEYS):
            return {key: batch[key] for key in tokens.MODEL_KEYS}
        if not self._sidecars or "episode_index" not in batch or "frame_index" not in batch:
            raise PotvlaError(
                f"this policy takes object tokens, but the batch lacks {', '.join(tokens.MODEL_KEYS)}; "
                "at inference they are computed from the observation's depth image"
            )
        indices = list(
            zip(batch["episode_index"].flatten().tolist(), batch["frame_index"].flatten().tolist(), strict=True)
        )
        return {
            key: torch.from_numpy(np.stack([self._sidecars[episode][key][frame] for episode, frame in indices]))
            for key in tokens.MODEL_KEYS
        }

    def _make_warm_up_batch(self) -> dict[str, Tensor]:
        """Returns a preprocessed batch with one 16 x 16 grid of patches, a short prompt and one object."""
        qwen, head = self._groot_model.backbone.model.config, self.head.config
        vision, generator = qwen.vision_config, torch.Generator().manual_seed(0)
        image_ids = [qwen.image_token_id] * (16 // vision.spatial_merge_size) ** 2
        input_ids = torch.tensor([[qwen.vision_start_token_id, *image_ids, qwen.vision_end_token_id, 0]])
        patch_size = vision.in_channels * vision.temporal_patch_size * vision.patch_size**2
        is_used = torch.arange(tokens.SLOTS)[None] == 0
        objects = torch.rand(1, tokens.SLOTS, tokens.FEATURES, generator=generator), is_used, is_used.long()
        return {
            "input_ids": input_ids,
            "attention_mask": torch.ones_like(input_ids),
            "pixel_values": torch.rand(16 * 16, patch_size, generator=generator),
            "image_grid_thw": torch.tensor([[1, 16, 16]]),
            "state": torch.zeros(1, head.state_history_length, head.max_state_dim),
            "embodiment_id": torch.tensor([N1_7_EMBODIMENT_MAPPING.get(self.config.embodiment_tag, 0)]),
            **dict(zip(tokens.MODEL_KEYS, objects, strict=True)),
        }
