"""The camera server, as `potvla g1 camera` and as a copied file. It needs no DDS, and binds to loopback only."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import zmq
from twin import POTVLA

from potvla import Camera, PotvlaError, read_recording
from potvla.net import serialization
from potvla.net.rpc import TOKEN_VARIABLE, RpcClient
from potvla.robots.g1 import camera_server
from potvla.robots.g1.camera import CameraClient

# Importing it also blocks potvla, so the copied file fails if it depends on the package.
MOCK_REALSENSE = """
import sys, time
from types import SimpleNamespace
from unittest.mock import MagicMock
import numpy as np

assert "potvla" not in sys.modules
sys.modules["potvla"] = None
rs = sys.modules[__name__] = MagicMock()
profile, frames = rs.pipeline().start(), rs.align().process()
lens = SimpleNamespace(fx=606.0, fy=607.0, ppx=330.0, ppy=250.0)
profile.get_stream().as_video_stream_profile().get_intrinsics.return_value = lens
profile.get_device().first_depth_sensor().get_depth_scale.return_value = float(np.float32(0.001))
rs.pipeline().wait_for_frames.side_effect = lambda: time.sleep(0.03) or MagicMock()
frames.get_color_frame().get_data.return_value = np.full((480, 640, 3), (200, 100, 0), np.uint8)
frames.get_depth_frame().get_data.return_value = np.full((480, 640), 1234, np.uint16)
"""


@contextmanager
def start_server(*command):
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            match = re.search(r"at (\S+)\. Ctrl-C", line := process.stderr.readline())
            assert match, line + process.stderr.read()
            yield match[1]
        finally:
            process.kill()


def fetch_frame(address):
    client = CameraClient(address)
    client.close()
    return client.latest_frame


@pytest.fixture
def standalone_command(tmp_path):
    """POTVLA_CAMERA_PYTHON selects the interpreter, such as a Python 3.8 with the file's dependencies."""
    (tmp_path / "pyrealsense2.py").write_text(MOCK_REALSENSE)
    return os.environ.get("POTVLA_CAMERA_PYTHON", sys.executable), shutil.copy(camera_server.__file__, tmp_path)


def test_replay_preserves_depth_and_intrinsics(data):
    with start_server(*POTVLA, "g1", "camera", "--replay", data / "tabletop/learn0") as address:
        encoded_frame = fetch_frame(address)
    (frame,), (color, depth) = read_recording(data / "tabletop/learn0"), encoded_frame.decode_images()
    assert encoded_frame.camera == frame.camera and (depth == frame.depth).all()
    assert np.abs(color.astype(int) - frame.color).mean() < 2


def test_standalone_file_streams_a_mock_realsense(standalone_command):
    with start_server(*standalone_command) as address:
        frame = fetch_frame(address)
    color, depth = frame.decode_images()
    assert frame.camera == Camera(640, 480, 606.0, 607.0, 330.0, 250.0, 0.001) and (depth == 1234).all()
    assert color[0, 0] == pytest.approx((200, 100, 0), abs=2) and frame.is_timestamp_estimated


@pytest.mark.parametrize(
    ("domain", "expected_age_s"), [("global_time", 0.5), ("system_time", 0.6), ("hardware_clock", 0.1)]
)
def test_frame_age_follows_timestamp_domain(monkeypatch, domain, expected_age_s):
    rs, sensor = MagicMock(), MagicMock()
    monkeypatch.setitem(sys.modules, "pyrealsense2", rs)
    monkeypatch.setattr(camera_server, "time", SimpleNamespace(time=lambda: 1000.5, monotonic=lambda: 7.0))
    device, frames = rs.pipeline().start().get_device(), rs.pipeline().wait_for_frames()
    device.query_sensors.return_value, device.first_depth_sensor().get_depth_scale.return_value = [sensor], 0.001
    frames.get_frame_timestamp_domain.return_value = getattr(rs.timestamp_domain, domain)
    frames.get_timestamp.return_value = 1e6
    capture = next(camera_server.read_realsense(fps=10))
    assert 7.0 - capture.timestamp == pytest.approx(expected_age_s)
    assert capture.is_timestamp_estimated == (domain != "global_time")
    sensor.set_option.assert_any_call(rs.option.auto_exposure_priority, 0)


def test_server_rejects_invalid_requests_and_keeps_serving(standalone_command, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "test-token")
    with start_server(*standalone_command) as address, zmq.Context.instance().socket(zmq.REQ) as socket:
        socket.rcvtimeo, socket.linger = 5000, 0
        socket.connect(f"tcp://{address}")
        for message_parts in (
            [b"\xc1"],
            [serialization.pack_message([1])],
            [b"", b""],
            [serialization.pack_message({"endpoint": "frame"})],
        ):
            socket.send_multipart(message_parts)
            assert serialization.unpack_message(socket.recv()).keys() == {"error"}
        with pytest.raises(PotvlaError, match="frame or ping"):
            RpcClient(address, 5)("unknown")
        assert fetch_frame(address).number > 0
        monkeypatch.setenv(TOKEN_VARIABLE, "other-token")
        with pytest.raises(PotvlaError, match="Unauthorized"):
            CameraClient(address)


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [("--fps", 0, "1 to 60"), ("--port", 70000, "0 to 65535"), ("--host", "", "IP address"), ("--host", "::", "token")],
)
def test_invalid_options_exit_2_before_a_socket_is_created(potvla_json, monkeypatch, option, value, expected):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr(zmq, "Context", None)
    exit_code, result, _ = potvla_json("g1", "camera", option, value)
    assert exit_code == 2 and expected in result["error"]
