"""Scenes with walking between furniture. The counter's near edge is the world's y axis."""

import math
from collections.abc import Sequence

import numpy as np

from potvla.bench.scenes import items as templates
from potvla.bench.scenes.items import Item
from potvla.bench.scenes.placement import (
    Range,
    make_lit_scene,
    randomize_sizes,
    sample_clutter,
    sample_colour,
    sample_placements,
    sample_scale,
    sample_table_height,
    transform_props,
)
from potvla.geometry import make_planar_pose
from potvla.robots.sim import shapes
from potvla.robots.sim.scene import Scene, SceneObject

NEAR, FAR = (0.5, 0.6), (1.2, 1.8)
"""Ranges of the robot's initial distance from the counter, in metres."""


def make_room_scene(
    item: Item, start: Range, rng: np.random.Generator, on_desk: Sequence[Item] = (), loaded: bool = False
) -> Scene:
    """Place ``item`` on a counter, with a desk 1.2 to 1.7 m to the left."""
    (item,), height = randomize_sizes([item._replace(y=(-0.17, 0.17))], rng), sample_table_height(rng)
    props = sample_placements([item], height, rng)
    x, y, _ = props[0].bottom_centre
    load = [
        SceneObject(
            "ball", "ball", templates.BALL.extent, (x, y, height + 0.007), 0.0, sample_colour(rng), templates.BALL.mass
        )
    ]
    counter = _furnish_surface("counter", 0.9, height, props, rng) + (load if loaded else [])
    height = sample_table_height(rng)
    desk = _furnish_surface("desk", 0.9, height, sample_placements(randomize_sizes(on_desk, rng), height, rng), rng)
    bearing, distance = math.radians(rng.uniform(70, 120)), rng.uniform(1.2, 1.7)
    position = (distance * math.cos(bearing) - 0.5, distance * math.sin(bearing), bearing + rng.uniform(-0.3, 0.3))
    away = rng.uniform(*start)
    aside, turn = (rng.uniform(-0.6, 0.3), 0.5) if start == FAR else (rng.uniform(-0.06, 0.06), 0.1)
    robot = (-away, aside, rng.uniform(-turn, turn) - math.atan2(aside, away + 0.3))
    return make_lit_scene(counter + transform_props(desk, make_planar_pose(*position)), robot, rng)


def make_cart_scene(rng: np.random.Generator) -> Scene:
    """Place a cart with a chip box 0.6 to 1 m in front of the right part of a long desk."""
    top, width, depth = rng.uniform(0.78, 0.82), 0.5 * sample_scale(rng), 0.42
    trolley = SceneObject("cart", "cart", (depth, width, top), (depth / 2, 0.0, 0.0), 0.0, sample_colour(rng), 5.0)
    on_deck = templates.CHIP_BOX._replace(x=(shapes.DECK_GAP + 0.05, shapes.DECK_GAP + 0.13), y=(-0.15, 0.15))
    box = sample_placements(randomize_sizes([on_deck], rng), top - shapes.DECK_DROP, rng)
    position = (-depth - rng.uniform(0.6, 1.0), rng.uniform(-0.45, -0.25), rng.uniform(-0.15, 0.15))
    T_world_cart = make_planar_pose(*position)
    x, y, _ = T_world_cart[:3, 3] + T_world_cart[:3, :3] @ (-rng.uniform(0.5, 0.6), rng.uniform(-0.08, 0.08), 0.0)
    desk = _furnish_surface("desk", 1.4, sample_table_height(rng), [], rng)
    return make_lit_scene(
        transform_props([*box, trolley], T_world_cart) + desk, (x, y, position[2] + rng.uniform(-0.15, 0.15)), rng
    )


def _furnish_surface(
    category: str, width: float, height: float, props: list[SceneObject], rng: np.random.Generator
) -> list[SceneObject]:
    """Return ``props``, then clutter along the back edge, then the furniture."""
    width *= sample_scale(rng)
    piece = SceneObject("counter", category, (0.55, width, height), (0.275, 0.0, 0.0), 0.0, sample_colour(rng))
    return [*props, *sample_clutter(props, height, rng, (0.38, 0.48), (0.06 - width / 2, width / 2 - 0.06)), piece]
