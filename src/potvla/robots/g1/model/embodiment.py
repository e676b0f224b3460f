"""The G1 with Dex3 hands as an ``Embodiment``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from potvla.action import JOINTS
from potvla.embodiment import BaseLimits, JointLimits
from potvla.geometry import Array
from potvla.observation import SIDES, Side
from potvla.robots.g1.model import channels, description
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S, FINGERS, FRAME_PERIOD_S
from potvla.robots.g1.model.kinematics import get_kinematics


@dataclass(frozen=True)
class G1Limits:
    """Metres, radians and seconds."""

    arm_speed: float = 3.0
    arm_acceleration: float = 30.0
    finger_speed: float = 1.8
    finger_acceleration: float = 60.0
    base: BaseLimits = BaseLimits((0.5, 0.3, 0.8), (1.0, 1.0, 2.0), description.HEIGHT_RANGE, 0.15, 1.0)  # noqa: RUF009
    workspace_bounds: tuple[Sequence[float], Sequence[float]] = ((-0.2, -0.65, 0.3), (0.7, 0.65, 1.4))
    """The minimum and maximum corners of the box, in the base frame, that contains the hands."""
    body_radius: float = 0.13
    """The minimum distance from a hand to the vertical line through the pelvis."""


class G1Embodiment:
    joint_names: Sequence[str] = JOINTS
    joint_groups: Mapping[str, Sequence[str]] = channels.JOINT_GROUPS
    end_effectors: Sequence[Side] = SIDES
    control_period_s, frame_period_s = CONTROL_PERIOD_S, FRAME_PERIOD_S

    def __init__(self, limits: G1Limits | None = None) -> None:
        self._limits = limits = limits or G1Limits()
        is_finger = np.arange(len(JOINTS)) >= FINGERS["left"].start
        self.base: BaseLimits | None = limits.base
        self.limits = JointLimits(
            get_kinematics().limits,
            np.where(is_finger, limits.finger_speed, limits.arm_speed),
            np.where(is_finger, limits.finger_acceleration, limits.arm_acceleration),
        )

    def compute_hand_poses(self, joints: Array, base_height: float) -> dict[Side, Array]:
        return get_kinematics().compute_hand_poses(joints, base_height)

    def solve_ik(self, joints: Array, base_height: float, T_base_hands: Mapping[Side, Array]) -> Array:
        return get_kinematics().solve_ik(joints, base_height, T_base_hands)

    def compute_workspace_violation(self, joints: Array, base_height: float) -> float:
        hands = np.array([T[:3, 3] for T in self.compute_hand_poses(joints, base_height).values()])
        low, high = map(np.array, self._limits.workspace_bounds)
        violation = (
            np.maximum(np.maximum(low - hands, hands - high), 0.0).sum()
            + get_kinematics().compute_self_collision_depth()
        )
        return float(violation + np.maximum(self._limits.body_radius - np.hypot(*hands[:, :2].T), 0.0).sum())

    def set_gripper(self, joints: Array, side: Side, closure: float) -> Array:
        return description.set_gripper(joints, side, closure)
