"""Feature standardisation as a module, so that its statistics are saved with the weights."""

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """Standardises the last axis to zero mean and unit variance.

    A feature with a ``knee`` first goes through ``asinh(x / knee)``, which resolves millimetres near zero and
    compresses decimetres. The standard deviation has a ``floor``, for constant features.
    """

    def __init__(self, knee: Tensor, floor: float = 0.01) -> None:
        super().__init__()
        self.floor = floor
        self.register_buffer("knee", knee.float())
        self.register_buffer("mean", torch.zeros(len(knee)))
        self.register_buffer("spread", torch.ones(len(knee)))

    def fit_statistics(self, samples: Tensor) -> None:
        compressed = self._compress(samples.reshape(-1, len(self.knee)))
        self.mean.copy_(compressed.mean(dim=0))
        self.spread.copy_(compressed.std(dim=0).clamp_min(self.floor))

    def forward(self, values: Tensor) -> Tensor:
        return ((self._compress(values) - self.mean) / self.spread).clamp(-8.0, 8.0)

    def restore_values(self, standard: Tensor) -> Tensor:
        compressed = standard.clamp(-8.0, 8.0) * self.spread + self.mean
        return torch.where(self.knee > 0, self.knee * torch.sinh(compressed), compressed)

    def _compress(self, values: Tensor) -> Tensor:
        return torch.where(self.knee > 0, torch.asinh(values / self.knee.clamp_min(1e-9)), values)
