"""Replays a recording through a monitor, for ``verify`` and ``view``."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from potvla.concurrency import prefetch_results
from potvla.errors import prefix_errors
from potvla.monitor import Monitor
from potvla.observation import Observation
from potvla.plan.schema import normalize_query
from potvla.recording.reader import Recording
from potvla.supervisor.verdict import Verdict


def prefetch_frames(recording: Recording) -> Iterator[Observation]:
    """Yield the frames in order. Threads decode ahead."""
    return prefetch_results(recording.read_frame, range(len(recording)))


def iter_verdicts(
    recording: Recording, monitor: Monitor, needs_color: bool = True
) -> Iterator[tuple[Observation, Verdict]]:
    """Yield each frame, with any masks that the monitor's segmenter added, and its verdict.

    ``needs_color`` says that the caller reads most colour images, so that they should be decoded ahead.
    """
    queries = {normalize_query(spec.query) for spec in monitor.plan.objects.values()}
    read_frame = partial(recording.read_frame, queries=queries, needs_color=needs_color)
    for index, observation in enumerate(prefetch_results(read_frame, range(len(recording)))):
        with prefix_errors(f"{recording.path}: frames[{index}]"):
            verdict = monitor.update(observation)
        if recording.warnings:
            verdict = replace(verdict, warnings=(*recording.warnings, *verdict.warnings))
        yield monitor.observation or observation, verdict
