"""The scalar measure of each geometric kind of predicate, and the registration of users' own kinds."""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, get_args

from potvla.config import MonitorConfig
from potvla.errors import PotvlaError
from potvla.geometry import Box
from potvla.memory import box_relations
from potvla.memory.snapshot import ObjectState, Snapshot
from potvla.plan.vocabulary import DIRECTIONS, KINDS, Kind, Op
from potvla.predicates import relations, surfaces
from potvla.predicates.pose_change import PoseChange
from potvla.predicates.reading import format_length
from potvla.predicates.uprightness import compute_uprightness


class MeasureContext(NamedTuple):
    """What a measure may read beside its objects."""

    config: MonitorConfig
    snapshot: Snapshot
    pose_change: PoseChange
    """Of the first object, since the subtask started."""
    is_mounted: bool
    """The first object is part of a mechanism."""


MeasureFunction = Callable[[Sequence[ObjectState], MeasureContext], float | None]
_ANGLE_SIGMA_RAD = 0.06


class ErrorModel(Enum):
    """Which of the objects' position errors blur a measure."""

    NONE = auto()
    ANGLE = auto()
    ASPECT = auto()
    """It is the ratio of two sides of one object."""
    FACES = auto()
    """It compares faces, whose error is the tracking error."""
    CENTERS = auto()
    """It compares centres, which faces that were never seen also move."""
    HORIZONTAL_CENTERS = auto()


class Measure(NamedTuple):
    function: MeasureFunction
    """Of the predicate's objects, each of which has a box."""
    failure: str
    """Says that it does not hold. ``{0}`` and ``{1}`` are the objects; ``{value}`` and ``{limit}`` are formatted."""
    error_model: ErrorModel = ErrorModel.FACES
    needs_release: bool = False
    """It holds only for an object that is released and at rest."""
    needs_rest: bool = True
    """As a goal it counts only at rest, unless its object is meant to stay in a hand."""
    reads_surfaces: bool = False
    """It is costly, and depends on nothing but the objects' geometry relative to each other."""
    is_cumulative: bool = False
    """It measures a change since the subtask started."""

    def format_value(self, value: float) -> str:
        if self.error_model is ErrorModel.ANGLE:
            return f"{math.degrees(value):.0f} degrees"
        return f"{value:.3g}" if self.error_model in (ErrorModel.NONE, ErrorModel.ASPECT) else format_length(value)

    def compute_sigma(self, states: Sequence[ObjectState]) -> float:
        """Return the standard deviation of the value, in its unit. The camera's pose error is common, and cancels."""
        if self.error_model in (ErrorModel.NONE, ErrorModel.ANGLE):
            return _ANGLE_SIGMA_RAD * (self.error_model is ErrorModel.ANGLE)
        sigmas = [state.tracking_sigma for state in states]
        if self.error_model is ErrorModel.ASPECT:
            return 2 * sigmas[0] / states[0].box.width if states[0].box else 0.0
        if self.error_model is not ErrorModel.FACES:
            is_horizontal = self.error_model is ErrorModel.HORIZONTAL_CENTERS
            sigmas += [state.geometry.get_hidden_sigma(is_horizontal) for state in states if state.geometry]
        return math.hypot(*sigmas)


def _measure_boxes(function: Callable[[Box, Box], float]) -> MeasureFunction:
    return lambda states, _: function(states[0].box, states[1].box) if states[0].box and states[1].box else None


def _measure_centers(function: Callable[[Box, Box], float]) -> MeasureFunction:
    """As ``_measure_boxes``, with each box centred on its object's body: a handle does not move a pan's centre."""
    return lambda states, _: function(*map(relations.center_on_body, states))


def _measure_displacement(states: Sequence[ObjectState], context: MeasureContext) -> float | None:
    distance = context.pose_change.compute_displacement(states[0])
    if distance is None or not context.is_mounted:
        return distance
    return max(distance, context.pose_change.compute_sinkage(states[0], context.snapshot))


_DISTANCE = "{0} is {value} from {1}; expected {limit}"
MEASURES: dict[str, Measure] = {
    "contained": Measure(
        lambda states, _: surfaces.compute_containment_distance(*states),
        "{0} is {value} outside {1}",
        needs_release=True,
        reads_surfaces=True,
    ),
    "supported": Measure(
        lambda states, _: surfaces.compute_support_distance(*states),
        "{0} does not rest on {1}: it is off by {value}; expected {limit}",
        needs_release=True,
        reads_surfaces=True,
    ),
    "distance": Measure(_measure_centers(lambda a, b: math.dist(a.xyz, b.xyz)), _DISTANCE, ErrorModel.CENTERS),
    "aligned": Measure(
        _measure_centers(box_relations.compute_horizontal_distance),
        "{0} is {value} out of line with {1}; expected {limit}",
        ErrorModel.HORIZONTAL_CENTERS,
    ),
    "gap": Measure(_measure_boxes(box_relations.compute_footprint_gap), _DISTANCE),
    "upright": Measure(
        lambda states, context: compute_uprightness(states[0], context.config.max_upright_tilt_rad),
        "{0} does not stand upright: its height is {value} times its width (0 if it leans); expected {limit}",
        ErrorModel.ASPECT,
    ),
    "above": Measure(_measure_boxes(lambda a, b: a.bottom - b.top), "{0} is {value} above {1}; expected {limit}"),
    "near_partner": Measure(_measure_boxes(box_relations.compute_center_to_box_distance), _DISTANCE),
    "received": Measure(lambda states, _: surfaces.compute_reach_distance(*states), _DISTANCE),
    "touching": Measure(lambda states, _: relations.compute_contact_distance(*states), _DISTANCE, reads_surfaces=True),
    "opening": Measure(
        lambda states, context: relations.compute_opening(states[0], states[1], context.snapshot),
        "the panel of {0} stands {value} out from {1}; expected {limit}",
    ),
    **{
        kind: Measure(
            _measure_boxes(partial(relations.compute_direction_offset, axis=axis, sign=sign)),
            f"{{0}} is {{value}} {kind.replace('_', ' ')} {{1}}; expected {{limit}}",
            ErrorModel.HORIZONTAL_CENTERS,
        )
        for kind, (axis, sign) in DIRECTIONS.items()
    },
    "displacement": Measure(
        _measure_displacement,
        "{0} has moved by {value}; expected {limit}",
        is_cumulative=True,
    ),
    "rotation": Measure(
        lambda states, context: context.pose_change.compute_rotation(states[0], context.snapshot),
        "{0} has turned by {value}; expected {limit}",
        ErrorModel.ANGLE,
        is_cumulative=True,
    ),
    "tilt": Measure(
        lambda states, context: context.pose_change.compute_tilt(states[0], context.snapshot),
        "{0} has tilted by {value}; expected {limit}",
        ErrorModel.ANGLE,
        is_cumulative=True,
    ),
}
"""Kinds that are geometry between objects. Those about hands and visibility are in ``evaluator``."""
_REGION_MEASURES = {
    "contained": MEASURES["contained"]._replace(
        function=_measure_centers(relations.compute_region_distance),
        error_model=ErrorModel.CENTERS,
        reads_surfaces=False,
    ),
    "supported": MEASURES["supported"]._replace(
        function=_measure_centers(relations.compute_region_support_distance), reads_surfaces=False
    ),
}
_REPLACEABLE = {"gap", "upright", "above", "received", "touching", "opening", "displacement", "rotation", "tilt"}
"""Common words, which a program may want for a kind of its own."""
_REPLACEABLE.update(DIRECTIONS)


def get_measure(kind: str, states: Sequence[ObjectState]) -> Measure:
    """Return the measure of ``kind`` for these objects. A region has a box, but no surface."""
    return (states[-1].is_region and _REGION_MEASURES.get(kind)) or MEASURES[kind]


def register_predicate(
    kind: str, measure: Callable[..., float | None], *, arity: int, op: Op, value: float, settled: bool = False
) -> None:
    """Add a kind for task files that are loaded afterwards.

    ``measure`` gets one ``ObjectState`` for each of the predicate's ``args``, each visible and with a box in the
    base frame, and returns a number, or None if it cannot tell. ``op`` and ``value`` are the kind's defaults.
    With ``settled``, it holds only while the first object is released and at rest.
    """
    if (kind in KINDS and kind not in _REPLACEABLE) or not kind or kind != kind.strip().lower():
        raise PotvlaError(f"kind {kind!r}: expected a new name in lower case")
    if arity < 1 or op not in get_args(Op):
        raise PotvlaError(f"kind {kind!r}: expected an arity of 1 or more, and an op among {', '.join(get_args(Op))}")
    _REPLACEABLE.discard(kind)
    KINDS[kind] = Kind(arity, op, value, is_persistent=True)
    failure = "{kind} of {0} is {value}; expected {limit}"
    MEASURES[kind] = Measure(lambda states, _: measure(*states), failure, ErrorModel.NONE, settled, settled)
