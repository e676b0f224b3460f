"""The words of a task file: roles, predicate kinds, diagnostics and recoveries."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

Op = Literal["<", "<=", ">", ">="]


class Role(StrEnum):
    TARGET = "target"
    DESTINATION = "destination"
    REFERENCE = "reference"
    SUPPORT = "support"
    HANDOVER_PARTNER = "handover_partner"


class Recovery(StrEnum):
    CONTINUE = "continue"
    RETRY = "retry"
    REOBSERVE = "reobserve"
    REGROUND = "reground"
    REPLAN = "replan"


class Reason(StrEnum):
    """Why a verdict is what it is."""

    GOALS_HOLD = "goals_hold"
    CONFIRMING = "confirming"
    OBJECT_NOT_VISIBLE = "object_not_visible"
    AMBIGUOUS_IDENTITY = "ambiguous_identity"
    OBJECT_MOVED = "object_moved"
    OBJECT_NOT_GRASPED = "object_not_grasped"
    OBJECT_NOT_RELEASED = "object_not_released"
    OBJECT_MOVING = "object_moving"
    OUTSIDE_GOAL_REGION = "outside_goal_region"
    UNSTABLE_SUPPORT = "unstable_support"
    HAND_TOO_FAR = "hand_too_far"
    HANDOVER_TOO_FAR = "handover_too_far"
    CONDITION_NOT_MET = "condition_not_met"
    TOO_CLOSE_TO_TELL = "too_close_to_tell"
    NO_EVIDENCE = "no_evidence"
    STALE_FRAME = "stale_frame"
    TIMEOUT = "timeout"
    SAFETY_STOP = "safety_stop"


@dataclass(frozen=True)
class Kind:
    """A kind of predicate: how many objects it takes, and its default comparison."""

    arity: int | None
    """None for any number."""
    op: Op
    value: float
    reason: Reason = Reason.CONDITION_NOT_MET
    """The diagnostic when it does not hold."""
    is_persistent: bool = False
    """As a goal it should still hold when the plan ends, unless a later subtask moves its object."""


DIRECTIONS = {"left_of": (1, 1), "right_of": (1, -1), "in_front_of": (0, -1), "behind": (0, 1)}
"""The axis of the base frame and its sign. What is in front of an object is nearer to the robot."""
KINDS: dict[str, Kind] = {
    "visible": Kind(1, ">=", 0.1, Reason.OBJECT_NOT_VISIBLE),
    "contained": Kind(2, "<=", 0.0, Reason.OUTSIDE_GOAL_REGION, is_persistent=True),
    "supported": Kind(2, "<=", 0.02, Reason.UNSTABLE_SUPPORT, is_persistent=True),
    "distance": Kind(2, "<=", 0.15, Reason.OUTSIDE_GOAL_REGION, is_persistent=True),
    "aligned": Kind(2, "<=", 0.025, Reason.OUTSIDE_GOAL_REGION, is_persistent=True),
    "gap": Kind(2, "<=", 0.1, Reason.OUTSIDE_GOAL_REGION, is_persistent=True),
    "upright": Kind(1, ">=", 1.1, Reason.UNSTABLE_SUPPORT, is_persistent=True),
    "above": Kind(2, ">=", 0.015, Reason.UNSTABLE_SUPPORT, is_persistent=True),
    "touching": Kind(2, "<=", 0.01, Reason.OUTSIDE_GOAL_REGION, is_persistent=True),
    **dict.fromkeys(DIRECTIONS, Kind(2, ">=", 0.0, Reason.OUTSIDE_GOAL_REGION, is_persistent=True)),
    "opening": Kind(2, ">=", 0.12, is_persistent=True),
    "displacement": Kind(1, ">=", 0.05, is_persistent=True),
    "rotation": Kind(1, ">=", 0.5, is_persistent=True),
    "tilt": Kind(1, ">=", 0.5, is_persistent=True),
    "near_hand": Kind(1, "<=", 0.1, Reason.HAND_TOO_FAR),
    "grasped": Kind(1, ">=", 0.0, Reason.OBJECT_NOT_GRASPED, is_persistent=True),
    "released": Kind(1, ">=", 0.03, Reason.OBJECT_NOT_RELEASED),
    "near_partner": Kind(2, "<=", 0.25, Reason.HANDOVER_TOO_FAR),
    "received": Kind(2, "<=", 0.02, Reason.HANDOVER_TOO_FAR),
    "ask": Kind(None, ">=", 0.5),
}
RELEASING_KINDS = frozenset({"released", "contained", "supported"})
"""Kinds that hold only for an object that is not held."""
REGION_ARGUMENTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("distance", "aligned", "gap", "above", *DIRECTIONS), (0, 1)),
    **dict.fromkeys(("contained", "supported", "opening", "near_partner"), (1,)),
    **dict.fromkeys(("displacement", "near_hand", "visible"), (0,)),
}
"""For each kind, the indices of the arguments that may be regions. The others need an observed surface."""
MAX_ROLE_OBJECT_COUNT = 8
"""Over all roles of a subtask: each takes one token slot."""
