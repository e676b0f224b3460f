"""Refuses a first frame whose units, axes or alignment are plainly wrong. They would give wrong verdicts in silence."""

import math
from dataclasses import replace

import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array, compute_norm, transform_points
from potvla.observation import Observation
from potvla.perception.alignment import check_alignment
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.plane_fit import fit_largest_plane

_GRID_COLUMN_COUNT = 40
_MAX_TIMESTAMP_S = 1e11
"""Milliseconds since 1970 are past this; seconds are not."""
_MAX_HEIGHT_M, _MAX_DROP_M = 100.0, 3.0
"""Metres above the base for a camera or a hand, and below it for the scene."""
_CODEC_HOLE_M = 0.0105
"""Some codecs decode a hole as 10 mm."""
_WRIST_CAMERA_RADIUS_M = 0.3
"""A camera within this many metres of a hand may be fixed to it."""
_TABLE_HEIGHT_RANGE_M = (0.6, 1.0)
"""The heights at which a camera may be just above a level surface."""
_FLOOR_TOLERANCE_M, _MIN_CEILING_HEIGHT_M = 0.06, 2.2
_MIN_DEPTH_BUFFER_VALUE = 0.97
_NORMALIZED = (
    "it seems to be normalised. Expected metric depth: convert a depth buffer d with near / (1 - d * (1 - near / far))"
)


def validate_frame(frame: DepthFrame) -> bool:
    """Raise PotvlaError for wrong units or axes. Return False if the frame has too little depth to tell."""
    _check_units(frame.observation)
    step = max(1, frame.camera.width // _GRID_COLUMN_COUNT)
    raw = frame.observation.depth[::step, ::step]
    readings = raw[np.isfinite(raw) & (raw > 0)] * frame.camera.depth_scale
    if len(readings) < 20:
        return False
    _check_scale(frame, readings)
    _check_depth_buffer(frame, readings)
    _check_opengl_axes(frame)
    _check_level(frame)
    if len(readings := readings[readings > _CODEC_HOLE_M]) >= 20:
        _check_floor(frame, readings)
        _check_tenfold(frame, readings)
    check_alignment(frame.observation, frame.config.max_skew_s)
    return True


def check_normalized_depth(depth: Array) -> None:
    """Raise if floating-point depth that should be metres is a depth buffer, or was scaled to end at exactly 1."""
    readings = depth[np.isfinite(depth) & (depth > 0)]
    if not len(readings) or readings.max() > 1 or readings.min() == readings.max():
        return
    # A noise-free camera that faces a plane from exactly 1 m has that value in most pixels.
    is_rescaled = 0 < np.count_nonzero(readings == 1) < 0.5 * len(readings)
    if is_rescaled or np.percentile(readings, 1) > _MIN_DEPTH_BUFFER_VALUE:
        raise PotvlaError(f"depth: its values run from {readings.min():.4g} to {readings.max():.4g}; {_NORMALIZED}")


def _check_depth_buffer(frame: DepthFrame, readings: Array) -> None:
    """A depth buffer compresses any scene into a thin slab below 1, which faces the camera whatever its pitch."""
    if frame.observation.depth.dtype.kind == "f" and frame.camera.depth_scale == 1:
        check_normalized_depth(frame.observation.depth)
    low, high = np.percentile(readings, (2, 98))
    if readings.max() <= 1.0001 and low > 0.75 and 0.3 < abs(frame.T_world_cam[2, 2]) < 0.95:
        field_of_view = min(frame.camera.width / frame.camera.fx, frame.camera.height / frame.camera.fy)
        if 0 < high - low < 0.15 * field_of_view:
            raise PotvlaError(f"depth: an oblique camera sees everything from {low:.3f} to {high:.3f}; {_NORMALIZED}")


def _check_opengl_axes(frame: DepthFrame) -> None:
    """By a pose in OpenGL's axes, a table is a ceiling over a camera that is upside down or looks steeply up."""
    up, position = frame.T_world_cam[2, :3], frame.camera_position
    if up[1] < -0.5 or up[2] < -0.3:
        return
    points = frame.sample_grid(_GRID_COLUMN_COUNT)[0]
    points_cam, flipped_up = (points - position) @ frame.T_world_cam[:3, :3], up * (1, -1, -1)
    table, floor = (_find_level_plane(points_cam, direction) for direction in (flipped_up, up))
    if table and table[0] > max(0.1, floor[0] if floor else 0):
        ceiling_height = frame.observation.T_base_cam[2, 3] + table[1]
        if table[1] < 1.1 or ceiling_height < _MIN_CEILING_HEIGHT_M or up[1] > 0.5:
            raise PotvlaError(
                "T_base_cam: it makes the table a ceiling, so it seems to have OpenGL's axes (z backward, y up), as in "
                "MuJoCo and Blender; expected z ahead and y down: use T_base_cam @ diag(1, -1, -1, 1)"
            )


def _find_level_plane(points_cam: Array, up: Array) -> tuple[float, float] | None:
    """Return the inlier fraction and the distance of the largest level plane below the camera."""
    below = points_cam[points_cam @ up < 0]
    plane = fit_largest_plane(below, up)
    if plane is None or abs(plane[0] @ up) < 0.97:
        return None
    return plane[1].sum() / len(points_cam), -float(np.median(below[plane[1]] @ up))


def _check_units(observation: Observation) -> None:
    if abs(observation.t) > _MAX_TIMESTAMP_S:
        raise PotvlaError(f"t: expected seconds, got {observation.t:g}")
    poses = {f"hands.{side}.T_base_hand": hand.T_base_hand for side, hand in observation.hands.items()}
    for name, T in {"T_base_cam": observation.T_base_cam, **poses}.items():
        if abs(T[2, 3]) > _MAX_HEIGHT_M:
            raise PotvlaError(f"{name}: it is at a height of {T[2, 3]:.0f} m; expected a position in metres")


def _check_scale(frame: DepthFrame, readings: Array) -> None:
    scale, config = frame.camera.depth_scale, frame.config
    # Holes that decode as 10 mm are all alike; a scene that has shrunk is not.
    is_too_small = readings.max() <= config.min_depth_m and np.ptp(readings) > 0.05 * readings.max()
    if is_too_small or (readings >= config.max_depth_m).mean() > 0.9:
        raise PotvlaError(
            f"camera.depth_scale: {scale} puts the scene {np.median(readings):.3g} m away; "
            f"expected {config.min_depth_m} to {config.max_depth_m} m (depth in millimetres has a scale of 0.001)"
        )


def _check_floor(frame: DepthFrame, readings: Array) -> None:
    """Depth that is ten times too far may be in range, but a camera that looks down then sees far below the floor."""
    lowest = min(frame.T_world_base[2, 3], frame.camera_position[2])
    below = lowest - frame.sample_grid(_GRID_COLUMN_COUNT)[0][:, 2]
    all_far = (readings > _MAX_DROP_M).mean() > 0.95
    if len(below) and ((below > _MAX_DROP_M).mean() > 0.9 or (all_far and np.median(below) > _MAX_DROP_M / 2)):
        raise PotvlaError(
            f"camera.depth_scale: {frame.camera.depth_scale} puts the scene {np.median(below):.1f} m below the base; "
            "expected the metres of one count (0.001 for millimetres, 0.0001 for tenths of one)"
        )


def _check_tenfold(frame: DepthFrame, readings: Array) -> None:
    """Depth that is ten times too near looks like a close-up. But ten times a true one lies below the floor."""
    if (readings < frame.config.max_depth_m / 10).mean() < 0.9:
        return
    observation, scale = frame.observation, frame.camera.depth_scale
    tenfold = DepthFrame(replace(observation, camera=replace(frame.camera, depth_scale=10 * scale)), frame.config)
    points, rows, columns = tenfold.sample_grid(_GRID_COLUMN_COUNT)
    points = transform_points(frame.T_base_world, points[observation.depth[rows, columns] * scale > _CODEC_HOLE_M])
    if len(points) < 20 or (points[:, 2] < -_FLOOR_TOLERANCE_M).mean() > 0.05:
        return
    camera_position, too_near_fraction = (
        observation.T_base_cam[:3, 3],
        float((readings <= frame.config.min_depth_m).mean()),
    )
    if any(
        compute_norm(hand.T_base_hand[:3, 3] - camera_position) < _WRIST_CAMERA_RADIUS_M
        for hand in observation.hands.values()
    ):
        is_too_small = too_near_fraction > 0.7
    else:
        is_too_small = too_near_fraction > 0.1 or _is_implausible_surface(points, camera_position[2])
    if is_too_small:
        raise PotvlaError(
            f"camera.depth_scale: {scale} puts the scene {100 * np.median(readings):.0f} cm from a camera that is "
            f"{camera_position[2]:.2f} m above the base; expected the metres of one count, perhaps {10 * scale:g}"
        )


def _is_implausible_surface(tenfold_points: Array, camera_height: float) -> bool:
    """Whether, at the given scale, a level surface lies just under the camera at a height that no table has."""
    plane = fit_largest_plane(tenfold_points, up=np.array([0.0, 0.0, 1.0]))
    if plane is None or abs(plane[0][2]) < 0.95:
        return False
    drop = (camera_height - float(np.median(tenfold_points[plane[1], 2]))) / 10
    return drop > 0 and not _TABLE_HEIGHT_RANGE_M[0] < camera_height - drop < _TABLE_HEIGHT_RANGE_M[1]


def _check_level(frame: DepthFrame) -> None:
    """A camera may be rolled and a surface may slope; both at once mean that the pose's axes are mixed up."""
    if abs(frame.T_world_cam[2, 0]) < 0.3:
        return
    plane = fit_largest_plane(frame.sample_grid(_GRID_COLUMN_COUNT)[0])
    if plane and plane[1].mean() > 0.4 and 20 < (slope := math.degrees(math.acos(min(abs(plane[0][2]), 1)))) < 70:
        raise PotvlaError(
            f"T_base_cam: it makes the largest surface in view slope by {slope:.0f} degrees; "
            "expected the pose of the optical frame (z ahead, y down) in a base frame with z up"
        )
