"""The label of an ending, and the rule for borderline endings. Both were fixed before any ending was scored.

An ending is a success if the simulator's own check holds in every frame of its last second, with the hand withdrawn.

It is borderline if the check changes within that second, or if it flips when one manipulated object is displaced by
1 cm, with the contacts left as they are:

- a free object: in each of eight horizontal directions, and upward for a success or downward for a failure;
- a part on a slide joint: either way;
- a part on a hinge: either way, by the angle that moves its outermost point by 1 cm.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from potvla.envs.model_geometry import compute_vertices
from potvla.geometry import Array

HOLD_DURATION_S = 1.0
BORDERLINE_DISTANCE_M = 0.01


class Label(NamedTuple):
    success: bool
    borderline: bool


def compute_label(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    check_success: Callable[[], bool],
    joint_ids: Sequence[int],
    checks: Sequence[tuple[float, bool]],
) -> Label:
    """Label the state in ``data``. ``checks`` has the time and the simulator's check of each frame so far."""
    recent = {check for t, check in checks if t >= checks[-1][0] - HOLD_DURATION_S - 1e-6}
    success, is_borderline, qpos = recent == {True}, len(recent) > 1, data.qpos.copy()
    for address, offset in [each for joint_id in joint_ids for each in _list_offsets(model, data, joint_id, success)]:
        data.qpos[address : address + len(offset)] += offset
        mujoco.mj_kinematics(model, data)
        is_borderline |= check_success() != success
        data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    return Label(success, bool(is_borderline))


def compute_joint_radius(model: mujoco.MjModel, data: mujoco.MjData, joint_id: int) -> float:
    """Return how many metres a part's outermost point moves per unit of its joint."""
    if model.jnt_type[joint_id] != int(mujoco.mjtJoint.mjJNT_HINGE):
        return 1.0
    offsets = compute_vertices(model, data, model.jnt_bodyid[joint_id], range(6)) - data.xanchor[joint_id]
    return float(np.linalg.norm(np.cross(offsets, data.xaxis[joint_id]), axis=1).max())


def _list_offsets(
    model: mujoco.MjModel, data: mujoco.MjData, joint_id: int, success: bool
) -> Iterator[tuple[int, Array]]:
    directions: list[tuple[float, ...]] = [(1.0,), (-1.0,)]
    if model.jnt_type[joint_id] == int(mujoco.mjtJoint.mjJNT_FREE):
        directions = [(math.cos(angle), math.sin(angle), 0.0) for angle in np.arange(8) * math.pi / 4]
        directions.append((0.0, 0.0, 1.0 if success else -1.0))
    distance = BORDERLINE_DISTANCE_M / compute_joint_radius(model, data, joint_id)
    for direction in directions:
        yield model.jnt_qposadr[joint_id], distance * np.array(direction)
