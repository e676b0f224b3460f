"""Removes the sway of walking from observations and from hand targets."""

from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation

from potvla.action import Command
from potvla.geometry import Array, get_planar_coordinates, invert_pose, make_pose
from potvla.observation import Observation
from potvla.robots.g1.model.constants import MAX_BASE_SPEED
from potvla.robots.g1.model.sway_compensation import SwayCompensator
from potvla.robots.g1.model.virtual_base import VirtualBaseFrame

if TYPE_CHECKING:
    from potvla.robots.g1.state import StateSubscriber

_FOLLOW_GAIN = 0.02
"""Keeps odometry drift from consuming the arms' reach."""
_LEAD_S, _SPAN_S = 0.035, 0.04
"""The arms' latency, and the interval over which the pelvis velocity is estimated."""


class BaseStabilizer:
    """Without odometry, the base frame stays under the pelvis, and only tilt and height are compensated."""

    def __init__(self, subscriber: "StateSubscriber") -> None:
        self._subscriber, self._compensate_sway = subscriber, SwayCompensator()
        self._virtual_base: VirtualBaseFrame | None = None
        self._frames: deque[tuple[float, Array]] = deque(maxlen=100)

    def compute_joint_targets(self, command: Command) -> Array:
        """Return the joint targets to publish. Call it once per period."""
        state, now = self._subscriber.state, self._subscriber.clock.monotonic()
        before = self._subscriber.get_nearest_state(state.t - _SPAN_S)
        span = (state.tick - before.tick) / 1000  # The robot's own clock does not jitter.
        T_before, T_now = before.T_world_base, state.T_world_base
        if T_now is None or T_before is None or _has_jumped(T_before, T_now, span):
            self._virtual_base = None
            self._frames.clear()
            return self._compensate_sway(command, state.T_base_pelvis)
        self._virtual_base = virtual_base = self._virtual_base or VirtualBaseFrame(
            get_planar_coordinates(T_now), _FOLLOW_GAIN
        )
        virtual_base.step(
            command.base_velocity, get_planar_coordinates(invert_pose(virtual_base.predict_pose()) @ T_now)
        )
        self._frames.append((now, virtual_base.predict_pose()))
        horizon_s = min(now - state.t, _SPAN_S) + _LEAD_S
        fraction = horizon_s / span if span > _SPAN_S / 4 else 0.0
        T_world_pelvis = _extrapolate_pose(T_before @ before.T_base_pelvis, T_now @ state.T_base_pelvis, fraction)
        return self._compensate_sway(command, invert_pose(virtual_base.predict_pose(_LEAD_S)) @ T_world_pelvis)

    def to_virtual_base_frame(self, observation: Observation) -> Observation:
        """Return ``observation`` in the virtual base frame at its timestamp."""
        frames = self._frames.copy()
        if observation.T_world_base is None or not frames:
            return observation
        _, T_world_base = min(frames, key=lambda frame: abs(frame[0] - observation.t))
        T = invert_pose(T_world_base) @ observation.T_world_base
        hands = {side: replace(hand, T_base_hand=T @ hand.T_base_hand) for side, hand in observation.hands.items()}
        return replace(observation, T_base_cam=T @ observation.T_base_cam, T_world_base=T_world_base, hands=hands)


def _has_jumped(T_before: Array, T_now: Array, span: float) -> bool:
    velocity = get_planar_coordinates(invert_pose(T_before) @ T_now) / max(span, _SPAN_S)
    return bool((np.abs(velocity) > MAX_BASE_SPEED).any())


def _extrapolate_pose(T_before: Array, T_now: Array, fraction: float) -> Array:
    """Extrapolate from ``T_now`` by ``fraction`` of the motion since ``T_before``."""
    T_before_now = invert_pose(T_before) @ T_now
    rotation = Rotation.from_rotvec(fraction * Rotation.from_matrix(T_before_now[:3, :3]).as_rotvec())
    return T_now @ make_pose(rotation.as_matrix(), fraction * T_before_now[:3, 3])
