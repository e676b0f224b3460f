"""A policy behind GR00T's endpoints. Unlike NVIDIA's server, it has no ``kill``."""

import logging
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np

from potvla.action import JOINTS, ActionChunk
from potvla.geometry import Array
from potvla.net.rpc import Endpoints
from potvla.observation import SIDES, Hand
from potvla.policies.checkpoint import PolicyInfo
from potvla.policies.remote.messages import PROMPT, VIDEO, ActionRequest, PolicyLayout, parse_request
from potvla.robots.g1.model import channels
from potvla.runtime.protocols import PolicyInput

_logger = logging.getLogger(__name__)


class ServablePolicy(Protocol):
    info: PolicyInfo
    layout: PolicyLayout
    horizon: int

    def predict_actions(self, request: ActionRequest) -> dict[str, Array]:
        """Return (horizon, channels) actions for each key of ``layout.action``."""


class _WaypointPolicy(Protocol):
    horizon: int

    @property
    def info(self) -> PolicyInfo: ...

    def infer_chunk(self, policy_input: PolicyInput) -> ActionChunk: ...


class WaypointPolicyAdapter:
    """Serves a small G1 checkpoint, which reads the hand poses and the last command beside the joints."""

    layout = PolicyLayout(
        cameras=[VIDEO],
        state={
            **{key: list(names) for key, names in channels.JOINT_GROUPS.items()},
            "hand_poses": [f"{side}_pose_{index}" for side in SIDES for index in range(16)],
            "holding": list(SIDES),
            "last_command": list(channels.CHANNELS),
        },
        action={key: list(names) for key, names in channels.GROUPS.items()},
        language=PROMPT,
    )

    def __init__(self, policy: _WaypointPolicy) -> None:
        self._policy, self.info, self.horizon = policy, policy.info, policy.horizon

    def predict_actions(self, request: ActionRequest) -> dict[str, Array]:
        state, joints = request.state, np.zeros(len(JOINTS))
        for key, names in channels.JOINT_GROUPS.items():
            joints[channels.get_channel_indices(names, key)] = state[key]
        poses = state["hand_poses"].reshape(2, 4, 4)
        hands = {side: Hand(poses[index], bool(state["holding"][index])) for index, side in enumerate(SIDES)}
        command = channels.vector_to_command(state["last_command"])
        rows = self._policy.infer_chunk(
            PolicyInput(request.images[VIDEO], joints, hands, command, request.text, request.text, request.tokens)
        ).to_array()
        return {key: rows[:, channels.get_channel_indices(names, key)] for key, names in channels.GROUPS.items()}


def make_endpoints(policy: ServablePolicy) -> Endpoints:
    metadata = {"potvla": policy.info.model_dump(), "potvla_layout": policy.layout.model_dump()}
    return {
        "get_action": partial(_get_action, policy),
        "ping": lambda _: {"status": "ok", "message": "potvla", **metadata},
        "reset": lambda _: {},
        "get_modality_config": lambda _: _get_modality_config(policy),
    }


def _get_modality_config(policy: ServablePolicy) -> dict[str, Any]:
    """Each entry has the marker of GR00T's main branch and that of its tagged releases."""
    layout, markers = policy.layout, {"__ModalityConfig__": True, "__ModalityConfig_class__": True}
    keys = {
        "video": layout.cameras,
        "state": [*layout.state],
        "action": [*layout.action],
        "language": [layout.language],
    }
    steps = {modality: list(range(policy.horizon if modality == "action" else 1)) for modality in keys}
    return {
        modality: markers | {"as_json": {"delta_indices": steps[modality], "modality_keys": names}}
        for modality, names in keys.items()
    }


def _get_action(policy: ServablePolicy, data: Any) -> list[Any]:
    observation: Any = data.get("observation") if isinstance(data, dict) else None
    actions = policy.predict_actions(parse_request(observation, policy.layout, policy.info.uses_tokens))
    info = {}
    if unused_cameras := [f"{key!r:.80}" for key in observation["video"] if key not in policy.layout.cameras]:
        warning = f"unused cameras: {', '.join(unused_cameras[:16])}; the checkpoint reads only {policy.layout.cameras}"
        info["warnings"] = [warning]
        _log_once(warning)
    return [{key: values[None] for key, values in actions.items()}, info]


@lru_cache(maxsize=16)
def _log_once(warning: str) -> None:
    _logger.warning("Warning: %s", warning)
