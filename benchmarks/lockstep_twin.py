"""Runs the driver and the twin in one process, over DDS on loopback, with a simulated clock.

Cyclone DDS delivers to a reader in the same process before ``write`` returns, so the machine's load has no effect.
Inference takes no simulated time; ``twin.py`` measures the loop in real time.
"""

import gc
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tyro

from potvla.action import Command
from potvla.bench.scenes.builtin import sample_scene
from potvla.bench.scoring import Scorer
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.bench.variants import load_variant
from potvla.errors import SafetyStop
from potvla.monitor import Monitor
from potvla.observation import Camera, Detection, Observation
from potvla.perception.segmenter import Prompt
from potvla.robots.g1 import messages
from potvla.robots.g1.camera import EncodedFrame
from potvla.robots.g1.camera_server import FrameBuffer
from potvla.robots.g1.config import G1Config
from potvla.robots.g1.connection import open_connection
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.g1.model.obstacle_guard import ObstacleGuard
from potvla.robots.g1.model.search import SearchMotion
from potvla.robots.g1.profile import get_finger_indices
from potvla.robots.g1.robot import G1Robot
from potvla.robots.g1.sensors import G1Sensors
from potvla.robots.g1.state import StateSubscriber
from potvla.robots.g1.twin import Twin
from potvla.robots.sim import sensor_noise
from potvla.robots.sim.robot import find_masks
from potvla.robots.sim.world import World
from potvla.runtime.executor import Executor
from potvla.runtime.safety import SafetyLayer
from potvla.runtime.sequencing import RunResult

CONFIG = G1Config(interface="lo", domain=100 + os.getpid() % 80)


class LockstepTwin:
    """It is the driver's clock, camera and segmenter. The twin advances while the driver sleeps.

    The default world is an open floor. ``camera_error`` is in metres and radians.
    """

    def __init__(
        self,
        faults: Iterable[str] = (),
        camera_error: tuple[float, float] = (0.0, 0.0),
        world: World | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        self._rng, self.config = np.random.default_rng(seed), replace(CONFIG, **options)
        scene = sample_scene("grasp-bottle", self._rng)
        scene = replace(scene, props=scene.props[-1:], robot=(-3.0, 0.0, 0.0))
        self.world, self._time, self._frame_time = world or World(scene, compensate_sway=False), 0.0, 0.0
        T_nominal_cam = sensor_noise.sample_extrinsic_error(self._rng, *camera_error)
        self.twin = Twin(self.world, self.config, self._rng, 192, T_nominal_cam, self)
        self.twin.set_faults(faults)
        self.robot = self.create_robot()

    def create_robot(self) -> G1Robot:
        self.subscriber = StateSubscriber(open_connection(self.config), get_finger_indices(self.config), self)
        self.sleep(0.1)
        return G1Robot(G1Sensors(self.config, self.subscriber, self, None))

    def monotonic(self) -> float:
        return self._time

    def sleep(self, seconds: float) -> None:
        deadline = self._time + seconds
        while self.world.time + CONTROL_PERIOD_S / 2 < deadline:
            self._time = self.world.time + CONTROL_PERIOD_S / 2  # The twin runs half a period after the driver.
            self.twin.step_physics()
            self.twin.publish_state()
            self.subscriber.poll_topics()
            self._frame_time = self._time if self.twin.has_camera else self._frame_time
        self._time = deadline

    @property
    def age(self) -> float:
        return self._time - self._frame_time

    def take_frame(self) -> EncodedFrame:
        buffer, (capture, self._body_image) = FrameBuffer(), self.twin.render_capture(self._frame_time)
        buffer.store_capture(capture)
        frame = buffer.endpoints["frame"](None)
        return EncodedFrame(self._frame_time, 1, Camera(**capture.intrinsics), frame["color"], frame["depth"])

    def segment(self, observation: Observation, prompts: Sequence[Prompt]) -> list[Detection]:
        return find_masks(self.world, self._body_image, [prompt.query for prompt in prompts], self._rng)

    def send_commands(
        self, duration_s: float, velocity: Sequence[float] = (0.0, 0.0, 0.0), height: float | None = None
    ) -> str | None:
        """Hold the pose at a base velocity. Return the reason if the robot stops."""
        start = self.robot.posture()
        try:
            for _ in range(round(duration_s / CONTROL_PERIOD_S)):
                self.robot.send(Command(start.joints, np.array(velocity, float), height or start.base_height))
        except SafetyStop as error:
            return str(error)
        return None

    def get_requests(self, api_id: int) -> list[Any]:
        requests = [content for _, topic, content in self.twin.log if topic == messages.REQUESTS]
        return [json.loads(parameter) for request_api_id, parameter in requests if request_api_id == api_id]

    def get_arm_commands(self) -> np.ndarray:
        """Return the 17 targets and the weight of each received arm command."""
        return np.array([content for _, topic, content in self.twin.log if topic == messages.ARMS])


def delete_participants() -> None:
    """Collect earlier twins, which would receive the next one's commands."""
    gc.unfreeze()
    gc.collect()


def run_task(task: str, seed: int, legs: bool = False) -> tuple[RunResult, bool, float]:
    """Return the result, whether the goals hold in the ground truth, and the largest joint step in radians."""
    plan = find_plan(task)
    world = World(Trial(TrialConfig(plan, task, seed)).world.scene, legs, compensate_sway=False)
    rig = LockstepTwin((), (sensor_noise.CAMERA_SHIFT, sensor_noise.CAMERA_TURN), world, seed)
    rig.sleep(1.0)
    rig.robot.take_arm_control()
    safety, scorer = SafetyLayer(rig.robot.posture(), G1Embodiment(), ObstacleGuard()), Scorer(world, plan)
    result = Executor(rig.robot, load_variant("full").policy, Monitor(plan, rig), safety, search=SearchMotion).run()
    is_success = scorer.evaluate_success(replace(rig.twin.command, base_velocity=np.zeros(3)))
    return result, is_success, float(np.abs(np.diff(rig.get_arm_commands(), axis=0)).max())


def main(
    tasks: tuple[str, ...] = ("chip-box-to-basket", "fetch-bottle"), runs: int = 10, seed: int = 0, legs: bool = False
) -> None:
    for task in tasks:
        success_count = misjudged_count = 0
        for run_seed in range(seed, seed + runs):
            result, is_success, step = run_task(task, run_seed, legs)
            delete_participants()
            print(f"  seed {run_seed}: {result.detail}; success {is_success}; {result.seconds:.0f} s; {step:.3f} rad")
            success_count += is_success
            misjudged_count += is_success != (result.status == "done")
        print(f"{task}: succeeded {success_count}/{runs}; misjudged {misjudged_count}")


if __name__ == "__main__":
    tyro.cli(main)
