"""The robot on its legs, and what keeps its hands steady: in the simulator, and behind the G1's adapter."""

from collections import deque
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from potvla.action import Command
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.errors import SafetyStop
from potvla.geometry import invert_pose, make_planar_pose, make_pose
from potvla.observation import Camera, Hand, Observation
from potvla.policies.onnx_policy import OnnxPolicy
from potvla.robots.g1 import stabilizer
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S, STANDING_HEIGHT
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.g1.model.sway_compensation import SwayCompensator
from potvla.robots.sim.scene import Scene, SceneObject
from potvla.robots.sim.world import World

STILL = Command(description.make_rest_joints(), np.zeros(3), STANDING_HEIGHT)
HAND = get_kinematics().compute_hand_poses(STILL.joints, STILL.base_height)["right"][:3, 3]


@pytest.fixture
def world():
    pytest.importorskip("holosoma_inference", reason="needs the legs extra")
    return World(Scene((), (0, 0, 0), (1, 1, 1), (0, 0, 1), 1), legs=True)


@pytest.mark.parametrize("velocity", [(0.4, 0, 0), (-0.3, 0, 0), (0, 0.25, 0), (0, 0, -0.7)])
def test_legged_base_tracks_velocity_and_stops(world, velocity):
    cameras, hands, feet = [], [], []
    for period in range(350):
        ramp = np.interp(period, (0, 20, 150, 170), (0, 1, 1, 0))  # As the safety layer would.
        world.step(Command(STILL.joints, np.multiply(velocity, ramp), STILL.base_height))
        T_base_world = invert_pose(world.T_world_base)
        cameras.append((T_base_world @ world.get_site_pose("camera"))[:3, 3])
        hands.append((T_base_world @ world.get_site_pose("right_hand"))[:3, 3])
        feet.append([T_base_world @ (*world.data.body(f"{side}_ankle_roll").xpos, 1) for side in ("left", "right")])
    pelvis, feet = world.data.body("pelvis"), np.array(feet)
    assert pelvis.xpos[:2] == pytest.approx(np.multiply(velocity[:2], 3), abs=0.1)
    assert np.arctan2(pelvis.xmat[3], pelvis.xmat[0]) == pytest.approx(3 * velocity[2], abs=0.15)
    assert np.ptp(cameras[50:150], axis=0)[1] > 0.02 and np.abs(np.array(hands[10:]) - HAND).max() < 0.015
    assert np.ptp(feet[50:150, :, 2], axis=0).min() > 0.02 and np.ptp(feet[-25:, :, 2], axis=0).max() < 0.005
    assert np.linalg.norm(feet[:, 0] - feet[:, 1], axis=1).min() > 0.07  # They are 66 mm wide, and cannot collide.


def test_fall_ends_run(world):
    world.data.joint("pelvis").qvel[0] = 4.0
    with pytest.raises(SafetyStop, match="fallen"):
        for _ in range(100):
            world.step(STILL)


@pytest.mark.usefixtures("world")
def test_shipped_policy_carries_basket_on_legs():
    result, success = Trial(TrialConfig(find_plan("place-basket"), "place-basket", 0, legs=True)).run(OnnxPolicy())
    assert result.status == "done" and success


def test_sway_compensation_holds_hand_poses():
    T_base_pelvis = make_pose(Rotation.from_euler("y", 0.06).as_matrix(), (-0.05, 0.03, STILL.base_height - 0.02))
    steadied = SwayCompensator()
    for _ in range(10):
        joints = steadied(STILL, T_base_pelvis)
    assert (T_base_pelvis @ get_kinematics().compute_hand_poses(joints, 0.0)["right"])[:3, 3] == pytest.approx(
        HAND, abs=0.002
    )


def test_sway_compensation_avoids_self_collision():
    joints, steadied = STILL.joints.copy(), SwayCompensator(max_correction=1.5)
    for _ in range(40):
        joints = get_kinematics().solve_ik(
            joints, 0.74, {"right": make_pose(Rotation.from_euler("z", 1.2).as_matrix(), (0.24, 0, 0.9))}
        )
    sent = [
        steadied(replace(STILL, joints=joints), make_pose(np.eye(3), (x, 0, 0.74))) for x in np.linspace(0, 0.15, 40)
    ]
    for corrected in sent:
        get_kinematics().compute_frame_poses(corrected, 0.74)
        assert get_kinematics().compute_self_collision_depth() < 0.003
    assert np.abs(np.array(sent) - joints).max() > 0.05


class Swaying:
    """Stands in for the G1's state: a pelvis that goes along ``path``, a function of time."""

    def __init__(self, path):
        self.clock = SimpleNamespace(monotonic=lambda: self.state.t)
        self.path, self.states, self.stabilizer = path, deque(), stabilizer.BaseStabilizer(self)

    def get_nearest_state(self, t):
        return min(self.states, key=lambda state: abs(state.t - t))

    def step(self, command):
        t = CONTROL_PERIOD_S * len(self.states)
        self.state = SimpleNamespace(
            t=t, tick=round(1000 * t), T_world_base=self.path(t),
            T_base_pelvis=make_pose(np.eye(3), (0, 0, command.base_height)),
        )  # fmt: skip
        self.states.append(self.state)
        return self.stabilizer.compute_joint_targets(command)


def test_stabilizer_smooths_hand_and_camera():
    def path(t):
        return make_planar_pose(0.3 * max(t - 0.1, 0), 0.02 * np.sin(10 * t), 0)

    robot, hands = Swaying(path), []
    for _ in range(200):
        joints = robot.step(Command(STILL.joints, np.array([0.3, 0, 0]), STILL.base_height))
        T_base_hand = get_kinematics().compute_hand_poses(joints, STILL.base_height)["right"]
        hands.append((path(robot.state.t + 0.03) @ T_base_hand)[1, 3])  # A real arm gets there a little later.
    assert np.ptp(hands[100:]) < 0.012
    camera, T = Camera(4, 3, 4, 4, 2, 1.5, 0.001), path(robot.state.t)
    images = np.zeros((3, 4, 3), np.uint8), np.zeros((3, 4), np.uint16)
    observation = robot.stabilizer.to_virtual_base_frame(
        Observation(robot.state.t, camera, *images, np.eye(4), T, {"right": Hand(T_base_hand, False)})
    )
    assert abs(T[1, 3]) > 0.012 and abs(observation.T_world_base[1, 3]) < 0.004
    assert observation.T_world_base @ observation.T_base_cam == pytest.approx(T)
    assert observation.T_world_base @ observation.hands["right"].T_base_hand == pytest.approx(T @ T_base_hand)


@pytest.mark.parametrize(
    "later", [make_planar_pose(0.5, 0, 0), make_planar_pose(0.09, 0, 0), make_planar_pose(0, 0, 1), None]
)
def test_odometry_jump_does_not_move_arms(later):
    robot = Swaying(lambda t: np.eye(4) if t < 0.5 else later)
    assert max(np.abs(robot.step(STILL) - STILL.joints).max() for _ in range(50)) < 0.01


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize("aside", [-0.25, -0.1, 0.1, 0.25])
def test_robot_stays_upright_after_collision(aside):
    counter = SceneObject("counter", "counter", (0.55, 3.0, 0.79), (0.275, 0, 0), 0.0, (1, 1, 1))
    world, touched = World(Scene((counter,), (-0.4, 0, aside), (1, 1, 1), (0, 0, 1), 1), legs=True), set()
    for period in range(250):
        ramp = np.interp(period, (0, 20, 100, 120), (0, 1, 1, 0))
        world.step(replace(STILL, base_velocity=ramp * np.array([0.25, aside, 0])))
        touched |= world.get_contacts(0)
        assert world.base.T_base_pelvis[2, 2] > np.cos(0.35)
    assert touched & set(description.LEG_JOINTS)
