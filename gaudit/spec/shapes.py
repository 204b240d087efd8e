"""Shapes: sizes, sweep variables, and arithmetic on them."""

import ast
import math
from collections.abc import Iterable
from typing import Any

from gaudit.expressions import evaluate, name_among, parse
from gaudit.records.case import Source
from gaudit.records.dtypes import MAX_RANK, Array, Shape
from gaudit.records.errors import GauditError, LimitExceeded, did_you_mean
from gaudit.records.pairs import natural
from gaudit.spec import values
from gaudit.spec.nodes import Node, quote
from gaudit.spec.scalars import parse_number
from gaudit.spec.sweeps import Variables, Varying, combine


def read_shape(node: Node, variables: Variables) -> Any:
    def join(parts: dict[int, Shape]) -> Shape:
        shape = sum(parts.values(), ())
        check_rank(len(shape), node)
        return shape

    items = values.items(node)
    check_rank(len(items), node)
    return combine({position: _read_sizes(item, variables) for position, item in enumerate(items)}, join)


def _read_sizes(node: Node, variables: Variables) -> Any:
    """Read one item of a shape, which stands for several sizes if it is a variable that holds a list."""
    if not isinstance(node.value, str) or node.flaw or parse_number(node.value) is not None:
        return (_size(node),)
    if (variable := node.value) in variables:
        return Varying(lambda point: tuple(map(_size, values.items(point[variable]))))
    source = node.source()
    if not (used := _variables_in(source, node, variables)):
        return _calculate(source, node, {})
    return Varying(lambda point: _calculate(source, node, {name: point[name].plain() for name in used}))


def _variables_in(source: Source, node: Node, variables: Variables) -> list[str]:
    try:
        parts = [part for statement in parse(source) for part in ast.walk(statement)]
    except GauditError:
        raise node.expected("a list of sizes", "write a shape as [2, 3], or [n, 2*n] under a sweep") from None
    called = {part.func for part in parts if isinstance(part, ast.Call)}
    used = [name_among(part.id, variables) for part in parts if isinstance(part, ast.Name) and part not in called]
    for name in used:
        if name not in variables:
            hint = did_you_mean(name, variables) or f"write dims: {{{name}: 2}}, or sweep: {{{name}: [2, 3]}}"
            raise node.error(f"{quote(name)} is not a size or a sweep variable", hint)
    return used


def _calculate(source: Source, node: Node, scope: dict[str, Any]) -> Shape:
    sizes: list[Any] = []
    for result in evaluate(source, scope).outputs.values():
        check_rank(result.value.size, node)
        sizes += natural(result.value, result.shape).ravel().tolist()
    return tuple(map(_size, node.beside(sizes).value))


def _size(node: Node) -> int:
    return -1 if node.value == -1 else values.integer(node)


def check_rank(rank: int, node: Node) -> None:
    if rank > MAX_RANK:
        raise LimitExceeded(f"the tensor has more than {MAX_RANK} axes", node.location)


def reshaped(array: Array, shape: Iterable[int]) -> Array:
    sizes = list(shape)
    try:
        return array.reshape(sizes)
    except (ValueError, OverflowError):
        holds = "" if -1 in sizes else f", which holds {math.prod(sizes):,}"
        raise GauditError(f"{array.size:,} values do not fit the shape {sizes}{holds}") from None
