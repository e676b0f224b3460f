"""A simulated handover partner: a drifting hand that reaches for the offered object and pinches it."""

from collections.abc import Callable

import mujoco
import numpy as np

from potvla.geometry import Array, compute_norm, make_yaw_matrix
from potvla.robots.sim.shapes import BOX

_OPEN, _FINGER = 0.058, 0.008
_OFFERED, _STEADY = 0.19, 0.08
"""The distance and speed below which an object counts as offered."""
_POISED, _SPEED, _TAKING_SPEED = 0.08, 0.18, 0.45
"""The hand aligns with the object at this distance, then grasps it in one motion; and its two speeds."""
_WANDER = np.array([0.025, 0.05, 0.012])
_ARM, _SLEEVE = 0.32, (0.25, 0.3, 0.5, 1.0)


def add_partner(spec: mujoco.MjSpec, hand: mujoco.MjsBody, rgba: tuple[float, ...]) -> None:
    """Add the hand. Its origin is between its two fingers, which point along -x."""
    skin = {"type": BOX, "rgba": rgba, "contype": 4, "conaffinity": 0, "condim": 4, "solref": (0.01, 1)}
    hand.gravcomp = 1
    hand.add_geom(pos=(0.055, 0, 0), size=(0.012, 0.05, 0.02), mass=0.5, **skin)
    arm = hand.add_body(name="partner_arm", gravcomp=1)
    arm.add_geom(**skin | {"rgba": _SLEEVE}, pos=(0.07 + _ARM / 2, 0, 0), size=(_ARM / 2, 0.03, 0.025), mass=0.5)
    slide = mujoco.mjtJoint.mjJNT_SLIDE
    servos = [(hand.add_joint(name=f"partner_{i}", type=slide, axis=a), 2500.0, 100.0) for i, a in enumerate(np.eye(3))]
    for sign in (-1, 1):
        finger = hand.add_body(name=f"{hand.name}_{sign + 1}", pos=(0.01, sign * (_OPEN + _FINGER), 0), gravcomp=1)
        finger.add_geom(size=(0.04, _FINGER, 0.025), mass=0.05, **skin)
        servos.append(
            (finger.add_joint(name=f"partner_finger_{sign + 1}", type=slide, axis=(0, -sign, 0)), 600.0, 12.0)
        )
    for joint, kp, kv in servos:
        spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT).set_to_position(kp=kp, kv=kv)


class Partner:
    """Computes five servo targets per period: the hand's offset from its start, then the two fingers."""

    def __init__(self, home: Array, yaw: float, phase: float) -> None:
        self._home, self._rotation = home, make_yaw_matrix(yaw)
        self._phases = phase * np.array([3.0, 7.0, 11.0])
        self._offset = np.zeros(3)
        self._taking = False
        self._closed_at: float | None = None

    def step(
        self, t: float, dt: float, grip_point: Array, speed: float, touching: Callable[[], tuple[bool, bool]]
    ) -> Array:
        """Return the targets. ``touching`` returns whether the robot and the partner each touch the object."""
        target = _WANDER * np.sin(t * np.array([0.7, 0.9, 1.1]) + self._phases)
        drink = (grip_point - self._home) @ self._rotation
        pace = _SPEED
        if self._closed_at is not None:
            robot_has_it, we_have_it = touching()
            target = self._offset if robot_has_it or t < self._closed_at + 0.5 else self._offset * (1, 1, 0)
            if t > self._closed_at + 0.5 and not we_have_it:
                self._closed_at = None
        elif self._taking:
            target, pace = drink, _TAKING_SPEED
            if compute_norm(drink - self._offset) < 0.015:
                self._taking, self._closed_at, self._offset = False, t, drink
        elif compute_norm(drink - self._offset) < _OFFERED and compute_norm(drink) < 2 * _OFFERED and touching()[0]:
            target = np.add(drink, (_POISED, 0, 0)) if speed < _STEADY else self._offset
            self._taking = speed < _STEADY and compute_norm(target - self._offset) < 0.01
        step = target - self._offset
        self._offset = self._offset + step * min(1.0, pace * dt / max(compute_norm(step), 1e-9))
        return np.append(self._offset, [0.0 if self._closed_at is None else _OPEN - 0.004] * 2)
