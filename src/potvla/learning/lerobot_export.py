"""Exports the teacher's successful runs as a LeRobot data set, with depth and masks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from potvla.action import Command
from potvla.bench.task_registry import find_plan, scale_timeouts
from potvla.bench.teachers.teacher import Teacher
from potvla.bench.trial import SeedNamespace, Trial, TrialConfig
from potvla.data.masks import MaskCache
from potvla.data.writer import DatasetWriter, Row, make_row
from potvla.observation import Camera, Observation
from potvla.robots.g1.model.constants import FRAME_PERIOD_S
from potvla.supervisor.verdict import Status
from potvla.workers import run_all


class _Run(NamedTuple):
    instruction: str
    camera: Camera
    rows: list[Row]
    masks: MaskCache


def collect_dataset(runs: Sequence[tuple[str, int]], root: Path) -> Iterator[tuple[int, bool]]:
    """Yield the stored frame count and the success of each (task, seed)."""
    writer = DatasetWriter(root, round(1 / FRAME_PERIOD_S))
    have = dict(zip(writer.sources, writer.lengths, strict=True))
    yield from ((have[name], True) for run in runs if (name := _name(run)) in have)
    remaining = [run for run in runs if _name(run) not in have]
    for run, found in zip(remaining, run_all(_demonstrate, remaining), strict=True):
        yield (writer.add_episode(*found[:3], _name(run), found.masks), True) if found else (0, False)


def make_teacher_trial(task: str, seed: int) -> Trial:
    """Create a trial that segments every frame, so that any task file with the same queries can use the masks."""
    return Trial(
        TrialConfig(scale_timeouts(find_plan(task), 1.0, 1), task, seed, SeedNamespace.TRAINING, every_frame=True)
    )


def _name(run: tuple[str, int]) -> str:
    return f"{run[0]}, seed {run[1]}"


def _demonstrate(run: tuple[str, int]) -> _Run | None:
    trial, masks = make_teacher_trial(*run), MaskCache()
    frames: list[tuple[Observation, Command]] = []
    result, success = trial.run(Teacher(), lambda seen, _: frames.append((seen, trial.robot.posture())))
    if not success or result.status is not Status.DONE:
        return None
    plan = trial.monitor.plan
    for index, (observation, _) in enumerate(frames):
        masks.add_detections(
            index, {spec.query for spec in plan.tracked_objects.values()}, observation.detections or ()
        )
    rows = [
        make_row(observation, command)
        for (observation, _), (_, command) in zip(frames, [*frames[1:], frames[-1]], strict=True)
    ]
    return _Run(plan.instruction, frames[0][0].camera, rows, masks)
