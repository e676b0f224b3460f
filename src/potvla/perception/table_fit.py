"""Finds the supporting plane in a depth image without a camera pose, or raises if the image is ambiguous.

To an upright camera a wall looks exactly as a table does to an upside-down one, so a plane's size and direction do not
identify it. The evidence is which plane the objects rest on; an upright camera is only the prior.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array, compute_norm, invert_pose, make_pose
from potvla.observation import Camera

_SAMPLE_COUNT, _HYPOTHESIS_COUNT, _MAX_PLANE_COUNT = 10_000, 150, 10
_DEPTH_RANGE_M = (0.02, 10.0)
_MIN_PLANE_FRACTION, _MAJOR_FRACTION = 0.025, 0.1
_MIN_SURFACE_AREA_M2 = 0.15
"""A smaller plane that lies entirely within the image is the face of an object."""
_MAX_GAP_M, _TALL_OBJECT_M, _MAX_OBJECT_HEIGHT_M = 0.15, 0.035, 0.6
_PARALLEL_COSINE = math.cos(math.radians(6))
_WALL_CAMERA_HEIGHT_M, _MIN_WALL_DISTANCE_M = 1.2, 1.5
"""A nearer corner may as well be a table and a wall, seen by a sideways camera."""
_ADVICE = "give a pixel on the table with --table-point X Y, or T_base_cam with --calibration"


class DepthGrid:
    """A subsampled depth image as (H, W, 3) points in the optical frame, in metres."""

    def __init__(self, depth: Array, camera: Camera) -> None:
        self.camera, self.stride = camera, max(1, round(math.sqrt(depth.size / _SAMPLE_COUNT)))
        z = depth[:: self.stride, :: self.stride] * np.float32(camera.depth_scale)
        self.is_valid = (z > _DEPTH_RANGE_M[0]) & (z < _DEPTH_RANGE_M[1])
        rows, columns = self.stride * np.indices(z.shape, np.float32).reshape(2, -1)
        self.points = camera.unproject(columns, rows, np.where(self.is_valid, z, 0).ravel()).reshape(*z.shape, 3)
        z = np.minimum(self.points[..., 2], 2.5)
        self.tolerance = 0.005 + 0.003 * z**2 * (1 + z)
        """The distance from a plane that sensor noise explains."""


@dataclass(eq=False)
class Plane:
    """``normal`` faces the camera, which is ``distance`` metres from the plane. ``inliers`` is a mask of the grid."""

    normal: Array
    distance: float
    inliers: Array
    object_pixel_count: int = 0
    tall_object_count: int = 0

    def compute_heights(self, points: Array) -> Array:
        return points @ self.normal + self.distance

    def is_parallel(self, other: "Plane") -> bool:
        return bool(self.normal @ other.normal > _PARALLEL_COSINE)

    @property
    def is_upright(self) -> bool:
        """Whether it is level for a camera with under 35 degrees of roll that looks at most 75 degrees down."""
        x, y, z = self.normal
        return bool(y < -0.25 and abs(x) < -0.7 * y and z < 0.5)

    @property
    def has_tall_object(self) -> bool:
        return self.tall_object_count > 0

    @property
    def pixel_count(self) -> int:
        return int(np.count_nonzero(self.inliers))


class PoseFit(NamedTuple):
    T_base_cam: Array
    """The base is under the camera, and faces the way that the camera looks."""
    table: Plane | None
    """None where two walls gave the vertical direction."""


def fit_camera_pose(grid: DepthGrid, table_height: float, table_point: tuple[float, float] | None = None) -> PoseFit:
    """Fit the pose to the plane at the pixel ``table_point`` or, without one, to the plane that supports objects."""
    if table_point:
        table = _fit_plane_at_pixel(grid, *table_point)
    else:
        surfaces = _find_surfaces(grid)
        if (up := _find_wall_corner(grid, surfaces)) is not None:
            return PoseFit(_make_camera_pose(up, _WALL_CAMERA_HEIGHT_M), None)
        table = _select_table(grid, surfaces)
    return PoseFit(_make_camera_pose(table.normal, table.distance + table_height), table)


def track_camera_pose(grid: DepthGrid, previous: PoseFit, table_height: float) -> PoseFit:
    """Return ``previous`` unless the table has moved in the image, in which case it is fitted again."""
    if (table := previous.table) is None or (selected := table.inliers & grid.is_valid).sum() < 50:
        return previous
    residuals = table.compute_heights(grid.points[selected]) / grid.tolerance[selected]
    is_seen_through = (residuals < -1.5).mean() > 0.15
    if not is_seen_through:
        if (np.abs(residuals) < 1).mean() > 0.7:
            return previous
        # Nearer points are occlusion, unless they all lie on one plane.
        plane = _fit_plane(grid, selected, np.argwhere(selected), np.random.default_rng(0))
        if plane is None or plane.pixel_count < 0.85 * len(residuals):
            return previous
    surfaces = _find_surfaces(grid)
    if candidates := [plane for plane in surfaces if plane.normal @ table.normal > math.cos(math.radians(25))]:
        nearest = min(candidates, key=lambda plane: abs(plane.distance - table.distance))
        if abs(nearest.distance - table.distance) < 0.25 * table.distance:
            return PoseFit(_make_camera_pose(nearest.normal, nearest.distance + table_height), nearest)
    if is_seen_through:
        raise PotvlaError("the camera has moved and the table is lost; a moving camera needs a pose for every frame")
    return previous


def _find_surfaces(grid: DepthGrid) -> list[Plane]:
    """Return the planes that are large or leave the image, largest first, with the objects that rest on each."""
    remaining, rng, surfaces = grid.is_valid.copy(), np.random.default_rng(0), list[Plane]()
    minimum_count = max(_MIN_PLANE_FRACTION * np.count_nonzero(remaining), 40)
    for _ in range(_MAX_PLANE_COUNT):
        if np.count_nonzero(remaining) < minimum_count:
            break
        plane = _fit_plane(grid, remaining, np.argwhere(remaining), rng)
        if plane is None:
            break
        remaining &= ~plane.inliers
        # A slice through unrelated objects has many inliers too, but few of them have a planar neighbourhood.
        is_solid = np.count_nonzero(_remove_thin_regions(grid, plane.inliers, 5)) > 0.5 * plane.pixel_count
        plane.inliers = _remove_thin_regions(grid, plane.inliers)
        is_major = plane.pixel_count > _MAJOR_FRACTION * np.count_nonzero(grid.is_valid)
        if plane.pixel_count >= minimum_count and (not surfaces or ((is_solid or is_major) and _is_large(grid, plane))):
            surfaces.append(plane)
    _assign_objects(grid, surfaces)
    return surfaces


def _fit_plane(grid: DepthGrid, selected: Array, seeds: Array, rng: np.random.Generator) -> Plane | None:
    """Fit the ``selected`` pixels by RANSAC. Each triple is near one of the (N, 2) ``seeds``, to find small planes."""
    origins = seeds[rng.integers(len(seeds), size=4 * _HYPOTHESIS_COUNT)]
    offsets = rng.uniform(-1, 1, (2, len(origins), 2)) * rng.uniform(3, 20, (len(origins), 1))
    rows, columns = np.clip([origins, *(origins + offsets.astype(int))], 0, np.subtract(selected.shape, 1)).T
    a, b, c = grid.points[rows, columns][selected[rows, columns].all(axis=1)][:_HYPOTHESIS_COUNT].transpose(1, 0, 2)
    normals = np.cross(b - a, c - a)
    lengths = np.linalg.norm(normals, axis=1)
    normals, a = normals[lengths > 1e-8] / lengths[lengths > 1e-8, None], a[lengths > 1e-8]
    if not len(a):
        return None
    points, tolerance = grid.points[selected], grid.tolerance[selected]
    step = 1 + len(points) // 2000
    errors = (points[::step] @ normals.T - (a * normals).sum(axis=1)) / tolerance[::step, None]
    best = np.maximum(1 - errors**2, 0).sum(axis=0).argmax()
    normal, centre = normals[best], a[best]
    for _ in range(8):  # Tukey's weights, so that the bases of objects do not tilt the plane.
        weights = np.maximum(1 - ((points - centre) @ normal / (1.5 * tolerance)) ** 2, 0) ** 2 / tolerance + 1e-12
        centre = weights @ points / weights.sum()
        normal = np.linalg.eigh((points - centre).T * weights @ (points - centre))[1][:, 0]
    normal = -normal if normal @ centre > 0 else normal
    inliers = selected & (np.abs((grid.points - centre) @ normal) < grid.tolerance)
    return Plane(normal.astype(float), float(-normal @ centre), inliers)


def _fit_plane_at_pixel(grid: DepthGrid, x: float, y: float) -> Plane:
    camera = grid.camera
    if not (0 <= x < camera.width and 0 <= y < camera.height):
        raise PotvlaError(f"--table-point: expected a pixel within {camera.width} x {camera.height}, got {x:g} {y:g}")
    rows, columns = np.indices(grid.is_valid.shape)
    distances = np.hypot(rows - y / grid.stride, columns - x / grid.stride)
    is_near = grid.is_valid & (distances < 2.5)
    if np.count_nonzero(is_near) >= 4:
        plane = _fit_plane(grid, grid.is_valid, np.argwhere(is_near), np.random.default_rng(0))
        if plane and plane.inliers[is_near].mean() > 0.7:
            plane.inliers = _remove_thin_regions(grid, plane.inliers)
            if plane.inliers[is_near].mean() > 0.5 and plane.pixel_count > 0.015 * np.count_nonzero(grid.is_valid):
                return plane
    raise PotvlaError(f"--table-point: the depth at {x:g} {y:g} is not on a plane; choose a bare part of the table")


def _remove_thin_regions(grid: DepthGrid, inliers: Array, width: int = 3) -> Array:
    """Remove the lines along which a plane intersects other surfaces."""
    kernel = np.ones((width, width), np.uint8)
    interior = cv2.erode((inliers | ~grid.is_valid).view(np.uint8), kernel) & inliers
    return inliers & (cv2.dilate(interior, kernel) > 0)


def _is_large(grid: DepthGrid, plane: Plane) -> bool:
    pixel_area = grid.stride**2 / (grid.camera.fx * grid.camera.fy * max(plane.distance, 0.01))
    area = (grid.points[plane.inliers, 2] ** 3).sum() * pixel_area
    return bool(area > _MIN_SURFACE_AREA_M2 or plane.pixel_count - np.count_nonzero(plane.inliers[2:-2, 2:-2]) > 20)


def _assign_objects(grid: DepthGrid, surfaces: list[Plane]) -> None:
    """Credit each connected region off the surfaces to the nearest surface that extends under it."""
    is_object = grid.is_valid.copy()
    for plane in surfaces:
        is_object &= np.abs(plane.compute_heights(grid.points)) > 1.5 * grid.tolerance
    z = np.where(is_object, grid.points[..., 2], np.nan)
    is_object[1:] &= ~(np.abs(np.diff(z, axis=0)) > 0.06 * z[1:])
    is_object[:, 1:] &= ~(np.abs(np.diff(z, axis=1)) > 0.06 * z[:, 1:])
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_object.view(np.uint8), connectivity=4)
    axes = [np.linalg.svd(plane.normal[None])[2][1:].T for plane in surfaces]
    hulls = [
        cv2.convexHull((grid.points[plane.inliers] @ axis).astype(np.float32))
        for plane, axis in zip(surfaces, axes, strict=True)
    ]
    for label in 1 + np.flatnonzero((statistics[1:, 4] >= 8) & (statistics[1:, 2:4].min(axis=1) >= 3)):
        points, supports = grid.points[labels == label], []
        for plane, axis, hull in zip(surfaces, axes, hulls, strict=True):
            gap, top = np.percentile(plane.compute_heights(points), (2, 95))
            is_over_plane = cv2.pointPolygonTest(hull, (points.mean(axis=0) @ axis).tolist(), False) > 0
            if is_over_plane and 0 < gap < _MAX_GAP_M and top < _MAX_OBJECT_HEIGHT_M:
                supports.append((gap, top, plane))
        if supports:
            gap, top, plane = min(supports, key=lambda support: support[0])
            if all(other.is_parallel(plane) or other_gap > gap + 0.015 for other_gap, _, other in supports):
                plane.object_pixel_count += len(points)
                plane.tall_object_count += int(top > _TALL_OBJECT_M)


def _select_table(grid: DepthGrid, surfaces: list[Plane]) -> Plane:
    point_count = int(np.count_nonzero(grid.is_valid))
    major = [plane for plane in surfaces if plane.pixel_count > _MAJOR_FRACTION * point_count]
    # Where most of the image has no depth, the table may be in that part.
    if not major or (point_count < 0.3 * grid.is_valid.size and major[0].pixel_count < 0.5 * point_count):
        raise PotvlaError(f"the camera pose cannot be fitted, because no table is in view; {_ADVICE}")
    candidates = [
        plane for plane in surfaces if plane in major or (plane.is_upright and _is_perpendicular(plane, major[0]))
    ]
    table = max(candidates, key=lambda plane: (plane.has_tall_object, plane.object_pixel_count, plane.is_upright))
    # If this plane is a wall, the table is perpendicular to it. Other small planes are parts of objects.
    rivals = [
        plane
        for plane in surfaces
        if _is_perpendicular(plane, table) or (plane in major and not plane.is_parallel(table))
    ]
    rivals.sort(key=lambda plane: not plane.is_upright)
    has_major_rival = any(plane in major for plane in rivals)
    if table.is_upright:
        is_certain = _is_certain_upright(table, rivals, has_major_rival)
    else:
        is_dominant = table.pixel_count > max(0.15 * point_count, 0.1 * grid.is_valid.size)
        has_floor = any(plane.is_parallel(table) and plane.distance > table.distance + 0.3 for plane in surfaces)
        is_certain = is_dominant and _is_certain_rolled(table, rivals, has_major_rival, has_floor)
    if is_certain:
        return table
    pixels = [_find_interior_pixel(grid, plane) for plane in (table, *rivals[:1])]
    cause = "the table may be the plane at {} or at {}" if rivals else "the plane at {} may be a table or a wall"
    raise PotvlaError(f"the camera pose is ambiguous: {cause.format(*pixels)}; {_ADVICE}")


def _is_certain_upright(table: Plane, rivals: list[Plane], has_major_rival: bool) -> bool:
    """The prior favours this plane, so it loses only to objects on a larger or another upright plane."""
    for rival in rivals:
        margin = 10 if rival.pixel_count > table.pixel_count else 2 if rival.is_upright else 0
        if margin * rival.object_pixel_count > table.object_pixel_count:
            return False
    return table.has_tall_object or not has_major_rival


def _is_certain_rolled(table: Plane, rivals: list[Plane], has_major_rival: bool, has_floor: bool) -> bool:
    """An overhead, sideways or upside-down camera needs objects that are too tall to be pictures on a wall."""
    for rival in rivals:
        if (20 if rival.is_upright else 3) * rival.object_pixel_count > table.object_pixel_count:
            return False
    required_count = 2 if has_major_rival or any(rival.is_upright for rival in rivals) else 1
    return table.tall_object_count >= max(required_count - has_floor, 1) and not _is_side_wall(table)


def _find_wall_corner(grid: DepthGrid, surfaces: list[Plane]) -> Array | None:
    """Return the up direction if two walls fill the view of an upright camera, and neither may be a table."""
    walls = [plane for plane in surfaces if plane.pixel_count > _MAJOR_FRACTION * np.count_nonzero(grid.is_valid)]
    if len(walls) < 2 or any(plane.is_upright for plane in surfaces):
        return None
    if max(wall.distance for wall in walls) < _MIN_WALL_DISTANCE_M:
        return None
    corner = np.cross(walls[0].normal, walls[1].normal)
    fullest = max(walls, key=lambda plane: plane.object_pixel_count)
    if abs(corner[1]) < 0.9 or (fullest.object_pixel_count and not _is_side_wall(fullest)):
        return None
    return -np.sign(corner[1]) * corner / compute_norm(corner)


def _is_perpendicular(first: Plane, second: Plane) -> bool:
    return bool(abs(first.normal @ second.normal) < 0.17)


def _is_side_wall(plane: Plane) -> bool:
    """Whether it would be level only for a camera that is both sideways and nearly horizontal."""
    return bool(abs(plane.normal[0]) > 0.93)


def _find_interior_pixel(grid: DepthGrid, plane: Plane) -> str:
    distances = cv2.distanceTransform(np.pad(plane.inliers, 1).view(np.uint8), cv2.DIST_L1, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(distances.argmax(), distances.shape)
    return f"pixel ({column * grid.stride}, {row * grid.stride})"


def _make_camera_pose(up: Array, height: float) -> Array:
    """The base's x axis is the optical axis, levelled; for a camera that looks straight down, the image's up."""
    direction = np.array([0.0, 0.0, 1.0]) if abs(up[2]) < 0.97 else np.array([0.0, -1.0, 0.0])
    forward = direction - (direction @ up) * up
    forward /= compute_norm(forward)
    return invert_pose(make_pose(np.column_stack([forward, np.cross(up, forward), up]), -up * height))
