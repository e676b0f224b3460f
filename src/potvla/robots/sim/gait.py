"""Commands the walking policy so that the pelvis tracks the virtual base frame."""

import math
from typing import NamedTuple

import numpy as np

from potvla.geometry import Array, compute_norm
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S

_AXIS_WEIGHTS = np.array([1.0, 1.0, 0.3])
"""Converts yaw to the displacement of a hand."""
_SWAY_DURATION_S = 0.35
"""The body sways for this long after a stop, and a restart within it keeps the phase."""
_TILT_FADE_RAD = (0.06, 0.11)
"""The controller fades out over this tilt range, so that the policy can recover.

Otherwise a knee against furniture would tip the robot over.
"""


class GaitParameters(NamedTuple):
    """These and ``STEERING`` come from ``tools/tune_gait.py``; ``first_phase`` from a sweep of its score."""

    stride_s: float = 0.565
    smoothing: float = 0.643
    """The filter gain of the pelvis error, per period."""
    lead_s: float = 0.047
    """The arms' latency, by which the pelvis pose is extrapolated for sway compensation."""
    crouch: float = 0.061
    hip: float = 0.026
    ankle: float = 0.015
    narrow: float = 0.021
    """Offsets to the policy's stance in radians, hidden from its observation."""
    stop_speed_m_s: float = 0.056
    stop_distance_m: float = 0.024
    """The legs stop below this speed, and within this distance."""
    start_speed_m_s: float = 0.105
    start_distance_m: float = 0.043
    """They start above this speed, or beyond this distance."""
    first_phase: float = 0.7
    last_phase: float = 2.144
    standing_gain: float = 1.15
    standing_lean: float = 0.002
    """The gain and offset of the simulated lean while standing."""


GAIT = GaitParameters()
STEERING = np.array([
    [5.674, 1.842, 2.643, 1.097, 0.415, 1.066, -0.023],
    [8.535, 1.349, 2.133, 1.492, 0.676, -0.418, 0.112],
    [7.956, 1.057, 1.959, 0.916, 0.189, -0.758, 0.024],
    [-0.969, -0.082, -0.437, -0.057, -0.03, 1.081, -0.01],
    [-0.517, -0.046, -0.012, -0.042, -0.023, 0.578, -0.005],
])  # fmt: skip
"""Feedback gains. The rows are forward, lateral and yaw velocity, then forward and lateral simulated lean.

The columns, along each row's axis, are: the pelvis error, its rate and its integral; the base velocity and
acceleration; the upper body's centre-of-mass offset; and a constant.
"""
_AXES = [0, 1, 2, 0, 1]


class GaitCommand(NamedTuple):
    velocity: Array
    lean: Array
    phases: Array
    """The gait phase of each foot."""


class GaitController:
    def __init__(self) -> None:
        self.error, self._integral = np.zeros((2, 3))
        """The filtered pelvis error: x, y and yaw."""
        self.stepping, self._phase, self._state_duration_s = True, 0.0, 0.0

    def __call__(self, error: Array, velocity: Array, acceleration: Array, shift: Array, tilt: float) -> GaitCommand:
        """Return the gait command. Call it once per period."""
        rate = GAIT.smoothing * (error - self.error) / CONTROL_PERIOD_S
        self.error = self.error + CONTROL_PERIOD_S * rate
        upright = float(np.interp(tilt, _TILT_FADE_RAD, (1.0, 0.0)))
        self._integral = upright * np.clip(self._integral + CONTROL_PERIOD_S * error, -0.1, 0.1)
        signals = np.column_stack([self.error, rate, self._integral, velocity, acceleration, shift, np.ones(3)])
        target, lean = np.split(upright * np.clip((STEERING * signals[_AXES]).sum(axis=1), -1, 1), [3])
        self._tick(
            compute_norm(velocity * _AXIS_WEIGHTS) if upright > 0.5 else math.inf,
            compute_norm(self.error * _AXIS_WEIGHTS),
        )
        if self.stepping:
            return GaitCommand(target, lean, self._phase + np.array([0.0, math.pi]))
        return GaitCommand(np.zeros(3), GAIT.standing_gain * lean + (GAIT.standing_lean, 0.0), np.full(2, math.pi))

    def _tick(self, speed: float, distance: float) -> None:
        """Advance the phase. Stepping stops only after a full stride, at the phase with the least sway."""
        step = 2 * math.pi * CONTROL_PERIOD_S / GAIT.stride_s
        self._phase, self._state_duration_s = self._phase + step, self._state_duration_s + CONTROL_PERIOD_S
        may_stop = self._state_duration_s > GAIT.stride_s and (self._phase - GAIT.last_phase) % math.pi < step
        if not self.stepping and (speed > GAIT.start_speed_m_s or distance > GAIT.start_distance_m):
            if self._state_duration_s > _SWAY_DURATION_S:
                self._phase = GAIT.first_phase
            self.stepping, self._state_duration_s = True, 0.0
        elif self.stepping and speed < GAIT.stop_speed_m_s and distance < GAIT.stop_distance_m and may_stop:
            self.stepping, self._state_duration_s = False, 0.0
