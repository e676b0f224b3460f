"""One mask, lifted to 3D (section 3.1 of the paper)."""

import copy
import math
import operator
from collections.abc import Collection, Mapping
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from potvla.geometry import Array, Box, compute_norm, make_yaw_matrix
from potvla.observation import Detection
from potvla.perception import shape_fit
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.faces import Faces, measure_faces
from potvla.perception.mask_filter import MIN_POINT_COUNT, MaskPoints, filter_masks
from potvla.perception.mask_roi import Bounds
from potvla.perception.visibility import project_box, sample_box

_CORE_POINT_COUNT = 40
_TRANSPARENT_HOLE_FRACTION = 0.04
"""With more holes than this in its depth, an object may be transparent."""
_MIN_NEAR_RATIO = 0.2
"""A reading below this fraction of ``min_depth_m`` is a hole, as some codecs decode it."""
_REGION_MARGIN_M = 0.012
_RING = np.array([(math.cos(angle), math.sin(angle)) for angle in np.arange(16) * math.pi / 8])
_ALL_OBSERVED = (True,) * 6


class Shape(StrEnum):
    BOX = "box"
    CYLINDER = "cylinder"
    """Anything whose footprint is round, with its axis last."""
    SPHERE = "sphere"


class BoxFit(NamedTuple):
    """A box that one measurement implies without any memory of the object."""

    rotation: Array
    faces: Faces
    shape: Shape


class Measurement:
    """What one frame shows of one object, in the world frame. Fits are computed on demand."""

    def __init__(
        self, frame: DepthFrame, sample: MaskPoints, index: int | None, detection: Detection | None, is_flat: bool
    ) -> None:
        """``index`` and ``detection`` are None for points that were selected by depth alone."""
        self.frame, self.detection_index, self.detection, self._is_flat = frame, index, detection, is_flat
        self.bounds, self.is_thin, self.points = sample.bounds, sample.is_thin, sample.points
        self.core_points = self.points[sample.core_indices[:: max(1, len(sample.core_indices) // _CORE_POINT_COUNT)]]
        """A few points well inside the mask, by which depth alone can test that the object is still there."""
        self.centroid = self.core_points.sum(axis=0) / len(self.core_points)
        """Of the visible surface."""
        self.ray = self.centroid - frame.camera_position
        distance = compute_norm(self.ray)
        self.ray /= distance
        self.pixel_size = distance / frame.camera.fx
        self._spacing = sample.stride * self.pixel_size
        self.sigma = frame.get_depth_sigma(distance) + 0.4 * self.pixel_size
        """Of a face, in metres."""
        self.spill = self.sigma + self.pixel_size
        """How far an edge may stick out of the object without meaning anything, in metres."""
        self.t, self._camera_position = frame.t, frame.camera_position.tolist()
        self.range_sigma = 0.0
        """What unreliable depth adds to ``sigma`` along ``ray``."""
        if sample.hole_fraction > _TRANSPARENT_HOLE_FRACTION:
            self.range_sigma = (0.012 + 0.03 * sample.hole_fraction) * distance
            self.points = _remove_background(self.points, frame.camera_position)
        left, top, right, bottom = self.bounds
        self.image_size = math.hypot(right - left, bottom - top) * self.pixel_size
        """The diagonal of the mask's bounds, in metres at its distance."""

    @property
    def score(self) -> float:
        return self.detection.score if self.detection else 0.0

    def is_unchanged(self, frame: DepthFrame, bounds: Bounds | None) -> bool:
        """Whether a later frame from this position has this depth in the core, and these ``bounds`` if given."""
        spill_px = frame.config.mask_spill_rad * frame.camera.fx / 2
        if bounds and max(map(abs, map(operator.sub, bounds, self.bounds))) > max(spill_px, 1):
            return False
        if math.dist(frame.camera_position.tolist(), self._camera_position) > self.sigma:
            return False
        _, rows, columns, expected = self._core_pixels
        errors = np.abs(frame.observation.depth[rows, columns] * frame.camera.depth_scale - expected)
        return bool(np.count_nonzero(errors < 2.5 * self.sigma) > 0.85 * len(errors))

    def compute_depth_change(self, frame: DepthFrame) -> float:
        """Return the median change of the core's depth in a later frame from this position, in metres."""
        _, rows, columns, expected = self._core_pixels
        return float(np.median(frame.observation.depth[rows, columns] * frame.camera.depth_scale - expected))

    def reuse(self, frame: DepthFrame, index: int) -> "Measurement":
        """Return these points as the measurement of a detection of a later frame, for which ``is_unchanged``."""
        measurement = copy.copy(self)  # It keeps ``t``, and the core's pixels.
        measurement.frame, measurement.detection_index = frame, index
        measurement.detection = (frame.observation.detections or ())[index]
        return measurement

    @cached_property
    def _core_pixels(self) -> tuple[Array, Array, Array, Array]:
        return self.frame.find_pixels(self.core_points)

    def get_faces(self, rotation: Array, shape: Shape, radius: float | None = None) -> Faces:
        """Return the faces along ``rotation``, with the far side completed where ``shape`` fits the points.

        ``radius`` is the sphere's or the cylinder's, if it is known.
        """
        if shape is Shape.SPHERE and (sphere := self._fit_sphere(radius)):
            center = sphere.center.dot(rotation)
            return Faces([*(center - sphere.radius).tolist(), *(center + sphere.radius).tolist()], _ALL_OBSERVED)
        faces = measure_faces(self.frame, self.points, rotation, self._spacing, self._is_flat)
        is_incomplete = self.range_sigma or not all(faces.is_observed[:2] + faces.is_observed[3:5])
        if shape is Shape.CYLINDER and is_incomplete and (circle := self._fit_circle(rotation, faces, radius)):
            (x, y), r, z0, z1 = circle.center.tolist(), circle.radius, faces.offsets[2], faces.offsets[5]
            is_observed = (True, True, faces.is_observed[2], True, True, faces.is_observed[5])
            return faces._replace(offsets=(x - r, y - r, z0, x + r, y + r, z1), is_observed=is_observed)
        return faces

    @cached_property
    def upright_fit(self) -> BoxFit:
        yaw, is_round = shape_fit.fit_yaw(self.points)
        rotation = make_yaw_matrix(yaw)
        if is_round and (sphere := self._fit_sphere(None)) and self.has_silhouette(sphere.radius):
            return BoxFit(rotation, self.get_faces(rotation, Shape.SPHERE), Shape.SPHERE)
        shape = Shape.CYLINDER if is_round else Shape.BOX
        return BoxFit(rotation, self.get_faces(rotation, shape), shape)

    @cached_property
    def tilted_fit(self) -> BoxFit | None:
        rotation, _, shape = self.upright_fit
        if shape is Shape.SPHERE or self.range_sigma or self.is_thin:
            return None
        tilted = shape_fit.fit_tilted_axes(self.points, math.atan2(rotation[1, 0], rotation[0, 0]), 3 * self.sigma)
        return None if tilted is None else BoxFit(tilted, self.get_faces(tilted, Shape.BOX), Shape.BOX)

    @cached_property
    def box(self) -> Box:
        """The upright box around what is seen."""
        rotation, faces, _ = self.upright_fit
        return Box(faces.get_center(rotation), faces.size, math.atan2(rotation[1, 0], rotation[0, 0]))

    @cached_property
    def is_flush(self) -> bool:
        """Whether the points lie in one plane that goes on around the mask: a bare table or wall."""
        distance = compute_norm(self.centroid - self.frame.camera_position)
        if self.range_sigma > 0.02 * distance:
            return False
        mean, (variances, axes) = self.points.mean(axis=0), np.linalg.eigh(np.cov(self.points.T))
        errors = (self.points - mean) @ axes[:, 0]
        # Differences between neighbouring points measure the noise alone; a shallow plate's shape adds to the errors.
        noise = 1.05 * float(np.median(np.abs(np.diff(errors)))) + 0.3 * self.frame.get_depth_sigma(distance)
        tolerance, errors = 0.002 + 2.5 * noise, np.abs(errors)
        if np.median(errors) > noise or np.count_nonzero(errors > tolerance) > 0.03 * len(errors) + 2:
            return False
        # Part of an object's face is planar too, but that plane ends soon, whereas a table's goes on.
        for margin, min_fraction in ((0.012, 0.7), (0.12, 0.3)):
            ring = mean + (_RING * (2.3 * np.sqrt(np.abs(variances[1:])) + margin)) @ axes[:, 1:].T
            expected, measured = self.frame.probe_points(ring)
            offsets = (measured - expected) * abs(self.ray @ axes[:, 0])
            limit = 1.5 * tolerance + 0.1 * margin
            comparable_count = max(int(np.count_nonzero((measured > 0) & (offsets > -limit))), len(_RING) / 3)
            if np.count_nonzero(np.abs(offsets) < limit) < min_fraction * comparable_count:
                return False
        return True

    def has_silhouette(self, radius: float) -> bool:
        """Whether the points, seen along the ray, fill a disc of ``radius``: its standard deviation is half of that."""
        lateral = self.points - np.outer(self.points @ self.ray, self.ray)
        _, smaller, larger = np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(lateral.T)))).tolist()
        return smaller > 0.86 * larger and 0.78 * radius < smaller + larger < 1.1 * radius

    def duplicates(self, other: "Measurement", include_parts: bool) -> bool:
        """Whether the two masks are nearly equal or, with ``include_parts``, one lies within the other."""
        (left, top), (right, bottom) = (
            map(max, self.bounds[:2], other.bounds[:2]),
            map(min, self.bounds[2:], other.bounds[2:]),
        )
        if left >= right or top >= bottom or not (self.detection and other.detection):
            return False
        masks = self.detection.mask, other.detection.mask
        shared_count = np.count_nonzero(np.logical_and(*(mask[top:bottom, left:right] for mask in masks)))
        smaller, larger = sorted(int(np.count_nonzero(mask)) for mask in masks)
        return bool(shared_count > 0.7 * larger or (include_parts and shared_count > 0.8 * smaller))

    def _fit_sphere(self, radius: float | None) -> shape_fit.RoundFit | None:
        """Fit a sphere that is seen from outside. A partial view needs its ``radius``."""
        sphere = shape_fit.fit_round(self.points)
        max_error = min(0.03 * sphere.radius + 0.4 * self.sigma, 0.07 * sphere.radius)
        is_whole = 0.6 * self.image_size < 2 * sphere.radius * math.sqrt(2) < 1.15 * self.image_size
        # A bowl is spherical too, but it is seen from inside.
        is_convex = (sphere.center - self.centroid).dot(self.ray) > 0.4 * sphere.radius
        if (
            is_whole
            and is_convex
            and sphere.error < max_error
            and abs(sphere.radius / (radius or sphere.radius) - 1) < 0.1
        ):
            return sphere
        if radius is None or self.image_size > 2 * radius * 2:
            return None
        sphere = shape_fit.fit_sphere_center(self.points, radius, self.centroid + 0.8 * radius * self.ray, self.sigma)
        is_convex = (sphere.center - self.centroid).dot(self.ray) > 0.2 * radius
        return sphere if is_convex and sphere.error < 0.03 * radius + 0.5 * self.sigma else None

    def _fit_circle(self, rotation: Array, faces: Faces, radius: float | None) -> shape_fit.RoundFit | None:
        """Fit the footprint of a cylinder whose axis is the last column of ``rotation``."""
        footprint, width = self.points @ rotation[:, :2], max(faces.size[:2])
        if self.range_sigma:
            return _fit_transparent_circle(footprint, self.ray @ rotation[:, :2], faces.size[2])
        circle = shape_fit.fit_round(footprint)
        has_size = abs(circle.radius / radius - 1) < 0.06 if radius else 0.85 * width < 2 * circle.radius < 1.25 * width
        return circle if has_size and circle.error < 0.06 * circle.radius else None


def measure_objects(
    frame: DepthFrame, bounds: Mapping[int, Bounds], flat_indices: Collection[int] = ()
) -> dict[int, Measurement]:
    """Lift the frame's detections whose indices are the keys of ``bounds``. One with too little depth is left out."""
    detections = frame.observation.detections or ()
    masks = {index: (detections[index].mask, each) for index, each in bounds.items()}
    samples = filter_masks(frame, {index: each for index, each in masks.items() if not _is_too_near(frame, *each)})
    return {
        index: Measurement(frame, sample, index, detections[index], index in flat_indices)
        for index, sample in samples.items()
    }


def _is_too_near(frame: DepthFrame, mask: Array, bounds: Bounds) -> bool:
    """Whether part of the object is nearer than ``min_depth_m``. That part's edge would pass for the object's end."""
    left, top, right, bottom = bounds
    stride = 1 + max(right - left, bottom - top) // 24
    window = slice(top, bottom, stride), slice(left, right, stride)
    ratios = frame.observation.depth[window][mask[window] != 0] * (frame.camera.depth_scale / frame.config.min_depth_m)
    return bool(np.count_nonzero((ratios > _MIN_NEAR_RATIO) & (ratios <= 1)) > _TRANSPARENT_HOLE_FRACTION * len(ratios))


def measure_region(frame: DepthFrame, box: Box) -> Measurement | None:
    """Select, without a mask, the points in and just around a box, above the surface that it stands on."""
    region = Box(
        box.centre + (0, 0, _REGION_MARGIN_M), box.extent + (2 * _REGION_MARGIN_M, 2 * _REGION_MARGIN_M, 0), box.yaw
    )
    points, stride = sample_box(frame, region)
    if len(points) < 3 * MIN_POINT_COUNT:
        return None
    sample = MaskPoints(points, np.arange(len(points)), project_box(frame, box), stride)
    return Measurement(frame, sample, None, None, is_flat=False)


def _remove_background(points: Array, camera_position: Array) -> Array:
    """Drop the supporting surface that depth shows through a transparent object, beyond any part of it."""
    is_low = points[:, 2] < np.percentile(points[:, 2], 5) + 0.012
    if np.count_nonzero(~is_low) < MIN_POINT_COUNT:
        return points
    ranges = np.hypot(*(points[:, :2] - camera_position[:2]).T)
    return points[~is_low | (ranges <= np.percentile(ranges[~is_low], 97))]


def _fit_transparent_circle(footprint: Array, ray: Array, height: float) -> shape_fit.RoundFit | None:
    """Take an upright, round object with unreliable depth to be as deep as it is wide, from its near side on."""
    forward = ray / max(compute_norm(ray), 1e-9)
    sideways = np.array([-forward[1], forward[0]])
    left, right = np.percentile(footprint @ sideways, (1, 99))
    width = float(right - left)
    if height < 0.8 * width:
        return None
    # What lies in front of it or behind it shows through, so only the densest range interval counts.
    ranges = np.sort(footprint @ forward)
    densest = ranges[np.argmax(np.searchsorted(ranges, ranges + width) - np.arange(len(ranges)))]
    inliers = ranges[ranges >= densest - width]
    near = float(inliers[len(inliers) // 50])
    return shape_fit.RoundFit(forward * (near + width / 2) + sideways * (left + right) / 2, width / 2, 0.0)
