"""Where a run stands in its plan."""

import math
from collections.abc import Collection

from potvla.config import MonitorConfig
from potvla.memory.snapshot import Snapshot
from potvla.plan.defaults import TYPES
from potvla.plan.schema import Plan, Predicate, Subtask
from potvla.plan.vocabulary import Role
from potvla.predicates.check import EnclosedCheck, Persistence, PredicateCheck, VlmCheck
from potvla.predicates.contact import Holder
from potvla.predicates.evaluator import Evaluator
from potvla.predicates.quantifier import QuantifiedCheck
from potvla.predicates.registry import MEASURES
from potvla.predicates.vlm import VlmClient


class SubtaskState:
    """One subtask, with its checks."""

    def __init__(
        self, subtask: Subtask, config: MonitorConfig, vlm: VlmClient | None, enclosed: Collection[str]
    ) -> None:
        """``enclosed`` names the objects that a later subtask closes in."""
        self.subtask, self._config = subtask, config
        self.preconditions = self._create_checks(subtask.preconditions, vlm, None)
        self.goals = self._create_checks(subtask.goals, vlm, enclosed)
        self.persistent_goals: list[PredicateCheck] = []
        self.is_finished = self._has_started = False
        self.retry_count = 0
        self._met_preconditions: set[PredicateCheck] = set()

    @property
    def is_achieved(self) -> bool:
        return all(check.is_confirmed for check in self.goals)

    def restart(self) -> None:
        self.is_finished, self._met_preconditions = False, set()
        for check in (*self.preconditions, *self.goals):
            check.reset()
            if not self._has_started:  # A retry goes on from what the first attempt has moved.
                check.reset_start_pose()
        self._has_started = True

    def update(self, snapshot: Snapshot) -> None:
        for check in self.goals:
            check.update(snapshot, self._config.goal_memory_s)
        # Preconditions are needed to start. Only a grasp has to last.
        for check in self.preconditions:
            check.update(snapshot)
            if check.is_confirmed and not check.predicate.is_grasp:
                self._met_preconditions.add(check)

    def list_unmet_preconditions(self) -> list[PredicateCheck]:
        """Return the preconditions that are known not to hold."""
        return [c for c in self.preconditions if c.reading.holds is False and c not in self._met_preconditions]

    def _create_checks(
        self, predicates: tuple[Predicate, ...], vlm: VlmClient | None, enclosed: Collection[str] | None
    ) -> list[PredicateCheck]:
        """``enclosed`` is None for preconditions. Questions come last, since they wait on this frame's measures."""
        measured: list[PredicateCheck] = []
        questions: list[PredicateCheck] = []
        for predicate in predicates:
            if predicate.kind == "ask":
                objects = tuple(name for names in self.subtask.list_candidates(predicate) for name in names)
                questions.append(VlmCheck(Evaluator(predicate, objects, self._config), measured, vlm))
            else:
                groups = [
                    [self._create_check(predicate, objects, enclosed) for objects in group]
                    for group in self.subtask.expand_args(predicate)
                ]
                measured.append(QuantifiedCheck(groups) if sum(map(len, groups)) > 1 else groups[0][0])
        return measured + questions

    def _create_check(
        self, predicate: Predicate, objects: tuple[str, ...], enclosed: Collection[str] | None
    ) -> PredicateCheck:
        is_target = objects[0] in self.subtask.role_objects.get(Role.TARGET, ())
        evaluator = Evaluator(predicate, objects, self._config, self._get_holder() if is_target else Holder.SURFACE)
        if enclosed is None:
            return PredicateCheck(evaluator, Persistence.NONE)
        is_enclosed = predicate.kind == "contained" and not predicate.negate and objects[0] in enclosed
        return (EnclosedCheck if is_enclosed else PredicateCheck)(evaluator, self._select_persistence(evaluator))

    def _get_holder(self) -> Holder:
        """Return what is to hold the subtask's target once it is released."""
        if Role.HANDOVER_PARTNER in self.subtask.roles:
            return Holder.PARTNER
        return Holder.MECHANISM if TYPES[self.subtask.type].has_mounted_target else Holder.SURFACE

    def _select_persistence(self, goal: Evaluator) -> Persistence:
        """Every spatial goal needs rest, unless its object is meant to stay in a hand."""
        measure = MEASURES.get(goal.predicate.kind)
        if goal.predicate.once or (goal.predicate.kind != "released" and not (measure and measure.needs_rest)):
            return Persistence.NONE
        subtask = self.subtask
        siblings = [each for each in subtask.goals if each.args and goal.objects[0] in subtask.list_candidates(each)[0]]
        is_set_down = any(each.is_release for each in siblings)
        is_lifted = any(
            each.is_grasp or (each.kind == "above" and each.op[0] == ">" and each.value > 0 and not each.negate)
            for each in siblings
        )
        return (
            Persistence.DURATION
            if goal.holder is Holder.PARTNER or (is_lifted and not is_set_down)
            else Persistence.REST
        )


class PlanState:
    def __init__(self, plan: Plan, config: MonitorConfig, vlm: VlmClient | None, finished: Collection[str]) -> None:
        """``finished`` names the subtasks that an earlier plan finished."""
        self._config = config
        self.subtasks = [
            SubtaskState(subtask, config, vlm, plan.list_enclosed_objects(index))
            for index, subtask in enumerate(plan.subtasks)
        ]
        for state in self.subtasks[:-1]:
            state.is_finished = state.subtask.name in finished
        for index, goal in plan.list_persistent_goals():
            state = self.subtasks[index]
            state.persistent_goals += [check for check in state.goals if check.predicate is goal]
        self.index = next(index for index, state in enumerate(self.subtasks) if not state.is_finished)
        self._retried_index: int | None = None
        self.active.restart()

    @property
    def active(self) -> SubtaskState:
        return self.subtasks[self.index]

    @property
    def retried(self) -> SubtaskState | None:
        """The later subtask whose failure sent the run back to the active one."""
        is_retrying = self._retried_index is not None and self._retried_index > self.index
        return self.subtasks[self._retried_index or 0] if is_retrying else None

    def advance(self, snapshot: Snapshot) -> list[str]:
        """Judge the active subtask, and move on while it is done. Return the names of those finished."""
        completed: list[str] = []
        while True:
            state = self.active
            state.update(snapshot)
            if state is self.subtasks[-1]:
                return completed
            if state.is_achieved:
                state.is_finished = True
                completed.append(state.subtask.name)
                self.index = next(i for i in range(self.index, len(self.subtasks)) if not self.subtasks[i].is_finished)
                self.active.restart()
                if not self.retried:
                    self._retried_index = None
            elif (later_index := self._find_achieved_successor(snapshot)) is not None:
                completed += [] if self.retried else [state.subtask.name]
                for skipped in self.subtasks[self.index : later_index]:
                    skipped.is_finished = True
                self.index, self._retried_index = later_index, None
            else:
                return completed

    def update_persistent_goals(self, snapshot: Snapshot) -> list[tuple[int, PredicateCheck]]:
        """Judge the goals of finished subtasks that should still hold. Return each with its subtask's index."""
        checks = [
            (i, check) for i, state in enumerate(self.subtasks) if state.is_finished for check in state.persistent_goals
        ]
        for _, check in checks:
            check.update(snapshot, math.inf)
        return checks

    def rewind(self, failed_index: int, snapshot: Snapshot) -> None:
        """Go to the last subtask, from ``failed_index`` back, whose preconditions hold. Later finished ones stay so."""
        self._retried_index = failed_index
        for index in range(failed_index, -1, -1):
            self.index = index
            self.active.restart()
            self.active.update(snapshot)
            if not self.active.list_unmet_preconditions():
                return

    def _find_achieved_successor(self, snapshot: Snapshot) -> int | None:
        """Return the index of a later subtask that has reached its goals and makes the active one needless.

        That is the subtask that is being retried, or the one after a pick: a gripper may hide the lift, but an object
        that has moved to the next goal was picked, unless hand data says that it was never held.
        """
        goals = self.active.goals
        is_unseen_pick = all(
            check.predicate.is_grasp
            and (not snapshot.hands or all(snapshot.objects[name].was_held for name in check.objects))
            for check in goals
        )
        if not (self.retried or is_unseen_pick):
            return None
        index = self._retried_index if self.retried and self._retried_index else self.index + 1
        successor = self.subtasks[index]
        if not self.retried:
            picked = {name for check in goals for name in check.objects}
            has_moved = all(snapshot.objects[name].displacement > self._config.min_lift_m for name in picked)
            if not (
                has_moved
                and picked == set(successor.subtask.role_objects.get(Role.TARGET, ()))
                and TYPES[successor.subtask.type].moves_target
            ):
                return None
        successor.update(snapshot)
        return index if successor.is_achieved else None
