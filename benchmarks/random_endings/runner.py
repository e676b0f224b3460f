"""Runs the monitor on an episode and compares its verdicts with the label."""

from dataclasses import dataclass, replace
from time import process_time
from typing import Any

from potvla import Monitor

from .episode import Episode, make_episode


@dataclass(frozen=True)
class FrameResult:
    time: float
    status: str
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.time:.2f} s {self.status} {self.reason}: {self.detail}"


@dataclass(frozen=True)
class Result:
    """The verdicts of one episode. ``monitor_seconds`` and ``render_seconds`` are CPU time."""

    seed: int
    kind: str
    is_success: bool
    earliest_done_time: float
    parameters: dict[str, Any]
    frames: list[FrameResult]
    monitor_seconds: float
    render_seconds: float

    @property
    def first_false_frame(self) -> FrameResult | None:
        return next((f for f in self.frames if f.status == "done" and f.time < self.earliest_done_time), None)

    @property
    def is_false_done(self) -> bool:
        """Whether any frame is ``done`` in a failing ending, or before the goal is met in a successful one."""
        return self.first_false_frame is not None

    @property
    def is_missed_done(self) -> bool:
        """Whether the last frame of a successful ending is not ``done``."""
        return self.is_success and self.frames[-1].status != "done"


def run_episode(episode: Episode) -> Result:
    """Pass every frame of ``episode`` to a new monitor, also those after a ``done`` or ``failed`` verdict."""
    start_time = process_time()
    monitor = Monitor(episode.make_plan())
    frames, monitor_seconds = [], 0.0
    for observation in episode.generate_observations():
        update_start_time = process_time()
        verdict = monitor.update(observation)
        monitor_seconds += process_time() - update_start_time
        frames.append(FrameResult(observation.t, str(verdict.status), str(verdict.reason), verdict.detail))
    return Result(
        seed=episode.seed,
        kind=episode.kind.name,
        is_success=episode.is_success,
        earliest_done_time=episode.earliest_done_time,
        parameters=episode.get_parameters(),
        frames=frames,
        monitor_seconds=monitor_seconds,
        render_seconds=process_time() - start_time - monitor_seconds,
    )


def run_seed(seed: int) -> Result:
    """Run the episode of ``seed``. Its ``render_seconds`` includes sampling the scene."""
    start_time = process_time()
    try:
        result = run_episode(make_episode(seed))
    except Exception as error:
        error.add_note(f"in the episode with seed {seed}")
        raise
    return replace(result, render_seconds=process_time() - start_time - result.monitor_seconds)
