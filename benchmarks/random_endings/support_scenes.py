"""Endings of ``place`` on a support, of ``stack``, and of standing an item upright."""

from math import acos, atan2, cos, pi, radians

from .manipulation import (
    FINGER_CLEARANCE,
    compute_adjacent_pose,
    compute_lean_pose,
    hold_item,
    place_item,
    roll_across_surface,
    sample_surface_pose,
)
from .scene import Scene
from .shapes import Shape, make_box, make_cylinder, sample_item, sample_support, sample_tall_item
from .transforms import Array, make_pose


def _add_support(scene: Scene, support: Shape) -> Array:
    return scene.add_body("goal", support, scene.sample_pose()).end_pose


def _sample_placement(scene: Scene) -> tuple[Shape, Array]:
    item = sample_tall_item(scene.rng) if scene.rng.random() < 0.15 else sample_item(scene.rng)
    support = sample_support(scene.rng, item.radius + FINGER_CLEARANCE + 0.005)
    max_offset = support.surface_radius - item.radius - FINGER_CLEARANCE
    return item, _add_support(scene, support) @ sample_surface_pose(scene, support, max_offset)


def build_on_support(scene: Scene) -> None:
    """The whole footprint of the item rests on a book, stand, plate or rimmed tray."""
    place_item(scene, *_sample_placement(scene), 0.015)


def build_held_on_support(scene: Scene) -> None:
    """The gripper keeps holding the item on or above the support."""
    hold_item(scene, *_sample_placement(scene), 0.045)


def build_beside_support(scene: Scene) -> None:
    """The item rests on the table next to the support."""
    item = sample_item(scene.rng)
    support = sample_support(scene.rng, item.radius + 0.02)
    place_item(scene, item, _add_support(scene, support) @ compute_adjacent_pose(scene, item, support), 0.015)


def build_overhanging(scene: Scene) -> None:
    """One end of a bar is on the support. Its centre is at least 0.035 m outside, on another block."""
    rng = scene.rng
    support = sample_support(rng, 0.05, ("book", "stand"))
    item = make_box("bar", rng.uniform(0.12, 0.16), rng.uniform(0.03, 0.05), rng.uniform(0.02, 0.04))
    centre = _add_support(scene, support) @ make_pose((support.size[0] + item.size[0]) / 2 - rng.uniform(0.012, 0.025))
    scene.add_body("prop", make_box("block", 0.05, 0.07, support.height), centre @ make_pose(0.015), is_segmented=False)
    place_item(scene, item, centre @ make_pose(z=support.height))


def build_leaning_on_support(scene: Scene) -> None:
    """The item has one end on the table and leans on the support's edge."""
    rng = scene.rng
    item = make_box("bar", rng.uniform(0.02, 0.035), rng.uniform(0.03, 0.05), rng.uniform(0.11, 0.15))
    support = make_box("book", rng.uniform(0.1, 0.16), rng.uniform(0.1, 0.2), rng.uniform(0.04, 0.06))
    lean_pose = compute_lean_pose(item, acos(support.height / (0.7 * item.height)), support.height)
    place_item(scene, item, _add_support(scene, support) @ make_pose(-support.size[0] / 2) @ lean_pose)


def build_rolling_on_support(scene: Scene) -> None:
    """A ball rolls across the support and has not stopped."""
    ball = sample_item(scene.rng, ("ball",))
    support = sample_support(scene.rng, ball.radius + 0.06)
    roll_across_surface(scene, ball, support, _add_support(scene, support))


def _sample_stack(scene: Scene, min_width: float = 0.05) -> tuple[Shape, Shape, Array]:
    rng = scene.rng
    width, height = min_width + rng.uniform(0, 0.04), rng.uniform(0.03, 0.08)
    box, cylinder = make_box("box", width, width * rng.uniform(1, 1.2), height), make_cylinder("tin", width / 2, height)
    base = box if rng.random() < 0.6 else cylinder
    return sample_item(rng, ("block", "can", "card box")), base, _add_support(scene, base)


def build_stacked(scene: Scene) -> None:
    """The item rests on the base, within 0.01 m of its axis."""
    item, base, pose = _sample_stack(scene)
    place_item(scene, item, pose @ sample_surface_pose(scene, base, 0.01), 0.005)


def build_stack_misaligned(scene: Scene) -> None:
    """The item rests on a wide base, 0.045 to 0.055 m from its axis."""
    item, base, pose = _sample_stack(scene, min_width=0.13)
    offset = make_pose(scene.rng.uniform(0.045, 0.055), 0, base.height)
    place_item(scene, item, pose @ scene.sample_pose() @ offset @ scene.sample_pose(), 0.005)


def build_stack_behind(scene: Scene) -> None:
    """The item rests on the table behind the base."""
    item, base, _ = _sample_stack(scene)
    pose = scene.add_body("goal", base, make_pose(yaw=pi / 2 + scene.rng.uniform(-0.5, 0.5))).end_pose
    place_item(scene, item, pose @ compute_adjacent_pose(scene, item, base), 0.01)


def build_stack_held(scene: Scene) -> None:
    """The gripper keeps holding the item on or above the base."""
    item, base, pose = _sample_stack(scene)
    hold_item(scene, item, pose @ sample_surface_pose(scene, base, 0.01), 0.045)


def build_upright(scene: Scene) -> None:
    """A tall item starts tilted in the gripper, and ends standing on the table."""
    start_pitch = scene.rng.uniform(0.5, 1.4)
    place_item(scene, sample_tall_item(scene.rng), scene.sample_pose(), pick_probability=0, start_pitch=start_pitch)


def build_leaning(scene: Scene) -> None:
    """A tall item leans on a block, 25 to 50 degrees from the vertical."""
    item, frame = sample_tall_item(scene.rng), scene.sample_pose()
    tilt = scene.rng.uniform(max(radians(25), atan2(item.size[0], item.height) + 0.05), radians(50))
    block = make_box("block", 0.07, 0.1, 0.5 * item.height * cos(tilt))
    scene.add_body("prop", block, frame @ make_pose(0.035), is_segmented=False)
    place_item(scene, item, frame @ compute_lean_pose(item, tilt, block.height))


def build_toppled(scene: Scene) -> None:
    """A tall item is released past its tipping angle and falls onto its side."""
    item, frame = sample_tall_item(scene.rng), scene.sample_pose()
    release_tilt = atan2(item.size[0], item.height) + 0.1

    def compute_pose(fraction: float) -> Array:
        return frame @ compute_lean_pose(item, release_tilt + (pi / 2 - release_tilt) * fraction**2, 0)

    place_item(scene, item, compute_pose(0)).append_segment(0.3, compute_pose)
