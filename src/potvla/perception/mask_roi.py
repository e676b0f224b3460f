"""The regions of interest of all masks of a frame, subsampled and concatenated so that one operation serves all."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from potvla.geometry import Array
from potvla.perception.depth_frame import DepthFrame

Bounds = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""
_SAMPLE_COUNT = 520
_SIMD_WIDTH_BYTES = 32


class MaskRoi(NamedTuple):
    """One mask's bounding rectangle with a margin, subsampled to about ``_SAMPLE_COUNT`` pixels of the mask."""

    bounds: Bounds
    """Of the mask, in the full image."""
    left: int
    top: int
    stride: int
    edge_width: int
    """From the mask's edge to inside its eroded part, in strides."""
    shape: tuple[int, ...]
    buffer_slice: slice

    def get_image(self, buffer: Array) -> Array:
        """Return its part of one of the batch's flat buffers, as a writable 2D view."""
        return buffer[self.buffer_slice].reshape(self.shape)

    def get_points(self, frame: DepthFrame, depth: Array, selected: Array) -> Array:
        """Return (N, 3) world points for the ``selected`` pixels of its ``depth`` image."""
        indices = selected.ravel().nonzero()[0]
        pixels = _get_pixels(indices, self.shape[1], self.stride, self.left, self.top)
        return frame.unproject_pixels(*pixels, depth.take(indices))


class MaskRoiBatch:
    """``depth``, ``inside`` and ``eroded`` are flat buffers with every pixel of every ROI."""

    def __init__(self, frame: DepthFrame, masks: Mapping[int, tuple[Array, Bounds]]) -> None:
        self.erosion_px = max(1, round(frame.config.mask_spill_rad * frame.camera.fx)) + 1
        self.rois: dict[int, MaskRoi] = {}
        depths, insides, erosions, size = [], [], [], 0
        for key, (values, bounds) in masks.items():
            mask = values if values.dtype == bool else values != 0
            stride = _select_stride(mask, *bounds)
            margin = self.erosion_px + stride
            left, top = max(bounds[0] - margin, 0), max(bounds[1] - margin, 0)
            rows, columns = slice(top, bounds[3] + margin, stride), slice(left, bounds[2] + margin, stride)
            inside = mask[rows, columns]
            depths.append(frame.observation.depth[rows, columns])
            insides.append(inside)
            erosions.append(_erode_mask(mask, rows, columns, self.erosion_px))
            edge_width, buffer_slice = math.ceil(self.erosion_px / stride) + 1, slice(size, size + inside.size)
            self.rois[key] = MaskRoi(bounds, left, top, stride, edge_width, inside.shape, buffer_slice)
            size = buffer_slice.stop
        self.depth = frame.convert_to_metres(_concatenate_images(depths))
        self.inside, self.eroded = _concatenate_images(insides), _concatenate_images(erosions) > 0

    def broadcast_values(self, values: list[tuple[float, ...]]) -> Array:
        """Expand K numbers for each ROI to K flat buffers."""
        return np.array(values, np.float32).T.repeat([math.prod(roi.shape) for roi in self.rois.values()], axis=1)

    def get_points(self, frame: DepthFrame, selected: Array) -> list[Array]:
        """Return, for each ROI, the (N, 3) world points of the pixels that the flat buffer ``selected`` marks."""
        indices, rois = selected.nonzero()[0], self.rois.values()
        table = np.array([(r.buffer_slice.start, r.shape[1], r.stride, r.left, r.top) for r in rois], np.int32).T
        spans = list(pairwise([*indices.searchsorted(table[0]).tolist(), len(indices)]))
        starts, *layout = table.repeat([stop - start for start, stop in spans], axis=1)
        pixels = _get_pixels(indices.astype(np.int32) - starts, *layout)
        points = frame.unproject_pixels(*pixels, self.depth.take(indices))
        return [points[start:stop] for start, stop in spans]

    def apply_morphology(self, operation: Callable[..., object], buffer: Array, radii: Iterable[int]) -> Array:
        """Apply ``cv2.erode`` or ``cv2.dilate`` in place to each ROI of a flat buffer, each with its own radius."""
        for roi, radius in zip(self.rois.values(), radii, strict=False):
            image = roi.get_image(buffer)
            operation(image, get_kernel(radius), image)
        return buffer


@cache
def get_kernel(radius: int) -> Array:
    """Return a square structuring element."""
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def _get_pixels(
    indices: Array, width: Array | int, stride: Array | int, left: Array | int, top: Array | int
) -> tuple[Array, Array]:
    """Convert flat indices within a ROI to columns and rows of the full image."""
    rows = indices // width
    return (indices - rows * width) * stride + left, rows * stride + top


def _concatenate_images(images: list[Array]) -> Array:
    return np.concatenate(images, axis=None)


def _erode_mask(mask: Array, rows: slice, columns: slice, radius: int) -> Array:
    """Erode at full resolution, then subsample. OpenCV is faster on rows that fill whole SIMD registers."""
    width = columns.stop - columns.start
    padded = mask[rows.start : rows.stop, columns.start : columns.stop + -width % _SIMD_WIDTH_BYTES]
    return cv2.erode(padded.view(np.uint8), get_kernel(radius))[:: rows.step, : width : columns.step]


def find_bounds(mask: Array) -> Bounds | None:
    """Return a mask's bounds, or None if it is empty. Every fourth row is searched first, to avoid reading it all."""
    coarse = _find_range(mask[::4], axis=1)
    start, stop = (max(4 * coarse[0] - 3, 0), 4 * coarse[1]) if coarse else (0, len(mask))
    columns = _find_range(mask[start:stop], axis=0)
    rows = columns and _find_range(mask[start:stop, columns[0] : columns[1]], axis=1)
    return (columns[0], start + rows[0], columns[1], start + rows[1]) if columns and rows else None


def _find_range(mask: Array, axis: int) -> tuple[int, int] | None:
    """Return the half-open index range that the mask covers once ``axis`` is reduced."""
    indices = np.logical_or.reduce(mask, axis).nonzero()[0]
    return (indices.item(0), indices.item(-1) + 1) if len(indices) else None


def _select_stride(mask: Array, left: int, top: int, right: int, bottom: int) -> int:
    width, height = right - left, bottom - top
    area = max(int(np.count_nonzero(mask[top:bottom, left:right])), width * height / 8)
    return max(1, min(round(math.sqrt(area / _SAMPLE_COUNT)), min(width, height) // 8))
