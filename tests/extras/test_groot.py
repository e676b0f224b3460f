"""Runs the guide's commands, scaled down, on GR00T's real classes with tiny random weights."""

import re
import shlex
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

pytest.importorskip("lerobot", reason="needs the train extra")

import numpy as np
import torch
from lerobot.configs import DepthEncoderConfig, PreTrainedConfig, RGBEncoderConfig
from lerobot.datasets import LeRobotDataset
from lerobot.policies import make_policy, make_pre_post_processors
from lerobot.policies.groot.configuration_groot import GrootConfig
from tiny_groot import save_tiny_groot

from potvla import PotvlaError
from potvla.data import images
from potvla.data.dataset import Dataset
from potvla.data.sidecar import read_sidecars
from potvla.data.writer import COLOR
from potvla.groot.configuration_potvla import PotvlaConfig
from potvla.tokens import COLUMNS

BIN = Path(sys.executable).parent
GUIDE = Path(__file__).parents[2] / "docs/groot.md"
TINY_OPTIONS = (
    "--policy.device=cpu --policy.use_bf16=false --policy.optimizer_lr=1e-2 --policy.max_steps=160 --num_workers=0"
)
CHUNK_SIZE = 8


def get_guide_command(start, *extra_arguments):
    """Returns the guide's first command with the prefix ``start``, scaled down."""
    text = (
        GUIDE.read_text()
        .replace("\\\n", " ")
        .replace("nvidia/GR00T-N1.7-3B", "./stock")
        .replace("--episodes 200", "--episodes 2")
    )
    text = text.replace("--steps=20000", "--steps=160 --log_freq=10").replace("--batch_size=32", "--batch_size=8")
    program, *arguments = shlex.split(re.search(rf"^{start}.*", text, re.MULTILINE)[0], comments=True)
    return [BIN / program, *arguments, *extra_arguments]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("groot")
    save_tiny_groot(directory)
    for start in ("potvla collect", "potvla annotate"):
        subprocess.run(get_guide_command(start), cwd=directory, check=True)
    return directory


@pytest.fixture(scope="module")
def demos(directory):
    return LeRobotDataset(
        "local/demos", directory / "demos", delta_timestamps={"action": [i / 5 for i in range(CHUNK_SIZE)]}
    )


def build_policy(config_class, directory, demos, **options):
    """Returns a policy from the upstream checkpoint, and a preprocessed training batch."""
    options = {"use_bf16": False, "chunk_size": CHUNK_SIZE, "n_action_steps": CHUNK_SIZE} | options
    policy = make_policy(config_class(base_model_path=str(directory / "stock"), device="cpu", **options), demos.meta)
    config = PotvlaConfig(
        base_model_path=str(directory / "stock"), device="cpu", chunk_size=CHUNK_SIZE, n_action_steps=CHUNK_SIZE
    )
    preprocessor, _ = make_pre_post_processors(config, dataset_stats=demos.meta.stats)
    return policy, preprocessor(torch.utils.data.default_collate([demos[3], demos[len(demos) - 9]]))


def predict_chunk(policy, batch):
    noise = torch.randn(len(batch["state"]), CHUNK_SIZE, 132, generator=torch.Generator().manual_seed(0))
    return policy.predict_action_chunk(batch, noise=noise)


def compute_gradients(policy, batch, forward=None):
    torch.manual_seed(0)
    policy.train().zero_grad()
    (forward or policy)(batch)[0].backward()
    return policy.head.branch.projector[1].weight.grad.clone()


def test_train_resume_and_serve(directory, potvla_json, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    checkpoint, log = directory / "runs/groot/checkpoints/last/pretrained_model", directory / "log"
    resume_options = ("--policy.discover_packages_path=potvla.groot", f"--config_path={checkpoint}/train_config.json")
    with log.open("w") as file:
        start = partial(subprocess.Popen, cwd=directory, stdout=file, stderr=file)
        with start(get_guide_command("lerobot-train", *TINY_OPTIONS.split(), "--save_freq=40")) as killed:
            while killed.poll() is None and not checkpoint.exists():
                time.sleep(0.02)
            killed.kill()
        code = start([BIN / "lerobot-train", "--resume=true", *resume_options]).wait()
    losses = [float(value) for value in re.findall(r"loss:([\d.]+)", log.read_text())]
    assert (killed.returncode, code) == (-9, 0) and losses[-1] < 0.85 * losses[0], log.read_text()[-3000:]
    assert checkpoint.resolve().parent.name == "000160"
    assert PreTrainedConfig.from_pretrained(checkpoint).fps == 5
    with subprocess.Popen(
        get_guide_command("potvla serve", "--port", "0"), cwd=directory, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(match[0] for line in server.stderr if (match := re.search(r"groot://[\d.]+:\d+", line)))
            task = directory / "task.yaml"
            task.write_text(
                "task_id: t\nobjects: {box: {query: chip box}}\nsubtasks: "
                "[{name: a, type: pick, roles: {target: box}, timeout_s: 1}]"
            )
            _, answer, _ = potvla_json("run", task, "--policy", url)
            assert answer["reason"] == "timeout", answer  # It answers every request; it has not learned to pick.
            assert (
                "needs object tokens" in potvla_json("run", task, "--policy", url, "--variant", "verifier")[1]["error"]
            )
        finally:
            server.terminate()


def test_lerobot_loader_reads_collected_dataset(directory, demos):
    dataset = Dataset(directory / "demos")
    episode = dataset.list_episodes()[1]
    item = demos[len(demos) - episode.length]
    assert (item["task"], int(item["episode_index"])) == ("Put the chip box in the basket.", 1)
    assert (
        np.abs(
            255 * item[COLOR].permute(1, 2, 0).numpy() - next(images.iter_color_images(dataset, episode, COLOR))
        ).mean()
        < 1
    )


def test_depth_video_decodes_with_zero_holes(tmp_path):
    keys, rng = ("observation.images.top", "observation.images.top_depth"), np.random.default_rng(0)
    features = {
        key: {
            "dtype": "video",
            "shape": (64, 64, n),
            "names": ["height", "width", "channels"],
            "info": {"is_depth_map": n == 1},
        }
        for key, n in zip(keys, (3, 1), strict=True)
    }
    encoders = {"rgb_encoder": RGBEncoderConfig(vcodec="h264"), "depth_encoder": DepthEncoderConfig()}
    upstream_dataset = LeRobotDataset.create("local/video", 30, features, tmp_path / "video", **encoders)
    depths = rng.integers(300, 2000, (2, 5, 64, 64, 1)).astype(np.uint16)
    depths[:, :, :8] = 0
    for episode in depths:
        for depth in episode:
            upstream_dataset.add_frame(
                {keys[0]: np.full((64, 64, 3), depth[9, 9, 0] // 8, np.uint8), keys[1]: depth, "task": "wait"}
            )
        upstream_dataset.save_episode(parallel_encoding=False)
    upstream_dataset.finalize()
    dataset = Dataset(tmp_path / "video")
    second = dataset.list_episodes()[1]
    read = np.array(list(images.iter_depth_images(dataset, second, keys[1], 0.001)))
    assert np.percentile(np.abs(read - depths[1, ..., 0]), 99.9) < 1 and not read[:, :8].any()
    assert [c.mean() for c in images.iter_color_images(dataset, second, keys[0])] == pytest.approx(
        depths[1, :, 9, 9, 0] // 8, abs=4
    )


def test_tokens_off_equals_upstream(directory, demos):
    upstream, batch = build_policy(GrootConfig, directory, demos)
    assert torch.equal(
        predict_chunk(build_policy(PotvlaConfig, directory, demos, object_tokens=False)[0], batch),
        predict_chunk(upstream, batch),
    )


def test_frame_tokens_reach_head_or_raise(directory, demos):
    policy, batch = build_policy(PotvlaConfig, directory, demos)
    branch_inputs = []
    policy.head.branch.register_forward_pre_hook(lambda _, args: branch_inputs.append(args[0]))
    before, stored = (
        predict_chunk(policy, batch),
        read_sidecars(directory / "demos-tokens", Dataset(directory / "demos")),
    )
    assert (branch_inputs[0][0].numpy() == stored[0]["object_x_t_obj"][3, :2]).all()
    assert (branch_inputs[0][1].numpy() == stored[1]["object_x_t_obj"][-9, :2]).all()
    objects = {key: torch.from_numpy(np.stack([stored[0][key][3], stored[1][key][-9]])) for key in stored[0]}
    objects["object_x_t_obj"][0, 0, COLUMNS["centroid"]] += 0.1
    after = predict_chunk(policy, batch | objects)
    assert not torch.equal(after[0], before[0]) and torch.equal(after[1], before[1])
    with pytest.raises(PotvlaError, match="lacks object_x_t_obj"):
        predict_chunk(policy, {key: value for key, value in batch.items() if key != "frame_index"})
    with pytest.raises(PotvlaError, match="has no object tokens"):
        build_policy(PotvlaConfig, directory, demos, sidecars=str(directory))


def test_branch_under_checkpointing_compile_and_bf16(directory, demos):
    def build_seeded_policy(**options):
        torch.manual_seed(1)
        return build_policy(PotvlaConfig, directory, demos, **options)

    policy, batch = build_seeded_policy()
    expected = compute_gradients(policy, batch)
    assert expected.abs().max() > 0 and torch.allclose(
        compute_gradients(build_seeded_policy(gradient_checkpointing=True)[0], batch), expected
    )
    policy.head.compile(backend="aot_eager")
    assert torch.allclose(compute_gradients(policy, batch), expected, atol=1e-6)
    bfloat16_policy = build_seeded_policy(use_bf16=True, dtype=torch.bfloat16)[0]
    assert compute_gradients(bfloat16_policy, batch).abs().max() > 0
    assert predict_chunk(bfloat16_policy, batch).float() == pytest.approx(
        predict_chunk(build_seeded_policy()[0], batch), abs=0.08
    )
