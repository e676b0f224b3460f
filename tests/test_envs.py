"""The Gymnasium wrapper, on a small MuJoCo model with real physics. tests/simulators has the stock environments."""

import ctypes.util
import math

import gymnasium
import mujoco
import numpy as np
import pytest

import potvla
from potvla.envs import Gripper, MujocoAdapter, wrap_mujoco
from potvla.geometry import transform_points
from potvla.plan.schema import Plan

XML = """
<mujoco>
  <option timestep="0.004" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <worldbody>
    <light pos="0 0 2"/>
    <geom type="plane" size="2 2 0.1"/>
    <camera name="front" pos="0.05 -0.45 0.45" xyaxes="1 0 0 0 1 1"/>
    <camera name="offset" pos="0.05 -0.45 0.45" xyaxes="1 0 0 0 1 1"
            resolution="240 180" sensorsize="4 3" focalpixel="250 220" principalpixel="15 -10"/>
    <geom type="box" pos="0.05 -0.3 0.3" size="0.2 0.002 0.2" rgba="1 1 1 0.3" contype="0" conaffinity="0"/>
    <body name="blue_block" pos="0.15 0 0.02"><geom type="box" size="0.05 0.05 0.02" rgba="0 0 1 1"/></body>
    <body name="cube_1" pos="0 0 0.02"><freejoint/><geom type="box" size="0.02 0.02 0.02" rgba="1 0 0 1"/></body>
    <body name="cube_2" pos="-0.15 0.1 0.02"><freejoint/><geom type="box" size="0.02 0.02 0.02"/></body>
    <body name="hand" pos="0 0 0.2" gravcomp="1">
      <joint name="x" type="slide" axis="1 0 0"/><joint name="z" type="slide" axis="0 0 1"/>
      <geom type="box" pos="0 0 0.05" size="0.05 0.01 0.01" contype="0" conaffinity="0"/>
      <camera name="wrist" pos="0 -0.08 0.12" xyaxes="1 0 0 0 1 0.3" fovy="75"/>
      <body pos="-0.002 0 0" gravcomp="1">
        <joint name="left" type="slide" axis="-1 0 0" armature="0.1"/>
        <geom name="left" type="box" size="0.002 0.01 0.012"/>
      </body>
      <body pos="0.002 0 0" gravcomp="1">
        <joint name="right" type="slide" axis="1 0 0" armature="0.1"/>
        <geom name="right" type="box" size="0.002 0.01 0.012"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="x" kp="100" kv="15"/><position joint="z" kp="200" kv="25"/>
    <position joint="left" kp="300" kv="10"/><position joint="right" kp="300" kv="10"/>
  </actuator>
</mujoco>
"""
GRIPPERS = {"right": Gripper(("left", "right"))}
OPEN, CLOSED = 0.04, -0.01


class StackEnv(gymnasium.Env):
    """An action is the hand's x and z and the finger position. As in LIBERO, success does not wait for the release."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (3,), np.float64)

    def __init__(self, terminates=False):
        self.model = mujoco.MjModel.from_xml_string(XML)
        self.data, self.terminates = mujoco.MjData(self.model), terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        mujoco.mj_forward(self.model, self.data)
        return self.data.body("cube_1").xpos.copy(), {}

    def step(self, action):
        self.data.ctrl[:] = action[0], action[1] - 0.2, action[2], action[2]
        mujoco.mj_step(self.model, self.data, 25)
        position = self.data.body("cube_1").xpos.copy()
        success = bool(math.dist(position, (0.15, 0, 0.06)) < 0.02)
        return position, 0.0, success and self.terminates, False, {"success": success}


def create_plan(item="cube 1", support="blue block"):
    subtasks = [
        {"name": "take", "type": "pick", "roles": {"target": "item"}},
        {"name": "put", "type": "place", "roles": {"target": "item", "support": "block"}},
    ]
    objects = {"item": {"query": item}, "block": {"query": support}}
    return Plan.model_validate({"task_id": "stack", "objects": objects, "subtasks": subtasks})


def list_actions(x=0.15, z=0.062, releases=True):
    grip = OPEN if releases else CLOSED
    waypoints = [
        (0, 0.2, OPEN),
        (0, 0.02, OPEN),
        (0, 0.02, CLOSED),
        (0, 0.12, CLOSED),
        (x, 0.12, CLOSED),
        (x, z, CLOSED),
    ]
    waypoints += [(x, z, grip), *[(x, 0.2 if releases else z, grip)] * 3]
    return [np.array(waypoint, float) for waypoint in waypoints for _ in range(6)]


def create_env(terminates=False, plan=None, cameras=("front", "wrist"), **options):
    return wrap_mujoco(StackEnv(terminates), plan or create_plan(), cameras, GRIPPERS, size=(240, 180), **options)


def run_episode(env, actions):
    """Return the info of each step, and whether the episode terminated."""
    infos = [env.reset()[1]]
    for action in actions:
        *_, terminated, _, info = env.step(action)
        infos.append(info)
        if terminated:
            break
    return infos, terminated


@pytest.fixture(autouse=True)
def use_osmesa(monkeypatch):
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("libosmesa6 is not installed")
    monkeypatch.setenv("PYOPENGL_PLATFORM", "osmesa")
    from mujoco import osmesa

    monkeypatch.setattr(mujoco, "GLContext", osmesa.GLContext, raising=False)


@pytest.mark.parametrize("camera", ["front", "offset", "wrist"])
def test_masked_depth_lies_on_the_true_surface(camera):
    env = create_env(cameras=camera, base_body="blue_block", base_yaw_rad=1.0, color=True)
    env.reset()
    (observation,) = env.adapter.read_observations()
    mask = next(each.mask for each in observation.detections if each.query == "cube 1")
    v, u = mask.nonzero()
    points = observation.camera.unproject(u, v, observation.depth[v, u] * observation.camera.depth_scale)
    points = transform_points(observation.T_world_base @ observation.T_base_cam, points)
    assert np.abs(points - (0, 0, 0.02)).max(axis=1) == pytest.approx(0.02, abs=0.0004)
    assert observation.color[mask].mean(axis=0).argmax() == 0
    assert (observation.T_world_base @ observation.hands["right"].T_base_hand)[:3, 3] == pytest.approx((0, 0, 0.2))


@pytest.mark.parametrize(
    ("height", "finger", "expected"), [(0.02, CLOSED, True), (0.1, CLOSED, False), (0.02, 0.03, False)]
)
def test_gripper_holds_only_when_an_object_stops_it(height, finger, expected):
    env = StackEnv()
    env.reset()
    for action in [(0, 0.2, OPEN)] * 3 + [(0, height, OPEN)] * 6 + [(0, height, finger)] * 4:
        env.step(action)
    assert GRIPPERS["right"].read_hand(env.model, env.data, np.eye(4)).holding is expected


@pytest.mark.parametrize(
    ("actions", "expected"),
    [(list_actions(), True), (list_actions(0.24, 0.022), False), (list_actions(releases=False), False)],
)
def test_is_success_needs_the_goal_and_the_release(actions, expected):
    infos, terminated = run_episode(create_env(terminate=True), actions)
    assert (terminated, infos[-1]["is_success"], infos[-1]["verdict"].status == "done") == (expected,) * 3
    assert not any(info["is_success"] for info in infos[:-1])
    assert infos[-1]["tokens"]["x_t_obj"].shape == (8, 33) and infos[-1]["tokens"]["token_mask"].any()
    assert [name for info in infos for name in info["verdict"].completed][:2] == ["take", "put"][: 1 + expected]


def test_termination_on_the_simulators_success_waits_for_the_verdict():
    infos, terminated = run_episode(create_env(terminates=True), list_actions())
    assert terminated and infos[-1]["is_success"] and sum(info["env_success"] for info in infos) > 3
    infos, terminated = run_episode(create_env(terminates=True, settle_timeout_s=1), list_actions(releases=False))
    assert terminated and not infos[-1]["is_success"] and sum(info["env_success"] for info in infos) in (11, 12)


@pytest.mark.parametrize("vector_type", [gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv])
def test_vector_environment_stacks_infos_and_resets_each_monitor(vector_type, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    envs = vector_type([lambda: create_env(terminate=True, cameras="front")] * 2)
    envs.reset()
    for actions in zip(list_actions(), list_actions(0.24, 0.022), strict=True):
        *_, terminated, _, infos = envs.step(np.array(actions))
        if terminated.any():
            break
    assert terminated.tolist() == infos["is_success"].tolist() == [True, False]
    assert infos["tokens"]["x_t_obj"].shape == (2, 8, 33) and infos["verdict"][0].status == "done"
    assert envs.step(np.array(actions))[-1]["verdict"][0].subtask == "take"
    envs.close()


def test_environments_own_opengl_context_stays_current():
    env = create_env()
    from OpenGL import osmesa

    context = mujoco.GLContext(16, 16)
    context.make_current()
    expected = osmesa.OSMesaGetCurrentContext().address
    env.reset()
    env.close()
    assert osmesa.OSMesaGetCurrentContext().address == expected


def test_query_without_a_number_gives_a_mask_for_each_instance():
    env = StackEnv()
    env.reset()
    adapter = MujocoAdapter(lambda: (env.model, env.data), "front", bodies={"Table": "blue_block"})
    adapter.reset(create_plan("Cube", "table"))
    assert [each.query for each in adapter.read_observations()[0].detections] == ["Cube", "Cube", "table"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"plan": create_plan(support="blue blok")}, "Did you mean 'blue block'"),
        ({"plan": create_plan("cube", "cube 2")}, "both name 'cube_2'"),
        ({"bodies": {"cube 1": "cube"}}, r"bodies\['cube 1'\]: unknown body or geom"),
        ({"cameras": "frnt"}, "unknown camera 'frnt'"),
        ({"cameras": ()}, "cameras: expected one or more"),
        ({"rate_hz": 0}, "rate_hz: expected a positive number"),
    ],
)
def test_bad_setup_names_its_cause(options, expected):
    with pytest.raises(potvla.PotvlaError, match=expected):
        create_env(**options).reset()


def test_state_restored_outside_reset_is_refused():
    env = create_env()
    run_episode(env, list_actions()[:4])
    env.unwrapped.reset()
    with pytest.raises(potvla.PotvlaError, match="time stepped back"):
        env.step(list_actions()[0])
