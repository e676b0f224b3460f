"""A parallel gripper's hand data, from its own joints and actuators. Contacts are not read."""

from dataclasses import dataclass

import mujoco
import numpy as np

from potvla.envs.model_names import get_element_id
from potvla.geometry import Array, make_pose
from potvla.observation import Hand

_MIN_GAP_M = 0.001
_MAX_STALL_SPEED_M_S = 0.01
_MIN_CLOSING_FORCE_N = 0.1
_MAX_GAP_M = 1.0


@dataclass(frozen=True)
class Gripper:
    pad_geoms: tuple[str, str]
    """The geoms of the two finger pads."""
    grasp_sites: tuple[str, ...] = ()
    """Sites whose mean is where a held object sits. By default, that is midway between the pads."""

    def read_hand(self, model: mujoco.MjModel, data: mujoco.MjData, T_base_world: Array) -> Hand:
        """``holding`` is true while the actuators press the pads together, and the pads stand still and apart."""
        pads = [get_element_id(model, "geom", name) for name in self.pad_geoms]
        sites = [get_element_id(model, "site", name) for name in self.grasp_sites]
        position = (data.site_xpos[sites] if sites else data.geom_xpos[pads]).mean(axis=0)
        T_world_hand = make_pose(data.geom_xmat[pads[0]].reshape(3, 3), position)
        gap = mujoco.mj_geomDistance(model, data, *pads, _MAX_GAP_M, None)
        jacobians = np.zeros((2, 3, model.nv))
        for pad, jacobian in zip(pads, jacobians, strict=True):
            mujoco.mj_jacGeom(model, data, jacobian, None, pad)
        # The derivative of the pads' distance by each joint. It is 0 for the arm's joints, which move both alike.
        offset = data.geom_xpos[pads[0]] - data.geom_xpos[pads[1]]
        gradient = offset / max(np.linalg.norm(offset), 1e-9) @ (jacobians[0] - jacobians[1])
        closing_force = -gradient @ data.qfrc_actuator / max(gradient @ gradient, 1e-9)
        is_stalled = abs(gradient @ data.qvel) < _MAX_STALL_SPEED_M_S and closing_force > _MIN_CLOSING_FORCE_N
        return Hand(T_base_world @ T_world_hand, bool(is_stalled and gap > _MIN_GAP_M))
