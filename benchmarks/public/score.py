"""Scores the cached endings with the monitor and the baseline recipe, and traces one ending."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table

import potvla
from potvla.files import write_atomic
from potvla.geometry import transform_points
from potvla.observation import Observation
from potvla.perception.segmenter import Segmenter
from potvla.perception.segmenter_factory import create_segmenter
from public import baseline, sensors
from public.cache import DEFAULT_DIRECTORY, TaskCache, get_task_path
from public.tasks import Split, list_tasks


class Result(NamedTuple):
    task: str
    ending_index: int
    success: bool
    borderline: bool
    done: bool
    """In the last frame."""
    done_early: bool
    """In an earlier frame in which the simulator's check did not hold."""
    baseline_done: bool
    detail: str


def score(
    split: Split = "tuning",
    tasks: str = "",
    ending_count: int | None = None,
    segmenter: str | None = None,
    model: str | None = None,
    noise: bool = True,
    results_directory: Path | None = None,
    cache_directory: Path = DEFAULT_DIRECTORY,
) -> None:
    """Print each wrong verdict, and the error rates.

    Args:
        split: Which tasks. Never tune on the held-out ones.
        tasks: Only the tasks whose name contains this.
        ending_count: Only the first endings of each task.
        segmenter: Take the masks from this segmenter, such as sam2. The cache then needs colour.
        model: The segmenter's weights.
        noise: Whether to add the sensor faults.
        results_directory: Stores each task's results, and reuses those that it has, so an interrupted run resumes.
        cache_directory: Where `generate` stored the endings.
    """
    results, mask_source = [], create_segmenter(segmenter, model) if segmenter else None
    for task in list_tasks(split, tasks):
        cache_path = get_task_path(cache_directory, task)
        results_path = results_directory and results_directory / cache_path.name.replace(".npz.zst", ".json")
        if results_path and results_path.exists():
            task_results = [Result(*row) for row in json.loads(results_path.read_text())]
        elif cache_path.exists():
            cache = TaskCache.load(cache_path)
            indices = range(len(cache.endings))[:ending_count]
            task_results = [_score_ending(task, cache, index, noise, mask_source) for index in indices]
            if results_path:
                results_path.parent.mkdir(parents=True, exist_ok=True)
                write_atomic(results_path, json.dumps(task_results).encode())
        else:
            print(f"{task}: skipped, not generated")
            continue
        results += task_results
        print(task, flush=True)
        for result in task_results:
            if result.done != result.success and not result.borderline:
                print(f"  {result.ending_index:2} {'FALSE DONE' if result.done else 'missed'}: {result.detail}")
    _print_summary(results)


def trace(task: str, index: int, /, noise: bool = True, cache_directory: Path = DEFAULT_DIRECTORY) -> None:
    """Print each verdict of one ending of the first tuning task whose name contains TASK, in the world frame."""
    name = list_tasks("tuning", task)[0]
    cache = TaskCache.load(get_task_path(cache_directory, name))
    ending = cache.endings[index]
    print(f"{name} {index}: success {ending.success}, borderline {ending.borderline}, centres {ending.true_centers}")
    print(
        {
            name: spec.model_dump(exclude_defaults=True)
            for name, spec in sensors.create_plan(cache, ending).objects.items()
        }
    )
    for frame, (observations, verdicts) in zip(
        ending.frames, _run_monitor(name, cache, index, noise, None), strict=True
    ):
        for observation, verdict in zip(observations, verdicts, strict=True):
            holding = " holding" * any(hand.holding for hand in observation.hands.values())
            prefix = f"{verdict.t:4.1f} {observation.camera_id[:9]:9} check={frame[2]:d}{holding}"
            print(f"{prefix} {verdict.status}: {verdict.detail}")
            for key, state in verdict.objects.items():
                if state.box and not state.is_region:
                    center = transform_points(observation.T_world_base, state.box.centre[None])[0]
                    flags = [flag for flag in ("visible", "held_by", "gone", "ambiguous") if getattr(state, flag)]
                    print(f"{'':15}{key} {np.round(center, 3)} {state.box.extent.round(3)} {state.motion.name}", *flags)


def _run_monitor(
    task: str, cache: TaskCache, index: int, is_noisy: bool, segmenter: Segmenter | None
) -> Iterator[tuple[list[Observation], list[potvla.Verdict]]]:
    ending = cache.endings[index]
    plan = sensors.create_plan(cache, ending, with_boxes=segmenter is not None)
    monitor = potvla.Monitor(plan, segmenter, config=potvla.MonitorConfig(noise_free_depth=not is_noisy))
    for observations in sensors.iterate_frames(cache, ending, zlib.crc32(f"{task}{index}".encode()), is_noisy):
        yield observations, [monitor.update(replace(o, detections=None) if segmenter else o) for o in observations]


def _score_ending(task: str, cache: TaskCache, index: int, is_noisy: bool, segmenter: Segmenter | None) -> Result:
    ending = cache.endings[index]
    observations, verdicts = zip(*_run_monitor(task, cache, index, is_noisy, segmenter), strict=True)
    is_done = [each[-1].status == "done" for each in verdicts]
    done_early = any(done and not check for done, (_, _, check) in zip(is_done[:-1], ending.frames, strict=False))
    baseline_done = baseline.is_done(sensors.create_plan(cache, ending), observations[0], observations[-1])
    detail = f"{verdicts[-1][-1].reason}: {verdicts[-1][-1].detail}"
    if is_done[-1]:
        detail = ", ".join(f"{each.predicate.kind} {each.value or 0:.3f}" for each in verdicts[-1][-1].readings)
    return Result(task, index, ending.success, ending.borderline, is_done[-1], done_early, baseline_done, detail)


def _print_summary(results: Sequence[Result]) -> None:
    table = Table("Endings", "Tasks", "False done", "In any frame", "Missed done", "Baseline false", "Baseline missed")
    clear = [result for result in results if not result.borderline]
    groups = {
        key: [each for each in clear if each.task.startswith(key)] for key in ("libero", "robosuite", "metaworld")
    }
    for name, group in (groups | {"all": clear, "borderline": [each for each in results if each.borderline]}).items():
        failures, successes = ([each for each in group if each.success == success] for success in (False, True))
        table.add_row(
            name,
            str(len({each.task for each in group})),
            _format_rate([each.done for each in failures]),
            _format_rate([each.done or each.done_early for each in failures]),
            _format_rate([not each.done for each in successes]),
            _format_rate([each.baseline_done for each in failures]),
            _format_rate([not each.baseline_done for each in successes]),
        )
    Console(width=140).print(table)


def _format_rate(errors: Sequence[bool]) -> str:
    return f"{sum(errors)}/{len(errors)} ({np.mean(errors):.1%})" if errors else ""
