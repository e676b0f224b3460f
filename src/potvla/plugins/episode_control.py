"""Drives a LeRobot robot by the verdicts of one episode: by the policy, back to its initial pose, or holding still."""

import logging
from collections import deque
from typing import Any

import numpy as np
from lerobot.processor import transition_to_robot_action
from lerobot.robots import episode_ended
from lerobot.rollout.strategies.core import send_next_action

from potvla.geometry import Array
from potvla.monitor import Monitor
from potvla.plan.vocabulary import Reason, Recovery
from potvla.runtime.sequencing import Phase, VerdictSequencer
from potvla.supervisor.verdict import Verdict

Action = dict[str, float]
_logger = logging.getLogger(__name__)


class EpisodeController:
    """Call ``observe`` and then ``act`` once per frame. A frame has ``interpolation_multiplier`` control ticks."""

    def __init__(self, strategy: Any, ctx: Any, timer: Any, monitor: Monitor, return_duration_s: float) -> None:
        self._strategy, self._ctx, self._timer, self._monitor = strategy, ctx, timer, monitor
        self._config, self._robot, self._engine = ctx.runtime.cfg, ctx.hardware.robot_wrapper, ctx.policy.inference
        self._interpolator = strategy._require_interpolator()
        self._sequencer = VerdictSequencer(monitor, can_replan=False)
        self._return_tick_count = round(return_duration_s * self._config.fps) * self._config.interpolation_multiplier
        self._return_actions: deque[Action] = deque()
        self._last_action: Action | None = None
        self._phase, self._is_paused = Phase.ACTING, False
        self._last_reason: Reason | None = None
        self._was_holding, self.retry_count = False, 0

    @property
    def is_running(self) -> bool:
        is_interrupted = self._ctx.runtime.shutdown_event.is_set() or episode_ended(self._robot.inner)
        return self._phase is not Phase.FINISHED and not is_interrupted

    def get_last_action(self) -> Array | None:
        return None if self._last_action is None else np.array(list(self._last_action.values()))

    def observe(self) -> dict[str, Any] | None:
        """Return the robot's processed observation, or None while a compiled policy warms up."""
        self._start_tick(is_new_frame=True)
        return None if self._strategy._handle_warmup(self._config.use_torch_compile, self._timer) else self._observation

    def act(self, verdict: Verdict) -> Action:
        """Send this frame's commands, and return the last."""
        previous_phase, self._phase = self._phase, self._sequencer.select_phase(verdict, verdict.t).phase
        starts_search = self._phase is Phase.SEARCHING and previous_phase is not Phase.SEARCHING
        has_moved = verdict.reason is Reason.OBJECT_MOVED and self._last_reason is not Reason.OBJECT_MOVED
        # A slip before the pick is confirmed costs the monitor no retry, but the policy has to start over as well.
        has_slipped = has_moved and self._was_holding and not self._is_holding()
        if verdict.recovery is Recovery.RETRY or (has_slipped and self._monitor.subtask.type == "pick"):
            _logger.info("Retrying: %s", verdict.detail)
            self.retry_count += 1
            self._start_return()
        # During a pick the hand itself hides the object, and a return would undo the approach.
        elif starts_search and self._monitor.subtask.type != "pick" and not self._is_holding():
            self._start_return()
        elif has_moved:
            self._set_paused(True)  # The queued actions aim at the object's old position.
        self._last_reason, self._was_holding = verdict.reason, self._is_holding()
        if self._phase in (Phase.CONFIRMING, Phase.FINISHED):
            self._return_actions.clear()
        for tick in range(self._config.interpolation_multiplier):
            if tick:
                self._start_tick(is_new_frame=False)
            self._last_action = self._send_action()
            self._engine.pump_query(self._observation)
            self._timer.wait()
        assert self._last_action is not None
        return self._last_action

    def stop(self) -> None:
        """Stop inference, and any base velocity that the last action commanded."""
        self._set_paused(True)
        if self._last_action and self._robot.hardware_failure is None:
            self._send_directly(self._make_hold_action())

    def _start_tick(self, is_new_frame: bool) -> None:
        self._strategy._tick(self._timer, new_cycle=is_new_frame)
        with self._timer.section("observe"):
            self._raw_observation = self._robot.get_observation()
            self._observation = self._ctx.processors.robot_observation_processor(self._raw_observation)
        if self._interpolator.needs_new_action():
            self._engine.notify_observation(self._observation)

    def _send_action(self) -> Action:
        self._set_paused(bool(self._return_actions) or self._phase in (Phase.CONFIRMING, Phase.FINISHED))
        if self._is_paused:
            action = self._return_actions.popleft() if self._return_actions else self._make_hold_action()
            return self._send_directly(action)
        step = send_next_action(self._observation, self._raw_observation, self._ctx, self._interpolator, self._timer)
        return self._make_hold_action() if step is None else transition_to_robot_action(step)

    def _send_directly(self, action: Action) -> Action:
        self._robot.send_action(self._ctx.processors.robot_action_processor((dict(action), self._raw_observation)))
        return action

    def _make_hold_action(self) -> Action:
        """Positions keep their last target, which keeps a grasp. Velocities are zero."""
        targets = self._last_action or self._raw_observation
        return {key: float(targets[key]) if key.endswith(".pos") else 0.0 for key in self._ctx.data.ordered_action_keys}

    def _start_return(self) -> None:
        """Drop the queued actions. An empty hand also moves to the initial pose, from which the policy starts over."""
        self._set_paused(True)
        if self._is_holding():
            return
        start, initial = self._make_hold_action(), self._ctx.hardware.initial_position or {}
        fractions = (1 - np.cos(np.linspace(0, np.pi, self._return_tick_count + 1)[1:])) / 2
        self._return_actions = deque(
            {key: value + fraction * (initial.get(key, value) - value) for key, value in start.items()}
            for fraction in fractions.tolist()
        )

    def _is_holding(self) -> bool:
        snapshot = self._monitor.snapshot
        is_carried = any(state.held_by for state in snapshot.objects.values())
        return is_carried or any(hand.holding for hand in snapshot.hands.values())

    def _set_paused(self, is_paused: bool) -> None:
        """A pause drops every queued action."""
        if is_paused and not self._is_paused:
            self._engine.pause()
            self._strategy.reset_control_state()
        elif self._is_paused and not is_paused:
            self._engine.resume()
            self._engine.notify_observation(self._observation)
        self._is_paused = is_paused
