"""A run of a graph in its own dtypes, which rounds at the boundary of each operator, and where that does harm."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from gaudit.checks.comparison import length
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.explain.origins import trace_non_finite
from gaudit.checks.explain.sketches import keep_step, sketch
from gaudit.engine.graph import Graph, Primitive, Role
from gaudit.engine.noise import rounded
from gaudit.engine.replay import Replay
from gaudit.problems.space import chunks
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
    if not np.isfinite(size := length(exact)):
        is_finite = np.isfinite(exact)
        exact, narrow = exact[is_finite], narrow[is_finite]
        size = length(exact)
    if not np.isfinite(error := _distance(exact, narrow)):
        is_large = np.abs(exact).max() > precision.largest / 2
        return Harm("overflows" if is_large else "is not finite in", precision.name)
    is_zeroed = error > precision.roundoff * size and 2 * np.count_nonzero(narrow) < np.count_nonzero(exact)
    if is_zeroed and np.abs(exact).max() < _SUBNORMAL_STEPS * precision.underflow:
        return Harm("underflows to zero in", precision.name)
    if is_zeroed or error > precision.roundoff ** (1 / 3) * size:
        return Harm("loses most of its digits in", precision.name)
    return None


def _distance(exact: Array, narrow: Array) -> float:
    if not (exact.flags.c_contiguous and narrow.flags.c_contiguous):
        return length(narrow - exact)
    exact, narrow = exact.ravel(), narrow.ravel()
    return length(np.array([length(narrow[each] - exact[each]) for each in chunks(slice(0, exact.size))]))


def narrow_values(
    function: GraphFunction, upstream: Array, wanted: Sequence[int], hold: Collection[Role]
) -> Iterator[tuple[int, Array]]:
    """Yield each wanted node with its value, as soon as that is known."""
    graph = function.graph
    return Replay.of_everything(graph, wanted, hold).stream(
        function.fed(upstream[None]) | _altered(graph), rounded(graph)
    )


def _altered(graph: Graph) -> dict[int, Array]:
    """A model's weights are kept as they are where the dtype would lose them. Return those, rounded."""
    changes = {}
    for index in graph.inputs.keys() & graph.stored.keys():
        values, dtype = graph.values[index], graph.stored[index]
        if values.size == 1 or _largest(values) > PRECISIONS[dtype].largest:
            changes[index] = round_to(values, dtype)
    return changes


def _largest(values: Array) -> float:
    return float(max(values.max(initial=0), -values.min(initial=0)))


class Cause(NamedTuple):
    """The node at which the harm to a result starts."""

    node: int
    harm: Harm
    size: float  # Of the largest true value there.
    sequel: str = ""  # How that leads to a NaN or an infinity.


class Damage:
    """A narrow run beside an exact one. It keeps just enough of each node to follow harm back to where it starts."""

    def __init__(self, function: GraphFunction, upstream: Array, precision: Precision, hold: Collection[Role]) -> None:
        self.graph, self.precision = function.graph, precision
        self._narrow, self._exact = dict[int, Array](), dict[int, Array]()  # Mostly sketches.
        self._harms: dict[int, Harm] = {}  # Among the operators' results and their cotangents.
        self._sizes: dict[int, float] = {}
        self._starts: dict[int, int] = {}
        self._results = {*function.outputs, *function.gradient_nodes}
        self._run(function.fed(upstream[None]), hold)

    def cause(self, index: int, found: Harm) -> Cause:
        """Explain the harm that was found in one of the outputs or gradients."""
        if found.is_finite:
            return self._cause_at(self._start_of(index), found)
        narrow, exact = (each.get(index, self.graph.outlines[index]) for each in (self._narrow, self._exact))
        birth = trace_non_finite(
            self.graph, index, ~np.isfinite(narrow) & np.isfinite(exact), self._narrow, self._exact
        )
        sequel = f"in {birth.origin}, {birth.calculation}"
        if (start := self._start_of(birth.node)) != birth.node:
            return self._cause_at(start, found)._replace(sequel=f", and then {sequel}")
        if self._size(birth.node) > self.precision.largest:
            return Cause(birth.node, Harm("overflows", self.precision.name), self._size(birth.node))
        own = Harm("is not finite in", self.precision.name)
        return Cause(birth.node, own, self._size(birth.node), f", where {birth.calculation}")

    def _run(self, fed: dict[int, Array], hold: Collection[Role]) -> None:
        graph, altered = self.graph, _altered(self.graph)
        step, exact_run = rounded(graph), Replay(graph, fed, sorted(graph.ancestors(self._results)))
        refed, exact_values = {index for index, _, _ in exact_run.steps}, exact_run.stream(fed)

        def exact(index: int) -> Array:
            """Both runs take their steps in the order of the nodes."""
            return next(each for at, each in exact_values if at == index) if index in refed else graph.values[index]

        def watched(index: int, primitive: Primitive, args: list[Array]) -> Array:
            result = step(index, primitive, args)
            self._note(index, result, partial(exact, index))
            keep_step(self._narrow, index, graph.nodes[index], args, result)
            return result

        for index, values in altered.items():
            self._note(index, values, partial(exact, index))
        self._narrow |= fed | altered
        deque(Replay.of_everything(graph, sorted(self._results), hold).stream(fed | altered, watched), maxlen=0)

    def _note(self, index: int, narrow: Array, compute_exact: Callable[[], Array]) -> None:
        is_finite, dtype = bool(np.isfinite(narrow).all()), self.graph.stored.get(index)
        if is_finite and not dtype and index not in self._results:
            return
        exact = compute_exact()
        if not is_finite:
            self._exact[index] = sketch(exact)
        if dtype and (found := harm(exact, narrow, PRECISIONS[dtype])):
            self._harms[index] = found
        if not is_finite or index in self._harms or index in self._results:
            self._sizes[index] = _finite_size(exact)

    def _cause_at(self, index: int, fallback: Harm) -> Cause:
        return Cause(index, self._harms.get(index, fallback), self._size(index))

    def _size(self, index: int) -> float:
        return self._sizes[index] if index in self._sizes else _finite_size(self.graph.values[index])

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


def _finite_size(values: Array) -> float:
    return float(np.abs(values).max(initial=0.0, where=np.isfinite(values)))
