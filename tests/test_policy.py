"""The shipped checkpoint and the demonstrations that train it. Nothing here needs torch."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from potvla import PotvlaError
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.learning.dataset import read_demonstrations
from potvla.policies.checkpoint import SHIPPED
from potvla.policies.onnx_policy import OnnxPolicy
from potvla.robots.g1.model import waypoints
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.runtime.protocols import PolicyRequest
from potvla.tokens import COLUMNS


@pytest.fixture(scope="module")
def asked():
    task = "two-balls-to-basket"
    trial = Trial(TrialConfig(find_plan(task), task, 1))
    observation, monitor = trial.robot.observe(), trial.monitor
    monitor.update(observation)
    return PolicyRequest(
        observation,
        trial.robot.posture(),
        monitor.plan,
        monitor.subtask,
        monitor.tokens(),
        monitor.snapshot,
        G1Embodiment(),
    )


def with_features(request, features):
    return replace(request, tokens=request.tokens | {"x_t_obj": features})


def test_base_drives_towards_token_target(asked):
    sideways = []
    for y in (-0.25, 0.2):
        features = asked.tokens["x_t_obj"].copy()
        shift = y - features[0, COLUMNS["centroid"]][1]
        for name in ("centroid", "left_hand_offset", "right_hand_offset"):
            features[0, COLUMNS[name].start + 1] += shift
        sideways.append(
            OnnxPolicy().predict_waypoints(with_features(asked, features).policy_input)[0, waypoints.BASE_VELOCITY][1]
        )
    assert sideways[0] < -0.1 and sideways[1] > 0.1


def test_onnx_network_ignores_padded_slots(asked):
    features = asked.tokens["x_t_obj"].copy()
    features[1:] = np.nan
    assert (
        OnnxPolicy().predict_waypoints(with_features(asked, features).policy_input)
        == OnnxPolicy().predict_waypoints(asked.policy_input)
    ).all()


@pytest.mark.parametrize(
    ("change", "cause"), [({"token_schema": 0}, "token_schema"), ({"uses_tokens": False}, "disagree")]
)
def test_incompatible_checkpoint_is_rejected(tmp_path, change, cause):
    directory = shutil.copytree(SHIPPED, tmp_path / "checkpoint")
    (directory / "checkpoint.json").write_text(
        json.dumps(json.loads((directory / "checkpoint.json").read_text()) | change)
    )
    with pytest.raises(PotvlaError, match=cause):
        OnnxPolicy(directory)


def test_collect_resumes_and_tokens_track_scene(potvla_json, tmp_path):
    collect = ("collect", "chip-box-to-basket", "--out", tmp_path, "--episodes")
    potvla_json(*collect, 1)
    (first,) = tmp_path.iterdir()
    written = first.stat().st_mtime_ns
    code, answer, shown = potvla_json(*collect, 2)
    data = read_demonstrations([tmp_path])
    assert (
        (code, answer["samples"], data.episodes) == (0, len(data), 2)
        and first.stat().st_mtime_ns == written
        and "2/2" in shown
    )
    held = data.arrays["object_x_t_obj"][:, 0, COLUMNS["held"]][:, 1] > 0
    offsets = np.linalg.norm(data.arrays["object_x_t_obj"][:, 0, COLUMNS["right_hand_offset"]], axis=1)
    assert held.any() and offsets[held].max() < 0.1 < offsets[0]
    first.write_bytes(first.read_bytes()[:500])
    code, _, message = potvla_json(*collect, 2)
    assert code == 2 and first.name in message and first.stat().st_size == 500
