"""Slow arm motions for calibration and diagnostics, through the safety layer."""

from collections.abc import Mapping

import numpy as np

from potvla.action import ActionChunk
from potvla.geometry import Array
from potvla.observation import Side
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.g1.model.obstacle_guard import ObstacleGuard
from potvla.robots.g1.robot import G1Robot
from potvla.runtime.safety import SafetyLayer

_MAX_JOINT_SPEED_RAD_S, _ACTION_PERIOD_S, _IK_ITERATION_COUNT = 1.0, 0.1, 20


class ScriptedMotion:
    def __init__(self, robot: G1Robot) -> None:
        self._robot, self._safety = robot, SafetyLayer(robot.posture(), G1Embodiment(), ObstacleGuard())

    @property
    def joints(self) -> Array:
        """A copy of the last commanded joints."""
        return self._safety.command.joints.copy()

    def solve_ik(self, joints: Array, T_base_hands: Mapping[Side, Array]) -> Array:
        for _ in range(_IK_ITERATION_COUNT):
            joints = get_kinematics().solve_ik(joints, self._safety.command.base_height, T_base_hands)
        return joints

    def move_joints(self, joints: Array, settling_time_s: float) -> None:
        """Move along a straight line in joint space, then hold the pose."""
        self._safety.observe(self._robot.observe())
        step_count = int(np.abs(joints - self.joints).max() / (_MAX_JOINT_SPEED_RAD_S * _ACTION_PERIOD_S)) + 1
        rows = np.vstack(
            [
                np.linspace(self.joints, joints, step_count + 1)[1:],
                *[joints] * round(settling_time_s / _ACTION_PERIOD_S),
            ]
        )
        heights = np.full(len(rows), self._safety.command.base_height)
        for command in self._safety.play(
            ActionChunk(rows, np.zeros((len(rows), 3)), heights, _ACTION_PERIOD_S), len(rows)
        ):
            self._robot.send(command)
