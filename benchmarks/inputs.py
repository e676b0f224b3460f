"""Inputs of any size for ``cli_latency.py``, made from one real 640 x 480 frame with eight real objects."""

import itertools
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import scenes

from potvla import Camera, Detection, Observation, RecordingWriter
from potvla.plan.file import plan_text
from potvla.plan.schema import Plan

RATE = 30
DISTINCT = 40
"""Longer inputs go round this many frames, which differ in their depth noise."""


@cache
def frame(objects: int = 8, zoom: int = 1) -> Observation:
    """Any number of objects but eight are cards 2 cm above the real table. ``zoom`` multiplies each side."""
    observation = scenes.eight_objects() if objects == 8 else _cards(scenes.tabletop(33), objects)

    def zoomed(image: np.ndarray) -> np.ndarray:
        return image.repeat(zoom, axis=0).repeat(zoom, axis=1)

    c = observation.camera
    centre = [(value + 0.5) * zoom - 0.5 for value in (c.cx, c.cy)]
    return replace(
        observation,
        camera=Camera(c.width * zoom, c.height * zoom, c.fx * zoom, c.fy * zoom, *centre, c.depth_scale),
        color=cv2.resize(observation.color, None, fx=zoom, fy=zoom),
        depth=zoomed(observation.depth),
        detections=[replace(found, mask=zoomed(found.mask)) for found in observation.detections],
    )


def _cards(observation: Observation, count: int) -> Observation:
    depth, found = observation.depth.copy(), []
    for top, left in itertools.islice(itertools.product(range(420, 100, -40), range(90, 560, 40)), count):
        mask = np.zeros(depth.shape, bool)
        mask[top : top + 24, left : left + 24] = True
        rows = observation.depth[top : top + 24]
        depth[mask] = np.median(rows[rows > 0]) - 0.02 / observation.camera.depth_scale
        found.append(Detection(f"thing {len(found)}", mask))
    return replace(observation, depth=depth, detections=found)


def plan(objects: int = 8, subtasks: int = 1) -> Plan:
    """It remembers every object, and its goals never hold, so that every frame is judged in full."""
    names = [f"thing {index}" for index in range(objects)]
    one = scenes.watching(dict(zip(names, names, strict=True)), [{"kind": "supported", "args": names[:2]}])
    steps = tuple(one.subtasks[0].model_copy(update={"name": f"step {index}"}) for index in range(subtasks))
    return one.model_copy(update={"subtasks": steps})


@cache
def task_file(directory: Path, objects: int = 8, subtasks: int = 1) -> Path:
    path = directory / f"task-{objects}-{subtasks}.yaml"
    path.write_text(plan_text(plan(objects, subtasks)))
    return path


@cache
def _distinct_frames(directory: Path, objects: int, zoom: int) -> Path:
    writer = RecordingWriter(directory / f"frames-{objects}-{zoom}")
    for observation in scenes.live(frame(objects, zoom), DISTINCT):
        writer.add(observation)
    return writer.folder


def recording(directory: Path, frames: int, objects: int = 8, zoom: int = 1) -> Path:
    source, path = _distinct_frames(directory, objects, zoom), directory / f"recording-{frames}-{objects}-{zoom}"
    if path.exists():
        return path
    index = json.loads((source / "recording.json").read_text())
    index["frames"] = [index["frames"][i % DISTINCT] | {"t": i / RATE} for i in range(frames)]
    (path / "frames").mkdir(parents=True)
    for image in (source / "frames").iterdir():
        (path / "frames" / image.name).hardlink_to(image)
    (path / "recording.json").write_text(json.dumps(index))
    return path
