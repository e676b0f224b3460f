"""Rendered endings on disk: one file for each task, in which endings share the views that they have in common."""

import io
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from compression import zstd

from potvla.files import write_atomic
from potvla.observation import Camera, Detection, Hand, Observation

DEFAULT_DIRECTORY = Path(__file__).parents[2] / "runs/public"


class Ending(NamedTuple):
    plan: dict[str, Any]
    frames: list[tuple[float, int, bool]]
    """Each frame's time, view index, and the simulator's check."""
    success: bool
    borderline: bool
    true_centers: dict[str, list[float]]
    """Of the manipulated objects at the end, in the world frame. Only ``trace`` reads them."""


def get_task_path(directory: Path, task: str) -> Path:
    return directory / f"{task.replace('/', '--')}.npz.zst"


class TaskCache:
    """A view is one observation from each camera, as rendered."""

    def __init__(self) -> None:
        self.endings: list[Ending] = []
        self._views: list[list[dict[str, Any]]] = []
        self._images: dict[str, list[np.ndarray]] = {"depth": [], "labels": [], "color": []}

    def add_view(self, observations: list[Observation]) -> int:
        """Store a view, and return its index."""
        self._views.append([self._store_observation(observation) for observation in observations])
        return len(self._views) - 1

    def get_view(self, index: int, t: float) -> list[Observation]:
        return [self._load_observation(record, t) for record in self._views[index]]

    def save(self, path: Path) -> None:
        buffer, header = io.BytesIO(), json.dumps({"endings": self.endings, "views": self._views})
        np.savez(buffer, header=np.frombuffer(header.encode(), np.uint8), **self._images)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, zstd.compress(buffer.getbuffer(), level=1))

    @classmethod
    def load(cls, path: Path) -> "TaskCache":
        cache, arrays = cls(), np.load(io.BytesIO(zstd.decompress(path.read_bytes())))
        header = json.loads(arrays["header"].tobytes())
        cache.endings, cache._views = [Ending(*ending) for ending in header["endings"]], header["views"]
        cache._images = {key: list(arrays[key]) for key in cache._images}
        return cache

    def _store_observation(self, observation: Observation) -> dict[str, Any]:
        assert observation.T_world_base is not None and observation.detections is not None
        labels = np.zeros(observation.depth.shape, np.uint8)
        for label, detection in enumerate(observation.detections, start=1):
            labels[detection.mask] = label
        self._images["depth"].append(observation.depth)
        self._images["labels"].append(labels)
        if has_color := bool(observation.color.any()):
            self._images["color"].append(observation.color)
        return {
            "image_index": len(self._images["depth"]) - 1,
            "color_index": len(self._images["color"]) - 1 if has_color else None,
            "camera": asdict(observation.camera),
            "camera_id": observation.camera_id,
            "T_base_cam": observation.T_base_cam.tolist(),
            "T_world_base": observation.T_world_base.tolist(),
            "hands": {side: (hand.T_base_hand.tolist(), hand.holding) for side, hand in observation.hands.items()},
            "queries": [detection.query for detection in observation.detections],
        }

    def _load_observation(self, record: dict[str, Any], t: float) -> Observation:
        depth, labels = (self._images[key][record["image_index"]] for key in ("depth", "labels"))
        black, color_index = np.broadcast_to(np.uint8(0), (*depth.shape, 3)), record["color_index"]
        return Observation(
            t=t,
            camera=Camera(**record["camera"]),
            color=black if color_index is None else self._images["color"][color_index],
            depth=depth,
            T_base_cam=np.array(record["T_base_cam"]),
            T_world_base=np.array(record["T_world_base"]),
            hands={side: Hand(np.array(T), holding) for side, (T, holding) in record["hands"].items()},
            detections=[Detection(query, labels == label) for label, query in enumerate(record["queries"], start=1)],
            camera_id=record["camera_id"],
        )
