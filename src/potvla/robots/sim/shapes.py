"""Rigid prop shapes. Each function maps half extents to geoms around the shape's centre."""

import math
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

Vector = tuple[float, float, float]
Parts = list[dict[str, Any]]
BOX, CYLINDER, SPHERE = mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_CYLINDER, mujoco.mjtGeom.mjGEOM_SPHERE
CASTER = 0.035
"""The radius of a cart's wheels."""
BAR = 0.02
"""The radius of a cart's handle, which is its nearest and highest part."""
DECK_DROP, DECK_GAP = 0.02, 0.11
"""A cart's deck lies this far below the top of the handle, and begins this far behind its front."""
ROUND = frozenset({"ball", "can", "cup", "hamper", "prism", "bottle", "knob"})
HOLLOW = frozenset({"basket", "cup", "hamper", "drawer"})

_STAVES, _CUP_TAPER, _CUP_WALL = 12, 0.58, 0.002
_HALF_SLAB = 0.003
_SMOOTH = (0.5, 0.005, 0.0001)
# Rolling friction, as felt has: without it a ball never comes to rest.
_FELT = {"condim": 6, "friction": (1, 0.005, 0.0012)}


def _ball(x: float, y: float, z: float) -> Parts:
    return [{"type": SPHERE, "size": (z, 0, 0), **_FELT}]


def _egg(x: float, y: float, z: float) -> Parts:
    return [{"type": mujoco.mjtGeom.mjGEOM_ELLIPSOID, "size": (x, y, z), **_FELT, "friction": (1, 0.005, 0.004)}]


def _block(x: float, y: float, z: float) -> Parts:
    return [{"type": BOX, "size": (x, y, z)}]


def _prism(x: float, y: float, z: float) -> Parts:
    """A hexagonal carton."""
    half = (x * math.cos(math.pi / 6), x / 2, z)
    return [{"type": BOX, "size": half, "quat": _turn(i * math.pi / 3)} for i in range(3)]


def _can(x: float, y: float, z: float) -> Parts:
    return [{"type": CYLINDER, "size": (x, z, 0)}]


def _bottle(x: float, y: float, z: float) -> Parts:
    neck = {"type": CYLINDER, "pos": (0, 0, 0.88 * z), "size": (0.45 * x, 0.12 * z, 0), "mass": 0.002}
    return [{"type": CYLINDER, "pos": (0, 0, -0.12 * z), "size": (x, 0.88 * z, 0)}, neck]


def _basket(x: float, y: float, z: float) -> Parts:
    parts: list[tuple[Vector, Vector]] = [((0, 0, _HALF_SLAB - z), (x, y, _HALF_SLAB))]
    for sign in (-1, 1):
        parts += [
            ((sign * (x - _HALF_SLAB), 0, 0), (_HALF_SLAB, y, z)),
            ((0, sign * (y - _HALF_SLAB), 0), (x, _HALF_SLAB, z)),
        ]
    return [{"type": BOX, "pos": centre, "size": half} for centre, half in parts]


def _cup(x: float, y: float, z: float) -> Parts:
    """Return a tapered cup with a raised floor, so that nested cups protrude."""
    foot = _CUP_TAPER * x
    floor = {"type": CYLINDER, "pos": (0, 0, 0.2 * z - z), "size": (foot, 0.2 * z, 0)}
    staves = _ring(x - _CUP_WALL / 2, foot, z, _CUP_WALL / 2)
    return [{**part, "friction": (0.3, 0.005, 0.0001)} for part in (floor, *staves)]


def _hamper(x: float, y: float, z: float) -> Parts:
    """A round basket."""
    floor = {"type": CYLINDER, "pos": (0, 0, _HALF_SLAB - z), "size": (0.86 * x, _HALF_SLAB, 0)}
    return [floor, *_ring(0.97 * x - _HALF_SLAB, 0.84 * x, z, _HALF_SLAB)]


def _ring(rim: float, foot: float, z: float, half_wall: float) -> Parts:
    lean, middle = math.atan2(rim - foot, 2 * z), (rim + foot) / 2
    half = (half_wall, 1.1 * middle * math.tan(math.pi / _STAVES), z - 0.001)
    return [
        {"type": BOX, "pos": (middle * math.cos(a), middle * math.sin(a), 0.001), "size": half, "quat": _turn(a, lean)}
        for a in np.arange(_STAVES) * 2 * math.pi / _STAVES
    ]


def _table(x: float, y: float, z: float) -> Parts:
    legs = [(i * (x - 0.04), j * (y - 0.04), -0.02) for i in (-1, 1) for j in (-1, 1)]
    top = {"type": BOX, "pos": (0, 0, z - 0.02), "size": (x, y, 0.02), "friction": _SMOOTH}
    return [top, *({"type": BOX, "pos": leg, "size": (0.02, 0.02, z - 0.02)} for leg in legs)]


def _counter(x: float, y: float, z: float) -> Parts:
    return [{"type": BOX, "size": (x, y, z), "friction": _SMOOTH}]


def _cart(x: float, y: float, z: float) -> Parts:
    """A deck on a solid body, with a bar to push it by on its -x side. The scene adds the wheels."""
    deck, half_depth, half_height = z - DECK_DROP, x - DECK_GAP / 2, z - DECK_DROP / 2 - CASTER
    parts: Parts = [
        {
            "type": BOX,
            "pos": (x - half_depth, 0, deck - half_height),
            "size": (half_depth, y, half_height),
            "mass": 0.5,
        },
        {"type": BOX, "pos": (x - half_depth, 0, 3 * CASTER - z), "size": (half_depth - 0.01, y - 0.01, 0.02)},
        {"type": CYLINDER, "fromto": (BAR - x, -y, z - BAR, BAR - x, y, z - BAR), "size": (BAR, 0, 0), "mass": 0.1},
    ]
    for side in (-1, 1):
        arm = (DECK_GAP / 2 - x + BAR / 2, side * (y - 0.008), deck - 0.012)
        parts.append({"type": BOX, "pos": arm, "size": (DECK_GAP / 2, 0.008, 0.012), "mass": 0.02})
    return parts


def _cabinet(x: float, y: float, z: float) -> Parts:
    """Open at its -x side, for a drawer."""
    top = {"type": BOX, "pos": (0, 0, z - _HALF_SLAB), "size": (x, y, _HALF_SLAB)}
    back = {"type": BOX, "pos": (x - _HALF_SLAB, 0, 0), "size": (_HALF_SLAB, y, z)}
    return [top, back, *({"type": BOX, "pos": (0, s * (y - 0.01), 0), "size": (x, 0.01, z)} for s in (-1, 1))]


def _turn(yaw: float, lean: float = 0.0) -> np.ndarray:
    quat = np.zeros(4)
    mujoco.mju_euler2Quat(quat, np.array([yaw, lean, 0.0]), "zyx")
    return quat


SHAPES: dict[str, Callable[[float, float, float], Parts]] = {
    "ball": _ball,
    "egg": _egg,
    "block": _block,
    "prism": _prism,
    "can": _can,
    "bottle": _bottle,
    "basket": _basket,
    "hamper": _hamper,
    "cup": _cup,
    "table": _table,
    "counter": _counter,
    "cart": _cart,
    "cabinet": _cabinet,
    "drawer": _basket,
    "knob": _can,
}
"""Parts without a mass share the prop's. Cloth and the partner have no entry."""
