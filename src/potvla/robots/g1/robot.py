"""A Unitree G1 behind the ``Robot`` protocol."""

import gc
from collections.abc import Callable

import numpy as np

from potvla.action import Command
from potvla.errors import PotvlaError, SafetyStop
from potvla.observation import Observation
from potvla.robots.g1 import messages
from potvla.robots.g1.command_publisher import JointPublisher, LocomotionClient
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S
from potvla.robots.g1.safety_checks import get_stop_reason
from potvla.robots.g1.sensors import G1Sensors
from potvla.robots.g1.stabilizer import BaseStabilizer
from potvla.robots.g1.velocity_controller import VelocityController

MAX_HEIGHT_ERROR_M, HEIGHT_TIMEOUT_S = 0.07, 1.0
"""The arms compensate for a smaller difference between the commanded and the measured height."""
_MIN_HEIGHT_STEP_M = 0.005


class G1Robot:
    """Publishes nothing until ``take_arm_control``. Before that, ``send`` passes commands to ``on_dry_run_command``."""

    def __init__(self, sensors: G1Sensors, on_dry_run_command: Callable[[Command], None] = lambda _: None) -> None:
        self.sensors, self._on_dry_run_command = sensors, on_dry_run_command
        self._subscriber, self._clock = sensors.subscriber, sensors.subscriber.clock
        self._publishers: tuple[JointPublisher, LocomotionClient] | None = None
        self._command = self._read_hold_command()
        self._sent_height, self._sent_velocity = self._command.base_height, np.zeros(3)
        self._deadline, self._period_count, self._height_error_count = 0.0, 0, 0
        self._is_stopped, self._is_probing_height = False, False
        self._stabilizer, self._velocity_controller = BaseStabilizer(self._subscriber), VelocityController()

    def take_arm_control(self) -> None:
        """Take control of the waist, arms and hands at their current pose. An unsupported robot gets no command."""
        gc.freeze()  # A full collection can take long enough for the state to become stale.
        self._check_start_conditions()
        locomotion = LocomotionClient(self._subscriber)
        self._publishers = JointPublisher(self._subscriber), locomotion
        self._check_start_conditions()
        self._command = Command(self._publishers[0].joints, np.zeros(3), self._subscriber.state.height)

    def release_arm_control(self) -> None:
        """Return the arms to the robot's controller, which swings them to its own posture."""
        assert self._publishers
        self._publishers[0].release_arms()

    def send_height_probe(self, height: float) -> None:
        """Send one unverified height command. From now on, a refusal of one is no stop condition."""
        assert self._publishers
        self._is_probing_height = True
        self._publishers[1].send_height(height)

    def posture(self) -> Command:
        return self._command

    def observe(self) -> Observation:
        return self._stabilizer.to_virtual_base_frame(self.sensors.observe(self._command.joints))

    def send(self, command: Command) -> None:
        """Send a command. On a stop condition, halt the base and raise once; afterwards, hold the pose."""
        reason = None if self._is_stopped else self._poll_stop_reason(command)
        self._is_stopped = self._is_stopped or bool(reason)
        last = self._command
        self._command = Command(last.joints, np.zeros(3), last.base_height) if self._is_stopped else command
        if self._publishers:
            self._publish_command(*self._publishers)
        else:
            self._on_dry_run_command(self._command)
        if reason:
            raise SafetyStop(reason)
        now = self._clock.monotonic()
        self._deadline = max(self._deadline + CONTROL_PERIOD_S, now)  # A delay is not made up for.
        self._clock.sleep(self._deadline - now)

    def _check_start_conditions(self) -> None:
        if reason := get_stop_reason(self._subscriber, self.sensors.camera.age):
            self._publishers = None
            raise PotvlaError(f"the robot may not move: {reason}")

    def _poll_stop_reason(self, command: Command) -> str | None:
        self._subscriber.poll_topics()
        reason = get_stop_reason(self._subscriber, self.sensors.camera.age)
        if reason or not self._publishers:
            return reason
        if self._is_probing_height:
            return self._publishers[1].poll_error(ignored_api_id=messages.SET_HEIGHT)
        return self._publishers[1].poll_error() or self._poll_height_error(command.base_height)

    def _poll_height_error(self, height: float) -> str | None:
        measured = self._subscriber.state.height
        self._height_error_count = self._height_error_count + 1 if abs(height - measured) > MAX_HEIGHT_ERROR_M else 0
        if self._height_error_count * CONTROL_PERIOD_S < HEIGHT_TIMEOUT_S:
            return None
        advice = "" if self.sensors.config.height_control else "; this policy needs --height-control"
        return f"the commanded height is {height:.2f} m, but the robot stands at {measured:.2f} m{advice}"

    def _publish_command(self, joint_publisher: JointPublisher, locomotion: LocomotionClient) -> None:
        command, self._period_count = self._command, self._period_count + 1
        velocity = self._velocity_controller.compute_command(
            command.base_velocity, self._subscriber.estimate_base_velocity()
        )
        if self._period_count % 2 or (self._sent_velocity.any() and not velocity.any()):
            locomotion.send_velocity(velocity)
            self._sent_velocity = velocity
        else:
            locomotion.request_mode()
        if self.sensors.config.height_control and abs(command.base_height - self._sent_height) > _MIN_HEIGHT_STEP_M:
            locomotion.send_height(command.base_height)
            self._sent_height = command.base_height
        # There is no sway compensation after a stop, when the state may be tilted or stale.
        joint_publisher.send_targets(
            joint_publisher.joints if self._is_stopped else self._stabilizer.compute_joint_targets(command)
        )

    def _read_hold_command(self) -> Command:
        return Command(self._subscriber.state.joints, np.zeros(3), self._subscriber.state.height)
