"""Diagnoses a robot's set-up without publishing."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from potvla.action import JOINTS
from potvla.errors import PotvlaError
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.plane_fit import fit_largest_plane
from potvla.robots.g1 import messages
from potvla.robots.g1.camera import CameraClient
from potvla.robots.g1.config import G1Config
from potvla.robots.g1.connection import open_connection
from potvla.robots.g1.safety_checks import get_machine_type_error, get_mode_error, get_stop_reason
from potvla.robots.g1.sensors import G1Sensors

_SAMPLING_TIME_S, _MAX_SLOPE_DEG, _MAX_SKEW_S = 1.0, 1.5, 0.5
_NETWORK_FIX = "check the cable, --interface and --domain; this computer needs an address on the robot's network"
_HAND_FIX = "power the Dex3 hands before the robot starts"
_TOPIC_FIXES = {messages.STATE: _NETWORK_FIX, **dict.fromkeys(messages.HAND_STATES.values(), _HAND_FIX)}


class DiagnosticResult(NamedTuple):
    check: str
    ok: bool | None
    """None for an informational result."""
    found: str
    fix: str = ""


def run_diagnostics(config: G1Config, use_profile: bool = True) -> list[DiagnosticResult]:
    diagnostics = [*_check_network(config), *_check_camera(config)]
    if all(diagnostic.ok for diagnostic in diagnostics if diagnostic.check in (*_TOPIC_FIXES, "camera")):
        with closing(G1Sensors.connect(config, use_profile)) as sensors:
            diagnostics += _check_sensors(sensors)
    return [diagnostic._replace(fix="") if diagnostic.ok else diagnostic for diagnostic in diagnostics]


def _check_network(config: G1Config) -> Iterator[DiagnosticResult]:
    connection, topics = open_connection(config), (*_TOPIC_FIXES, messages.ODOMETRY, messages.MODE, messages.ARMS)
    for topic in topics:
        connection.subscribe_topic(topic, queue=True)
    time.sleep(_SAMPLING_TIME_S)  # Wait for discovery.
    for topic in topics:
        connection.take_messages(topic)
    time.sleep(0.4)
    received = {topic: connection.take_messages(topic) for topic in topics}
    timestamps = {
        topic: [message.sample_info.source_timestamp / 1e9 for message in samples]
        for topic, samples in received.items()
    }
    rates = {topic: (len(t) - 1) / max(t[-1] - t[0], 0.01) if t else 0.0 for topic, t in timestamps.items()}
    for topic, fix in _TOPIC_FIXES.items():
        yield DiagnosticResult(
            topic, rates[topic] >= 30, f"{rates[topic]:.0f} Hz", fix if rates[messages.STATE] else _NETWORK_FIX
        )
    fix = "without odometry walking invalidates unobserved objects, and the search motion does not step"
    yield DiagnosticResult(
        messages.ODOMETRY, rates[messages.ODOMETRY] >= 10 or None, f"{rates[messages.ODOMETRY]:.0f} Hz", fix
    )
    if received[messages.STATE]:
        machine_type = received[messages.STATE][-1].mode_machine
        error = get_machine_type_error(machine_type)
        fix = "unlock and calibrate a locked waist; other types cannot be used"
        yield DiagnosticResult("machine type", not error, error or str(machine_type), fix)
    if received[messages.MODE]:
        error = get_mode_error(mode := received[messages.MODE][-1].fsm_id)
        yield DiagnosticResult("mode", not error, error or f"mode {mode}", "select the walking mode with the remote")
    else:
        yield DiagnosticResult("mode", None, "not published", "a run requests it before it moves")
    subscribed = connection.get_subscribed_topics()
    if messages.LEGACY_REQUESTS in subscribed and messages.REQUESTS not in subscribed:
        yield DiagnosticResult(
            "firmware", False, "its locomotion service is named loco", "update ai_sport to 8.2 or newer"
        )
    unsubscribed = {
        messages.ARMS,
        messages.REQUESTS,
        *messages.HAND_COMMANDS.values(),
    } - subscribed
    found = f"no subscriber on {', '.join(sorted(unsubscribed))}" if unsubscribed else "the robot subscribes to them"
    yield DiagnosticResult(
        "commands", not unsubscribed, found, "leave debug mode by restarting the robot: its own controller must run"
    )
    is_commanded = bool(received[messages.ARMS])
    yield DiagnosticResult(
        "arms",
        None if is_commanded else True,
        "another program commands them" if is_commanded else "free",
        "stop it, and the service g1_arm_example, before a run",
    )


def _check_camera(config: G1Config) -> Iterator[DiagnosticResult]:
    try:
        camera = CameraClient(config.camera)
    except PotvlaError as error:
        yield DiagnosticResult(
            "camera", False, str(error), "start it on the robot's computer, with the same token on both sides"
        )
        return
    with closing(camera):
        time.sleep(_SAMPLING_TIME_S)
        rate, intrinsics, valid_fraction = (
            camera.frame_count / _SAMPLING_TIME_S,
            camera.latest_frame.camera,
            (camera.latest_frame.decode_images()[1] > 0).mean(),
        )
        found = f"{intrinsics.width} x {intrinsics.height}, {rate:.0f} frames a second"
        found += f", {1000 * camera.age:.0f} ms old, {valid_fraction:.0%} with depth"
        yield DiagnosticResult(
            "camera", bool(rate >= 5 and valid_fraction > 0.3), found, "use a cable, not Wi-Fi, and uncover the lenses"
        )
        if camera.latest_frame.is_timestamp_estimated:
            fix = "frames are matched to joint states less precisely; install librealsense's kernel metadata support"
            yield DiagnosticResult("timestamps", None, "the camera's latency is estimated, not measured", fix)
        skew = f"the camera's clock is {1000 * camera.clock_skew:+.0f} ms from this computer's"
        is_synchronized = abs(camera.clock_skew) < _MAX_SKEW_S or None
        yield DiagnosticResult(
            "clocks", is_synchronized, skew, "frames go by their age, so runs still work; sync the clocks with chrony"
        )


def _check_sensors(sensors: G1Sensors) -> Iterator[DiagnosticResult]:
    cause, state = get_stop_reason(sensors.subscriber, sensors.camera.age), sensors.subscriber.state
    yield DiagnosticResult("alarms", not cause, cause or "none", "no run starts until this is cleared")
    for side, indices in sensors.subscriber.finger_indices.items():
        angles = " ".join(f"{JOINTS[index].split('hand_')[1]} {state.joints[index]:+.2f}" for index in indices)
        yield DiagnosticResult(f"{side} hand", None, angles, "")
    try:
        sensors.check_profile()
        yield DiagnosticResult("profile", True, "verified")
    except PotvlaError as error:
        yield DiagnosticResult("profile", None, str(error), "until then, run --move and g1 record refuse to start")
    plane = fit_largest_plane(
        DepthFrame(sensors.observe(state.joints)).sample_grid(80)[0], up=np.array([0.0, 0.0, 1.0])
    )
    if plane is None or plane[1].mean() < 0.15:
        yield DiagnosticResult("floor", False, "no floor or table is in view", "turn the robot towards open floor")
    else:
        slope = math.degrees(math.acos(min(abs(plane[0][2]), 1.0)))
        yield DiagnosticResult(
            "floor", slope < _MAX_SLOPE_DEG, f"it slopes by {slope:.1f} degrees", "run `potvla g1 calibrate`"
        )
