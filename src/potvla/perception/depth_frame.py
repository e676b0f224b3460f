"""An observation's depth image, with projections to and from the odometry frame."""

import numpy as np

from potvla.config import DEFAULT_CONFIG, MonitorConfig
from potvla.geometry import Array, invert_pose
from potvla.observation import Observation

_IDENTITY = np.eye(4)
_IDENTITY.setflags(write=False)


class DepthFrame:
    """Points are (N, 3) in metres in the world frame: the odometry frame or, without odometry, the base frame.

    ``t`` replaces the observation's timestamp with the monitor's monotonic clock.
    """

    def __init__(
        self, observation: Observation, config: MonitorConfig = DEFAULT_CONFIG, t: float | None = None
    ) -> None:
        self.observation, self.camera, self.config = observation, observation.camera, config
        self.t = observation.t if t is None else t
        self.T_world_base = _IDENTITY if observation.T_world_base is None else observation.T_world_base
        self.T_base_world = invert_pose(self.T_world_base)
        self.T_world_cam = self.T_world_base.dot(observation.T_base_cam)
        self.camera_position = self.T_world_cam[:3, 3]
        fx, fy, cx, cy = self.camera.fx, self.camera.fy, self.camera.cx, self.camera.cy
        # Both matrices map between world points and (u z, v z, z, 1).
        self._projection = np.array([[fx, 0.0, cx, 0.0], [0.0, fy, cy, 0.0], [0.0, 0.0, 1.0, 0.0]]).dot(
            invert_pose(self.T_world_cam)
        )
        self._unprojection = self.T_world_cam[:3].dot(
            [[1 / fx, 0.0, -cx / fx, 0.0], [0.0, 1 / fy, -cy / fy, 0.0], [0.0, 0.0, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0]]
        )

    def get_depth_sigma(self, distance: float) -> float:
        """Return the standard deviation of a depth reading at ``distance``, in metres."""
        return self.config.depth_sigma_m + self.config.depth_sigma_per_m * distance**2

    def get_depth(self, rows: slice | Array, columns: slice | Array) -> Array:
        """Return part of the depth image in metres, with 0 for a hole."""
        return self.convert_to_metres(self.observation.depth[rows, columns])

    def convert_to_metres(self, readings: Array) -> Array:
        """Scale raw depth readings to float32 metres, with 0 for a hole."""
        depth = np.multiply(readings, self.camera.depth_scale, dtype=np.float32)
        depth[~((depth > self.config.min_depth_m) & (depth < self.config.max_depth_m))] = 0
        return depth

    def unproject_pixels(self, u: Array, v: Array, z: Array) -> Array:
        """Convert pixel columns, rows and depths in metres to world points."""
        scaled = np.empty((4, len(z)))
        scaled[0], scaled[1], scaled[2:] = u, v, 1.0
        scaled[:3] *= z
        return self._unprojection.dot(scaled).T

    def sample_grid(self, column_count: int) -> tuple[Array, Array, Array]:
        """Sample the image on a grid of about ``column_count`` columns. Return points, rows and columns."""
        stride = max(1, self.camera.width // column_count)
        return self.sample_region(0, 0, self.camera.width, self.camera.height, stride)

    def sample_region(self, left: int, top: int, right: int, bottom: int, stride: int) -> tuple[Array, Array, Array]:
        """Sample every ``stride``-th pixel of a rectangle that has depth. Return points, rows and columns."""
        depth = self.get_depth(slice(top, bottom, stride), slice(left, right, stride))
        rows, columns = depth.nonzero()
        v, u = rows * stride + top, columns * stride + left
        return self.unproject_pixels(u, v, depth[rows, columns]), v, u

    def project_points(self, points: Array) -> tuple[Array, Array]:
        """Return (N, 2) pixels and (N,) depths. Points behind the camera land far outside the image."""
        scaled = self._projection[:, :3].dot(points.T)
        scaled += self._projection[:, 3:]
        return (scaled[:2] / np.maximum(scaled[2], 1e-6)).T, scaled[2]

    def find_pixels(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """Return which points fall within the image, and the rows, columns and depths of those."""
        pixels, depths = self.project_points(points)
        u, v = np.rint(pixels.T)
        in_image = (np.minimum(u, v) >= 0) & (u < self.camera.width) & (v < self.camera.height)
        return in_image, v[in_image].astype(np.intp), u[in_image].astype(np.intp), depths[in_image]

    def probe_points(self, points: Array) -> tuple[Array, Array]:
        """Return each point's depth, and the measured depth at its pixel: 0 for a hole, NaN outside the image."""
        pixels, expected = self.project_points(points)
        indices = np.rint(pixels.T)
        clipped = np.minimum(np.maximum(indices, 0), ((self.camera.width - 1,), (self.camera.height - 1,)))
        u, v = clipped.astype(np.intp)
        measured = self.get_depth(v, u)
        measured[(clipped != indices).any(axis=0)] = np.nan
        return expected, measured
