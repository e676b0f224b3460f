"""Sensor and segmenter faults, applied to noise-free frames."""

from dataclasses import dataclass
from functools import cache
from zlib import crc32

import cv2
import numpy as np
from numpy.random import Generator

from .renderer import Image
from .transforms import Array

DEPTH_SCALE = 0.001
POOL_OFFSET_COUNT = 400_009
"""A prime, so that no stride repeats an offset within an episode."""
EDGE_STEP = 0.02


@dataclass(frozen=True)
class Faults:
    """The defaults are a clean sensor, with only enough noise that no depth image repeats."""

    noise_at_1m: float = 0.0003
    """Standard deviation in metres. It grows with the square of the depth."""
    hole_fraction: float = 0
    flying_fraction: float = 0
    """Fraction of the pixels at depth edges that lie between the foreground and the background."""
    spill_pixels: int = 0
    miss_probability: float = 0
    shuffle_masks: bool = False
    extrinsic_translation: float = 0
    extrinsic_rotation: float = 0
    """Errors of the reported camera pose, in metres and radians."""


def sample_faults(rng: Generator) -> Faults:
    """Return a clean sensor with probability 0.15, and random faults otherwise."""
    if rng.random() < 0.15:
        return Faults()
    return Faults(
        noise_at_1m=rng.uniform(0.001, 0.004),
        hole_fraction=rng.uniform(0, 0.04),
        flying_fraction=rng.uniform(0, 0.5),
        spill_pixels=int(rng.choice((0, 1, 1, 2))),
        miss_probability=0.05,
        shuffle_masks=True,
        extrinsic_translation=rng.uniform(0, 0.004),
        extrinsic_rotation=rng.uniform(0, 0.008),
    )


def sample_extrinsic_error(faults: Faults, rng: Generator) -> Array:
    """Return the transform from the reported optical frame to the true one."""
    axis, direction = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    error = np.eye(4)
    error[:3, :3] = cv2.Rodrigues(faults.extrinsic_rotation * axis)[0]
    error[:3, 3] = faults.extrinsic_translation * direction
    return error


@cache
def make_noise_pools(width: int, height: int) -> Array:
    """Return three flat pools: unit normal noise, half of it spatially correlated; uniform blobs; uniform noise."""
    rng = np.random.default_rng(0)
    shape = (POOL_OFFSET_COUNT // width + height + 1, width)
    white, smooth, blobs = rng.standard_normal((3, *shape), np.float32)
    smooth, blobs = cv2.GaussianBlur(smooth, (0, 0), 1.5), cv2.GaussianBlur(blobs, (0, 0), 1.2).ravel()
    blob_ranks = np.empty_like(blobs)
    blob_ranks[blobs.argsort()] = np.linspace(0, 1, blobs.size)
    normal = (white + smooth / smooth.std()).ravel() / np.float32(2**0.5)
    return np.array([normal, blob_ranks, rng.random(blobs.size, np.float32)])


class Sensor:
    """Applies ``faults``. A mask's faults depend only on ``seed``, the body's name and the frame index."""

    def __init__(
        self, faults: Faults, seed: int, background_shade: Array, palette: Array, labels: dict[str, int]
    ) -> None:
        """``palette`` is (256, 1, 3) RGB by label. ``labels`` gives the label of each body that has masks."""
        self._faults, self._labels, self._palette = faults, labels, palette
        self._background_color = cv2.cvtColor(background_shade, cv2.COLOR_GRAY2RGB)
        self._offset, self._stride = (
            np.random.default_rng([seed, 0]).integers(1000, POOL_OFFSET_COUNT - 1000, 2).tolist()
        )
        self._mask_rngs = {name: np.random.default_rng([seed, crc32(name.encode())]) for name in labels}
        self._image: Image | None = None

    def capture_frame(self, image: Image) -> tuple[Array, Array, list[tuple[str, Array, float]]]:
        """Return the next RGB image, uint16 depth image, and (body name, mask, score) for each detection."""
        if image is not self._image:
            self._prepare_image(image)
        height, width = image.depth.shape
        self._offset = (self._offset + self._stride) % POOL_OFFSET_COUNT
        normal, blobs, uniform = make_noise_pools(width, height)[:, self._offset : self._offset + width * height]
        depth = normal * self._depth_sigma
        depth += self._depth
        if self._faults.flying_fraction:
            blend = uniform[self._edge_indices] / self._faults.flying_fraction
            depth[self._edge_indices] += np.where(blend < 1, blend, 0) * self._edge_steps
        depth = depth.astype(np.uint16)
        depth *= blobs >= self._faults.hole_fraction
        detections = []
        for name, mask in self._masks.items():
            miss_draw, score, order = self._mask_rngs[name].random(3).tolist()
            if mask is not None and miss_draw >= self._faults.miss_probability:
                detections.append((order * self._faults.shuffle_masks, name, mask, 0.7 + 0.29 * score))
        detections.sort(key=lambda detection: detection[0])
        return self._color, depth.reshape(height, width), [detection[1:] for detection in detections]

    def _prepare_image(self, image: Image) -> None:
        """Compute everything that stays constant while nothing moves."""
        self._image = image
        depth = image.depth.ravel()
        self._depth = depth * np.float32(1 / DEPTH_SCALE) + np.float32(0.5)
        self._depth_sigma = depth * depth * np.float32(self._faults.noise_at_1m / DEPTH_SCALE)
        if self._faults.flying_fraction:
            cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
            steps = cv2.dilate(image.depth, cross).ravel() - depth
            self._edge_indices = np.flatnonzero(steps > EDGE_STEP)
            self._edge_steps = steps[self._edge_indices] / DEPTH_SCALE
        body_colors = cv2.applyColorMap(image.labels, self._palette)
        self._color = cv2.copyTo(body_colors, image.labels, self._background_color.copy())
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * self._faults.spill_pixels + 1,) * 2)
        self._masks = {}
        for name, label in self._labels.items():
            mask = image.labels == label
            is_detected = np.count_nonzero(mask) >= 8
            self._masks[name] = cv2.dilate(mask.view(np.uint8), kernel).view(bool) if is_detected else None
