"""Runs a small checkpoint on ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnxruntime

from potvla.action import ActionChunk
from potvla.errors import PotvlaError
from potvla.geometry import Array
from potvla.policies import inputs
from potvla.policies.checkpoint import NETWORK_FILE, SHIPPED, PolicyInfo, read_metadata
from potvla.robots.g1.model import waypoints
from potvla.runtime.protocols import PolicyInput, PolicyRequest


class OnnxPolicy:
    """Inference is deterministic, because the flow starts from the noise's mean."""

    horizon = waypoints.STEPS

    def __init__(self, directory: Path = SHIPPED) -> None:
        self.metadata = read_metadata(directory)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        try:
            self._session = onnxruntime.InferenceSession(directory / NETWORK_FILE, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise PotvlaError(f"{directory / NETWORK_FILE}: expected an ONNX network: {error}") from None
        self._names = [entry.name for entry in self._session.get_inputs()]
        if self.metadata.uses_tokens != ("object_x_t_obj" in self._names):
            raise PotvlaError(f"{directory}: the network's inputs disagree with the metadata's uses_tokens")

    @property
    def info(self) -> PolicyInfo:
        metadata = self.metadata
        return PolicyInfo(
            uses_tokens=metadata.uses_tokens,
            token_schema=metadata.token_schema,
            seconds=metadata.seconds,
            dt=waypoints.DT,
        )

    def predict_waypoints(self, policy_input: PolicyInput) -> Array:
        feed = inputs.build_network_inputs(policy_input) | {
            "words": inputs.encode_prompt(policy_input.prompt, self.metadata.vocabulary)
        }
        if not feed["words"].any():
            raise PotvlaError(f"the vocabulary has none of the words in {policy_input.prompt!r}")
        return self._session.run(None, {name: feed[name][None] for name in self._names})[0][0].astype(np.float64)

    def infer_chunk(self, policy_input: PolicyInput) -> ActionChunk:
        return waypoints.to_chunk(self.predict_waypoints(policy_input), policy_input.hands, policy_input.command)

    def predict_chunk(self, request: PolicyRequest) -> ActionChunk:
        return self.infer_chunk(request.policy_input)
