"""The real recordings in ../shared/data, read in place."""

import itertools
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import real
import scenes

from potvla import Monitor, read_recording
from potvla.plan.file import plan_text

pytestmark = pytest.mark.usefixtures("data")


@pytest.mark.parametrize("scene", [17, 20, 33, 42])
def test_verify_finds_the_labelled_stacks_and_no_false_one(data, potvla_json, tmp_path, scene):
    directory, task = data / "tabletop" / f"learn{scene}", tmp_path / "task.yaml"
    task.write_text(plan_text(scenes.every_stack(scenes.tabletop(scene))))
    _, answer, _ = potvla_json("verify", task, directory)
    found = [predicate["args"] for predicate in answer["frames"][0]["predicates"] if predicate["holds"]]
    assert found == json.loads((directory / "truth.json").read_text())["supported"]


@pytest.mark.parametrize("spill", [0, 3])
def test_stacks_in_all_the_scenes(spill):
    found = {
        i: real.find_stacks(scenes.spilled(scenes.tabletop(i), spill)) for i in range(45) if i not in scenes.LEANING
    }
    assert {i: pairs for i, pairs in found.items() if pairs} == {i: set(pairs) for i, pairs in scenes.STACKS.items()}


@pytest.mark.parametrize("name", ["tabletop/learn0", "tabletop/learn33", "twin_canisters", "shelf"])
def test_verify_refuses_a_depth_scale_ten_times_too_small(data, potvla_json, tmp_path, name):
    directory = shutil.copytree(data / name, tmp_path / "recording", copy_function=shutil.copyfile)
    index = json.loads((directory / "recording.json").read_text())
    index["camera"]["depth_scale"] /= 10
    (directory / "recording.json").write_text(json.dumps(index))
    (tmp_path / "task.yaml").write_text(
        plan_text(scenes.watching({"it": index["frames"][0]["detections"][0]["query"]}))
    )
    code, _, message = potvla_json("verify", tmp_path / "task.yaml", directory)
    assert code == 2 and "frames[0]" in message and "depth_scale" in message


def test_spilled_masks_barely_change_the_boxes():
    median, worst_tenth = np.percentile(real.measure_spill_changes(), (50, 90))
    assert median <= 0.010 and worst_tenth <= 0.030


@pytest.mark.parametrize("closer", [None, "shrunk", "pasted"])
def test_transparent_twins_keep_their_names_and_axes(closer):
    wrong, errors = real.track_twins(closer)
    assert wrong == 0 and np.median(errors) <= 0.005


def test_poor_masks_on_the_shelf_still_place_each_object_on_its_label(data):
    labels = json.loads((data / "shelf" / "truth.json").read_text())["label_values"]
    monitor, hits = Monitor(scenes.watching({query: query for query in labels})), []
    for index, frame in enumerate(read_recording(data / "shelf")):
        truth = cv2.imread(str(data / "shelf" / f"truth_{index:02d}.png"), cv2.IMREAD_GRAYSCALE)
        for name, state in monitor.update(frame).objects.items():
            if state.detection is not None:
                assert (truth[frame.detections[state.detection].mask] == labels[name]).mean() > 0.3
            if state.box is not None:
                pixel = frame.camera.project(np.linalg.solve(frame.T_base_cam, [*state.box.centre, 1])[None, :3])
                rows, columns = (truth == labels[name]).nonzero()
                hits += [np.hypot(columns - pixel[0, 0], rows - pixel[0, 1]).min() < 25] if len(rows) else []
    assert len(hits) > 45 and np.mean(hits) > 0.9


def test_four_fair_masks_in_a_row_outweigh_a_poor_start_on_the_shelf(data):
    """The pack has masks that score under 0.5, then none, then from view 7 ones of 0.65 or more."""
    monitor = Monitor(scenes.watching({"pack": "pack of pipe cleaners"}))
    states = [monitor.update(frame).objects["pack"] for frame in read_recording(data / "shelf")]
    assert states[7].ambiguous and not any(state.ambiguous for state in states[10:])


@pytest.mark.parametrize(("name", "query"), [("twin_canisters", "canister"), ("shelf", "tissue box")])
def test_with_no_odometry_a_real_move_of_the_base_voids_unseen_records(data, name, query):
    for frames in itertools.pairwise(read_recording(data / name)):
        if np.abs(frames[0].T_world_base - frames[1].T_world_base).max() < 0.03:
            continue  # Only the camera rose.
        first, second = (replace(frame, T_world_base=None) for frame in frames)
        monitor = Monitor(scenes.watching({"it": query}))
        monitor.update(first)
        assert monitor.update(replace(second, detections=[])).objects["it"].gone


def test_a_real_object_that_is_painted_out_of_the_depth_is_gone_and_one_that_is_covered_is_not():
    first, second, third = scenes.live(scenes.tabletop(44), 3)
    mask = cv2.dilate(first.detections[0].mask.view(np.uint8), np.ones((15, 15))) > 0
    row_of_table = np.broadcast_to(np.median(first.depth[:, 420:520], axis=1)[:, None], mask.shape)
    monitor = Monitor(scenes.watching({"it": first.detections[0].query}))
    monitor.update(first)
    covered = monitor.update(replace(second, depth=np.where(mask, 300, second.depth), detections=[])).objects["it"]
    removed = monitor.update(replace(third, depth=np.where(mask, row_of_table, third.depth))).objects["it"]
    assert (covered.visible, covered.gone, removed.visible, removed.gone) == (False, False, False, True)


def test_as_a_stream_of_spilling_and_shuffled_masks_each_scene_keeps_its_stacks_and_contains_nothing():
    for scene in (scene for scene in range(0, 45, 2) if scene not in scenes.LEANING):
        frame = scenes.tabletop(scene)
        names = [found.query for found in frame.detections]
        pairs = list(itertools.permutations(names, 2))
        goals = [{"kind": kind, "args": pair} for kind in ("supported", "contained") for pair in pairs]
        monitor = Monitor(scenes.watching({name: name for name in names}, goals))
        expected = {("supported", f"object {a}", f"object {b}") for a, b in scenes.STACKS.get(scene, ())}
        for index, shot in enumerate(scenes.live(frame, 6)):
            shot = scenes.spilled(replace(shot, detections=shot.detections[::-1]), 3) if index % 2 else shot
            verdict = monitor.update(shot)
            assert all(state.visible for state in verdict.objects.values()), (scene, index)
            assert {(r.predicate.kind, *r.objects) for r in verdict.readings if r.holds} == expected, (scene, index)
