"""The Unitree G1 with Dex3 hands as MuJoCo primitives, on a planar base or on its legs.

Joint frames, limits and masses are the figures of Unitree's URDF (29 degrees of freedom, revision 1.0).
The tables give the left side; the right is its mirror image. The base frame lies on the floor under the
pelvis, x ahead and z up.
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from potvla.action import JOINTS
from potvla.geometry import Array, make_pose
from potvla.observation import SIDES, Side
from potvla.robots.g1.model.constants import ARMS, FINGERS

Vector = tuple[float, float, float]
X, Y, Z = 0, 1, 2
BASE_JOINTS = ("base_x", "base_y", "base_yaw", "base_height")
HEIGHT_RANGE = (0.55, 0.79)
ANKLE_HEIGHT = 0.035
HOLD_MARGIN = 0.08
HEAD_GROUP = 2
"""The geom group of the head, which encloses the camera and is not rendered by it."""
T_DEPTH_COLOR = make_pose(np.eye(3), (-0.015, 0.0, 0.0))
"""The D435's colour imager, to which frames are aligned, is 15 mm to the left of its depth imager."""

_GRASP_POINT = (0.115, -0.058, 0.0)
_CAMERA_POSITION, _CAMERA_PITCH = (0.0576235, 0.01753, 0.42987), 0.8307767239493009
_SILVER, _DARK = (0.74, 0.75, 0.78, 1.0), (0.2, 0.2, 0.23, 1.0)


class _Link(NamedTuple):
    parent: str
    position: Vector
    axis: int
    limits: tuple[float, float]
    mass: float
    tip: Vector
    """The link is a capsule from its joint to here."""
    radius: float
    rpy: Vector = (0.0, 0.0, 0.0)


_WAIST = {
    "waist_yaw": _Link("pelvis", (0, 0, 0), Z, (-2.618, 2.618), 0.214, (0, 0, 0.02), 0.04),
    "waist_roll": _Link("waist_yaw", (-0.0039635, 0, 0.044), X, (-0.52, 0.52), 0.086, (0, 0, 0.01), 0.012),
    "waist_pitch": _Link("waist_roll", (0, 0, 0), Y, (-0.52, 0.52), 6.78, (0, 0, 0.2), 0.06),
}
_ARM = {
    "shoulder_pitch": _Link(
        "waist_pitch", (0.0039563, 0.10022, 0.24778), Y, (-3.0892, 2.6704), 0.718, (0, 0.04, -0.01), 0.035,
        rpy=(0.27931, 5.4949e-05, -0.00019159),
    ),
    "shoulder_roll": _Link(
        "shoulder_pitch", (0, 0.038, -0.013831), X, (-1.5882, 2.2515), 0.643, (0, 0.005, -0.08), 0.036,
        rpy=(-0.27925, 0, 0),
    ),
    "shoulder_yaw": _Link(
        "shoulder_roll", (0, 0.00624, -0.1032), Z, (-2.618, 2.618), 0.734, (0.015, 0, -0.08), 0.033
    ),
    "elbow": _Link("shoulder_yaw", (0.015783, 0, -0.080518), Y, (-1.0472, 2.0944), 0.6, (0.08, 0, -0.01), 0.031),
    "wrist_roll": _Link("elbow", (0.1, 0.00188791, -0.01), X, (-1.9722, 1.9722), 0.085, (0.03, 0, 0), 0.03),
    "wrist_pitch": _Link("wrist_roll", (0.038, 0, 0), Y, (-1.6144, 1.6144), 0.484, (0.046, 0, 0), 0.0285),
    "wrist_yaw": _Link("wrist_pitch", (0.046, 0, 0), Z, (-1.6144, 1.6144), 0.085, (0.015, 0, 0), 0.027),
    "hand_thumb_0": _Link("wrist_yaw", (0.067, 0.003, 0), Y, (-1.0471, 1.0471), 0.086, (0, -0.018, 0), 0.01),
    "hand_thumb_1": _Link(
        "hand_thumb_0", (-0.0025, -0.0193, 0), Z, (-0.6108, 1.0471), 0.059, (0, -0.042, 0), 0.013
    ),
    "hand_thumb_2": _Link("hand_thumb_1", (0, -0.0458, 0), Z, (0, 1.7453), 0.02, (0, -0.041, 0), 0.011),
    "hand_middle_0": _Link("wrist_yaw", (0.1192, 0.0046, -0.0285), Z, (-1.5707, 0), 0.059, (0.042, 0, 0), 0.013),
    "hand_middle_1": _Link("hand_middle_0", (0.0458, 0, 0), Z, (-1.7453, 0), 0.02, (0.041, 0, 0), 0.011),
    "hand_index_0": _Link("wrist_yaw", (0.1192, 0.0046, 0.0285), Z, (-1.5707, 0), 0.059, (0.042, 0, 0), 0.013),
    "hand_index_1": _Link("hand_index_0", (0.0458, 0, 0), Z, (-1.7453, 0), 0.02, (0.041, 0, 0), 0.011),
}  # fmt: skip
_LEG = {
    "hip_pitch": _Link("pelvis", (0, 0.064452, -0.1027), Y, (-2.5307, 2.8798), 1.35, (0, 0.07, -0.04), 0.04),
    "hip_roll": _Link(
        "hip_pitch", (0, 0.052, -0.030465), X, (-0.5236, 2.9671), 1.52, (0.04, 0, -0.16), 0.045, rpy=(0, -0.1749, 0)
    ),
    "hip_yaw": _Link("hip_roll", (0.025001, 0, -0.12412), Z, (-2.7576, 2.7576), 1.702, (-0.09, 0, -0.22), 0.04),
    "knee": _Link(
        "hip_yaw", (-0.078273, 0.0021489, -0.17734), Y, (-0.087267, 2.8798), 1.932, (0, 0, -0.25), 0.04,
        rpy=(0, 0.1749, 0),
    ),
    "ankle_pitch": _Link("knee", (0, -9.4445e-05, -0.30001), Y, (-0.87267, 0.5236), 0.074, (0, 0, 0.02), 0.015),
    "ankle_roll": _Link("ankle_pitch", (0, 0, -0.017558), X, (-0.2618, 0.2618), 0.108, (0.02, 0, 0), 0.012),
}  # fmt: skip
LEG_JOINTS = tuple(f"{side}_{name}" for side in SIDES for name in _LEG)

# Left-hand postures: thumb 0, 1, 2, middle 0, 1, index 0, 1. The closed one is from tools/search_grasps.py.
_OPEN = np.array([0.0, -0.35, 0.0, 0.0, 0.0, 0.0, 0.0])
_CLOSED = np.array([-0.1, 0.5, 0.8, -0.92, -0.8, -0.88, -0.6])
HAND_OPEN = {"left": _OPEN, "right": -_OPEN}
HAND_CLOSED = {"left": _CLOSED, "right": -_CLOSED}


def compute_hand_closure(joints: Array, side: Side) -> float:
    """Return the hand's closure, from 0 (open) to 1 (fully closed)."""
    travel = HAND_CLOSED[side] - HAND_OPEN[side]
    return float((joints[FINGERS[side]] - HAND_OPEN[side]) @ travel / (travel @ travel))


def set_gripper(joints: Array, side: Side, closure: float) -> Array:
    """Return a copy of ``joints`` with one hand at ``closure``, which is clipped to 0 (open) to 1 (closed)."""
    joints, closure = joints.copy(), min(max(closure, 0.0), 1.0)
    joints[FINGERS[side]] = (1 - closure) * HAND_OPEN[side] + closure * HAND_CLOSED[side]
    return joints


def is_holding(
    commanded: Array, measured: Array, speeds: Array, side: Side, held: bool, margin: float = HOLD_MARGIN
) -> bool:
    """Return whether the fingers have stalled ``margin`` of their travel short of the commanded closure.

    If the hand ``held`` an object in the last frame, the fingers may move, since the object may shift.
    """
    sent, reached, speed = (
        compute_hand_closure(commanded, side),
        compute_hand_closure(measured, side),
        np.abs(speeds[FINGERS[side]]).mean(),
    )
    stalled = speed < 2.0 if held else speed < 0.8 and reached < sent - margin - 0.075 * speed
    return bool(sent > 0.7 and 0.15 < reached < sent - margin and stalled)


def make_rest_joints() -> Array:
    """Return the rest pose: the left arm hangs; the right hand is above table height, beside the camera's view."""
    joints = np.zeros(len(JOINTS))
    joints[ARMS["left"]] = (0.5, 0.22, 0.0, 0.95, 0.0, 0.0, 0.0)
    joints[ARMS["right"]] = (-0.05, -0.98, -0.6, -0.54, 0.95, 0.86, 0.09)
    for side in SIDES:
        joints[FINGERS[side]] = HAND_OPEN[side]
    return joints


def build_model_spec(legs: bool = False, wrist_extension_m: float = 0.0) -> mujoco.MjSpec:
    """Build the model, with the sites ``torso``, ``camera`` (the depth imager), ``left_hand`` and ``right_hand``."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    pelvis = _add_legs(spec) if legs else _add_planar_base(spec)
    _block(pelvis, (0, 0, -0.075), (0.06, 0.068, 0.077), 3.8, _DARK)

    for name, connection in _WAIST.items():
        _add_link(spec, name, connection)
    torso = spec.body("waist_pitch")
    torso.add_site(name="torso")
    _block(torso, (0.005, 0, 0.19), (0.07, 0.1, 0.11), 0.001, _SILVER)
    _capsule(torso, (0.005, 0, 0.36), (0.005, 0, 0.41), 0.072, 1.036, _DARK).group = HEAD_GROUP
    optical = Rotation.from_euler("y", _CAMERA_PITCH) * Rotation.from_euler("xz", (-np.pi / 2, -np.pi / 2))
    torso.add_site(name="camera", pos=_CAMERA_POSITION, quat=optical.as_quat(scalar_first=True))
    for side in SIDES:
        _add_limb(spec, side, _ARM)
        wrist = spec.body(f"{side}_wrist_yaw")
        wrist.pos[0] += wrist_extension_m
        _block(wrist, _mirror_vector(side, (0.085, 0.0035, 0)), (0.0435, 0.0209, 0.0439), 0.373, _DARK)
        wrist.add_site(name=f"{side}_hand", pos=_mirror_vector(side, _GRASP_POINT))
    for part in spec.bodies[1:]:
        part.gravcomp = not legs
    return spec


def _add_planar_base(spec: mujoco.MjSpec) -> mujoco.MjsBody:
    base = spec.worldbody.add_body(name="base")
    base.add_joint(name="base_x", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(1, 0, 0))
    base.add_joint(name="base_y", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, 1, 0))
    base.add_joint(name="base_yaw", axis=(0, 0, 1))
    for y in (-0.1, 0.1):
        _capsule(base, (0, y, 0.6), (0.07, y, 0.35), 0.05, 4.6)
        _capsule(base, (0.07, y, 0.35), (0, y, 0.07), 0.04, 2.0)
        _block(base, (0.04, y, 0.03), (0.1, 0.038, 0.025), 0.6, _DARK)
    pelvis = base.add_body(name="pelvis")
    pelvis.add_joint(name="base_height", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, 0, 1))
    return pelvis


def _add_legs(spec: mujoco.MjSpec) -> mujoco.MjsBody:
    pelvis = spec.worldbody.add_body(name="pelvis")
    pelvis.add_freejoint(name="pelvis")
    for side in SIDES:
        _add_limb(spec, side, _LEG)
        for shell in ("hip_pitch", "hip_roll", "hip_yaw", "knee"):
            spec.body(f"{side}_{shell}").geoms[0].friction[0] = 0.4  # Smooth plastic, unlike the fingers and soles.
        _block(spec.body(f"{side}_ankle_roll"), (0.035, 0, -0.025), (0.09, 0.033, 0.01), 0.5, _DARK).condim = 3
    return pelvis


def _mirror_vector(side: Side, vector: Vector) -> Vector:
    return vector[0], vector[1] if side == "left" else -vector[1], vector[2]


def _add_limb(spec: mujoco.MjSpec, side: Side, links: dict[str, _Link]) -> None:
    sign = 1 if side == "left" else -1
    for name, connection in links.items():
        low, high = connection.limits
        sided = connection._replace(
            parent=f"{side}_{connection.parent}" if connection.parent in links else connection.parent,
            position=_mirror_vector(side, connection.position),
            limits=connection.limits if side == "left" or connection.axis == Y else (-high, -low),
            tip=_mirror_vector(side, connection.tip),
            rpy=(sign * connection.rpy[0], connection.rpy[1], sign * connection.rpy[2]),
        )
        _add_link(spec, f"{side}_{name}", sided)


def _add_link(spec: mujoco.MjSpec, name: str, connection: _Link) -> None:
    quat = Rotation.from_euler("xyz", connection.rpy).as_quat(scalar_first=True)
    body = spec.body(connection.parent).add_body(name=name, pos=connection.position, quat=quat)
    finger = "hand" in name
    body.add_joint(
        name=name, axis=np.eye(3)[connection.axis], range=connection.limits, armature=0.001 if finger else 0.01
    )
    _capsule(body, (0, 0, 0), connection.tip, connection.radius, connection.mass, _DARK if finger else _SILVER)


def _capsule(
    body: mujoco.MjsBody, start: Vector, end: Vector, radius: float, mass: float, rgba: Any = _SILVER
) -> mujoco.MjsGeom:
    return _geom(body, mujoco.mjtGeom.mjGEOM_CAPSULE, mass, rgba, fromto=(*start, *end), size=(radius, 0, 0))


def _block(body: mujoco.MjsBody, centre: Vector, half: Vector, mass: float, rgba: Any) -> mujoco.MjsGeom:
    return _geom(body, mujoco.mjtGeom.mjGEOM_BOX, mass, rgba, pos=centre, size=half)


def _geom(body: mujoco.MjsBody, kind: Any, mass: float, rgba: Any, **shape: Any) -> mujoco.MjsGeom:
    """Add a geom that collides with the world but not with the robot."""
    return body.add_geom(type=kind, mass=mass, rgba=rgba, contype=2, conaffinity=0, condim=4, **shape)


def get_qpos_indices(model: mujoco.MjModel, names: tuple[str, ...] = JOINTS) -> Array:
    """Return the ``qpos`` indices of the named joints."""
    return np.array([model.joint(name).qposadr[0] for name in names])


def get_qvel_indices(model: mujoco.MjModel, names: tuple[str, ...] = JOINTS) -> Array:
    """Return the ``qvel`` indices of the named joints."""
    return np.array([model.joint(name).dofadr[0] for name in names])
