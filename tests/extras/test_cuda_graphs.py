"""Graph capture and replay: real with a GPU, and emulated without one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch", reason="needs the sam or train extra")

import torch
from graph_emulation import emulate_cuda_graphs

from potvla.perception.cuda_graphs import GraphCache

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def use_graphs(monkeypatch):
    emulate_cuda_graphs(monkeypatch)


def make_cache(calls, **options):
    def scale_and_shift(x, scale):
        calls.append(len(x))
        return [x * scale + 1]

    return GraphCache(scale_and_shift, DEVICE, **options)


def test_least_recently_used_graph_is_evicted():
    calls = []
    cache = make_cache(calls, capacity=2)
    inputs = [torch.rand(size) for size in (1, 2, 1, 3, 1, 2)]
    outputs = [cache(x, 2)[0] for x in inputs]
    torch.testing.assert_close([output.cpu() for output in outputs], [2 * x + 1 for x in inputs])
    assert calls[::3] == [1, 2, 3, 2] and len(cache) == 2


def test_constant_argument_selects_graph():
    cache = make_cache([])
    assert [cache(torch.ones(1), scale)[0].item() for scale in (2, 3, 2)] == [3, 4, 3]


def test_wrong_graph_falls_back_to_eager(caplog):
    cache = GraphCache(lambda x: [x + torch.cuda.is_current_stream_capturing()], DEVICE)
    assert [cache(torch.full((size,), 2.0))[0].tolist() for size in (1, 1, 2)] == [[2], [2], [2, 2]]
    assert caplog.text.count("gives a different output") == 2


def test_failed_capture_falls_back_to_eager(caplog):
    def double_unless_capturing(x):
        doubled = 2 * x
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("operation not permitted")
        return [doubled]

    cache = GraphCache(double_unless_capturing, DEVICE)
    assert [cache(torch.full((1,), value))[0].item() for value in (1.0, 2.0)] == [2, 4]
    assert caplog.text.count("cannot be captured: operation not permitted") == 1


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a CUDA GPU")
def test_threads_capture_and_replay_concurrently():
    caches = [make_cache([], capacity=3) for _ in range(2)]

    def compute_sum(index):
        with torch.inference_mode(index % 3 == 0):
            return caches[index % 2](torch.full((1 + index % 5,), float(index), device="cuda"), 2)[0].sum().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_sum, range(40))) == [(1 + i % 5) * (2 * i + 1) for i in range(40)]
