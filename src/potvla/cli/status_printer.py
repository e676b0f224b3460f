"""Prints each change of status as it happens."""

from potvla.cli.output import print_status
from potvla.clock import ElapsedClock
from potvla.report.annotations import format_verdict, get_status_key
from potvla.supervisor.verdict import Verdict


class StatusPrinter:
    def __init__(self) -> None:
        self._last: tuple[str, ...] = ()
        self._clock = ElapsedClock()

    def print_event(self, t: float, label: str, text: str) -> None:
        print_status(f"{self._clock.update(t):6.1f} s  {label:<12} {text}")

    def print_verdict(self, verdict: Verdict) -> None:
        self._clock.update(verdict.t)
        for name in verdict.completed:
            if name != verdict.subtask:
                self.print_event(verdict.t, "finished", name)
        if get_status_key(verdict) != self._last:
            self.print_event(verdict.t, verdict.status, format_verdict(verdict))
            self._last = get_status_key(verdict)
