"""Decides whether a frame is new evidence, and puts the frames of all cameras on one monotonic clock."""

import math
import zlib
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from potvla.config import MonitorConfig
from potvla.observation import Observation


class FrameTime(NamedTuple):
    t: float
    """Seconds on the monotonic clock. It equals the timestamp until a clock steps back."""
    stale_reason: str | None = None
    """Why the frame is no evidence, or None if it is."""
    signature: Hashable = None
    """Equal for two frames only if they show the same depth image."""
    clock_step: float = 0.0
    """By how many seconds the timestamps stepped back at this frame."""


class _CameraState(NamedTuple):
    timestamp: float = -math.inf
    signature: Hashable = None
    offset: float = 0.0
    """From this camera's timestamps to the monotonic clock."""


class FrameClock:
    def __init__(self, config: MonitorConfig) -> None:
        self._config = config
        self._cameras: dict[str | None, _CameraState] = {}
        self._t = -math.inf

    def has_other_camera(self, camera_id: str | None, t: float) -> bool:
        """Whether another camera gave a fresh frame within ``max_camera_lag_s`` of the monotonic time ``t``."""
        oldest = t - self._config.max_camera_lag_s
        return any(key != camera_id and last.timestamp + last.offset >= oldest for key, last in self._cameras.items())

    def register_frame(self, observation: Observation) -> FrameTime:
        """Return the frame's monotonic time, and whether it is stale."""
        config, last = self._config, self._cameras.get(observation.camera_id, _CameraState())
        signature = observation.t if config.noise_free_depth else _compute_signature(observation)
        step, offset = last.timestamp - observation.t, last.offset
        is_reset = step > config.clock_reset_s and signature != last.signature
        if is_reset:
            offset = self._t + config.correlation_time_s - observation.t
        lag = self._t - observation.t - offset
        t = max(self._t, observation.t + offset)
        for part, stamp in (("colour", observation.t_color), ("pose", observation.t_pose)):
            if stamp is not None and (skew := abs(stamp - observation.t)) > config.max_skew_s:
                return FrameTime(t, f"the {part} and the depth were taken {1000 * skew:.0f} ms apart")
        if signature == last.signature:
            return FrameTime(t, "the camera repeats an old frame")
        if step >= 0 and not is_reset:
            return FrameTime(t, f"the frame's timestamp, {observation.t:.3f} s, is not after {last.timestamp:.3f} s")
        self._cameras[observation.camera_id] = _CameraState(observation.t, signature, offset)
        if lag > config.max_camera_lag_s:
            return FrameTime(t, f"the timestamps of camera {observation.camera_id} lag another's by {lag:.2f} s")
        self._t = t
        return FrameTime(t, None, signature, step if is_reset else 0.0)


def _compute_signature(observation: Observation) -> Hashable:
    """Checksum every 32nd row, and sum the columns to cover the rest: a full checksum costs a fifth of an update."""
    bits = observation.depth.view(f"u{observation.depth.itemsize}")
    return zlib.crc32(bits[::32].tobytes()), np.add.reduce(bits, dtype=bits.dtype).tobytes()
