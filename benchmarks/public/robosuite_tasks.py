"""LIBERO's and robosuite's tasks: each one's environment, plan, and steps for the teacher."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch
from xml.etree import ElementTree

import numpy as np
import robosuite
from libero.libero import get_libero_path
from libero.libero.envs.env_wrapper import ControlEnv
from robosuite.utils.binding_utils import MjSim

from potvla.envs import create_libero_plan, wrap_robosuite
from potvla.envs.robosuite_env import get_robosuite_env
from potvla.plan.schema import Plan
from public.cache import TaskCache
from public.keyframes import Articulation, InfeasibleEndingError, KeyframeTeacher, Placement, Step
from public.meshes import decimate_meshes
from public.recorder import Recorder

_MAX_ATTEMPT_COUNT, _UPRIGHT_ATTEMPT_COUNT = 14, 7
_RELEASED = {"kind": "released", "args": ["target"]}


def create_env(task: str, color: bool = False) -> Any:
    """Return a stock environment without its own renderer. Without ``color``, its textures are not loaded."""
    options = {"use_camera_obs": False, "has_offscreen_renderer": False, "hard_reset": False}
    compile_model = MjSim.from_xml_string
    with (
        nullcontext()
        if color
        else patch.object(MjSim, "from_xml_string", lambda xml: compile_model(_strip_textures(xml)))
    ):
        if task.startswith("robosuite/"):
            return robosuite.make(task.removeprefix("robosuite/"), robots="Panda", **options)
        return ControlEnv(str(Path(get_libero_path("bddl_files"), f"{task}.bddl")), **options)


def generate_endings(task: str, cache: TaskCache, layouts: list[list[bool]], seed: int, color: bool) -> None:
    """For each layout, reset the environment, and add an ending with each of the labels that it lists."""
    np.random.seed(seed)
    stock, rng = create_env(task, color), np.random.default_rng(seed)
    inner, env = get_robosuite_env(stock), wrap_robosuite(stock, create_libero_plan, color=color)
    decimate_meshes(inner.sim.model._model, "robot0_base")
    for labels in layouts:
        stock.reset()
        plan, steps = _describe_robosuite(task, inner) if task.startswith("robosuite/") else _describe_libero(inner)
        recorder = Recorder(env, plan, cache, lambda: bool(inner._check_success()), [step.joint_id for step in steps])
        teacher = KeyframeTeacher(recorder, rng)
        for success in labels:
            for attempt in range(_MAX_ATTEMPT_COUNT):
                try:
                    is_at_rest = teacher.simulate_ending(steps, not success, attempt >= _UPRIGHT_ATTEMPT_COUNT)
                except InfeasibleEndingError:
                    continue
                if is_at_rest and (label := recorder.compute_label()).success == success:
                    recorder.store_ending(label)
                    break
    env.close()


def _strip_textures(xml: str) -> str:
    """Replace each texture file by a flat colour: decoding them is most of an environment's start-up time."""
    root = ElementTree.fromstring(xml)
    for texture in root.iter("texture"):
        if texture.attrib.pop("file", None):
            texture.attrib |= {"builtin": "flat", "width": "2", "height": "2"}
    return ElementTree.tostring(root, encoding="unicode")


def _describe_libero(env: Any) -> tuple[Plan, list[Step]]:
    plan = create_libero_plan(env)
    # An object is stacked only after its support has been put in place.
    goals = sorted((subtask.name.split() for subtask in plan.subtasks), key=_get_step_order)
    if others := [f"{name}_main" for name in _list_look_alikes(env, plan)]:
        extra = {name: {"query": name.removesuffix("_main").replace("_", " ")} for name in others}
        data = plan.model_dump(exclude_none=True, by_alias=True)
        plan = Plan.model_validate({**data, "objects": data["objects"] | extra})
    return plan, [_create_libero_step(env, *goal) for goal in goals if goal not in env.parsed_problem["initial_state"]]


def _get_step_order(goal: list[str]) -> int:
    return {"on": 2, "in": 1, "close": 3}.get(goal[0], 0)


def _list_look_alikes(env: Any, plan: Plan) -> Iterator[str]:
    """Yield the objects that share a category with one of the plan's. Their masks are rendered as distractors."""
    for names in env.parsed_problem["objects"].values():
        if plan.objects.keys() & names:
            yield from (name for name in names if name not in plan.objects)


def _create_libero_step(env: Any, kind: str, name: str, destination: str = "") -> Step:
    model, data = env.sim.model._model, env.sim.data._data
    site = env.object_sites_dict.get(name)
    joint_id = model.joint((site or env.get_object(name)).joints[-1]).id
    if not destination:
        ranges = env.get_object(site.parent_name if site else name).object_properties["articulation"]
        low, high = model.jnt_range[joint_id]
        if kind == "close":
            return Articulation(joint_id, min(ranges["default_close_ranges"]), high)
        return Articulation(joint_id, min(ranges[f"default_{kind}_ranges"], key=abs), max(low, high, key=abs))
    if destination not in env.object_sites_dict:
        return Placement(joint_id, data.xpos[env.obj_body_id[destination]], np.full(2, 0.03), 0.0)
    region = data.site(destination)
    half_size = np.abs(region.xmat.reshape(3, 3)) @ model.site_size[region.id]
    return Placement(joint_id, region.xpos, half_size[:2], -half_size[2] if kind == "in" else 0.0)


def _describe_robosuite(task: str, env: Any) -> tuple[Plan, list[Step]]:
    """The thresholds and regions are those of each task's ``_check_success``."""
    model, data, name = env.sim.model._model, env.sim.data._data, task.removeprefix("robosuite/")
    objects: dict[str, Any]
    subtask: dict[str, Any] = {"type": "place", "preconditions": [], "roles": {"target": "item", "destination": "goal"}}
    if name == "Door":
        objects, joint_id = {"item": {"query": "door door", "flat": True}}, model.joint("Door_hinge").id
        goals = [{"kind": "rotation", "args": ["target"], "value": 0.3}, _RELEASED]
        subtask = {"type": "open", "roles": {"target": "item"}, "goals": goals}
        step: Step = Articulation(joint_id, 0.3, model.jnt_range[joint_id, 1])
    elif name == "Stack":
        objects = {"item": {"query": "cubeA"}, "goal": {"query": "cubeB"}}
        subtask["roles"] = {"target": "item", "support": "goal"}
        step = Placement(model.joint("cubeA_joint0").id, data.body("cubeB_main").xpos, np.full(2, 0.025), 0.0)
    elif name.startswith("PickPlace"):
        item, center = name.removeprefix("PickPlace"), env.target_bin_placements[env.object_id]
        half_size = np.array(env.bin_size[:2]) / 4
        region = {"min": (center - (*half_size, 0)).tolist(), "max": (center + (*half_size, 0.1)).tolist()}
        objects = {"item": {"query": item}, "goal": {"region": region}}
        step = Placement(model.joint(f"{item}_joint0").id, center, half_size, 0.02)
    else:
        item = f"{name.removeprefix('NutAssembly')}Nut"
        peg = np.array(
            [*model.body_pos[(env.peg1_body_id, env.peg2_body_id)[env.nut_id], :2], env.table_offset[2] + 0.01]
        )
        objects = {"item": {"query": item}, "goal": {"region": {"min": peg.tolist(), "max": peg.tolist()}}}
        # The nut's handle puts the centre of its box 2 cm from its hole.
        subtask["goals"] = [{"kind": "distance", "args": ["target", "destination"], "value": 0.04}, _RELEASED]
        step = Placement(model.joint(f"{item}_joint0").id, peg, np.full(2, 0.006), 0.0)
    return Plan.model_validate({"task_id": name, "objects": objects, "subtasks": [{"name": name, **subtask}]}), [step]
