"""Samples observations and commands during teleoperation by another program, without publishing."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from potvla.action import Command
from potvla.observation import Observation
from potvla.robots.g1 import messages, remote
from potvla.robots.g1.command_subscriber import CommandSubscriber
from potvla.robots.g1.safety_checks import CAMERA_TIMEOUT_S, STATE_TIMEOUT_S
from potvla.robots.g1.sensors import G1Sensors

_VELOCITY_WINDOW_S = 0.4
"""About one step, which averages out most of the sway."""


class Recorder:
    """While the robot is told to walk, by a request or by the remote, the action is the velocity that odometry shows.

    That is what a policy's velocity means in a run, since the driver corrects the speed until odometry agrees.
    """

    def __init__(self, sensors: G1Sensors, fps: int) -> None:
        self._sensors, self._states, self._fps = sensors, sensors.subscriber, fps
        self._commands = CommandSubscriber(
            self._states.connection, self._states.finger_indices, self._states.clock.monotonic
        )
        self.command_count = self.repeated_frame_count = 0
        self.abort_reason: str | None = None

    def iter_frames(self, should_stop: Callable[[], bool]) -> Iterator[tuple[Observation, Command]]:
        """Yield an observation and its command at ``fps``. Stop early, with ``abort_reason``, if one would be wrong."""
        sensors, clock = self._sensors, self._states.clock
        deadline, last = clock.monotonic(), None
        while not should_stop():
            command = self._read_command()
            observation = sensors.observe(command.joints)
            if clock.monotonic() - self._states.state.t > 4 * STATE_TIMEOUT_S or sensors.camera.age > CAMERA_TIMEOUT_S:
                self.abort_reason = "the robot's state or the camera became stale"
            elif last and (last.T_world_base is None) != (observation.T_world_base is None):
                self.abort_reason = "the odometry started or stopped"
            elif observation.T_world_base is None and remote.is_stick_deflected(self._states.low_state):
                self.abort_reason = "without odometry, the velocity of walking by remote is unknown"
            if self.abort_reason:
                return
            self.repeated_frame_count += bool(last and last.t == observation.t)
            yield observation, command
            deadline, last = deadline + 1 / self._fps, observation
            clock.sleep(max(deadline - clock.monotonic(), 0.0))

    def _read_command(self) -> Command:
        for topic, message in self._commands.take_messages():
            self._commands.apply_message(topic, message)
            self.command_count += topic != messages.WHOLE_BODY
        state = self._states.state
        command = self._commands.get_command(Command(state.joints, np.zeros(3), state.height))
        is_walking = command.base_velocity.any() or remote.is_stick_deflected(self._states.low_state)
        velocity = self._states.estimate_base_velocity(_VELOCITY_WINDOW_S) if is_walking else None
        return command if velocity is None else replace(command, base_velocity=velocity)
