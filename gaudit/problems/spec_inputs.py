"""The inputs of a spec, with the dtypes and ranges that their use in the graph implies."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from gaudit.problems.fills import random_kind
from gaudit.problems.indices import index_limits, index_ranges, with_inferred_types
from gaudit.problems.problem import Input, Problem
from gaudit.problems.recording import Recording, record
from gaudit.problems.tensors import make_tensor, read_stored
from gaudit.records.case import Case, TensorSpec
from gaudit.records.dtypes import INTEGERS, PRECISIONS, Array, Shape, complex_dtype, round_to, widen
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
        spec, name, dtype=dtype, seed=case.seed, params=case.constants, shape=shape, default_range=default_range
    )
    return Input.of(values, dtype, spec.layout, spec.grad, spec.range, spec.structure)


def is_left_to_chance(spec: TensorSpec) -> bool:
    return random_kind(spec) is not None and spec.value is None and spec.file is None and spec.range is None


def problem_without_graph(case: Case, parameters: Mapping[str, Array]) -> Problem:
    inputs = {name: spec and _made(case, name, spec, parameters.get(name)) for name, spec in case.inputs.items()}
    return Problem(case, case.real_dtype, _with_parameters(inputs, parameters, case.real_dtype))


def problem_with_graph(
    case: Case, parameters: Mapping[str, Array], record: Callable[[Problem], Recording] = record
) -> tuple[Problem, Recording]:
    """Record the graph, and again whenever that shows an input to be an index or a condition."""
    dtype = case.real_dtype
    specs = {name: spec for name, spec in case.inputs.items() if spec}
    free = {name for name, spec in specs.items() if spec.dtype in INTEGERS and is_left_to_chance(spec)}

    def made(name: str, default_range: tuple[float, float] | None) -> Input:
        return _made(case, name, specs[name], parameters.get(name), default_range)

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

    def weight(values: Array) -> Input:
        return Input.of(values if values.dtype.name == dtype else round_to(widen(values), dtype), dtype)

    return arguments | {
        name: (inputs.get(name) or weight(values))._replace(is_weight=True) for name, values in parameters.items()
    }


def _made(
    case: Case, name: str, spec: TensorSpec, parameter: Array | None, default_range: tuple[float, float] | None = None
) -> Input:
    """A module's parameter keeps its shape, and stays real or complex."""
    if parameter is None:
        return make_input(case, name, spec, case.dtype or "float64", default_range=default_range)
    dtype = complex_dtype(case.real_dtype) if parameter.dtype.kind == "c" else case.real_dtype
    return make_input(case, name, spec, dtype, shape=parameter.shape, default_range=default_range)
