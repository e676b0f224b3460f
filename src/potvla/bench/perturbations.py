"""Perturbations of a simulated run. They act on the world through contact only."""

import math
from dataclasses import replace

import numpy as np

from potvla.bench import truth
from potvla.bench.scenes.items import BASKET, CHIP_BOX, Item
from potvla.bench.scenes.placement import is_placement_free, to_vector
from potvla.bench.scenes.tabletop import tabletop
from potvla.geometry import Array, compute_norm, get_planar_coordinates, transform_points
from potvla.memory.snapshot import Snapshot
from potvla.robots.sim.scene import STICK_HALF_LENGTH, Scene, SceneObject
from potvla.robots.sim.world import World

_PUSH_SPEED = 0.22
_SLIP_S = 0.5
_MAX_ATTEMPTS = 100
_SMALL = ("ball", "box", "cup", "can", "garment")


class PerturbationInjector:
    """Pushes or drops an object. Call it once per control period.

    ``push`` and ``drop`` select the reach and the carry, counted from 1; 0 disables them. A push moves the object that
    the hand approaches by 5 to 9 cm, or 5 to 20 cm with ``far``. A drop opens the fingers for 0.5 s.
    """

    def __init__(self, world: World, rng: np.random.Generator, push: int = 0, drop: int = 0, far: bool = False) -> None:
        self._world, self._rng, self._push, self._drop, self._max_distance = (
            world,
            rng,
            push,
            drop,
            0.2 if far else 0.09,
        )
        self._candidates = [i for i, prop in enumerate(world.scene.props) if prop.noun in _SMALL]
        self._starts = {item: truth.get_position(world, item) for item in self._candidates}
        self._reached: set[int] = set()
        self._carried: set[int] = set()
        self._stroke: tuple[float, Array, Array, float] | None = None
        self._slip_until = 0.0
        self.events: list[tuple[float, str]] = []
        """The time and description of each perturbation."""

    def __call__(self) -> None:
        world = self._world
        if self._stroke:
            self._move_pusher(*self._stroke)
        if world.time > self._slip_until:
            world.slipping = None
        if round(world.time * 50) % 5 or (len(self._reached) >= self._push and len(self._carried) >= self._drop):
            return
        hand = world.get_site_pose("right_hand")[:3, 3]
        for item in self._candidates:
            position = truth.get_position(world, item)
            untouched = compute_norm(position - self._starts[item]) < 0.01
            if item not in self._reached and untouched and compute_norm((hand - position)[:2]) < 0.11:
                self._reached.add(item)
                if len(self._reached) == self._push:
                    self.start_push(item)
            if (
                item not in self._carried
                and position[2] > self._starts[item][2] + 0.09
                and truth.is_carried(world, item)
            ):
                self._carried.add(item)
                if len(self._carried) == self._drop:
                    world.slipping, self._slip_until = "right", world.time + _SLIP_S
                    self.events.append((world.time, f"the fingers fail and drop the {world.scene.props[item].noun}"))

    def start_push(self, item: int) -> None:
        """Start a push along a free path, preferably to a reachable position with clearance for the hand."""
        world, prop = self._world, self._world.scene.props[item]
        position = truth.get_position(world, item)
        others = [
            (Item(other.shape, other.noun, other.extent, 0.0, grasped=False), _get_current_placement(world, index))
            for index, other in enumerate(world.scene.props)
            if other.mass and index != item
        ]

        def free(at: Array, grasped: bool) -> bool:
            return is_placement_free(
                (
                    Item(prop.shape, prop.noun, prop.extent, 0.0, grasped=grasped),
                    replace(prop, bottom_centre=to_vector(at)),
                ),
                others,
            )

        for _ in range(_MAX_ATTEMPTS):
            angle, distance = self._rng.uniform((-math.pi, 0.05), (math.pi, self._max_distance))
            direction = np.array([math.cos(angle), math.sin(angle), 0.0])
            ends = [position + (distance + rolled) * direction for rolled in (0.0, 0.04)]
            path = [position + step * direction for step in (-0.04, distance / 2)]
            if all(0.04 < end[0] < 0.26 and free(end, True) for end in ends) and all(free(at, False) for at in path):
                break
        start = position - (math.hypot(*prop.extent[:2]) / 2 + 0.01) * direction
        start[2] = prop.bottom_centre[2] + 0.004 + STICK_HALF_LENGTH
        self._stroke = (world.time, start, direction, distance + 0.02)
        self.events.append((world.time, f"someone pushes the {prop.noun}"))

    def _move_pusher(self, start_time: float, start: Array, direction: Array, distance: float) -> None:
        travelled = _PUSH_SPEED * (self._world.time - start_time)
        if travelled > distance:
            self._stroke = None
        self._world.set_pusher_pose(
            start + travelled * direction if self._stroke else None, math.atan2(direction[1], direction[0])
        )


def _get_current_placement(world: World, index: int) -> SceneObject:
    T = world.get_prop_pose(index)
    return replace(world.scene.props[index], bottom_centre=to_vector(T[:3, 3]), yaw=float(get_planar_coordinates(T)[2]))


SPARE_BASKET = "spare-basket"
_AFTER_S, _SPEED, _PAST_THE_EDGE = 0.6, 0.2, 1.1


def make_spare_basket_scene(rng: np.random.Generator) -> Scene:
    return tabletop((CHIP_BOX, BASKET._replace(y=(0.14, 0.24)), BASKET._replace(y=(-0.24, -0.14))), rng, back=0.1)


class BasketRemoval(PerturbationInjector):
    """Drags the basket that the run has bound off the far edge of the table, which forces a replan."""

    _hooked: tuple[float, Array] | None = None

    def update_target(self, snapshot: Snapshot) -> None:
        """Select the basket to remove from the memory's ``snapshot``. Call it for each frame."""
        world = self._world
        boxes = [state.box for state in snapshot.objects.values() if state.box]
        if self._hooked or world.time < _AFTER_S or not boxes:
            return
        chosen = transform_points(world.T_world_base, max(boxes, key=lambda box: box.extent[0] * box.extent[1]).centre)
        baskets = [index for index, prop in enumerate(world.scene.props) if prop.noun == "basket"]
        basket = min(baskets, key=lambda index: compute_norm(truth.get_position(world, index) - chosen))
        self._hooked = world.time, np.add(world.scene.props[basket].bottom_centre, (0, 0, 0.015 + STICK_HALF_LENGTH))
        self.events.append((world.time, "someone takes the basket away"))

    def __call__(self) -> None:
        if self._hooked:
            start_time, start = self._hooked
            stick = start + (_SPEED * (self._world.time - start_time), 0, 0)
            self._world.set_pusher_pose(stick if stick[0] < _PAST_THE_EDGE else None)
