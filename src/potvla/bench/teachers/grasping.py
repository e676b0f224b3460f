"""Skills that grasp with one or two hands, and retract."""

import math

import numpy as np

from potvla.bench.teachers.context import (
    FAST,
    SLOW,
    SkillContext,
    compute_remaining_travel,
    get_front_face,
    linear_ramp,
)
from potvla.geometry import Array, Box, compute_norm

_ASIDE = (0.27, -0.22, 0.0)
_CLEAR, _HOVER = 0.055, 0.06
"""The height above an object's top that clears the open hand, and the extra height for travel."""
_LIFTED = 0.95
"""The target height of a lifted object's bottom."""
_ON_RIM, _ON_BAR = math.radians(72), 0.13
"""Two-handed grasp points: the angle along a rim from its nearest point, and the offset from a bar's centre."""


def pick(context: SkillContext) -> Array:
    if context.held and context.target:
        lift = 0.0 if context.category == "cart" else min(_LIFTED - context.target.bottom, 0.1)
        return context.plan_world_motion(np.add(context.hand_positions, (0, 0, lift)), grip=1.0, speed=SLOW)
    return grasp_object(context)


def grasp_object(context: SkillContext) -> Array:
    """Move above the target, descend around it, and close."""
    if context.target is None:
        return retract_hands(context)
    grasp, positions = context.grasp, context.hand_positions
    holds, turn = _compute_grasp_points(context, context.target)
    grasp_positions, aside = (
        holds + context.mirror_for_hands(grasp[:3]),
        context.mirror_for_hands((grasp.approach_x, grasp.approach_y, 0.0)),
    )
    height, distance = float(np.min(positions[:, 2] - grasp_positions[:, 2])), _max_norm(grasp_positions - positions)
    if context.is_closing and context.closure < 0.985 and distance < 0.035:
        return context.plan_world_motion(grasp_positions, grip=1.0, speed=0.03)
    if context.is_closing or context.closure > 0.3:  # Failed grasp: open first.
        return context.plan_world_motion(np.add(positions, (0, 0, 0.03)), grip=0.0, speed=SLOW)
    goals, base_offset = (
        grasp_positions + aside * linear_ramp(height, 0.012, 0.03),
        context.compute_base_offset(grasp_positions.mean(axis=0)),
    )
    clear = _CLEAR - min(grasp.z, 0.0)
    # Below the object's top the hand encloses it, so only a large error lifts the hand again.
    slack = 0.012 * (1 - linear_ramp(height, clear - 0.035, clear - 0.015)) + compute_norm(aside[0]) * (
        1 - linear_ramp(height, 0.03, 0.04)
    )
    error = (
        _max_norm((goals - positions)[:, :2])
        + compute_remaining_travel(base_offset)
        + 0.2 * max(abs(turn) - 0.06, 0.0)
        - slack
    )
    goals[:, 2] += clear * linear_ramp(error, 0.008, 0.022) + _HOVER * linear_ramp(error, 0.025, 0.08)
    # Far from its goal, a low hand rises before it or the base moves sideways.
    free = max(linear_ramp(height, clear - 0.01, clear + 0.6 * _HOVER), 1 - linear_ramp(error, 0.03, 0.06))
    goals[:, :2] = positions[:, :2] + free * (goals - positions)[:, :2]
    grip = float(_max_norm((grasp_positions - positions) * (1, 1, 0.7)) < 0.012 + 0.003 * (len(positions) - 1))
    return context.plan_world_motion(
        goals, grip, SLOW + (FAST - SLOW) * linear_ramp(distance, 0.03, 0.1), free * base_offset, free * turn
    )


def retract_hands(context: SkillContext) -> Array:
    """Open the hands, raise them, and move them out of the camera's view."""
    if context.closure > 0.3:
        return context.plan_world_motion(context.hand_positions, grip=0.0, speed=SLOW)
    clear = max((box.top for box in (context.target, context.destination) if box), default=0.9) + 0.11
    free = linear_ramp(float(context.hand_positions[:, 2].min()) - min(clear, 1.14), -0.05, -0.02)
    away = 0.3 * context.mirror_for_hands((context.grasp.approach_x, context.grasp.approach_y, 0.0))
    goals = (
        context.hand_positions + free * (context.mirror_for_hands(_ASIDE) - context.hand_positions) + (1 - free) * away
    )
    goals[:, 2] = clear
    return context.plan_world_motion(goals, 0.0, 0.25)


def _compute_grasp_points(context: SkillContext, item: Box) -> tuple[Array, float]:
    """Return each hand's grasp point on the top of ``item``, and the base rotation that faces it."""
    top = np.array([*item.centre[:2], item.top])
    if context.category == "cart":
        face = get_front_face(item)
        return np.array([[*(face.middle + s * _ON_BAR * face.leftwards), item.top] for s in (-1, 1)]), face.heading
    radius = item.extent[:2].mean() / 2 if len(context.sides) == 2 else 0.0
    return top - radius * context.mirror_for_hands((math.cos(_ON_RIM), math.sin(_ON_RIM), 0.0)), 0.0


def _max_norm(offsets: Array) -> float:
    return max(map(compute_norm, offsets))
