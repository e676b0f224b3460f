"""Navigation to furniture. The ``reference`` role is the furniture that the robot leaves and must avoid."""

import math

import numpy as np

from potvla.bench.teachers.context import SkillContext, get_front_face, linear_ramp
from potvla.bench.teachers.place import align_hand_goals
from potvla.geometry import Array, Box, compute_norm
from potvla.memory.box_relations import compute_footprint_gap

_WALK, _TURN = 0.42, 0.75
_ONE_HAND, _TWO_HANDS, _LOW = (0.27, -0.22, 1.03), 0.31, 0.82
"""The carry position for one hand; for two, the forward distance and a height that keeps the camera's view clear."""
_PASS = 0.34
"""The lateral clearance from the base to an obstacle."""


def approach_furniture(context: SkillContext) -> Array:
    two, free, retreat = len(context.sides) == 2, 1.0, np.zeros(2)
    goals = np.array([_ONE_HAND])
    docked = context.target and context.reference and compute_footprint_gap(context.target, context.reference) < 0.3
    if context.reference and not docked:
        face = get_front_face(context.reference)
        free = linear_ramp(_distance(context.reference), *((0.5, 0.6) if two else (0.36, 0.48)))
        free = max(free, 1 - linear_ramp(face.inwards[0], 0.4, 0.8))  # Facing away, it cannot collide.
        retreat = -0.3 * face.inwards
    if two:
        over = context.reference.top + 0.19 if context.reference else _LOW
        goals = align_hand_goals(
            np.array([[_TWO_HANDS, 0.0, over + (_LOW - over) * linear_ramp(free, 0.0, 0.5)]] * 2), context
        )
    velocity = free * _compute_base_velocity(
        context.target, context.reference if docked else None, 0.62 if two else 0.3
    ) + (1 - free) * np.append(retreat, 0.0)
    risen = linear_ramp(float(np.min(context.hand_positions[:, 2] - goals[:, 2])), -0.08, -0.04)
    goals[:, :2] = context.hand_positions[:, :2] + risen * (goals - context.hand_positions)[:, :2]
    return context.plan_base_motion(goals, float(context.held), 0.25, risen * velocity)


def _compute_base_velocity(furniture: Box | None, parked: Box | None, stand_off: float) -> Array:
    """Rotate left until ``furniture`` is located, then drive to its front, left of any ``parked`` object."""
    if furniture is None or furniture.diagonal < 0.3:  # A partial view or a false positive.
        return np.array([0.0, 0.0, _TURN])
    face = get_front_face(furniture)
    stand = face.middle
    if parked:
        stand = stand + face.leftwards * (((parked.get_corners()[:4, :2] - stand) @ face.leftwards).max() + _PASS)
    aim = face.inwards if parked else stand + 0.6 * face.inwards
    bearing = math.atan2(aim[1], aim[0])
    alignment_error = abs(float(stand @ face.leftwards)) + 0.5 * abs(face.heading)
    way = stand - face.inwards * (stand_off + (0.85 - stand_off) * linear_ramp(alignment_error, 0.06, 0.22))
    way *= min(2.0, _WALK / max(compute_norm(way), 1e-9)) * (1 - linear_ramp(abs(bearing), 0.2, 0.45))
    return np.array([way[0], np.clip(way[1], -0.3, 0.3), np.clip(2.5 * bearing, -_TURN, _TURN)])


def _distance(box: Box) -> float:
    return box.distance(np.array([0.0, 0.0, box.centre[2]]))
