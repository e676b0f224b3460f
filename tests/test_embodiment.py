"""The whole control loop on a fixed six-joint arm that shares no code with the G1."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scene_renderer import TABLE, SceneRenderer, ball, basket, pick, place, plan
from scipy.optimize import least_squares
from scipy.spatial.transform import RigidTransform, Rotation

from potvla import Hand, Monitor
from potvla.action import ActionChunk, Command
from potvla.embodiment import JointLimits
from potvla.runtime.executor import Executor
from potvla.runtime.safety import SafetyLayer

TASK = plan({"ball": "ball", "basket": "basket"}, pick(), place())
BALL_RADIUS = 0.033


class FixedArm:
    """Five revolute joints and a gripper, as on an SO-101. It is mounted at table height."""

    joint_names = ("pan", "lift", "elbow", "wrist_flex", "wrist_roll", "gripper")
    end_effectors, base, control_period_s, frame_period_s = ("right",), None, 0.025, 0.1

    def __init__(self):
        self.joint_groups = {"arm": self.joint_names[:5], "gripper": self.joint_names[5:]}
        self.limits = JointLimits(np.array([(-2.6, 2.6)] * 5 + [(0, 1)]), np.array([1.2] * 5 + [4]), np.full(6, 20.0))

    def compute_hand_poses(self, joints, base_height):
        T = RigidTransform.from_translation((0.1, 0, TABLE))
        for axis, angle, length in zip("zyyyx", joints, (0.0, 0.3, 0.25, 0.05, 0.03), strict=False):
            T = (
                T
                * RigidTransform.from_rotation(Rotation.from_euler(axis, angle))
                * RigidTransform.from_translation((length, 0, 0))
            )
        return {"right": T.as_matrix()}

    def solve_ik(self, joints, base_height, T_base_hands):
        def compute_residual(angles):
            error = self.compute_hand_poses(angles, 0)["right"][:3, 3] - T_base_hands["right"][:3, 3]
            return np.append(error, 0.01 * (angles - joints[:5]))

        return np.append(least_squares(compute_residual, joints[:5], max_nfev=6).x, joints[5])

    def compute_workspace_violation(self, joints, base_height):
        return max(TABLE + 0.02 - self.compute_hand_poses(joints, 0)["right"][2, 3], 0.0)

    def set_gripper(self, joints, side, closure):
        return np.append(joints[:5], closure)


class KinematicRobot:
    """The arm tracks each command exactly. A closed gripper carries a ball within 2 cm; a released ball drops."""

    def __init__(self, drop_count=0):
        self.arm, self.camera, self.drop_count = FixedArm(), SceneRenderer(), drop_count
        self.commands = [Command(np.array([0.3, -1.0, 1.1, 0.3, 0.0, 0.0]), np.zeros(3), 0.0)]
        self.ball_position, self.is_holding = np.array([0.5, 0.2, TABLE + BALL_RADIUS]), False

    def posture(self):
        return self.commands[-1]

    def send(self, command):
        self.commands.append(command)
        hand = self.arm.compute_hand_poses(command.joints, 0)["right"][:3, 3]
        self.is_holding = bool(command.joints[5] > 0.8 and np.linalg.norm(hand - self.ball_position) < 0.02)
        if self.is_holding and self.drop_count and hand[1] < 0.15:
            self.is_holding, self.drop_count = False, self.drop_count - 1
        self.ball_position = (
            hand
            if self.is_holding
            else np.append(self.ball_position[:2], TABLE + BALL_RADIUS + 0.006 * (self.ball_position[1] < 0))
        )

    def observe(self):
        joints, (x, y, z) = self.commands[-1].joints, self.ball_position
        hands = {"right": Hand(self.arm.compute_hand_poses(joints, 0)["right"], self.is_holding)}
        frame = self.camera.render_frame(ball(x, y, z - TABLE - BALL_RADIUS), basket(), hands=hands)
        return replace(frame, t=len(self.commands) * self.arm.control_period_s, joints=joints)


class ScriptedPolicy:
    """Aims by the memory, and uses only the ``Embodiment`` interface. It also requests a base motion."""

    def predict_chunk(self, request):
        arm, policy_input = request.embodiment, request.policy_input
        hand, objects = policy_input.hands["right"], request.memory.objects
        position, is_pick = hand.T_base_hand[:3, 3], request.subtask.type == "pick"
        if is_pick and not hand.holding:
            target = objects["ball"].box.centre
            closure = float(np.linalg.norm(target - position) < 0.012)
        elif is_pick or not hand.holding:
            target, closure = np.append(position[:2], TABLE + 0.25), float(hand.holding)
        else:
            target = np.append(objects["basket"].box.centre[:2], TABLE + 0.16)
            closure = float(np.linalg.norm(target - position) > 0.01)
        T_base_hand = hand.T_base_hand.copy()
        T_base_hand[:3, 3] += (target - position) * min(1, 0.04 / np.linalg.norm(target - position))
        joints = arm.set_gripper(arm.solve_ik(policy_input.joints, 0, {"right": T_base_hand}), "right", closure)
        return ActionChunk(joints[None], np.ones((1, 3)), np.ones(1), arm.frame_period_s)


def run_task(robot, policy):
    verdicts, safety = [], SafetyLayer(robot.posture(), robot.arm)
    executor = Executor(robot, policy, Monitor(TASK), safety, on_frame=lambda _, verdict: verdicts.append(verdict))
    return executor.run(), verdicts


@pytest.mark.parametrize("drop_count", [0, 1])
def test_fixed_arm_completes_pick_and_place(drop_count):
    robot = KinematicRobot(drop_count)
    result, verdicts = run_task(robot, ScriptedPolicy())
    assert result.status == "done" and not robot.is_holding
    assert robot.ball_position[:2] == pytest.approx((0.5, -0.1), abs=0.03)
    assert any(verdict.recovery == "retry" for verdict in verdicts) == bool(drop_count)
    assert np.diff([verdict.t for verdict in verdicts]) == pytest.approx(robot.arm.frame_period_s)
    speeds = np.abs(np.diff([command.joints for command in robot.commands], axis=0)) / robot.arm.control_period_s
    assert (speeds <= robot.arm.limits.speed + 1e-9).all()
    assert not any(command.base_velocity.any() or command.base_height for command in robot.commands)


def test_chunk_for_another_embodiment_stops_the_robot():
    class G1Policy:
        def predict_chunk(self, request):
            return ActionChunk(np.zeros((1, 31)), np.zeros((1, 3)), np.zeros(1), 0.1)

    result, _ = run_task(KinematicRobot(), G1Policy())
    assert result.reason == "safety_stop" and "expected (H, 6)" in result.detail


def test_runtime_loads_no_robot_model():
    code = (
        "import sys, potvla.runtime.executor; print([m for m in sys.modules if 'mujoco' in m or 'potvla.robots' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
