"""Estimates an arm's ``Hand`` from its measured and commanded joint positions."""

import math
import re
from collections.abc import Sequence

import numpy as np

from potvla.arms.chain import ChainJoint, ForwardKinematics
from potvla.arms.settings import ArmSettings
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.observation import Hand, Side

_MAX_ANGLE_RAD = 2.2 * math.pi
_SLIP_FRACTION = 0.1
"""A holding gripper that closes by this fraction of its range in one frame has lost its object."""


class HandEstimator:
    """Call ``estimate_hands`` once per frame of one episode: a stall is detected over time."""

    def __init__(self, arm: ArmSettings, state_names: Sequence[str], action_names: Sequence[str]) -> None:
        gripper, joints = arm.gripper, [joint for joint in arm.chain if joint.type != "fixed"]
        self._arm, self._joints = arm, joints
        self._kinematics = ForwardKinematics([*arm.chain, ChainJoint(name="", type="fixed", xyz=arm.grasp_point_m)])
        self._indices = [_find_index(arm.state_names.get(j.name, j.name), state_names, "state") for j in joints]
        unit = math.radians(1) if arm.angle_unit == "deg" else 1.0
        self._scales = np.array([1.0 if joint.type == "prismatic" else unit for joint in joints])
        self._state_index = _find_index(gripper.name, state_names, "state")
        self._action_index = _find_index(gripper.action_name or gripper.name, action_names, "action")
        self._stall_start: tuple[float, float] | None = None
        self._is_holding = False

    def estimate_hands(self, t: float, state: Array, last_action: Array | None) -> dict[Side, Hand]:
        """``last_action`` is the action that was sent before this frame, or None at the start."""
        gripper, positions = self._arm.gripper, state[self._indices] * self._scales
        for joint, position in zip(self._joints, positions, strict=True):
            if not math.isfinite(position) or (joint.type == "revolute" and abs(position) > _MAX_ANGLE_RAD):
                raise PotvlaError(f"arm: {joint.name} is at {position:.4g} rad; check the arm file's angle_unit")
        opening = _compute_opening(state[self._state_index], gripper.open, gripper.closed, "state")
        target = (
            opening
            if last_action is None
            else _compute_opening(last_action[self._action_index], *gripper.action_range, "action")
        )
        self._update_stall(t, opening, target)
        return {self._arm.side: Hand(self._kinematics.compute_pose(positions), self._is_holding)}

    def _update_stall(self, t: float, opening: float, target: float) -> None:
        """A closing gripper also lags its target, so a stall needs the same opening for ``stall_duration_s``."""
        gripper = self._arm.gripper
        if opening - max(target, 0.0) < gripper.stall_margin:
            self._stall_start, self._is_holding = None, False
        elif self._stall_start is None or abs(opening - self._stall_start[1]) > gripper.stall_margin / 2:
            has_slipped = self._stall_start is not None and self._stall_start[1] - opening > _SLIP_FRACTION
            self._stall_start, self._is_holding = (t, opening), self._is_holding and not has_slipped
        elif t - self._stall_start[0] >= gripper.stall_duration_s - 1e-6:
            self._is_holding = True


def _compute_opening(value: float, open_value: float, closed_value: float, feature: str) -> float:
    """Return 0 for a closed gripper and 1 for an open one."""
    opening = float(value - closed_value) / (open_value - closed_value)
    if not -0.5 <= opening <= 1.5:
        raise PotvlaError(
            f"arm: the gripper's {feature} is {value:.4g}; expected {closed_value:g} (closed) to {open_value:g} "
            "(open). Set gripper in the arm file"
        )
    return opening


def _find_index(name: str, names: Sequence[str], feature: str) -> int:
    """``joint1`` matches ``joint_1.pos``, and also ``panda_joint1`` if no other name ends like it."""
    expected, candidates = _normalize_name(name), [_normalize_name(each) for each in names]
    matches = [index for index, candidate in enumerate(candidates) if candidate == expected]
    matches = matches or [index for index, candidate in enumerate(candidates) if candidate.endswith(expected)]
    if len(matches) != 1:
        raise PotvlaError(
            f"arm: expected one {feature} channel for {name!r}, got {len(matches)} in [{', '.join(names)}]. "
            "Set state_names or gripper in the arm file"
        )
    return matches[0]


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower().removesuffix(".pos"))
