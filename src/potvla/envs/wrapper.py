"""The Gymnasium wrapper: runs a ``Monitor`` beside an environment, and reports its verdict in ``info``."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, SupportsFloat

import gymnasium

from potvla.config import DEFAULT_CONFIG, MonitorConfig
from potvla.errors import PotvlaError
from potvla.monitor import Monitor
from potvla.observation import Observation
from potvla.perception.segmenter import Segmenter
from potvla.plan.file import load_plan
from potvla.plan.schema import Plan
from potvla.plan.vocabulary import Recovery
from potvla.predicates.vlm import VlmCallback
from potvla.supervisor.verdict import Status, Verdict

PlanSource = Plan | str | Path | Callable[[gymnasium.Env], Plan]
SIMULATOR_CONFIG = replace(DEFAULT_CONFIG, noise_free_depth=True)


class Adapter(Protocol):
    """Reads a simulator's sensors."""

    def reset(self, plan: Plan) -> None:
        """Start an episode, after the environment's own reset."""

    def get_time(self) -> float:
        """Return the simulated time in seconds."""

    def read_observations(self) -> Sequence[Observation]:
        """Return one observation of the current state for each camera."""

    def close(self) -> None: ...


class MonitorWrapper(gymnasium.Wrapper):
    """Adds ``verdict``, ``is_success``, ``tokens`` and ``env_success`` to ``info``.

    Args:
        env: The environment.
        plan: A plan, a task file, or a function that makes a plan from ``env`` after each reset.
        adapter: Reads the environment's sensors.
        terminate: Whether a verdict of ``done`` or ``failed`` ends the episode.
        rate_hz: Monitor updates per simulated second. Steps in between repeat the last verdict and tokens.
        settle_timeout_s: Simulators report success while the object is still held or falling. If the environment
            terminates on its own success, it is stepped on for this long, or until the verdict is ``done``.
        config: The monitor's thresholds.
        segmenter: Supplies masks for observations that have none.
        ask: Answers ``ask`` predicates.
    """

    _verdict: Verdict
    _updated_t: float

    def __init__(
        self,
        env: gymnasium.Env,
        plan: PlanSource,
        adapter: Adapter,
        *,
        terminate: bool = False,
        rate_hz: float = 5.0,
        settle_timeout_s: float = 3.0,
        config: MonitorConfig = SIMULATOR_CONFIG,
        segmenter: Segmenter | None = None,
        ask: VlmCallback | None = None,
    ) -> None:
        super().__init__(env)
        if not rate_hz > 0:
            raise PotvlaError(f"rate_hz: expected a positive number, got {rate_hz!r}")
        if not settle_timeout_s >= 0:
            raise PotvlaError(f"settle_timeout_s: expected 0 or more, got {settle_timeout_s!r}")
        self.adapter = adapter
        self.monitor: Monitor | None = None
        """The current episode's monitor."""
        self._plan = load_plan(plan) if isinstance(plan, str | Path) else plan
        self._terminate, self._period_s, self._settle_timeout_s = terminate, 1 / rate_hz, settle_timeout_s
        self._config, self._segmenter, self._ask = config, segmenter, ask
        self._success_t = math.inf

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        plan = self._plan if isinstance(self._plan, Plan) else self._plan(self.env)
        self.adapter.reset(plan)
        self.monitor = Monitor(plan, self._segmenter, ask=self._ask, config=self._config)
        self._success_t = math.inf
        self._update_monitor(self.monitor)
        return observation, self._extend_info(info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self.monitor is None:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        observation, reward, terminated, truncated, info = self.env.step(action)
        t = self.adapter.get_time()
        if t < self._updated_t:
            raise PotvlaError(
                f"the simulated time stepped back from {self._updated_t:g} s to {t:g} s: restore a state inside "
                "reset(), so that the monitor starts from it"
            )
        is_settling = terminated and _read_success(info)
        self._success_t = min(self._success_t, t) if is_settling else math.inf
        is_settling = is_settling and t - self._success_t < self._settle_timeout_s
        is_last_step = truncated or (terminated and not is_settling)
        if t > self._updated_t and (is_last_step or t - self._updated_t >= self._period_s - 1e-6):
            self._update_monitor(self.monitor)
        elif self._verdict.completed or self._verdict.recovery is Recovery.RETRY:  # An event is reported once.
            self._verdict = replace(self._verdict, completed=(), recovery=Recovery.CONTINUE)
        if is_settling and self._verdict.status is not Status.DONE:
            terminated = False
        if self._terminate and self._verdict.status in (Status.DONE, Status.FAILED):
            terminated = True
        return observation, reward, bool(terminated), truncated, self._extend_info(info)

    def close(self) -> None:
        self.adapter.close()
        super().close()

    def _update_monitor(self, monitor: Monitor) -> None:
        verdicts = [monitor.update(observation) for observation in self.adapter.read_observations()]
        completed = tuple(name for verdict in verdicts for name in verdict.completed)
        # A retry is issued in one frame only, which may be any camera's.
        recovery = next((v.recovery for v in verdicts if v.recovery is Recovery.RETRY), verdicts[-1].recovery)
        self._verdict = replace(verdicts[-1], completed=completed, recovery=recovery)
        self._tokens = {key: value for key, value in monitor.tokens().items() if key != "metadata"}
        self._updated_t = self.adapter.get_time()

    def _extend_info(self, info: dict[str, Any]) -> dict[str, Any]:
        return {
            **info,
            "env_success": _read_success(info),
            "is_success": self._verdict.status is Status.DONE,
            "verdict": self._verdict,
            "tokens": self._tokens,
        }


def _read_success(info: dict[str, Any]) -> bool:
    """Return the environment's own success flag."""
    return bool(info.get("is_success", info.get("success", False)))
