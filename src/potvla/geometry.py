"""Rigid transforms and upright boxes. Metres and radians; ``T_a_b`` takes points from b to a."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Vector = Sequence[float]
"""Three plain floats. On so few numbers, a numpy call costs several times the arithmetic."""

_CORNER_SIGNS = np.array([[x, y, z] for z in (-1, 1) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))])


def make_pose(rotation: ArrayLike, position: ArrayLike) -> Array:
    """The 4 x 4 transform with this rotation matrix and translation."""
    T = np.eye(4)
    T[:3, :3] = rotation
    T[:3, 3] = position
    return T


def make_yaw_matrix(yaw: float) -> Array:
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array((cos, -sin, 0.0, sin, cos, 0.0, 0.0, 0.0, 1.0)).reshape(3, 3)


def rotate_about_z(vector: Vector, yaw: float) -> Vector:
    """Return ``make_yaw_matrix(yaw) @ vector``."""
    (x, y, z), cos, sin = vector, math.cos(yaw), math.sin(yaw)
    return cos * x - sin * y, sin * x + cos * y, z


def add_vectors(first: Vector, second: Vector) -> Vector:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


def subtract_vectors(first: Vector, second: Vector) -> Vector:
    return first[0] - second[0], first[1] - second[1], first[2] - second[2]


def get_planar_coordinates(T: Array) -> Array:
    """The x, y and yaw of a pose."""
    return np.array([T[0, 3], T[1, 3], math.atan2(T[1, 0], T[0, 0])])


def make_planar_pose(x: float, y: float, yaw: float) -> Array:
    return make_pose(make_yaw_matrix(yaw), (x, y, 0.0))


def invert_pose(T: Array) -> Array:
    *axes, (x, y, z) = T[:3].T.tolist()
    return np.array([(a, b, c, -a * x - b * y - c * z) for a, b, c in axes] + [(0.0, 0.0, 0.0, 1.0)])


def transform_points(T_a_b: Array, points_b: Array) -> Array:
    """Points of shape (3,) or (N, 3), taken from frame b to frame a."""
    return points_b @ T_a_b[:3, :3].T + T_a_b[:3, 3]


def compute_norm(vector: Array) -> float:
    return math.hypot(*vector.tolist())


def validate_pose(matrix: ArrayLike) -> Array:
    """``matrix`` as a 4 x 4 array; ValueError unless it is a rotation and a translation."""
    T = np.asarray(matrix, dtype=float)
    if T.shape != (4, 4) or not np.isfinite(T).all():
        raise ValueError("expected a 4 x 4 matrix of finite numbers")
    if np.abs(T[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise ValueError("expected the last row to be 0, 0, 0, 1 (is the matrix transposed?)")
    rotation = T[:3, :3]
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > 0.01 or np.linalg.det(rotation) < 0:
        raise ValueError("expected the upper left 3 x 3 to be a rotation")
    return T


class Box:
    """An upright box: its centre, its full sides with the height last, and its turn about z. It is never changed.

    ``centre`` and ``extent`` are (3,) arrays; ``xyz`` and ``sides`` are the same as plain floats.
    """

    __slots__ = ("bottom", "diagonal", "sides", "top", "xyz", "yaw")

    def __init__(self, centre: Array | Vector, extent: Array | Vector, yaw: float = 0.0) -> None:
        self.xyz: Vector = centre.tolist() if isinstance(centre, np.ndarray) else centre
        self.sides: Vector = extent.tolist() if isinstance(extent, np.ndarray) else extent
        self.yaw, self.diagonal = yaw, math.hypot(*self.sides)
        self.bottom, self.top = self.xyz[2] - self.sides[2] / 2, self.xyz[2] + self.sides[2] / 2

    def __repr__(self) -> str:
        return f"Box({self.xyz}, {self.sides}, {self.yaw})"

    @property
    def centre(self) -> Array:
        return np.array(self.xyz)

    @property
    def extent(self) -> Array:
        return np.array(self.sides)

    @property
    def width(self) -> float:
        """The longer of its level sides."""
        return max(self.sides[0], self.sides[1])

    @property
    def rotation(self) -> Array:
        return make_yaw_matrix(self.yaw)

    def to_local(self, points: Array) -> Array:
        """Points in the box's own frame."""
        return (points - self.centre) @ self.rotation

    def contains_points(self, points: Array, margin: float | Vector = 0.0) -> Array:
        """Which of (N, 3) points lie in the box, once it is padded by one margin or by one for each axis."""
        return np.all(np.abs(self.to_local(points)) < self.extent / 2 + margin, axis=1)

    def offset(self, point: Vector) -> Vector:
        """As ``to_local``, for one point."""
        return rotate_about_z(subtract_vectors(point, self.xyz), -self.yaw)

    def get_corners(self) -> Array:
        """(8, 3): the bottom face anticlockwise, then the top face."""
        return (_CORNER_SIGNS * self.extent / 2) @ self.rotation.T + self.centre

    def distance(self, point: Array | Vector) -> float:
        """From a point to the box; zero inside."""
        x, y, z = self.offset(point.tolist() if isinstance(point, np.ndarray) else point)
        long, wide, high = self.sides
        return math.hypot(max(abs(x) - long / 2, 0.0), max(abs(y) - wide / 2, 0.0), max(abs(z) - high / 2, 0.0))

    def transform(self, T: Array) -> "Box":
        """The box carried by ``T``. It stays upright: only the turn about z is applied to its sides."""
        rows, (x, y, z) = T.tolist()[:3], self.xyz
        turn = math.atan2(rows[1][0] - rows[0][1], rows[0][0] + rows[1][1])
        return Box([a * x + b * y + c * z + shift for a, b, c, shift in rows], self.sides, self.yaw + turn)
