"""Interprets a CameraInfo as sensor_msgs defines it: K and D for raw images, P for rectified ones, ROI and binning."""

import re
from typing import Any, NamedTuple

import cv2
import numpy as np

from potvla.errors import PotvlaError
from potvla.geometry import Array, make_pose
from potvla.observation import Camera
from potvla.recording.schema import MAX_IMAGE_SIDE

_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala brandt4")
_RADIAL_MODELS = re.compile(r"plumb_bob|rational_polynomial|radtan|.*brown.conrady|none|")


class Lens(NamedTuple):
    camera: Camera
    """Of the undistorted image."""
    maps: tuple[Array, Array] | None = None
    """For ``cv2.remap``, or None if the image has no distortion."""
    T_frame_cam: Array = np.eye(4)
    """The right camera of a stereo pair has the left one's frame_id, and its baseline in P."""

    def undistort_image(self, image: Array, interpolation: int, topic: str) -> Array:
        if image.shape[:2] != (self.camera.height, self.camera.width):
            raise PotvlaError(
                f"{topic}: its image has {image.shape[1]} x {image.shape[0]} pixels, but its CameraInfo or the "
                f"calibration has {self.camera.width} x {self.camera.height}"
            )
        return cv2.remap(image, *self.maps, interpolation) if self.maps else image


def get_array(info: Any, name: str) -> Array:
    """Return K, D or P. ROS 2 names them in lower case."""
    return np.array(getattr(info, name) if hasattr(info, name) else getattr(info, name.lower()), float)


def get_image_size(info: Any) -> tuple[int, int]:
    """Return the width and height of the images that ``info`` describes."""
    return (
        (info.roi.width or info.width) // max(info.binning_x, 1),
        (info.roi.height or info.height) // max(info.binning_y, 1),
    )


def make_lens(info: Any, topic: str, image_size: tuple[int, int], depth_scale: float) -> Lens:
    """``topic`` says whether the images are rectified. ``image_size`` is their width and height."""
    projection, is_rectified = get_array(info, "P").reshape(3, 4), re.search(r"(?<![a-z])rect", topic.lower())
    uses_projection = is_rectified and projection[0, 0] > 0
    matrix = projection[:, :3].copy() if uses_projection else get_array(info, "K").reshape(3, 3)
    if not matrix[0, 0]:
        raise PotvlaError("K is zero, so the camera is uncalibrated; give `camera` in a --calibration file")
    size = info.width, info.height
    # Some drivers apply the ROI and the binning to the matrix and the size themselves, and still report them.
    if image_size != size:
        size, binning = get_image_size(info), np.maximum([info.binning_x, info.binning_y], 1)
        matrix[:2, 2] += 0.5 - np.array([info.roi.x_offset, info.roi.y_offset])
        matrix[:2] /= binning[:, None]
        matrix[:2, 2] -= 0.5
    if max(size) > MAX_IMAGE_SIDE:
        raise PotvlaError(f"{size[0]} x {size[1]} is larger than the limit of {MAX_IMAGE_SIDE} pixels a side")
    (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    camera = Camera(*size, fx, fy, cx, cy, depth_scale)
    if uses_projection:
        return Lens(camera, None, make_pose(np.eye(3), (-projection[0, 3] / projection[0, 0], 0, 0)))
    return Lens(camera, None if is_rectified else _make_undistortion_maps(info, matrix, size))


def _make_undistortion_maps(info: Any, matrix: Array, size: tuple[int, int]) -> tuple[Array, Array] | None:
    coefficients, model = get_array(info, "D"), info.distortion_model.lower()
    coefficients = np.pad(coefficients, (0, max(14 - len(coefficients), 0)))
    if model in _FISHEYE_MODELS:
        return cv2.fisheye.initUndistortRectifyMap(matrix, coefficients[:4], np.eye(3), matrix, size, cv2.CV_32FC1)
    if not coefficients.any():
        return None
    if not _RADIAL_MODELS.fullmatch(model):
        raise PotvlaError(f"expected plumb_bob, rational_polynomial or equidistant distortion, got {model!r:.40}")
    return cv2.initUndistortRectifyMap(matrix, coefficients, None, matrix, size, cv2.CV_32FC1)
