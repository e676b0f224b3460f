"""Distances between two upright boxes, in metres. Tokens read these; predicates on contact read surfaces."""

import math

from potvla.geometry import Box, Vector, add_vectors, rotate_about_z


def compute_footprint_distance(point: Vector, box: Box, is_round: bool) -> float:
    """Return how far a point is outside the box's footprint, or minus how far inside. A round one is an ellipse."""
    (x, y, _), half_x, half_y = map(abs, box.offset(point)), box.sides[0] / 2 + 1e-6, box.sides[1] / 2 + 1e-6
    if is_round:
        scale = math.hypot(x / half_x, y / half_y)
        return math.hypot(x, y) * (1 - 1 / scale) if scale > 1e-6 else -min(half_x, half_y)
    excess_x, excess_y = x - half_x, y - half_y
    return math.hypot(max(excess_x, 0), max(excess_y, 0)) + min(max(excess_x, excess_y), 0)


def compute_containment_distance(item: Box, container: Box, is_round: bool) -> float:
    """Return how far the item is from being inside the container's box; negative when it is.

    Inside, its centre is clear of the walls, and its bottom is above the container's and below the top by
    half of the container's height, or by most of its own.
    """
    item_width, width = min(item.sides), min(container.sides[:2])
    beside = compute_footprint_distance(item.xyz, container, is_round) + 0.25 * min(item_width, width)
    above = item.bottom - container.top + min(0.75 * item.sides[2], 0.5 * container.sides[2])
    below = container.bottom - item.bottom - 0.012 - 0.3 * max(item.top - container.top, 0.0)
    return max(beside, above, below, item_width - width - 0.02)


def compute_horizontal_distance(first: Box, second: Box) -> float:
    """Return the distance between their centres, seen from above."""
    return math.dist(first.xyz[:2], second.xyz[:2])


def compute_center_to_box_distance(first: Box, second: Box) -> float:
    """Return the distance from the centre of one to the other's box, whichever is less."""
    return min(first.distance(second.xyz), second.distance(first.xyz))


def compute_box_distance(first: Box, second: Box) -> float:
    """Return the distance between their surfaces; 0 where they touch or overlap."""
    return math.hypot(
        compute_footprint_gap(first, second), max(first.bottom - second.top, second.bottom - first.top, 0.0)
    )


def compute_footprint_gap(first: Box, second: Box) -> float:
    """Return the gap between their footprints: from the larger to the side of the smaller that faces it."""
    small, large = (first, second) if first.width <= second.width else (second, first)
    axes = zip(large.offset(small.xyz), large.sides, strict=True)
    nearest = add_vectors(
        large.xyz, rotate_about_z([min(max(offset, -side / 2), side / 2) for offset, side in axes], large.yaw)
    )
    x, y, _ = small.offset(nearest)
    distance = math.hypot(x, y)
    # The smaller counts as the ellipse within its box, so that a round object's arbitrary yaw changes nothing.
    return max(distance - math.hypot(x * small.sides[0], y * small.sides[1]) / 2 / max(distance, 1e-9), 0.0)
