"""The SAM 3 forward pass over a batch of queries. On a GPU it runs as CUDA graphs."""

import torch
from torch import Tensor, nn

from potvla.perception.cuda_graphs import GraphCache, autocast_to, cast_matrices, use_inference_context


class Sam3Inference:
    """Takes ownership of ``model``, and casts the matrices that it multiplies in ``dtype``."""

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        self._model, self._dtype, self._device = model, dtype, model.device
        vision = model.vision_encoder
        cast_matrices(dtype, vision, model.detr_encoder, model.detr_decoder, model.mask_decoder)
        if self._device.type == "cuda":
            for layer in vision.backbone.layers:
                layer.compile(dynamic=False)
        self.encode_image = GraphCache(self._encode_image, self._device)
        self.detect_instances = GraphCache(self._detect_instances, self._device)

    def encode_text(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the text features (Q, T, C) and their mask (Q, T)."""
        with use_inference_context(self._device):
            input_ids, attention_mask = input_ids.to(self._device), attention_mask.to(self._device)
            output = self._model.get_text_features(input_ids, attention_mask, return_dict=True)
            return output.pooler_output, attention_mask.bool()

    def _encode_image(self, pixel_values: Tensor) -> list[Tensor]:
        """Returns the feature pyramid, finest first, without the last level, which the detector does not read."""
        vision = self._model.vision_encoder
        with autocast_to(self._dtype, self._device):
            patches = vision.backbone(pixel_values).last_hidden_state
            row_count = pixel_values.shape[-2] // vision.backbone.config.patch_size
            feature_map = patches.unflatten(1, (row_count, -1)).permute(0, 3, 1, 2)
            return [layer(feature_map) for layer in vision.neck.fpn_layers[:-1]]

    def _detect_instances(self, text: Tensor, text_mask: Tensor, *pyramid: Tensor) -> list[Tensor]:
        """Returns scores (Q, N) and mask logits (Q, N, h, w) for Q queries on one image.

        ``Sam3Model.forward`` does the same, but keeps the feature map's shape on the GPU and reads it back in every
        decoder layer, which a graph cannot capture.
        """
        model, levels = self._model, [level.expand(len(text), -1, -1, -1) for level in pyramid]
        # An explicit mask bypasses the cache of position encodings, which could free one while the graph lives.
        is_pixel = torch.ones_like(pyramid[-1][:, 0], dtype=torch.bool)
        position = model.vision_encoder.neck.position_encoding(pyramid[-1].shape, self._device, torch.float32, is_pixel)
        features, position = (x.flatten(2).transpose(1, 2).float().contiguous() for x in (levels[-1], position))
        key_mask = text_mask[:, None, None]
        with autocast_to(self._dtype, self._device):
            for layer in model.detr_encoder.layers:
                features = layer(features, text, position, key_mask)
            decoded = model.detr_decoder(features, text, position, key_mask, torch.tensor([pyramid[-1].shape[2:]]))
            instances = decoded.intermediate_hidden_states[-1]
            masks = model.mask_decoder(instances, levels, features, text, key_mask).pred_masks
        logits = model.dot_product_scoring(instances[None].float(), text, text_mask)[0, ..., 0]
        return [logits.sigmoid() * decoded.presence_logits[-1].float().sigmoid(), masks]
