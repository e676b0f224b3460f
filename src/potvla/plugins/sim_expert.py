"""A stateless scripted expert for the simulated arm. It reads the simulator's truth, so it only demonstrates."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from potvla.geometry import Array
from potvla.plugins.sim_world import ArmWorld

_SPEED_M_S, _TURN_RATE_RAD_S = 0.16, 2.0
_CARRY_HEIGHT_M, _RELEASE_HEIGHT_M, _GRASP_TOLERANCE_M = 0.07, 0.03, 0.007
_OPEN, _CLOSED = 100.0, 0.0


def compute_expert_action(world: ArmWorld, period_s: float) -> Array:
    """Return the next joint targets, in the units of ``ArmWorld.get_state``."""
    hand, opening = world.data.site("hand").xpos, world.get_state()[5]
    cube, tray = world.data.body("cube").xpos, world.data.mocap_pos[0]
    to_cube, to_tray = (float(np.linalg.norm((point - hand)[:2])) for point in (cube, tray))
    is_grasped, is_in_tray = world.count_touching_fingers() == 2, np.abs(cube - tray)[:2].max() < 0.045
    if is_grasped:
        height = float(np.interp(to_tray, (0.01, 0.04), (_RELEASE_HEIGHT_M, _CARRY_HEIGHT_M)))
        is_clear = hand[2] > _CARRY_HEIGHT_M - 0.02 or to_tray < 0.04
        goal = np.append(tray[:2] if is_clear else hand[:2], height)
        gripper = _OPEN if is_in_tray and hand[2] < _RELEASE_HEIGHT_M + 0.006 else _CLOSED
    elif is_in_tray:
        goal, gripper = np.append(hand[:2] if hand[2] < 0.06 else (0.17, 0.0), _CARRY_HEIGHT_M + 0.015), _OPEN
    else:
        is_at_cube = np.linalg.norm(cube - hand) < _GRASP_TOLERANCE_M and opening > 35 and hand[2] < cube[2] + 0.004
        is_blocked = not is_at_cube and (opening < 90 or world.count_touching_fingers() > 0)
        height = _CARRY_HEIGHT_M if is_blocked else cube[2] + np.interp(to_cube, (0.008, 0.03), (0.0, 0.045))
        goal, gripper = np.append(cube[:2], height), _CLOSED if is_at_cube else _OPEN
    return np.append(np.degrees(_step_towards(world, goal, not (is_grasped or is_in_tray), period_s)), gripper)


def _step_towards(world: ArmWorld, goal: Array, aligns_with_cube: bool, period_s: float) -> Array:
    """Return the joint angles after one damped least-squares step, with the gripper pointing down."""
    site, jacobian = world.data.site("hand"), np.zeros((6, world.model.nv))
    mujoco.mj_jacSite(world.model, world.data, jacobian[:3], jacobian[3:], site.id)
    rotation = site.xmat.reshape(3, 3)
    turn = np.cross(rotation[:, 2], (0, 0, -1))
    turn[2] = -world.data.qpos[4]  # The wrist's roll returns to zero.
    if aligns_with_cube:
        faces = Rotation.from_quat(world.data.body("cube").xquat, scalar_first=True).as_matrix()
        face = faces[:, np.abs(faces[2]).argmin()]
        error = np.arctan2(face[1], face[0]) - np.arctan2(rotation[1, 1], rotation[0, 1])
        turn[2] = (error + np.pi / 4) % (np.pi / 2) - np.pi / 4
    translation = _limit_norm(goal - site.xpos, _SPEED_M_S * period_s)
    weights = np.array([1, 1, 1, 0.05, 0.05, 0.05])
    matrix = weights[:, None] * jacobian[:, :5]
    residual = weights * np.append(translation, _limit_norm(turn, _TURN_RATE_RAD_S * period_s))
    return world.data.qpos[:5] + np.linalg.solve(matrix.T @ matrix + 1e-4 * np.eye(5), matrix.T @ residual)


def _limit_norm(vector: Array, limit: float) -> Array:
    return vector * min(1.0, limit / max(float(np.linalg.norm(vector)), 1e-9))
