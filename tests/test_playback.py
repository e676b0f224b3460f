"""The real-time player, with a robot that only notes what it is sent."""

import time

import numpy as np
import pytest
from test_safety import START, make_chunk

from potvla.action import ActionChunk
from potvla.robots.g1.model.constants import CONTROL_PERIOD_S
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.runtime.playback import RealTimePlayer, skip_elapsed_actions
from potvla.runtime.safety import SafetyLayer


class RecordingRobot:
    def __init__(self):
        self.sent = []

    def send(self, command):
        self.sent.append(command)
        time.sleep(CONTROL_PERIOD_S)


@pytest.fixture
def playing():
    robot, safety = RecordingRobot(), SafetyLayer(START, G1Embodiment())
    player = RealTimePlayer(robot, safety)
    yield player, robot, safety
    player.close()


def test_policy_timeout_stops_robot(playing):
    player, robot, safety = playing
    player.start_chunk(make_chunk(START.joints, (0.2, 0, 0), rows=8), horizon=2)
    for _ in range(50):
        if not safety.stop_reason:
            player.wait_for_next_frame()
    player.wait_for_next_frame()
    speeds = np.array([command.base_velocity[0] for command in robot.sent])
    assert (
        "late" in safety.stop_reason and speeds[-1] == 0 and np.isclose(speeds, 0.2).sum() > 2 * 0.1 / CONTROL_PERIOD_S
    )


@pytest.mark.parametrize(
    ("seconds", "left"), [(0, [1, 2, 3, 4]), (0.09, [1.9, 2.9, 3.9, 4]), (0.25, [3.5, 4]), (7, [4])]
)
def test_skip_elapsed_actions_interpolates(seconds, left):
    ramp = np.arange(1.0, 5)
    rest = skip_elapsed_actions(ActionChunk(np.outer(ramp, np.ones(31)), np.outer(ramp, [1, 0, 0]), ramp, 0.1), seconds)
    for values in (rest.joints[:, 30], rest.base_velocity[:, 0], rest.base_height):
        assert values == pytest.approx(left)


@pytest.mark.parametrize(("thinking", "age"), [(0.25, 0), (0, 0.25)])
def test_late_chunk_drops_elapsed_actions(playing, thinking, age):
    player, robot, _ = playing
    chunk = make_chunk(START.joints, (-0.2, 0, 0), rows=8)
    chunk.base_velocity[:2, 0] = 0.2
    seen_at = time.monotonic() - age
    time.sleep(thinking)
    player.start_chunk(chunk, 8, seen_at)
    while not any(command.base_velocity.any() for command in robot.sent):
        time.sleep(CONTROL_PERIOD_S)
    assert max(command.base_velocity[0] for command in robot.sent) == 0
