"""Quaternion poses and their interpolation. OpenCV does the conversions, since importing SciPy takes half a second."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array, make_pose


def make_quaternion_pose(values: Sequence[float]) -> Array:
    """Return the 4 x 4 pose of x, y, z and an xyzw quaternion, which need not be normalized."""
    vector, w = np.array(values[3:6], float), values[6]
    sine = math.hypot(*vector)
    if not (np.isfinite(values).all() and (sine or w)):
        raise PotvlaError(f"expected a finite translation and a non-zero quaternion, got {tuple(values)}")
    return make_pose(cv2.Rodrigues(vector * (2 * math.atan2(sine, w) / (sine or 1)))[0], values[:3])


def interpolate_poses(start: Array, end: Array, fraction: float) -> Array:
    """Interpolate the translation linearly, and the rotation along the shortest arc."""
    rotation = cv2.Rodrigues(fraction * cv2.Rodrigues(start[:3, :3].T @ end[:3, :3])[0])[0]
    return make_pose(start[:3, :3] @ rotation, (1 - fraction) * start[:3, 3] + fraction * end[:3, 3])
