"""Scene descriptions and their MuJoCo models. The world origin is on the floor."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from potvla.action import JOINTS
from potvla.geometry import Array, make_yaw_matrix
from potvla.robots.g1.model import description
from potvla.robots.sim import shapes
from potvla.robots.sim.cloth import add_cloth
from potvla.robots.sim.legged_base import get_leg_gains
from potvla.robots.sim.partner import add_partner
from potvla.robots.sim.shapes import Vector

TIMESTEP = 0.004
STICK_PARKED = (0.0, 0.0, 5.0)
STICK_HALF_LENGTH = 0.15
DRAWER_TRAVEL = 0.19

# The robot (2) and the partner (4) touch props, but neither themselves nor each other.
_SOLID = {"contype": 1, "conaffinity": 7, "solref": (0.01, 1)}
# kp, kv and the torque limit, by the first word that a joint's name contains.
_SERVOS = {
    "hand": (3.0, 0.1, 1.4),
    "wrist_roll": (40.0, 1.5, 25.0),
    "wrist": (40.0, 1.5, 5.0),
    "waist": (400.0, 20.0, 35.0),
    "": (80.0, 3.0, 25.0),
}


@dataclass(frozen=True)
class SceneObject:
    """An object placed at ``bottom_centre``. Its body frame is at its centre."""

    shape: str
    """A key of ``SHAPES``, ``cloth`` or ``partner``. A ``knob`` is fixed to the drawer before it in the scene."""
    noun: str
    """The category: a query that contains this word matches the object."""
    extent: Vector
    bottom_centre: Vector
    yaw: float
    colour: Vector
    mass: float = 0.0
    """Kilograms; furniture has none and is fixed."""
    confusable_with: str | None = None
    """A category that the segmenter sometimes confuses the object with."""

    @property
    def centre(self) -> Array:
        return np.add(self.bottom_centre, (0, 0, self.extent[2] / 2))


@dataclass(frozen=True)
class Scene:
    props: tuple[SceneObject, ...]
    robot: Vector
    """The base's initial x, y and yaw."""
    floor_colour: Vector
    light: Vector
    """The direction towards the light, scaled by its intensity."""
    ambient: float


def compile_scene(scene: Scene, legs: bool = False) -> mujoco.MjModel:
    """Compile the scene. Prop i is the body ``prop{i}``, and its parts are named ``prop{i}_...``.

    The actuators are ``JOINTS``, then the leg joints or the base's x, y, yaw and height, then a partner's.
    """
    spec = description.build_model_spec(legs)
    spec.option.timestep = TIMESTEP
    soft = any(prop.shape == "cloth" for prop in scene.props)  # Only one integrator takes cloth's stiffness.
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_DISCRETE if soft else mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 50  # Limits the creep of held objects in soft contacts.
    spec.option.tolerance = 1e-6
    for name in JOINTS:
        kp, kv, limit = next(servo for word, servo in _SERVOS.items() if word in name)
        _actuator(spec, name, limit).set_to_position(kp=kp, kv=kv)
    if legs:
        for name, (kp, kv) in zip(description.LEG_JOINTS, get_leg_gains(), strict=True):
            _actuator(spec, name, 50.0 if "ankle" in name else 88.0).set_to_position(kp=kp, kv=kv)
    else:
        # A saturated yaw drive would chatter against the waist and keep spinning after a sudden stop.
        for name, limit in zip(description.BASE_JOINTS[:3], (150.0, 150.0, 3000.0), strict=True):
            _actuator(spec, name, limit).set_to_velocity(kv=1500.0)
        _actuator(spec, "base_height", 500.0).set_to_position(kp=20000.0, kv=1500.0)

    floor = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), rgba=(*scene.floor_colour, 1))
    floor.conaffinity = 3 if legs else 1
    for index, prop in enumerate(scene.props):
        if prop.shape == "knob":
            _add_knob(spec.body(f"prop{index - 1}"), scene.props[index - 1], f"prop{index}", prop)
        else:
            _add_prop(spec, f"prop{index}", prop)
    # The pusher for perturbations, parked far above the scene.
    stick = spec.worldbody.add_body(name="stick", mocap=True, pos=STICK_PARKED)
    half = (0.006, 0.025, STICK_HALF_LENGTH)
    stick.add_geom(type=shapes.BOX, size=half, rgba=(0.8, 0.6, 0.4, 1), condim=1, priority=1)
    return spec.compile()


def _add_prop(spec: mujoco.MjSpec, name: str, prop: SceneObject) -> None:
    quat = (math.cos(prop.yaw / 2), 0, 0, math.sin(prop.yaw / 2))
    item, half = spec.worldbody.add_body(name=name, pos=prop.centre, quat=quat), np.array(prop.extent) / 2
    if prop.shape == "cloth":
        add_cloth(spec, item, half, prop.mass, (*prop.colour, 1))
    elif prop.shape == "partner":
        add_partner(spec, item, (*prop.colour, 1))
    else:
        _add_geoms(item, prop)
        if prop.shape == "drawer":
            slide, travel = mujoco.mjtJoint.mjJNT_SLIDE, (0, DRAWER_TRAVEL)
            item.add_joint(name="drawer", type=slide, axis=(-1, 0, 0), range=travel, frictionloss=1.5, damping=8.0)
        elif prop.mass:
            item.add_freejoint()
        if prop.shape == "cart":
            _add_wheels(item, half)


def _add_geoms(item: mujoco.MjsBody, prop: SceneObject) -> None:
    parts = shapes.SHAPES[prop.shape](*np.array(prop.extent) / 2)
    fraction = prop.mass / sum("mass" not in part for part in parts)
    for part in parts:
        item.add_geom(rgba=(*prop.colour, 1), **_SOLID, **{"mass": fraction} | part)


def _add_wheels(cart: mujoco.MjsBody, half: Array) -> None:
    """Add four ball casters with bearing friction."""
    x, y, z = half - shapes.CASTER
    for index, position in enumerate((a, b, -z) for a in (shapes.DECK_GAP - x, x) for b in (-y, y)):
        wheel = cart.add_body(name=f"{cart.name}_{index}", pos=position)
        wheel.add_joint(type=mujoco.mjtJoint.mjJNT_BALL, damping=0.004, frictionloss=0.012, armature=1e-4)
        wheel.add_geom(type=shapes.SPHERE, size=(shapes.CASTER, 0, 0), mass=0.2, rgba=(0.1, 0.1, 0.1, 1), **_SOLID)


def _add_knob(drawer: mujoco.MjsBody, of: SceneObject, name: str, prop: SceneObject) -> None:
    """Add a vertical handle on a flat bracket at the drawer's front."""
    position = (prop.centre - of.centre) @ make_yaw_matrix(of.yaw)
    _add_geoms(drawer.add_body(name=name, pos=position), prop)
    half_length = (-position[0] - of.extent[0] / 2) / 2
    tongue = drawer.add_body(name="tongue", pos=(position[0] + half_length, 0, 0.003 - of.extent[2] / 2))
    tongue.add_geom(type=shapes.BOX, size=(half_length, 0.01, 0.003), mass=0.01, rgba=(0.3, 0.3, 0.3, 1), **_SOLID)


def _actuator(spec: mujoco.MjSpec, joint: str, limit: float) -> mujoco.MjsActuator:
    return spec.add_actuator(target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=(-limit, limit))
