"""Segments by the colour word in a query, such as ``red cube``. It needs no weights, and ignores the other words."""

from collections.abc import Sequence

import cv2
import numpy as np

from potvla.errors import PotvlaError
from potvla.observation import Detection, Observation
from potvla.perception.segmenter import Prompt

_HUE_RANGES_DEG = {
    "red": (340, 15),
    "orange": (15, 42),
    "yellow": (42, 72),
    "green": (72, 170),
    "blue": (185, 260),
    "purple": (260, 305),
    "pink": (305, 340),
}
_MIN_SATURATION, _MIN_VALUE, _MIN_PIXEL_COUNT = 100, 40, 12
_GAP_FRACTION = 0.04
"""Regions closer than this fraction of the image's width form one mask: a finger may divide an object."""


class ColorSegmenter:
    def segment(self, observation: Observation, prompts: Sequence[Prompt]) -> list[Detection]:
        hue, saturation, value = cv2.split(cv2.cvtColor(observation.color, cv2.COLOR_RGB2HSV))
        is_saturated, hue_deg = (saturation >= _MIN_SATURATION) & (value >= _MIN_VALUE), 2 * hue.astype(np.int16)
        kernel = np.ones((max(round(_GAP_FRACTION * hue.shape[1]), 1),) * 2, np.uint8)
        detections = []
        for color, query in _get_query_by_color(prompts).items():
            start, end = _HUE_RANGES_DEG[color]
            mask = is_saturated & ((hue_deg - start) % 360 < (end - start) % 360)
            labels = cv2.connectedComponents(cv2.dilate(mask.view(np.uint8), kernel))[1] * mask
            sizes = np.bincount(labels.ravel())
            detections += [Detection(query, labels == i) for i in range(1, len(sizes)) if sizes[i] >= _MIN_PIXEL_COUNT]
        return detections


def _get_query_by_color(prompts: Sequence[Prompt]) -> dict[str, str]:
    queries: dict[str, str] = {}
    for query in (prompt.query for prompt in prompts):
        colors = [word for word in query.lower().split() if word in _HUE_RANGES_DEG]
        if len(colors) != 1:
            raise PotvlaError(f"query {query!r}: the color segmenter expects one of {', '.join(_HUE_RANGES_DEG)} in it")
        if queries.setdefault(colors[0], query) != query:
            raise PotvlaError(f"the color segmenter cannot distinguish {queries[colors[0]]!r} from {query!r}")
    return queries
