"""Endings for a Panda arm. Keyframes carry an object or move a part; physics then drops and settles it.

The arm is posed by inverse kinematics and collides with nothing, so it is only seen.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from potvla.envs.model_geometry import compute_vertices, list_welded_bodies
from potvla.geometry import Array
from public.labels import compute_joint_radius
from public.recorder import FRAME_PERIOD_S, START_FRAME_COUNT, Recorder

NEAR_MISS_RANGE_M = (0.005, 0.06)
"""How far beyond the goal's boundary a near miss is aimed."""
_UP = np.array([0.0, 0.0, 1.0])
_FINGER_OPEN_M, _FINGER_CLOSED_M = 0.04, 0.02
_MAX_REACH_ERROR_M = 0.015


class InfeasibleEndingError(Exception):
    """The sampled pose is out of the arm's reach, or has no free space."""


class Placement(NamedTuple):
    """Put a free object's origin over a site or a body, within ``half_size`` of it along the world's x and y."""

    joint_id: int
    anchor: Array
    """A view of the site's or body's position, which follows the simulation."""
    half_size: Array
    floor_offset: float
    """From the anchor to the lowest height at which the object's bottom may be released."""


class Articulation(NamedTuple):
    """Move a part's joint past ``threshold``, toward ``limit``."""

    joint_id: int
    threshold: float
    limit: float


Step = Placement | Articulation


def _tilt_upward(horizontal: Array) -> Array:
    return 0.87 * horizontal + 0.5 * _UP


class KeyframeTeacher:
    def __init__(self, recorder: Recorder, rng: np.random.Generator) -> None:
        self._recorder, self._rng, self._model, self._data = recorder, rng, recorder.model, recorder.data
        model, data = self._model, self._data
        self._arm = [model.joint(f"robot0_joint{index}").id for index in range(1, 8)]
        self._robot_size = 9  # The arm's and the fingers' joints come first in qpos and qvel.
        assert self._arm == list(range(7))
        self._site_id = model.site("gripper0_grip_site").id
        is_robot = model.body_rootid[model.geom_bodyid] == model.body_rootid[model.site_bodyid[self._site_id]]
        model.geom_contype[is_robot] = model.geom_conaffinity[is_robot] = 0
        for _ in range(5):  # LIBERO's objects start above their supports.
            self._advance()
        self._initial_qpos = data.qpos.copy()
        self._home_rotation = Rotation.from_matrix(data.site_xmat[self._site_id].reshape(3, 3).copy())

    def simulate_ending(self, steps: Sequence[Step], is_near_miss: bool, may_lay_down: bool) -> bool:
        """Record the steps, one of which is aimed off if ``is_near_miss``. Return whether the objects came to rest."""
        recorder, missed_index = self._recorder, self._rng.integers(len(steps)) if is_near_miss else None
        self._data.qpos[:], self._data.qvel[:], recorder.frames = self._initial_qpos, 0, []
        for _ in range(START_FRAME_COUNT):
            recorder.add_frame(holding=False)
        for index, step in enumerate(steps):
            excess = self._rng.uniform(*NEAR_MISS_RANGE_M) if index == missed_index else None
            if isinstance(step, Placement):
                self._place_object(step, excess, may_lay_down)
            else:
                self._move_part(step, excess)
            if not recorder.settle(self._advance):
                return False
        return True

    def _place_object(self, step: Placement, excess: float | None, may_lay_down: bool) -> None:
        model, data, rng = self._model, self._data, self._rng
        body_id, address = model.jnt_bodyid[step.joint_id], model.jnt_qposadr[step.joint_id]
        qpos = data.qpos[address : address + 7]
        start, start_rotation = qpos[:3].copy(), Rotation.from_quat(qpos[3:], scalar_first=True)
        offsets = compute_vertices(model, data, body_id, (1,)) - start
        offsets = offsets[:: 1 + len(offsets) // 500]
        top = offsets[offsets[:, 2] > offsets[:, 2].max() - 0.008]
        center = (offsets.min(axis=0) + offsets.max(axis=0)) / 2
        is_hollow = len(offsets) > 100 and np.ptp(offsets[:, :2], axis=0).min() > 2 * _FINGER_OPEN_M
        grasp = top[np.hypot(*(top - center)[:, :2].T).argmin()] if is_hollow else top.mean(axis=0)
        grasp = grasp - _UP * min(0.015, np.ptp(offsets[:, 2]) / 2)

        yaw = rng.choice([0, 0, -1, 1]) * math.pi / 2 + rng.normal(0, 0.12)
        turn = Rotation.from_euler("yz", [rng.choice([0, -1, 1]) * math.pi / 2 * may_lay_down, yaw])
        direction = np.array([math.cos(angle := rng.uniform(0, 2 * math.pi)), math.sin(angle)])
        if excess is None:
            offset = step.half_size * rng.uniform(-0.7, 0.7, 2)
        else:
            offset = direction * ((step.half_size / np.maximum(np.abs(direction), 1e-9)).min() + excess)
        goal = step.anchor + np.array([*offset, step.floor_offset - turn.apply(offsets)[:, 2].min()])
        qpos[3:] = (turn * start_rotation).as_quat(scalar_first=True)
        goal = self._find_free_position(body_id, qpos, goal) + _UP * rng.uniform(0, 0.01)

        opening = self._find_opening(body_id, qpos, goal)
        outward = _UP if opening[2] else _tilt_upward(opening)
        grip = self._home_rotation if opening[2] else turn.inv() * self._get_hand_rotation(outward)

        still, approach = Rotation.identity(), goal + opening * (0.08 if opening[2] else 0.16)
        path = [(start, still, 1.0), (start, still, 0.2), (start + _UP * 0.1, still, 0.4)]
        for position, rotation, delay_s in [*path, (approach, turn, 1.0), (goal, turn, 0.4)]:
            qpos[:3], qpos[3:] = position, (rotation * start_rotation).as_quat(scalar_first=True)
            self._move_hand(position + rotation.apply(grasp), rotation * grip, _FINGER_CLOSED_M)
            self._recorder.add_frame(True, delay_s)
        self._withdraw_hand(outward)

    def _find_opening(self, body_id: int, qpos: Array, goal: Array) -> Array:
        """Return a direction in which the object can leave the goal: upward, unless a shelf is over it."""
        for direction in np.array([_UP, (0, 1, 0), (0, -1, 0), (-1, 0, 0), (1, 0, 0)]):
            if all(self._is_free(body_id, qpos, goal + direction * step + _UP * 0.005) for step in (0.04, 0.08, 0.14)):
                return direction
        return _UP

    def _get_hand_rotation(self, outward: Array) -> Rotation:
        return Rotation.align_vectors([outward], [_UP])[0] * self._home_rotation

    def _move_part(self, step: Articulation, excess: float | None) -> None:
        model, data, joint_id = self._model, self._data, step.joint_id
        body_id, address = model.jnt_bodyid[joint_id], model.jnt_qposadr[joint_id]
        start, radius = float(data.qpos[address]), compute_joint_radius(model, data, joint_id)
        if excess is None:
            goal = step.threshold + (step.limit - step.threshold) * math.sqrt(self._rng.random())
        else:
            goal = step.threshold - math.copysign(excess / radius, step.limit - step.threshold)
        goal = float(np.clip(goal, *model.jnt_range[joint_id]))
        points, axis = compute_vertices(model, data, body_id, (1,)), data.xaxis[joint_id]
        is_hinge, outward = model.jnt_type[joint_id] == int(mujoco.mjtJoint.mjJNT_HINGE), _UP
        is_door = is_hinge and radius > 0.1
        if not is_hinge:  # A drawer's handle is its front.
            front = axis * np.sign(max(model.jnt_range[joint_id], key=abs))
            reach, outward = points @ front, _tilt_upward(front)
        else:  # A door is held at its outer edge, and a knob at its top.
            reach = np.linalg.norm(np.cross(points - data.xanchor[joint_id], axis), axis=1)
            reach = reach if is_door else points[:, 2]
        grasp = (points[reach > reach.max() - 0.01].mean(axis=0) - data.xpos[body_id]) @ data.xmat[body_id].reshape(
            3, 3
        )
        count = max(2, math.ceil(abs(goal - start) / (0.45 if is_hinge else 0.06)))
        for index, position in enumerate(np.linspace(start, goal, count + 1)):
            data.qpos[address] = position
            mujoco.mj_kinematics(model, data)
            point = data.xpos[body_id] + data.xmat[body_id].reshape(3, 3) @ grasp
            if is_door:
                radial = (point - data.xanchor[joint_id]) * (1, 1, 0)
                outward = _tilt_upward(radial / np.linalg.norm(radial))
            twist = Rotation.from_rotvec(axis * (position - start) * (is_hinge and not is_door))
            self._move_hand(point, twist * self._get_hand_rotation(outward), 0.012)
            if index and not is_hinge:
                self._carry_contents(body_id, axis * (goal - start) / count)
            self._recorder.add_frame(True, 0.4 if index else 1.0)
        self._withdraw_hand(outward)

    def _carry_contents(self, drawer_id: int, shift: Array) -> None:
        """Move the free objects that lay in a drawer at the previous frame along with it."""
        model, data = self._model, self._data
        pairs = model.geom_bodyid[data.contact.geom]
        if not self._recorder.frames[-2].holding:
            self._contents = set(pairs[(pairs == drawer_id).any(axis=1)].ravel().tolist())
        for body_id in self._contents:
            if (joint_id := model.body_jntadr[body_id]) >= 0 and model.jnt_type[joint_id] == 0:
                data.qpos[model.jnt_qposadr[joint_id] :][:3] += shift

    def _withdraw_hand(self, outward: Array) -> None:
        """Open the fingers, and withdraw in two frames while the physics runs."""
        data, start = self._data, self._data.site_xpos[self._site_id].copy()
        rotation = Rotation.from_matrix(data.site_xmat[self._site_id].reshape(3, 3).copy())
        offset = outward * self._rng.uniform(0.14, 0.24) + (*self._rng.uniform(-0.06, 0.06, 2), 0)
        data.qvel[:] = 0
        for fraction, orientation in ((0.35, rotation), (1.0, self._get_hand_rotation(outward))):
            self._advance()
            self._move_hand(start + fraction * offset, orientation, _FINGER_OPEN_M, max_error=math.inf)
            self._recorder.add_frame(holding=False)

    def _find_free_position(self, body_id: int, qpos: Array, lowest: Array) -> Array:
        for height in np.arange(0.002, 0.3, 0.006):
            if self._is_free(body_id, qpos, lowest + _UP * height):
                return lowest + _UP * height
        raise InfeasibleEndingError

    def _is_free(self, body_id: int, qpos: Array, position: Array) -> bool:
        model, data, qpos[:3] = self._model, self._data, position
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        bodies = model.geom_bodyid[data.contact.geom[data.contact.dist < 0]]
        return not np.isin(bodies, list_welded_bodies(model, body_id)).any()

    def _move_hand(
        self, position: Array, rotation: Rotation, finger_m: float, max_error: float = _MAX_REACH_ERROR_M
    ) -> None:
        """Damped least squares. The position has priority over the orientation."""
        model, data, jacobian = self._model, self._data, np.zeros((6, self._model.nv))
        weights, goal, quaternion = np.array([1, 1, 1, 0.1, 0.1, 0.1]), rotation.as_matrix(), np.zeros(4)
        data.qpos[7:9], error = (finger_m, -finger_m), np.zeros(6)
        for _ in range(40):
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mju_mat2Quat(quaternion, (goal @ data.site_xmat[self._site_id].reshape(3, 3).T).ravel())
            mujoco.mju_quat2Vel(error[3:], quaternion, 1.0)
            error[:3] = position - data.site_xpos[self._site_id]
            if np.abs(weights * error).max() < 5e-4:
                return
            mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], self._site_id)
            weighted = weights[:, None] * jacobian[:, :7]
            step = weighted.T @ np.linalg.solve(weighted @ weighted.T + 1e-3 * np.eye(6), weights * error)
            data.qpos[:7] = np.clip(data.qpos[:7] + step.clip(-0.4, 0.4), *model.jnt_range[:7].T)
        if np.linalg.norm(error[:3]) > max_error:
            raise InfeasibleEndingError

    def _advance(self) -> None:
        """Run the physics for one frame, and put the arm back."""
        model, data, size = self._model, self._data, self._robot_size
        arm_qpos = data.qpos[:size].copy()
        mujoco.mj_step(model, data, round(FRAME_PERIOD_S / model.opt.timestep))
        data.qpos[:size], data.qvel[:size] = arm_qpos, 0
        mujoco.mj_kinematics(model, data)
