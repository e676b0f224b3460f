"""``GR00TN17.get_action`` as one CUDA graph per input shape, kept consistent with the model's weights."""

import gc
import logging
from collections.abc import Mapping
from typing import Any

import torch
from lerobot.policies.common.flow_matching import sample_noise
from torch import Tensor, nn
from transformers import BatchFeature

from potvla import tokens
from potvla.groot.static_backbone import EncodedPrompt, Rows, StaticBackbone
from potvla.groot.static_head import StaticHead
from potvla.perception.cuda_graphs import MAX_RELATIVE_ERROR, GraphCache, is_close_in_norm, use_inference_context

logger = logging.getLogger(__name__)
_KNOWN_PACKAGES = {"torch", "transformers", "diffusers", "lerobot", "potvla"}
_SAMPLES_PER_TENSOR = 64


class StaticInference:
    """A replacement for ``model.get_action``. What the static path does not cover goes to upstream's method.

    ``enabled`` None enables the static path on CUDA only.
    """

    def __init__(self, model: nn.Module, enabled: bool | None) -> None:
        self._model, self._enabled = model, enabled
        self._snapshot: _Snapshot | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_snapshot": None}  # CUDA graphs cannot be copied.

    @property
    def is_enabled(self) -> bool:
        return self._model.device.type == "cuda" if self._enabled is None else self._enabled

    def release_snapshot(self) -> None:
        """Frees the fused weights and the graphs. The next call rebuilds them."""
        if self._snapshot is not None:
            self._snapshot = None
            gc.collect()  # Its caches hold bound methods, which makes reference cycles.

    @torch.compiler.disable
    def __call__(
        self, inputs: dict[str, Tensor], options: dict[str, Any] | None = None, *, noise: Tensor | None = None
    ) -> BatchFeature:
        if not (self.is_enabled and _is_uniform_batch(inputs)):
            return self._run_eager(inputs, options, noise)
        model, device = self._model, self._model.device
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else model.dtype
        if noise is None:
            noise = sample_noise(
                (len(inputs["state"]), model.config.action_horizon, model.config.max_action_dim), device
            )
        snapshot = self._snapshot
        if snapshot is not None and (snapshot.device, snapshot.dtype) == (device, dtype):
            # The replay is asynchronous, so the host checks the weights while the GPU computes.
            actions = snapshot.predict_actions(inputs, options, noise) if snapshot.is_verified else None
            if snapshot.fingerprint.matches_model():
                return self._run_eager(inputs, options, noise) if actions is None else _wrap_actions(actions)
        del snapshot  # This reference would keep its memory allocated during the rebuild.
        return self._rebuild_snapshot(dtype, inputs, options, noise)

    def _rebuild_snapshot(
        self, dtype: torch.dtype, inputs: dict[str, Tensor], options: dict[str, Any] | None, noise: Tensor
    ) -> BatchFeature:
        """Returns the actions for ``inputs``, after comparing the new snapshot's with the eager ones."""
        self.release_snapshot()
        expected, snapshot = self._run_eager(inputs, options, noise), _Snapshot(self._model, dtype)
        if (reason := _find_unsupported_feature(self._model)) is None:
            snapshot.convert_weights()
            actions = snapshot.predict_actions(inputs, options, noise)
            if is_close_in_norm(actions, expected["action_pred"]):
                snapshot.is_verified, self._snapshot = True, snapshot
                return _wrap_actions(actions)
            reason = f"its actions have a relative error above {MAX_RELATIVE_ERROR}"
        logger.warning("Static inference is off for these weights, so chunks are computed eagerly: %s", reason)
        self._snapshot = _Snapshot(self._model, dtype)
        return expected

    def _run_eager(
        self, inputs: dict[str, Tensor], options: dict[str, Any] | None, noise: Tensor | None
    ) -> BatchFeature:
        return type(self._model).get_action(self._model, inputs, options, noise=noise)


class _Snapshot:
    """The static path for the weights that ``model`` has now."""

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        self._model, self.device, self.dtype = model, model.device, dtype
        self.fingerprint, self.is_verified = _Fingerprint(model), False

    def convert_weights(self) -> None:
        with use_inference_context(self.device):
            self._backbone = StaticBackbone(self._model.backbone, self.dtype)
            self._head = StaticHead(self._model.action_head, self.dtype)
        self._graphs = GraphCache(self._run_model, self.device)

    def predict_actions(self, inputs: dict[str, Tensor], options: dict[str, Any] | None, noise: Tensor) -> Tensor:
        with use_inference_context(self.device):
            prompt = self._backbone.encode_prompt(_to_rows(inputs["input_ids"]), _to_rows(inputs["image_grid_thw"]))
            actions, velocity_scale = _apply_action_prefix(noise.float(), inputs.get("action"), options)
        objects = [inputs[key] for key in tokens.MODEL_KEYS if key in inputs]
        arguments = int(inputs["embodiment_id"][0]), inputs["pixel_values"], inputs["state"], actions, velocity_scale
        return self._graphs(*arguments, *prompt, *objects)[0]

    def _run_model(
        self, embodiment_id: int, pixel_values: Tensor, state: Tensor, actions: Tensor, scale: Tensor, *rest: Tensor
    ) -> list[Tensor]:
        field_count = len(EncodedPrompt._fields)
        prompt, objects = EncodedPrompt._make(rest[:field_count]), rest[field_count:]
        features = self._backbone(pixel_values, prompt)
        return [self._head(features, prompt, embodiment_id, state, actions, scale, objects)]


class _Fingerprint:
    """Detects changed weights without reading all of them.

    Addresses reveal replaced tensors and version counters reveal in-place writes. Fused optimizers and writes to
    ``.data`` leave the counters unchanged, so evenly spaced elements of every tensor are compared too.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model, self._identity = model, self._get_identity(model)
        # These views also keep the storage alive that the graphs read.
        flat = (tensor.detach().flatten() for tensor in _list_tensors(model) if tensor.is_floating_point())
        self._views: dict[torch.dtype, list[Tensor]] = {}
        for tensor in flat:
            self._views.setdefault(tensor.dtype, []).append(tensor[:: len(tensor) // _SAMPLES_PER_TENSOR + 1])
        self._samples = self._read_samples()

    def matches_model(self) -> bool:
        return self._get_identity(self._model) == self._identity and torch.equal(self._read_samples(), self._samples)

    def _read_samples(self) -> Tensor:
        with torch.autocast(self._model.device.type, enabled=False):
            return torch.cat([torch.cat(views).view(torch.uint8) for views in self._views.values()])

    @staticmethod
    def _get_identity(model: nn.Module) -> list[tuple[int, int] | int]:
        versions = [(x.data_ptr(), 0 if x.is_inference() else x._version) for x in _list_tensors(model)]
        return [model.action_head.num_inference_timesteps, *versions]


def _list_tensors(model: nn.Module) -> list[Tensor]:
    """Returns the parameters and buffers. ``parameters()`` builds every name, which takes several times as long."""
    modules, tensors = [model], []
    for module in modules:
        if module is not None:
            modules += module._modules.values()
            tensors += module._parameters.values()
            tensors += module._buffers.values()
    return [tensor for tensor in tensors if tensor is not None]


def _find_unsupported_feature(model: nn.Module) -> str | None:
    for module in model.modules():
        if type(module).__module__.partition(".")[0] not in _KNOWN_PACKAGES:  # An adapter or a quantized layer.
            return f"the model contains a {type(module).__module__}.{type(module).__name__}"
    head, qwen = model.action_head, model.backbone.model.config
    transformers = [x for x in (head.model, head.vl_self_attention) if not isinstance(x, nn.Identity)]
    requirements = {
        "unsharded, unquantized parameters": all(type(x) is nn.Parameter for x in model.parameters()),
        **{key: getattr(head.config, key) for key in ("use_alternate_vl_dit", "use_vlln", "add_pos_embed")},
        "norm_type ada_norm": head.model.config.norm_type == "ada_norm",
        "activation_fn gelu-approximate": all(x.config.activation_fn == "gelu-approximate" for x in transformers),
        "positional_embeddings None": all(x.config.positional_embeddings is None for x in transformers),
        "hidden_act gelu_pytorch_tanh and silu": qwen.vision_config.hidden_act == "gelu_pytorch_tanh"
        and qwen.text_config.hidden_act == "silu",
    }
    return next((f"it needs {name}" for name, is_met in requirements.items() if not is_met), None)


def _is_uniform_batch(inputs: Mapping[str, Tensor]) -> bool:
    """True for still images on one grid, one embodiment, and prompts of one length.

    Upstream's head attends to the padding of shorter prompts, so only upstream's path reproduces such a batch.
    """
    if "pixel_values_videos" in inputs:
        return False
    grids, embodiments = set(_to_rows(inputs["image_grid_thw"])), set(inputs["embodiment_id"].tolist())
    return len(grids) == len(embodiments) == 1 and grids.pop()[0] == 1 and bool(inputs["attention_mask"].all())


def _apply_action_prefix(noise: Tensor, prefix: Tensor | None, options: dict[str, Any] | None) -> tuple[Tensor, Tensor]:
    """Returns the initial actions and the velocity scale (horizon, 1), for upstream's real-time chunking options."""
    scale = torch.ones(noise.shape[1], 1)
    if prefix is None or options is None:
        return noise, scale
    end, overlap, frozen = (options[key] for key in ("action_horizon", "rtc_overlap_steps", "rtc_frozen_steps"))
    ramp = 1 - torch.exp(-options["rtc_ramp_rate"] * torch.linspace(0, 1, overlap - frozen + 2))
    scale[:frozen, 0], scale[frozen:overlap, 0] = 0, ramp[1:-1] / ramp[-1].clamp_min(1e-8)
    return torch.cat((prefix[:, end - overlap : end].to(noise), noise[:, overlap:]), dim=1), scale


def _to_rows(matrix: Tensor) -> Rows:
    return tuple(map(tuple, matrix.tolist()))


def _wrap_actions(actions: Tensor) -> BatchFeature:
    return BatchFeature({"action_pred": actions})
