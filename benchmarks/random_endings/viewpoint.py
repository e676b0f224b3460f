"""Samples a camera from which the ending can be judged, and a position for an unrelated object."""

from math import degrees, radians

import numpy as np
from numpy.random import Generator

from .renderer import Renderer, View
from .scene import RejectedSampleError, Scene
from .shapes import make_cylinder
from .transforms import Array, make_camera_pose, make_pose, transform_points

IMAGE_SIZES = ((240, 180), (240, 180), (280, 210), (320, 240))
MIN_VISIBLE_FRACTION = 0.3
MIN_VISIBLE_PIXELS = 40
MIN_GRIPPER_DISTANCE = 0.3


def get_corners(scene: Scene, name: str, time: float) -> Array:
    """Return the corners (N, 3) of the parts of body ``name`` in the scene frame."""
    body = scene.bodies[name]
    return transform_points(body.trajectory.get_pose(time), body.shape.part_corners.reshape(-1, 3))


def measure_visibility(scene: Scene, renderer: Renderer, time: float, names: list[str]) -> list[float]:
    """Return the unoccluded fraction of each body, or 0 if it has fewer than ``MIN_VISIBLE_PIXELS`` pixels."""
    labels = renderer.render_image(scene.get_posed_shapes(time)).labels
    counts = {name: np.count_nonzero(labels == list(scene.bodies).index(name) + 1) for name in names}
    return [
        count / renderer.count_silhouette_pixels(name) if count >= MIN_VISIBLE_PIXELS else 0
        for name, count in counts.items()
    ]


def sample_view(scene: Scene, duration: float, is_success: bool) -> tuple[View, dict[str, float]]:
    """Return a view and its parameters.

    The plan's objects are inside the image in the first frame, and at least ``MIN_VISIBLE_FRACTION`` unoccluded. In a
    successful ending, the same holds in the last frame.
    """
    rng = scene.rng
    names = [name for name, body in scene.bodies.items() if body.is_segmented]
    times = (0, duration) if is_success else (0, min(duration, scene.gripper.end_time, scene.goal_time))
    corners = np.vstack([get_corners(scene, name, time) for name in names for time in times])
    gripper_positions = np.array([scene.gripper.get_pose(time)[:3, 3] for time in np.linspace(0, duration, 12)])
    for _ in range(12):
        width, height = IMAGE_SIZES[rng.integers(len(IMAGE_SIZES))]
        distance, elevation = rng.uniform(0.5, 1.1), radians(min(rng.uniform(25, 95), 90))
        target = (corners.min(axis=0) + corners.max(axis=0)) / 2 + rng.uniform(-0.04, 0.04, 3)
        pose = make_camera_pose(target, distance, elevation, rng.uniform(-0.15, 0.15))
        view = View(width, height, width * rng.uniform(0.72, 1), pose)
        pixels = view.project_points(corners)
        if (pixels < 0).any() or (pixels > (width, height)).any():
            continue
        if np.linalg.norm(gripper_positions - pose[:3, 3], axis=1).min() < MIN_GRIPPER_DISTANCE:
            continue
        renderer = Renderer(view)
        if min(measure_visibility(scene, renderer, 0, names)) < MIN_VISIBLE_FRACTION:
            continue
        visibility = dict(zip(names, measure_visibility(scene, renderer, duration, names), strict=True))
        if not is_success or min(visibility.values()) >= MIN_VISIBLE_FRACTION:
            return view, {"distance": distance, "elevation": degrees(elevation), "item_visible": visibility["item"]}
    raise RejectedSampleError


def add_extra_object(scene: Scene, view: View, duration: float, rng: Generator) -> None:
    """Add a static object that touches nothing and occludes no body, inside the image if there is room."""
    shape = make_cylinder("candle", rng.uniform(0.02, 0.03), rng.uniform(0.03, 0.06))
    part_corners = np.vstack(
        [
            transform_points(pose, body_shape.part_corners)
            for time in np.linspace(0, duration, 40)
            for body_shape, pose in scene.get_posed_shapes(time).values()
        ]
    )
    pixels = view.project_points(part_corners)
    lower, upper = pixels.min(axis=1) - 6, pixels.max(axis=1) + 6
    candidates = []
    for position in rng.uniform(-0.5, 0.5, (200, 2)):
        extra_pixels = view.project_points(shape.part_corners[0] + (*position, 0))
        if not ((extra_pixels.max(axis=0) > lower) & (extra_pixels.min(axis=0) < upper)).all(axis=1).any():
            image_offset = np.abs(extra_pixels / (view.width, view.height) - 0.5).max()
            candidates.append((image_offset, *position))
    scene.add_body("extra", shape, make_pose(*min(candidates)[1:]))
