from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from potvla.action import ActionChunk, Command
from potvla.errors import SafetyStop
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import ARMS, CONTROL_PERIOD_S, FINGERS, STANDING_HEIGHT
from potvla.robots.g1.model.embodiment import G1Embodiment, G1Limits
from potvla.robots.g1.model.kinematics import get_kinematics
from potvla.runtime.safety import SafetyLayer

START = Command(description.make_rest_joints(), np.zeros(3), STANDING_HEIGHT)


def make_chunk(joints, velocity=(0, 0, 0), height=STANDING_HEIGHT, rows=4):
    return ActionChunk(
        np.tile(joints, (rows, 1)), np.tile(velocity, (rows, 1)).astype(float), np.full(rows, height), 0.1
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_chunks_respect_limits(seed):
    rng, limits, safety, commands = (
        np.random.default_rng(seed),
        G1Limits(),
        SafetyLayer(START, G1Embodiment()),
        [START, START],
    )
    for _ in range(80):
        chunk = make_chunk(
            safety.command.joints + rng.normal(0, 1.0, 31), rng.normal(0, 2, 3), rng.uniform(0, 2), rows=8
        )
        commands += islice(safety.play(chunk, 8), rng.integers(1, 40))
    joints, base = np.array([c.joints for c in commands]), np.array([c.base_velocity for c in commands])
    heights = np.array([c.base_height for c in commands])
    low, high = get_kinematics().limits.T
    assert (joints >= low - 1e-9).all() and (joints <= high + 1e-9).all() and np.ptp(joints, axis=0).min() > 0.2
    arms, fingers = np.split(joints, [FINGERS["left"].start], axis=1)
    for values, speed, acceleration in (
        (arms, limits.arm_speed, limits.arm_acceleration),
        (fingers, limits.finger_speed, limits.finger_acceleration),
        (heights, limits.base.height_speed, limits.base.height_acceleration),
    ):
        assert np.abs(np.diff(values, axis=0)).max() <= speed * CONTROL_PERIOD_S + 1e-9
        assert np.abs(np.diff(values, 2, axis=0)).max() <= acceleration * CONTROL_PERIOD_S**2 + 1e-9
    assert (np.abs(base) <= np.array(limits.base.speed) + 1e-9).all()
    assert (np.abs(np.diff(base, axis=0)) <= np.array(limits.base.acceleration) * CONTROL_PERIOD_S + 1e-9).all()
    assert description.HEIGHT_RANGE[0] - 1e-9 <= heights.min() and heights.max() <= description.HEIGHT_RANGE[1] + 1e-9


def test_small_step_has_no_overshoot():
    goal = START.joints + 0.1 * (np.arange(31) == 13)
    elbow = [command.joints[13] for command in SafetyLayer(START, G1Embodiment()).play(make_chunk(goal), 4)]
    assert len(elbow) == 20 and elbow[-1] == pytest.approx(goal[13]) and max(elbow) <= goal[13] + 1e-9


def test_hand_stays_in_workspace():
    limits = G1Limits(workspace_bounds=((-0.2, -0.65, 0.3), (0.7, 0.65, 1.1)))
    safety, highest = SafetyLayer(START, G1Embodiment(limits)), 0.0
    for step in range(20):
        raised = START.joints.copy()
        raised[ARMS["right"].start] -= 0.08 * step
        for command in safety.play(make_chunk(raised), 2):
            highest = max(
                highest, get_kinematics().compute_hand_poses(command.joints, command.base_height)["right"][2, 3]
            )
    assert 1.06 < highest <= 1.1 < get_kinematics().compute_hand_poses(raised, 0.74)["right"][2, 3]


def test_stop_is_immediate_and_latched():
    safety, chunk = SafetyLayer(START, G1Embodiment()), make_chunk(START.joints + 0.05, (0.3, 0, 0))
    playing = safety.play(chunk, 4)
    last = [next(playing) for _ in range(3)][-1]
    stop = safety.stop("test")
    assert last.base_velocity.any() and not stop.base_velocity.any() and (stop.joints == last.joints).all()
    assert list(playing) == [] and list(safety.play(chunk, 4)) == []


@pytest.mark.parametrize(
    "fault",
    [
        {"joints": np.full((4, 31), np.nan)},
        {"base_velocity": np.full((4, 3), np.inf)},
        {"joints": np.zeros((4, 29))},
        {"dt": 0.0},
    ],
)
def test_invalid_chunk_raises(fault):
    with pytest.raises(SafetyStop):
        next(SafetyLayer(START, G1Embodiment()).play(replace(make_chunk(START.joints), **fault), 2))


def test_self_collision_is_prevented():
    across = START.joints.copy()
    across[ARMS["right"]] = -0.3, 0.3, 1.5, 0.0, 0.0, 0.0, 0.0
    get_kinematics().compute_frame_poses(across, START.base_height)
    assert get_kinematics().compute_self_collision_depth() > 0.02
    *_, last = SafetyLayer(START, G1Embodiment()).play(make_chunk(across, rows=10), 10)
    assert last.joints == pytest.approx(START.joints)
