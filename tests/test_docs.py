"""The docs' examples run, or parse if they need a robot, weights, a window or minutes. Their links lead somewhere."""

import json
import re
import sys
import tomllib
from dataclasses import asdict, fields, is_dataclass
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from doc_examples import FENCE, PAGES, ROOT, blocks, commands, mentions
from mock_llm_server import reply, serving, step
from scene_renderer import AWAY, SceneRenderer, ball, basket, hand
from test_bags import scene, write_bag  # noqa: F401  (a fixture)
from test_image_directories import write_images

import potvla
from potvla.bench.names import SUITES, TASKS
from potvla.bench.scenes.scene_file import sample_scene_file
from potvla.cli import arguments
from potvla.cli.g1 import arguments as g1
from potvla.cli.main import main
from potvla.plan.defaults import TYPES
from potvla.plan.schema import ObjectSpec, Subtask
from potvla.plan.vocabulary import KINDS, Reason, Recovery, Role
from potvla.predicates.registry import MEASURES
from potvla.recording.calibration import read_calibration
from potvla.recording.images import encode_color
from potvla.recording.schema import CameraEntry, FrameEntry, RecordingManifest
from potvla.robots.g1 import camera_server

TASK_FILE = blocks("task-files.md", "yaml")[0]
COVERED = {
    "yaml": {"task-files.md", "planning.md", "simulator.md", "lerobot.md"},
    "python": {"README.md", "environments.md", "monitor.md", "planning.md"},
    "json": {"groot.md", "importing.md", "planning.md", "lerobot.md"},
    "": {"how-it-works.md", "recordings.md"},
    "sh": set(PAGES),
}
MOVES = [
    step(kind, name, **roles)
    for name in ("one", "two")
    for kind, roles in (("pick", {}), ("place", {"destination": "basket"}))
]
BOTH_BALLS = reply(*MOVES, one="tennis ball", two="tennis ball", basket="basket")
every_page = pytest.mark.parametrize("page", PAGES)


class Robot:
    """Picks a ball up and puts it in the basket, one step for each call to act."""

    def __init__(self):
        self.stage, self.subtasks = SceneRenderer(), []
        self.path = [(0.18, 0.0), (0.18, 0.04), (0.18, 0.08), (0.18, 0.12), (-0.1, 0.12), (-0.1, 0.006)]

    def read(self):
        step = len(self.subtasks)
        item = ball(0.5, *self.path[min(step, 5)], query="tennis ball")
        self.shot = frame = self.stage.render_frame(item, basket(), hands=hand(item, True) if step < 5 else AWAY)
        right = frame.hands["right"]
        return SimpleNamespace(
            seconds=frame.t, rgb=frame.color, depth=frame.depth, T_base_cam=frame.T_base_cam,
            odometry=frame.T_world_base, T_base_gripper=right.T_base_hand, gripper_stalled=right.holding,
        )  # fmt: skip

    def segment(self, rgb):
        return [
            (found.query.replace("basket", "gray basket"), found.mask, found.score) for found in self.shot.detections
        ]

    def act(self, action):
        self.subtasks.append(action)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The reader's own, with the example task file."""
    for name in ("task.yaml", "my-task.yaml"):
        (tmp_path / name).write_text(TASK_FILE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@every_page
def test_every_example_language_is_tested(page):
    assert all(page in COVERED[kind] for kind, _ in FENCE.findall(PAGES[page].read_text()))


def test_monitor_guide_examples_run(folder, monkeypatch, capsys, request):
    robot, (loop, *others) = Robot(), blocks("monitor.md", "python")
    names = {"robot": robot, "segment": robot.segment, "policy": lambda _, subtask, *rest: subtask.name}
    exec(loop, names)
    assert capsys.readouterr().out == "done goals_hold every goal holds\n"
    assert list(dict.fromkeys(robot.subtasks)) == ["take", "drop"]
    # SAM 3 needs torch and its weights.
    monkeypatch.setitem(sys.modules, "potvla.perception.sam", SimpleNamespace(Sam3=lambda: robot))
    request.addfinalizer(lambda: [table.pop("slender", None) for table in (KINDS, MEASURES)])
    for example in others:
        exec(example, names)
    slender = TASK_FILE.replace("contained, args: [target, destination]", "slender, args: [ball]")
    (folder / "task.yaml").write_text(slender)
    monitor = potvla.Monitor(potvla.load_plan("task.yaml"))
    assert monitor.plan.subtasks[1].goals[0].value == 1.5
    assert MEASURES["slender"].function([monitor.update(names["observation"]).objects["basket"]], None) < 0.5


def test_readme_example_runs(folder, capsys):
    potvla.RecordingWriter("my-recording").add(SceneRenderer().render_frame(basket()))
    (example,), names = blocks("README.md", "python"), {}
    exec(example, names)
    assert capsys.readouterr().out.startswith("uncertain") and names["tokens"]["x_t_obj"].shape == (8, 33)


def test_planning_guide_example_runs():
    (answer,), (example,), stage = blocks("planning.md", "json"), blocks("planning.md", "python"), SceneRenderer(dt=2)
    frame = stage.render_frame(basket())
    names = {"rgb": frame.color, "observation": frame}
    with serving(answer) as server:
        exec(example.replace("http://localhost:11434/v1", server.url), names)
        assert [subtask.type for subtask in names["monitor"].plan.subtasks] == ["pick", "place"]
        while names["verdict"].status != "failed":  # There is no ball.
            names["observation"] = stage.render_frame(basket())
            exec(example[example.index("verdict =") :], names)
    assert (names["verdict"].recovery, names["monitor"].subtask.name) == ("replan", "pick ball #2")


def test_example_files_load(folder):
    (goals,), (camera,) = blocks("planning.md", "yaml"), blocks("groot.md", "json")
    (folder / "task.yaml").write_text(re.sub(r" +goals:.*\n", re.sub(r"(?m)^(?=.)", "    ", goals), TASK_FILE))
    assert [goal.kind for goal in potvla.load_plan("task.yaml").subtasks[1].goals] == ["contained", "ask"]
    for text in (camera, *blocks("importing.md", "json")):
        (folder / "camera.json").write_text(text)
        assert read_calibration(folder / "camera.json").camera.width == 640


def test_goal_and_scene_examples_load(tmp_path):
    (path := tmp_path / "example.yaml").write_text(blocks("task-files.md", "yaml")[1])
    assert potvla.load_plan(path).subtasks[0].goals[0].count == 2
    path.write_text(blocks("simulator.md", "yaml")[0])
    assert [prop.noun for prop in sample_scene_file(path, np.random.default_rng(0)).props[:2]] == ["apple", "bowl"]


def test_format_outlines_match_schemas(folder):
    index, answer = (set(re.findall(r"[A-Za-z_]+", text)) for text in blocks("recordings.md", ""))
    assert index == {*RecordingManifest.model_fields, *CameraEntry.model_fields, *FrameEntry.model_fields}
    verdict = potvla.Monitor(potvla.load_plan("task.yaml")).update(SceneRenderer().render_frame(basket())).to_json()
    assert answer == {
        "frames",
        "warnings",
        "camera_id",
        "NAME",
        *verdict,
        *verdict["objects"]["ball"],
        *verdict["predicates"][0],
    }


@every_page
def test_commands_parse(page):
    for program, *words in commands(page):
        assert program in ("potvla", "make", "pip", "python") or program.startswith("lerobot-")  # See tests/extras.
        if program == "potvla":
            command = arguments.parse_arguments(words)
            for name in filter(None, (getattr(command, key, None) for key in ("task", "scene"))):
                assert name in (*TASKS, *SUITES) or name.endswith(".yaml") or " " in name


@every_page
def test_referenced_commands_exist(page):
    """Commands, their options, extras, make's targets and scripts."""
    kinds = {kind.__name__.lower(): kind for kind in arguments.COMMANDS}
    kinds |= {f"g1 {kind.__name__.lower()}": kind for kind in g1.COMMANDS}
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for program, *words in (*commands(page), *mentions(page)):
        if program == "potvla" and words:
            kind = kinds[" ".join(words[: 1 + (words[0] == "g1")])]
            assert {word for word in words if word.startswith("--")} <= options(kind)
        elif program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
        elif program == "python" and words[0] == "-m":
            assert (ROOT / "benchmarks" / words[1] / "__main__.py").exists()
        elif program == "python":
            assert (ROOT / words[0]).exists() or (ROOT / "src/potvla/robots/g1" / words[0]).exists()
        elif program == "pip" and words[1].strip('"').startswith("."):
            assert set(re.findall(r"\w+", words[1])) <= extras.keys()
        elif program == "pip":
            assert " ".join(words) in camera_server.__doc__


def options(kind):
    found = set()
    for field in fields(kind):
        name = field.name.replace("_", "-")
        nested = is_dataclass(field.default_factory)
        found |= options(field.default_factory) if nested else {f"--{name}", f"--no-{name}"}
    return found


def runs_here(command):
    """It needs no robot, server, weights, cluster or window, and takes seconds."""
    needs = ("policy", "view", "legs", "local_model")
    if any(getattr(command, option, None) for option in needs) or getattr(command, "robot", "sim") != "sim":
        return False
    if isinstance(command, arguments.View):
        return bool(command.save)
    if isinstance(command, arguments.Verify):
        return command.segmenter == "cached"
    quick = (arguments.Demo, arguments.Run, arguments.Check, arguments.Plan, arguments.Import, arguments.Collect)
    return isinstance(command, (*quick, arguments.Annotate))


@pytest.mark.parametrize("page", [page for page in PAGES if page not in ("g1.md", "lerobot.md") and commands(page)])
def test_commands_run(page, folder, scene, capfd):  # noqa: F811
    """In the page's order, with one episode for many and a scripted model."""
    frame, lines = (
        SceneRenderer().render_frame(basket()),
        [words for program, *words in commands(page) if program == "potvla"],
    )
    (folder / "view.jpg").write_bytes(encode_color(frame.color))
    write_bag(folder / "my.bag", scene, "ros1")
    if any("my-images" in words for words in lines):
        write_images(folder / "my-images", mask="masks/{query}/{}.png")
        (folder / "camera.json").write_text(json.dumps({"camera": asdict(frame.camera)}))
    if not any(words[0] == "import" for words in lines):
        potvla.RecordingWriter("my-recording").add(frame)
    if any(words[0] == "plan" for words in lines):
        (folder / "task.yaml").unlink()
    if any(words[0] == "view" for words in lines):
        pytest.importorskip("rerun", reason="needs the view extra")
        potvla.RecordingWriter("runs/demo").add(frame)
    with serving(BOTH_BALLS) as server:
        scaled = {"--episodes": "1", "--endpoint": server.url}
        for written in lines:
            words = [written[0], *(scaled.get(before, word) for before, word in pairwise(written))]
            if runs_here(command := arguments.parse_arguments(words)):
                assert getattr(command, "endpoint", None) in (None, server.url)
                code, (out, err) = main([*words, "--json"]), capfd.readouterr()
                assert code == (json.loads(out).get("status") not in (None, "done") and words[0] != "view"), err
    assert page != "README.md" or (folder / "checked/report.html").exists()


def test_task_reference_is_complete():
    listed = {word for words in mentions("task-files.md") for word in words}
    keys = {field.alias or name for model in (ObjectSpec, Subtask) for name, field in model.model_fields.items()}
    assert {*keys, *TYPES, *KINDS, *Role, *Reason, *Recovery} <= listed


def test_paper_map_paths_exist():
    paths = [word for word, *_ in mentions("how-it-works.md") if word.endswith((".py", "/"))]
    assert len(paths) > 15 and not [path for path in paths if not (ROOT / "src/potvla" / path).exists()]


@every_page
def test_links_resolve(page):
    page = PAGES[page]
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
