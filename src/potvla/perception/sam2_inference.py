"""SAM 2.1's video model, one frame at a time, over a batch of objects. On a GPU it runs as CUDA graphs.

transformers' inference session keeps every frame's outputs and loops over objects. Here each object has a fixed number
of memories, so memory use is bounded and every shape is static.
"""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

from potvla.geometry import Array
from potvla.perception.cuda_graphs import GraphCache, autocast_to, cast_matrices, use_inference_context
from potvla.perception.tracking_network import RECENT_MEMORY_COUNT, MaskPrediction, PixelBox

INPUT_SIZE, _BOX_INPUT_SIZE, _POINT_INPUT_SIZE = 320, 640, 1024
"""The weights were trained at 1024. Below it, a point selects the wrong extent more often, but a box does not."""
_OBJECT_BATCH_SIZE = 8
"""Bounds the memory of one pass and the number of graphs."""


def set_input_size(config: Any) -> None:
    """Set every field of a ``Sam2VideoConfig`` that depends on the input size. No weight does."""
    config.image_size = config.prompt_encoder_config.image_size = INPUT_SIZE
    config.vision_config.backbone_feature_sizes = [[INPUT_SIZE // stride] * 2 for stride in (4, 8, 16)]
    config.memory_attention_rope_feat_sizes = [INPUT_SIZE // 16] * 2


class Sam2Inference:
    """A ``TrackingNetwork``. It takes ownership of ``model``, and casts the matrices that it multiplies in ``dtype``.

    A memory is a matrix with a row per image patch, followed by the object pointer split into rows.
    """

    def __init__(self, processor: Any, model: nn.Module, dtype: torch.dtype) -> None:
        self._model, self._dtype, self._device = model, dtype, model.device
        self.input_size, self.box_input_size, self.point_input_size = INPUT_SIZE, _BOX_INPUT_SIZE, _POINT_INPUT_SIZE
        with use_inference_context(self._device):
            self._precompute_constants(processor)
        cast_matrices(dtype, model.vision_encoder, model.mask_decoder, model.memory_attention, model.memory_encoder)
        self._run_encoder = GraphCache(self._encode_pixels, self._device)
        self._run_prompt = GraphCache(self._decode_prompt, self._device)
        self._run_mask_encoder = GraphCache(self._encode_mask, self._device)
        self._run_logit_encoder = GraphCache(self._encode_logits, self._device)
        self._run_propagation = GraphCache(self._decode_memories, self._device)
        if self._device.type == "cuda":  # Captures the encoder before the first frame.
            for size in (self.input_size, self.box_input_size):
                self.encode_image(np.zeros((64, 64, 3), np.uint8), size)

    def encode_image(self, color: Array, size: int) -> Sequence[Tensor]:
        return self._run_encoder(torch.from_numpy(_resize_square(color, size)))

    def encode_mask(self, features: Sequence[Tensor], mask: Array) -> Tensor:
        resized = _resize_square(mask.astype(np.float32), self.input_size) > 0.5
        return self._run_mask_encoder(torch.from_numpy(resized), *features)[0]

    def segment_prompt(
        self, features: Sequence[Tensor], box: PixelBox | None, point: tuple[float, float] | None
    ) -> list[MaskPrediction]:
        points = [*([box[:2], box[2:]] if box else []), *([point] if point else [])]
        labels = [2, 3] * bool(box) + [1] * bool(point)  # SAM's labels for the two corners and a foreground point.
        coordinates = self.input_size * torch.tensor([[points]], dtype=torch.float32) - 0.5
        return _split_predictions(*self._run_prompt(coordinates, torch.tensor([[labels]]), *features))

    def propagate_masks(
        self, features: Sequence[Tensor], memories: Sequence[Sequence[Tensor]]
    ) -> list[list[MaskPrediction]]:
        candidates: list[list[MaskPrediction]] = []
        for batch in batched(memories, _OBJECT_BATCH_SIZE):
            banks = torch.stack([torch.stack(list(bank)) for bank in batch])
            logits, scores, tokens = self._run_propagation(banks, *features)
            candidates += map(_split_predictions, logits.cpu(), scores.cpu(), tokens)
        return candidates

    def encode_predictions(self, features: Sequence[Tensor], predictions: Sequence[MaskPrediction]) -> list[Tensor]:
        memories: list[Tensor] = []
        for batch in batched(predictions, _OBJECT_BATCH_SIZE):
            logits = torch.from_numpy(np.stack([prediction.logits for prediction in batch]))
            tokens = torch.stack([prediction.token for prediction in batch])
            memories += self._run_logit_encoder(logits, tokens, features[-1])[0]
        return memories

    def _precompute_constants(self, processor: Any) -> None:
        model, device = self._model, self._device
        self._mean, self._std = (
            255 * torch.tensor(x, device=device) for x in (processor.image_mean, processor.image_std)
        )
        shape = torch.Size((1, 1, *model.backbone_feature_sizes[-1]))
        self._image_position, patch_position = (
            module.position_encoding(shape, device, torch.float32).flatten(2).permute(2, 0, 1)
            for module in (model.vision_encoder.neck, model.memory_encoder)
        )
        ages = list(range(RECENT_MEMORY_COUNT, 0, -1))
        patch_times = model.memory_temporal_positional_encoding[[-1, *(age - 1 for age in ages)]]
        max_age = model.config.max_object_pointers_in_encoder - 1
        pointer_times = get_1d_sine_pe(torch.tensor([max_age, *ages], device=device) / max_age, model.hidden_dim)
        pointer_position = model.temporal_positional_encoding_projection_layer(pointer_times)
        pointer_position = pointer_position.repeat_interleave(model.hidden_dim // model.mem_dim, dim=0)
        self._memory_position = torch.cat(((patch_position + patch_times).flatten(0, 1), pointer_position[:, None]))

    def _encode_pixels(self, image: Tensor) -> list[Tensor]:
        """Return the feature pyramid of an (S, S, 3) uint8 image, finest first.

        Upstream's neck also computes a position encoding for each level at every call.
        """
        encoder, decoder = self._model.vision_encoder, self._model.mask_decoder
        with autocast_to(self._dtype, self._device):
            pixel_values = ((image - self._mean) / self._std).permute(2, 0, 1)[None]
            stages = encoder.backbone(pixel_values).intermediate_hidden_states
            coarsest, coarse, medium, fine = (
                convolution(stage.permute(0, 3, 1, 2))
                for convolution, stage in zip(encoder.neck.convs, stages[::-1], strict=True)
            )
            return [decoder.conv_s0(fine), decoder.conv_s1(medium), coarse + F.interpolate(coarsest, scale_factor=2.0)]

    def _decode_prompt(self, points: Tensor, labels: Tensor, *pyramid: Tensor) -> list[Tensor]:
        embedding = pyramid[-1] + self._model.no_memory_embedding.view(1, -1, 1, 1)
        logits, scores, *_ = self._decode_masks(embedding, pyramid, points, labels)
        return [logits[0], scores[0]]

    def _encode_mask(self, mask: Tensor, *pyramid: Tensor) -> list[Tensor]:
        """The decoder runs only for the object pointer."""
        mask = mask[None, None].float()
        dense = self._model.prompt_encoder.mask_embed(self._model.mask_downsample(mask))
        tokens = self._decode_masks(pyramid[-1], pyramid, dense=dense)[2]
        return [self._encode_memories(pyramid[-1], mask, tokens[:, 0])[0]]

    def _decode_memories(self, banks: Tensor, *pyramid: Tensor) -> list[Tensor]:
        """``banks`` is (objects, memories, rows, channels)."""
        count, patch_count = len(banks), len(self._image_position)
        patches, pointers = (x.flatten(1, 2) for x in (banks[:, :, :patch_count], banks[:, :, patch_count:]))
        with autocast_to(self._dtype, self._device):
            conditioned = self._model.memory_attention(
                pyramid[-1].float().flatten(2).permute(2, 0, 1).expand(-1, count, -1),
                torch.cat((patches, pointers), dim=1).transpose(0, 1),
                self._image_position,
                self._memory_position,
                pointers.shape[1],
            )
        embedding = conditioned[0].transpose(1, 2).unflatten(2, pyramid[-1].shape[2:])
        logits, scores, tokens, presence = self._decode_masks(embedding, pyramid)
        return [logits, scores * (presence > 0), tokens]

    def _encode_logits(self, logits: Tensor, tokens: Tensor, features: Tensor) -> list[Tensor]:
        masks = F.interpolate(logits[:, None], (self.input_size, self.input_size), mode="bilinear").sigmoid()
        return [self._encode_memories(features, masks, tokens)]

    def _decode_masks(
        self,
        embedding: Tensor,
        pyramid: Sequence[Tensor],
        points: Tensor | None = None,
        labels: Tensor | None = None,
        dense: Tensor | None = None,
    ) -> list[Tensor]:
        """Return logits (N, M, h, w), scores (N, M), tokens (N, M, C) and presence logits. M is 1 for a box, else 3."""
        model, (count, _, side, _) = self._model, embedding.shape
        if points is None:
            points = torch.zeros(count, 1, 1, 2, device=self._device)
            labels = torch.full((count, 1, 1), -1, device=self._device)
        # In bfloat16, the prompt encoder would round coordinates by several pixels.
        sparse, no_mask = model.prompt_encoder(points, labels, None, None)
        centers = (torch.arange(side, device=self._device) + 0.5) / side
        grid = model.shared_image_embedding(torch.stack(torch.meshgrid(centers, centers, indexing="xy"), dim=-1))
        position, *levels = (x.expand(count, -1, -1, -1) for x in (grid.permute(2, 0, 1), *pyramid[:-1]))
        dense = no_mask[..., :1, :1] if dense is None else dense
        with autocast_to(self._dtype, self._device):
            outputs = model.mask_decoder(embedding, position, sparse, dense, points.shape[2] == 1, levels)
        return [output[:, 0].float() for output in outputs]

    def _encode_memories(self, features: Tensor, masks: Tensor, tokens: Tensor) -> Tensor:
        """``masks`` are probabilities (N, 1, S, S)."""
        model, encoder = self._model, self._model.memory_encoder
        masks = masks * model.config.sigmoid_scale_for_mem_enc + model.config.sigmoid_bias_for_mem_enc
        with autocast_to(self._dtype, self._device):
            fused = encoder.memory_fuser(encoder.feature_projection(features) + encoder.mask_downsampler(masks))
            patches = encoder.projection(fused).flatten(2).transpose(1, 2)
        pointers = model.object_pointer_proj(tokens).unflatten(1, (-1, model.mem_dim))
        return torch.cat((patches.float(), pointers), dim=1)


def _resize_square(image: Array, size: int) -> Array:
    interpolation = cv2.INTER_AREA if min(image.shape[:2]) > size else cv2.INTER_LINEAR
    return cv2.resize(image, (size, size), interpolation=interpolation)


def _split_predictions(logits: Tensor, scores: Tensor, *tokens: Tensor) -> list[MaskPrediction]:
    rows = zip(logits.cpu().numpy(), scores.clamp(0, 1).tolist(), *tokens, strict=True)
    return [MaskPrediction(*row) for row in rows]
