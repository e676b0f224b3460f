"""The static GR00T path against LeRobot's eager one. Its CUDA graphs are real with a GPU, and emulated without."""

import copy
import logging

import pytest

pytest.importorskip("lerobot", reason="needs the train extra")

import gpu_groot
import torch
from gpu_groot import make_observation, make_processors, preprocess, use_eager_path
from gpu_timing import DEVICE
from graph_emulation import emulate_cuda_graphs
from lerobot.policies import make_pre_post_processors
from lerobot.policies.groot.groot_n1_7 import GR00TN17
from peft import LoraConfig, inject_adapter_in_model

from potvla.groot import static_inference
from potvla.groot.encode_step import CachedEncodeStep

NOISE = torch.randn(2, 8, 132, generator=torch.Generator().manual_seed(0)).to(DEVICE)


@pytest.fixture
def make_policy(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    emulate_cuda_graphs(monkeypatch)

    def make(use_bf16=False, **options):
        policy = gpu_groot.make_policy(tmp_path, tiny=True, use_bf16=use_bf16, **options)
        for parameter in policy.parameters():  # Zero biases and unit norm weights would hide mistakes.
            parameter.data += 0.15 * torch.randn_like(parameter)
        return policy

    return make


@pytest.fixture
def policy(make_policy):
    return make_policy()


@pytest.fixture
def eager_calls(monkeypatch):
    calls, get_action = [], GR00TN17.get_action
    monkeypatch.setattr(GR00TN17, "get_action", lambda *args, **kw: calls.append(None) or get_action(*args, **kw))
    return calls


def make_batch(policy, *tasks, camera_count=1):
    tasks = tasks or ("put the box",)
    samples = [make_observation(camera_count) for _ in tasks]
    observation = {key: torch.cat([sample[key] for sample in samples]) for key in samples[0] if key != "task"}
    return preprocess(make_processors(policy.config), observation | {"task": list(tasks)})


def predict(policy, batch, **options):
    return policy.predict_action_chunk(batch, noise=NOISE[: len(batch["state"])], **options)


def assert_matches_eager(policy, batch, is_static=True, **options):
    actions = predict(policy, batch, **options)
    snapshot = policy._inference._snapshot
    assert (snapshot is not None and snapshot.is_verified) == is_static
    assert not is_static or all(snapshot._graphs._graphs.values())  # No graph fell back to eager.
    with use_eager_path(policy, use_bf16=False):
        torch.testing.assert_close(actions, predict(policy, batch, **options), atol=2e-5, rtol=1e-5)
    return actions


@pytest.mark.parametrize("object_tokens", [True, False])
def test_prompts_cameras_and_batches_match_eager(make_policy, eager_calls, object_tokens):
    policy = make_policy(object_tokens=object_tokens)
    # The image takes 6 tokens, so these fall below, on and above the boundary of a bucket.
    batches = [make_batch(policy, " ".join(["box"] * count)) for count in (1, 25, 26, 27, 70)]
    batches += [make_batch(policy, camera_count=3), make_batch(policy, "put the box", "box the put", camera_count=2)]
    for batch in (*batches, batches[0]):
        assert_matches_eager(policy, batch)
    assert len(eager_calls) == len(batches) + 2  # The references, and one check of the snapshot.


@pytest.mark.parametrize("mask", ["10000000", "11111111", "01001000", "00000000"])
def test_padded_slots_match_eager(policy, mask):
    batch, is_used = make_batch(policy), torch.tensor([[digit == "1" for digit in mask]])
    assert_matches_eager(policy, batch)
    features = batch["object_x_t_obj"].masked_fill(~is_used[..., None], torch.nan)
    objects = {"object_x_t_obj": features, "object_token_mask": is_used, "object_role_ids": torch.full((1, 8), 2)}
    assert_matches_eager(policy, batch | objects)


def test_every_input_changes_the_actions(policy):
    batch = make_batch(policy)
    first, other = assert_matches_eager(policy, batch), make_batch(policy, "box the put")
    other["embodiment_id"] = other["embodiment_id"] + 1
    for key in ("pixel_values", "state", "input_ids", "object_x_t_obj", "embodiment_id"):
        assert (assert_matches_eager(policy, batch | {key: other[key]}) - first).abs().max() > 2e-4, key


@pytest.mark.parametrize(("overlap", "delay"), [(5, 2), (3, 0), (8, 8)])
def test_real_time_chunking_matches_eager(policy, overlap, delay):
    batch, previous = make_batch(policy), torch.rand(overlap, 35, device=DEVICE)
    unguided = assert_matches_eager(policy, batch)
    actions = assert_matches_eager(policy, batch, prev_chunk_left_over=previous, inference_delay=delay)
    assert torch.equal(actions[0, :delay], previous[:delay]) and not torch.allclose(actions, unguided)
    assert torch.equal(predict(policy, batch), unguided)


def test_seed_gives_eager_noise(policy):
    batch = make_batch(policy)
    torch.manual_seed(3)
    actions = policy.predict_action_chunk(batch)
    assert not torch.allclose(policy.predict_action_chunk(batch), actions)
    torch.manual_seed(3)
    with use_eager_path(policy, use_bf16=False):
        torch.testing.assert_close(actions, policy.predict_action_chunk(batch), atol=2e-5, rtol=1e-5)


def test_bfloat16_error_is_within_eager_error(make_policy):
    policy = make_policy(use_bf16=True)
    batch = make_batch(policy)
    actions = predict(policy, batch)
    with use_eager_path(policy, use_bf16=True):
        eager = predict(policy, batch)
    with use_eager_path(policy, use_bf16=False):
        expected = predict(policy, batch)
    assert policy._inference._snapshot.is_verified
    assert 0 < (actions - expected).norm() < 1.5 * (eager - expected).norm()


def run_optimizer_step(policy):
    """Stays in evaluation mode. The fused optimizer does not increment version counters."""
    batch = make_batch(policy) | {"action": NOISE[:1], "action_mask": torch.ones_like(NOISE[:1])}
    policy(batch)[0].backward()
    torch.optim.AdamW(policy.get_optim_params(), lr=0.02, fused=True).step()


def get_query_layer(policy):
    return policy.head.model.transformer_blocks[1].attn1.to_q


UPDATES = {
    "optimizer": run_optimizer_step,
    "training": lambda policy: run_optimizer_step(policy.train()),
    "state_dict": lambda policy: policy.load_state_dict({k: 0.9 * v for k, v in policy.state_dict().items()}),
    "data": lambda policy: get_query_layer(policy).weight.data.neg_(),
    "one_element": lambda policy: get_query_layer(policy).weight.detach()[0, 1].add_(5),
    "new_parameter": lambda policy: setattr(get_query_layer(policy), "bias", torch.nn.Parameter(NOISE[0, 0, :32])),
    "step_count": lambda policy: setattr(policy.head, "num_inference_timesteps", 3),
}


@pytest.mark.parametrize("update", UPDATES)
def test_weight_update_reaches_next_chunk(policy, update):
    batch = make_batch(policy)
    with torch.inference_mode():
        before = predict(policy, batch)
    UPDATES[update](policy)
    assert (assert_matches_eager(policy, batch) - before).abs().max() > 2e-4


def test_inference_leaves_policy_saveable_and_copyable(policy):
    batch, expected = make_batch(policy), copy.deepcopy(policy.state_dict())
    actions = assert_matches_eager(policy, batch)
    torch.testing.assert_close(policy.state_dict(), expected, atol=0, rtol=0)
    duplicate = copy.deepcopy(policy)
    UPDATES["data"](policy)
    assert torch.equal(assert_matches_eager(duplicate, batch), actions)
    assert policy.train()._inference._snapshot is None


def test_loaded_checkpoint_is_warm_on_gpu_and_selects_same_actions(policy, tmp_path, monkeypatch):
    batch, model_config = make_batch(policy), policy._groot_model.config
    expected = assert_matches_eager(policy, batch)
    policy.save_pretrained(tmp_path / "checkpoint")
    monkeypatch.setattr(GR00TN17, "from_pretrained", lambda **_: GR00TN17(model_config, load_backbone_weights=False))
    loaded = type(policy).from_pretrained(tmp_path / "checkpoint")
    assert (loaded._inference._snapshot is not None) == (DEVICE == "cuda")
    actions = torch.stack([loaded.select_action(batch, noise=NOISE[:1]) for _ in range(8)], dim=1)
    torch.testing.assert_close(actions, expected)


def test_warm_up_batch_builds_snapshot(policy):
    assert_matches_eager(policy, policy._make_warm_up_batch())


def test_compiled_caller_matches_eager(policy):
    batch = make_batch(policy)
    policy.predict_action_chunk = torch.compile(policy.predict_action_chunk, backend="eager")
    assert_matches_eager(policy, batch)


def test_adapter_falls_back_to_eager(policy, caplog):
    batch = make_batch(policy)
    before = assert_matches_eager(policy, batch)
    inject_adapter_in_model(LoraConfig(target_modules=["to_q"], init_lora_weights=False), policy)
    for _ in range(2):
        assert not torch.allclose(assert_matches_eager(policy, batch, is_static=False), before)
    assert caplog.text.count("contains a peft.") == 1


def test_unequal_prompt_lengths_fall_back_to_eager(policy):
    assert_matches_eager(policy, make_batch(policy, "box", "put the box"), is_static=False)


def test_wrong_static_output_falls_back_to_eager(policy, monkeypatch, caplog):
    monkeypatch.setattr(static_inference, "_apply_action_prefix", lambda noise, *_: (-noise, torch.ones(8, 1)))
    with caplog.at_level(logging.WARNING):
        assert_matches_eager(policy, make_batch(policy), is_static=False)
    assert "relative error" in caplog.text


@pytest.mark.parametrize("use_albumentations", [False, True])
def test_cached_encoding_matches_upstream(policy, use_albumentations):
    with use_eager_path(policy):
        upstream = make_processors(policy.config)
    cached = make_processors(policy.config)
    for preprocessor, _ in (upstream, cached):
        preprocessor.steps[-2].use_albumentations = use_albumentations
    assert type(cached[0].steps[-2]) is CachedEncodeStep is not type(upstream[0].steps[-2])
    # Upstream resizes OpenCV's frames on the CPU, where the rounding to uint8 differs from a GPU's.
    tolerance = 0.04 if use_albumentations and DEVICE == "cuda" else 1e-6
    for task, camera_count in (("put", 1), ("the box", 1), ("put", 2), ("put", 1)):
        observation = make_observation(camera_count) | {"task": [task]}
        actual, expected = (preprocess(processors, observation) for processors in (cached, upstream))
        assert actual.keys() == expected.keys()
        for key in (key for key, value in expected.items() if torch.is_tensor(value)):
            torch.testing.assert_close(actual[key], expected[key], atol=tolerance, rtol=0)


def test_saved_pipeline_has_upstream_format(policy, tmp_path):
    for pipeline in make_processors(policy.config):
        pipeline.save_pretrained(tmp_path, config_filename=f"{pipeline.name}.json")
    assert '"groot_n1_7_vlm_encode_v1"' in (tmp_path / "policy_preprocessor.json").read_text()
    assert type(make_pre_post_processors(policy.config, str(tmp_path))[0].steps[-2]) is CachedEncodeStep


def test_benchmark_runs(tmp_path, capsys):
    """Without a GPU, this covers the static path with no graph."""
    gpu_groot.run_benchmark(tmp_path, tiny=True, count=1)
    assert "Server, request to reply" in capsys.readouterr().out
