"""Invariants of the verdict, on one seeded random ending of each task and label."""

import pytest
from random_endings import get_kind, make_episode, make_pose, run_episode

SEEDS = list({(get_kind(seed).task, seed % 2): seed for seed in range(5000, 5100)}.values())
VARIANTS = {
    "5 Hz": {"frame_rate": 5},
    "30 Hz": {"frame_rate": 30},
    "rigid motion": {"frame_rate": 5, "scene_motion": make_pose(1.0, 2.0, 0.3, yaw=1.0)},
    "extra object": {"frame_rate": 5, "extra_object": True},
}


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: get_kind(seed).name)
def test_frame_rate_rigid_motion_and_an_extra_object_change_no_verdict(seed):
    results = {name: run_episode(make_episode(seed, **options)) for name, options in VARIANTS.items()}
    assert [name for name, result in results.items() if result.is_false_done or result.is_missed_done] == []


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(101909, id="a leaning item first seen in the hand"),
        pytest.param(102561, id="an item of unseen height on an inverted bowl"),
        pytest.param(101875, id="a half-hidden ball under a flared wall"),
        pytest.param(101781, id="a mask that shifts while the hand is still"),
        pytest.param(200645, id="a leaning item whose sides are hidden"),
        pytest.param(201975, id="an item on a lid whose box is too tall"),
        pytest.param(202857, id="an item beside a handle whose tip is hidden"),
        pytest.param(202965, id="a mask on the gripper while hand data drops out"),
        pytest.param(101381, id="a rolling ball that is partly occluded"),
    ],
)
def test_a_poorly_observed_failure_is_never_done(seed):
    assert not run_episode(make_episode(seed)).is_false_done


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(100388, id="an ellipsoid in a pan"),
        pytest.param(101096, id="an item on a bowl's hidden floor, without hand data"),
        pytest.param(101996, id="a domed item whose underside is hidden"),
        pytest.param(101422, id="a thin item that slides far between two masks"),
        pytest.param(200410, id="a bottle that a hand rights"),
    ],
)
def test_a_poorly_observed_success_is_done(seed):
    assert not run_episode(make_episode(seed)).is_missed_done
