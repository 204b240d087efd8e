"""A lean graph computes again what it has let go."""

import numpy as np
import torch

from gaudit.engine import Graph
from gaudit.engine.backward import gradients
from gaudit.engine.elementwise import tanh
from gaudit.engine.memory import memory_limit
from gaudit.engine.replay import Replay
from gaudit.functions.convolution import convolve


def test_gradients_and_replays_agree_with_pytorch_when_little_is_held():
    random = np.random.default_rng(0)
    x, other, upstream = random.normal(size=(3, 1, 4, 2000))
    w = random.normal(size=(4, 4, 3)) / 3
    with memory_limit(4 << 20):
        graph = Graph(lean=True)
    tensors = y, weight = graph.input("x", x), graph.input("w", w)
    for _ in range(8):
        y = y + tanh(convolve(y, weight, None, 1, [(1, 1)], 1, 1))
    found = gradients(graph, [(y, graph.input("upstream", upstream))], tensors)
    assert graph.elements < sum(each.size for each in graph.outlines) / 5

    changes = {tensors[0].index: other[None]}
    replayed = Replay(graph, changes, [each.index for each in found])(changes)
    for start, ours in ((x, [each.batched for each in found]), (other, replayed)):
        leaves = z, kernel = [torch.tensor(each, requires_grad=True) for each in (start, w)]
        for _ in range(8):
            z = z + torch.conv1d(z, kernel, padding=1).tanh()
        for (actual,), expected in zip(ours, torch.autograd.grad(z, leaves, torch.tensor(upstream)), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
