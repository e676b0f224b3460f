"""Runs trials and aggregates their results."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from scipy.stats import binomtest

from potvla.bench import job as worker
from potvla.bench.job import TrialJob, TrialResult
from potvla.bench.result_cache import ResultCache
from potvla.workers import run_all, run_on_ray

Entry = tuple[TrialJob, tuple[TrialResult, float]]


@dataclass(frozen=True)
class BenchmarkRow:
    task: str
    variant: str
    shift: str | None
    trials: int
    successes: int
    interval: tuple[float, float]
    """Wilson's 95% interval for the success rate."""
    false_done: int
    missed_done: int
    sim_seconds: float
    wall_seconds: float
    core_seconds: float
    frames: int
    segmenter_calls: int
    causes: dict[str, int]
    """The number of unsuccessful trials for each cause."""
    failures: list[dict[str, Any]]
    """Each trial that failed or had a wrong verdict, with its seed."""


def run_trials(jobs: Sequence[TrialJob], result_cache: ResultCache, ray: str | None = None) -> Iterator[None]:
    """Run the jobs that ``result_cache`` lacks, and yield after each."""
    remaining, last = jobs[len(result_cache.entries) :], time.perf_counter()
    for result in (
        run_on_ray(ray, worker.run_trial, remaining, worker.make_crash_result)
        if ray
        else run_all(worker.run_trial, remaining, worker.make_crash_result)
    ):
        before, last = last, time.perf_counter()
        result_cache.add_result(result, last - before)
        yield


def aggregate_by_task(jobs: Sequence[TrialJob], result_cache: ResultCache) -> list[BenchmarkRow]:
    """Return one row for each task, variant and shift."""
    entries = zip(jobs, result_cache.entries, strict=True)
    return [
        _row(task, list(group)) for (task, _), group in groupby(entries, lambda e: (e[0].setup.plan.task_id, _cell(e)))
    ]


def aggregate_by_variant(jobs: Sequence[TrialJob], result_cache: ResultCache) -> list[BenchmarkRow]:
    """Return one row for each variant and shift, pooled over tasks."""
    entries = zip(jobs, result_cache.entries, strict=True)
    return [_row("pooled", list(group)) for _, group in groupby(entries, _cell)]


def _cell(entry: Entry) -> tuple[str, str | None]:
    return entry[0].variant, entry[0].setup.shift


def _row(task: str, entries: Sequence[Entry]) -> BenchmarkRow:
    results = [result for _, (result, _) in entries]
    successes = sum(result.success for result in results)
    low, high = binomtest(successes, len(results)).proportion_ci(method="wilson")
    return BenchmarkRow(
        task,
        *_cell(entries[0]),
        trials=len(results),
        successes=successes,
        interval=(round(float(low), 4), round(float(high), 4)),
        false_done=sum(result.reported_done and not result.success for result in results),
        missed_done=sum(result.success and not result.reported_done for result in results),
        sim_seconds=round(sum(result.seconds for result in results), 2),
        wall_seconds=round(sum(wall_seconds for _, (_, wall_seconds) in entries), 2),
        core_seconds=round(sum(result.core_seconds for result in results), 2),
        frames=sum(result.frames for result in results),
        segmenter_calls=sum(result.segmenter_calls for result in results),
        causes=dict(Counter(result.cause for result in results if not result.success).most_common()),
        failures=[
            {
                "seed": job.setup.seed,
                "said_done": result.reported_done,
                "success": result.success,
                "detail": result.detail,
            }
            for job, (result, _) in entries
            if not (result.success and result.reported_done)
        ],
    )
