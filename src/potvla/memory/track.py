"""The state of one physical object over time, in the world frame. Only a track's own methods change it."""

import copy
import math
from collections.abc import Mapping
from enum import Flag, StrEnum, auto
from typing import NamedTuple

import numpy as np

from potvla.config import MonitorConfig
from potvla.geometry import (
    Array,
    Box,
    Vector,
    add_vectors,
    compute_norm,
    make_pose,
    make_yaw_matrix,
    subtract_vectors,
    transform_points,
)
from potvla.memory.box_filter import Innovation
from potvla.memory.label import LabelBelief
from potvla.memory.motion import Motion, MotionHistory, Sample
from potvla.memory.object_model import ModelUpdate, ObjectModel, Prior, Traits
from potvla.memory.stillness import Stillness
from potvla.observation import Side
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.mask_roi import Bounds
from potvla.perception.measurement import Measurement, measure_region
from potvla.perception.visibility import Visibility, project_box

_MAX_SAMPLE_GAP_S = 0.5
"""An object that is unseen for longer must show its rest anew, unless it was at rest."""
_MIN_MEASUREMENT_AGE_S = 0.6
"""How soon an object that has just come to rest is measured again, although its mask and depth are unchanged."""
_VISIBILITY_RANKS = {visibility: rank for rank, visibility in enumerate(Visibility)}


class Disturbance(StrEnum):
    """What may have moved an object since a mask last showed it."""

    NONE = "none"
    DISTURBED = "disturbed"
    """A hand or a moving object has come near."""
    RELEASED = "released"
    """It has left a hand, or lies loose in something that is carried."""


class Event(Flag):
    """What happened to a track in the current frame."""

    NONE = 0
    DISPLACED = auto()
    """It was first seen away from its resting position."""
    RELEASED = auto()
    AMBIGUOUS = auto()
    """A mask fits it and a look-alike equally well."""


class Attachment(NamedTuple):
    sides: tuple[Side, ...]
    origin: Vector
    """Where the object was when it was grasped."""
    carried_distance: float = 0.0
    """How far from there a mask has shown it, in metres."""
    is_reported: bool = True
    """Whether the frame has data for one of the hands. Without, the object is followed by masks alone."""


class CameraView(NamedTuple):
    """What one camera last showed of an object."""

    visibility: Visibility
    t: float
    measurement: Measurement | None = None
    """The last that the filter took in, while the object is at rest and stays in view."""


class Track:
    """Attributes other than ``model`` are replaced, never changed in place."""

    visibility: Visibility
    """By the strongest evidence among the cameras."""
    disturbance: Disturbance
    seen_t: float
    detected_t: float
    """When it was last seen at all, and when a mask last showed it."""
    detection_index: int | None
    bounds: Bounds | None
    """Its mask's index and its image bounds, if it is seen in the current frame."""
    _hand_position: Array
    """Where the hand alone has carried it, free of the corrections that masks make."""

    def __init__(
        self, track_id: int, traits: Traits, measurement: Measurement, is_touched: bool, config: MonitorConfig
    ) -> None:
        self.id, self.traits, self._config = track_id, traits, config
        self.model, self.label, self.motion = (
            ObjectModel(traits, measurement, is_touched),
            LabelBelief(),
            MotionHistory(),
        )
        self.attachment: Attachment | None = None
        self.events = Event.NONE
        self.distinct_ids: frozenset[int] = frozenset()
        """The look-alikes that it has been seen beside, and therefore is not."""
        self.is_swappable = False
        """It may have traded places with a look-alike, which no later frame can settle."""
        self.identity = object()
        """Shared by its forks, and replaced when ``initial_position`` is."""
        self.initial_position = self._resting_position = self.box.xyz
        self.lowest_rest_height = self.box.xyz[2]
        self.was_held = self._is_displaced = False
        self._stillness, self._static_since = Stillness(), math.inf
        self._views: Mapping[str | None, CameraView] = {}
        self._add_position(measurement.frame, ModelUpdate(self.box.xyz), "mask", measurement.sigma)
        self.record_detection(measurement, 1.0)

    @property
    def box(self) -> Box:
        return self.model.box

    @property
    def held_by(self) -> tuple[Side, ...]:
        return self.attachment.sides if self.attachment else ()

    @property
    def follows_hand(self) -> bool:
        return self.attachment is not None and self.attachment.is_reported

    @property
    def displacement(self) -> float:
        """Of its centre from where it was first seen, in metres."""
        return math.dist(self.box.xyz, self.initial_position)

    @property
    def is_settled(self) -> bool:
        """Whether nothing says that it has left its position."""
        is_free = self.disturbance is Disturbance.RELEASED or self.visibility is Visibility.ABSENT
        return not (is_free or self.attachment or self.motion.state is Motion.MOVING)

    @property
    def is_confirmed_by_depth(self) -> bool:
        """Whether depth shows its surface in place, and nothing says that this is another object's."""
        is_replaced = self.disturbance is Disturbance.DISTURBED and self.label.undetected_weight >= 2
        is_trusted = not (self.disturbance is Disturbance.RELEASED or self.label.is_missed or is_replaced)
        return self.visibility is Visibility.DEPTH_ONLY and is_trusted

    def fork(self) -> "Track":
        """Return an independent copy."""
        track = copy.copy(self)
        track.model = copy.copy(self.model)
        return track

    def get_innovation(self, measurement: Measurement) -> Innovation:
        return self.model.get_innovation(measurement, self._get_prior(measurement.frame))

    def test_visibility(self, frame: DepthFrame) -> Visibility:
        return self.model.test_visibility(frame, self.motion.drift)

    def get_unchanged_measurement(self, frame: DepthFrame, bounds: Bounds | None) -> Measurement | None:
        """Return the last measurement if the object is at rest, and its depth and mask ``bounds`` are as they were.

        Measuring it again would add nothing. Without a mask, ``bounds`` is None and it is measured sooner.
        """
        view, config = self._views.get(frame.observation.camera_id), self._config
        if view is None or view.measurement is None or not self.is_settled:
            return None
        # The longer it has rested, the less another measurement adds.
        rest_duration = view.measurement.t - self._static_since
        max_age = min(max(rest_duration / 2, _MIN_MEASUREMENT_AGE_S), config.max_measurement_age_s)
        max_age = max_age if bounds else config.correlation_time_s
        if frame.t - view.measurement.t >= max_age - 1e-6 or (bounds and view.measurement.detection is None):
            return None
        return view.measurement if view.measurement.is_unchanged(frame, bounds) else None

    def predict(self, dt: float, drift: float) -> None:
        """Advance by ``dt`` seconds, in which odometry may have erred by ``drift`` metres at this object."""
        config, is_moving = self._config, self.motion.state is Motion.MOVING and not self.follows_hand
        is_followed = is_moving and self.visibility is Visibility.DETECTED
        walk = config.moving_walk_m_per_sqrt_s if is_followed else config.static_walk_m_per_sqrt_s
        if self.detection_index is not None and any(
            view.measurement and view.t - view.measurement.t >= _MIN_MEASUREMENT_AGE_S for view in self._views.values()
        ):
            walk = 0.0  # Its unchanged mask and depth bound how far it has moved since the last measurement.
        # Odometry's errors are systematic, so they add up linearly.
        variance = walk**2 * dt + (drift and drift * (drift + self.model.estimate.tracking_sigma))
        self.model.predict(dt, variance, is_moving)
        self.motion, self.events = self.motion.add_drift(dt, drift), Event.NONE
        self.detection_index = self.bounds = None

    def update_with_mask(
        self, measurement: Measurement, innovation: Innovation, weight: float, is_touched: bool
    ) -> None:
        """Take in a mask that counts as ``weight`` of one observation. ``is_touched`` says that a hand is near."""
        frame = measurement.frame
        filter_weight = self._get_filter_weight(frame, weight)
        was_settled, offset = self.is_settled, subtract_vectors(self.initial_position, self.box.xyz)
        update = self.model.update_with_mask(measurement, innovation, self._get_prior(frame), filter_weight, is_touched)
        if self.attachment:
            travel = self._measure_travel(self.attachment, update, innovation)
            if self.follows_hand:  # Beyond the hand's own travel, a change of position is an error of the masks.
                travel = min(travel, math.dist(self._hand_position, self.attachment.origin))
            self.attachment = self.attachment._replace(carried_distance=travel)
        self._add_stillness(measurement)
        self._add_position(frame, update, "mask", measurement.sigma + measurement.range_sigma)
        if was_settled and self.is_settled and any(update.correction):  # A new size adds nothing to its displacement.
            self.initial_position = add_vectors(self.box.xyz, offset)
        is_converged = (
            max(innovation.overflow, innovation.shortfall, *map(abs, innovation.shift)) < 2 * measurement.spill
        )
        self.record_detection(measurement, weight, is_converged)

    def record_detection(self, measurement: Measurement, weight: float, is_reusable: bool = True) -> None:
        """Count a mask as evidence of the object's presence and label."""
        self.label = self.label.add_hit(measurement.score, weight, self._config.confirm_odds)
        self.visibility, self.disturbance = Visibility.DETECTED, Disturbance.NONE
        self.detection_index, self.bounds = measurement.detection_index, measurement.bounds
        self.seen_t = self.detected_t = measurement.frame.t
        self._set_view(measurement.frame, Visibility.DETECTED, measurement if is_reusable else None)

    def update_without_mask(self, frame: DepthFrame, weight: float, is_near_hand: bool) -> None:
        """Ask depth why no mask shows the object, and follow it by depth if no segmenter looked at the frame."""
        is_segmented, unchanged = frame.observation.detections is not None, self.get_unchanged_measurement(frame, None)
        visibility = Visibility.DEPTH_ONLY if unchanged else self.test_visibility(frame)
        if visibility is Visibility.ABSENT and self.follows_hand:
            visibility = Visibility.CHANGED  # It may have shifted in the hand.
        self._set_view(frame, visibility, unchanged)
        if self.visibility is not Visibility.ABSENT:  # Only a mask can show that an object is back.
            recent = [
                view.visibility for view in self._views.values() if frame.t - view.t <= self._config.max_camera_lag_s
            ]
            self.visibility = min(recent, key=_VISIBILITY_RANKS.__getitem__)
        if is_segmented and self.visibility is not Visibility.DETECTED:
            self.label = self.label.add_miss(weight, self.visibility is Visibility.DEPTH_ONLY, is_near_hand)
        if (
            frame.t - self.seen_t > _MAX_SAMPLE_GAP_S
            and self.motion.state is not Motion.STATIC
            and not self.follows_hand
        ):
            self.motion = MotionHistory(self.motion.state)
        if not is_segmented and self.is_confirmed_by_depth and visibility is Visibility.DEPTH_ONLY:
            if not unchanged:
                self._follow_depth(frame, weight, is_measurable=not (is_near_hand or self.model.is_large))
            self.bounds = unchanged.bounds if unchanged else project_box(frame, self.box)
            self.seen_t, self.disturbance = frame.t, Disturbance.NONE

    def reacquire(self, newcomer: "Track", measurement: Measurement, keeps_shape: bool) -> None:
        """Take over the mask that made ``newcomer``, which is this object in another position.

        Without ``keeps_shape``, what was known of it is taken to have been a mistake.
        """
        if keeps_shape:
            offset = (*(newcomer.box.centre - self.box.centre)[:2], newcomer.box.top - self.box.top)
            self.model.move(make_pose(np.eye(3), offset), np.eye(3))
            self.motion, self.disturbance, self.attachment = MotionHistory(Motion.MOVING), Disturbance.RELEASED, None
            self.update_with_mask(measurement, self.get_innovation(measurement), 1.0, is_touched=False)
        else:
            self.model, self.motion, self.distinct_ids = newcomer.model, newcomer.motion, newcomer.distinct_ids
            self.initial_position = self._resting_position = self.box.xyz
            self.lowest_rest_height, self.identity = self.box.xyz[2], object()
            self.record_detection(measurement, 1.0)
        # One mask in another position may be invented, so the label has to be confirmed again.
        hit_weight = max(newcomer.label.hit_weight, min(self.label.hit_weight - 1, 2.0) * keeps_shape)
        self.label, self.events = newcomer.label._replace(hit_weight=hit_weight), self.events & ~Event.AMBIGUOUS

    def carry(self, T_new_old: Array, frame: DepthFrame) -> None:
        """Move with the hand that holds it or, if it is not held, with the object that it lies in.

        Only a grasp by one hand is rigid: two wrists turn against what they hold, which then follows their yaw alone.
        """
        yaw = math.atan2(T_new_old[1, 0] - T_new_old[0, 1], T_new_old[0, 0] + T_new_old[1, 1])
        self.model.move(T_new_old, T_new_old[:3, :3] if len(self.held_by) == 1 else make_yaw_matrix(yaw))
        if self.attachment:
            self._hand_position = transform_points(T_new_old, self._hand_position)
            self._add_position(frame, ModelUpdate(self._hand_position.tolist()), "hand", 0.0)
        else:
            self.motion, self.disturbance = MotionHistory(Motion.MOVING), Disturbance.RELEASED

    def set_hands(self, sides: tuple[Side, ...], is_release: bool = True, is_reported: bool = True) -> None:
        """Attach it to these hands, or detach it. Without ``is_release``, it turns out never to have been held."""
        if sides:
            attachment = self.attachment or Attachment(sides, self.box.xyz)
            if attachment.is_reported and not is_reported:  # Masks alone go on from the travel that was verified.
                offset = self.box.centre - attachment.origin
                origin = self.box.centre - offset * min(
                    attachment.carried_distance / (compute_norm(offset) + 1e-9), 1.0
                )
                attachment = attachment._replace(origin=origin.tolist())
            self.attachment = attachment._replace(sides=sides, is_reported=is_reported)
            self._hand_position, self.disturbance, self.was_held = self.box.centre, Disturbance.NONE, True
            self.motion = MotionHistory(self.motion.state, rest_duration=self.motion.rest_duration)
        elif self.attachment:
            self.attachment, self.motion, self._is_displaced = None, MotionHistory(Motion.MOVING), True
            self.events |= Event.RELEASED if is_release else Event.NONE
            if self.detection_index is None:
                self.disturbance = Disturbance.RELEASED

    def mark_disturbed(self) -> None:
        if self.disturbance is Disturbance.NONE:
            self.disturbance = Disturbance.DISTURBED

    def mark_ambiguous(self, is_permanent: bool = False) -> None:
        self.events, self.is_swappable = self.events | Event.AMBIGUOUS, self.is_swappable or is_permanent

    def mark_distinct(self, track_ids: frozenset[int]) -> None:
        self.distinct_ids = track_ids

    def invalidate_position(self) -> None:
        """The base has moved without odometry, so the position means nothing until a mask shows the object."""
        self.visibility, self.motion, self._is_displaced = Visibility.ABSENT, MotionHistory(), True

    def confirm_identity(self) -> None:
        """Take the user's or the supervisor's word for what it is."""
        self.label, self.is_swappable = self.label.confirm(), False

    def _get_prior(self, frame: DepthFrame) -> Prior:
        return Prior(
            is_settled=self.is_settled,
            is_moving=self.motion.state is Motion.MOVING,
            is_held=self.follows_hand,
            is_released=self.disturbance is Disturbance.RELEASED,
            is_new=not self.label.is_repeated,
            was_just_seen=frame.t - self.seen_t < _MAX_SAMPLE_GAP_S,
            has_moved=self.displacement > self._config.displacement_m,
            drift=self.motion.drift,
        )

    def _add_stillness(self, measurement: Measurement) -> None:
        if self.follows_hand:
            self._stillness = Stillness()
        else:
            self._stillness = self._stillness.add_measurement(measurement, self._get_rest_duration())

    def _get_rest_duration(self) -> float:
        return self._config.soft_rest_duration_s if self.traits.is_soft else self._config.rest_duration_s

    def _measure_travel(self, attachment: Attachment, update: ModelUpdate, innovation: Innovation) -> float:
        """Return how far a mask, and not the hand's motion, shows the object to be from where it was grasped."""
        travel = np.subtract(update.position, attachment.origin) @ self.model.estimate.rotation
        axis = int(np.abs(travel).argmax())
        leading, trailing = (axis + 3, axis) if travel[axis] > 0 else (axis, axis + 3)
        # Whatever shows behind the box has stayed behind. With no face measured, only what has left the old box counts.
        lag = max(innovation.residuals[trailing] - abs(innovation.shift[axis]), 0.0)
        if not (innovation.is_informative[leading] or innovation.is_informative[trailing]):
            lag = max(lag, -innovation.residuals[leading])
        return max(compute_norm(travel) - lag, 0.0)

    def _get_filter_weight(self, frame: DepthFrame, weight: float) -> float:
        """Add to a frame's weight that of the unchanged frames before it, which the filter has not taken in."""
        view = self._views.get(frame.observation.camera_id)
        age = frame.t - view.measurement.t if view and view.measurement else 0.0
        return min(max(weight, age / self._config.correlation_time_s), 1.0)

    def _set_view(self, frame: DepthFrame, visibility: Visibility, measurement: Measurement | None) -> None:
        is_at_rest = self.motion.state is Motion.STATIC and self.motion.excursion_t is None
        view = CameraView(visibility, frame.t, measurement if is_at_rest else None)
        self._views = {**self._views, frame.observation.camera_id: view}

    def _follow_depth(self, frame: DepthFrame, weight: float, is_measurable: bool) -> None:
        """Without ``is_measurable``, the points there may not be its own, and it is taken not to have moved."""
        measurement = measure_region(frame, self.box) if is_measurable else None
        if measurement is None:
            self._add_position(frame, ModelUpdate(self.box.xyz), "depth", 0.0)
            return
        update = self.model.update_by_depth(measurement, self._get_prior(frame), 1.0 if self.is_settled else weight)
        self._add_position(frame, update, "depth", measurement.sigma)
        self._set_view(frame, Visibility.DEPTH_ONLY, measurement)

    def _add_position(self, frame: DepthFrame, update: ModelUpdate, method: str, sigma: float) -> None:
        """Add a sample to the motion history, and report a departure from the resting position."""
        config, (position, correction, is_remeasured) = self._config, update
        if method == "mask" and frame.t - self._stillness.confirmed_t < config.correlation_time_s / 2:
            # The images have not changed, so what the box does comes from its fit, and is no motion.
            self.motion = MotionHistory(Motion.STATIC, rest_duration=math.inf, drift=self.motion.drift)
            self._resting_position, is_remeasured = subtract_vectors(position, correction), False
        has_arrived = self.displacement > config.displacement_m + math.hypot(*correction)
        if is_remeasured and has_arrived and math.hypot(*correction[:2]) > 2 * sigma and not self.traits.is_soft:
            self.motion = MotionHistory(Motion.MOVING, drift=self.motion.drift)
        if any(correction):
            self.motion, self.lowest_rest_height = (
                self.motion.translate(correction),
                self.lowest_rest_height + correction[2],
            )
            self.initial_position = add_vectors(self.initial_position, correction)
            self._resting_position = add_vectors(self._resting_position, correction)
        if self.follows_hand and method != "hand":
            return
        source = method if method == "hand" else (method, frame.observation.camera_id)
        self.motion = self.motion.add_sample(
            Sample(frame.t, position, source), sigma, self._get_rest_duration(), config
        )
        self._static_since = min(self._static_since, frame.t) if self.motion.state is Motion.STATIC else math.inf
        # Cameras disagree by their calibration errors.
        slack = 2 * sigma + 3 * self.motion.drift + 3 * config.extrinsic_sigma_m * (len(self._views) > 1)
        if not self._is_displaced and math.dist(position, self._resting_position) > config.displacement_m + slack:
            self._is_displaced = True
            if self.motion.state is not Motion.MOVING:
                self.motion = MotionHistory(Motion.MOVING, self.motion.samples[-1:], drift=self.motion.drift)
            if not self.attachment:
                self.events |= Event.DISPLACED
        elif self.motion.state is Motion.STATIC and not self.attachment:
            self._resting_position, self._is_displaced = self.box.xyz, False
            self.lowest_rest_height = min(self.lowest_rest_height, self.box.xyz[2])
