"""How many frames it takes to notice that the target has been pushed or dropped, in simulated runs.

Counting starts at the first frame in which the ball is 3 cm from where it lay, or has lost the hand, and ends at
the first whose status is not ``in_progress``, which cuts the chunk short. 1 means that very frame.
"""

from collections import Counter

import tyro

from potvla.bench import truth
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.bench.variants import load_variant
from potvla.errors import SafetyStop
from potvla.geometry import compute_norm
from potvla.observation import Observation
from potvla.supervisor.verdict import Verdict
from potvla.workers import run_all

TASK = "two-balls-to-basket"
MAX_FRAME_COUNT = 10


def measure_reaction(job: tuple[str, bool, int]) -> int | None:
    """None if the mishap never came about, or if it was the other ball that was pushed."""
    mishap, every_frame, seed = job
    trial = Trial(TrialConfig(find_plan(TASK), TASK, seed, every_frame=every_frame, **{mishap: 1}))
    world, statuses, began = trial.world, [], []
    starts = [truth.get_position(world, ball) for ball in (0, 1)]

    target: list[int] = []

    def listen(observation: Observation, verdict: Verdict) -> None:
        if not target and (box := verdict.objects["ball_1"].box):
            target.append(
                min((0, 1), key=lambda ball: compute_norm(truth.compute_upright_box(world, ball).centre - box.centre))
            )
        if not trial.perturbations.events or observation.fault:
            return
        pushed = [ball for ball in (0, 1) if compute_norm(truth.get_position(world, ball) - starts[ball]) > 0.03]
        if mishap == "push" and pushed and not began and not set(pushed) & set(target):
            raise SafetyStop("not the target")
        dropped = not any(truth.is_carried(world, ball) for ball in (0, 1))
        statuses.append(verdict.status != "in_progress")
        if pushed if mishap == "push" else dropped:
            began.append(len(statuses))
        if began and (any(statuses) or len(statuses) - began[0] >= MAX_FRAME_COUNT):
            raise SafetyStop("measured")

    trial.run(load_variant("full").policy, listen)
    return max(len(statuses) - began[0] + 1, 1) if began else None


def main(trials: int = 50, seed: int = 0) -> None:
    for mishap in ("push", "drop"):
        for every_frame in (False, True):
            frames = run_all(measure_reaction, [(mishap, every_frame, seed + index) for index in range(trials)])
            counts = Counter(count for count in frames if count)
            print(f"{mishap}, masks {'in every frame' if every_frame else 'in doubt'}:", dict(sorted(counts.items())))


if __name__ == "__main__":
    tyro.cli(main)
