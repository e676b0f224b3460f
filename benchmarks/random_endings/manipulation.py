"""Gripper motions that the scene generators share. The fingers close along the item's y axis."""

from math import cos, inf, pi, sin

import numpy as np

from .scene import RejectedSampleError, Scene
from .shapes import Shape
from .trajectory import Trajectory
from .transforms import Array, get_yaw, invert_pose, make_pose, transform_points

FINGER_TRAVEL = 0.014
"""How much wider than the item the open gripper is."""
FINGER_CLEARANCE = 0.018
"""Free space that an open finger needs beside the item."""
FINGER_DURATION = 0.12


def compute_grasp_pose(item: Shape, item_pose: Array) -> Array:
    """Return the pose of a vertical gripper that holds ``item``."""
    grasp_height = max(item.height / 2, item.height - 0.035, 0.012)
    return make_pose(*transform_points(item_pose, np.array([0, 0, grasp_height])), yaw=get_yaw(item_pose))


def compute_lean_pose(item: Shape, tilt: float, edge_height: float) -> Array:
    """Return the pose of ``item`` on the table, tilted towards +x against an edge at x = 0, z = ``edge_height``."""
    return make_pose(-edge_height * np.tan(tilt), pitch=tilt) @ make_pose(-item.size[0] / 2)


def sample_free_pose(scene: Scene, item: Shape, excluded_position: Array | None = None) -> Array:
    """Return a pose on the table, left or right of the origin, that is clear of all bodies."""
    rng = scene.rng
    for distance in np.arange(0.14, 0.36, 0.01):
        angle = rng.choice((0, pi)) + rng.uniform(-0.7, 0.7)
        pose = make_pose(distance * cos(angle), distance * sin(angle), yaw=rng.uniform(-pi, pi))
        clearances = [inf if excluded_position is None else np.hypot(*(pose[:2, 3] - excluded_position[:2])) - 0.05]
        for body in scene.bodies.values():
            corners = body.shape.part_corners
            position = transform_points(invert_pose(body.trajectory.end_pose), pose[:3, 3])
            clearances.append(np.linalg.norm(position - position.clip(corners.min((0, 1)), corners.max((0, 1)))))
        if min(clearances) > item.radius + 0.045:
            return pose
    raise RejectedSampleError


def approach_and_close(scene: Scene, grasp_pose: Array, item_width: float, closed_width: float) -> float:
    """Start the gripper above ``grasp_pose``, descend and close the fingers. Return the time at which they stop."""
    rng = scene.rng
    scene.gripper = Trajectory(grasp_pose @ make_pose(rng.uniform(-0.1, -0.04), 0, rng.uniform(0.1, 0.14)))
    scene.gripper.wait_until(rng.uniform(0.1, 0.25))
    scene.gripper.transfer_to(grasp_pose, rng.uniform(0.4, 0.55), 0)
    close_time = scene.gripper.end_time + FINGER_DURATION
    scene.finger_openings = [(scene.gripper.end_time, item_width + FINGER_TRAVEL), (close_time, closed_width)]
    scene.gripper.wait_until(close_time + rng.uniform(0.03, 0.12))
    return close_time


def carry_item(
    scene: Scene,
    item: Shape,
    end_pose: Array,
    pick_probability: float = 0.4,
    name: str = "item",
    start_pitch: float = 0,
) -> Trajectory:
    """Add ``item``, carry it to ``end_pose`` without releasing it, and return its trajectory.

    With ``pick_probability`` the item starts on the table and the plan gets a ``pick``; otherwise it starts in the
    gripper, rotated by ``start_pitch``. A tilted ``end_pose`` always starts in the gripper.
    """
    rng = scene.rng
    gripper_end_pose = compute_grasp_pose(item, end_pose)
    T_gripper_item = invert_pose(gripper_end_pose) @ end_pose
    table_pose = sample_free_pose(scene, item, end_pose[:3, 3])
    table_pose = make_pose(*table_pose[:3, 3], yaw=get_yaw(end_pose) + rng.uniform(-0.8, 0.8))
    start_pose = compute_grasp_pose(item, table_pose)
    obstacle_heights = [
        transform_points(body.trajectory.end_pose, body.shape.part_corners)[..., 2].max()
        for body in scene.bodies.values()
    ]
    transfer_height = max(obstacle_heights, default=0) + start_pose[2, 3] + rng.uniform(0.035, 0.06)
    if rng.random() < pick_probability and end_pose[2, 2] > 1 - 1e-9:
        scene.add_subtask("pick")
        grasp_time = approach_and_close(scene, start_pose, item.size[1], item.size[1])
    else:
        start_pose[2, 3] = transfer_height
        scene.gripper = Trajectory(start_pose @ make_pose(pitch=start_pitch))
        scene.gripper.wait_until(rng.uniform(0.1, 0.3))
        scene.finger_openings, grasp_time = [(0, item.size[1])], 0
    trajectory = scene.add_body(name, item, (start_pose if grasp_time else scene.gripper.end_pose) @ T_gripper_item)
    scene.gripper.transfer_to(gripper_end_pose, rng.uniform(0.75, 1.1 if grasp_time else 1.6), transfer_height)
    trajectory.wait_until(grasp_time)
    trajectory.follow(scene.gripper, T_gripper_item, scene.gripper.end_time)
    scene.holding_interval = (grasp_time, inf)
    return trajectory


def withdraw_gripper(scene: Scene) -> None:
    """Raise the gripper by at least 0.12 m and move it sideways."""
    rng = scene.rng
    offset = make_pose(rng.choice((-1, 1)) * rng.uniform(0.08, 0.2), rng.uniform(-0.03, 0.1), rng.uniform(0.12, 0.16))
    scene.gripper.transfer_to(offset @ scene.gripper.end_pose, rng.uniform(0.4, 0.6), 0)


def release_item(scene: Scene, trajectory: Trajectory, delay: float = 0.04) -> None:
    """Open the fingers ``delay`` seconds after the gripper has stopped, and withdraw it."""
    release_time, width = scene.gripper.end_time + delay, scene.finger_openings[-1][1]
    scene.finger_openings += [(release_time, width), (release_time + FINGER_DURATION, width + FINGER_TRAVEL)]
    scene.holding_interval = (scene.holding_interval[0], release_time)
    scene.gripper.wait_until(release_time + FINGER_DURATION)
    trajectory.wait_until(release_time)
    scene.goal_time = release_time
    withdraw_gripper(scene)


def place_item(
    scene: Scene, item: Shape, rest_pose: Array, max_drop: float = 0, **carry_options: float | str
) -> Trajectory:
    """Carry ``item`` to ``rest_pose`` and release it; half of the time it falls from up to ``max_drop`` metres."""
    drop_height = max(0, scene.rng.uniform(-max_drop, max_drop))
    trajectory = carry_item(scene, item, make_pose(z=drop_height) @ rest_pose, **carry_options)
    release_item(scene, trajectory)
    trajectory.fall_to(rest_pose)
    scene.goal_time = trajectory.end_time
    return trajectory


def hold_item(scene: Scene, item: Shape, rest_pose: Array, min_hover_height: float) -> None:
    """Carry ``item`` to ``rest_pose`` and keep holding it. Without hand data, it stays ``min_hover_height`` above."""
    is_hovering = scene.hand_data == "absent" or scene.rng.random() < 0.3
    hover_height = min_hover_height + scene.rng.uniform(0, 0.03) if is_hovering else 0
    carry_item(scene, item, make_pose(z=hover_height) @ rest_pose)


def roll_across_surface(scene: Scene, ball: Shape, goal: Shape, goal_pose: Array) -> None:
    """Release ``ball`` on the surface of ``goal``. It rolls at 0.02 m/s or more until the episode ends."""
    duration = scene.rng.uniform(1.3, 1.8)
    length = scene.rng.uniform(0.02 * duration, 2 * (goal.surface_radius - ball.radius - 0.01))
    centre = goal_pose @ make_pose(z=goal.surface_height) @ scene.sample_pose()
    trajectory = place_item(scene, ball, centre @ make_pose(-length / 2))
    trajectory.move_to(centre @ make_pose(length / 2), duration, easing=float)
    scene.fixed_duration = trajectory.end_time


def sample_surface_pose(scene: Scene, goal: Shape, max_offset: float) -> Array:
    """Return a pose on the surface of ``goal``, in its frame, within ``max_offset`` of its axis."""
    offset = make_pose(max_offset * scene.rng.random() ** 0.5, 0, goal.surface_height)
    return scene.sample_pose() @ offset @ scene.sample_pose()


def compute_adjacent_pose(scene: Scene, item: Shape, goal: Shape) -> Array:
    """Return a pose on the table, in the frame of ``goal``, 0.005 to 0.03 m beyond its +x side."""
    return make_pose((goal.size[0] + item.size[0]) / 2 + scene.rng.uniform(0.005, 0.03))
