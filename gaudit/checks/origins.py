"""Following a NaN back to the node that made it, and a gradient forward to the node that stops it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gaudit.checks.graph_function import GraphFunction
from gaudit.engine import Graph, Origin
from gaudit.engine.backward import differentiable
from gaudit.engine.elementwise import where
from gaudit.engine.graph import Primitive, Role
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import Array
from gaudit.records.findings import Finding, Severity

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}


class Birth(NamedTuple):
    """Where a value first stops being finite."""

    index: int
    origin: Origin
    calculation: str  # Such as "1 / 0 gives inf".

    def __str__(self) -> str:
        if self.origin.operator == "input":
            return f"the input {self.origin.name}, which holds {self.calculation}"
        return (
            f"the {'backward' if self.origin.backward else 'forward'} pass of {self.origin}, where {self.calculation}"
        )


def trace_non_finite(graph: Graph, index: int, mask: Array, values: Mapping[int, Array] | None = None) -> Birth:
    """Follow one marked element of a node back through the operands that were not finite either."""

    def value(at: int) -> Array:
        return values[at] if values and at in values else graph.values[at]

    position = tuple(np.argwhere(mask)[0])
    while True:
        primitive, args, _, origin = graph.nodes[index]
        result = value(index)[position]
        if primitive is None:
            return Birth(index, origin, f"{result:g}")
        if primitive.elementwise:
            places = [tuple(np.minimum(position, np.array(value(arg).shape) - 1)) for arg in args]
        else:
            places = [_worst_element(value(arg)) for arg in args]
        operands = [(arg, place) for arg, place in zip(args, places, strict=True) if value(arg).size]
        if primitive is where:
            operands = [operands[1 if value(args[0])[places[0]] else 2]]
        numbers = [float(value(arg)[place]) for arg, place in operands]
        culprits = [each for each, number in zip(operands, numbers, strict=True) if np.isnan(number)]
        # An infinity that was given, as in a mask, is no fault: the operation that turns it into NaN is.
        is_exact = primitive.role is Role.MOVES or not np.isnan(result)
        culprits += [
            (arg, place)
            for (arg, place), number in zip(operands, numbers, strict=True)
            if np.isinf(number) and (is_exact or _was_computed(graph, arg, value))
        ]
        if not culprits:
            return Birth(index, origin, f"{_spell(primitive, numbers)} gives {'NaN' if np.isnan(result) else result}")
        index, position = culprits[0]


def _was_computed(graph: Graph, index: int, value: Callable[[int], Array]) -> bool:
    """Whether a node's infinities arise in the graph, and are not just passed on from an input or a constant."""
    while graph.nodes[index].primitive:
        if not (passed_on := [arg for arg in graph.nodes[index].args if np.isinf(value(arg)).any()]):
            return True
        index = passed_on[0]
    return False


def _worst_element(values: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.abs(values * 1.0).argmax(), values.shape))) if values.size else ()


def _spell(primitive: Primitive, numbers: list[float]) -> str:
    spelt = [f"{number + 0.0:.6g}" for number in numbers]
    if primitive.name in _SYMBOLS:
        return f" {_SYMBOLS[primitive.name]} ".join(spelt)
    return (
        f"{primitive.name}({', '.join(spelt)})"
        if primitive.elementwise
        else f"{primitive.name} of values up to {' and '.join(spelt)}"
    )


def birth_of_gradient(function: GraphFunction, name: str, upstream: Array, marked: Array) -> Birth:
    """Trace the marked components of an input's gradient, under this upstream."""
    index = function.gradient_nodes[list(function.domain.shapes).index(name)]
    seen = function.fed(upstream[None])

    def keep(at: int, primitive: Primitive, args: list[Array]) -> Array:
        seen[at] = primitive.kernel(*args, **function.graph.nodes[at].params)
        return seen[at]

    (gradient,) = Replay(function.graph, list(seen), [index])(seen, keep)
    broken = ~np.isfinite(gradient)
    both = broken & marked.reshape(gradient.shape)
    return trace_non_finite(function.graph, index, both if both.any() else broken, seen)


def birth_of_output(function: GraphFunction) -> Birth:
    graph = function.graph
    index = next(index for index in function.outputs if not np.isfinite(graph.values[index]).all())
    return trace_non_finite(graph, index, ~np.isfinite(graph.values[index]))


def finding_at(
    origin: Origin, code: str, severity: Severity, message: str, name: str | None, hint: str | None = None
) -> Finding:
    return Finding(code, severity, message, name, str(origin), origin.location, hint)


def stopping_node(function: GraphFunction, index: int) -> int | None:
    """Return the first node on the way from an input to the outputs that passes no gradient back, or only zeros."""
    graph = function.graph
    active = differentiable(graph, [index])
    for at in sorted(function.forward_nodes):
        node = graph.nodes[at]
        if active.isdisjoint(node.args):
            continue
        if at not in active:
            if index not in function.cotangents and not _only_steers(function, at, active):
                return at
        elif at in function.cotangents and function.cotangents[at].batched.any():
            return at
    return next(
        (
            at
            for at in sorted(function.forward_nodes)
            if at not in active and not active.isdisjoint(graph.nodes[at].args)
        ),
        None,
    )


def _only_steers(function: GraphFunction, at: int, active: set[int]) -> bool:
    """Whether a choice just picks between values that still carry the gradient, as the comparison in a ReLU does."""
    origin = function.graph.nodes[at].origin
    same_operator = [
        index for index in range(at, max(function.forward_nodes) + 1) if function.graph.nodes[index].origin is origin
    ]
    return same_operator[-1] in active


def blocked(function: GraphFunction, name: str) -> Finding:
    index = function.inputs[list(function.domain.shapes).index(name)]
    if (stop := stopping_node(function, index)) is None:
        return Finding(
            "blocked", "warning", f"no gradient reaches {name}: the audited outputs do not depend on it", name
        )
    origin = function.graph.nodes[stop].origin
    if name in function.absent:
        return finding_at(origin, "blocked", "warning", f"no gradient reaches {name}: {origin} stops it", name)
    message = f"no gradient reaches {name} at these inputs: {origin} sends back only zeros"
    return finding_at(origin, "blocked", "warning", message, name)
