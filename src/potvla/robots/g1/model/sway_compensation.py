"""Holds the hands at their commanded poses while the pelvis sways."""

import numpy as np

from potvla.action import JOINTS, Command
from potvla.geometry import Array, invert_pose, make_pose
from potvla.robots.g1.model.kinematics import get_kinematics

_MIN_HAND_HEIGHT_M, _CORRECTION_DECAY = 0.62, 0.9
"""A lower hand is not compensated. The correction decays by this factor per period, so it cannot accumulate."""


def compute_sway_transform(T_base_pelvis: Array, height: float) -> Array:
    """Return the transform from the upright robot at ``height`` to the robot at ``T_base_pelvis``."""
    return T_base_pelvis @ make_pose(np.eye(3), (0.0, 0.0, -height))


class SwayCompensator:
    """Corrects each joint by at most ``max_correction`` radians, changing by at most ``max_step`` per period.

    A correction that would cause a self-collision decays.
    """

    def __init__(self, max_correction: float = 0.7, max_step: float = 0.05) -> None:
        self._max_correction, self._max_step, self._correction = max_correction, max_step, np.zeros(len(JOINTS))

    def __call__(self, command: Command, T_base_pelvis: Array) -> Array:
        """Return joints that put the hands where ``command`` would on an upright robot. Call it once per period."""
        undo, limits = invert_pose(compute_sway_transform(T_base_pelvis, command.base_height)), get_kinematics().limits
        hands = get_kinematics().compute_hand_poses(command.joints, command.base_height)
        allowed = get_kinematics().compute_self_collision_depth()
        goals = {
            side: undo @ T_base_hand for side, T_base_hand in hands.items() if T_base_hand[2, 3] > _MIN_HAND_HEIGHT_M
        }
        start = np.clip(command.joints + _CORRECTION_DECAY * self._correction, *limits.T)
        joints = get_kinematics().solve_ik(start, command.base_height, goals, posture=False)
        change = np.clip(joints - command.joints - self._correction, -self._max_step, self._max_step)
        self._correction = np.clip(self._correction + change, -self._max_correction, self._max_correction)
        get_kinematics().compute_frame_poses(command.joints + self._correction, command.base_height)
        if get_kinematics().compute_self_collision_depth() > allowed:
            self._correction = start - command.joints
        return command.joints + self._correction
