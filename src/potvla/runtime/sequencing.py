"""Strategies that select the executor's phase and subtask for each frame: by the verdict, or by a fixed schedule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from potvla.monitor import Monitor
from potvla.plan.schema import Subtask
from potvla.plan.vocabulary import Reason, Recovery
from potvla.supervisor.verdict import Status, Verdict

_DONE_CONFIRMATION_S = 0.75
"""How long ``done`` must last before the run ends, because a placed object may still rock or topple."""


class Phase(Enum):
    ACTING = auto()
    SEARCHING = auto()
    CONFIRMING = auto()
    REPLANNING = auto()
    FINISHED = auto()


@dataclass(frozen=True)
class RunResult:
    status: Status
    reason: Reason
    detail: str
    seconds: float
    interrupted: bool = False


class Decision(NamedTuple):
    phase: Phase
    subtask: Subtask
    discards_chunk: bool = False
    """The current chunk was predicted for a scene that has since changed."""


class VerdictSequencer:
    def __init__(self, monitor: Monitor, can_replan: bool) -> None:
        self._monitor, self._can_replan, self._done_since_s = monitor, can_replan, math.inf

    def select_phase(self, verdict: Verdict, elapsed_s: float) -> Decision:
        """Follow the verdict. Evidence against the goals restarts the confirmation; ``uncertain`` does not."""
        status, subtask = verdict.status, self._monitor.subtask
        if status is Status.FAILED and self._can_replan:
            return Decision(Phase.REPLANNING, subtask)
        if status is Status.DONE:
            self._done_since_s = min(self._done_since_s, elapsed_s)
            if elapsed_s < self._done_since_s + _DONE_CONFIRMATION_S:
                return Decision(Phase.CONFIRMING, subtask)
        elif status is not Status.UNCERTAIN:
            self._done_since_s = math.inf
        if status in (Status.DONE, Status.FAILED):
            return Decision(Phase.FINISHED, subtask)
        phase = Phase.SEARCHING if verdict.recovery in (Recovery.REOBSERVE, Recovery.REGROUND) else Phase.ACTING
        return Decision(phase, subtask, status is not Status.IN_PROGRESS)

    def make_result(self, verdict: Verdict, elapsed_s: float) -> RunResult:
        return RunResult(verdict.status, verdict.reason, verdict.detail, elapsed_s)


class ScheduleSequencer:
    """Ignores the verdict. ``schedule`` maps a prompt or a subtask type to its duration in seconds."""

    def __init__(self, monitor: Monitor, schedule: Mapping[str, float]) -> None:
        self._plan, self._schedule = monitor.plan, schedule

    def select_phase(self, verdict: Verdict, elapsed_s: float) -> Decision:
        end_s = 0.0
        for subtask in self._plan.subtasks:
            end_s += self._schedule.get(self._plan.build_prompt(subtask)) or self._schedule.get(
                subtask.type, subtask.timeout_s
            )
            if elapsed_s < end_s:
                return Decision(Phase.ACTING, subtask)
        return Decision(Phase.FINISHED, subtask)

    def make_result(self, verdict: Verdict, elapsed_s: float) -> RunResult:
        return RunResult(Status.DONE, Reason.NO_EVIDENCE, "the time is up; nothing was verified", elapsed_s)
