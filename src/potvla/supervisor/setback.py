"""What a planner is given when a plan has failed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from potvla.geometry import Array
from potvla.memory.snapshot import ObjectState
from potvla.plan.schema import ObjectSpec, Plan
from potvla.supervisor.verdict import Verdict

_LOST_AGE_S = 2.0
"""Longer than a passing hand hides an object."""


@dataclass(frozen=True, eq=False)
class Setback:
    plan: Plan
    finished: frozenset[str]
    """Names of subtasks."""
    verdict: Verdict
    spares: Mapping[str, ObjectSpec]
    """Look-alikes that the memory knows and the plan does not name, each under the name that it would get."""
    objects: Mapping[str, ObjectState]
    """The plan's objects and the spares."""
    color: Array


def is_lost(state: ObjectState) -> bool:
    """Depth cannot always show that a place is empty, so staying unseen until the plan fails counts too."""
    return not state.held_by and (not state.located or (state.age > _LOST_AGE_S and not state.is_confirmed_by_depth))


Replanner = Callable[[Setback], Plan]
"""Gives the plan to go on with, or raises a PotvlaError that says why there is none."""
