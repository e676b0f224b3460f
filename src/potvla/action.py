"""Commands and action chunks, the input of the safety layer."""

from dataclasses import dataclass

import numpy as np

from potvla.geometry import Array

_ARM = ("shoulder_pitch", "shoulder_roll", "shoulder_yaw", "elbow", "wrist_roll", "wrist_pitch", "wrist_yaw")
_HAND = ("thumb_0", "thumb_1", "thumb_2", "middle_0", "middle_1", "index_0", "index_1")

JOINTS = (
    *(f"waist_{axis}" for axis in ("yaw", "roll", "pitch")),
    *(f"{side}_{joint}" for side in ("left", "right") for joint in _ARM),
    *(f"{side}_hand_{joint}" for side in ("left", "right") for joint in _HAND),
)
"""The G1's 31 joint names."""


@dataclass(frozen=True, eq=False)
class Command:
    """The targets for one control period."""

    joints: Array
    """(J,) targets in radians, in the order of ``Embodiment.joint_names``."""
    base_velocity: Array
    """(3,) forward and lateral speed in m/s, and yaw rate in rad/s."""
    base_height: float
    """The pelvis height above the floor, in metres."""


@dataclass(frozen=True, eq=False)
class ActionChunk:
    """H consecutive actions. Action i is to be reached ``(i + 1) * dt`` seconds after the chunk starts."""

    joints: Array
    """(H, J)"""
    base_velocity: Array
    """(H, 3)"""
    base_height: Array
    """(H,)"""
    dt: float

    def to_array(self) -> Array:
        """Return (H, J + 4): the joints, the base velocity and the base height."""
        return np.column_stack([self.joints, self.base_velocity, self.base_height])

    @classmethod
    def from_array(cls, values: Array, dt: float) -> "ActionChunk":
        return cls(values[:, :-4], values[:, -4:-1], values[:, -1], dt)
