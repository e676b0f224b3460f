"""Encodes and decodes colour, depth and mask images."""

from io import BytesIO
from tokenize import TokenError

import cv2
import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.masks import convert_mask, convert_to_array
from potvla.observation import Camera
from potvla.recording.bilevel_png import decode_bilevel_png
from potvla.recording.schema import MAX_IMAGE_SIDE

PNG, JPEG, NPY, _WEBP = b"\x89PNG", b"\xff\xd8", b"\x93NUMPY", b"RIFF"
_PNG_END, _JPEG_END = b"IEND\xaeB`\x82", b"\xff\xd9"


def encode_color(rgb: Array, quality: int = 95) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def encode_depth(depth: Array) -> bytes:
    return cv2.imencode(".png", depth)[1].tobytes()


def encode_mask(mask: Array) -> bytes:
    return cv2.imencode(".png", (mask != 0).view(np.uint8), (cv2.IMWRITE_PNG_BILEVEL, 1))[1].tobytes()


def decode_image(data: bytes, flags: int, error_prefix: str) -> Array:
    """Decode an image with OpenCV's ``flags``."""
    if data.startswith(PNG) and max(int.from_bytes(data[16:20]), int.from_bytes(data[20:24])) > MAX_IMAGE_SIDE:
        raise PotvlaError(f"{error_prefix}: larger than the limit of {MAX_IMAGE_SIDE} pixels a side")
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise PotvlaError(f"{error_prefix}: expected an image, but the file is truncated or in an unknown format")
    return image


def decode_color(data: bytes, error_prefix: str) -> Array:
    """Decode to (H, W, 3) RGB, ignoring the EXIF orientation, because depth is aligned to the stored pixels."""
    return decode_image(data, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION, error_prefix)


def decode_array(data: bytes, error_prefix: str) -> Array:
    """Decode an image or an NPY file to its stored values."""
    if not data.startswith(NPY):
        return decode_image(data, cv2.IMREAD_UNCHANGED, error_prefix)
    try:
        return convert_to_array(np.load(BytesIO(data), allow_pickle=False), error_prefix)
    except (EOFError, MemoryError, SyntaxError, TokenError, ValueError) as error:
        raise PotvlaError(f"{error_prefix}: expected a complete NPY file of numbers: {error}") from None


def check_image_size(image: Array, camera: Camera, error_prefix: str) -> Array:
    """Return ``image``, or raise if it does not have the camera's size."""
    if image.shape[:2] != (camera.height, camera.width):
        expected = f"{camera.width} x {camera.height}"
        raise PotvlaError(
            f"{error_prefix}: expected the camera's {expected} pixels, got {image.shape[1]} x {image.shape[0]}"
        )
    return image


def is_complete_image(data: bytes, width: int, height: int) -> bool:
    """Return whether a PNG or JPEG has this size and its end marker, without decoding it. False may mean unknown."""
    if data.startswith(PNG):
        return data.endswith(_PNG_END) and data[16:24] == width.to_bytes(4) + height.to_bytes(4)
    offset = 2
    while data.startswith(JPEG) and data.startswith(b"\xff", offset):
        if data.startswith((b"\xff\xc0", b"\xff\xc2"), offset):  # A baseline or progressive frame header.
            return data.endswith(_JPEG_END) and data[offset + 5 : offset + 9] == height.to_bytes(2) + width.to_bytes(2)
        offset += 2 + int.from_bytes(data[offset + 2 : offset + 4])
    return False


def decode_depth(data: bytes, error_prefix: str) -> Array:
    depth = decode_image(data, cv2.IMREAD_UNCHANGED, error_prefix)
    if depth.dtype != np.uint16 or depth.ndim != 2:
        raise PotvlaError(f"{error_prefix}: expected a 16-bit PNG with one channel")
    return depth


_COLOUR_TYPE, _PALETTE = 25, 3
"""The offset of the colour type in a PNG header, and the type of a palette image."""


def is_palette_png(data: bytes) -> bool:
    return data.startswith(PNG) and data[_COLOUR_TYPE : _COLOUR_TYPE + 1] == bytes([_PALETTE])


def decode_mask(data: bytes, error_prefix: str) -> Array:
    """Decode a binary, soft, colour, transparent or palette image to an (H, W) boolean mask."""
    if (mask := decode_bilevel_png(data)) is not None:
        return mask
    image = decode_image(data, cv2.IMREAD_UNCHANGED, error_prefix)
    is_lossy, is_cutout = data.startswith(JPEG) or (data.startswith(_WEBP) and b"VP8 " in data), False
    if image.ndim == 3:
        # The alpha channel defines the mask if it is used; otherwise the brightest channel does.
        if image.shape[2] == 4 and not image[..., 3].all():
            return convert_mask(image[..., 3], error_prefix)
        colors, image = image[..., :3], np.maximum(np.maximum(image[..., 0], image[..., 1]), image[..., 2])
        is_cutout = not is_lossy and _has_several_hues(colors, image)
    if is_palette_png(data):
        mask, indexed = image > 0, read_palette_indices(data, error_prefix) > 0
        if mask.all() or not mask.any():
            return indexed if indexed.any() else mask
        if mask.mean() > 0.5 and (mask != indexed).all():
            raise PotvlaError(
                f"{error_prefix}: its colours and its palette's order disagree; save it as white on black"
            )
    elif image.dtype.kind != "f" and image.max() / 4 < image.min() < image.max():
        raise PotvlaError(
            f"{error_prefix}: no part of it is black, so the background is unknown; save it as white on black"
        )
    if is_lossy:
        return image > image.max() // 2
    return image > 0 if is_cutout and not image.all() else convert_mask(image, error_prefix)


def _has_several_hues(colors: Array, brightness: Array) -> bool:
    """Return whether the pixels differ in hue, as those of a photograph on black do and those of a soft mask do not."""
    is_bright = brightness[::2, ::2] > brightness.max() / 8
    hues = colors[::2, ::2][is_bright] / brightness[::2, ::2][is_bright, None]
    return bool(len(hues) and hues.std(axis=0).max() > 0.03)


def read_palette_indices(png: bytes, error_prefix: str) -> Array:
    """Return a palette PNG's indices, which OpenCV does not expose."""
    from PIL import Image

    try:
        return np.asarray(Image.open(BytesIO(png), formats=("PNG",)))
    except (OSError, SyntaxError, ValueError):
        raise PotvlaError(f"{error_prefix}: expected a complete PNG with one image") from None
