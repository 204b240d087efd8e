"""How a graph's results depend on the signs that its decompositions leave open."""

from collections.abc import Sequence

import numpy as np

from gaudit.engine.decompositions import left_open
from gaudit.engine.graph import Graph
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import Array

TANGLED = -1
_ROUNDING = 2.0**-36  # Of a result's largest element.
_ASIDE = 2.0**-6
_CONFIRMATIONS = 24  # Random choices of signs, each of which exposes a wrong label at least half of the time.


def here_and_aside(graph: Graph) -> dict[int, Array]:
    """A batch of two for each input: its value, and one a little off.

    A result that happens to be 0 does not show what it depends on, although its gradient does depend on that.
    """
    random, batches = np.random.default_rng(0), {}
    for index in graph.inputs:
        if (values := graph.values[index]).dtype.kind == "f":
            size = np.abs(values).max(initial=0.0, where=np.isfinite(values)) or 1.0
            batches[index] = np.concatenate([values, values + _ASIDE * size * random.uniform(0.5, 1, values.shape)])
    return batches


def sign_labels(graph: Graph, wanted: Sequence[int]) -> list[Array]:
    """Number the open signs from 1, and label each element of the wanted nodes with the one that it is multiplied by.

    The label is 0 if it depends on none, and `TANGLED` if it depends on them in any other way.
    """
    nodes, inputs, needed = left_open(graph, "signs"), here_and_aside(graph), sorted(graph.ancestors(wanted))
    known = dict(zip(needed, Replay(graph, inputs, needed, hold=())(inputs), strict=True))
    plain = [known[index] * 1.0 for index in wanted]
    labels = [np.zeros(each.shape[1:], np.int64) for each in plain]
    ends = np.cumsum([1, *(graph.values[index].size for index in nodes)])
    replay, numbers = Replay(graph, nodes, wanted, hold=()), np.arange(ends[-1])

    def with_signs(signs: Array) -> list[Array]:
        parts = zip(nodes, np.split(signs, ends)[1:], strict=False)
        return replay(known | {index: part.reshape(graph.values[index].shape) for index, part in parts})

    for bit in range(int(ends[-1] - 1).bit_length()):  # Each run gives one binary digit of every label.
        for label, old, new in zip(labels, plain, with_signs(1.0 - 2 * (numbers >> bit & 1)), strict=True):
            label += differs(new, old) << bit
    labels = [np.where(label < ends[-1], label, TANGLED) for label in labels]
    random = np.random.default_rng(0)
    for _ in range(_CONFIRMATIONS if any(label.any() for label in labels) else 0):
        signs = np.where(numbers, random.choice([-1.0, 1.0], len(numbers)), 1.0)
        for label, old, new in zip(labels, plain, with_signs(signs), strict=True):
            label[differs(new, old * signs[label])] = TANGLED
    return labels


def differs(new: Array, old: Array) -> Array:
    """Mark the elements that differ by more than rounding, anywhere in the batch."""
    largest = np.abs(old).max(initial=0.0, where=np.isfinite(old))
    return np.asarray(~np.isclose(new, old, rtol=0, atol=_ROUNDING * largest, equal_nan=True).all(0))
