"""Noise models for the simulated depth, masks, extrinsics and odometry."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from potvla.geometry import Array, compute_norm, get_planar_coordinates, invert_pose, make_planar_pose, make_pose
from potvla.observation import Camera, Detection

MISS_RATE, FALSE_POSITIVE_RATE, SPILL_RATE, CONFUSION_RATE = 0.05, 0.01, 0.5, 0.2
"""Probabilities per mask and frame."""
CAMERA_SHIFT, CAMERA_TURN = 0.005, math.radians(0.5)
ODOMETRY_ERROR = 0.02

_HOLES, _FLYING = 0.02, 0.3
_MIN_MASK_FRACTION = 4e-4
"""The image fraction below which an object is not detected."""
_KERNEL = np.ones((3, 3), np.uint8)


def sample_extrinsic_error(
    rng: np.random.Generator, metres: float = CAMERA_SHIFT, radians: float = CAMERA_TURN
) -> Array:
    """Return a camera pose error of the given magnitudes, in a random direction."""
    shift, axis = (direction / compute_norm(direction) for direction in rng.normal(size=(2, 3)))
    return make_pose(Rotation.from_rotvec(radians * axis).as_matrix(), metres * shift)


class Odometry:
    """Starts at the identity, with a 2% scale error on each of x, y and yaw."""

    def __init__(self, T_world_base: Array, rng: np.random.Generator) -> None:
        self._true, self._reported = T_world_base, np.eye(4)
        self._scale = 1 + ODOMETRY_ERROR * rng.choice((-1, 1), 3)

    def read_pose(self, T_world_base: Array) -> Array:
        step = invert_pose(self._true) @ T_world_base
        move = self._scale * get_planar_coordinates(step)
        self._true, self._reported = T_world_base, self._reported @ make_planar_pose(*move)
        return self._reported


def add_depth_noise(depth: Array, camera: Camera, rng: np.random.Generator) -> Array:
    """Return uint16 depth with flying pixels at edges, range-dependent noise, and holes."""
    near, far = cv2.erode(depth, _KERNEL), cv2.dilate(depth, _KERNEL)
    chance = rng.random(depth.shape, np.float32)
    flying = (far - near > 0.05 * near) & (near > 0) & (chance < _FLYING)
    noisy = np.where(flying, near + (far - near) * chance / _FLYING, depth)
    noisy += rng.standard_normal(depth.shape, np.float32) * (0.001 + 0.003 * depth * depth)
    noisy[(depth == 0) | (chance > 1 - _HOLES)] = 0
    for x, y, radius in rng.random((3, 3)) * (camera.width, camera.height, 0.025 * camera.width):
        cv2.circle(noisy, (int(x), int(y)), int(radius), 0, -1)
    return np.rint(np.maximum(noisy, 0) / camera.depth_scale).astype(np.uint16)


def make_noisy_masks(
    bodies: Array, matches: Mapping[str, Sequence[int]], props: Sequence[int], rng: np.random.Generator
) -> list[Detection]:
    """Return shuffled masks of the matching bodies, with spill, misses and false positives."""
    found = []
    spill = np.ones((2 * max(1, round(bodies.shape[1] / 213)) + 1,) * 2, np.uint8)
    for query, matching in matches.items():
        for item in matching:
            missed, invented, spilled = rng.random(3) < (MISS_RATE, FALSE_POSITIVE_RATE, SPILL_RATE)
            mask = (bodies == item).view(np.uint8)
            if not missed and np.count_nonzero(mask) >= _MIN_MASK_FRACTION * mask.size:
                mask = cv2.dilate(mask, spill) if spilled else mask
                found.append(Detection(query, mask.view(bool), round(rng.uniform(0.6, 0.98), 3)))
            if invented:
                wrong = _make_false_positive(bodies, [prop for prop in props if prop not in matching], rng)
                found.append(Detection(query, wrong, round(rng.uniform(0.4, 0.9), 3)))
    return [found[index] for index in rng.permutation(len(found))]


def make_distractor_masks(
    bodies: Array, alike: Mapping[str, Sequence[int]], rng: np.random.Generator
) -> list[Detection]:
    """Return masks of distractors, with scores that overlap those of true masks."""
    chosen = [(query, item) for query, items in alike.items() for item in items if rng.random() < CONFUSION_RATE]
    masks = [(query, bodies == item) for query, item in chosen]
    return [Detection(query, mask, round(rng.uniform(0.4, 0.8), 3)) for query, mask in masks if mask.any()]


def _make_false_positive(bodies: Array, others: Sequence[int], rng: np.random.Generator) -> Array:
    """Return the mask of another visible object or a random disc, with equal probability."""
    if others and rng.random() < 0.5 and (mask := bodies == rng.choice(others)).any():
        return mask
    height, width = bodies.shape
    centre = (int(rng.integers(width)), int(rng.integers(height)))
    radius = int(rng.uniform(0.03, 0.09) * width)
    return cv2.circle(np.zeros(bodies.shape, np.uint8), centre, radius, 1, -1).view(bool)
