import gc
import weakref

import numpy as np
import pytest
import torch

from gaudit.engine import Graph, as_tensor, buffers
from gaudit.engine.backward import gradients
from gaudit.expressions import evaluate
from gaudit.records.case import Source

SHAPE = (2, buffers.SMALLEST + 3)


def address(array):
    return array.__array_interface__["data"][0]


def test_memory_is_used_again_once_nothing_refers_to_it():
    first = address(buffers.empty(SHAPE))
    in_between = np.empty(SHAPE)  # This would get the memory if it had been freed.
    assert address(buffers.empty(SHAPE)) == first != address(in_between)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1, ::2].T,
        lambda x: np.broadcast_to(x[0], (3, SHAPE[1])),
        lambda x: np.lib.stride_tricks.as_strided(x, (4,), (8,)),
        lambda x: x.view(np.int64),
        memoryview,
        torch.from_numpy,
    ],
)
def test_any_view_keeps_its_memory_from_being_handed_out(view):
    array = buffers.empty(SHAPE)
    taken, kept = address(array), view(array)
    del array
    others = [buffers.empty(SHAPE) for _ in range(4)]
    assert taken not in map(address, others)
    assert len(kept)


def test_a_graph_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        graph = Graph()
        x = graph.input("x", np.ones((2, 3)))
        (output,) = evaluate(Source("concat([x, cumprod(x, 1)]).sum()"), {"x": x}, graph).outputs.values()
        gradients(graph, [(output, as_tensor(1.0))], [x])
        alive = weakref.ref(graph)
        del graph, x, output
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("text", "in_torch"),
    [
        ("x[ids]", lambda x, ids: x[ids]),
        ("cumprod(1 + x / 99, 1)", lambda x, ids: (1 + x / 99).cumprod(1)),
        (
            "(x.T.reshape(2, -1, 512) @ x[:1024].reshape(2, 512, -1))",
            lambda x, ids: x.T.reshape(2, -1, 512) @ x[:1024].reshape(2, 512, -1),
        ),
    ],
)
def test_what_recycled_memory_held_never_shows(text, in_torch, monkeypatch):
    import gaudit.engine.kernels  # noqa: F401 - once loaded, they are used at any size.

    fresh = buffers.empty

    def soiled(shape):
        array = fresh(shape)
        array[...] = np.nan
        return array

    monkeypatch.setattr(buffers, "empty", soiled)
    random = np.random.default_rng(0)
    values, ids = random.normal(size=(2048, 1024)), random.integers(2048, size=1500)
    graph = Graph()
    scope = {"x": graph.input("x", values), "ids": graph.input("ids", ids)}
    (output,) = evaluate(Source(text), scope, graph).outputs.values()
    upstream = random.normal(size=output.shape)
    (gradient,) = gradients(graph, [(output, as_tensor(upstream))], [scope["x"]])

    x = torch.tensor(values, requires_grad=True)
    expected = in_torch(x, torch.tensor(ids))
    expected.backward(torch.tensor(upstream))
    np.testing.assert_allclose(output.value, expected.detach(), atol=1e-9)
    np.testing.assert_allclose(gradient.value, x.grad, atol=1e-9)
