"""Fits axes, spheres and circles to the points on an object's visible side."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from potvla.geometry import Array, make_yaw_matrix

_MAX_FIT_POINT_COUNT = 300
_RIDGE = {dimension: 1e-12 * np.eye(dimension) for dimension in (2, 3)}
"""Keeps the fit to coplanar points finite."""
_TRIANGLE_FILL, _ROUND_FILL = 0.72, 0.84
"""The fraction of its rectangle below which a footprint is a cut-off corner, and below which it is round."""
_MIN_TILT_RAD = 0.12
_MAX_TILTED_AREA_RATIO = 0.82
"""A tilt is accepted only if it shrinks the side view's rectangle by this factor."""


class RoundFit(NamedTuple):
    """A circle or a sphere, in metres."""

    center: Array
    radius: float
    error: float
    """The median distance of the points from it."""


def subsample_points(points: Array) -> Array:
    return points[:: 1 + len(points) // _MAX_FIT_POINT_COUNT]


def fit_yaw(points: Array) -> tuple[float, bool]:
    """Return the yaw of the upright box that fits (N, 3) points, and whether their footprint is round."""
    hull = _compute_hull(subsample_points(points)[:, :2])
    _, (width, depth), degrees = cv2.minAreaRect(hull)
    area = cv2.contourArea(hull)
    yaw = _fit_min_perimeter(hull)[0] if area < _TRIANGLE_FILL * width * depth else math.radians(degrees)
    return yaw, area < _ROUND_FILL * width * depth


def fit_tilted_axes(points: Array, yaw: float, padding: float) -> Array | None:
    """Return the rotation of a tilted box that fits (N, 3) points far better than the upright one with ``yaw``.

    The horizontal axis of the tilt is one of the upright box's, or the one across the points' longest direction.
    ``padding`` is added to every side, so that noise on a flat face shows no tilt.
    """
    centered = subsample_points(points) - points[0]
    longest = np.linalg.eigh(np.cov(centered.T))[1][:, 2]
    best_ratio, best_rotation, upright_volume = _MAX_TILTED_AREA_RATIO, None, math.inf
    for heading in (yaw, yaw + math.pi / 2, math.atan2(longest[1], longest[0])):
        local = centered @ make_yaw_matrix(heading)
        length, width, height = np.ptp(local, axis=0).tolist()
        upright_volume = min(upright_volume, (length + padding) * (width + padding) * (height + padding))
        tilt, *sides = _fit_min_perimeter(_compute_hull(local[:, ::2]))
        volume = math.prod(side + padding for side in (*sides, width))
        tilt = (tilt + math.pi / 4) % (math.pi / 2) - math.pi / 4
        if abs(tilt) > _MIN_TILT_RAD and volume < best_ratio * upright_volume:
            cos, sin = math.cos(tilt), math.sin(tilt)
            best_ratio = volume / upright_volume
            best_rotation = make_yaw_matrix(heading) @ np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    # A stepped profile also fits a smaller tilted box, but its points do not lie on that box's faces.
    if best_rotation is None or _compute_face_distance(centered @ best_rotation) > _compute_face_distance(
        centered @ make_yaw_matrix(yaw)
    ):
        return None
    return best_rotation


def fit_round(points: Array) -> RoundFit:
    """Fit a circle to (N, 2) points or a sphere to (N, 3) points, by algebraic least squares."""
    axes = subsample_points(points).T.copy()
    ones = np.ones(axes.shape[1])
    mean = axes.dot(ones) / len(ones)
    axes -= mean[:, None]
    squares = ones[: len(axes)].dot(axes * axes)
    offset = cv2.invert(axes.dot(axes.T) + _RIDGE[len(axes)])[1].dot(axes.dot(squares)) / 2
    offset_squared = offset.dot(offset)
    radius = math.sqrt(squares.dot(ones) / len(ones) + offset_squared)
    errors = np.abs(np.sqrt(np.abs(squares - (2 * offset).dot(axes) + offset_squared)) - radius)
    errors.sort()
    return RoundFit(mean + offset, radius, float(errors[len(errors) // 2]))


def fit_sphere_center(points: Array, radius: float, initial_center: Array, noise: float) -> RoundFit:
    """Locate a sphere of known ``radius`` from part of its surface, by Gauss-Newton with Cauchy weights."""
    points, center = subsample_points(points), initial_center
    for scale in (8 * noise, 4 * noise, 2 * noise, noise):
        offsets = points - center
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) + 1e-9
        normals, residuals = offsets / distances[:, None], distances - radius
        weighted = normals.T / (1 + (residuals / scale) ** 2)
        center = center + cv2.invert(weighted.dot(normals) + 1e11 * _RIDGE[3])[1].dot(weighted.dot(residuals))
    errors = np.abs(residuals)
    errors.sort()
    return RoundFit(center, radius, float(errors[len(errors) // 2]))


def compute_squared_distances(first: Array, second: Array) -> Array:
    """Return the (N, M) squared distances between (N, 3) and (M, 3) points that lie near the origin."""
    return (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T


def estimate_normals(points: Array, neighbor_count: int) -> tuple[Array, float]:
    """Return the unit normals of (N, 3) points, of either sign, and the mean distance to a nearest neighbour."""
    centered = points - points[0]
    indices = np.argpartition(compute_squared_distances(centered, centered), neighbor_count)[:, :neighbor_count]
    offsets = centered[indices] - centered[indices].mean(axis=1, keepdims=True)
    spacing = np.partition(np.linalg.norm(centered[indices] - centered[:, None], axis=2), 1)[:, 1].mean()
    return np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)[1][:, :, 0], float(spacing)


def _compute_face_distance(points: Array) -> float:
    """Return the mean distance of (N, 3) points from the nearest face of their axis-aligned box."""
    return float(np.minimum(points - points.min(axis=0), points.max(axis=0) - points).min(axis=1).mean())


def _compute_hull(points: Array) -> Array:
    """Return the convex hull of (N, 2) points, relative to the first, as OpenCV takes it."""
    return cv2.convexHull((points - points[0]).astype(np.float32, order="C"))


def _fit_min_perimeter(hull: Array) -> tuple[float, float, float]:
    """Return the angle and the sides of the rectangle of least perimeter around a hull.

    Two faces of a box make a triangle, whose rectangle of least area lies as well along the diagonal as along them.
    """
    corners = hull[:, 0, 0] + 1j * hull[:, 0, 1]
    angles = np.angle(np.diff(corners, append=corners[:1]))
    rotated = np.exp(-1j * angles)[:, None] * corners
    lengths, widths = np.ptp(rotated.real, axis=1), np.ptp(rotated.imag, axis=1)
    best = np.argmin(lengths + widths)
    return float(angles[best]), float(lengths[best]), float(widths[best])
