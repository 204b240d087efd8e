"""Ways to make a case simpler. Each yields candidates that are strictly simpler, the boldest first."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gaudit.expressions import parse
from gaudit.records.case import Case, Expect, Source
from gaudit.records.dtypes import PRECISIONS, Array, round_to

_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("same_as", "loss", "outputs", "wrt", "step", "test_data", "device")),
    **{"expect": Expect(), "upstream": {}, "threads": (), "modes": (), "order": 1, "seed": 0},
}
_ELEMENTS_TRIED_ALONE = 24


def _without_keys(case: Case) -> Iterator[Case]:
    for key, default in _DEFAULTS.items():
        if (getattr(case, key) != default) if key not in ("expect", "upstream") else _is_set(getattr(case, key)):
            yield replace(case, **{key: default})
    for name, spec in case.inputs.items():
        if spec and spec.layout != "contiguous":
            yield replace(case, inputs={**case.inputs, name: replace(spec, layout="contiguous")})


def _is_set(value: Expect | Mapping[Any, Any]) -> bool:
    return any(value) if isinstance(value, Expect) else bool(value)


def _fewer_lines(case: Case) -> Iterator[Case]:
    """Only where the graph is itself what runs: other subjects compute what they compute."""
    subject = case.subject
    if not case.graph or _is_pinned(case) or (subject and (subject.target or subject.formulas)):
        return
    lines = [ast.unparse(statement) for statement in parse(case.graph)]
    shorter = [lines[:count] for count in _sizes_below(len(lines))]
    shorter += [lines[:at] + lines[at + 1 :] for at in range(len(lines) - 1)][:32]
    for candidate in shorter:
        yield replace(case, graph=Source("\n".join(candidate)))
    sources = [source for source in (case.graph, case.loss, case.same_as) if source]
    used = {
        node.id for source in sources for line in parse(source) for node in ast.walk(line) if isinstance(node, ast.Name)
    }
    if not used.issuperset(case.inputs):
        yield replace(case, inputs={name: spec for name, spec in case.inputs.items() if name in used})


def _smaller_shapes(case: Case) -> Iterator[Case]:
    """Cut axes of equal size together, as they usually must agree, and then in pairs and alone."""
    values = _values(case)
    for size in sorted({size for array in values.values() for size in array.shape if size > 1}, reverse=True):
        axes = [
            (name, axis) for name, array in values.items() for axis in range(array.ndim) if array.shape[axis] == size
        ]
        pairs = [[first, second] for first in axes for second in axes if first < second] if 2 < len(axes) <= 4 else []
        for group in [axes, *pairs, *([axis] for axis in axes if len(axes) > 1)]:
            for count in _sizes_below(size):
                for start in dict.fromkeys((0, size - count, (size - count + 1) // 2)):
                    cut = dict(values)
                    for name, axis in group:
                        cut[name] = cut[name].take(range(start, start + count), axis)
                    yield _with_values(case, cut)
                    # Indices into a cut axis must be brought into its new range.
                    wrapped = {
                        name: ids % count
                        for name, ids in cut.items()
                        if ids.dtype.kind == "i" and count <= ids.max(initial=0) < size
                    }
                    if wrapped:
                        yield _with_values(case, cut | wrapped)


def _sizes_below(size: int) -> list[int]:
    return sorted({count for count in (1, 2, 3, size // 2, size * 3 // 4, size - 2, size - 1) if 0 < count < size})


def _simpler_values(case: Case) -> Iterator[Case]:
    for name, array in _values(case).items():
        if array.dtype.kind != "f" or not array.size:
            continue
        counting = np.arange(1.0, array.size + 1).reshape(array.shape)
        is_special = (array == 0) | ~np.isfinite(array)
        candidates = [
            counting % 10,
            np.where(is_special, array, counting % 10),
            *(array.round(digits) for digits in range(4)),
        ]
        for at in range(array.size) if array.size <= _ELEMENTS_TRIED_ALONE else ():
            for value in (1.0, *(round(float(array.flat[at]), digits) for digits in range(3))):
                candidates.append(array.copy())
                candidates[-1].flat[at] = value
        for candidate in candidates:
            dtype = spec.dtype if (spec := case.inputs[name]) and spec.dtype in PRECISIONS else "float64"
            if _clutter(candidate, dtype) < _clutter(array, dtype):
                yield _with_values(case, {name: np.asarray(candidate + 0.0)})


def shortest_digits(values: Array, dtype: str) -> Array:
    """Return the numbers with the fewest digits that round to the same values in a dtype."""
    stored, shortest = round_to(values, dtype), np.array(values, float)
    for digits in range(9, 0, -1) if dtype != "float64" else ():
        typed = np.array([float(f"{value:.{digits}g}") for value in values.flat]).reshape(values.shape)
        shortest = np.where(round_to(typed, dtype) == stored, typed, shortest)
    return shortest


def _clutter(values: Array, dtype: str) -> int:
    sample = shortest_digits(values.reshape(-1)[:256], dtype)
    return sum(len(repr(float(value))) for value in sample)


def _is_pinned(case: Case) -> bool:
    """Whether the failure is against stated values, which hold for these inputs and this graph alone."""
    return _is_set(case.expect) or case.test_data is not None


def _values(case: Case) -> dict[str, Array]:
    if _is_pinned(case):
        return {}
    return {name: spec.value for name, spec in case.inputs.items() if spec and spec.value is not None}


def _with_values(case: Case, values: Mapping[str, Array]) -> Case:
    inputs = {name: spec and replace(spec, value=values.get(name, spec.value)) for name, spec in case.inputs.items()}
    return replace(case, inputs=inputs)


SIMPLIFICATIONS = (_without_keys, _fewer_lines, _smaller_shapes, _simpler_values)
