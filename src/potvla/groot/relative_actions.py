"""Relative actions for a data set whose state does not line up with its action.

Upstream subtracts the state from the action by position. Here the state is first reordered by name, and an action
channel that has no state, such as a base velocity, stays absolute.
"""

from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.processor import ObservationProcessorStep, ProcessorStepRegistry
from numpy.lib.stride_tricks import sliding_window_view

from potvla.data.dataset import Dataset
from potvla.data.episode import ACTION, STATE
from potvla.data.stats import compute_statistics
from potvla.errors import PotvlaError
from potvla.groot.configuration_potvla import PotvlaConfig


@dataclass
@ProcessorStepRegistry.register(name="potvla_align_state")
class AlignStateStep(ObservationProcessorStep):
    """Gathers the state channels at ``indices``. The index -1 gives a zero."""

    indices: list[int] = field(default_factory=list)

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        return observation | {STATE: torch.nn.functional.pad(observation[STATE], (0, 1))[..., self.indices]}

    def transform_features(self, features: dict[Any, dict[str, Any]]) -> dict[Any, dict[str, Any]]:
        return features

    def get_config(self) -> dict[str, Any]:
        return {"indices": self.indices}


def needs_alignment(config: PotvlaConfig) -> bool:
    """Return whether relative actions would pair channels of different names, although some names match."""
    state, action = config.state_names, config.action_names
    is_aligned = state[: len(action)] == action
    return config.use_relative_actions and not is_aligned and not set(state).isdisjoint(action)


def align_state(config: PotvlaConfig, dataset_meta: Any) -> tuple[AlignStateStep, dict[str, Any], Any]:
    """Return the step, and the statistics and metadata for upstream's factory. ``config`` gains exclusions."""
    state, action = config.state_names, config.action_names
    indices = [state.index(name) if name in state else -1 for name in action]
    indices += [index for index in range(len(state)) if index not in indices]
    config.relative_exclude_joints = [*config.relative_exclude_joints, *(name for name in action if name not in state)]
    is_relative = [not any(part.lower() in name.lower() for part in config.relative_exclude_joints) for name in action]
    horizon, chunks = len(config.action_delta_indices), []
    for episode in Dataset(Path(dataset_meta.root)).list_episodes():
        if episode.length >= horizon:
            columns = episode.read_columns(STATE, ACTION)
            offsets = columns[STATE][: episode.length - horizon + 1, indices[: len(action)]] * is_relative
            chunks.append(sliding_window_view(columns[ACTION], horizon, axis=0).swapaxes(1, 2) - offsets[:, None])
    if not chunks:
        raise PotvlaError(f"use_relative_actions: expected an episode of at least chunk_size = {horizon} frames")
    state_statistics = {
        name: values if name == "count" else np.append(values, 0)[indices]
        for name, values in dataset_meta.stats[STATE].items()
    }
    aligned_meta = copy(dataset_meta)
    aligned_meta.stats = dataset_meta.stats | {STATE: state_statistics}
    relative = {name: np.array(values) for name, values in compute_statistics(np.concatenate(chunks)).items()}
    return AlignStateStep(indices), aligned_meta.stats | {ACTION: relative}, aligned_meta
