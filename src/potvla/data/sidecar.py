"""Token sidecars: one Parquet file per episode, with a row per frame and provenance metadata."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from potvla import tokens
from potvla.data.dataset import Dataset
from potvla.data.monitor_setup import merge_setups
from potvla.data.tables import convert_read_errors, write_table
from potvla.errors import PotvlaError
from potvla.files import StrictModel
from potvla.geometry import Array

FORMAT = 1
SIDECAR_PATTERN = "episode_*.parquet"
_SETUP_KEY = b"potvla.setup"
_logger = logging.getLogger(__name__)
_SHAPES = dict(zip(tokens.MODEL_KEYS, ((tokens.SLOTS, tokens.FEATURES), (tokens.SLOTS,), (tokens.SLOTS,)), strict=True))


class SidecarMetadata(StrictModel):
    format: int = FORMAT
    token_schema: int = tokens.SCHEMA
    fields: dict[str, int] = tokens.FIELDS
    episode: int
    frames: int
    data: str
    """The episode's fingerprint."""
    recipe: str
    """A hash of all other inputs of the tokens."""
    status: str
    detail: str
    seen: dict[str, float]
    """For each role, the fraction of its frames in which the object was visible."""


def get_default_directory(root: Path) -> Path:
    return root.resolve().with_name(f"{root.resolve().name}-tokens")


def get_sidecar_path(directory: Path, episode: int) -> Path:
    return directory / f"episode_{episode:06d}.parquet"


def write_sidecar(directory: Path, metadata: SidecarMetadata, payloads: Sequence[tokens.Tokens], setup: str) -> None:
    """``setup`` is a ``MonitorSetup`` in JSON."""
    inputs = [tokens.get_model_inputs(payload) for payload in payloads]
    columns: dict[str, Any] = {"subtask": [payload["metadata"]["subtask"] for payload in payloads]}
    for key in tokens.MODEL_KEYS:
        columns[key] = pa.FixedSizeListArray.from_arrays(np.ravel([row[key] for row in inputs]), inputs[0][key].size)
    write_table(
        get_sidecar_path(directory, metadata.episode),
        pa.table(columns, metadata={"potvla": metadata.model_dump_json(), _SETUP_KEY: setup}),
    )


def read_metadata(path: Path) -> SidecarMetadata:
    try:
        return SidecarMetadata.model_validate_json(pq.read_schema(path).metadata[b"potvla"])
    except (pa.ArrowException, KeyError, TypeError, ValueError):
        raise PotvlaError(f"{path}: expected a potvla sidecar of a known format; choose another directory") from None


def read_setup(directory: Path) -> str | None:
    """Return the sidecars' ``MonitorSetup`` in JSON, or None for those of release 0.1.0."""
    entries = (pq.read_schema(path).metadata.get(_SETUP_KEY) for path in directory.glob(SIDECAR_PATTERN))
    return merge_setups(entry.decode() for entry in entries if entry)


def read_sidecars(directory: Path, dataset: Dataset, for_training: bool = False) -> dict[int, dict[str, Array]]:
    """Return the model's three arrays by episode. Raise if a sidecar is missing or was made from other data.

    LeRobot renumbers episodes when it deletes, splits or merges, so a sidecar is also found by its fingerprint.
    ``for_training`` also reports the episodes that did not end ``done``, and raises if none did.
    """
    found, unfinished, again = {}, {}, "run `potvla annotate` on this data set"
    metadata_by_path = {path: read_metadata(path) for path in directory.glob(SIDECAR_PATTERN)}
    paths_by_data = defaultdict[tuple[int, str], list[Path]](list)
    for path, metadata in metadata_by_path.items():
        paths_by_data[metadata.frames, metadata.data].append(path)
    for episode in dataset.list_episodes():
        path = get_sidecar_path(directory, episode.index)
        matches = paths_by_data[episode.length, episode.compute_fingerprint()]
        if len(matches) == 1:
            path = matches[0]
        elif path not in metadata_by_path:
            raise PotvlaError(f"{path}: episode {episode.index} has no object tokens; {again}")
        metadata = metadata_by_path[path]
        if (metadata.format, metadata.token_schema, metadata.fields) != (FORMAT, tokens.SCHEMA, tokens.FIELDS):
            raise PotvlaError(f"{path}: expected format {FORMAT} and token schema {tokens.SCHEMA}; {again}")
        if path not in matches:
            raise PotvlaError(
                f"{path}: the sidecar was made from other data than the current episode {episode.index}; {again}"
            )
        if for_training and metadata.status != "done":
            unfinished[episode.index] = metadata.detail
        with convert_read_errors(path):
            table = pq.read_table(path)
            found[episode.index] = {
                key: table[key].combine_chunks().flatten().to_numpy(False, True).reshape(episode.length, *shape)
                for key, shape in _SHAPES.items()
            }
    if len(unfinished) == len(found):
        raise PotvlaError(
            f"{directory}: no episode ended done ({unfinished[episode.index]}), so the tokens do not cover the task; "
            f"correct the task file or the calibration, and {again}"
        )
    if unfinished:
        _logger.warning("These episodes did not end done: --dataset.exclude_episodes='%s' omits them", list(unfinished))
    return found
