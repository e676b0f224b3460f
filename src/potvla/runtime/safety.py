"""The safety layer, which converts action chunks to smooth commands within the robot's limits."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from potvla.action import ActionChunk, Command
from potvla.embodiment import BaseLimits, Embodiment
from potvla.errors import SafetyStop
from potvla.geometry import Array
from potvla.memory.snapshot import ObjectState
from potvla.observation import Observation


class MotionGuard(Protocol):
    """Limits motion by what the camera has seen. In real time, ``observe`` runs concurrently with the other methods."""

    def observe(self, observation: Observation, objects: Sequence[ObjectState]) -> None: ...

    def limit_velocity(self, velocity: Array, last: Command) -> Array:
        """Return the allowed part of a base velocity. It is called once per period, after ``last`` was sent."""

    def limit_position(self, start: Array, end: Array) -> Array:
        """Return the allowed end of a motion. A position is the joints followed by the base height."""


class SafetyLayer:
    """Interpolates each chunk from the last command, so that no chunk causes a discontinuity."""

    def __init__(self, start: Command, embodiment: Embodiment, guard: MotionGuard | None = None) -> None:
        self.embodiment, self._period_s, self._guard = embodiment, embodiment.control_period_s, guard
        self.command = start
        """The last command given."""
        self.stop_reason: str | None = None
        """The reason for the stop. It is never cleared."""
        # The joints and the base height are limited as one vector, with the height last.
        limits, fixed_base = (
            embodiment.limits,
            BaseLimits((0, 0, 0), (0, 0, 0), (start.base_height, start.base_height), 0, 1),
        )
        self._base = base = embodiment.base or fixed_base
        self._low, self._high = np.vstack([limits.position, base.height_range]).T
        self._speed = np.append(limits.speed, base.height_speed)
        self._speed_step = self._period_s * np.append(limits.acceleration, base.height_acceleration)
        self._position = np.append(start.joints, start.base_height)
        self._velocity = np.zeros_like(self._position)

    def observe(self, observation: Observation, objects: Sequence[ObjectState] = ()) -> None:
        """Pass a frame, and the plan's objects in it, to the guard."""
        if self._guard:
            self._guard.observe(observation, objects)

    def stop(self, reason: str) -> Command:
        """Latch a stop, and return a command with zero base velocity and held joints.

        Zero torque would drop the robot.
        """
        self.stop_reason = self.stop_reason or reason
        self.command = Command(self.command.joints, np.zeros(3), self.command.base_height)
        return self.command

    def play(self, chunk: ActionChunk, steps: int) -> Iterator[Command]:
        """Yield one command per period for the chunk's first ``steps`` actions. A stop ends it immediately."""
        check_chunk(chunk, self.embodiment)
        rows = np.clip(np.column_stack([chunk.joints, chunk.base_height])[:steps], self._low, self._high)
        ends = np.rint(np.arange(len(rows) + 1) * max(chunk.dt / self._period_s, 1.0)).astype(int)
        base_speed, base_step = np.array(self._base.speed), self._period_s * np.array(self._base.acceleration)
        start, violation = self._position, self._compute_violation(self._position)
        for row, target_velocity, periods in zip(rows, chunk.base_velocity, np.diff(ends).tolist(), strict=False):
            row = self._guard.limit_position(start, row) if self._guard else row
            # An action that increases the workspace violation is skipped.
            row_violation = self._compute_violation(row)
            end, violation = (row, row_violation) if row_violation <= violation else (start, violation)
            target_velocity = np.clip(target_velocity, -base_speed, base_speed)
            for period in range(1, periods + 1):
                if self.stop_reason:
                    return
                self._step_toward(start + (end - start) * period / periods)
                now = self.command.base_velocity
                allowed = self._guard.limit_velocity(target_velocity, self.command) if self._guard else target_velocity
                velocity = now + np.minimum(np.maximum(allowed - now, -base_step), base_step)
                self.command = Command(self._position[:-1], velocity, float(self._position[-1]))
                yield self.command
            start = end

    def _compute_violation(self, position: Array) -> float:
        return self.embodiment.compute_workspace_violation(position[:-1], position[-1])

    def _step_toward(self, target: Array) -> None:
        """Advance one period towards ``target``, slowly enough to brake before it and before the joint limits."""
        error = target - self._position
        target_velocity = np.copysign(np.minimum(self._compute_braking_speed(np.abs(error)), self._speed), error)
        slowest = np.maximum(
            self._velocity - self._speed_step, -self._compute_braking_speed(self._position - self._low)
        )
        fastest = np.minimum(
            self._velocity + self._speed_step, self._compute_braking_speed(self._high - self._position)
        )
        self._velocity = np.minimum(np.maximum(target_velocity, slowest), fastest)
        self._position = self._position + self._velocity * self._period_s

    def _compute_braking_speed(self, distance: Array) -> Array:
        """Return the highest speed from which braking in whole periods stops within ``distance``."""
        units = np.maximum(distance, 0.0) / (self._speed_step * self._period_s)
        periods = np.floor(np.sqrt(2 * units + 0.25) + 0.5)
        return self._speed_step * (units / periods + (periods - 1) / 2)


def check_chunk(chunk: ActionChunk, embodiment: Embodiment) -> None:
    if not isinstance(chunk, ActionChunk):
        raise SafetyStop(f"the policy gave a {type(chunk).__name__}; expected an ActionChunk")
    rows = len(chunk.joints)
    shapes = (chunk.joints.shape, chunk.base_velocity.shape, chunk.base_height.shape)
    if rows == 0 or shapes != ((rows, len(embodiment.joint_names)), (rows, 3), (rows,)):
        expected = f"(H, {len(embodiment.joint_names)}), (H, 3), (H,)"
        raise SafetyStop(f"the policy's chunk has the wrong shapes: {shapes}; expected {expected}")
    if not all(np.isfinite(part).all() for part in (chunk.joints, chunk.base_velocity, chunk.base_height)):
        raise SafetyStop("the policy's chunk holds a NaN or an infinity")
    if not 0 < chunk.dt <= 1:
        raise SafetyStop(f"the policy's chunk has steps of {chunk.dt} s; expected up to 1 s")
