"""The result of one predicate in one frame, and the wording that readings share."""

from dataclasses import dataclass
from typing import Any

from potvla.memory.snapshot import ObjectState
from potvla.memory.track import Disturbance
from potvla.plan.schema import Predicate
from potvla.plan.vocabulary import Reason


@dataclass(frozen=True, eq=False)
class Reading:
    predicate: Predicate
    objects: tuple[str, ...]
    value: float | None
    holds: bool | None
    """None when it is unknown."""
    reason: Reason
    detail: str
    pending: bool = False
    """It does not hold yet, but may with no further action: the object is being released, or is settling."""

    def to_json(self) -> dict[str, Any]:
        predicate = self.predicate
        return {
            "kind": predicate.kind,
            "args": list(predicate.args),
            "objects": list(self.objects),
            "op": predicate.op,
            "threshold": predicate.value,
            "value": None if self.value is None else round(self.value, 5),
            "holds": self.holds,
        }


def describe_absence(state: ObjectState) -> str:
    """Say why an object is not visible."""
    if state.rejection:
        return f"{state.name} is not located: {state.rejection}"
    if state.box is None:
        return f"{state.name} has not been seen"
    if state.disturbance is Disturbance.RELEASED:
        return f"{state.name} has left the hand and has not been seen since"
    if state.gone:
        return f"{state.name} is no longer where it was"
    cause = "has no mask" if state.is_confirmed_by_depth else "is hidden or out of view"
    return f"{state.name} {cause}; it was last seen {state.age:.1f} s ago"


def format_length(metres: float) -> str:
    return f"{100 * metres:.0f} cm" if abs(metres) >= 0.1 else f"{1000 * metres:.0f} mm"
