"""Converts masks, as segmenters and annotation tools produce them, to boolean arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array

_MAX_PIXEL_COUNT = 8192**2
_MIN_FLAT_FRACTION = 0.7


def convert_to_array(value: Any, name: str) -> Array:
    """Return a numeric array for an array, a CPU tensor or nested lists. ``name`` is the field for the error."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PotvlaError(f"{name}: expected an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise PotvlaError(f"{name}: expected an array of numbers, got {type(value).__name__}")
    return array


def convert_mask(mask: Any, name: str) -> Array:
    """Return an (H, W) boolean array for a binary or soft mask, probabilities, logits or a COCO RLE dictionary."""
    values = _decode_run_lengths(mask, name) if isinstance(mask, Mapping) else convert_to_array(mask, name)
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim != 2 or not values.size:
        raise PotvlaError(f"{name}: expected the shape (height, width), got {values.shape}")
    if values.dtype == bool:
        return values
    minimum, maximum = values.min(), values.max()
    if np.isnan(maximum):
        raise PotvlaError(f"{name}: expected numbers, got NaN")
    is_positive = values > 0
    if minimum < 0 or maximum == 0:  # Logits.
        return is_positive
    if values.dtype.kind == "f" and maximum <= 1:
        is_binary = minimum == 0 and (is_positive == (values == maximum)).all()
        return is_positive if is_binary else values > 0.5
    return is_positive if minimum == 0 and is_label_image(values) else values > maximum / 2


def is_label_image(values: Array) -> bool:
    """Return whether the positive values up to half of the maximum form constant regions, unlike a soft edge."""
    rows, columns = np.divmod(np.flatnonzero((values > 0) & (values <= values.max() / 2)), values.shape[1])
    if not len(rows) or (values.dtype.kind != "f" and values.max() < 32):
        return True
    centre = values[rows, columns]
    is_flat = (centre == values[rows - 1, columns]) & (centre == values[rows, columns - 1])
    return bool(is_flat.mean() > _MIN_FLAT_FRACTION and len(np.unique(centre)) < 128)


def _decode_run_lengths(encoding: Mapping[str, Any], name: str) -> Array:
    """Decode COCO's column-major run-length encoding, whose ``counts`` are a list or a compressed string."""
    try:
        (height, width), counts = encoding["size"], encoding["counts"]
        if isinstance(counts, str | bytes):
            counts = _decompress_counts(counts.encode() if isinstance(counts, str) else counts)
        if not sum(counts) == height * width <= _MAX_PIXEL_COUNT:
            raise ValueError
        return np.ascontiguousarray(np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T)
    except (KeyError, TypeError, ValueError):
        raise PotvlaError(
            f"{name}: expected an array, or COCO RLE with size [height, width] and counts that sum to its area"
        ) from None


def _decompress_counts(text: bytes) -> list[int]:
    """Each count is a signed varint of 5-bit groups offset by 48. From the fourth on, it is a delta to index - 2."""
    counts: list[int] = []
    value = shift = 0
    for group in (character - 48 for character in text):
        value, shift = value | (group & 0x1F) << shift, shift + 5
        if not group & 0x20:
            value -= (1 << shift) if group & 0x10 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
