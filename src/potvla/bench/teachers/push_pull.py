"""Skills that push or pull: a drawer by its handle, a cart by its bar."""

import numpy as np

from potvla.bench.teachers.context import SLOW, SkillContext, get_front_face, linear_ramp
from potvla.bench.teachers.grasping import grasp_object, retract_hands
from potvla.bench.teachers.place import align_hand_goals
from potvla.geometry import Array, compute_norm
from potvla.memory.box_relations import compute_footprint_gap

_OPEN, _SHUT, _PARKED = 0.232, 0.082, 0.07
"""Target gaps in metres: handle to cabinet when open and when closed, and cart to desk."""


def pull_open(context: SkillContext) -> Array:
    return _slide(context, _OPEN, -1.0)


def push_shut(context: SkillContext) -> Array:
    return _slide(context, _SHUT, 1.0)


def _slide(context: SkillContext, target: float, inwards: float) -> Array:
    if context.target is None or context.reference is None:
        return retract_hands(context)
    remaining = inwards * (compute_footprint_gap(context.target, context.reference) - target)
    if not context.held:
        return grasp_object(context) if remaining > 0.008 + 0.014 * (inwards < 0) else retract_hands(context)
    along = (context.reference.centre - context.target.centre) * (inwards, inwards, 0.0)
    along /= compute_norm(along)
    if remaining < 0:  # A final push ensures that the drawer is closed.
        return context.plan_world_motion(context.hand_positions + 0.02 * (inwards > 0) * along, grip=0.0, speed=SLOW)
    step = along * min(remaining + 0.035, 0.08)
    return context.plan_world_motion(
        context.hand_positions + step, 1.0, SLOW, context.compute_base_offset(context.hand_positions[0] + 0.5 * step)
    )


def push_cart(context: SkillContext) -> Array:
    """Push the cart perpendicular to the destination's front until it nearly touches."""
    if not context.held or context.target is None:
        return retract_hands(context)
    velocity = np.array([0.12, 0.0, 0.0])  # Advance until the destination is visible.
    if context.destination:
        face, remaining = (
            get_front_face(context.destination),
            compute_footprint_gap(context.target, context.destination) - _PARKED,
        )
        if remaining < 0:
            return context.plan_world_motion(context.hand_positions, grip=0.0, speed=SLOW)
        # A partial view gives an unreliable heading.
        turn = np.clip(face.heading, -0.2, 0.2) * (1 - linear_ramp(abs(face.heading), 0.4, 0.6))
        velocity = np.array([min(0.05 + remaining, 0.3), 0.0, turn * linear_ramp(face.half_width, 0.2, 0.4)])
    return context.plan_base_motion(
        align_hand_goals(context.hand_positions * (0, 0, 1) + (0.31, 0, 0), context), 1.0, SLOW, velocity
    )
