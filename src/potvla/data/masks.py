"""Caches an episode's masks by query, so that a changed task file needs no new segmentation."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from potvla.data.tables import convert_read_errors, write_table
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.observation import Detection
from potvla.plan.schema import normalize_query
from potvla.recording import images
from potvla.recording.images import decode_mask

_SCHEMA = pa.schema({"frame_index": pa.int64(), "query": pa.string(), "score": pa.float64(), "mask": pa.binary()})
"""A mask is a PNG. A row without one records that the frame was segmented for the query."""


def get_mask_path(directory: Path, episode: int) -> Path:
    return directory / "masks" / f"episode_{episode:06d}.parquet"


class MaskCache:
    def __init__(self, paths: Iterable[Path] = ()) -> None:
        """Load the mask files. If several have a query, the first takes precedence."""
        self._rows: dict[str, dict[int, list[dict[str, Any]]]] = {}
        for path in filter(Path.exists, paths):
            known = set(self._rows)
            with convert_read_errors(path):
                for row in pq.read_table(path, columns=_SCHEMA.names).cast(_SCHEMA).to_pylist():
                    if row["frame_index"] is None or row["query"] is None:
                        raise PotvlaError(f"{path}: expected a frame_index and a query in every row")
                    if normalize_query(row["query"]) not in known:
                        self._add_row(row)

    def get_missing_queries(self, queries: Iterable[str]) -> list[str]:
        return sorted({normalize_query(query) for query in queries} - set(self._rows))

    def get_frame_indices(self, queries: Iterable[str]) -> set[int]:
        """Return the indices of the frames that were segmented for any of ``queries``."""
        return {frame for query in queries for frame in self._rows.get(normalize_query(query), ())}

    def add_detections(self, frame: int, queries: Iterable[str], detections: Sequence[Detection]) -> None:
        for query in queries:
            self._add_row({"frame_index": frame, "query": query, "score": None, "mask": None})
        for detection in detections:
            png = images.encode_mask(detection.mask)
            self._add_row({"frame_index": frame, "query": detection.query, "score": detection.score, "mask": png})

    def get_detections(self, frame: int, queries: Iterable[str]) -> list[Detection]:
        rows = [row for query in sorted(set(map(normalize_query, queries))) for row in self._rows[query].get(frame, ())]
        return [
            Detection(row["query"], _image(row), 1.0 if row["score"] is None else row["score"])
            for row in rows
            if row["mask"]
        ]

    def get_rows(self, frame: int) -> list[dict[str, Any]]:
        return [row for frames in self._rows.values() for row in frames.get(frame, ())]

    def save_table(self, path: Path) -> None:
        rows = [row for frames in self._rows.values() for batch in frames.values() for row in batch]
        write_table(path, pa.Table.from_pylist(rows, _SCHEMA))

    def _add_row(self, row: dict[str, Any]) -> None:
        self._rows.setdefault(normalize_query(row["query"]), {}).setdefault(row["frame_index"], []).append(row)


def _image(row: dict[str, Any]) -> Array:
    return decode_mask(row["mask"], f"the mask of {row['query']!r}")
