"""Reprojects a depth image into another camera."""

import math
from functools import lru_cache

import cv2
import numpy as np

from potvla.geometry import Array
from potvla.observation import Camera

UNALIGNED_ADVICE = (
    "depth must be aligned to the colour image; import and annotate align it if the --calibration file gives "
    "depth_camera and T_color_depth"
)
_EMPTY = 2**16 - 1


def register_depth(depth: Array, source: Camera, target: Camera, T_target_source: Array) -> Array:
    """Return uint16 depth in the source's units, or float32 for other input types.

    A pixel gets the nearest surface that lands on it, or 0.
    """
    intrinsics = np.array([[target.fx, 0, target.cx], [0, target.fy, target.cy], [0, 0, 1]])
    rays = _compute_rays(source, tuple((intrinsics @ T_target_source[:3, :3]).flat))
    offset = (intrinsics @ T_target_source[:3, 3] / source.depth_scale).astype(np.float32)
    values = depth.astype(np.float32).ravel()
    with np.errstate(divide="ignore", invalid="ignore"):
        u, v, z = (ray * values + shift for ray, shift in zip(rays, offset, strict=True))
        u /= z
        v /= z
    indices = np.flatnonzero((values > 0) & (z > 0) & (u > -1) & (u < target.width) & (v > -1) & (v < target.height))
    u, v, z = u.take(indices), v.take(indices), z.take(indices)
    if depth.dtype == np.uint16:
        z = np.clip(np.rint(z), 1, _EMPTY - 1).astype(np.uint16)
    empty = _EMPTY if z.dtype == np.uint16 else np.inf
    # A source pixel covers a square of target pixels. Its corner is scattered, and erosion then fills the square.
    width, height = (max(1, math.ceil(ratio - 0.02)) for ratio in (target.fx / source.fx, target.fy / source.fy))
    columns = (u + np.float32(width / 2 + 2)).astype(np.intp)
    rows = (v + np.float32(height / 2 + 2)).astype(np.intp)
    nearest = np.full((target.height + height + 4, target.width + width + 4), empty, z.dtype)
    np.minimum.at(nearest.ravel(), rows * nearest.shape[1] + columns, z)
    nearest = cv2.erode(nearest, np.ones((height, width), np.uint8), anchor=(0, 0))
    aligned = nearest[2 : target.height + 2, 2 : target.width + 2]
    return np.where(aligned == empty, z.dtype.type(0), aligned)


@lru_cache(4)
def _compute_rays(camera: Camera, matrix: tuple[float, ...]) -> Array:
    """Return the (3, H * W) rays of all pixels at a depth of 1, multiplied by the flattened 3 x 3 ``matrix``."""
    rows, columns = np.indices((camera.height, camera.width)).reshape(2, -1)
    rays = camera.unproject(columns, rows, np.ones(len(rows)))
    return (np.reshape(matrix, (3, 3)) @ rays.T).astype(np.float32)
