"""``verify``'s segmenter options, and the copy of a recording that stores the segmenter's masks."""

from pathlib import Path

from potvla.cli.arguments import Verify
from potvla.errors import PotvlaError
from potvla.files import write_atomic
from potvla.monitor import Monitor
from potvla.perception.segmenter import Segmenter
from potvla.perception.segmenter_factory import create_segmenter
from potvla.plan.file import plan_text
from potvla.recording.monitor_config import CONFIG_FILE, dump_monitor_config
from potvla.recording.schema import MANIFEST
from potvla.recording.writer import RecordingWriter
from potvla.report.output_directory import TASK

SEGMENTED = "segmented"
"""A subdirectory of ``--out``, since ``--out`` itself may be the input recording."""


def open_segmenter(command: Verify) -> Segmenter | None:
    if command.detector_model and command.segmenter != "sam2":
        raise PotvlaError("--detector-model requires --segmenter sam2")
    if command.segmenter != "cached":
        return create_segmenter(command.segmenter, command.model, command.detector_model)
    if command.model or command.segment:
        raise PotvlaError(f"--{'model' if command.model else 'segment'} requires --segmenter")
    return None


def is_every_frame(command: Verify) -> bool:
    """A tracker follows best from one frame to the next, and skips the objects whose pixels are unchanged."""
    return command.segment == "every-frame" if command.segment else command.segmenter == "sam2"


def resolve_segmented_path(path: Path) -> Path:
    """Return the recording in an earlier ``verify --out`` directory, or else ``path``."""
    is_verify_output = (path / SEGMENTED / MANIFEST).exists() and not (path / MANIFEST).exists()
    return path / SEGMENTED if is_verify_output else path


def start_segmented_recording(output_directory: Path, monitor: Monitor) -> RecordingWriter:
    writer = RecordingWriter(output_directory / SEGMENTED, allow_clock_reset=True)
    write_atomic(writer.folder / CONFIG_FILE, dump_monitor_config(monitor.config).encode())
    write_atomic(writer.folder / TASK, plan_text(monitor.plan).encode())
    return writer
