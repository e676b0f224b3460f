"""``--out`` keeps what is not its own, and a recording outlasts a kill or a full disk."""

import itertools
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pytest
from scene_renderer import SceneRenderer, ball
from test_image_directories import write_images

from potvla import PotvlaError, RecordingWriter, read_recording
from potvla.files import atomic_create, lock_directory, open_output_directory, register_inputs
from potvla.report.output_directory import REPORT, TASK, open_recording_directory

resource = pytest.importorskip("resource")
output_safety = pytest.importorskip("output_safety")


@pytest.fixture(scope="module")
def shot():
    return SceneRenderer(noise=0).render_frame(ball(0.5, 0.15))


def record(path, shot, count=2, live=False, error=None):
    with suppress(EOFError), open_recording_directory(path, TASK, live=live) as output:
        writer = RecordingWriter(output.staging_path)
        for t in range(count):
            writer.add(replace(shot, t=t))
        output.write_file(TASK, f"{count} frames")
        if error:
            raise error


def write_report(path, text):
    with open_output_directory(path, REPORT) as output:
        output.write_file(REPORT, text)


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("live", [True, False])
def test_own_recording_and_report_are_overwritten(tmp_path, shot, live):
    record(tmp_path, shot, 3, live)
    write_report(tmp_path, "of the old recording")
    (tmp_path / "frames/.DS_Store").touch()
    (tmp_path / "notes.txt").touch()
    record(tmp_path, shot, 1, live)
    assert len(read_recording(tmp_path)) == 1 and len(list(tmp_path.glob("frames/0*"))) == 3
    assert {path.name for path in tmp_path.iterdir()} == {".potvla.json", "frames", "notes.txt", "recording.json", TASK}
    assert not read_recording(tmp_path).warnings


def test_failed_command_changes_nothing(tmp_path, shot):
    record(tmp_path, shot, 3)
    before = contents(tmp_path)
    record(tmp_path, shot, 1, error=EOFError)
    record(tmp_path, shot, 0, live=True, error=EOFError)
    record(tmp_path / "new", shot, 0, live=True, error=EOFError)
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()


def test_failed_live_run_is_kept_beside_finished_output(tmp_path, shot):
    record(tmp_path, shot, 3)
    record(tmp_path, shot, 1, live=True, error=EOFError)
    finished, unfinished = read_recording(tmp_path), read_recording(tmp_path / "unfinished-1")
    assert (len(finished), finished.warnings) == (3, ()) and len(unfinished) == 1 and unfinished.warnings


@pytest.mark.parametrize("live", [True, False])
def test_unfinished_recording_is_flagged_and_never_deleted(tmp_path, shot, potvla_json, live):
    record(tmp_path, shot, 3, live=True, error=EOFError)
    assert "unfinished" in potvla_json("verify", "two-balls-to-basket", tmp_path)[1]["warnings"][0]
    (tmp_path / TASK).write_text("edited")
    record(tmp_path, shot, 1, live)
    (archive,) = tmp_path.glob("unfinished-*")
    assert len(list(read_recording(archive))) == 3 and read_recording(archive).warnings
    assert (archive / TASK).read_text() == "edited" and not read_recording(tmp_path).warnings


@pytest.mark.parametrize("live", [True, False])
def test_crash_at_every_rename_leaves_old_or_new_output(tmp_path, shot, monkeypatch, live):
    """A copy of the directory before each rename and deletion is the state that a kill at that point leaves."""
    directory, numbers = tmp_path / "out", itertools.count()
    record(directory, shot, 3)

    def copy_before(function):
        def wrapper(*arguments, **options):
            shutil.copytree(directory, tmp_path / f"crash-{next(numbers)}")
            return function(*arguments, **options)

        return wrapper

    with monkeypatch.context() as patch:
        for owner, name in ((Path, "rename"), (Path, "replace"), (Path, "unlink"), (shutil, "rmtree")):
            patch.setattr(owner, name, copy_before(getattr(owner, name)))
        record(directory, shot, 1, live)
    frame_counts = set()
    for state in tmp_path.glob("crash-*"):
        frames = list(read_recording(state))
        assert (state / TASK).read_text() == f"{len(frames)} frames" and not read_recording(state).warnings
        assert len(list(state.glob("frames/*"))) == 3 * len(frames)
        frame_counts.add(len(frames))
        record(state, shot, 2)
    assert frame_counts == {1, 3}


def test_edit_during_command_is_preserved(tmp_path):
    write_report(tmp_path, "old")
    with pytest.raises(PotvlaError, match="changed since"), open_output_directory(tmp_path, REPORT) as output:
        output.write_file(REPORT, "new")
        (tmp_path / REPORT).write_text("mine")
    assert (tmp_path / REPORT).read_text() == "mine"


@pytest.mark.parametrize(
    "words",
    [
        ("run", "chip-box-to-basket"),
        ("demo",),
        ("verify", "chip-box-to-basket", "builtin:example"),
        ("bench", "chip-box-to-basket", "--trials", 1),
        ("collect", "chip-box-to-basket", "--episodes", 1),
        ("collect", "chip-box-to-basket", "--episodes", 1, "--format", "lerobot"),
    ],
    ids=lambda words: words[0],
)
def test_locked_directory_is_refused(potvla_json, tmp_path, words):
    with lock_directory(tmp_path):
        code, answer, _ = potvla_json(*words, "--out", tmp_path)
    assert code == 2 and "locked" in answer["error"] and not contents(tmp_path)


def test_import_survives_kills_a_full_disk_and_a_second_process(tmp_path):
    images = write_images(tmp_path / "images")
    scenario = output_safety.Scenario(("import", images), ("import", images, "--fps", 5, "--table-height", 0.8))
    assert not any(output_safety.count_losses(scenario, tmp_path, kill_count=2).values())


def test_new_file_has_one_writer(tmp_path):
    with (
        atomic_create(tmp_path / "a", ""),
        pytest.raises(PotvlaError, match="locked"),
        atomic_create(tmp_path / "a", ""),
    ):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_existing_entry_requires_the_same_inputs(tmp_path):
    for digest in ("first", "second"):
        register_inputs(tmp_path, {"episode": digest}, "weights")
    (tmp_path / "episode").touch()
    register_inputs(tmp_path, {"episode": "second", "another": "third"}, "weights")
    with pytest.raises(PotvlaError, match="episode: it was made with different weights"):
        register_inputs(tmp_path, {"episode": "first"}, "weights")


@pytest.mark.parametrize(
    "name", ["recording.json", "frames/000001_mask_0.png", "frames/000001_mask_7.png", "frames/notes.txt"]
)
def test_edited_recording_is_preserved(tmp_path, shot, name):
    record(tmp_path, shot)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(PotvlaError, match="did not write"):
        record(tmp_path, shot)
    assert contents(tmp_path) == before


def test_foreign_report_is_preserved(tmp_path, shot):
    (tmp_path / REPORT).write_text("mine")
    with pytest.raises(PotvlaError, match="did not write"):
        record(tmp_path, shot)
        write_report(tmp_path, "ours")
    assert (tmp_path / REPORT).read_text() == "mine"


@contextmanager
def files_of_at_most(size):
    """The system then cuts a write short and refuses the next, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("full_at", ["an image", "the index"])
def test_writer_recovers_from_full_disk(tmp_path, shot, full_at):
    writer, shot = RecordingWriter(tmp_path), replace(shot, fault="long " * 10_000)
    writer.add(shot)
    room = 100 if full_at == "an image" else (tmp_path / "recording.json").stat().st_size + 100
    with pytest.raises(OSError) as caught, files_of_at_most(room):
        writer.add(replace(shot, t=1))
    assert caught.value.filename == str(tmp_path) and [frame.t for frame in read_recording(tmp_path)] == [0]
    writer.add(replace(shot, t=2, fault=None))
    assert [frame.t for frame in read_recording(tmp_path)] == [0, 2]


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("npz", "chip-box-to-basket-0000000.npz"),
        ("lerobot", "README"),
        ("lerobot", "meta/info.json"),
        ("lerobot", "data/chunk-000/file-000.parquet"),
    ],
)
def test_collect_preserves_user_file(potvla_json, tmp_path, form, name):
    (mine := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    mine.write_text("mine")
    code, _, _ = potvla_json("collect", "chip-box-to-basket", "--episodes", 1, "--format", form, "--out", tmp_path)
    assert code == 2 and contents(tmp_path) == {mine: b"mine"}


def test_workers_exit_with_killed_parent():
    script = """if True:
        import time, potvla.workers
        for _ in potvla.workers.run_all(time.sleep, [0, 60]):
            print(flush=True)
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.kill()
        assert process.communicate(timeout=30)[0] == b""  # The pipe closes with the last process that has it.


def test_killed_writer_keeps_complete_frames(tmp_path):
    script = """if True:
        import dataclasses, itertools, sys, potvla, scene_renderer
        frame = scene_renderer.SceneRenderer().render_frame(scene_renderer.ball(0.5, 0.15))
        writer = potvla.RecordingWriter(sys.argv[1])
        for t in itertools.count():
            writer.add(dataclasses.replace(frame, t=t))
            print(t, flush=True)
    """
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE) as process:
        told = [process.stdout.readline() for _ in range(20)]
        process.kill()
        told += process.stdout.readlines()
    times = [frame.t for frame in read_recording(tmp_path)]
    assert process.returncode == -signal.SIGKILL and times[: len(told)] == list(map(int, told))
