"""``update`` plus ``tokens`` on eight real objects at 640 x 480, side by side with the plain recipe's lifting alone."""

import mmap
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import inputs
import numpy as np
import plain
import scenes
import tyro

from potvla.monitor import Monitor
from potvla.observation import Observation

FRAMES = {"cups and bowls": (33, 38, 43, 13), "boxes": (23, 13, 15, 22, 44)}


def create_updater(frame: Observation) -> Callable[[Observation], object]:
    monitor = Monitor(inputs.plan(len(frame.detections)))
    return lambda observation: (monitor.update(observation), monitor.tokens())


def measure_milliseconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - start)


def shift_objects(observation: Observation, pixels: int, count: int) -> Observation:
    """Move the first ``count`` objects sideways in the image, over the depth that was beside them."""
    depth, detections = observation.depth.copy(), list(observation.detections)
    for index, detection in enumerate(detections[:count]):
        mask = np.roll(detection.mask, pixels, axis=1)
        changed = mask | detection.mask
        depth[changed], detections[index] = (
            np.roll(observation.depth, pixels, axis=1)[changed],
            replace(detection, mask=mask),
        )
    return replace(observation, depth=depth, detections=detections)


def compare_with_recipe(frame_count: int) -> None:
    """Print the mean processor time of an update at 30 Hz, after the first second, in each kind of scene."""
    for name, donors in FRAMES.items():
        frame = scenes.eight_objects(donors)
        queries, times = [detection.query for detection in frame.detections], []
        labels = ("all at rest", "one moving", "all moving", "at rest, by depth alone")
        updaters = [create_updater(frame) for _ in labels]
        for index, observation in enumerate(scenes.live(frame, frame_count)):
            pixels = 3 * abs(index % 12 - 6)
            variants = [observation, *(shift_objects(observation, pixels, count) for count in (1, 8))]
            variants.append(observation if index < 15 else replace(observation, detections=None))
            times.append(
                [
                    measure_milliseconds(plain.refresh, observation, queries),
                    *map(measure_milliseconds, updaters, variants),
                    measure_milliseconds(create_updater(frame), observation),
                ]
            )
        baseline, *means = np.mean(times[30:], axis=0)
        pixel_count = sum(int(detection.mask.sum()) for detection in frame.detections)
        print(f"{name} ({len(queries)} objects, {pixel_count} mask pixels): plain recipe {baseline:.2f} ms")
        for label, mean in zip((*labels, "first frame"), means, strict=True):
            print(f"  {label}: {mean:.2f} ms, {baseline / mean:.1f}x")


def run_soak(updates: int) -> None:
    frame = scenes.eight_objects()
    update, times, tenth = create_updater(frame), [], updates // 10
    for index, observation in enumerate(scenes.live(frame, updates), start=1):
        times.append(measure_milliseconds(update, observation))
        if index % tenth == 0:
            print(
                f"after {index} updates: {np.mean(times):.2f} ms, {get_resident_megabytes():.1f} MB resident",
                flush=True,
            )
            times = []


def get_resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def main(frames: int = 200, soak_updates: int = 0) -> None:
    """With --soak-updates, shows instead that time and memory stay flat over that many updates (Linux only)."""
    run_soak(soak_updates) if soak_updates else compare_with_recipe(frames)


if __name__ == "__main__":
    tyro.cli(main)
