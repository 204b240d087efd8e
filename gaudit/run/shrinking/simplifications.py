"""Ways to make a case simpler. Each yields candidates that are strictly simpler, the boldest first."""

import ast
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from gaudit.expressions import names_read, parse
from gaudit.records.case import Case, Expect, Source
from gaudit.records.dtypes import INEXACT, Array, Shape, real_dtype, round_to
from gaudit.records.pairs import as_complex, as_pairs

_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("same_as", "loss", "outputs", "wrt", "step", "test_data", "device")),
    "threads": (),
    "modes": (),
    "order": 1,
    "seed": 0,
}
COUNTING = "i % 9 + 1"
_ELEMENTS_TRIED_ALONE = 24
_LINES_TRIED_ALONE = 32
_AXES_TRIED_IN_PAIRS = 4
_ELEMENTS_SAMPLED = 256
_MOST_DECIMALS = 3
_DIGITS_OF_FLOAT32 = 9  # Enough for every narrower dtype too.

Axis: TypeAlias = tuple[str, int]  # An input's name, and one of its axes.


def _without_keys(case: Case) -> Iterator[Case]:
    if any(case.expect):
        yield case._replace(expect=Expect())
    if case.upstream:
        yield case._replace(upstream={})
    for key, default in _DEFAULTS.items():
        if getattr(case, key) != default:
            yield case._replace(**{key: default})
    for name, spec in case.inputs.items():
        if spec and spec.layout != "contiguous":
            yield case._replace(inputs={**case.inputs, name: spec._replace(layout="contiguous")})


def _fewer_lines(case: Case) -> Iterator[Case]:
    """Only where the graph is itself what runs: other subjects compute what they compute."""
    subject = case.subject
    if not case.graph or _is_pinned(case) or (subject and (subject.target or subject.formulas)):
        return
    lines = [ast.unparse(statement) for statement in parse(case.graph)]
    shorter = [lines[:count] for count in _sizes_below(len(lines))]
    shorter += [lines[:at] + lines[at + 1 :] for at in range(len(lines) - 1)][:_LINES_TRIED_ALONE]
    for candidate in shorter:
        yield case._replace(graph=Source("\n".join(candidate)))
    used = names_read(case.graph, case.loss, case.second_graph)
    if not used.issuperset(case.inputs):
        yield case._replace(inputs={name: spec for name, spec in case.inputs.items() if name in used})


def _smaller_shapes(case: Case) -> Iterator[Case]:
    values = _values(case)
    sizes = {size for array in values.values() for size in array.shape if size > 1}
    for size in sorted(sizes, reverse=True):
        for axes, kept in itertools.product(_axes_to_cut(values, size), _ranges_to_keep(size)):
            for cut in _cuts(values, axes, kept, size):
                smaller = _with_values(case, cut)
                if (restated := _with_size_restated(smaller, size, len(kept))) is not None:
                    yield restated
                yield smaller


def _ranges_to_keep(size: int) -> Iterator[range]:
    """The start, the end and the middle of an axis, the shortest first."""
    for count in _sizes_below(size):
        for start in dict.fromkeys((0, size - count, (size - count + 1) // 2)):
            yield range(start, start + count)


def _axes_to_cut(values: Mapping[str, Array], size: int) -> Iterator[Sequence[Axis]]:
    """Axes of equal size together, as they usually must agree, and then in pairs and alone."""
    axes = [(name, axis) for name, array in values.items() for axis in range(array.ndim) if array.shape[axis] == size]
    yield axes
    if 2 < len(axes) <= _AXES_TRIED_IN_PAIRS:
        yield from itertools.combinations(axes, 2)
    if len(axes) > 1:
        yield from itertools.combinations(axes, 1)


def _cuts(values: Mapping[str, Array], axes: Sequence[Axis], kept: range, size: int) -> Iterator[dict[str, Array]]:
    """Yield the values cut down, and again with whatever may index the cut axes brought into their new range."""
    cut = dict(values)
    for name, axis in axes:
        cut[name] = cut[name].take(kept, axis)
    yield cut
    wrapped = {
        name: np.where(ids < 0, ids, ids % len(kept))  # A negative one may be a marker, such as `ignore_index`.
        for name, ids in cut.items()
        if ids.dtype.kind == "i" and len(kept) <= ids.max(initial=0) < size
    }
    if wrapped:
        yield cut | wrapped


def _with_size_restated(case: Case, old: int, new: int) -> Case | None:
    """Change a size where the case spells it out, as `layer_norm(x, [32])` and `init: {width: 32}` do."""
    graph = case.graph
    if graph and (text := re.sub(rf"\[{old}\]", f"[{new}]", graph.text)) != graph.text:
        graph = Source(text)
    init = {name: new if type(value) is int and value == old else value for name, value in case.init.items()}
    if graph is case.graph and all(init[name] is case.init[name] for name in init):
        return None
    return case._replace(graph=graph, init=init)


def _sizes_below(size: int) -> list[int]:
    return sorted({count for count in (1, 2, 3, size // 2, size * 3 // 4, size - 2, size - 1) if 0 < count < size})


def _simpler_values(case: Case) -> Iterator[Case]:
    for name, array in _values(case).items():
        if array.dtype.kind in "fc" and array.size:
            spec = case.inputs[name]
            dtype = spec.dtype if spec and spec.dtype in INEXACT else "float64"
            clutter = _clutter(array, dtype)
            simpler = (plainer for plainer in _plainer(array) if _clutter(plainer, dtype) < clutter)
            # Adding 0 turns the -0 that rounding leaves into 0.
            yield from (_with_values(case, {name: np.asarray(plainer + 0.0)}) for plainer in simpler)


def _plainer(array: Array) -> Iterator[Array]:
    if array.dtype.kind == "c":
        yield from map(as_complex, _plainer(as_pairs(array)))
        return
    is_special = (array == 0) | ~np.isfinite(array)
    for pattern in (np.ones(array.shape), counting(array.shape)):
        yield pattern
        if is_special.any():
            yield np.where(is_special, array, pattern)
    for digits in range(_MOST_DECIMALS + 1):
        yield array.round(digits)
    if array.size > _ELEMENTS_TRIED_ALONE:
        return
    for at, element in enumerate(array.ravel().tolist()):
        rounded = (round(element, digits) for digits in range(_MOST_DECIMALS))
        for value in dict.fromkeys((1.0, *rounded)):
            changed = array.copy()
            changed.flat[at] = value
            yield changed


def counting(shape: Shape) -> Array:
    """The values of the fill `COUNTING`: distinct neighbours, one digit each, and no zero."""
    return np.asarray(np.arange(np.prod(shape, dtype=float)).reshape(shape) % 9 + 1)


def shortest_digits(values: Array, dtype: str) -> Array:
    """Return the numbers with the fewest digits that round to the same values in a dtype."""
    if values.dtype.kind == "c":
        return as_complex(shortest_digits(as_pairs(values), real_dtype(dtype)))
    dtype = real_dtype(dtype)
    stored, shortest = round_to(values, dtype), np.array(values, float)
    if dtype == "float64":
        return shortest
    for digits in range(_DIGITS_OF_FLOAT32, 0, -1):
        typed = np.array([float(f"{value:.{digits}g}") for value in values.flat]).reshape(values.shape)
        shortest = np.where(round_to(typed, dtype) == stored, typed, shortest)
    return shortest


def _clutter(values: Array, dtype: str) -> tuple[int, bool, bool]:
    """How much there is to read. Among values that are as short, a constant is best, and then a count."""
    values = as_pairs(values)
    sample = shortest_digits(values.reshape(-1)[:_ELEMENTS_SAMPLED], dtype)
    characters = sum(len(repr(float(value))) for value in sample)
    is_constant = (values == values.flat[0]).all()
    return characters, not is_constant, not (is_constant or (values == counting(values.shape)).all())


def _is_pinned(case: Case) -> bool:
    """Whether the failure is against stated values, which hold for these inputs and this graph alone."""
    return any(case.expect) or case.test_data is not None


def _values(case: Case) -> dict[str, Array]:
    if _is_pinned(case):
        return {}
    return {name: spec.value for name, spec in case.inputs.items() if spec and spec.value is not None}


def _with_values(case: Case, values: Mapping[str, Array]) -> Case:
    inputs = {name: spec and spec._replace(value=values.get(name, spec.value)) for name, spec in case.inputs.items()}
    return case._replace(inputs=inputs)


SIMPLIFICATIONS = (_without_keys, _fewer_lines, _smaller_shapes, _simpler_values)
