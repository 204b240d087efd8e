"""How a graph's results depend on the signs that its decompositions leave open."""

from collections.abc import Sequence

import numpy as np

from gaudit.engine.decompositions import left_open
from gaudit.engine.graph import Graph
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import Array

TANGLED = -1
_ROUNDING = 2.0**-36  # Of a result's largest element.
_CONFIRMATIONS = 24  # Random choices of signs, each of which exposes a wrong label at least half of the time.


def sign_labels(graph: Graph, wanted: Sequence[int]) -> list[Array]:
    """Number the open signs from 1, and label each element of the wanted nodes with the one that it is multiplied by.

    The label is 0 if it depends on none, and `TANGLED` if it depends on them in any other way.
    """
    nodes, recorded = left_open(graph, "signs"), [graph.values[index] * 1.0 for index in wanted]
    labels = [np.zeros(each.shape, np.int64) for each in recorded]
    ends = np.cumsum([1, *(graph.values[index].size for index in nodes)])
    replay, numbers = Replay(graph, nodes, wanted, hold=()), np.arange(ends[-1])

    def with_signs(signs: Array) -> list[Array]:
        parts = zip(nodes, np.split(signs, ends)[1:], strict=False)
        return replay({index: part.reshape(graph.values[index].shape) for index, part in parts})

    for bit in range(int(ends[-1] - 1).bit_length()):  # Each run gives one binary digit of every label.
        for label, old, new in zip(labels, recorded, with_signs(1.0 - 2 * (numbers >> bit & 1)), strict=True):
            label += differs(new, old) << bit
    labels = [np.where(label < ends[-1], label, TANGLED) for label in labels]
    random = np.random.default_rng(0)
    for _ in range(_CONFIRMATIONS if any(label.any() for label in labels) else 0):
        signs = np.where(numbers, random.choice([-1.0, 1.0], len(numbers)), 1.0)
        for label, old, new in zip(labels, recorded, with_signs(signs), strict=True):
            label[differs(new, old * signs[label])] = TANGLED
    return [label[0] for label in labels]


def differs(new: Array, old: Array) -> Array:
    """Mark the elements that differ by more than rounding."""
    largest = np.abs(old).max(initial=0.0, where=np.isfinite(old))
    return ~np.isclose(new, old, rtol=0, atol=_ROUNDING * largest, equal_nan=True)
