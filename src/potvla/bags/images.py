"""ROS image messages as arrays, in the encodings of sensor_msgs and of the standard image transports."""

import re
import struct
from typing import Any

import cv2
import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.recording.images import JPEG, PNG, decode_color, decode_image
from potvla.recording.schema import MAX_IMAGE_SIDE

_DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "16sc1": "i2", "32fc1": "f4", "64fc1": "f8"}
_COLOR_CONVERSIONS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "8uc4": (4, cv2.COLOR_BGRA2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGRBG2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "8uc1": (1, cv2.COLOR_GRAY2RGB),
}
"""The channel count and OpenCV's conversion code."""
SUPPORTED_ENCODINGS = {"color": (*_COLOR_CONVERSIONS, "jpeg", "png"), "depth": (*_DEPTH_TYPES, "png", "rvl")}
_DEPTH_HEADER = struct.Struct("<iff")
"""compressed_depth_image_transport's format code, and the two parameters of its inverse depth."""


def get_encoding(message: Any) -> str:
    return message.format if hasattr(message, "format") else message.encoding


def classify_image(message: Any) -> str | None:
    """Return ``color``, ``gray``, ``depth``, or None for an unsupported encoding."""
    words = _split_encoding(message)
    if words[0] in _DEPTH_TYPES or "compresseddepth" in words:
        return "depth"
    if words[0] in ("mono8", "8uc1"):
        return "gray"
    if not hasattr(message, "format"):
        return "color" if words[0] in _COLOR_CONVERSIONS else None
    # Publishers name the codec freely (jpg, JPEG, image/png, nothing), so the payload decides.
    head = bytes(message.data[:26])
    if head.startswith(PNG) and head[24:] == b"\x10\x00":
        return "depth"
    return "color" if head.startswith((PNG, JPEG, b"RIFF", b"BM", b"II*", b"MM")) else None


def is_float_depth(message: Any) -> bool:
    return _split_encoding(message)[0] in ("32fc1", "64fc1")


def get_jpeg(message: Any) -> bytes | None:
    """Return the payload if it is a JPEG that needs no conversion."""
    is_plain = hasattr(message, "format") and not _get_compressed_conversion(message)
    return bytes(message.data) if is_plain and bytes(message.data[:2]) == JPEG else None


def read_color(message: Any) -> Array:
    """Return (H, W, 3) RGB."""
    if hasattr(message, "format"):
        pixels, code = decode_color(bytes(message.data), "the colour topic"), _get_compressed_conversion(message)
        if _split_encoding(message)[0].startswith("bayer") and code:
            pixels = pixels[..., 0].copy()
    else:
        channel_count, code = _look_up_encoding(_COLOR_CONVERSIONS, message)
        pixels = _get_pixels(message, "u1", channel_count)
    return pixels if code is None else cv2.cvtColor(pixels, code)


def read_depth(message: Any) -> Array:
    """Return (H, W) depth in the message's own unit."""
    if not hasattr(message, "format"):
        dtype = _look_up_encoding(_DEPTH_TYPES, message)
        return _get_pixels(message, (">" if message.is_bigendian else "<") + dtype, 1)[..., 0].astype(dtype)
    data, words = bytes(message.data), _split_encoding(message)
    has_header = "compresseddepth" in words and not data.startswith(PNG)
    payload = data[_DEPTH_HEADER.size * has_header :]
    depth = _decode_rvl(payload) if "rvl" in words else decode_image(payload, cv2.IMREAD_UNCHANGED, "the depth topic")
    if depth.ndim != 2 or depth.itemsize == 1:
        raise PotvlaError(f"depth that is compressed as {message.format!r} has 8 bits; record it as compressedDepth")
    if not is_float_depth(message) or depth.dtype.kind == "f":
        return depth
    if not has_header:
        raise PotvlaError(f"expected compressedDepth's quantization parameters in a {message.format!r} message")
    _, numerator, offset = _DEPTH_HEADER.unpack_from(data)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(depth > 0, np.float32(numerator) / (depth - np.float32(offset)), np.float32(0))


def _split_encoding(message: Any) -> list[str]:
    return re.findall(r"\w+", get_encoding(message).lower()) or [""]


def _look_up_encoding[Value](table: dict[str, Value], message: Any) -> Value:
    if (name := _split_encoding(message)[0]) not in table:
        raise PotvlaError(f"a topic's encoding changes to {get_encoding(message)!r:.40}")
    return table[name]


def _get_compressed_conversion(message: Any) -> int | None:
    """The format is ``ORIGINAL; CODEC compressed STORED``. OpenCV encodes whatever STORED is as if it were BGR."""
    words = _split_encoding(message)
    if words[-2:] in (["compressed", "rgb8"], ["compressed", "rgba8"]):
        return cv2.COLOR_BGR2RGB
    is_mosaic = words[0].startswith("bayer") and words[-1] != "bgr8"
    return _look_up_encoding(_COLOR_CONVERSIONS, message)[1] if is_mosaic else None


def _get_pixels(message: Any, dtype: str, channel_count: int) -> Array:
    row_size = message.width * channel_count * np.dtype(dtype).itemsize
    if message.step < row_size or len(message.data) != message.height * message.step or not row_size * message.height:
        raise PotvlaError(f"an image of {message.width} x {message.height} has {len(message.data)} bytes")
    rows = np.ascontiguousarray(message.data.reshape(message.height, message.step)[:, :row_size])
    return rows.view(dtype).reshape(message.height, message.width, channel_count)


def _decode_rvl(data: bytes) -> Array:
    """Decode run lengths of zeros and of readings, and zigzag deltas, all as varints of 3 bits a nibble."""
    try:
        width, height = struct.unpack_from("<II", data)
        if max(width, height) > MAX_IMAGE_SIDE:
            raise ValueError
        words = np.frombuffer(data, "<u4", (len(data) - 8) // 4, 8)
        nibbles = (words[:, None] >> np.arange(28, -1, -4, dtype=np.uint32) & 15).ravel().astype(np.int64)
        starts = np.flatnonzero(np.concatenate([[True], nibbles[:-1] < 8]))
        positions = np.arange(len(nibbles)) - np.repeat(starts, np.diff(starts, append=len(nibbles)))
        values = np.add.reduceat((nibbles & 7) << 3 * positions, starts)
        is_delta, run_lengths, offset, remaining = np.zeros(len(values), bool), [], 0, width * height
        while remaining:
            zero_count, reading_count = values[offset : offset + 2].tolist()
            is_delta[offset + 2 : offset + 2 + reading_count] = True
            run_lengths += [zero_count, reading_count]
            offset, remaining = offset + 2 + reading_count, remaining - zero_count - reading_count
            if min(remaining, zero_count, reading_count) < 0:
                raise ValueError
        depth, deltas = np.zeros(width * height, np.uint16), values[is_delta]
        depth[np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)] = np.cumsum(deltas >> 1 ^ -(deltas & 1))
        return depth.reshape(height, width)
    except (IndexError, ValueError, struct.error):
        raise PotvlaError("the depth topic: expected a complete RVL image") from None
