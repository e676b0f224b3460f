"""An object's masks in one camera, and what a tracker remembers of them."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from potvla.geometry import Array
from potvla.perception.crop_windows import Target
from potvla.perception.mask_roi import Bounds
from potvla.perception.tracking_network import RECENT_MEMORY_COUNT, PixelBox

_MIN_COMPONENT_FRACTION = 0.05
_HISTOGRAM_BINS = [8, 32, 32]
_THUMBNAIL_SIDE, _THUMBNAIL_MARGIN_PX = 48, 8
_MAX_UNCHANGED_DIFFERENCE = 10
"""In 8-bit levels, for each pixel of a thumbnail."""
_APPEARANCE_DECAY, _SIZE_DECAY = 0.99, 0.95
"""Per mask."""
_MAX_PART_FRACTION = 0.8


@dataclass(frozen=True, eq=False)
class ObjectMask:
    """A non-empty mask, with the appearance of its object."""

    bounds: Bounds
    patch: Array
    """The boolean mask within ``bounds``."""
    score: float
    is_truncated: bool
    """It touches an edge of its crop, so the object may extend beyond it."""
    histogram: Array
    """The fractions of its pixels in bins of CIELAB colour."""
    thumbnail: Array
    memory: Any = None
    """The network's encoding of the image and this mask."""

    @classmethod
    def from_window(cls, color: Array, window: Bounds, mask: Array, score: float) -> "ObjectMask | None":
        """``mask`` covers ``window`` of the image ``color``. Its small components are dropped."""
        count, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        if count == 1:
            return None
        if count > 2:
            areas = statistics[1:, cv2.CC_STAT_AREA]
            mask = np.append(False, areas >= _MIN_COMPONENT_FRACTION * areas.max())[labels]
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        patch, left, top = mask[y : y + height, x : x + width].copy(), window[0] + x, window[1] + y
        bounds, image_bounds = (left, top, left + width, top + height), (0, 0, *color.shape[1::-1])
        is_truncated = any(a == b != c for a, b, c in zip(bounds, window, image_bounds, strict=True))
        histogram = _compute_histogram(crop_image(color, bounds), patch)
        return cls(bounds, patch, score, is_truncated, histogram, _make_thumbnail(color, bounds))

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.patch))

    def is_unchanged(self, color: Array) -> bool:
        """Whether ``color`` shows the same in and around the mask as the image that it came from."""
        return bool(cv2.absdiff(_make_thumbnail(color, self.bounds), self.thumbnail).max() <= _MAX_UNCHANGED_DIFFERENCE)

    def count_inside(self, box: PixelBox) -> int:
        return int(np.count_nonzero(self._crop(box)))

    def compute_iou(self, other: "ObjectMask") -> float:
        first, second = self._crop(other.bounds), other._crop(self.bounds)
        intersection = np.count_nonzero(first & second) if first.size and second.size else 0
        return intersection / (self.area + other.area - intersection)

    def to_image(self, shape: Sequence[int]) -> Array:
        mask, (left, top, right, bottom) = np.zeros(shape, bool), self.bounds
        mask[top:bottom, left:right] = self.patch
        return mask

    def _crop(self, box: PixelBox) -> Array:
        left, top, right, bottom = (max(int(value) - self.bounds[axis % 2], 0) for axis, value in enumerate(box))
        return self.patch[top:bottom, left:right]


class MaskTrack:
    """One object in one camera."""

    def __init__(self, mask: ObjectMask) -> None:
        self._first_mask = self.last_mask = mask
        self.target, self._histogram, self._area = Target.from_box(mask.bounds), mask.histogram, float(mask.area)
        self._recent_memories = deque([mask.memory] * RECENT_MEMORY_COUNT, RECENT_MEMORY_COUNT)
        self.miss_count = 0

    @property
    def memories(self) -> list[Any]:
        return [self._first_mask.memory, *self._recent_memories]

    def update(self, mask: ObjectMask | None) -> None:
        """Frames without the object stay out of the memories, so that a long occlusion erases nothing."""
        self.miss_count = 0 if mask else self.miss_count + 1
        if mask and mask is not self.last_mask:
            self.last_mask, self.target = mask, Target.from_box(mask.bounds, _SIZE_DECAY * self.target.size_px)
            self._histogram = np.maximum(_APPEARANCE_DECAY * self._histogram, mask.histogram)
            self._area = max(_APPEARANCE_DECAY * self._area, mask.area)
            self._recent_memories.append(mask.memory)

    def compute_color_overlap(self, mask: ObjectMask) -> float:
        """Return the fraction of a mask's pixels that have colours which the object has shown."""
        return float(np.minimum(np.maximum(self._histogram, self._first_mask.histogram), mask.histogram).sum())

    def select_candidate(self, masks: Sequence[ObjectMask]) -> int:
        """Return the index of the best mask: by its score, less the fraction by which it outgrows the object.

        The network may prefer the object together with the gripper that holds it, and would then keep both. A mask of
        only a part of the object takes the largest penalty, so that it never wins by the others' growth.
        """
        growths = np.array([max(1 - self._area / mask.area, 0) for mask in masks])
        is_part = [mask.area < _MAX_PART_FRACTION * self.last_mask.area for mask in masks]
        return int(np.argmax([mask.score for mask in masks] - np.where(is_part, growths.max(), growths)))


def crop_image(image: Array, bounds: Bounds) -> Array:
    return image[bounds[1] : bounds[3], bounds[0] : bounds[2]]


def _compute_histogram(color: Array, mask: Array) -> Array:
    """The bins are smoothed, so that a small change of lighting changes the result little."""
    lab = cv2.cvtColor(np.ascontiguousarray(color), cv2.COLOR_RGB2Lab)
    counts = cv2.calcHist([lab], [0, 1, 2], mask.view(np.uint8), _HISTOGRAM_BINS, [0, 256] * 3)
    smoothed = gaussian_filter(counts, sigma=1.0, radius=2)
    return smoothed / smoothed.sum()


def _make_thumbnail(color: Array, bounds: Bounds) -> Array:
    left, top = (max(value - _THUMBNAIL_MARGIN_PX, 0) for value in bounds[:2])
    patch = color[top : bounds[3] + _THUMBNAIL_MARGIN_PX, left : bounds[2] + _THUMBNAIL_MARGIN_PX]
    size = [min(max(side // 2, 1), _THUMBNAIL_SIDE) for side in patch.shape[1::-1]]
    return cv2.resize(patch, size, interpolation=cv2.INTER_AREA)
