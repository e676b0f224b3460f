"""Derives the keys under which ``serve`` offers a LeRobot checkpoint's cameras and joints."""

from collections.abc import Sequence

from potvla.policies.remote.messages import VIDEO, PolicyLayout
from potvla.robots.g1.model import channels

JOINTS_KEY = "joints"


def make_layout(
    camera_features: Sequence[str], state_names: Sequence[str], action_names: Sequence[str]
) -> PolicyLayout:
    """A G1 gets GR00T's joint groups, and ``ego_view`` for a single camera. Any other robot keeps its own names."""
    cameras = [key.removeprefix("observation.").removeprefix("images.") for key in camera_features]
    if any(channels.find_channel_index(name) is None for name in (*state_names, *action_names)):
        state, action = {JOINTS_KEY: list(state_names)}, {JOINTS_KEY: list(action_names)}
        return PolicyLayout(cameras=cameras, state=state, action=action)
    cameras = [VIDEO] if len(cameras) == 1 else cameras
    return PolicyLayout(cameras=cameras, state=_group_g1_channels(state_names), action=_group_g1_channels(action_names))


def _group_g1_channels(names: Sequence[str]) -> dict[str, list[str]]:
    name_by_channel = dict(zip(channels.get_channel_indices(names, "names"), names, strict=True))
    groups = {
        key: [
            name_by_channel[index] for index in channels.get_channel_indices(members, key) if index in name_by_channel
        ]
        for key, members in channels.GROUPS.items()
    }
    return {key: members for key, members in groups.items() if members}
