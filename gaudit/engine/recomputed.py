"""The values of a large graph, of which most are let go and computed again when they are asked for."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from gaudit.records.dtypes import Array

if TYPE_CHECKING:
    from gaudit.engine.graph import Node

_SMALLEST = 1 << 12  # Elements. Less is not worth letting go.
_MOST_WORK = 32  # A value is kept if getting it again would touch more than so many times its elements.
_FEWEST_RECENT = 3  # The operands and the result of one step.


class Recomputed:
    """Stands in for the list of a graph's values. Kernels are deterministic, so a value comes back with the same bits.

    `outlines` has each value that is kept, and for the others an array of their shape and type that takes no memory.
    Those that were used last stay too, up to `room` elements.
    """

    def __init__(self, nodes: Sequence["Node"], outlines: list[Array], room: int) -> None:
        self.nodes, self.outlines, self.room = nodes, outlines, room
        self._work: dict[int, int] = {}  # For each value that is not kept, the elements touched to get it again.
        self._sizes: dict[int, int] = {}  # And those that it holds, which for a view are not its own.
        self._recent: dict[int, Array] = {}
        self._held = 0

    def __getitem__(self, index: int) -> Array:
        if index not in self._work:
            return self.outlines[index]
        known, missing, waiting = dict[int, Array](), set[int](), [index]
        while waiting:
            if (at := waiting.pop()) not in self._work:
                known[at] = self.outlines[at]
            elif at in self._recent:
                known[at] = self._recent[at] = self._recent.pop(at)
            elif at not in missing:
                missing.add(at)
                waiting += self.nodes[at].args
        last_reader = {arg: at for at in sorted(missing) for arg in self.nodes[at].args}
        for at in sorted(missing):
            primitive, args, params, _ = self.nodes[at]
            assert primitive
            with np.errstate(all="ignore"):
                known[at] = primitive.kernel(*(known[arg] for arg in args), **params)
            self._remember(at, known[at])
            for arg in {arg for arg in args if last_reader[arg] == at}:
                del known[arg]
        return known[index]

    def sources(self, indices: Iterable[int]) -> list[int]:
        """The kept values from which these are computed again. One that is kept is its own source."""
        found, waiting = set[int](), list(indices)
        while waiting:
            if (at := waiting.pop()) not in found:
                found.add(at)
                waiting += self.nodes[at].args if at in self._work else ()
        return sorted(found - self._work.keys())

    def with_sources(self, values: Mapping[int, Array]) -> "Recomputed":
        """The values that follow from other sources. It holds none of those that it computes."""
        other = copy(self)
        other.outlines = [values.get(index, each) for index, each in enumerate(self.outlines)]
        other.room, other._recent, other._held = 0, {}, 0
        return other

    def outline_of_new(self, value: Array, operands: Sequence[Array], *, is_dear: bool) -> Array:
        """Decide whether the value of the node that was just appended is kept. Return what to put in `outlines`."""
        index = len(self.outlines)
        args = self.nodes[index].args
        viewed = next((arg for arg, each in zip(args, operands, strict=True) if np.may_share_memory(value, each)), None)
        if viewed is not None:
            if viewed not in self._work:
                return value
            work, size = self._work[viewed], self._sizes[viewed]
        else:
            work, size = value.size + sum(self.outlines[arg].size + self._work.get(arg, 0) for arg in args), value.size
            if is_dear or size < _SMALLEST or work > _MOST_WORK * size or value.dtype.kind != "f":
                return value
        self._work[index], self._sizes[index] = work, size
        self._remember(index, value)
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)

    def _remember(self, index: int, value: Array) -> None:
        if not self.room:
            return
        self._recent[index] = value
        self._held += self._sizes[index]
        while self._held > self.room and len(self._recent) > _FEWEST_RECENT:
            oldest = next(iter(self._recent))
            self._held -= self._sizes[oldest]
            del self._recent[oldest]
