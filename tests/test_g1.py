"""The G1 path, against the twin in another process. DDS stays on loopback, with multicast off."""

import json
import signal
import subprocess
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("potvla.robots.g1.dds", reason="needs `make install-g1`")

from mock_llm_server import serving
from test_language import GOOD, TEXT
from twin import POTVLA, TASK, measure_calibration_error, read_result, start_twin

from potvla import read_recording
from potvla.cli.g1.confirmation import hold_arm_control
from potvla.data.dataset import Dataset
from potvla.data.episode import ACTION, STATE
from potvla.data.observations import CalibratedDataset
from potvla.data.spool import SPOOL
from potvla.policies.checkpoint import SHIPPED
from potvla.robots.g1 import messages
from potvla.robots.g1.config import G1Config
from potvla.robots.g1.profile import get_finger_indices
from potvla.robots.g1.state import StateSubscriber

# From include/unitree/idl/ of unitree_sdk2 at 21d0a3b. A hash covers the name and every field of a type.
UNITREE_HASHES = {
    "LowCommand": "42b0283aa7e1bb592ec898a0dbed",
    "LowState": "2be9706c9587e8d8afd8bfc6de7b",
    "HandCommand": "5c45f9f8b1e1c279a659521332b0",
    "HandState": "b9f2806966060fc0f913a47b8ab9",
    "Odometry": "e59749630fff75cc170afb238783",
    "Mode": "8c32bb556f4d30a5cc29211499d6",
    "Request": "c47a4429fcbf539486498753c48f",
    "Response": "d1c32cc02214901a464a6c51325d",
}


@pytest.fixture
def idle_twin():
    """A twin that the test must not move. It ends with the test, since two twins would share their topics."""
    with start_twin(TASK) as robot:
        yield robot


def test_message_layouts_and_crc_match_unitree():
    for name, expected in UNITREE_HASHES.items():
        getattr(messages, name).__idl__.populate()
        assert bytes(getattr(messages, name).__idl__.get_type_id().value).hex() == expected, name
    command = messages.LowCommand(1, 5)
    for i, motor in enumerate(command.motor_cmd):
        motor.mode, motor.q, motor.dq, motor.tau, motor.kp, motor.kd = 1, i / 8, -i / 4, i / 2, 60, 1.5
    assert messages.compute_crc(command) == 1547371471  # What Unitree's crc library gives.


def poll_states(count, leg=0.1):
    """Return a subscriber that has received ``count`` states of a robot at x = 2 m, and the messages still alive."""
    alive, ticks = weakref.WeakValueDictionary(), list(range(count))

    def take(topic):
        if topic == messages.ODOMETRY:
            return [messages.Odometry(position=[2.0, 0.0, 0.7])]
        if topic != messages.STATE:
            return [messages.HandState([messages.MotorState() for _ in range(7)])]
        if not ticks:
            return []
        message = messages.LowState(tick=ticks.pop(0))
        message.imu_state.quaternion, message.motor_state[3].q = [1.0, 0.0, 0.0, 0.0], leg if message.tick else 0.1
        alive[message.tick] = message
        return [message]

    subscriber = StateSubscriber(
        SimpleNamespace(subscribe_topic=lambda _: None, take_messages=take), get_finger_indices(G1Config())
    )
    while ticks:
        subscriber.poll_topics()
    return subscriber, alive


def test_state_history_holds_no_messages():
    subscriber, alive = poll_states(20)
    assert (subscriber.get_nearest_state(0).tick, subscriber.state.tick, subscriber.state.T_world_base[0, 3]) == (
        0,
        19,
        2.0,
    )
    assert list(alive) == [19]


def test_nan_leg_angle_is_discarded():
    assert poll_states(3, leg=np.nan)[0].state.tick == 0


def test_required_options_and_loopback_twin(potvla_json):
    for arguments, cause in (
        (("run", TASK, "--robot", "g1", "--policy", SHIPPED, "--move"), "--interface is required"),
        (("run", TASK, "--robot", "g1", "--interface", "lo", "--move"), "--policy is required"),
        (("run", TASK, "--move"), "--robot g1"),
        (("g1", "doctor", "--interface", "nonesuch"), "unknown interface"),
        (("g1", "release", "--interface", "lo"), "--move"),
        (("g1", "twin", "--interface", "nonesuch"), "loopback only"),
    ):
        code, result, _ = potvla_json(*arguments)
        assert code == 2 and cause in result["error"]


def test_out_is_validated_before_connecting(potvla_json, tmp_path):
    (user_file := tmp_path / "notes").write_text("mine")
    (link := tmp_path / ".link").symlink_to("nowhere")
    for arguments, cause in (
        (("calibrate", "--out", user_file), "already exists"),
        (("calibrate", "--out", link), "already exists"),
        (("record", "Walk.", "--out", tmp_path), "did not write"),
        (("record", "Walk.", "--out", user_file), "File exists"),
    ):
        code, result, _ = potvla_json("g1", *arguments)
        assert code == 2 and cause in result["error"]
    assert {*tmp_path.iterdir()} == {user_file, link} and user_file.read_text() == "mine" and link.is_symlink()


def test_exception_reports_held_arms(capsys):
    with pytest.raises(OSError, match="full"), hold_arm_control(SimpleNamespace(take_arm_control=lambda: None)):
        raise OSError("the disk is full")
    assert "potvla g1 release --move" in capsys.readouterr().err


def test_task_completes_with_smooth_takeover(tmp_path, potvla_json):
    with start_twin(TASK, "--seed", 1) as robot:
        result = read_result(robot.start_run(tmp_path))
        assert (result["status"], result["success"], robot.call("truth")["success"]) == ("done", None, True)
        _, rows = robot.get_arm_commands()
        assert (rows[:, -1] == 1).all() and np.abs(np.diff(rows, axis=0)).max() < 0.061
        assert potvla_json("verify", tmp_path / "task.yaml", tmp_path)[1]["status"] == "done"
        robot.call("inject", ["stale-camera", "stale-hand"])
        assert (
            read_result(robot.start_command("g1", "release", "--move"))["released"]
            and robot.get_arm_commands()[1][-1, -1] == 0
        )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("stick", "stick"),
        ("stale-camera", "camera"),
        (signal.SIGINT, "Ctrl-C"),
        (signal.SIGKILL, None),
    ],
)
def test_stop_conditions_halt_base_and_hold_arms(tmp_path, fault, cause):
    with start_twin("grasp-bottle") as robot:
        process = robot.start_run(tmp_path, "grasp-bottle")
        robot.wait_until_walking()
        time.sleep(0.8)  # A few frames are stored by now.
        robot.call("inject", [fault]) if isinstance(fault, str) else process.send_signal(fault)
        if cause:
            result = read_result(process)
            assert (result["status"], result["reason"]) == ("failed", "safety_stop") and cause in result["detail"]
            assert not any(robot.get_velocities()[-1][1]) and (tmp_path / "report.html").exists()
        else:
            process.communicate()
            assert any(robot.get_velocities()[-1][1])  # The last command was to walk: it has to expire by itself.
        robot.call("inject", [])  # The remote drives the base for as long as its stick is held.
        time.sleep(1.2)  # A command lasts 0.25 s, and the base then has to brake from full speed.
        before, after = (robot.call("truth")["T_world_base"] for _ in range(2))
        assert after == pytest.approx(before, abs=1e-3) and robot.get_arm_commands()[1][-1, -1] == 1
        assert {entry[0] for _, topic, entry in robot.call("log") if "request" in topic} <= {7001, 7104, 7105}
    assert len(read_recording(tmp_path)) > 1


def wait_until_spooled(recorder, directory, size):
    while recorder.poll() is None and sum(file.stat().st_size for file in directory.glob(SPOOL)) < size:
        time.sleep(0.02)


def test_recorded_teleoperation_can_be_annotated(tmp_path):
    with start_twin("grasp-bottle") as robot:
        recorder = robot.start_command("g1", "record", "Walk.", "--out", tmp_path / "demos", "--fps", 10)
        wait_until_spooled(recorder, tmp_path / "demos", 1)
        driver = robot.start_run(tmp_path / "run", "grasp-bottle")
        robot.wait_until_walking()
        time.sleep(2.5)
        for process in (recorder, driver):
            process.send_signal(signal.SIGINT)
        assert read_result(recorder)["commands"] > 100 and read_result(driver)
    (episode,) = Dataset(tmp_path / "demos").list_episodes()
    columns, frames = (
        episode.read_columns(STATE, ACTION),
        list(CalibratedDataset(tmp_path / "demos").iter_observations(episode)),
    )
    distance = np.linalg.norm(frames[-1].T_world_base[:2, 3] - frames[0].T_world_base[:2, 3])
    assert distance > 0.3 and np.hypot(*columns[ACTION][:, 31:33].T).sum() / 10 == pytest.approx(distance, rel=0.35)
    assert np.median(np.abs(columns[ACTION][:, :31] - columns[STATE])) < 0.02 and frames[0].depth.dtype == np.uint16


def test_record_recovers_episode_after_kill(idle_twin, tmp_path):
    arguments = ("g1", "record", "Stand.", "--out", tmp_path, "--fps", 10)
    with idle_twin.start_command(*arguments) as recorder:
        wait_until_spooled(recorder, tmp_path, 300_000)
        recorder.kill()
    assert recorder.returncode == -signal.SIGKILL and not list(tmp_path.rglob("*.parquet"))
    assert read_result(idle_twin.start_command(*arguments, "--seconds", 0.5))["episodes"] == 2
    killed, _ = Dataset(tmp_path).list_episodes()
    assert len(list(CalibratedDataset(tmp_path).iter_observations(killed))) == killed.length > 1


def test_calibrate_recovers_camera_offset(tmp_path):
    metres, degrees, _ = measure_calibration_error(tmp_path, 0)
    assert metres < 0.003 and degrees < 0.3


def test_dry_run_and_doctor_publish_nothing(idle_twin, tmp_path):
    (task := tmp_path / "task.yaml").write_text(
        "task_id: t\nobjects: {box: {query: chip box}}\nsubtasks: "
        "[{name: a, type: pick, roles: {target: box}, timeout_s: 1}]"
    )
    command = [
        *POTVLA,
        "run",
        task,
        "--robot",
        "g1",
        "--policy",
        SHIPPED,
        "--out",
        tmp_path / "out",
        *idle_twin.options,
    ]
    assert "would send" in subprocess.run(command, capture_output=True, text=True).stderr
    assert read_result(idle_twin.start_command("g1", "doctor"))["ok"] and idle_twin.call("log") == []


def test_doctor_reports_faults_and_damped_robot_is_rejected(idle_twin, tmp_path):
    tilted = np.eye(4)
    tilted[:3, :3] = idle_twin.call("truth")["T_torso_cam"][:3, :3] @ [[1, 0, 0], [0, 0.996, -0.087], [0, 0.087, 0.996]]
    (tmp_path / "camera.json").write_text(json.dumps({"T_torso_cam": tilted.tolist()}))
    idle_twin.call("inject", ["damped", "no-odometry"])
    checks = {
        c["check"]: c
        for c in read_result(idle_twin.start_command("g1", "doctor", "--calibration", tmp_path / "camera.json"))[
            "checks"
        ]
    }
    assert [checks[name]["ok"] for name in ("mode", "rt/odommodestate", "floor", "camera")] == [
        False,
        None,
        False,
        True,
    ]
    assert "calibrate" in checks["floor"]["fix"] and "remote" in checks["mode"]["fix"]
    assert "stand it up" in read_result(idle_twin.start_run(tmp_path / "out"))["error"]
    assert not any(topic == "rt/arm_sdk" for _, topic, _ in idle_twin.call("log"))


def test_run_needs_the_profile_that_doctor_measures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with start_twin("grasp-bottle", "--faults", "no-profile", "right-index-first", "height-saturated") as robot:
        assert "finger order is unverified" in read_result(robot.start_run(tmp_path / "run"))["error"]
        assert robot.call("log") == [] and read_result(robot.start_command("g1", "doctor", "--move"))["ok"]
        arguments = ("run", TASK, "--robot", "g1", "--policy", SHIPPED, "--move", "--height-control")
        assert "does not follow height commands" in read_result(robot.start_command(*arguments))["error"]
    profile = json.loads((tmp_path / "g1-profile-lo.json").read_text())
    assert (profile["left_hand"], profile["right_hand"]) == ("thumb,middle,index", "thumb,index,middle")


def test_doctor_does_not_move_near_a_table_or_replace_another_file(idle_twin, tmp_path, potvla_json):
    result = read_result(idle_twin.start_command("g1", "doctor", "--move", "--profile", tmp_path / "profile.json"))
    assert "free space" in result["error"] and idle_twin.call("log") == []
    (tmp_path / "notes.json").write_text('{"a": 1}')
    assert potvla_json("g1", "doctor", "--move", "--profile", tmp_path / "notes.json")[0] == 2
    assert (tmp_path / "notes.json").read_text() == '{"a": 1}'


def test_model_plan_without_terminal_moves_nothing(tmp_path):
    with start_twin(TASK) as robot, serving(GOOD) as server:
        arguments = ("run", TEXT, "--robot", "g1", "--policy", SHIPPED, "--move", "--out", tmp_path, *server.options)
        assert "approved at a terminal" in read_result(robot.start_command(*arguments))["error"]
        assert not [topic for _, topic, _ in robot.call("log")]
    assert server.requests[0]["messages"][-1]["content"][0]["type"] == "image_url"
