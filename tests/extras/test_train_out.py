"""``train --out`` replaces nothing but its own saved state. No step is trained here."""

import pytest

pytest.importorskip("lerobot", reason="needs the train extra")

from potvla.cli.main import main
from potvla.files import lock_directory, register_inputs
from potvla.learning.config import TrainingConfig
from potvla.learning.dataset import read_demonstrations
from potvla.learning.train import STATE, Trainer
from potvla.policies.checkpoint import METADATA_FILE, NETWORK_FILE


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demos")
    assert main(["collect", "chip-box-to-basket", "--episodes", "1", "--out", str(directory)]) == 0
    return directory


@pytest.mark.parametrize(
    ("saved_at", "names", "code"),
    [
        (None, [STATE], 2),
        (None, [METADATA_FILE], 2),
        (1, [NETWORK_FILE, METADATA_FILE], 2),
        (2, [METADATA_FILE], 2),
        (2, [NETWORK_FILE], 0),
        (2, [NETWORK_FILE, METADATA_FILE], 0),
    ],
)
def test_train_preserves_user_file(demos, potvla_json, tmp_path, saved_at, names, code):
    if saved_at:
        trainer = Trainer(read_demonstrations([demos]), TrainingConfig(steps=2, width=32), tmp_path)
        trainer.step = saved_at
        trainer.save_state()
    for name in names:
        (tmp_path / name).write_text("mine")
    assert potvla_json("train", demos, "--out", tmp_path, "--steps", 2, "--width", 32)[0] == code
    assert {(tmp_path / name).read_text() for name in names} == {"mine"}
    assert code or (tmp_path / METADATA_FILE).exists()


def test_train_refuses_a_locked_directory_and_other_data(demos, potvla_json, tmp_path):
    words = "train", demos, "--out", tmp_path, "--steps", 2, "--width", 32
    with lock_directory(tmp_path):
        assert "locked" in potvla_json(*words)[1]["error"]
    register_inputs(tmp_path, {STATE: "the digest of other data"}, "")
    Trainer(read_demonstrations([demos]), TrainingConfig(steps=2, width=32), tmp_path).save_state()
    assert "different demonstrations" in potvla_json(*words)[1]["error"]
