import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from potvla import PotvlaError
from potvla.bench.task_registry import find_plan
from potvla.bench.teachers.teacher import Teacher
from potvla.cli.main import main
from potvla.data import annotate
from potvla.data.dataset import Dataset
from potvla.data.episode import STATE
from potvla.data.masks import MaskCache, get_mask_path
from potvla.data.observations import OWN_COLUMNS, CalibratedDataset
from potvla.data.sidecar import read_sidecars
from potvla.learning.lerobot_export import make_teacher_trial
from potvla.plan.file import plan_text
from potvla.tokens import COLUMNS, get_model_inputs

TASK = "chip-box-to-basket"


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    root = tmp_path_factory.mktemp("collected") / "demos"
    for count in (1, 3):  # The second run adds to the first's.
        assert main(["collect", TASK, "--format", "lerobot", "--episodes", str(count), "--out", str(root)]) == 0
    return root


@pytest.fixture
def root(collected, tmp_path):
    return shutil.copytree(collected, tmp_path / "demos")


def digest(directory):
    return {
        p.relative_to(directory): hashlib.md5(p.read_bytes()).hexdigest() for p in directory.rglob("*") if p.is_file()
    }


def sidecars(root):
    return read_sidecars(root.with_name("demos-tokens"), Dataset(root))


def rewrite(root, change):
    for path in root.glob("data/*/*.parquet"):
        pq.write_table(change(pq.read_table(path)), path)


def test_offline_tokens_match_live_tokens(potvla_json, root):
    before, trial, live = digest(root), make_teacher_trial(TASK, 1), []
    code, answer, _ = potvla_json("annotate", root, TASK)
    trial.run(Teacher(), lambda *_: live.append(get_model_inputs(trial.monitor.tokens())))
    for key, offline in sidecars(root)[1].items():
        assert (offline == [row[key] for row in live]).all()
    assert code == 0 and digest(root) == before
    assert [episode["status"] for episode in answer["episodes"]] == ["done"] * 3
    assert 0.7 < answer["episodes"][1]["seen"]["target"] < 1 and set(answer["episodes"][1]["seen"]) == {
        "target",
        "destination",
    }


def test_annotation_is_causal(potvla_json, root):
    potvla_json("annotate", root, TASK)
    whole = sidecars(root)[0]["object_x_t_obj"]
    rewrite(root, lambda table: table.slice(0, 12))
    meta = next(root.glob("meta/episodes/*/*"))
    pq.write_table(pa.Table.from_pylist([row | {"length": 12} for row in pq.read_table(meta).to_pylist()]), meta)
    with pytest.raises(PotvlaError, match="other data"):
        sidecars(root)
    potvla_json("annotate", root, TASK)
    assert (sidecars(root)[0]["object_x_t_obj"] == whole[:12]).all()


def test_masks_are_cached_by_query(root, tmp_path):
    true_masks, asked = MaskCache([get_mask_path(root, 0).rename(tmp_path / "masks.parquet")]), []

    class Segmenter:
        def segment(self, observation, prompts):
            asked.append([prompt.query for prompt in prompts])
            return true_masks.get_detections(round(observation.t * 5), [q for q in asked[-1] if q != "table"])

    def run(plan):
        job = annotate.make_jobs(CalibratedDataset(root), plan, tmp_path / "out")[0]
        annotate.segment_episode(job, lambda _: Segmenter())
        return next(annotate.annotate_episodes([job]))

    plan = find_plan(TASK)
    first, calls = run(plan), len(asked)
    assert first.status == "done" and calls == first.frames
    shorter = run(plan.model_copy(update={"subtasks": plan.subtasks[:1]}))
    assert len(asked) == calls and set(shorter.seen) == {"target"}
    run(
        plan.model_copy(
            update={"objects": plan.objects | {"table": plan.objects["box"].model_copy(update={"query": "table"})}}
        )
    )
    assert asked[calls:] == [["table"]] * calls


def test_v2_dataset_poses_from_joint_states(potvla_json, root):
    potvla_json("annotate", root, TASK)
    expected, episodes = sidecars(root), Dataset(root).list_episodes()
    info = json.loads((root / "meta/info.json").read_text())
    for episode in episodes:
        table = pq.read_table(episode.table).drop_columns([name for name in OWN_COLUMNS if "world" not in name])
        pq.write_table(table, root / f"data/chunk-000/episode_{episode.index:06d}.parquet")
    for key in (STATE, "action"):  # As Unitree's tools name them.
        info["features"][key]["names"] = [
            ["k" + name.title().replace("_", "") for name in info["features"][key]["names"]]
        ]
    info |= {
        "codebase_version": "v2.1",
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    (root / "meta/episodes.jsonl").write_text(
        "".join(f'{{"episode_index": {e.index}, "length": {e.length}}}\n' for e in episodes)
    )
    assert len(sidecars(root)) == 3  # They fit the same data in either version.
    shutil.rmtree(root.with_name("demos-tokens"))
    _, answer, _ = potvla_json("annotate", root, TASK)
    assert [episode["status"] for episode in answer["episodes"]] == ["done"] * 3
    found, true = (arrays[0]["object_x_t_obj"][:8, 0, COLUMNS["centroid"]] for arrays in (sidecars(root), expected))
    # A real G1's colour imager is 15 mm left of the simulator's camera, whose poses also carry a calibration error.
    assert 0 < np.abs(found - true - (0, 0.015, 0)).max() < 0.012


def test_annotation_resumes_after_kill(potvla_json, root, tmp_path):
    command = [sys.executable, "-m", "potvla.cli.main", "annotate", root, TASK]
    out = root.with_name("demos-tokens")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        while process.poll() is None and not list(out.glob("*/episode_*.parquet")):
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)
    kept = {out / path.name: path.stat().st_mtime_ns for path in out.rglob("episode_*.parquet")}
    assert len(list(out.glob("*.parquet"))) in (0, 3)
    assert (
        potvla_json("annotate", root, TASK)[0]
        == potvla_json("annotate", root, TASK, "--out", tmp_path / "whole")[0]
        == 0
    )
    assert kept and all(path.stat().st_mtime_ns == written for path, written in kept.items())
    assert digest(tmp_path / "whole").items() <= digest(out).items()


def test_ray_sidecars_match_local_sidecars(potvla_json, root, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray on loopback, on any system.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PATH", os.defpath, prepend=os.pathsep)  # Ray starts its workers through bash.
    head = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster = pytest.importorskip("ray.cluster_utils").Cluster(initialize_head=True, head_node_args=head)
    monkeypatch.chdir(tmp_path)
    try:
        assert potvla_json("annotate", root.name, TASK, "--out", "remote", "--ray", cluster.address)[0] == 0
    finally:
        cluster.shutdown()
    monkeypatch.setattr(annotate, "run_all", map)
    assert potvla_json("annotate", root.name, TASK, "--out", "local")[0] == 0
    assert digest(tmp_path / "remote") == digest(tmp_path / "local")


def test_invalid_input_error_names_cause(potvla_json, root, tmp_path):
    (task := tmp_path / "task.yaml").write_text(plan_text(find_plan(TASK)).replace("chip box", "teapot"))
    for words, cause in (
        ((root, TASK, "--out", root / "tokens"), "outside the data set"),
        ((tmp_path, TASK), "expected a LeRobot data set"),
        ((root, task, "--model", tmp_path), "no masks are cached for 'teapot'"),
    ):
        code, answer, _ = potvla_json("annotate", *words)
        assert code == 2 and cause in answer["error"]
    table = Dataset(root).list_episodes()[2].table
    table.write_bytes(table.read_bytes()[:-100])
    assert table.name in potvla_json("annotate", root, TASK)[1]["error"]


def test_dataset_without_depth_raises_with_advice(potvla_json, data, tmp_path):
    code, answer, _ = potvla_json("annotate", data / "lerobot_g1", TASK, "--out", tmp_path / "out")
    assert code == 2 and "no depth" in answer["error"] and "record 16-bit depth" in answer["error"]
    assert not (tmp_path / "out").exists()
