"""A predicate over roles that list several objects: all, any or a number of them have to satisfy it."""

from collections.abc import Sequence
from dataclasses import replace

from potvla.memory.snapshot import Snapshot
from potvla.predicates.check import PredicateCheck


class QuantifiedCheck(PredicateCheck):
    """``groups`` has an entry for each candidate first object: its checks against each choice of the other objects."""

    def __init__(self, groups: Sequence[Sequence[PredicateCheck]]) -> None:
        self._groups, self._checks = groups, [check for group in groups for check in group]
        self.predicate, self.reading, self.moving_object = groups[0][0].predicate, groups[0][0].reading, None
        self.objects = tuple(dict.fromkeys(name for check in self._checks for name in check.objects))
        count = self.predicate.count
        self._required_count = count if isinstance(count, int) else 1 if count == "any" else len(groups)

    @property
    def streak(self) -> int:
        return self._select_deciding_check().streak

    @property
    def is_confirmed(self) -> bool:
        return self._select_deciding_check().is_confirmed

    def reset(self) -> None:
        for check in self._checks:
            check.reset()

    def reset_start_pose(self) -> None:
        for check in self._checks:
            check.reset_start_pose()

    def resume(self, other: PredicateCheck) -> None:
        assert isinstance(other, QuantifiedCheck)
        for check, previous in zip(self._checks, other._checks, strict=True):
            check.resume(previous)
        self.reading = other.reading

    def update(self, snapshot: Snapshot, memory_s: float = 0.0) -> None:
        for check in self._checks:
            check.update(snapshot, memory_s)
        deciding = self._select_deciding_check()
        self.reading, self.moving_object = deciding.reading, deciding.moving_object
        if self.reading.detail and len(self._groups) > 1:
            count = sum(any(check.reading.holds for check in group) for group in self._groups)
            progress = f"{self.predicate.kind} holds for {count} of the {self._required_count} required objects"
            self.reading = replace(self.reading, detail=f"{self.reading.detail} ({progress})")

    def _select_deciding_check(self) -> PredicateCheck:
        """Return the check that is furthest from being confirmed, among the required number that are nearest."""
        best = [max(group, key=_rank_check) for group in self._groups]
        return sorted(best, key=_rank_check, reverse=True)[self._required_count - 1]


def _rank_check(check: PredicateCheck) -> tuple[bool, ...]:
    reading = check.reading
    return check.is_confirmed, reading.holds is True, reading.pending, reading.holds is None
