"""Assigns masks to tracks one to one, in 3D, and finds lost objects again. A tie is left open."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from potvla.config import MonitorConfig
from potvla.geometry import subtract_vectors
from potvla.memory.box_filter import Innovation
from potvla.memory.box_relations import compute_center_to_box_distance
from potvla.memory.label import TrackStatus
from potvla.memory.track import Disturbance, Track
from potvla.perception.measurement import Measurement
from potvla.perception.visibility import Visibility

_NO_MATCH_COST_M = 10.0
_MAX_GROWTH_RATIO = 3.0
"""How much larger an object may turn out to be while some of its faces are unknown."""
_MIN_VISIBLE_FRACTION = 0.2
"""How much of a lost object must show for it to be found again."""
_ADJACENT_FRACTION = 0.3
_REIDENTIFICATION_RATIO = 1.8
"""How much farther the second nearest candidate must be for the nearest to take a lost object's name."""


class Match(NamedTuple):
    track: Track
    measurement: Measurement
    innovation: Innovation


def associate(
    tracks: Sequence[Track], measurements: Sequence[Measurement], config: MonitorConfig
) -> tuple[list[Match], list[Measurement]]:
    """Pair measurements with the tracks that are predicted where they lie. Return the pairs and the rest.

    Tracks that a measurement fits equally well are marked as ambiguous, and that measurement goes to neither.
    """
    if not (tracks and measurements):
        return [], list(measurements)
    innovations = {
        (track, measurement): innovation
        for track, measurement in _find_nearby_pairs(tracks, measurements, config)
        if (innovation := _gate_pair(track, measurement, config))
    }
    costs = {pair: _compute_cost(*pair, innovation) for pair, innovation in innovations.items()}
    assignment = solve_assignment(costs)
    owners, tied = {measurement: track for track, measurement in assignment.items()}, set()
    for (rival, measurement), cost in costs.items():
        if (owner := owners.get(measurement, rival)) is not rival:
            extra_cost = cost - costs[owner, measurement]
            if rival in assignment:
                extra_cost += costs.get((owner, assignment[rival]), _NO_MATCH_COST_M) - costs[rival, assignment[rival]]
            if extra_cost < config.ambiguity_m:
                rival.mark_ambiguous()
                owner.mark_ambiguous()
                tied.add(measurement)
    matches = [Match(*pair, innovations[pair]) for pair in assignment.items() if pair[1] not in tied]
    return matches, [measurement for measurement in measurements if measurement not in owners]


def solve_assignment[Row, Column](costs: Mapping[tuple[Row, Column], float]) -> dict[Row, Column]:
    """Choose as many of these pairs as can be chosen one to one, at the least total cost."""
    rows, columns = list(dict.fromkeys(row for row, _ in costs)), list(dict.fromkeys(column for _, column in costs))
    cheapest = dict(sorted(costs, key=costs.__getitem__, reverse=True))
    if len(set(cheapest.values())) == len(rows):
        return cheapest
    from scipy.optimize import linear_sum_assignment  # Importing it takes longer than fifty updates.

    table = [[costs.get((row, column), _NO_MATCH_COST_M) for column in columns] for row in rows]
    chosen = zip(*linear_sum_assignment(table), strict=True)
    return {rows[i]: columns[j] for i, j in chosen if table[i][j] < _NO_MATCH_COST_M}


def has_compatible_size(track: Track, measurement: Measurement, config: MonitorConfig) -> bool:
    """Whether a rigid object of the track's size could give this mask. Only a truncated view may be far smaller."""
    faces, size = measurement.upright_fit.faces, max(track.model.diagonal, track.box.diagonal)
    if measurement.range_sigma or track.traits.is_soft or not track.model.is_size_known:
        return faces.diagonal < _MAX_GROWTH_RATIO * size + 0.1
    is_too_small = sum(faces.is_observed) >= 5 and track.model.is_part(faces)
    if is_too_small or faces.diagonal > config.max_size_ratio * size + 4 * measurement.sigma:
        return False
    # A mask that takes in a pole or an arm may barely lengthen the diagonal, but it gives the box a second long side.
    max_width = config.max_size_ratio**2 * sorted(track.model.estimate.extent)[1] + config.gate_m
    if sorted(faces.size)[1] < max_width:
        return True
    return measurement.tilted_fit is not None and sorted(measurement.tilted_fit.faces.size)[1] < max_width


def is_lost(track: Track) -> bool:
    """Whether there is evidence that an undetected object has left its position, or was never there."""
    if track.bounds is not None or track.visibility is Visibility.DETECTED:
        return False
    if track.follows_hand:
        return track.visibility is Visibility.CHANGED and track.label.undetected_weight >= 1
    is_pushed = track.disturbance is Disturbance.DISTURBED and not track.is_confirmed_by_depth
    is_unproven = track.label.is_unsupported or (
        track.label.is_missed and track.label.status is not TrackStatus.CONFIRMED
    )
    return is_pushed or is_unproven or not track.is_settled or track.visibility is Visibility.CHANGED


def find_successor(
    track: Track, candidates: Mapping[Track, Measurement], rivals: Sequence[Track], config: MonitorConfig, force: bool
) -> Track | None:
    """Return the new track that a lost object has become, if one clearly is.

    ``rivals`` are the other lost look-alikes. A close choice marks the track as ambiguous, unless ``force`` is set.
    """
    possible = [new for new, measurement in candidates.items() if _can_become(track, new, measurement, config, force)]
    if not possible:
        return None
    best = min(possible, key=lambda new: _get_travel(track, new))
    others = [_get_travel(track, new) for new in possible if new is not best]
    others += [
        _get_travel(rival, best) for rival in rivals if _can_become(rival, best, candidates[best], config, force)
    ]
    limit = _REIDENTIFICATION_RATIO * _get_travel(track, best) + 0.01
    if force or track.label.is_unsupported or all(other > limit for other in others):
        return best
    track.mark_ambiguous()
    return None


def is_adjacent(first: Track, second: Track) -> bool:
    """Whether two tracks are so close that they may be parts of one object."""
    distance = compute_center_to_box_distance(first.box, second.box)
    return distance <= _ADJACENT_FRACTION * min(first.box.width, second.box.width)


def is_on_path(track: Track, start: Track, end: Track) -> bool:
    """Whether ``track`` touched ``start`` and lies in its way to ``end``, so that each may have moved up by one."""
    path, offset = np.subtract(end.box.xyz, start.box.xyz), np.subtract(track.box.xyz, start.box.xyz)
    fraction, size = offset.dot(path) / max(path.dot(path), 1e-12), track.box.width
    is_close = max(np.linalg.norm(offset), np.linalg.norm(path - offset)) < 2 * size
    return bool(is_close and 0 < fraction < 1 and np.linalg.norm(offset - fraction * path) < size / 2)


def outlines_track(measurement: Measurement, track: Track) -> bool:
    """Whether the measurement has this track's position and size."""
    box, seen = track.box, measurement.box
    is_near = math.dist(seen.xyz, box.xyz) < 0.004 + 0.3 * min(box.sides)
    return track.visibility is not Visibility.ABSENT and is_near and 0.7 < seen.diagonal / box.diagonal < 1.25


def _get_gate(track: Track, config: MonitorConfig) -> float:
    """Return how far the track may be from its mask, in metres."""
    gate = config.gate_m * (1 + (not track.is_settled) + 3 * track.traits.is_animate)
    return gate + min(3 * track.model.estimate.tracking_sigma, 0.04)


def _find_nearby_pairs(
    tracks: Sequence[Track], measurements: Sequence[Measurement], config: MonitorConfig
) -> list[tuple[Track, Measurement]]:
    if len(tracks) < 2 or len(measurements) < 2:
        return [(track, measurement) for track in tracks for measurement in measurements]
    offsets = np.array([t.box.xyz for t in tracks])[:, None] - np.array([m.centroid for m in measurements])
    radii = np.array([t.box.diagonal / 2 + _get_gate(t, config) for t in tracks])[:, None]
    is_near = np.linalg.norm(offsets, axis=2) < radii + [m.image_size / 2 + 2 * m.range_sigma for m in measurements]
    return [(tracks[i], measurements[j]) for i, j in zip(*is_near.nonzero(), strict=True)]


def _gate_pair(track: Track, measurement: Measurement, config: MonitorConfig) -> Innovation | None:
    """Return the innovation if the measurement may be of the track's object."""
    innovation, slack = track.get_innovation(measurement), 2 * measurement.range_sigma
    distance = max(math.hypot(*innovation.shift), innovation.separation)
    size_ratio = innovation.faces.diagonal / track.model.diagonal
    if track.model.is_large and track.is_settled and track.test_visibility(measurement.frame) is not Visibility.ABSENT:
        # Furniture is seen a part at a time. The size excludes an item that stands on it.
        is_part = innovation.separation < config.gate_m and innovation.faces.diagonal > 0.3
        return innovation if is_part and (size_ratio < 1.2 or has_compatible_size(track, measurement, config)) else None
    if distance > _get_gate(track, config) + slack + 0.15 * track.model.diagonal * (not track.model.is_size_known):
        return None
    if size_ratio < _MIN_VISIBLE_FRACTION * 2 and not track.label.is_repeated and not track.attachment:
        return None
    if (size_ratio > 1.2 or track.model.is_part(innovation.faces)) and not has_compatible_size(
        track, measurement, config
    ):
        is_part = size_ratio < 1 and distance < config.gate_m / 3
        if not is_part or track.test_visibility(measurement.frame) is Visibility.ABSENT:
            return None
    # While its own surface is in place, a mask that would move it far is of another object.
    has_retreated = any(
        is_used and residual < -distance / 2
        for is_used, residual in zip(innovation.is_informative, innovation.residuals, strict=True)
    )
    is_far = innovation.separation > 0 or (
        distance > max(0.02 + 3 * track.model.estimate.tracking_sigma + slack, 0.3 * track.box.width)
        and not has_retreated
    )
    if (
        is_far
        and track.is_settled
        and not track.traits.is_animate
        and track.test_visibility(measurement.frame) is Visibility.DEPTH_ONLY
    ):
        return None
    # A mask on the bare table, where the object stood, also fits inside its box.
    is_thinner = min(innovation.faces.size) < 0.5 * min(track.model.estimate.extent)
    if is_thinner and not track.traits.is_flat and measurement.is_flush:
        is_above_table = measurement.box.top > track.box.bottom + 0.006
        if not (is_above_table and track.test_visibility(measurement.frame) is Visibility.DEPTH_ONLY):
            return None
    return innovation


def _compute_cost(track: Track, measurement: Measurement, innovation: Innovation) -> float:
    """Return the cost of a pair in metres. The tops tell apart nested objects, whose boxes overlap."""
    rotation, faces = track.model.estimate.rotation, innovation.faces
    center = faces.get_center(rotation).tolist()
    offset = math.dist(center, track.box.xyz)
    rise = center[2] + np.abs(rotation[2]).dot(faces.size) / 2 - track.box.top
    x, y, z = rotation.dot(innovation.shift).tolist()
    if track.disturbance is Disturbance.RELEASED:  # It has most likely fallen.
        return math.hypot(x, y) + 0.1 * offset + 0.7 * max(rise, 0.0) + 0.5 * innovation.overflow + 0.012
    absence_cost = 0.02 * (track.visibility is Visibility.ABSENT)
    return math.hypot(x, y, z) + 0.2 * offset + 0.7 * abs(rise) + 0.5 * innovation.overflow + absence_cost


def _get_travel(track: Track, new: Track) -> float:
    """Return the distance between them. A released object has most likely fallen, so height counts for little."""
    x, y, z = subtract_vectors(new.box.xyz, track.box.xyz)
    return math.hypot(x, y, 0.3 * z if track.disturbance is Disturbance.RELEASED else z)


def _can_become(track: Track, new: Track, measurement: Measurement, config: MonitorConfig, force: bool) -> bool:
    if track.label.is_unsupported:
        return new.label.is_repeated
    if new.id in track.distinct_ids:
        return False
    if force:
        return True
    # The table under a thin object passes for part of it, so depth never shows its position wholly empty.
    is_vacated = track.visibility is Visibility.ABSENT or (
        track.visibility is Visibility.CHANGED and track.label.undetected_weight >= 3
    )
    has_left = is_vacated or track.disturbance is Disturbance.RELEASED or track.attachment
    # With its position neither seen empty nor given up by a hand, it can only have slid.
    if not has_left and _get_travel(track, new) > max(1.2 * track.box.diagonal, 4 * config.gate_m):
        return False
    return new.model.diagonal > _MIN_VISIBLE_FRACTION * track.model.diagonal and has_compatible_size(
        track, measurement, config
    )
