"""What each subtask type supplies. A default applies only where the subtask has the roles that it names."""

from typing import Any, NamedTuple

from potvla.plan.vocabulary import Reason, Recovery

Spec = dict[str, Any]


class SubtaskType(NamedTuple):
    preconditions: tuple[Spec, ...] = ()
    goals: tuple[tuple[Spec, ...], ...] = ()
    """Alternatives: the first whose roles are all there is taken."""
    moves_target: bool = True
    encloses_contents: bool = False
    """What its preconditions say is contained cannot be seen afterwards."""
    has_mounted_target: bool = False
    """Its target is part of a mechanism, and rests on nothing."""


def _spec(kind: str, *args: str, **more: Any) -> Spec:
    return {"kind": kind, "args": args, **more}


_GRASPED = (_spec("grasped", "target"),)
_RELEASED = _spec("released", "target")
_ROLES = ("target", "destination", "support", "reference", "handover_partner")

TYPES: dict[str, SubtaskType] = {
    "approach": SubtaskType(goals=tuple((_spec("near_hand", role, value=0.4),) for role in _ROLES), moves_target=False),
    # Closed fingers prove little: the object has to be seen to move with the hand.
    "pick": SubtaskType(goals=((_spec("grasped", "target", value=0.025, stable=2),),)),
    "place": SubtaskType(
        _GRASPED,
        (
            (_spec("contained", "target", "destination"),),
            (_spec("supported", "target", "support"),),
            (_spec("distance", "target", "reference"), _RELEASED),
            (_RELEASED,),
        ),
    ),
    "stack": SubtaskType(
        _GRASPED,
        tuple(
            (_spec("supported", "target", role), _spec("aligned", "target", role))
            for role in ("support", "destination")
        ),
    ),
    "push": SubtaskType(goals=tuple((_spec("distance", "target", role),) for role in ("destination", "reference"))),
    "open": SubtaskType(
        goals=(
            (_spec("opening", "target", "reference"), _RELEASED),
            (_spec("displacement", "target", value=0.12), _RELEASED),
        ),
        has_mounted_target=True,
    ),
    "close": SubtaskType(
        goals=((_spec("opening", "target", "reference", op="<=", value=0.02), _RELEASED),),
        encloses_contents=True,
        has_mounted_target=True,
    ),
    "turn": SubtaskType(goals=((_spec("rotation", "target"), _RELEASED),), has_mounted_target=True),
    "press": SubtaskType(
        goals=((_spec("displacement", "target", value=0.01, once=True, stable=2),),), has_mounted_target=True
    ),
    "handover": SubtaskType(_GRASPED, ((_spec("received", "target", "handover_partner"), _RELEASED),)),
    "check": SubtaskType(goals=tuple((_spec("visible", role),) for role in _ROLES), moves_target=False),
}

HANDLERS: dict[Reason, Recovery] = {
    Reason.OBJECT_NOT_VISIBLE: Recovery.REOBSERVE,
    Reason.AMBIGUOUS_IDENTITY: Recovery.REOBSERVE,
    Reason.TOO_CLOSE_TO_TELL: Recovery.REOBSERVE,
    Reason.OBJECT_MOVED: Recovery.CONTINUE,
    Reason.NO_EVIDENCE: Recovery.CONTINUE,
    Reason.OBJECT_NOT_GRASPED: Recovery.RETRY,
    Reason.OBJECT_NOT_RELEASED: Recovery.RETRY,
    Reason.OUTSIDE_GOAL_REGION: Recovery.RETRY,
    Reason.UNSTABLE_SUPPORT: Recovery.RETRY,
    Reason.HAND_TOO_FAR: Recovery.RETRY,
    Reason.HANDOVER_TOO_FAR: Recovery.RETRY,
    Reason.CONDITION_NOT_MET: Recovery.RETRY,
    Reason.TIMEOUT: Recovery.REPLAN,
}
"""The diagnostics that a task file may handle, each with its default."""
