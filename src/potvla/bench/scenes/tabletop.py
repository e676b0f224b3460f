"""Scenes on one table. Its near edge is the world's y axis, and the robot faces it."""

import math
from collections.abc import Sequence

import numpy as np

from potvla.bench.scenes import items as templates
from potvla.bench.scenes.items import Item
from potvla.bench.scenes.placement import (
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
from potvla.robots.sim.scene import DRAWER_TRAVEL, Scene, SceneObject

TABLE_SIZE_M = (0.8, 1.7)
_KNOB, _KNOB_AHEAD = 0.046, 0.1
"""The width of the drawer's handle, and the distance of its axis from the closed drawer."""


def tabletop(items: Sequence[Item], rng: np.random.Generator, back: float = 0.0) -> Scene:
    """Place the items among clutter. ``back`` moves the robot's start away from the table, in metres."""
    height = sample_table_height(rng)
    return make_table_scene(sample_placements(randomize_sizes(items, rng), height, rng), height, rng, back=back)


def make_table(height: float, rng: np.random.Generator) -> SceneObject:
    return SceneObject(
        "table", "table", (*TABLE_SIZE_M, height), (TABLE_SIZE_M[0] / 2, 0.0, 0.0), 0.0, sample_colour(rng)
    )


def make_table_scene(
    props: Sequence[SceneObject],
    height: float,
    rng: np.random.Generator,
    keep_free: Sequence[SceneObject] = (),
    back: float = 0.0,
) -> Scene:
    table = make_table(height, rng)
    robot = (rng.uniform(-0.38, -0.28) - back, rng.uniform(-0.06, 0.06), rng.uniform(-0.1, 0.1))
    return make_lit_scene([*props, *sample_clutter([*props, *keep_free], height, rng), table], robot, rng)


def make_sorting_scene(rng: np.random.Generator) -> Scene:
    ball, can = (item._replace(y=(-0.36, 0.36)) for item in (templates.BALL, templates.CAN))
    bins = [
        templates.BASKET._replace(noun=category, extent=(0.22, 0.26, 0.08), y=(-0.45, 0.45))
        for category in ("basket", "bin")
    ]
    return tabletop((ball, ball, can, can, *bins), rng, back=0.14)


def make_drawer_scene(rng: np.random.Generator) -> Scene:
    """Place a cabinet with a closed drawer, and a ball clear of the drawer's travel."""
    height, width, paint = sample_table_height(rng), 0.27 * sample_scale(rng), sample_colour(rng)
    way = DRAWER_TRAVEL + _KNOB_AHEAD + 0.2
    parts = [
        SceneObject("cabinet", "cabinet", (0.26, width + 0.046, 0.1), (0.13, 0.0, height), 0.0, paint),
        SceneObject(
            "drawer", "drawer", (0.25, width, 0.075), (0.125, 0.0, height + 0.004), 0.0, sample_colour(rng), 0.4
        ),
        SceneObject(
            "knob", "handle", (_KNOB, _KNOB, 0.1), (-_KNOB_AHEAD, 0.0, height + 0.004), 0.0, sample_colour(rng), 0.03
        ),
        SceneObject("block", "the drawer's way", (way, width + 0.02, 0.1), (-way / 2, 0.0, height), 0.0, paint),
    ]
    *unit, kept_free = transform_props(
        parts, make_planar_pose(rng.uniform(0.2, 0.28), rng.uniform(-0.15, 0.15), rng.uniform(-0.25, 0.25))
    )
    ball = sample_placements(
        randomize_sizes([templates.BALL._replace(y=(-0.38, 0.38))], rng), height, rng, [unit[0], kept_free]
    )
    return make_table_scene([*ball, *unit], height, rng, [kept_free], back=0.05)


def make_handover_scene(rng: np.random.Generator) -> Scene:
    """Place a bottle, and a person's hand that extends over the table from the left."""
    height, yaw = sample_table_height(rng), rng.uniform(0.9, 1.4)
    x, y = rng.uniform(0.17, 0.27), rng.uniform(0.0, 0.2)
    hand = SceneObject(
        "partner", "hand", (0.1, 0.15, 0.04), (x, y, height + rng.uniform(0.09, 0.12)), yaw, sample_colour(rng)
    )
    under = SceneObject(
        "block",
        "under the arm",
        (0.56, 0.24, 0.1),
        (x + 0.12 * math.cos(yaw), y + 0.12 * math.sin(yaw), 0),
        yaw,
        hand.colour,
    )
    bottle = sample_placements(randomize_sizes([templates.BOTTLE._replace(y=(-0.3, 0.05))], rng), height, rng, [under])
    return make_table_scene([*bottle, hand], height, rng, [under])
