"""Whether an item stands upright, judged on its box, its outline and its top."""

import math

import numpy as np

from potvla.geometry import Array
from potvla.memory.snapshot import ObjectState
from potvla.perception.measurement import Shape
from potvla.perception.shape_fit import estimate_normals, subsample_points

_OUTLINE_DIRECTIONS = np.array([(math.cos(i * math.pi / 6), math.sin(i * math.pi / 6)) for i in range(12)]).T
_NEIGHBOR_COUNT = 12
_MIN_SIDE_FRACTION = 0.72
"""Of its height. If less shows, its sides do not tell whether it leans."""
_MIN_SLAB_POINT_COUNT = 8
_OUTLINE_ERROR_M = 0.004


def compute_uprightness(item: ObjectState, max_tilt: float) -> float:
    """Return the item's height over its longer other side, or 0 if it leans by more than ``max_tilt`` radians."""
    if item.geometry is None:
        return 0.0
    heights, extent = np.abs(item.geometry.get_rotation()[2]), item.geometry.estimate.extent
    axis = int(heights.argmax())
    if item.shape is not Shape.SPHERE and heights[axis] < math.cos(max_tilt):
        return 0.0
    # A box that was fitted level around a leaning object does not show its tilt. Its sides do or, if hidden, its top.
    points = item.geometry.get_points(is_latest=True)
    are_sides_hidden = np.ptp(points[:, 2]) < _MIN_SIDE_FRACTION * extent[axis]
    if item.shape is not Shape.SPHERE and (
        _is_outline_leaning(points, max_tilt)
        or (are_sides_hidden and _compute_top_tilt(points, min(extent)) > max_tilt)
    ):
        return 0.0
    return extent[axis] / max(extent[axis - 1], extent[axis - 2])


def _compute_top_tilt(points: Array, width: float) -> float:
    """Return the angle in radians between the vertical and the median normal of the top, or 0 if too little shows."""
    top = subsample_points(points[points[:, 2] > points[:, 2].max() - width / 2])
    if len(top) < 4 * _NEIGHBOR_COUNT:
        return 0.0
    normals = estimate_normals(top, _NEIGHBOR_COUNT)[0]
    normals = normals[np.abs(normals[:, 2]) > 0.6]
    x, y, z = np.median(normals * np.sign(normals[:, 2:]), axis=0) if len(normals) else (0.0, 0.0, 1.0)
    return math.atan2(math.hypot(x, y), z)


def _is_outline_leaning(points: Array, max_tilt: float) -> bool:
    """Whether two opposite sides both shift the same way with height. A taper or an occluder shifts only one so."""
    heights = (points[:, 2] - points[:, 2].min()) / max(np.ptp(points[:, 2]), 1e-6)
    lower, upper = points[np.abs(heights - 0.25) < 0.125], points[np.abs(heights - 0.7) < 0.125]
    if min(len(lower), len(upper)) < _MIN_SLAB_POINT_COUNT:
        return False
    lower_extents, upper_extents = (
        np.percentile(slab[:, :2] @ _OUTLINE_DIRECTIONS, (5, 95), axis=0) for slab in (lower, upper)
    )
    shift = float((upper_extents - lower_extents).min(axis=0).max())
    return shift > math.tan(max_tilt) * 0.45 * float(np.ptp(points[:, 2])) + _OUTLINE_ERROR_M
