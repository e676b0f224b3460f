"""What the supervisor answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from potvla.memory.snapshot import ObjectState
from potvla.plan.vocabulary import Reason, Recovery
from potvla.predicates.reading import Reading


class Status(StrEnum):
    IN_PROGRESS = "in_progress"
    DONE = "done"
    BLOCKED = "blocked"
    FAILED = "failed"
    UNCERTAIN = "uncertain"


@dataclass(frozen=True, eq=False)
class Verdict:
    """``status`` is that of the whole plan: ``done`` never means that only a subtask is."""

    t: float
    subtask: str
    status: Status
    reason: Reason
    detail: str
    """The reason in plain words."""
    recovery: Recovery
    objects: Mapping[str, ObjectState]
    readings: tuple[Reading, ...]
    completed: tuple[str, ...] = ()
    """The subtasks that this frame finished."""
    warnings: tuple[str, ...] = ()
    """Each safety stop and clock reset so far, which a later status does not show."""

    def to_json(self) -> dict[str, Any]:
        return {
            "t": self.t,
            "subtask": self.subtask,
            "status": self.status.value,
            "reason": self.reason.value,
            "detail": self.detail,
            "recovery": self.recovery.value,
            "completed": list(self.completed),
            "objects": {name: _serialize_state(state) for name, state in self.objects.items()},
            "predicates": [reading.to_json() for reading in self.readings],
        }


def _serialize_state(state: ObjectState) -> dict[str, Any]:
    box = state.box
    return {
        "centroid": box and box.centre.round(5).tolist(),
        "extent": box and box.extent.round(5).tolist(),
        "yaw": box and round(box.yaw, 4),
        "sigma": box and round(state.sigma, 5),
        "visible": state.visible,
        "confidence": round(state.confidence, 3),
        "detection": state.detection,
        "held_by": list(state.held_by),
        "gone": state.gone,
    }
