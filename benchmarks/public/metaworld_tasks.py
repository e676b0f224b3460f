"""Meta-World's tasks. Its scripted experts run with full physics, stop early or late, release and withdraw."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import mujoco
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

from potvla.envs import wrap_metaworld
from potvla.geometry import Array
from potvla.plan.schema import Plan
from public.cache import TaskCache
from public.keyframes import NEAR_MISS_RANGE_M
from public.labels import compute_joint_radius
from public.meshes import decimate_meshes
from public.recorder import FRAME_PERIOD_S, START_FRAME_COUNT, Recorder

_MAX_STEP_COUNT, _STEP_COUNT_AFTER_SUCCESS, _MAX_ATTEMPT_COUNT = 300, 40, 6


class Goal(NamedTuple):
    body: str
    kind: str
    radius_m: float = 0.0
    """For ``distance`` and ``aligned``: that of the task's own check, about the goal that the task gives a policy."""


GOALS = {
    "push": Goal("obj", "distance", 0.05),
    "push-wall": Goal("obj", "distance", 0.07),
    "push-back": Goal("obj", "distance", 0.07),
    "sweep-into": Goal("obj", "aligned", 0.05),
    "soccer": Goal("soccer_ball", "distance", 0.07),
    "coffee-push": Goal("obj", "aligned", 0.07),
    "coffee-pull": Goal("obj", "aligned", 0.07),
    "plate-slide": Goal("puck_channel", "distance", 0.07),
    "plate-slide-side": Goal("puck_channel", "distance", 0.07),
    "bin-picking": Goal("obj", "distance", 0.05),
    "shelf-place": Goal("obj", "distance", 0.07),
    "hand-insert": Goal("obj", "distance", 0.05),
    **dict.fromkeys(("drawer-open", "drawer-close"), Goal("drawer_link", "displacement")),
    **dict.fromkeys(("window-open", "window-close"), Goal("windowb_a", "displacement")),
    **dict.fromkeys(("door-open", "door-close"), Goal("door_link", "rotation")),
    "faucet-open": Goal("faucet_link2", "rotation"),
}


class _State(NamedTuple):
    data: Array
    frame_count: int
    position: Array
    check: bool


def generate_endings(task: str, cache: TaskCache, layouts: list[list[bool]], seed: int, color: bool) -> None:
    """For each layout, run the expert once, and branch an ending with each of the labels that it lists."""
    name, rng = task.removeprefix("metaworld/"), np.random.default_rng(seed)
    stock, goal = ALL_V3_ENVIRONMENTS[f"{name}-v3"](), GOALS[name]
    stock._partially_observable, stock._freeze_rand_vec, stock._set_task_called = False, False, True
    del stock.sawyer_observation_space  # It is cached, and would clip the goal to 0.
    np.random.seed(seed)
    env, model = wrap_metaworld(stock, _create_plan, bodies={"item": goal.body}, color=color), stock.model
    decimate_meshes(model, "hand")
    body_id = model.body(goal.body).id
    joint_ids = np.flatnonzero(np.isin(model.jnt_bodyid, [body_id, *np.flatnonzero(model.body_parentid == body_id)]))

    def check_success() -> bool:
        return bool(stock.evaluate_state(stock._get_obs(), np.zeros(4, np.float32))[1]["success"])

    for labels in layouts:
        for _ in range(_MAX_ATTEMPT_COUNT):  # An expert fails on some layouts.
            stock.reset()
            mujoco.mj_forward(model, stock.data)
            value = goal.radius_m or _find_joint_threshold(stock, joint_ids[0], check_success)
            recorder = Recorder(env, _create_plan(name, stock, value), cache, check_success, joint_ids.tolist())
            states = _run_expert(stock, ENV_POLICY_MAP[f"{name}-v3"](), recorder)
            if any(state.check for state in states):
                with _disable_robot_collisions(model):
                    _branch_endings(stock, recorder, states, labels, rng)
                break
    env.close()


def _create_plan(name: str, env: Any, value: float) -> Plan:
    goal = GOALS[name]
    objects: dict[str, Any] = {"item": {"query": "item"}}
    subtask: dict[str, Any] = {"type": "turn" if goal.kind == "rotation" else "open", "roles": {"target": "item"}}
    if goal.radius_m:
        objects["goal"] = {"region": dict.fromkeys(("min", "max"), env._target_pos.tolist())}
        subtask = {"type": "push", "roles": {"target": "item", "destination": "goal"}}
    goals = [{"kind": goal.kind, "args": list(subtask["roles"]), "value": value}]
    subtask |= {"name": name, "goals": [*goals, {"kind": "released", "args": ["target"]}]}
    return Plan.model_validate({"task_id": name, "objects": objects, "subtasks": [subtask]})


def _find_joint_threshold(env: Any, joint_id: int, check_success: Any) -> float:
    """Restate the task's goal, a distance of the handle, as the least travel of its joint from the fixed start."""
    model, data, address = env.model, env.data, env.model.jnt_qposadr[joint_id]
    start, step = float(data.qpos[address]), 0.001 / compute_joint_radius(model, data, joint_id)
    for travel in (sign * index * step for index in range(2000) for sign in (1, -1)):
        data.qpos[address] = start + travel
        mujoco.mj_kinematics(model, data)
        if check_success():
            data.qpos[address] = start
            mujoco.mj_kinematics(model, data)
            return round(abs(travel), 4)
    raise ValueError(f"no position of joint {joint_id} satisfies the task's check")


def _run_expert(env: Any, policy: Any, recorder: Recorder) -> list[_State]:
    """Record the expert's rollout, and return the state after each step."""
    states: list[_State] = []
    for _ in range(START_FRAME_COUNT):
        recorder.add_frame(holding=False)
    observation, steps_per_frame = env._get_obs(), round(FRAME_PERIOD_S / env.dt)
    for index in range(1, _MAX_STEP_COUNT):
        observation, _, _, _, info = env.step(policy.get_action(observation).clip(-1, 1))
        if index % steps_per_frame == 0:
            recorder.add_frame(_read_holding(recorder))
        state = _State(_save_state(env), len(recorder.frames), observation[4:7].copy(), bool(info["success"]))
        states.append(state)
        if sum(state.check for state in states) > _STEP_COUNT_AFTER_SUCCESS:
            break
    return states


def _branch_endings(
    env: Any, recorder: Recorder, states: list[_State], labels: list[bool], rng: np.random.Generator
) -> None:
    """A near miss stops the expert where its object is a few centimetres short of where it first succeeds."""
    rollout, first = recorder.frames, next(index for index, state in enumerate(states) if state.check)
    shortfalls = np.array([np.linalg.norm(state.position - states[first].position) for state in states[:first]])
    for success in labels:
        for _ in range(_MAX_ATTEMPT_COUNT):
            shortfall = rng.uniform(*NEAR_MISS_RANGE_M)
            state = states[rng.integers(first, len(states)) if success else np.abs(shortfalls - shortfall).argmin()]
            mujoco.mj_setState(env.model, env.data, state.data, _STATE_SPEC)
            env.data.qvel[:] = 0  # A door or a puck would coast on, far past the aimed position.
            recorder.frames = rollout[: state.frame_count]
            retreat = np.array([*rng.uniform(-0.04, 0.04, 2), rng.uniform(0.18, 0.24)])
            mujoco.mj_kinematics(env.model, env.data)
            env.data.mocap_pos[0] = env.data.body("hand").xpos
            for shift in (
                np.zeros(3),
                retreat * 0.6,
                retreat * 0.4 - (0, 0.12, 0),
                np.zeros(3),
            ):  # Then toward the base.
                _advance(env, shift)
                recorder.add_frame(_read_holding(recorder))
            is_at_rest = recorder.settle(lambda: _advance_objects(env))
            if is_at_rest and (label := recorder.compute_label()).success == success:
                recorder.store_ending(label)
                break


_STATE_SPEC = mujoco.mjtState.mjSTATE_INTEGRATION


def _save_state(env: Any) -> Array:
    state = np.empty(mujoco.mj_stateSize(env.model, _STATE_SPEC))
    mujoco.mj_getState(env.model, env.data, state, _STATE_SPEC)
    return state


def _advance(env: Any, hand_shift: Array) -> None:
    """Run one frame with the gripper open."""
    env.data.ctrl[:], count = (-1, 1), round(FRAME_PERIOD_S / env.dt)
    for _ in range(count):
        env.data.mocap_pos[0] += hand_shift / count
        mujoco.mj_step(env.model, env.data, env.frame_skip)


def _advance_objects(env: Any) -> None:
    """Run one frame, and put the arm back: its elbow drifts, which would make each frame a new view."""
    robot = slice(start := env.model.joint("right_j0").qposadr[0], start + 9)
    qpos = env.data.qpos[robot].copy()
    _advance(env, np.zeros(3))
    env.data.qpos[robot] = qpos


def _read_holding(recorder: Recorder) -> bool:
    return recorder.adapter.grippers["right"].read_hand(recorder.model, recorder.data, np.eye(4)).holding


@contextmanager
def _disable_robot_collisions(model: mujoco.MjModel) -> Iterator[None]:
    """The experts cannot let go: a withdrawing finger would drag the handle that it is hooked in."""
    is_robot = model.body_rootid[model.geom_bodyid] == model.body("hand").rootid
    saved = model.geom_contype.copy(), model.geom_conaffinity.copy()
    model.geom_contype[is_robot] = model.geom_conaffinity[is_robot] = 0
    yield
    model.geom_contype[:], model.geom_conaffinity[:] = saved
