"""CUDA graphs emulated on a CPU: a replay reruns the recorded operators on the recorded tensors."""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from potvla.perception.cuda_graphs import GraphCache, use_inference_context


class EmulatedGraph(TorchDispatchMode):
    is_capturing = False

    def __init__(self):
        super().__init__()
        self.operations = []

    def __enter__(self):
        EmulatedGraph.is_capturing = True
        return super().__enter__()

    def __exit__(self, *exception):
        EmulatedGraph.is_capturing = False
        return super().__exit__(*exception)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.operations.append((operator, args, kwargs or {}, outputs))
        return outputs

    def pool(self):
        return None

    def replay(self):
        for operator, args, kwargs, outputs in self.operations:
            for buffer, value in zip(tree_leaves(outputs), tree_leaves(operator(*args, **kwargs)), strict=True):
                if torch.is_tensor(buffer) and buffer.data_ptr() != value.data_ptr():
                    buffer.copy_(value)


def emulate_cuda_graphs(monkeypatch):
    """Sends every ``GraphCache`` call through capture and replay. With a GPU it does nothing."""
    if torch.cuda.is_available():
        return

    def replay_graph(cache, *arguments):
        with use_inference_context(cache._device):
            return cache._replay_graph(arguments)

    monkeypatch.setattr(GraphCache, "__call__", replay_graph)
    monkeypatch.setattr(GraphCache, "_stream", Mock(), raising=False)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", EmulatedGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_, **__: graph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: EmulatedGraph.is_capturing)
