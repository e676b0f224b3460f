"""Containment and support, judged on observed surfaces. Lengths are metres in the base frame."""

import math

import cv2
import numpy as np

from potvla.geometry import Array, Box, Vector, add_vectors, rotate_about_z, subtract_vectors
from potvla.memory import box_relations
from potvla.memory.snapshot import ObjectState
from potvla.perception.measurement import Shape

_SECTOR_COUNT = 8
_WALL_RADIUS = 0.65
"""From this fraction of a container's radius outward, its points count as wall."""
_MIN_WALL_POINT_COUNT = 8
_MIN_IMMERSION_M = 0.004
_SLAB_COUNT, _HANDLE_WIDTH_FRACTION = 12, 0.38
"""An end of a footprint that is narrower than this fraction of its widest slab is a handle or a spout."""
_NEIGHBORHOOD_M = 0.015
_MAX_HIDDEN_HEIGHT_M, _MAX_HIDDEN_ASPECT = 0.04, 3.0
"""How far an unseen top or bottom may reach: in metres, and in widths of its object."""
_FURNITURE_HEIGHT_M = 0.45
_EDGE_PENALTY_M = 0.02
"""The support distance of an item whose centre is exactly over the support's edge."""


def compute_containment_distance(item: ObjectState, container: ObjectState) -> float:
    """Return how far the item is from being inside; negative when it is.

    Inside, its centre is clear of the walls, no part of the container is above it, and its bottom is below the rim by
    over a third of the container's depth, or by most of its own height.
    """
    box, (body, is_round) = _get_box(item), _get_body(container)
    rim_height = compute_rim_height(container, body)
    item_width, width = min(box.sides), min(body.sides[:2])
    position = _get_axis_point(item, rim_height)
    beside = box_relations.compute_footprint_distance(position, body, is_round) + 0.25 * min(item_width, width)
    immersion = max(min(0.75 * box.sides[2], 0.38 * (rim_height - body.bottom)), _MIN_IMMERSION_M)
    above = _get_supported_bottom(item, body, container.surface_points) - rim_height + immersion
    has_bottom = container.geometry is not None and container.geometry.is_bottom_known
    below = body.bottom - _get_lowest_seen(item) - 0.015 if has_bottom else -math.inf
    # An item whose two ends both stick out lies across the rim, whatever its hidden underside is taken to be.
    half_length = rotate_about_z(
        (box.sides[0] / 2, 0, 0) if box.sides[0] > box.sides[1] else (0, box.sides[1] / 2, 0), box.yaw
    )
    ends = add_vectors(position, half_length), subtract_vectors(position, half_length)
    across = min(box_relations.compute_footprint_distance(end, body, is_round) for end in ends)
    across = across if box.width > 1.5 * min(box.sides[:2]) and box.sides[2] < 1.5 * box.width else -math.inf
    wall_margin = 0.25 * item_width * is_round  # In an oblong container the wall distance is already understated.
    beside = max(beside, _compute_wall_distance(box, body, is_round, container.surface_points) + wall_margin)
    distance = max(beside, above, below, across, item_width - width - 0.02)
    return max(distance, item_width / 2) if distance < item_width / 2 and _is_covered(box, container) else distance


def compute_rim_height(container: ObjectState, body: Box) -> float:
    """Return the height at which a liquid would spill: the lowest wall top among the directions from the centre.

    One direction is ignored, since a thin wall may go unsampled, and two more for each side that was never seen.
    """
    points = container.surface_points
    local = _normalize_to_footprint(points, body)
    radii = np.hypot(*local.T)
    is_wall = (radii > _WALL_RADIUS) & (np.abs(local).max(axis=1) < 1.15)
    sectors = np.rint(np.arctan2(*local[is_wall].T) * (_SECTOR_COUNT / (2 * math.pi))).astype(int) % _SECTOR_COUNT
    tops = np.full(_SECTOR_COUNT, -np.inf)
    np.maximum.at(tops, sectors, points[is_wall, 2])
    heights = sorted(tops[np.isfinite(tops)].tolist()) or [body.top]
    unknown_count = container.geometry.count_unknown_sides() if container.geometry else 0
    return heights[min(1 + 2 * unknown_count, len(heights) // 2)]


def compute_support_distance(item: ObjectState, support: ObjectState) -> float:
    """Return how far the item is from resting on the support: the gap to the surface under it, or its overhang."""
    box, (body, is_round) = _get_box(item), _get_body(support)
    overhang = box_relations.compute_footprint_distance(box.xyz, body, is_round)
    # The item may hide the support's edge, unless it is so low that it could be leaning on it from the table.
    has_always_covered = max(item.displacement, support.displacement) < _NEIGHBORHOOD_M
    is_edge_unknown = has_always_covered or bool(support.geometry and support.geometry.count_unknown_sides())
    is_raised = box.bottom > max(body.top - 0.025, body.bottom + 0.025)
    if is_edge_unknown and is_raised and -0.01 < overhang < box.diagonal / 2:
        overhang = -0.01 if _compute_overlap(box, body) > 0.2 else min(overhang, _compute_bridged_gap(box, body) - 0.01)
    # A narrow support leaves no centre far from its edge.
    edge_distance = _EDGE_PENALTY_M + overhang * (1.0 if overhang > 0 else max(2.0, 0.08 / min(body.sides[:2])))
    if overhang > box.diagonal / 2:
        return max(edge_distance, abs(box.bottom - body.top))
    gap = compute_gap_below(item, support)
    if gap < 0:  # A box that reaches into its support may be too tall, so what shows of the item counts too.
        gap = min(gap, gap + _get_lowest_seen(item) - box.bottom, key=abs)
    # A mask that spills onto a neighbour makes boxes overlap, so a small overlap is less suspect than a gap.
    distance = max(gap, -0.6 * gap, -2 * gap - 0.022, edge_distance, 0.0)
    return max(distance, 2 * _EDGE_PENALTY_M) if box.top < body.top and _is_under(box, support) else distance


def compute_gap_below(item: ObjectState, support: ObjectState) -> float:
    """Return the height of the item's bottom above the nearest part of the support's surface that is not a wall."""
    box, body, points = _get_box(item), _get_box(support), support.surface_points
    is_sunk = body.bottom - 0.01 < box.bottom < body.top
    points = points[points[:, 2] < box.bottom + min(_NEIGHBORHOOD_M, 0.4 * box.sides[2] + 0.004)]
    if not len(points):  # The item is below every visible part: in a cavity whose floor is hidden, or beside it.
        return box.bottom - (body.bottom if is_sunk else body.top)
    distances = compute_footprint_distances(points, box)
    heights = np.sort(points[distances < distances.min() + _NEIGHBORHOOD_M, 2])
    gap = box.bottom - float(heights[int(0.85 * len(heights))])
    if support.geometry and not support.geometry.is_top_observed and 0 < box.bottom - body.top < _MAX_HIDDEN_HEIGHT_M:
        return 0.0  # The support goes on upward behind the item's overhang.
    if box.bottom > body.top - 0.02:  # It may hide the whole top, which an earlier view or the outline has shown.
        gap = min(gap, box.bottom - body.top, key=abs)
    return max(gap - estimate_underside_depth(item), 0.0) if gap > _MIN_IMMERSION_M else gap


def estimate_underside_depth(item: ObjectState) -> float:
    """Return how far a domed item, such as an egg or a fruit, reaches below the box around its visible half."""
    box, points = _get_box(item), item.surface_points
    depth = min(0.85 * min(box.sides[:2]) - box.sides[2], 0.5 * box.sides[2])
    if depth <= 0 or len(points) < _MIN_WALL_POINT_COUNT:
        return 0.0
    top = points[points[:, 2] > points[:, 2].max() - 0.25 * box.sides[2]]
    return depth * bool(top[:, :2].var(axis=0).sum() < 0.6 * points[:, :2].var(axis=0).sum())


def compute_reach_distance(item: ObjectState, partner: ObjectState) -> float:
    """Return the distance between their boxes. An item whose bottom has not shown may reach down to the partner."""
    box, hand = _get_box(item), _get_box(partner)
    is_open_below = item.geometry is not None and not item.geometry.is_bottom_known
    if is_open_below and 0 < box.bottom - hand.top < _MAX_HIDDEN_ASPECT * box.width:
        return box_relations.compute_footprint_gap(box, hand)
    return box_relations.compute_box_distance(box, hand)


def compute_footprint_distances(points: Array, box: Box) -> Array:
    """Return each point's horizontal distance to the box's rectangular footprint; 0 within it."""
    return np.hypot(*np.maximum(np.abs(box.to_local(points)[:, :2]) - box.extent[:2] / 2, 0.0).T)


def _normalize_to_footprint(points: Array, box: Box) -> Array:
    """Return (N, 2) coordinates along the box's horizontal axes, in which its sides are at -1 and 1."""
    return box.to_local(points)[:, :2] / np.maximum(box.extent[:2] / 2, 1e-6)


def _get_supported_bottom(item: ObjectState, body: Box, points: Array) -> float:
    """Return the height of the item's bottom. Its unseen part reaches no lower than the container's middle is seen."""
    radii = np.hypot(*_normalize_to_footprint(points, body).T)
    heights, bottom = points[radii < _WALL_RADIUS, 2], _get_box(item).bottom
    if len(heights) < max(_MIN_WALL_POINT_COUNT, 0.1 * len(points)):
        return bottom
    return max(bottom, min(float(np.percentile(heights, 10)), _get_lowest_seen(item)))


def _get_box(state: ObjectState) -> Box:
    assert state.box is not None
    return state.box


def _get_body(state: ObjectState) -> tuple[Box, bool]:
    """Return the object's box without its handles and spouts, and whether that footprint is round."""
    box, points = _get_box(state), state.surface_points
    unknown_count = state.geometry.count_unknown_sides() if state.geometry else 4
    if unknown_count > 1 or state.shape is not Shape.CYLINDER or max(box.sides[:2]) < 1.15 * min(box.sides[:2]):
        return box, state.round  # A handle makes a footprint oblong, and leaves the corners of its box empty.
    body = points[:, :2] - box.centre[:2]
    direction = np.linalg.eigh(np.cov(body.T))[1][:, 1]
    along, across = body @ direction, body @ (-direction[1], direction[0])
    slabs = np.minimum((along - along.min()) * (_SLAB_COUNT / max(np.ptp(along), 1e-6)), _SLAB_COUNT - 1).astype(int)
    widths = np.array([np.ptp(across[slabs == slab]) if (slabs == slab).any() else 0.0 for slab in range(_SLAB_COUNT)])
    first, last = (widths >= _HANDLE_WIDTH_FRACTION * widths.max()).nonzero()[0][[0, -1]]
    # A corner that something hides tapers evenly, whereas a body widens abruptly beside its handle.
    is_abrupt = min(widths[first : first + 3].max(), widths[max(last - 2, 0) : last + 1].max()) > 0.7 * widths.max()
    # Where a side has not shown, only a long end of even width is certainly not the rest of the body.
    end = max(widths[:first], widths[last + 1 :], key=len)
    is_slender = len(end) >= 3 and np.sort(end)[-2] < 1.4 * end.min()
    if last - first >= _SLAB_COUNT - 2 or not is_abrupt or (unknown_count and not is_slender):
        return box, state.round
    hull = cv2.convexHull(body[(slabs >= first) & (slabs <= last)].astype(np.float32))
    center, sides, degrees = cv2.minAreaRect(hull)
    position = (box.xyz[0] + center[0], box.xyz[1] + center[1], box.xyz[2])
    return Box(position, (*sides, box.sides[2]), math.radians(degrees)), cv2.contourArea(hull) < 0.88 * math.prod(sides)


def _get_lowest_seen(state: ObjectState) -> float:
    """Return the height of the lowest point of the object's latest view."""
    assert state.geometry is not None
    return max(float(state.geometry.get_points(is_latest=True)[:, 2].min()), _get_box(state).bottom)


def _compute_wall_distance(box: Box, body: Box, is_round: bool, points: Array) -> float:
    """Return how far the box's centre is outside a flared wall at its own height, which any side of it may show."""
    half = np.maximum(body.extent[:2] / 2, 1e-6)
    level = _normalize_to_footprint(points[np.abs(points[:, 2] - box.xyz[2]) < _NEIGHBORHOOD_M], body)
    if len(level) < _MIN_WALL_POINT_COUNT:
        return -math.inf
    order = 2 if is_round else np.inf
    wall_radius = np.linalg.norm(level, order, axis=1).max()
    return float((np.linalg.norm(np.divide(body.offset(box.xyz)[:2], half), order) - wall_radius) * half.min())


def _get_axis_point(item: ObjectState, height: float) -> Vector:
    """Return the item's centre or, if it leans out of a container, the point of its long axis at ``height``."""
    box = _get_box(item)
    if item.geometry is None or box.xyz[2] <= height:
        return box.xyz
    axis = item.geometry.get_rotation()[:, int(np.argmax(item.geometry.estimate.extent))]
    is_slender = item.geometry.estimate.extent[int(np.argmax(item.geometry.estimate.extent))] > 2 * min(box.sides)
    if not is_slender or abs(axis[2]) < 0.7:
        return box.xyz
    return (box.centre + axis * (height - box.xyz[2]) / axis[2]).tolist()


def _is_covered(box: Box, cover: ObjectState) -> bool:
    """Whether a surface lies over the box's centre, as an overhang, a lid or the side of a tipped cup does."""
    # Over many views, the flying pixels behind a rim would add up to a surface.
    points = cover.geometry.get_points(is_latest=True) if cover.geometry else cover.surface_points
    offsets = points[points[:, 2] > box.top - 0.15 * box.sides[2] + 0.006, :2] - box.xyz[:2]
    distances, radius = np.hypot(*offsets.T), min(box.sides[:2]) / 2
    if not len(distances) or distances.min() > max(0.55 * radius, 0.008):
        return False
    hull = cv2.convexHull(offsets[distances < radius + _NEIGHBORHOOD_M].astype(np.float32))
    return len(hull) > 2 and cv2.pointPolygonTest(hull, (0.0, 0.0), True) > max(0.002, min(0.4 * radius, 0.008))


def _is_under(box: Box, support: ObjectState) -> bool:
    """Whether the item lies under the support, and not on a lower board of it. Furniture has no floor of its own."""
    body = _get_box(support)
    if body.sides[2] > _FURNITURE_HEIGHT_M and box.bottom < body.bottom + 2 * _NEIGHBORHOOD_M:
        return True
    return box.bottom < body.bottom + _NEIGHBORHOOD_M and _is_covered(box, support)


def _compute_bridged_gap(item: Box, support: Box) -> float:
    """Return the gap between the footprints, if the item's sticks out on both sides and so cannot be behind."""
    corners, half = support.to_local(item.get_corners()[:4]), support.extent / 2
    low, high = corners.min(axis=0), corners.max(axis=0)
    for along, across in ((0, 1), (1, 0)):
        if low[along] < -half[along] - 0.01 and high[along] > half[along] + 0.01:
            return float(max(low[across] - half[across], -half[across] - high[across], 0.0))
    return math.inf


def _compute_overlap(first: Box, second: Box) -> float:
    """Return the fraction of the smaller footprint that lies within the other."""
    outlines = [(box.get_corners()[:4, :2] - second.centre[:2]).astype(np.float32) for box in (first, second)]
    smaller_area = min(box.sides[0] * box.sides[1] for box in (first, second))
    return float(cv2.intersectConvexConvex(*outlines)[0] / max(smaller_area, 1e-9))
