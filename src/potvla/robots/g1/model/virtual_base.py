"""A base frame that follows the commanded velocity, while a walking robot's pelvis sways within it."""

import numpy as np

from potvla.geometry import Array, make_planar_pose, make_yaw_matrix
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S

_LAG_S = 0.1
"""The time constant of the frame's velocity."""
_MAX_PELVIS_OFFSET, _OFFSET_GAIN = np.array([(-0.025, -0.05, -0.15), (0.05, 0.05, 0.15)]), 0.2
"""Beyond these x, y and yaw offsets, the frame follows the pelvis by this fraction of the excess per period.

The backward limit is smallest, since lag shortens the arms' reach.
"""


class VirtualBaseFrame:
    """``initial_pose`` is x, y and yaw in the world. The frame follows the pelvis by ``follow_gain`` per period."""

    def __init__(self, initial_pose: Array, follow_gain: float = 0.0) -> None:
        self._planar_pose, self._follow_gain = np.array(initial_pose, float), follow_gain
        self._velocity, self.acceleration = np.zeros((2, 3))

    def predict_pose(self, seconds: float = 0.0) -> Array:
        """Return ``T_world_base``, extrapolated by ``seconds``."""
        return make_planar_pose(*self._planar_pose + make_yaw_matrix(self._planar_pose[2]) @ (seconds * self._velocity))

    def step(self, velocity: Array, pelvis_offset: Array) -> None:
        """Advance one period. ``pelvis_offset`` is the x, y and yaw of the pelvis from its nominal pose."""
        self.acceleration = (velocity - self._velocity) / _LAG_S
        self._velocity = self._velocity + CONTROL_PERIOD_S * self.acceleration
        pull = (
            _OFFSET_GAIN * (pelvis_offset - np.clip(pelvis_offset, *_MAX_PELVIS_OFFSET))
            + self._follow_gain * pelvis_offset
        )
        self._planar_pose += make_yaw_matrix(self._planar_pose[2]) @ (CONTROL_PERIOD_S * self._velocity + pull)
