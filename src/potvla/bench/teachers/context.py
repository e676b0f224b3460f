"""The input of the teacher's skills, and their motion primitives."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from potvla.action import Command
from potvla.bench.teachers.grasps import GRASPS, TWO_HANDED, Grasp
from potvla.geometry import Array, Box, compute_norm, make_pose
from potvla.observation import SIDES, Observation, Side
from potvla.robots.g1.model import description, waypoints
from potvla.robots.g1.model.constants import STANDING_HEIGHT
from potvla.robots.g1.model.kinematics import get_kinematics

FAST, SLOW = 0.35, 0.16
_DRIVE = 0.3
_REACH = np.array([[0.24, -0.27, 0.7], [0.42, 0.05, 1.15]])
_SPOTS = {1: np.array([[0.34, -0.08], [0.37, -0.01]]), 2: np.array([[0.32, -0.01], [0.36, 0.01]])}
"""By hand count: the xy range in the base frame where the target is both reachable and visible."""
_MIRROR = np.array([1.0, -1.0, 1.0])


@dataclass(frozen=True, eq=False)
class SkillContext:
    """Boxes are in the base frame, and None where the object's location is unknown."""

    observation: Observation
    command: Command
    category: str
    """The category of the target."""
    held: bool
    target: Box | None
    destination: Box | None = None
    reference: Box | None = None
    above_rim: float = 0.0
    """Extra height for carrying and releasing, in metres."""

    @property
    def grasp(self) -> Grasp:
        return GRASPS[self.category]

    @property
    def sides(self) -> tuple[Side, ...]:
        return ("right", "left") if self.category in TWO_HANDED else ("right",)

    @cached_property
    def hand_positions(self) -> Array:
        """(hands, 3), the right hand first."""
        return np.array([self.observation.hands[side].T_base_hand[:3, 3] for side in self.sides])

    @property
    def is_closing(self) -> bool:
        return min(description.compute_hand_closure(self.command.joints, side) for side in self.sides) > 0.3

    @property
    def closure(self) -> float:
        assert self.observation.joints is not None
        return max(description.compute_hand_closure(self.observation.joints, side) for side in self.sides)

    def mirror_for_hands(self, right: ArrayLike) -> Array:
        """Return the right hand's vector and, in a two-handed skill, its mirror image."""
        return np.array([right, _MIRROR * np.asarray(right)])[: len(self.sides)]

    def compute_base_offset(self, point: Array) -> Array:
        return point[:2] - np.clip(point[:2], *_SPOTS[len(self.sides)])

    def plan_world_motion(
        self, goals: Array, grip: float, speed: float, base_offset: Array | None = None, turn: float = 0.0
    ) -> Array:
        """Plan a move to world-fixed ``goals``, while the base corrects ``base_offset`` and rotates by ``turn``."""
        drive = (
            np.zeros(2)
            if base_offset is None
            else base_offset * min(3.0, _DRIVE / max(compute_norm(base_offset), 1e-9))
        )
        # The goals are fixed in the world, so they approach a moving base.
        return self.plan_base_motion(
            goals - np.append(0.2 * drive, 0.0), grip, speed, np.append(drive, np.clip(2 * turn, -0.4, 0.4))
        )

    def plan_base_motion(self, goals: Array, grip: float, speed: float, velocity: Array) -> Array:
        """Return waypoints to ``goals`` that move with the base. An idle left hand is parked."""
        rows, hands = waypoints.hold(self.command), self.observation.hands
        rows[:, waypoints.WAIST_ANGLES], rows[:, waypoints.BASE_HEIGHT] = 0.0, STANDING_HEIGHT
        rows[:, waypoints.BASE_VELOCITY] = velocity
        for side, goal, low, high in zip(self.sides, goals, *map(self.mirror_for_hands, _REACH), strict=True):
            rows[:, waypoints.GRIP[side]] = grip
            goal = np.clip(goal, np.minimum(low, high), np.maximum(low, high))
            waypoints.set_hand_trajectory(
                rows, side, hands[side].T_base_hand, make_pose(self.grasp.get_rotation(side), goal), speed
            )
        if "left" not in self.sides:
            left = hands["left"].T_base_hand
            rows[:, waypoints.GRIP["left"]] = 0.0
            waypoints.set_hand_trajectory(rows, "left", left, _parked_left()[bool(left[2, 3] > 0.72)], FAST)
        return rows


class Face(NamedTuple):
    """A vertical face of a box, in the xy plane."""

    middle: Array
    inwards: Array
    half_width: float

    @property
    def leftwards(self) -> Array:
        return np.array([-self.inwards[1], self.inwards[0]])

    @property
    def heading(self) -> float:
        return math.atan2(self.inwards[1], self.inwards[0])


def get_front_face(box: Box) -> Face:
    """Return the longer face of ``box`` that faces the robot."""
    axis = int(box.extent[1] < box.extent[0])
    inwards = box.rotation[:2, axis] * math.copysign(1.0, box.rotation[:2, axis] @ box.centre[:2])
    return Face(box.centre[:2] - inwards * box.extent[axis] / 2, inwards, box.extent[1 - axis] / 2)


def compute_remaining_travel(base_offset: Array) -> float:
    """Return the base travel left before the hand may descend. A table may block the last 3 cm forwards."""
    return math.hypot(base_offset[0] - min(max(base_offset[0], 0.0), 0.03), base_offset[1])


def linear_ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


@cache
def _parked_left() -> tuple[Array, Array]:
    """Return the left hand's two parked poses: hanging, and raised above the furniture."""
    hanging, right = (
        get_kinematics().compute_hand_poses(description.make_rest_joints(), STANDING_HEIGHT)[side] for side in SIDES
    )
    mirror = np.diag([*_MIRROR, 1.0])
    raised = mirror @ right @ mirror
    raised[:2, 3] = 0.22, 0.27
    return hanging, raised
