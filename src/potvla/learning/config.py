"""The training options. This module does not import torch, so that `--help` works without it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingConfig:
    steps: int = 12_000
    batch: int = 256
    learning_rate: float = 2e-3
    width: int = 128
    layers: int = 4
    tokens: bool = True
    """--no-tokens trains the direct baseline."""
    seed: int = 0
