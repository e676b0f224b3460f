"""Rigid transforms as 4 x 4 matrices, in metres and radians."""

from math import cos, sin

import numpy as np
from numpy.typing import NDArray

Array = NDArray


def make_pose(x: float = 0, y: float = 0, z: float = 0, yaw: float = 0, pitch: float = 0) -> Array:
    """Return translation(x, y, z) @ rotation_z(yaw) @ rotation_y(pitch). A positive pitch tilts +z towards +x."""
    cos_yaw, sin_yaw, cos_pitch, sin_pitch = cos(yaw), sin(yaw), cos(pitch), sin(pitch)
    return np.array(
        [
            [cos_yaw * cos_pitch, -sin_yaw, cos_yaw * sin_pitch, x],
            [sin_yaw * cos_pitch, cos_yaw, sin_yaw * sin_pitch, y],
            [-sin_pitch, 0, cos_pitch, z],
            [0, 0, 0, 1],
        ]
    )


def invert_pose(pose: Array) -> Array:
    """Return the inverse of a rigid transform."""
    inverse = np.eye(4)
    inverse[:3, :3] = pose[:3, :3].T
    inverse[:3, 3] = -pose[:3, 3] @ pose[:3, :3]
    return inverse


def transform_points(pose: Array, points: Array) -> Array:
    """Apply ``pose`` to points of shape (..., 3)."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def get_yaw(pose: Array) -> float:
    """Return the ``yaw`` of a pose from ``make_pose``, for any pitch."""
    return float(np.arctan2(-pose[0, 1], pose[1, 1]))


def make_camera_pose(target: Array, distance: float, elevation: float, roll: float) -> Array:
    """Return the pose of an optical frame (z forward, y down) that looks at ``target`` from the -y side."""
    forward = np.array([0, cos(elevation), -sin(elevation)])
    down = np.array([0, -sin(elevation), -cos(elevation)])
    pose = np.eye(4)
    pose[:3] = np.column_stack([(1, 0, 0), down, forward, target - distance * forward])
    return pose @ make_pose(yaw=roll)
