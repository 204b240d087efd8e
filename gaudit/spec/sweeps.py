"""Sweeps: their points, and values that vary from one point to the next.

A case is read once. What names a variable comes back as a `Varying`, and only that part is worked out at each point.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from gaudit.records.errors import LimitExceeded
from gaudit.spec import values
from gaudit.spec.nodes import Node, quote

MAX_SWEEP_POINTS = 1_000_000
MAX_SWEEP_VARIABLES = 100

Point: TypeAlias = Mapping[str, Node]
Variables: TypeAlias = Collection[str]
Reader: TypeAlias = Callable[[Node, Variables], Any]  # Returns a value, or a Varying that gives one.

_SPAN = re.compile(r"\s*([-+]?[0-9]{1,18})\s*\.\.\s*([-+]?[0-9]{1,18})\s*")


class Varying(NamedTuple):
    at: Callable[[Point], Any]


def combine(parts: Mapping[Any, Any], build: Callable[[dict[Any, Any]], Any] = dict) -> Any:
    """Build a value from its parts: now, or at each point if one of them varies."""
    varying = [(name, part.at) for name, part in parts.items() if isinstance(part, Varying)]
    if not varying:
        return build(dict(parts))

    def at(point: Point) -> Any:
        found = dict(parts)
        for name, part in varying:
            found[name] = part(point)
        return build(found)

    return Varying(at)


def transform(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change a value: now, or at each point if it varies."""
    if isinstance(value, Varying):
        return Varying(lambda point: change(value.at(point)))
    return change(value)


def fixed(read: Callable[[Node], Any]) -> Reader:
    return lambda node, _: read(node)


def swept(read: Callable[[Node], Any]) -> Reader:
    """Let a variable stand for the whole value."""

    def read_or_defer(node: Node, variables: Variables) -> Any:
        if (variable := node.text) is not None and variable in variables:
            return Varying(lambda point: read(point[variable]))
        return read(node)

    return read_or_defer


class _Span:
    """The values of `2..8`, made when they are asked for."""

    def __init__(self, variable: str, node: Node, numbers: range) -> None:
        self.variable, self.node, self.numbers = variable, node, numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Point]:
        return ({self.variable: self.node.beside(number)} for number in self.numbers)


Axis: TypeAlias = Sequence[Point] | _Span


class Sweep(NamedTuple):
    """Every combination of one choice from each axis. A list of points is a single axis."""

    variables: Mapping[str, Node] = {}  # Where each is named.
    axes: Sequence[Axis] = ()

    def points(self) -> Iterator[Point]:
        return _combinations({}, self.axes)

    def values_of(self, variable: str) -> list[Node]:
        listed = (point for axis in self.axes if not isinstance(axis, _Span) for point in axis)
        return [point[variable] for point in listed if variable in point]

    def extended(self, variable: str, choices: Node) -> "Sweep":
        axes = [*self.axes, _read_axis(variable, choices)]
        _check_size(math.prod(map(len, axes)), choices)
        return Sweep({**self.variables, variable: choices}, axes)

    def holding(self, variable: str, value: str) -> "Sweep":
        """Return the sweep with a variable held at one value, and without the points that this makes equal."""
        held = {variable: self.variables[variable].beside(value)}

        def hold(axis: Axis) -> Axis:
            if isinstance(axis, _Span) or variable not in axis[0]:
                return axis
            return _distinct([{**point, **held} for point in axis])

        return self._replace(axes=list(map(hold, self.axes)))


def _combinations(chosen: Point, axes: Sequence[Axis]) -> Iterator[Point]:
    """Unlike `itertools.product`, this does not first make every value of a long span."""
    if not axes:
        yield chosen
        return
    for choice in axes[0]:
        yield from _combinations({**chosen, **choice}, axes[1:])


def read_sweep(node: Node) -> Sweep:
    if isinstance(node.value, list) and node.value:
        return _read_points(values.items(node))
    listed = node.mapping("a mapping of variables to their values, or a list of points")
    variables, axes, count = _variables(node), [], 1
    for variable, choices in listed.items():
        axes.append(_read_axis(variable, choices))
        count *= len(axes[-1])
        _check_size(count, node)
    return Sweep(variables, axes)


def _read_points(nodes: list[Node]) -> Sweep:
    points = [node.mapping("a point, such as {m: 2, n: 3}") for node in nodes]
    variables = _variables(nodes[0])
    hint = "give each point every variable"
    for node, point in zip(nodes, points, strict=True):
        if extra := [name for name in point if name not in variables]:
            raise node.key(extra[0]).error(f"the first point has no {quote(extra[0])}", hint)
        if missing := [name for name in variables if name not in point]:
            raise node.error(f"this point has no {quote(missing[0])}", hint)
    return Sweep(variables, [_distinct([{name: point[name] for name in variables} for point in points])])


def _variables(node: Node) -> dict[str, Node]:
    if len(node.value) > MAX_SWEEP_VARIABLES:
        raise LimitExceeded(f"the sweep has more than {MAX_SWEEP_VARIABLES} variables", node.location)
    for name in node.value:
        if not name.isidentifier():
            raise node.key(name).error(f"{quote(name)} cannot name a variable", "use letters, digits and _")
    return {name: node.key(name) for name in node.value}


def _read_axis(variable: str, node: Node) -> Axis:
    if numbers := _read_span(node):
        return _Span(variable, node, numbers)
    if not isinstance(node.value, list | int | float | str) or node.value == [] or "," in (node.text or ""):
        raise node.expected("a list of values, or a range such as 2..8")
    spans = [(item, _read_span(item)) for item in values.items(node)]
    _check_size(sum(len(numbers) or 1 for _, numbers in spans), node)
    choices = (map(item.beside, numbers) if numbers else [item] for item, numbers in spans)
    return _distinct([{variable: choice} for several in choices for choice in several])


def _read_span(node: Node) -> range:
    """Return the numbers of `2..8`, or none if the node is something else."""
    typed = node.text or ""
    if ".." not in typed or not re.fullmatch(r"[-+0-9. ]*", typed):
        return range(0)
    if not (match := _SPAN.fullmatch(typed)):
        raise node.error(f"{quote(typed)} is not a range of whole numbers", "write 2..8, or list the values")
    if not (numbers := range(int(match[1]), int(match[2]) + 1)):
        raise node.error(f"the range {typed} is empty", f"write {match[2]}..{match[1]}")
    return numbers


def _distinct(points: Sequence[Point]) -> list[Point]:
    by_spelling = {repr([node.plain() for node in point.values()]): point for point in points}
    return list(by_spelling.values())


def _check_size(count: int, node: Node) -> None:
    if count > MAX_SWEEP_POINTS:
        message = f"the sweep has more than {MAX_SWEEP_POINTS:,} points"
        raise LimitExceeded(message, node.location, "use fewer values, or split it into several cases")
