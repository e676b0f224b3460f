"""Follows an object's rotation through the views of one camera, by registering their points."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from potvla.geometry import Array, make_yaw_matrix
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.shape_fit import compute_squared_distances, estimate_normals, subsample_points

_POINT_COUNT, _NEIGHBOR_COUNT = 300, 10
_MIN_WHOLE_FRACTION, _MAX_PART_SPACINGS = 0.87, 5.0
_MAX_SIZE_CHANGE, _MAX_HEADING_ERROR_RAD = 0.25, 0.15
_ITERATION_COUNT = 15
_KEYFRAME_ANGLE_RAD = 0.35
_SEARCH_YAWS_RAD = (0.4, -0.4, 0.8, -0.8, 1.2, -1.2)
"""Tried when the surface no longer fits, since an object may turn far between two views."""
_DAMPING = 0.012
"""A rotation that the normals constrain less than this, such as a can's about its axis, is left as it was."""
_SWITCH_RATIO = 0.75
"""Another starting rotation wins only with this fraction of the error, so that a symmetric object does not flip."""
MIN_POINT_COUNT = 2 * _NEIGHBOR_COUNT


class _Keyframe(NamedTuple):
    """Surface points about their mean, with their normals, and the object's rotation since the start."""

    points: Array
    normals: Array
    rotation: Array
    spacing: float
    """The mean distance between neighbouring points, in metres."""


class _Outline(NamedTuple):
    axis: Array
    """The horizontal unit vector along a long footprint, of either sign."""
    size: Array
    """The length and the height, each padded so that their ratios are stable."""


class RotationTracker:
    """Registers one camera's views to a keyframe. A box's axes would miss a knob's ridge, and swap on a square."""

    def __init__(self, points: Array, rotation: Array, filter_rotation: Array, frame: DepthFrame) -> None:
        self._keyframe, self._rotation = _create_keyframe(points, rotation), rotation
        self._filter_rotation, self._camera_position = filter_rotation, frame.camera_position
        self._start_outline, self._start_rotation = _measure_outline(points), rotation
        self._reference = points
        """The last view that was registered, in the odometry frame."""
        self.t, self.camera_travel = frame.t, 0.0

    def predict_rotation(self, filter_rotation: Array) -> Array:
        """Return the rotation since the start, with what a hand has added since the last view."""
        return filter_rotation @ self._filter_rotation.T @ self._rotation

    def add_view(self, points: Array, filter_rotation: Array, frame: DepthFrame) -> None:
        if not self._is_part_of_reference(points):
            view, self._reference = _create_keyframe(points, self._rotation), points
            self._rotation = _find_rotation(self._keyframe, view, self.predict_rotation(filter_rotation))
            is_corrected = self._correct_heading(points)
            if is_corrected or compute_angle(self._rotation @ self._keyframe.rotation.T) > _KEYFRAME_ANGLE_RAD:
                self._keyframe = view._replace(rotation=self._rotation)
        self.camera_travel += math.dist(frame.camera_position, self._camera_position)
        self.t, self._filter_rotation, self._camera_position = frame.t, filter_rotation, frame.camera_position

    def _correct_heading(self, points: Array) -> bool:
        """Check a long object's rotation against its first view, since errors add up over keyframes.

        If its long axis points elsewhere, take the smaller of the two yaws that explain that, and return True.
        """
        start, outline = self._start_outline, _measure_outline(points)
        if start is None or outline is None or np.abs(outline.size / start.size - 1).max() > _MAX_SIZE_CHANGE:
            return False
        if abs((self._rotation @ self._start_rotation.T @ start.axis) @ outline.axis) > math.cos(
            _MAX_HEADING_ERROR_RAD
        ):
            return False
        yaw = math.atan2(np.cross(start.axis, outline.axis)[2], start.axis @ outline.axis)
        self._rotation = make_yaw_matrix((yaw + math.pi / 2) % math.pi - math.pi / 2) @ self._start_rotation
        return True

    def _is_part_of_reference(self, points: Array) -> bool:
        """Whether a view is smaller than the reference and lies near it. It then shows too little for a rotation."""
        view, reference = (subsample_points(each) - self._reference[0] for each in (points, self._reference))
        is_as_wide = view.var(axis=0).sum() > _MIN_WHOLE_FRACTION**2 * reference.var(axis=0).sum()
        if is_as_wide and len(points) > len(self._reference) * _MIN_WHOLE_FRACTION**2:
            return False
        error = np.percentile(compute_squared_distances(view, reference).min(axis=1), 80)
        # The smaller the view, the more of it is edge, and the larger the error that does not show a rotation.
        spacing_count = min(1.2 * len(self._reference) / len(points), _MAX_PART_SPACINGS)
        return bool(error < (spacing_count * self._keyframe.spacing) ** 2)


def _measure_outline(points: Array) -> _Outline | None:
    """Return None unless the footprint is at least twice as long as it is wide."""
    variances, axes = np.linalg.eigh(np.cov(points[:, :2].T))
    if variances[1] < 4 * variances[0]:
        return None
    size = np.ptp(np.column_stack([points[:, :2] @ axes[:, 1], points[:, 2]]), axis=0)
    return _Outline(np.array([*axes[:, 1], 0.0]), size + 0.1 * size[0])


def compute_angle(rotation: Array) -> float:
    return math.acos(min(max((rotation.trace() - 1) / 2, -1.0), 1.0))


def _create_keyframe(points: Array, rotation: Array) -> _Keyframe:
    """Keep at most ``_POINT_COUNT`` of the points."""
    sample = points[np.linspace(0, len(points) - 1, min(_POINT_COUNT, len(points))).astype(int)]
    normals, spacing = estimate_normals(sample, _NEIGHBOR_COUNT)
    return _Keyframe(sample - sample.mean(axis=0), normals, rotation, spacing)


def _find_rotation(keyframe: _Keyframe, view: _Keyframe, predicted: Array) -> Array:
    """Return the rotation since the start that explains ``view``, preferring one near its previous rotation."""
    previous = view.rotation
    best, best_error = _register_points(keyframe, view, previous)
    guesses = [predicted] if compute_angle(predicted @ previous.T) > 0.1 else []
    if compute_angle(best @ previous.T) > 0.25 or best_error > keyframe.spacing:
        guesses += [make_yaw_matrix(yaw) @ previous for yaw in _SEARCH_YAWS_RAD]
    for guess in guesses:
        rotation, error = _register_points(keyframe, view, guess)
        # The hand's own rotation is evidence too, so it wins a tie.
        if error < best_error * (1.1 if guess is predicted else _SWITCH_RATIO):
            best, best_error = rotation, error
    return best


def _solve_step(jacobian: Array, residuals: Array) -> Array:
    """Return the least-squares rotation and translation. Only what no translation explains counts as rotation."""
    rotational, translational = jacobian[:, :3], jacobian[:, 3:]
    inverse = np.linalg.solve(translational.T @ translational + 1e-3 * np.eye(3), translational.T)
    reduced = rotational - translational @ (inverse @ rotational)
    values, axes = np.linalg.eigh(reduced.T @ reduced)
    angles = axes @ (axes.T @ (reduced.T @ residuals) * values / (values**2 + _DAMPING**2))
    return np.concatenate([angles, inverse @ (residuals - rotational @ angles)])


def _register_points(keyframe: _Keyframe, view: _Keyframe, guess: Array) -> tuple[Array, float]:
    """Run damped point-to-plane ICP from ``guess``. Return the rotation since the start, and the mean distance."""
    points, rotation, shift = view.points, keyframe.rotation @ guess.T, np.zeros(3)
    radius = float(np.linalg.norm(points, axis=1).mean())
    for _ in range(_ITERATION_COUNT):
        moved = points @ rotation.T + shift
        nearest = compute_squared_distances(moved, keyframe.points).argmin(axis=1)
        offsets, normals = keyframe.points[nearest] - moved, keyframe.normals[nearest]
        distances = np.linalg.norm(offsets, axis=1)
        # A point whose match is far or faces another way lies on a part that the keyframe does not show.
        agreement = np.abs((view.normals @ rotation.T * normals).sum(axis=1)) ** 4
        weights = agreement / (1 + (distances / (4 * np.median(distances) + 1e-6)) ** 4)
        scales = np.sqrt(weights / weights.sum())
        jacobian = np.hstack([np.cross(moved, normals) / radius, normals])
        step = _solve_step(jacobian * scales[:, None], (offsets * normals).sum(axis=1) * scales)
        change = cv2.Rodrigues(step[:3] / radius)[0]
        rotation, shift = change @ rotation, change @ shift + step[3:]
        if np.abs(step).max() < 0.002 * radius:
            break
    return rotation.T @ keyframe.rotation, float(distances.mean())
