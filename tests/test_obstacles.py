"""The obstacle guard in the simulator. Contacts and distances come from the simulator's ground truth."""

from dataclasses import replace

import numpy as np
import pytest
from obstacles import run_trial

from potvla.action import ActionChunk
from potvla.bench.scenes.placement import make_lit_scene
from potvla.geometry import make_pose
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.robots.g1.model.obstacle_guard import ObstacleGuard
from potvla.robots.sim.robot import SimRobot
from potvla.robots.sim.scene import SceneObject
from potvla.robots.sim.world import World
from potvla.runtime.safety import SafetyLayer

TABLE = SceneObject("table", "table", (0.8, 1.7, 0.86), (0.4, 0.0, 0.0), 0.0, (0.5, 0.5, 0.5))
PERSON = SceneObject("can", "person", (0.34, 0.34, 1.7), (0.17, 0.0, 0.0), 0.0, (0.5, 0.5, 0.5))


class GuardedRobot:
    """It starts ``distance`` metres from an object whose near side is at x = 0."""

    def __init__(self, scene_object, distance, has_guard=True, has_odometry=True):
        rng = np.random.default_rng(0)
        self.world, self._has_odometry = World(make_lit_scene([scene_object], (-distance, 0.0, 0.0), rng)), has_odometry
        self._robot = SimRobot(self.world, rng)
        self._safety = SafetyLayer(self._robot.posture(), G1Embodiment(), ObstacleGuard() if has_guard else None)

    def move(self, duration_s, velocity=(0.0, 0.0, 0.0), joints=None):
        """Return the base's position afterwards."""
        start = self._safety.command
        joints = start.joints if joints is None else joints
        chunk = ActionChunk(joints[None], np.array([velocity]), np.array([start.base_height]), 0.2)
        for _ in range(round(duration_s / 0.2)):
            observation = self._robot.observe()
            self._safety.observe(observation if self._has_odometry else replace(observation, T_world_base=None))
            for command in self._safety.play(chunk, 1):
                self._robot.send(command)
        return self.world.T_world_base[:2, 3]


@pytest.mark.parametrize(("kind", "seed"), [("person", 15), ("pole", 2), ("crate", 8)])
def test_obstacle_in_policy_path_is_not_touched(kind, seed):
    assert not run_trial(kind, seed, duration_s=3).has_contact
    assert run_trial(kind, seed, guard=False, duration_s=3).has_contact


@pytest.mark.parametrize("has_odometry", [True, False])
def test_base_stops_before_person_and_resumes_when_they_leave(has_odometry, caplog):
    robot = GuardedRobot(PERSON, 1.0, has_odometry=has_odometry)
    x, _ = robot.move(5, (0.5, 0.0, 0.0))
    assert -0.6 < x < -0.22 and not robot.world.get_contacts(0) and "obstacle has blocked" in caplog.text
    robot.world.model.body_pos[robot.world.prop_bodies[0], 1] = 10.0
    assert robot.move(1.6, (0.5, 0.0, 0.0))[0] > x + 0.4


def test_base_stops_at_table_edge_and_moves_along_it():
    robot = GuardedRobot(TABLE, 0.8)
    x, _ = robot.move(3.6, (0.5, 0.0, 0.0))
    assert -0.12 < x < -0.06
    assert robot.move(1, (0.3, 0.3, 0.0))[1] > 0.15 and robot.move(1, (-0.3, 0.0, 0.0))[0] < x - 0.15


@pytest.mark.parametrize("has_guard", [True, False])
def test_hand_is_not_commanded_into_table(has_guard):
    robot = GuardedRobot(TABLE, 0.2, has_guard)
    robot.move(0.4)
    joints = robot.world.joints
    for _ in range(20):
        joints = get_kinematics().solve_ik(joints, 0.74, {"right": make_pose(np.eye(3), (0.33, -0.1, 0.74))})
    robot.move(1.2, joints=joints)
    force = np.abs(robot.world.data.actuator_force[10:14]).max()
    assert (force < 5) == has_guard, force
