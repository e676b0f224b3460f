"""Endings of ``pick``."""

from math import inf

from .manipulation import approach_and_close, compute_grasp_pose, sample_free_pose
from .scene import Scene
from .shapes import Shape, sample_item, sample_tall_item
from .transforms import Array, invert_pose, make_pose


def _add_item(scene: Scene, name: str = "item") -> tuple[Shape, Array]:
    item = sample_tall_item(scene.rng) if scene.rng.random() < 0.2 else sample_item(scene.rng)
    return item, compute_grasp_pose(item, scene.add_body(name, item, scene.sample_pose()).end_pose)


def _raise_gripper(scene: Scene) -> None:
    rng = scene.rng
    offset = make_pose(*rng.uniform(-0.06, 0.06, 2), rng.uniform(0.08, 0.15))
    scene.gripper.transfer_to(offset @ scene.gripper.end_pose, rng.uniform(0.8, 1.6), 0)


def build_lifted(scene: Scene, name: str = "item") -> None:
    """The gripper lifts the item by at least 0.08 m and holds it."""
    item, grasp_pose = _add_item(scene, name)
    scene.holding_interval = (approach_and_close(scene, grasp_pose, item.size[1], item.size[1]), inf)
    trajectory = scene.bodies[name].trajectory
    scene.goal_time = scene.gripper.end_time + 0.1
    trajectory.wait_until(scene.gripper.end_time)
    _raise_gripper(scene)
    trajectory.follow(scene.gripper, invert_pose(grasp_pose) @ trajectory.end_pose, scene.gripper.end_time)


def build_wrong_twin(scene: Scene) -> None:
    """The gripper lifts an identical object."""
    build_lifted(scene, "twin")
    twin = scene.bodies.pop("twin")
    scene.add_body("item", twin.shape, sample_free_pose(scene, twin.shape))
    scene.bodies["twin"] = twin


def build_missed(scene: Scene) -> None:
    """The fingers close next to the item, and rise without it."""
    item, grasp_pose = _add_item(scene)
    approach_and_close(scene, grasp_pose @ make_pose(-item.size[0] / 2 - 0.015), item.size[1], 0)
    _raise_gripper(scene)


def build_slipped(scene: Scene) -> None:
    """The fingers close on the item and slide off it. ``holding`` is true until they clear its top."""
    item, grasp_pose = _add_item(scene)
    grasp_time = approach_and_close(scene, grasp_pose, item.size[1], item.size[1])
    scene.gripper.move_to(make_pose(z=item.height + 0.011 - grasp_pose[2, 3]) @ grasp_pose, scene.rng.uniform(0.3, 0.6))
    slip_time = scene.gripper.end_time
    scene.holding_interval = (grasp_time, slip_time)
    scene.finger_openings += [(slip_time, item.size[1]), (slip_time + 0.1, 0)]
    _raise_gripper(scene)


def build_not_lifted(scene: Scene) -> None:
    """The fingers close on the item, which never moves."""
    item, grasp_pose = _add_item(scene)
    scene.holding_interval = (approach_and_close(scene, grasp_pose, item.size[1], item.size[1]), inf)
    scene.gripper.wait_until(1.3)
