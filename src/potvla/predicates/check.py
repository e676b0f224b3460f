"""One predicate over time: how long it has held, and whether its objects are at rest."""

import math
from collections.abc import Hashable, Sequence
from enum import Enum, auto

from potvla.memory.motion import Motion
from potvla.memory.snapshot import Snapshot
from potvla.plan.vocabulary import Reason
from potvla.predicates.contact import Holder
from potvla.predicates.evaluator import Evaluator
from potvla.predicates.reading import Reading
from potvla.predicates.vlm import VlmClient, VlmQuery


class Persistence(Enum):
    """What a predicate needs, beyond its ``stable`` frames, before it is confirmed."""

    NONE = auto()
    DURATION = auto()
    """It has held for the rest duration, and its first object is not falling."""
    REST = auto()
    """A velocity fit shows its first object at rest, and no other is seen to move."""


class PredicateCheck:
    def __init__(self, evaluator: Evaluator, persistence: Persistence) -> None:
        self.predicate, self.objects = evaluator.predicate, evaluator.objects
        self._evaluator, self._persistence = evaluator, persistence
        self.reading = evaluator.make_reading(None, None, Reason.NO_EVIDENCE, "there is no frame yet")
        self.reset()

    @property
    def streak(self) -> int:
        """Distinct frames in a row in which it held, up to ``stable``. A camera that cycles old buffers adds none."""
        return len(self._signatures)

    @property
    def is_confirmed(self) -> bool:
        return self.reading.holds is True and self._was_confirmed

    def reset(self) -> None:
        self._signatures: frozenset[Hashable] = frozenset()
        self._counted_t, self._holding_since, self._was_confirmed = -math.inf, math.inf, False
        self.moving_object: str | None = None
        """The object whose motion keeps it from being confirmed."""

    def reset_start_pose(self) -> None:
        """Measure changes of pose from the next frame on."""
        self._evaluator.pose_change.reset()

    def resume(self, other: "PredicateCheck") -> None:
        """Carry on from an earlier plan's check of the same predicate."""
        self.reading, self._signatures, self._counted_t = other.reading, other._signatures, other._counted_t
        self._holding_since, self._was_confirmed = other._holding_since, other._was_confirmed
        self._evaluator.pose_change = other._evaluator.pose_change

    def update(self, snapshot: Snapshot, memory_s: float = 0.0) -> None:
        """Once confirmed, the predicate outlasts ``memory_s`` seconds in which its objects are unseen."""
        if self.predicate.once and self.is_confirmed:
            return
        if snapshot.stale:
            self.reading = self._evaluator.make_reading(self.reading.value, None, Reason.STALE_FRAME, snapshot.stale)
            return
        self.reading = self._evaluate(snapshot, memory_s if self._was_confirmed else 0.0)
        if self.reading.holds is None and self._is_mask_missed(snapshot):
            return
        if not self.reading.holds:
            self._signatures, self._holding_since, self._was_confirmed = frozenset(), math.inf, False
            self.moving_object = None
            return
        # Frames of several cameras that share a timestamp count once.
        if self.streak < self.predicate.stable and (snapshot.t != self._counted_t or not self._signatures):
            self._signatures, self._counted_t = self._signatures | {snapshot.signature}, snapshot.t
        self._holding_since = min(self._holding_since, snapshot.t)
        self._was_confirmed = self._is_persistent(snapshot) and self.streak >= self.predicate.stable

    def _evaluate(self, snapshot: Snapshot, memory_s: float) -> Reading:
        return self._evaluator.evaluate(snapshot, memory_s)

    def _is_mask_missed(self, snapshot: Snapshot) -> bool:
        """Whether only a mask is lacking, of objects that depth shows. Such a frame neither counts nor resets."""
        states = [snapshot.objects[name] for name in self.objects]
        is_in_place = all(state.is_confirmed_by_depth and state.motion is not Motion.MOVING for state in states)
        return (
            self.reading.reason is Reason.OBJECT_NOT_VISIBLE
            and is_in_place
            and not all(state.visible for state in states)
        )

    def _is_persistent(self, snapshot: Snapshot) -> bool:
        """One frame can decide ``stable: 1``, so the required time grows with ``stable`` up to the rest duration."""
        config, persistence = self._evaluator.config, self._persistence
        if self.predicate.is_grasp:  # A short lift may be the hand's alone, with the object slipping out.
            is_clear = snapshot.hands and (self.reading.value or 0.0) >= 2 * self.predicate.value
            persistence = Persistence.NONE if is_clear else Persistence.DURATION
        if persistence is Persistence.NONE:
            return True
        required_s = min(config.rest_duration_s, (self.predicate.stable - 1) * config.correlation_time_s) - 1e-6
        states = [snapshot.objects[name] for name in self.objects]
        if persistence is Persistence.DURATION:
            is_falling = states[0].vertical_speed < -config.max_fall_speed_m_s
            self.moving_object = states[0].name if is_falling else None
            return not is_falling and snapshot.t - self._holding_since >= required_s
        is_creeping = (
            self._evaluator.holder is Holder.MECHANISM and states[0].speed_bound < config.mounted_rest_speed_m_s
        )
        self.moving_object = next((state.name for state in states[is_creeping:] if state.motion is Motion.MOVING), None)
        return self.moving_object is None and (is_creeping or states[0].rest_duration >= required_s)


class VlmCheck(PredicateCheck):
    """An ``ask``. It is put only while the ``measured`` checks beside it hold, so it cannot overrule them."""

    def __init__(self, evaluator: Evaluator, measured: Sequence[PredicateCheck], client: VlmClient | None) -> None:
        self._measured, self._query = measured, VlmQuery(evaluator.predicate.question or "", client)
        super().__init__(evaluator, Persistence.NONE)

    @property
    def is_due(self) -> bool:
        return all(check.is_confirmed for check in self._measured)

    def reset(self) -> None:
        super().reset()
        self._query.invalidate()

    def _evaluate(self, snapshot: Snapshot, memory_s: float) -> Reading:
        if not self.is_due:
            self._query.invalidate()
            return self._evaluator.make_reading(
                None, None, Reason.NO_EVIDENCE, "it is not asked until the measures hold"
            )
        answer = self._query.get_answer(snapshot.t)
        detail = f"{answer.detail}: {self.predicate.question}"
        if answer.value is None:
            return self._evaluator.make_reading(None, None, Reason.NO_EVIDENCE, detail)
        return self._evaluator.compare(float(answer.value), detail)


class EnclosedCheck(PredicateCheck):
    """A ``contained`` goal whose container is then closed. What was last seen of the item stands while it is hidden."""

    _container_has_moved = False

    def _evaluate(self, snapshot: Snapshot, memory_s: float) -> Reading:
        reading = super()._evaluate(snapshot, memory_s)
        item, container = (snapshot.objects[name] for name in self.objects)
        if not (self._was_confirmed and memory_s == math.inf):
            self._container_has_moved = False
            return reading
        self._container_has_moved |= container.motion is Motion.MOVING or not container.is_confirmed_by_depth
        if item.visible and item.box and container.box:
            # It may roll, and both are seen in part as the container closes, so only a clear gap counts against it.
            is_outside = bool(item.held_by) or (not reading.holds and container.box.distance(item.box.xyz) > 0)
            is_outside &= (
                not self._container_has_moved or container.box.distance(item.box.xyz) > self._evaluator.config.gate_m
            )
        else:
            is_outside = item.ambiguous or bool(item.held_by) or (item.gone and not self._container_has_moved)
        return reading if is_outside else self._evaluator.make_reading(reading.value, True, Reason.GOALS_HOLD, "")

    def _is_persistent(self, snapshot: Snapshot) -> bool:
        return self._was_confirmed or super()._is_persistent(snapshot)
