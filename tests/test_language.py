"""`potvla plan`, and `run` given a sentence, against a scripted server."""

import io
import json
import re

import cv2
import numpy as np
import pytest
from mock_llm_server import HANG, reply, serving, step

from potvla import PotvlaError, load_plan
from potvla.cli.arguments import parse_arguments
from potvla.cli.g1.confirmation import confirm_plan
from potvla.cli.language_session import LanguageSession
from potvla.language import plan_parser
from potvla.language.endpoint import Endpoint

TEXT, KEY = "Put the box in the basket.", "sk-made-up-for-this-test"
PICK, PLACE = step("pick", "box"), step("place", "box", destination="basket")
OBJECTS = {"box": "chip box", "basket": "basket"}
GOOD = reply(PICK, PLACE, **OBJECTS)
FAULTS = {
    "unknown role 'into'": reply(PICK, step("place", "box", into="basket"), **OBJECTS),
    "unknown subtask type 'throw'": reply(step("throw", "box"), **OBJECTS),
    "unknown object 'bin'": reply(PICK, step("place", "box", destination="bin"), **OBJECTS),
    "unknown key 'destination'": reply(PICK, {**step("place", "box"), "destination": "basket"}, **OBJECTS),
    "not in a hand": reply(PLACE, **OBJECTS),
    "both hands are full": reply(*(step("pick", name) for name in "abc"), a="ball", b="ball", c="cup"),
    "at least one subtask": reply(**OBJECTS),
    "truncated": GOOD[:-30],
    "empty": "",
    "expected a JSON object": "I am sorry, \ud800 I cannot.",
}


@pytest.fixture
def plan(potvla_json, tmp_path, monkeypatch):
    """Returns the exit code, all that was printed, the task file's plan if there is one, and the requests."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    image, out = tmp_path / "view.png", tmp_path / "task.yaml"
    cv2.imwrite(str(image), np.zeros((30, 40, 3), np.uint8))

    def call(*script, text=TEXT, more=()):
        with serving(*script) as server:
            code, data, err = potvla_json("plan", text, "--image", image, "--out", out, *server.options, *more)
        assert {*tmp_path.iterdir()} <= {image, out}
        said = json.dumps(data) + err
        assert KEY not in said + (out.read_text() if out.exists() else "")
        return code, said, load_plan(out) if out.exists() else None, server.requests

    return call


def test_plan_request_and_default_goals(plan):
    lax = {**PLACE, "goals": [{"kind": "visible", "args": ["box"]}], "retries": 999}
    code, _, written, (request,) = plan(reply(PICK, lax, **OBJECTS, unused="sofa"))
    assert (code, written.instruction, list(written.objects)) == (0, TEXT, ["box", "basket"])
    assert [(s.goals[0].kind, s.retries) for s in written.subtasks] == [("grasped", 2), ("contained", 2)]
    image, words = request["messages"][-1]["content"]
    assert image["image_url"]["url"].startswith("data:image/jpeg;base64,") and TEXT in words["text"]
    assert "subtasks" in request["response_format"]["json_schema"]["schema"]["properties"]
    assert request["key"] == f"Bearer {KEY}"


def test_json_is_extracted_from_prose(plan):
    code, _, written, requests = plan(
        f"<think>{reply(PICK, **OBJECTS)}</think>A {{plan}}:\n```json\n{GOOD}\n```\nOK }}"
    )
    assert (code, len(written.subtasks), len(requests)) == (0, 2, 1)


@pytest.mark.parametrize("cause", FAULTS)
def test_repair_attempts_are_limited(plan, cause):
    code, said, written, requests = plan(FAULTS[cause])
    assert (code, written, len(requests)) == (2, None, 3) and cause in said
    code, _, written, requests = plan(FAULTS[cause], GOOD)
    assert (code, len(written.subtasks)) == (0, 2) and cause in requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("held", "steps", "refused"),
    [
        ("", "pick a; pick b; check c; approach c; place a; pick c; pick c", None),
        ("", "pick a; pick b; open c", "subtasks[2]"),
        ("", "pick a; pick b; push c", "subtasks[2]"),
        ("a", "pick b; pick c", "subtasks[1]"),
        ("a", "close a; pick b; pick c", None),
    ],
)
def test_plan_uses_at_most_two_hands(held, steps, refused):
    subtasks = [step(*words.split(), reference="desk") for words in steps.split("; ")]
    text = reply(*subtasks, a="ball", b="cup", c="handle", desk="desk")
    if refused:
        with pytest.raises(PotvlaError, match=re.escape(f"{refused}: both hands are full, with a and b")):
            plan_parser.parse_plan(text, {}, list(held))
    else:
        assert len(plan_parser.parse_plan(text, {}, list(held)).subtasks) == len(subtasks)


@pytest.mark.parametrize("status", [400, 429, 500])
def test_rejected_request_is_retried(plan, status):
    code, _, written, requests = plan(status, GOOD)
    assert code == 0 and written and ("response_format" in requests[1]) == (status != 400)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (429, "HTTP 429"),
        (500, "HTTP 500"),
        (401, "OPENAI_API_KEY"),
        (HANG, "no reply within"),
        (b"<html>a login page</html>", "expected a chat completion"),
        (b'{"choices": []}', "expected a chat completion"),
        (None, "empty"),
        (f"Your key is {KEY}", "[key]"),
    ],
)
def test_server_error_redacts_key(plan, entry, cause):
    code, said, written, requests = plan(entry, more=("--timeout", 0.5 if entry is HANG else 30))
    assert (code, written) == (2, None) and cause in said and len(requests) <= 3


def test_plan_overwrite_is_forced_and_atomic(plan):
    first = plan(GOOD)[2]
    other = reply(PICK, **OBJECTS)
    assert plan(other)[::2] == plan(500, more=["--force"])[::2] == (2, first)
    assert len(plan(other, more=["--force"])[2].subtasks) == 1


def test_file_created_during_planning_is_preserved(plan, tmp_path, monkeypatch):
    mine = "task_id: mine\nobjects: {a: {query: a}}\nsubtasks: [{name: a, type: check, roles: {target: a}}]"
    monkeypatch.setattr(Endpoint, "generate_reply", lambda *_: (tmp_path / "task.yaml").write_text(mine) and GOOD)
    code, said, written, _ = plan(GOOD)
    assert (code, written.task_id) == (2, "mine") and "already exists" in said


def test_listed_objects_and_text_only_model(plan):
    more = ("--text-only", "--objects", "Tennis ball", "tennis ball", "basket")
    _, _, written, (request,) = plan(reply(step("pick", "tennis_ball_2")), more=more)
    assert {name: spec.query for name, spec in written.objects.items()} == {"tennis_ball_2": "tennis ball"}
    assert "tennis_ball_1, tennis_ball_2, basket" in request["messages"][-1]["content"]


def test_plan_preserves_markup_as_text(plan):
    text, query = "<b>Take</b> it: {{ 7 * 7 }} #now\x1b[2J", "!!python/object [red]<script>"
    written = plan(reply(step("pick", "a: b"), **{"a: b": query}), text=text)[2]
    assert (written.instruction, written.objects["a: b"].query) == (text, query)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "no default"),
        (("--model", "m"), "no default"),
        (("--endpoint", "localhost:1", "--model", "m"), "expected a URL"),
        (("--endpoint", "http://me:secret@127.0.0.1:1", "--model", "m"), "no password"),
        (("--image", __file__), "expected an image"),
    ],
)
def test_invalid_options_raise(potvla_json, tmp_path, words, cause):
    code, data, err = potvla_json("plan", TEXT, "--out", tmp_path / "task.yaml", *words)
    assert code == 2 and cause in data["error"] and "secret" not in err and not [*tmp_path.iterdir()]


def test_unreachable_server_raises(potvla_json, tmp_path):
    with serving(GOOD) as server:
        pass
    code, data, _ = potvla_json("plan", TEXT, "--out", tmp_path / "task.yaml", *server.options)
    assert code == 2 and "cannot connect" in data["error"]


def test_instruction_is_distinguished_from_file_name(potvla_json):
    assert "needs a planner" in potvla_json("run", TEXT)[1]["error"]
    with serving(GOOD) as server:
        assert "No such file" in potvla_json("run", "my task.yaml", *server.options)[1]["error"]
    assert not server.requests


@pytest.mark.parametrize(("terminal", "typed"), [(True, "yes\n"), (True, "\n"), (True, ""), (False, "yes\n")])
def test_real_robot_requires_plan_approval(monkeypatch, capsys, terminal, typed):
    keyboard = io.StringIO(typed)
    keyboard.isatty = lambda: terminal
    monkeypatch.setattr("sys.stdin", keyboard)
    with serving(GOOD) as server:
        language = LanguageSession(parse_arguments(["run", TEXT, *server.options]), confirm_plan)
        if terminal and typed == "yes\n":
            assert len(language.make_plan(lambda: None).subtasks) == 2
        else:
            with pytest.raises(PotvlaError, match="approved"):
                language.make_plan(lambda: None)
    assert "contained(box, basket)" in capsys.readouterr().err
