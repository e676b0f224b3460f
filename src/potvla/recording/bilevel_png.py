"""A fast path for the 1-bit PNG masks that potvla writes. It expands only the rows that hold the object."""

import struct
import zlib

import numpy as np

from potvla.geometry import Array
from potvla.recording.schema import MAX_IMAGE_SIDE

_HEADER = struct.Struct(">16sII5s4x")
_SIGNATURE, _ONE_BIT_GRAY = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes([1, 0, 0, 0, 0])
_SUB_FILTER = 1


def decode_bilevel_png(data: bytes) -> Array | None:
    """Return an (H, W) boolean mask, or None for any file that needs a complete decoder, a damaged one included."""
    if len(data) < _HEADER.size:
        return None
    signature, width, height, pixel_format = _HEADER.unpack_from(data)
    if (signature, pixel_format) != (_SIGNATURE, _ONE_BIT_GRAY) or not 0 < min(width, height) <= max(
        width, height
    ) <= MAX_IMAGE_SIDE:
        return None
    offset, parts, row_size = _HEADER.size, [], 1 + (width + 7) // 8
    while data.startswith(b"IDAT", offset + 4):
        end = offset + 8 + int.from_bytes(data[offset : offset + 4])
        parts.append(data[offset + 8 : end])
        offset = end + 4
    inflater = zlib.decompressobj()
    try:
        raw = inflater.decompress(b"".join(parts), height * row_size + 1)
    except zlib.error:
        return None
    is_complete = inflater.eof and len(raw) == height * row_size and data.startswith(b"IEND", offset + 4)
    if not is_complete or raw[0] > _SUB_FILTER or raw[::row_size] != raw[:1] * height:
        return None
    rows, mask = np.frombuffer(raw, np.uint8).reshape(height, row_size), np.zeros((height, width), bool)
    if len(indices := np.flatnonzero(rows[:, 1:].any(axis=1))):
        band = slice(indices[0], indices[-1] + 1)
        packed = np.add.accumulate(rows[band, 1:], 1, np.uint8) if raw[0] == _SUB_FILTER else rows[band, 1:]
        mask[band] = np.unpackbits(packed, 1, width).view(bool)
    return mask
