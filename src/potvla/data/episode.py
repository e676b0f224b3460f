"""One episode's rows in a LeRobot data set."""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from potvla.data.tables import convert_read_errors
from potvla.errors import PotvlaError
from potvla.geometry import Array

STATE, ACTION = "observation.state", "action"
_BATCH = 16


@dataclass(frozen=True)
class Episode:
    index: int
    length: int
    table: Path
    videos: dict[str, tuple[Path, float]]
    """For each key, the video file and the episode's start time in it."""

    def read_columns(self, *names: str) -> dict[str, Array]:
        """Return the named columns that exist, as (length, width) arrays."""
        with convert_read_errors(self.table):
            present = [name for name in pq.read_schema(self.table).names if name in (*names, "frame_index")]
            table = pq.read_table(self.table, columns=present, filters=pc.field("episode_index") == self.index)
            if table.num_rows != self.length:
                raise PotvlaError(
                    f"{self.table}: expected {self.length} rows of episode {self.index}, got {table.num_rows}"
                )
            if "frame_index" in present and (np.diff(table["frame_index"].to_numpy()) <= 0).any():
                raise PotvlaError(f"{self.table}: expected the rows in the order of frame_index")
            return {name: self._numbers(name, table[name].combine_chunks()) for name in names if name in present}

    def read_task_index(self) -> int:
        """Return the first frame's ``task_index``, or 0 if there is no such column."""
        columns = self.read_columns("task_index")
        return int(columns["task_index"][0, 0]) if columns else 0

    def iter_cells(self, name: str) -> Iterator[bytes | Array]:
        """Yield each image of a column as file bytes or a flat array. A string is a file in Base64."""
        with convert_read_errors(self.table), pq.ParquetFile(self.table, pre_buffer=False, buffer_size=2**20) as file:
            groups = [
                group for group in range(file.num_row_groups)
                if self.index in file.read_row_group(group, ["episode_index"])[0].to_numpy()
            ]  # fmt: skip
            for batch in file.iter_batches(_BATCH, groups, ["episode_index", name], use_threads=False):
                column = batch[name].filter(pc.equal(batch["episode_index"], self.index))
                if pa.types.is_struct(column.type):
                    for cell in column.field("bytes").to_pylist():
                        if not (cell and isinstance(cell, bytes)):
                            raise PotvlaError(f"{name}: expected the image's bytes in {self.table}")
                        yield cell
                elif pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                    yield from map(base64.b64decode, column.to_pylist())
                elif len(column):
                    yield from self._numbers(name, column)

    def compute_fingerprint(self) -> str:
        """Hash the timestamps, states and actions, which a conversion to v3 preserves."""
        parts = self.read_columns("timestamp", STATE, ACTION).values()
        return hashlib.sha256(b"".join(part.astype(np.float32).tobytes() for part in parts)).hexdigest()

    def _numbers(self, name: str, column: pa.Array) -> Array:
        """Return a numeric column of any nesting as (rows, width)."""
        rows, column = len(column), getattr(column, "storage", column)
        while pa.types.is_nested(column.type):
            if column.null_count or len(pc.list_value_length(column).unique()) != 1:
                raise PotvlaError(f"{self.table}: {name}: expected as many numbers in every frame")
            column = column.flatten()
        values = column.to_numpy(zero_copy_only=False)
        if values.dtype.kind not in "biuf":
            raise PotvlaError(f"{self.table}: {name}: expected numbers, got {column.type}")
        return values.reshape(rows, -1)
