"""Exports the trained network to ONNX."""

import contextlib
import logging
import sys
import warnings

import torch
from torch import Tensor, nn

from potvla import tokens
from potvla.learning.network import PolicyNetwork
from potvla.policies import inputs


class _OnnxWrapper(nn.Module):
    def __init__(self, network: PolicyNetwork, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *values: Tensor) -> Tensor:
        return self.network(dict(zip(self.names, values, strict=True)))


def to_onnx(network: PolicyNetwork) -> bytes:
    example = {
        "image": torch.zeros(1, *inputs.IMAGE_SIZE[::-1], 3, dtype=torch.uint8),
        "words": torch.ones(1, inputs.WORDS, dtype=torch.long),
        "state": torch.zeros(1, inputs.STATE_SIZE),
    }
    if network.head.branch is not None:
        slots = torch.ones(1, tokens.SLOTS, dtype=torch.long)
        example |= zip(
            tokens.MODEL_KEYS, (torch.zeros(1, tokens.SLOTS, tokens.FEATURES), slots.bool(), slots), strict=True
        )
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(sys.stderr):
        program = torch.onnx.export(
            _OnnxWrapper(network, list(example)).eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=["waypoints"],
            verbose=False,
        )
    model = program.model_proto
    # The exporter stores source paths and stack traces, which must not leak into a shared file.
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    return model.SerializeToString()
