"""Endings of ``handover`` above the table."""

from math import pi

from .manipulation import carry_item, release_item
from .scene import RejectedSampleError, Scene
from .shapes import make_partner_hand, sample_tall_item
from .trajectory import Trajectory
from .transforms import make_pose


def _offer_item(scene: Scene, finger_gap: float = 0, hand_distance: float = 0) -> Trajectory:
    """Carry the item to the handover pose, while the partner reaches to ``hand_distance`` from its grasp pose."""
    rng = scene.rng
    item = sample_tall_item(rng, max_height=0.13)
    # An item that falls to the table ends at least 0.035 m below the hand.
    pose = make_pose(z=0.75 * item.height + rng.uniform(0.06, 0.09), yaw=rng.uniform(-0.3, pi + 0.3))
    trajectory = carry_item(scene, item, pose, pick_probability=0.3)
    if trajectory.get_pose(0)[:2, 3] @ pose[:2, 0] > 0:
        raise RejectedSampleError("the item starts on the partner's side, so its path would cross the hand")
    hand_pose = pose @ make_pose(hand_distance, 0, 0.25 * item.height)
    hand = scene.add_body("goal", make_partner_hand(item.size[1] + finger_gap), hand_pose @ make_pose(0.09))
    hand.wait_until(trajectory.end_time - 0.25)
    hand.move_to(hand_pose, 0.4)
    return trajectory


def build_received(scene: Scene) -> None:
    """The partner's fingers hold the item, and the gripper withdraws."""
    release_item(scene, _offer_item(scene), delay=0.18)


def build_dropped(scene: Scene) -> None:
    """The item falls between the partner's open fingers and stands on the table under the hand."""
    trajectory = _offer_item(scene, finger_gap=0.03)
    release_item(scene, trajectory, delay=0.18)
    trajectory.fall_to(make_pose(z=-trajectory.end_pose[2, 3]) @ trajectory.end_pose)


def build_held(scene: Scene) -> None:
    """The gripper keeps holding the item. Without hand data, the partner's hand stays at least 0.04 m from it."""
    is_out_of_reach = scene.hand_data == "absent" or scene.rng.random() < 0.4
    _offer_item(scene, hand_distance=scene.rng.uniform(0.09, 0.12) if is_out_of_reach else 0)
