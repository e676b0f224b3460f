"""Clients for ``groot://`` and ``openpi://`` policy servers, including unmodified upstream ones."""

import os
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from pydantic import Field

from potvla import tokens
from potvla.action import ActionChunk
from potvla.embodiment import Embodiment
from potvla.errors import PotvlaError, prefix_errors
from potvla.files import StrictModel, validate_model
from potvla.geometry import Array
from potvla.net import serialization
from potvla.net.rpc import TOKEN_VARIABLE, RpcClient
from potvla.observation import SIDES
from potvla.policies.checkpoint import PolicyInfo
from potvla.policies.remote.messages import PROMPT, PolicyLayout
from potvla.policies.remote.robot_channels import WRIST_KEYS, Cameras, RobotChannels, is_g1, match_cameras
from potvla.robots.g1.model import channels
from potvla.runtime.protocols import PolicyRequest

_UNITREE_FINGER_ORDER, _NVIDIA_FINGER_ORDER = "thumb,middle,index", "index,middle,thumb"
_G1_ARMS_AND_HANDS = ("left_arm", "right_arm", "left_hand", "right_hand")
_WARM_UP_IMAGE_SHAPE = (224, 224, 3)


class ClientOptions(StrictModel):
    """Options from the URL's query, for what an upstream server does not report."""

    deadline: float = Field(2.0, gt=0, le=600)
    warm_up: float = Field(300.0, ge=0, le=3600)
    fps: float | None = Field(None, ge=1, le=1000)
    left_hand: str | None = None
    right_hand: str | None = None
    joints: str | None = None
    image: str = "observation/image"
    state: str = "observation/state"


class _Frame(NamedTuple):
    t: float
    images: dict[str, Array]
    state: dict[str, Array]


class _Query(NamedTuple):
    instruction: str
    prompt: str
    extras: dict[str, Any]
    timeout_s: float


class PolicyClient(ABC):
    """Sends object tokens only to a server that declares that it uses them.

    An upstream server gets one warm-up request, because its first inference compiles. The result is discarded.
    """

    _upstream_fps: float
    _upstream_finger_order: str
    _camera_keys: list[str]
    _state_keys: list[str]
    _action_keys: list[str]
    _history_steps = 0
    """The age of the oldest frame that the policy reads, in action steps."""

    def __init__(
        self, url: str, address: str, options: ClientOptions, embodiment: Embodiment | None, cameras: Cameras
    ) -> None:
        self._url, self._address, self._options, self._embodiment = url, address, options, embodiment
        self._history: deque[_Frame] = deque()
        with prefix_errors(url):
            metadata = self._handshake()
            self._is_potvla_server = isinstance(metadata, dict) and "potvla" in metadata
            description = metadata["potvla"] if self._is_potvla_server else {"dt": 1 / self._upstream_fps}
            self.info = validate_model(PolicyInfo, description, "its description")
            if self.info.uses_tokens and self.info.token_schema != tokens.SCHEMA:
                raise PotvlaError(f"it was trained on token schema {self.info.token_schema}, not {tokens.SCHEMA}")
            self._dt = 1 / options.fps if options.fps else self.info.dt
            self._robot = RobotChannels(embodiment, self._get_groups(metadata))
            self._cameras = match_cameras(self._camera_keys, cameras)
            state = {key: self._robot.make_placeholder_state(key) for key in self._state_keys}
            for key in self._action_keys:
                self._robot.get_indices(key)
            if options.warm_up and not self._is_potvla_server:
                images = dict.fromkeys(self._camera_keys, np.zeros(_WARM_UP_IMAGE_SHAPE, np.uint8))
                with prefix_errors("the warm-up request"):
                    self._request_actions([_Frame(0.0, images, state)], _Query("wait", "wait", {}, options.warm_up))

    def predict_chunk(self, request: PolicyRequest) -> ActionChunk:
        policy_input = request.policy_input
        images = {key: source() if source else policy_input.color for key, source in self._cameras.items()}
        state = {key: self._robot.get_state(request, key) for key in self._state_keys}
        self._add_to_history(_Frame(request.observation.t, images, state))
        extras = {"extras": {"object_tokens": policy_input.tokens}} if self.info.uses_tokens else {}
        query = _Query(policy_input.instruction, policy_input.prompt, extras, self._options.deadline)
        with prefix_errors(self._url):
            values = self._request_actions(self._history, query)
            return self._robot.make_chunk(self._action_keys, values, policy_input.command, self._dt)

    def _add_to_history(self, frame: _Frame) -> None:
        if self._history and frame.t <= self._history[-1].t:
            self._history.clear()
        self._history.append(frame)
        while len(self._history) > 1 and self._history[1].t <= frame.t - self._history_steps * self._dt:
            self._history.popleft()

    def _get_groups(self, metadata: Any) -> dict[str, Sequence[str]]:
        """Return the channel names that the server declares, or else the G1's hands in the policy's finger order."""
        if self._is_potvla_server and "potvla_layout" in metadata:
            layout = validate_model(PolicyLayout, metadata["potvla_layout"], "its layout")
            return {**layout.state, **layout.action}
        if not is_g1(self._embodiment):
            return {}
        default = _UNITREE_FINGER_ORDER if self._is_potvla_server else self._upstream_finger_order
        return {
            f"{side}_hand": channels.order_finger_joints(side, getattr(self._options, f"{side}_hand") or default)
            for side in SIDES
        }

    @abstractmethod
    def _handshake(self) -> Any:
        """Connect, set the camera, state and action keys, and return the server's metadata."""

    @abstractmethod
    def _request_actions(self, history: Sequence[_Frame], query: _Query) -> Array:
        """Return the (H, channels) actions of the action keys. ``history`` ends with the current frame."""


class GrootClient(PolicyClient):
    _upstream_fps, _upstream_finger_order = 20.0, _NVIDIA_FINGER_ORDER

    def _handshake(self) -> Any:
        self._call = RpcClient(self._address, self._options.deadline)
        metadata, config = self._call("ping"), self._call("get_modality_config")
        try:
            entries = {name: config[name]["as_json"] for name in ("video", "state", "action", "language")}
            keys = {name: [str(key) for key in entry["modality_keys"]] for name, entry in entries.items()}
            self._steps = {name: [int(step) for step in entries[name]["delta_indices"]] for name in ("video", "state")}
            self._history_steps = -min(min(steps) for steps in self._steps.values())
        except (KeyError, TypeError, ValueError):
            raise PotvlaError("expected GR00T's modality config: video, state, action and language") from None
        if "__ModalityConfig__" not in config["video"]:
            self._call.dialect = "groot-npy"
        if "motion_token" in keys["action"]:
            raise PotvlaError(
                "its policy outputs motion_token, which only NVIDIA's SONIC controller decodes; serve a checkpoint "
                "with the embodiment tag REAL_G1 or UNITREE_G1"
            )
        self._camera_keys, self._state_keys, self._language_keys = keys["video"], keys["state"], keys["language"]
        # REAL_G1 predicts each arm twice, as a wrist pose and as joint targets. The joint targets are executed.
        redundant_keys = [key for key, side in WRIST_KEYS.items() if f"{side}_arm" in keys["action"]]
        self._action_keys = [key for key in keys["action"] if key not in redundant_keys]
        return metadata

    def _request_actions(self, history: Sequence[_Frame], query: _Query) -> Array:
        video, state = (
            [min(history, key=lambda frame: abs(frame.t - history[-1].t - step * self._dt)) for step in steps]
            for steps in self._steps.values()
        )
        dtype = np.float64 if self._is_potvla_server else np.float32
        observation = {
            "video": {key: np.stack([frame.images[key] for frame in video])[None] for key in self._camera_keys},
            "state": {key: np.array([[frame.state[key] for frame in state]], dtype) for key in self._state_keys},
            "language": {key: [[query.prompt if key == PROMPT else query.instruction]] for key in self._language_keys},
        }
        reply = self._call("get_action", {"observation": observation | query.extras, "options": None}, query.timeout_s)
        try:
            return np.concatenate([reply[0][key][0] for key in self._action_keys], axis=1)
        except (KeyError, IndexError, TypeError, ValueError):
            keys = ", ".join(self._action_keys)
            raise PotvlaError(f"expected an array (1, steps, joints) for each of {keys}") from None


class OpenpiClient(PolicyClient):
    _upstream_fps, _upstream_finger_order = 30.0, _UNITREE_FINGER_ORDER

    def _handshake(self) -> Any:
        embodiment, joints = self._embodiment, self._options.joints
        default = embodiment.joint_names if embodiment and not is_g1(embodiment) else _G1_ARMS_AND_HANDS
        self._state_keys = self._action_keys = joints.split(",") if joints else list(default)
        self._camera_keys = self._options.image.split(",")
        return self._connect()

    def _connect(self) -> Any:
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect

        self._errors, token = (OSError, WebSocketException), os.environ.get(TOKEN_VARIABLE)
        try:
            # The server answers no ping while it computes, so keepalive would close a slow first request.
            self._socket = connect(
                f"ws://{self._address}",
                additional_headers={"Authorization": f"Api-Key {token}"} if token else None,
                compression=None, max_size=serialization.SIZE_LIMIT, proxy=None, ping_interval=None,
                open_timeout=self._options.deadline, close_timeout=0.1,
            ).__enter__()  # fmt: skip
        except self._errors as error:
            raise PotvlaError(f"cannot connect: {error}") from None
        self._close = weakref.finalize(self, self._socket.close)
        return self._exchange(None, self._options.deadline)

    def _request_actions(self, history: Sequence[_Frame], query: _Query) -> Array:
        if not self._close.alive:
            self._connect()
        frame = history[-1]
        state = np.concatenate([frame.state[key] for key in self._state_keys], dtype=np.float32)
        message = frame.images | {self._options.state: state, "prompt": query.instruction} | query.extras
        reply = self._exchange(message, query.timeout_s)
        if not isinstance(reply, dict) or not isinstance(reply.get("actions"), np.ndarray):
            raise PotvlaError("expected an array under the key actions")
        return reply["actions"]

    def _exchange(self, message: Any, timeout_s: float) -> Any:
        """After any failure the socket is closed, so that a late reply cannot answer the next request."""
        try:
            if message:
                self._socket.send(serialization.pack_message(message, "openpi"))
            reply = self._socket.recv(timeout_s)
            if not isinstance(reply, str):
                return serialization.unpack_message(reply)
            cause = f"the server says: {reply.strip()[-300:]}"
        except TimeoutError:
            cause = f"no answer within {timeout_s:g} s"
        except self._errors as error:
            cause = f"the connection broke: {error}"
        self._close()
        raise PotvlaError(cause)


def connect_policy(url: str, embodiment: Embodiment | None = None, cameras: Cameras | None = None) -> PolicyClient:
    """Connect to a policy server, and raise if its policy does not fit the robot.

    Args:
        url: ``groot://HOST:PORT`` or ``openpi://HOST:PORT``, with the fields of ``ClientOptions`` as its query.
        embodiment: The robot, whose joints are matched to the policy's by name. By default, the G1.
        cameras: The cameras that the policy reads beside the monitor's, by the policy's names for them.
    """
    try:
        parts = urlsplit(url)
        kind = {"groot": GrootClient, "openpi": OpenpiClient}[parts.scheme]
        if not (parts.hostname and parts.port):
            raise ValueError
    except (KeyError, ValueError):
        raise PotvlaError(f"--policy {url}: expected a directory, groot://HOST:PORT or openpi://HOST:PORT") from None
    options = validate_model(ClientOptions, dict(parse_qsl(parts.query, keep_blank_values=True)), url)
    return kind(url, parts.netloc, options, embodiment, cameras or {})
