"""Endings of ``place`` into a container."""

from math import atan2, pi, tan

from .manipulation import (
    FINGER_CLEARANCE,
    carry_item,
    compute_adjacent_pose,
    hold_item,
    place_item,
    release_item,
    roll_across_surface,
    sample_free_pose,
    sample_surface_pose,
)
from .scene import Scene
from .shapes import (
    Shape,
    add_lid,
    make_ball,
    make_box,
    make_open_box,
    make_open_cone,
    sample_container,
    sample_item,
    sample_tall_item,
)
from .trajectory import ease_out
from .transforms import Array, make_pose

MIN_FLOOR_MARGIN = FINGER_CLEARANCE + 0.007


def _add_container(scene: Scene, container: Shape, pose: Array | None = None) -> Array:
    return scene.add_body("goal", container, scene.sample_pose() if pose is None else pose).end_pose


def _sample_pair(scene: Scene, **options: tuple[str, ...]) -> tuple[Shape, Shape]:
    item = sample_item(scene.rng)
    return item, sample_container(scene.rng, item.radius + MIN_FLOOR_MARGIN, **options)


def _sample_floor_pose(scene: Scene, item: Shape, container: Shape) -> Array:
    return sample_surface_pose(scene, container, container.surface_radius - item.radius - FINGER_CLEARANCE)


def build_inside(scene: Scene) -> None:
    """The item rests on the container's floor."""
    item = sample_tall_item(scene.rng) if scene.rng.random() < 0.15 else sample_item(scene.rng)
    container = sample_container(scene.rng, item.radius + MIN_FLOOR_MARGIN)
    place_item(scene, item, _add_container(scene, container) @ _sample_floor_pose(scene, item, container), 0.06)


def build_inside_tilted(scene: Scene) -> None:
    """The item rests in a bin that a block tilts by 6 to 15 degrees."""
    rng = scene.rng
    item, tilt = sample_item(rng, ("block", "card box")), rng.uniform(0.1, 0.26)
    length = 2 * item.radius + rng.uniform(0.07, 0.1)
    container = make_open_box("bin", length, length * rng.uniform(1, 1.3), rng.uniform(0.07, 0.1))
    frame, length = scene.sample_pose(), container.size[0]
    pose = _add_container(scene, container, frame @ make_pose(length / 2, pitch=tilt) @ make_pose(-length / 2))
    block = make_box("block", 0.04, 0.08, 0.85 * length * tan(tilt))
    scene.add_body("prop", block, frame @ make_pose(-0.35 * length - 0.02), is_segmented=False)
    place_item(scene, item, pose @ make_pose(z=container.surface_height))


def _build_twins(scene: Scene, moved_name: str, static_name: str) -> None:
    item, container = _sample_pair(scene)
    pose = _add_container(scene, container)
    scene.add_body(static_name, item, sample_free_pose(scene, item))
    place_item(scene, item, pose @ _sample_floor_pose(scene, item, container), 0.03, name=moved_name)


def build_correct_twin(scene: Scene) -> None:
    """The item goes into the container, and an identical object stays on the table."""
    _build_twins(scene, "item", "twin")


def build_wrong_twin(scene: Scene) -> None:
    """An identical object goes into the container, and the item stays on the table."""
    _build_twins(scene, "twin", "item")


def build_beside(scene: Scene) -> None:
    """The item rests on the table next to the container."""
    item, container = _sample_pair(scene)
    place_item(scene, item, _add_container(scene, container) @ compute_adjacent_pose(scene, item, container), 0.03)


def build_behind(scene: Scene) -> None:
    """The item rests on the table on the side of the container that faces away from the camera."""
    item, container = _sample_pair(scene)
    pose = _add_container(scene, container, make_pose(yaw=pi / 2 + scene.rng.uniform(-0.3, 0.3)))
    place_item(scene, item, pose @ compute_adjacent_pose(scene, item, container), 0.03)


def build_on_rim(scene: Scene) -> None:
    """The item is balanced on a thick wall."""
    rng = scene.rng
    item = sample_item(rng, ("block", "can", "card box"))
    length, wall = rng.uniform(0.13, 0.2), rng.uniform(0.012, 0.02)
    container = make_open_box("crate", length, length * rng.uniform(1, 1.3), rng.uniform(0.045, 0.1), wall)
    rim_pose = make_pose((length + wall) / 2, rng.uniform(-0.5, 0.5) * length, container.height)
    place_item(scene, item, _add_container(scene, container) @ rim_pose @ scene.sample_pose())


def build_across_rim(scene: Scene) -> None:
    """A bar lies across the opening."""
    rng = scene.rng
    container = sample_container(rng, 0.045, ("bin", "pot", "bowl"))
    item = make_box(
        "bar", container.size[0] + rng.uniform(0.02, 0.05), rng.uniform(0.025, 0.045), rng.uniform(0.015, 0.04)
    )
    place_item(scene, item, _add_container(scene, container) @ make_pose(z=container.height))


def build_under_overhang(scene: Scene) -> None:
    """A ball rolls under the flared wall of a bowl, and stops inside the outline of the rim."""
    rng = scene.rng
    ball, height = make_ball(rng.uniform(0.035, 0.048)), rng.uniform(0.075, 0.095)
    floor_radius, flare = rng.uniform(0.035, 0.05), rng.uniform(0.075, 0.095)
    bowl = make_open_cone("bowl", floor_radius, floor_radius + flare, height)
    pose = _add_container(scene, bowl, make_pose(yaw=rng.uniform(-pi - 0.3, 0.3)))
    contact_distance = floor_radius + 0.006 + ball.radius / tan(atan2(height, flare) / 2)
    trajectory = place_item(scene, ball, pose @ compute_adjacent_pose(scene, ball, bowl))
    trajectory.move_to(pose @ make_pose(contact_distance), rng.uniform(0.4, 0.7), ease_out)


def build_beside_handle(scene: Scene) -> None:
    """The item rests on the table between a pan's wall and its handle."""
    item, pan = _sample_pair(scene, names=("pan",))
    x = scene.rng.choice((-1, 1)) * (item.size[0] / 2 + scene.rng.uniform(0.017, 0.03))
    y = pan.radius + item.size[1] / 2 + FINGER_CLEARANCE + scene.rng.uniform(0, 0.02)
    place_item(scene, item, _add_container(scene, pan) @ make_pose(x, y), 0.03)


def build_on_lid(scene: Scene) -> None:
    """The item rests on the lid of a closed container."""
    item, container = _sample_pair(scene, names=("bin", "pot", "pan"))
    container = add_lid(container, scene.rng.uniform(0.004, 0.012))
    place_item(scene, item, _add_container(scene, container) @ _sample_floor_pose(scene, item, container), 0.01)


def build_on_inverted(scene: Scene) -> None:
    """The item rests on the base of an inverted container."""
    item, container = _sample_pair(scene, names=("bin", "pot", "bowl"))
    top_pose = make_pose(z=container.height) @ scene.sample_pose()
    _add_container(scene, container, top_pose @ make_pose(pitch=pi))
    place_item(scene, item, top_pose @ make_pose(scene.rng.uniform(0, 0.02)) @ scene.sample_pose(), 0.01)


def build_tipped(scene: Scene) -> None:
    """The item rests on the table in front of the opening of a container that lies on its side."""
    rng = scene.rng
    item = sample_item(rng)
    radius, depth = rng.uniform(0.045, 0.07), rng.uniform(0.08, 0.13)
    cup, box = make_open_cone("cup", radius, radius, depth), make_open_box("bin", 2 * radius, 2.4 * radius, depth)
    container, frame = cup if rng.random() < 0.5 else box, scene.sample_pose()
    _add_container(scene, container, frame @ make_pose(-depth, 0, container.size[0] / 2, pitch=pi / 2))
    place_item(scene, item, frame @ make_pose(item.size[0] / 2 + rng.uniform(0.005, 0.03)), 0.02)


def build_held(scene: Scene) -> None:
    """The gripper keeps holding the item on or above the container's floor."""
    item, container = _sample_pair(scene)
    hold_item(scene, item, _add_container(scene, container) @ _sample_floor_pose(scene, item, container), 0.04)


def build_rolling(scene: Scene) -> None:
    """A ball rolls across the container's floor and has not stopped."""
    ball = sample_item(scene.rng, ("ball",))
    container = sample_container(scene.rng, ball.radius + 0.06, ("tray", "pan", "bin"))
    roll_across_surface(scene, ball, container, _add_container(scene, container))


def build_bounced_out(scene: Scene) -> None:
    """A ball falls into the container, bounces over the rim and stops on the table."""
    rng = scene.rng
    ball = sample_item(rng, ("ball",))
    container = sample_container(rng, ball.radius + MIN_FLOOR_MARGIN, ("tray", "pan"))
    pose = _add_container(scene, container, make_pose(yaw=rng.choice((0, pi)) + rng.uniform(-0.8, 0.8)))
    apex_height = container.height + rng.uniform(0.05, 0.07)
    trajectory = carry_item(scene, ball, pose @ make_pose(z=1.5 * apex_height))
    release_item(scene, trajectory)
    trajectory.fall_to(pose @ make_pose(z=container.surface_height))
    distance = 1.3 * (container.size[0] / 2 + ball.radius)
    trajectory.bounce_to(pose @ make_pose(distance), apex_height)
    trajectory.bounce_to(pose @ make_pose(distance + 0.03), 0.015)
    trajectory.move_to(pose @ make_pose(distance + 0.06), 0.3, ease_out)
