"""Collects demonstrations as one ``.npz`` per episode, with tokens from the same ``Monitor`` as a live run."""

import io
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from potvla import tokens
from potvla.action import ActionChunk
from potvla.bench.task_registry import find_plan, scale_timeouts
from potvla.bench.teachers.teacher import Teacher
from potvla.bench.trial import SeedNamespace, Trial, TrialConfig
from potvla.files import write_atomic
from potvla.geometry import Array
from potvla.learning.dataset import read_episode
from potvla.observation import Observation
from potvla.plan.schema import Plan
from potvla.policies import inputs
from potvla.policies.onnx_policy import OnnxPolicy
from potvla.robots.g1.model import waypoints
from potvla.runtime.protocols import PolicyRequest
from potvla.supervisor.verdict import Verdict
from potvla.workers import run_all

_SCALE = np.zeros(waypoints.CHANNELS)
_SCALE[waypoints.TRANSLATION["right"]], _SCALE[waypoints.ROTATION["right"]] = 0.005, 0.04
_SCALE[waypoints.TRANSLATION["left"]], _SCALE[waypoints.ROTATION["left"]] = 0.003, 0.03
_SCALE[waypoints.BASE_VELOCITY] = (0.015, 0.015, 0.02)
_IMPULSE_RATE, _GRIP_FLIP_RATE = 0.03, 0.006
"""The probability per step, at level 1, of a large impulse and of an inverted grip."""


class ActionNoise:
    def __init__(self, level: float, rng: np.random.Generator) -> None:
        self._level, self._rng = level, rng
        self._drift = np.zeros(waypoints.CHANNELS)
        self._flip_step_count = 0

    def __call__(self, rows: Array) -> Array:
        rng = self._rng
        size = 6.0 if rng.random() < _IMPULSE_RATE * self._level else self._level
        self._drift = 0.5 * self._drift + size * _SCALE * rng.normal(size=len(_SCALE))
        noisy = rows + self._drift * np.minimum(np.arange(1, len(rows) + 1) / 2, 1.0)[:, None]
        self._flip_step_count = 3 if rng.random() < _GRIP_FLIP_RATE * self._level else max(self._flip_step_count - 1, 0)
        if self._flip_step_count:
            noisy[:, waypoints.GRIP["right"]] = 1 - noisy[:, waypoints.GRIP["right"]].round()
        return noisy


_NOISE_LEVELS = (0.0, 0.3, 0.6, 1.0)
_WIDTHS = (160, 160, 192, 192, 192, 192, 192, 192, 192, 320)
_DROPS = 0.1
_EXTENDED_FRACTION = 0.12
"""The fraction of episodes whose subtasks continue after completion, as in variants without a verifier."""
_EVERY_FRAME = 0.2
"""The fraction of episodes with masks in every frame, so that the policy is trained on both kinds of tokens."""


class CollectionJob(NamedTuple):
    task: str
    seed: int
    directory: Path
    checkpoint: Path | None
    """A checkpoint that acts while the teacher labels; None lets the teacher act."""
    legs: bool = False

    @property
    def path(self) -> Path:
        return (
            self.directory
            / f"{self.task}-{self.seed:07d}{'-relabelled' if self.checkpoint else ''}{'-legs' * self.legs}.npz"
        )


class _LabellingPolicy:
    """A ``Policy`` that records the teacher's action as the label, and executes a noisy or learned action."""

    def __init__(self, policy: OnnxPolicy | None, noise: ActionNoise) -> None:
        self._teacher, self._policy, self._noise = Teacher(), policy, noise
        self.samples: list[dict[str, Array]] = []

    def predict_chunk(self, request: PolicyRequest) -> ActionChunk:
        label = self._teacher.predict_waypoints(request)
        sample = inputs.build_network_inputs(request.policy_input) | {
            "prompt": np.array(request.prompt),
            "action": label.astype(np.float32),
        }
        self.samples.append(sample)
        rows = self._policy.predict_waypoints(request.policy_input) if self._policy else label
        return waypoints.to_chunk(self._noise(rows), request.observation.hands, request.command)


_load = cache(OnnxPolicy)


def collect_demonstrations(episodes: Sequence[CollectionJob]) -> Iterator[tuple[int, bool]]:
    """Yield each episode's sample count and success. Existing episodes are kept."""
    return run_all(_collect_episode, episodes)


def _collect_episode(episode: CollectionJob) -> tuple[int, bool]:
    if not episode.path.exists():
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **_demonstrate(episode))
        write_atomic(episode.path, buffer.getvalue())
    stored = read_episode(episode.path, ("action", "success"))
    return len(stored["action"]), bool(stored["success"])


def _demonstrate(episode: CollectionJob) -> dict[str, Array]:
    rng = np.random.default_rng([episode.seed, *episode.task.encode()])
    plan = scale_timeouts(find_plan(episode.task), factor=0.7, retries=1)
    if is_extended := rng.random() < _EXTENDED_FRACTION:
        plan = _extend_goal_windows(plan, int(rng.integers(3, 10)))
    # No pushes: they are the ``perturbation`` shift, which is held out from training.
    drop, width = int(rng.integers(1, 3)) * (rng.random() < _DROPS), int(rng.choice(_WIDTHS))
    setup = TrialConfig(
        plan,
        episode.task,
        episode.seed,
        SeedNamespace.TRAINING,
        drop=drop,
        width=width,
        every_frame=rng.random() < _EVERY_FRAME,
        legs=episode.legs,
    )
    policy = _load(episode.checkpoint) if episode.checkpoint else None
    demonstrator = _LabellingPolicy(policy, ActionNoise(rng.choice(_NOISE_LEVELS) * (0.3 if policy else 1.0), rng))
    types = {subtask.name: plan.build_prompt(subtask) for subtask in plan.subtasks}
    endings: list[tuple[str, float]] = []

    def on_frame(_: Observation, verdict: Verdict) -> None:
        endings.extend((types[name], verdict.t) for name in verdict.completed)

    result, success = Trial(setup).run(demonstrator, on_frame)
    if result.interrupted:
        raise KeyboardInterrupt
    # Subtask durations come only from the teacher's runs without retries.
    timed = endings if success and not (policy or is_extended) and len(endings) == len(plan.subtasks) else []
    samples = demonstrator.samples
    return {key: np.stack([sample[key] for sample in samples]) for key in samples[0]} | {
        "success": np.array(success),
        "token_schema": np.array(tokens.SCHEMA),
        "subtask_types": np.array([kind for kind, _ in timed], str),
        "subtask_seconds": np.diff([0.0, *(t for _, t in timed)]),
    }


def _extend_goal_windows(plan: Plan, frames: int) -> Plan:
    subtasks = [
        s.model_copy(update={"goals": tuple(g.model_copy(update={"stable": g.stable + frames}) for g in s.goals)})
        for s in plan.subtasks
    ]
    return plan.model_copy(update={"subtasks": tuple(subtasks)})
