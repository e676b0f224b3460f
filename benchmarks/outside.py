"""Verdicts and position errors on data that potvla's simulator did not make: other simulators, and real clips."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import scenes
import tyro

import potvla
from potvla.observation import Observation

SETTLING_FRAME_COUNT = 5
"""A clip's frame counts as missed only after this many frames in a row with a true label."""


class EpisodeResult(NamedTuple):
    name: str
    expected_done: bool | None
    """None for an episode that its label excludes from scoring."""
    verdict: potvla.Verdict
    center_errors: dict[str, tuple[float, float]]
    """For each object with a true box in the last frame: the centre's error and its sigma, in metres."""
    targets: set[str]
    """The objects that the task manipulates."""


class ClipResult(NamedTuple):
    name: str
    false_frames: list[int]
    false_label_count: int
    missed_frames: list[int]
    true_label_count: int


def add_sensor_faults(observation: Observation, rng: np.random.Generator) -> Observation:
    """Add range-dependent depth noise, holes and flying pixels; spill half of the masks by 1 px and drop 5%."""
    scale, kernel = observation.camera.depth_scale, np.ones((3, 3), np.uint8)
    depth = (observation.depth * scale).astype(np.float32)
    near, far, chance = cv2.erode(depth, kernel), cv2.dilate(depth, kernel), rng.random(depth.shape, np.float32)
    noisy = np.where(
        (far - near > 0.05 * near) & (near > 0) & (chance < 0.3), near + (far - near) * chance / 0.3, depth
    )
    noisy += rng.standard_normal(depth.shape, np.float32) * (0.001 + 0.002 * depth**2)
    noisy[(depth == 0) | (chance > 0.98)] = 0
    detections = [
        replace(detection, mask=cv2.dilate(detection.mask.view(np.uint8), kernel) > 0 if spills else detection.mask)
        for detection in observation.detections or ()
        for is_kept, spills in [rng.random(2) < (0.95, 0.5)]
        if is_kept
    ]
    return replace(observation, depth=np.rint(noisy / scale).clip(0, 65535).astype(np.uint16), detections=detections)


def evaluate_episode(directory: Path, noise_seed: int | None = None) -> EpisodeResult:
    """Run one episode of ``data/simulators``: as rendered, or with sensor faults drawn from ``noise_seed``."""
    truth, plan = json.loads((directory / "truth.json").read_text()), potvla.load_plan(directory / "task.yaml")
    monitor = potvla.Monitor(plan, config=potvla.MonitorConfig(noise_free_depth=noise_seed is None))
    rng = np.random.default_rng(noise_seed)
    for observation in potvla.read_recording(directory):
        verdict = monitor.update(observation if noise_seed is None else add_sensor_faults(observation, rng))
    true_boxes = {name: truth["final_boxes"].get(spec.query) for name, spec in plan.objects.items()}
    center_errors = {
        name: (float(np.linalg.norm(state.box.centre - true_boxes[name]["centre"])), state.sigma)
        for name, state in verdict.objects.items()
        if state.box and true_boxes[name]
    }
    expected_done = None if truth["unscored_reason"] else truth["task_success"]
    targets = {name for subtask in plan.subtasks for role, name in subtask.roles.items() if role == "target"}
    return EpisodeResult(directory.name, expected_done, verdict, center_errors, targets)


def evaluate_clip(directory: Path) -> Iterator[ClipResult]:
    """Score the status of each labelled predicate of a clip of ``data/moving``, with and without the table listed."""
    truth, frames = json.loads((directory / "truth.json").read_text()), list(potvla.read_recording(directory))
    for label in truth["predicates"]:
        false_frames = [index for first, last in label["false"] for index in range(first, last + 1)]
        true_frames = [i for first, last in label["true"] for i in range(first + SETTLING_FRAME_COUNT, last + 1)]
        for lists_table in (False, True):
            names = [*label["args"], *(name for name in truth["queries"] if lists_table or name != "table")]
            goal = {"kind": label["kind"], "args": label["args"]}
            monitor = potvla.Monitor(scenes.watching({name: truth["queries"][name] for name in names}, [goal]))
            is_done = [monitor.update(frame).status == "done" for frame in frames]
            yield ClipResult(
                f"{directory.name}: {label['kind']}({', '.join(label['args'])}){' with the table' * lists_table}",
                [index for index in false_frames if is_done[index]],
                len(false_frames),
                [index for index in true_frames if not is_done[index]],
                len(true_frames),
            )


def report_simulators(noise_seeds: list[int | None]) -> None:
    directories = sorted((scenes.DATA / "simulators").iterdir())
    results = [evaluate_episode(directory, seed) for seed in noise_seeds for directory in directories]
    for expected_done, label in ((False, "false done"), (True, "missed done")):
        scored = [result for result in results if result.expected_done is expected_done]
        wrong = [result for result in scored if (result.verdict.status == "done") != expected_done]
        print(f"simulators, {label}: {len(wrong)} of {len(scored)}")
        for result in wrong:
            print(f"  {result.name}: {result.verdict.detail}")
    target_pairs = [pair for r in results for name, pair in r.center_errors.items() if name in r.targets]
    all_pairs = [pair for result in results for pair in result.center_errors.values()]
    for label, pairs in (("targets", target_pairs), ("objects", all_pairs)):
        errors, sigmas = 1000 * np.array(pairs).T
        print(
            f"simulators, centres of {len(errors)} {label}: median error {np.median(errors):.1f} mm, 95th percentile "
            f"{np.percentile(errors, 95):.1f} mm; {np.mean(errors > 3 * sigmas):.1%} beyond 3 sigma; "
            f"median sigma {np.median(sigmas):.1f} mm"
        )


def report_clips() -> None:
    results = [
        result for directory in sorted((scenes.DATA / "moving").iterdir()) for result in evaluate_clip(directory)
    ]
    false_count, missed_count = (sum(len(result[index]) for result in results) for index in (1, 3))
    print(
        f"real clips: {false_count} false in {sum(result.false_label_count for result in results)} frames; "
        f"{missed_count} missed in {sum(result.true_label_count for result in results)}"
    )
    for result in results:
        if result.false_frames or result.missed_frames:
            print(f"  {result.name}: false {result.false_frames}, missed {result.missed_frames}")


def main(noisy_runs: int = 3, seed: int = 0) -> None:
    """Run each simulator episode clean and ``noisy_runs`` times with sensor faults, then each real clip."""
    report_simulators([None, *range(seed, seed + noisy_runs)])
    report_clips()


if __name__ == "__main__":
    tyro.cli(main)
