"""Our data sets in LeRobot's own tools, and the training options of LeRobot's GR00T recipe."""

import shutil

import pytest

pytest.importorskip("lerobot", reason="needs the train extra")

import numpy as np
import torch
from lerobot.datasets import LeRobotDataset, delete_episodes
from lerobot.policies import make_policy, make_pre_post_processors
from lerobot_commands import run_lerobot
from safetensors.torch import load_file
from tiny_groot import save_tiny_groot

from potvla.cli.main import main
from potvla.data.dataset import Dataset
from potvla.data.episode import ACTION, STATE
from potvla.data.sidecar import read_sidecars
from potvla.groot import configuration_potvla
from potvla.groot.configuration_potvla import PotvlaConfig
from potvla.groot.inference import GrootInferencePolicy
from potvla.policies.remote.messages import ActionRequest

TASK = "chip-box-to-basket"
TRAIN_OPTIONS = "--dataset.repo_id=local/demos --steps=2 --batch_size=2 --num_workers=0 --trackio.enable=false"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tools")
    save_tiny_groot(directory)
    assert main(["collect", TASK, "--format", "lerobot", "--episodes", "2", "--out", str(directory / "demos")]) == 0
    assert main(["annotate", str(directory / "demos"), TASK]) == 0
    return directory


def train_policy(directory, output_directory, options):
    paths = f"--dataset.root={directory / 'demos'} --output_dir={output_directory}"
    run_lerobot(f"lerobot-train {TRAIN_OPTIONS} {paths} --policy.device=cpu --policy.push_to_hub=false {options}")
    return output_directory / "checkpoints/last/pretrained_model"


def get_groot_options(directory):
    return (
        f"--policy.type=potvla --policy.base_model_path={directory / 'stock'} --policy.use_bf16=false "
        "--policy.chunk_size=4 --policy.n_action_steps=4 --policy.max_steps=2"
    )


def make_request(directory, served, state_value=0.0):
    arrays = read_sidecars(directory / "demos-tokens", Dataset(directory / "demos"))[0]
    tokens = {key.removeprefix("object_"): values[5] for key, values in arrays.items()}
    state = {key: np.full(len(names), state_value) for key, names in served.layout.state.items()}
    return ActionRequest({"ego_view": np.zeros((144, 192, 3), np.uint8)}, state, "put the box", tokens)


def test_act_trains_with_quantile_normalization(directory, tmp_path):
    options = (
        "--policy.type=act --policy.pretrained_backbone_weights=null --policy.dim_model=32 --save_checkpoint=false"
    )
    options += " --policy.dim_feedforward=32 --policy.chunk_size=4 --policy.n_action_steps=4"
    mapping = '{"VISUAL": "MEAN_STD", "STATE": "QUANTILES", "ACTION": "QUANTILES"}'
    train_policy(directory, tmp_path / "act", f"{options} --policy.normalization_mapping='{mapping}'")
    dataset = LeRobotDataset("local/demos", directory / "demos")
    actions, statistics = np.array(dataset.hf_dataset[ACTION]), dataset.meta.stats[ACTION]
    is_inside = (statistics["q01"] - 1e-6 <= actions) & (actions <= statistics["q99"] + 1e-6)
    assert is_inside.mean(axis=0).min() > 0.9 and statistics["std"] == pytest.approx(actions.std(axis=0), abs=1e-5)


def test_delete_episodes_keeps_calibration_masks_and_sidecars(directory, tmp_path):
    expected = read_sidecars(directory / "demos-tokens", Dataset(directory / "demos"))[1]
    delete_episodes(LeRobotDataset("local/demos", directory / "demos"), [0], tmp_path / "edited", "local/edited")
    assert main(["annotate", str(tmp_path / "edited"), TASK]) == 0
    for sidecar_directory in (directory / "demos-tokens", tmp_path / "edited-tokens"):
        (arrays,) = read_sidecars(sidecar_directory, Dataset(tmp_path / "edited")).values()
        assert all((arrays[key] == expected[key]).all() for key in expected)


def test_lora_trains_and_saves_the_object_branch(directory, tmp_path):
    options = get_groot_options(directory).replace("base_model_path", "pretrained_path")
    checkpoint = train_policy(directory, tmp_path / "lora", f"{options} --peft.r=2")
    assert "potvla_drop_depth" in (checkpoint / "policy_preprocessor.json").read_text()
    saved, served = load_file(checkpoint / "adapter_model.safetensors"), GrootInferencePolicy(checkpoint)
    branch = served._policy.head.branch.state_dict()
    assert all(torch.equal(saved[f"base_model.model._groot_model.action_head.branch.{k}"], branch[k]) for k in branch)
    assert branch["projector.0.bias"].abs().max() > 0  # LayerNorm starts with a bias of zero.
    assert served.predict_actions(make_request(directory, served))["right_arm"].shape == (4, 7)


def test_relative_actions_follow_the_state_by_name(directory, tmp_path):
    options = f"{get_groot_options(directory)} --policy.use_relative_actions=true"
    served = GrootInferencePolicy(train_policy(directory, tmp_path / "relative", options))
    served._policy.predict_action_chunk = lambda _: torch.zeros(1, 4, 35)
    first, second = (served.predict_actions(make_request(directory, served, value)) for value in (0.0, 0.25))
    assert second["right_arm"] - first["right_arm"] == pytest.approx(0.25, abs=1e-5)
    assert second["base_height_command"] == pytest.approx(first["base_height_command"])
    assert 0.6 < first["base_height_command"].mean() < 0.8


@pytest.mark.parametrize("static_inference", [False, True])
def test_inference_denoises_as_many_rows_as_training(directory, static_inference):
    dataset = LeRobotDataset("local/demos", directory / "demos", delta_timestamps={ACTION: [0.0, 0.2, 0.4]})
    options = {"device": "cpu", "use_bf16": False, "chunk_size": 3, "n_action_steps": 3}
    config = PotvlaConfig(base_model_path=str(directory / "stock"), static_inference=static_inference, **options)
    policy = make_policy(config, dataset.meta)
    batch = make_pre_post_processors(config, dataset_stats=dataset.meta.stats)[0](
        torch.utils.data.default_collate([dataset[0]])
    )
    row_counts = []
    policy.head.action_encoder.register_forward_pre_hook(lambda _, inputs: row_counts.append(inputs[0].shape[1]))
    policy(batch)
    assert policy.predict_action_chunk(batch).shape == (1, 3, 35) and set(row_counts) == {3}


def test_hub_name_gives_the_same_pipeline_as_a_directory(directory, tmp_path, monkeypatch):
    base = shutil.copytree(directory / "stock", tmp_path / "snapshot")
    (base / "processor_config.json").write_text('{"processor_kwargs": {"state_dropout_prob": 0.25}}')
    monkeypatch.setattr(configuration_potvla, "snapshot_download", lambda *_, **__: base)
    statistics = {STATE: {"min": torch.zeros(2), "max": torch.ones(2)}}
    pipelines = [
        make_pre_post_processors(PotvlaConfig(base_model_path=name, device="cpu"), dataset_stats=statistics)[0]
        for name in (str(base), "example/base")
    ]
    by_directory, by_name = ([step.get_config() for step in pipeline.steps] for pipeline in pipelines)
    assert by_name == by_directory and any(getattr(s, "state_dropout_prob", 0) == 0.25 for s in pipelines[1].steps)
