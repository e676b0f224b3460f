"""Done needs positive evidence of rest, release and identity, at any frame rate and from any number of cameras."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scene_renderer import (
    AWAY,
    Body,
    SceneRenderer,
    ball,
    ball_to_basket,
    basket,
    block,
    camera_pose,
    hand,
    make_occluder,
    pick,
    place,
    plan,
)

from potvla import Detection, Hand, Monitor, MonitorConfig, PotvlaError

BASKET, OUTSIDE, INSIDE = basket(), ball(0.5, 0.18), ball(0.52, -0.13, 0.006)
OBJECTS = {"ball": "ball", "basket": "basket"}


def run_scene(monitor, renderer, duration, *bodies, **options):
    """Return the verdicts of ``duration`` seconds of a static scene."""
    return [monitor.update(renderer.render_frame(*bodies, **options)) for _ in range(round(duration / renderer.dt))]


def count_done(verdicts):
    return sum(verdict.status == "done" for verdict in verdicts)


def make_gripper(item):
    """Two fingers and a palm around ``item``, which no mask shows."""
    width, height = item.size[1], item.size[2]
    finger = Body(None, "block", item.x, item.y, (0.02, 0.012, 0.08), item.lift + 0.4 * height)
    palm = Body(None, "block", item.x, item.y, (0.03, width + 0.03, 0.03), finger.lift + 0.08)
    return finger.at(y=item.y - width / 2 - 0.006), finger.at(y=item.y + width / 2 + 0.006), palm


@pytest.mark.parametrize(("frame_rate", "speed"), [(5, 0.03), (5, 0.3), (30, 0.3), (90, 0.03)])
def test_a_ball_that_rolls_past_its_goal_is_done_only_once_it_stops_there(frame_rate, speed):
    marker = block(0.6, 0.0, (0.05, 0.05, 0.05), query="marker")
    subtask = {"name": "push", "type": "push", "roles": {"target": "ball", "destination": "marker"}}
    monitor, renderer = Monitor(plan({"ball": "ball", "marker": "marker"}, subtask)), SceneRenderer(dt=1 / frame_rate)
    path = [ball(0.5, speed * (t - 0.35)) for t in np.arange(0, 0.7, renderer.dt)]
    assert count_done(monitor.update(renderer.render_frame(marker, item, hands=AWAY)) for item in path) == 0
    assert run_scene(monitor, renderer, 1.0, marker, ball(0.5, min(path[-1].y, 0.09)), hands=AWAY)[-1].status == "done"


@pytest.mark.parametrize("frame_rate", [5, 30])
def test_a_brief_false_mask_in_the_basket_is_not_done(frame_rate):
    monitor, renderer = ball_to_basket(), SceneRenderer(dt=1 / frame_rate)
    decoy = replace(INSIDE, query=None)
    verdicts = run_scene(monitor, renderer, 0.6, BASKET, OUTSIDE, decoy)
    verdicts += run_scene(monitor, renderer, 0.2, BASKET, replace(OUTSIDE, query=None), INSIDE)
    verdicts += run_scene(monitor, renderer, 0.6, BASKET, OUTSIDE, decoy)
    assert count_done(verdicts) == 0
    assert np.linalg.norm(verdicts[-1].objects["ball"].box.centre - OUTSIDE.centre) < 0.005


@pytest.mark.parametrize("had_hand_data", [True, False])
def test_an_item_in_the_gripper_is_not_done_without_hand_data(had_hand_data):
    monitor, renderer = ball_to_basket(preconditions=[]), SceneRenderer(dt=0.1)
    for item in (INSIDE.at(lift=lift) for lift in (0.12, 0.12, 0.09, 0.06, 0.03, 0.006)):
        monitor.update(
            renderer.render_frame(BASKET, item, *make_gripper(item), hands=hand(item, True) if had_hand_data else {})
        )
    held = run_scene(monitor, renderer, 1.5, BASKET, INSIDE, *make_gripper(INSIDE))
    assert count_done(held) == 0 and "no hand data" in held[-1].detail
    assert run_scene(monitor, renderer, 1.0, BASKET, INSIDE)[-1].status == "done"


def test_a_held_object_turns_with_the_hand():
    item = block(0.5, 0.1, (0.04, 0.04, 0.12), lift=0.1)
    monitor, renderer = Monitor(plan({"block": "block"}, pick("block"))), SceneRenderer(dt=0.1)
    for angle in [0, 0, *np.linspace(0, math.pi / 2, 8)]:
        pose = np.eye(4)
        pose[1:3, 1:3] = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
        pose[:3, 3] = item.centre
        verdict = monitor.update(renderer.render_frame(replace(item, roll=angle), hands={"right": Hand(pose, True)}))
    box = verdict.objects["block"].box
    assert [*sorted(box.extent[:2]), box.extent[2]] == pytest.approx([0.04, 0.12, 0.04], abs=0.008)


def test_a_grasp_that_was_lost_undoes_a_plan_that_ends_holding():
    check = {"type": "check", "roles": {"target": "basket"}}
    monitor, renderer = Monitor(plan(OBJECTS, pick(), check)), SceneRenderer()
    for item in (OUTSIDE.at(lift=lift) for lift in (0.0, 0.04, 0.08, 0.12, 0.12)):
        verdict = monitor.update(renderer.render_frame(item, hands=hand(item, True)))
    assert monitor.subtask.type == "check"
    verdicts = run_scene(monitor, renderer, 1.6, BASKET, OUTSIDE, hands=AWAY)
    assert count_done([verdict, *verdicts]) == 0 and monitor.subtask.type == "pick"


@pytest.mark.parametrize(("lift", "is_received"), [(0.17, True), (0.0, False)])
def test_a_handover_needs_the_partner_to_hold_the_item(lift, is_received):
    palm, bottle = block(0.55, 0.0, (0.09, 0.09, 0.02), 0.15, query="palm"), Body("can", "can", 0.55, 0, (0.05,) * 3)
    subtask = {"type": "handover", "roles": {"target": "can", "handover_partner": "palm"}, "preconditions": []}
    monitor = Monitor(plan({"can": "can", "palm": "palm"}, subtask))
    verdicts = run_scene(monitor, SceneRenderer(), 1.2, palm, bottle.at(lift=lift), hands=AWAY)
    assert verdicts[-1].objects["can"].visible and (count_done(verdicts) > 0) == is_received


def test_two_cameras_with_equal_timestamps_are_both_used():
    """Each camera sees one of the two objects."""
    marker, item = block(0.6, -0.05, (0.05, 0.05, 0.05), query="marker"), ball(0.5, 0.04)
    subtask = {"type": "push", "roles": {"target": "ball", "destination": "marker"}}
    monitor = Monitor(plan({"ball": "ball", "marker": "marker"}, subtask))
    fixed, wrist = SceneRenderer(), SceneRenderer(T_base_cam=camera_pose(1.4, x=0.45, z=1.2), seed=1)
    cover = Body(None, "block", 0.54, -0.035, (0.06, 0.06, 0.005), 0.2)
    for _ in range(5):
        monitor.update(replace(fixed.render_frame(marker, item, make_occluder(item), hands=AWAY), camera_id="fixed"))
        verdict = monitor.update(replace(wrist.render_frame(marker, item, cover, hands=AWAY), camera_id="wrist"))
    assert (fixed.shown, wrist.shown, verdict.status) == ([marker], [item], "done")


def test_a_clock_that_steps_back_is_reported_and_monitoring_continues():
    monitor, renderer = ball_to_basket(), SceneRenderer()
    renderer.t = 100.0
    run_scene(monitor, renderer, 0.6, BASKET, OUTSIDE)
    renderer.t = 0.0
    verdict = run_scene(monitor, renderer, 1.6, BASKET, INSIDE)[-1]
    assert verdict.status == "done" and len(verdict.warnings) == 1 and "100.4" in verdict.warnings[0]


@pytest.mark.parametrize("fault", ["covering 100% of the image", "too little depth", "outlining basket"])
def test_the_verdict_names_a_rejected_mask(fault):
    monitor, renderer = ball_to_basket(), SceneRenderer()
    run_scene(monitor, renderer, 0.6, BASKET)
    for _ in range(4):
        frame = renderer.render_frame(BASKET, replace(OUTSIDE, query=None))
        mask = frame.detections[0].mask if "basket" in fault else np.full(frame.depth.shape, "image" in fault)
        if "depth" in fault:
            mask[20:40, 20:40], frame.depth[15:45, 15:45] = True, 0
        verdict = monitor.update(replace(frame, detections=[*frame.detections, Detection("ball", mask, 0.9)]))
    assert verdict.status == "uncertain" and fault in verdict.detail


@pytest.mark.parametrize(
    "values", [{"gate_m": 0}, {"gate_m": math.nan}, {"gate_m": "3"}, {"noise_free_depth": 1}, {"min_depth_m": 11}]
)
def test_an_invalid_configuration_names_its_field(values):
    with pytest.raises(PotvlaError, match=next(iter(values))):
        MonitorConfig(**values)


@pytest.mark.parametrize(("noise_free_depth", "expected"), [(False, "uncertain"), (True, "done")])
def test_identical_depth_images_count_only_if_declared_noise_free(noise_free_depth, expected):
    monitor = Monitor(plan(OBJECTS, place()), config=MonitorConfig(noise_free_depth=noise_free_depth))
    assert run_scene(monitor, SceneRenderer(noise=0.0), 1.0, BASKET, INSIDE)[-1].status == expected


def test_a_mask_that_takes_in_a_pole_does_not_stand_a_lying_item_up():
    item, pole = block(0.5, 0.0, (0.06, 0.18, 0.06)), block(0.5, 0.0, (0.05, 0.05, 0.16), lift=0.06)
    subtask = {"type": "check", "roles": {"target": "block"}, "goals": [{"kind": "upright", "args": ["target"]}]}
    monitor, renderer = Monitor(plan({"block": "block"}, subtask)), SceneRenderer()
    verdicts = run_scene(monitor, renderer, 1.0, item)
    for _ in range(25):
        frame = renderer.render_frame(item, pole)
        mask = sum(detection.mask for detection in frame.detections) > 0
        verdicts.append(monitor.update(replace(frame, detections=[Detection("block", mask, 0.9)])))
    assert count_done(verdicts) == 0 and verdicts[-1].objects["block"].box.extent[2] < 0.08
