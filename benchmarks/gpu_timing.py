"""Wall-clock timing for the GPU benchmark. Every timed function returns host data, so it includes the GPU's work."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def time_call(label: str, function: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = function()
    print(f"{label}: {time.perf_counter() - start:.2f} s", flush=True)
    return result


def measure_latency(label: str, function: Callable[[], Any], count: int) -> float:
    """Prints the median and the 95th percentile of ``count`` calls after two warm-up calls, and returns the median."""
    durations = []
    for _ in range(count + 2):
        start = time.perf_counter()
        function()
        durations.append(1000 * (time.perf_counter() - start))
    median, tail = np.percentile(durations[2:], (50, 95))
    print(f"{label}: {median:.2f} ms (p95 {tail:.2f}, n={count})", flush=True)
    return float(median)
