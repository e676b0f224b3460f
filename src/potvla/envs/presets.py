"""One call from a stock environment to a monitored one."""

import math
from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

import gymnasium

from potvla.envs.gripper import Gripper
from potvla.envs.libero_goals import create_libero_plan
from potvla.envs.mujoco_adapter import MujocoAdapter
from potvla.envs.robosuite_env import RobosuiteEnv, get_robosuite_env
from potvla.envs.wrapper import MonitorWrapper, PlanSource
from potvla.errors import PotvlaError
from potvla.observation import Side


def wrap_mujoco(
    env: gymnasium.Env,
    plan: PlanSource,
    cameras: str | Sequence[str],
    grippers: Mapping[Side, Gripper] | None = None,
    **options: Any,
) -> MonitorWrapper:
    """Monitor an environment whose ``unwrapped`` has MuJoCo's ``model`` and ``data``.

    ``options`` are the keyword arguments of ``MujocoAdapter`` and ``MonitorWrapper``.
    """
    inner: Any = env.unwrapped
    if not (hasattr(inner, "model") and hasattr(inner, "data")):
        raise PotvlaError(f"env: expected the attributes model and data on {type(inner).__name__}")
    return _wrap_env(
        env, plan, get_physics=lambda: (inner.model, inner.data), cameras=cameras, grippers=grippers, **options
    )


def wrap_metaworld(env: gymnasium.Env, plan: PlanSource, **options: Any) -> MonitorWrapper:
    """Monitor a Meta-World environment through a fixed camera and the gripper's."""
    gripper = Gripper(("leftpad_geom", "rightpad_geom"), ("leftEndEffector", "rightEndEffector"))
    options = {"cameras": ("corner4", "gripperPOV"), "grippers": {"right": gripper}, **options}
    options.setdefault("base_yaw_rad", math.pi / 2)  # The Sawyer faces +y.
    return wrap_mujoco(env, plan, **options)


def wrap_robosuite(env: Any, plan: PlanSource, **options: Any) -> MonitorWrapper:
    """Monitor a robosuite environment through ``agentview`` and the first wrist camera. The result is Gymnasium's."""
    inner = get_robosuite_env(env)
    cameras = [name for name in ("agentview", "robot0_eye_in_hand") if name in inner.sim.model.camera_names]
    defaults = {
        "get_physics": lambda: (inner.sim.model._model, inner.sim.data._data),
        "cameras": cameras,
        "grippers": _find_robosuite_grippers(inner),
        "base_body": inner.robots[0].robot_model.root_body,
        "geom_groups": (1,),  # Group 0 has the collision shapes.
    }
    return _wrap_env(env if isinstance(env, gymnasium.Env) else RobosuiteEnv(env), plan, **defaults | options)


def wrap_libero(env: Any, plan: PlanSource = create_libero_plan, **options: Any) -> MonitorWrapper:
    """Monitor a LIBERO environment. By default the plan is its BDDL goal, converted after each reset."""
    return wrap_robosuite(env, plan, **options)


def _wrap_env(env: gymnasium.Env, plan: PlanSource, **options: Any) -> MonitorWrapper:
    has_segmenter = options.get("segmenter") is not None
    options = {"color": has_segmenter or options.get("ask") is not None, "masks": not has_segmenter, **options}
    adapter_options = {key: options.pop(key) for key in signature(MujocoAdapter).parameters if key in options}
    return MonitorWrapper(env, plan, MujocoAdapter(**adapter_options), **options)


def _find_robosuite_grippers(env: Any) -> dict[Side, Gripper]:
    """The first gripper that has finger pads is the right hand, and the second the left."""
    models = [
        model
        for robot in env.robots
        for model in (robot.gripper.values() if isinstance(robot.gripper, dict) else [robot.gripper])
    ]
    pads = [[model.important_geoms.get(f"{side}_fingerpad") for side in ("left", "right")] for model in models]
    grippers = [Gripper((left[0], right[0])) for left, right in pads if left and right]
    sides: tuple[Side, Side] = ("right", "left")
    return dict(zip(sides, grippers, strict=False))
