"""Decides one predicate in one frame: true, false or unknown. Missing evidence never makes it true."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field

from potvla.config import MonitorConfig
from potvla.memory.motion import Motion
from potvla.memory.snapshot import ObjectState, Snapshot
from potvla.memory.track import Disturbance
from potvla.observation import SIDES, Side
from potvla.plan.schema import Predicate
from potvla.plan.vocabulary import KINDS, Reason
from potvla.predicates import contact
from potvla.predicates.pose_change import PoseChange
from potvla.predicates.reading import Reading, describe_absence, format_length
from potvla.predicates.registry import MEASURES, Measure, MeasureContext, get_measure

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATOR_NAMES = {"<": "under", "<=": "at most", ">": "over", ">=": "at least"}
_HAND_CLEARANCE_M = KINDS["released"].value


@dataclass(eq=False)
class Evaluator:
    predicate: Predicate
    objects: tuple[str, ...]
    config: MonitorConfig
    holder: contact.Holder = contact.Holder.SURFACE
    """Of the first object."""
    pose_change: PoseChange = field(default_factory=PoseChange)
    _cached_inputs: tuple[object, ...] = ()
    _cached_value: float | None = None

    def evaluate(self, snapshot: Snapshot, memory_s: float) -> Reading:
        """Read the predicate. An undisturbed object counts as seen for ``memory_s`` seconds after it last was."""
        reading = self._evaluate_comparison(snapshot, memory_s)
        if not self.predicate.negate or reading.holds is None or reading.pending:
            return reading
        if reading.holds:
            detail = f"expected {self.predicate.format_call(self.objects)}, but the comparison holds"
            return self.make_reading(reading.value, False, Reason.CONDITION_NOT_MET, detail)
        return self.make_reading(reading.value, True, Reason.GOALS_HOLD, "")

    def _evaluate_comparison(self, snapshot: Snapshot, memory_s: float) -> Reading:
        kind, states = self.predicate.kind, [snapshot.objects[name] for name in self.objects]
        if tied := next((state for state in states if state.ambiguous), None):
            return self.make_reading(
                None, None, Reason.AMBIGUOUS_IDENTITY, f"{tied.name} cannot be told from a look-alike"
            )
        if kind == "visible":
            return self.compare(states[0].confidence * states[0].visible, describe_absence(states[0]))
        if kind in ("grasped", "released", "near_hand"):
            return self._evaluate_hands(snapshot, states[0], memory_s)
        return self._evaluate_geometry(snapshot, states, memory_s)

    def compare(self, value: float, failure: str, sigma: float = 0.0) -> Reading:
        """Compare a value with the threshold. Within ``sigma`` of it, the result is unknown."""
        predicate = self.predicate
        if abs(value - predicate.value) < sigma:
            numbers = "{}, within {} of {}".format(*map(self._format_value, (value, sigma, predicate.value)))
            detail = f"{predicate.kind} of {self.objects[0]} is too close to its threshold for the sensors: {numbers}"
            return self.make_reading(value, None, Reason.TOO_CLOSE_TO_TELL, detail)
        if _OPERATORS[predicate.op](value, predicate.value):
            return self.make_reading(value, True, Reason.GOALS_HOLD, "")
        return self.make_reading(value, False, KINDS[predicate.kind].reason, failure)

    def make_reading(
        self, value: float | None, holds: bool | None, reason: Reason, detail: str, pending: bool = False
    ) -> Reading:
        return Reading(self.predicate, self.objects, value, holds, reason, detail, pending)

    def _evaluate_hands(self, snapshot: Snapshot, state: ObjectState, memory_s: float) -> Reading:
        kind, hand = self.predicate.kind, self.predicate.hand
        sides: Sequence[Side] = SIDES if hand in ("any", "both") else (hand,)
        distances = _get_hand_distances(state, snapshot, sides)
        if len(distances) < (2 if hand == "both" else 1) or _is_holder_missing(state, snapshot):
            if kind == "near_hand" or hand != "any":
                return self.make_reading(
                    None, None, Reason.NO_EVIDENCE, f"{kind} needs hand data, which the frame lacks"
                )
            if unseen := self._check_visibility(snapshot, [state], None, memory_s):
                return unseen
            return (
                self._infer_grasp(snapshot, state)
                if kind == "grasped"
                else self._infer_release(snapshot, state, None, memory_s)
            )
        if kind == "grasped":
            if not (all if hand == "both" else any)(side in state.held_by for side in sides):
                where = {"any": "a hand", "both": "both hands"}.get(hand, f"the {hand} hand")
                nearest = (
                    f" (the hand is {format_length(max(distances) if hand == 'both' else min(distances))} from it)"
                )
                detail = f"{state.name} is not in {where}{nearest if state.located else ''}"
                return self.make_reading(None, False, Reason.OBJECT_NOT_GRASPED, detail)
            detail = f"{state.name} has been seen to move {format_length(state.carried_distance)} with the hand"
            return self.compare(state.carried_distance, f"{detail}; expected {self._format_limit()}")
        if kind == "released" and state.held_by:
            return self.make_reading(0.0, False, Reason.OBJECT_NOT_RELEASED, f"{state.name} is still held")
        if unseen := self._check_visibility(snapshot, [state], None, memory_s):
            return unseen
        distance = max(distances) if hand == "both" else min(distances)
        detail = f"{state.name} is {format_length(distance)} from the hand; expected {self._format_limit()}"
        return self.compare(distance, detail)

    def _infer_grasp(self, snapshot: Snapshot, state: ObjectState) -> Reading:
        """Without hand data, an object is grasped while it stays above its resting position with nothing under it."""
        config, lift = self.config, state.carried_distance if state.held_by else state.lift_height
        is_carried = lift >= config.min_lift_m and state.vertical_speed > -config.max_fall_speed_m_s
        if is_carried and contact.is_aloft(state, snapshot, config):
            return self.compare(
                lift, f"{state.name} has been lifted {format_length(lift)}; expected {self._format_limit()}"
            )
        detail = f"there is no hand data, and {state.name} is not seen lifted by {format_length(config.min_lift_m)}"
        if self.predicate.value > 0:
            return self.make_reading(max(lift, 0.0), False, Reason.OBJECT_NOT_GRASPED, detail)
        return self.make_reading(None, None, Reason.NO_EVIDENCE, detail)

    def _infer_release(self, snapshot: Snapshot, state: ObjectState, value: float | None, memory_s: float) -> Reading:
        """Without hand data, depth must show the release. Once confirmed, it stands while the object stays at rest."""
        is_established = memory_s > 0 and state.motion is Motion.STATIC
        if not is_established and (doubt := contact.find_release_doubt(state, snapshot, self.config, self.holder)):
            return self.make_reading(value, None, Reason.NO_EVIDENCE, f"there is no hand data, and {doubt}")
        return self.make_reading(value, True, Reason.GOALS_HOLD, "")

    def _evaluate_geometry(self, snapshot: Snapshot, states: Sequence[ObjectState], memory_s: float) -> Reading:
        kind, measure, item = self.predicate.kind, get_measure(self.predicate.kind, states), states[0]
        if measure.is_cumulative:
            self.pose_change.register_state(item, snapshot)
        value = self._compute_value(measure, snapshot, states) if all(state.located for state in states) else None
        text, limit = measure.format_value(value or 0.0), self._format_limit()
        failure = measure.failure.format(*self.objects, kind=kind, value=text, limit=limit)
        lacks_hands = not snapshot.hands or _is_holder_missing(item, snapshot)
        if measure.needs_release and item.held_by and not lacks_hands:
            if value is not None and (reading := self.compare(value, failure)).holds is False:
                return reading
            return self.make_reading(value, False, Reason.OBJECT_NOT_RELEASED, f"{item.name} is still held", True)
        if unseen := self._check_visibility(snapshot, states, value, memory_s):
            return unseen
        if value is None:
            return self.make_reading(None, None, Reason.NO_EVIDENCE, f"{kind} gave no value")
        sigma = measure.compute_sigma(states)
        if kind == "displacement" and not self.predicate.once:  # A button that sinks does change its size.
            sigma = math.hypot(sigma, self.pose_change.compute_displacement_sigma(item, snapshot))
        reading = self.compare(value, failure, sigma)
        is_met = reading.holds is (not self.predicate.negate)
        needs_upper_bound = (self.predicate.op[0] == "<") != self.predicate.negate
        if measure.is_cumulative and not self.pose_change.is_complete and is_met and needs_upper_bound:
            detail = f"{item.name} was not followed from the subtask's start, so it may have moved more than {text}"
            return self.make_reading(value, None, Reason.NO_EVIDENCE, detail)
        if reading.holds is False and kind in ("contained", "supported") and _may_reach_down(*states):
            detail = f"the bottom of {item.name} is hidden, and what shows of it is {text} too high"
            return self.make_reading(value, None, Reason.OBJECT_NOT_VISIBLE, detail)
        if (
            reading.holds
            and kind == "received"
            and item.visible
            and contact.is_resting(item, snapshot, self.config, states[1])
        ):
            detail = f"{item.name} rests on another surface, not in {states[1].name}"
            return self.make_reading(value, False, Reason.HANDOVER_TOO_FAR, detail)
        if not measure.needs_release or reading.holds is False:
            return reading
        if min(_get_hand_distances(item, snapshot, SIDES), default=math.inf) < _HAND_CLEARANCE_M:
            return self.make_reading(value, False, Reason.OBJECT_NOT_RELEASED, f"a hand is still at {item.name}", True)
        if item.motion is Motion.MOVING:
            return self.make_reading(value, False, Reason.OBJECT_MOVING, f"{item.name} is not at rest", True)
        return self._infer_release(snapshot, item, value, memory_s) if lacks_hands and reading.holds else reading

    def _compute_value(self, measure: Measure, snapshot: Snapshot, states: Sequence[ObjectState]) -> float | None:
        """Return the kind's measure. One that reads surfaces is kept until the filter changes one of its objects."""
        inputs = tuple(part for s in states if s.geometry for part in (s.geometry.estimate.mean, s.geometry.surface))
        if not (measure.reads_surfaces and self._cached_inputs and all(map(operator.is_, inputs, self._cached_inputs))):
            is_mounted = self.holder is contact.Holder.MECHANISM
            value = measure.function(states, MeasureContext(self.config, snapshot, self.pose_change, is_mounted))
            self._cached_inputs, self._cached_value = (
                inputs,
                float(value) if value is not None and math.isfinite(value) else None,
            )
        return self._cached_value

    def _check_visibility(
        self, snapshot: Snapshot, states: Sequence[ObjectState], value: float | None, memory_s: float
    ) -> Reading | None:
        """Return the reading if an object is neither visible, nor in a hand, nor safe to remember."""
        for state in states:
            is_remembered = memory_s > 0 and state.age <= memory_s and state.disturbance is Disturbance.NONE
            is_held = bool(state.held_by) and not _is_holder_missing(state, snapshot)
            # The object that is judged has to be visible. For one that it is judged against, depth is enough.
            is_present = state.visible or is_held or (state.is_confirmed_by_depth and state is not states[0])
            if not state.located or not (is_present or is_remembered):
                return self.make_reading(value, None, Reason.OBJECT_NOT_VISIBLE, describe_absence(state))
        return None

    def _format_value(self, value: float) -> str:
        measure = MEASURES.get(self.predicate.kind)
        return measure.format_value(value) if measure else format_length(value)

    def _format_limit(self) -> str:
        return f"{_OPERATOR_NAMES[self.predicate.op]} {self._format_value(self.predicate.value)}"


def _get_hand_distances(state: ObjectState, snapshot: Snapshot, sides: Sequence[Side]) -> list[float]:
    """Return the distance to the object's box from each of these hands that the frame reports."""
    hands = [snapshot.hands[side] for side in sides if side in snapshot.hands]
    return [state.box.distance(hand.T_base_hand[:3, 3]) if state.box else math.inf for hand in hands]


def _is_holder_missing(state: ObjectState, snapshot: Snapshot) -> bool:
    """Whether the frame has no data for the hands that last held the object."""
    return bool(state.held_by) and not any(side in snapshot.hands for side in state.held_by)


def _may_reach_down(item: ObjectState, base: ObjectState) -> bool:
    """Whether an item whose bottom was never seen stands within a base's footprint and reaches into its box."""
    if not (item.box and base.box and item.geometry and base.geometry) or item.geometry.is_bottom_known:
        return False
    is_within = base.box.distance((*item.box.xyz[:2], base.box.xyz[2])) == 0
    return is_within and base.box.bottom + 0.02 < item.box.bottom < base.box.top
