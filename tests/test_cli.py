"""The commands as users call them, with the shipped checkpoint."""

import json
import re
import subprocess
import sys

import pytest
from test_plan import TASK

from potvla.policies.checkpoint import SHIPPED


def potvla(*words, **options):
    return subprocess.run(
        [sys.executable, "-m", "potvla.cli.main", *map(str, words)], capture_output=True, text=True, **options
    )


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    return out, potvla("demo", "--out", out, "--json")


def test_demo_recovers_from_push_and_drop(demo):
    _, result = demo
    answer = json.loads(result.stdout)
    assert (result.returncode, answer["status"], answer["success"]) == (0, "done", True)
    story = r"someone pushes the ball\n.*?uncertain.*drop the ball\n.*?-> retry.*done"
    assert re.search(story, result.stderr, re.DOTALL), result.stderr


def test_verify_reproduces_live_verdicts(demo, potvla_json):
    out, result = demo
    code, answer, narration = potvla_json("verify", out / "task.yaml", out)
    assert (code, answer["status"], answer["reason"]) == (0, "done", "goals_hold")
    assert narration.splitlines() == [line for line in result.stderr.splitlines() if "(meanwhile)" not in line]
    frame = answer["frames"][-1]
    assert {"t", "subtask", "status", "reason", "objects", "predicates"} <= frame.keys()
    assert {"centroid", "extent", "visible", "confidence", "detection"} <= frame["objects"]["basket"].keys()
    assert (
        frame["predicates"][0].items()
        >= {"kind": "contained", "args": ["target", "destination"], "holds": True}.items()
    )


def test_report_is_self_contained(demo):
    page = (demo[0] / "report.html").read_text()
    assert page.count("data:image/jpeg") > 100
    assert set(re.findall(r"https?://[^\s\"']+", page)) == {"http://www.w3.org/2000/svg"}


def test_report_escapes_task_markup(demo, potvla_json, tmp_path):
    markup = "</script><img src=x onerror=alert(1)>"
    task = tmp_path / "task.yaml"
    task.write_text(
        TASK.replace("Put the ball in the basket.", f"'{markup}'").replace("name: take", f"name: '{markup}'")
    )
    code, _, _ = potvla_json("verify", task, demo[0], "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert code == 1 and "<img src=x" not in page and "&lt;img src=x" in page and "\\u003cimg src=x" in page


def test_custom_task_selects_matching_scene(potvla_json, tmp_path):
    (tmp_path / "task.yaml").write_text(TASK)
    code, answer, _ = potvla_json("run", tmp_path / "task.yaml", "--seed", 3)
    assert (code, answer["status"], answer["success"]) == (0, "done", True)


@pytest.mark.parametrize("edited", ["task.yaml", "recording.json"])
def test_out_overwrites_only_own_files(potvla_json, tmp_path, edited):
    run = ("run", "chip-box-to-basket", "--out", tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert [potvla_json(*run, "--seed", seed)[0] for seed in (0, 1)] == [0, 0]
    (tmp_path / edited).write_text("edited")
    code, _, message = potvla_json(*run)
    assert code == 2 and edited in message and (tmp_path / "report.html").exists()
    assert [(tmp_path / name).read_text() for name in ("notes.txt", edited)] == ["mine", "edited"]


def test_check_prints_defaults(potvla_json):
    code, answer, _ = potvla_json("check", "stack-cups")
    assert (code, answer["task_id"], answer["subtasks"][1]["goals"][0]["kind"]) == (0, "stack-cups", "contained")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("check", "missing.yaml"), "missing.yaml: No such file"),
        (("run", "stack-cup"), "Did you mean 'stack-cups'"),
        (("run", "stack-cups", "--scene", "kitchen"), "unknown scene"),
        (("run", "stack-cups", "--policy", "nowhere"), "checkpoint.json"),
        (("run", "stack-cups", "--seed", "-1"), "--seed"),
        (("run", "stack-cups", "--variant", "direct", "--policy", SHIPPED), "--variant full"),
        (("run", "fetch-bottle", "--shift", "novel"), "--shift"),
        (("bench", "stack-cups", "--trials", "0"), "--trials"),
        (("verify", "stack-cups", "nowhere"), "recording.json"),
        (("collect", "juggle", "--out", "nowhere"), "teacher"),
    ],
)
def test_invalid_input_exits_2_with_cause(potvla_json, words, cause):
    code, answer, message = potvla_json(*words)
    assert code == 2 and cause in message and cause in answer["error"]


def test_commands_avoid_heavy_imports():
    script = "import sys; from potvla.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    for words, unwanted in (
        (["run", "chip-box-to-basket"], {"torch", "lerobot"}),
        (["check", "stack-cups"], {"mujoco", "numpy"}),
    ):
        modules = subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True, check=True
        ).stdout.split()
        assert "potvla.plan.file" in modules and not unwanted & set(modules)
