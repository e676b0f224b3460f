"""Solids with analytic ray intersections.

``intersect_rays`` takes one origin (3,) and directions (3, H, W) in the primitive's frame. It returns the ray
parameter of the first hit (H, W), or infinity. ``bounds`` is the (2, 3) axis-aligned bounding box.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .transforms import Array


@dataclass(frozen=True)
class Box:
    """A cuboid centred on the origin."""

    size: tuple[float, float, float]

    @property
    def bounds(self) -> Array:
        return np.outer((-0.5, 0.5), self.size)

    def intersect_rays(self, origin: Array, directions: Array) -> Array:
        inverse = 1 / directions
        centre = inverse * -origin[:, None, None]
        half_span = np.abs(inverse, out=inverse)
        half_span *= np.float32(self.size)[:, None, None] / 2
        near, far = (centre - half_span).max(axis=0), (centre + half_span).min(axis=0)
        return np.where(near <= far, near, np.inf)


@dataclass(frozen=True)
class Ellipsoid:
    """An ellipsoid centred on the origin, with diameters ``size``."""

    size: tuple[float, float, float]

    @property
    def bounds(self) -> Array:
        return np.outer((-0.5, 0.5), self.size)

    def intersect_rays(self, origin: Array, directions: Array) -> Array:
        radii = np.float32(self.size) / 2
        origin, directions = origin / radii, directions / radii[:, None, None]
        a = (directions * directions).sum(axis=0)
        b = (directions * origin[:, None, None]).sum(axis=0)
        discriminant = b * b - a * (origin @ origin - 1)
        return np.where(discriminant >= 0, (-b - np.sqrt(discriminant)) / a, np.inf)


@dataclass(frozen=True)
class Revolution:
    """A solid of revolution about z: a cylinder, bottle, cup, bowl, plate or lid.

    ``profile`` is a polyline of (radius, z) that starts and ends on the axis.
    """

    profile: tuple[tuple[float, float], ...]

    @property
    def bounds(self) -> Array:
        radii, heights = zip(*self.profile, strict=True)
        return np.array([(-max(radii), -max(radii), min(heights)), (max(radii), max(radii), max(heights))])

    def intersect_rays(self, origin: Array, directions: Array) -> Array:
        (x, y, z), (dx, dy, dz) = origin.tolist(), directions
        # The squared distance from the axis is radial_a * t^2 + 2 * radial_b * t + radial_c.
        radial_a, radial_b, radial_c = dx * dx + dy * dy, x * dx + y * dy, x * x + y * y
        nearest = np.full(dz.shape, np.inf, np.float32)
        for (r0, z0), (r1, z1) in pairwise(self.profile):
            if z0 == z1:
                t = (z0 - z) / dz
                squared_radius = (radial_a * t + 2 * radial_b) * t + radial_c
                is_hit = (squared_radius <= max(r0, r1) ** 2) & (squared_radius >= (min(r0, r1) ** 2 or -1))
                np.minimum(nearest, t, out=nearest, where=is_hit)
                continue
            slope = (r1 - r0) / (z1 - z0)
            radius, radius_rate = r0 + slope * (z - z0), slope * dz
            a, b, c = radial_a - radius_rate**2, radial_b - radius * radius_rate, radial_c - radius**2
            q = -b - np.copysign(np.sqrt(b * b - a * c), b)
            for t in (q / a, c / q):
                is_hit = np.abs(t * dz + (z - (z0 + z1) / 2)) <= abs(z1 - z0) / 2 + 1e-5
                np.minimum(nearest, t, out=nearest, where=is_hit)
        return nearest


Primitive = Box | Ellipsoid | Revolution
