"""The backward sweep. It appends nodes like any other code, so a gradient can be replayed and differentiated."""

from collections.abc import Iterable, Sequence

from gaudit.engine.graph import Graph, Tensor
from gaudit.engine.movement import broadcast_to, sum_to


def differentiable(graph: Graph, wrt: Iterable[int]) -> set[int]:
    """Return the nodes that have a derivative with respect to some of `wrt`."""
    active = set(wrt)
    for index, (primitive, args, _, _) in enumerate(graph.nodes):
        if primitive and any(arg in active and primitive.rule(position) for position, arg in enumerate(args)):
            active.add(index)
    return active


def backward(graph: Graph, seeds: Iterable[tuple[Tensor, Tensor]], wrt: Sequence[Tensor]) -> dict[int, Tensor]:
    """Pull (output, upstream) pairs back to `wrt`, and return the cotangent of each node that they reach."""
    active = differentiable(graph, (tensor.index for tensor in wrt))
    cotangents: dict[int, Tensor] = {}

    def contribute(index: int, part: Tensor) -> None:
        total = cotangents[index] = graph.adopt(cotangents[index] + part if index in cotangents else part)
        if index in graph.stored:
            graph.store(total, graph.stored[index])

    for output, upstream in seeds:
        if output.graph is graph and output.index in active:
            contribute(output.index, upstream)
    for index in range(max(cotangents, default=-1), -1, -1):
        primitive, args, params, origin = graph.nodes[index]
        if primitive is None or index not in cotangents:
            continue
        graph.origin = origin._replace(backward=True)
        result, operands = graph.tensor(index), [graph.tensor(arg) for arg in args]
        for position, operand in enumerate(operands):
            if operand.index in active and (rule := primitive.rule(position)):
                part = rule(cotangents[index], result, *operands, **params)
                if primitive.elementwise:
                    part = sum_to(broadcast_to(part, result.shape), operand.shape)
                contribute(operand.index, part)
    return cotangents


def gradients(graph: Graph, seeds: Iterable[tuple[Tensor, Tensor]], wrt: Sequence[Tensor]) -> list[Tensor | None]:
    """Return the gradient of each of `wrt`, or None where no differentiable path leads to it."""
    cotangents = backward(graph, seeds, wrt)
    return [cotangents.get(tensor.index) for tensor in wrt]
