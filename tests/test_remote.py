"""Our server and clients, also against stand-ins for the stock ones that use upstream's own array codec."""

import pickle
import threading
import time
from contextlib import contextmanager

import msgpack
import msgpack_numpy
import numpy as np
import pytest
import zmq
from websockets.sync.server import serve

from potvla import PotvlaError
from potvla.bench.task_registry import find_plan
from potvla.bench.trial import Trial, TrialConfig
from potvla.net import serialization
from potvla.net.rpc import TOKEN_VARIABLE, RpcClient, serve_in_thread
from potvla.policies.onnx_policy import OnnxPolicy
from potvla.policies.remote.clients import connect_policy
from potvla.policies.remote.server import WaypointPolicyAdapter, make_endpoints

TASK = "chip-box-to-basket"
STOCK_KEYS = {
    "video": ["ego_view"],
    "state": ["left_leg", "waist", "right_arm", "right_hand"],
    "action": ["right_arm", "right_hand", "navigate_command"],
    "language": ["annotation.human.task_description"],
}


@contextmanager
def in_background(step):
    stop = threading.Event()
    thread = threading.Thread(target=lambda: [step() for _ in iter(stop.is_set, True)])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def served():
    with serve_in_thread(make_endpoints(WaypointPolicyAdapter(OnnxPolicy())), "127.0.0.1", 0) as address:
        yield f"groot://{address}"


@contextmanager
def stock_groot(answers=10**6, keys=STOCK_KEYS):
    """Holds the arm, walks backwards, and after some answers falls silent. Yields its address and what it was sent."""
    observation = []

    def step():
        if not socket.poll(20) or len(observation) >= answers:
            return time.sleep(0.01)
        request = msgpack_numpy.unpackb(socket.recv(), raw=False)
        reply = {"status": "ok", "message": "Server is running"}
        if request["endpoint"] == "get_modality_config":
            reply = {
                k: {"__ModalityConfig__": True, "as_json": {"delta_indices": [0], "modality_keys": v}}
                for k, v in keys.items()
            }
        if request["endpoint"] == "get_action":
            observation.append(request["data"]["observation"])
            action = {key: np.repeat(observation[-1]["state"][key], 16, axis=1) for key in ("right_arm", "right_hand")}
            reply = (action | {"navigate_command": np.tile(np.float32([-0.1, 0, 0]), (1, 16, 1))}, {})
        socket.send(msgpack_numpy.packb(reply))

    with zmq.Context.instance().socket(zmq.REP) as socket:
        port = socket.bind_to_random_port("tcp://127.0.0.1")
        with in_background(step):
            yield f"groot://127.0.0.1:{port}", observation


def ask(url, *parts):
    with zmq.Context.instance().socket(zmq.REQ) as socket:
        socket.rcvtimeo, socket.linger = 5000, 0
        socket.connect(url.replace("groot", "tcp"))
        socket.send_multipart([p if isinstance(p, bytes) else msgpack_numpy.packb(p) for p in parts])
        return msgpack_numpy.unpackb(socket.recv(), raw=False)


def test_remote_policy_matches_local_policy(potvla_json, tmp_path):
    with served() as url:
        remote = potvla_json("run", TASK, "--policy", url, "--out", tmp_path / "remote")[1]
    assert remote["status"] == potvla_json("run", TASK, "--out", tmp_path / "local")[1]["status"] == "done"
    assert (tmp_path / "remote/recording.json").read_bytes() == (tmp_path / "local/recording.json").read_bytes()


def test_server_survives_invalid_requests(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    state = {
        key: np.zeros((1, 1, n))
        for key, n in {"waist": 3, "left_arm": 7, "right_arm": 7, "left_hand": 7, "right_hand": 7}.items()
    }
    state |= {key: np.zeros((1, 1, n)) for key, n in {"hand_poses": 32, "holding": 2, "last_command": 35}.items()}
    whole = {"video": {"ego_view": np.zeros((1, 1, 8, 8, 3), np.uint8)}, "state": state}
    whole["language"] = {"annotation.potvla.subtask": [["pick ball"]]}
    pickled = {b"nd": True, b"kind": b"O", b"type": [["", "|O"]], b"shape": [1], b"data": pickle.dumps(Trap())}
    with served() as url:
        for parts, cause in (
            ([b"\xc1 no msgpack"], "msgpack"),
            ([b"a", b"b"], "one part"),
            ([[1, 2]], "expected a map"),
            ([{"endpoint": "kill"}], "unknown endpoint"),
            ([bytes(serialization.SIZE_LIMIT + 1)], "larger than"),
            ([{"data": {"observation": pickled}}], "plain numbers"),
            ([{"data": {"observation": whole}}], "extras.object_tokens.x_t_obj is missing"),
            ([{"data": {"observation": whole | {"state": state | {"waist": np.full((1, 1, 3), np.nan)}}}}], "NaN"),
        ):
            assert cause in ask(url, *parts)["error"]
        assert ask(url, {"endpoint": "ping"})["status"] == "ok" and not (tmp_path / "unpickled").exists()


def test_non_loopback_server_requires_token(potvla_json, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    code, answer, _ = potvla_json("serve", "--host", "0.0.0.0")
    assert code == 2 and TOKEN_VARIABLE in answer["error"]
    monkeypatch.setenv(TOKEN_VARIABLE, "secret")
    with served() as url:
        monkeypatch.setenv(TOKEN_VARIABLE, "guess")
        assert "Unauthorized" in potvla_json("run", TASK, "--policy", url)[1]["error"]
        monkeypatch.setenv(TOKEN_VARIABLE, "secret")
        assert connect_policy(url).info.uses_tokens


def test_incompatible_upstream_server_is_rejected(potvla_json):
    with stock_groot() as (url, observation):
        code, answer, _ = potvla_json("run", TASK, "--policy", url)
    assert code == 2 and "--variant verifier" in answer["error"] and len(observation) == 1  # The warm-up.
    with stock_groot(keys=STOCK_KEYS | {"action": ["eef_9d"]}) as (url, _):
        assert "another robot" in potvla_json("run", TASK, "--policy", url, "--variant", "verifier")[1]["error"]


def test_upstream_server_timeout_stops_robot():
    trial = Trial(TrialConfig(find_plan(TASK), TASK, 0))
    start = trial.world.T_world_base
    with stock_groot(answers=6) as (url, observation):
        result, success = trial.run(connect_policy(f"{url}?deadline=0.5&fps=50"))
    assert (result.reason, success) == ("safety_stop", False) and "no answer within 0.5 s" in result.detail
    assert not trial.robot.posture().base_velocity.any()
    assert trial.world.T_world_base[0, 3] - start[0, 3] == pytest.approx(-0.1, abs=0.02)
    first = observation[1]
    assert set(first) == {"video", "state", "language"} and first["video"]["ego_view"].shape == (1, 1, 144, 192, 3)
    assert first["language"] == {"annotation.human.task_description": [["Put the chip box in the basket."]]}
    assert first["state"]["right_hand"].dtype == np.float32 and first["state"]["right_hand"][0, 0, 5] == pytest.approx(
        0.35
    )


def test_openpi_server_error_ends_run(potvla_json):
    observation = []

    def handle(socket):
        socket.send(msgpack.packb({}))
        for message in socket:
            observation.append(msgpack.unpackb(message))
            state = observation[-1]["observation/state"]
            actions = state | {b"data": state[b"data"] * 10, b"shape": [10, *state[b"shape"]]}
            socket.send(
                msgpack.packb({"actions": actions}) if len(observation) < 4 else "Traceback ...\nKeyError: 'wrist'"
            )

    with serve(handle, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"openpi://127.0.0.1:{server.socket.getsockname()[1]}?warm_up=0"
        assert "--variant verifier" in potvla_json("run", TASK, "--policy", url)[1]["error"]
        code, answer, _ = potvla_json("run", TASK, "--policy", url, "--variant", "verifier")
    assert (code, answer["reason"]) == (1, "safety_stop") and "KeyError: 'wrist'" in answer["detail"]
    assert observation[0]["observation/state"][b"shape"] == [28] and observation[0]["observation/image"][b"__ndarray__"]
    assert "cannot connect" in potvla_json("run", TASK, "--policy", url, "--variant", "verifier")[1]["error"]


def test_server_survives_unserializable_reply():
    with serve_in_thread({"odd": lambda _: object(), "ping": lambda _: "ok"}, "127.0.0.1", 0) as address:
        call = RpcClient(address, 10)
        with pytest.raises(PotvlaError, match="the server says"):
            call("odd")
        assert call("ping") == "ok"
