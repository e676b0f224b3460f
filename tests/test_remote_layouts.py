"""Joint names, cameras, rates and array encodings, between our clients and servers and NVIDIA's or openpi's."""

import io
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import msgpack
import mujoco
import numpy as np
import pytest
import zmq
from test_embodiment import TASK, FixedArm, KinematicRobot
from test_remote import in_background
from websockets.sync.server import serve

from potvla import Hand, Monitor, PotvlaError
from potvla.action import JOINTS, Command
from potvla.net import serialization
from potvla.net.rpc import RpcClient, serve_in_thread
from potvla.policies.checkpoint import PolicyInfo
from potvla.policies.remote.checkpoint_layout import make_layout
from potvla.policies.remote.clients import connect_policy
from potvla.policies.remote.server import make_endpoints
from potvla.robots.g1.model import description
from potvla.robots.g1.model.embodiment import G1Embodiment
from potvla.runtime.protocols import PolicyRequest

REAL_G1_WIDTHS = {"left_wrist_eef_9d": 9, "right_wrist_eef_9d": 9, "left_hand": 7, "right_hand": 7}
REAL_G1_WIDTHS |= {"left_arm": 7, "right_arm": 7, "waist": 3}
REAL_G1_ACTION_WIDTHS = REAL_G1_WIDTHS | {"base_height_command": 1, "navigate_command": 3}


def make_request(embodiment, joints, t=0.0):
    observation, monitor = KinematicRobot().observe(), Monitor(TASK)
    hands = {side: Hand(T, False) for side, T in embodiment.compute_hand_poses(joints, 0.74).items()}
    observation = replace(observation, t=t, joints=joints, hands=hands, color=np.full_like(observation.color, 10 * t))
    command = Command(joints, np.zeros(3), 0.74)
    return PolicyRequest(observation, command, TASK, monitor.subtask, monitor.tokens(), monitor.snapshot, embodiment)


def pack_npy(message):
    def encode_array(array):
        np.save(buffer := io.BytesIO(), array)
        return {"__ndarray_class__": True, "as_npy": buffer.getvalue()}

    return msgpack.packb(message, default=encode_array)


def unpack_npy(data):
    return msgpack.unpackb(data, object_hook=lambda x: np.load(io.BytesIO(x["as_npy"])) if "as_npy" in x else x)


@contextmanager
def serve_tagged_release(action_widths):
    """Imitates the tag n1.7-release with REAL_G1. Each action channel's value is its index within its key / 100."""
    observations = []
    modalities = {"video": ["ego_view"], "state": [*REAL_G1_WIDTHS], "action": [*action_widths], "language": ["text"]}
    config = {
        name: {
            "__ModalityConfig_class__": True,
            "as_json": {"modality_keys": keys, "delta_indices": [-20, 0] if name == "video" else [0]},
        }
        for name, keys in modalities.items()
    }
    actions = {key: np.tile(np.arange(width) / 100, (1, 40, 1)) for key, width in action_widths.items()}

    def handle_request():
        if socket.poll(20):
            request = unpack_npy(socket.recv())
            if request["endpoint"] == "get_action":
                observations.append(request["data"]["observation"])
            replies = {"ping": {}, "get_modality_config": config, "get_action": (actions, {})}
            socket.send(pack_npy(replies[request["endpoint"]]))

    with zmq.Context.instance().socket(zmq.REP) as socket:
        port = socket.bind_to_random_port("tcp://127.0.0.1")
        with in_background(handle_request):
            yield f"groot://127.0.0.1:{port}", observations


class EchoPolicy:
    """Returns its state times ``gain``. Its joints are the arm's, in reverse order and with LeRobot's names."""

    info, horizon = PolicyInfo(dt=0.1), 2
    names = tuple(f"{name}.pos" for name in reversed(FixedArm.joint_names))
    layout = make_layout(["observation.images.front", "observation.images.wrist"], names, names)

    def __init__(self, gain=1.0):
        self.gain, self.requests = gain, []

    def predict_actions(self, request):
        self.requests.append(request)
        return {"joints": np.tile(self.gain * request.state["joints"], (2, 1))}


def test_real_g1_on_tagged_release():
    joints = description.make_rest_joints() + np.random.default_rng(0).uniform(-0.2, 0.2, len(JOINTS))
    with serve_tagged_release(REAL_G1_ACTION_WIDTHS) as (url, observations):
        policy = connect_policy(url)
        chunks = [policy.predict_chunk(make_request(G1Embodiment(), joints, t)) for t in (0.5, 1.0, 1.5, 2.0)]
    targets, state = dict(zip(JOINTS, chunks[0].joints[0], strict=True)), observations[-1]["state"]
    assert chunks[0].dt == 1 / 20 and chunks[0].joints.shape == (40, 31)
    assert [targets[f"left_hand_{name}"] for name in ("index_0", "middle_0", "thumb_0")] == [0.0, 0.02, 0.04]
    assert state["right_hand"][0, 0, 0] == pytest.approx(joints[JOINTS.index("right_hand_index_0")])
    frame_pairs = [observation["video"]["ego_view"][0, :, 0, 0, 0].tolist() for observation in observations[1:]]
    assert frame_pairs == [[5, 5], [5, 10], [5, 15], [10, 20]]
    model = description.build_model_spec().compile()
    data = mujoco.MjData(model)
    data.qpos[description.get_qpos_indices(model)] = joints
    mujoco.mj_kinematics(model, data)
    for side in ("left", "right"):
        wrist = data.body(f"{side}_wrist_yaw")
        expected = np.append(wrist.xpos - data.body("pelvis").xpos, wrist.xmat[:6])
        assert state[f"{side}_wrist_eef_9d"][0, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("key", "cause"), [("motion_token", "SONIC"), ("left_wrist_eef_9d", "another robot")])
def test_action_without_joint_targets_is_refused(key, cause):
    with serve_tagged_release({key: 9}) as (url, observations), pytest.raises(PotvlaError, match=cause):
        connect_policy(url)
    assert not observations


def test_client_follows_joint_names_and_cameras():
    served, joints, wrist_image = EchoPolicy(), np.arange(6) / 10, np.full((4, 4, 3), 7, np.uint8)
    with serve_in_thread(make_endpoints(served), "127.0.0.1", 0) as address:
        url, cameras = f"groot://{address}", {"wrist": lambda: wrist_image}
        policy = connect_policy(url, FixedArm(), cameras)
        chunk = policy.predict_chunk(make_request(FixedArm(), joints, t=0.3))
        with pytest.raises(PotvlaError, match="only one image is available for front, wrist"):
            connect_policy(url, FixedArm())
        with pytest.raises(PotvlaError, match=r"another robot.*gripper\.pos"):
            connect_policy(url, cameras=cameras)
        served.gain = 180 / np.pi
        with pytest.raises(PotvlaError, match="not degrees"):
            policy.predict_chunk(make_request(FixedArm(), joints))
    request = served.requests[0]
    assert (request.state["joints"] == joints[::-1]).all() and (chunk.joints == joints).all() and chunk.dt == 0.1
    assert {name: image[0, 0, 0] for name, image in request.images.items()} == {"front": 3, "wrist": 7}


def test_server_answers_tagged_client_and_names_unused_cameras(caplog):
    video = dict.fromkeys(("front", "wrist", "overhead"), np.zeros((1, 1, 4, 4, 3), np.uint8))
    observation = {"video": video, "state": {"joints": np.ones((1, 1, 6))}}
    observation["language"] = {"annotation.human.task_description": [["wait"]]}
    with (
        serve_in_thread(make_endpoints(EchoPolicy()), "127.0.0.1", 0) as address,
        zmq.Context.instance().socket(zmq.REQ) as socket,
    ):
        assert RpcClient(address, 10)("get_modality_config")["video"]["__ModalityConfig_class__"]
        socket.rcvtimeo = 10_000
        socket.connect(f"tcp://{address}")
        socket.send(pack_npy({"endpoint": "get_action", "data": {"observation": observation}}))
        actions, info = unpack_npy(socket.recv())
    assert actions["joints"].shape == (1, 2, 6)
    assert "unused cameras: 'overhead'" in info["warnings"][0] and "overhead" in caplog.text


def test_npy_objects_and_truncated_arrays_are_refused():
    np.save(buffer := io.BytesIO(), np.zeros(100))
    for message in (
        pack_npy(np.array([{}])),
        msgpack.packb({"__ndarray_class__": True, "as_npy": buffer.getvalue()[:200]}),
    ):
        with pytest.raises(PotvlaError, match="expected a msgpack message"):
            serialization.unpack_message(message)


def test_g1_checkpoint_layout_uses_groot_groups():
    layout = make_layout(["observation.images.head"], ["kRightElbow", "kRightShoulderPitch"], ["base_height"])
    assert layout.cameras == ["ego_view"] and layout.action == {"base_height_command": ["base_height"]}
    assert layout.state == {"right_arm": ["kRightShoulderPitch", "kRightElbow"]}


def test_openpi_client_warms_up_and_reconnects():
    messages, delays_s = [], iter([0.7, 0.7, 0.0])

    def handle_connection(socket):
        socket.send(msgpack.packb({}))
        for data in socket:
            messages.append(message := serialization.unpack_message(data))
            time.sleep(next(delays_s))
            socket.send(serialization.pack_message({"actions": message["observation/state"][None]}, "openpi"))

    with serve(handle_connection, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        query = "deadline=0.5&image=observation/image,observation/wrist_image"
        cameras = {"wrist_image": lambda: np.ones((4, 4, 3), np.uint8)}
        policy = connect_policy(f"openpi://127.0.0.1:{server.socket.getsockname()[1]}?{query}", FixedArm(), cameras)
        with pytest.raises(PotvlaError, match=r"no answer within 0\.5 s"):
            policy.predict_chunk(make_request(FixedArm(), np.zeros(6)))
        chunk = policy.predict_chunk(make_request(FixedArm(), np.full(6, 0.5)))
    assert (chunk.joints == 0.5).all() and messages[-1]["observation/wrist_image"].shape == (4, 4, 3)
