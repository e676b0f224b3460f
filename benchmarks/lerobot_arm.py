"""Runs docs/lerobot.md with a small GR00T that is trained from scratch, and scores its rollouts by the simulator.

Usage: python benchmarks/lerobot_arm.py DIRECTORY. Finished stages in DIRECTORY are kept. It needs the train extra.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from lerobot.datasets import LeRobotDataset
from lerobot.policies.groot.groot_n1_7 import GR00TN17
from lerobot_commands import run_lerobot
from lerobot_guide import get_guide_command, write_guide_files
from random_models import make_groot_config

from potvla.cli.main import main
from potvla.plugins.episode_control import EpisodeController
from potvla.plugins.sim_env import ArmEnv

DEMONSTRATION_COUNT, STEP_COUNT, TRIAL_COUNT, WIDTH = 60, 3000, 20, 96
_items: dict[int, dict[str, Any]] = {}


def save_small_groot(directory: Path) -> None:
    """Save a base model with random weights: a 4-layer action head, and a minimal backbone on 32 x 32 images."""
    config = make_groot_config(directory / "backbone", tiny=True, tiny_depth=1)
    config.update({"hidden_size": WIDTH, "input_embedding_dim": WIDTH, "max_action_dim": 6, "max_state_dim": 6})
    config.update({"max_num_embodiments": 11})
    config.diffusion_model_cfg |= {"num_attention_heads": 3, "attention_head_dim": WIDTH // 3, "output_dim": WIDTH}
    torch.manual_seed(0)
    GR00TN17(config, load_backbone_weights=False).save_pretrained(directory / "base")
    geometry = {"image_target_size": [32, 32], "image_crop_size": [32, 32]}
    (directory / "base/processor_config.json").write_text(json.dumps({"processor_kwargs": geometry}))


def get_cached_items(dataset: LeRobotDataset, indices: list[int]) -> list[dict[str, Any]]:
    """Decoding the images would take longer than the training step."""
    for index in set(indices) - _items.keys():
        _items[index] = {key: value for key, value in dataset[index].items() if "depth" not in key}
    return [_items[index] for index in indices]


def train_policy(directory: Path) -> None:
    if not (directory / "demos-tokens").exists():
        options = f"--dataset.num_episodes={DEMONSTRATION_COUNT} --dataset.video=false --robot.drop_probability=0.4"
        run_lerobot(get_guide_command("lerobot-record", options))
        main(get_guide_command("potvla annotate")[1:])
    if not (directory / "runs/arm").exists():
        save_small_groot(directory)
        options = f"--policy.base_model_path={directory / 'base'} --steps={STEP_COUNT} --policy.max_steps={STEP_COUNT}"
        options += " --policy.device=cpu --policy.use_bf16=false --policy.optimizer_lr=2e-3 --num_workers=0"
        options += " --policy.max_action_dim=6 --policy.max_state_dim=6"
        with patch.object(LeRobotDataset, "__getitems__", get_cached_items):
            run_lerobot(get_guide_command("lerobot-train", options))


def measure_rollouts(name: str, options: str) -> None:
    truths, stop = [], EpisodeController.stop

    def record_truth(controller: Any) -> None:
        assert ArmEnv.latest
        truths.append((ArmEnv.latest.world.is_cube_in_tray(), ArmEnv.latest.has_dropped))
        stop(controller)

    shutil.rmtree(directory := Path("trials", name), ignore_errors=True)
    options += f" --dataset.num_episodes={TRIAL_COUNT} --dataset.video=false --dataset.root={directory}/data"
    with patch.object(EpisodeController, "stop", record_truth):
        run_lerobot(get_guide_command("lerobot-rollout", f"{options} --strategy.output_directory={directory}"))
    episodes = json.loads(next(directory.glob("*/results.json")).read_text())["episodes"]
    rows = [
        {
            "successes": success,
            "false done": episode["status"] == "done" and not success,
            "missed done": episode["status"] != "done" and success,
            "staged drops": has_drop,
            "drops retried": has_drop and episode["retry_count"] > 0,
        }
        for episode, (success, has_drop) in zip(episodes, truths, strict=True)
    ]
    print(f"Result, {name}, {len(rows)} trials:", ", ".join(f"{sum(r[key] for r in rows)} {key}" for key in rows[0]))


if __name__ == "__main__":
    (root := Path(sys.argv[1]).resolve()).mkdir(parents=True, exist_ok=True)
    os.chdir(root)
    write_guide_files(root)
    train_policy(root)
    measure_rollouts("undisturbed", "--robot.drop_probability=0")
    measure_rollouts("dropped", "--robot.drop_probability=1")
