"""Scores a run: the plan's goals must hold in the simulator's ground truth for one second."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from potvla.action import Command
from potvla.bench import truth
from potvla.geometry import Array, Box, compute_norm, invert_pose
from potvla.observation import SIDES
from potvla.plan.schema import Plan, Predicate, Subtask
from potvla.plan.vocabulary import DIRECTIONS
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S
from potvla.robots.sim.robot import find_matching_props
from potvla.robots.sim.world import World

_DURATION_S, _CHECK_INTERVAL = 1.0, 5
_OPS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
Assignment = Mapping[str, int]
"""The prop index of each object that has a query."""


class Scorer:
    """Create it before the run, and call ``record_frame`` with each frame's active subtask."""

    def __init__(self, world: World, plan: Plan) -> None:
        self._world, self._plan, self._T_world_odometry = world, plan, world.T_world_base.copy()
        self._assignments = list(_enumerate_assignments(world, plan))
        self._initial_poses = self._get_poses()
        self._start_poses = {plan.subtasks[0].name: self._initial_poses}
        self._events: set[tuple[str, Predicate, tuple[str, ...], int]] = set()

    def record_frame(self, subtask: Subtask) -> None:
        """Store the poses at a subtask's start, and the ``once`` goals that hold."""
        if subtask.name not in self._start_poses:
            self._start_poses[subtask.name] = self._get_poses()
        for goal in [goal for goal in subtask.goals if goal.once and subtask in self._plan.subtasks]:
            for index, names in itertools.product(
                range(len(self._assignments)), itertools.chain(*subtask.expand_args(goal))
            ):
                if self._evaluate_goal(subtask, goal, names, index):
                    self._events.add((subtask.name, goal, names, index))

    def evaluate_success(self, stop: Command) -> bool:
        """Simulate one second under ``stop``, and return whether the goals hold under some name assignment."""
        subtasks = self._plan.subtasks
        goals = [(subtasks[index], goal) for index, goal in self._plan.list_persistent_goals()]
        goals += [(each, goal) for each in subtasks for goal in each.goals if goal.once or each is subtasks[-1]]
        indices = list(range(len(self._assignments)))
        for period in range(round(_DURATION_S / CONTROL_PERIOD_S) + 1):
            if period % _CHECK_INTERVAL == 0:
                indices = [index for index in indices if all(self._is_met(*each, index) for each in goals)]
                if not indices:
                    return False
            self._world.step(stop)
        return True

    def _is_met(self, subtask: Subtask, goal: Predicate, index: int) -> bool:
        groups = subtask.expand_args(goal)
        count = sum(any(self._evaluate_goal(subtask, goal, names, index) for names in group) for group in groups)
        return count >= (goal.count if isinstance(goal.count, int) else 1 if goal.count == "any" else len(groups))

    def _evaluate_goal(self, subtask: Subtask, goal: Predicate, names: tuple[str, ...], index: int) -> bool:
        if goal.kind in ("visible", "ask") or (subtask.name, goal, names, index) in self._events:
            return True  # Ground truth does not cover image predicates.
        assignment = self._assignments[index]
        start_poses = self._start_poses.get(subtask.name, self._initial_poses)
        measures = self._list_box_measures(names, assignment, start_poses)
        if all(name in assignment for name in names):
            measures |= _list_contact_measures(self._world, goal, start_poses, *(assignment[name] for name in names))
        if goal.kind not in measures:
            return False
        value = measures[goal.kind]()
        return bool(value if isinstance(value, bool) else _OPS[goal.op](value, goal.value)) != goal.negate

    def _list_box_measures(
        self, names: tuple[str, ...], assignment: Assignment, start_poses: list[Array]
    ) -> dict[str, Callable[[], float | bool]]:
        """Return the measures that need only boxes, and therefore also apply to regions."""
        world, poses = self._world, self._get_poses()
        first, second = (self._get_box(name, assignment, poses) for name in (names[0], names[-1]))
        offset, local = first.centre - second.centre, np.abs(second.offset(first.xyz)) - second.extent / 2
        is_settled = names[0] in assignment and truth.is_settled(world, assignment[names[0]])
        is_level = second.bottom - 0.02 < first.bottom < second.top + 0.02
        return {
            "contained": lambda: bool(is_settled and local.max() < 0),
            "supported": lambda: bool(is_settled and local[:2].max() < 0 and is_level),
            "distance": lambda: compute_norm(offset),
            "aligned": lambda: compute_norm(offset[:2]),
            "gap": lambda: min(second.distance((*point[:2], second.xyz[2])) for point in first.get_corners()),
            "above": lambda: first.bottom - second.top,
            "displacement": lambda: math.dist(first.xyz, self._get_box(names[0], assignment, start_poses).xyz),
            **{kind: partial(truth.compute_direction_offset, first, second, *way) for kind, way in DIRECTIONS.items()},
        }

    def _get_box(self, name: str, assignment: Assignment, poses: list[Array]) -> Box:
        """Return the box of an object or a region in the base frame, for these prop poses."""
        spec, T_base_world = self._plan.objects[name], invert_pose(self._world.T_world_base)
        if (region := spec.region) is None:
            extent = self._world.scene.props[assignment[name]].extent
            return Box((0.0, 0.0, 0.0), extent).transform(T_base_world @ poses[assignment[name]])
        if spec.parent:
            prop = assignment[spec.parent]
            T_base_world = T_base_world @ poses[prop] @ invert_pose(self._initial_poses[prop])
        box = Box(np.add(region.min, region.max) / 2, np.subtract(region.max, region.min), region.yaw)
        return box.transform(T_base_world @ self._T_world_odometry)

    def _get_poses(self) -> list[Array]:
        return [self._world.get_prop_pose(prop) for prop in range(len(self._world.scene.props))]


def _enumerate_assignments(world: World, plan: Plan) -> Iterator[Assignment]:
    """Yield every one-to-one assignment of object names to matching props."""
    choices = [find_matching_props(world.scene, spec.query) for spec in plan.tracked_objects.values()]
    for props in itertools.product(*choices):
        if len(set(props)) == len(props):
            yield dict(zip(plan.tracked_objects, props, strict=True))


def _list_contact_measures(
    world: World, goal: Predicate, start_poses: list[Array], prop: int, other: int = 0, *_: int
) -> dict[str, Callable[[], float | bool]]:
    """Return the measures that need the props' geometry or contacts. A boolean one ignores the goal's threshold."""
    sides = SIDES if goal.hand in ("any", "both") else (goal.hand,)
    each, nearest = (all, max) if goal.hand == "both" else (any, min)
    rotation = world.get_prop_pose(prop)[:3, :3] @ start_poses[prop][:3, :3].T
    return {
        "contained": lambda: truth.is_inside(world, prop, other),
        "supported": lambda: truth.is_on_top(world, prop, other),
        **dict.fromkeys(("gap", "touching"), lambda: truth.compute_gap(world, prop, other)),
        "opening": lambda: truth.compute_opening(world, other),
        "upright": lambda: truth.is_upright(world, prop),
        "rotation": lambda: math.acos(np.clip((rotation.trace() - 1) / 2, -1, 1)),
        "tilt": lambda: math.acos(np.clip(rotation[2, 2], -1, 1)),
        **dict.fromkeys(("near_partner", "received"), lambda: truth.is_handed_over(world, prop, other)),
        "near_hand": lambda: nearest(truth.compute_hand_distance(world, prop, side) for side in sides),
        "grasped": lambda: (
            truth.is_carried(world, prop) and each(s in truth.find_touching_hands(world, prop) for s in sides)
        ),
        "released": lambda: not truth.find_touching_hands(world, prop),
    }
