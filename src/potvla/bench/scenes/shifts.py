"""Scenes outside the training distribution of the shipped policies."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from potvla.bench.scenes.items import Item
from potvla.bench.scenes.placement import (
    is_placement_free,
    randomize_sizes,
    sample_placements,
    sample_table_height,
    to_vector,
)
from potvla.bench.scenes.tabletop import make_table_scene
from potvla.robots.sim.scene import Scene, SceneObject

_NOVEL = {
    "block": ("prism", (1.2, 0.97, 1.0)),
    "ball": ("egg", (1.18, 0.92, 0.92)),
    "basket": ("hamper", (1.3, 1.03, 1.0)),
}
"""Maps a training shape to its replacement and scale factors."""


def make_novel_scene(items: Sequence[Item], rng: np.random.Generator) -> Scene:
    """Use new shapes, sizes 16 to 22% off nominal, and fully saturated colours."""
    scales = {item.noun: 1 + rng.choice((-1, 1)) * rng.uniform(0.16, 0.22) for item in items}
    changed = []
    for item in items:
        shape, stretch = _NOVEL.get(item.shape, (item.shape, (1, 1, 1)))
        changed.append(
            item._replace(shape=shape, extent=to_vector(scales[item.noun] * np.multiply(item.extent, stretch)))
        )
    height = sample_table_height(rng)
    props = sample_placements(changed, height, rng)
    return make_table_scene(
        [replace(p, colour=to_vector(rng.permutation([0, 1, rng.random()]))) for p in props], height, rng
    )


def make_layout_scene(items: Sequence[Item], rng: np.random.Generator) -> Scene:
    """Move each target 20 to 50 cm and the goal 20 to 60 cm from a default layout, and rotate each 30 to 90 degrees."""
    height, items = sample_table_height(rng), randomize_sizes(items, rng)
    while True:
        usual = sample_placements(items, height, rng)
        placed = [(item, _displaced(item, prop, rng)) for item, prop in zip(items, usual, strict=True)]
        if all(is_placement_free(new, placed[:index]) for index, new in enumerate(placed)):
            return make_table_scene([prop for _, prop in placed], height, rng)


def make_distractor_scene(items: Sequence[Item], rng: np.random.Generator) -> Scene:
    """Add two distractors that resemble the first item, and that the segmenter sometimes confuses with it."""
    first, height = items[0], sample_table_height(rng)
    alike = first._replace(noun="look-alike", confusable_with=first.noun, x=(0.06, 0.4), y=(-0.3, 0.3), grasped=False)
    props = sample_placements(randomize_sizes([*items, alike, alike], rng), height, rng)
    props[-2:] = [replace(p, colour=to_vector(np.clip(rng.normal(props[0].colour, 0.05), 0, 1))) for p in props[-2:]]
    return make_table_scene(props, height, rng)


def _displaced(item: Item, prop: SceneObject, rng: np.random.Generator) -> SceneObject:
    """Return ``prop`` moved mainly along the table's edge, so that it stays within reach."""
    distance, x = rng.uniform(0.2, 0.5 if item.grasped else 0.6), rng.uniform(*item.x)
    along = rng.choice((-1, 1)) * math.sqrt(distance**2 - (x - prop.bottom_centre[0]) ** 2)
    y = prop.bottom_centre[1] + (along if abs(prop.bottom_centre[1] + along) < 0.7 else -along)
    turn = rng.choice((-1, 1)) * math.radians(rng.uniform(30, 90))
    return replace(prop, bottom_centre=(x, y, prop.bottom_centre[2]), yaw=prop.yaw + turn)
