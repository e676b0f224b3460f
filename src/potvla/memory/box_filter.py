"""A Kalman filter for an oriented box: its position, velocity and extent, in the world frame.

An observed face measures ``axis . position +- extent / 2``. A truncated face is an inequality, which is applied only
when it is violated. Seeing more of an object therefore changes its extent, not its position over time.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from potvla.geometry import Array, Vector, transform_points
from potvla.perception.faces import Faces, find_bottom_face

_SIGNS = (-1, -1, -1, 1, 1, 1)
_EXTENT_JACOBIAN = np.vstack([np.eye(3), np.eye(3)]) / 2
_IDENTITY = np.eye(9)
_POSITION, _VELOCITY, _EXTENT = slice(0, 3), slice(3, 6), slice(6, 9)
_VELOCITY_DECAY_S = 0.15
"""Manipulated objects stop abruptly, so a velocity predicts only this far ahead."""
_VELOCITY_SIGMA_M_S = 0.2
_EXTENT_WALK_M_PER_SQRT_S = 0.0015
_OUTLIER_SIGMAS = 3.0
_RELEARN_WEIGHT = 12.0
"""A face that keeps disagreeing gains 1 / this of its squared residual as variance with each unit of evidence."""
_MIN_EXTENT_M = 1e-4
_HIDDEN_FRACTION = 0.35
"""The standard deviation of a face that was never observed, as a fraction of the box's longest side."""
_MAX_OVERHEAD_ASPECT = 3.6
"""From overhead, an object is taken to reach down to its surroundings unless that makes it more slender than this."""


class BoxEstimate(NamedTuple):
    rotation: Array
    """(3, 3). Its columns are the box's axes."""
    mean: Array
    """(9,): position, velocity, and the extent along each axis."""
    covariance: Array
    is_known: tuple[bool, ...]
    """For each face, whether it was ever observed. An unknown face only bounds what has been seen."""
    is_height_inferred: bool = False
    """Until its bottom is observed, that is taken to be level with the surface that was seen around it."""

    @property
    def center(self) -> Array:
        return self.mean[_POSITION]

    @property
    def velocity(self) -> Array:
        return self.mean[_VELOCITY]

    @property
    def extent(self) -> Vector:
        return self.mean[_EXTENT].tolist()

    @property
    def tracking_sigma(self) -> float:
        """The standard deviation of the position along its best-measured axis, in metres: that of a visible face."""
        return math.sqrt(min(self.covariance.diagonal()[:3].tolist()))

    @property
    def position_sigma(self) -> float:
        """The root of the position's total variance, in metres. It leaves out unknown faces and calibration."""
        return math.sqrt(sum(self.covariance.diagonal()[:3].tolist()))

    @property
    def hidden_sigmas(self) -> Vector:
        """For each axis, the centre's standard deviation that is due to unknown faces, in metres."""
        sigma, known = _HIDDEN_FRACTION * max(self.extent) / 2, self.is_known
        inferred_axis = find_bottom_face(self.rotation) % 3 if self.is_height_inferred else None
        return [
            sigma * (not (known[axis] and known[axis + 3])) / (5 if axis == inferred_axis else 1) for axis in range(3)
        ]


class Innovation(NamedTuple):
    """Measured faces against the predicted box. Lengths are metres along the box's axes."""

    faces: Faces
    residuals: Vector
    """How far outside the box each face was seen."""
    is_informative: tuple[bool, ...]
    """For each face: it is known, and was observed or violated."""
    shift: Vector
    """The translation that the informative faces agree on."""
    separation: float
    """Between the box and the box around what was seen; 0 where they overlap."""
    overflow: float
    """By how much what was seen is too large for the known extent."""
    shortfall: float
    """By how much it is too small, between two observed faces."""
    is_occluded: bool = False
    """A face that looked observed turned out to be the edge of an occluder."""


class FaceNoise(NamedTuple):
    sigma: float
    """Of one face in one frame, in metres."""
    spill: float
    """How far a truncated face may stick out of the box without counting, in metres."""
    range_error: Array | None
    """(3,): one standard deviation of a common error along the line of sight."""
    weight: float
    """The frame's share of one independent observation, from 0 to 1."""


def create_estimate(rotation: Array, faces: Faces, noise: FaceNoise) -> BoxEstimate:
    """Start from one view. A hidden underside is taken to rest on the surrounding surface if that is near enough."""
    mean = np.concatenate([faces.get_center(rotation), np.zeros(3), np.maximum(faces.size, _MIN_EXTENT_M)])
    covariance = np.diag(np.repeat([noise.sigma**2, 0.0, 4 * noise.sigma**2], 3))
    if noise.range_error is not None:
        covariance[_POSITION, _POSITION] += np.outer(noise.range_error, noise.range_error)
    estimate, bottom = BoxEstimate(rotation, mean, covariance, faces.is_observed), find_bottom_face(rotation)
    drop = _get_drop(estimate, faces)
    return _move_bottom(estimate, drop) if faces.is_observed[bottom] and 0 < drop < faces.underside_depth else estimate


def infer_height(estimate: BoxEstimate, faces: Faces, spill: float, has_moved: bool) -> BoxEstimate:
    """Extend a box whose sides have never shown down to the surrounding surface.

    That is only an upper bound on the height, so it shrinks if the object moves to where its top is lower above it.
    """
    bottom = find_bottom_face(estimate.rotation)
    if not faces.is_overhead or estimate.is_known[bottom]:
        return estimate
    drop, extent = _get_drop(estimate, faces), estimate.extent
    if has_moved and -extent[bottom % 3] < drop < -2 * spill:
        return _move_bottom(estimate, drop)._replace(is_height_inferred=True)
    if estimate.is_height_inferred:
        return estimate
    if -spill < drop < _MAX_OVERHEAD_ASPECT * max(extent[bottom % 3 - 1], extent[bottom % 3 - 2]):
        return _move_bottom(estimate, max(drop, 0.0))._replace(is_height_inferred=True)
    return estimate


def predict(estimate: BoxEstimate, dt: float, position_variance: float, is_moving: bool) -> BoxEstimate:
    """Advance by ``dt`` seconds, adding ``position_variance`` (m^2). Velocity is an Ornstein-Uhlenbeck process."""
    mean, covariance, velocity_variance = estimate.mean, estimate.covariance, 0.0
    if is_moving or covariance.item(3, 3):
        decay = math.exp(-dt / _VELOCITY_DECAY_S) if is_moving else 0.0
        transition = _IDENTITY.copy()
        for axis in range(3):
            transition[axis, axis + 3], transition[axis + 3, axis + 3] = min(dt, _VELOCITY_DECAY_S) * decay, decay
        mean, covariance = transition.dot(mean), transition.dot(covariance).dot(transition.T)
        velocity_variance = is_moving * _VELOCITY_SIGMA_M_S**2 * (1 - decay**2)
    variances = (
        [position_variance] * 3 + [velocity_variance] * 3 + [_EXTENT_WALK_M_PER_SQRT_S**2 * dt * (not is_moving)] * 3
    )
    return BoxEstimate(estimate.rotation, mean, covariance + _IDENTITY * variances, *estimate[3:])


def move_estimate(estimate: BoxEstimate, T_new_old: Array, rotation_change: Array) -> BoxEstimate:
    """Carry the box rigidly: its centre by ``T_new_old``, and its axes by ``rotation_change``."""
    mean = np.concatenate([transform_points(T_new_old, estimate.center), np.zeros(3), estimate.extent])
    return estimate._replace(rotation=rotation_change @ estimate.rotation, mean=mean)


def compute_innovation(estimate: BoxEstimate, faces: Faces, spill: float) -> Innovation:
    """Compare ``faces``, measured along the estimate's axes, with the predicted ones."""
    center, extent, known = estimate.center.dot(estimate.rotation).tolist(), estimate.extent, estimate.is_known
    residuals = [sign * (faces.offsets[i] - center[i % 3]) - extent[i % 3] / 2 for i, sign in enumerate(_SIGNS)]
    observed = list(faces.is_observed)
    bottom = find_bottom_face(estimate.rotation)
    if known[bottom] and observed[bottom]:
        # A rounded underside hides the true bottom, and what looks like contact may be the edge of an occluder.
        is_top_observed = observed[bottom - 3]
        mismatch = residuals[bottom] + residuals[bottom - 3] * is_top_observed
        is_rounded = -faces.underside_depth < mismatch < -spill / 2
        observed[bottom] = not (is_rounded or (is_top_observed and -mismatch > max(3 * spill, extent[bottom % 3] / 3)))
    informative = [known[i] and (observed[i] or residuals[i] > spill) for i in range(6)]
    shift, gaps, overflow, shortfall = [], [], 0.0, 0.0
    for low in range(3):
        high = low + 3
        by_low, by_high = -residuals[low], residuals[high]
        excess = by_high - by_low
        if informative[low] and informative[high] and abs(excess) < 2 * spill:
            step = (by_low + by_high) / 2
        elif informative[low] and informative[high]:
            step = min(by_low, by_high, key=abs) if by_low * by_high > 0 else 0.0
        elif informative[low]:  # A step must leave inside the box what was seen at the other face.
            step = max(by_low, min(by_high - spill, 0.0)) if known[high] else by_low
        elif informative[high]:
            step = min(by_high, max(by_low + spill, 0.0)) if known[low] else by_high
        else:
            step = 0.0
        shift.append(step)
        gaps.append(max(by_low - extent[low], -by_high - extent[low], 0.0))
        if known[low] and known[high]:
            overflow = max(overflow, excess)
        if observed[low] and observed[high]:
            shortfall = max(shortfall, -excess)
    faces = faces._replace(is_observed=tuple(observed))
    return Innovation(faces, residuals, tuple(informative), shift, math.hypot(*gaps), overflow, shortfall)


def restrict_to_shift(innovation: Innovation, shift: Vector) -> Innovation:
    """Return an innovation that measures only the non-zero components of ``shift``, and nothing of the extent."""
    residuals = [sign * shift[face % 3] for face, sign in enumerate(_SIGNS)]
    faces = Faces(innovation.faces.offsets, (False,) * 6)
    return Innovation(faces, residuals, tuple(map(bool, residuals)), shift, 0.0, 0.0, 0.0)


def update(estimate: BoxEstimate, innovation: Innovation, noise: FaceNoise, learns_extent: bool) -> BoxEstimate:
    """Apply one measurement. Without ``learns_extent``, a known face that disagrees is only ever an outlier."""
    rotation, mean, covariance = estimate.rotation, estimate.mean.copy(), estimate.covariance
    jacobian = np.zeros((6, 9))
    jacobian[:3, _POSITION], jacobian[3:, _POSITION], jacobian[:, _EXTENT] = -rotation.T, rotation.T, _EXTENT_JACOBIAN
    variances, is_observed = covariance.diagonal().tolist(), innovation.faces.is_observed
    range_errors = [0.0] * 3 if noise.range_error is None else noise.range_error.dot(rotation).tolist()

    # A shift that the noise cannot explain is motion: widen the position's covariance to admit it.
    for axis, step in enumerate(innovation.shift):
        if step**2 > _OUTLIER_SIGMAS**2 * (min(variances[:3]) + noise.sigma**2 + range_errors[axis] ** 2):
            direction = np.zeros(9)
            direction[_POSITION] = 10 * step * rotation[:, axis]
            covariance = covariance + np.outer(direction, direction)

    rows, residuals, is_known = [], [], list(estimate.is_known)
    for face, sign in enumerate(_SIGNS):
        axis, residual = face % 3, innovation.residuals[face]
        mismatch = residual - sign * innovation.shift[axis]
        if not (is_known[face] or innovation.is_informative[face]):
            if is_observed[face] or mismatch > 0:
                mean += mismatch * _get_face_direction(jacobian, face)
            is_known[face] = is_observed[face]
        elif innovation.is_informative[face]:
            if mismatch**2 < _OUTLIER_SIGMAS**2 * (variances[6 + axis] + noise.sigma**2 + range_errors[axis] ** 2):
                rows.append(face)
                residuals.append(residual)
            elif learns_extent:
                direction = _get_face_direction(jacobian, face)
                covariance = covariance + noise.weight / _RELEARN_WEIGHT * mismatch**2 * np.outer(direction, direction)

    if rows:
        jacobian = jacobian[rows]
        cross_covariance = jacobian.dot(covariance)
        residual_covariance = cross_covariance.dot(jacobian.T)
        residual_covariance += _IDENTITY[: len(rows), : len(rows)] * (noise.sigma**2 / noise.weight)
        if noise.range_error is not None:
            common_error = jacobian[:, _POSITION].dot(noise.range_error)
            # Depth through a transparent object has heavy tails, so a large range error counts for less.
            sigmas = np.dot(innovation.shift, range_errors) / np.dot(range_errors, range_errors)
            residual_covariance += np.outer(common_error, common_error) * ((1 + sigmas**2) / noise.weight)
        gain = cv2.solve(residual_covariance, cross_covariance)[1].T
        mean += gain.dot(residuals)
        covariance = covariance - gain.dot(cross_covariance)
        covariance = (covariance + covariance.T) / 2
    np.maximum(mean[_EXTENT], _MIN_EXTENT_M, out=mean[_EXTENT])
    return BoxEstimate(rotation, mean, covariance, tuple(is_known), estimate.is_height_inferred)


def _get_drop(estimate: BoxEstimate, faces: Faces) -> float:
    """Return the height of a level box's bottom above the surrounding surface, or NaN if there is none."""
    axis = find_bottom_face(estimate.rotation) % 3
    if faces.floor_height is None or abs(estimate.rotation[2, axis]) < 0.98:
        return math.nan
    return float(estimate.center[2]) - estimate.extent[axis] / 2 - faces.floor_height


def move_face(estimate: BoxEstimate, face: int, distance: float) -> BoxEstimate:
    """Move one face outward by ``distance`` metres, and no other."""
    mean = estimate.mean.copy()
    mean[_POSITION] += estimate.rotation[:, face % 3] * (_SIGNS[face] * distance / 2)
    mean[6 + face % 3] = max(mean[6 + face % 3] + distance, _MIN_EXTENT_M)
    return estimate._replace(mean=mean)


def _move_bottom(estimate: BoxEstimate, drop: float) -> BoxEstimate:
    bottom, mean = find_bottom_face(estimate.rotation), estimate.mean.copy()
    mean[2] -= drop / 2
    mean[6 + bottom % 3] += drop
    return estimate._replace(mean=mean)


def _get_face_direction(jacobian: Array, face: int) -> Array:
    """Return the change of the state that moves one face outward by a metre, and no other."""
    direction = jacobian[face] / 2
    direction[_EXTENT] *= 4
    return direction
