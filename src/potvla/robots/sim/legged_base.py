"""The simulated robot on its legs, under the PPO walking policy of the holosoma-inference package."""

import json
import math
from functools import cache
from importlib.metadata import distribution

import mujoco
import numpy as np
import onnxruntime

from potvla.action import JOINTS, Command
from potvla.errors import SafetyStop, needs_extra
from potvla.geometry import Array, get_planar_coordinates, invert_pose, make_pose, transform_points
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.g1.model.sway_compensation import SwayCompensator
from potvla.robots.g1.model.virtual_base import VirtualBaseFrame
from potvla.robots.sim import gait
from potvla.robots.sim.shapes import Vector

_WEIGHTS = "holosoma_inference/models/loco/g1_29dof/ppo_g1_29dof.onnx"
_MOTORS, _ACTION_SCALE = 29, 0.25
_STANCE = np.tile((-0.312, 0.0, 0.0, 0.669, -0.363, 0.0), 2)
NOMINAL_PELVIS_POSE = np.array([-0.02, 0.0, 0.0])
"""The pelvis's x, y and yaw in the base frame."""


@cache
def load_walking_policy() -> onnxruntime.InferenceSession:
    with needs_extra("legs"):
        path = distribution("holosoma-inference").locate_file(_WEIGHTS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def get_leg_gains() -> list[tuple[float, float]]:
    """Return (kp, kd) of the twelve leg joints, from the policy's metadata."""
    metadata = load_walking_policy().get_modelmeta().custom_metadata_map
    return list(zip(json.loads(metadata["kp"]), json.loads(metadata["kd"]), strict=True))[: len(_STANCE)]


def _stance(offsets: gait.GaitParameters) -> Array:
    hip, knee, ankle = offsets.hip - offsets.crouch, 2 * offsets.crouch, offsets.ankle - offsets.crouch
    return _STANCE + np.ravel([(hip, roll, 0, knee, ankle, -roll) for roll in (-offsets.narrow, offsets.narrow)])


class LeggedBase:
    """Replaces the robot's own controller. The legs follow a virtual base frame that tracks the command.

    The camera therefore sways and lags within the base frame. The commanded height is ignored.
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, start: Vector, compensate_sway: bool) -> None:
        self._data, self._pelvis, self._virtual_base = data, data.joint("pelvis"), VirtualBaseFrame(np.array(start))
        self._torso = data.body("waist_yaw")
        self._legs = description.get_qpos_indices(model, description.LEG_JOINTS)
        self._leg_speeds, self._arm_speeds = (
            description.get_qvel_indices(model, names) for names in (description.LEG_JOINTS, JOINTS)
        )
        self._stance = _stance(gait.GAIT)
        data.qpos[self._legs], height = self._stance, get_kinematics().compute_pelvis_height(self._stance, np.eye(3))
        self._pelvis.qpos[:3] = transform_points(self.T_world_base, np.array([*NOMINAL_PELVIS_POSE[:2], height]))
        self._pelvis.qpos[3:] = math.cos(start[2] / 2), 0, 0, math.sin(start[2] / 2)
        self._action, self.steering = np.zeros(_MOTORS), gait.GaitController()
        self._compensate_sway = SwayCompensator(max_correction=1.5, max_step=math.inf) if compensate_sway else None

    @property
    def T_world_base(self) -> Array:
        return self._virtual_base.predict_pose()

    @property
    def T_base_pelvis(self) -> Array:
        return self._predict_pelvis_pose(0.0)

    @property
    def leg_angles(self) -> Array:
        return self._data.qpos[self._legs]

    def apply_command(self, command: Command) -> None:
        T_base_pelvis = self.T_base_pelvis
        if T_base_pelvis[2, 2] < 0.7 or T_base_pelvis[2, 3] < 0.45:
            raise SafetyStop("the robot has fallen")
        self._virtual_base.step(command.base_velocity, -self.steering.error)
        shift = (self._torso.subtree_com - self._pelvis.qpos[:3]) @ self.T_world_base[:3, :3] * (1, 1, 0)
        error, tilt = (
            NOMINAL_PELVIS_POSE - get_planar_coordinates(T_base_pelvis),
            math.acos(min(T_base_pelvis[2, 2], 1.0)),
        )
        gait_command = self.steering(error, command.base_velocity, self._virtual_base.acceleration, shift, tilt)
        legs = self._leg_targets(gait_command, -T_base_pelvis[2, :3])
        upper = (
            self._compensate_sway(command, self._predict_pelvis_pose(gait.GAIT.lead_s))
            if self._compensate_sway
            else command.joints
        )
        self._data.ctrl[: len(upper) + len(legs)] = np.concatenate([upper, legs])
        self._data.qfrc_applied[self._arm_speeds] = self._data.qfrc_bias[self._arm_speeds]

    def _leg_targets(self, gait_command: gait.GaitCommand, down: Array) -> Array:
        """Run the policy. Its inputs are in alphabetical order, with the waist and arms reported at rest."""
        upper = np.zeros(_MOTORS - len(_STANCE))
        inputs = [
            self._action, 0.25 * self._pelvis.qvel[3:],
            gait_command.velocity[2:], gait_command.velocity[:2], np.cos(gait_command.phases),
            self.leg_angles - self._stance, upper, 0.05 * self._data.qvel[self._leg_speeds], upper,
            down + np.append(gait_command.lean, 0.0), np.sin(gait_command.phases),
        ]  # fmt: skip
        self._action = load_walking_policy().run(None, {"actor_obs": np.concatenate(inputs, dtype=np.float32)[None]})[
            0
        ][0]
        return self._stance + _ACTION_SCALE * self._action[: len(_STANCE)]

    def _predict_pelvis_pose(self, seconds: float) -> Array:
        """Return ``T_base_pelvis`` extrapolated by ``seconds``. The base frame is already one period ahead."""
        position, speed, rotation = self._pelvis.qpos.copy(), self._pelvis.qvel, np.empty(9)
        mujoco.mju_quatIntegrate(position[3:], speed[3:], seconds)
        mujoco.mju_quat2Mat(rotation, position[3:])
        T_world_base = self._virtual_base.predict_pose(max(seconds - CONTROL_PERIOD_S, 0.0))
        return invert_pose(T_world_base) @ make_pose(rotation.reshape(3, 3), position[:3] + seconds * speed[:3])
