"""Data and checkpoints that the released commit 6587426 wrote still open."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from potvla import load_plan, read_recording
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.data.observations import CalibratedDataset
from potvla.data.sidecar import read_sidecars
from potvla.learning.dataset import read_demonstrations
from potvla.policies.onnx_policy import OnnxPolicy

COMMIT = "6587426"


@pytest.fixture
def released(data):
    return data / "released" / COMMIT


def test_released_run_opens_and_verifies(released, potvla_json):
    run = released / "run"
    assert load_plan(run / "task.yaml").subtasks
    code, result, _ = potvla_json("verify", run / "task.yaml", run)
    assert (code, result["status"], len(result["frames"])) == (0, "done", len(read_recording(run)))


def test_released_dataset_and_sidecar_open(released):
    source = CalibratedDataset(released / "dataset")
    (episode,) = source.dataset.list_episodes()
    assert sum(observation.depth.any() for observation in source.iter_observations(episode)) == episode.length
    tokens = read_sidecars(released / "dataset-tokens", source.dataset)[episode.index]
    assert tokens["object_x_t_obj"].shape == (episode.length, 8, 33) and tokens["object_token_mask"].any()


def test_released_demonstrations_open(released):
    demonstrations = read_demonstrations([released / "demonstrations"])
    assert demonstrations.episodes == 1 and demonstrations.arrays["action"].shape[1:] == (4, 21)
    assert np.isfinite(demonstrations.arrays["object_x_t_obj"]).all() and "pick" in demonstrations.vocabulary


@pytest.mark.parametrize(("subdirectory", "uses_tokens"), [("", True), ("direct/", False)])
def test_released_checkpoint_opens_and_drives_the_robot(tmp_path, subdirectory, uses_tokens):
    for name in ("checkpoint.json", "policy.onnx"):
        command = ["git", "show", f"{COMMIT}:src/potvla/policies/shipped/{subdirectory}{name}"]
        process = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True)
        if process.returncode:
            pytest.skip(f"this clone lacks the commit {COMMIT}")
        (tmp_path / name).write_bytes(process.stdout)
    policy, task = OnnxPolicy(tmp_path), "chip-box-to-basket"
    assert policy.info.uses_tokens == uses_tokens
    trial = Trial(TrialConfig(find_plan(task), task, 0))
    initial_joints = trial.world.joints.copy()
    result, success = trial.run(policy)
    assert result.reason != "safety_stop" and np.abs(trial.world.joints - initial_joints).max() > 0.1
    assert success or not uses_tokens
