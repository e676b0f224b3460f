"""Serializes a camera image for the report, with masks and boxes as vector overlays."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

import cv2
import numpy as np

from potvla.geometry import Array, invert_pose, transform_points
from potvla.observation import Observation
from potvla.plan.schema import normalize_query
from potvla.recording.images import encode_color
from potvla.report.annotations import get_state_label, iter_labelled_masks
from potvla.supervisor.verdict import Verdict

_MAX_IMAGE_SIDE, _QUALITY = 480, 70
_MIN_CORNER_DEPTH_M = 0.02
_MAX_OUTLINE_COUNT = 12
"""Per mask; smaller outlines are dropped."""


def serialize_camera_image(
    observation: Observation,
    verdict: Verdict,
    external_image: Array | None,
    get_index: Callable[[str], int],
    queries: Mapping[str, str],
) -> dict[str, Any]:
    """Return the image and its overlays in pixels. ``get_index`` maps an object's name to its index in the page.

    A mask that no object took is shown as rejected if an object of its query, by ``queries``, reports a rejection.
    """
    camera, T_cam_base = observation.camera, invert_pose(observation.T_base_cam)
    boxes = []
    for name, state in verdict.objects.items():
        if (
            state.box
            and (corners := transform_points(T_cam_base, state.box.get_corners()))[:, 2].min() > _MIN_CORNER_DEPTH_M
        ):
            boxes.append(
                [get_index(name), get_state_label(state), np.rint(camera.project(corners)).astype(int).tolist()]
            )
    rejections = {name: state.rejection for name, state in verdict.objects.items() if state.rejection}
    reasons = {normalize_query(queries[name]): reason for name, reason in rejections.items() if name in queries}
    masks = [
        [
            None if name is None else get_index(name),
            detection.query,
            extract_outlines(detection.mask),
            reasons.get(normalize_query(detection.query)) if name is None else None,
        ]
        for detection, name in iter_labelled_masks(observation, verdict)
    ]
    return {
        "size": [camera.width, camera.height],
        "head": encode_data_url(observation.color),
        "outside": None if external_image is None else encode_data_url(external_image),
        "boxes": boxes,
        "masks": None if observation.detections is None else masks,
        "rejections": [[get_index(name), reason] for name, reason in rejections.items()] if masks else [],
    }


def extract_outlines(mask: Array) -> list[list[int]]:
    """Return the contours of a mask's components and holes, each as x, y, x, y, ..."""
    pixels = np.ascontiguousarray(mask if mask.dtype == bool else mask != 0).view(np.uint8)
    left, top, width, height = cv2.boundingRect(pixels)
    if not width:
        return []
    patch = pixels[top : top + height, left : left + width]
    contours, _ = cv2.findContours(patch, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top))
    largest = sorted(contours, key=cv2.contourArea, reverse=True)[:_MAX_OUTLINE_COUNT]
    return [cv2.approxPolyDP(contour, max(mask.shape) / _MAX_IMAGE_SIDE, True).ravel().tolist() for contour in largest]


def encode_data_url(image: Array, max_side: int = _MAX_IMAGE_SIDE, quality: int = _QUALITY) -> str:
    # Halving by area and then interpolating is several times faster than one uneven step by area.
    while max(image.shape[:2]) >= 2 * max_side and min(image.shape[:2]) > 1:
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if (fraction := max_side / max(image.shape[:2])) < 1:
        image = cv2.resize(image, [max(1, round(side * fraction)) for side in image.shape[1::-1]])
    return "data:image/jpeg;base64," + base64.b64encode(encode_color(image, quality)).decode()
