"""``potvla verify TASK DATASET``."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from potvla.bench.task_registry import find_plan
from potvla.cli import verify_dataset
from potvla.data.dataset import Dataset
from potvla.learning import lerobot_export
from potvla.plan.file import plan_text

TASK = "chip-box-to-basket"


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    """A demonstration, then its first ten frames under another task text."""
    root, run = tmp_path_factory.mktemp("collected") / "demos", lerobot_export._demonstrate((TASK, 0))
    writer = lerobot_export.DatasetWriter(root, 5)
    writer.add_episode(run.instruction, run.camera, run.rows, masks=run.masks)
    writer.add_episode("Look at the chip box.", run.camera, run.rows[:10], masks=run.masks)
    return root


@pytest.fixture
def root(collected, tmp_path, monkeypatch):
    monkeypatch.setattr(verify_dataset, "run_all", map)  # tests/extras uses the process pool.
    return shutil.copytree(collected, tmp_path / "demos")


@pytest.fixture
def task_directory(tmp_path):
    (directory := tmp_path / "tasks").mkdir()
    for index in (0, 1):
        (directory / f"{index}.yaml").write_text(plan_text(find_plan(TASK)))
    return directory


def test_unfinished_episode_is_excluded_and_reported(potvla_json, root, task_directory, tmp_path):
    files_before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    code, result, _ = potvla_json("verify", task_directory, root, "--out", tmp_path / "out")
    assert (code, result["exclude_episodes"]) == (1, [1])
    assert [(e["episode_index"], e["status"]) for e in result["episodes"]] == [(0, "done"), (1, "in_progress")]
    assert 'href="episode_000001.html"' in (tmp_path / "out/report.html").read_text()
    assert sorted(path.name for path in (tmp_path / "out").glob("*.html")) == ["episode_000001.html", "report.html"]
    assert files_before == {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def test_task_files_go_by_task_index(potvla_json, root, task_directory):
    assert "1.yaml for 'Look at the chip box.'" in potvla_json("verify", TASK, root)[1]["error"]
    (task_directory / "1.yaml").unlink()
    assert "task_index 1" in potvla_json("verify", task_directory, root)[1]["error"]
    (task_directory / "1.yaml").write_text(
        "task_id: look\nobjects: {box: {query: chip box}}\nsubtasks: [{name: a, type: check, roles: {target: box}}]"
    )
    code, result, _ = potvla_json("verify", task_directory, root)
    assert (code, result["exclude_episodes"]) == (0, [])


def test_labels_are_added_and_foreign_ones_are_kept(potvla_json, root, task_directory):
    first = Dataset(root).list_episodes()[0]
    before = pq.read_table(first.table)
    for _ in range(2):
        assert potvla_json("verify", task_directory, root, "--write-scores=local/demos", "--write-subtasks")[0] == 1
    after, scores = pq.read_table(first.table), pq.read_table(root / "scores/potvla.parquet").to_pydict()
    assert after.drop_columns("language_persistent").equals(before)
    subtasks = [row["content"] for row in after["language_persistent"][0].as_py()]
    assert subtasks == ["pick chip box", "place chip box, destination basket"]
    assert scores["success"][first.length - 1] and not any(scores["success"][first.length :])
    assert sorted(set(scores["progress"])) == [0, 0.5, 1]
    pq.write_table(pa.table({"mine": [1]}, metadata={"lerobot.scores.info": "{}"}), root / "scores/potvla.parquet")
    assert "did not write" in potvla_json("verify", task_directory, root, "--write-scores=local/demos")[1]["error"]
