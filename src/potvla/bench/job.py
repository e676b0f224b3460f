"""Runs one benchmark trial in a worker process."""

import time
from typing import NamedTuple

from potvla.bench.names import Variant
from potvla.bench.trial import Trial, TrialConfig
from potvla.bench.variants import load_variant
from potvla.errors import PotvlaError
from potvla.supervisor.verdict import Status


class TrialJob(NamedTuple):
    setup: TrialConfig
    variant: Variant
    checkpoint: str | None


class TrialResult(NamedTuple):
    reported_done: bool
    success: bool
    cause: str
    """A short category of the ending, by which trials are counted."""
    detail: str
    seconds: float = 0.0
    frames: int = 0
    segmenter_calls: int = 0
    core_seconds: float = 0.0


def run_trial(job: TrialJob) -> TrialResult:
    policy, schedule = load_variant(job.variant, job.checkpoint)
    segmented: list[bool] = []
    start_time = time.perf_counter()
    try:
        trial = Trial(job.setup)
        result, success = trial.run(
            policy, lambda observation, _: segmented.append(observation.detections is not None), schedule
        )
    except Exception as error:
        return TrialResult(False, False, "crash", str(error) if isinstance(error, PotvlaError) else repr(error))
    if result.interrupted:
        raise KeyboardInterrupt
    reported_done = result.status is Status.DONE
    cause = "said done" if reported_done else f"{result.reason} in {trial.monitor.subtask.type}"
    counts = len(segmented), sum(segmented), time.perf_counter() - start_time
    return TrialResult(reported_done, success, cause, result.detail, result.seconds, *counts)


def make_crash_result(job: TrialJob) -> TrialResult:
    return TrialResult(False, False, "crash", "the trial crashed its worker process")
