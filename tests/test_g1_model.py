"""The robot's model against Unitree's URDF."""

import xml.etree.ElementTree as ElementTree

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from potvla.action import JOINTS
from potvla.geometry import make_pose
from potvla.robots.g1.model import description
from potvla.robots.g1.model.kinematics import G1Kinematics, get_kinematics


@pytest.fixture
def urdf(data):
    root = ElementTree.parse(data / "g1" / "g1_29dof_with_hand_rev_1_0.urdf").getroot()
    return {joint.find("child").get("link"): joint for joint in root.findall("joint")}


def parse_vector(element, name):
    return np.array(element.get(name, "0 0 0").split(), float)


def compute_urdf_pose(urdf, link, angles):
    """``T_pelvis_link``, by walking the URDF's chain."""
    if link == "pelvis":
        return np.eye(4)
    joint = urdf[link]
    origin = joint.find("origin")
    T = make_pose(Rotation.from_euler("xyz", parse_vector(origin, "rpy")).as_matrix(), parse_vector(origin, "xyz"))
    if joint.get("type") == "revolute":
        rotation_vector = parse_vector(joint.find("axis"), "xyz") * angles[joint.get("name").removesuffix("_joint")]
        T = T @ make_pose(Rotation.from_rotvec(rotation_vector).as_matrix(), (0, 0, 0))
    return compute_urdf_pose(urdf, joint.find("parent").get("link"), angles) @ T


@pytest.mark.parametrize("seed", range(5))
def test_link_and_camera_poses_match_urdf(urdf, seed):
    model = description.build_model_spec().compile()
    state, joints = mujoco.MjData(model), np.random.default_rng(seed).uniform(*get_kinematics().limits.T)
    state.qpos[description.get_qpos_indices(model)] = joints
    mujoco.mj_kinematics(model, state)
    angles = dict(zip(JOINTS, joints, strict=True))
    for name in JOINTS:
        expected = compute_urdf_pose(urdf, "torso_link" if name == "waist_pitch" else f"{name}_link", angles)
        assert make_pose(state.body(name).xmat.reshape(3, 3), state.body(name).xpos) == pytest.approx(
            expected, abs=5e-5
        ), name
    link, (camera,) = (
        compute_urdf_pose(urdf, "d435_link", angles),
        get_kinematics().compute_frame_poses(joints, 0.0, "camera"),
    )
    assert camera[:3] == pytest.approx(
        np.column_stack([-link[:3, 1], -link[:3, 2], link[:3, 0], link[:3, 3]]), abs=1e-6
    )


def test_default_camera_is_colour_imager_15_mm_to_the_left():
    joints = description.make_rest_joints()
    (T_base_depth,) = get_kinematics().compute_frame_poses(joints, 0.7, "camera")
    offset = (get_kinematics().compute_camera_pose(joints, 0.7) - T_base_depth)[:3, 3]
    assert offset == pytest.approx((0, 0.015, 0), abs=1e-9)


def test_longer_wrist_moves_hand_and_ik_agrees():
    joints, kinematics = np.zeros(len(JOINTS)), G1Kinematics(0.005)
    hands = kinematics.compute_hand_poses(joints, 0.7)
    offset = (hands["left"] - get_kinematics().compute_hand_poses(joints, 0.7)["left"])[:3, 3]
    assert offset == pytest.approx((0.005, 0, 0), abs=1e-5)
    assert kinematics.solve_ik(joints, 0.7, hands, posture=False) == pytest.approx(joints, abs=1e-6)


def test_joint_limits_match_urdf(urdf):
    limits = {joint.get("name"): joint.find("limit") for joint in urdf.values()}
    expected = [[float(limits[f"{name}_joint"].get(end)) for end in ("lower", "upper")] for name in JOINTS]
    assert get_kinematics().limits == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize("side", ["left", "right"])
def test_ik_moves_only_the_target_arm(side):
    start, rng = description.make_rest_joints(), np.random.default_rng(0)
    goals = get_kinematics().compute_hand_poses(start + rng.uniform(-0.1, 0.1, 31) * (np.arange(31) > 2), 0.74)
    reached = get_kinematics().compute_hand_poses(
        get_kinematics().solve_ik(start, 0.74, {side: goals[side]}, posture=False), 0.74
    )
    other = "left" if side == "right" else "right"
    assert reached[side][:3, 3] == pytest.approx(goals[side][:3, 3], abs=0.002)
    assert reached[other] == pytest.approx(get_kinematics().compute_hand_poses(start, 0.74)[other])


@pytest.mark.parametrize(
    ("closure", "speed", "held", "holds"),
    [
        (0.8, 0.1, False, True),
        (0.8, 1.2, False, False),
        (0.8, 1.2, True, True),
        (0.8, 4, True, False),
        (1, 0, True, False),
    ],
)
def test_grasp_detection_hysteresis(closure, speed, held, holds):
    told, measured = description.make_rest_joints(), description.make_rest_joints()
    told[-7:] = description.HAND_CLOSED["right"]
    measured[-7:] += closure * (told - measured)[-7:]
    assert description.is_holding(told, measured, np.full(len(told), speed), "right", held) is holds
