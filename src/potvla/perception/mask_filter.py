"""Selects the pixels of a mask whose depth lies on its object."""

import math
from collections.abc import Mapping
from itertools import pairwise, repeat
from typing import NamedTuple

import cv2
import numpy as np

from potvla.geometry import Array
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.mask_roi import Bounds, MaskRoi, MaskRoiBatch, get_kernel

MIN_POINT_COUNT = 8
_FAR_DEPTH_M = np.float32(1e3)
_FOREGROUND_BAND_M = 0.02
_STEP_M = 0.008
"""A difference in depth between neighbouring pixels that noise does not explain."""
_MIN_DEPTH_GAP_M = 0.02
"""A gap in a mask's sorted depths that separates two surfaces."""


class MaskPoints(NamedTuple):
    """The inlier points of one mask."""

    points: Array
    """(N, 3), in the world frame."""
    core_indices: Array
    """The points that are well inside the mask."""
    bounds: Bounds
    stride: int
    """Pixels between neighbouring points."""
    hole_fraction: float = 0.0
    """The fraction of the mask's interior that lies in patches without depth."""
    is_thin: bool = False
    """Erosion left no core, so the mask's edge had to be trusted."""


class _CoreStatistics(NamedTuple):
    """Of one mask's eroded core. Depths are in metres."""

    valid_count: int
    """Pixels of the whole mask that have depth."""
    hole_fraction: float = 0.0
    is_thin: bool = False
    near: float = 0.0
    far: float = 0.0
    median: float = 0.0
    tolerance: float = 0.0
    """By how much the depth at the mask's edge may differ from that of the core beside it."""


def filter_masks(frame: DepthFrame, masks: Mapping[int, tuple[Array, Bounds]]) -> dict[int, MaskPoints]:
    """Erode each mask to a core that is certainly the object, then regrow the edge where its depth agrees.

    Spilled background and flying pixels disagree, and are left out. So are masks with too few points.
    """
    if not masks:
        return {}
    batch = MaskRoiBatch(frame, masks)
    depth, rois = batch.depth, batch.rois.values()
    valid = batch.inside & (depth > 0)
    core = batch.eroded & valid
    cores = [_analyze_core(frame, batch, roi, valid, core) for roi in rois]
    near, far, tolerance, slope = batch.broadcast_values(
        [(c.near, c.far, c.tolerance, 0.7 * c.tolerance) for c in cores]
    )
    core &= (depth >= near) & (depth <= far)

    # A flying pixel inside the core has nearer neighbours, whose depth limits its own.
    front = batch.apply_morphology(cv2.erode, np.where(core, depth, _FAR_DEPTH_M), repeat(1))
    farthest = batch.apply_morphology(cv2.dilate, np.minimum(depth, front + slope) * core, (r.edge_width for r in rois))
    nearest = batch.apply_morphology(cv2.erode, front, (roi.edge_width - 1 for roi in rois))
    inliers = valid & (depth >= nearest - tolerance) & (depth <= farthest + tolerance)
    # Erosion removes rims and handles whole, and a thin wall in front leaves no core at its own depth.
    detached = valid & ~batch.eroded & ((farthest == 0) | (depth < nearest - tolerance))
    for roi, statistics in zip(rois, cores, strict=True):
        if statistics.far and np.count_nonzero(detached[roi.buffer_slice]) > 0.03 * statistics.valid_count:
            _add_thin_parts(frame, batch, roi, core, detached, inliers, statistics.median)

    results = {}
    for (key, roi), statistics, points in zip(batch.rois.items(), cores, batch.get_points(frame, inliers), strict=True):
        core_indices = core[roi.buffer_slice][inliers[roi.buffer_slice]].nonzero()[0]
        if len(points) >= MIN_POINT_COUNT and len(core_indices):
            quality = statistics.hole_fraction, statistics.is_thin
            results[key] = MaskPoints(points, core_indices, roi.bounds, roi.stride, *quality)
    return results


def _analyze_core(frame: DepthFrame, batch: MaskRoiBatch, roi: MaskRoi, valid: Array, core: Array) -> _CoreStatistics:
    """Find the core's depth range. If the mask is too thin to erode, write its foreground into ``core``."""
    span = roi.buffer_slice
    valid_count, eroded_count = int(np.count_nonzero(valid[span])), int(np.count_nonzero(batch.eroded[span]))
    if valid_count < MIN_POINT_COUNT:
        return _CoreStatistics(valid_count)
    depths, hole_fraction = batch.depth[span][core[span]], 0.0
    if len(depths) < 0.97 * eroded_count:
        # Isolated holes come from the sensor; only whole patches indicate a transparent or shiny object.
        has_depth = (roi.get_image(batch.depth) > 0).view(np.uint8)
        closed = cv2.morphologyEx(has_depth, cv2.MORPH_CLOSE, get_kernel(1)).view(bool)
        hole_fraction = int(np.count_nonzero(roi.get_image(batch.eroded) & ~closed)) / eroded_count
    if is_thin := len(depths) < max(MIN_POINT_COUNT, 0.15 * valid_count):
        depth, is_valid = roi.get_image(batch.depth), roi.get_image(valid)
        is_valid = is_valid & ~_select_occluder_spill(depth, roi.get_image(batch.inside), roi.edge_width)
        roi.get_image(core)[:] = _select_foreground(
            depth, is_valid if is_valid.any() else roi.get_image(valid), roi.edge_width
        )
        depths = batch.depth[span][core[span]]
    (left, top, right, bottom), focal_length = roi.bounds, frame.camera.fx
    near, far, median = _find_depth_range(depths, math.hypot(right - left, bottom - top) / focal_length)
    # Surfaces slope away at a silhouette, so the edge may differ by the depth of a few pixels.
    tolerance = 0.002 + 1.3 * (batch.erosion_px + roi.stride - 0.7) * median / focal_length
    return _CoreStatistics(valid_count, hole_fraction, is_thin, near, far, median, tolerance)


def _select_foreground(depth: Array, valid: Array, radius: int) -> Array:
    """Select the valid pixels that have no much nearer one within ``radius``."""
    return valid & (depth < cv2.erode(np.where(valid, depth, _FAR_DEPTH_M), get_kernel(radius)) + _FOREGROUND_BAND_M)


def _get_nearest_outside(depth: Array, inside: Array, radius: int) -> Array:
    """Return, for each pixel, the least depth outside the mask within ``radius``."""
    return cv2.erode(np.where(inside | (depth == 0), _FAR_DEPTH_M, depth), get_kernel(radius))


def _select_occluder_spill(depth: Array, inside: Array, radius: int) -> Array:
    """Select the mask's pixels that are no nearer than a surface outside it, and far in front of its other pixels."""
    is_in_front = depth < cv2.dilate(depth * inside, get_kernel(radius)) - 2 * _FOREGROUND_BAND_M
    is_in_front &= depth < np.median(depth[inside & (depth > 0)]) - _FOREGROUND_BAND_M
    return is_in_front & (depth > _get_nearest_outside(depth, inside, radius) - _STEP_M)


def _add_thin_parts(
    frame: DepthFrame, batch: MaskRoiBatch, roi: MaskRoi, core: Array, detached: Array, inliers: Array, distance: float
) -> None:
    """Add rims and handles to ``inliers``: parts that erosion removed whole, connected to the core and near it."""
    depth, inside, core, detached, inliers = map(roi.get_image, (batch.depth, batch.inside, core, detached, inliers))
    left, top, right, bottom = roi.bounds
    _, labels = cv2.connectedComponents(cv2.dilate(inside.view(np.uint8), get_kernel(1)))
    is_connected = np.bincount(labels[core], minlength=labels.max() + 1)[labels] > 0
    size = 1.3 * distance * max(right - left, bottom - top) / frame.camera.fx
    is_near = np.abs(depth - np.median(depth[core])) < size
    thin = detached & is_connected & is_near & _select_foreground(depth, inside & (depth > 0), roi.edge_width)
    # Beside the core, a part must also stand out from what lies just outside the mask, which spill would continue.
    is_beside_core = cv2.dilate(core.view(np.uint8), get_kernel(roi.edge_width)).view(bool)
    thin &= ~is_beside_core | (depth < _get_nearest_outside(depth, inside, roi.edge_width) - _STEP_M)
    # A part higher than all the rest is more likely spill onto an occluder.
    if thin.any() and inliers.any():
        thin[thin] = roi.get_points(frame, depth, thin)[:, 2] < roi.get_points(frame, depth, inliers)[:, 2].max() + 0.01
    inliers |= thin


def _find_depth_range(depths: Array, diagonal_rad: float) -> tuple[float, float, float]:
    """Sort ``depths`` in place, and return the nearest, farthest and median of those that are the object's."""
    depths.sort()
    median = depths.item(len(depths) // 2)
    gaps = (depths[1:] - depths[:-1] > max(_MIN_DEPTH_GAP_M, 0.12 * diagonal_rad * median)).nonzero()[0].tolist()
    if not gaps:
        return depths.item(0), depths.item(-1), median
    clusters = [depths[start + 1 : end + 1] for start, end in pairwise([-1, *gaps, len(depths)])]
    largest = max(clusters, key=len)
    median = largest.item(len(largest) // 2)
    # An object that occludes part of itself has several clusters: keep the large ones that are near.
    kept = [
        cluster
        for cluster in clusters
        if len(cluster) > min(max(0.04 * len(largest), 3), len(largest) - 1)
        and -1.0 < (cluster.item(len(cluster) // 2) - median) / (diagonal_rad * median) < 0.6
    ]
    return kept[0].item(0), kept[-1].item(-1), median
