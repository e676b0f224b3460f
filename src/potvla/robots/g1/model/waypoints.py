"""Wrist-relative waypoints, the action space of the small policy and its teachers.

A waypoint has 21 channels. Each hand has a translation (m) and a rotation vector (rad) from its measured pose, both
along the base axes, and a grip from 0 (open) to 1 (closed). The waist angles, the base velocity and the base height
follow.
"""

from collections.abc import Mapping

import numpy as np
from scipy.spatial.transform import Rotation

from potvla.action import ActionChunk, Command
from potvla.geometry import Array, compute_norm, make_pose
from potvla.observation import SIDES, Hand, Side
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import WAIST
from potvla.robots.g1.model.kinematics import get_kinematics

STEPS, DT, CHANNELS = 4, 0.1, 21
TRANSLATION = {"left": slice(0, 3), "right": slice(7, 10)}
ROTATION = {"left": slice(3, 6), "right": slice(10, 13)}
GRIP = {"left": 6, "right": 13}
WAIST_ANGLES, BASE_VELOCITY, BASE_HEIGHT = slice(14, 17), slice(17, 20), 20

_TIMES = DT * np.arange(1, STEPS + 1)[:, None]
_TURN_RATE = 1.5


def hold(command: Command) -> Array:
    """Return (STEPS, CHANNELS) waypoints that hold ``command``."""
    waypoints = np.zeros((STEPS, CHANNELS))
    for side in SIDES:
        waypoints[:, GRIP[side]] = description.compute_hand_closure(command.joints, side)
    waypoints[:, WAIST_ANGLES] = command.joints[WAIST]
    waypoints[:, BASE_HEIGHT] = command.base_height
    return waypoints


def set_hand_trajectory(waypoints: Array, side: Side, T_base_hand: Array, T_base_goal: Array, speed: float) -> None:
    """Write a straight-line motion of one hand towards ``T_base_goal``, at up to ``speed`` m/s."""
    translation = T_base_goal[:3, 3] - T_base_hand[:3, 3]
    rotation = Rotation.from_matrix(T_base_goal[:3, :3] @ T_base_hand[:3, :3].T).as_rotvec()
    for channels, move, rate in ((TRANSLATION, translation, speed), (ROTATION, rotation, _TURN_RATE)):
        waypoints[:, channels[side]] = move * np.minimum(1.0, rate * _TIMES / max(compute_norm(move), 1e-9))


def to_chunk(waypoints: Array, hands: Mapping[Side, Hand], command: Command) -> ActionChunk:
    """Convert waypoints to joint targets. An arm whose motion is within the deadband keeps its last command."""
    joints, rows = command.joints, []
    moving = [side for side in SIDES if _exceeds_deadband(waypoints, side)]
    rotations = {side: Rotation.from_rotvec(waypoints[:, ROTATION[side]]).as_matrix() for side in moving}
    for step, waypoint in enumerate(waypoints):
        goals = {}
        for side in moving:
            now = hands[side].T_base_hand
            goals[side] = make_pose(rotations[side][step] @ now[:3, :3], now[:3, 3] + waypoint[TRANSLATION[side]])
        joints = joints.copy()
        joints[WAIST] = waypoint[WAIST_ANGLES]
        for side in SIDES:
            joints = description.set_gripper(joints, side, waypoint[GRIP[side]])
        joints = get_kinematics().solve_ik(joints, waypoint[BASE_HEIGHT], goals)
        rows.append(joints)
    return ActionChunk(np.array(rows), waypoints[:, BASE_VELOCITY], waypoints[:, BASE_HEIGHT], DT)


def _exceeds_deadband(waypoints: Array, side: Side) -> bool:
    return bool(
        np.abs(waypoints[:, TRANSLATION[side]]).max() > 0.0015 or np.abs(waypoints[:, ROTATION[side]]).max() > 0.015
    )
