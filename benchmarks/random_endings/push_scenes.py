"""Endings of ``push``. The default goal is a distance of at most 0.15 m between centres."""

from collections.abc import Callable
from math import pi, sqrt

from .manipulation import withdraw_gripper
from .scene import RejectedSampleError, Scene
from .shapes import FINGER_WIDTH, make_box, make_cylinder, sample_item
from .trajectory import Trajectory, ease_minimum_jerk
from .transforms import Array, invert_pose, make_pose

MAX_SUCCESS_DISTANCE = 0.12
MIN_FAILURE_DISTANCE = 0.185


def _add_bodies(scene: Scene, item_names: tuple[str, ...] = ("block", "can", "card box")) -> tuple[Array, float]:
    """Return the frame of a straight path along x that passes the goal at x = 0, and its distance from the goal."""
    rng = scene.rng
    item, width, height = sample_item(rng, item_names), rng.uniform(0.04, 0.06), rng.uniform(0.03, 0.06)
    goal = make_box("box", width, width, height) if rng.random() < 0.5 else make_cylinder("tin", width / 2, height)
    scene.add_body("goal", goal, scene.sample_pose())
    offset = goal.radius + item.size[1] / 2 + rng.uniform(0.01, 0.035)
    if offset > 0.105:
        raise RejectedSampleError
    frame = make_pose(yaw=rng.choice((0, pi)) + rng.uniform(-0.8, 0.8)) @ make_pose(y=rng.choice((-1, 1)) * offset)
    scene.add_body("item", item, frame @ make_pose(-rng.uniform(0.23, 0.27)))
    return frame, offset


def _push_item(
    scene: Scene, pose: Array, duration: float, easing: Callable[[float], float] = ease_minimum_jerk
) -> Trajectory:
    body = scene.bodies["item"]
    T_item_gripper = make_pose(-(body.shape.size[0] + FINGER_WIDTH) / 2, 0, 0.016)
    contact_pose = body.trajectory.end_pose @ T_item_gripper
    scene.finger_openings = [(0, 0)]
    scene.gripper = Trajectory(contact_pose @ make_pose(-0.03, 0, 0.06))
    scene.gripper.move_to(contact_pose, scene.rng.uniform(0.3, 0.45))
    body.trajectory.wait_until(scene.gripper.end_time)
    body.trajectory.move_to(pose, duration, easing)
    scene.gripper.follow(body.trajectory, T_item_gripper, body.trajectory.end_time)
    return body.trajectory


def _push_and_withdraw(scene: Scene, pose: Array) -> None:
    trajectory = _push_item(scene, pose, scene.rng.uniform(0.7, 1.5))
    # The minimum-jerk speed can be below 0.02 m/s for the last 0.15 s.
    scene.goal_time = trajectory.end_time - 0.15
    scene.gripper.move_to(scene.gripper.end_pose @ make_pose(-0.015), 0.1)
    withdraw_gripper(scene)


def build_arrived(scene: Scene) -> None:
    """The item stops within 0.12 m of the goal."""
    frame, offset = _add_bodies(scene)
    _push_and_withdraw(scene, frame @ make_pose(scene.rng.uniform(-1, 0.3) * sqrt(MAX_SUCCESS_DISTANCE**2 - offset**2)))


def build_short(scene: Scene) -> None:
    """The item stops at least 0.185 m from the goal."""
    frame, offset = _add_bodies(scene)
    _push_and_withdraw(
        scene, frame @ make_pose(-sqrt(MIN_FAILURE_DISTANCE**2 - offset**2) - scene.rng.uniform(0, 0.02))
    )


def build_overshot(scene: Scene) -> None:
    """The item passes the goal and stops at least 0.185 m from it."""
    frame, offset = _add_bodies(scene)
    _push_and_withdraw(scene, frame @ make_pose(sqrt(MIN_FAILURE_DISTANCE**2 - offset**2) + scene.rng.uniform(0, 0.02)))


def _move_through_goal(scene: Scene, item_names: tuple[str, ...]) -> Trajectory:
    """Push the item into the goal region, from where it continues at a constant 0.02 to 0.2 m/s."""
    frame, _ = _add_bodies(scene, item_names)
    speed, push_duration, entry_x = 0.02 * 10 ** scene.rng.random(), scene.rng.uniform(0.6, 0.9), -0.08
    entry_pose = frame @ make_pose(entry_x)
    start_pose = scene.bodies["item"].trajectory.end_pose
    end_slope = speed * push_duration / sqrt(((entry_pose - start_pose) ** 2).sum())
    trajectory = _push_item(scene, entry_pose, push_duration, lambda s: s * s * (3 - 2 * s + end_slope * (s - 1)))
    duration = scene.rng.uniform(1.5, 2)
    trajectory.move_to(frame @ make_pose(entry_x + speed * duration), duration, easing=float)
    scene.fixed_duration = trajectory.end_time
    return trajectory


def build_rolling(scene: Scene) -> None:
    """A ball rolls through the goal region after the gripper has withdrawn."""
    _move_through_goal(scene, ("ball",))
    withdraw_gripper(scene)


def build_sliding(scene: Scene) -> None:
    """The gripper keeps pushing the item through the goal region."""
    trajectory = _move_through_goal(scene, ("block", "can", "card box"))
    T_item_gripper = invert_pose(trajectory.get_pose(scene.gripper.end_time)) @ scene.gripper.end_pose
    scene.gripper.follow(trajectory, T_item_gripper, trajectory.end_time)
