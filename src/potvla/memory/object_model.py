"""One object's geometry: its oriented box, its shape class and its surface, and how a measurement revises them."""

import math
from typing import NamedTuple

import numpy as np

from potvla.geometry import Array, Box, Vector, make_yaw_matrix, subtract_vectors
from potvla.memory import box_filter, face_checks, orientation
from potvla.memory.box_filter import BoxEstimate, FaceNoise, Innovation
from potvla.memory.surface_model import SurfaceModel
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.faces import Faces
from potvla.perception.measurement import BoxFit, Measurement, Shape
from potvla.perception.visibility import Visibility, classify_visibility

_LARGE_DIAGONAL_M = 0.7
"""From this size on, an object is furniture: a camera seldom sees all of it, and small objects do not push it."""
_MIN_WHOLE_FRACTION = 0.65
"""Of the diagonal of an object's two shortest sides. A smaller view shows only a part."""
_MAX_SPHERE_ERROR = 0.2
"""As a fraction of the radius."""
_MIN_CORRECTION_M = 0.004
_MIN_TRIM_M = 0.2
"""A face of furniture that is seen this far inside its box shows a wrong extent, not motion."""
_MAX_REFIT_INTERVAL_S = 1.0
_NO_SHIFT = (0.0, 0.0, 0.0)


class Traits(NamedTuple):
    """What the plan says of the objects that a query finds."""

    is_flat: bool = False
    is_soft: bool = False
    is_animate: bool = False
    """It moves by itself, as a person's hand does."""


class Prior(NamedTuple):
    """What a track knows of its object before a measurement."""

    is_settled: bool
    """Nothing says that it has left its position."""
    is_moving: bool
    is_held: bool
    is_released: bool
    is_new: bool
    """A single mask has shown it."""
    was_just_seen: bool
    has_moved: bool
    drift: float
    """How far odometry may recently have erred, in metres."""


class ModelUpdate(NamedTuple):
    position: Vector
    """The centre that the measurement alone implies."""
    correction: Vector = _NO_SHIFT
    """How far the centre moved because more of the object is known, which is no motion."""
    is_remeasured: bool = False
    """The box was measured anew, so earlier positions were of a wrong one."""


class ObjectModel:
    """Attributes are replaced, never changed in place, so a shallow copy is a snapshot."""

    estimate: BoxEstimate
    box: Box
    """The upright box around the estimate."""
    surface: SurfaceModel

    def __init__(self, traits: Traits, measurement: Measurement, is_touched: bool) -> None:
        self._traits, self._created_t = traits, measurement.frame.t
        self.total_rotation = np.eye(3)
        """(3, 3): how the object has turned since it was first seen, without corrections of the box's axes."""
        self._initialize(measurement, is_touched)

    @property
    def shape(self) -> Shape:
        return Shape.SPHERE if self._sphere_score > 0.5 else Shape.CYLINDER if self._round_score > 0.5 else Shape.BOX

    @property
    def diagonal(self) -> float:
        return math.hypot(*self.estimate.extent)

    @property
    def is_large(self) -> bool:
        return self.box.diagonal > _LARGE_DIAGONAL_M

    @property
    def is_size_known(self) -> bool:
        return self._has_clear_view and not self._traits.is_soft

    def is_part(self, faces: Faces) -> bool:
        """Whether a view is smaller than the object looks from any side, so that its ends are not the object's."""
        smallest_view = math.hypot(*sorted(self.estimate.extent)[:2])
        return self.is_size_known and faces.diagonal < _MIN_WHOLE_FRACTION * smallest_view

    def test_visibility(self, frame: DepthFrame, drift: float) -> Visibility:
        """Test the last seen surface against a frame's depth."""
        noise = frame.get_depth_sigma(math.dist(self.box.xyz, frame.camera_position.tolist()))
        tolerance = min(max(0.3 * min(self.estimate.extent), 0.008), 0.015) + min(
            2 * self.estimate.tracking_sigma, 0.012
        )
        # The surface under a thin object must not pass for the object.
        tolerance = min(tolerance, max(0.7 * self.box.sides[2], 2.5 * noise) + 3 * drift)
        return classify_visibility(frame, self.surface.get_core_points(self.estimate), tolerance)

    def get_innovation(self, measurement: Measurement, prior: Prior) -> Innovation:
        """Compare a measurement with the predicted box."""
        estimate, spill = self.estimate, measurement.spill
        shape = self.shape if self.shape is Shape.SPHERE or abs(estimate.rotation[2, 2]) > 0.9 else Shape.BOX
        radius = sum(estimate.extent[:2]) / 4 if shape is Shape.SPHERE or self._has_clear_view else None
        faces = measurement.get_faces(estimate.rotation, shape, radius)
        if self.is_part(faces):
            faces = Faces(faces.offsets, (False,) * 6)
        elif (prior.is_held or prior.is_released) and not prior.is_new:
            faces = face_checks.discount_slivers(estimate, faces)
        innovation = box_filter.compute_innovation(estimate, faces, spill)
        if not (prior.is_held or prior.is_released or shape is Shape.SPHERE):
            innovation = face_checks.verify_retreats(estimate, self.surface, measurement, innovation, prior.is_new)
        # A thin mask is mostly edge, which may lie on what hides the rest of the object.
        is_suspect = (
            measurement.is_thin and prior.is_settled and max(innovation.residuals) > 2 * spill > innovation.separation
        )
        is_suspect = is_suspect and self.box.distance(measurement.centroid) < measurement.frame.config.gate_m
        if is_suspect and self.test_visibility(measurement.frame, prior.drift) in (
            Visibility.DEPTH_ONLY,
            Visibility.OCCLUDED,
        ):
            return box_filter.restrict_to_shift(innovation, _NO_SHIFT)
        return innovation

    def predict(self, dt: float, position_variance: float, is_moving: bool) -> None:
        estimate = box_filter.predict(self.estimate, dt, position_variance, is_moving)
        self.estimate, self.box = estimate, _compute_upright_box(estimate, self.shape) if is_moving else self.box

    def move(self, T_new_old: Array, rotation_change: Array) -> None:
        self.total_rotation = rotation_change @ self.total_rotation
        self._set_estimate(box_filter.move_estimate(self.estimate, T_new_old, rotation_change))

    def update_with_mask(
        self, measurement: Measurement, innovation: Innovation, prior: Prior, weight: float, is_touched: bool
    ) -> ModelUpdate:
        """Take in a mask. ``is_touched`` says that a hand is near, which may lie under the mask's edge."""
        frame, previous = measurement.frame, self.estimate
        refitted = self._refit(measurement, innovation, prior, is_touched or innovation.is_occluded)
        if refitted is None:
            is_in_place = self._is_in_place(frame, prior)
            self._initialize(measurement, is_touched)
            correction = subtract_vectors(self.box.xyz, previous.center.tolist()) if is_in_place else _NO_SHIFT
            return ModelUpdate(self.box.xyz, correction, is_remeasured=True)
        if self.shape is not Shape.SPHERE:
            is_fixed = self.is_large and self._is_in_place(frame, prior)
            if is_fixed and (trim_shift := self._trim_extent(refitted)):
                return ModelUpdate(self.box.xyz, trim_shift)
            refitted = face_checks.discount_spill(self.estimate, measurement, refitted, is_fixed)
        uncovered_shift = self._find_uncovered_shift(frame, refitted, prior)
        learns_extent = not (is_touched or measurement.is_thin or prior.is_moving)
        update = self._apply_innovation(
            refitted, _get_noise(measurement, weight), prior, learns_extent, uncovered_shift
        )
        if any(refitted.residuals):
            add_view = self.surface.add_view if self.estimate.rotation is previous.rotation else SurfaceModel.from_view
            self.surface = add_view(measurement.points, measurement.core_points, self.estimate, frame.t)
        return update

    def update_by_depth(self, measurement: Measurement, prior: Prior, weight: float) -> ModelUpdate:
        """Take in points that no mask selected. They are cut off below, and may include a neighbour's."""
        innovation, heights = self.get_innovation(measurement, prior), np.abs(self.estimate.rotation[2]).tolist()
        is_measured = [a and b for a, b in zip(innovation.faces.is_observed, self.estimate.is_known, strict=True)]
        shift = [
            step * (is_measured[axis] and is_measured[axis + 3] and (self.shape is Shape.SPHERE or heights[axis] < 0.5))
            for axis, step in enumerate(innovation.shift)
        ]
        noise = _get_noise(measurement, weight)
        return self._apply_innovation(box_filter.restrict_to_shift(innovation, shift), noise, prior, False, _NO_SHIFT)

    def _initialize(self, measurement: Measurement, is_touched: bool) -> None:
        """Take the size, the rotation and the shape class from one view alone."""
        fit, tilted_fit, t = measurement.upright_fit, measurement.tilted_fit, measurement.frame.t
        fit = tilted_fit if tilted_fit and sum(tilted_fit.faces.is_observed) >= 5 else fit
        # The running fractions of clear views in which it was a sphere, and in which its footprint was round.
        self._sphere_score, self._round_score = float(fit.shape is Shape.SPHERE), float(fit.shape is not Shape.BOX)
        self._has_clear_view = _is_clear(measurement, fit, is_touched)
        estimate = box_filter.create_estimate(fit.rotation, fit.faces, _get_noise(measurement, 1.0))
        if not (is_touched or self._traits.is_animate):
            estimate = box_filter.infer_height(estimate, fit.faces, measurement.spill, has_moved=False)
        self._set_estimate(estimate)
        self.surface = SurfaceModel.from_view(measurement.points, measurement.core_points, estimate, t)
        self._fitted_t, self._informative_faces = t, fit.faces.is_observed

    def _refit(
        self, measurement: Measurement, innovation: Innovation, prior: Prior, is_touched: bool
    ) -> Innovation | None:
        """Revise the shape class and the rotation, at intervals or when the view does not fit.

        Return the innovation for the new rotation, or None if the box has to be measured anew.
        """
        frame = measurement.frame
        tolerance = 2 * measurement.spill + 0.04 * self.diagonal + 2 * measurement.range_sigma
        interval = max(min((frame.t - self._created_t) / 3, _MAX_REFIT_INTERVAL_S), frame.config.correlation_time_s)
        is_due = frame.t - self._fitted_t >= interval - 1e-6
        if not (is_due or prior.is_released or max(innovation.overflow, innovation.shortfall) > tolerance):
            return innovation
        fit, self._fitted_t, had_clear_view = measurement.upright_fit, frame.t, self._has_clear_view
        if _is_clear(measurement, fit, is_touched) and not self.is_part(fit.faces):
            if self._update_shape_class(measurement):
                return None
            self._has_clear_view = True
        if measurement.range_sigma:
            is_oblong = max(self.estimate.extent[:2]) > 1.25 * min(self.estimate.extent[:2])
            return (
                None if is_oblong and self.shape is Shape.CYLINDER and math.isclose(*fit.faces.size[:2]) else innovation
            )
        if self.shape is Shape.SPHERE or measurement.is_thin:
            return innovation
        is_misfit = orientation.compute_misfit(self.estimate, innovation.faces) > tolerance
        is_deformed = self._traits.is_soft and not (prior.is_settled or prior.is_held)
        is_first_whole_view = (
            self._has_clear_view
            and not had_clear_view
            and (fit.faces.is_overhead or fit.faces.diagonal > 0.8 * self.diagonal)
        )
        if is_deformed or (is_first_whole_view and (is_misfit or fit.faces.is_overhead or measurement.tilted_fit)):
            return None
        if (
            prior.is_settled
            and not (is_touched or (is_misfit and orientation.is_level(self.estimate.rotation)))
            and orientation.is_tighter(measurement, innovation.faces, self.estimate)
        ):
            return None
        # A rigid object that has tumbled sticks out of its box, and its old surface is no longer in place.
        may_tumble = innovation.overflow > tolerance and not self.is_large and not self._is_in_place(frame, prior)
        if not (may_tumble or orientation.is_level(self.estimate.rotation)):
            if fit.faces.diagonal < _MIN_WHOLE_FRACTION * self.diagonal and not is_misfit:
                return innovation  # Too little shows to overrule the tilt.
            may_tumble = True
        rotation = orientation.select_rotation(
            self.estimate, measurement, innovation.faces, tolerance, may_tumble, prior.is_held
        )
        if rotation is None:
            return innovation
        if may_tumble or (self.shape is Shape.BOX and not prior.is_settled):
            self.total_rotation = rotation @ self.estimate.rotation.T @ self.total_rotation
        self._set_estimate(self.estimate._replace(rotation=rotation))
        return self.get_innovation(measurement, prior)

    def _trim_extent(self, innovation: Innovation) -> Vector | None:
        """Move in a face that is seen far inside the box of an object that is in place. Return the centre's shift."""
        face = min(range(6), key=lambda face: innovation.residuals[face] * innovation.is_informative[face])
        if not innovation.is_informative[face] or innovation.residuals[face] > -_MIN_TRIM_M:
            return None
        previous, self._round_score = self.estimate, 0.0
        self._set_estimate(box_filter.move_face(previous, face, innovation.residuals[face]))
        correction = self.estimate.center - previous.center
        self.surface = self.surface.move_origin(correction.dot(previous.rotation))
        return correction.tolist()

    def _update_shape_class(self, measurement: Measurement) -> bool:
        """Count a clear view's vote. Return whether the object has become a sphere, or ceased to be one."""
        shape, was_sphere = measurement.upright_fit.shape, self.shape is Shape.SPHERE
        if was_sphere or abs(self.estimate.rotation[2, 2]) > 0.9:
            is_sphere = shape is Shape.SPHERE or (was_sphere and self._fits_sphere(measurement))
            gain = 0.35 if self._has_clear_view else 0.6
            self._sphere_score += gain * (is_sphere - self._sphere_score)
            self._round_score += gain * ((is_sphere or shape is not Shape.BOX) - self._round_score)
        return was_sphere != (self.shape is Shape.SPHERE)

    def _fits_sphere(self, measurement: Measurement) -> bool:
        """Whether a view is near enough to the sphere, which models an egg's hidden side better than a box does."""
        radius = self.estimate.extent[0] / 2
        errors = np.abs(np.linalg.norm(measurement.points - self.estimate.center, axis=1) - radius)
        return bool(np.percentile(errors, 90) < _MAX_SPHERE_ERROR * radius) or measurement.has_silhouette(radius)

    def _is_in_place(self, frame: DepthFrame, prior: Prior) -> bool:
        return prior.is_settled and self.test_visibility(frame, prior.drift) is Visibility.DEPTH_ONLY

    def _find_uncovered_shift(self, frame: DepthFrame, innovation: Innovation, prior: Prior) -> Vector:
        """Return the part of the shift that only a newly uncovered face shows, while the surface stays in place."""
        previous, self._informative_faces = self._informative_faces, innovation.is_informative
        is_common = [before and now for before, now in zip(previous, innovation.is_informative, strict=True)]
        shift = [step * (not (is_common[axis] or is_common[axis + 3])) for axis, step in enumerate(innovation.shift)]
        if prior.is_held or not prior.was_just_seen or math.hypot(*shift) < _MIN_CORRECTION_M:
            return _NO_SHIFT
        return shift if self.test_visibility(frame, prior.drift) is Visibility.DEPTH_ONLY else _NO_SHIFT

    def _apply_innovation(
        self, innovation: Innovation, noise: FaceNoise, prior: Prior, learns_extent: bool, uncovered_shift: Vector
    ) -> ModelUpdate:
        previous, rotation = self.estimate, self.estimate.rotation
        estimate = box_filter.update(previous, innovation, noise, learns_extent)
        if learns_extent and not self._traits.is_animate:
            estimate = box_filter.infer_height(estimate, innovation.faces, noise.spill, prior.has_moved)
        self._set_estimate(estimate)
        position = previous.center + rotation.dot(innovation.shift)
        has_grown = [abs(change) > noise.sigma for change in subtract_vectors(estimate.extent, previous.extent)]
        if not any(has_grown) and uncovered_shift is _NO_SHIFT:
            return ModelUpdate(position.tolist())
        growth_shift = (estimate.center - position).dot(rotation) * has_grown
        correction = growth_shift + uncovered_shift
        self.surface = self.surface.move_origin(correction)
        return ModelUpdate((position + rotation.dot(growth_shift)).tolist(), rotation.dot(correction).tolist())

    def _set_estimate(self, estimate: BoxEstimate) -> None:
        self.estimate, self.box = estimate, _compute_upright_box(estimate, self.shape)


def _compute_upright_box(estimate: BoxEstimate, shape: Shape) -> Box:
    """Return the upright box around the oriented one, turned as its most level axis is."""
    rows, extent, center = estimate.rotation.tolist(), estimate.extent, estimate.center.tolist()
    level_axis = min(range(3), key=lambda axis: abs(rows[2][axis]) - 1e-6 * (axis == 0))
    yaw = math.atan2(rows[1][level_axis], rows[0][level_axis])
    if shape is Shape.SPHERE or rows[2][2] > 1 - 1e-12:
        return Box(center, extent, yaw)
    projections = np.abs(make_yaw_matrix(-yaw) @ estimate.rotation) * extent
    if shape is Shape.CYLINDER:
        return Box(center, np.hypot(projections[:, 0], projections[:, 1]) + projections[:, 2], yaw)
    return Box(center, projections.sum(axis=1), yaw)


def _get_noise(measurement: Measurement, weight: float) -> FaceNoise:
    range_error = measurement.range_sigma * measurement.ray if measurement.range_sigma else None
    return FaceNoise(measurement.sigma, measurement.spill, range_error, weight)


def _is_clear(measurement: Measurement, fit: BoxFit, is_touched: bool) -> bool:
    """Whether a view shows the top and all four sides of an object that no hand is near."""
    return all(fit.faces.is_observed[:2] + fit.faces.is_observed[3:]) and not (is_touched or measurement.is_thin)
