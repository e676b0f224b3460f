import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from potvla.cli.arguments import Import
from potvla.cli.output import CommandResult, show_progress
from potvla.errors import PotvlaError, needs_extra
from potvla.importing.directory import DirectorySource
from potvla.importing.pipeline import import_frames
from potvla.importing.source import FrameSource, ImportOptions
from potvla.recording.calibration import Calibration, read_calibration
from potvla.recording.writer import RecordingWriter
from potvla.report.output_directory import open_recording_directory

_BAG_SUFFIXES = (".bag", ".db3", ".mcap")


def run_command(command: Import) -> CommandResult:
    options = _make_options(command)
    with (
        _open_source(command.source, options) as source,
        open_recording_directory(command.out) as output,
        show_progress("importing", source.frame_count) as advance,
    ):
        summary = import_frames(source, options, RecordingWriter(output.staging_path), advance)
    summary.notes.insert(0, f"{summary.frames} frames from {source.description} are in {command.out}")
    return CommandResult(asdict(summary) | {"out": str(command.out)}, "\n".join(summary.notes))


@contextmanager
def _open_source(path: Path, options: ImportOptions) -> Iterator[FrameSource]:
    bag_files = sorted(file for file in path.glob("*") if file.suffix in _BAG_SUFFIXES)
    if path.is_dir() and not (bag_files and (path / "metadata.yaml").exists()):
        try:
            source = DirectorySource(path, options)
        except PotvlaError as error:
            advice = f"name the bag's file, such as {bag_files[0]}" if bag_files else "it has no metadata.yaml"
            is_empty = str(error).endswith("found no image")
            raise PotvlaError(f"{error}. If it is a bag, {advice}" if is_empty else str(error)) from None
        yield source
        return
    with needs_extra("bags"):
        from potvla.bags.convert import BagSource
        from potvla.bags.index import open_bag
    with open_bag(path) as reader:
        yield BagSource(reader, options)


def _make_options(command: Import) -> ImportOptions:
    calibration = read_calibration(command.calibration) if command.calibration else Calibration()
    if command.calibration and (
        calibration.T_torso_cam or not (calibration.camera or calibration.T_base_cam or calibration.depth_camera)
    ):
        raise PotvlaError(f"{command.calibration}: expected camera, depth_camera or T_base_cam, and no T_torso_cam")
    if not math.isfinite(command.table_height) or (
        command.depth_scale is not None and not 0 < command.depth_scale <= 1
    ):
        raise PotvlaError("expected a --table-height in metres, and a --depth-scale above 0 and up to 1")
    if command.fps is not None and not 0.001 <= command.fps <= 10_000:
        raise PotvlaError(f"--fps: expected 0.001 to 10,000, got {command.fps}")
    if command.table_point and (calibration.T_base_cam or command.base_frame):
        raise PotvlaError("--table-point fits the pose, so it excludes --base-frame and the calibration's T_base_cam")
    return ImportOptions(
        color=command.color,
        depth=command.depth,
        base_frame=command.base_frame,
        calibration=calibration,
        depth_scale=command.depth_scale,
        table_height=command.table_height,
        table_point=command.table_point,
        fps=command.fps,
    )
