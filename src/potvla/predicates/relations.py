"""Measures of regions, directions, contact and openings. Lengths are metres in the base frame."""

import math

import cv2
import numpy as np

from potvla.geometry import Box
from potvla.memory import box_relations
from potvla.memory.snapshot import ObjectState, Snapshot
from potvla.perception.measurement import Shape
from potvla.plan.vocabulary import KINDS
from potvla.predicates import contact, surfaces

_MIN_PANEL_WIDTH_M, _MIN_PANEL_HEIGHT_M = 0.14, 0.045
"""A smaller target is a handle, and its panel is looked for behind it."""
_TYPICAL_HANDLE_GAP_M, _MAX_HANDLE_GAP_M = 0.03, 0.085
"""How far a handle stands off its panel: by default, where depth does not show the panel, and at most."""
_MIN_PANEL_POINT_COUNT = 12
_FOOTPRINT_SIZE_PX = 96
_MIN_HANDLE_SHIFT = 0.5
"""In radii of the body. A shorter handle, such as a mug's, leaves the box's centre well within the body."""


def center_on_body(state: ObjectState) -> Box:
    """Return the object's box, moved to the centre of a round body that has a long handle, such as a pan.

    That body is the largest circle within the footprint's convex hull.
    """
    assert state.box
    box = state.box
    is_oblong = max(box.sides[:2]) > 1.2 * min(box.sides[:2])
    if state.geometry is None or not is_oblong or len(state.surface_points) < _MIN_PANEL_POINT_COUNT:
        return box
    scale, origin = _FOOTPRINT_SIZE_PX / (1.2 * math.hypot(*box.sides[:2])), _FOOTPRINT_SIZE_PX / 2
    hull = cv2.convexHull(((state.surface_points[:, :2] - box.xyz[:2]) * scale + origin).astype(np.float32))
    footprint, area = np.zeros((_FOOTPRINT_SIZE_PX + 1,) * 2, np.uint8), cv2.contourArea(hull)
    if area > 0.85 * math.prod(cv2.minAreaRect(hull)[1]):  # It is rectangular.
        return box
    cv2.fillConvexPoly(footprint, np.rint(hull).astype(np.int32), 1)
    distances = cv2.distanceTransform(footprint, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    radius = float(distances.max())
    if math.pi * radius**2 < 0.55 * area or radius < 0.4 * scale * min(box.sides[:2]):  # Not round, or seen in part.
        return box
    shift = (np.argwhere(distances >= 0.95 * radius).mean(axis=0)[::-1] - origin) / scale
    is_long = math.hypot(*shift) > _MIN_HANDLE_SHIFT * radius / scale
    return Box(box.centre + (*shift, 0.0), box.sides, box.yaw) if is_long else box


def compute_region_distance(item: Box, region: Box) -> float:
    """Return how far the item's centre is outside the region, or minus how far inside."""
    excess = np.abs(region.offset(item.xyz)) - region.extent / 2
    return float(np.linalg.norm(np.maximum(excess, 0.0)) + min(excess.max(), 0.0))


def compute_region_support_distance(item: Box, region: Box) -> float:
    """Return how far the item's bottom is from the region's height range. It is larger once its centre is beside it."""
    beside = box_relations.compute_footprint_distance(item.xyz, region, is_round=False)
    return max(beside + KINDS["supported"].value, item.bottom - region.top, region.bottom - item.bottom, 0.0)


def compute_direction_offset(item: Box, reference: Box, axis: int, sign: int) -> float:
    """Return how far the item's centre is past the reference's edge, less how far it is to one side of that edge."""
    corners = reference.get_corners()[:4, :2] - item.xyz[:2]
    along, across = -sign * corners[:, axis], corners[:, 1 - axis]
    return float(along.min() - max(across.min(), -across.max(), 0.0))


def compute_contact_distance(first: ObjectState, second: ObjectState) -> float:
    """Return the distance from the smaller object to the larger's surface. Their boxes overlap long before that."""
    assert first.box and second.box
    small, large = (first, second) if first.box.diagonal <= second.box.diagonal else (second, first)
    if large.shape is Shape.SPHERE:  # Its hidden side is known from its radius.
        small, large = large, small
    assert small.box and small.geometry and large.box
    offsets, half = (large.surface_points - small.box.centre), np.divide(small.geometry.estimate.extent, 2)
    if small.shape is Shape.SPHERE:
        distances = np.linalg.norm(offsets, axis=1) - half[0]
    else:
        distances = np.linalg.norm(np.maximum(np.abs(offsets @ small.geometry.get_rotation()) - half, 0.0), axis=1)
    nearest = float(np.partition(distances, min(2, len(distances) - 1))[min(2, len(distances) - 1)])
    box_distance = box_relations.compute_box_distance(small.box, large.box)
    if box_relations.compute_footprint_distance(small.box.xyz, large.box, large.round) < 0:
        # The item hides what it rests on.
        return max(min(nearest, abs(surfaces.compute_gap_below(small, large))), box_distance)
    # Side by side, the faces that meet are often hidden. The boxes bound the distance below, and the points above.
    return max((nearest + box_distance) / 2, box_distance)


def compute_opening(target: ObjectState, cabinet: ObjectState, snapshot: Snapshot) -> float:
    """Return how far a drawer's or door's panel stands out from the cabinet. ``target`` is that panel or its handle."""
    assert target.box and cabinet.box
    box, body = target.box, cabinet.box
    if box.width > _MIN_PANEL_WIDTH_M and box.sides[2] > _MIN_PANEL_HEIGHT_M and len(points := target.surface_points):
        upper_edge = points[points[:, 2] >= points[:, 2].max() - 0.15 * box.sides[2]]  # No handle is there.
        return float(np.percentile(surfaces.compute_footprint_distances(upper_edge, body), 97))
    gap = box_relations.compute_footprint_gap(box, body)
    local = np.array(body.offset(box.xyz)[:2])
    axis = int((np.abs(local) - body.extent[:2] / 2).argmax())
    across = body.rotation[:, 1 - axis]
    half_width = float(np.abs((box.get_corners() - box.centre) @ across).max())
    reach = 2 * (max(half_width + 0.04, _MAX_HANDLE_GAP_M) + min(box.sides[:2]) / 2)
    window = Box(box.xyz, (reach, reach, box.sides[2] + 0.06), body.yaw)
    points = np.concatenate([np.zeros((0, 3)), *(contact.sample_points(frame, window)[0] for frame in snapshot.frames)])
    beside = np.abs((points - box.centre) @ across) - half_width
    distances = surfaces.compute_footprint_distances(points[(beside > 0.008) & (beside < 0.04)], body)
    distances = distances[distances < gap + 0.005]
    if len(distances) < _MIN_PANEL_POINT_COUNT:
        return max(gap - _TYPICAL_HANDLE_GAP_M, 0.0)
    return max(float(np.percentile(distances, 85)), gap - _MAX_HANDLE_GAP_M)
