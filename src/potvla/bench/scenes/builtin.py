"""The scene of each built-in task."""

from collections.abc import Callable
from functools import partial

import numpy as np

from potvla.bench.names import Shift
from potvla.bench.scenes import rooms, shifts, tabletop
from potvla.bench.scenes.items import BALL, BASKET, BOTTLE, CHIP_BOX, COFFEE, CUP, GARMENT, HAMPER, LAUNDRY, TRAY
from potvla.robots.sim.scene import Scene

SHIFTABLE = {
    "chip-box-to-basket": (CHIP_BOX, BASKET),
    "two-balls-to-basket": (BALL, BALL, BASKET),
    "stack-cups": (CUP, CUP, CUP),
}
SCENES: dict[str, Callable[[np.random.Generator], Scene]] = {
    **{name: partial(tabletop.tabletop, items) for name, items in SHIFTABLE.items()},
    "garments-to-basket": partial(tabletop.tabletop, (GARMENT, GARMENT, LAUNDRY), back=0.1),
    "drawer-place-close": tabletop.make_drawer_scene,
    "drink-handover": tabletop.make_handover_scene,
    "tabletop-sorting": tabletop.make_sorting_scene,
    "cart-transport": rooms.make_cart_scene,
    "grasp-bottle": partial(rooms.make_room_scene, BOTTLE, rooms.FAR),
    "fetch-bottle": partial(rooms.make_room_scene, BOTTLE, rooms.FAR),
    "place-basket": partial(rooms.make_room_scene, HAMPER, rooms.NEAR),
    "deliver-basket": partial(rooms.make_room_scene, HAMPER, rooms.FAR, loaded=True),
    "place-coffee": partial(rooms.make_room_scene, COFFEE, rooms.NEAR, on_desk=(TRAY,)),
}
_SHIFTED = {
    "novel": shifts.make_novel_scene,
    "layout": shifts.make_layout_scene,
    "distractor": shifts.make_distractor_scene,
}


def sample_scene(name: str, rng: np.random.Generator, shift: Shift | None = None) -> Scene:
    """Sample a scene. The ``perturbation`` shift acts during the run, so it uses the default scene."""
    return _SHIFTED[shift](SHIFTABLE[name], rng) if shift in _SHIFTED else SCENES[name](rng)
