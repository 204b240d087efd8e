"""Cutting a failing model down to the nodes that matter."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gaudit.checks.preparation import build, working_on
from gaudit.engine import Origin, Tensor, as_tensor
from gaudit.onnx_import import cut_model, record_model
from gaudit.problems.problem import Problem
from gaudit.records.case import Case, TensorSpec
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError
from gaudit.records.findings import Finding
from gaudit.run.files import write_atomically

_NARROW_WINDOWS = 48  # All of these are tried, and then only a sample of the wider ones.
_WIDE_WINDOW_STRIDE = 4


class _Value(NamedTuple):
    name: str
    array: Array
    origin: Origin

    @property
    def is_float(self) -> bool:
        return self.array.dtype.kind == "f"


def cut_down(case: Case, finding: Finding, still_fails: Callable[[Case], bool], path: Path) -> Case:
    """Return a case on the smallest window of nodes around the finding's that fails alike, written to `path`."""
    if isinstance(case.same_as, Path):  # A part of this model cannot be held against the whole of the other.
        return case
    with working_on(case):
        problem, _ = build(case, {})
        values = _values_in_order(problem)
    blamed = next((at for at, value in enumerate(values) if str(value.origin) == finding.node), None)
    if blamed is None:
        return case
    given = {name: each.values for name, each in problem.inputs.items() if name in case.inputs}
    for first, last in _windows(blamed, len(values)):
        if not values[last].is_float:
            continue
        before = {value.name: value.array for value in values[:first] if value.is_float}
        cut = _cut(case, values[last].name, given | before, path)
        if cut and still_fails(cut):
            return cut
    path.unlink(missing_ok=True)
    return case


def _cut(case: Case, output: str, known: Mapping[str, Array], path: Path) -> Case | None:
    """Write the part of the model that leads from known values to one output, and return its case."""
    assert case.onnx
    try:
        model = cut_model(case.onnx, [output], known)
    except GauditError:
        return None
    for value in model.graph.input:  # So that shapes can be shrunk too.
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    write_atomically(path, model.SerializeToString())
    inputs = {value.name: TensorSpec(np.array(known[value.name])) for value in model.graph.input}
    bare = case._replace(dims={}, test_data=None, outputs=None, loss=None, wrt=None, upstream={})
    return bare._replace(onnx=path, inputs=inputs)


def _values_in_order(problem: Problem) -> list[_Value]:
    assert problem.model
    values = {}

    def watch(name: str, tensor: Tensor, origin: Origin) -> None:
        values[name] = _Value(name, tensor.value, origin)

    tensors = {name: as_tensor(each.values) for name, each in problem.inputs.items()}
    record_model(problem.model, tensors, None, seed=problem.case.seed, dtype=problem.case.dtype, watch=watch)
    return list(values.values())


def _windows(blamed: int, count: int) -> list[tuple[int, int]]:
    """Return (first, last) positions around a node, the narrowest first."""
    reaches = [0, 1, 2, 3, 4, 6, 8, *(2**power for power in range(4, count.bit_length() + 1))]
    windows = {(max(blamed - back, 0), min(blamed + ahead, count - 1)) for back in reaches for ahead in reaches}
    by_width = sorted(windows, key=lambda window: (window[1] - window[0], window))
    return [*by_width[:_NARROW_WINDOWS], *by_width[_NARROW_WINDOWS::_WIDE_WINDOW_STRIDE], by_width[-1]]
