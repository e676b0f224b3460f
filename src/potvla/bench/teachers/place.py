"""Skills that place a held object in a container, on a support or in a partner's hand."""

import numpy as np

from potvla.bench.teachers.context import FAST, SLOW, SkillContext, compute_remaining_travel, linear_ramp
from potvla.bench.teachers.grasping import retract_hands
from potvla.geometry import Array, Box, compute_norm

_CARRY = 0.052
"""The height of a carried object's bottom above its destination."""
_DROOP = 0.02
"""The allowance for the sag of an object that two hands hold by its near rim."""
_PRESS = 0.02
"""The downward overshoot of a placement, since the object's bottom may be lower than estimated."""
_OFFER, _TAKEN, _TO_PARTNER = 0.14, 0.065, np.array([0.41, 0.91])
"""The offer distance and the release distance from the partner's hand, and the xy direction towards it."""


def put_in(context: SkillContext) -> Array:
    """Place the target left of the container's centre, or away from the ``reference`` object."""
    if not (context.held and context.target and context.destination):
        return _wait(context)
    middle = context.destination.centre[:2]
    soft = context.category == "garment"  # It is flat, so the near wall would occlude it.
    room = 0.05 if soft else max((min(context.destination.extent[:2]) - max(context.target.extent[:2])) / 2 - 0.03, 0.0)
    side = np.tanh((middle[1] - context.reference.centre[1] - 0.005) / 0.012) if context.reference else 1.0
    position = middle + min(1.2 * room, 0.05) * np.array([0.15 if soft else -0.4, side])
    return _lower(
        context,
        context.target,
        position,
        context.destination.top,
        min(room, 0.022),
        context.grasp.sink - context.above_rim,
    )


def place_on_support(context: SkillContext) -> Array:
    """Place the target at the nearest position well inside the support's edges."""
    if not (context.held and context.target and context.destination):
        return _wait(context)
    support, size = context.destination, max(context.target.extent[:2])
    inner = np.maximum(support.extent / 2 - size / 2 - 0.06, 0.0)
    local = support.to_local(np.array([0.0, -0.045 * (len(context.hand_positions) == 1), 0.0]))
    position = support.centre + support.rotation @ np.clip(local, -inner, inner)
    return _lower(
        context,
        context.target,
        position[:2],
        support.top,
        0.04,
        -0.004 - 0.014 * (len(context.hand_positions) - 1),
        _PRESS,
    )


def hand_over(context: SkillContext) -> Array:
    """Hold the target out, and release it once the partner's hand encloses it."""
    if not (context.held and context.target and context.destination):
        return _wait(context)
    towards = context.destination.centre - context.target.centre
    distance = compute_norm(towards[:2])
    if distance < _TAKEN:
        return context.plan_world_motion(context.hand_positions, grip=0.0, speed=SLOW)
    offer = context.destination.centre[:2] - _OFFER * _TO_PARTNER
    rise = context.destination.centre[2] - 0.035 - context.target.bottom
    # The partner's hand drifts and approaches a stationary target by itself, so it is not tracked closely.
    eager = max(
        linear_ramp(distance, _OFFER + 0.01, _OFFER + 0.05),
        linear_ramp(distance - towards[:2] @ _TO_PARTNER, 0.025, 0.05),
    )
    free = eager * linear_ramp(-rise, -0.05, -0.02)
    shift = np.append(free * (offer - context.target.centre[:2]), rise * linear_ramp(abs(rise), 0.012, 0.03))
    return context.plan_world_motion(
        context.hand_positions + shift, 1.0, 0.25, free * context.compute_base_offset(offer)
    )


def _wait(context: SkillContext) -> Array:
    return (
        context.plan_world_motion(context.hand_positions, grip=1.0, speed=SLOW)
        if context.held and context.target
        else retract_hands(context)
    )


def _lower(
    context: SkillContext, item: Box, position: Array, top: float, room: float, sink: float, press: float = 0.0
) -> Array:
    """Move ``item`` to within ``room / 2`` of ``position``, and release it with its bottom ``sink`` below ``top``."""
    shift, height = position - item.centre[:2], item.bottom - top
    held_at = context.hand_positions.mean(axis=0)[:2] - item.centre[:2] if len(context.hand_positions) == 2 else 0.0
    base_offset = context.compute_base_offset(position + held_at)
    error = compute_norm(shift) + 0.5 * compute_remaining_travel(base_offset) - room / 2
    if height < 0.008 - sink and error < 0.02:
        return context.plan_world_motion(context.hand_positions, grip=0.0, speed=SLOW)
    # Below the rim, the rim guides the object, so only a large error lifts it again.
    slack, carry = (
        0.008 * linear_ramp(-height, 0.0, 0.01),
        _CARRY + 1.5 * max(-sink, 0.0) + _DROOP * (len(context.hand_positions) - 1),
    )
    target = -sink - press + (sink + press + carry) * linear_ramp(error - slack, 0.005, 0.022)
    free = max(linear_ramp(height, carry - _CARRY, carry - 0.3 * _CARRY), 1 - linear_ramp(error, 0.025, 0.045))
    speed = 0.6 * SLOW + (FAST - SLOW) * linear_ramp(error, 0.01, 0.06) + room
    return context.plan_world_motion(
        align_hand_goals(context.hand_positions + np.append(free * shift, target - height), context),
        1.0,
        speed,
        free * base_offset,
    )


def align_hand_goals(goals: Array, context: SkillContext) -> Array:
    """Return two-handed goals that keep the hands level and their spacing constant within reach."""
    if len(goals) == 1:
        return goals
    middle = np.clip(goals.mean(axis=0), (0.26, -0.03, 0.0), (0.36, 0.03, 2.0))
    return middle + context.mirror_for_hands(
        (0.0, (context.hand_positions[0, 1] - context.hand_positions[1, 1]) / 2, 0.0)
    )
