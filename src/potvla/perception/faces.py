"""The six faces of the box around a set of points, and which of them the depth image shows to be the object's end."""

import math
from typing import NamedTuple

import numpy as np

from potvla.geometry import Array, Vector
from potvla.perception.depth_frame import DepthFrame

_TRIM_FRACTION = 0.01
_PROBE_COUNT = 6
"""The outermost points of each face that are tested."""
_PROBE_RANKS = np.array([np.arange(_PROBE_COUNT), -1 - np.arange(_PROBE_COUNT)])
_PROBE_HEIGHT_M = 0.03
_IS_SIDE = [np.arange(6) % 3 != axis for axis in range(3)]
"""For each choice of the vertical axis, which faces are sides."""
_PROBE_FLOORS = [np.where(is_side, 0.0, -np.inf)[:, None] for is_side in _IS_SIDE]
_OVERHEAD_SINE = math.sin(math.radians(58))
"""From this elevation on, the sides of an object may not show."""
_UNDERSIDE_FRACTION = 0.4
"""How much of its smallest side a rounded object may hide below its silhouette."""


class Faces(NamedTuple):
    """Faces 0 to 2 are the low ends of the axes of a rotation, and 3 to 5 the high ends."""

    offsets: Vector
    """Each face's coordinate along its axis, in metres from the world's origin."""
    is_observed: tuple[bool, ...]
    """False for a truncated face: the object reaches at least this far, and may go on out of sight."""
    underside_depth: float = 0.0
    """How far the object may reach below an observed bottom face that is only a silhouette."""
    floor_height: float | None = None
    """The height of the surrounding surface, where the object's contact with it cannot be seen."""
    is_overhead: bool = False
    """The view is so steep that the object's sides may reach down to ``floor_height`` unseen."""

    @property
    def size(self) -> Vector:
        x0, y0, z0, x1, y1, z1 = self.offsets
        return x1 - x0, y1 - y0, z1 - z0

    @property
    def diagonal(self) -> float:
        return math.hypot(*self.size)

    def get_center(self, rotation: Array) -> Array:
        """Return the box's centre in the world frame."""
        x0, y0, z0, x1, y1, z1 = self.offsets
        return rotation.dot(((x0 + x1) / 2, (y0 + y1) / 2, (z0 + z1) / 2))


def find_bottom_face(rotation: Array) -> int:
    """Return the index of the face that looks most nearly down."""
    heights = rotation[2].tolist()
    axis = max(range(3), key=lambda index: abs(heights[index]))
    return axis if heights[axis] > 0 else axis + 3


def measure_faces(frame: DepthFrame, points: Array, rotation: Array, spacing: float, is_flat: bool = False) -> Faces:
    """Box (N, 3) world points along the columns of ``rotation``, without the outermost 1% on each side.

    A face is observed if the depth image shows free space just beyond its outermost points. This one test covers the
    image border, occluders, partial masks and the object's own far side. ``spacing`` is the distance between
    neighbouring points, in metres. A flat object has no free space beside it, so its mask's edge is trusted.
    """
    local = rotation.T.dot(points.T)
    order, trim = local.argsort(axis=1), int(_TRIM_FRACTION * len(points) + 0.5)
    outermost = order[:, _PROBE_RANKS + ((trim,), (-trim,))].transpose(1, 0, 2).reshape(6, _PROBE_COUNT)
    offsets = local[(0, 1, 2, 0, 1, 2), outermost[:, 0]].tolist()
    camera_position = frame.camera_position.tolist()
    anchor = points[len(points) // 2].tolist()
    distance = math.dist(anchor, camera_position)
    noise = frame.get_depth_sigma(distance)
    step, tolerance = max(2.5 * spacing, 0.006) + noise, 0.001 + 1.5 * noise
    steps = step * rotation.T
    bottom = find_bottom_face(rotation)
    top = (bottom + 3) % 6
    height, lowest = abs(offsets[top] - offsets[bottom]), points.item(outermost.item(bottom, 0), 2)
    probes = points[outermost] + np.concatenate((-steps, steps))[:, None]
    # Beside the foot of a side lies the supporting surface, not free space, so the sides are probed higher up.
    probes[..., 2] = np.maximum(
        probes[..., 2], _PROBE_FLOORS[bottom % 3] + (lowest + min(0.6 * height, _PROBE_HEIGHT_M))
    )
    probes = probes.reshape(-1, 3)
    expected, measured = frame.probe_points(probes)
    # Beyond a silhouette, a hole is the sensor's shadow or a distant background.
    is_free = (measured - expected > (-tolerance if is_flat or height < 3 * tolerance else tolerance)) | (measured == 0)
    is_free = is_free.reshape(6, -1)
    is_observed = (is_free.sum(axis=1) >= _PROBE_COUNT / 2).tolist()

    # The surface that an object stands on hides the probes below it, so the bottom is judged by where their rays end.
    hits = (frame.camera_position + (probes - frame.camera_position) * (measured / expected)[:, None]).reshape(6, -1, 3)
    contact_tolerance = tolerance + spacing / 2
    underside_depth = _UNDERSIDE_FRACTION * min(offsets[axis + 3] - offsets[axis] for axis in range(3))
    if camera_position[2] - anchor[2] < _OVERHEAD_SINE * distance:
        floor_height = _get_median_height(hits[bottom, :, 2], camera_position[2])
        if floor_height is None or abs(floor_height - lowest) >= contact_tolerance:
            return Faces(offsets, tuple(is_observed), underside_depth, floor_height)
        is_observed[bottom] = True
        return Faces(offsets, tuple(is_observed))

    # In a steep view the sides are sampled too sparsely to show where they end, so the floor is found beside them.
    is_side = _IS_SIDE[bottom % 3]
    local_hits = hits[is_side][is_free[is_side]] @ rotation
    is_beside = ((local_hits < np.array(offsets[:3]) - noise) | (local_hits > np.array(offsets[3:]) + noise))[
        :, is_side[:3]
    ].any(axis=1)
    floor_height = _get_median_height(local_hits[is_beside] @ rotation[2], camera_position[2])
    is_observed[bottom] = floor_height is not None and abs(floor_height - lowest) < contact_tolerance
    if floor_height is None or is_observed[bottom]:
        return Faces(offsets, tuple(is_observed))
    if lowest - floor_height > 2 * underside_depth + step:
        # An object that reaches down to the floor hides the space under its edge.
        edge = points[outermost[is_side].ravel()]
        column = 0.7 * edge + 0.3 * edge.mean(axis=0)
        column[:, 2] = (lowest + floor_height) / 2
        expected, measured = frame.probe_points(column)
        if np.count_nonzero(measured > expected + 2 * tolerance) > len(column) / 4:
            return Faces(offsets, tuple(is_observed))
    return Faces(offsets, tuple(is_observed), 0.0, floor_height, is_overhead=True)


def _get_median_height(hit_heights: Array, camera_height: float) -> float | None:
    """Return the median of the heights at which rays end. A ray without depth ends at the camera, or is NaN."""
    heights = sorted(height for height in hit_heights.tolist() if abs(height - camera_height) > 1e-6)
    return heights[len(heights) // 2] if len(heights) >= _PROBE_COUNT / 2 else None
