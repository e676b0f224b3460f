"""``potvla view`` and ``--view``, read back from what Rerun received."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scene_renderer import TABLE, SceneRenderer, ball, basket, hand, make_planar_frame, place, plan

from potvla import Monitor, RecordingWriter
from potvla.cli.session import RunSession
from potvla.plan.file import plan_text
from potvla.runtime.sequencing import RunResult

chunk = pytest.importorskip("rerun.chunk", reason="the view extra is not installed")
NAME = "<b>a/ball</b>"
TASK = plan({NAME: "ball", "basket": "basket"}, place(NAME))


@pytest.fixture(scope="module")
def frames():
    stage, item = SceneRenderer(), ball(0.7, 0.15)
    return [
        stage.render_frame(item, basket(0.7), base=make_planar_frame(x=0.2), hands=hand((0.1, 0, 1), False))
        for _ in range(4)
    ]


@pytest.fixture
def recording_directory(frames, tmp_path):
    writer = RecordingWriter(tmp_path / "run")
    for frame in frames:
        writer.add(frame)
    (writer.folder / "task.yaml").write_text(plan_text(TASK))
    return writer.folder


def logged(path):
    """The rows of each component, by entity."""
    rows = {}
    for part in chunk.RrdReader(path).stream().to_chunks():
        batch = part.to_record_batch()
        for column in (name for name in batch.column_names if ":" in name):
            rows.setdefault((part.entity_path, column.rpartition(":")[2]), []).extend(batch[column].to_pylist())
    return rows


def test_saved_run_has_expected_entities(potvla_json, recording_directory, tmp_path):
    code, answer, _ = potvla_json("view", recording_directory, "--save", tmp_path / "run.rrd")
    rows = logged(tmp_path / "run.rrd")
    assert (code, answer["frames"], len(rows["/status", "text"])) == (0, 4, 4)
    assert rows["/status", "text"][-1][0].startswith(answer["status"])
    assert rows["/status", "media_type"][-1] == ["text/plain"]
    assert rows["/world/base/objects", "labels"][-1] == [NAME, "basket"]
    assert rows["/world/base/objects", "centers"][-1][0] == pytest.approx((0.5, 0.15, TABLE + 0.033), abs=0.01)
    assert rows["/world/base", "translation"][-1][0] == pytest.approx((0.2, 0, 0))
    assert rows["/world/base/hands", "positions"][-1][0] == pytest.approx((0.1, 0, 1))
    points = np.array(rows["/world/points", "positions"][-1])
    assert np.linalg.norm(points - (0.7, 0.15, TABLE + 0.066), axis=1).min() < 0.005
    (values,) = (values for (_, column), values in rows.items() if column == "scalars")
    assert values[-1][0] == pytest.approx(0.15, abs=0.02)


def test_view_without_task_and_no_overwrite(potvla_json, recording_directory, tmp_path):
    (recording_directory / "task.yaml").unlink()
    code, answer, said = potvla_json("view", recording_directory, "--save", path := tmp_path / "run.rrd")
    assert (code, answer["status"]) == (0, None) and "--task" in said and ("/world/points", "positions") in logged(path)
    before = path.read_bytes()
    code, _, said = potvla_json("view", recording_directory, "--save", path)
    assert code == 2 and "already exists" in said and path.read_bytes() == before


def test_invalid_recording_writes_no_file(potvla_json, recording_directory, tmp_path):
    next(recording_directory.glob("frames/000002_depth*")).write_bytes(b"")
    code, _, said = potvla_json("view", recording_directory, "--save", tmp_path / "run.rrd")
    assert code == 2 and "frames[2].depth" in said and list(tmp_path.iterdir()) == [recording_directory]


def test_missing_extra_error(recording_directory):
    script = "import sys; sys.modules['rerun'] = None; from potvla.cli.main import main; sys.exit(main())"
    result = subprocess.run([sys.executable, "-c", script, "view", recording_directory], capture_output=True, text=True)
    assert result.returncode == 2 and '".[view]"' in result.stderr and "Traceback" not in result.stderr


@pytest.fixture
def viewer(tmp_path, monkeypatch):
    """Puts a script in the viewer's place. It notes how it was called, and is ended afterwards."""
    if sys.platform != "linux":
        pytest.skip("the stand-in for the window is written for Linux")

    def script(body):
        path = tmp_path / "viewer"
        path.write_text(f'#!/bin/sh\necho "$$ $CI $*" > {tmp_path}/called\n{body}\n')
        path.chmod(0o755)
        for name, value in {"RERUN_CLI_PATH": path, "DISPLAY": ":none", "HOME": tmp_path}.items():
            monkeypatch.setenv(name, str(value))
        for name in ("CI", "XDG_DATA_HOME", "XDG_CONFIG_HOME"):
            monkeypatch.delenv(name, raising=False)

    yield script
    pid = int((tmp_path / "called").read_text().split()[0])
    if Path(f"/proc/{pid}").exists():
        os.kill(pid, signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:RRD file has no footer")
def test_live_viewer_uses_loopback_without_analytics(viewer, frames, tmp_path):
    """The real viewer's server, told to save what it receives in place of opening a window."""
    real = Path(pytest.importorskip("rerun_cli").__file__).with_name("rerun")
    viewer(f'exec {real} "$@" --save {tmp_path}/live.rrd')
    monitor = Monitor(TASK)
    session = RunSession(monitor, None, view=True)
    for frame in frames:
        session.add_frame(frame, verdict := monitor.update(frame))
    session.finish_run(RunResult(verdict.status, verdict.reason, verdict.detail, 1.0), None)
    deadline = time.monotonic() + 20
    while len(logged(tmp_path / "live.rrd").get(("/status", "text"), ())) < len(frames):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert " true --bind 127.0.0.1 " in (tmp_path / "called").read_text()
    assert not list(tmp_path.glob(".local/share/rerun/analytics/*"))


def test_viewer_failure_is_reported(viewer, potvla_json, recording_directory, monkeypatch):
    viewer("echo no graphics adapter >&2; exit 1")
    code, _, said = potvla_json("view", recording_directory)
    assert code == 2 and "no graphics adapter" in said and "--save" in said
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    code, _, said = potvla_json("view", recording_directory)
    assert code == 2 and "no display" in said


def test_each_named_camera_has_its_own_entities(potvla_json, frames, tmp_path):
    writer = RecordingWriter(tmp_path / "run")
    for camera_id in (None, "wrist", "a/b c"):
        writer.add(replace(frames[0], camera_id=camera_id))
    assert potvla_json("view", writer.folder, "--save", tmp_path / "run.rrd")[0] == 0
    images = {entity for entity, column in logged(tmp_path / "run.rrd") if column == "blob"}
    assert images == {f"/world/base/camera{suffix}/image" for suffix in ("", "_wrist", r"_a\/b\ c")}
