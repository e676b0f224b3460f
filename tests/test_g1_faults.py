"""The driver against each of the twin's faults, with a simulated clock."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

pytest.importorskip("potvla.robots.g1.dds", reason="needs `make install-g1`")

from lockstep_twin import CONFIG, LockstepTwin, delete_participants, run_task

from potvla.action import ActionChunk
from potvla.errors import PotvlaError, SafetyStop
from potvla.geometry import get_planar_coordinates, invert_pose
from potvla.robots.g1 import messages
from potvla.robots.g1.command_publisher import JointPublisher
from potvla.robots.g1.connection import open_connection
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.g1.profile import INDEX_FIRST, MIDDLE_FIRST, RobotProfile, check_profile
from potvla.robots.g1.profile_measurement import measure_profile
from potvla.robots.g1.record import Recorder
from potvla.robots.g1.state import StateSubscriber
from potvla.robots.g1.twin_faults import compute_walking_response
from potvla.robots.g1.velocity_controller import VelocityController
from potvla.runtime.safety import SafetyLayer

RIGHT_SHOULDER_PITCH = 10


@pytest.fixture(autouse=True)
def isolate_twins():
    yield
    delete_participants()


def start_robot(*faults, **options):
    rig = LockstepTwin(faults, **options)
    rig.robot.take_arm_control()
    return rig


def play_arm_motion(rig, angle):
    """Yield commands that raise the right arm by ``angle`` at the speed limit."""
    start = rig.robot.posture()
    joints = start.joints - angle * (np.arange(31) == RIGHT_SHOULDER_PITCH)
    chunk = ActionChunk(np.tile(joints, (8, 1)), np.zeros((8, 3)), np.full(8, start.base_height), 0.1)
    return SafetyLayer(start, G1Embodiment()).play(chunk, 8)


@pytest.mark.parametrize(
    ("fault", "threshold_s", "expected"),
    [
        ("tilt", 0, "tilts by 23"),
        ("button", 0, "button"),
        ("stick", 0, "stick"),
        ("hot-motor", 0, "hot"),
        ("motor-fault", 0, "(left_elbow) reports fault 0x1: overcurrent"),
        ("hand-error", 0, "hand reports error"),
        ("locked-waist", 0, "locked waist"),
        ("running", 0, "802 (running)"),
        ("damped", 0, "1 (damping)"),
        ("refusing", 0, "code 3205"),
        ("stale-state", 0.15, "robot's state"),
        ("link-down", 0.15, "robot's state"),
        ("stale-hand", 0.3, "right hand's state"),
        ("unanswered", 0.5, "has not answered"),
        ("stale-camera", 0.6, "camera"),
        ("no-remote", 3.0, "remote is off"),
    ],
)
def test_fault_stops_base_within_100_ms_of_threshold(fault, threshold_s, expected):
    rig = start_robot()
    assert (
        rig.send_commands(0.1, (0.3, 0, 0)) is None and rig.get_requests(messages.SET_VELOCITY)[-1]["velocity"][0] > 0
    )
    rig.twin.set_faults([fault])
    fault_time = rig.monotonic()
    assert expected in rig.send_commands(4, (0.3, 0, 0))
    assert threshold_s - 0.03 < rig.monotonic() - fault_time < threshold_s + 0.1
    rig.twin.set_faults([])
    rig.sleep(0.02)
    request_count = len(rig.get_requests(messages.SET_VELOCITY))
    rig.send_commands(0.1, (0.3, 0, 0))  # The stop outlasts the fault.
    assert not np.any([request["velocity"] for request in rig.get_requests(messages.SET_VELOCITY)[request_count - 1 :]])
    assert np.ptp(rig.get_arm_commands()[-5:], axis=0).max() == 0 and rig.get_arm_commands()[-1, -1] == 1


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("23-joints", "type 4 has 23 joints"),
        ("locked-waist", "type 6 has a locked waist"),
        ("running", r"802 \(running\)"),
        ("damped", r"1 \(damping\)"),
        ("no-remote", "remote is off"),
        ("stick", "stick"),
        ("motor-fault", "overcurrent"),
        ("unanswered", "does not answer"),
        ("refusing", "code 3205"),
    ],
)
def test_unsupported_robot_gets_no_command(fault, expected):
    rig = LockstepTwin([fault])
    with pytest.raises(PotvlaError, match=expected):
        rig.robot.take_arm_control()
    rig.send_commands(0.1, (0.3, 0, 0))
    assert len(rig.twin.log) == len(rig.get_requests(messages.GET_MODE))


@pytest.mark.parametrize("fault", ["link-down", "stale-state"])
@pytest.mark.parametrize("period_count", [2, 6, 20])
def test_joint_step_over_link_loss_is_no_larger_than_in_normal_motion(fault, period_count):
    rig, is_stopped = start_robot(), False
    for index, command in enumerate(play_arm_motion(rig, 1.0)):
        if index == 8:
            normal_step = np.abs(np.diff(rig.get_arm_commands(), axis=0)).max()
        rig.twin.set_faults([fault] if 8 <= index < 8 + period_count else [])
        try:
            rig.robot.send(command)
        except SafetyStop:
            is_stopped = True
    commands = rig.get_arm_commands()
    assert normal_step == pytest.approx(0.06, abs=1e-4) and np.abs(np.diff(commands, axis=0)).max() < normal_step + 1e-4
    assert is_stopped == (period_count == 20)
    assert is_stopped or np.ptp(commands[:, RIGHT_SHOULDER_PITCH]) == pytest.approx(1.0, abs=0.02)


def test_second_run_keeps_held_arms_and_release_needs_only_body_state():
    rig = start_robot()
    default_joints = rig.world.joints
    for command in play_arm_motion(rig, 0.5):
        rig.robot.send(command)
    held_joints, rig.robot = rig.world.joints, rig.create_robot()
    rig.robot.take_arm_control()
    for _ in range(10):
        rig.send_commands(0.04)
        assert np.abs(rig.world.joints - held_joints).max() < 0.02
    rig.twin.set_faults(["stale-camera", "stale-hand"])
    rig.subscriber = StateSubscriber(open_connection(CONFIG), {}, rig)
    rig.sleep(0.1)
    JointPublisher(rig.subscriber).release_arms()
    weights = rig.get_arm_commands()[:, -1]
    assert weights[-1] == 0 and np.abs(np.diff(weights)).max() < 0.011
    assert np.abs(rig.world.joints - default_joints)[:17].max() < 0.05


def test_release_fails_without_state():
    rig = start_robot()
    rig.twin.set_faults(["link-down"])
    with pytest.raises(PotvlaError, match="not released"):
        rig.robot.release_arm_control()


@pytest.mark.parametrize(
    ("faults", "height_control", "expected"),
    [((), False, "needs --height-control"), (("height-ignored",), True, "stands at 0.74"), ((), True, None)],
)
def test_height_is_opt_in_and_compared_with_measurement(faults, height_control, expected):
    rig = start_robot(*faults, height_control=height_control)
    reason = rig.send_commands(1.2, height=0.64)
    assert bool(rig.get_requests(messages.SET_HEIGHT)) == height_control
    assert expected in reason if expected else (reason, round(rig.subscriber.state.height, 2)) == (None, 0.64)


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        (("right-index-first",), (MIDDLE_FIRST, INDEX_FIRST, "metres")),
        (("left-index-first", "height-refused"), (INDEX_FIRST, MIDDLE_FIRST, "ignored")),
    ],
)
def test_profile_is_measured_with_uncalibrated_camera(faults, expected):
    profile, _ = measure_profile(start_robot(*faults, camera_error=(0.02, np.radians(3))).robot)
    assert (profile.left_hand, profile.right_hand, profile.height_response) == expected


def test_unverified_property_is_rejected():
    profile = RobotProfile(interface="lo", machine_type=5, left_hand=MIDDLE_FIRST, right_hand=INDEX_FIRST)
    check_profile(CONFIG, profile, 5)
    check_profile(replace(CONFIG, left_hand=MIDDLE_FIRST, right_hand=MIDDLE_FIRST), None, 5)
    for options, changes, expected in (
        ({}, {"right_hand": None}, "right hand's finger order is unverified"),
        ({}, {"machine_type": 15}, "is for machine type 15"),
        ({"interface": "other"}, {}, "on lo, not 5 on other"),
        ({"height_control": True}, {}, "height command is unverified"),
        ({"height_control": True}, {"height_response": "other"}, "does not follow height commands"),
    ):
        with pytest.raises(PotvlaError, match=expected):
            check_profile(replace(CONFIG, **options), profile.model_copy(update=changes), 5)


@pytest.mark.parametrize("get_response", [compute_walking_response, lambda velocity: velocity])
@pytest.mark.parametrize("velocity", [(0.05, 0, 0), (0.2, -0.1, 0), (0, 0, 0.3)])
def test_velocity_controller_tracks_with_and_without_dead_band(get_response, velocity):
    controller, velocity, measured = VelocityController(), np.array(velocity, float), [np.zeros(3)]
    for _ in range(200):
        command = controller.compute_command(velocity, np.mean(measured[-5:], axis=0))
        assert np.cross(command, velocity) == pytest.approx(0) and command @ velocity >= 0
        measured.append(measured[-1] + 0.2 * (get_response(command) - measured[-1]))
    assert np.mean(measured, axis=0) == pytest.approx(velocity, rel=0.2)
    assert not controller.compute_command(np.zeros(3), measured[-1]).any()


def test_twin_ignores_slow_commands_and_undershoots_small_ones():
    assert not compute_walking_response(np.array([0.09, 0, 0.09])).any()
    assert compute_walking_response(np.array([0.15, 0, 0]))[0] < 0.075
    rig = start_robot()
    T_base_world = invert_pose(rig.world.T_world_base)
    rig.send_commands(2, (0.05, 0, 0))
    assert get_planar_coordinates(T_base_world @ rig.world.T_world_base)[0] == pytest.approx(0.09, abs=0.015)


def test_recorder_reads_teleoperation_without_crc_and_walking_by_remote():
    rig, teleoperation = LockstepTwin(["stick"]), open_connection(CONFIG)
    recorder, message = Recorder(rig.robot.sensors, 5), messages.LowCommand()
    message.motor_cmd[messages.WEIGHT_SLOT].q, message.motor_cmd[25].q, message.motor_cmd[25].kp = 1.0, 0.25, 60.0
    teleoperation.create_publisher(messages.ARMS)
    teleoperation.publish_message(messages.ARMS, message)
    *_, (_, command) = islice(recorder.iter_frames(lambda: False), 6)
    assert command.joints[13] == 0.25  # The controller's own rt/lowcmd, published later, does not override it.
    assert command.base_velocity == pytest.approx(rig.twin.command.base_velocity, abs=0.02)
    assert command.base_velocity[0] > 0.2
    rig.twin.set_faults(["stick", "no-odometry"])
    rig.sleep(0.3)
    assert not list(recorder.iter_frames(lambda: False)) and "walking by remote" in recorder.abort_reason


def test_task_completes_on_legged_twin():
    pytest.importorskip("holosoma_inference", reason="needs the legs extra")
    result, is_success, max_step = run_task("chip-box-to-basket", 1, legs=True)
    assert result.status == "done" and is_success and max_step < 0.061
