"""Computes poses from a G1's joint states, for data sets without pose columns. Vectors follow ``CHANNELS``."""

from potvla.action import JOINTS
from potvla.geometry import Array
from potvla.observation import Side
from potvla.robots.g1.model import channels
from potvla.robots.g1.model.constants import STANDING_HEIGHT
from potvla.robots.g1.model.description import is_holding
from potvla.robots.g1.model.kinematics import get_kinematics

__all__ = ["compute_camera_pose", "compute_hand_poses", "is_holding"]


def compute_camera_pose(state: Array, T_torso_cam: list[list[float]] | None) -> Array:
    """Return ``T_base_cam``."""
    return get_kinematics().compute_camera_pose(*_posture(state), T_torso_cam)


def compute_hand_poses(state: Array) -> dict[Side, Array]:
    """Return each ``T_base_hand``."""
    return get_kinematics().compute_hand_poses(*_posture(state))


def _posture(state: Array) -> tuple[Array, float]:
    """Return the joints and the base height, which defaults to the standing height."""
    return state[: len(JOINTS)], state[channels.HEIGHT] or STANDING_HEIGHT
