"""Latency and error of one GR00T N1.7 chunk: LeRobot's eager path, the static path, and the server."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from gpu_timing import DEVICE, measure_latency, time_call
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import make_pre_post_processors
from lerobot.policies.groot.groot_n1_7 import GR00TN17
from random_models import make_groot_config

from potvla import tokens
from potvla.action import JOINTS
from potvla.data.episode import ACTION, STATE
from potvla.groot.configuration_potvla import PotvlaConfig
from potvla.groot.inference import GrootInferencePolicy
from potvla.groot.modeling_potvla import PotvlaPolicy
from potvla.net.rpc import RpcClient, serve_in_thread
from potvla.policies.remote import messages
from potvla.policies.remote.server import make_endpoints
from potvla.robots.g1.model import channels

# With the two delimiters of an image, this makes 24 text tokens.
INSTRUCTION = " ".join(["put", "the", "box", "in"] * 5 + ["the", "basket"])
HEIGHT, WIDTH, OBJECT_COUNT = 480, 640, 3


def run_benchmark(directory: Path, tiny: bool, count: int) -> None:
    policy = time_call("GR00T: initialize", partial(make_policy, directory, tiny))
    print(f"{sum(x.numel() for x in policy.parameters()) / 1e9:.2f} billion parameters")
    with use_eager_path(policy):
        eager_processors = make_processors(policy.config)
    processors, observation = make_processors(policy.config), make_observation(camera_count=1)
    with use_eager_path(policy):
        run_eager = partial(predict_chunk, policy, eager_processors, observation)
        eager_ms = measure_latency("Eager, observation to actions", run_eager, max(1, count // 10))
    run_static = partial(predict_chunk, policy, processors, observation)
    time_call("Static, first chunk (compile, capture, check)", run_static)
    static_ms = measure_latency("Static, observation to actions", run_static, count)
    print(f"  {eager_ms / static_ms:.1f} times as fast as eager")
    longer = observation | {"task": [f"{INSTRUCTION} {INSTRUCTION}"]}
    time_call("Static, first chunk of a new prompt bucket", partial(predict_chunk, policy, processors, longer))
    stereo = make_observation(camera_count=2)
    measure_latency("Static, two cameras", partial(predict_chunk, policy, processors, stereo), count)
    for label, sample in (("one camera", observation), ("longer prompt", longer), ("two cameras", stereo)):
        print_errors(label, policy, preprocess(processors, sample), preprocess(eager_processors, sample))
    policy.config.save_pretrained(directory)
    for pipeline in processors:
        pipeline.save_pretrained(directory, config_filename=f"{pipeline.name}.json")
    measure_server(policy, directory, count)


def make_policy(directory: Path, tiny: bool, **options: Any) -> PotvlaPolicy:
    """Returns a float32 policy for a G1 with one camera, as LeRobot loads one. No weights are written to disk."""
    model_config = make_groot_config(directory / "backbone", tiny)
    model_config.save_pretrained(directory / "base")
    config = PotvlaConfig(
        base_model_path=str(directory / "base"),
        device=DEVICE,
        static_inference=True,
        input_features={
            "observation.images.0": PolicyFeature(FeatureType.VISUAL, (3, HEIGHT, WIDTH)),
            STATE: PolicyFeature(FeatureType.STATE, (len(JOINTS),)),
        },
        output_features={ACTION: PolicyFeature(FeatureType.ACTION, (len(channels.CHANNELS),))},
        state_names=list(JOINTS),
        action_names=list(channels.CHANNELS),
        fps=30,
        chunk_size=model_config.action_horizon,
        n_action_steps=model_config.action_horizon,
        **options,
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = GR00TN17(model_config, load_backbone_weights=False)
    with patch.object(GR00TN17, "from_pretrained", lambda **_: model):
        return PotvlaPolicy(config).to(DEVICE).eval()


def make_processors(config: PotvlaConfig) -> Any:
    sizes = {STATE: len(JOINTS), ACTION: len(channels.CHANNELS)}
    statistics = {key: {"min": -torch.ones(size), "max": torch.ones(size)} for key, size in sizes.items()}
    return make_pre_post_processors(config, dataset_stats=statistics)


def make_observation(camera_count: int) -> dict[str, Any]:
    images = torch.randint(256, (camera_count, 1, HEIGHT, WIDTH, 3), dtype=torch.uint8).permute(0, 1, 4, 2, 3)
    is_used = torch.arange(tokens.SLOTS)[None] < OBJECT_COUNT
    objects = torch.rand(1, tokens.SLOTS, tokens.FEATURES), is_used, is_used.long()
    return {
        **{f"observation.images.{index}": image for index, image in enumerate(images)},
        **dict(zip(tokens.MODEL_KEYS, objects, strict=True)),
        STATE: torch.rand(1, len(JOINTS)),
        "task": [INSTRUCTION],
    }


def preprocess(processors: Any, observation: dict[str, Any]) -> dict[str, Any]:
    return processors[0](dict(observation)) | {key: observation[key] for key in tokens.MODEL_KEYS}


@torch.inference_mode()
def predict_chunk(policy: PotvlaPolicy, processors: Any, observation: dict[str, Any]) -> torch.Tensor:
    return processors[1](policy.predict_action_chunk(preprocess(processors, observation)))


@contextmanager
def use_eager_path(policy: PotvlaPolicy, use_bf16: bool = True) -> Iterator[None]:
    with (
        patch.multiple(policy.config, static_inference=False, use_bf16=use_bf16),
        patch.object(policy._inference, "_enabled", False),
    ):
        yield


def print_errors(label: str, policy: PotvlaPolicy, batch: dict[str, Any], eager_batch: dict[str, Any]) -> None:
    """Errors are relative to the float32 displacement from the noise, which is the part that the model computes."""
    head = policy.head.config
    noise = torch.randn(1, head.action_horizon, head.max_action_dim, device=DEVICE)
    static = policy.predict_action_chunk(batch, noise=noise)
    with use_eager_path(policy):
        eager = policy.predict_action_chunk(eager_batch, noise=noise)
    with use_eager_path(policy, use_bf16=False):
        expected = policy.predict_action_chunk(eager_batch, noise=noise)
    scale = (expected - noise[..., : expected.shape[2]]).norm()
    pairs = {"static": (static, expected), "eager bfloat16": (eager, expected)}
    errors = ", ".join(f"{name} {(a - b).norm() / scale:.4f}" for name, (a, b) in pairs.items())
    print(f"Error against float32, {label}: {errors}; between the two {(static - eager).norm() / scale:.4f}")


def measure_server(policy: PotvlaPolicy, directory: Path, count: int) -> None:
    """Times requests over loopback to the server of ``potvla serve``."""
    with patch.object(PotvlaPolicy, "from_pretrained", lambda *_, **__: policy):
        served = time_call("Server, warm-up with compiled kernels", partial(GrootInferencePolicy, directory))
    observation = make_observation(camera_count=1)
    objects = (observation[key][0].numpy() for key in tokens.MODEL_KEYS)
    request = {
        "video": {messages.VIDEO: observation["observation.images.0"].permute(0, 2, 3, 1)[None].numpy()},
        "state": {key: np.zeros((1, 1, len(channels.GROUPS[key])), np.float32) for key in channels.JOINT_GROUPS},
        "language": {messages.INSTRUCTION: [[INSTRUCTION]]},
        "extras": {"object_tokens": dict(zip(("x_t_obj", "token_mask", "role_ids"), objects, strict=True))},
    }
    with serve_in_thread(make_endpoints(served), "127.0.0.1", 0) as address:
        send_request = partial(RpcClient(address, 60), "get_action", {"observation": request})
        time_call("Server, first request", send_request)
        measure_latency("Server, request to reply", send_request, count)
    if DEVICE == "cuda":
        print(f"Server, GPU memory allocated: {torch.cuda.memory_allocated() / 1e9:.1f} GB")
