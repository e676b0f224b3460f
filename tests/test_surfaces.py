"""Containment, support and uprightness follow observed surfaces, not bounding boxes."""

import math
from dataclasses import replace

import pytest
from scene_renderer import AWAY, Body, SceneRenderer, ball, basket, block, camera_pose, plan

from potvla import Detection, Monitor

BOWL = Body("bowl", "flared", 0.55, 0.0, (0.26, 0.26, 0.09))
CASE, TRAY = block(0.5, 0.0, (0.2, 0.2, 0.07), query="case"), basket(0.5, 0.0, size=(0.26, 0.26, 0.03))
CUP = Body("cup", "bowl", 0.55, 0.0, (0.11, 0.11, 0.12))


def is_ever_done(kind, *bodies, pitch=0.85):
    """Whether the predicate over ``bodies`` is confirmed within 1.2 s, with every object visible."""
    names = [body.query for body in bodies]
    subtask = {"type": "check", "roles": {"target": names[0]}, "goals": [{"kind": kind, "args": names}]}
    monitor = Monitor(plan({name: name for name in names}, subtask))
    renderer = SceneRenderer(T_base_cam=camera_pose(pitch, x=0.52 - 0.55 / math.tan(pitch)))
    verdicts = [monitor.update(renderer.render_frame(*bodies, hands=AWAY)) for _ in range(6)]
    assert all(state.visible for state in verdicts[-1].objects.values())
    return any(verdict.status == "done" for verdict in verdicts)


@pytest.mark.parametrize(
    ("item", "container", "expected"),
    [
        pytest.param(ball(0.55, 0.0, 0.004), BOWL, True, id="in a flared bowl"),
        pytest.param(ball(0.52, 0.115, size=0.04), BOWL, False, id="under its overhang"),
        pytest.param(ball(0.5, 0.0, 0.07), CASE, False, id="on a closed case"),
        pytest.param(ball(0.5, 0.05, 0.006), TRAY, True, id="in a shallow tray"),
        pytest.param(block(0.55, 0.0, (0.02, 0.2, 0.02), 0.12), CUP, False, id="across a rim"),
        pytest.param(ball(0.55, 0.0, 0.12, size=0.05), replace(CUP, roll=math.pi), False, id="on an inverted cup"),
        pytest.param(
            ball(0.51, 0.0, 0.004, size=0.04),
            replace(CUP, lift=-0.005, roll=math.pi / 2, yaw=-math.pi / 2),
            False,
            id="in a cup on its side",
        ),
    ],
)
def test_containment(item, container, expected):
    assert is_ever_done("contained", item, container) is expected


@pytest.mark.parametrize("pitch", [0.6, 1.0, math.pi / 2])
@pytest.mark.parametrize(
    ("item", "support", "expected"),
    [
        pytest.param(block(0.52, 0.03, (0.05,) * 3, 0.006), TRAY, True, id="on a rimmed tray's floor"),
        pytest.param(block(0.5, 0.0, (0.08, 0.05, 0.012), 0.07), CASE, True, id="a thin item on a case"),
        pytest.param(block(0.5, 0.135, (0.05, 0.05, 0.1)), CASE, False, id="a taller item beside it"),
    ],
)
def test_support_from_any_elevation(item, support, expected, pitch):
    assert is_ever_done("supported", item, support, pitch=pitch) is expected


@pytest.mark.parametrize(("degrees", "expected"), [(0, True), (25, False), (40, False), (90, False)])
def test_a_leaning_item_is_not_upright(degrees, expected):
    angle = math.radians(degrees)
    lift = (0.16 * math.cos(angle) + 0.05 * math.sin(angle) - 0.16) / 2
    assert is_ever_done("upright", replace(block(0.5, 0.0, (0.05, 0.05, 0.16), lift), roll=angle)) is expected


@pytest.mark.parametrize(("lift", "expected"), [(0.015, False), (0.5, True)])
def test_an_item_at_the_foot_of_furniture_is_not_on_it(lift, expected):
    """One mask covers a desk's top and two panels, so its box includes the floor between them."""
    top = block(0.85, 0.0, (0.3, 0.5, 0.02), lift=0.48, query="desk")
    parts = top, block(0.99, 0.0, (0.02, 0.5, 0.48), query="desk"), block(0.6, 0.24, (0.3, 0.02, 0.5), query="desk")
    item = block(0.85 if expected else 0.55, 0.0, (0.06,) * 3, lift)
    subtask = {"type": "place", "roles": {"target": "block", "support": "desk"}, "preconditions": []}
    monitor, renderer = (
        Monitor(plan({"block": "block", "desk": "desk"}, subtask)),
        SceneRenderer(T_base_cam=camera_pose(0.6, -0.2, 1.7)),
    )
    for _ in range(6):
        frame = renderer.render_frame(item, *parts, hands=AWAY)
        desk_mask = sum(detection.mask for detection in frame.detections if detection.query == "desk") > 0
        detections = [detection for detection in frame.detections if detection.query != "desk"]
        verdict = monitor.update(replace(frame, detections=[*detections, Detection("desk", desk_mask, 0.9)]))
    assert verdict.objects["block"].visible and (verdict.status == "done") is expected
