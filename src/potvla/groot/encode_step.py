"""Upstream's image and prompt encoding at inference: token ids are cached, and images go through a CUDA graph."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from lerobot.lerobot_types import EnvTransition, TransitionKey
from lerobot.policies.groot.processor_groot import GrootN17VLMEncodeStep
from lerobot.utils.device_utils import get_safe_torch_device
from torch import Tensor

from potvla.perception.cuda_graphs import GraphCache

_PROMPT_CACHE_SIZE = 32


@dataclass
class CachedEncodeStep(GrootN17VLMEncodeStep):
    """It inherits upstream's registry name and fields, so a saved pipeline is upstream's."""

    def __post_init__(self) -> None:
        self._prompts: dict[Any, dict[str, Tensor]] = {}
        self._graphs: GraphCache | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prompts": {}, "_graphs": None}  # CUDA graphs cannot be copied.

    @classmethod
    def from_upstream(cls, step: GrootN17VLMEncodeStep, device: str) -> "CachedEncodeStep":
        return cls(
            **{field.name: getattr(step, field.name) for field in fields(step) if field.init} | {"device": device}
        )

    def __call__(self, transition: EnvTransition) -> EnvTransition:
        observation = dict(transition.get(TransitionKey.OBSERVATION) or {})
        data = transition.get(TransitionKey.COMPLEMENTARY_DATA) or {}
        if self.training or "video" not in observation or "language" not in data:
            return super().__call__(transition)
        video = observation.pop("video")
        key = tuple(data["language"]), tuple(video.shape)
        if key not in self._prompts:
            if len(self._prompts) == _PROMPT_CACHE_SIZE:
                del self._prompts[next(iter(self._prompts))]
            self._prompts[key] = self._encode_prompt(video, data["language"])
        encoded = self._prompts[key] | {"pixel_values": self._encode_video(video)}
        return transition | {TransitionKey.OBSERVATION: observation, TransitionKey.COMPLEMENTARY_DATA: data | encoded}

    def _encode_prompt(self, video: Any, language: list[str]) -> dict[str, Tensor]:
        """Returns upstream's outputs other than the pixel values. They depend only on the shape of ``video``."""
        inputs = {TransitionKey.OBSERVATION: {"video": video}, TransitionKey.COMPLEMENTARY_DATA: {"language": language}}
        with torch.inference_mode(False):
            encoded = super().__call__(inputs)[TransitionKey.COMPLEMENTARY_DATA]
            return {
                key: value.to(self._get_device())
                for key, value in encoded.items()
                if key not in ("language", "pixel_values")
            }

    def _encode_video(self, video: Any) -> Tensor:
        """Converts uint8 frames (B, time, view, H, W, 3) to normalized patches."""
        if self._graphs is None:
            processor, device = self.proc.image_processor, self._get_device()
            scale = processor.rescale_factor if processor.do_rescale else 1.0
            statistics = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
            self._mean, self._std = (torch.tensor(x, device=device).view(-1, 1) * (1 / scale) for x in statistics)
            self._graphs = GraphCache(self._compute_patches, device)
        if self.use_albumentations:  # These checkpoints are trained on OpenCV's resize, which runs on the CPU.
            video = np.array(self._build_sample_images(video, len(video), None))
        return self._graphs(torch.as_tensor(video))[0]

    def _compute_patches(self, video: Tensor) -> list[Tensor]:
        if self.use_albumentations:
            frames = list(video.flatten(0, 1).permute(0, 3, 1, 2))
        else:
            frames = [frame for sample in self._build_sample_images(video, len(video), None) for frame in sample]
        # The processor's own normalization reads tensors from a cache that could free them while the graph lives.
        patches = self.proc.image_processor(
            frames, do_rescale=False, do_normalize=False, input_data_format="channels_first", return_tensors="pt"
        )["pixel_values"]
        return [((patches.unflatten(1, (3, -1)) - self._mean) / self._std).flatten(1)]

    def _get_device(self) -> torch.device:
        return get_safe_torch_device(self.device or "cpu")
