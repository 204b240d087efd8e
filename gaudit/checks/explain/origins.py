"""Following a NaN back to the node that made it, and a gradient forward to the node that stops it."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.explain.sketches import keep_step
from gaudit.checks.explain.weights import idle_weights
from gaudit.checks.truth.truth import Truth
from gaudit.engine import Graph, Origin
from gaudit.engine.choices import stop_gradient
from gaudit.engine.elementwise import where
from gaudit.engine.graph import Primitive, Role
from gaudit.engine.replay import Replay
from gaudit.problems.recording import Recording
from gaudit.records.dtypes import Array
from gaudit.records.findings import Finding, Severity

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}
_SELECTING = ("Clip", "Max", "Min", "Where")  # A single number that these never pick is a bound that is not reached.
# One pass over a graph serves all its inputs.
_STOPS: WeakKeyDictionary[GraphFunction, tuple[dict[int, int], dict[int, int]]] = WeakKeyDictionary()


class Birth(NamedTuple):
    """Where a value first stops being finite."""

    node: int
    origin: Origin
    calculation: str  # Such as "1 / 0 gives inf".

    def __str__(self) -> str:
        if self.origin.operator == "input":
            return f"the input {self.origin.name}, which holds {self.calculation}"
        direction = "backward" if self.origin.backward else "forward"
        return f"the {direction} pass of {self.origin}, where {self.calculation}"


def trace_non_finite(
    graph: Graph,
    index: int,
    mask: Array,
    values: Mapping[int, Array] | None = None,
    exact: Mapping[int, Array] | None = None,
) -> Birth:
    """Follow one marked element of a node back through the operands that were not finite either.

    `values` replace the recorded ones. If they are those of a narrow run, `exact` are the same without rounding.
    """

    def value(at: int) -> Array:
        return values[at] if values and at in values else graph.values[at]

    def was_rounded(at: int, place: tuple[int, ...]) -> bool:
        return bool(exact and at in exact and np.isfinite(exact[at][place]))

    position = tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))
    while True:
        primitive, args, _, origin = graph.nodes[index]
        result = value(index)[position]
        if primitive is None:
            return Birth(index, origin, f"{result:g}")
        if primitive.elementwise:
            places = [tuple(map(int, np.minimum(position, np.array(value(arg).shape) - 1))) for arg in args]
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
            if np.isinf(number) and (is_exact or was_rounded(arg, place) or _was_computed(graph, arg, value))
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
    # The sign of a zero only tells in a divisor.
    spelt = [f"{number if primitive.name == 'div' else number + 0.0:.6g}" for number in numbers]
    if primitive.name in _SYMBOLS:
        return f" {_SYMBOLS[primitive.name]} ".join(spelt)
    if primitive.elementwise:
        return f"{primitive.name}({', '.join(spelt)})"
    return f"{primitive.name} of values up to {' and '.join(spelt)}"


def birth_of_gradient(function: GraphFunction, name: str, upstream: Array, marked: Array) -> Birth:
    """Trace the marked components of an input's gradient, under this upstream."""
    index = function.gradient_nodes[function.position_of(name)]
    fed = function.fed(upstream[None])
    seen, nodes = dict(fed), function.graph.nodes

    def keep(at: int, primitive: Primitive, args: list[Array]) -> Array:
        result = primitive.kernel(*args, **nodes[at].params)
        keep_step(seen, at, nodes[at], args, result)
        return result

    (gradient,) = Replay(function.graph, fed, [index])(fed, keep)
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
    """Return the node between an input and the outputs that passes it no gradient, or only zeros."""
    if function not in _STOPS:
        _STOPS[function] = _cuts(function), _silencers(function)
    cuts, silencers = _STOPS[function]
    return silencers.get(index) if index in function.cotangents else cuts.get(index)


def _cuts(function: GraphFunction) -> dict[int, int]:
    """For each node, the last one without a derivative that it reaches through nodes with one.

    An earlier one may only steer, as the comparison in a ReLU does. A value that is read as a plain number is no
    ancestor of the outputs, so its `stop_gradient` counts where nothing else does.
    """
    cuts: dict[int, tuple[bool, int]] = {}
    for index, arg, is_differentiable in _edges_backwards(function.graph):
        is_live = index in function.forward_nodes
        is_cut = is_live or function.graph.nodes[index].primitive is stop_gradient
        own = (is_live, index) if is_cut else None
        if cut := cuts.get(index) if is_differentiable else own:
            cuts[arg] = max(cut, cuts.get(arg, cut))
    return {index: cut for index, (_, cut) in cuts.items()}


def _silencers(function: GraphFunction) -> dict[int, int]:
    """For each node, the first one after it whose own gradient is not all zeros."""
    silencers: dict[int, int] = {}
    for index, arg, is_differentiable in _edges_backwards(function.graph):
        if is_differentiable and index in function.cotangents:
            found = index if function.cotangents[index].batched.any() else silencers.get(index)
            if found is not None:
                silencers[arg] = min(found, silencers.get(arg, found))
    return silencers


def _edges_backwards(graph: Graph) -> Iterator[tuple[int, int, bool]]:
    """Yield (node, argument, whether a gradient passes between them) for the forward pass, from its end."""
    for index in reversed(range(len(graph.nodes))):
        primitive, args, _, origin = graph.nodes[index]
        if primitive and not origin.backward:
            for position, arg in enumerate(args):
                yield index, arg, primitive.rule(position) is not None


def blocked_inputs(truth: Truth, function: GraphFunction, recording: Recording) -> Iterator[Finding]:
    """Warn of inputs that no gradient reaches. In a model, a gradient of zeros alone counts too."""
    problem, idle = truth.problem, idle_weights(truth.problem, recording, function.absent)
    for name in function.domain.shapes:
        is_silent = problem.model and not truth.tensors.largest[name][-1]
        is_blocked = name in function.absent or (is_silent and ((mask := truth.mask_of(name)) is None or mask.any()))
        if is_blocked and name not in idle and name not in problem.case.expect.grad and function.domain.sizes[name]:
            yield _blocked(function, name)


def _blocked(function: GraphFunction, name: str) -> Finding:
    index = function.inputs[function.position_of(name)]
    if (stop := stopping_node(function, index)) is None:
        message = f"no gradient reaches {name}: the audited outputs do not depend on it"
        return Finding("blocked", "warning", message, name)
    origin = function.graph.nodes[stop].origin
    if name in function.absent:
        return finding_at(origin, "blocked", "warning", f"no gradient reaches {name}: {origin} stops it", name)
    is_idle_bound = function.graph.values[index].size == 1 and origin.operator in _SELECTING
    message = f"no gradient reaches {name} at these inputs: {origin} sends back only zeros"
    return finding_at(origin, "blocked", "note" if is_idle_bound else "warning", message, name)
