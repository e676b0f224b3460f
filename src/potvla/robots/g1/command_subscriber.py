"""Reconstructs the current command from the robot's command topics, for the simulated robot and ``g1 record``."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from potvla.action import JOINTS, Command
from potvla.robots.g1 import messages
from potvla.robots.g1.connection import DdsConnection
from potvla.robots.g1.state import UPPER

CLIENT_TOPICS = (messages.ARMS, messages.REQUESTS, *messages.HAND_COMMANDS.values())
"""The topics that a robot obeys while its own controller runs."""


class CommandSubscriber:
    """Blends ``rt/arm_sdk`` by its weight over ``rt/lowcmd``, which the robot's own controller also publishes."""

    def __init__(
        self,
        connection: DdsConnection,
        finger_indices: Mapping[str, Sequence[int]],
        get_time: Callable[[], float],
        topics: Sequence[str] = (*CLIENT_TOPICS, messages.WHOLE_BODY),
        queue: bool = False,
    ) -> None:
        self._connection, self._get_time, self._topics = connection, get_time, topics
        self.finger_indices = finger_indices
        self._targets = {topic: np.full(len(JOINTS), np.nan) for topic in (messages.ARMS, messages.WHOLE_BODY)}
        self._velocity, self._velocity_deadline = np.zeros(3), 0.0
        self._height: float | None = None
        self.weight, self.torques = 0.0, np.zeros(UPPER.stop)
        for topic in topics:
            connection.subscribe_topic(topic, queue)

    def take_messages(self) -> list[tuple[str, Any]]:
        return [(topic, message) for topic in self._topics for message in self._connection.take_messages(topic)]

    def apply_message(self, topic: str, message: Any) -> None:
        """Ignore a command with a wrong CRC. Unitree's C++ and ROS 2 examples leave it at 0, which is accepted."""
        if topic == messages.REQUESTS:
            self._apply_request(message)
        elif topic in self._targets:
            if message.crc in (0, messages.compute_crc(message)):
                motors = message.motor_cmd[messages.UPPER_SLOTS]
                self._targets[topic][UPPER] = [motor.q if motor.kp > 0 else np.nan for motor in motors]
                if topic == messages.ARMS:
                    self.weight = min(max(message.motor_cmd[messages.WEIGHT_SLOT].q, 0.0), 1.0)
                    self.torques = np.array([motor.tau for motor in motors])
        elif len(message.motor_cmd) >= 7:
            indices = list(self.finger_indices[topic.split("/")[2]])
            self._targets[messages.WHOLE_BODY][indices] = [motor.q for motor in message.motor_cmd[:7]]

    def get_command(self, default: Command) -> Command:
        """Return the command in effect. Channels without one take their value from ``default``."""
        whole_body, arms = self._targets[messages.WHOLE_BODY], self._targets[messages.ARMS]
        joints = np.where(np.isnan(whole_body), default.joints, whole_body)
        joints += self.weight * np.nan_to_num(arms - joints)
        velocity = self._velocity if self._get_time() < self._velocity_deadline else default.base_velocity
        return Command(joints, velocity, self._height or default.base_height)

    def _apply_request(self, request: Any) -> None:
        with suppress(ValueError, KeyError, TypeError):  # Ignore another program's malformed request.
            api_id, parameter = request.header.identity.api_id, json.loads(request.parameter)
            if api_id == messages.SET_VELOCITY:
                self._velocity = np.array(parameter["velocity"], float).reshape(3)
                self._velocity_deadline = self._get_time() + parameter["duration"]
            elif api_id == messages.SET_HEIGHT and 0.3 < parameter["data"] < 1:
                self._height = parameter["data"]
