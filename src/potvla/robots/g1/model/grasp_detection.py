"""Derives hand poses and grasp states from a G1's joint states."""

from potvla.geometry import Array
from potvla.observation import SIDES, Hand, Side
from potvla.robots.g1.model import description
from potvla.robots.g1.model.kinematics import get_kinematics


class GraspDetector:
    """Call it once per frame: detection depends on the previous state.

    See ``description.is_holding`` for ``margin``.
    """

    def __init__(self, margin: float = description.HOLD_MARGIN) -> None:
        self._margin, self._held = margin, dict.fromkeys(SIDES, False)

    def detect_grasps(self, T_base_pelvis: Array, commanded: Array, joints: Array, speeds: Array) -> dict[Side, Hand]:
        poses = get_kinematics().compute_hand_poses(joints, 0.0)
        self._held = {
            side: description.is_holding(commanded, joints, speeds, side, self._held[side], self._margin)
            for side in SIDES
        }
        return {side: Hand(T_base_pelvis @ poses[side], self._held[side]) for side in SIDES}
