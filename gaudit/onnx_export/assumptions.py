"""What a recording has settled from the sizes of its inputs, and whether the formulas for that hold at all sizes.

A few recordings cannot show that a model branches at a length of 100. The arithmetic that decides it can be replayed.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from gaudit.engine import Graph, Origin
from gaudit.engine.graph import Node
from gaudit.onnx_export.dynamic import DependsOnSize, are_equal
from gaudit.onnx_export.formulas import Fitter, Listed, NoFormula
from gaudit.records.dtypes import Array

_TRIED = np.array([*range(1, 1025), *(2**power + step for power in range(11, 21) for step in (-1, 0, 1))])


class Assumptions(NamedTuple):
    """The part of a graph that computes what was settled."""

    nodes: dict[int, Node]
    values: dict[int, Array]  # Of the constants, and of the settled nodes.
    settled: list[tuple[Origin, int]]

    @classmethod
    def of(cls, graph: Graph) -> "Assumptions":
        settled = [(origin, index) for origin, index in graph.settled if index is not None]
        nodes = {index: graph.nodes[index] for index in sorted(graph.ancestors(index for _, index in settled))}
        kept = {index for _, index in settled}.union(index for index, node in nodes.items() if not node.primitive)
        return cls(nodes, {index: graph.values[index].copy() for index in kept}, settled)


class Breach(NamedTuple):
    sizes: tuple[int, ...]
    origin: Origin


def breaches(recorded: Sequence[Assumptions], fitter: Fitter) -> Iterator[Breach]:
    """Yield, for each axis and on either side of the recorded sizes, the nearest size at which a formula is wrong."""
    first, base = recorded[0], fitter.samples[0]
    for each in zip_longest(*(each.settled for each in recorded)):
        if len(set(each)) > 1:
            raise DependsOnSize(f"{next(filter(None, each[::-1]))[0]} takes other steps at other sizes")
    if any(each.values.keys() != first.values.keys() for each in recorded):
        raise DependsOnSize(f"{first.settled[-1][0]} takes other steps at other sizes")
    tables = {}
    for index in first.values:
        if not are_equal(arrays := [each.values[index] for each in recorded]):
            try:
                if not isinstance(table := fitter.tensor(arrays), Listed):
                    raise NoFormula
            except NoFormula:
                origin = next(origin for origin, at in first.settled if at >= index)
                raise DependsOnSize(
                    f"{origin} takes a path or a shape that is no sum or product of the sizes"
                ) from None
            tables[index] = table
    for axis, size in enumerate(base):
        for tried in (_TRIED[size < _TRIED], _TRIED[size > _TRIED][::-1]):
            sizes = [tried if at == axis else np.full_like(tried, each) for at, each in enumerate(base)]
            if wrong := _first_wrong(first, {index: _at(each, sizes) for index, each in tables.items()}):
                yield Breach(tuple(int(each[wrong[0]]) for each in sizes), wrong[1])


def _at(table: Listed, sizes: Sequence[Array]) -> Array:
    """With a row for each of the sizes, in place of the recording's batch axis."""
    columns = [np.broadcast_to(each.at(sizes), len(sizes[0])) for each in table.elements]
    return np.stack(columns, 1).reshape(-1, *table.shape[1:])


def _first_wrong(recorded: Assumptions, fitted: dict[int, Array]) -> tuple[int, Origin] | None:
    values: dict[int, Array] = {}
    for index, (primitive, args, params, origin) in recorded.nodes.items():
        if primitive is None:
            own = recorded.values[index]
            values[index] = fitted[index].astype(own.dtype) if index in fitted else own
            continue
        try:
            values[index] = primitive.kernel(*(values[arg] for arg in args), **params)
        except (ValueError, IndexError):
            raise DependsOnSize(f"{origin} decides a path or a shape from a tensor of that size") from None
    wrong = []
    for origin, index in recorded.settled:
        differs = values[index] != fitted.get(index, recorded.values[index])
        if differs.any():
            wrong.append((int(differs.reshape(len(differs), -1).any(1).argmax()), origin))
    return min(wrong, key=lambda each: each[0], default=None)
