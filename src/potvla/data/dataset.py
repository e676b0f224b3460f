"""Reads a LeRobot data set, v2.1 or v3, without LeRobot and without torch."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from potvla.data.episode import Episode
from potvla.data.info import DatasetInfo, get_feature_names
from potvla.data.tables import convert_read_errors
from potvla.errors import PotvlaError
from potvla.files import load_json, read_text, resolve_within_directory

INFO = "meta/info.json"


class Dataset:
    def __init__(self, root: Path) -> None:
        if not (root / INFO).exists():
            raise PotvlaError(f"{root}: expected a LeRobot data set, with {INFO}")
        self.root, self.info = root, load_json(DatasetInfo, root / INFO, 16 * 2**20)
        self.fps, self.features = self.info.fps, self.info.features

    def list_episodes(self) -> list[Episode]:
        videos = [key for key, feature in self.features.items() if feature.dtype == "video"]
        with convert_read_errors(self.root / "meta"):
            read = self._v2 if self.info.codebase_version.startswith("v2") else self._v3
            found = sorted(read(videos), key=lambda episode: episode.index)
        if not found:
            raise PotvlaError(f"{self.root}: the data set has no episodes")
        if duplicates := [first.index for first, second in pairwise(found) if first.index == second.index]:
            raise PotvlaError(f"{self.root / 'meta'}: episode {duplicates[0]} is listed twice")
        if empty := [episode.index for episode in found if episode.length < 1]:
            raise PotvlaError(f"{self.root / 'meta'}: episode {empty[0]} has no frames")
        return found

    def get_channel_names(self, key: str) -> list[str]:
        return get_feature_names(self.features.get(key, {}))

    def read_tasks(self) -> dict[int, str]:
        """Return the task texts by ``task_index``."""
        with convert_read_errors(self.root / "meta"):
            if (path := self.root / "meta/tasks.parquet").exists():
                rows = pq.read_table(path).to_pylist()
            else:
                path = path.with_suffix(".jsonl")
                rows = list(map(json.loads, read_text(path, 2**28).strip().splitlines())) if path.exists() else []
            return {int(row["task_index"]): str(row.get("task", row.get("__index_level_0__"))) for row in rows}

    def _v2(self, videos: Sequence[str]) -> Iterator[Episode]:
        lines = read_text(self.root / "meta/episodes.jsonl", 2**28).split("\n")
        for entry in map(json.loads, filter(str.strip, lines)):
            index = int(entry["episode_index"])
            file_indices = {"episode_index": index, "episode_chunk": index // self.info.chunks_size}
            clips = {key: (self._path("video_path", video_key=key, **file_indices), 0.0) for key in videos}
            yield Episode(index, int(entry["length"]), self._path("data_path", **file_indices), clips)

    def _v3(self, videos: Sequence[str]) -> Iterator[Episode]:
        def file_indices(prefix: str) -> dict[str, int]:
            return {name: entry[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}

        for path in sorted(self.root.glob("meta/episodes/*/*.parquet")):
            columns = [name for name in pq.read_schema(path).names if not name.startswith("stats/")]
            for entry in pq.read_table(path, columns=columns).to_pylist():
                clips = {
                    key: (
                        self._path("video_path", video_key=key, **file_indices(f"videos/{key}")),
                        float(entry[f"videos/{key}/from_timestamp"]),
                    )
                    for key in videos
                }
                yield Episode(
                    int(entry["episode_index"]),
                    int(entry["length"]),
                    self._path("data_path", **file_indices("data")),
                    clips,
                )

    def _path(self, template: str, **values: Any) -> Path:
        return resolve_within_directory(
            self.root, getattr(self.info, template).format(**values), f"{self.root / INFO}: {template}"
        )
