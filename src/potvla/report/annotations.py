"""Labels and colours that the report and the Rerun view share."""

from collections.abc import Iterator

from potvla.memory.snapshot import ObjectState
from potvla.observation import Detection, Observation
from potvla.plan.vocabulary import Recovery
from potvla.predicates.reading import Reading
from potvla.supervisor.verdict import Verdict

COLOURS = ("#ffd60a", "#4cc9f0", "#ff8fab", "#80ed99", "#ffa94d", "#c8b6ff", "#ff6b6b", "#9bf6ff")
"""Object colours in plan order, for a dark background."""


def get_state_label(state: ObjectState) -> str:
    """Return ``gone``, ``held``, ``remembered``, or an empty string for a visible object."""
    return "gone" if state.gone else "held" if state.held_by else "" if state.visible else "remembered"


def iter_labelled_masks(observation: Observation, verdict: Verdict | None) -> Iterator[tuple[Detection, str | None]]:
    """Yield each detection with the name of its associated object, or None."""
    owners = {state.detection: name for name, state in verdict.objects.items()} if verdict else {}
    return ((detection, owners.get(index)) for index, detection in enumerate(observation.detections or ()))


def format_predicate(reading: Reading) -> str:
    described, question = reading.predicate.format_call(reading.objects), reading.predicate.question
    return f"{described}: {question}" if question else described


def get_status_key(verdict: Verdict) -> tuple[str, str, str]:
    """Return a key that differs between frames when the status changes."""
    return verdict.subtask, verdict.status, verdict.recovery


def format_verdict(verdict: Verdict) -> str:
    recovery = "" if verdict.recovery is Recovery.CONTINUE else f" -> {verdict.recovery}"
    return f"{verdict.subtask}: {verdict.detail}{recovery}"
