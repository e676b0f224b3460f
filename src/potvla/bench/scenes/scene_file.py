"""Scene files: objects on a table, each with a size and a position that may be a range to sample."""

import itertools
import math
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from potvla.bench.scenes.placement import (
    compute_clearance,
    make_lit_scene,
    sample_clutter,
    sample_colour,
    to_vector,
    transform_props,
)
from potvla.bench.scenes.tabletop import TABLE_SIZE_M, make_table
from potvla.errors import PotvlaError
from potvla.files import CaseInsensitiveChoice, FieldError, StrictModel
from potvla.geometry import Array, make_planar_pose
from potvla.plan.file import load_yaml_model
from potvla.plan.schema import Name, normalize_query
from potvla.robots.sim.scene import Scene, SceneObject
from potvla.robots.sim.shapes import HOLLOW, ROUND

_SHAPES = {
    "sphere": "ball",
    "ellipsoid": "egg",
    "box": "block",
    "cylinder": "can",
    "bottle": "bottle",
    "cup": "cup",
    "container": "basket",
    "cloth": "cloth",
}
"""The simulator's shape for each name in a file."""
_MIN_TABLE_DISTANCE_M, _TABLE_DISTANCE_M, _TABLE_MARGIN_M = 0.2, 0.3, 0.03
"""From the robot to the table's edge: the least, and the default. The table moves nearer for a near object."""
_MAX_ATTEMPT_COUNT = 200
_OUTLINE_POINT_COUNT = 16


def _check_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"expected a number or [low, high], got {list(bounds)}")
    return bounds


def _expand_number(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


type Range[Number] = Annotated[tuple[Number, Number], BeforeValidator(_expand_number), AfterValidator(_check_order)]
Length = Annotated[float, Field(ge=0.005, le=0.8)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class ObjectEntry(StrictModel):
    query: Name
    shape: Annotated[str, CaseInsensitiveChoice("shape", _SHAPES)]
    size_m: tuple[Length, Length, Length]
    position_m: tuple[Range[float], Range[float]]
    """Of its centre, in the robot's initial base frame."""
    yaw_rad: Range[float] = (0.0, 0.0)
    scale: Range[Annotated[float, Field(ge=0.5, le=2)]] = (1.0, 1.0)
    mass_kg: Annotated[float, Field(ge=0.005, le=20)] | None = None
    color: tuple[Fraction, Fraction, Fraction] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = 3 if self.shape == "sphere" else 2 if _SHAPES[self.shape] in ROUND else 1
        if len(set(self.size_m[:count])) > 1:
            raise FieldError(("size_m",), f"expected the first {count} sizes of a {self.shape} to be equal")
        return self


class SceneFile(StrictModel):
    objects: tuple[ObjectEntry, ...] = Field(min_length=1, max_length=40)
    table_height_m: Range[Annotated[float, Field(ge=0.5, le=1)]] = (0.76, 0.82)
    clutter: bool = True


def sample_scene_file(path: Path, rng: np.random.Generator) -> Scene:
    """Sample the file's ranges until the objects lie on the table and clear of each other."""
    spec = load_yaml_model(SceneFile, path)
    height, problem = rng.uniform(*spec.table_height_m), None
    for _ in range(_MAX_ATTEMPT_COUNT):
        props = [_sample_object(entry, height, rng) for entry in spec.objects]
        distance = min(_TABLE_DISTANCE_M, *(_get_outline(prop)[:, 0].min() - _TABLE_MARGIN_M for prop in props))
        if (problem := _find_problem(props, distance)) is None:
            break
    else:
        raise PotvlaError(f"{path}: {problem}")
    props = transform_props(props, make_planar_pose(-distance, 0.0, 0.0))
    clutter = sample_clutter(props, height, rng) if spec.clutter else []
    return make_lit_scene([*props, *clutter, make_table(height, rng)], (-distance, 0.0, 0.0), rng)


def _sample_object(entry: ObjectEntry, height: float, rng: np.random.Generator) -> SceneObject:
    shape, extent = _SHAPES[entry.shape], to_vector(rng.uniform(*entry.scale) * np.array(entry.size_m))
    x, y = (rng.uniform(*bounds) for bounds in entry.position_m)
    mass = entry.mass_kg or (0.5 if entry.shape == "container" else 0.04 if shape in HOLLOW else 0.1)
    color = entry.color or sample_colour(rng)
    return SceneObject(
        shape, normalize_query(entry.query), extent, (x, y, height), rng.uniform(*entry.yaw_rad), color, mass
    )


def _get_outline(prop: SceneObject) -> Array:
    """Return (N, 2) points on the edge of the footprint."""
    points = np.exp(2j * math.pi * np.arange(_OUTLINE_POINT_COUNT) / _OUTLINE_POINT_COUNT)
    if prop.shape not in ROUND:
        points /= np.maximum(np.abs(points.real), np.abs(points.imag))
    points = (points.real * prop.extent[0] + 1j * points.imag * prop.extent[1]) / 2 * np.exp(1j * prop.yaw)
    return np.column_stack([points.real, points.imag]) + prop.bottom_centre[:2]


def _find_problem(props: list[SceneObject], table_distance: float) -> str | None:
    outlines, (depth, width) = [_get_outline(prop) for prop in props], TABLE_SIZE_M
    for index, outline in enumerate(outlines):
        near, far = _MIN_TABLE_DISTANCE_M + _TABLE_MARGIN_M, table_distance + depth
        if outline[:, 0].min() < near or outline[:, 0].max() > far or np.abs(outline[:, 1]).max() > width / 2:
            expected = f"x from {near:.2f} to {far:.2f} m, and y within {width / 2:.2f} m"
            return f"objects[{index}].position_m: {props[index].noun} is not on the table: expected {expected}"
    for first, second in itertools.permutations(range(len(props)), 2):
        if min(compute_clearance(props[second], x, y) for x, y in outlines[first]) <= 0:
            return f"objects[{first}].position_m: {props[first].noun} overlaps objects[{second}], {props[second].noun}"
    return None
