"""Merges a model's new subtasks with the finished ones, and rejects them if they weaken the goal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from potvla.errors import PotvlaError
from potvla.files import validate_model
from potvla.language.plan_parser import name_subtasks
from potvla.plan.schema import Plan, Predicate, Subtask, normalize_query
from potvla.plan.vocabulary import Role
from potvla.supervisor.setback import Setback, is_lost

_REQUIRED_TRANSIENT_KINDS = ("near_partner", "ask")
"""Predicate kinds that need not hold at the end, but that a new plan must still achieve."""


class _Goal(NamedTuple):
    objects: tuple[str, ...]
    test: Predicate
    """Without ``args``, so that goals compare equal whichever role names an object."""


def merge_replan(context: Setback, steps: Plan) -> Plan:
    """Return the merged plan. A repeated subtask keeps its original goals, thresholds and budgets."""
    old, substitutes = context.plan, _find_substitutes(context, steps)
    expected = old.model_copy(
        update={"subtasks": tuple(_substitute_objects(subtask, substitutes) for subtask in old.subtasks)}
    )
    finished = [subtask for subtask in old.subtasks if subtask.name in context.finished]
    unfinished = [subtask for subtask in expected.subtasks if subtask.name not in context.finished]
    unused, remaining = list(unfinished), []
    for step in _skip_redundant_picks(steps.subtasks, finished, context):
        same = next((other for other in (*unused, *expected.subtasks) if _repeats(step, other)), step)
        unused = [other for other in unused if other is not same]
        remaining.append(same)
    subtasks = (*finished, *name_subtasks(remaining, [subtask.name for subtask in old.subtasks]))
    new = validate_model(Plan, {**dict(old), "objects": {**steps.objects, **old.objects}, "subtasks": subtasks}, "")
    lost = [goal for goal in _final_goals(expected) if goal not in _final_goals(new)]
    lost += [
        goal
        for goal in _goals(unfinished)
        if goal.test.kind in _REQUIRED_TRANSIENT_KINDS and goal not in _goals(remaining)
    ]
    if lost:
        goals = ", ".join(dict.fromkeys(goal.test.format_call(goal.objects) for goal in lost))
        raise PotvlaError(f"the goal may not be weakened, and these subtasks do not end with {goals}")
    return new


def _skip_redundant_picks(steps: Sequence[Subtask], finished: Iterable[Subtask], context: Setback) -> Iterator[Subtask]:
    """Skip the pick of an object that is still held, because the policy would open the hand."""
    picked = {subtask.roles.get(Role.TARGET, "") for subtask in finished if subtask.type == "pick"}
    held = {name for name, state in context.objects.items() if state.held_by and name in picked}
    for step in steps:
        target = step.roles.get(Role.TARGET, "")
        if step.type != "pick" or target not in held or step is steps[-1]:
            yield step
        held.discard(target)


def _find_substitutes(context: Setback, steps: Plan) -> dict[str, str]:
    """Map each lost object that ``steps`` omits to a new object with the same query.

    An object with a pixel hint denotes one instance, and has no substitute.
    """
    new_objects = {
        name: normalize_query(spec.query) for name, spec in steps.objects.items() if name not in context.plan.objects
    }
    substitutes = {}
    for name, spec in context.plan.tracked_objects.items():
        candidates = [other for other, query in new_objects.items() if query == normalize_query(spec.query)]
        if candidates and not (spec.pixel or name in steps.objects) and is_lost(context.objects[name]):
            substitutes[name] = candidates[0]
            del new_objects[candidates[0]]
    return substitutes


def _substitute_objects(subtask: Subtask, substitutes: Mapping[str, str]) -> Subtask:
    def recast(predicates: Iterable[Predicate]) -> tuple[Predicate, ...]:
        return tuple(p.model_copy(update={"args": tuple(substitutes.get(a, a) for a in p.args)}) for p in predicates)

    roles = {role: tuple(substitutes.get(n, n) for n in names) for role, names in subtask.role_objects.items()}
    changes = {"role_objects": roles, "preconditions": recast(subtask.preconditions), "goals": recast(subtask.goals)}
    return subtask.model_copy(update=changes)


def _repeats(step: Subtask, old: Subtask) -> bool:
    """Return whether ``step`` repeats ``old``. It may omit the ``reference`` role, which is often only a hint."""
    bare = {role: names for role, names in old.role_objects.items() if role is not Role.REFERENCE}
    return step.type == old.type and step.role_objects in (old.role_objects, bare)


def _goal(subtask: Subtask, predicate: Predicate) -> _Goal:
    return _Goal(subtask.resolve_args(predicate), predicate.model_copy(update={"args": ()}))


def _goals(subtasks: Iterable[Subtask]) -> list[_Goal]:
    return [_goal(subtask, goal) for subtask in subtasks for goal in subtask.goals]


def _final_goals(plan: Plan) -> list[_Goal]:
    persistent = [_goal(plan.subtasks[index], goal) for index, goal in plan.list_persistent_goals()]
    return persistent + _goals(plan.subtasks[-1:])
