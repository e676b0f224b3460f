"""The faults that the simulated G1 can inject, and the imperfect walking response that it always has."""

import numpy as np

from potvla.geometry import Array

FAULTS = (
    *("tilt", "hot-motor", "motor-fault", "hand-error"),
    *("stale-state", "stale-hand", "stale-camera", "no-odometry", "link-down"),
    *("button", "stick", "no-remote"),
    *("damped", "running", "refusing", "unanswered"),
    *("23-joints", "locked-waist"),
    *("left-index-first", "right-index-first", "height-ignored", "height-refused", "height-saturated", "no-profile"),
)
MODES = {"damped": 1, "running": 802}
MACHINE_TYPES = {"23-joints": 4, "locked-waist": 6}
HEIGHT_RESPONSES = {"height-ignored": "ignored", "height-refused": "ignored", "height-saturated": "other"}

_DEAD_BAND = 0.1
"""In m/s, and in rad/s for rotation."""
_GAINS, _LINEAR_SPEEDS, _ANGULAR_SPEEDS = (0.43, 0.9), (0.2, 0.5), (0.3, 0.8)
"""The achieved fraction of a command, at and below the first speed and at and above the second."""


def compute_walking_response(velocity: Array) -> Array:
    """Return the steady velocity for a commanded one.

    Users report the dead band and the low gain of small commands; the rest is assumed.
    """
    linear_gain, angular_gain = (
        np.interp(speed, speeds, _GAINS) * (speed >= _DEAD_BAND)
        for speed, speeds in ((np.hypot(*velocity[:2]), _LINEAR_SPEEDS), (abs(velocity[2]), _ANGULAR_SPEEDS))
    )
    return velocity * (linear_gain, linear_gain, angular_gain)
