"""Limits the G1's base velocity near obstacles, and keeps its hands above table tops."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from potvla.action import Command
from potvla.geometry import Array, Box, invert_pose, make_planar_pose, transform_points
from potvla.memory.snapshot import ObjectState
from potvla.observation import Observation
from potvla.perception.depth_frame import DepthFrame
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S, FINGERS
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.runtime.obstacle_map import ObstacleMap, Obstacles

_BODY_CYLINDERS = np.array(
    [
        *((0.02, y, 0.105, 0.0, 0.6) for y in (-0.1, 0.1)),
        *((0.115, y, 0.025, 0.0, 0.6) for y in (-0.125, -0.1, -0.075, 0.075, 0.1, 0.125)),
        (0.025, -0.035, 0.047, 0.6, 0.745),
        (0.025, 0.035, 0.047, 0.6, 0.745),
        (0.0, -0.025, 0.05, 0.6, 0.9),
        (0.0, 0.025, 0.05, 0.6, 0.9),
        (0.005, -0.06, 0.08, 0.9, 1.3),
        (0.005, 0.06, 0.08, 0.9, 1.3),
    ]
)
"""The legs, the toes, the pelvis, the waist and the chest as vertical cylinders: x, y, radius, bottom and top.

The waist may come within millimetres of a table's edge, which the longest reaches need.
"""
_CLEARANCE_M, _TALL_CLEARANCE_M, _LOAD_CLEARANCE_M = 0.01, 0.1, 0.04
"""The robot works against furniture. An obstacle of unknown height may be a person."""
_REACTION_TIME_S, _DECELERATION_M_S2 = 0.3, 1.0
_MAX_PENETRATION_M = 0.02
"""How far below a surface a fingertip's target may be. Pinching a cloth needs it, and the fingers are compliant."""
_SURFACE_THICKNESS_M, _SURFACE_SPACING_M = 0.05, 0.03
_SELF_MARGIN_M, _BOX_MARGIN_M, _GRASP_RADIUS_M = 0.03, 0.06, 0.15
_HANGING_HEIGHT_M = 0.62
"""Parts of an arm below this height avoid every point, such as a table's leg."""
_MAX_SAMPLE_STEP_RAD = 0.03
_BLOCKED_WARNING_S = 2.0
_FINGER_CHANNELS = slice(FINGERS["left"].start, FINGERS["right"].stop)
_logger = logging.getLogger(__name__)


class _CollisionPairs(NamedTuple):
    """One row for each pair of a robot cylinder and an obstacle point at its height."""

    centres: Array
    points: Array
    """(N, 2) each."""
    radii: Array
    clearances: Array


class _GuardState(NamedTuple):
    """Replaced as a whole for each frame, since the command thread reads it."""

    T_commanded_base: Array
    surface_points: Array
    pairs: _CollisionPairs


class ObstacleGuard:
    """A ``MotionGuard``. Between frames, and without odometry, it integrates the commanded velocity."""

    def __init__(self) -> None:
        self._map, self._has_odometry = ObstacleMap(), False
        self._T_commanded_base = np.eye(4)
        self._state: _GuardState | None = None
        self._blocked_period_count = 0

    def observe(self, observation: Observation, objects: Sequence[ObjectState]) -> None:
        assert observation.joints is not None
        T_commanded_base, has_odometry = self._T_commanded_base, observation.T_world_base is not None
        if has_odometry != self._has_odometry:
            self._map, self._has_odometry = ObstacleMap(), has_odometry
        T_world_base = T_commanded_base if observation.T_world_base is None else observation.T_world_base
        T_base_world, spheres = invert_pose(T_world_base), compute_observed_arm_spheres(observation)
        loads = [state.box for state in objects if state.box and state.held_by]
        items = [box for state in objects if (box := state.located) and box.bottom > 0.5]

        grasps = [(*hand.T_base_hand[:3, 3], _GRASP_RADIUS_M) for hand in observation.hands.values() if hand.holding]
        own_spheres = np.vstack([spheres, *grasps])

        def is_robot(world_points: Array) -> Array:
            distances = cdist(transform_points(T_base_world, world_points), own_spheres[:, :3])
            return (distances < own_spheres[:, 3] + _SELF_MARGIN_M).any(axis=1) | is_carried(world_points)

        def is_carried(world_points: Array) -> Array:
            return _is_in_boxes(transform_points(T_base_world, world_points), loads)

        obstacles = self._map.update(
            DepthFrame(replace(observation, T_world_base=T_world_base)),
            is_robot,
            is_carried,
            lambda points: _is_in_boxes(transform_points(T_base_world, points), items),
        ).transform(T_base_world)
        self._state = _GuardState(T_commanded_base, obstacles.surface_points, _find_pairs(obstacles, spheres, loads))

    def limit_velocity(self, velocity: Array, last: Command) -> Array:
        step = make_planar_pose(*CONTROL_PERIOD_S * last.base_velocity)
        self._T_commanded_base = self._T_commanded_base @ step
        state, limited = self._state, velocity
        if state and velocity.any() and len(state.pairs.points):
            T = invert_pose(self._T_commanded_base) @ state.T_commanded_base
            pairs = state.pairs._replace(points=state.pairs.points @ T[:2, :2].T + T[:2, 3])
            if _compute_speed_scale(pairs, velocity) < 1:
                # Each axis is limited separately first, so that the base can still move along an edge.
                limited = velocity * [_compute_speed_scale(pairs, axis) for axis in np.diag(velocity)]
                limited *= _compute_speed_scale(pairs, limited)
        is_blocked = np.abs(limited).max() < 0.02 and np.abs(velocity).max() > 0.1
        self._blocked_period_count = self._blocked_period_count + 1 if is_blocked else 0
        if self._blocked_period_count == round(_BLOCKED_WARNING_S / CONTROL_PERIOD_S):
            _logger.warning("An obstacle has blocked the base for %g s.", _BLOCKED_WARNING_S)
        return limited

    def limit_position(self, start: Array, end: Array) -> Array:
        state = self._state
        if not (state and len(state.surface_points)):
            return end
        T = invert_pose(self._T_commanded_base) @ state.T_commanded_base
        surface_points, allowed = transform_points(T, state.surface_points), start.copy()
        allowed[_FINGER_CHANNELS] = end[_FINGER_CHANNELS]
        sample_count = math.ceil(np.abs(end - allowed).max() / _MAX_SAMPLE_STEP_RAD)
        spheres = get_kinematics().compute_arm_spheres(allowed[:-1], allowed[-1])
        start_penetration = _compute_penetration(spheres, surface_points)
        for position in np.linspace(allowed, end, sample_count + 1)[1:]:
            spheres = get_kinematics().compute_arm_spheres(position[:-1], position[-1])
            if _compute_penetration(spheres, surface_points) > start_penetration:
                return allowed
            allowed = position
        return end


def compute_observed_arm_spheres(observation: Observation) -> Array:
    """Return the (N, 4) centres and radii of the forearms and hands, in the observation's base frame."""
    assert observation.joints is not None
    T_pelvis_hand = get_kinematics().compute_hand_poses(observation.joints, 0.0)["right"]
    spheres = get_kinematics().compute_arm_spheres(observation.joints, 0.0)
    T_base_pelvis = observation.hands["right"].T_base_hand @ invert_pose(T_pelvis_hand)
    return np.column_stack([transform_points(T_base_pelvis, spheres[:, :3]), spheres[:, 3]])


def _is_in_boxes(points: Array, boxes: Sequence[Box]) -> Array:
    return np.any([np.zeros(len(points), bool), *(box.contains_points(points, _BOX_MARGIN_M) for box in boxes)], axis=0)


def _compute_penetration(spheres: Array, surface_points: Array) -> float:
    """Return how far the deepest sphere is inside a surface, beyond ``_MAX_PENETRATION_M``."""
    spheres = spheres[spheres[:, 2] - spheres[:, 3] < surface_points[:, 2].max() - _MAX_PENETRATION_M]
    heights, radii = spheres[:, 2:3] - surface_points[:, 2], spheres[:, 3:]
    is_inside = (cdist(spheres[:, :2], surface_points[:, :2]) < _SURFACE_SPACING_M) & (
        heights + radii > -_SURFACE_THICKNESS_M
    )
    return float(np.max(radii - heights - _MAX_PENETRATION_M, where=is_inside, initial=0.0))


def _find_pairs(obstacles: Obstacles, spheres: Array, loads: Sequence[Box]) -> _CollisionPairs:
    """The arms and their load work among the objects on a table, so they avoid only its edge and tall obstacles."""
    x, y, z, radii = spheres.T
    arms = np.column_stack([x, y, radii, z - radii + 1.5 * _MAX_PENETRATION_M, z + radii + _SURFACE_THICKNESS_M])
    corners = np.reshape([box.get_corners()[:4, :2] for box in loads], (-1, 4, 2))
    edges = np.linspace(corners, np.roll(corners, 1, axis=1), 6, endpoint=False).reshape(-1, 2)
    outline = np.column_stack([edges, np.tile((0.02, -np.inf, np.inf), (len(edges), 1))])
    whole = np.vstack([_BODY_CYLINDERS, arms])
    whole[:, 3:] = -np.inf, np.inf
    groups = []
    for cylinders, points, clearance in (
        (_BODY_CYLINDERS, obstacles.points, _CLEARANCE_M),
        (arms[z < _HANGING_HEIGHT_M], obstacles.points, 3 * _CLEARANCE_M),
        (arms, obstacles.surface_points, _CLEARANCE_M),
        (whole, obstacles.tall_points, _TALL_CLEARANCE_M),
        (outline, obstacles.tall_points, _LOAD_CLEARANCE_M),
    ):
        is_near = cdist(cylinders[:, :2], points[:, :2]) < cylinders[:, 2:3] + clearance + 0.45
        rows, columns = np.nonzero(is_near & (points[:, 2] > cylinders[:, 3:4]) & (points[:, 2] < cylinders[:, 4:]))
        groups.append((cylinders[rows, :2], points[columns, :2], cylinders[rows, 2], np.full(len(rows), clearance)))
    return _CollisionPairs(*map(np.concatenate, zip(*groups, strict=True)))


def _compute_speed_scale(pairs: _CollisionPairs, velocity: Array) -> float:
    """Return the largest factor up to 1 on ``velocity`` at which each cylinder can stop at its clearance."""
    motions = velocity[:2] + velocity[2] * pairs.centres[:, ::-1] * (-1, 1)
    speeds, offsets = np.maximum(np.hypot(*motions.T), 1e-9), pairs.points - pairs.centres
    ahead = (offsets * motions).sum(axis=1) / speeds
    lateral_squared = (offsets**2).sum(axis=1) - ahead**2
    half_chords_squared = (pairs.radii + pairs.clearances / 2) ** 2 - lateral_squared
    # A point that is already inside a cylinder blocks only motion towards it.
    is_hit = (half_chords_squared > 0) & (ahead > 0.5 * np.sqrt(np.abs(lateral_squared)))
    gaps = np.maximum(ahead[is_hit] - np.sqrt(half_chords_squared[is_hit]) - pairs.clearances[is_hit] / 2, 0.0)
    # The speed v for which v * reaction time + v^2 / (2 * deceleration) equals the gap.
    reaction_speed = _DECELERATION_M_S2 * _REACTION_TIME_S
    allowed_speeds = np.sqrt(reaction_speed**2 + 2 * _DECELERATION_M_S2 * gaps) - reaction_speed
    return float((allowed_speeds / speeds[is_hit]).min(initial=1.0))
