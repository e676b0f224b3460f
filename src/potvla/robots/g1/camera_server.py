"""Streams a RealSense's colour (JPEG) and aligned depth (lossless PNG) over ZMQ.

This file is self-contained and runs under Python 3.8 or newer, so that it can be copied to the robot's computer:

    python3 -m pip install numpy opencv-python-headless pyzmq msgpack pyrealsense2
    POTVLA_API_TOKEN=... python3 camera_server.py --host 192.168.123.164

A client requests the latest frame and receives its age, so the two computers' clocks need not agree.
"""

from __future__ import annotations

import argparse
import hmac
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, NamedTuple

import cv2
import msgpack
import numpy as np
import zmq

_TOKEN_VARIABLE = "POTVLA_API_TOKEN"
_FRAME_TIMEOUT_S, _POLL_TIMEOUT_MS = 0.02, 50
_MAX_REQUEST_BYTES = 2**16


class CameraError(Exception):
    """An invalid option or a camera fault. The message names the cause."""


class Capture(NamedTuple):
    intrinsics: dict[str, float]
    """``width``, ``height``, ``fx``, ``fy``, ``cx``, ``cy`` and ``depth_scale``."""
    rgb: np.ndarray
    depth: np.ndarray
    timestamp: float
    """By ``time.monotonic``."""
    is_timestamp_estimated: bool = False
    """The camera gave no capture time on this computer's clock."""


class FrameBuffer:
    """Holds the latest frame, encoded."""

    def __init__(self) -> None:
        self._condition, self._timestamp = threading.Condition(), 0.0
        self._frame: dict[str, Any] = {"number": 0}
        self.endpoints: dict[str, Callable[[Any], Any]] = {
            "frame": self._wait_for_frame,
            "ping": lambda _: {"clock": time.time()},
        }

    def store_capture(self, capture: Capture) -> int:
        """Returns the frame number, which starts at 1."""
        color = cv2.imencode(".jpg", cv2.cvtColor(capture.rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
        depth = cv2.imencode(".png", capture.depth)[1].tobytes()
        with self._condition:
            number, self._timestamp = self._frame["number"] + 1, capture.timestamp
            self._frame = {"number": number, "camera": capture.intrinsics, "color": color, "depth": depth}
            self._frame["is_timestamp_estimated"] = capture.is_timestamp_estimated
            self._condition.notify_all()
        return number

    def _wait_for_frame(self, known_number: Any) -> dict[str, Any]:
        """Returns an empty map if no frame other than ``known_number`` arrives within the timeout."""
        start_time = time.monotonic()
        with self._condition:
            if not self._condition.wait_for(lambda: self._frame["number"] not in (0, known_number), _FRAME_TIMEOUT_S):
                return {}
            now = time.monotonic()
            return {**self._frame, "age": now - self._timestamp, "waited": now - start_time}


def read_realsense(fps: int, width: int = 640, height: int = 480) -> Iterator[Capture]:
    try:
        import pyrealsense2 as rs
    except ImportError as error:
        raise CameraError(f"{error}: run pip install pyrealsense2, and install the system's libusb-1.0") from None

    try:
        pipeline, config, align = rs.pipeline(), rs.config(), rs.align(rs.stream.color)
        config.enable_stream(rs.stream.color, width, height, rs.format.rgb8, fps)
        config.enable_stream(rs.stream.depth, width, height, rs.format.z16, fps)
        profile = pipeline.start(config)
        for sensor in profile.get_device().query_sensors():
            # Auto-exposure priority would lower the frame rate in dim light.
            for option, value in ((rs.option.global_time_enabled, 1), (rs.option.auto_exposure_priority, 0)):
                if sensor.supports(option):
                    sensor.set_option(option, value)
        lens = profile.get_stream(rs.stream.color).as_video_stream_profile().get_intrinsics()
        intrinsics = {"width": width, "height": height, "fx": lens.fx, "fy": lens.fy, "cx": lens.ppx, "cy": lens.ppy}
        intrinsics["depth_scale"] = round(profile.get_device().first_depth_sensor().get_depth_scale(), 8)
        while True:
            frames = pipeline.wait_for_frames()
            domain = frames.get_frame_timestamp_domain()
            # Global time is the exposure's, and system time the arrival's. The hardware clock has an unknown offset.
            is_estimated = domain != rs.timestamp_domain.global_time
            age = 1 / fps if is_estimated else 0.0  # The exposure and the transfer take about one frame period.
            if domain in (rs.timestamp_domain.global_time, rs.timestamp_domain.system_time):
                age += min(max(time.time() - frames.get_timestamp() / 1000, 0.0), 1.0)
            timestamp, frames = time.monotonic() - age, align.process(frames)
            rgb, depth = frames.get_color_frame().get_data(), frames.get_depth_frame().get_data()
            yield Capture(intrinsics, np.asarray(rgb), np.asarray(depth), timestamp, is_estimated)
    except RuntimeError as error:
        raise CameraError(
            f"the RealSense: {error}. Check its USB 3 cable, and stop any program that holds it, such as videohub_pc4"
        ) from None


def serve_captures(read_captures: Callable[[int], Iterable[Capture]], host: str, port: int, fps: int) -> int:
    """Serves ``read_captures(fps)`` until Ctrl-C, and returns the frame count. Port 0 selects a free port."""
    if not 1 <= fps <= 60:
        raise CameraError(f"--fps: expected 1 to 60, got {fps}")
    token, buffer, stop_event, frame_count = os.environ.get(_TOKEN_VARIABLE, ""), FrameBuffer(), threading.Event(), 0
    socket = _bind_socket(host, port, token)
    address = socket.getsockopt_string(zmq.LAST_ENDPOINT).partition("//")[2]

    def serve_requests() -> None:
        with socket:
            while not stop_event.is_set():
                if socket.poll(_POLL_TIMEOUT_MS):
                    socket.send(msgpack.packb(_build_reply(socket.recv_multipart(), buffer, token)))

    thread = threading.Thread(target=serve_requests, name="camera server", daemon=True)
    thread.start()
    try:
        with suppress(KeyboardInterrupt):
            for capture in read_captures(fps):
                if (frame_count := buffer.store_capture(capture)) == 1:
                    print(f"The camera is at {address}. Ctrl-C ends it.", file=sys.stderr, flush=True)
                    if capture.is_timestamp_estimated:
                        print("The camera gives no capture times, so its latency is estimated.", file=sys.stderr)
    finally:
        stop_event.set()
        thread.join()
    return frame_count


def _bind_socket(host: str, port: int, token: str) -> zmq.Socket[bytes]:
    try:
        address = ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise CameraError(f"--host: expected an IP address, got {host!r}") from None
    if not 0 <= port < 2**16:
        raise CameraError(f"--port: expected 0 to 65535, got {port}")
    if not address.is_loopback and not token:
        raise CameraError(f"--host {host} is not loopback, so set a token in {_TOKEN_VARIABLE} on both sides")
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REP)
    socket.linger, socket.maxmsgsize, socket.rcvhwm, socket.ipv6 = 0, _MAX_REQUEST_BYTES, 2, address.version == 6
    try:
        socket.bind(f"tcp://{address}:{port or '*'}")
    except zmq.ZMQError as error:
        socket.close()
        raise CameraError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return socket


def _build_reply(message_parts: list[bytes], buffer: FrameBuffer, token: str) -> Any:
    """The protocol is that of ``potvla.net.rpc``: a map with ``endpoint``, ``data`` and ``api_token``."""
    try:
        (message,) = message_parts
        request = msgpack.unpackb(message)
        if token and not hmac.compare_digest(str(request.get("api_token")).encode(), token.encode()):
            return {"error": "Unauthorized: Invalid API token"}
        return buffer.endpoints[request.get("endpoint", "frame")](request.get("data"))
    except Exception as error:  # An invalid request must not end the server thread.
        return {"error": f"expected a msgpack map with the endpoint frame or ping: {error!r:.200}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1", help=f"any address but loopback needs {_TOKEN_VARIABLE}")
    parser.add_argument("--port", type=int, default=5556)
    parser.add_argument("--fps", type=int, default=30)
    try:
        serve_captures(read_realsense, **vars(parser.parse_args()))
    except CameraError as error:
        parser.exit(2, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
