"""What a recording reveals about its inputs: which are indices or conditions, and how far an index may go."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

import numpy as np

from gaudit.engine import Graph
from gaudit.engine.choices import equal, less, less_equal
from gaudit.engine.graph import Role
from gaudit.engine.rows import WrongKind, in_range
from gaudit.records.case import TensorSpec

Result = TypeVar("Result")
_FEW = 8
_CASTS = ("truncate", "wrap", "wrap_between")


def with_inferred_types(
    attempt: Callable[[], Result],
    specs: dict[str, TensorSpec],
    remake: Callable[[str], None],
    typed: Collection[str] = (),
) -> Result:
    """Repeat an attempt to record, each time giving its dtype to an input that turns out an index or a condition.

    That changes its entry in `specs`, and then calls `remake`. The `typed` inputs have a dtype from elsewhere.
    """
    while True:
        try:
            return attempt()
        except WrongKind as error:
            untyped = [name for name in error.inputs if name in specs and name not in typed and _is_open(specs[name])]
            if not untyped:
                raise
            for name in untyped:
                specs[name] = specs[name]._replace(dtype=error.dtype)
                remake(name)


def _is_open(spec: TensorSpec) -> bool:
    value = spec.value
    return spec.dtype is None and (value is None or (value.dtype.kind != "c" and bool((value % 1 == 0).all())))


def index_limits(graph: Graph) -> dict[str, int]:
    """Return, for each integer input that ends up as an index, the size of the smallest axis that it indexes."""
    limits: dict[int, int] = {}
    for index in reversed(range(len(graph.nodes))):
        primitive, args, params, _ = graph.nodes[index]
        limit = params["size"] if primitive is in_range else limits.get(index)
        if limit is None:
            continue
        # A table that is looked up passes its values on, but the ids of the look-up have a range of their own.
        for arg in args[:1] if primitive and primitive.name == "take_rows" else args:
            if graph.outlines[arg].dtype.kind == "i":
                limits[arg] = min(limit, limits.get(arg, limit))
    return {name: limits[index] for index, name in graph.inputs.items() if index in limits}


def index_ranges(limits: Mapping[str, int]) -> Iterator[dict[str, tuple[int, int]]]:
    """Yield ranges to try, the widest first: an index that is shifted or scaled before its use needs a smaller one."""
    for share in (1, 2, 4):
        yield {name: (0, max(limit // share - 1, 0)) for name, limit in limits.items()}


def compared_values(graph: Graph) -> dict[str, list[int]]:
    """Return, for each integer input that is compared as it is, the whole numbers that it is compared with."""
    copies = {index: name for index, name in graph.inputs.items() if graph.values[index].dtype.kind == "i"}
    varying, found = set(graph.inputs), dict[str, set[int]]()
    for index, (primitive, args, _, _) in enumerate(graph.nodes):
        if primitive is None or varying.isdisjoint(args):
            continue
        varying.add(index)
        if primitive in (equal, less, less_equal):
            for own, other in (args, args[::-1]):
                if own in copies and other not in varying:
                    values = np.unique(graph.values[other]) * 1.0
                    found.setdefault(copies[own], set()).update(map(int, values[np.abs(values) < 2**53]))
        elif args[0] in copies and (primitive.role is Role.MOVES or primitive.name in _CASTS):
            copies[index] = copies[args[0]]
    return {name: sorted(values) for name, values in found.items() if values}


def branching_values(graph: Graph) -> dict[str, list[int]]:
    """Return values of each integer input that put its comparisons on either side.

    A long list that decides no path is a code, such as a one-hot one, and its ends stand for it.
    """
    settling, found = settling_inputs(graph), {}
    for name, values in compared_values(graph).items():
        tried = values if name in settling or len(values) <= _FEW else [values[0], values[-1]]
        found[name] = [*tried, values[-1] + 1, *([values[0] - 1] if values[0] else [])]
    return found


def settling_inputs(graph: Graph) -> set[str]:
    """The inputs that decide a path, a shape or a setting."""
    deciding = graph.ancestors(index for _, index in graph.settled if index is not None)
    return {name for index, name in graph.inputs.items() if index in deciding}
