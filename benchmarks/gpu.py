"""Times GR00T N1.7, SAM 3 and SAM 2.1 at full size with random weights. Needs the ``train`` and ``sam`` extras."""

import gc
import platform
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import gpu_groot
import gpu_sam
import torch
import tyro
from gpu_timing import DEVICE


def main(
    models: tuple[Literal["groot", "sam3", "sam2"], ...] = ("groot", "sam3", "sam2"),
    count: int = 200,
    tiny: bool = False,
) -> None:
    """Prints latencies, and errors against the eager float32 models.

    Args:
        models: The models to time.
        count: Timed calls per figure. SAM and eager GR00T get a tenth of it.
        tiny: Use tiny GR00T and SAM 3 models, to check the benchmark on a CPU.
    """
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "lerobot"))
    hardware = torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU"
    print(f"{hardware}, Python {platform.python_version()}, {versions}")
    for model in models:
        if model == "groot":
            with TemporaryDirectory() as directory:
                gpu_groot.run_benchmark(Path(directory), tiny, count)
        elif model == "sam3":
            gpu_sam.run_sam3_benchmark(tiny, max(1, count // 10))
        else:
            gpu_sam.run_sam2_benchmark(max(1, count // 10))
        gc.collect()


if __name__ == "__main__":
    tyro.cli(main)
