"""How the gradient travels through a graph, one operator at a time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import TypeAlias

import numpy as np

from gaudit.checks.arithmetic import precision_of
from gaudit.checks.comparison import length
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.explain import origins
from gaudit.checks.explain.failures import Context
from gaudit.checks.explain.harm import Cause, narrow_values
from gaudit.checks.explain.layers import in_order_of_ending, is_first_not_finite
from gaudit.checks.explain.precision import warn_of_precision_loss
from gaudit.checks.explain.weights import untaken_branches
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import Policy
from gaudit.checks.preparation import prepared, working_on
from gaudit.checks.truth.establish import establish
from gaudit.checks.truth.truth import Truth
from gaudit.checks.upstreams import draw_upstreams, stated_upstream
from gaudit.checks.verdicts.flaws import check_flaws
from gaudit.engine import Origin
from gaudit.problems.space import Space
from gaudit.records.case import Case
from gaudit.records.dtypes import FLOAT64, Array
from gaudit.records.errors import GauditError
from gaudit.records.flow import Flow, FlowNode, Statistics
from gaudit.records.results import Depth
from gaudit.subjects.protocol import Given, Request, default_names

_MOST_DEPTHS = 400

Event: TypeAlias = tuple[int, str]  # A node, and what happens there.


def flow(case: Case) -> Flow:
    """Follow the case's upstream. Without one, follow 1 from a scalar, and else a random one, as ones may cancel."""
    if not (case.graph or case.onnx):
        return _flow_by_layer(case)
    has_parameters = case.subject and case.subject.can.has_parameters and case.subject.target
    with working_on(case), prepared(case if has_parameters else case._replace(subject=None)) as (problem, recording, _):
        assert recording
        function = GraphFunction.of(problem, recording)
        stated = stated_upstream(problem, function.codomain, function.value, list(recording.outputs))
        upstreams = draw_upstreams(function.codomain, problem.space.size, problem.dtype, case.seed, stated)
        if case.upstream or function.codomain.size == 1:
            upstreams.rows[-1] = upstreams.stated
        ledger, precision = Ledger(), precision_of(problem, recording)
        upstreams = upstreams.only_at(np.isfinite(function.value))
        function.differentiate(upstreams.rows[-1])
        gradients, policy = function.gradient_tensors(upstreams.rows), Policy.of(case, precision)
        truth = establish(Truth(problem, "graph", function, upstreams, gradients), policy)
        check_flaws(ledger, truth, policy, Context(), is_audited=True)
        ledger.note(*origins.blocked_inputs(truth, function, recording))
        ledger.note(*untaken_branches(problem, recording, function.absent) if problem.model else ())
        causes = [] if precision is FLOAT64 else warn_of_precision_loss(ledger, truth, precision, function)
        events = _by_operator(function, [*_breaks(function), *(_harm_event(function, cause) for cause in causes)])
        results = _results(function)
        is_narrow = bool(problem.model and precision.is_half)
        statistics = _statistics_of(function, results, upstreams.rows[-1] if is_narrow else None)
        nodes = tuple(_flow_node(function, index, statistics, events) for index in results)
        return Flow(case.id, problem.dtype, nodes, ledger.most_telling_first(), problem.chosen)


def _flow_by_layer(case: Case) -> Flow:
    """A row for each call of a submodule, in the order in which the calls end."""
    with working_on(case), prepared(case._replace(reference=None)) as (problem, _, implementations):
        nodes, has_broken = list[FlowNode](), False
        if implementations.subject:
            request = Request.for_outputs(problem)
            outputs = (response := implementations.subject.run(request)).outputs
            codomain = Space(dict(zip(default_names(len(outputs)), response.shapes, strict=True)))
            stated = stated_upstream(problem, codomain, codomain.vector(outputs), list(codomain.shapes))
            upstreams = draw_upstreams(codomain, problem.space.size, problem.dtype, case.seed, stated)
            upstream = codomain.unpack(upstreams.stated if case.upstream or codomain.size == 1 else upstreams.rows[-1])
            with implementations.subject.layers(
                request._replace(
                    upstream=[
                        Given(each, problem.dtype, is_complex=at in response.complex)
                        for at, each in enumerate(upstream.values())
                    ]
                )
            ) as layers:
                for layer in (each for each in in_order_of_ending(layers) if each.outputs and not each.place):
                    is_first, gradient = not has_broken and is_first_not_finite(layer), layer.gradients.get(0)
                    has_broken |= is_first
                    statistics = _statistics(layer.outputs[0]), None if gradient is None else _statistics(gradient)
                    nodes.append(
                        FlowNode(
                            layer.path,
                            layer.kind,
                            layer.outputs[0].shape,
                            *statistics,
                            False,
                            ("first non-finite value",) * is_first,
                        )
                    )
    if not nodes:
        raise GauditError(f"{case.id} has no graph, model or submodule, so there are no nodes to follow")
    spoilt = [at for at, node in enumerate(nodes) if node.gradient and node.gradient.non_finite]
    for at in spoilt[-1:]:
        nodes[at] = nodes[at]._replace(events=(*nodes[at].events, "first non-finite gradient"))
    return Flow(case.id, problem.dtype, tuple(nodes), (), {})


def profile_of(function: GraphFunction) -> tuple[Depth, ...]:
    """The size of the gradient along the depth of a model."""
    graph = function.graph
    reached = [index for index in _results(function) if index in function.cotangents and index not in graph.inputs]
    return tuple(
        Depth(str(graph.nodes[index].origin), _statistics(function.cotangents[index].batched).rms)
        for index in reached[:: len(reached) // _MOST_DEPTHS + 1]
    )


def _results(function: GraphFunction) -> list[int]:
    """The nodes that stand for the source: operators' results, and differentiated inputs before their first use."""
    graph = function.graph
    computed = [index for index in sorted(function.forward_nodes) if graph.nodes[index].primitive]
    unused, moving, ordered = dict.fromkeys(function.inputs), set(function.inputs), []
    for index, following in zip_longest(computed, computed[1:]):
        _, args, _, origin = graph.nodes[index]
        for arg in args:
            if arg in unused:
                del unused[arg]
                ordered.append(arg)
        if not moving.isdisjoint(args):
            moving.add(index)
            if index in graph.stored or following is None or graph.nodes[following].origin is not origin:
                ordered.append(index)
    return [*unused, *ordered]


def _breaks(function: GraphFunction) -> Iterator[Event]:
    """Yield where values or gradients stop being finite, and where gradients stop."""
    graph = function.graph
    if not np.isfinite(function.value).all():
        yield origins.birth_of_output(function).node, "first non-finite value"
    for index, gradient in zip(function.inputs, function.gradient_nodes, strict=True):
        if (broken := ~np.isfinite(graph.values[gradient])).any():
            birth = origins.trace_non_finite(graph, gradient, broken)
            yield birth.node, f"first non-finite {'gradient' if birth.origin.backward else 'value'}"
        elif not graph.values[gradient].any() and (stop := origins.stopping_node(function, index)) is not None:
            yield stop, "stops the gradient"


def _harm_event(function: GraphFunction, cause: Cause) -> Event:
    is_backward = function.graph.nodes[cause.node].origin.backward
    return cause.node, f"gradient {cause.harm}" if is_backward else str(cause.harm)


def _by_operator(function: GraphFunction, events: Iterable[Event]) -> dict[Origin, list[str]]:
    grouped = defaultdict[Origin, list[str]](list)
    for index, words in events:
        if words not in (known := grouped[function.graph.nodes[index].origin._replace(backward=False)]):
            known.append(words)
    return grouped


def _statistics_of(function: GraphFunction, results: list[int], upstream: Array | None) -> dict[int, Statistics]:
    """Of these nodes and their cotangents. With an upstream, they are those of a run in the graph's own dtypes."""
    cotangents = function.cotangents
    wanted = sorted({*results, *(cotangents[index].index for index in results if index in cotangents)})
    if upstream is None:
        return {index: _statistics(function.graph.values[index]) for index in wanted}
    return {index: _statistics(values) for index, values in narrow_values(function, upstream, wanted, hold=())}


def _flow_node(
    function: GraphFunction, index: int, statistics: Mapping[int, Statistics], events: dict[Origin, list[str]]
) -> FlowNode:
    """An operator's events are taken out of `events`, so that only the first of its results shows them."""
    graph = function.graph
    origin, cotangent = graph.nodes[index].origin, function.cotangents.get(index)
    return FlowNode(
        origin.name or str(origin),
        origin.operator,
        graph.tensor(index).shape,
        statistics[index],
        None if cotangent is None else statistics[cotangent.index],
        index in graph.inputs,
        tuple(events.pop(origin, ())),
    )


def _statistics(values: Array) -> Statistics:
    values = np.abs(values) if values.dtype.kind == "c" else values
    is_finite = np.isfinite(values)
    finite = np.asarray(values if is_finite.all() else values[is_finite], float)
    rms = length(finite) / math.sqrt(max(finite.size, 1))
    zeros = 1 - np.count_nonzero(values) / values.size if values.size else 0.0
    return Statistics(rms, float(np.abs(finite).max(initial=0.0)), float(zeros), values.size - finite.size)
