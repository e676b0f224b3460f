"""The description of a robot that the runtime needs. Units are metres, radians and seconds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from potvla.geometry import Array
from potvla.observation import Side


class JointLimits(NamedTuple):
    position: Array
    """(J, 2) lower and upper bounds."""
    speed: Array
    acceleration: Array
    """(J,) each."""


class BaseLimits(NamedTuple):
    speed: tuple[float, float, float]
    acceleration: tuple[float, float, float]
    """Forward, lateral and yaw."""
    height_range: tuple[float, float]
    height_speed: float
    height_acceleration: float


class Embodiment(Protocol):
    """``joints`` is (J,), in the order of ``joint_names``. A fixed robot ignores ``base_height``.

    In a real-time run, the command thread calls ``compute_workspace_violation`` concurrently with the policy's calls.
    """

    joint_names: Sequence[str]
    joint_groups: Mapping[str, Sequence[str]]
    limits: JointLimits
    end_effectors: Sequence[Side]
    """The keys of ``Observation.hands``. A robot with one arm has one."""
    base: BaseLimits | None
    """None for a fixed base."""
    control_period_s: float
    frame_period_s: float
    """The interval between observations."""

    def compute_hand_poses(self, joints: Array, base_height: float) -> dict[Side, Array]:
        """Return the 4 x 4 ``T_base_hand`` of each end effector."""

    def solve_ik(self, joints: Array, base_height: float, T_base_hands: Mapping[Side, Array]) -> Array:
        """Return joint positions near ``joints`` that move the given end effectors towards their target poses."""

    def compute_workspace_violation(self, joints: Array, base_height: float) -> float:
        """Return the distance outside the workspace plus the depth of self-collision; 0 for an allowed pose."""

    def set_gripper(self, joints: Array, side: Side, closure: float) -> Array:
        """Return a copy of ``joints`` with one gripper at ``closure``, from 0 (open) to 1 (closed)."""
