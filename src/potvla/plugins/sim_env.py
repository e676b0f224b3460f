"""The simulated arm as a Gymnasium environment, in the observation layout of LeRobot's environments."""

from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from potvla.arms.settings import load_arm
from potvla.geometry import Array
from potvla.plugins.sim_world import CAMERA, ArmWorld

_SUCCESS_DURATION_S, _SLIP_DURATION_S, _SLIP_HEIGHT_M, _SLIP_Y_M = 2.5, 0.2, 0.04, 0.015


class ArmEnv(gymnasium.Env):
    """An episode terminates once the cube has rested in the tray for 2.5 s.

    With ``drop_probability``, the cube slips out of the gripper once, halfway to the tray. ``seed`` serves the resets
    that are given none.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}
    task_description = "Put the red cube in the blue tray."
    latest: ClassVar["ArmEnv | None"] = None
    """The environment that was reset last, which the scripted teleoperator reads."""

    def __init__(self, fps: int, drop_probability: float, seed: int, render_mode: str = "rgb_array") -> None:
        self.world, self.period_s, self._drop_probability = (
            ArmWorld(load_arm("so101", Path())),
            1 / fps,
            drop_probability,
        )
        self.render_mode, self.np_random = render_mode, np.random.default_rng(seed)
        self.action_space = Box(-360.0, 360.0, (6,), np.float32)
        image = Box(0, 255, (CAMERA.height, CAMERA.width, 3), np.uint8)
        self.observation_space = Dict(
            {
                "pixels": Dict({"front": image, "wrist": image}),
                "images.front_depth": Box(0, 2**16, image.shape[:2], np.float32),
                "agent_pos": self.action_space,
            }
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.world.reset_scene(self.np_random)
        ArmEnv.latest, self.has_dropped, self._slip_left_s, self._success_s = self, False, 0.0, 0.0
        self._stages_drop = self.np_random.random() < self._drop_probability
        return self._observe(), {"is_success": False}

    def step(self, action: Array) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        cube = self.world.data.body("cube").xpos
        if self._stages_drop and not self.has_dropped and cube[2] > _SLIP_HEIGHT_M and cube[1] < _SLIP_Y_M:
            self.has_dropped, self._slip_left_s = True, _SLIP_DURATION_S
        self.world.step(np.asarray(action, float), self.period_s, is_slippery=self._slip_left_s > 1e-6)
        self._slip_left_s -= self.period_s
        is_success = self.world.is_cube_in_tray()
        self._success_s = self._success_s + self.period_s if is_success else 0.0
        is_terminated = self._success_s >= _SUCCESS_DURATION_S
        return self._observe(), float(is_success), is_terminated, False, {"is_success": is_success}

    def render(self) -> Any:
        return self._front_image

    def _observe(self) -> dict[str, Any]:
        self._front_image, depth, wrist = self.world.render_images()
        return {
            "pixels": {"front": self._front_image, "wrist": wrist},
            "images.front_depth": depth.astype(np.float32),
            "agent_pos": self.world.get_state().astype(np.float32),
        }
