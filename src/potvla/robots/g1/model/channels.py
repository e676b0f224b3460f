"""Maps joint and base channel names, as data sets and policy servers use them, to indices."""

import re
from collections.abc import Sequence

import numpy as np

from potvla.action import JOINTS, Command
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.robots.g1.model.constants import ARMS, FINGERS, WAIST

CHANNELS = (*JOINTS, "base_forward", "base_left", "base_turn", "base_height")
"""The entries of a flattened ``Command``."""
VELOCITY, HEIGHT = slice(len(JOINTS), -1), -1
GROUPS = {
    "waist": CHANNELS[WAIST],
    **{f"{side}_arm": CHANNELS[where] for side, where in ARMS.items()},
    **{f"{side}_hand": CHANNELS[where] for side, where in FINGERS.items()},
    "navigate_command": CHANNELS[VELOCITY],
    "base_height_command": ("base_height",),
}
"""Channel groups, under GR00T's names for a G1."""
JOINT_GROUPS = {name: members for name, members in GROUPS.items() if members[0] in JOINTS}
_INDEX = {name.replace("_", ""): index for index, name in enumerate(CHANNELS)}


def find_channel_index(name: str) -> int | None:
    """Return a channel's index, or None. ``kLeftElbow``, ``left_elbow_joint`` and ``left_elbow.pos`` are equivalent."""
    return _INDEX.get(re.sub(r"^k|(joint)?(pos|q)?$", "", re.sub(r"[^a-z0-9]", "", name.lower())))


def get_channel_indices(names: Sequence[str], error_prefix: str) -> list[int]:
    found = [find_channel_index(name) for name in names]
    if None in found:
        raise PotvlaError(f"{error_prefix}: {names[found.index(None)]!r} is no joint of a G1 with Dex3 hands")
    return [index for index in found if index is not None]


def command_to_vector(command: Command) -> Array:
    return np.concatenate([command.joints, command.base_velocity, [command.base_height]])


def vector_to_command(values: Array) -> Command:
    return Command(values[: len(JOINTS)], values[VELOCITY], float(values[HEIGHT]))


def order_finger_joints(side: str, fingers: str) -> tuple[str, ...]:
    """Return one hand's joint names for a finger order such as ``thumb,index,middle``."""
    order = [finger.strip().lower() for finger in fingers.split(",")]
    if sorted(order) != ["index", "middle", "thumb"]:
        raise PotvlaError(f"the {side} hand's order: expected thumb, middle and index, once each; got {fingers!r}")
    return tuple(name for finger in order for name in GROUPS[f"{side}_hand"] if finger in name)
