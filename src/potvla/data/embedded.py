"""Depth, masks and the calibration, stored where LeRobot's own tools preserve them and its policies ignore them.

LeRobot treats every image feature as a colour camera, and its edits copy only the columns and their feature entries.
So depth and masks are string columns of Base64 files, and the calibration is in the depth feature's ``info``.
"""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from potvla.data.dataset import INFO, Dataset
from potvla.data.episode import Episode
from potvla.data.info import EMBEDDED_DEPTH
from potvla.data.tables import convert_read_errors, write_table
from potvla.files import validate_model
from potvla.recording.calibration import Calibration

DEPTH, MASKS = EMBEDDED_DEPTH, "potvla.masks"


def encode_file(content: bytes) -> str:
    return base64.b64encode(content).decode()


def encode_masks(rows: Sequence[dict[str, Any]]) -> str:
    """Encode one frame's rows of a mask file."""
    return encode_file(json.dumps([row | {"mask": row["mask"] and encode_file(row["mask"])} for row in rows]).encode())


def read_embedded_calibration(dataset: Dataset) -> Calibration:
    """Return the embedded calibration, or an empty one."""
    entry = dataset.features[DEPTH].details.get("calibration", {}) if DEPTH in dataset.features else {}
    return validate_model(Calibration, entry, dataset.root / INFO)


def has_only_embedded_masks(dataset: Dataset) -> bool:
    """Return whether an edit in LeRobot has dropped the ``masks`` directory."""
    return MASKS in dataset.features and not (dataset.root / "masks").exists()


def extract_masks(episode: Episode, path: Path) -> None:
    """Write the episode's embedded masks as a mask file."""
    with convert_read_errors(episode.table):
        rows = [
            row | {"frame_index": index, "mask": row["mask"] and base64.b64decode(row["mask"])}
            for index, cell in enumerate(episode.iter_cells(MASKS))
            for row in json.loads(bytes(cell))
        ]
    write_table(path, pa.Table.from_pylist(rows)) if rows else path.unlink(missing_ok=True)
