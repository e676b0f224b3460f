"""Regions, changes of pose, directions, contact, openings, quantifiers, negation and events."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from scene_renderer import (
    AWAY,
    TABLE,
    Body,
    SceneRenderer,
    ball,
    basket,
    block,
    camera_pose,
    evaluate_predicate,
    hand,
    make_planar_frame,
    plan,
)

from potvla import Detection, Monitor, PotvlaError, load_plan
from potvla.plan.file import plan_text

CUBE = block(0.5, 0.0, (0.06, 0.06, 0.06))
ZONE = {"region": {"min": [0.45, 0.1, TABLE], "max": [0.6, 0.25, TABLE + 0.1]}}


def make_monitor(objects, *goals, **fields):
    subtask = {"type": "check", "roles": {"target": next(iter(objects))}, "goals": goals, "timeout_s": 1e6}
    return Monitor(plan(objects, subtask | fields))


def run_scene(monitor, renderer, *bodies, frame_count=5, **options):
    """Return the last verdict of a static scene. Bodies that share a query and are ``merged`` get one mask."""
    is_merged = options.pop("merged", False)
    for _ in range(frame_count):
        frame = renderer.render_frame(*bodies, **{"hands": AWAY, **options})
        if is_merged:
            queries = {detection.query for detection in frame.detections}
            masks = {query: sum(d.mask for d in frame.detections if d.query == query) > 0 for query in queries}
            frame = replace(frame, detections=[Detection(query, mask, 0.9) for query, mask in masks.items()])
        verdict = monitor.update(frame)
    return verdict


@pytest.mark.parametrize("kind", ["contained", "supported"])
@pytest.mark.parametrize(("y", "lift", "expected"), [(0.17, 0.0, True), (0.08, 0.0, False), (0.17, 0.16, False)])
def test_a_region_stays_in_the_odometry_frame(kind, y, lift, expected):
    monitor = make_monitor({"block": "block", "zone": ZONE}, {"kind": kind, "args": ["block", "zone"]})
    verdict = run_scene(monitor, SceneRenderer(), CUBE.at(y=y, lift=lift), base=make_planar_frame(0.05, 0.1, yaw=0.3))
    assert (verdict.status == "done") is expected


@pytest.mark.parametrize(("y", "expected"), [(0.22, True), (0.07, False)])
def test_a_long_handle_does_not_move_the_center(y, expected):
    """The centre of the pan's box is 7 cm toward its handle, and on the other side of the region's edge."""
    body = Body("pan", "bowl", 0.52, y, (0.14, 0.14, 0.04))
    handle = block(0.52, y + 0.14, (0.02, 0.14, 0.015), lift=0.025, query="pan")
    monitor = make_monitor({"pan": "pan", "zone": ZONE}, {"kind": "supported", "args": ["pan", "zone"]})
    verdict = run_scene(monitor, SceneRenderer(T_base_cam=camera_pose(z=1.5)), body, handle, merged=True)
    assert (verdict.status == "done") is expected


@pytest.mark.parametrize("is_parent_nested", [False, True])
def test_a_part_moves_with_its_parent(is_parent_nested):
    tray, renderer = basket(0.5, -0.15, size=(0.16, 0.24, 0.03)), SceneRenderer()
    left_half = {"min": [0.42, -0.15, TABLE], "max": [0.58, -0.03, TABLE + 0.06]}
    part = {"region": left_half | {"parent": "tray"}} if is_parent_nested else {"region": left_half, "parent": "tray"}
    monitor = make_monitor(
        {"ball": "ball", "tray": "basket", "part": part}, {"kind": "contained", "args": ["ball", "part"]}
    )
    for y in np.linspace(-0.15, 0.0, 7):
        run_scene(monitor, renderer, tray.at(y=y), frame_count=1)
    assert run_scene(monitor, renderer, tray.at(y=0.0), ball(0.5, -0.07, 0.006)).status != "done"
    verdict = run_scene(monitor, renderer, tray.at(y=0.0), ball(0.5, 0.06, 0.006), frame_count=7)
    assert verdict.status == "done"
    assert verdict.objects["part"].box.centre == pytest.approx([0.5, 0.06, TABLE + 0.03], abs=0.008)


def test_displacement_counts_from_the_start_of_its_subtask():
    steps = [
        {"type": "push", "roles": {"target": "block"}, "goals": [{"kind": "displacement", "args": ["target"]}]},
        {"type": "push", "roles": {"target": "block"}, "goals": [{"kind": "displacement", "args": ["target"]}]},
    ]
    monitor, renderer = Monitor(plan({"block": "block"}, *steps)), SceneRenderer()
    verdicts = [run_scene(monitor, renderer, CUBE.at(y=y)) for y in (0.0, 0.03, 0.07, 0.1, 0.14)]
    assert [verdict.subtask for verdict in verdicts] == ["step 0"] * 2 + ["step 1"] * 3
    assert [verdict.readings[0].value for verdict in verdicts] == pytest.approx([0, 0.03, 0, 0.03, 0.07], abs=0.005)
    assert [verdict.status == "done" for verdict in verdicts] == [False] * 4 + [True]


def test_walking_and_a_fuller_view_are_no_displacement():
    monitor, renderer = make_monitor({"block": "block"}, {"kind": "displacement", "args": ["block"]}), SceneRenderer()
    item, cover = block(0.5, 0.0, (0.06, 0.2, 0.05)), Body(None, "block", 0.42, 0.08, (0.02, 0.16, 0.2))
    run_scene(monitor, renderer, item, cover)
    assert run_scene(monitor, renderer, item, base=make_planar_frame(0.05, -0.1, yaw=0.2)).readings[0].value < 0.012


def test_an_object_that_was_unseen_at_the_start_is_not_known_to_be_unmoved():
    goal = {"kind": "displacement", "args": ["block"], "negate": True}
    monitor, renderer = make_monitor({"block": "block"}, goal), SceneRenderer()
    run_scene(monitor, renderer, frame_count=2)
    assert run_scene(monitor, renderer, CUBE).status == "uncertain"
    assert run_scene(make_monitor({"block": "block"}, goal), renderer, CUBE).status == "done"


KNOB = Body("knob", "can", 0.5, 0.0, (0.09, 0.09, 0.02)), block(0.5, 0.0, (0.085, 0.018, 0.03), 0.02, query="knob")
SHAPES = {
    "door": [block(0.55, 0.0, (0.02, 0.25, 0.2), query="knob")],
    "knob": KNOB,
    "cube": [replace(CUBE, query="knob")],
}


@pytest.mark.parametrize(("shape", "step_count"), [("door", 6), ("knob", 6), ("knob", 1), ("cube", 6)])
def test_rotation_since_the_start(shape, step_count):
    goals = [{"kind": kind, "args": ["knob"]} for kind in ("rotation", "tilt")]
    monitor, renderer = make_monitor({"knob": "knob"}, *goals), SceneRenderer()
    assert run_scene(monitor, renderer, *SHAPES[shape], merged=True).readings[0].value < 0.06
    for yaw in np.linspace(0, 1.0, step_count + 1):
        bodies = [replace(body, yaw=yaw) for body in SHAPES[shape]]
        run_scene(monitor, renderer, *bodies, frame_count=1, merged=True)
    rotation, tilt = run_scene(monitor, renderer, *bodies, merged=True).readings
    assert rotation.value == pytest.approx(1.0, abs=0.25 if shape == "knob" else 0.06) and tilt.value < 0.15


def test_a_lid_tilts_and_a_can_that_slides_does_not_turn():
    goals = [{"kind": "tilt", "args": ["lid"]}, {"kind": "rotation", "args": ["can"], "negate": True}]
    monitor, renderer = make_monitor({"lid": "lid", "can": "can"}, *goals), SceneRenderer()
    for angle in np.linspace(0, 0.9, 7):
        lid = replace(block(0.55, -0.15, (0.14, 0.14, 0.015), 0.08, query="lid"), roll=angle)
        bodies = lid, Body("can", "can", 0.45, 0.05 + 0.2 * angle, (0.06, 0.06, 0.1))
        run_scene(monitor, renderer, *bodies, frame_count=1)
    verdict = run_scene(monitor, renderer, *bodies)
    assert verdict.status == "done" and verdict.readings[0].value == pytest.approx(0.9, abs=0.2)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [(0.55, 0.12, "left_of"), (0.57, -0.12, "right_of"), (0.43, 0.03, "in_front_of"), (0.72, -0.06, "behind")],
)
def test_exactly_one_direction_holds(x, y, expected):
    kinds = ["left_of", "right_of", "in_front_of", "behind"]
    assert [kind for kind in kinds if evaluate_predicate(kind, ball(x, y), CUBE.at(x=0.55)).holds] == [expected]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (ball(0.5, 0.063), CUBE, True),
        (ball(0.5, 0.09), CUBE, False),
        (ball(0.5, 0.0, 0.06), CUBE, True),
        (ball(0.52, -0.1, 0.006), basket(), True),
        (ball(0.5, -0.1, 0.04, size=0.05), basket(), False),
    ],
)
def test_touching_is_between_surfaces(first, second, expected):
    monitor = make_monitor(
        {"first": first.query, "second": second.query}, {"kind": "touching", "args": ["first", "second"]}
    )
    assert run_scene(monitor, SceneRenderer(), first, second).readings[0].holds is expected


@pytest.mark.parametrize("target", ["handle", "drawer"])
@pytest.mark.parametrize("standoff", [0.012, 0.07])
@pytest.mark.parametrize(("travel", "expected"), [(0.0, "close"), (0.04, None), (0.15, "open")])
def test_open_and_close_follow_the_panel_whatever_the_handle(target, standoff, travel, expected):
    cabinet = block(0.8, 0.0, (0.25, 0.3, 0.16), query="cabinet")
    drawer = replace(basket(0.772 - travel, 0.0, size=(0.2, 0.24, 0.1)), query="drawer", lift=0.02)
    handle = block(0.662 - travel - standoff, 0.0, (0.02, 0.08, 0.02), 0.06, query="handle")
    for subtask_type in ("open", "close"):
        subtask = {"type": subtask_type, "roles": {"target": target, "reference": "cabinet"}}
        monitor = Monitor(plan({target: target, "cabinet": "cabinet"}, subtask))
        verdict = run_scene(monitor, SceneRenderer(T_base_cam=camera_pose(0.7)), cabinet, drawer, handle, frame_count=3)
        assert verdict.readings[0].value == pytest.approx(travel, abs=0.012)
        assert (verdict.status == "done") is (subtask_type == expected)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, [3]), ({"count": "any"}, [1, 2, 3]), ({"count": 2}, [2, 3]), ({"negate": True}, [0])],
)
def test_counts_over_a_role_with_several_objects(fields, expected):
    goal = {"kind": "contained", "args": ["target", "destination"], **fields}
    subtask = {"type": "place", "roles": {"target": ["a", "b", "c"], "destination": "basket"}, "goals": [goal]}
    done_counts = []
    for count in range(4):
        monitor = Monitor(plan({"a": "ball", "b": "ball", "c": "ball", "basket": "basket"}, subtask))
        balls = [ball(0.53, -0.2 + 0.08 * i, 0.006) if i < count else ball(0.4 + 0.1 * i, 0.2) for i in range(3)]
        verdict = run_scene(monitor, SceneRenderer(), basket(0.5, -0.12, size=(0.2, 0.28, 0.05)), *balls, frame_count=3)
        done_counts += [count] * (verdict.status == "done")
    assert done_counts == expected
    assert monitor.tokens()["role_ids"].tolist() == [1, 1, 1, 2, 0, 0, 0, 0]


def test_an_unseen_object_neither_satisfies_a_negation_nor_blocks_any():
    objects, roles = {"a": "ball", "b": "block", "basket": "basket"}, {"target": ["a", "b"]}
    goal, bodies = {"kind": "contained", "args": ["target", "basket"]}, (basket(), ball(0.52, -0.1, 0.006))
    assert (
        run_scene(make_monitor(objects, goal | {"count": "any"}, roles=roles), SceneRenderer(), *bodies).status
        == "done"
    )
    negated = make_monitor(objects, goal | {"negate": True}, roles=roles)
    assert run_scene(negated, SceneRenderer(), basket(), ball(0.5, 0.2)).status == "uncertain"


def test_an_item_held_inside_is_not_yet_out_of_the_container():
    goal, item = {"kind": "contained", "args": ["ball", "basket"], "negate": True}, ball(0.52, -0.1, 0.006)
    monitor = make_monitor({"ball": "ball", "basket": "basket"}, goal)
    assert run_scene(monitor, SceneRenderer(), basket(), item, hands=hand(item, True)).readings[0].holds is False


@pytest.mark.parametrize("frame_rate", [5, 30])
@pytest.mark.parametrize(("depth", "expected"), [(0.0, False), (0.02, True)])
def test_a_press_counts_after_the_button_has_sprung_back(frame_rate, depth, expected):
    monitor = Monitor(plan({"button": "button"}, {"type": "press", "roles": {"target": "button"}}))
    renderer, button = SceneRenderer(dt=1 / frame_rate), Body("button", "can", 0.5, 0.0, (0.06, 0.06, 0.04))
    for lift in (0.0, -depth, 0.0):
        verdict = run_scene(monitor, renderer, button.at(lift=lift), frame_count=math.ceil(0.5 * frame_rate))
    assert (verdict.status == "done") is expected


TASK = """task_id: t
objects:
  a: {query: ball}
  b: {query: ball}
  zone: {region: {min: [0, 0, 0], max: [1, 1, 1]}, parent: a}
subtasks:
  - name: s
    type: place
    roles: {target: [a, b], destination: zone}
    goals: [{kind: contained, args: [target, destination], count: 2, negate: true, once: true}]
"""


def test_the_new_keys_survive_a_saved_run(tmp_path):
    (path := tmp_path / "task.yaml").write_text(TASK)
    original = load_plan(path)
    path.write_text(plan_text(original))
    assert load_plan(path) == original


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max: [1, 1, 1]", "max: [1, -1, 1]", "objects.zone.region.max: expected no coordinate below"),
        ("parent: a", "parent: zone", "objects.zone.parent: unknown object with a query 'zone'"),
        ("parent: a", "query: mat", "a region takes no query"),
        ("b: {query: ball}", "b: {query: ball, parent: a}", "only a region takes a parent"),
        ("[target, destination]", "[destination, target]", "'zone' is a region, which contained does not take"),
        ("count: 2", "count: 3", "count is 3, but the first argument names only 2"),
        ("count: 2", "count: some", "expected all, any or a positive integer"),
        ("[a, b]", "[a, a]", "roles.target: expected different objects"),
        ("[a, b]", "[a, b, c, d, e, f, g, h]", "expected at most 8 objects in all, got 9"),
    ],
)
def test_invalid_goals_name_their_cause(tmp_path, old, new, message):
    (path := tmp_path / "task.yaml").write_text(TASK.replace(old, new))
    with pytest.raises(PotvlaError, match=re.escape(message)):
        load_plan(path)


def test_an_occluder_and_a_second_camera_are_no_rotation():
    monitor = make_monitor({"knob": "knob"}, {"kind": "rotation", "args": ["knob"]})
    renderers = {"front": SceneRenderer(), "rear": SceneRenderer(T_base_cam=camera_pose(2.0, x=0.75), seed=1)}
    for occluders in [[]] * 3 + [[Body(None, "block", 0.42, y, (0.02, 0.1, 0.13))] for y in np.linspace(0.1, 0.035, 6)]:
        for camera_id, renderer in renderers.items():
            frame = renderer.render_frame(*KNOB, *occluders, hands=AWAY)
            mask = sum(detection.mask for detection in frame.detections) > 0
            verdict = monitor.update(replace(frame, detections=[Detection("knob", mask, 0.9)], camera_id=camera_id))
            assert verdict.readings[0].value < 0.2


def test_a_view_from_nearer_than_the_minimum_depth_is_no_measurement():
    """The part that is in range would otherwise pass for the whole object."""
    monitor = make_monitor({"block": "block"}, {"kind": "displacement", "args": ["block"]})
    renderer, body = SceneRenderer(), block(0.5, 0.0, (0.06, 0.2, 0.06))
    run_scene(monitor, renderer, body)
    frame = renderer.render_frame(body, hands=AWAY)
    is_near = frame.detections[0].mask & (np.arange(frame.camera.width) > frame.camera.cx - 10)
    depth = np.where(is_near, 0.05 / frame.camera.depth_scale, frame.depth).astype(frame.depth.dtype)
    state = monitor.update(replace(frame, depth=depth)).objects["block"]
    assert state.detection is None and state.box.centre == pytest.approx(body.centre, abs=0.005)
