"""The largest plane in a depth image."""

import numpy as np

from potvla.geometry import Array

_INLIER_DISTANCE_M = 0.01


def fit_largest_plane(points: Array, up: Array | None = None) -> tuple[Array, Array] | None:
    """Return the unit normal and the inlier flags, by RANSAC. With ``up``, skip planes over 60 degrees from it."""
    if len(points) < 50:
        return None
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, 200))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    usable = np.abs(normals @ up) > 0.5 if up is not None else np.linalg.norm(normals, axis=1) > 0.5
    inliers = (np.abs(points @ normals.T - (a * normals).sum(axis=1)) < _INLIER_DISTANCE_M) & usable
    best = inliers[:, inliers.sum(axis=0).argmax()]
    if best.sum() < 20:
        return None
    for _ in range(3):
        mean = points[best].mean(axis=0)
        normal = np.linalg.svd(points[best] - mean, full_matrices=False)[2][2]
        best = np.abs((points - mean) @ normal) < _INLIER_DISTANCE_M
    return normal, best
