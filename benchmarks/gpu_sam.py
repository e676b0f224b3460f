"""Latency and error of ``Sam3.segment`` and one SAM 2.1 tracking step, beside the float32 baseline."""

import copy
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import sam_baseline
import torch
from gpu_timing import DEVICE, measure_latency, time_call
from random_models import make_sam2, make_sam3

from potvla.observation import Detection
from potvla.perception import sam
from potvla.perception.pretrained import select_dtype
from potvla.perception.sam2_inference import Sam2Inference
from potvla.perception.segmenter import Prompt
from potvla.perception.tracking_network import RECENT_MEMORY_COUNT

QUERIES = ["tennis ball", "gray basket", "chip box", "cup", "bottle", "drawer", "towel", "cart"]
DETECTIONS_PER_QUERY = 2
COLOR = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
OBSERVATION: Any = SimpleNamespace(color=COLOR)


def run_sam3_benchmark(tiny: bool, count: int) -> None:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        processor, model = make_sam3(tiny)
    with patch.object(sam, "load_pretrained", lambda *_: (processor, copy.deepcopy(model))):
        segmenter = time_call("Sam3, warm-up", sam.Sam3)

    def run_batched(prompts: Sequence[Prompt], min_score: float) -> list[Detection]:
        with patch.object(sam, "_MIN_SCORE", min_score):
            return segmenter.segment(OBSERVATION, prompts)

    paths = {"baseline": partial(sam_baseline.run_sam3, processor, model, COLOR), "batched": run_batched}
    for query_count in (3, 1, 8):
        prompts, medians, outputs = [Prompt(query, query) for query in QUERIES[:query_count]], [], []
        for name, run in paths.items():
            outputs.append(run(prompts, 0.0))
            # Random weights give no confident detections, so the threshold is set to keep a realistic number.
            threshold = sorted(detection.score for detection in outputs[-1])[-DETECTIONS_PER_QUERY * query_count - 1]
            label = f"SAM 3, {query_count} queries, {len(run(prompts, threshold))} masks, {name}"
            medians.append(measure_latency(label, partial(run, prompts, threshold), count))
        print_comparison(medians, *outputs)


def run_sam2_benchmark(count: int) -> None:
    """Times the network alone: with random weights, the tracker would reject its masks."""
    torch.manual_seed(0)
    with torch.device(DEVICE):
        processor, model = make_sam2()
    create_network = partial(Sam2Inference, processor, copy.deepcopy(model), select_dtype(model.device))
    network = time_call("Sam2, warm-up", create_network)

    def track_objects(memories: Sequence[Any]) -> object:
        features = network.encode_image(COLOR, network.input_size)
        selected = [candidates[0] for candidates in network.propagate_masks(features, memories)]
        return network.encode_predictions(features, selected)[-1].cpu()

    for object_count in (3, 8):
        masks = [COLOR[..., 0] > 128] * object_count
        features = network.encode_image(COLOR, network.input_size)
        memory = network.encode_mask(features, masks[0])
        paths = {
            "baseline": partial(sam_baseline.Sam2Stream(model, COLOR, masks).segment_frame, COLOR),
            "batched": partial(track_objects, [[memory] * (1 + RECENT_MEMORY_COUNT)] * object_count),
        }
        medians = [measure_latency(f"SAM 2.1, {object_count} objects, {x}", paths[x], count) for x in paths]
        print(f"  {medians[0] / medians[1]:.1f} times as fast")


def print_comparison(medians: Sequence[float], expected: Sequence[Detection], actual: Sequence[Detection]) -> None:
    pairs = list(zip(expected, actual, strict=True))
    score_error = max(abs(a.score - b.score) for a, b in pairs)
    agreement = np.mean([np.count_nonzero(a.mask == b.mask) / a.mask.size for a, b in pairs])
    print(
        f"  {medians[0] / medians[1]:.1f} times as fast; scores within {score_error:.4f}; {agreement:.2%} equal pixels"
    )
