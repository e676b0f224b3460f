"""Selects the crops of a large image in which objects keep enough pixels at a network's input size."""

import math
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from potvla.perception.mask_roi import Bounds
from potvla.perception.tracking_network import PixelBox

_PREFERRED_OBJECT_PX, _MIN_OBJECT_PX = 48, 24
"""An object's size at the network's input. Objects share a window unless one would fall below the minimum."""
_MARGIN_FRACTION, _MIN_MARGIN_PX = 0.5, 24
_TILE_OVERLAP_FRACTION = 0.25


class Target(NamedTuple):
    box: PixelBox
    size_px: float
    """The side of a square with the area of its box when it is not occluded."""

    @classmethod
    def from_box(cls, box: PixelBox, min_size_px: float = 1.0) -> "Target":
        return cls(box, max(math.sqrt(abs((box[2] - box[0]) * (box[3] - box[1]))), min_size_px))


class WindowPlanner(NamedTuple):
    image_size: tuple[int, int]
    """Width and height."""
    input_size: int

    def group_targets(self, targets: Mapping[str, Target]) -> dict[Bounds, list[str]]:
        """Return windows that cover the targets with a margin, each with the names of its targets."""
        groups: list[dict[str, Target]] = []
        for name, target in sorted(targets.items(), key=lambda item: item[1].size_px):
            group = next((group for group in groups if self._can_share_window([*group.values(), target])), None)
            if group is None:
                groups.append(group := {})
            group[name] = target
        windows: dict[Bounds, list[str]] = {}
        for group in groups:
            windows.setdefault(self.select_window(*group.values()), []).extend(group)
        return windows

    def select_window(self, *targets: Target) -> Bounds:
        low, high = self._get_region(targets)
        side = max(self._get_side(min(target.size_px for target in targets), _PREFERRED_OBJECT_PX), *(high - low))
        return self.center_window((low + high) / 2, side)

    def list_search_windows(self, target: Target) -> list[Bounds]:
        """Return overlapping tiles of the image, the nearest to ``target`` first."""
        side = self._get_side(target.size_px, _MIN_OBJECT_PX)
        step, box = side * (1 - _TILE_OVERLAP_FRACTION), target.box
        axes = (np.linspace(side / 2, n - side / 2, max(math.ceil((n - side) / step), 0) + 1) for n in self.image_size)
        origin = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
        return [
            self.center_window(np.array(c), side) for c in sorted(product(*axes), key=lambda c: math.dist(c, origin))
        ]

    def center_window(self, center: np.ndarray, side: float) -> Bounds:
        """Return the square of ``side`` pixels around ``center``, shifted and then clipped to fit the image."""
        extent = np.minimum(math.ceil(side), self.image_size)
        left, top = np.clip(np.rint(center - extent / 2), 0, self.image_size - extent).astype(int).tolist()
        return left, top, left + int(extent[0]), top + int(extent[1])

    def _can_share_window(self, targets: list[Target]) -> bool:
        low, high = self._get_region(tuple(targets))
        return max(high - low) <= self._get_side(min(target.size_px for target in targets), _MIN_OBJECT_PX)

    def _get_side(self, size_px: float, size_at_input_px: float) -> float:
        return self.input_size * max(size_px / size_at_input_px, 1.0)

    def _get_region(self, targets: tuple[Target, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners of the targets' union with their margins, within the image."""
        boxes = np.array([target.box for target in targets], float)
        margins = np.array([[max(_MARGIN_FRACTION * target.size_px, _MIN_MARGIN_PX)] for target in targets])
        corners = (boxes[:, :2] - margins).min(axis=0), (boxes[:, 2:] + margins).max(axis=0)
        return np.clip(corners[0], 0, self.image_size), np.clip(corners[1], 0, self.image_size)
