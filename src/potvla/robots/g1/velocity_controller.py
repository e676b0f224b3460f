"""Compensates for the walking controller, which ignores slow commands and falls short on small ones."""

import numpy as np

from potvla.geometry import Array
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S
from potvla.robots.g1.model.embodiment import G1Limits

_STOP_SPEED = np.array([0.015, 0.04])
"""Slower requests are sent as zero. Each pair here is for translation (m/s) and rotation (rad/s)."""
_MIN_SPEED = np.array([0.12, 0.12])
_MAX_CORRECTION = np.array([0.2, 0.3])
_INTEGRAL_GAIN_PER_S, _LAG_S = 5.0, 0.2


class VelocityController:
    """Adjusts the speed by the integral of its measured error. The direction is never changed, and zero stays zero.

    It assumes no response curve: on a robot that follows its commands, the correction goes to zero.
    """

    def __init__(self) -> None:
        self._expected_velocity, self._correction = np.zeros(3), np.zeros(2)
        self._max_velocity = np.array(G1Limits().base.speed)

    def compute_command(self, velocity: Array, measured_velocity: Array | None) -> Array:
        """Return the velocity to send. Call it once per period; ``measured_velocity`` is None without odometry."""
        self._expected_velocity += CONTROL_PERIOD_S / _LAG_S * (velocity - self._expected_velocity)
        speeds = np.array([np.hypot(*velocity[:2]), abs(velocity[2])])
        is_moving = speeds > _STOP_SPEED
        direction = velocity * (is_moving / np.maximum(speeds, 1e-9))[[0, 0, 1]]
        error = np.zeros(3) if measured_velocity is None else (self._expected_velocity - measured_velocity) * direction
        correction = self._correction + _INTEGRAL_GAIN_PER_S * CONTROL_PERIOD_S * np.add.reduceat(error, [0, 2])
        is_controlled = is_moving & (measured_velocity is not None)
        self._correction = is_controlled * np.clip(correction, -_MIN_SPEED, _MAX_CORRECTION)
        command = direction * (np.maximum(speeds, _MIN_SPEED) + self._correction)[[0, 0, 1]]
        excess = np.maximum(np.abs(command) / self._max_velocity, 1.0)
        return command / (excess[:2].max(), excess[:2].max(), excess[2])
