"""Segmenters from the Segment Anything family, through transformers. They need the ``sam`` extra."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import batched

import numpy as np

from potvla.errors import PotvlaError, needs_extra
from potvla.geometry import Array
from potvla.observation import Detection, Observation
from potvla.perception.segmenter import Prompt
from potvla.perception.video_tracker import VideoTracker

with needs_extra("sam"):
    import torch
    import torchvision  # noqa: F401  (transformers imports it only later, with a less clear error)
    import transformers
    from torch import Tensor
    from torch.nn import functional as F

    from potvla.perception.box_detector import BoxDetector
    from potvla.perception.pretrained import ModelFamily, load_pretrained, select_dtype
    from potvla.perception.sam2_inference import Sam2Inference, set_input_size
    from potvla.perception.sam3_inference import Sam3Inference

SAM2_MODEL = "facebook/sam2.1-hiera-tiny"
SAM2_FAMILY = ModelFamily(
    transformers.Sam2ImageProcessor,
    transformers.Sam2VideoModel,
    ("sam2_video",),
    "check the name and the connection, or give --model a directory",
    set_input_size,
)
SAM3_FAMILY = ModelFamily(
    transformers.Sam3Processor,
    transformers.Sam3Model,
    ("sam3", "sam3_video"),
    "SAM 3's weights are gated: ask for access at https://huggingface.co/facebook/sam3, then run `hf auth login`. "
    "Without access, use --segmenter sam2",
)
_MIN_SCORE = 0.4
_QUERY_BATCH_SIZE = 4
"""Bounds the memory of one pass and the number of graphs."""
_TEXT_CACHE_SIZE = 256


class Sam3:
    """Detects every instance of each text query."""

    def __init__(self, model: str | None = None) -> None:
        self._processor, network = load_pretrained(SAM3_FAMILY, model or "facebook/sam3")
        self._device, self._max_token_count = network.device, network.config.text_config.max_position_embeddings
        self._inference = Sam3Inference(network, select_dtype(network.device))
        self._get_text_features = lru_cache(_TEXT_CACHE_SIZE)(self._encode_query)
        if self._device.type == "cuda":  # Compiles before the first frame.
            self._detect_queries(np.zeros((64, 64, 3), np.uint8), ["object"])

    def segment(self, observation: Observation, prompts: Sequence[Prompt]) -> list[Detection]:
        queries = list(dict.fromkeys(prompt.query for prompt in prompts))
        return self._detect_queries(observation.color, queries) if queries else []

    def _detect_queries(self, color: Array, queries: Sequence[str]) -> list[Detection]:
        texts = {query: self._get_text_features(query) for query in queries}
        image = torch.from_numpy(np.array(color)).to(self._device).permute(2, 0, 1)
        inputs = self._processor.image_processor(image, input_data_format="channels_first", return_tensors="pt")
        pyramid = self._inference.encode_image(inputs["pixel_values"])
        detections = []
        for batch in batched(queries, _QUERY_BATCH_SIZE):
            features, masks = zip(*(texts[query] for query in batch), strict=True)
            scores, logits = self._inference.detect_instances(torch.cat(features), torch.cat(masks), *pyramid)
            rows, columns = (scores > _MIN_SCORE).nonzero(as_tuple=True)
            probabilities = logits[rows, columns, None].float().sigmoid()
            instances = (F.interpolate(probabilities, color.shape[:2], mode="bilinear")[:, 0] > 0.5).cpu().numpy()
            detections += [
                Detection(batch[row], mask, score)
                for row, mask, score in zip(rows.tolist(), instances, scores[rows, columns].tolist(), strict=True)
            ]
        return detections

    def _encode_query(self, query: str) -> tuple[Tensor, Tensor]:
        encoded = self._processor(text=query, return_tensors="pt")
        if (count := encoded["input_ids"].shape[1]) > self._max_token_count:
            raise PotvlaError(f"query {query!r:.80}: SAM 3 takes at most {self._max_token_count} tokens, got {count}")
        return self._inference.encode_text(encoded["input_ids"], encoded["attention_mask"])


class Sam2(VideoTracker):
    """Follows each object through a video, from its first box or point.

    An object with neither is found by its query, with the OWLv2 or OWL-ViT weights ``detector_model``, which are
    loaded at their first use.
    """

    def __init__(self, model: str | None = None, *, detector_model: str | None = None) -> None:
        processor, network = load_pretrained(SAM2_FAMILY, model or SAM2_MODEL)
        get_detector = cache(partial(BoxDetector, detector_model))
        super().__init__(
            Sam2Inference(processor, network, select_dtype(network.device)),
            lambda color, queries: get_detector().detect_boxes(color, queries),
        )
