"""A run of a graph in its own dtypes, which rounds at the boundary of each operator, and where that does harm."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gaudit.checks.comparison import length
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.explain.origins import trace_non_finite
from gaudit.engine.graph import Role
from gaudit.engine.noise import rounded
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import PRECISIONS, Array, Precision, round_to

HELD = (Role.CHOOSES,)  # A choice that rounding tips is another valid piece, not a loss of digits.
_SUBNORMAL_STEPS = 2**12  # Zeros in place of values much larger than this many of the smallest are no underflow.


class Harm(NamedTuple):
    """What rounding does to a tensor."""

    kind: Literal["overflows", "underflows to zero in", "loses most of its digits in", "is not finite in"]
    dtype: str

    def __str__(self) -> str:
        return f"{self.kind} {self.dtype}"

    @property
    def is_finite(self) -> bool:
        return self.kind not in ("overflows", "is not finite in")


def harm(exact: Array, narrow: Array, precision: Precision) -> Harm | None:
    if not (is_finite := np.isfinite(exact)).all():
        exact, narrow = exact[is_finite], narrow[is_finite]
    error, size = length(narrow - exact), length(exact)
    if not np.isfinite(error):
        is_large = np.abs(exact).max() > precision.largest / 2
        return Harm("overflows" if is_large else "is not finite in", precision.name)
    is_zeroed = 2 * np.count_nonzero(narrow) < np.count_nonzero(exact) and error > precision.roundoff * size
    if is_zeroed and np.abs(exact).max() < _SUBNORMAL_STEPS * precision.underflow:
        return Harm("underflows to zero in", precision.name)
    if is_zeroed or error > precision.roundoff ** (1 / 3) * size:
        return Harm("loses most of its digits in", precision.name)
    return None


def narrow_values(
    function: GraphFunction,
    upstream: Array,
    wanted: Sequence[int],
    hold: Collection[Role],
    watch: Callable[[int, Array], None] | None = None,
) -> Iterator[tuple[int, Array]]:
    """Yield each wanted node with its value, as soon as that is known."""
    graph, changes = function.graph, function.fed(upstream[None])
    for index in graph.inputs.keys() & graph.stored.keys():  # A model's weights may lie outside the dtype's range.
        values = graph.values[index]
        largest = max(values.max(initial=0), -values.min(initial=0))
        if values.size == 1 or largest > PRECISIONS[graph.stored[index]].largest:
            changes[index] = round_to(values, graph.stored[index])
            if watch:
                watch(index, changes[index])
    return Replay.of_everything(graph, wanted, hold).stream(changes, rounded(graph, watch))


class Cause(NamedTuple):
    """The node at which the harm to a result starts."""

    node: int
    harm: Harm
    size: float  # Of the largest true value there.
    sequel: str = ""  # How that leads to a NaN or an infinity.


class Damage:
    """A narrow run with all its values kept, so that harm can be followed back to where it starts."""

    def __init__(self, function: GraphFunction, upstream: Array, precision: Precision, hold: Collection[Role]) -> None:
        self.graph, self.precision, self.fed = function.graph, precision, function.fed(upstream[None])
        self.results = [*function.outputs, *function.gradient_nodes]
        self.narrow = dict(self.fed)
        dict(narrow_values(function, upstream, self.results, hold, self.narrow.__setitem__))
        self._starts: dict[int, int] = {}

    def cause(self, index: int, found: Harm) -> Cause:
        """Explain the harm that was found in one of the outputs or gradients."""
        if found.is_finite:
            return self._cause_at(self._start_of(index), found)
        broken = ~np.isfinite(self.narrow[index]) & np.isfinite(self._exact[index])
        birth = trace_non_finite(self.graph, index, broken, self.narrow, self._exact)
        sequel = f"in {birth.origin}, {birth.calculation}"
        if (start := self._start_of(birth.node)) != birth.node:
            return self._cause_at(start, found)._replace(sequel=f", and then {sequel}")
        if self._size(birth.node) > self.precision.largest:
            return Cause(birth.node, Harm("overflows", self.precision.name), self._size(birth.node))
        own = Harm("is not finite in", self.precision.name)
        return Cause(birth.node, own, self._size(birth.node), f", where {birth.calculation}")

    def _cause_at(self, index: int, fallback: Harm) -> Cause:
        return Cause(index, self._harms.get(index, fallback), self._size(index))

    def _size(self, index: int) -> float:
        exact = self._exact.get(index, self.graph.values[index])
        return float(np.abs(exact).max(initial=0.0, where=np.isfinite(exact)))

    @cached_property
    def _exact(self) -> dict[int, Array]:
        wanted = sorted({*self.narrow, *self.results})
        return dict(zip(wanted, Replay(self.graph, self.fed, wanted)(self.fed), strict=True))

    @cached_property
    def _harms(self) -> dict[int, Harm]:
        """The harmed ones among the operators' results and their cotangents."""
        stored = self.graph.stored
        found = (
            (index, harm(self._exact[index], narrow, PRECISIONS[stored[index]]))
            for index, narrow in self.narrow.items()
            if index in stored
        )
        return {index: each for index, each in found if each}

    def _start_of(self, index: int) -> int:
        """Go back for as long as an operand is harmed too. Harm that a sound result has absorbed explains nothing."""
        path = []
        while index not in self._starts:
            path.append(index)
            harmed = [operand for operand in self._operands(index) if operand in self._harms]
            if not harmed:
                self._starts[index] = index
            index = max(harmed, default=index)
        self._starts |= dict.fromkeys(path, self._starts[index])
        return self._starts[index]

    def _operands(self, index: int) -> Iterable[int]:
        """The nearest stored values that a node is computed from."""
        found, waiting = set[int](), list(self.graph.nodes[index].args)
        while waiting:
            if (at := waiting.pop()) not in found and self.graph.outlines[at].dtype.kind == "f":
                found.add(at)
                waiting += () if at in self.graph.stored else self.graph.nodes[at].args
        return found & self.graph.stored.keys()
