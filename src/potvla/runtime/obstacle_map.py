"""A point map of the robot's surroundings, from depth. It keeps the points that have left the camera's view."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from potvla.geometry import Array, transform_points
from potvla.perception.depth_frame import DepthFrame

_COLUMN_COUNT, _RANGE_M, _MIN_HEIGHT_M = 64, 1.4, 0.1
_MAX_DEPTH_M = 100.0
_VOXEL_M = np.array([0.03, 0.03, 0.15])
_DEPTH_TOLERANCE_M, _MAX_EDGE_RATIO = 0.05, 1.05
_MIN_SURFACE_AREA_M2, _SURFACE_TOLERANCE_M = 0.07, 0.015
_TABLE_HEIGHT_RANGE_M, _TABLE_RADIUS_M, _TABLE_POINT_COUNT = (0.6, 0.95), 0.5, 24
"""A column is compared with this many of the nearest horizontal points at such a height, within this radius.

The radius is large because a carried object hides part of the table top.
"""
_COLUMN_RADIUS_M, _MIN_EMPTY_POINT_COUNT = 0.08, 4
PointFilter = Callable[[Array], Array]
"""Maps (N, 3) points in the world frame to a mask."""


class Obstacles(NamedTuple):
    """Each field is (N, 3), in metres."""

    points: Array
    surface_points: Array
    """Points of large horizontal surfaces, such as table tops."""
    tall_points: Array
    """Points of objects that stand on the floor and show no table top. The camera cannot see how high they extend."""

    def transform(self, T: Array) -> "Obstacles":
        return Obstacles(*(transform_points(T, points) for points in self))


class ObstacleMap:
    """Points are in the world frame. One is removed only when depth shows it empty, or when it is out of range."""

    def __init__(self) -> None:
        self._points = self._horizontal_points = np.zeros((0, 3))

    def update(
        self, frame: DepthFrame, is_robot: PointFilter, is_carried: PointFilter, is_on_furniture: PointFilter
    ) -> Obstacles:
        """Add a frame.

        ``is_robot`` selects points that are not added, and ``is_carried`` stored points that are removed.
        ``is_on_furniture`` selects points of known objects that do not stand on the floor.
        """
        points, is_horizontal, nearest_depth = _sample_points(frame)

        def merge_points(old: Array, new: Array) -> Array:
            new = _downsample(new, frame)
            new = new[~is_robot(new)]
            is_empty, is_in_view = _probe_depth(frame, nearest_depth, old)
            # An object that has left takes its unobserved part with it, unless the frame still has a point there.
            is_inferred = ~is_in_view & _has_neighbour(old, old[is_empty], _COLUMN_RADIUS_M, _MIN_EMPTY_POINT_COUNT)
            is_inferred[is_inferred] = ~_has_neighbour(old[is_inferred], new, _COLUMN_RADIUS_M)
            return _downsample(np.vstack([old[~(is_empty | is_inferred | is_carried(old))], new]), frame)

        self._points = merge_points(self._points, points)
        self._horizontal_points = merge_points(self._horizontal_points, points[is_horizontal])
        points = _remove_outliers(self._points)
        tall_points = _select_tall_points(points[~is_on_furniture(points)], self._horizontal_points)
        return Obstacles(points, _select_surfaces(self._horizontal_points), tall_points)


def _sample_points(frame: DepthFrame) -> tuple[Array, Array, Array]:
    """Return grid points above the floor, and which of them are on a horizontal surface.

    The last result is an image of the smallest depth around each pixel, in metres, or ``_MAX_DEPTH_M`` in a large hole.
    """
    stride, image = max(1, frame.camera.width // _COLUMN_COUNT), frame.get_depth(slice(None), slice(None))
    kernel = np.ones((2 * max(2, stride // 2) + 1,) * 2, np.uint8)
    nearest_depth = cv2.erode(np.where(image > 0, image, np.float32(_MAX_DEPTH_M)), kernel)
    depth = cv2.medianBlur(image, 3)[::stride, ::stride]
    rows, columns = np.indices(depth.shape).reshape(2, -1)
    points = frame.unproject_pixels(stride * columns, stride * rows, depth.ravel())
    normals = np.cross(*np.gradient(points.reshape(*depth.shape, 3), axis=(0, 1))).reshape(-1, 3)
    normal_z = np.abs(normals[:, 2]) / np.maximum(np.linalg.norm(normals, axis=1), 1e-12)
    is_valid = (depth.ravel() > 0) & (points[:, 2] > _MIN_HEIGHT_M) & (_compute_range(points, frame) < _RANGE_M)
    # Only the near side of a depth edge is used, which excludes flying pixels.
    is_valid &= (depth < _MAX_EDGE_RATIO * nearest_depth[::stride, ::stride]).ravel()
    return points[is_valid], normal_z[is_valid] > 0.9, nearest_depth


def _compute_range(points: Array, frame: DepthFrame) -> Array:
    return np.hypot(*(points[:, :2] - frame.T_world_base[:2, 3]).T)


def _downsample(points: Array, frame: DepthFrame) -> Array:
    """Keep the point of each voxel that is nearest to the base, if it is in range."""
    ranges = _compute_range(points, frame)
    points = points[np.argsort(ranges)[: np.count_nonzero(ranges < _RANGE_M)]]
    keys = np.floor(points / _VOXEL_M).astype(np.int64) @ (2**40, 2**20, 1)
    return points[np.unique(keys, return_index=True)[1]]


def _probe_depth(frame: DepthFrame, nearest_depth: Array, points: Array) -> tuple[Array, Array]:
    """Return which points the frame shows to be empty, and which project into the image."""
    is_in_view, rows, columns, depths = frame.find_pixels(points)
    is_empty, measured = is_in_view.copy(), nearest_depth[rows, columns]
    is_empty[is_in_view] = (measured < _MAX_DEPTH_M) & (measured > depths + _DEPTH_TOLERANCE_M)
    return is_empty, is_in_view


def _select_tall_points(points: Array, horizontal_points: Array) -> Array:
    """Return the top point of each column that reaches the floor and has no table top at that height."""
    points = points[np.argsort(-points[:, 2])]
    columns = np.floor(points[:, :2] / _VOXEL_M[:2]).astype(np.int64) @ (2**20, 1)
    tops = points[np.unique(columns, return_index=True)[1]]
    tops = tops[np.isin(np.unique(columns), columns[points[:, 2] < _TABLE_HEIGHT_RANGE_M[0]])]
    low, high = _TABLE_HEIGHT_RANGE_M
    table_points = horizontal_points[(horizontal_points[:, 2] > low) & (horizontal_points[:, 2] < high)]
    if not (len(tops) and len(table_points)):
        return tops
    _, indices = KDTree(table_points[:, :2]).query(
        tops[:, :2], _TABLE_POINT_COUNT, distance_upper_bound=_TABLE_RADIUS_M
    )
    table_heights = np.median(np.append(table_points[:, 2], -np.inf)[indices], axis=1)
    return tops[tops[:, 2] > table_heights + 4 * _SURFACE_TOLERANCE_M]


def _has_neighbour(points: Array, others: Array, radius: float, count: int = 1) -> Array:
    """Return which of ``points`` have ``count`` of ``others`` within a horizontal distance of ``radius``."""
    if not (len(points) and len(others)):
        return np.zeros(len(points), bool)
    return np.isfinite(KDTree(others[:, :2]).query(points[:, :2], [count], distance_upper_bound=radius)[0][:, 0])


def _remove_outliers(points: Array) -> Array:
    """Return the points that have two others in adjacent voxels."""
    scaled = points / _VOXEL_M
    return points[np.isfinite(KDTree(scaled).query(scaled, [3], distance_upper_bound=2.0)[0][:, 0])]


def _select_surfaces(points: Array) -> Array:
    """Return the points at each height that has a large horizontal area, with their median height."""
    surfaces, points = [np.zeros((0, 3))], points[np.argsort(points[:, 2])]
    while len(points):
        ends = np.searchsorted(points[:, 2], points[:, 2] + 2 * _SURFACE_TOLERANCE_M)
        first = int(np.argmax(ends - np.arange(len(points))))
        surface = points[first : ends[first]].copy()
        if len(surface) * _VOXEL_M[0] * _VOXEL_M[1] < _MIN_SURFACE_AREA_M2:
            break
        surface[:, 2] = height = np.median(surface[:, 2])
        surfaces.append(surface)
        points = points[np.abs(points[:, 2] - height) > 4 * _SURFACE_TOLERANCE_M]
    return np.vstack(surfaces)
