"""The real recordings, and variations of them, as the benchmarks and the tests use them."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from potvla.geometry import Array, invert_pose, transform_points
from potvla.observation import Detection, Observation
from potvla.plan.schema import Plan
from potvla.recording.reader import read_recording

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

STACKS = {
    **{scene: [(3, 2)] for scene in (17, 19, 20, 25, 41, 42)},
    18: [(2, 3)],
    21: [(3, 2), (4, 3)],
    22: [(3, 2), (4, 3)],
    23: [(3, 2), (4, 3)],
    24: [(3, 4)],
}
"""Model-labelled (upper, lower) pairs of the table-top scenes. All other scenes have none, except ``LEANING``."""
LEANING = (26,)
"""One box leans on another with an end on the table. Neither answer is wrong, so it is not scored."""


def load_test_scenes() -> Iterator[tuple[str, Observation, set[tuple[str, str]]]]:
    """Yield the name, frame and model-labelled (upper, lower) stacks of each labelled ``tabletop_test`` scene."""
    for path in sorted((DATA / "tabletop_test").glob("*/truth.json")):
        if (stacks := json.loads(path.read_text()).get("supported")) is not None:
            yield path.parent.name, read_recording(path.parent)[0], set(map(tuple, stacks))


def tabletop(scene: int) -> Observation:
    return read_recording(DATA / "tabletop" / f"learn{scene}")[0]


def watching(objects: dict[str, str], goals: list[dict[str, object]] | None = None) -> Plan:
    """A plan that remembers these objects (name to query), and judges these goals."""
    first = next(iter(objects))
    subtask = {"name": "watch", "type": "check", "roles": {"target": first}, "timeout_s": 1e9}
    specs = {name: {"query": query} for name, query in objects.items()}
    return Plan.model_validate(
        {"task_id": "watch", "objects": specs, "subtasks": [subtask | ({"goals": goals} if goals else {})]}
    )


def every_stack(observation: Observation) -> Plan:
    queries = [detection.query for detection in observation.detections]
    goals = [{"kind": "supported", "args": pair, "stable": 1} for pair in itertools.permutations(queries, 2)]
    return watching({query: query for query in queries}, goals)


def spilled(observation: Observation, pixels: int = 3) -> Observation:
    kernel = np.ones((2 * pixels + 1,) * 2, np.uint8)
    wider = [replace(found, mask=cv2.dilate(found.mask.view(np.uint8), kernel) > 0) for found in observation.detections]
    return replace(observation, detections=wider)


def canisters(
    closer: str | None = None, name: str = "twin_canisters"
) -> tuple[list[Observation], Array, list[list[int]]]:
    """The frames, the two true foot points, and which canister each detection shows.

    ``closer`` puts them 6 cm apart: ``shrunk`` scales the whole room, ``pasted`` moves one canister's pixels.
    """
    frames = list(read_recording(DATA / name))
    labels = json.loads((DATA / name / "truth.json").read_text())
    feet, which = np.array(labels["foot_world"]), labels["object_of_detection"]
    share = 0.06 / np.linalg.norm(feet[1] - feet[0])
    if closer == "shrunk":
        return [_shrunk(frame, share) for frame in frames], feet * share, which
    if closer == "pasted":
        shift = (feet[0] - feet[1]) * (1 - share)
        frames = [_pasted(frame, order.index(1), feet, shift) for frame, order in zip(frames, which, strict=True)]
        return frames, feet + (np.zeros(3), shift), which
    return frames, feet, which


def _shrunk(frame: Observation, share: float) -> Observation:
    def scaled(T: Array) -> Array:
        return np.vstack([T[:3] * (1, 1, 1, share), T[3]])

    camera = replace(frame.camera, depth_scale=frame.camera.depth_scale * share)
    return replace(frame, camera=camera, T_base_cam=scaled(frame.T_base_cam), T_world_base=scaled(frame.T_world_base))


def _pasted(frame: Observation, index: int, feet: Array, shift: Array) -> Observation:
    """The canister's patch of the image is slid and scaled as a card at its axis would be; its old place is a hole."""
    camera, T_cam_world = frame.camera, invert_pose(frame.T_world_base @ frame.T_base_cam)
    other, old, new = transform_points(T_cam_world, np.array([feet[0], feet[1], feet[1] + shift]))
    (start, end), zoom = camera.project(np.array([old, new])), old[2] / new[2]
    warp = np.column_stack([zoom * np.eye(2), end - zoom * start])

    def slide(image: Array) -> Array:
        return cv2.warpAffine(image, warp, (camera.width, camera.height), flags=cv2.INTER_NEAREST)

    mask, fixed = frame.detections[index].mask, frame.detections[1 - index].mask
    moved, patch = slide(mask.view(np.uint8)) > 0, slide(frame.depth).astype(float)
    moved, fixed = (moved, fixed & ~moved) if new[2] < other[2] else (moved & ~fixed, fixed)
    depth = np.where(mask, 0, frame.depth)
    depth[moved] = np.where(patch > 0, patch + (new[2] - old[2]) / camera.depth_scale, 0)[moved]
    masks = (moved, fixed) if index == 0 else (fixed, moved)
    return replace(frame, depth=depth, detections=[Detection("canister", mask) for mask in masks])


def eight_objects(scenes: tuple[int, ...] = (33, 38, 43, 13)) -> Observation:
    """A real 640 x 480 frame with eight real objects, made by pasting those of several scenes that do not overlap."""
    frame = tabletop(scenes[0])
    depth, masks = frame.depth.copy(), [found.mask for found in frame.detections]
    donors = [(donor, found.mask) for donor in map(tabletop, scenes[1:]) for found in donor.detections]
    for (donor, mask), (down, across) in itertools.product(
        donors, itertools.product((0, -60, -120), (0, -120, 120, -200, 200))
    ):
        moved, taken = np.roll(mask, (down, across), (0, 1)), np.any(masks, axis=0)
        inside = not (moved[[0, -1]].any() or moved[:, [0, -1]].any())
        if len(masks) < 8 and inside and not (moved & taken).any():
            depth[moved] = np.roll(donor.depth, (down, across), (0, 1))[moved]
            masks.append(moved)
    return replace(frame, depth=depth, detections=[Detection(f"thing {i}", mask) for i, mask in enumerate(masks)])


def live(observation: Observation, frames: int, rate: float = 30.0) -> Iterator[Observation]:
    """A still scene as a camera would stream it: fresh noise of a depth unit in each frame."""
    rng = np.random.default_rng(0)
    noises = [
        rng.integers(0, 2, observation.depth.shape, np.uint16) * (observation.depth > 0) for _ in range(min(frames, 40))
    ]
    depths = [observation.depth + noise for noise in noises]
    for index in range(frames):
        yield replace(observation, t=index / rate, depth=depths[index % len(depths)])
