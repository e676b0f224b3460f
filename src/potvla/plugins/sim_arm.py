"""The simulated arm as LeRobot's environment, robot and teleoperator ``potvla_arm``. MuJoCo loads on first use."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from lerobot.envs import EnvConfig
from lerobot.robots import RobotConfig
from lerobot.robots.sim_robot import SimRobot, SimRobotConfig
from lerobot.teleoperators import Teleoperator, TeleoperatorConfig

from potvla.errors import PotvlaError

JOINT_NAMES = tuple(
    f"{name}.pos" for name in ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
)
_GYM_ID, _DEPTH = "potvla/Arm-v0", "front_depth"
gymnasium.register(_GYM_ID, "potvla.plugins.sim_env:ArmEnv")


@EnvConfig.register_subclass("potvla_arm")
@dataclass
class ArmEnvConfig(EnvConfig):
    task: str | None = "cube-to-tray"
    fps: int = 10
    episode_length: int = 400
    # The probability that the cube slips out of the gripper once in an episode.
    drop_probability: float = 0.0
    seed: int = 0

    def sim_settings(self) -> dict[str, Any]:
        options = {"fps": self.fps, "drop_probability": self.drop_probability, "seed": self.seed}
        return {
            "type": "gym",
            "task": self.task,
            "fps": self.fps,
            "control_mode": "position",
            "semantics": "potvla-arm-position-v1",
            "state_names": JOINT_NAMES,
            "action_names": JOINT_NAMES,
            "kwargs": {"gym_id": _GYM_ID, "gym_kwargs": options | {"max_episode_steps": self.episode_length}},
        }


@RobotConfig.register_subclass("potvla_arm")
@dataclass
class SimArmConfig(RobotConfig):
    drop_probability: float = 0.0
    seed: int = 0


class SimArm(SimRobot):
    """LeRobot's simulated robot, plus the depth image that it leaves out."""

    config_class, name = SimArmConfig, "potvla_arm"

    def __init__(self, config: SimArmConfig) -> None:
        super().__init__(
            SimRobotConfig(env=ArmEnvConfig(drop_probability=config.drop_probability, seed=config.seed), id=config.id)
        )

    @property
    def _cameras_ft(self) -> dict[str, tuple[int, ...]]:
        features = super()._cameras_ft
        return features | {_DEPTH: (*features["front"][:2], 1)}

    def get_observation(self) -> dict[str, Any]:
        depth = self.latest.obs[f"observation.images.{_DEPTH}"][0]
        return super().get_observation() | {_DEPTH: depth.astype(np.uint16)[..., None]}


@TeleoperatorConfig.register_subclass("potvla_arm")
@dataclass
class ScriptedTeleoperatorConfig(TeleoperatorConfig):
    pass


class ScriptedTeleoperator(Teleoperator):
    """Demonstrates the task on the simulated arm."""

    config_class, name = ScriptedTeleoperatorConfig, "potvla_arm"
    is_connected = is_calibrated = True

    @property
    def action_features(self) -> dict[str, type]:
        return dict.fromkeys(JOINT_NAMES, float)

    @property
    def feedback_features(self) -> dict[str, type]:
        return {}

    def get_action(self) -> dict[str, float]:
        from potvla.plugins.sim_env import ArmEnv
        from potvla.plugins.sim_expert import compute_expert_action

        if (env := ArmEnv.latest) is None:
            raise PotvlaError("--teleop.type=potvla_arm needs --robot.type=potvla_arm")
        return dict(zip(JOINT_NAMES, compute_expert_action(env.world, env.period_s).tolist(), strict=True))

    def _do_nothing(self, *_: Any, **__: Any) -> None:
        """There is no device."""

    connect = calibrate = configure = send_feedback = disconnect = _do_nothing
