import time
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import cycle
from pathlib import Path

from potvla.cli.g1.arguments import Camera
from potvla.cli.output import CommandResult
from potvla.errors import PotvlaError
from potvla.recording.reader import read_recording
from potvla.robots.g1.camera_server import CameraError, Capture, read_realsense, serve_captures


def run_command(command: Camera) -> CommandResult:
    read_captures = partial(_replay_recording, command.replay) if command.replay else read_realsense
    try:
        return CommandResult({"frames": serve_captures(read_captures, command.host, command.port, command.fps)}, "")
    except CameraError as error:
        raise PotvlaError(str(error)) from None


def _replay_recording(directory: Path, fps: int) -> Iterator[Capture]:
    """Yields the recording's frames in an endless loop, at ``fps``."""
    recording, deadline = read_recording(directory, masks=False), time.monotonic()
    for index in cycle(range(len(recording))):
        frame, deadline = recording[index], max(deadline + 1 / fps, time.monotonic())
        time.sleep(max(deadline - time.monotonic(), 0.0))
        yield Capture(asdict(frame.camera), frame.color, frame.depth, time.monotonic())
