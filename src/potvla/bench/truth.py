"""Ground-truth relations between props. They share no code with the predicates that they score."""

import math

import mujoco
import numpy as np

from potvla.geometry import Array, Box, compute_norm, invert_pose, transform_points
from potvla.robots.g1.model.description import LEG_JOINTS
from potvla.robots.sim.shapes import HOLLOW, ROUND
from potvla.robots.sim.world import World

_REST_SPEED_M_S = 0.03


def get_position(world: World, prop: int) -> Array:
    return world.get_prop_pose(prop)[:3, 3]


def compute_upright_box(world: World, prop: int) -> Box:
    """Return the prop's box in the base frame, ignoring roll and pitch."""
    T_base_prop = invert_pose(world.T_world_base) @ world.get_prop_pose(prop)
    return Box(np.zeros(3), np.array(world.scene.props[prop].extent)).transform(T_base_prop)


def find_touching_hands(world: World, prop: int) -> set[str]:
    """Return the sides whose arm or hand touches the prop."""
    return {name.split("_")[0] for name in world.get_contacts(prop) - set(LEG_JOINTS)} & {"left", "right"}


def is_settled(world: World, prop: int) -> bool:
    return not find_touching_hands(world, prop) and world.get_prop_speed(prop) < _REST_SPEED_M_S


def is_carried(world: World, prop: int) -> bool:
    """Return whether the robot's arms or hands, and nothing else, touch the prop."""
    return bool(touching := world.get_contacts(prop)) and all(name.startswith(("left", "right")) for name in touching)


def is_inside(world: World, prop: int, container: int) -> bool:
    """Return whether the prop rests in an upright container, centred within the walls and below half their height.

    For cloth, 80% of the vertices must be within the walls.
    """
    shell, T_world_container = world.scene.props[container], world.get_prop_pose(container)
    T_container_prop = invert_pose(T_world_container) @ world.get_prop_pose(prop)
    centre, half = T_container_prop[:3, 3], np.array(shell.extent) / 2
    if prop in world.flexes:
        points = transform_points(invert_pose(T_world_container), world.cloth_vertices(prop))
        bottom = points[:, 2].min()
    else:
        points, bottom = centre[None], centre[2] - _reach_down(world, prop, T_container_prop[2, :3])
    if shell.shape in ROUND:
        within = np.hypot(*points[:, :2].T) < half[0]
    else:
        within = (np.abs(points[:, :2]) < half[:2]).all(axis=1)
    holds_it = shell.shape in HOLLOW and is_upright(world, container) and within.mean() >= 0.8
    return bool(holds_it and -half[2] - 0.005 < bottom < 0 and is_settled(world, prop))


def is_upright(world: World, prop: int) -> bool:
    return bool(world.get_prop_pose(prop)[2, 2] > 0.9)


def is_handed_over(world: World, prop: int, partner: int) -> bool:
    """Return whether the prop is upright and touches only the partner's hand."""
    return world.get_contacts(prop) == {f"prop{partner}"} and is_upright(world, prop)


def compute_gap(world: World, prop: int, other: int) -> float:
    """Return the minimum surface distance, up to 1 m."""
    owners = world.owners[world.model.geom_bodyid]
    first, second = ((owners == world.prop_bodies[which]).nonzero()[0] for which in (prop, other))
    return min(mujoco.mj_geomDistance(world.model, world.data, a, b, 1.0, None) for a in first for b in second)


def compute_opening(world: World, cabinet: int) -> float:
    """Return how far a drawer's front stands out from the cabinet, which opens at its -x side."""
    T_cabinet_world, props = invert_pose(world.get_prop_pose(cabinet)), world.scene.props
    fronts = [
        transform_points(T_cabinet_world, get_position(world, index))[0] - prop.extent[0] / 2
        for index, prop in enumerate(props)
        if prop.shape == "drawer"
    ]
    return float(-props[cabinet].extent[0] / 2 - min(fronts, default=math.inf))


def compute_direction_offset(item: Box, reference: Box, axis: int, sign: int) -> float:
    """Return how far the item's centre is beyond the reference along a base axis, less how far it is to one side."""
    excess = np.abs(item.centre - reference.centre)[:2] - np.ptp(reference.get_corners()[:, :2], axis=0) / 2
    is_on_side = sign * (item.xyz[axis] - reference.xyz[axis]) > 0
    return float(excess[axis] - max(excess[1 - axis], 0.0)) if is_on_side else -math.inf


def is_on_top(world: World, prop: int, support: int) -> bool:
    """Return whether the prop rests on ``support``, above its centre, and touches no other furniture."""
    fixed = {"world"} | {f"prop{i}" for i, other in enumerate(world.scene.props) if not other.mass and i != support}
    touching = world.get_contacts(prop)
    above = get_position(world, prop)[2] > get_position(world, support)[2]
    return bool(f"prop{support}" in touching and not touching & fixed and above and is_settled(world, prop))


def compute_hand_distance(world: World, prop: int, side: str) -> float:
    hand = transform_points(invert_pose(world.T_world_base), world.get_site_pose(f"{side}_hand")[:3, 3])
    return compute_upright_box(world, prop).distance(hand)


def _reach_down(world: World, prop: int, up: Array) -> float:
    """Return the prop's extent below its centre. ``up`` is the vertical in the prop's frame."""
    item = world.scene.props[prop]
    half = np.array(item.extent) / 2
    if item.shape in ("ball", "egg"):
        return compute_norm(half * up)
    if item.shape in ROUND:
        return float(half[2] * abs(up[2]) + half[0] * compute_norm(up[:2]))
    return float(half @ np.abs(up))
