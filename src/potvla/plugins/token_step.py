"""Processor steps that compute object tokens at inference. They are saved with the checkpoint."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from lerobot.lerobot_types import EnvTransition, TransitionKey
from lerobot.processor import PolicyActionProcessorStep, ProcessorStep, ProcessorStepRegistry
from torch import Tensor

from potvla import tokens
from potvla.data.episode import STATE
from potvla.data.monitor_setup import parse_setup
from potvla.geometry import Array
from potvla.plugins.live_monitor import LiveMonitor, select_image_keys


@dataclass
@ProcessorStepRegistry.register(name="potvla_object_tokens")
class ObjectTokenStep(ProcessorStep):
    """Runs one ``Monitor`` for each row of the batch. Each call is one frame, ``1 / fps`` after the last.

    It passes on a training batch, whose tokens are in the sidecars, and a request to ``serve``, which has no depth.
    """

    setup: str | None = None
    fps: float | None = None
    state_names: list[str] = field(default_factory=list)
    action_names: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.external_tokens: tokens.Tokens | None = None
        """Set by the rollout strategy, whose monitor then replaces this step's."""
        self.reset()

    def reset(self) -> None:
        self.last_actions: Array | None = None
        self._monitors: list[LiveMonitor] = []
        self._frame_count = 0

    def __call__(self, transition: EnvTransition) -> EnvTransition:
        observation = transition.get(TransitionKey.OBSERVATION) or {}
        data = transition.get(TransitionKey.COMPLEMENTARY_DATA) or {}
        images = {key: value for key, value in observation.items() if getattr(value, "ndim", 0) >= 3}
        channel_counts = {key: 3 if 3 in value.shape[1:] else 1 for key, value in images.items()}
        if self.external_tokens:
            payloads = [self.external_tokens]
        elif "frame_index" in data or 1 not in channel_counts.values():
            return transition
        else:
            payloads = self._update_monitors(observation, channel_counts, data.get("task", ""))
        inputs = [tokens.get_model_inputs(payload) for payload in payloads]
        arrays = {key: torch.from_numpy(np.stack([row[key] for row in inputs])) for key in tokens.MODEL_KEYS}
        return transition | {TransitionKey.COMPLEMENTARY_DATA: data | arrays}

    def transform_features(self, features: dict[Any, dict[str, Any]]) -> dict[Any, dict[str, Any]]:
        return features

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("setup", "fps", "state_names", "action_names")}

    def _update_monitors(
        self, observation: dict[str, Tensor], channel_counts: dict[str, int], task: str | list[str]
    ) -> list[tokens.Tokens]:
        states = observation[STATE].cpu().numpy()
        if not self._monitors:
            setup, tasks = parse_setup(self.setup), [task] * len(states) if isinstance(task, str) else task
            self._keys = select_image_keys(setup, channel_counts)
            self._monitors = [LiveMonitor(setup, text, self.state_names, self.action_names) for text in tasks]
        colors, depths = (observation[key].cpu() for key in self._keys)
        colors = (colors * 255).round() if colors.is_floating_point() else colors
        colors = colors.byte().permute(0, 2, 3, 1).contiguous().numpy()
        assert self.fps
        for row, live in enumerate(self._monitors):
            last_action = None if self.last_actions is None else self.last_actions[row]
            live.update(self._frame_count / self.fps, colors[row], depths[row].numpy(), states[row], last_action)
        self._frame_count += 1
        return [live.monitor.tokens() for live in self._monitors]


@dataclass
@ProcessorStepRegistry.register(name="potvla_record_action")
class RecordActionStep(PolicyActionProcessorStep):
    """The last postprocessor step. It gives ``token_step`` the action, from which a gripper's stall is detected."""

    token_step: ObjectTokenStep | None = None

    def action(self, action: Tensor) -> Tensor:
        if self.token_step and action.ndim == 2:
            self.token_step.last_actions = action.detach().float().cpu().numpy()
        return action

    def transform_features(self, features: dict[Any, dict[str, Any]]) -> dict[Any, dict[str, Any]]:
        return features
