"""Runs docs/lerobot.md with LeRobot's own commands, scaled down, on the simulated arm."""

import contextlib
import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

pytest.importorskip("lerobot", reason="needs the train extra")

import numpy as np
import torch
from lerobot.cameras import make_cameras_from_configs
from lerobot.cameras.realsense import camera_realsense
from lerobot.datasets import LeRobotDataset, load_scores
from lerobot.inference.sync import SyncInferenceEngine
from lerobot.rewards.scoring import load_signal_descriptors
from lerobot_commands import run_lerobot
from lerobot_guide import get_guide_command, write_guide_files
from tiny_groot import save_tiny_groot

from potvla import PotvlaError
from potvla.cli.main import main
from potvla.data.dataset import Dataset
from potvla.groot.inference import GrootInferencePolicy
from potvla.groot.modeling_potvla import PotvlaPolicy
from potvla.plugins.camera import AlignedRealSenseCameraConfig
from potvla.plugins.sim_env import ArmEnv
from potvla.plugins.sim_expert import compute_expert_action
from potvla.tokens import COLUMNS

CHECKPOINT = "runs/arm/checkpoints/last/pretrained_model"
TRAIN_OPTIONS = "--steps=2 --batch_size=2 --num_workers=0 --policy.device=cpu"
PICK, PLACE = "pick red cube", "place red cube, destination blue tray"


@pytest.fixture(scope="module", autouse=True)
def directory(tmp_path_factory):
    with contextlib.chdir(directory := tmp_path_factory.mktemp("guide")):
        write_guide_files(directory)
        base = save_tiny_groot(directory)
        # Without streaming, each video is encoded by a new process, which imports torch.
        options = "--dataset.num_episodes=1 --dataset.streaming_encoding=true --dataset.encoder_queue_maxsize=500"
        run_lerobot(get_guide_command("lerobot-record", options))
        assert [main(get_guide_command(f"potvla {name}")[1:]) for name in ("verify", "annotate")] == [0, 0]
        options = f"{TRAIN_OPTIONS} --policy.base_model_path={base} --policy.use_bf16=false"
        run_lerobot(get_guide_command("lerobot-train", options))
        yield directory


@pytest.fixture(scope="module")
def act_checkpoint():
    """A policy without tokens, which reads no depth."""
    features = {"observation.state": {"type": "STATE", "shape": [6]}}
    features["observation.images.wrist"] = {"type": "VISUAL", "shape": [3, 120, 160]}
    run_lerobot(
        f"lerobot-train {TRAIN_OPTIONS} --dataset.repo_id=local/demos --dataset.root=demos --trackio.enable=false "
        "--policy.type=act --policy.pretrained_backbone_weights=null --policy.dim_model=32 --policy.dim_feedforward=32 "
        f"--policy.push_to_hub=false --policy.input_features='{json.dumps(features)}' --output_dir=runs/act"
    )
    return "runs/act/checkpoints/last/pretrained_model"


@pytest.fixture
def policy_tokens(monkeypatch):
    """The (B, slots, features) tokens that the policy receives for each chunk."""
    received, get_objects = [], PotvlaPolicy._get_objects

    def record_objects(policy, batch):
        received.append((objects := get_objects(policy, batch))["object_x_t_obj"].numpy())
        return objects

    monkeypatch.setattr(PotvlaPolicy, "_get_objects", record_objects)
    return received


def read_result(output_directory):
    (episode,) = json.loads(next(Path(output_directory).glob("*/results.json")).read_text())["episodes"]
    return episode


def test_lerobot_reads_scores_and_subtasks():
    dataset = LeRobotDataset("local/demos", "demos")
    scores = load_scores(dataset, "potvla")
    assert not scores[0]["success"] and scores[len(dataset) - 1]["success"]
    assert load_signal_descriptors(dataset, "potvla")["subtask"].labels == (PICK, PLACE)
    assert [row["content"] for row in dataset[0]["language_persistent"]] == [PICK, PLACE]


def test_untrained_token_policy_is_rolled_out_and_labelled_as_not_done(policy_tokens):
    run_lerobot(
        get_guide_command(
            "lerobot-rollout", "--dataset.num_episodes=1 --dataset.episode_time_s=1 --dataset.video=false"
        )
    )
    assert policy_tokens[0][0, 0, COLUMNS["centroid"]] == pytest.approx(
        ArmEnv.latest.world.data.body("cube").xpos, abs=0.01
    )
    labels = Dataset(Path("rollouts")).list_episodes()[0].read_columns("next.success")["next.success"]
    assert labels.shape == (10, 1) and not labels.any() and read_result("runs/rollouts")["status"] != "done"


def test_stock_rollout_computes_tokens(policy_tokens):
    run_lerobot(f"lerobot-rollout --policy.path={CHECKPOINT} --robot.type=potvla_arm --fps=10 --duration=1e-3")
    assert policy_tokens[0][0, 0, COLUMNS["centroid"]] == pytest.approx(
        ArmEnv.latest.world.data.body("cube").xpos, abs=0.01
    )


def test_eval_computes_tokens_for_each_environment(policy_tokens):
    run_lerobot(get_guide_command("lerobot-eval", "--eval.n_episodes=2 --env.episode_length=5"))
    first, second = policy_tokens[0][:, 0, COLUMNS["centroid"]]
    assert (
        second == pytest.approx(ArmEnv.latest.world.data.body("cube").xpos, abs=0.01)
        and np.linalg.norm(first - second) > 0.01
    )


def test_serve_offers_both_cameras_and_the_arm_joints():
    layout = GrootInferencePolicy(Path(CHECKPOINT)).layout
    assert layout.cameras == ["front", "wrist"] and layout.action["joints"][-1] == "gripper.pos"


@pytest.mark.parametrize(("status", "retry_count"), [("done", 1), ("failed", 0)])
def test_staged_drop_is_retried_and_labelled(act_checkpoint, monkeypatch, status, retry_count):
    """Two steps of training cannot learn the task, so the expert's action replaces each one that ACT computes."""
    ticks, get_action = [], SyncInferenceEngine.get_action

    def get_expert_action(engine, frame):
        ticks.append((engine.task, engine._policy.count_queued_actions()))
        get_action(engine, frame)
        return torch.from_numpy(compute_expert_action(ArmEnv.latest.world, 0.1))

    monkeypatch.setattr(SyncInferenceEngine, "get_action", get_expert_action)
    Path("limited.yaml").write_text(Path("task.yaml").read_text().replace("10}", f"10, retries: {retry_count}}}"))
    options = (
        f"--policy.path={act_checkpoint} --task= --dataset.num_episodes=1 "
        f"--dataset.root={status} --dataset.video=false --strategy.output_directory=runs/{status} "
        "--strategy.task_file=limited.yaml --strategy.calibration=calibration.json --strategy.segmenter=color"
    )
    run_lerobot(get_guide_command("lerobot-rollout", options))
    result, is_success = read_result(f"runs/{status}"), ArmEnv.latest.world.is_cube_in_tray()
    assert (result["status"], result["retry_count"], is_success) == (status, retry_count, status == "done")
    assert ArmEnv.latest.has_dropped
    assert [task for task, queued_count in ticks if not queued_count].count(PICK) == 1 + retry_count
    labels = Dataset(Path(status)).list_episodes()[0].read_columns("next.success")["next.success"]
    assert labels[-1] == labels.any() == is_success
    assert (
        main(["verify", "task.yaml", status, "--calibration=calibration.json", "--segmenter=color"]) == 1 - is_success
    )


def test_realsense_camera_aligns_depth_and_saves_intrinsics(tmp_path, monkeypatch):
    sdk, path = MagicMock(), tmp_path / "calibration.json"
    monkeypatch.setattr(camera_realsense, "rs", sdk)
    monkeypatch.setattr(camera_realsense, "require_package", lambda *_, **__: None)
    pipeline, aligned = sdk.pipeline(), sdk.align().process()
    intrinsics = SimpleNamespace(width=8, height=6, fx=9.0, fy=9.5, ppx=3.5, ppy=2.5)
    pipeline.start().get_stream().as_video_stream_profile().get_intrinsics.return_value = intrinsics
    pipeline.start().get_device().first_depth_sensor().get_depth_scale.return_value = float(np.float32(0.0001))
    pipeline.try_wait_for_frames.return_value = True, "unaligned frames"
    aligned.get_color_frame().get_data.return_value = np.zeros((6, 8, 3), np.uint8)
    aligned.get_depth_frame().get_data.return_value = np.full((6, 8), 7, np.uint16)
    path.write_text('{"arm": "so101"}')
    config = AlignedRealSenseCameraConfig("123", width=8, height=6, fps=30, calibration=str(path))
    camera = make_cameras_from_configs({"front": config})["front"]
    camera.connect(warmup=False)
    assert (camera.async_read_depth(10_000) == 7).all()
    camera.disconnect()
    sdk.align.assert_called_with(sdk.stream.color)
    expected = {"width": 8, "height": 6, "fx": 9.0, "fy": 9.5, "cx": 3.5, "cy": 2.5, "depth_scale": 0.0001}
    assert json.loads(path.read_text()) == {"arm": "so101", "camera": expected}
    intrinsics.fx = 12.0
    with pytest.raises(PotvlaError, match="its camera differs"):
        camera.connect(warmup=False)
