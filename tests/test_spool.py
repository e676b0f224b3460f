"""A recorded episode outlasts a kill or a full disk, and adding it to a data set costs the user nothing."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scene_renderer import CAMERA, SceneRenderer, ball, make_tracking_monitor
from test_overwrite_safety import contents, files_of_at_most

from potvla import Hand, PotvlaError
from potvla.action import JOINTS, Command
from potvla.data import annotate, spool
from potvla.data.dataset import Dataset
from potvla.data.masks import MaskCache, get_mask_path
from potvla.data.observations import CalibratedDataset, T
from potvla.data.writer import DatasetWriter, make_row
from potvla.files import lock_directory
from potvla.plan.file import plan_text

HANDS = {side: Hand(np.eye(4), False) for side in ("left", "right")}
SHOT = replace(SceneRenderer().render_frame(ball(0.5, 0.15), hands=HANDS), joints=np.zeros(len(JOINTS)))
ROW = make_row(SHOT, Command(SHOT.joints, np.zeros(3), 0.75))


def keep(root, times, task="Look.", camera=CAMERA):
    spool.spool_episode(DatasetWriter(root, 5), task, camera, (ROW | {T: float(t)} for t in times))


def stored(root):
    source = CalibratedDataset(root)
    return [
        [observation.t for observation in source.iter_observations(episode)]
        for episode in source.dataset.list_episodes()
    ]


def test_annotate_commits_spool_after_kill(tmp_path, potvla_json, monkeypatch):
    script = """if True:
        import itertools, pathlib, sys, potvla.files, test_spool
        def times():
            for t in itertools.count():
                yield t
                print(t, flush=True)
                if t == 40:
                    sys.stdin.readline()
        with potvla.files.lock_directory(root := pathlib.Path(sys.argv[1])):
            test_spool.keep(root, times())
    """
    monkeypatch.setattr(annotate, "run_all", map)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    root, task, masks = tmp_path / "demos", tmp_path / "task.yaml", MaskCache()
    task.write_text(plan_text(make_tracking_monitor(ball="ball").plan))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", script, root], cwd=Path(__file__).parent, **pipes) as process:
        try:
            told = [process.stdout.readline() for _ in range(41)]
            assert "locked by another potvla" in potvla_json("annotate", root, task)[1]["error"]
            process.stdin.write(b"\n")
            told.append(process.stdout.readline())
        finally:
            process.kill()
        told += process.stdout.readlines()
    masks.add_detections(0, ["ball"], SHOT.detections)
    masks.save_table(get_mask_path(root, 0))
    code, answer, said = potvla_json("annotate", root, task)
    # The episode repeats one image, which is no evidence, so it does not end as done.
    assert (process.returncode, code) == (-signal.SIGKILL, 1) and "interrupted episode is added" in said
    assert stored(root)[0][: len(told)] == list(range(len(told))) and answer["episodes"][0]["frames"] >= len(told)
    assert not (root / spool.SPOOL).exists()


def test_spool_survives_full_disk(tmp_path):
    keep(tmp_path, range(3))
    three = (tmp_path / spool.SPOOL).stat().st_size
    spool.commit_spool(tmp_path)
    with pytest.raises(PotvlaError, match="Complete frames stay"), files_of_at_most(three + 1000):
        keep(tmp_path, range(10, 20))
    with pytest.raises(PotvlaError, match="Complete frames stay"), files_of_at_most(1000):
        spool.commit_spool(tmp_path)
    assert stored(tmp_path) == [[0, 1, 2]]
    assert spool.commit_spool(tmp_path) == 3 and stored(tmp_path) == [[0, 1, 2], [10, 11, 12]]


@pytest.mark.parametrize("unwritten", [(), ("info.json",), ("info.json", "stats.json", "tasks.parquet", "episodes")])
def test_spool_commit_is_idempotent(tmp_path, unwritten):
    keep(tmp_path, [0])
    spool.commit_spool(tmp_path)
    keep(tmp_path, [1, 2], "Wave.")
    before = contents(tmp_path)
    spool.commit_spool(tmp_path)
    after = contents(tmp_path)
    for path in (path for path in before if {spool.SPOOL, *unwritten} & {*path.relative_to(tmp_path).parts}):
        path.write_bytes(before[path])
    (tmp_path / "data/chunk-000/.file-001.parquet.1.partial").touch()
    spool.commit_spool(tmp_path)
    assert contents(tmp_path) == after and stored(tmp_path) == [[0], [1, 2]]


@pytest.fixture
def root(tmp_path):
    keep(tmp_path, [0])
    spool.commit_spool(tmp_path)
    return tmp_path


def edit(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def test_metadata_edits_are_preserved(root):
    edit(root / "meta/info.json", robot_type="mine")
    edit(root / "meta/stats.json", mine={"mean": [1]})
    pq.write_table(pa.table({"task_index": [0], "task": ["Look closely."]}), root / "meta/tasks.parquet")
    keep(root, [1], "Wave.")
    spool.commit_spool(root)
    info, stats = (json.loads((root / f"meta/{name}.json").read_text()) for name in ("info", "stats"))
    assert (info["robot_type"], info["total_frames"]) == ("mine", 2)
    assert (stats["mine"], stats["action"]["count"]) == ({"mean": [1]}, [2])
    assert pq.read_table(root / "meta/tasks.parquet")["task"].to_pylist() == ["Look closely.", "Wave."]
    assert Dataset(root).list_episodes()[1].read_columns("task_index")["task_index"] == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda root: edit(root / "meta/info.json", total_episodes=2), "all of its episodes"),
        (lambda root: edit(root / "meta/info.json", fps=30), "30 frames per second"),
        (lambda root: edit(root / "meta/potvla.json", color="mine"), "more than potvla wrote"),
        (lambda root: pq.write_table(pa.table({"mine": [1]}), root / "data/chunk-000/file-001.parquet"), "file-001"),
        (lambda root: (root / spool.SPOOL).write_text("mine"), spool.SPOOL),
    ],
)
def test_foreign_dataset_is_rejected_before_spooling(root, change, cause):
    change(root)
    before = contents(root)
    with pytest.raises(PotvlaError, match=cause), lock_directory(root):
        spool.commit_spool(root)
        keep(root, [1])
    assert contents(root) == before


def test_dataset_with_poses_needs_no_mujoco(root):
    script = """if True:
        import pathlib, sys, potvla.cli.annotate
        source = potvla.cli.annotate.CalibratedDataset(pathlib.Path(sys.argv[1]))
        print(*next(source.iter_observations(source.dataset.list_episodes()[0])).hands, "mujoco" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script, root], text=True) == "left right False\n"
