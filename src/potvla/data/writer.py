"""Writes a LeRobot v3 data set with lossless depth. After a crash it opens up to its last complete episode."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from potvla.action import JOINTS, Command
from potvla.data import embedded, observations, stats
from potvla.data.dataset import INFO, Dataset
from potvla.data.episode import ACTION, STATE, Episode
from potvla.data.masks import MaskCache, get_mask_path
from potvla.data.tables import convert_read_errors, write_table
from potvla.errors import PotvlaError
from potvla.files import atomic_replace, read_json, write_atomic
from potvla.observation import SIDES, Camera, Observation
from potvla.recording import images
from potvla.robots.g1.model import channels

COLOR, DEPTH = "observation.images.head", "observation.depth.head"
"""The keys of a row. Only a data set that was started with ``DEPTH`` as an image feature stores it as one."""
_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_EPISODES, _TASKS, _STATS = "meta/episodes/chunk-000/file-000.parquet", "meta/tasks.parquet", "meta/stats.json"
_FILES_A_CHUNK, _ROWS_A_GROUP, _SAMPLED_IMAGE_COUNT = 1000, 32, 8
_COUNTERS = ("frame_index", "episode_index", "index", "task_index")
_TASKS_ARE_THE_INDEX = json.dumps(
    {
        "index_columns": ["task"],
        "columns": [{"name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None}],
    }
)
Row = dict[str, Any]


def make_row(observation: Observation, action: Command) -> Row:
    """Return the row for an observation and the action that is to be reached by the next frame."""
    assert observation.joints is not None
    return {
        COLOR: {"bytes": images.encode_color(observation.color), "path": None},
        DEPTH: {"bytes": images.encode_depth(observation.depth), "path": None},
        STATE: observation.joints.astype(np.float32),
        ACTION: channels.command_to_vector(action).astype(np.float32),
        observations.T: float(observation.t),
        observations.CAMERA_POSE: observation.T_base_cam.ravel(),
        observations.HAND_POSES: np.ravel([observation.hands[side].T_base_hand for side in SIDES]),
        observations.HOLDING: np.array([observation.hands[side].holding for side in SIDES], np.int8),
        **({} if observation.T_world_base is None else {observations.BASE_POSE: observation.T_world_base.ravel()}),
    }


class DatasetWriter:
    """Appends to a data set that it wrote before, and rejects any other non-empty directory.

    A user's edits to the task texts and additions to ``info.json`` or ``stats.json`` are preserved.
    """

    def __init__(self, root: Path, fps: int) -> None:
        self.root, self.fps = root, fps
        self._episodes: list[Row] = []
        self._tasks: list[str] = []
        self._info: dict[str, Any] = {}
        if not (root / observations.CALIBRATION).exists() and _has_files(root):
            raise self._make_error("potvla did not write this directory")
        if (root / INFO).exists():
            self._open(Dataset(root))

    @property
    def sources(self) -> list[str]:
        """The source ID of each episode."""
        return [episode["source"] for episode in self._episodes]

    @property
    def lengths(self) -> list[int]:
        return [episode["length"] for episode in self._episodes]

    @property
    def frames(self) -> int:
        return self._episodes[-1]["dataset_to_index"] if self._episodes else 0

    def add_episode(
        self, task: str, camera: Camera, rows: Iterable[Row], source: str = "", masks: MaskCache | None = None
    ) -> int:
        """Stream one episode to disk, and return its length. An empty episode is not added."""
        rows, index = iter(rows), len(self._episodes)
        if (first := next(rows, None)) is None:
            return 0
        self.validate_new_episode(camera, first)
        self._tasks += [task] * (task not in self._tasks)
        stored_rows = (self._to_stored_row(row, i, masks) for i, row in enumerate(chain([first], rows)))
        tables = self._tables(stored_rows, index, self._tasks.index(task))
        head = next(tables)
        with (
            atomic_replace(self._next_file) as partial,
            pq.ParquetWriter(partial, head.schema, compression="zstd") as file,
        ):
            for table in chain([head], tables):
                file.write_table(table)
        if masks:
            masks.save_table(get_mask_path(self.root, index))
        length = pq.read_metadata(self._next_file).num_rows
        self._episodes.append(
            {"episode_index": index, "tasks": [task], "length": length, "source": source}
            | {"dataset_from_index": self.frames, "dataset_to_index": self.frames + length}
            | {f"data/{name}": value for name, value in _get_file_indices(index).items()}
            | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        )
        for episode in self._episodes:
            if episode.get(f"stats/{COLOR}/q01") is None:  # The new episode, and those of the second release.
                episode |= self._compute_episode_statistics(episode)
        self._write_meta({field.name: _feature(field, camera) for field in head.schema})
        return length

    def validate_new_episode(self, camera: Camera, row: Row) -> None:
        """Raise if ``camera`` or ``row`` differs from the existing episodes, or if writing would replace a foreign
        file.
        """
        calibration, path = {"camera": asdict(camera)}, self.root / observations.CALIBRATION
        if path.exists() and read_json(path) != calibration:
            raise self._make_error(f"its {observations.CALIBRATION} has another camera, or more than potvla wrote")
        columns = {*self._to_stored_row(row, 0, None), "timestamp", *_COUNTERS}
        if self._info and columns != set(self._info["features"]):
            raise self._make_error("its episodes have other columns")
        if self._next_file.exists():  # A crashed writer may have left an uncounted episode.
            with convert_read_errors(self._next_file):
                if observations.T not in pq.read_schema(self._next_file).names:
                    raise self._make_error(f"potvla did not write {self._next_file}")
        if not path.exists():
            write_atomic(path, json.dumps(calibration, indent=2).encode())

    @property
    def _next_file(self) -> Path:
        return self.root / _DATA.format(**_get_file_indices(len(self._episodes)))

    def _open(self, dataset: Dataset) -> None:
        with convert_read_errors(self.root / "meta"):
            listed = pq.read_table(self.root / _EPISODES).to_pylist() if (self.root / _EPISODES).exists() else []
            self._episodes = listed[: dataset.info.total_episodes]
            if len(self._episodes) != dataset.info.total_episodes or not all(
                map(_was_written_by_potvla, self._episodes)
            ):
                raise self._make_error("potvla did not write all of its episodes")
            if dataset.fps != self.fps:
                raise self._make_error(f"it has {dataset.fps:g} frames per second; expected {self.fps}")
            self._tasks = pq.read_table(self.root / _TASKS)["task"].to_pylist()
        self._info = read_json(self.root / INFO)

    def _to_stored_row(self, row: Row, frame_index: int, masks: MaskCache | None) -> Row:
        features = self._info.get("features")
        if features and DEPTH in features:
            return row
        stored = {key: value for key, value in row.items() if key != DEPTH}
        stored[embedded.DEPTH] = embedded.encode_file(row[DEPTH]["bytes"])
        if embedded.MASKS in features if features else masks is not None:
            stored[embedded.MASKS] = embedded.encode_masks(masks.get_rows(frame_index) if masks else [])
        return stored

    def _compute_episode_statistics(self, entry: Row) -> Row:
        index = entry["episode_index"]
        episode = Episode(index, entry["length"], self.root / _DATA.format(**_get_file_indices(index)), {})
        cells = islice(episode.iter_cells(COLOR), 0, None, max(episode.length // _SAMPLED_IMAGE_COUNT, 1))
        pixels = np.array([images.decode_color(bytes(cell), COLOR)[::8, ::8] for cell in cells])
        values = episode.read_columns(STATE, ACTION) | {COLOR: pixels.reshape(-1, 3, 1, 1) / 255}
        return {
            f"stats/{key}/{name}": [episode.length] if name == "count" else value
            for key in values
            for name, value in stats.compute_statistics(values[key]).items()
        }

    def _make_error(self, cause: str) -> PotvlaError:
        return PotvlaError(f"{self.root}: {cause}, so nothing is added to it; choose another --out")

    def _tables(self, rows: Iterator[Row], episode: int, task: int) -> Iterator[pa.Table]:
        done = 0
        while batch := list(islice(rows, _ROWS_A_GROUP)):
            numbers, done = np.arange(done, done + len(batch)), done + len(batch)
            counters = (numbers, np.full(len(batch), episode), self.frames + numbers, np.full(len(batch), task))
            columns = {key: _column([row[key] for row in batch]) for key in batch[0]}
            yield pa.table(
                columns
                | {"timestamp": (numbers / self.fps).astype(np.float32)}
                | dict(zip(_COUNTERS, counters, strict=True))
            )

    def _write_meta(self, features: dict[str, Any]) -> None:
        """Write the metadata, ``info.json`` last: until it counts an episode, the next writer replaces that episode."""
        tasks = {"task_index": range(len(self._tasks)), "task": self._tasks}
        write_table(self.root / _TASKS, pa.table(tasks, metadata={"pandas": _TASKS_ARE_THE_INDEX}))
        write_table(self.root / _EPISODES, pa.Table.from_pylist(self._episodes))
        before = read_json(self.root / _STATS) if (self.root / _STATS).exists() else {}
        pooled = {key: stats.aggregate_statistics(self._episodes, key) for key in (STATE, ACTION, COLOR)}
        write_atomic(self.root / _STATS, json.dumps(before | pooled).encode())
        self._info = self._info or {
            "codebase_version": "v3.0",
            "robot_type": "unitree_g1",
            "chunks_size": _FILES_A_CHUNK,
            "fps": self.fps,
            "data_path": _DATA,
            "video_path": None,
            "features": features,
        }
        self._info |= {
            "total_episodes": len(self._episodes),
            "total_frames": self.frames,
            "total_tasks": len(self._tasks),
            "splits": {"train": f"0:{len(self._episodes)}"},
        }
        write_atomic(self.root / INFO, json.dumps(self._info, indent=2).encode())


def _has_files(directory: Path) -> bool:
    """Return whether the tree has any file that is not hidden."""
    return any(not path.is_dir() or _has_files(path) for path in directory.glob("[!.]*"))


def _get_file_indices(episode: int) -> dict[str, int]:
    return dict(zip(("chunk_index", "file_index"), divmod(episode, _FILES_A_CHUNK), strict=True))


def _was_written_by_potvla(episode: Row) -> bool:
    """Return whether the episode has a source ID and its own file. LeRobot packs several episodes into one."""
    indices = {name: episode[f"data/{name}"] for name in ("chunk_index", "file_index")}
    return episode.get("source") is not None and indices == _get_file_indices(episode["episode_index"])


def _column(cells: list[Any]) -> pa.Array:
    if isinstance(cells[0], np.ndarray):
        return pa.FixedSizeListArray.from_arrays(np.concatenate(cells), len(cells[0]))
    return pa.array(
        cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}) if isinstance(cells[0], dict) else None
    )


def _feature(field: pa.Field, camera: Camera) -> dict[str, Any]:
    if field.name == COLOR:
        shape, info = [camera.height, camera.width, 3], {"is_depth_map": False}
        return {"dtype": "image", "shape": shape, "names": ["height", "width", "channels"], "info": info}
    if field.name == embedded.DEPTH:
        return {"dtype": "string", "shape": [1], "names": None, "info": {"calibration": {"camera": asdict(camera)}}}
    names = {STATE: list(JOINTS), ACTION: list(channels.CHANNELS)}.get(field.name)
    dtype = str(getattr(field.type, "value_type", field.type))
    return {
        "dtype": {"float": "float32", "double": "float64"}.get(dtype, dtype),
        "shape": [getattr(field.type, "list_size", 1)],
        "names": names,
    }
