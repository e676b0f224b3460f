"""Maps a remote policy's keys and channel names to a robot's joints and cameras."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from potvla.action import JOINTS, ActionChunk, Command
from potvla.embodiment import Embodiment
from potvla.errors import PotvlaError
from potvla.files import describe_unknown
from potvla.geometry import Array
from potvla.observation import SIDES, Side
from potvla.robots.g1.model import channels
from potvla.runtime.protocols import PolicyRequest

Cameras = Mapping[str, Callable[[], Array]]
"""For each camera beside the monitor's, a function that returns its latest (H, W, 3) RGB image."""
WRIST_KEYS: dict[str, Side] = {f"{side}_wrist_eef_9d": side for side in SIDES}
_BASE_CHANNELS = channels.CHANNELS[len(JOINTS) :]
_STANDING_LEG = np.array([-0.3, 0.0, 0.0, 0.6, -0.3, 0.0])
"""The leg state is a constant, because the robot's own controller runs the legs."""
_GRASP_POINT_IN_WRIST = {"left": (0.115, -0.058, 0.0), "right": (0.115, 0.058, 0.0)}
"""The origin of a G1's ``T_base_hand`` in its ``wrist_yaw`` link, whose axes it shares."""


def is_g1(embodiment: Embodiment | None) -> bool:
    return embodiment is None or tuple(embodiment.joint_names) == JOINTS


class RobotChannels:
    """The entries of a robot's flattened ``Command``. ``embodiment`` None is the G1.

    ``groups`` gives the channel names of the policy's keys, where they differ from the robot's joint groups.
    """

    def __init__(self, embodiment: Embodiment | None, groups: Mapping[str, Sequence[str]]) -> None:
        self._embodiment = embodiment
        self._is_g1 = is_g1(embodiment)
        self._names = channels.CHANNELS if embodiment is None else (*embodiment.joint_names, *_BASE_CHANNELS)
        self._groups = {**(embodiment.joint_groups if embodiment and not self._is_g1 else channels.GROUPS), **groups}
        self._index_by_name = {_normalize_name(name): index for index, name in enumerate(self._names)}

    def get_indices(self, key: str) -> list[int]:
        """Return the channel indices of a group, or of the single joint that ``key`` names."""
        if key not in self._groups and self._find_index(key) is None:
            raise PotvlaError(f"its policy is for another robot: {describe_unknown('key', key, self._groups)}")
        indices = []
        for name in self._groups.get(key, [key]):
            if (index := self._find_index(name)) is None:
                raise PotvlaError(f"its policy is for another robot: {describe_unknown('joint', name, self._names)}")
            indices.append(index)
        return indices

    def make_placeholder_state(self, key: str) -> Array:
        """Return a valid state vector for a warm-up request. Raise if the robot cannot supply ``key``."""
        if self._is_g1 and key in _DERIVED_STATE:
            return _DERIVED_STATE[key][0]
        return np.zeros(len(self.get_indices(key)))

    def get_state(self, request: PolicyRequest, key: str) -> Array:
        if self._is_g1 and key in _DERIVED_STATE:
            return _DERIVED_STATE[key][1](request)
        command = request.command
        values = np.concatenate([request.policy_input.joints, command.base_velocity, [command.base_height]])
        return values[self.get_indices(key)]

    def make_chunk(self, keys: Sequence[str], values: Array, last: Command, dt: float) -> ActionChunk:
        """Expand the (H, channels) actions of ``keys``. Other joints keep their ``last`` command; the base stops."""
        indices = [index for key in keys for index in self.get_indices(key)]
        if values.ndim != 2 or values.shape[1] != len(indices):
            raise PotvlaError(f"expected rows of {len(indices)} for {', '.join(keys)}, got {values.shape}")
        rows = np.tile(np.concatenate([last.joints, np.zeros(3), [last.base_height]]), (len(values), 1))
        rows[:, indices] = values
        chunk = ActionChunk.from_array(rows, dt)
        if self._embodiment:
            self._check_units(chunk.joints, self._embodiment.limits.position)
        return chunk

    def _find_index(self, name: str) -> int | None:
        return channels.find_channel_index(name) if self._is_g1 else self._index_by_name.get(_normalize_name(name))

    def _check_units(self, targets: Array, limits: Array) -> None:
        """The safety layer would clip targets in degrees to the joint limits, and drive the robot there."""
        lower, upper = limits.T
        is_implausible = (np.abs(targets - (lower + upper) / 2) > 1.5 * (upper - lower)).any(axis=0)
        if is_implausible.any():
            index = int(is_implausible.argmax())
            raise PotvlaError(
                f"its targets for {self._names[index]} reach {np.abs(targets[:, index]).max():.3g}, far outside the "
                f"limits {lower[index]:.3g} to {upper[index]:.3g}; expected the embodiment's units, not degrees"
            )


def match_cameras(keys: Sequence[str], cameras: Cameras) -> dict[str, Callable[[], Array] | None]:
    """Return each key's source. None is the monitor's camera, which serves the one key that names no other."""
    sources = {key: cameras.get(key) or cameras.get(re.split(r"[./]", key)[-1]) for key in keys}
    if len(unmatched := [key for key, source in sources.items() if source is None]) > 1:
        raise PotvlaError(
            f"its policy reads the cameras {', '.join(keys)}, but only one image is available for "
            f"{', '.join(unmatched)}; give the others to connect_policy as cameras"
        )
    return sources


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", re.sub(r"(_joint)?(\.pos)?$", "", name.lower(), count=1))


def _compute_wrist_pose(request: PolicyRequest, side: Side) -> Array:
    """Return the position and the first two rotation rows of the ``wrist_yaw`` link, in the pelvis frame."""
    T_pelvis_hand = request.embodiment.compute_hand_poses(request.policy_input.joints, 0.0)[side]
    rotation = T_pelvis_hand[:3, :3]
    return np.concatenate([T_pelvis_hand[:3, 3] - rotation @ _GRASP_POINT_IN_WRIST[side], rotation[:2].ravel()])


_IDENTITY_9D = np.array([0.0, 0, 0, 1, 0, 0, 0, 1, 0])
_DERIVED_STATE: dict[str, tuple[Array, Callable[[PolicyRequest], Array]]] = {
    "hand_poses": (
        np.tile(np.eye(4).ravel(), 2),
        lambda request: np.ravel([request.policy_input.hands[side].T_base_hand for side in SIDES]),
    ),
    "holding": (np.zeros(2), lambda request: np.array([request.policy_input.hands[s].holding for s in SIDES], float)),
    "last_command": (np.zeros(len(channels.CHANNELS)), lambda request: channels.command_to_vector(request.command)),
    "left_leg": (_STANDING_LEG, lambda _: _STANDING_LEG),
    "right_leg": (_STANDING_LEG, lambda _: _STANDING_LEG),
    "left_wrist_eef_9d": (_IDENTITY_9D, lambda request: _compute_wrist_pose(request, "left")),
    "right_wrist_eef_9d": (_IDENTITY_9D, lambda request: _compute_wrist_pose(request, "right")),
}
"""The G1's state keys that are not joint groups, each with a placeholder value and its function."""
