"""What depth shows of an object's contacts, for when no hand data says whether it is held."""

import math
from collections.abc import Iterable
from enum import Enum, auto

import cv2
import numpy as np

from potvla.config import MonitorConfig
from potvla.geometry import Array, Box
from potvla.memory import box_relations
from potvla.memory.motion import Motion
from potvla.memory.snapshot import ObjectState, Snapshot
from potvla.observation import Detection
from potvla.perception.depth_frame import DepthFrame
from potvla.perception.mask_roi import get_kernel
from potvla.perception.visibility import project_box
from potvla.plan.vocabulary import KINDS
from potvla.predicates import surfaces

_DIRECTIONS = np.array([(math.cos(angle), math.sin(angle), 0.0) for angle in np.arange(12) * math.pi / 6])
_RING_MARGIN_M = 0.012
_MAX_CONTACT_DISTANCE_M = 0.05
_MIN_RING_COUNT = 4
"""Of the 12 directions around an object, how many must show a surface level with its bottom. A wall gives fewer."""
_FINGER_REACH_M, _FINGER_HEIGHT_M = 0.016, 0.035
"""How far beside an object, and how far above it, a finger that holds it is looked for."""
_GRIPPER_LENGTH_M = 0.14
_MIN_FINGER_AREA_M2 = 5e-5
_MAX_WINDOW_PX = 96


class Holder(Enum):
    """What is to hold an item once it is released."""

    SURFACE = auto()
    MECHANISM = auto()
    """It is a part, such as a drawer's handle."""
    PARTNER = auto()


def find_release_doubt(item: ObjectState, snapshot: Snapshot, config: MonitorConfig, holder: Holder) -> str | None:
    """Say why depth does not show the item released, or return None if it does."""
    is_on_surface = holder is Holder.SURFACE and is_resting(item, snapshot, config)
    if holder is Holder.SURFACE and not (is_on_surface or _is_in_container(item, snapshot, config)):
        return f"{item.name} is not seen to rest on anything"
    # A gripper may hide its own fingers. So all above the item must be clear if it was held when hand data stopped,
    # or if no contact is seen below it.
    has_contact = holder is Holder.MECHANISM or (
        is_on_surface
        and item.geometry
        and item.geometry.is_bottom_observed
        and not surfaces.estimate_underside_depth(item)
    )
    needs_clearance = bool(item.held_by) or not has_contact
    if is_pinched(find_fingers(item, snapshot)) or (
        needs_clearance and len(find_fingers(item, snapshot, _GRIPPER_LENGTH_M))
    ):
        return f"something that may be a gripper is at {item.name}"
    return None


def is_resting(
    item: ObjectState, snapshot: Snapshot, config: MonitorConfig, ignored: ObjectState | None = None
) -> bool:
    """Whether a surface other than ``ignored`` is seen right under the item, or level around its bottom."""
    if item.box is None or item.geometry is None or is_suspended(item, snapshot, config):
        return False
    max_gap = config.max_rest_gap_m + item.tracking_sigma
    for other in snapshot.objects.values():
        if other is not item and other is not ignored and other.located and not other.is_region:
            is_near = box_relations.compute_box_distance(item.box, other.located) < _MAX_CONTACT_DISTANCE_M
            is_over = is_near and surfaces.compute_support_distance(item, other) < KINDS["supported"].value
            is_over = is_over or (is_near and surfaces.compute_containment_distance(item, other) < 0)
            if is_over and surfaces.compute_gap_below(item, other) < max_gap + other.tracking_sigma:
                return True
    ring = _get_outline(item.box, _RING_MARGIN_M)
    for frame in snapshot.frames:
        hits = _cast_rays(frame, ring)
        is_level = np.abs(hits[:, 2] - item.box.bottom) < max_gap
        if ignored and ignored.box:
            is_level &= ~ignored.box.contains_points(hits, 0.01)
        if np.count_nonzero(is_level) >= _MIN_RING_COUNT:
            return True
    return False


def _is_in_container(item: ObjectState, snapshot: Snapshot, config: MonitorConfig) -> bool:
    """Whether the item is deep in a container, whose floor may be hidden, with no free space seen under it."""
    containers = [
        other for other in snapshot.objects.values() if other is not item and other.geometry and other.located
    ]
    is_inside = any(surfaces.compute_containment_distance(item, other) < 0 for other in containers)
    return is_inside and not is_suspended(item, snapshot, config)


def is_aloft(item: ObjectState, snapshot: Snapshot, config: MonitorConfig) -> bool:
    """Whether the item is seen to be carried: it rests on nothing, and moves, hangs free or has a gripper at it."""
    if is_resting(item, snapshot, config):
        return False
    is_free = item.motion is Motion.MOVING or is_suspended(item, snapshot, config)
    return is_free or len(find_fingers(item, snapshot, _GRIPPER_LENGTH_M)) > 0


def is_suspended(item: ObjectState, snapshot: Snapshot, config: MonitorConfig) -> bool:
    """Whether depth shows free space under the middle of the item."""
    if item.box is None:
        return False
    inner = _get_outline(item.box, 0.0) * 0.3 + 0.7 * np.array([*item.box.xyz[:2], item.box.bottom])
    drops = config.max_rest_gap_m * np.array([1.2, 2.0, 3.0, 4.5])
    probes = (inner[::2] - drops[:, None, None] * (0, 0, 1)).reshape(-1, 3)
    for frame in snapshot.frames:
        expected, measured = frame.probe_points(probes)
        is_free = (measured > expected + 0.004 + 3 * frame.get_depth_sigma(float(expected[0]))).reshape(len(drops), -1)
        if is_free.all(axis=1).any():
            return True
    return False


def find_fingers(item: ObjectState, snapshot: Snapshot, headroom: float = _FINGER_HEIGHT_M) -> Array:
    """Return the (N, 2) horizontal offsets from the item of points at its upper half that belong to no known object."""
    assert item.box is not None
    box, others = item.box, [each.located for each in snapshot.objects.values() if each.geometry and each is not item]
    height = box.sides[2] / 2 + headroom
    sides = (box.sides[0] + 2 * _FINGER_REACH_M, box.sides[1] + 2 * _FINGER_REACH_M, height)
    region = Box((*box.xyz[:2], box.xyz[2] + height / 2 + 0.003), sides, box.yaw)
    found = [np.zeros((0, 3))]
    for frame in snapshot.frames:
        points, point_area = sample_points(frame, region, frame.observation.detections or ())
        points = points[~_is_on_shell(points, others)]
        if frame.observation.detections is None:
            points = points[~box.contains_points(points, 0.005)]
        if len(points) * point_area >= _MIN_FINGER_AREA_M2 and len(points) >= 4:
            found.append(points)
    return np.concatenate(found)[:, :2] - box.xyz[:2]


def is_pinched(fingers: Array) -> bool:
    """Whether the offsets from ``find_fingers`` lie on opposite sides of the item."""
    sectors = np.rint(np.arctan2(*fingers.T) * (4 / math.pi)).astype(int) % 8
    is_occupied = np.bincount(sectors, minlength=8) >= 2
    return bool((is_occupied[:4] & is_occupied[4:]).any())


def _get_outline(box: Box, margin: float) -> Array:
    """Return 12 points around the box's bottom face, ``margin`` outside it."""
    half = box.extent / 2 + margin
    on_square = _DIRECTIONS / np.abs(_DIRECTIONS).max(axis=1, keepdims=True)
    return (on_square * half) @ box.rotation.T + (*box.xyz[:2], box.bottom)


def _cast_rays(frame: DepthFrame, points: Array) -> Array:
    """Return where the camera's ray through each point meets the scene; NaN where it has no depth."""
    expected, measured = frame.probe_points(points)
    scale = np.where(measured > 0, measured, np.nan) / np.maximum(expected, 1e-6)
    return frame.camera_position + (points - frame.camera_position) * scale[:, None]


def sample_points(frame: DepthFrame, region: Box, excluded: Iterable[Detection] = ()) -> tuple[Array, float]:
    """Return the points in a region, without flying pixels and the ``excluded`` masks, and the area of each in m^2."""
    left, top, right, bottom = project_box(frame, region)
    stride = 1 + max(right - left, bottom - top) // _MAX_WINDOW_PX
    window = slice(top, bottom, stride), slice(left, right, stride)
    depth = frame.get_depth(*window)
    if min(depth.shape) < 3:
        return np.zeros((0, 3)), 0.0
    distance = math.dist(region.xyz, frame.camera_position)
    spacing = stride * distance / frame.camera.fx
    # A flying pixel has no two neighbours in line whose depth is near its own.
    tolerance, inner = 2 * spacing + 2 * frame.get_depth_sigma(distance), depth[1:-1, 1:-1]
    is_valid = np.zeros(depth.shape, bool)
    for first, second in ((depth[:-2, 1:-1], depth[2:, 1:-1]), (depth[1:-1, :-2], depth[1:-1, 2:])):
        is_valid[1:-1, 1:-1] |= (np.abs(first - inner) < tolerance) & (np.abs(second - inner) < tolerance)
    for detection in excluded:
        is_valid &= cv2.dilate((detection.mask[window] != 0).view(np.uint8), get_kernel(1)) == 0
    rows, columns = (is_valid & (depth > 0)).nonzero()
    points = frame.unproject_pixels(columns * stride + left, rows * stride + top, depth[rows, columns])
    return points[region.contains_points(points)], spacing**2


def _is_on_shell(points: Array, boxes: Iterable[Box | None]) -> Array:
    """Select the points within any of the boxes that are near its sides or bottom, where a container's walls are."""
    is_on_shell = np.zeros(len(points), bool)
    for box in filter(None, boxes):
        is_on_shell |= box.contains_points(points, 0.008) & ~box.contains_points(points, (-0.015, -0.015, math.inf))
    return is_on_shell
