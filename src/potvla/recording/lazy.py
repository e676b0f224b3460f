"""Observations and detections whose images are decoded on first access, so that unused images cost nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from potvla.geometry import Array
from potvla.observation import Camera, Detection, Observation


class _LazyObservation(Observation):
    def __getattr__(self, name: str) -> Any:
        if name != "color":
            raise AttributeError(name)
        color = vars(self)["color"] = vars(self)["decode_color"]()
        return color


class _LazyDetection(Detection):
    """Caches its mask at one bit per pixel, because a frame may have a thousand masks."""

    def __getattr__(self, name: str) -> Any:
        if name != "mask":
            raise AttributeError(name)
        state = vars(self)
        if "packed" not in state:
            mask = state["decode_mask"]()
            state["width"], state["packed"] = mask.shape[1], np.packbits(mask, axis=1)
        return np.unpackbits(state["packed"], axis=1, count=state["width"]).view(bool)


def make_lazy_detection(query: str, decode_mask: Callable[[], Array], score: float) -> Detection:
    """The caller validates ``score``, and ``decode_mask`` validates the mask."""
    detection = object.__new__(_LazyDetection)
    vars(detection).update(query=query, score=score, decode_mask=decode_mask)
    return detection


def make_lazy_observation(
    camera: Camera, decode_color: Callable[[], Array], detections: Sequence[Detection] | None = None, **fields: Any
) -> Observation:
    """The caller validates the shapes of the colour image and of the masks. ``fields`` are validated here."""
    placeholder = np.broadcast_to(np.uint8(0), (camera.height, camera.width, 3))
    observation = _LazyObservation(camera=camera, color=placeholder, **fields)
    del vars(observation)["color"]
    vars(observation).update(decode_color=decode_color, detections=detections)
    return observation
