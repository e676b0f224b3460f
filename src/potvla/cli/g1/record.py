import time
from contextlib import closing
from itertools import starmap
from threading import Event

from potvla.cli.g1.arguments import Record
from potvla.cli.output import CommandResult, print_status
from potvla.data import spool
from potvla.data.writer import DatasetWriter, make_row
from potvla.errors import PotvlaError
from potvla.files import lock_directory
from potvla.robots.g1.record import Recorder
from potvla.robots.g1.sensors import G1Sensors
from potvla.runtime.executor import on_interrupt


def run_command(command: Record) -> CommandResult:
    if not (1 <= command.fps <= 60 and command.seconds > 0):
        raise PotvlaError("expected an --fps of 1 to 60, and --seconds above 0")
    if not (command.instruction.strip() and command.instruction.isprintable()):
        raise PotvlaError("expected an instruction of one line, such as 'Put the box in the basket.'")
    with lock_directory(command.out):
        if saved := spool.commit_spool(command.out):
            print_status(f"An interrupted episode is added first, with {saved} frames.")
        writer = DatasetWriter(command.out, command.fps)
        recorder = _record_episode(command, writer)
        frames = spool.commit_spool(command.out)
    episodes = len(writer.sources) + bool(frames)
    notes = [
        f"{frames} frames are added to {command.out}, which has {episodes} episodes",
        recorder.abort_reason and f"the episode ended early: {recorder.abort_reason}",
        not recorder.command_count and "no command was received, so the actions are the measured joints",
        recorder.repeated_frame_count > 0.1 * frames
        and f"{recorder.repeated_frame_count} frames repeat the one before; lower --fps to the camera's rate",
    ]
    data = {
        "frames": frames,
        "episodes": episodes,
        "commands": recorder.command_count,
        "repeats": recorder.repeated_frame_count,
    }
    text = "\n".join(note for note in notes if note)
    return CommandResult(data | {"out": str(command.out)}, text, int(bool(recorder.abort_reason)))


def _record_episode(command: Record, writer: DatasetWriter) -> Recorder:
    ended = Event()
    with closing(G1Sensors.connect(command.g1)) as sensors, on_interrupt(ended.set):
        sensors.check_profile()
        recorder, deadline = Recorder(sensors, command.fps), time.monotonic() + command.seconds
        print_status(f"Recording episode {len(writer.sources)}. Ctrl-C ends it.")
        rows = starmap(make_row, recorder.iter_frames(lambda: ended.is_set() or time.monotonic() > deadline))
        spool.spool_episode(writer, command.instruction, sensors.camera.latest_frame.camera, rows)
    return recorder
