"""The inputs of a spec, with the dtypes and ranges that their use in the graph implies."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from gaudit.build.fills import random_kind
from gaudit.build.indices import index_limits, index_ranges, with_inferred_types
from gaudit.build.problem import Input, Problem
from gaudit.build.recording import Recording, record
from gaudit.build.tensors import make_tensor, read_stored
from gaudit.records.case import Case, TensorSpec
from gaudit.records.dtypes import INTEGERS, PRECISIONS, Array, Shape, round_to, widen
from gaudit.records.errors import Refusal


def make_input(
    case: Case,
    name: str,
    spec: TensorSpec,
    dtype: str,
    *,
    shape: Shape | None = None,
    default_range: tuple[float, float] | None = None,
) -> Input:
    """Make one input. `dtype` serves unless the spec, or the file or values that it gives, say otherwise."""
    if spec.file and not spec.dtype:
        stored = read_stored(spec, name)
        own = stored.dtype.name if stored.dtype.kind in "iub" and shape is None else None
        spec = spec._replace(file=None, key=None, value=widen(stored), dtype=own)
    holds_booleans = spec.value is not None and spec.value.dtype.kind == "b" and shape is None
    dtype = spec.dtype or ("bool" if holds_booleans else dtype)
    values = make_tensor(
        spec, name, dtype=dtype, seed=case.seed, params=case.params, shape=shape, default_range=default_range
    )
    return Input(values, dtype, spec.layout, spec.grad, spec.range, spec.structure)


def is_left_to_chance(spec: TensorSpec) -> bool:
    return random_kind(spec) is not None and spec.value is None and spec.file is None and spec.range is None


def problem_without_graph(case: Case, parameters: Mapping[str, Array]) -> Problem:
    dtype = case.dtype or "float64"
    inputs = {
        name: make_input(case, name, spec, dtype, shape=_shape_of(parameters.get(name))) if spec else None
        for name, spec in case.inputs.items()
    }
    return Problem(case, dtype, _with_parameters(inputs, parameters, dtype))


def problem_with_graph(
    case: Case, parameters: Mapping[str, Array], record: Callable[[Problem], Recording] = record
) -> tuple[Problem, Recording]:
    """Record the graph, and again whenever that shows an input to be an index or a condition."""
    dtype = case.dtype or "float64"
    specs = {name: spec for name, spec in case.inputs.items() if spec}
    free = {name for name, spec in specs.items() if spec.dtype in INTEGERS and is_left_to_chance(spec)}

    def made(name: str, default_range: tuple[float, float] | None) -> Input:
        shape = _shape_of(parameters.get(name))
        return make_input(case, name, specs[name], dtype, shape=shape, default_range=default_range)

    inputs = {
        name: made(name, (0, 0) if name in free else None) if spec else None for name, spec in case.inputs.items()
    }

    def attempt() -> tuple[Problem, Recording]:
        problem = Problem(case, dtype, _with_parameters(inputs, parameters, dtype))
        return problem, record(problem)

    def remake(name: str) -> None:
        if specs[name].dtype == "int64" and is_left_to_chance(specs[name]):
            free.add(name)
        inputs[name] = made(name, (0, 0) if name in free else None)

    first = with_inferred_types(attempt, specs, remake)
    if not free:
        return first
    for ranges in index_ranges(index_limits(first[1].graph)):
        inputs.update({name: made(name, ranges.get(name)) for name in free})
        with suppress(Refusal):
            return attempt()
    return first


def _with_parameters(
    inputs: Mapping[str, Input | None], parameters: Mapping[str, Array], dtype: str
) -> dict[str, Input | None]:
    """A module's parameters follow the arguments. The spec may give values for some of them."""
    assert dtype in PRECISIONS
    arguments = {name: each for name, each in inputs.items() if name not in parameters}
    return arguments | {
        name: (inputs.get(name) or Input(round_to(widen(values), dtype), dtype))._replace(is_weight=True)
        for name, values in parameters.items()
    }


def _shape_of(values: Array | None) -> Shape | None:
    return None if values is None else values.shape
