"""Presents a robosuite or LIBERO environment, which has neither spaces nor the five-value step, to Gymnasium."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array


def get_robosuite_env(env: Any) -> Any:
    """Return the robosuite environment inside LIBERO's, robosuite's and Gymnasium's wrappers."""
    inner = env
    while (wrapped := getattr(inner, "env", None)) is not None:
        inner = wrapped
    if not (hasattr(inner, "robots") and hasattr(inner, "sim")):
        raise PotvlaError(f"env: expected a robosuite or LIBERO environment, got {type(env).__name__}")
    return inner


class RobosuiteEnv(gymnasium.Env):
    """``info["success"]`` is the simulator's check. ``reset`` takes LIBERO's ``options={"init_state": state}``."""

    def __init__(self, env: Any) -> None:
        self.env, self._inner = env, get_robosuite_env(env)
        low, high = self._inner.action_spec
        self.action_space = gymnasium.spaces.Box(low, high, dtype=np.float64)
        observation = _convert_observation(self._inner._get_observations(force_update=True))
        self.observation_space = gymnasium.spaces.Dict({key: _create_box(value) for key, value in observation.items()})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            np.random.seed(seed)  # robosuite samples from the global generator.
        observation = self.env.reset()
        if (state := (options or {}).get("init_state")) is not None:
            observation = self.env.set_init_state(state)
        return _convert_observation(observation), {"success": bool(self._inner._check_success())}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, done, info = self.env.step(action)
        # robosuite's `done` means the horizon, and LIBERO's means success.
        is_success, truncated = bool(self._inner._check_success()), bool(self._inner.done)
        terminated = bool(done) and is_success and not truncated
        return _convert_observation(observation), float(reward), terminated, truncated, {**info, "success": is_success}

    def close(self) -> None:
        self.env.close()


def _convert_observation(observation: Mapping[str, Any]) -> dict[str, Array]:
    return {key: np.asarray(value) for key, value in observation.items()}


def _create_box(value: Array) -> gymnasium.spaces.Box:
    limits = np.iinfo(value.dtype) if value.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (0, 1) if value.dtype == bool else (-np.inf, np.inf)
    return gymnasium.spaces.Box(low, high, value.shape, value.dtype.type)
