"""SAM 2.1 on the real clips, from first-frame boxes: mask overlap, verdicts and CPU time. Needs the ``sam`` extra."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import outside
import sam_baseline
import scenes
import transformers
import tyro

import potvla
from potvla.geometry import Array
from potvla.observation import Observation
from potvla.perception.mask_roi import find_bounds
from potvla.perception.pretrained import load_pretrained
from potvla.perception.sam import SAM2_FAMILY, SAM2_MODEL, Sam2
from potvla.perception.segmenter import Prompt
from potvla.plan.schema import Plan


def embed_in_canvas(observation: Observation, background: Array) -> Observation:
    """Paste a frame into the larger image ``background``, which gets no depth."""
    camera, (height, width) = observation.camera, background.shape[:2]
    left, top = (width - camera.width) // 3, 2 * (height - camera.height) // 3

    def paste(image: Array, canvas: Array) -> Array:
        canvas[top : top + camera.height, left : left + camera.width] = image
        return canvas

    return replace(
        observation,
        camera=replace(camera, width=width, height=height, cx=camera.cx + left, cy=camera.cy + top),
        color=paste(observation.color, background.copy()),
        depth=paste(observation.depth, np.zeros((height, width), np.uint16)),
        detections=[replace(d, mask=paste(d.mask, np.zeros((height, width), bool))) for d in observation.detections],
    )


def make_plan(first_frame: Observation, lists_table: bool) -> Plan:
    """Return a task with each object's box in the stored masks of ``first_frame``."""
    boxes = {d.query: find_bounds(d.mask) for d in first_frame.detections if lists_table or d.query != "table"}
    plan = scenes.watching({query: query for query in boxes})
    objects = {name: spec.model_copy(update={"box": boxes[name]}) for name, spec in plan.objects.items()}
    return plan.model_copy(update={"objects": objects})


def iter_ious(expected: Sequence[Observation], actual: Sequence[Observation], query: str) -> Iterator[float]:
    """Yield the IoU of each frame that has a stored mask and was segmented; 0 if the object was not found."""
    for frames in zip(expected, actual, strict=True):
        stored, found = ([d.mask for d in frame.detections or () if d.query == query] for frame in frames)
        if stored and frames[1].detections is not None:
            yield np.count_nonzero(stored[0] & found[0]) / np.count_nonzero(stored[0] | found[0]) if found else 0.0


def run_clip(directory: Path, segmenter: Sam2, background: Array | None, lists_table: bool) -> list[outside.ClipResult]:
    """Segment a clip as ``verify`` does, and score every labelled predicate on those masks."""
    stored = [f if background is None else embed_in_canvas(f, background) for f in potvla.read_recording(directory)]
    plan, segmented, start_s = make_plan(stored[0], lists_table), [], time.process_time()
    monitor = potvla.Monitor(plan, segmenter, every_frame=True)
    for frame in stored:
        monitor.update(replace(frame, detections=None))
        segmented.append(monitor.observation)
    print(f"{directory.name}: {(time.process_time() - start_s) / len(stored):.2f} CPU s a frame", flush=True)
    for query in plan.objects:
        ious = np.array(list(iter_ious(stored, segmented, query)))
        print(f"  {query}: median IoU {np.median(ious):.2f}; below 0.8 in {np.sum(ious < 0.8)} of {len(ious)} frames")
    with patch.object(potvla, "read_recording", lambda _: segmented):
        return [result for result in outside.evaluate_clip(directory) if lists_table or "table" not in result.name]


def time_baseline(directory: Path, frame_count: int) -> None:
    """Time SAM 2.1's image model at its full input size, prompted anew in each frame."""
    family = SAM2_FAMILY._replace(processor_class=transformers.Sam2Processor, model_class=transformers.Sam2Model)
    processor, model = load_pretrained(family._replace(edit_config=None), SAM2_MODEL)
    frames, start_s = potvla.read_recording(directory)[:frame_count], time.process_time()
    for frame in frames:
        prompts = [Prompt(d.query, d.query, find_bounds(d.mask)) for d in frame.detections]
        sam_baseline.run_sam2(processor, model, frame.color, prompts)
    print(f"{directory.name}, baseline: {(time.process_time() - start_s) / frame_count:.2f} CPU s a frame")


def main(
    clips: tuple[str, ...] = (), table: bool = True, canvas: tuple[int, int] | None = None, baseline_frames: int = 3
) -> None:
    """Print each clip's figures, and the verdicts of all.

    Args:
        clips: Directories of ``data/moving``; by default, all.
        table: Track the table too, and score the predicates that name it.
        canvas: Paste each frame into a photograph of this width and height.
        baseline_frames: The number of frames on which the image model is timed.
    """
    directories = [path for path in sorted((scenes.DATA / "moving").iterdir()) if not clips or path.name in clips]
    background = canvas and cv2.resize(potvla.read_recording(scenes.DATA / "twin_canisters")[0].color, canvas)
    segmenter = Sam2()
    results = [result for path in directories for result in run_clip(path, segmenter, background, table)]
    false_count, missed_count = (sum(len(result[index]) for result in results) for index in (1, 3))
    print(f"False done: {false_count} of {sum(result.false_label_count for result in results)} frames")
    print(f"Missed done: {missed_count} of {sum(result.true_label_count for result in results)} frames")
    for result in results:
        if result.false_frames or result.missed_frames:
            print(f"  {result.name}: false {result.false_frames}, missed {result.missed_frames}")
    if baseline_frames:
        time_baseline(directories[0], baseline_frames)


if __name__ == "__main__":
    tyro.cli(main)
