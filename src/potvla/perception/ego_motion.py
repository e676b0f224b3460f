"""Detects from the image that the base has moved, for a robot without odometry."""

from typing import NamedTuple

import numpy as np

from potvla.geometry import Array
from potvla.perception.depth_frame import DepthFrame

_GRID_COLUMN_COUNT = 32
_GRAY_WEIGHTS = np.full(3, 1 / 3)
_MAX_GRAY_CHANGE = 25
_MIN_OVERLAP, _MAX_CHANGED_FRACTION = 0.3, 0.15


class SceneKeyframe(NamedTuple):
    """A sparse sample of the scene from one camera: (N, 3) world points and their gray levels."""

    points: Array
    gray: Array

    @staticmethod
    def from_frame(frame: DepthFrame) -> "SceneKeyframe | None":
        """Sample a frame. Return None if it has no depth."""
        points, rows, columns = frame.sample_grid(_GRID_COLUMN_COUNT)
        return SceneKeyframe(points, _get_gray(frame, rows, columns)) if len(rows) else None

    def has_changed(self, frame: DepthFrame) -> bool:
        """Whether so much of the scene is no longer where it was that the base must have moved."""
        in_image, v, u, expected = frame.find_pixels(self.points)
        if len(expected) < _MIN_OVERLAP * len(self.points):
            return True
        measured = frame.get_depth(v, u)
        has_depth, error = measured > 0, (measured - expected) / (0.01 + 0.015 * expected)
        # An occluder proves nothing; free space behind an old surface, or a new colour on it, does.
        is_unoccluded = has_depth & (error > -1)
        is_recolored = np.abs(_get_gray(frame, v, u) - self.gray[in_image]) > _MAX_GRAY_CHANGE
        changed_count = np.count_nonzero(is_unoccluded & ((error > 1) | is_recolored))
        compared_count = np.count_nonzero(is_unoccluded)
        return bool(
            changed_count > _MAX_CHANGED_FRACTION * compared_count + 3
            or compared_count < _MIN_OVERLAP * np.count_nonzero(has_depth)
        )


def _get_gray(frame: DepthFrame, rows: Array, columns: Array) -> Array:
    return frame.observation.color[rows, columns].dot(_GRAY_WEIGHTS)
