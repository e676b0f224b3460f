"""Statuses and recoveries (section 3.3 of the paper)."""

import math

from potvla.config import MonitorConfig
from potvla.memory.snapshot import Snapshot
from potvla.plan.schema import Plan, Subtask
from potvla.plan.vocabulary import Reason, Recovery
from potvla.predicates.vlm import VlmClient
from potvla.supervisor.diagnosis import Diagnosis, diagnose
from potvla.supervisor.plan_state import PlanState
from potvla.supervisor.verdict import Status, Verdict

_REOBSERVE_COUNT_BEFORE_REGROUND = 2
_CONFIRMATION_GRACE_S = 2.0
"""How long past its timeout a subtask whose goals hold may wait for their confirmation."""


class Supervisor:
    def __init__(self, plan: Plan, config: MonitorConfig, vlm: VlmClient | None = None) -> None:
        self._config, self._vlm, self._plan = config, vlm, PlanState(plan, config, vlm, ())
        self._start_t: float | None = None
        self._uncertain_since: float | None = None
        self._failing_since: float | None = None
        self._reobserve_until = self._reground_t = -math.inf
        self._was_done = False
        self._failure: Diagnosis | None = None

    @property
    def subtask(self) -> Subtask:
        return self._plan.active.subtask

    @property
    def finished_names(self) -> frozenset[str]:
        return frozenset(state.subtask.name for state in self._plan.subtasks if state.is_finished)

    def replace_plan(self, plan: Plan) -> None:
        """Finished subtasks that the new plan keeps stay finished, with what was confirmed of them."""
        old = {state.subtask.name: state for state in self._plan.subtasks if state.is_finished}
        kept = [
            subtask.name for subtask in plan.subtasks if subtask.name in old and old[subtask.name].subtask == subtask
        ]
        self._plan = PlanState(plan, self._config, self._vlm, kept)
        for state in self._plan.subtasks:
            if state.is_finished:
                for check, previous in zip(state.goals, old[state.subtask.name].goals, strict=True):
                    check.resume(previous)
        self._start_t, self._was_done, self._reobserve_until = None, False, -math.inf

    def get_judged_objects(self) -> set[str]:
        """Return the names of the objects that the verdict now depends on."""
        plan = self._plan
        checks = [*plan.active.goals, *plan.active.preconditions]
        if plan.active is plan.subtasks[-1] and all(check.streak for check in plan.active.goals):
            checks += [check for state in plan.subtasks for check in state.persistent_goals]
        return set().union(*self.subtask.role_objects.values(), *(check.objects for check in checks))

    def reset_goals(self, names: set[str]) -> None:
        """Discard what was confirmed of these names, which may now mean other objects."""
        for state in self._plan.subtasks:
            for check in state.goals:
                if names.intersection(check.objects):
                    check.reset()

    def update(self, snapshot: Snapshot, timestamp: float, fault: str | None, warnings: tuple[str, ...]) -> Verdict:
        """Judge a snapshot. ``timestamp`` and ``warnings`` are only passed on to the verdict."""
        plan, previous_index = self._plan, self._plan.index
        completed = plan.advance(snapshot)
        if self._start_t is None or plan.index != previous_index:
            self._restart_timers(snapshot.t)
        active, persistent_goals = plan.active, plan.update_persistent_goals(snapshot)
        checks = (*active.goals, *active.preconditions, *(check for _, check in persistent_goals))
        readings = tuple(check.reading for check in checks)
        diagnosis, recovery = self._select_recovery(diagnose(plan, persistent_goals, snapshot, self._config), snapshot)
        if fault:
            diagnosis, recovery = Diagnosis(Status.FAILED, Reason.SAFETY_STOP, fault), Recovery.REPLAN
        if diagnosis.status is Status.DONE and not self._was_done:
            self._was_done = True
            completed.append(active.subtask.name)
        return Verdict(
            timestamp,
            active.subtask.name,
            *diagnosis[:3],
            recovery,
            snapshot.objects,
            readings,
            tuple(completed),
            warnings,
        )

    def _select_recovery(self, diagnosis: Diagnosis, snapshot: Snapshot) -> tuple[Diagnosis, Recovery]:
        t, subtask = snapshot.t, self.subtask
        assert self._start_t is not None
        if diagnosis.status is Status.DONE:
            self._restart_timers(t)
            return diagnosis, Recovery.CONTINUE
        if self._failure:
            return self._failure, Recovery.REPLAN
        if not snapshot.stale:
            self._failing_since = _update_start(self._failing_since, diagnosis.failed_index is not None, t)
        is_uncertain = diagnosis.status is Status.UNCERTAIN or diagnosis.reason is Reason.OBJECT_NOT_VISIBLE
        self._uncertain_since = _update_start(self._uncertain_since, is_uncertain, t)
        if t - self._start_t > subtask.timeout_s + _CONFIRMATION_GRACE_S * (diagnosis.reason is Reason.CONFIRMING):
            detail = f"{subtask.name} took over {subtask.timeout_s:g} s: {diagnosis.detail}"
            return self._handle_failure(Diagnosis(Status.BLOCKED, Reason.TIMEOUT, detail, self._plan.index), snapshot)
        if t < self._reobserve_until:
            return diagnosis, Recovery.REOBSERVE
        if self._uncertain_since is not None:
            return self._handle_uncertainty(diagnosis, snapshot, t - self._uncertain_since)
        is_certain = (
            self._failing_since is not None and t - self._failing_since >= self._config.failure_duration_s - 1e-6
        )
        # Once the plan has been done, its last subtask stays the one that is judged.
        if is_certain and not self._was_done:
            return self._handle_failure(diagnosis, snapshot)
        return diagnosis, Recovery.CONTINUE

    def _handle_uncertainty(
        self, diagnosis: Diagnosis, snapshot: Snapshot, duration: float
    ) -> tuple[Diagnosis, Recovery]:
        """Looking again costs no retry; only the subtask's timeout ends it."""
        config, handler = self._config, self.subtask.get_handler(diagnosis.reason)
        is_early = duration < config.uncertain_timeout_s and diagnosis.reason is not Reason.OBJECT_MOVED
        if handler is Recovery.CONTINUE or is_early:
            return diagnosis, Recovery.CONTINUE
        if handler in (Recovery.RETRY, Recovery.REPLAN):
            return self._handle_failure(diagnosis._replace(failed_index=self._plan.index), snapshot)
        search_s = config.uncertain_timeout_s + _REOBSERVE_COUNT_BEFORE_REGROUND * config.reobserve_duration_s
        is_due = handler is Recovery.REGROUND or (duration > search_s and diagnosis.reason is Reason.OBJECT_NOT_VISIBLE)
        if is_due and snapshot.t - self._reground_t > config.reobserve_duration_s:
            self._reground_t = snapshot.t
            return diagnosis, Recovery.REGROUND
        return diagnosis, Recovery.REOBSERVE

    def _handle_failure(self, diagnosis: Diagnosis, snapshot: Snapshot) -> tuple[Diagnosis, Recovery]:
        assert diagnosis.failed_index is not None
        state = self._plan.subtasks[diagnosis.failed_index]
        handler = state.subtask.get_handler(diagnosis.reason)
        if handler is Recovery.CONTINUE:
            return diagnosis, handler
        if handler is Recovery.REPLAN or state.retry_count >= state.subtask.retries:
            suffix = "" if handler is Recovery.REPLAN else "; no retries are left"
            self._failure = Diagnosis(Status.FAILED, diagnosis.reason, diagnosis.detail + suffix)
            return self._failure, Recovery.REPLAN
        state.retry_count += 1
        if not self._was_done:
            self._plan.rewind(diagnosis.failed_index, snapshot)
        self._restart_timers(snapshot.t)
        if handler is Recovery.REOBSERVE:
            self._reobserve_until = snapshot.t + self._config.reobserve_duration_s
        return diagnosis, handler

    def _restart_timers(self, t: float) -> None:
        self._start_t, self._uncertain_since, self._failing_since, self._failure = t, None, None, None


def _update_start(start_t: float | None, condition: bool, t: float) -> float | None:
    """Return since when a condition has held without a break, or None if it does not hold."""
    return (t if start_t is None else start_t) if condition else None
