"""How often the verifier is wrong: simulated endings, about half of them near misses, beside the plain recipe.

A scripted robot that aims by the truth ends each episode in one way, right or wrong, and the simulator's truth
gives the label. Every judge gets the same faulty frames. A judge is falsely done if it says done in any frame
of an ending that fails, since a live run would stop there; it misses done if its last word on a success is not.
"""

import json
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import plain
import tyro

from potvla.bench import truth
from potvla.bench.scenes import items as things
from potvla.bench.scenes.tabletop import tabletop
from potvla.bench.teachers.context import SkillContext
from potvla.bench.teachers.grasping import pick
from potvla.bench.teachers.grasps import GRASPS
from potvla.bench.teachers.place import put_in
from potvla.geometry import Array, Box
from potvla.monitor import Monitor
from potvla.observation import Detection, Observation
from potvla.perception.segmenter import Prompt
from potvla.plan.schema import Plan
from potvla.robots.g1.model import waypoints
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.sim.robot import SimRobot
from potvla.robots.sim.world import World
from potvla.runtime.safety import SafetyLayer
from potvla.workers import run_all

PLINTH = things.BASKET._replace(shape="block", noun="plinth", extent=(0.13, 0.17, 0.06))
SETS = {
    "ball": (things.BALL, things.BASKET),
    "box": (things.CHIP_BOX, things.BASKET),
    "cup": (things.CUP, things.CUP._replace(noun="mug")),
    "stack": (things.CHIP_BOX, PLINTH),
    "twins": (things.BALL, things.BASKET, things.BALL),
}
MISSES = ("on the rim", "beside", "behind", "still held", "fallen out", "falling", "the wrong twin")
VERIFIERS = ("potvla", "potvla, masks in doubt", "plain recipe")


class Verifiers:
    """Each gets the same frames and masks, and ``said`` notes whether it said done."""

    def __init__(self, queries: list[str], pixel: Array, stacking: bool) -> None:
        objects = {"item": {"query": queries[0], "point": pixel.tolist()}, "goal": {"query": queries[1]}}
        roles = {"target": "item", "support" if stacking else "destination": "goal"}
        put = {"name": "put", "type": "place", "roles": roles, "preconditions": []}
        plan = Plan.model_validate({"task_id": "ending", "objects": objects, "subtasks": [put]})
        self._always, self._in_doubt = Monitor(plan), Monitor(plan, self)
        self._queries, self._relation = queries, plain.supported if stacking else plain.contained
        self._masks: list[Detection] = []
        self._streak = 0
        self.said: dict[str, list[bool]] = {judge: [] for judge in VERIFIERS}

    def segment(self, observation: Observation, prompts: object) -> list[Detection]:
        return self._masks

    def see(self, seen: Observation, masks: list[Detection]) -> None:
        self._masks, masked = masks, replace(seen, detections=masks)
        # The plain judge also gets the hand's state, and the same window of three frames.
        item, goal = plain.refresh(masked, self._queries).values()
        if item and goal:
            self._streak = self._streak + 1 if self._relation(item, goal) and not seen.hands["right"].holding else 0
        verdicts = self._always.update(masked), self._in_doubt.update(seen)
        for judge, done in zip(VERIFIERS, [*(v.status == "done" for v in verdicts), self._streak >= 3], strict=True):
            self.said[judge].append(done)


def sample_ending_scene(items: tuple[things.Item, ...], rng: np.random.Generator) -> tuple[World, SimRobot, Array]:
    """The target is in the first frame, so that the task file can point at it. Also gives that pixel."""
    while True:
        world = World(tabletop(items, rng))
        robot = SimRobot(world, rng)
        seen, centre = robot.observe(), np.append(truth.compute_upright_box(world, 0).centre, 1)
        pixel = seen.camera.project(np.linalg.solve(seen.T_base_cam, centre)[None, :3])[0]
        if (pixel > 8).all() and (pixel < (seen.camera.width - 8, seen.camera.height - 8)).all():
            return world, robot, pixel


def compute_release_point(ending: str, item: Box, goal: Box, error: Array, sink: float) -> Box:
    """The destination as the teacher is told it. To put a thing on the table, it goes over the goal first."""
    centre, extent = goal.centre + error, np.minimum(goal.extent, (0.07, 0.07, 1))
    if ending in ("beside", "behind"):
        travelling = np.hypot(*(centre - item.centre)[:2]) > 0.02
        centre[2], extent[2] = goal.bottom + sink + 0.08 * travelling, 0.0
    return Box(centre, extent, goal.yaw)


def compute_release_error(ending: str, item: Box, goal: Box, rng: np.random.Generator) -> Array:
    """From the goal's centre, in the base frame."""
    angle = rng.uniform(-0.5, 0.5) if ending == "behind" else rng.uniform(0.5, 2 * math.pi - 0.5)
    direction = np.array([math.cos(angle), math.sin(angle), 0.0])
    wall = 1 / np.max(np.abs(goal.to_local(goal.centre + direction)) / (goal.extent / 2))
    width = max(item.extent[:2])
    room = max(wall - width, 0.0)
    gap = wall + width * rng.uniform(0.55, 0.8)
    reach = {
        "on the rim": wall * rng.uniform(0.8, 1.1),
        "fallen out": wall + 0.15 * width,
        "beside": gap,
        "behind": gap,
    }
    return direction * reach.get(ending, room * rng.random()) + (0, 0, 0.08 * (ending in ("fallen out", "falling")))


def run_ending(job: tuple[int, int]) -> tuple[str, bool, dict[str, list[bool]]]:
    rng = np.random.default_rng(job)
    ending = "right" if job[1] % 2 else MISSES[job[1] // 2 % len(MISSES)]
    kind = "twins" if ending == "the wrong twin" else str(rng.choice(list(SETS)))
    items, moved = SETS[kind], 2 if ending == "the wrong twin" else 0
    world, robot, pixel = sample_ending_scene(items, rng)
    queries = [item.noun for item in items[:2]]
    judges = Verifiers(queries, pixel, stacking=kind == "stack")
    usual = GRASPS[queries[0]].sink
    sink = -0.004 if kind == "stack" or ending == "on the rim" else usual
    error = compute_release_error(
        ending, truth.compute_upright_box(world, moved), truth.compute_upright_box(world, 1), rng
    )
    safety, skill, since_release = SafetyLayer(robot.posture(), G1Embodiment()), pick, 0
    for _ in range(60):
        seen = robot.observe()
        judges.see(seen, robot.segment(seen, [Prompt(query, query) for query in queries]))
        hand, item = seen.hands["right"], truth.compute_upright_box(world, moved)
        held = hand.holding and "right" in truth.find_touching_hands(world, moved)
        skill = put_in if held and truth.is_carried(world, moved) else skill
        goal = compute_release_point(ending, item, truth.compute_upright_box(world, 1), error, sink)
        rows = skill(SkillContext(seen, safety.command, queries[0], held, item, goal, above_rim=usual - sink))
        letting_go = skill is put_in and rows[0, waypoints.GRIP["right"]] == 0
        since_release += letting_go or since_release > 0
        if since_release > (1 if ending == "falling" else 13):
            break
        if ending == "still held" and since_release:
            rows = waypoints.hold(safety.command)
        for command in safety.play(waypoints.to_chunk(rows, seen.hands, safety.command), 2):
            robot.send(command)
    success, relation = True, truth.is_on_top if kind == "stack" else truth.is_inside
    for _ in range(50):
        success &= relation(world, 0, 1)
        world.step(safety.stop("over"))
    return f"{ending}/{kind}", success, judges.said


def main(endings: int = 1200, seed: int = 0, verbose: bool = False) -> None:
    counts: Counter[tuple[str, ...]] = Counter()
    for index, (name, success, said) in enumerate(run_all(run_ending, [(seed, index) for index in range(endings)])):
        ending = "right" if success else name.split("/")[0].replace("right", "meant to be right")
        counts[ending, "endings"] += 1
        for judge, words in said.items():
            wrong = not words[-1] if success else any(words)
            counts[ending, judge] += wrong
            if wrong and verbose and judge != "plain recipe":
                print(index, name, "missed done" if success else "false done", judge, flush=True)
    failing = sorted({ending for ending, _ in counts} - {"right"})
    table = {ending: {key: counts[ending, key] for key in ("endings", *VERIFIERS)} for ending in ("right", *failing)}
    table["all that fail"] = {key: sum(counts[ending, key] for ending in failing) for key in ("endings", *VERIFIERS)}
    print("Simulated. A judge's figure is its missed dones in the row `right`, and its false dones in the others.")
    for ending, row in table.items():
        print(f"{ending:>18}", json.dumps(row))


if __name__ == "__main__":
    tyro.cli(main)
