"""LeRobot's feature statistics, per episode and aggregated."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from potvla.geometry import Array

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOMENTS = ("min", "max", "mean", "std")


def compute_statistics(values: Array) -> dict[str, Any]:
    """Return the statistics over the first axis, as lists."""
    values = values.astype(np.float64)
    quantiles = np.quantile(values, list(_QUANTILES.values()), axis=0).tolist()
    moments = {name: getattr(values, name)(axis=0).tolist() for name in _MOMENTS}
    return moments | dict(zip(_QUANTILES, quantiles, strict=True)) | {"count": [len(values)]}


def aggregate_statistics(episodes: Sequence[Mapping[str, Any]], key: str) -> dict[str, Any]:
    """Pool the ``stats/KEY/...`` columns of the episode table. The quantiles enclose those of the pooled frames."""
    columns = {name: np.array([row[f"stats/{key}/{name}"] for row in episodes]) for name in (*_MOMENTS, *_QUANTILES)}
    counts = np.array([row[f"stats/{key}/count"][0] for row in episodes])
    mean = np.average(columns["mean"], axis=0, weights=counts)
    pooled = {
        "min": columns["min"].min(axis=0),
        "max": columns["max"].max(axis=0),
        "mean": mean,
        "std": np.sqrt(np.average(columns["std"] ** 2 + (columns["mean"] - mean) ** 2, axis=0, weights=counts)),
        "count": counts.sum(keepdims=True),
        "q50": np.average(columns["q50"], axis=0, weights=counts),
        **{name: columns[name].min(axis=0) for name in ("q01", "q10")},
        **{name: columns[name].max(axis=0) for name in ("q90", "q99")},
    }
    return {name: values.tolist() for name, values in pooled.items()}
