"""Boxes for text queries, from OWLv2 or OWL-ViT, whose weights are not gated."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from torchvision.ops import box_convert, clip_boxes_to_image, nms, remove_small_boxes

from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.perception.cuda_graphs import use_inference_context
from potvla.perception.pretrained import ModelFamily, load_pretrained
from potvla.perception.tracking_network import PixelBox

DEFAULT_MODEL = "google/owlv2-base-patch16-ensemble"
_MIN_SCORES = {"owlv2": 0.2, "owlvit": 0.1}
_FAMILY = ModelFamily(
    transformers.AutoProcessor,
    transformers.AutoModelForZeroShotObjectDetection,
    tuple(_MIN_SCORES),
    "it finds the objects that have no box or point. Check the connection, give --detector-model a directory, or draw "
    "the boxes in the report of `potvla verify TASK RECORDING --out DIR`",
)
_MAX_BOX_IOU = 0.3
_MIN_BOX_SIDE_PX = 2


class BoxDetector:
    def __init__(self, model: str | None = None) -> None:
        self._processor, self._model = load_pretrained(_FAMILY, model or DEFAULT_MODEL)

    def detect_boxes(self, color: Array, queries: Sequence[str]) -> list[list[PixelBox]]:
        """Return each query's boxes in pixels, best first. A box goes to the query that scores highest for it."""
        config, (height, width) = self._model.config, color.shape[:2]
        max_token_count = config.text_config.max_position_embeddings
        for query in queries:
            if (count := len(self._processor.tokenizer(query)["input_ids"])) > max_token_count:
                raise PotvlaError(
                    f"query {query!r:.80}: the detector takes at most {max_token_count} tokens, got {count}; "
                    "shorten it, or give the object a box"
                )
        image = torch.from_numpy(np.array(color)).to(self._model.device).permute(2, 0, 1)
        inputs = self._processor(
            text=[list(queries)],
            images=image,
            input_data_format="channels_first",
            max_length=max_token_count,
            return_tensors="pt",
        )
        with use_inference_context(self._model.device):
            outputs = self._model(**inputs.to(self._model.device))
        scores, labels = outputs.logits[0].cpu().sigmoid().max(dim=1)
        # OWLv2 pads the image to a square, and OWL-ViT stretches it.
        scale = torch.tensor([max(height, width)] * 4 if config.model_type == "owlv2" else [width, height] * 2)
        boxes = clip_boxes_to_image(box_convert(outputs.pred_boxes[0].cpu(), "cxcywh", "xyxy") * scale, (height, width))
        indices = remove_small_boxes(boxes, _MIN_BOX_SIDE_PX)
        indices = indices[scores[indices] > _MIN_SCORES[config.model_type]]
        indices = indices[nms(boxes[indices], scores[indices], _MAX_BOX_IOU)]
        return [[tuple(box) for box in boxes[indices[labels[indices] == i]].tolist()] for i in range(len(queries))]
