"""Replanning: what the planner is told, what it may not do, and a whole run that needs it."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from mock_llm_server import reply, serving, step
from scene_renderer import AWAY, SceneRenderer, ball, basket, place, plan

from potvla import Monitor, PotvlaError, load_plan
from potvla.action import Command
from potvla.language.planner import Planner
from potvla.robots.g1.model import description
from potvla.robots.g1.model.constants import STANDING_HEIGHT
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.robots.g1.model.search import SearchMotion
from potvla.runtime.executor import MAX_REPLANS, Executor
from potvla.runtime.playback import POLICY_TIMEOUT_S, make_hold_chunk
from potvla.runtime.safety import SafetyLayer

FIRST, SECOND = basket(0.5, 0.2), basket(0.5, -0.2)
BALL = ball(0.4, 0.0)
STRICT = [{"kind": "contained", "args": ["ball", "basket"], "stable": 5}]
TO_SECOND = (step("pick", "ball"), step("place", "ball", destination="basket_2"))


class ScriptedModel:
    def __init__(self, text):
        self.text, self.heard = text, []

    def generate_reply(self, messages, schema):
        self.heard.append(messages[-1])
        return self.text


def make_failed_monitor(*left, basket="basket", goals=STRICT):
    """A monitor that has seen both baskets, then only those ``left``, until it gave up."""
    look = {"type": "check", "roles": {"target": "ball"}}
    monitor, stage = (
        Monitor(plan({"ball": "ball", "basket": basket}, look, place(goals=goals, timeout_s=3))),
        SceneRenderer(dt=0.5),
    )
    for items in [(FIRST, SECOND)] * 4 + [left] * 7:
        verdict = monitor.update(stage.render_frame(BALL, *items))
    assert (verdict.status, verdict.recovery) == ("failed", "replan")
    return monitor, stage, monitor.setback(verdict)


@pytest.fixture(scope="module")
def setback():
    return make_failed_monitor(SECOND)[2]


def test_substitute_keeps_original_thresholds():
    monitor, stage, setback = make_failed_monitor(SECOND)
    model = ScriptedModel(reply(*TO_SECOND))
    monitor.replan(Planner(model).replan(setback))
    for words in ("basket (basket): lost", "basket_2 (basket): seen", 'Finished: [{"type": "check"', "timeout"):
        assert words in model.heard[0].text
    assert monitor.subtask.name == "pick ball" and monitor.plan.subtasks[-1].goals[0].stable == 5
    verdict = monitor.update(stage.render_frame(BALL, SECOND, segmented=False))
    assert verdict.status != "failed" and not verdict.objects["basket"].visible
    for name, item in (("ball", BALL), ("basket", FIRST), ("basket_2", SECOND)):
        assert verdict.objects[name].box.centre == pytest.approx(item.centre, abs=0.02)


@pytest.mark.parametrize(
    "text",
    [
        reply(step("check", "ball")),
        reply(step("pick", "ball"), step("place", "ball")),
        reply(step("pick", "ball"), step("place", "ball", reference="basket_2")),
        reply(step("pick", "ball"), step("place", "ball", destination="bin"), bin="bin"),
        reply(step("pick", "other"), step("place", "other", destination="basket_2"), other="ball"),
        reply(*TO_SECOND, step("pick", "ball")),
    ],
)
def test_replan_cannot_weaken_goal(setback, text):
    with pytest.raises(PotvlaError, match="may not be weakened"):
        Planner(ScriptedModel(text)).replan(setback)


def test_replan_cannot_change_query(setback):
    text = reply(step("pick", "ball"), step("place", "ball", destination="basket"), basket="table")
    with pytest.raises(PotvlaError, match="must remain"):
        Planner(ScriptedModel(text)).replan(setback)
    with pytest.raises(PotvlaError, match="has to keep it"):
        Monitor(setback.plan).replan(plan({"ball": "ball"}, step("check", "ball")))


def test_no_substitute_for_present_or_hinted_object():
    for *_, setback in (
        make_failed_monitor(FIRST, SECOND),
        make_failed_monitor(SECOND, basket={"query": "basket", "point": (63, 88)}),
    ):
        assert "basket_2" in setback.spares
        with pytest.raises(PotvlaError, match="may not be weakened"):
            Planner(ScriptedModel(reply(*TO_SECOND))).replan(setback)


def test_held_object_is_not_picked_again(setback):
    task = plan({"ball": "ball", "basket": "basket"}, step("pick", "ball"), place())
    for hands, types in ((("right",), ["pick", "place"]), ((), ["pick", "pick", "place"])):
        objects = {**setback.objects, "ball": replace(setback.objects["ball"], held_by=hands)}
        new = Planner(ScriptedModel(reply(*TO_SECOND))).replan(replace(setback, plan=task, objects=objects))
        assert [subtask.type for subtask in new.subtasks] == types


def test_replan_preserves_ask_predicate():
    setback = make_failed_monitor(SECOND, goals=[*STRICT, {"kind": "ask", "question": "Is it clean?"}])[2]
    assert Planner(ScriptedModel(reply(*TO_SECOND))).replan(setback).subtasks[-1].goals[1].question == "Is it clean?"


class IdleRobot:
    """A robot before a ball that never gets into its basket, and a policy that only walks."""

    def __init__(self):
        self.stage, self.sent = SceneRenderer(), []

    def posture(self):
        return Command(description.make_rest_joints(), np.zeros(3), STANDING_HEIGHT)

    def observe(self):
        return self.stage.render_frame(BALL, FIRST, hands=AWAY)

    def send(self, command):
        self.sent.append(command.base_velocity[0])
        time.sleep(0.02 * (threading.current_thread() is not threading.main_thread()))

    def predict_chunk(self, request):
        return replace(make_hold_chunk(request.command, 0.2), base_velocity=np.array([[0.2, 0.0, 0.0]]))

    def run(self, replanner, real_time=False):
        task = plan({"ball": "ball", "basket": "basket"}, place(preconditions=[], timeout_s=0.3))
        return Executor(
            self,
            self,
            Monitor(task),
            SafetyLayer(self.posture(), G1Embodiment()),
            search=SearchMotion,
            real_time=real_time,
            replanner=replanner,
        ).run()


def test_replan_count_is_limited():
    result, setbacks = IdleRobot().run(None), []
    assert (result.status, result.reason) == ("failed", "timeout") and "outside basket" in result.detail
    result = IdleRobot().run(lambda setback: setbacks.append(setback) or setback.plan)
    assert (result.status, result.reason, len(setbacks)) == ("failed", "timeout", MAX_REPLANS)


def test_robot_holds_pose_during_replan():
    robot = IdleRobot()

    def slow(setback):
        time.sleep(POLICY_TIMEOUT_S + 0.6)
        raise PotvlaError("HTTP 500")

    result = robot.run(slow, real_time=True)
    assert (result.status, result.reason) == ("failed", "timeout") and "no new plan: HTTP 500" in result.detail
    assert max(robot.sent) > 0 and not any(robot.sent[-10:])


def test_replan_after_basket_removal_verifies(potvla_json, tmp_path):
    first = reply(step("pick", "box"), step("place", "box", destination="basket"), box="chip box", basket="basket")
    second = reply(step("pick", "box"), step("place", "box", destination="basket_2"))
    with serving(first, second) as server:
        words = ("Put the box in a basket.", "--scene", "spare-basket", "--seed", 5, "--out", tmp_path)
        code, data, err = potvla_json("run", *words, *server.options)
    assert (code, data["success"], len(server.requests)) == (0, True, 2), err
    assert all(request["messages"][-1]["content"][0]["type"] == "image_url" for request in server.requests)
    assert load_plan(tmp_path / "task.yaml").subtasks[-1].roles["destination"] == "basket_2"
    assert potvla_json("verify", tmp_path / "task.yaml", tmp_path)[1]["status"] == "done"
