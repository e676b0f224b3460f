"""The wrappers on stock LIBERO, robosuite and Meta-World environments: ``make test-simulators``."""

import numpy as np
import pytest
from doc_examples import blocks

from potvla.envs import create_libero_plan, wrap_metaworld
from potvla.plan.schema import Plan

pytest.importorskip("libero", reason="needs .venv-simulators")

import gymnasium
import metaworld.policies
from public.robosuite_tasks import create_env

LIBERO_EXAMPLE, STEP_EXAMPLE, ROBOSUITE_EXAMPLE = blocks("environments.md", "python")
STACK_TASK = """
task_id: stack
objects: {red: {query: red cube}, green: {query: green cube}}
subtasks:
  - {name: take, type: pick, roles: {target: red}}
  - {name: put, type: place, roles: {target: red, support: green}}
"""


def run_pick_and_place(env, observation, item, destination, height):
    """Script the operational-space controller, and return each step's info."""
    start, goal, infos = observation[f"{item}_pos"], observation[f"{destination}_pos"] + (0, 0, height), []
    up = np.array([0, 0, 0.15])
    path = [(start + up, -1, 18), (start, -1, 14), (start, 1, 10), (start + up, 1, 12), (goal + up / 2, 1, 24)]
    for position, grip, step_count in [*path, (goal, 1, 10), (goal, -1, 8), (goal + up, -1, 30)]:
        for _ in range(step_count):
            action = [*np.clip(20 * (position - observation["robot0_eef_pos"]), -1, 1), 0, 0, 0, grip]
            observation, _, terminated, _, info = env.step(np.array(action))
            infos.append(info)
            if terminated:
                return infos
    return infos


def test_libero_example_reaches_done_after_the_simulators_success():
    np.random.seed(0)
    names = {"stock_env": create_env("libero_object/pick_up_the_butter_and_place_it_in_the_basket")}
    assert len([line for line in LIBERO_EXAMPLE.splitlines() if line]) == 3
    exec(LIBERO_EXAMPLE, names)
    for _ in range(8):  # Objects start above the floor.
        exec(STEP_EXAMPLE, names := names | {"action": np.zeros(7)})
    assert names["env"].observation_space.contains(names["observation"])
    infos = run_pick_and_place(names["env"], names["observation"], "butter_1", "basket_1", 0.16)
    assert [info["is_success"] for info in infos] == [False] * (len(infos) - 1) + [True]
    assert infos[-2]["env_success"]


def test_robosuite_example_reaches_done(tmp_path, monkeypatch):
    import robosuite

    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.yaml").write_text(STACK_TASK)
    np.random.seed(0)
    controller = robosuite.load_controller_config(default_controller="OSC_POSE")
    options = {"use_camera_obs": False, "has_offscreen_renderer": False, "controller_configs": controller}
    exec(ROBOSUITE_EXAMPLE, names := {"stock_env": robosuite.make("Stack", robots="Panda", **options)})
    infos = run_pick_and_place(names["env"], names["observation"], "cubeA", "cubeB", 0.05)
    assert infos[-1]["is_success"] and all(info["env_success"] for info in infos if info["is_success"])


def test_metaworld_expert_closes_the_drawer():
    goals = [{"kind": "displacement", "args": ["target"], "value": 0.1}]
    subtask = {"name": "close", "type": "close", "roles": {"target": "drawer"}, "goals": goals}
    plan = Plan.model_validate(
        {"task_id": "close", "objects": {"drawer": {"query": "drawer link"}}, "subtasks": [subtask]}
    )
    env = wrap_metaworld(gymnasium.make("Meta-World/MT1", env_name="drawer-close-v3", seed=0), plan, terminate=True)
    (observation, info), policy = env.reset(), metaworld.policies.SawyerDrawerCloseV3Policy()
    for _ in range(250):
        observation, _, terminated, _, info = env.step(policy.get_action(observation).clip(-1, 1))
        if terminated:
            break
    assert info["is_success"] and info["env_success"]


@pytest.mark.parametrize(
    ("task", "expected_kinds"),
    [
        ("libero_goal/open_the_top_drawer_and_put_the_bowl_inside", ["contained"]),
        ("libero_10/KITCHEN_SCENE3_turn_on_the_stove_and_put_the_moka_pot_on_it", ["rotation", "supported"]),
        ("libero_90/KITCHEN_SCENE7_open_the_microwave", ["rotation"]),
        (
            "libero_10/KITCHEN_SCENE4_put_the_black_bowl_in_the_bottom_drawer_of_the_cabinet_and_close_it",
            ["contained", "opening"],
        ),
    ],
)
def test_libero_plan_does_not_depend_on_the_state(task, expected_kinds):
    env = create_env(task)
    env.reset()
    expected = create_libero_plan(env)
    assert [subtask.goals[0].kind for subtask in expected.subtasks] == expected_kinds
    env.sim.data.qpos[:] += 0.05
    env.sim.forward()
    assert create_libero_plan(env) == expected
