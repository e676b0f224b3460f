"""Verdicts and object tokens for Gymnasium, robosuite, LIBERO and Meta-World environments."""

from potvla.envs.gripper import Gripper
from potvla.envs.libero_goals import create_libero_plan
from potvla.envs.mujoco_adapter import MujocoAdapter
from potvla.envs.presets import wrap_libero, wrap_metaworld, wrap_mujoco, wrap_robosuite
from potvla.envs.wrapper import Adapter, MonitorWrapper

__all__ = [
    "Adapter",
    "Gripper",
    "MonitorWrapper",
    "MujocoAdapter",
    "create_libero_plan",
    "wrap_libero",
    "wrap_metaworld",
    "wrap_mujoco",
    "wrap_robosuite",
]
