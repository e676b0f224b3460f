"""Publishes DDS commands. No other module of the driver publishes."""

import json
import time
from typing import Any

import numpy as np

from potvla.action import JOINTS
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.robots.g1 import messages
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S
from potvla.robots.g1.model.embodiment import G1Limits
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.g1.safety_checks import STATE_TIMEOUT_S, get_machine_type_error, get_mode_error
from potvla.robots.g1.state import UPPER, StateSubscriber
from potvla.robots.g1.target_limiter import TargetLimiter

VELOCITY_DURATION_S = 0.25
"""Velocity commands expire, so the base stops if this process dies."""
REPLY_TIMEOUT_S = 0.5
MAX_JOINT_STEP_RAD = G1Limits().arm_speed * CONTROL_PERIOD_S
_RELEASE_DURATION_S = 2.0
_GAINS = {"hand": (1.5, 0.2), "wrist": (40.0, 1.5), "waist": (300.0, 3.0), "": (80.0, 3.0)}
"""kp and kd, by the first word that a joint's name contains."""
_POSITION_CONTROL = 0x10
_DISCOVERY_TIMEOUT_S = 3.0
_DOCTOR_ADVICE = "`potvla g1 doctor` says what to check"


class LocomotionClient:
    """Sends requests to the locomotion service without blocking. It rejects a robot that is not in its walking mode."""

    def __init__(self, subscriber: StateSubscriber) -> None:
        self._connection, self._clock = subscriber.connection, subscriber.clock
        self._pending_requests: dict[int, tuple[int, float]] = {}
        """Maps the ID of each unanswered request to its API ID and time."""
        self._mode: int | None = None
        self._connection.subscribe_topic(messages.RESPONSES)
        self._connection.create_publisher(messages.REQUESTS)
        deadline, error = self._clock.monotonic() + _DISCOVERY_TIMEOUT_S, None
        while self._mode is None:
            if self._clock.monotonic() > deadline:
                raise PotvlaError(f"{error or f'the robot does not answer on {messages.REQUESTS}'}; {_DOCTOR_ADVICE}")
            self.request_mode()
            self._clock.sleep(0.05)
            error = self._read_replies() or error
        if error := get_mode_error(self._mode):
            raise PotvlaError(error)
        self._pending_requests.clear()

    def request_mode(self) -> None:
        self._send_request(messages.GET_MODE, {})

    def send_velocity(self, velocity: Array) -> None:
        self._send_request(messages.SET_VELOCITY, {"velocity": velocity.tolist(), "duration": VELOCITY_DURATION_S})

    def send_height(self, height: float) -> None:
        self._send_request(messages.SET_HEIGHT, {"data": height})

    def poll_error(self, ignored_api_id: int | None = None) -> str | None:
        """Return a rejected or unanswered request, or a change of mode, as a stop reason."""
        if error := self._read_replies(ignored_api_id):
            return error
        for api_id, request_time in self._pending_requests.values():
            if api_id != ignored_api_id and self._clock.monotonic() - request_time > REPLY_TIMEOUT_S:
                return f"the robot has not answered request {api_id} within {1000 * REPLY_TIMEOUT_S:.0f} ms"
        return None if self._mode is None else get_mode_error(self._mode)

    def _read_replies(self, ignored_api_id: int | None = None) -> str | None:
        error = None
        for reply in self._connection.take_messages(messages.RESPONSES):
            if (request := self._pending_requests.get(reply.header.identity.id)) is None:
                continue
            api_id, request_time = request
            # A reply supersedes the earlier requests of its API, so one lost message is no fault.
            self._pending_requests = {
                request_id: other
                for request_id, other in self._pending_requests.items()
                if other[0] != api_id or other[1] > request_time
            }
            if reply.header.status.code and api_id != ignored_api_id:
                error = f"the robot refused request {api_id}, with code {reply.header.status.code}"
            elif api_id == messages.GET_MODE:
                self._mode = json.loads(reply.data)["data"]
        return error

    def _send_request(self, api_id: int, parameter: dict[str, Any]) -> None:
        request = messages.Request(parameter=json.dumps(parameter))
        request.header.identity.id, request.header.identity.api_id = time.monotonic_ns(), api_id
        self._pending_requests[request.header.identity.id] = api_id, self._clock.monotonic()
        self._connection.publish_message(messages.REQUESTS, request)


class JointPublisher:
    """Publishes joint targets, starting from the measured pose with a blend weight of 1.

    The robot does not report its weight. Starting at 1 is continuous whether its own controller or an earlier run holds
    the arms; a ramp from 0 would drop held arms. It rejects an unsupported machine type.
    """

    def __init__(self, subscriber: StateSubscriber) -> None:
        if error := get_machine_type_error(subscriber.low_state.mode_machine):
            raise PotvlaError(error)
        self._subscriber, self._connection, clock = subscriber, subscriber.connection, subscriber.clock
        self._gains = [next(gains for word, gains in _GAINS.items() if word in name) for name in JOINTS]
        self._message = messages.LowCommand()
        topics = (messages.ARMS, *(messages.HAND_COMMANDS[side] for side in subscriber.finger_indices))
        for topic in topics:
            self._connection.create_publisher(topic)
        deadline = clock.monotonic() + _DISCOVERY_TIMEOUT_S
        while unsubscribed := [topic for topic in topics if not self._connection.has_subscriber(topic)]:
            if clock.monotonic() > deadline:
                raise PotvlaError(f"the robot does not subscribe to {', '.join(unsubscribed)}; {_DOCTOR_ADVICE}")
            clock.sleep(0.05)
        self.joints = subscriber.state.joints
        """The last published targets."""
        max_step = np.append(np.full(len(JOINTS), MAX_JOINT_STEP_RAD), CONTROL_PERIOD_S / _RELEASE_DURATION_S)
        self._limiter = TargetLimiter(np.append(self.joints, 1.0), max_step)

    def send_targets(self, joints: Array, weight: float = 1.0) -> None:
        """Publish one step towards ``joints`` and ``weight``, which blends from the robot's controller (0) to them."""
        assert np.isfinite(joints).all()
        subscriber, message = self._subscriber, self._message
        targets = self._limiter.limit_targets(np.append(joints, weight), subscriber.poll_topics())
        self.joints = targets[:-1]
        torques = get_kinematics().compute_gravity_torques(self.joints)
        message.mode_machine = subscriber.low_state.mode_machine
        message.motor_cmd[messages.WEIGHT_SLOT].q = float(targets[-1])
        message.motor_cmd[messages.UPPER_SLOTS] = [
            self._make_motor_command(i, 1, torques[i]) for i in range(UPPER.stop)
        ]
        message.crc = messages.compute_crc(message)
        self._connection.publish_message(messages.ARMS, message)
        for side, indices in subscriber.finger_indices.items():
            motors = [self._make_motor_command(i, _POSITION_CONTROL | slot, 0.0) for slot, i in enumerate(indices)]
            self._connection.publish_message(messages.HAND_COMMANDS[side], messages.HandCommand(motors))
        self._limiter.record_publication(subscriber.clock.monotonic(), targets)
        subscriber.poll_topics()  # A state that is taken from now on arrived after the publication.

    def release_arms(self) -> None:
        """Ramp the weight to 0. The robot's controller then swings the arms to its own posture."""
        subscriber = self._subscriber
        while self._limiter.delivered_targets[-1] > 0:
            if subscriber.clock.monotonic() - subscriber.state.t > 10 * STATE_TIMEOUT_S:
                raise PotvlaError(f"the robot's state has stopped, so the arms are not released; {_DOCTOR_ADVICE}")
            self.send_targets(self.joints, 0.0)
            subscriber.clock.sleep(CONTROL_PERIOD_S)

    def _make_motor_command(self, index: int, mode: int, torque: float) -> Any:
        return messages.MotorCommand(mode, float(self.joints[index]), 0.0, float(torque), *self._gains[index])
