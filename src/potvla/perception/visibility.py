"""Tests a remembered surface against a depth image."""

from enum import StrEnum

import numpy as np

from potvla.geometry import Array, Box
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.mask_roi import Bounds

_SAMPLE_COUNT = 1000
_LATERAL_ERROR_M = 0.005
_MIN_IN_IMAGE_FRACTION, _MIN_PRESENT_FRACTION = 0.3, 0.35
_CHANGED_FRACTION, _ABSENT_FRACTION = 0.25, 0.5
"""The fractions of a surface behind which depth must show free space."""


class Visibility(StrEnum):
    """What a frame shows of an object, from the strongest evidence of its presence to the weakest."""

    DETECTED = "detected"
    DEPTH_ONLY = "depth_only"
    """No mask shows it, but depth shows its surface where it was."""
    ABSENT = "absent"
    """Depth shows its position empty."""
    CHANGED = "changed"
    """Depth shows part of its position empty."""
    OCCLUDED = "occluded"
    """Something is in front of it, or there is no depth."""
    OUT_OF_VIEW = "out_of_view"


def classify_visibility(frame: DepthFrame, points: Array, tolerance: float) -> Visibility:
    """Compare the depth image with (N, 3) world points that lay on an object, within ``tolerance`` metres."""
    _, v, u, expected = frame.find_pixels(points)
    count = len(expected)
    if count < _MIN_IN_IMAGE_FRACTION * len(points):
        return Visibility.OUT_OF_VIEW
    measured = frame.get_depth(v, u)
    is_free = measured > expected + tolerance
    free_count, present_count = np.count_nonzero(is_free), np.count_nonzero(np.abs(measured - expected) <= tolerance)
    if free_count > _CHANGED_FRACTION * count:
        # The smallest pose error misses a surface that is seen edge on, so test each point's neighbours too.
        offset = np.ceil(_LATERAL_ERROR_M * frame.camera.fx / expected[is_free]).astype(int)
        columns = np.clip(u[is_free] + offset * np.array([[-1], [1], [0], [0]]), 0, frame.camera.width - 1)
        rows = np.clip(v[is_free] + offset * np.array([[0], [0], [-1], [1]]), 0, frame.camera.height - 1)
        is_beside = (np.abs(frame.get_depth(rows, columns) - expected[is_free]) <= 2 * tolerance).any(axis=0)
        free_count -= np.count_nonzero(is_beside) // 2
    if free_count > _ABSENT_FRACTION * count and free_count > 3 * present_count:
        return Visibility.ABSENT
    if free_count > _CHANGED_FRACTION * count:
        return Visibility.CHANGED
    return Visibility.DEPTH_ONLY if present_count > _MIN_PRESENT_FRACTION * count else Visibility.OCCLUDED


def project_box(frame: DepthFrame, box: Box) -> Bounds:
    """Return the image bounds of a box in the world frame, clipped to the image."""
    (us, vs), camera = frame.project_points(box.get_corners())[0].T.tolist(), frame.camera
    left, right = (int(min(max(u, 0), camera.width)) for u in (min(us), max(us) + 1))
    top, bottom = (int(min(max(v, 0), camera.height)) for v in (min(vs), max(vs) + 1))
    return left, top, right, bottom


def sample_box(frame: DepthFrame, box: Box, sample_count: int = _SAMPLE_COUNT) -> tuple[Array, int]:
    """Return the (N, 3) depth points inside a box, from about ``sample_count`` pixels, and the pixel stride."""
    left, top, right, bottom = project_box(frame, box)
    stride = max(1, round(((right - left) * (bottom - top) / sample_count) ** 0.5))
    points = frame.sample_region(left, top, right, bottom, stride)[0]
    return points[box.contains_points(points)], stride
