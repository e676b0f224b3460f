"""`potvla bench`: the same rows however it is run, and no trial lost."""

import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

from potvla.bench import job
from potvla.bench.names import TASKS
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.workers import run_all

BOX = "chip-box-to-basket"


@pytest.fixture
def bench(potvla_json, tmp_path):
    def call(*words):
        code, answer, shown = potvla_json("bench", *words, "--out", tmp_path)
        assert code == 0, shown
        rows = [{k: v for k, v in row.items() if k not in ("wall_seconds", "core_seconds")} for row in answer["rows"]]
        return rows, shown

    return call


def test_row_aggregates_its_seeds(bench):
    (both,), (first,), (second,) = (bench(BOX, "--seed", s, "--trials", n)[0] for s, n in ((7, 2), (7, 1), (8, 1)))
    assert (both["variant"], both["shift"], both["trials"], both["successes"]) == ("full", None, 2, 2)
    assert both["sim_seconds"] == pytest.approx(first["sim_seconds"] + second["sim_seconds"])
    assert both["interval"] == pytest.approx([2 / (2 + 1.96**2), 1.0], abs=1e-3)


def test_shipped_policy_completes_every_task(bench):
    rows, _ = bench("all", "--trials", 2, "--seed", 500)
    assert [row["task"] for row in rows] == list(TASKS) and min(row["successes"] for row in rows) >= 1
    assert sum(row["successes"] for row in rows) >= 23 and sum(row["false_done"] for row in rows) == 0


def test_replay_command_reproduces_failure(bench, potvla_json, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (row,), _ = bench("two-balls-to-basket", "--variant", "direct", "--shift", "layout", "--trials", 2)
    failure = row["failures"][0]
    assert row["false_done"] == 2 - row["successes"] == row["causes"]["said done"]
    assert failure["replay"] in (tmp_path / "bench.html").read_text()
    _, answer, _ = potvla_json(*shlex.split(failure["replay"])[1:])
    assert (answer["status"], answer["success"]) == ("done", False)


def test_benchmark_resumes_after_kill(bench, tmp_path):
    words = [BOX, "--trials", "6"]
    command = [sys.executable, "-m", "potvla.cli.main", "bench", *words, "--out", tmp_path]
    with subprocess.Popen(command, start_new_session=True) as process:
        while process.poll() is None and not any(file.stat().st_size for file in tmp_path.glob(".unfinished*.jsonl")):
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    resumed, shown = bench(*words)
    assert "Going on after" in shown and not list(tmp_path.glob(".unfinished*"))
    assert resumed == bench(*words)[0]


def test_trial_exception_counts_as_failure(monkeypatch):
    monkeypatch.setattr(Trial, "run", lambda *_: 1 / 0)
    result = job.run_trial(job.TrialJob(TrialConfig(find_plan(BOX), BOX, 0), "full", None))
    assert (result.success, result.reported_done, result.cause) == (False, False, "crash")


def square_or_die(number):
    return number**2 if number != 2 else os._exit(1)


def test_worker_crash_affects_only_its_job():
    assert list(run_all(square_or_die, range(5), lambda _: "died")) == [0, 1, "died", 9, 16]


def test_ray_results_match_local_results(bench, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray on loopback, on any system.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PATH", os.defpath, prepend=os.pathsep)  # Ray starts its workers through bash.
    clusters = pytest.importorskip("ray.cluster_utils")
    head = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster = clusters.Cluster(initialize_head=True, head_node_args=head)
    try:
        assert bench(BOX, "--trials", 3, "--ray", cluster.address)[0] == bench(BOX, "--trials", 3)[0]
    finally:
        cluster.shutdown()
