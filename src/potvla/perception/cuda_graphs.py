"""CUDA graph capture, compilation and autocast, as the SAM and GR00T inference paths use them."""

import gc
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)
MAX_RELATIVE_ERROR = 0.05
# A capture synchronizes the device, which would invalidate another thread's capture.
_LOCK = threading.RLock()


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: list[Any]
    outputs: Sequence[Tensor]


class GraphCache:
    """Runs ``function`` on ``device``: through one CUDA graph per signature on a GPU, and directly elsewhere.

    A signature is the shape and dtype of each tensor argument, and the value of every other argument. Tensor
    arguments may be on any device. ``function`` returns a sequence of tensors. It must not modify its arguments or
    synchronize with the host, and every other tensor that it reads must outlive this cache.
    Each new graph is checked against the uncompiled function, which is used instead if they differ.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: torch.device, capacity: int = 8) -> None:
        self._function, self._device, self._capacity = function, device, capacity
        self._graphs: OrderedDict[Hashable, _CapturedGraph | None] = OrderedDict()
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)

    def __len__(self) -> int:
        return len(self._graphs)

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        with use_inference_context(self._device):
            if self._device.type != "cuda":
                return self._function(*self._copy_to_device(arguments))
            with _LOCK, torch.cuda.device(self._device):
                return self._replay_graph(arguments)

    def _copy_to_device(self, arguments: Sequence[Any]) -> list[Any]:
        return [value.to(self._device, copy=True) if isinstance(value, Tensor) else value for value in arguments]

    def _replay_graph(self, arguments: Sequence[Any]) -> Sequence[Tensor]:
        signature = tuple((value.shape, value.dtype) if isinstance(value, Tensor) else value for value in arguments)
        if signature not in self._graphs:
            self._graphs[signature] = self._capture_graph(self._copy_to_device(arguments))
            if len(self._graphs) > self._capacity:
                self._graphs.popitem(last=False)
        self._graphs.move_to_end(signature)
        if (captured := self._graphs[signature]) is None:
            return self._run_uncompiled(self._copy_to_device(arguments))
        for buffer, value in zip(captured.arguments, arguments, strict=True):
            if isinstance(value, Tensor):
                buffer.copy_(value)
        captured.graph.replay()
        return [output.clone() for output in captured.outputs]

    def _capture_graph(self, arguments: list[Any]) -> _CapturedGraph | None:
        """Returns None if the capture fails, or if its outputs differ from those of the uncompiled function."""
        expected = self._run_uncompiled(arguments)
        # The graphs can share intermediate buffers, because they never overlap and their outputs are copied.
        graph, pool = torch.cuda.CUDAGraph(), next((x.graph.pool() for x in self._graphs.values() if x), None)
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            # With no Triton or C compiler, torch logs a warning and runs the function uncompiled.
            with torch.cuda.stream(self._stream), torch._dynamo.config.patch(suppress_errors=True):
                self._function(*arguments)  # Compiles and autotunes.
                with _pause_gc(), torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                    outputs = self._function(*arguments)
        except RuntimeError as error:
            logger.warning("%s runs eagerly: its CUDA graph cannot be captured: %s", self._function.__qualname__, error)
            return None
        graph.replay()
        if not all(map(is_close_in_norm, outputs, expected)):
            logger.warning("%s runs eagerly: its CUDA graph gives a different output", self._function.__qualname__)
            return None
        return _CapturedGraph(graph, arguments, outputs)

    def _run_uncompiled(self, arguments: list[Any]) -> Sequence[Tensor]:
        with torch.compiler.set_stance("force_eager"):
            return self._function(*arguments)


def is_close_in_norm(actual: Tensor, expected: Tensor) -> bool:
    """Tells a wrong result from bfloat16 rounding. Elements that are NaN in ``expected`` are ignored."""
    difference = (actual.float() - expected.float()).masked_fill(expected.isnan(), 0)
    return bool(difference.norm() <= MAX_RELATIVE_ERROR * expected.float().nan_to_num().norm())


@contextmanager
def use_inference_context(device: torch.device) -> Iterator[None]:
    """Overrides the caller's grad and autocast modes, so that cached tensors and compiled code suit every caller."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


def autocast_to(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    """Returns an autocast context, disabled for float32. Its weight cache is off, as graph capture requires."""
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled, cache_enabled=False)


def cast_matrices(dtype: torch.dtype, *modules: nn.Module) -> None:
    """Casts once what autocast would cast at every call. Norms, embeddings and buffers stay float32."""
    for module in modules:
        for layer in module.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                layer.to(dtype)


@contextmanager
def _pause_gc() -> Iterator[None]:
    """Collecting an unreferenced CUDA graph during a capture would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
