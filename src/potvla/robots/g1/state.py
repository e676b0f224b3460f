"""Subscribes to the robot's state in a thread, and keeps a short history to match frames by timestamp."""

import math
import threading
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from potvla.action import JOINTS
from potvla.errors import PotvlaError
from potvla.geometry import Array, get_planar_coordinates, invert_pose, make_planar_pose, make_pose, make_yaw_matrix
from potvla.robots.g1 import messages
from potvla.robots.g1.connection import DdsConnection
from potvla.robots.g1.model.constants import MAX_BASE_SPEED
from potvla.robots.g1.model.kinematics import get_kinematics

_POLL_PERIOD_S, _HISTORY_LENGTH = 0.01, 300
_ODOMETRY_TIMEOUT_S, _MAX_GAP_S = 0.25, 0.03
UPPER = slice(0, 17)
"""The part of ``JOINTS`` that is the waist and the arms, in the order of the robot's own slots."""


class Clock(Protocol):
    """The part of the ``time`` module that the driver uses."""

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


@dataclass(frozen=True, eq=False)
class RobotState:
    """Holds arrays, not messages, whose many objects would make garbage collection delay the commands."""

    t: float
    tick: int
    """Milliseconds, by the robot's own clock."""
    quaternion: Array
    legs: Array
    odometry: tuple[float, float, float] | None
    joints: Array
    speeds: Array

    @cached_property
    def rotation(self) -> Array:
        return Rotation.from_quat(self.quaternion, scalar_first=True).as_matrix()

    @property
    def yaw(self) -> float:
        return math.atan2(self.rotation[1, 0], self.rotation[0, 0])

    @property
    def tilt(self) -> float:
        return math.acos(min(self.rotation[2, 2], 1.0))

    @cached_property
    def T_base_pelvis(self) -> Array:
        """The base frame is level, on the floor under the pelvis: the IMU gives the tilt, and the legs the height."""
        tilt = make_yaw_matrix(-self.yaw) @ self.rotation
        return make_pose(tilt, (0.0, 0.0, get_kinematics().compute_pelvis_height(self.legs, tilt)))

    @property
    def height(self) -> float:
        return float(self.T_base_pelvis[2, 3])

    @property
    def T_world_base(self) -> Array | None:
        return None if self.odometry is None else make_planar_pose(*self.odometry)


class StateSubscriber:
    """Subscribes to the state topics, without publishing. Only the hands in ``finger_indices`` are required."""

    def __init__(self, connection: DdsConnection, finger_indices: Mapping[str, list[int]], clock: Clock = time) -> None:
        self.connection, self.finger_indices, self.clock = connection, finger_indices, clock
        self.latest: dict[str, Any] = {}
        self.remote_time = -math.inf
        """When the remote's data was last non-zero."""
        self._required_topics = (messages.STATE, *(messages.HAND_STATES[side] for side in finger_indices))
        self._receive_times = dict.fromkeys((*self._required_topics, messages.ODOMETRY), -math.inf)
        self._states: deque[RobotState] = deque(maxlen=_HISTORY_LENGTH)
        self._poll_time, self._connected_interval = -math.inf, (math.inf, -math.inf)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._poll_until_closed, name="state", daemon=True)
        for topic in self._receive_times:
            connection.subscribe_topic(topic)

    @property
    def state(self) -> RobotState:
        return self._states[-1]

    @property
    def low_state(self) -> Any:
        return self.latest[messages.STATE]

    def get_topic_age(self, topic: str) -> float:
        return self.clock.monotonic() - self._receive_times[topic]

    def get_nearest_state(self, t: float) -> RobotState:
        return min(self._states.copy(), key=lambda state: abs(state.t - t))

    def estimate_base_velocity(self, window_s: float = 0.1) -> Array | None:
        """Return the mean forward, lateral and yaw velocity. It is None without odometry, or if that has jumped."""
        state = self.state
        earlier = self.get_nearest_state(state.t - window_s)
        if state.T_world_base is None or earlier.T_world_base is None or state.tick <= earlier.tick:
            return None
        motion = get_planar_coordinates(invert_pose(earlier.T_world_base) @ state.T_world_base)
        velocity = 1000 * motion / (state.tick - earlier.tick)
        return None if (np.abs(velocity) > MAX_BASE_SPEED).any() else velocity

    def start_polling(self, timeout_s: float = 3.0) -> None:
        """Start the thread, and wait for a complete state."""
        self._thread.start()
        deadline = self.clock.monotonic() + timeout_s
        while not self._states:
            if self.clock.monotonic() > deadline:
                missing = ", ".join(topic for topic in self._required_topics if topic not in self.latest)
                source = missing or "the IMU or the hands' seven motors"
                raise PotvlaError(f"no message from {source}; `potvla g1 doctor` says what to check")
            self.clock.sleep(_POLL_PERIOD_S)
        self.clock.sleep(_ODOMETRY_TIMEOUT_S)  # Odometry may be discovered later than the other topics.

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def poll_topics(self) -> tuple[float, float]:
        """Take the new messages. Return the latest time interval in which states are known to have had no gap."""
        with self._lock:
            now = self.clock.monotonic()
            previous_poll_time, self._poll_time, has_new_state = self._poll_time, now, False
            for topic in self._receive_times:
                for message in self.connection.take_messages(topic):
                    self.latest[topic], self._receive_times[topic] = message, now
                    has_new_state |= topic == messages.STATE
            if has_new_state and (state := self._read_state(now)):
                has_gap = (
                    not self._states or min(now - self.state.t, (state.tick - self.state.tick) / 1000) > _MAX_GAP_S
                )
                self._connected_interval = now if has_gap else self._connected_interval[0], previous_poll_time
                self.remote_time = now if any(self.low_state.wireless_remote) else self.remote_time
                self._states.append(state)
            return self._connected_interval

    def _poll_until_closed(self) -> None:
        while not self._closed.wait(max(self._poll_time + _POLL_PERIOD_S - self.clock.monotonic(), 0.0)):
            if self.clock.monotonic() >= self._poll_time + _POLL_PERIOD_S:  # The command thread polls too.
                self.poll_topics()

    def _read_state(self, t: float) -> RobotState | None:
        """Return the state, or None if it is incomplete or invalid.

        The last valid state then ages, which stops the robot.
        """
        if any(topic not in self.latest for topic in self._required_topics):
            return None
        low_state, values = self.low_state, np.zeros((len(JOINTS), 2))
        values[UPPER] = [(motor.q, motor.dq) for motor in low_state.motor_state[messages.UPPER_SLOTS]]
        for side, indices in self.finger_indices.items():
            motors = self.latest[messages.HAND_STATES[side]].motor_state
            values[indices] = [(motor.q, motor.dq) for motor in motors[:7]] if len(motors) >= 7 else math.nan
        quaternion = np.array(low_state.imu_state.quaternion)
        legs = np.array([motor.q for motor in low_state.motor_state[messages.LEG_SLOTS]])
        if not (np.isfinite([*values.flat, *legs]).all() and 0.9 < np.linalg.norm(quaternion) < 1.1):
            return None
        odometry = None
        if self.get_topic_age(messages.ODOMETRY) < _ODOMETRY_TIMEOUT_S:
            message = self.latest[messages.ODOMETRY]
            odometry = (message.position[0], message.position[1], message.imu_state.rpy[2])
            odometry = odometry if np.isfinite(odometry).all() else None
        return RobotState(t, low_state.tick, quaternion, legs, odometry, *values.T)
