"""The `ask` predicate."""

import threading
import time

import numpy as np
import pytest
from mock_llm_server import serving
from scene_renderer import SceneRenderer, ball, basket, make_occluder, pick, place, plan

from potvla import Monitor, PotvlaError
from potvla.language.endpoint import Endpoint
from potvla.language.questions import asker
from potvla.plan.file import plan_text

OUTSIDE, INSIDE = ball(0.5, 0.18), ball(0.52, -0.13, 0.006)
GOALS = [{"kind": "ask", "question": "Is the ball clean?"}, {"kind": "contained", "args": ["target", "destination"]}]


class MonitorRun:
    def __init__(self, *answers, background=False, dt=0.2):
        self.asked, self.answers, self.renderer, self.may_answer = [], answers, SceneRenderer(dt=dt), threading.Event()
        task = plan({"ball": "ball", "basket": "basket"}, place(goals=GOALS))
        self.monitor = Monitor(task, ask=self.ask if answers else None, background=background)
        if not background:
            self.may_answer.set()

    def ask(self, question, image):
        self.asked.append(question)
        answer = self.answers[min(len(self.asked), len(self.answers)) - 1]
        assert self.may_answer.wait(20) and image.shape == (180, 240, 3)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def run_frames(self, *items, frames=7):
        verdicts = [self.monitor.update(self.renderer.render_frame(basket(), *items)) for _ in range(frames)]
        self.detail = verdicts[-1].detail
        return [verdict.status.value for verdict in verdicts]


def test_ask_is_skipped_while_geometry_fails():
    session = MonitorRun(True)
    assert (
        set(session.run_frames(OUTSIDE)) == {"in_progress"} and "outside basket" in session.detail and not session.asked
    )
    assert session.run_frames(INSIDE, frames=10)[-1] == "done" and session.asked == ["Is the ball clean?"]
    assert "done" not in session.run_frames(OUTSIDE)


def test_ask_is_skipped_for_occluded_object():
    session = MonitorRun(True)
    assert set(session.run_frames(INSIDE, make_occluder(INSIDE))) == {"uncertain"} and not session.asked


@pytest.mark.parametrize(
    ("answers", "status", "words"),
    [
        ((False,), "in_progress", "says no"),
        ((None,), "uncertain", "unclear"),
        (("no",), "uncertain", "unclear"),
        ((PotvlaError("HTTP 500"),), "uncertain", "HTTP 500"),
        ((), "uncertain", "no model"),
    ],
)
def test_ask_requires_yes_for_done(answers, status, words):
    session = MonitorRun(*answers)
    statuses = session.run_frames(INSIDE)
    assert "done" not in statuses and statuses[-1] == status and words in session.detail and len(session.asked) <= 1


def test_ask_repeats_after_interval():
    session = MonitorRun(None, True, dt=1.0)
    assert session.run_frames(INSIDE, frames=9)[-1] == "done"


def test_background_ask_discards_stale_answer():
    session = MonitorRun(True, False, background=True)
    assert session.run_frames(INSIDE)[-1] == "uncertain" and "yet to answer" in session.detail
    session.run_frames(OUTSIDE, frames=3)
    assert session.run_frames(INSIDE)[-1] == "uncertain" and len(session.asked) == 1
    session.may_answer.set()
    for _ in range(8):
        time.sleep(0.02)
        assert session.run_frames(INSIDE, frames=1) != ["done"]
    assert "says no" in session.detail


def test_qualified_reply_is_unknown():
    meanings = {
        '{"answer": "yes"}': True,
        "Yes.": True,
        'I think: {"answer": "No"}': False,
        '{"answer": "unclear"}': None,
        "Yes and no": None,
        "Not yes": None,
        "yes?": None,
        "": None,
    }
    with serving(*meanings) as server:
        ask = asker(Endpoint(server.url, "mock"))
        assert [ask("Is it clean?", np.zeros((8, 8, 3), np.uint8)) for _ in meanings] == [*meanings.values()]
    assert server.requests[0]["messages"][0]["content"][0]["type"] == "image_url"


def test_run_queries_endpoint(potvla_json, tmp_path):
    objects = {"box": "chip box", "basket": "basket"}
    (tmp_path / "task.yaml").write_text(plan_text(plan(objects, pick("box"), place("box", goals=GOALS))))
    with serving('{"answer": "yes"}') as server:
        code, data, _ = potvla_json("run", tmp_path / "task.yaml", *server.options, "--out", tmp_path / "out")
    assert (code, data["status"]) == (0, "done") and "clean?" in server.requests[0]["messages"][0]["content"][1]["text"]
    verify = ("verify", tmp_path / "task.yaml", tmp_path / "out")
    with serving('{"answer": "yes"}') as server:
        assert potvla_json(*verify, "--endpoint", server.url, "--ask-model", "mock")[1]["status"] == "done"
    assert data["success"] and potvla_json(*verify)[1]["status"] == "uncertain"
