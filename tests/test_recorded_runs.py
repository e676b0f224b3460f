"""Recordings with several cameras, a saved ``MonitorConfig`` or a clock reset."""

import json
from dataclasses import replace

import pytest
from scene_renderer import AWAY, SceneRenderer, ball, basket, place, plan

from potvla import Monitor, MonitorConfig, PotvlaError, RecordingWriter, read_recording
from potvla.cli.session import RunSession
from potvla.clock import ElapsedClock
from potvla.plan.file import plan_text
from potvla.recording.monitor_config import load_monitor_config
from potvla.runtime.sequencing import RunResult

TASK = plan({"ball": "ball", "basket": "basket"}, place("ball"))


def render_frames(count):
    stage = SceneRenderer()
    return [stage.render_frame(ball(0.5, 0.2), basket(), hands=AWAY) for _ in range(count)]


def write_recording(directory, frames):
    writer = RecordingWriter(directory)
    for frame in frames:
        writer.add(frame)
    (directory / "task.yaml").write_text(plan_text(TASK))
    return directory


def record_live_run(directory, frames, config):
    monitor = Monitor(TASK, config=config)
    session = RunSession(monitor, directory)
    for frame in frames:
        verdict = monitor.update(frame)
        session.add_frame(frame, verdict)
    return session.finish_run(RunResult(verdict.status, verdict.reason, verdict.detail, 1.0), None).data


@pytest.mark.parametrize("episode", ["robosuite_Stack_00", "robosuite_Stack_05"])
def test_verify_uses_fixed_and_wrist_cameras(data, potvla_json, tmp_path, episode):
    source = data / "simulators" / episode
    merged = []
    for fixed, wrist in zip(read_recording(source), read_recording(source / "wrist"), strict=True):
        merged += [replace(fixed, camera_id="fixed"), replace(wrist, camera_id="wrist")]
    recording = read_recording(write_recording(tmp_path, merged))
    assert [(f.t, f.camera_id, f.camera) for f in recording] == [(f.t, f.camera_id, f.camera) for f in merged]
    single = potvla_json("verify", source / "task.yaml", source, "--noise-free-depth")[1]
    result = potvla_json("verify", source / "task.yaml", tmp_path, "--noise-free-depth")[1]
    assert result["status"] == single["status"]
    assert [frame["camera_id"] for frame in result["frames"]] == [frame.camera_id for frame in merged]
    frames_with_detections = [
        f for f in result["frames"] if any(o["detection"] is not None for o in f["objects"].values())
    ]
    assert {frame["camera_id"] for frame in frames_with_detections} == {"fixed", "wrist"}


def test_single_camera_recording_has_no_new_keys(tmp_path):
    manifest = json.loads((write_recording(tmp_path, render_frames(2)) / "recording.json").read_text())
    assert manifest["format"] == 1
    assert all({"camera", "camera_id", "clock_reset"}.isdisjoint(frame) for frame in manifest["frames"])


def test_time_and_intrinsics_are_checked_per_camera(tmp_path):
    first, second = render_frames(2)
    wrist = replace(first, camera_id="wrist", camera=replace(first.camera, fx=2 * first.camera.fx))
    writer = RecordingWriter(tmp_path)
    for frame in (second, wrist, replace(wrist, t=second.t)):
        writer.add(frame)
    with pytest.raises(PotvlaError, match="time runs backwards"):
        writer.add(wrist)
    with pytest.raises(PotvlaError, match="own camera_id"):
        writer.add(replace(second, camera_id="wrist"))
    manifest = json.loads((path := tmp_path / "recording.json").read_text())
    manifest["frames"][2]["camera"]["fx"] += 1
    path.write_text(json.dumps(manifest))
    with pytest.raises(PotvlaError, match=r"frames\[2\].camera.*own camera_id"):
        read_recording(tmp_path)
    del manifest["frames"][2]["camera"]
    path.write_text(json.dumps(manifest))
    assert read_recording(tmp_path)[2].camera == wrist.camera


def test_verify_uses_saved_config_unless_overridden(potvla_json, tmp_path):
    (frame,) = render_frames(1)
    config = MonitorConfig(noise_free_depth=True, gate_m=0.04)
    record_live_run(run := tmp_path / "run", [replace(frame, t=0.2 * index) for index in range(3)], config)
    assert load_monitor_config(None, run) == config
    (override := tmp_path / "config.yaml").write_text("noise_free_depth: false\n")
    assert load_monitor_config(override, run) == MonitorConfig(gate_m=0.04)
    for options, is_stale in (
        ((), False),
        (("--config", override), True),
        (("--config", override, "--noise-free-depth"), False),
    ):
        assert (potvla_json("verify", run / "task.yaml", run, *options)[1]["reason"] == "stale_frame") == is_stale


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gate_m: 0.1\ngate_mm: 3", r"config.yaml:2: gate_mm: unknown key.*Did you mean 'gate_m'"),
        ('{"gate_m": -1}', "config.yaml:1: gate_m: expected greater than 0"),
        ("gate_m: true", "gate_m: expected a valid number"),
        ("min_depth_m: 20", "config.yaml: min_depth_m: expected less than max_depth_m"),
        ("[1]", "expected a mapping"),
    ],
)
def test_invalid_config_names_file_and_field(tmp_path, text, expected):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(PotvlaError, match=expected):
        load_monitor_config(path)


def test_clock_reset_keeps_recording_and_is_reported(potvla_json, tmp_path):
    frames = [replace(frame, t=t) for frame, t in zip(render_frames(5), (50.0, 50.2, 3.0, 3.2, 3.1), strict=True)]
    live = record_live_run(tmp_path, frames, MonitorConfig())
    assert [frame.t for frame in read_recording(tmp_path)] == [frame.t for frame in frames]
    replayed = potvla_json("verify", tmp_path / "task.yaml", tmp_path)[1]
    assert (replayed["status"], replayed["warnings"]) == (live["status"], list(live["warnings"]))
    assert "stepped back by 47.20 s" in live["warnings"][0]
    assert live["warnings"][0] in (tmp_path / "report.html").read_text()
    assert list(map(ElapsedClock().update, (f.t for f in frames))) == pytest.approx([0, 0.2, 0.2, 0.4, 0.4])
