"""Samples object placements on furniture. In the furniture's frame, its near edge is the y axis."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from potvla.bench.scenes.items import SIZE_SPREAD, Item
from potvla.geometry import Array, get_planar_coordinates, transform_points
from potvla.robots.sim.scene import Scene, SceneObject
from potvla.robots.sim.shapes import ROUND, Vector

Range = tuple[float, float]
_HAND_ROOM = ((-0.2, -0.125), (-0.14, -0.1), (-0.07, -0.085), (0.0, -0.07), (0.08, -0.055), (-0.1, 0.02))
"""The xy offsets from an object that the right hand and wrist occupy during a grasp."""
_MAX_ATTEMPTS = 60


def sample_table_height(rng: np.random.Generator) -> float:
    return rng.uniform(0.76, 0.82)


def sample_scale(rng: np.random.Generator) -> float:
    return rng.uniform(1 - SIZE_SPREAD, 1 + SIZE_SPREAD)


def randomize_sizes(items: Sequence[Item], rng: np.random.Generator) -> list[Item]:
    """Scale the items randomly, with one factor per category."""
    scales = {item.confusable_with or item.noun: sample_scale(rng) for item in items}
    return [
        item._replace(extent=to_vector(scales[item.confusable_with or item.noun] * np.array(item.extent)))
        for item in items
    ]


def sample_placements(
    items: Sequence[Item], height: float, rng: np.random.Generator, taken: Sequence[SceneObject] = ()
) -> list[SceneObject]:
    """Place the items in random order, clear of each other, of ``taken`` and of the hand's approach."""
    fixed = [(Item(prop.shape, prop.noun, prop.extent, 0.0, grasped=False), prop) for prop in taken]
    while True:
        placed: dict[int, tuple[Item, SceneObject]] = {}
        for index in rng.permutation(len(items)).tolist():
            if not (new := _sample_placement(items[index], height, [*fixed, *placed.values()], rng)):
                break
            placed[index] = new
        else:
            return [placed[index][1] for index in range(len(items))]


def sample_clutter(
    among: Sequence[SceneObject],
    height: float,
    rng: np.random.Generator,
    x: Range = (0.06, 0.55),
    y: Range = (-0.4, 0.4),
) -> list[SceneObject]:
    """Sample two to four blocks and cans, clear of the hand's approach to each small object."""
    placed = [(Item(p.shape, p.noun, p.extent, 0.0, grasped=max(p.extent[:2]) < 0.19), p) for p in among]
    total_count = len(placed) + rng.integers(2, 5)
    while len(placed) < total_count:
        shape = str(rng.choice(("block", "can")))
        width, depth, tall = rng.uniform((0.04, 0.04, 0.03), (0.08, 0.08, 0.1))
        item = Item(shape, "clutter", (width, width if shape == "can" else depth, tall), 0.1, x, y, grasped=False)
        if new := _sample_placement(item, height, placed, rng):
            placed.append(new)
        else:  # No free position: extend the range backwards.
            x = (x[0], x[1] + 0.01)
    return [prop for _, prop in placed[len(among) :]]


def transform_props(props: Sequence[SceneObject], T_world_furniture: Array) -> list[SceneObject]:
    turn = float(get_planar_coordinates(T_world_furniture)[2])
    return [
        replace(
            p, bottom_centre=to_vector(transform_points(T_world_furniture, np.array(p.bottom_centre))), yaw=p.yaw + turn
        )
        for p in props
    ]


def make_lit_scene(props: Sequence[SceneObject], robot: Vector, rng: np.random.Generator) -> Scene:
    light = np.array([rng.uniform(-1, 0.3), rng.uniform(-1, 1), 1.0])
    strength = rng.uniform(0.4, 0.7) / np.linalg.norm(light)
    return Scene(tuple(props), robot, sample_colour(rng), to_vector(strength * light), rng.uniform(0.35, 0.6))


def sample_colour(rng: np.random.Generator) -> Vector:
    return to_vector(rng.uniform(0.15, 0.95, 3))


def to_vector(values: Array) -> Vector:
    x, y, z = values.tolist()
    return x, y, z


def is_placement_free(new: tuple[Item, SceneObject], placed: Sequence[tuple[Item, SceneObject]]) -> bool:
    return all(_leaves_room(*new, other[1]) and _leaves_room(*other, new[1]) for other in placed)


def _sample_placement(
    item: Item, height: float, placed: Sequence[tuple[Item, SceneObject]], rng: np.random.Generator
) -> tuple[Item, SceneObject] | None:
    for _ in range(_MAX_ATTEMPTS):
        foot, yaw = (rng.uniform(*item.x), rng.uniform(*item.y), height), rng.uniform(-math.pi, math.pi)
        prop = SceneObject(
            item.shape, item.noun, item.extent, foot, yaw, sample_colour(rng), item.mass, item.confusable_with
        )
        if is_placement_free((item, prop), placed):
            return item, prop
    return None


def _leaves_room(item: Item, prop: SceneObject, other: SceneObject) -> bool:
    x, y, _ = prop.bottom_centre
    # It suffices that the smaller object's bounding circle is clear of the larger object.
    if (size := math.hypot(*prop.extent[:2])) <= math.hypot(*other.extent[:2]):
        radius = prop.extent[0] / 2 if prop.shape in ROUND else size / 2
        if compute_clearance(other, x, y) < radius + 0.02:
            return False
    return not item.grasped or all(compute_clearance(other, x + dx, y + dy) > 0.04 for dx, dy in _HAND_ROOM)


def compute_clearance(prop: SceneObject, x: float, y: float) -> float:
    """Return the horizontal distance from (x, y) to the footprint of ``prop``."""
    dx, dy, cos, sin = x - prop.bottom_centre[0], y - prop.bottom_centre[1], math.cos(prop.yaw), math.sin(prop.yaw)
    if prop.shape in ROUND:
        return math.hypot(dx, dy) - prop.extent[0] / 2
    along, across = abs(cos * dx + sin * dy), abs(cos * dy - sin * dx)
    return math.hypot(max(along - prop.extent[0] / 2, 0), max(across - prop.extent[1] / 2, 0))
