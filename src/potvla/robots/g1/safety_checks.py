"""The G1's stop conditions, and the machine types and controller modes that the driver supports."""

import math
from collections.abc import Iterator
from typing import Any

from potvla.action import JOINTS
from potvla.robots.g1 import messages, remote
from potvla.robots.g1.model.description import LEG_JOINTS
from potvla.robots.g1.state import UPPER, StateSubscriber

MAX_TILT_RAD = math.radians(15)
STATE_TIMEOUT_S, HAND_TIMEOUT_S, CAMERA_TIMEOUT_S, REMOTE_TIMEOUT_S = 0.15, 0.3, 0.6, 3.0
WRIST_EXTENSIONS_M = {5: 0.0, 11: 0.0, 13: 0.005, 15: 0.005}
"""The supported values of ``mode_machine``, and how much longer than revision 1.0 each one's wrist is."""
_MAX_TEMPERATURES = (80, 110)
"""Degrees Celsius, of a motor's casing and of its winding."""
_UNSUPPORTED_MACHINE_TYPES = {
    **dict.fromkeys((1, 4, 10), "has 23 joints"),
    **dict.fromkeys((3, 6, 12, 14, 16), "has a locked waist"),
    2: "is the deprecated revision, with other waist axes",
    9: "has no legs",
}
_UNSUPPORTED_MODES = {
    0: "zero torque",
    1: "damping",
    2: "squatting",
    3: "sitting",
    4: "locked standing, without balance",
    500: "walking with a one-joint waist",
    **dict.fromkeys((801, 802), "running"),
}
_MOTOR_FAULTS = {
    0x1: "overcurrent",
    0x6: "overvoltage",
    0x8: "undervoltage",
    0x3F0: "overheating or a temperature sensor fault",
    0x1C00: "an encoder error",
    0x22000: "a calibration error",
    0x4000: "an abnormal reset",
    0x8000: "a locked motor",
    0xC0040000: "a communication error",
}
_BODY_MOTOR_NAMES = [f"motor {index} ({name})" for index, name in enumerate((*LEG_JOINTS, *JOINTS[UPPER]))]


def get_machine_type_error(machine_type: int) -> str | None:
    if machine_type in WRIST_EXTENSIONS_M:
        return None
    cause = _UNSUPPORTED_MACHINE_TYPES.get(machine_type, "is unknown")
    return f"machine type {machine_type} {cause}; expected 29 joints and an unlocked waist (type 5, 11, 13 or 15)"


def get_mode_error(mode: int) -> str | None:
    if mode == messages.WALK_MODE:
        return None
    return (
        f"the robot's controller is in mode {mode} ({_UNSUPPORTED_MODES.get(mode, 'unknown')}); "
        f"expected {messages.WALK_MODE}: stand it up with the remote, then press R1+Y"
    )


def get_stop_reason(subscriber: StateSubscriber, camera_age_s: float) -> str | None:
    return next(_iter_stop_reasons(subscriber, camera_age_s), None)


def _iter_stop_reasons(subscriber: StateSubscriber, camera_age_s: float) -> Iterator[str]:
    state, low_state, now = subscriber.state, subscriber.low_state, subscriber.clock.monotonic()
    if now - state.t > STATE_TIMEOUT_S:
        yield f"the robot's state is more than {1000 * STATE_TIMEOUT_S:.0f} ms old"
    if error := get_machine_type_error(low_state.mode_machine):
        yield error
    if state.tilt > MAX_TILT_RAD:
        yield f"the robot tilts by {math.degrees(state.tilt):.0f} degrees"
    if now - subscriber.remote_time > REMOTE_TIMEOUT_S:
        yield "the remote is off or out of range"
    if remote.is_button_pressed(low_state):
        yield "a button on the remote was pressed"
    if remote.is_stick_deflected(low_state):
        yield "a stick on the remote was moved"
    for name, motor in zip(_BODY_MOTOR_NAMES, low_state.motor_state, strict=False):
        yield from _iter_motor_faults(name, motor)
    for side, topic in messages.HAND_STATES.items():
        hand = subscriber.latest[topic]
        if subscriber.get_topic_age(topic) > HAND_TIMEOUT_S:
            yield f"the {side} hand's state is more than {1000 * HAND_TIMEOUT_S:.0f} ms old"
        if any(hand.error):
            yield f"the {side} hand reports error {hand.error[0]:#x}, {hand.error[1]:#x}"
        for index, motor in enumerate(hand.motor_state):
            yield from _iter_motor_faults(f"the {side} hand's motor {index}", motor)
    if camera_age_s > CAMERA_TIMEOUT_S:
        yield f"the camera's last frame is more than {1000 * CAMERA_TIMEOUT_S:.0f} ms old"


def _iter_motor_faults(name: str, motor: Any) -> Iterator[str]:
    if motor.motorstate:
        causes = [cause for mask, cause in _MOTOR_FAULTS.items() if motor.motorstate & mask] or ["an unknown cause"]
        yield f"{name} reports fault {motor.motorstate:#x}: {', '.join(causes)}"
    if motor.temperature[0] >= _MAX_TEMPERATURES[0] or motor.temperature[1] >= _MAX_TEMPERATURES[1]:
        yield f"{name} is hot: {max(motor.temperature)} degrees Celsius"
