"""The G1's scripted search motion, for the recoveries ``reobserve`` and ``reground``."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from potvla.action import ActionChunk, Command
from potvla.geometry import Array, compute_norm, get_planar_coordinates, invert_pose, make_pose, transform_points
from potvla.observation import SIDES, Observation
from potvla.robots.g1.model import waypoints
from potvla.supervisor.verdict import Verdict

_CLEAR_HAND_POSITIONS = {"left": np.array([0.24, 0.25, 1.04]), "right": np.array([0.24, -0.25, 1.04])}
"""Hand positions above a table and outside the camera's view."""
_HOME, _BACK = (0.0, 0.0, 0.0), (-0.1, 0.0, 0.0)
_VIEWPOINTS = (_BACK, (-0.14, 0.3, 0.55), (-0.14, -0.3, -0.55), (-0.14, -0.7, -0.55), (-0.14, 0.7, 0.55), _HOME)
"""Viewpoints as x, y and yaw relative to the search's start. None is ahead, where furniture may be."""
_SPEED_M_S, _PAUSE_S, _VIEWING_DISTANCE_M = 0.3, 0.5, 0.42
_POSITION_TOLERANCE_M, _RETURN_TIMEOUT_S = 0.03, 6.0


class _WaypointMotion:
    """Moves the hands out of view without releasing, then visits each viewpoint until its time in ``ends``."""

    def __init__(self, start: Observation, viewpoints: Sequence[tuple[float, float, float]], ends: Array) -> None:
        self._start, self._viewpoints, self._ends = start, viewpoints, ends

    def has_heading_error(self, observation: Observation) -> bool:
        """Return whether the base has yet to rotate back to its initial heading."""
        return bool(abs(get_planar_coordinates(self._compute_start_pose(observation))[2]) > 0.08)

    def predict_chunk(self, observation: Observation, command: Command, found: bool = False) -> ActionChunk:
        """Return the next chunk. With ``found``, it only restores the initial heading."""
        rows, rising = waypoints.hold(command), False
        for side in SIDES:
            T_base_hand = observation.hands[side].T_base_hand
            at, goal = T_base_hand[:3, 3], _CLEAR_HAND_POSITIONS[side].copy()
            # A hanging hand stays, and two hands that hold one object must keep their spacing.
            if at[0] > 0.15 and not all(hand.holding for hand in observation.hands.values()):
                if at[2] < goal[2] - 0.06:
                    goal[:2], rising = at[:2], True
                waypoints.set_hand_trajectory(rows, side, T_base_hand, make_pose(T_base_hand[:3, :3], goal), 0.25)
        if not rising and observation.T_world_base is not None:  # Without odometry, motion would invalidate the memory.
            rows[:, waypoints.BASE_VELOCITY] = self._compute_base_velocity(observation, found)
        return waypoints.to_chunk(rows, observation.hands, command)

    def _compute_base_velocity(self, observation: Observation, found: bool) -> tuple[float, float, float]:
        x, y, yaw = self._viewpoints[np.searchsorted(self._ends, (observation.t - self._start.t) % self._ends[-1])]
        T_base_start = self._compute_start_pose(observation)
        ahead = 3.0 * transform_points(T_base_start, np.array([x, y, 0.0]))
        ahead *= 0.0 if found else min(1.0, _SPEED_M_S / max(compute_norm(ahead), 1e-9))
        return ahead[0], ahead[1], 2.5 * ((0.0 if found else yaw) + get_planar_coordinates(T_base_start)[2])

    def _compute_start_pose(self, observation: Observation) -> Array:
        if self._start.T_world_base is None or observation.T_world_base is None:
            return np.eye(4)
        return invert_pose(observation.T_world_base) @ self._start.T_world_base


class SearchMotion(_WaypointMotion):
    """Visits other viewpoints, starting with one that faces the uncertain object's last position."""

    def __init__(self, observation: Observation, verdict: Verdict) -> None:
        viewpoints = list(_VIEWPOINTS)
        uncertain_objects = [verdict.objects[name] for r in verdict.readings if r.holds is None for name in r.objects]
        if box := next((state.box for state in uncertain_objects if state.box and not state.visible), None):
            x, y = np.clip(box.centre[:2] - (_VIEWING_DISTANCE_M, 0.0), (-0.3, -0.7), (0.0, 0.7))
            viewpoints[:0] = [(x, y, 0.0), (x, y, 0.0), _BACK]
        segment_lengths = [math.dist(a[:2], b[:2]) for a, b in pairwise((_HOME, *viewpoints))]
        super().__init__(observation, viewpoints, np.cumsum(np.divide(segment_lengths, _SPEED_M_S) + _PAUSE_S))

    def start_return(self, observation: Observation) -> "ReturnMotion":
        return ReturnMotion(self, observation)


class ReturnMotion(_WaypointMotion):
    """Returns to the search's start, so that a new plan begins at the robot's working position."""

    def __init__(self, search: SearchMotion, observation: Observation) -> None:
        super().__init__(search._start, [_HOME], np.array([np.inf]))
        self._deadline = observation.t + _RETURN_TIMEOUT_S

    def is_finished(self, observation: Observation) -> bool:
        has_arrived = compute_norm(
            self._compute_start_pose(observation)[:2, 3]
        ) < _POSITION_TOLERANCE_M and not self.has_heading_error(observation)
        return has_arrived or observation.t > self._deadline
