"""A simulated SO-101 with a parallel gripper, a red cube, a blue tray and two ray-cast cameras."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from potvla.arms.settings import ArmSettings
from potvla.geometry import Array, make_pose
from potvla.observation import Camera

CAMERA = Camera(160, 120, 170.0, 170.0, 79.5, 59.5, 0.001)
T_BASE_FRONT = np.array([[0, 0.8, -0.6, 0.47], [1, 0, 0, 0], [0, -0.6, -0.8, 0.38], [0, 0, 0, 1.0]])
CUBE_SIDE_M, TRAY_SIDE_M, TRAY_HEIGHT_M = 0.03, 0.11, 0.03
HOME = np.array([0.0, -30.0, 20.0, 85.0, 0.0, 100.0])
"""Five joint angles in degrees and the gripper's opening from 0 to 100, as on LeRobot's SO-101."""
_T_HAND_WRIST_CAMERA = make_pose(Rotation.from_euler("y", 0.45).as_matrix(), (-0.05, 0, -0.09))
_FINGER_TRAVEL_M, _TIME_STEP_S, _DEPTH_SIGMA_M = 0.03, 0.004, 0.001
_SERVO_SIGMA_RAD = 0.008
_GRAY, _LIGHT = (0.3, 0.3, 0.3, 1), np.array([0.3, 0.2, 0.93])
_BOX = mujoco.mjtGeom.mjGEOM_BOX


class ArmWorld:
    """Objects move by contact and friction alone. The base frame is the world frame, with the table at z = 0."""

    def __init__(self, arm: ArmSettings) -> None:
        self.model = _build_model(arm)
        self.data = mujoco.MjData(self.model)
        rows, columns = np.mgrid[: CAMERA.height, : CAMERA.width].reshape(2, -1)
        rays = CAMERA.unproject(columns, rows, np.ones(len(rows)))
        self._rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)
        self._friction = self.model.geom_friction.copy()

    def reset_scene(self, rng: np.random.Generator) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self._rng = rng
        self.data.mocap_pos[0, :2] = rng.uniform((0.17, -0.15), (0.2, -0.13))
        yaw = Rotation.from_euler("z", rng.uniform(-np.pi, np.pi)).as_quat(scalar_first=True)
        self.data.joint("cube").qpos = [*rng.uniform((0.17, 0.07), (0.23, 0.13)), CUBE_SIDE_M / 2, *yaw]
        self.data.qpos[:7] = self.data.ctrl[:] = _to_actuator_targets(HOME + np.append(rng.uniform(-5, 5, 5), 0))
        mujoco.mj_forward(self.model, self.data)

    def step(self, action: Array, duration_s: float, is_slippery: bool) -> None:
        """Move to the targets ``action``, in the units of ``HOME``. With ``is_slippery`` a held cube slides out."""
        self.model.geom_friction[:] = self._friction * (0.002 if is_slippery else 1)
        start, end = self.data.ctrl.copy(), _to_actuator_targets(action)
        end[:5] += self._rng.normal(0, _SERVO_SIGMA_RAD, 5)
        for targets in np.linspace(start, end, round(duration_s / _TIME_STEP_S) + 1)[1:]:
            self.data.ctrl[:] = targets
            mujoco.mj_step(self.model, self.data)

    def get_state(self) -> Array:
        return np.append(np.degrees(self.data.qpos[:5]), 100 * self.data.qpos[5:7].mean() / _FINGER_TRAVEL_M)

    def is_cube_in_tray(self) -> bool:
        """Return whether the cube rests on the tray's floor, with no finger touching it."""
        cube = self.data.joint("cube")
        offset = np.abs(cube.qpos[:3] - self.data.mocap_pos[0])
        is_inside = offset[:2].max() < TRAY_SIDE_M / 2 and offset[2] < TRAY_HEIGHT_M
        return bool(is_inside and np.linalg.norm(cube.qvel[:3]) < 0.01 and self.count_touching_fingers() == 0)

    def count_touching_fingers(self) -> int:
        pairs, cube = set(map(frozenset, self.data.contact.geom.tolist())), self.model.geom("cube").id
        return sum(frozenset((cube, self.model.geom(f"finger{sign}").id)) in pairs for sign in (-1, 1))

    def render_images(self) -> tuple[Array, Array, Array]:
        """Return the front camera's RGB image and its depth in millimetres, and the wrist camera's RGB image."""
        color, depth = self._cast_rays(T_BASE_FRONT, self._rays)
        depth = np.where(depth > 0, np.rint((depth + self._rng.normal(0, _DEPTH_SIGMA_M, len(depth))) * 1000), 0)
        hand, shape = self.data.site("hand"), (CAMERA.height, CAMERA.width)
        coarse_rays = self._rays.reshape(*shape, 3)[2::4, 2::4]
        T_base_wrist = make_pose(hand.xmat.reshape(3, 3), hand.xpos) @ _T_HAND_WRIST_CAMERA
        wrist = self._cast_rays(T_base_wrist, coarse_rays.reshape(-1, 3))[0].reshape(coarse_rays.shape)
        return color.reshape(*shape, 3), depth.astype(np.uint16).reshape(shape), wrist.repeat(4, 0).repeat(4, 1)

    def _cast_rays(self, T_base_cam: Array, rays: Array) -> tuple[Array, Array]:
        count, directions = len(rays), (rays @ T_base_cam[:3, :3].T).ravel()
        geoms, distances, normals = np.empty(count, np.int32), np.empty(count), np.empty(3 * count)
        origin = T_base_cam[:3, 3].copy()
        mujoco.mj_multiRay(
            self.model, self.data, origin, directions, None, True, -1, geoms, distances, normals, count, 5
        )
        brightness = np.minimum(0.45 + 0.6 * np.maximum(normals.reshape(-1, 3) @ _LIGHT, 0), 1) * (geoms >= 0)
        color = 255 * self.model.geom_rgba[geoms, :3] * brightness[:, None]
        return color.astype(np.uint8), np.where(geoms >= 0, distances * rays[:, 2], 0)


def _to_actuator_targets(action: Array) -> Array:
    return np.append(np.radians(action[:5]), [np.clip(action[5], 0, 100) / 100 * _FINGER_TRAVEL_M] * 2)


def _build_model(arm: ArmSettings) -> mujoco.MjModel:
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.option.timestep, spec.option.integrator = _TIME_STEP_S, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(2, 2, 0.1), rgba=(0.8, 0.78, 0.74, 1))
    _add_arm(spec, arm)
    cube = spec.worldbody.add_body(name="cube")
    cube.add_freejoint(name="cube")
    cube.add_geom(name="cube", type=_BOX, size=(CUBE_SIDE_M / 2,) * 3, mass=0.02, rgba=(0.9, 0.1, 0.1, 1), condim=4)
    tray, half_side, half_height = spec.worldbody.add_body(mocap=True), TRAY_SIDE_M / 2, TRAY_HEIGHT_M / 2
    parts = [((0.0, 0.0, 0.002), (half_side, half_side, 0.002))]
    parts += [((sign * half_side, 0, half_height), (0.003, half_side, half_height)) for sign in (-1, 1)]
    parts += [((0, sign * half_side, half_height), (half_side, 0.003, half_height)) for sign in (-1, 1)]
    for position, size in parts:
        tray.add_geom(type=_BOX, pos=position, size=size, rgba=(0.1, 0.3, 0.9, 1))
    return spec.compile()


def _add_arm(spec: mujoco.MjSpec, arm: ArmSettings) -> None:
    """Only the fingers collide. The last link is drawn short, and the gripper replaces the rest."""
    body = spec.worldbody
    for joint in arm.chain:
        end = np.multiply(joint.xyz, 0.4 if joint.type == "fixed" else 1)
        capsule = {"type": mujoco.mjtGeom.mjGEOM_CAPSULE, "size": (0.012, 0, 0), "fromto": (0, 0, 0, *end)}
        body.add_geom(**capsule, rgba=_GRAY, contype=0, conaffinity=0)
        rotation = Rotation.from_euler("xyz", joint.rpy).as_quat(scalar_first=True)
        body = body.add_body(pos=joint.xyz, quat=rotation, gravcomp=1)
        if joint.type != "fixed":
            body.add_joint(name=joint.name, axis=joint.axis, armature=0.01)
            spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_position(kp=40, kv=1.2)
    hand = body.add_body(pos=arm.grasp_point_m, gravcomp=1)
    hand.add_site(name="hand")
    hand.add_geom(type=_BOX, pos=(0, 0, -0.05), size=(0.01, 0.036, 0.005), rgba=_GRAY, contype=0, conaffinity=0)
    for sign in (-1, 1):
        name, finger = f"finger{sign}", hand.add_body(pos=(0, sign * 0.003, -0.018), gravcomp=1)
        slide = finger.add_joint(name=name, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, sign, 0), armature=0.1)
        slide.range = (-0.001, _FINGER_TRAVEL_M + 0.001)
        finger.add_geom(name=name, type=_BOX, size=(0.008, 0.003, 0.027), rgba=_GRAY, contype=0)
        spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_position(kp=200, kv=8)
    # The fingers move together, as if geared.
    spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1="finger-1", name2="finger1", data=[0, 1] + [0] * 10)
