"""A ray caster for a fixed pinhole camera. It casts only the image window of each part that has moved."""

from dataclasses import dataclass

import numpy as np

from .shapes import Shape
from .transforms import Array, invert_pose, transform_points

TABLE_HALF_SIZE = 0.6
TABLE_HEIGHT = 0.75
MAX_DEPTH = 4.0

Window = tuple[slice, slice]
Layer = tuple[Window, Array]
"""An image window, and the depth of one part in it; infinity where the ray misses."""


@dataclass(frozen=True, eq=False)
class View:
    """A pinhole camera with its principal point at the image centre. ``focal_length`` is in pixels."""

    width: int
    height: int
    focal_length: float
    T_scene_camera: Array

    @property
    def principal_point(self) -> tuple[float, float]:
        return (self.width - 1) / 2, (self.height - 1) / 2

    def project_points(self, points: Array) -> Array:
        """Return the pixels (..., 2) of scene points (..., 3)."""
        points = transform_points(invert_pose(self.T_scene_camera), points)
        return points[..., :2] / np.maximum(points[..., 2:], 0.02) * self.focal_length + self.principal_point


@dataclass(frozen=True, eq=False)
class Image:
    """A noise-free frame."""

    depth: Array
    """(H, W) float32 metres."""
    labels: Array
    """(H, W) uint8: 0 for the background, otherwise 1 + the index of the body."""


class Renderer:
    """Renders posed shapes above a table at z = 0."""

    def __init__(self, view: View) -> None:
        self.view = view
        centre_x, centre_y = view.principal_point
        self._ray_x = ((np.arange(view.width) - centre_x) / view.focal_length).astype(np.float32)
        self._ray_y = ((np.arange(view.height) - centre_y) / view.focal_length).astype(np.float32)[:, None]
        self._layer_cache: dict[str, tuple[bytes, list[Layer]]] = {}
        self._image_cache: tuple[list[bytes], Image] | None = None
        self.background_depth, self.background_shade = self._cast_background()

    def render_image(self, posed_shapes: dict[str, tuple[Shape, Array]]) -> Image:
        """Return the frame. If no pose has changed, it is the same object as the previous one."""
        keys = [pose.tobytes() for _, pose in posed_shapes.values()]
        if self._image_cache and self._image_cache[0] == keys:
            return self._image_cache[1]
        depth = self.background_depth.copy()
        labels = np.zeros(depth.shape, np.uint8)
        for label, (key, (name, (shape, pose))) in enumerate(zip(keys, posed_shapes.items(), strict=True), 1):
            if name not in self._layer_cache or self._layer_cache[name][0] != key:
                self._layer_cache[name] = key, self._cast_shape(shape, pose)
            for window, layer in self._layer_cache[name][1]:
                is_nearer = layer < depth[window]
                np.copyto(depth[window], layer, where=is_nearer)
                np.copyto(labels[window], label, where=is_nearer)
        self._image_cache = keys, Image(depth, labels)
        return self._image_cache[1]

    def count_silhouette_pixels(self, name: str) -> int:
        """Return the pixel count that body ``name`` would have in the last frame without occlusion."""
        silhouette = np.zeros(self.background_depth.shape, bool)
        for window, layer in self._layer_cache[name][1]:
            silhouette[window] |= np.isfinite(layer)
        return np.count_nonzero(silhouette)

    def _get_rays(self, T_local_camera: Array, window: Window) -> tuple[Array, Array]:
        """Return the origin and directions. The directions have camera z = 1, so the ray parameter is the depth."""
        columns = T_local_camera[:3].T.astype(np.float32)
        axis_x, axis_y, axis_z = columns[:3, :, None, None]
        return columns[3], (axis_x * self._ray_x[window[1]] + axis_z) + axis_y * self._ray_y[window[0]]

    @np.errstate(all="ignore")
    def _cast_shape(self, shape: Shape, pose: Array) -> list[Layer]:
        pixels = self.view.project_points(transform_points(pose, shape.part_corners))
        bounds = np.hstack([pixels.min(axis=1), pixels.max(axis=1) + 1]).astype(int).tolist()
        T_shape_camera = invert_pose(pose) @ self.view.T_scene_camera
        layers = []
        for (primitive, T_shape_part), (left, top, right, bottom) in zip(shape.parts, bounds, strict=True):
            left, top, right, bottom = (
                max(left, 0),
                max(top, 0),
                min(right, self.view.width),
                min(bottom, self.view.height),
            )
            if left < right and top < bottom:
                window = slice(top, bottom), slice(left, right)
                rays = self._get_rays(invert_pose(T_shape_part) @ T_shape_camera, window)
                layers.append((window, primitive.intersect_rays(*rays)))
        return layers

    def _cast_background(self) -> tuple[Array, Array]:
        """Return the depth and the grey level of the table and the floor."""
        (x, y, z), (dx, dy, dz) = self._get_rays(self.view.T_scene_camera, (slice(None), slice(None)))
        descent = np.maximum(-dz, 1e-3)
        table_x, table_y = x + z / descent * dx, y + z / descent * dy
        is_table = np.maximum(np.abs(table_x), np.abs(table_y)) < TABLE_HALF_SIZE
        depth = np.minimum(np.where(is_table, z, z + TABLE_HEIGHT) / descent, MAX_DEPTH)
        shade = np.where(is_table, 165 + 14 * np.sin(70 * table_x + 3 * np.sin(11 * table_y)), 80)
        return depth, shade.astype(np.uint8)
