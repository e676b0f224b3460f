"""Statuses and recoveries over time."""

from dataclasses import replace

import pytest
from scene_renderer import AWAY, SceneRenderer, ball, ball_to_basket, basket, hand, make_occluder, pick, place, plan

from potvla import Monitor

BASKET, OUTSIDE, INSIDE = basket(), ball(0.5, 0.18), ball(0.52, -0.13, 0.006)
OBJECTS = {"ball": "ball", "basket": "basket"}


class MonitorRun:
    """A monitor and a renderer, with the verdicts so far."""

    def __init__(self, monitor, **options):
        self.monitor, self.renderer, self.verdicts = monitor, SceneRenderer(**options), []

    def run_frames(self, *bodies, frames=1, **options):
        new = [self.monitor.update(self.renderer.render_frame(BASKET, *bodies, **options)) for _ in range(frames)]
        self.verdicts += new
        return new

    def lift(self, body, *others):
        for height in (0.0, 0.04, 0.08, 0.12):
            self.run_frames(body.at(lift=height), *others, hands=hand(body.at(lift=height), True))

    def deliver(self, body, to, *others):
        self.lift(body, *others)
        self.run_frames(to.at(lift=0.12), *others, hands=hand(to.at(lift=0.12), True))
        return self.run_frames(to, *others, hands=AWAY, frames=6)[-1]


def get_statuses(verdicts):
    return [verdict.status.value for verdict in verdicts]


@pytest.mark.parametrize("stable", [1, 3, 5])
def test_done_takes_exactly_the_stability_window(stable):
    goals = [{"kind": "contained", "args": ["target", "destination"], "stable": stable}]
    verdicts = MonitorRun(ball_to_basket(goals=goals)).run_frames(INSIDE, frames=6)
    assert get_statuses(verdicts) == ["in_progress"] * (stable - 1) + ["done"] * (7 - stable)


def test_the_whole_plan_is_done_only_at_its_end():
    session = MonitorRun(Monitor(plan(OBJECTS, pick(), place())))
    session.run_frames(OUTSIDE, hands=AWAY, frames=2)
    assert session.deliver(OUTSIDE, INSIDE).status == "done"
    assert [name for verdict in session.verdicts for name in verdict.completed] == ["step 0", "step 1"]
    assert "done" not in get_statuses(session.verdicts[:-3])


def test_closing_the_fingers_is_not_yet_a_pick():
    session = MonitorRun(Monitor(plan(OBJECTS, pick())))
    assert "done" not in get_statuses(session.run_frames(OUTSIDE, hands=hand(OUTSIDE, True), frames=5))
    session.lift(OUTSIDE)
    assert session.verdicts[-1].status == "done"


def test_without_hand_data_a_pick_needs_the_object_to_be_lifted():
    session = MonitorRun(Monitor(plan(OBJECTS, pick())))
    assert {verdict.reason for verdict in session.run_frames(OUTSIDE, frames=6)} == {"object_not_grasped"}
    assert session.run_frames(OUTSIDE.at(lift=0.1), frames=8)[-1].status == "done"
    assert session.run_frames(OUTSIDE, frames=3)[-1].reason == "object_not_grasped"


def test_a_dropped_ball_that_lands_in_the_basket_after_all_is_not_picked_up_again():
    session = MonitorRun(Monitor(plan(OBJECTS, pick(), place())), dt=1 / 30)
    session.lift(OUTSIDE)
    session.run_frames(INSIDE.at(lift=0.2), hands=hand(INSIDE.at(lift=0.2), True))
    falling = [session.run_frames(INSIDE.at(lift=lift), hands=AWAY)[0] for lift in (0.2, 0.19, 0.17, 0.14, 0.1, 0.05)]
    assert "retry" in [verdict.recovery for verdict in falling]
    assert session.run_frames(INSIDE, hands=AWAY, frames=15)[-1].status == "done"


@pytest.mark.parametrize("dt", [0.2, 1 / 30])
def test_a_ball_that_rolls_in_the_basket_is_not_done_until_it_rests(dt):
    session = MonitorRun(ball_to_basket(), dt=dt)
    session.run_frames(INSIDE.at(lift=0.2))
    rolling = [session.run_frames(INSIDE.at(y=-0.16 + 0.08 * dt * step))[0] for step in range(int(1.4 / dt))]
    assert "done" not in get_statuses(rolling)
    assert session.run_frames(INSIDE.at(y=-0.05), frames=int(1 / dt))[-1].status == "done"


def test_a_ball_that_falls_through_the_goal_is_never_done():
    session = MonitorRun(ball_to_basket(), dt=1 / 30)
    for lift in (0.12, 0.08, 0.04, 0.02, 0.006, 0.02, 0.03, 0.02):
        session.run_frames(INSIDE.at(lift=lift))
    assert "done" not in get_statuses(session.verdicts)


@pytest.mark.parametrize("clock_runs", [True, False])
def test_a_frozen_camera_is_not_evidence(clock_runs):
    monitor, shot = ball_to_basket(), SceneRenderer().render_frame(BASKET, INSIDE)
    verdicts = [monitor.update(replace(shot, t=0.2 * step * clock_runs)) for step in range(6)]
    assert get_statuses(verdicts) == ["in_progress"] + ["uncertain"] * 5
    assert verdicts[-1].reason == "stale_frame"


def test_two_old_frames_in_turn_do_not_make_three():
    monitor, renderer = ball_to_basket(), SceneRenderer()
    shots = [renderer.render_frame(BASKET, INSIDE) for _ in range(2)]
    assert "done" not in get_statuses(monitor.update(replace(shots[step % 2], t=0.2 * step)) for step in range(8))


@pytest.mark.parametrize("stamp", ["t_color", "t_pose"])
@pytest.mark.parametrize(("skew", "status"), [(0.02, "done"), (-0.1, "uncertain"), (0.1, "uncertain")])
def test_a_frame_whose_parts_are_skewed_is_not_evidence(stamp, skew, status):
    monitor, renderer = ball_to_basket(), SceneRenderer()
    shots = [renderer.render_frame(BASKET, INSIDE) for _ in range(4)]
    verdict = [monitor.update(replace(shot, **{stamp: shot.t + skew})) for shot in shots][-1]
    assert verdict.status == status and ("100 ms apart" in verdict.detail) == (status == "uncertain")


def test_a_frame_from_the_past_is_not_evidence():
    monitor, renderer = ball_to_basket(), SceneRenderer()
    shots = [renderer.render_frame(BASKET, INSIDE) for _ in range(4)]
    assert get_statuses(monitor.update(shots[i]) for i in (3, 0, 1, 2)) == ["in_progress"] + ["uncertain"] * 3


def test_a_hidden_object_never_starts_to_satisfy_a_goal_and_the_robot_looks():
    session = MonitorRun(ball_to_basket())
    session.run_frames(INSIDE, frames=2)
    hidden = session.run_frames(INSIDE, make_occluder(INSIDE), frames=50)
    assert set(get_statuses(hidden)) == {"uncertain"} and hidden[-1].readings[0].holds is None
    assert list(dict.fromkeys(verdict.recovery for verdict in hidden)) == ["continue", "reobserve", "reground"]
    assert session.run_frames(INSIDE, frames=3)[-1].status == "done"


def test_a_missed_mask_restarts_the_window_for_the_target_but_not_for_a_container_that_depth_shows():
    for missed, status in (("ball", "in_progress"), ("basket", "done")):
        monitor, renderer = ball_to_basket(), SceneRenderer()
        shots = [renderer.render_frame(BASKET, INSIDE) for _ in range(3)]
        shots[1] = replace(shots[1], detections=[found for found in shots[1].detections if found.query != missed])
        assert [monitor.update(shot) for shot in shots][-1].status == status


def test_done_outlasts_one_missed_mask_but_not_a_covered_view_or_a_removal():
    session = MonitorRun(ball_to_basket())
    session.run_frames(INSIDE, frames=3)
    assert session.run_frames(replace(INSIDE, query=None))[0].status == "done"
    assert session.run_frames(INSIDE, make_occluder(INSIDE), frames=8)[-1].status == "uncertain"
    assert session.run_frames(INSIDE, frames=3)[-1].status == "done"
    assert session.run_frames()[0].status == "uncertain"
    assert session.run_frames(OUTSIDE, frames=3)[-1].reason == "outside_goal_region"


@pytest.mark.parametrize("segmented", [True, False])
def test_a_moved_target_is_noticed_at_once(segmented):
    session = MonitorRun(Monitor(plan(OBJECTS, pick())))
    session.run_frames(OUTSIDE, hands=AWAY, frames=3)
    (verdict,) = session.run_frames(OUTSIDE.at(x=0.58), hands=AWAY, segmented=segmented)
    assert (verdict.status, verdict.reason) == ("uncertain", "object_moved" if segmented else "object_not_visible")


def test_a_target_that_is_slid_slowly_is_reported_once():
    session = MonitorRun(Monitor(plan(OBJECTS, pick())))
    session.run_frames(OUTSIDE, hands=AWAY, frames=3)
    reasons = [session.run_frames(OUTSIDE.at(x=0.5 + 0.015 * step), hands=AWAY)[0].reason for step in range(1, 9)]
    assert reasons.count("object_moved") == 1 and reasons.index("object_moved") <= 2


def test_a_slip_before_the_pick_is_done_is_noticed_at_once():
    session = MonitorRun(Monitor(plan(OBJECTS, pick())))
    session.run_frames(OUTSIDE, hands=hand(OUTSIDE, True), frames=2)
    assert session.run_frames(OUTSIDE, hands=hand(OUTSIDE, False))[0].detail == "ball has slipped from the hand"


def test_a_moved_destination_is_noticed_at_once():
    monitor, renderer = ball_to_basket(preconditions=[]), SceneRenderer()
    for where in (BASKET, BASKET, BASKET, BASKET.at(x=0.6)):
        verdict = monitor.update(renderer.render_frame(where, OUTSIDE))
    assert (verdict.status, verdict.detail) == ("uncertain", "basket has been moved")


def test_a_drop_goes_back_to_the_pick_until_the_retries_are_exhausted():
    session = MonitorRun(Monitor(plan(OBJECTS, pick(), place(retries=1))))
    session.lift(OUTSIDE)
    dropped = session.run_frames(OUTSIDE, hands=AWAY, frames=3)
    assert [(v.status, v.reason, v.recovery) for v in dropped[:2]] == [
        ("blocked", "object_not_grasped", r) for r in ("continue", "retry")
    ]
    assert dropped[2].subtask == "step 0"
    session.lift(OUTSIDE)
    last = session.run_frames(OUTSIDE, hands=AWAY, frames=3)[-1]
    assert (last.status, last.reason, last.recovery) == ("failed", "object_not_grasped", "replan")


def test_a_handler_in_the_file_replaces_the_default():
    session = MonitorRun(Monitor(plan(OBJECTS, pick(), place(on_failure={"object_not_grasped": "replan"}))))
    session.lift(OUTSIDE)
    assert session.run_frames(OUTSIDE, hands=AWAY, frames=2)[-1].status == "failed"


def test_a_failed_precondition_blocks():
    monitor = Monitor(plan(OBJECTS, pick(preconditions=[{"kind": "near_hand", "args": ["target"]}])))
    (verdict,) = MonitorRun(monitor).run_frames(OUTSIDE, hands=AWAY)
    assert (verdict.status, verdict.reason) == ("blocked", "hand_too_far")


def test_a_timeout_fails_but_a_recording_that_goes_on_to_the_goal_is_done():
    session = MonitorRun(ball_to_basket(timeout_s=1))
    verdicts = session.run_frames(OUTSIDE, frames=8)
    assert get_statuses(verdicts) == ["in_progress"] * 6 + ["failed"] * 2 and verdicts[-1].reason == "timeout"
    assert session.run_frames(INSIDE, frames=6)[-1].status == "done"


def test_an_earlier_goal_that_has_come_undone_is_done_again_and_nothing_else_is():
    steps = (pick("a"), place("a"), pick("b"), place("b"))
    session = MonitorRun(Monitor(plan({"a": "ball", "b": "ball", "basket": "basket"}, *steps)))
    second, second_in = ball(0.62, 0.1), INSIDE.at(y=-0.05)
    session.run_frames(OUTSIDE, second, hands=AWAY, frames=2)
    session.deliver(OUTSIDE, INSIDE, second)
    session.run_frames(OUTSIDE, second, hands=AWAY)  # Someone takes the first ball out.
    session.deliver(second, second_in, OUTSIDE)
    assert "done" not in get_statuses(session.verdicts) and session.monitor.subtask.name == "step 0"
    session.deliver(OUTSIDE, INSIDE, second_in)
    assert session.run_frames(INSIDE, second_in, hands=AWAY)[0].status == "done"


def test_the_wrong_twin_in_the_basket_is_not_done():
    session, twin = MonitorRun(Monitor(plan(OBJECTS, place(preconditions=[])))), ball(0.65, 0.1)
    session.run_frames(OUTSIDE, twin, hands=AWAY, frames=2)
    session.deliver(twin, INSIDE, OUTSIDE, make_occluder(OUTSIDE))
    session.run_frames(INSIDE, OUTSIDE, make_occluder(OUTSIDE), hands=AWAY, frames=60)
    assert "done" not in get_statuses(session.verdicts)


def test_a_stopped_robot_has_failed_whatever_the_scene_shows():
    session = MonitorRun(ball_to_basket())
    session.run_frames(INSIDE, frames=3)
    verdict = session.monitor.update(replace(session.renderer.render_frame(BASKET, INSIDE), fault="it tilted"))
    assert (verdict.status, verdict.reason, verdict.detail) == ("failed", "safety_stop", "it tilted")
