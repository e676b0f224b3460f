"""Episodes of other simulators and real clips with motion, read in place from ../shared/data."""

import json
from dataclasses import replace

import numpy as np
import outside
import pytest
import real

from potvla import Monitor, MonitorConfig, load_plan, read_recording

pytestmark = pytest.mark.usefixtures("data")
KNOWN_MISSES = {"metaworld_button-press-topdown_00"}
"""Successful episodes that are not verified. The camera sees the button's cap, but not the stem below it."""


@pytest.mark.parametrize("simulator", ["libero", "metaworld", "robosuite"])
def test_episodes_of_other_simulators_get_their_true_verdict(data, simulator):
    results = [outside.evaluate_episode(directory) for directory in sorted(data.glob(f"simulators/{simulator}_*"))]
    wrong = {result.name for result in results if result.expected_done is (result.verdict.status != "done")}
    assert results and wrong <= KNOWN_MISSES


def test_real_clips_have_no_false_frame_and_few_missed_ones(data):
    results = [
        result for directory in sorted((data / "moving").iterdir()) for result in outside.evaluate_clip(directory)
    ]
    assert [result.name for result in results if result.false_frames] == []
    assert sum(len(result.missed_frames) for result in results) <= 0.05 * sum(r.true_label_count for r in results)


def test_stacks_in_the_cluttered_scenes():
    found, expected = real.compare_cluttered_stacks()
    assert found <= expected and len(found) >= 12


def test_twins_that_almost_touch_keep_their_names_and_axes():
    wrong_count, errors = real.track_twins(name="twin_canisters_close")
    assert wrong_count == 0 and np.mean(errors) <= 0.005


@pytest.mark.parametrize("name", ["robosuite_Stack_00", "robosuite_Stack_05"])
def test_a_wrist_camera_with_equal_timestamps_is_used_beside_the_fixed_one(data, name):
    directory = data / "simulators" / name
    monitor = Monitor(load_plan(directory / "task.yaml"), config=MonitorConfig(noise_free_depth=True))
    verdicts = [
        monitor.update(replace(frame, camera_id=camera_id))
        for frames in zip(read_recording(directory), read_recording(directory / "wrist"), strict=True)
        for camera_id, frame in zip(("fixed", "wrist"), frames, strict=True)
    ]
    assert not any(verdict.reason == "stale_frame" for verdict in verdicts)
    assert (verdicts[-1].status == "done") is json.loads((directory / "truth.json").read_text())["task_success"]
