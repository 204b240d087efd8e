"""The upstreams and expected values that a case states, as arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gaudit.engine import as_tensor
from gaudit.expressions import evaluate
from gaudit.functions.complex_tensor import held_constant, marked
from gaudit.problems.problem import Problem
from gaudit.problems.recording import output_named, with_identifiers
from gaudit.problems.tensors import make_tensor
from gaudit.records.case import PerOutput, Source, Stated
from gaudit.records.dtypes import Array, Shape, widen
from gaudit.records.errors import GauditError, Location
from gaudit.records.pairs import is_complex, natural, natural_shape


def by_output(stated: PerOutput, names: list[str], audited: list[str], place: Location | None) -> dict[str, Stated]:
    """Resolve positions and the key None, which stands for each audited output, to names."""
    for_each = dict.fromkeys(audited or names, stated[None]) if None in stated else {}
    return for_each | {output_named(key, names, place): each for key, each in stated.items() if key is not None}


def stated_values(problem: Problem, stated: Stated, name: str, shape: Shape, **further: Mapping[str, Array]) -> Array:
    """Return the values, in whatever shape they were stated; a lone number fills `shape`.

    Expressions see the inputs, and each of `further`: `output` and `upstream`, by output name. These and the
    result are in their natural form. Real values count as complex ones if `shape` is that of pairs.
    """
    values = _values(problem, stated, name, natural_shape(shape), is_complex(shape), further)
    return values.astype(np.complex128) if is_complex(shape) else values


def _values(
    problem: Problem, stated: Stated, name: str, shape: Shape, draws_complex: bool, further: Mapping[str, Any]
) -> Array:
    case = problem.case
    if not isinstance(stated, Source):
        if stated.value is not None and not stated.value.ndim and stated.shape is None:
            return np.broadcast_to(widen(stated.value), shape)
        is_exact = stated.value is not None and stated.value.dtype.kind in "ib" and stated.dtype is None
        dtype = stated.dtype or ("complex128" if draws_complex else "int64" if is_exact else "float64")
        fallback = shape if stated.value is None and stated.file is None else None
        return make_tensor(stated, name, dtype=dtype, seed=case.seed, params=case.constants, shape=fallback)

    scope: dict[str, Any] = {**case.constants, **dict.fromkeys(problem.order)}
    scope |= {name: marked(as_tensor(each.values), each.shape) for name, each in problem.inputs.items()}
    for key, arrays in further.items():
        tensors = tuple(map(held_constant, arrays.values()))
        scope[key] = tensors[0] if len(tensors) == 1 else tensors
    results = evaluate(stated, with_identifiers(scope), dtype=problem.dtype).outputs
    if len(results) != 1:
        raise GauditError(f"{name} must be one tensor, not {len(results)}", stated.locate(1, 0))
    (result,) = results.values()
    values = natural(result.value, result.shape)
    return values if values.ndim else np.broadcast_to(values, shape)


def place_of(stated: Stated) -> Location | None:
    return stated.locate(1, 0) if isinstance(stated, Source) else stated.location
