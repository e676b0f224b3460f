"""Detects a sphere of 5 to 9 cm diameter in a point cloud, with sub-millimetre accuracy."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from potvla.geometry import Array

_RADIUS_RANGE_M, _INLIER_DISTANCE_M, _MIN_POINT_COUNT = (0.025, 0.045), 0.003, 40
_MAX_RADIUS_FRACTION = 0.92
"""A fraction of the radius. Pixels nearer the outline mix the sphere with its background."""


class Sphere(NamedTuple):
    centre: Array
    radius: float
    points: Array

    def refit_with_radius(self, radius: float) -> "Sphere":
        """Refit the centre with a known ``radius``."""
        return Sphere(_fit_sphere(self.points, self.centre, radius), radius, self.points)


def detect_sphere(points: Array) -> Sphere | None:
    """Return the sphere among (N, 3) points in the camera frame, or None."""
    if len(points) < _MIN_POINT_COUNT:
        return None
    sphere = _fit_sphere_ransac(points)
    for _ in range(3):
        centre, radius = sphere[:3], float(sphere[3])
        inside = _compute_ray_distances(points, centre) < _MAX_RADIUS_FRACTION * radius
        inliers = points[inside & (np.abs(_compute_range_residuals(points, centre, radius)) < 2 * _INLIER_DISTANCE_M)]
        if len(inliers) < _MIN_POINT_COUNT:
            return None
        sphere = _fit_sphere(inliers, sphere)
    return (
        Sphere(sphere[:3], float(sphere[3]), inliers) if _RADIUS_RANGE_M[0] < sphere[3] < _RADIUS_RANGE_M[1] else None
    )


def _fit_sphere_ransac(points: Array) -> Array:
    """Return the centre and radius of the best of 3,000 spheres through four neighbouring points."""
    rng = np.random.default_rng(0)
    samples = points[rng.integers(len(points), size=600)]
    nearest = np.argsort(np.linalg.norm(samples[:, None] - samples, axis=2), axis=1)[:, :90]
    quadruples = samples[nearest[np.arange(3000)[:, None] % len(samples), rng.integers(90, size=(3000, 4))]]
    design = np.concatenate([2 * quadruples, np.ones((len(quadruples), 4, 1))], axis=2)
    centres = (np.linalg.pinv(design) @ (quadruples**2).sum(axis=2, keepdims=True))[:, :3, 0]
    radii = np.linalg.norm(quadruples[:, 0] - centres, axis=1)
    distances = np.linalg.norm(samples - centres[:, None], axis=2) - radii[:, None]
    facing = np.linalg.norm(samples, axis=1) < np.linalg.norm(centres, axis=1, keepdims=True)
    # Points inside a sphere are penalised, which rejects the hand's rounded links.
    scores = ((np.abs(distances) < _INLIER_DISTANCE_M) & facing).sum(axis=1) - 3 * (
        distances < -2 * _INLIER_DISTANCE_M
    ).sum(axis=1)
    best = np.argmax(scores * ((_RADIUS_RANGE_M[0] < radii) & (radii < _RADIUS_RANGE_M[1])))
    return np.append(centres[best], radii[best])


def _fit_sphere(points: Array, start: Array, radius: float | None = None) -> Array:
    """Return the fitted centre, followed by the radius if ``radius`` is None.

    Residuals are measured along the ray, like the depth error. Normal residuals overestimate the radius by 1 mm.
    """
    return least_squares(
        lambda sphere: _compute_range_residuals(points, sphere[:3], radius or sphere[3]),
        start,
        loss="cauchy",
        f_scale=0.002,
    ).x


def _compute_ray_distances(points: Array, centre: Array) -> Array:
    """Return the distance from each point's ray to ``centre``."""
    return np.linalg.norm(np.cross(points, centre), axis=1) / np.linalg.norm(points, axis=1)


def _compute_range_residuals(points: Array, centre: Array, radius: float) -> Array:
    """Return each point's range beyond the intersection of its ray with the sphere."""
    ranges = np.linalg.norm(points, axis=1)
    return (
        ranges
        - points @ centre / ranges
        + np.sqrt(np.maximum(radius**2 - _compute_ray_distances(points, centre) ** 2, 1e-6))
    )
