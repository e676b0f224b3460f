"""The surface points that have been seen of an object, kept in its own frame so that they move with it."""

import math
from typing import NamedTuple

import numpy as np

from potvla.geometry import Array
from potvla.memory.box_filter import BoxEstimate

_KEYFRAME_INTERVAL_S = 0.6
_VOXELS_PER_DIAGONAL = 45
_MAX_POINT_COUNT = 2500
_BOX_MARGIN_M = 0.012


class SurfaceView(NamedTuple):
    """(N, 3) world points, with the pose that the object had when they were seen."""

    points: Array
    rotation: Array
    center: Array

    def get_local_points(self) -> Array:
        return (self.points - self.center) @ self.rotation


class SurfaceModel(NamedTuple):
    latest: SurfaceView
    core: SurfaceView
    """A few points well inside the latest mask, for testing against depth."""
    accumulated: Array
    """(M, 3) in the object's frame: one point for each voxel of earlier views. Its size is bounded."""
    keyframe_t: float

    @staticmethod
    def from_view(points: Array, core_points: Array, estimate: BoxEstimate, t: float) -> "SurfaceModel":
        latest, core = (SurfaceView(each, estimate.rotation, estimate.center) for each in (points, core_points))
        return SurfaceModel(latest, core, latest.get_local_points(), t)

    def add_view(self, points: Array, core_points: Array, estimate: BoxEstimate, t: float) -> "SurfaceModel":
        latest, core = (SurfaceView(each, estimate.rotation, estimate.center) for each in (points, core_points))
        if t - self.keyframe_t < _KEYFRAME_INTERVAL_S:
            return SurfaceModel(latest, core, self.accumulated, self.keyframe_t)
        merged = np.concatenate([latest.get_local_points(), self.accumulated])
        voxels = np.floor(merged * (_VOXELS_PER_DIAGONAL / math.hypot(*estimate.extent))).dot((1, 1e3, 1e6))
        return SurfaceModel(
            latest, core, merged[np.sort(np.unique(voxels, return_index=True)[1])[:_MAX_POINT_COUNT]], t
        )

    def move_origin(self, offset: Array) -> "SurfaceModel":
        """Keep the points in place while the estimated centre moves by ``offset``, in the object's frame."""
        return self._replace(accumulated=self.accumulated - offset)

    def get_core_points(self, estimate: BoxEstimate) -> Array:
        """Return the core points in the world frame, for the object's current pose."""
        return self.core.get_local_points() @ estimate.rotation.T + estimate.center

    def get_local_points(self, estimate: BoxEstimate) -> Array:
        """Return all points in the object's frame, without those of bad masks, which lie outside its box."""
        points = np.concatenate([self.latest.get_local_points(), self.accumulated])
        inside = (np.abs(points) < np.divide(estimate.extent, 2) + _BOX_MARGIN_M).all(axis=1)
        return points[inside] if inside.any() else points
