"""Finds the teacher's grasps by cross-entropy search, and prints them.

Each candidate plays the first subtasks of a task through the whole loop, faulty sensors included.
Its results belong in ``potvla/bench/teachers/grasps.py`` and ``potvla/runtime/body.py``, which are also its start.
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import tyro

from potvla.action import ActionChunk
from potvla.bench.task_registry import find_plan, scale_timeouts
from potvla.bench.teachers.grasps import GRASPS, Grasp
from potvla.bench.teachers.teacher import Teacher
from potvla.bench.trial import SeedNamespace, Trial, TrialConfig
from potvla.geometry import Array
from potvla.robots.g1.model import description, waypoints
from potvla.runtime.protocols import PolicyRequest

TASKS = {
    "ball": ("two-balls-to-basket", 2),
    "box": ("chip-box-to-basket", 2),
    "cup": ("stack-cups", 2),
    "can": ("tabletop-sorting", 2),
    "bottle": ("drink-handover", 2),
    "coffee": ("place-coffee", 3),
    "handle": ("drawer-place-close", 1),
    "garment": ("garments-to-basket", 2),
    "hamper": ("place-basket", 3),
    "cart": ("cart-transport", 2),
}
"""For each grasp, a task and how many of its subtasks are played."""
GRASP_SPREAD = np.array([0.007, 0.006, 0.006, 0.12, 0.1, 0.1, 0.006, 0.006, 0.005])
HAND_SPREAD = np.array([0.1, 0.1, 0.12, 0.08, 0.12, 0.08, 0.12])


class ShakyTeacher(Teacher):
    """Misses each waypoint by a few millimetres, as a learned policy does."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def predict_chunk(self, request: PolicyRequest) -> ActionChunk:
        rows = self.predict_waypoints(request)
        for shift in waypoints.TRANSLATION.values():
            rows[:, shift] += self._rng.normal(0, 0.002, 3) * rows[:, shift].any()
        return waypoints.to_chunk(rows, request.observation.hands, request.command)


def attempt(job: tuple[str, Array, Array, int]) -> float:
    """1 for a true success, less a little for each second; else up to 0.3 for the time in which it was held."""
    noun, grasp, closed, seed = job
    description.HAND_CLOSED["left"], description.HAND_CLOSED["right"], GRASPS[noun] = closed, -closed, Grasp(*grasp)
    task, count = TASKS[noun]
    plan = scale_timeouts(find_plan(task), factor=0.6, retries=0)
    trial = Trial(
        TrialConfig(plan.model_copy(update={"subtasks": plan.subtasks[:count]}), task, seed, SeedNamespace.TRAINING)
    )
    held: list[bool] = []
    result, success = trial.run(
        ShakyTeacher(trial.rng), lambda observation, _: held.append(observation.hands["right"].holding)
    )
    return 1 - 0.03 * result.seconds if success else 0.3 * float(np.mean(held))


def refit(samples: Array, scores: Array, floor: Array) -> tuple[Array, Array]:
    elite = samples[np.argsort(scores)[-len(samples) // 4 :]]
    return elite.mean(axis=0), np.maximum(elite.std(axis=0), floor)


def main(
    nouns: tuple[str, ...] = tuple(TASKS),
    rounds: int = 8,
    candidates: int = 32,
    scenes: int = 4,
    spread: float = 1.0,
    closed_hand: bool = False,
    seed: int = 0,
) -> None:
    """With ``closed_hand``, that posture is searched too, for all the nouns at once."""
    rng = np.random.default_rng(seed)
    grasps = {noun: (np.array(GRASPS[noun]), spread * GRASP_SPREAD) for noun in nouns}
    hand = (description.HAND_CLOSED["left"], HAND_SPREAD * closed_hand)
    with ProcessPoolExecutor() as pool:
        for _ in range(rounds):
            hands, seeds = rng.normal(*hand, (candidates, 7)), rng.integers(2**40, 2**41, scenes)
            hands[:, 1] = np.minimum(hands[:, 1], 1.0)
            total = np.zeros(candidates)
            for noun, (mean, deviation) in grasps.items():
                tried = rng.normal(mean, deviation, (candidates, len(mean)))
                jobs = [(noun, tried[i], hands[i], int(s)) for i in range(candidates) for s in seeds]
                scores = np.reshape(list(pool.map(attempt, jobs, chunksize=2)), (candidates, -1)).mean(axis=1)
                grasps[noun] = refit(tried, scores, GRASP_SPREAD / 3)
                total += scores
                found = tuple(grasps[noun][0].round(3).tolist())
                print(f'"{noun}": Grasp{found},  # {scores.mean():.2f}, best {scores.max():.2f}', flush=True)
            if closed_hand:
                hand = refit(hands, total, HAND_SPREAD / 3)
                print(f"closed hand: {hand[0].round(2).tolist()}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
