"""A kinematic planar base for the simulated robot."""

from functools import cache
from typing import Protocol

import mujoco
import numpy as np

from potvla.action import JOINTS, Command
from potvla.geometry import Array, make_planar_pose, make_pose, make_yaw_matrix
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import STANDING_HEIGHT
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.sim.shapes import Vector

_BENDS = np.linspace(1.0, 0.1, 40)


class Base(Protocol):
    @property
    def T_world_base(self) -> Array: ...
    @property
    def T_base_pelvis(self) -> Array: ...
    @property
    def leg_angles(self) -> Array: ...
    def apply_command(self, command: Command) -> None:
        """Sets the robot's actuators for one period."""


class PlanarBase:
    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, start: Vector) -> None:
        self._data, self._joints = data, description.get_qpos_indices(model, description.BASE_JOINTS)
        data.qpos[self._joints] = (*start, STANDING_HEIGHT)

    @property
    def T_world_base(self) -> Array:
        return make_planar_pose(*self._data.qpos[self._joints[:3]])

    @property
    def T_base_pelvis(self) -> Array:
        return make_pose(np.eye(3), (0.0, 0.0, self._data.qpos[self._joints[3]]))

    @property
    def leg_angles(self) -> Array:
        """The leg angles that would give the current height."""
        return _make_crouch_angles(np.interp(self.T_base_pelvis[2, 3], _heights(), _BENDS))

    def apply_command(self, command: Command) -> None:
        velocity = make_yaw_matrix(self._data.qpos[self._joints[2]]) @ command.base_velocity
        self._data.ctrl[: len(JOINTS) + 4] = np.concatenate([command.joints, velocity, [command.base_height]])


def _make_crouch_angles(bend: float) -> Array:
    """Leg angles with the feet flat under the hips."""
    return np.tile((-bend, 0.0, 0.0, 2 * bend, -bend, 0.0), 2)


@cache
def _heights() -> list[float]:
    return [get_kinematics().compute_pelvis_height(_make_crouch_angles(bend), np.eye(3)) for bend in _BENDS]
