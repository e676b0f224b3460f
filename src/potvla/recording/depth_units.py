"""Infers the unit of floating-point depth, and converts depth to the 16-bit values that a recording stores."""

import numpy as np

from potvla.geometry import Array

MILLIMETRE = 0.001
_MAX_MEDIAN_DEPTH_M = 20.0
_MAX_COUNT_SCALE = 0.01


def is_count_scale(depth_scale: float) -> bool:
    """Return whether ``depth_scale`` is that of a sensor's integer counts, which cannot be confused with metres."""
    return depth_scale < _MAX_COUNT_SCALE


def infer_float_unit(depth: Array, depth_scale: float) -> float | None:
    """Return the metres per unit of floating-point depth: 1 or ``depth_scale``. Return None for an empty image.

    The two differ by more than the working range of a depth camera spans, so at most one of them is plausible.
    """
    sample = depth[::4, ::4]
    if not (readings := sample[np.isfinite(sample) & (sample > 0)]).size:
        return None
    return 1.0 if is_count_scale(depth_scale) and np.median(readings) < _MAX_MEDIAN_DEPTH_M else depth_scale


def quantize_depth(depth: Array, factor: float = 1.0) -> Array:
    """Return ``depth * factor`` as uint16, with 0 for NaN, infinity and values out of range."""
    if depth.dtype == np.uint16 and factor == 1:
        return depth
    with np.errstate(over="ignore", invalid="ignore"):
        counts = np.rint(np.multiply(depth, factor, dtype=np.float32))
    return np.where((counts > 0) & (counts < 2**16), counts, 0).astype(np.uint16)
