import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scene_renderer import SceneRenderer, ball, ball_to_basket, basket, hand, make_occluder, make_planar_frame

from potvla import Hand
from potvla.geometry import Box
from potvla.memory.snapshot import ObjectState, Snapshot
from potvla.plan.vocabulary import Role
from potvla.tokens import COLUMNS, tokenize

points = st.tuples(*[st.floats(-2, 2)] * 3).map(np.array)
boxes = st.builds(Box, points, st.tuples(*[st.floats(0, 1)] * 3).map(np.array), st.floats(-7, 7))


def get_field(payload, slot, name):
    return payload["x_t_obj"][slot, COLUMNS[name]]


def test_tokens_say_where_objects_are():
    body, goal, monitor = ball(0.5, 0.18), basket(), ball_to_basket()
    monitor.update(SceneRenderer().render_frame(body, goal, hands=hand((0.3, 0.0, 1.0), False)))
    payload = monitor.tokens()
    assert payload["role_ids"].tolist() == [1, 2, 0, 0, 0, 0, 0, 0] and payload["metadata"]["objects"] == [
        "ball",
        "basket",
    ]
    expected = {
        "visibility": 1,
        "confidence": 0.9,
        "centroid": body.centre,
        "extent": body.size,
        "right_hand_offset": body.centre - (0.3, 0.0, 1.0),
        "goal_displacement": goal.centre - body.centre,
        "support_height": -0.07,
        "alignment": 0.28,
        "containment": 0,
        "held": 0,
    }
    for name, value in expected.items():
        assert get_field(payload, 0, name) == pytest.approx(value, abs=0.008), name


def test_a_hidden_object_keeps_its_slot_and_is_marked():
    body, renderer, monitor = ball(0.5, 0.18), SceneRenderer(), ball_to_basket()
    monitor.update(renderer.render_frame(body, basket()))
    monitor.update(renderer.render_frame(body, basket(), make_occluder(body)))
    payload = monitor.tokens()
    assert (
        payload["token_mask"][0]
        and get_field(payload, 0, "visibility") == 0
        and get_field(payload, 0, "age") == pytest.approx(0.2)
    )
    assert get_field(payload, 0, "centroid") == pytest.approx(body.centre, abs=0.008)


def test_before_any_frame_the_roles_have_empty_slots():
    payload = ball_to_basket().tokens()
    assert payload["token_mask"].sum() == 2 and not payload["x_t_obj"].any()


@given(st.dictionaries(st.sampled_from(Role), st.none() | boxes, min_size=1), points)
def test_any_memory_gives_finite_tokens_with_blank_padding(roles, point):
    states = {role.value: ObjectState(role.value, box) for role, box in roles.items()}
    payload = tokenize(
        Snapshot(0.0, states, {"left": Hand(make_planar_frame(*point), False)}), {role: [role.value] for role in roles}
    )
    features, mask = payload["x_t_obj"], payload["token_mask"]
    assert features.shape == (8, 33) and features.dtype == np.float32 and np.isfinite(features).all()
    assert mask.sum() == len(roles) and not features[~mask].any() and (mask == (payload["role_ids"] > 0)).all()


@given(boxes, st.integers(-3, 3))
def test_the_same_box_described_another_way_gives_the_same_token(box, quarters):
    other = Box(box.centre, box.extent[[1, 0, 2]] if quarters % 2 else box.extent, box.yaw + quarters * np.pi / 2)
    first, second = (
        tokenize(Snapshot(0.0, {"it": ObjectState("it", b)}, {}), {Role.TARGET: ["it"]}) for b in (box, other)
    )
    assert first["x_t_obj"] == pytest.approx(second["x_t_obj"], abs=1e-5)
