"""Identity, and what is not seen."""

import subprocess
import sys
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scene_renderer import (
    AWAY,
    TABLE,
    SceneRenderer,
    ball,
    ball_to_basket,
    basket,
    block,
    hand,
    make_occluder,
    make_planar_frame,
    make_tracking_monitor,
    pick,
    plan,
)

from potvla import Detection, Hand, Monitor, PotvlaError
from potvla.memory.association import solve_assignment
from potvla.memory.track import Event

LEFT, RIGHT = ball(0.5, 0.1), ball(0.5, -0.1)


def run_frames(monitor, renderer, *bodies, frames=1, **options):
    return [monitor.update(renderer.render_frame(*bodies, **options)) for _ in range(frames)][-1]


def is_at(state, body, base=None):
    centre = body.centre if base is None else np.linalg.solve(base, [*body.centre, 1])[:3]
    return np.linalg.norm(state.box.centre - centre) < 0.012


def test_an_object_has_no_position_until_it_is_seen():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(it="ball")
    assert run_frames(monitor, renderer).objects["it"].box is None
    state = run_frames(monitor, renderer, LEFT).objects["it"]
    assert state.visible and state.detection == 0 and is_at(state, LEFT)


@pytest.mark.parametrize("gap", [0.2, 0.06])
def test_twins_keep_their_names_through_shuffles_misses_and_walking(gap):
    renderer, monitor = SceneRenderer(), make_tracking_monitor(a="ball", b="ball")
    twins = {"a": ball(0.5, gap / 2, size=0.05), "b": ball(0.5, -gap / 2, size=0.05)}
    for step in range(25):
        angle = 0.25 * step  # Round the table, facing them.
        base = make_planar_frame(0.5 - 0.5 * np.cos(angle), -0.5 * np.sin(angle), yaw=angle)
        shot = renderer.render_frame(*twins.values(), base=base)
        shot = replace(shot, detections=shot.detections[: 1 if step % 3 == 2 else 2])
        for name, state in monitor.update(shot).objects.items():
            assert is_at(state, twins[name], base)
            assert state.detection is None or renderer.shown[state.detection] is twins[name]


@given(st.dictionaries(st.tuples(st.sampled_from("abc"), st.sampled_from("xyz")), st.floats(0, 1)))
def test_assignment_matches_exhaustive_search(costs):
    pairs = solve_assignment(costs)
    ways = [[costs[pair] for pair in zip("abc", order, strict=True) if pair in costs] for order in permutations("xyz")]
    best = min(ways, key=lambda way: (-len(way), sum(way)))
    assert len(set(pairs.values())) == len(pairs) == len(best)
    assert sum(costs[pair] for pair in pairs.items()) == pytest.approx(sum(best))


def test_the_monitor_starts_without_scipy():
    code = "import sys, potvla.monitor; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_hidden_object_keeps_its_name_when_a_distractor_turns_up():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(it="ball")
    seen = run_frames(monitor, renderer, LEFT, frames=3).objects["it"]
    hidden = run_frames(monitor, renderer, LEFT, make_occluder(LEFT), RIGHT, frames=15).objects["it"]
    assert not hidden.visible and not hidden.gone and is_at(hidden, LEFT)
    assert hidden.sigma > 1.5 * seen.sigma and 0 < hidden.confidence < seen.confidence
    assert is_at(run_frames(monitor, renderer, LEFT, RIGHT).objects["it"], LEFT)


def test_a_removed_object_is_gone_and_its_twin_does_not_take_its_name():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(it="ball")
    run_frames(monitor, renderer, LEFT, RIGHT, frames=3)
    state = run_frames(monitor, renderer, RIGHT, frames=60).objects["it"]
    assert state.gone and not state.visible and state.confidence == 0


def test_a_moved_object_is_found_again_in_the_same_frame():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(a="ball", b="ball")
    run_frames(monitor, renderer, LEFT, RIGHT, frames=3)
    moved = LEFT.at(0.65, -0.25)
    objects = run_frames(monitor, renderer, moved, RIGHT).objects
    assert is_at(objects["a"], moved) and Event.DISPLACED in objects["a"].events and is_at(objects["b"], RIGHT)


def test_an_object_out_of_view_moves_with_the_odometry():
    renderer, monitor, turned = SceneRenderer(), make_tracking_monitor(it="ball"), make_planar_frame(-0.3, 0.2, yaw=2.0)
    seen = run_frames(monitor, renderer, LEFT, frames=2).objects["it"]
    state = run_frames(monitor, renderer, LEFT, base=turned).objects["it"]
    assert not state.visible and not state.gone and is_at(state, LEFT, turned) and state.sigma > 2 * seen.sigma


def test_without_odometry_an_unseen_record_is_trusted_only_until_the_base_moves():
    renderer, monitor, turned = SceneRenderer(), make_tracking_monitor(it="ball"), make_planar_frame(yaw=1.2)
    run_frames(monitor, renderer, LEFT, odometry=False, frames=2)
    assert not run_frames(monitor, renderer, LEFT, make_occluder(LEFT), odometry=False).objects["it"].gone
    state = run_frames(monitor, renderer, LEFT, base=turned, odometry=False).objects["it"]
    assert state.gone and state.confidence == 0
    back = make_planar_frame(yaw=0.4)
    assert is_at(run_frames(monitor, renderer, LEFT, base=back, odometry=False).objects["it"], LEFT, back)


def test_a_held_object_moves_with_the_hand_unseen_and_keeps_its_name_beside_its_twin():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(a="ball", b="ball")
    run_frames(monitor, renderer, LEFT, RIGHT, hands=AWAY, frames=2)
    run_frames(monitor, renderer, LEFT, RIGHT, hands=hand(LEFT, True))
    for y in (0.05, -0.05, -0.1, -0.2):
        carried = LEFT.at(y=y, lift=0.09)
        state = run_frames(monitor, renderer, replace(carried, query=None), RIGHT, hands=hand(carried, True)).objects[
            "a"
        ]
        assert state.held_by == ("right",) and is_at(state, carried)
    objects = run_frames(monitor, renderer, LEFT.at(y=-0.2), RIGHT, hands=AWAY).objects
    assert is_at(objects["a"], LEFT.at(y=-0.2)) and is_at(objects["b"], RIGHT)


def test_an_object_that_stays_behind_is_not_in_the_hand():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(it="ball")
    run_frames(monitor, renderer, LEFT, hands=hand(LEFT, True), frames=2)
    for lift in (0.04, 0.08, 0.12, 0.2):
        state = run_frames(monitor, renderer, LEFT, hands=hand(LEFT.at(lift=lift), True)).objects["it"]
    assert not state.held_by and is_at(state, LEFT)


def test_a_hand_in_the_basket_holds_the_ball_not_the_basket():
    inside = ball(0.5, -0.1, 0.006)
    objects = run_frames(
        make_tracking_monitor(ball="ball", basket="basket"), SceneRenderer(), inside, basket(), hands=hand(inside, True)
    ).objects
    assert objects["ball"].held_by and not objects["basket"].held_by


@pytest.mark.parametrize("first", ["left", "right"])
@pytest.mark.parametrize(("point", "holder"), [((0.5, -0.195, 0.06), "basket"), ((0.5, -0.165, 0.04), "ball")])
def test_a_hand_on_a_carried_baskets_rim_holds_the_basket_and_one_around_the_ball_beside_it_the_ball(
    first, point, holder
):
    renderer, monitor, inside = (
        SceneRenderer(),
        make_tracking_monitor(ball="ball", basket="basket"),
        ball(0.5, -0.155, 0.006),
    )
    poses = {
        "left": make_planar_frame(0.5, -0.005, TABLE + 0.06),
        "right": make_planar_frame(*point[:2], TABLE + point[2]),
    }
    for closed in ((), (first,), poses):
        hands = {side: Hand(pose, side in closed) for side, pose in poses.items()}
        objects = run_frames(monitor, renderer, inside, basket(), hands=hands).objects
    assert [name for name, state in objects.items() if "right" in state.held_by] == [holder]
    assert "left" in objects["basket"].held_by and Event.RELEASED not in objects["ball"].events


def test_twins_that_both_move_unseen_are_a_tie_until_the_user_says():
    renderer, monitor = SceneRenderer(), Monitor(plan({"a": "ball", "b": "ball"}, pick("a")))
    run_frames(monitor, renderer, LEFT, RIGHT, hands=AWAY, frames=3)
    near, far = ball(0.38, 0.0), ball(0.62, 0.0)
    verdict = run_frames(monitor, renderer, near, far, hands=AWAY, frames=3)
    assert (verdict.status, verdict.reason) == ("uncertain", "ambiguous_identity")
    monitor.bind("a", renderer.shown.index(far))
    verdict = run_frames(monitor, renderer, near, far, hands=AWAY, frames=2)
    assert verdict.status == "in_progress" and is_at(verdict.objects["a"], far)


def test_binding_swaps_twins_and_forgetting_frees_a_name():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(a="ball", b="ball")
    run_frames(monitor, renderer, LEFT, RIGHT)
    monitor.bind("a", renderer.shown.index(RIGHT))
    objects = run_frames(monitor, renderer, LEFT, RIGHT).objects
    assert is_at(objects["a"], RIGHT) and is_at(objects["b"], LEFT)
    monitor.forget("b")
    assert run_frames(monitor, renderer, LEFT, make_occluder(LEFT), RIGHT).objects["b"].box is None
    with pytest.raises(PotvlaError, match="unknown object 'c'"):
        monitor.forget("c")
    with pytest.raises(PotvlaError, match="has 1 detections"):
        monitor.bind("a", 5)


def test_a_point_in_the_task_file_picks_the_twin_even_if_its_first_mask_is_missed():
    renderer = SceneRenderer()
    shot = renderer.render_frame(LEFT, RIGHT)
    rows, columns = shot.detections[renderer.shown.index(RIGHT)].mask.nonzero()
    monitor = make_tracking_monitor(it={"query": "ball", "point": [columns.mean(), rows.mean()]})
    assert (
        monitor.update(replace(shot, detections=[shot.detections[renderer.shown.index(LEFT)]])).objects["it"].box
        is None
    )
    assert is_at(run_frames(monitor, renderer, LEFT, RIGHT).objects["it"], RIGHT)


@pytest.mark.parametrize("seen_before", [False, True])
def test_a_confident_mask_on_the_bare_table_is_rejected(seen_before):
    renderer, monitor = SceneRenderer(), make_tracking_monitor(it="ball")
    mask = SceneRenderer().render_frame(LEFT).detections[0].mask
    if seen_before:
        run_frames(monitor, renderer, LEFT, frames=3)
    for _ in range(4):
        state = monitor.update(replace(renderer.render_frame(), detections=[Detection("ball", mask, 0.99)])).objects[
            "it"
        ]
        assert not state.visible and state.detection is None


def test_a_flat_object_is_seen_when_the_task_file_says_that_it_is_flat():
    sheet = block(0.5, 0.0, (0.15, 0.1, 0.0005), query="sheet")
    assert is_at(
        run_frames(make_tracking_monitor(it={"query": "sheet", "flat": True}), SceneRenderer(), sheet).objects["it"],
        sheet,
    )


def test_a_mask_on_something_of_another_size_does_not_take_a_lost_name():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(it="ball")
    run_frames(monitor, renderer, LEFT, frames=3)
    assert (
        not run_frames(monitor, renderer, block(0.5, 0.1, (0.15, 0.15, 0.15), query="ball"), frames=3)
        .objects["it"]
        .visible
    )


def test_a_name_taken_by_an_false_positive_mask_goes_to_the_real_object():
    renderer, monitor, clutter = (
        SceneRenderer(),
        make_tracking_monitor(it="ball"),
        block(0.5, -0.15, (0.06, 0.06, 0.06), query=None),
    )
    run_frames(monitor, renderer, replace(clutter, query="ball"), replace(LEFT, query=None))
    assert is_at(run_frames(monitor, renderer, clutter, LEFT, frames=3).objects["it"], LEFT)


def test_a_half_hidden_object_keeps_its_centre_and_size():
    renderer, monitor, body = SceneRenderer(), make_tracking_monitor(it="block"), block(0.5, 0.0, (0.08, 0.2, 0.06))
    run_frames(monitor, renderer, body, frames=2)
    state = run_frames(monitor, renderer, body, make_occluder(body.at(y=0.07)), frames=10).objects["it"]
    assert state.visible and is_at(state, body) and max(state.box.extent) == pytest.approx(0.2, abs=0.012)


def test_many_passing_distractors_leaves_the_memory_bounded():
    renderer, monitor, rng = SceneRenderer(), make_tracking_monitor(it="ball"), np.random.default_rng(0)
    for _ in range(80):
        state = run_frames(
            monitor, renderer, ball(0.38, 0.0), ball(rng.uniform(0.5, 0.8), rng.uniform(-0.3, 0.3))
        ).objects["it"]
    assert state.box is not None and len(monitor.setback(monitor.update(renderer.render_frame())).spares) <= 16


def test_records_follow_the_odometry_while_the_camera_is_frozen():
    monitor, shot, moved = (
        make_tracking_monitor(it="ball"),
        SceneRenderer().render_frame(LEFT),
        make_planar_frame(-0.2, 0.1, yaw=0.3),
    )
    monitor.update(shot)
    state = monitor.update(replace(shot, t=1.0, T_world_base=moved)).objects["it"]
    assert not state.visible and is_at(state, LEFT, moved)


def test_an_false_positive_mask_on_a_large_object_does_not_absorb_the_real_object_later():
    renderer, monitor, inside = SceneRenderer(), make_tracking_monitor(it="ball"), ball(0.52, -0.1, 0.006)
    run_frames(monitor, renderer, LEFT.at(y=0.2), replace(basket(), query=None), frames=2)
    run_frames(monitor, renderer, LEFT.at(y=0.2), replace(basket(), query="ball"))
    assert is_at(run_frames(monitor, renderer, inside, replace(basket(), query=None), frames=2).objects["it"], inside)


@pytest.mark.parametrize(("query", "rows"), [("ball", slice(None)), ("ball", slice(0, 88)), ("apple", slice(None))])
def test_two_masks_on_one_object_do_not_make_two_objects(query, rows):
    renderer, monitor = SceneRenderer(), make_tracking_monitor(a="ball", b=query)
    for _ in range(3):
        shot = renderer.render_frame(LEFT)
        again = np.zeros_like(shot.detections[0].mask)
        again[rows] = shot.detections[0].mask[rows]
        objects = monitor.update(replace(shot, detections=[Detection(query, again, 0.8), *shot.detections])).objects
        assert again.sum() > 100 and is_at(objects["a"], LEFT) and objects["b"].box is None


def test_a_distractor_that_one_mask_invented_does_not_keep_the_object_from_being_found_there():
    renderer, monitor, clutter = (
        SceneRenderer(),
        make_tracking_monitor(it="ball"),
        block(0.5, -0.1, (0.06, 0.06, 0.06), query=None),
    )
    run_frames(monitor, renderer, LEFT, clutter, frames=2)
    run_frames(monitor, renderer, LEFT, replace(clutter, query="ball"))
    run_frames(monitor, renderer, LEFT, clutter, segmented=False, frames=10)
    assert is_at(run_frames(monitor, renderer, RIGHT, frames=2).objects["it"], RIGHT)


def test_a_thin_spill_does_not_slide_an_object_that_the_image_cuts_off_but_a_true_slide_shows():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(it="cabinet")
    cabinet = block(0.6, 0.0, (0.24, 0.26, 0.1), query="cabinet")
    wall, back = block(0.445, 0.0, (0.07, 0.005, 0.09), query="wall"), make_planar_frame(x=-0.5)

    def get_near_face(verdict):
        return verdict.objects["it"].box.get_corners()[:, 0].min() - 0.5

    for x in np.linspace(-0.28, -0.5, 9):
        run_frames(monitor, renderer, cabinet, base=make_planar_frame(x=x))
    for _ in range(3):
        shot = renderer.render_frame(cabinet, wall, base=back)
        masks = {found.query: found.mask for found in shot.detections}
        spilled = masks["cabinet"] | masks["wall"]
        verdict = monitor.update(replace(shot, detections=[Detection("cabinet", spilled)]))
    assert masks["cabinet"][0].any() and get_near_face(verdict) == pytest.approx(0.48, abs=0.008)
    assert get_near_face(run_frames(monitor, renderer, cabinet.at(x=0.55), base=back, frames=4)) == pytest.approx(
        0.43, abs=0.012
    )


def test_a_hand_takes_the_object_itself_and_not_a_mask_that_was_once_invented_on_it():
    renderer, monitor = SceneRenderer(), make_tracking_monitor(it="box", other="desk")
    box = block(0.5, 0.0, (0.06, 0.06, 0.18), query="box")
    shot = renderer.render_frame(box)
    patch = shot.detections[0].mask.copy()
    patch[patch.any(axis=1).nonzero()[0][0] + 22 :] = False
    monitor.update(shot)
    monitor.update(replace(renderer.render_frame(box), detections=[*shot.detections, Detection("desk", patch)]))
    phantom = run_frames(monitor, renderer, box, frames=4).objects["other"].box
    held = run_frames(monitor, renderer, box, hands=hand(phantom.centre, True)).objects
    assert held["it"].held_by == ("right",) and not held["other"].held_by


def test_a_box_that_one_bad_mask_has_stretched_shrinks_back_to_what_depth_shows():
    renderer, monitor, back = SceneRenderer(), make_tracking_monitor(it="cabinet"), make_planar_frame(x=-0.35)
    cabinet, drawer = block(0.6, 0.0, (0.24, 0.26, 0.1), query="cabinet"), block(0.45, 0.0, (0.06, 0.24, 0.06))
    shot = renderer.render_frame(cabinet, drawer, base=back)
    both = Detection("cabinet", shot.detections[0].mask | shot.detections[1].mask)
    verdicts = (
        monitor.update(replace(shot, detections=[both])),
        run_frames(monitor, renderer, cabinet, drawer, base=back, frames=3),
    )
    faces = [verdict.objects["it"].box.get_corners()[:, 0].min() - 0.35 for verdict in verdicts]
    assert faces == pytest.approx([0.42, 0.48], abs=0.01)


def lower_scores(renderer, *bodies, found, **options):
    """A shot whose first body only resembles a ball: it gets a middling mask if it is ``found``, and else none."""
    shot = renderer.render_frame(*bodies, **options)
    masks = [
        replace(mask, score=0.6) if body is bodies[0] else mask
        for mask, body in zip(shot.detections, renderer.shown, strict=True)
        if found or body is not bodies[0]
    ]
    return replace(shot, detections=masks)


@pytest.mark.parametrize("true_ball", [(), (ball(0.68, 0.25),)])
def test_a_distractor_that_was_put_in_the_basket_is_not_done(true_ball):
    renderer, monitor, inside, lifted = SceneRenderer(), ball_to_basket(), ball(0.5, -0.1, 0.006), LEFT.at(lift=0.1)
    for body, found in ((LEFT, True), (LEFT, True), (lifted, True), (lifted, False)):
        verdict = monitor.update(lower_scores(renderer, body, basket(), found=found, hands=hand(body, True)))
    assert verdict.objects["ball"].held_by
    monitor.update(lower_scores(renderer, inside, basket(), found=False, hands=hand(inside, True)))
    for found in (1, 0, 0, 0, 1, 1, 1, 0, 0, 0):
        verdict = monitor.update(lower_scores(renderer, inside, basket(), *true_ball, found=found, hands=AWAY))
        assert verdict.status != "done"
    assert is_at(verdict.objects["ball"], *true_ball or [inside])


def test_an_object_whose_first_masks_were_missed_is_done_once_they_stay():
    renderer, monitor, inside = SceneRenderer(), ball_to_basket(), ball(0.5, -0.1, 0.006)
    found = (1, 0, 1, 0, *[1] * 8)
    verdicts = [monitor.update(lower_scores(renderer, inside, basket(), found=each, hands=AWAY)) for each in found]
    assert verdicts[6].reason == "ambiguous_identity" and verdicts[-1].status == "done"
