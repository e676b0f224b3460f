"""One simulated trial: a seeded scene, the control loop and ground-truth scoring."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from potvla.bench import scoring
from potvla.bench.names import Shift
from potvla.bench.perturbations import SPARE_BASKET, BasketRemoval, PerturbationInjector, make_spare_basket_scene
from potvla.bench.scenes.builtin import SCENES, SHIFTABLE, sample_scene
from potvla.bench.scenes.scene_file import sample_scene_file
from potvla.config import DEFAULT_CONFIG, MonitorConfig
from potvla.errors import PotvlaError, SafetyStop
from potvla.files import describe_unknown
from potvla.geometry import Array
from potvla.monitor import Monitor
from potvla.observation import Observation
from potvla.plan.schema import Plan
from potvla.predicates.vlm import VlmCallback
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.g1.model.obstacle_guard import ObstacleGuard
from potvla.robots.g1.model.search import SearchMotion
from potvla.robots.sim.robot import CAMERA_WIDTH, SimRobot, find_matching_props
from potvla.robots.sim.world import World
from potvla.runtime.executor import Executor, FrameCallback
from potvla.runtime.protocols import Policy
from potvla.runtime.safety import SafetyLayer
from potvla.runtime.sequencing import RunResult
from potvla.supervisor.setback import Replanner
from potvla.supervisor.verdict import Verdict


class SeedNamespace(IntEnum):
    """Part of every seed, so that training and benchmark scenes never overlap."""

    BENCHMARK = 0
    TRAINING = 1


@dataclass(frozen=True)
class TrialConfig:
    plan: Plan
    scene: str
    seed: int
    seed_namespace: SeedNamespace = SeedNamespace.BENCHMARK
    push: int = 0
    drop: int = 0
    """See ``PerturbationInjector``."""
    width: int = CAMERA_WIDTH
    every_frame: bool = False
    """Segment every frame instead of on demand."""
    shift: Shift | None = None
    legs: bool = False
    config: MonitorConfig = DEFAULT_CONFIG

    def __post_init__(self) -> None:
        _check(self.scene, self.seed, self.shift)


class Trial:
    def __init__(self, config: TrialConfig, ask: VlmCallback | None = None) -> None:
        self.world, (sensor_rng, perturbation_rng, self.rng) = _create_world(
            config.scene, config.seed, config.shift, config.legs, config.seed_namespace
        )
        perturbed = config.shift == "perturbation"
        kind = BasketRemoval if config.scene == SPARE_BASKET else PerturbationInjector
        self.perturbations = kind(
            self.world, perturbation_rng, config.push or int(perturbed), config.drop, far=perturbed
        )
        self.robot = SimRobot(self.world, sensor_rng, config.width, self.perturbations)
        self.monitor = Monitor(config.plan, self.robot, every_frame=config.every_frame, ask=ask, config=config.config)

    def run(
        self,
        policy: Policy,
        on_frame: FrameCallback | None = None,
        schedule: Mapping[str, float] | None = None,
        replanner: Replanner | None = None,
    ) -> tuple[RunResult, bool]:
        """Return the run's result, and whether the initial plan's goals hold in the ground truth."""

        def handle_frame(observation: Observation, verdict: Verdict) -> None:
            if isinstance(self.perturbations, BasketRemoval):
                self.perturbations.update_target(self.monitor.snapshot)
            scorer.record_frame(self.monitor.subtask)
            if on_frame:
                on_frame(observation, verdict)

        scorer = scoring.Scorer(self.world, self.monitor.plan)
        safety = SafetyLayer(self.robot.posture(), G1Embodiment(), ObstacleGuard())
        result = Executor(
            self.robot,
            policy,
            self.monitor,
            safety,
            search=SearchMotion,
            on_frame=handle_frame,
            schedule=schedule,
            replanner=replanner,
        ).run()
        try:
            return result, scorer.evaluate_success(safety.command)
        except SafetyStop:
            return result, False


def render_first_image(scene: str, seed: int, shift: Shift | None = None, legs: bool = False) -> Array:
    """Return the trial's first RGB image, at twice the default width, for a planner."""
    _check(scene, seed, shift)
    world, (rng, *_) = _create_world(scene, seed, shift, legs, SeedNamespace.BENCHMARK)
    return SimRobot(world, rng, 2 * CAMERA_WIDTH).observe().color


def _check(scene: str, seed: int, shift: Shift | None) -> None:
    if scene not in (scenes := (*SCENES, SPARE_BASKET)):
        if not Path(scene).suffix and not Path(scene).exists():
            raise PotvlaError(f"{describe_unknown('scene', scene, scenes)}, or the path of a scene file")
        sample_scene_file(Path(scene), np.random.default_rng(0))
    if shift and scene not in SHIFTABLE:
        raise PotvlaError(f"--shift: the scene {scene} has none; expected one of: {', '.join(SHIFTABLE)}")
    if seed < 0:
        raise PotvlaError(f"--seed: expected 0 or more, got {seed}")


def _create_world(
    scene: str, seed: int, shift: Shift | None, legs: bool, seed_namespace: SeedNamespace
) -> tuple[World, list[np.random.Generator]]:
    """Return the world and three independent random generators."""
    is_file = scene not in (*SCENES, SPARE_BASKET)  # Its path must not change its trials.
    rng, *others = np.random.default_rng(
        (int(seed_namespace), 0 if is_file else zlib.crc32(scene.encode()), seed)
    ).spawn(4)
    if is_file:
        return World(sample_scene_file(Path(scene), rng), legs), others
    return World(
        make_spare_basket_scene(rng) if scene == SPARE_BASKET else sample_scene(scene, rng, shift), legs
    ), others


def select_scene(plan: Plan) -> str:
    """Return the scene named ``plan.task_id``, or else the first that has a prop for each object."""
    if plan.task_id in SCENES:
        return plan.task_id
    offers = []
    for name in SCENES:
        scene = sample_scene(name, np.random.default_rng(0))
        found = [tuple(find_matching_props(scene, spec.query)) for spec in plan.tracked_objects.values()]
        if all(len(props) >= found.count(props) for props in found):
            return name
        offers.append(f"{name}: {', '.join(prop.noun for prop in scene.props if prop.noun != 'clutter')}")
    raise PotvlaError(
        f"no simulated scene has the objects of {plan.task_id}; choose one with --scene ({'; '.join(offers)})"
    )
