"""Rigid shapes made of primitives. Each has its origin at the centre of its base, with z up; lengths are metres."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import hypot

import numpy as np
from numpy.random import Generator

from .primitives import Box, Ellipsoid, Primitive, Revolution
from .transforms import Array, make_pose, transform_points

Part = tuple[Primitive, Array]
"""A primitive and its pose in the shape's frame."""

FLOOR_THICKNESS = 0.005
FINGER_THICKNESS = 0.008
FINGER_WIDTH = 0.018


@dataclass(frozen=True, eq=False)
class Shape:
    """``size`` is the extent without handles. ``name`` is also the segmentation query."""

    name: str
    parts: tuple[Part, ...]
    size: tuple[float, float, float]
    is_round: bool = False
    surface_height: float = 0
    """Height of the surface on which an item rests: a container's floor or a support's top."""
    surface_radius: float = 0
    """Radius of the largest circle about the z axis on that surface."""

    @property
    def radius(self) -> float:
        """Radius of the footprint's circumscribed circle, without handles."""
        return max(self.size[:2]) / 2 if self.is_round else hypot(*self.size[:2]) / 2

    @property
    def height(self) -> float:
        return self.size[2]

    @cached_property
    def part_corners(self) -> Array:
        """Corners of each part's bounding box in the shape's frame, (part_count, 8, 3)."""
        return np.array([transform_points(pose, np.array([*product(*part.bounds.T)])) for part, pose in self.parts])


def make_box_part(size: tuple[float, float, float], x: float = 0, y: float = 0, bottom: float = 0) -> Part:
    """Return a cuboid whose base is centred on (x, y, bottom)."""
    return Box(size), make_pose(x, y, bottom + size[2] / 2)


def make_box(name: str, length: float, width: float, height: float) -> Shape:
    size = (length, width, height)
    return Shape(name, (make_box_part(size),), size, False, height, min(length, width) / 2)


def make_ellipsoid(name: str, length: float, width: float, height: float) -> Shape:
    size = (length, width, height)
    return Shape(name, ((Ellipsoid(size), make_pose(z=height / 2)),), size, True)


def make_ball(diameter: float) -> Shape:
    return make_ellipsoid("ball", diameter, diameter, diameter)


def make_revolution(name: str, *profile: tuple[float, float]) -> Shape:
    """Return a solid of revolution. ``profile`` omits both points on the axis; its last point bounds the surface."""
    surface_radius, surface_height = profile[-1]
    solid = Revolution(((0, 0), *profile, (0, surface_height)))
    size = tuple(np.ptp(solid.bounds, axis=0).tolist())
    return Shape(name, ((solid, np.eye(4)),), size, True, surface_height, surface_radius)


def make_cylinder(name: str, radius: float, height: float) -> Shape:
    return make_revolution(name, (radius, 0), (radius, height))


def make_open_cone(name: str, floor_radius: float, rim_radius: float, height: float, wall: float = 0.005) -> Shape:
    """Return a cup, bowl, pan or plate with the given inner radii."""
    outside = (floor_radius + wall, 0), (rim_radius + wall, height)
    return make_revolution(name, *outside, (rim_radius, height), (floor_radius, FLOOR_THICKNESS))


def make_open_box(name: str, length: float, width: float, height: float, wall: float = 0.005) -> Shape:
    """Return a bin or rimmed tray with the given inner ``length`` and ``width``."""
    size = (length + 2 * wall, width + 2 * wall, height)
    parts = [make_box_part((length, width, FLOOR_THICKNESS))]
    for sign in (-1, 1):
        parts.append(make_box_part((wall, size[1], height), x=sign * (length + wall) / 2))
        parts.append(make_box_part((size[0], wall, height), y=sign * (width + wall) / 2))
    return Shape(name, tuple(parts), size, False, FLOOR_THICKNESS, min(length, width) / 2)


def add_handle(shape: Shape, length: float, side: int = 1) -> Shape:
    """Return ``shape`` with a horizontal handle at the rim, along ``side`` * y."""
    handle = make_box_part(
        (0.024, length, 0.012), y=side * (shape.size[1] + length - 0.004) / 2, bottom=shape.height - 0.012
    )
    return replace(shape, parts=(*shape.parts, handle))


def add_lid(shape: Shape, thickness: float) -> Shape:
    """Return ``shape`` closed by a flat lid, whose top becomes the surface."""
    length, width, height = shape.size
    lid = make_cylinder("lid", length / 2, thickness) if shape.is_round else make_box("lid", length, width, thickness)
    solid, pose = lid.parts[0]
    parts = (*shape.parts, (solid, make_pose(z=height) @ pose))
    return replace(shape, parts=parts, size=(length, width, height + thickness), surface_height=height + thickness)


def sample_item(rng: Generator, names: tuple[str, ...] = ("ball", "fruit", "block", "can", "card box")) -> Shape:
    """Return a graspable item at most 0.08 m high."""
    name, width = str(rng.choice(names)), rng.uniform(0.04, 0.065)
    match name:
        case "ball":
            return make_ball(width)
        case "fruit":
            return make_ellipsoid(name, width * rng.uniform(1.1, 1.4), width, width * rng.uniform(0.8, 1))
        case "can":
            return make_cylinder(name, width / 2, rng.uniform(0.04, 0.08))
        case "card box":
            return make_box(name, rng.uniform(0.06, 0.085), width, rng.uniform(0.015, 0.025))
        case _:
            return make_box(name, rng.uniform(0.04, 0.07), width, rng.uniform(0.035, 0.07))


def sample_tall_item(rng: Generator, max_height: float = 0.16) -> Shape:
    """Return a bottle, canister or carton that is 2.3 to 3.2 times as high as it is wide."""
    height = rng.uniform(0.11, max_height)
    width = height / rng.uniform(2.3, 3.2)
    match rng.integers(3):
        case 0:
            body = (width / 2, 0), (width / 2, height - 0.03)
            return make_revolution("bottle", *body, (width / 4, height - 0.018), (width / 4, height))
        case 1:
            return make_cylinder("canister", width / 2, height)
        case _:
            return make_box("carton", width, width * rng.uniform(0.85, 1), height)


def sample_container(
    rng: Generator, min_radius: float, names: tuple[str, ...] = ("bin", "pot", "bowl", "pan", "tray")
) -> Shape:
    """Return an open container whose floor has a radius of at least ``min_radius``. It is at least 0.03 m deep."""
    name, radius = str(rng.choice(names)), min_radius + rng.uniform(0, 0.03)
    match name:
        case "bin":
            return make_open_box(
                name, 2 * radius, 2 * radius * rng.uniform(1, 1.4), rng.uniform(0.05, 0.11), rng.uniform(0.003, 0.01)
            )
        case "tray":
            return make_open_box(name, 2.3 * radius, 2.3 * radius * rng.uniform(1, 1.4), rng.uniform(0.035, 0.045))
        case "bowl":
            return make_open_cone(name, radius, radius + rng.uniform(0.02, 0.06), rng.uniform(0.045, 0.09))
        case "pan":
            pan = make_open_cone(name, radius + 0.01, radius + 0.02, rng.uniform(0.04, 0.06))
            return add_handle(pan, rng.uniform(0.11, 0.17))
        case _:
            pot = make_open_cone(name, radius, radius, rng.uniform(0.06, 0.11))
            return add_handle(add_handle(pot, 0.03), 0.03, side=-1) if rng.random() < 0.5 else pot


def sample_support(
    rng: Generator, min_radius: float, names: tuple[str, ...] = ("book", "stand", "plate", "tray")
) -> Shape:
    """Return a support whose flat surface has a radius of at least ``min_radius``."""
    name, radius = str(rng.choice(names)), min_radius + rng.uniform(0, 0.03)
    match name:
        case "book":
            return make_box(name, 2 * radius, 2 * radius * rng.uniform(1, 1.4), rng.uniform(0.015, 0.07))
        case "stand":
            return make_cylinder(name, radius, rng.uniform(0.015, 0.08))
        case "plate":
            return make_open_cone(name, radius, radius + rng.uniform(0.02, 0.035), rng.uniform(0.015, 0.025))
        case _:
            return make_open_box(name, 2 * radius, 2 * radius * rng.uniform(1, 1.4), rng.uniform(0.015, 0.03))


def make_partner_hand(opening: float) -> Shape:
    """Return a person's hand and forearm, along +x, with thumb and fingers ``opening`` apart about the origin."""
    palm_x = opening / 2 + 0.03
    parts = (
        make_box_part((palm_x + 0.02, 0.014, 0.04), (palm_x - 0.02) / 2, opening / 2 + 0.007, -0.02),
        make_box_part((palm_x + 0.01, 0.014, 0.018), (palm_x - 0.01) / 2, -opening / 2 - 0.007, -0.009),
        (Ellipsoid((0.055, opening + 0.04, 0.05)), make_pose(palm_x)),
        make_box_part((0.11, 0.045, 0.04), palm_x + 0.065, 0, -0.02),
    )
    return Shape("hand", parts, (palm_x + 0.12, opening + 0.04, 0.05))


# The gripper's origin is the grasp point. The fingers point along -z and close along y.
FINGER = Shape("finger", (make_box_part((FINGER_WIDTH, FINGER_THICKNESS, 0.07), bottom=-0.01),), (0.018, 0.008, 0.07))
PALM = Shape(
    "palm",
    (
        make_box_part((FINGER_WIDTH, 0.1, 0.025), bottom=0.06),
        (Box((0.035, 0.035, 0.11)), make_pose(z=0.085, pitch=-0.5) @ make_pose(z=0.05)),
    ),
    (0.018, 0.1, 0.19),
)
