"""Collect, train, resume, export and run, in miniature."""

from itertools import islice

import numpy as np
import pytest

pytest.importorskip("lerobot", reason="needs the train extra")

import onnxruntime
import torch

from potvla import PotvlaError
from potvla.cli.main import main
from potvla.learning.config import TrainingConfig
from potvla.learning.dataset import read_demonstrations
from potvla.learning.train import Trainer

TINY = TrainingConfig(steps=700, batch=32, width=32, learning_rate=5e-3)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demos")
    assert main(["collect", "chip-box-to-basket", "--episodes", "3", "--out", str(directory)]) == 0
    return directory


@pytest.fixture(scope="module")
def trained(demos, tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoint")
    trainer = Trainer(read_demonstrations([demos]), TINY, directory)
    return trainer.network, list(trainer.iter_losses()), directory


def test_loss_decreases(trained):
    _, losses, _ = trained
    assert np.mean(losses[-10:]) < 0.6 * np.mean(losses[:10])


def test_resumed_training_is_deterministic(demos, trained, tmp_path):
    data = read_demonstrations([demos])
    stopped = Trainer(data, TINY, tmp_path)
    list(islice(stopped.iter_losses(), 10))
    stopped.save_state()
    assert list(islice(Trainer(data, TINY, tmp_path).iter_losses(), 10)) == trained[1][10:20]
    with pytest.raises(PotvlaError, match=f"steps was {TINY.steps}"):
        Trainer(data, TrainingConfig(steps=5, batch=32, width=32), tmp_path)


def test_onnx_export_matches_torch_and_has_no_paths(demos, trained):
    network, _, directory = trained
    sample = {key: values[20:21] for key, values in read_demonstrations([demos]).arrays.items()}
    session = onnxruntime.InferenceSession(directory / "policy.onnx")
    padded = {entry.name: np.zeros(entry.shape, sample[entry.name].dtype) for entry in session.get_inputs()}
    for name, values in padded.items():
        values[:, : sample[name].shape[1]] = sample[name]
    expected = network.eval()({key: torch.from_numpy(values) for key, values in sample.items()})
    assert session.run(None, padded)[0] == pytest.approx(expected.numpy(), abs=1e-4)
    assert b".py" not in (directory / "policy.onnx").read_bytes().replace(b"pytorch", b"")[:200_000]


def test_direct_checkpoint_runs_without_tokens(demos, potvla_json, tmp_path):
    code, answer, shown = potvla_json(
        "train", demos, "--out", tmp_path, "--steps", 2, "--batch", 8, "--width", 32, "--no-tokens"
    )
    assert (code, answer["steps"]) == (0, 2) and "2/2" in shown
    code, answer, _ = potvla_json("run", "chip-box-to-basket", "--policy", tmp_path, "--variant", "direct")
    assert (code, answer["status"], answer["success"]) == (0, "done", False)
    assert potvla_json("run", "chip-box-to-basket", "--policy", tmp_path)[0] == 2
    (tmp_path / "training.safetensors").unlink()
    assert "did not write" in potvla_json("train", demos, "--out", tmp_path)[2]
