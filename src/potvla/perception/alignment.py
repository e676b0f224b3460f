"""Detects depth that is not aligned to its colour image, by comparing depth discontinuities with colour edges.

A poor match proves nothing, since objects may have the colour of their background. The evidence is that the edges
match poorly as given and well after a zoom, shift or flip.
"""

import cv2
import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.observation import Observation
from potvla.perception.registration import UNALIGNED_ADVICE

_WORKING_WIDTH, _DIRECTION_COUNT = 160, 8
_MIN_EDGE_COUNT, _MAX_EDGE_COUNT = 40, 300
_ZOOMS = 1.025 ** np.arange(-26, 27)
_MAX_SHIFT_PX = 14
_MIN_JUMP_M, _MIN_JUMP_FRACTION = 0.015, 0.02
_ALIGNED_SCORE, _MIN_SCORE_GAIN, _MIN_SCORE_RATIO, _DECISIVE_SCORE_GAIN = 0.55, 0.22, 2.7, 0.35
"""Real aligned frames score 0.05 to 0.5, and a hypothesis raises that by at most 0.2."""


def check_alignment(observation: Observation, max_skew_s: float) -> None:
    """Raise if the depth evidently has another field of view, origin or orientation than the colour."""
    if abs((observation.t_color or observation.t) - observation.t) > max_skew_s:
        return
    camera = observation.camera
    factor = min(_WORKING_WIDTH / max(camera.width, camera.height), 1.0)
    size = max(round(camera.width * factor), 2), max(round(camera.height * factor), 2)
    depth = cv2.resize(observation.depth.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
    pixels, directions = _find_depth_edges(np.nan_to_num(depth, posinf=0) * np.float32(camera.depth_scale))
    if len(pixels) < _MIN_EDGE_COUNT:
        return
    matches = _make_match_maps(cv2.resize(observation.color.astype(np.uint8), size, interpolation=cv2.INTER_AREA))
    given_score = _score_shifts(_make_shift_windows(matches, 1), pixels, directions).max()
    if given_score > _ALIGNED_SCORE or not matches.any():
        return
    score, cause = _search_misalignments(
        matches, pixels, directions, np.multiply((camera.cx, camera.cy), factor), factor
    )
    gain = score - max(given_score, 0.05)
    if gain > (_MIN_SCORE_GAIN if score > _MIN_SCORE_RATIO * given_score else _DECISIVE_SCORE_GAIN):
        raise PotvlaError(f"depth: its edges match the colour image's only when {cause}; {UNALIGNED_ADVICE}")


def _search_misalignments(
    matches: Array, pixels: Array, directions: Array, centre: Array, factor: float
) -> tuple[float, str]:
    """Return the best score of any hypothesis, and its description."""
    corner, mirrored = np.subtract(matches.shape[:0:-1], 1), -directions % _DIRECTION_COUNT
    flips = {"flipped vertically": (0, 1), "flipped horizontally": (1, 0), "rotated by 180 degrees": (1, 1)}
    unshifted, shifted, results = _make_shift_windows(matches, 0), _make_shift_windows(matches, _MAX_SHIFT_PX), []
    for name, axes in flips.items():
        flipped = np.where(axes, corner - pixels, pixels)
        results.append((_score_shifts(unshifted, flipped, directions if all(axes) else mirrored).item(), name))
    for zoom in _ZOOMS:
        scores = _score_shifts(shifted, (pixels - centre) * zoom + centre, directions)
        shift = np.hypot(*np.subtract(np.unravel_index(scores.argmax(), scores.shape), _MAX_SHIFT_PX))
        if abs(zoom - 1) > 0.06:
            results.append((float(scores.max()), f"scaled by {zoom:.2f}, so it has another field of view"))
        elif shift > 2.5:
            results.append(
                (float(scores.max()), f"shifted by {shift / factor:.0f} pixels, so it has another viewpoint")
            )
    return max(results)


def _make_shift_windows(matches: Array, radius: int) -> Array:
    """Return a view with two more axes than ``matches``: each shift of up to ``radius`` pixels in y and x."""
    padded = np.pad(matches, ((0, 0), (radius, radius), (radius, radius)))
    return np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1,) * 2, axis=(1, 2))


def _score_shifts(windows: Array, pixels: Array, directions: Array) -> Array:
    """Return the mean match of the edge pixels in view, for each shift in ``windows``."""
    (columns, rows), shape = np.rint(pixels).astype(np.intp).T, windows.shape[:3]
    in_view = (np.minimum(columns, rows) >= 0) & (columns < shape[2]) & (rows < shape[1])
    # Edges that shrink onto the same pixel count once, and a few edges can match by chance.
    indices = np.unique(np.ravel_multi_index((directions[in_view], rows[in_view], columns[in_view]), shape))
    total = windows[np.unravel_index(indices, shape)].sum(axis=0)
    return total / max(len(indices), _MIN_EDGE_COUNT, 0.3 * len(pixels))


def _find_depth_edges(depth: Array) -> tuple[Array, Array]:
    """Return (N, 2) pixels on the near side of discontinuities, and the direction bins of their gradients."""
    kernel = np.ones((3, 3), np.uint8)
    for _ in range(3):  # A hole beside an object is its shadow on the background.
        depth = np.where(depth > 0, depth, cv2.dilate(depth, kernel))
    farthest, nearest = cv2.dilate(depth, kernel), cv2.erode(depth, kernel)
    # On a plane at any angle, the farthest and the nearest neighbours are about equally far from the pixel.
    is_edge = (nearest > 0) & (
        farthest - depth > 2 * (depth - nearest) + np.maximum(_MIN_JUMP_M, _MIN_JUMP_FRACTION * depth)
    )
    is_edge[[0, -1]] = is_edge[:, [0, -1]] = False
    rows, columns = (each[:: 1 + len(each) // _MAX_EDGE_COUNT] for each in is_edge.nonzero())
    gradients = (cv2.Sobel(depth, -1, *order)[rows, columns] for order in ((1, 0), (0, 1)))
    return np.column_stack([columns, rows]), _quantize_directions(*gradients)


def _make_match_maps(color: Array) -> Array:
    """Return (directions, H, W) scores: positive near a colour edge of that direction, and zero-mean locally."""
    dx, dy = (cv2.Sobel(color, cv2.CV_16S, *order) for order in ((1, 0), (0, 1)))
    strongest = (np.abs(dx) + np.abs(dy)).argmax(axis=2, keepdims=True)
    dx, dy = (np.take_along_axis(each, strongest, 2)[..., 0] for each in (dx, dy))
    is_edge, directions = cv2.Canny(dx, dy, 25, 50) > 0, _quantize_directions(dx, dy)
    maps = []
    for direction in range(_DIRECTION_COUNT):
        is_parallel = (directions - direction + 1) % _DIRECTION_COUNT <= 2
        is_near = cv2.dilate((is_edge & is_parallel).astype(np.float32), np.ones((3, 3), np.uint8))
        is_near = np.maximum(is_near, 0.6 * cv2.dilate(is_near, np.ones((3, 3), np.uint8)))
        # Within texture, an edge is nearby by chance.
        maps.append((is_near - cv2.blur(is_near, (25, 25))) / 0.85)
    return np.array(maps)


def _quantize_directions(dx: Array, dy: Array) -> Array:
    return np.rint(np.arctan2(dy, dx) * (_DIRECTION_COUNT / np.pi)).astype(np.intp) % _DIRECTION_COUNT
