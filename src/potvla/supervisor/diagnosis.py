"""What one frame shows about the plan, apart from timeouts and retry budgets."""

from collections.abc import Sequence
from typing import NamedTuple

from potvla.config import MonitorConfig
from potvla.memory.motion import Motion
from potvla.memory.snapshot import Snapshot
from potvla.memory.track import Event
from potvla.plan.vocabulary import Reason
from potvla.predicates.check import PredicateCheck, VlmCheck
from potvla.predicates.reading import Reading, describe_absence
from potvla.supervisor.plan_state import PlanState, SubtaskState
from potvla.supervisor.verdict import Status


class Diagnosis(NamedTuple):
    status: Status
    reason: Reason
    detail: str
    failed_index: int | None = None
    """The subtask that cannot go on like this."""


def diagnose(
    plan: PlanState, persistent_goals: Sequence[tuple[int, PredicateCheck]], snapshot: Snapshot, config: MonitorConfig
) -> Diagnosis:
    """Judge the frame. ``persistent_goals`` are the checks of earlier goals, each with its subtask's index."""
    active = plan.active
    goals = [check.reading for check in active.goals if not isinstance(check, VlmCheck) or check.is_due]
    if snapshot.stale:
        return _make_uncertain(goals[0])
    if active.is_achieved:
        return _diagnose_completion(persistent_goals)
    refuted = _find_refuted_goal(active)
    if diagnosis := _check_preconditions(plan, refuted, snapshot, config) or _check_objects(active, refuted, snapshot):
        return diagnosis
    if not refuted and (unknown := next((goal for goal in goals if goal.holds is None), None)):
        return _make_uncertain(unknown)
    # After a retry, the missing grasp is only a consequence: name the goal that was missed.
    if (
        refuted
        and refuted.reason is Reason.OBJECT_NOT_GRASPED
        and plan.retried
        and (cause := _find_refuted_goal(plan.retried))
    ):
        return Diagnosis(Status.IN_PROGRESS, cause.reason, f"{cause.detail}, so it has to be picked up again")
    if waiting := refuted or next((goal for goal in goals if goal.holds is False), None):
        return Diagnosis(Status.IN_PROGRESS, waiting.reason, waiting.detail)
    return _diagnose_unconfirmed(active.goals, "the goals hold, but not yet for long enough")


def _find_refuted_goal(subtask: SubtaskState) -> Reading | None:
    return next((c.reading for c in subtask.goals if c.reading.holds is False and not c.reading.pending), None)


def _check_preconditions(
    plan: PlanState, refuted: Reading | None, snapshot: Snapshot, config: MonitorConfig
) -> Diagnosis | None:
    """Find a failed precondition. A grasp ends when its object is set down, so it counts only if a goal fails."""
    for check in plan.active.list_unmet_preconditions():
        unmet = check.reading
        if not check.predicate.is_grasp:
            return Diagnosis(Status.BLOCKED, unmet.reason, unmet.detail, plan.index)
        if refuted and refuted.reason is not Reason.OBJECT_NOT_RELEASED:
            is_near, name = (refuted.value or 0.0) < config.near_miss_m, unmet.objects[0]
            if is_near and snapshot.objects[name].motion is Motion.MOVING:
                return Diagnosis(Status.IN_PROGRESS, Reason.OBJECT_MOVING, f"{name} is not at rest")
            reason = refuted.reason if is_near else unmet.reason
            return Diagnosis(Status.BLOCKED, reason, f"{refuted.detail}, and {name} is not held", plan.index)
    return None


def _check_objects(active: SubtaskState, refuted: Reading | None, snapshot: Snapshot) -> Diagnosis | None:
    """Find an object of the subtask that is not where the last chunk took it to be."""
    # Of several objects in a role, the goals say which are needed.
    states = [snapshot.objects[names[0]] for names in active.subtask.role_objects.values() if len(names) == 1]
    if missing := next((state for state in states if not state.located and not state.ambiguous), None):
        return Diagnosis(Status.UNCERTAIN, Reason.OBJECT_NOT_VISIBLE, describe_absence(missing))
    if moved := next((state for state in states if Event.DISPLACED in state.events), None):
        return Diagnosis(Status.UNCERTAIN, Reason.OBJECT_MOVED, f"{moved.name} has been moved")
    if (
        refuted
        and refuted.reason is Reason.OBJECT_NOT_GRASPED
        and Event.RELEASED in snapshot.objects[refuted.objects[0]].events
    ):
        return Diagnosis(Status.UNCERTAIN, Reason.OBJECT_MOVED, f"{refuted.objects[0]} has slipped from the hand")
    return None


def _diagnose_completion(persistent_goals: Sequence[tuple[int, PredicateCheck]]) -> Diagnosis:
    """The last subtask's goals hold: the plan is done if the earlier goals that should persist still do."""
    for index, check in persistent_goals:
        if check.reading.holds is False and not check.reading.pending:
            return Diagnosis(Status.BLOCKED, check.reading.reason, check.reading.detail, index)
    for _, check in persistent_goals:
        if check.reading.holds is None:
            return _make_uncertain(check.reading)
        if not check.is_confirmed:
            return _diagnose_unconfirmed([check], check.reading.detail or "confirming earlier goals")
    return Diagnosis(Status.DONE, Reason.GOALS_HOLD, "every goal holds")


def _diagnose_unconfirmed(checks: Sequence[PredicateCheck], detail: str) -> Diagnosis:
    if name := next((check.moving_object for check in checks if check.moving_object), None):
        return Diagnosis(Status.IN_PROGRESS, Reason.OBJECT_MOVING, f"{name} is not at rest")
    return Diagnosis(Status.IN_PROGRESS, Reason.CONFIRMING, detail)


def _make_uncertain(reading: Reading) -> Diagnosis:
    return Diagnosis(Status.UNCERTAIN, reading.reason, reading.detail)
