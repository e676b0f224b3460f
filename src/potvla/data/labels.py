"""Writes verdicts into a LeRobot v3 data set, as a score file and as subtask annotations."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from potvla.data.dataset import INFO, Dataset
from potvla.data.episode import Episode
from potvla.data.tables import convert_read_errors, write_table
from potvla.errors import PotvlaError
from potvla.files import atomic_replace, read_json
from potvla.supervisor.verdict import Status

SCORES = "scores/potvla.parquet"
_LANGUAGE, _PROVENANCE = "language_persistent", {"scorer": "potvla"}
_LANGUAGE_TYPE = pa.list_(
    pa.struct(
        {"role": pa.string(), "content": pa.string(), "style": pa.string(), "timestamp": pa.float32()}
        | {"camera": pa.string(), "tool_calls": pa.list_(pa.string())}
    )
)


class FrameLabel(NamedTuple):
    status: Status
    prompt: str
    """The active subtask, in words."""
    progress: float


class EpisodeLabels(NamedTuple):
    episode: Episode
    frames: list[FrameLabel]


def check_writable(dataset: Dataset, scores: bool, subtasks: bool) -> None:
    """Raise if the labels cannot be written, or would replace labels that potvla did not write."""
    if (scores or subtasks) and not dataset.info.codebase_version.startswith("v3"):
        raise PotvlaError(f"{dataset.root}: LeRobot reads labels only from a v3 data set; convert it first")
    if scores and (path := dataset.root / SCORES).exists():
        with convert_read_errors(path):
            if json.loads(pq.read_schema(path).metadata[b"lerobot.scores.info"]).get("provenance") != _PROVENANCE:
                raise PotvlaError(f"{path}: potvla did not write this, so it will not be replaced")
    if subtasks and _LANGUAGE in dataset.features and dataset.features[_LANGUAGE].info != _PROVENANCE:
        raise PotvlaError(f"{dataset.root}: potvla did not write its {_LANGUAGE} column, so it will not be replaced")


def write_scores(dataset: Dataset, repo_id: str, episodes: Sequence[EpisodeLabels]) -> None:
    """Write the signals ``success``, ``progress``, ``status`` and ``subtask`` in LeRobot's score format 1."""
    frames = [frame for labels in episodes for frame in labels.frames]
    prompts, statuses = list(dict.fromkeys(frame.prompt for frame in frames)), list(Status)
    columns = {
        "index": np.arange(len(frames)),
        "episode_index": [labels.episode.index for labels in episodes for _ in labels.frames],
        "frame_index": [index for labels in episodes for index in range(len(labels.frames))],
        "progress": np.array([frame.progress for frame in frames], np.float32),
        "status": [statuses.index(frame.status) for frame in frames],
        "subtask": [prompts.index(frame.prompt) for frame in frames],
        "success": [frame.status is Status.DONE for frame in frames],
    }
    signals = {
        "progress": {"description": "Fraction of finished subtasks.", "greater_is_better": True, "bounds": [0, 1]},
        "status": {"description": "The plan's status.", "greater_is_better": None, "labels": statuses},
        "subtask": {"description": "The active subtask.", "greater_is_better": None, "labels": prompts},
        "success": {"description": "Every goal of the plan holds.", "greater_is_better": True, "bounds": [0, 1]},
    }
    metadata = {
        "lerobot.scores.format": "lerobot.scores",
        "lerobot.scores.schema_version": "1",
        "lerobot.scores.dataset": json.dumps(
            {"repo_id": repo_id, "total_episodes": len(episodes), "total_frames": len(frames)}
        ),
        "lerobot.scores.info": json.dumps({"provenance": _PROVENANCE, "signals": signals}),
    }
    write_table(dataset.root / SCORES, pa.table(columns, metadata=metadata))


def write_subtasks(dataset: Dataset, episodes: Sequence[EpisodeLabels]) -> None:
    """Add the ``subtask`` rows of ``language_persistent``. No file is replaced until all new ones are complete."""
    rows_by_file = defaultdict[Path, dict[int, list[dict[str, Any]]]](dict)
    for labels in episodes:
        rows_by_file[labels.episode.table][labels.episode.index] = _make_subtask_rows(labels)
    info = read_json(dataset.root / INFO)
    info["features"][_LANGUAGE] = {"dtype": "language", "shape": [1], "names": None, "info": _PROVENANCE}
    with ExitStack() as stack:
        stack.enter_context(atomic_replace(dataset.root / INFO)).write_text(json.dumps(info, indent=2))
        for path, rows in rows_by_file.items():
            with convert_read_errors(path):
                _copy_with_language(path, stack.enter_context(atomic_replace(path)), rows)


def _make_subtask_rows(labels: EpisodeLabels) -> list[dict[str, Any]]:
    timestamps = labels.episode.read_columns("timestamp")["timestamp"].ravel().tolist()
    spans = [(prompt, len(list(run))) for prompt, run in groupby(frame.prompt for frame in labels.frames)]
    starts = accumulate((length for _, length in spans), initial=0)
    return [
        {"role": "assistant", "content": prompt, "style": "subtask", "timestamp": timestamps[start]}
        for (prompt, _), start in zip(spans, starts, strict=False)
    ]


def _copy_with_language(source: Path, destination: Path, rows: dict[int, list[dict[str, Any]]]) -> None:
    with pq.ParquetFile(source) as file:
        fields = [field for field in file.schema_arrow if field.name != _LANGUAGE]
        schema = pa.schema([*fields, pa.field(_LANGUAGE, _LANGUAGE_TYPE)])
        with pq.ParquetWriter(destination, schema, compression="zstd") as writer:
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, schema.names[:-1])
                column = pa.array([rows.get(index, []) for index in table["episode_index"].to_pylist()], _LANGUAGE_TYPE)
                writer.write_table(table.append_column(_LANGUAGE, column))
