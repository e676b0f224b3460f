"""Spools a live episode to disk frame by frame, and commits it to the data set afterwards.

A Parquet file is unreadable until it is closed. The spool is readable up to its last complete frame after a crash.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Literal
from uuid import uuid4

from potvla.data.writer import DatasetWriter, Row
from potvla.errors import PotvlaError
from potvla.files import StrictModel, validate_model, write_atomic
from potvla.files.filesystem import is_disk_full
from potvla.net import serialization
from potvla.observation import Camera
from potvla.recording.schema import CameraEntry

SPOOL = "unfinished-episode.msgpack"


class _Header(StrictModel):
    format: Literal[1]
    task: str
    fps: int
    camera: CameraEntry
    source: str
    """A unique ID that the data set stores with the episode, so that it is never added twice."""


def spool_episode(writer: DatasetWriter, task: str, camera: Camera, rows: Iterable[Row]) -> None:
    """Write ``rows`` to the spool, after validating the first. Call ``commit_spool`` before and after."""
    path, rows = writer.root / SPOOL, iter(rows)
    if (first := next(rows, None)) is None:
        return
    writer.validate_new_episode(camera, first)
    header = {"format": 1, "task": task, "fps": writer.fps, "camera": asdict(camera), "source": f"recorded {uuid4()}"}
    write_atomic(path, serialization.pack_message(header))
    with _report_full_disk(path), path.open("ab") as file:
        for row in chain([first], rows):
            file.write(serialization.pack_message(row))
            file.flush()


def commit_spool(root: Path) -> int:
    """Add any spooled episode to the data set, and return its frame count. The caller holds the directory lock."""
    if not (path := root / SPOOL).exists():
        return 0
    with _report_full_disk(path), path.open("rb") as file:
        entries = serialization.iter_messages(file)
        header = validate_model(_Header, next(entries, None), path)
        writer, frames = DatasetWriter(root, header.fps), 0
        for stale in root.glob("data/*/.file-*.partial"):  # Left by a killed commit.
            stale.unlink()
        if header.source not in writer.sources:
            frames = writer.add_episode(header.task, header.camera.to_camera(), entries, header.source)
    path.unlink()
    return frames


@contextmanager
def _report_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise PotvlaError(
            f"{path}: {error.strerror}. Complete frames stay: free {path.stat().st_size // 2**20 + 2} MB, and the "
            "next `potvla g1 record` or `potvla annotate` adds them to the data set"
        ) from None
