"""Tunes how the walking policy is steered, by cross-entropy search, and prints the result.

The teacher's commands in a few tasks are played to the legged robot in an empty room. The score is how far its hands,
its pelvis and its base frame stray, and how long it steps on the spot, which shakes things loose in a hand. The result
belongs in ``potvla/robots/sim/gait.py``, which is also its start.
"""

import numpy as np
import tyro
from search_grasps import refit

from potvla.action import Command
from potvla.bench.task_registry import find_plan
from potvla.bench.teachers.teacher import Teacher
from potvla.bench.trial import SeedNamespace, Trial, TrialConfig
from potvla.errors import SafetyStop
from potvla.geometry import Array, compute_norm, invert_pose
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S, STANDING_HEIGHT
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.sim import gait, legged_base
from potvla.robots.sim.scene import Scene
from potvla.robots.sim.world import World
from potvla.workers import run_all

GAIT_SPREAD = gait.GaitParameters(
    stride_s=0.04, smoothing=0.06, lead_s=0.003, crouch=0.012, hip=0.012, ankle=0.02, narrow=0.01, stop_speed_m_s=0.02,
    stop_distance_m=0.008, start_speed_m_s=0.03, start_distance_m=0.008, first_phase=0.6,
    last_phase=0.5, standing_gain=0.5, standing_lean=0.015,
)  # fmt: skip
STEERING_SPREAD = np.array(
    [[0.8, 0.25, 1.0, 0.15, 0.08, 1.0, 0.04]] * 3 + [[0.15, 0.03, 0.15, 0.02, 0.01, 0.2, 0.008]] * 2
)
NARROWEST = 0.07
"""The legs do not collide with each other, so the search must not cross them."""
TASKS, PERIODS = ("stack-cups", "place-basket", "fetch-bottle"), 600


def teacher_commands(task: str, seed: int) -> list[Command]:
    trial, commands = Trial(TrialConfig(find_plan(task), task, seed, SeedNamespace.TRAINING)), []
    step = trial.world.step
    trial.world.step = lambda command: (commands.append(command), step(command))
    trial.run(Teacher())
    return commands[:PERIODS]


def unpack(values: Array) -> tuple[gait.GaitParameters, Array]:
    tuned, steering = gait.GaitParameters(*values[: len(gait.GAIT)].tolist()), values[len(gait.GAIT) :]
    return tuned._replace(narrow=min(tuned.narrow, NARROWEST)), steering.reshape(gait.STEERING.shape)


def attempt(job: tuple[Array, list[list[Command]]]) -> float:
    (gait.GAIT, gait.STEERING), costs = unpack(job[0]), []
    for commands in job[1]:
        world = World(Scene((), (0, 0, 0), (1, 1, 1), (0, 0, 1), 1), legs=True)
        for command in commands:
            before = invert_pose(world.T_world_base)
            try:
                world.step(command)
            except SafetyStop:
                return -100.0
            pelvis, hands = world.base.T_base_pelvis, get_kinematics().compute_hand_poses(world.joints, 0.0)
            expected = get_kinematics().compute_hand_poses(command.joints, command.base_height)
            raised = [side for side in hands if expected[side][2, 3] > 0.7]
            miss = max(compute_norm((pelvis @ hands[side] - expected[side])[:3, 3]) for side in raised)
            astray = (pelvis[:3, 3] - (*legged_base.NOMINAL_PELVIS_POSE[:2], STANDING_HEIGHT)) / (0.025, 0.03, 0.03)
            turned = np.array([pelvis[2, 0], pelvis[2, 1], pelvis[1, 0]]) / 0.08
            slow = ((before @ world.T_world_base)[:2, 3] / CONTROL_PERIOD_S - command.base_velocity[:2]) / 0.08
            restless = 2.0 * (world.base.steering.stepping and compute_norm(command.base_velocity) < 0.03)
            costs.append(restless + astray @ astray + turned @ turned + slow @ slow + min(miss / 0.012, 4) ** 2)
    return -float(np.mean(costs))


def main(rounds: int = 20, candidates: int = 32, seed: int = 0, spread: float = 1.0) -> None:
    rng, mean = np.random.default_rng(seed), np.append(gait.GAIT, gait.STEERING)
    spreads = spread * np.append(GAIT_SPREAD, STEERING_SPREAD)
    for round_ in range(rounds):
        runs = [teacher_commands(task, seed + round_) for task in TASKS]
        steps = rng.normal(0, spreads, (candidates // 2, len(mean)))
        tried = mean + np.vstack([steps, -steps])
        scores = np.array(list(run_all(attempt, [(values, runs) for values in tried])))
        mean, spreads = refit(tried, scores, 0.95 * spreads)
        tuned, steering = unpack(mean.round(3))
        print(tuned, steering.tolist(), f"# {np.median(scores):.2f}, best {scores.max():.2f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
