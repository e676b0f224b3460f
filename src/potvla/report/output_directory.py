"""The entries of an ``--out`` directory that holds a recording or a report."""

from contextlib import AbstractContextManager
from pathlib import Path

from potvla.files import OutputDirectory, open_output_directory
from potvla.recording.monitor_config import CONFIG_FILE
from potvla.recording.schema import MANIFEST
from potvla.recording.writer import IMAGES

REPORT, TASK = "report.html", "task.yaml"


def open_recording_directory(path: Path, *names: str, live: bool = False) -> AbstractContextManager[OutputDirectory]:
    """Open a transaction for a recording and the entries ``names``. See ``open_output_directory``."""
    return open_output_directory(path, MANIFEST, IMAGES, *names, derived=(REPORT, CONFIG_FILE), live=live)
