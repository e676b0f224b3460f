"""The simulated G1 as a ``Robot``. It reports only what a real one can measure."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from potvla.action import Command
from potvla.geometry import Array
from potvla.observation import Detection, Observation
from potvla.perception.segmenter import Prompt
from potvla.plan.schema import normalize_query
from potvla.robots.g1.model.constants import STANDING_HEIGHT
from potvla.robots.g1.model.grasp_detection import GraspDetector
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.sim import sensor_noise
from potvla.robots.sim.camera import RayCamera
from potvla.robots.sim.scene import Scene
from potvla.robots.sim.world import World

CAMERA_WIDTH = 192
HOLD_MARGIN = 0.02
"""Simulated finger joints have no friction, so even a grasped cloth is detectable."""


def find_matching_props(scene: Scene, query: str) -> list[int]:
    """Return the indices of the props whose name ends as ``query`` does and has all its words.

    If there are none, return those whose one-word name is the last such word of ``query``.
    """
    words, names = re.findall(r"\w+", normalize_query(query)), [re.findall(r"\w+", prop.noun) for prop in scene.props]
    if found := [index for index, name in enumerate(names) if name[-1:] == words[-1:] and set(words) <= set(name)]:
        return found
    known = [word for word in words if [word] in names]
    return [index for index, prop in enumerate(scene.props) if known and prop.noun == known[-1]]


def find_masks(world: World, bodies: Array, queries: Sequence[str], rng: np.random.Generator) -> list[Detection]:
    """Return noisy masks from the (H, W) body ID image ``bodies``."""
    props = dict(zip(world.prop_bodies, world.scene.props, strict=True))
    matches = {
        query: [world.prop_bodies[prop] for prop in find_matching_props(world.scene, query)] for query in queries
    }
    confusable = {
        query: [item for item, prop in props.items() if found and prop.confusable_with == props[found[0]].noun]
        for query, found in matches.items()
    }
    found = sensor_noise.make_noisy_masks(bodies, matches, [item for item, prop in props.items() if prop.mass], rng)
    return sensor_noise.make_distractor_masks(bodies, confusable, rng) + found


class SimRobot:
    def __init__(
        self,
        world: World,
        rng: np.random.Generator,
        width: int = CAMERA_WIDTH,
        on_step: Callable[[], None] | None = None,
    ) -> None:
        self._world, self._rng, self._on_step = world, rng, on_step
        self._camera = RayCamera(world, width)
        self._bodies, self._grasp_detector = np.zeros(0), GraspDetector(HOLD_MARGIN)
        self._miscalibration = sensor_noise.sample_extrinsic_error(rng)
        self._odometry = sensor_noise.Odometry(world.T_world_base, rng)
        self._command = Command(world.joints, np.zeros(3), STANDING_HEIGHT)

    def posture(self) -> Command:
        return self._command

    def send(self, command: Command) -> None:
        self._command = command
        if self._on_step:
            self._on_step()
        self._world.step(command)

    def observe(self) -> Observation:
        world, camera = self._world, self._camera.camera
        frame = self._camera.render_frame(world.get_site_pose("camera"))
        self._bodies = frame.bodies
        T_base_cam = world.base.T_base_pelvis @ get_kinematics().compute_frame_poses(world.joints, 0.0, "camera")[0]
        return Observation(
            t=world.time,
            camera=camera,
            color=frame.color,
            depth=sensor_noise.add_depth_noise(frame.depth, camera, self._rng),
            T_base_cam=T_base_cam @ self._miscalibration,
            T_world_base=self._odometry.read_pose(world.T_world_base),
            hands=self._grasp_detector.detect_grasps(
                world.base.T_base_pelvis, self._command.joints, world.joints, world.joint_speeds
            ),
            joints=world.joints,
        )

    def segment(self, observation: Observation, prompts: Sequence[Prompt]) -> list[Detection]:
        """Return noisy masks for the latest frame, as a ``Segmenter``."""
        return find_masks(self._world, self._bodies, [prompt.query for prompt in prompts], self._rng)
