"""Puts an obstacle in the path of the simulated G1 while the shipped policy walks to a counter, and counts contacts.

Each trial also runs without the guard, which shows whether the obstacle was in the path.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import mujoco
import numpy as np
import tyro

from potvla.bench.scenes.builtin import sample_scene
from potvla.bench.task_registry import find_plan
from potvla.bench.variants import load_variant
from potvla.errors import SafetyStop
from potvla.geometry import compute_norm, get_planar_coordinates, transform_points
from potvla.monitor import Monitor
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.g1.model.obstacle_guard import ObstacleGuard
from potvla.robots.g1.model.search import SearchMotion
from potvla.robots.sim.robot import SimRobot
from potvla.robots.sim.scene import SceneObject
from potvla.robots.sim.world import World
from potvla.runtime.executor import Executor
from potvla.runtime.safety import SafetyLayer

TASK = "grasp-bottle"
OBSTACLES = {
    "person": ("can", (0.34, 0.34, 1.7)),
    "child": ("can", (0.24, 0.24, 1.0)),
    "pole": ("can", (0.05, 0.05, 1.5)),
    "crate": ("block", (0.3, 0.4, 0.25)),
    "table": ("table", (0.4, 0.6, 0.72)),
}
"""The shape and the size in metres."""
_PARKED_POSITION = (20.0, 20.0, 0.0)
_DISTANCE_RANGE_M, _LATERAL_RANGE_M = (0.65, 0.9), (-0.15, 0.15)
"""From the base to the obstacle's near side, when it appears."""


class TrialResult(NamedTuple):
    has_contact: bool
    min_distance_m: float


def run_trial(kind: str, seed: int, guard: bool = True, legs: bool = False, duration_s: float = 8.0) -> TrialResult:
    """The obstacle appears once the base moves forward at 0.3 m/s. The trial lasts ``duration_s`` from then."""
    rng, (shape, size) = np.random.default_rng(seed), OBSTACLES[kind]
    scene = sample_scene(TASK, rng)
    obstacle = SceneObject(shape, "obstacle", size, _PARKED_POSITION, 0.0, tuple(rng.uniform(0.1, 0.9, 3)))
    x, y, yaw = scene.robot
    world = World(replace(scene, props=(*scene.props, obstacle), robot=(x - 0.3, y, yaw)), legs)
    model, body_id = world.model, world.prop_bodies[-1]
    obstacle_geoms = np.flatnonzero(model.geom_bodyid == body_id)
    robot_geoms = np.flatnonzero(model.body_rootid[model.geom_bodyid] == model.body("pelvis").rootid)
    distances, end_time = [math.inf], math.inf

    def step_obstacle() -> None:
        nonlocal end_time
        velocity = safety.command.base_velocity
        if end_time == math.inf and velocity[0] > 0.3:
            direction = velocity[:2] / compute_norm(velocity[:2])
            offset = (rng.uniform(*_DISTANCE_RANGE_M) + size[0] / 2) * direction + (0, rng.uniform(*_LATERAL_RANGE_M))
            model.body_pos[body_id] = transform_points(world.T_world_base, np.array([*offset, size[2] / 2]))
            half_yaw = (get_planar_coordinates(world.T_world_base)[2] + rng.uniform(-0.3, 0.3)) / 2
            model.body_quat[body_id], end_time = (np.cos(half_yaw), 0, 0, np.sin(half_yaw)), world.time + duration_s
        elif end_time < math.inf:
            pairs = ((first, second) for first in robot_geoms for second in obstacle_geoms)
            distances.append(min(mujoco.mj_geomDistance(model, world.data, *pair, 1.0, None) for pair in pairs))
        if world.time > end_time or distances[-1] <= 0:
            raise SafetyStop("the trial has ended")

    robot = SimRobot(world, rng, on_step=step_obstacle)
    safety = SafetyLayer(robot.posture(), G1Embodiment(), ObstacleGuard() if guard else None)
    Executor(robot, load_variant("full").policy, Monitor(find_plan(TASK), robot), safety, search=SearchMotion).run()
    assert end_time < math.inf, f"the base never reached 0.3 m/s with seed {seed}"
    return TrialResult(min(distances) <= 0, min(distances))


def main(trials: int = 50, seed: int = 0, legs: bool = False, duration_s: float = 8.0) -> None:
    kinds = [list(OBSTACLES)[index % len(OBSTACLES)] for index in range(trials)]
    for guard in (True, False):
        results = [run_trial(kind, seed + index, guard, legs, duration_s) for index, kind in enumerate(kinds)]
        print(f"{'with' if guard else 'without'} the guard: {sum(r.has_contact for r in results)}/{trials} contacts")
        for kind, count in Counter(kinds).items():
            own = {seed + index: result for index, result in enumerate(results) if kinds[index] == kind}
            contact_seeds = [trial_seed for trial_seed, result in own.items() if result.has_contact]
            distance_mm = 1000 * min(result.min_distance_m for result in own.values())
            print(f"  {kind}: {len(contact_seeds)}/{count} {contact_seeds}; smallest distance {distance_mm:.0f} mm")


if __name__ == "__main__":
    tyro.cli(main)
