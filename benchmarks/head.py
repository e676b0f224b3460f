"""Times GR00T N1.7's full-size eager action head with and without object tokens. Needs the ``train`` extra.

The weights are constants. The backbone is omitted, since object tokens do not pass through it.
"""

import copy
import statistics
import time

import torch
import tyro
from lerobot.policies.groot.groot_n1_7 import GR00TN17ActionHead, GR00TN17Config
from transformers import BatchFeature

from potvla import tokens
from potvla.learning.head import ObjectTokenHead

IMAGE_TOKEN_COUNT, TEXT_TOKEN_COUNT = 64, 24


def main(device: str = "cpu", chunks: int = 7, objects: int = 3) -> None:
    config, dtype = GR00TN17Config(), torch.bfloat16
    with torch.device("meta"):
        upstream = GR00TN17ActionHead(config)
    upstream = upstream.to(dtype).to_empty(device=device).eval().requires_grad_(False)
    for weights in upstream.parameters():
        weights.fill_(0.001)
    token_head = ObjectTokenHead.attach_object_branch(copy.deepcopy(upstream)).eval()
    length = IMAGE_TOKEN_COUNT + TEXT_TOKEN_COUNT
    with torch.device(device):
        backbone_output = {
            "backbone_features": torch.randn(1, length, config.backbone_embedding_dim, dtype=dtype),
            "backbone_attention_mask": torch.ones(1, length, dtype=torch.bool),
            "image_mask": (torch.arange(length) < IMAGE_TOKEN_COUNT)[None],
        }
        slots = torch.rand(1, objects, tokens.FEATURES), torch.ones(1, objects), torch.ones(1, objects).long()
        action_input = {
            "state": torch.randn(1, 1, config.max_state_dim, dtype=dtype),
            "embodiment_id": torch.zeros(1).long(),
        }
    action_input |= dict(zip(tokens.MODEL_KEYS, slots, strict=True))
    heads = {"upstream, eager": upstream, f"with {objects} object tokens": token_head}
    times: dict[str, list[float]] = {name: [] for name in heads}
    for _ in range(chunks + 1):
        for name, head in heads.items():
            start = time.perf_counter()
            with torch.no_grad():
                head.get_action(BatchFeature(backbone_output), BatchFeature(action_input))["action_pred"].cpu()
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(durations[1:]) for name, durations in times.items()}
    print(f"{sum(weights.numel() for weights in upstream.parameters()) / 1e9:.2f} billion weights, {device}, {dtype}")
    for name, seconds in medians.items():
        print(f"{name}: {1000 * seconds:.1f} ms a chunk ({seconds / medians['upstream, eager']:.3f} of upstream)")


if __name__ == "__main__":
    tyro.cli(main)
