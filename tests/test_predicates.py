from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from scene_renderer import (
    AWAY,
    Body,
    SceneRenderer,
    ball,
    basket,
    block,
    evaluate_predicate,
    hand,
    make_planar_frame,
    plan,
)

import potvla
from potvla import Hand
from potvla.plan.vocabulary import KINDS
from potvla.predicates import registry


@pytest.mark.parametrize("yaw", np.linspace(0, np.pi, 7))
def test_containment_is_judged_in_the_containers_own_frame(yaw):
    tray = basket(0.52, 0.0, yaw, (0.3, 0.11, 0.04))
    along, across = np.array([np.cos(yaw), np.sin(yaw)]), np.array([-np.sin(yaw), np.cos(yaw)])
    assert evaluate_predicate("contained", ball(*(0.52, 0) + 0.105 * along, 0.006), tray).holds is True
    assert evaluate_predicate("contained", ball(*(0.52, 0) + 0.095 * across), tray).holds is False


def test_the_corner_of_a_round_containers_box_is_outside():
    bowl = Body("bowl", "bowl", 0.55, 0.0, (0.3, 0.3, 0.04))
    for angle in np.linspace(0, 2 * np.pi, 12, endpoint=False):
        assert (
            evaluate_predicate(
                "contained", ball(0.55 + 0.172 * np.cos(angle), 0.172 * np.sin(angle), size=0.04), bowl
            ).holds
            is not True
        )
    assert evaluate_predicate("contained", ball(0.6, 0.08, 0.004, size=0.04), bowl).holds is True


@pytest.mark.parametrize(
    "item",
    [ball(0.5, -0.1, 0.15), block(0.5, -0.1, (0.05, 0.3, 0.04), 0.07), ball(0.64, -0.1)],
    ids=["above", "across the rim", "behind"],
)
def test_near_misses_are_not_contained(item):
    assert evaluate_predicate("contained", item, basket()).holds is False


def test_a_tall_object_may_stick_out_of_its_container():
    assert evaluate_predicate("contained", block(0.5, -0.1, (0.05, 0.05, 0.2), 0.006), basket()).holds is True


def test_what_is_still_held_or_still_in_the_open_hand_is_not_contained():
    inside = ball(0.5, -0.1, 0.006)
    for holding in (True, False):
        reading = evaluate_predicate("contained", inside, basket(), hands=hand(inside, holding))
        assert (reading.holds, reading.reason) == (False, "object_not_released")
    assert evaluate_predicate("contained", inside, basket(), hands=AWAY).holds is True


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (block(0.5, 0.03, (0.06, 0.06, 0.06), 0.08), True),
        (block(0.5, 0.0, (0.2, 0.2, 0.03), 0.08, 0.5), True),
        (block(0.5, 0.0, (0.06, 0.06, 0.06), 0.12), False),
        (block(0.5, 0.11, (0.06, 0.06, 0.14)), False),
        (block(0.63, 0.0, (0.06, 0.06, 0.2)), False),
    ],
    ids=["on it", "wider than it", "above", "beside", "behind"],
)
def test_supported(item, expected):
    assert evaluate_predicate("supported", item, block(0.5, 0.0, (0.15, 0.15, 0.08), query="base")).holds is expected


def test_flat_objects_side_by_side_do_not_support_each_other():
    first, second = (block(0.5, y, (0.1, 0.1, 0.016), query=str(y)) for y in (-0.051, 0.051))
    assert evaluate_predicate("supported", first, second).holds is False


@pytest.mark.parametrize(("kind", "metres"), [("distance", 0.25), ("aligned", 0.2), ("near_partner", 0.204)])
def test_distances_are_metres_against_the_threshold(kind, metres):
    bodies = ball(0.5, 0.1), ball(0.5, -0.1, 0.15, query="other")
    assert evaluate_predicate(kind, *bodies).value == pytest.approx(metres, abs=0.012)
    assert [evaluate_predicate(kind, *bodies, op=op, value=0.15).holds for op in ("<", "<=", ">", ">=")] == [
        False,
        False,
        True,
        True,
    ]


def test_a_value_within_the_sensors_error_of_its_threshold_is_unknown():
    bodies = ball(0.5, 0.1), ball(0.5, -0.1, query="other")
    reading = evaluate_predicate("distance", *bodies, value=evaluate_predicate("distance", *bodies).value + 0.001)
    assert (reading.holds, reading.reason) == (None, "too_close_to_tell")


@pytest.mark.parametrize(
    ("holding", "expected"),
    [((False, True), [False, True, False, True]), ((True, True), [True] * 4), ((False, False), [False] * 4)],
)
def test_grasped_by_which_hand(holding, expected):
    body = block(0.5, 0.0, (0.08, 0.2, 0.08))
    hands = {
        side: Hand(make_planar_frame(0.5, y, 0.79), holds)
        for side, y, holds in zip(("left", "right"), (0.1, -0.1), holding, strict=True)
    }
    assert [
        evaluate_predicate("grasped", body, hands=hands, hand=which).holds for which in ("left", "right", "both", "any")
    ] == expected


def test_kinds_about_hands():
    body = ball(0.5, 0.0)
    close = hand(body.centre + (0, 0, 0.1), False)
    assert [evaluate_predicate("near_hand", body, hands=hands).holds for hands in (close, AWAY, None)] == [
        True,
        False,
        None,
    ]
    assert [evaluate_predicate("released", body, hands=hands).holds for hands in (hand(body, True), AWAY, None)] == [
        False,
        True,
        True,
    ]
    assert evaluate_predicate("released", body.at(lift=0.1)).holds is None
    assert evaluate_predicate("grasped", body).holds is None


def test_a_question_with_no_model_to_ask_is_unknown():
    assert evaluate_predicate("ask", ball(0.5, 0.0), question="Is it green?").holds is None


@pytest.mark.parametrize("kind", ["slender", "upright"])
def test_a_users_own_predicate(monkeypatch, kind):
    monkeypatch.setattr(registry, "_REPLACEABLE", set(registry._REPLACEABLE))
    with pytest.raises(ValueError, match="unknown kind"):
        plan({"a": "a"}, {"type": "check", "roles": {"target": "a"}, "goals": [{"kind": "slender", "args": ["a"]}]})
    with patch.dict(KINDS), patch.dict(registry.MEASURES):
        potvla.register_predicate(kind, lambda it: it.box.extent[2] / max(it.box.extent[:2]), arity=1, op=">", value=2)
        standing = block(0.5, 0.0, (0.05, 0.05, 0.15))
        assert evaluate_predicate(kind, standing).holds is True
        assert (
            evaluate_predicate(kind, replace(standing, size=(0.05, 0.05, 0.08)), renderer=SceneRenderer()).holds
            is False
        )
        for taken in ("contained", kind):
            with pytest.raises(potvla.PotvlaError, match="new name"):
                potvla.register_predicate(taken, len, arity=1, op=">", value=0)


@pytest.mark.parametrize("gap", [0.03, 0.16])
def test_the_gap_is_between_surfaces_not_centres(gap):
    reading = evaluate_predicate(
        "gap", block(0.5, -0.1, (0.08, 0.1, 0.06)), block(0.5, gap, (0.08, 0.1, 0.06), query="crate")
    )
    assert reading.value == pytest.approx(gap, abs=0.008) and reading.holds is (gap < 0.1)


def test_a_tall_object_on_its_side_is_not_upright():
    assert evaluate_predicate("upright", block(0.5, 0.0, (0.06, 0.06, 0.18))).holds is True
    assert evaluate_predicate("upright", block(0.5, 0.0, (0.06, 0.18, 0.06))).holds is False


@pytest.mark.parametrize("lift", [0.0, 0.05])
def test_what_stands_on_an_object_is_not_above_it(lift):
    plinth = block(0.5, 0.0, (0.25, 0.25, 0.04), query="plinth")
    assert evaluate_predicate("above", block(0.5, 0.0, (0.06, 0.06, 0.1), 0.04 + lift), plinth).holds is (lift > 0)
