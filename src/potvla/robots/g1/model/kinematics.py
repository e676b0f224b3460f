"""Forward and inverse kinematics of the G1, in the base frame."""

import threading
from collections.abc import Mapping
from functools import cache

import mink
import mujoco
import numpy as np
from numpy.typing import ArrayLike

from potvla.action import JOINTS
from potvla.geometry import Array, invert_pose, make_pose
from potvla.observation import SIDES, Side
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import ARMS

_IK_STEPS, _MAX_STEP_RAD = 2, 0.13
_POSTURE, _POSTURE_COST = (
    np.array([-0.3, -1.05, -0.3, -0.3, 0.0, 0.4, 0.0]),
    (0.025, 0.03, 0.01, 0.005, 0.002, 0.005, 0.005),
)
"""The right arm's null-space target and costs: the elbow stays out, and the wrist provides the rotation."""


class G1Kinematics:
    def __init__(self, wrist_extension_m: float = 0.0) -> None:
        self.wrist_extension_m = wrist_extension_m
        self._model, self._legged = _build_model(False, wrist_extension_m), mujoco.MjData(_build_model(True))
        self._legs = description.get_qpos_indices(_build_model(True), description.LEG_JOINTS)
        self._data = mujoco.MjData(self._model)
        self._joints = description.get_qpos_indices(self._model)
        self._height = description.get_qpos_indices(self._model, ("base_height",))[0]
        self.limits: Array = np.array([self._model.joint(name).range for name in JOINTS])
        """(31, 2) in radians."""
        arm_geoms = np.flatnonzero(self._model.geom_contype)
        sizes, is_box = self._model.geom_size[arm_geoms], self._model.geom_type[arm_geoms] == mujoco.mjtGeom.mjGEOM_BOX
        # Two spheres at the ends of each capsule, and along the width of each palm.
        self._sphere_geoms = np.tile(arm_geoms, 2)
        self._sphere_radii = np.tile(np.where(is_box, 1.5 * sizes[:, 1], sizes[:, 0]), 2)
        self._sphere_offsets = np.outer((1, -1), np.where(is_box, sizes[:, 2] - 1.5 * sizes[:, 1], sizes[:, 1])).ravel()
        self._arms = {side: _Arm(side, wrist_extension_m) for side in SIDES}

    def compute_frame_poses(self, joints: Array, height: float, *frames: str) -> list[Array]:
        """Return ``T_base_frame`` for each of ``frames``: ``camera``, ``left_hand``, ``right_hand`` or ``torso``."""
        self._data.qpos[self._joints] = joints
        self._data.qpos[self._height] = height
        mujoco.mj_kinematics(self._model, self._data)
        sites = [self._data.site(frame) for frame in frames]
        return [make_pose(site.xmat.reshape(3, 3), site.xpos) for site in sites]

    def compute_hand_poses(self, joints: Array, height: float) -> dict[Side, Array]:
        return dict(zip(SIDES, self.compute_frame_poses(joints, height, "left_hand", "right_hand"), strict=True))

    def compute_camera_pose(self, joints: Array, height: float, T_torso_cam: ArrayLike | None = None) -> Array:
        """Return ``T_base_cam``, for the calibrated ``T_torso_cam`` or else the colour imager's nominal mounting."""
        T_base_torso, T_base_depth = self.compute_frame_poses(joints, height, "torso", "camera")
        return (
            T_base_depth @ description.T_DEPTH_COLOR if T_torso_cam is None else T_base_torso @ np.asarray(T_torso_cam)
        )

    def compute_arm_spheres(self, joints: Array, height: float) -> Array:
        """Return the (N, 4) centres and radii of spheres that approximate the forearms and hands."""
        self.compute_frame_poses(joints, height)
        axes = self._data.geom_xmat[self._sphere_geoms, 2::3]
        centres = self._data.geom_xpos[self._sphere_geoms] + self._sphere_offsets[:, None] * axes
        return np.column_stack([centres, self._sphere_radii])

    def compute_self_collision_depth(self) -> float:
        """Return the forearms' and hands' penetration into the body at the last ``compute_frame_poses`` call."""
        mujoco.mj_collision(self._model, self._data)
        return float(-self._data.contact.dist.min(initial=0.0))

    def compute_gravity_torques(self, joints: Array) -> Array:
        """Return the (31,) gravity compensation torques."""
        self.compute_frame_poses(joints, 0.0)
        torques = np.zeros(self._model.nv)
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_rne(self._model, self._data, 0, torques)
        return torques[self._joints]

    def compute_pelvis_height(self, legs: Array, tilt: Array) -> float:
        """Return the pelvis height above the lower sole, from the twelve leg angles and the rotation ``tilt``."""
        model, data = _build_model(True), self._legged
        data.qpos[self._legs] = legs
        mujoco.mju_mat2Quat(data.qpos[3:7], tilt.ravel())
        mujoco.mj_kinematics(model, data)
        return description.ANKLE_HEIGHT - min(data.body(f"{side}_ankle_roll").xpos[2] for side in SIDES)

    def solve_ik(self, joints: Array, height: float, T_base_hands: Mapping[Side, Array], posture: bool = True) -> Array:
        """Return ``joints`` with the arms moved towards nearby hand poses. ``posture`` enables the null-space task."""
        (T_base_torso,) = self.compute_frame_poses(joints, height, "torso")
        solved = joints.copy()
        for side, T_base_hand in T_base_hands.items():
            solved[ARMS[side]] = self._arms[side].solve_ik(
                joints[ARMS[side]], invert_pose(T_base_torso) @ T_base_hand, posture
            )
        return solved


class _Arm:
    def __init__(self, side: Side, wrist_extension_m: float) -> None:
        model = _build_arm_model(side, wrist_extension_m)
        self._configuration = mink.Configuration(model)
        self._hand = mink.FrameTask(f"arm_{side}_hand", "site", 1.0, 0.2, lm_damping=0.5)
        self._posture = mink.PostureTask(model, cost=_POSTURE_COST, gain=0.3)
        self._posture.set_target(_POSTURE * (1 if side == "right" else (1, -1, -1, 1, -1, 1, -1)))
        # Step limits belong in the solver, which distributes the error better than per-joint clipping.
        steps = {model.joint(joint).name: np.array([_MAX_STEP_RAD]) for joint in range(model.njnt)}
        self._limits = [mink.ConfigurationLimit(model), mink.VelocityLimit(model, steps)]

    def solve_ik(self, start: Array, T_torso_hand: Array, posture: bool) -> Array:
        self._configuration.update(start)
        self._hand.set_target(mink.SE3.from_matrix(T_torso_hand))
        for _ in range(_IK_STEPS):
            tasks = [self._hand, self._posture][: 1 + posture]
            step = mink.solve_ik(self._configuration, tasks, 1.0, "daqp", damping=1e-4, limits=self._limits)
            self._configuration.integrate_inplace(step, 1.0)
        return self._configuration.q


@cache
def _build_arm_model(side: Side, wrist_extension_m: float) -> mujoco.MjModel:
    """Return a model of one arm's seven joints, rooted at the torso."""
    whole, spec = description.build_model_spec(wrist_extension_m=wrist_extension_m), mujoco.MjSpec()
    for finger in ("thumb", "middle", "index"):
        whole.delete(whole.body(f"{side}_hand_{finger}_0"))
    spec.worldbody.add_frame().attach_body(whole.body(f"{side}_shoulder_pitch"), "arm_", "")
    return spec.compile()


@cache
def _build_model(legs: bool, wrist_extension_m: float = 0.0) -> mujoco.MjModel:
    """Return a model in which only the forearms and hands collide with the body."""
    spec = description.build_model_spec(legs, wrist_extension_m)
    for part in spec.bodies:
        outer = any(word in part.name for word in ("elbow", "wrist", "hand"))
        for geom in part.geoms:
            geom.contype, geom.conaffinity = outer, not outer and "shoulder" not in part.name
    return spec.compile()


_PER_THREAD = threading.local()
_wrist_extension_m = 0.0


def set_wrist_extension(length_m: float) -> None:
    """Set how much longer than revision 1.0 the wrists of this process's robot are."""
    global _wrist_extension_m
    _wrist_extension_m = length_m


def get_kinematics() -> G1Kinematics:
    """Return the calling thread's instance."""
    if not hasattr(_PER_THREAD, "instance") or _PER_THREAD.instance.wrist_extension_m != _wrist_extension_m:
        _PER_THREAD.instance = G1Kinematics(_wrist_extension_m)
    return _PER_THREAD.instance
