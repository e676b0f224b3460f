import io
import json
import subprocess
import sys
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from scene_renderer import pick, place, plan

from potvla import PotvlaError, load_plan
from potvla.bench.names import TASKS
from potvla.bench.task_registry import find_plan
from potvla.cli.main import main
from potvla.plan.file import plan_text

SCHEMA = json.loads(files("potvla.plan").joinpath("task.schema.json").read_text())
TASK = """\
task_id: ball-to-basket
instruction: Put the ball in the basket.
objects:
  ball: {query: tennis ball}
  basket: {query: gray basket}
subtasks:
  - {name: take, type: pick, roles: {target: ball}}
  - name: drop
    type: place
    roles: {target: ball, destination: basket}
    preconditions: [{kind: grasped, args: [target]}]
    goals: [{kind: contained, args: [target, destination], stable: 3}]
    on_failure: {object_not_grasped: retry}
    horizon: 4
    timeout_s: 30
    retries: 2
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("plans") / "task.yaml"

    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_plan(path)

    return read


def kinds(predicates):
    return [(predicate.kind, *predicate.args) for predicate in predicates]


def test_subtask_type_supplies_defaults():
    on = {"type": "place", "roles": {"target": "ball", "support": "basket"}}
    into, onto, take = plan({"ball": "ball", "basket": "basket"}, place(), on, pick()).subtasks
    assert kinds(into.preconditions) == [("grasped", "target")]
    assert kinds(into.goals) == [("contained", "target", "destination")]
    assert kinds(onto.goals) == [("supported", "target", "support")]
    assert kinds(take.goals) == [("grasped", "target")]


def test_explicit_fields_override_defaults():
    given = place(preconditions=[], goals=[{"kind": "distance", "args": ["ball", "destination"], "op": ">"}])
    (subtask,) = plan({"ball": "ball", "basket": "basket"}, given).subtasks
    assert subtask.preconditions == ()
    assert [(goal.kind, goal.op, goal.value) for goal in subtask.goals] == [("distance", ">", 0.15)]
    assert subtask.resolve_args(subtask.goals[0]) == ("ball", "basket")


def test_goal_persists_until_object_is_moved():
    objects = {"a": "ball", "b": "ball", "basket": "basket", "bin": "bin"}
    look = {"type": "check", "roles": {"target": "b"}}
    steps = (pick("a"), place("a"), pick("b"), place("b"), pick("a"), place("a", "bin"), look)
    assert [index for index, _ in plan(objects, *steps).list_persistent_goals()] == [3, 5]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + TASK.encode(),
        TASK.replace("\n", "\r\n"),
        TASK.replace(": ", ":\t").replace("\n", "\t# note\n\t\n"),
        f"---\n{TASK}---\n",
        f"$schema: task.schema.json\n{TASK}",
        TASK.replace("roles: {target: ball}}", "roles: &held {target: ball}}").replace(
            "{target: ball, destination: basket}", "{<<: [*held, {target: basket}], destination: basket}"
        ),
        TASK.replace("kind: contained", "kind: Contained")
        .replace("{target:", "{TARGET:")
        .replace("type: pick", "type: Pick"),
        TASK.replace("stable: 3", 'stable: "3"').replace("timeout_s: 30", "timeout_s: '30.0'"),
    ],
)
def test_file_encoding_variants_are_equivalent(load, saved):
    assert load(saved) == load(TASK)


@pytest.mark.parametrize("name", ["no", "on", "true", "007", "1.10", "1e3", "2024-01-01", "tasse à café", "球"])
def test_unquoted_names_are_literal(load, name):
    found = load(TASK.replace("  ball:", f"  {name}:").replace("target: ball", f"target: {name}"))
    assert list(found.objects) == [name, "basket"] and found.subtasks[0].roles["target"] == name


def test_json_task_file_loads(load):
    original = load(TASK.replace("Put the ball", "Put the 🎾"))
    assert load(json.dumps(original.model_dump(mode="json"), indent="\t")) == original


@given(
    st.lists(
        st.sampled_from(["no", "on", "1e3", "~", "007"])
        | st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1),
        min_size=2,
        max_size=2,
        unique_by=str.lower,
    ).filter(lambda names: {"target", "destination"}.isdisjoint(name.lower() for name in names))
)
def test_names_round_trip(load, names):
    original = plan(dict(zip(names, names, strict=True)), pick(names[0]), place(*names))
    assert load(plan_text(original)) == original


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("    retries: 2", "    retrys: 2", ["task.yaml:16", "subtasks[1].retrys", "Did you mean 'retries'"]),
        ("kind: contained", "kind: contaned", [":12", "subtasks[1].goals[0].kind", "Did you mean 'contained'"]),
        ("type: pick", "type: grab", [":7", "subtasks[0].type", "pick, place"]),
        ("{target: ball}}", "{target: bal}}", ["subtasks[0].roles.target", "Did you mean 'ball'"]),
        ("{target: ball}}", "{victim: ball}}", ["subtasks[0].roles.victim", "unknown role"]),
        ("{target: ball}}", "{target: ball, Target: basket}}", ["subtasks[0].roles", "twice"]),
        ("{target: ball}}", "{support: ball}}", ["subtasks[0].goals", "target"]),
        ("[target, destination]", "[target]", ["goals[0].args", "expects 2"]),
        ("[target, destination]", "[target, support]", ["goals[0].args", "'support'"]),
        ("[target, destination]", "[target, ball]", ["goals[0].args", "different objects"]),
        ("stable: 3", "stable: 0", ["goals[0].stable", "greater than or equal to 1"]),
        ("stable: 3", "stable: true", ["goals[0].stable", "integer, got 'true'"]),
        ("timeout_s: 30", "timeout_s: .nan", ["timeout_s", "valid number"]),
        ("grasped: retry", "grasped: panic", ["on_failure", "unknown recovery"]),
        ("name: drop", "name: take", ["subtasks[1].name", "earlier subtask"]),
        ("task_id: ball-to-basket\n", "", ["task_id", "required"]),
        ("    horizon: 4", "    retries: 4", [":16", "duplicate key"]),
        ("  basket: {query", "\tbasket: {query", [":5", "not tabs"]),
        ("{query: tennis ball}", "tennis ball", ["objects.ball", "mapping"]),
        ("horizon: 4", "horizon:\xa04", ["no-break spaces"]),
        ("stable: 3", "op: >=", [":12", "in quotes"]),
        ("Put the ball", "Task: put the ball", [":2", "in quotes"]),
        ("timeout_s: 30", "timeout_s: 30,5", [":15", "got '30,5'"]),
        ("tennis ball}", "a, point: [true, 4]}", [":4", "point[0]", "number"]),
        ("tennis ball", "!red ball", [":4", "unknown tag"]),
        ("task_id", "%YAML 1.3\n---\ntask_id", ["not valid YAML", "version"]),
        (TASK, f"{TASK}---\n{TASK}", [":18", "one YAML document"]),
        (TASK, "a: &a [*a]", [":1", "*a"]),
        (TASK, "- &a0 [x]\n" + "".join(f"- &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), ["limit of 50,000"]),
        (TASK, TASK + "#" * 2**20, ["limit of 1 MB"]),
        (TASK, "", ["task.yaml", "mapping"]),
        (TASK, "[" * 5000, ["too deeply"]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_error_names_line_and_field(load, old, new, expected):
    with pytest.raises(PotvlaError) as caught:
        load(TASK.replace(old, new))
    assert [part for part in expected if part not in str(caught.value)] == [], caught.value


@settings(max_examples=300)
@given(st.integers(0, len(TASK)), st.integers(0, 12), st.text("{}[]:,-&*!|<>'\"\\#%?\n\t 0a", max_size=4))
def test_fuzzed_file_loads_or_raises_potvla_error(load, start, cut, inserted):
    try:
        assert load(TASK[:start] + inserted + TASK[start + cut :]).subtasks
    except PotvlaError as error:
        assert "task.yaml" in str(error)


def test_json_schema_is_up_to_date():
    script = "import json, potvla.plan.schema as s; print(json.dumps(s.Plan.model_json_schema(), indent=2))"
    # In a process of its own, since other tests register kinds.
    fresh = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert json.loads(fresh) == SCHEMA, f"run: python -c '{script}' > src/potvla/plan/task.schema.json"


def test_json_schema_validates_task_files():
    validator = pytest.importorskip("jsonschema").Draft202012Validator(SCHEMA)
    for text in (TASK, *(plan_text(find_plan(task)) for task in TASKS)):
        validator.validate(YAML(typ="safe").load(text))
    for word in ("retries", "contained", "pick", "destination:", "object_not_grasped", "retry"):
        assert not validator.is_valid(YAML(typ="safe").load(TASK.replace(word, f"x{word}"))), word


def test_unencodable_name_is_escaped(tmp_path, monkeypatch):
    (tmp_path / "task.yaml").write_bytes(TASK.replace("name: take", "name: 取る").encode())
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    assert main(["check", str(tmp_path / "task.yaml")]) == 0 and rb"\u53d6\u308b (pick" in printed.getvalue()
