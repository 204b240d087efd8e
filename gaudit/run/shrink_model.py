"""Cutting a failing model down to the nodes that matter."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from gaudit.build.problem import Problem
from gaudit.checks.preparation import build, working_on
from gaudit.engine import Origin, Tensor, as_tensor
from gaudit.onnx_import import cut_model, record_model
from gaudit.records.case import Case, TensorSpec
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError
from gaudit.records.findings import Finding


def cut_down(case: Case, finding: Finding, still_fails: Callable[[Case], bool], path: Path) -> Case:
    """Return a case on the smallest window of nodes around the finding's that fails alike, written to `path`."""
    assert case.onnx
    with working_on(case):
        problem, _ = build(case, {})
        values = _values_in_order(problem)
    names = list(values)
    blamed = next((at for at, (_, origin) in enumerate(values.values()) if str(origin) == finding.node), None)
    if blamed is None:
        return case
    given = {name: each.values for name, each in problem.inputs.items() if name in case.inputs}
    for start, stop in _windows(blamed, len(names)):
        if values[names[stop]][0].dtype.kind != "f":
            continue
        before = {name: values[name][0] for name in names[:start] if values[name][0].dtype.kind == "f"}
        try:
            model = cut_model(case.onnx, [names[stop]], given | before)
        except GauditError:
            continue
        for value in model.graph.input:  # So that shapes can be shrunk too.
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
        path.write_bytes(model.SerializeToString())
        inputs = {value.name: TensorSpec(np.array((given | before)[value.name])) for value in model.graph.input}
        cut = case._replace(
            onnx=path, inputs=inputs, dims={}, test_data=None, outputs=None, loss=None, wrt=None, upstream={}
        )
        if still_fails(cut):
            return cut
    path.unlink(missing_ok=True)
    return case


def _values_in_order(problem: Problem) -> dict[str, tuple[Array, Origin]]:
    assert problem.model
    values = {}

    def watch(name: str, tensor: Tensor, origin: Origin) -> None:
        values[name] = tensor.value, origin

    tensors = {name: as_tensor(each.values) for name, each in problem.inputs.items()}
    record_model(problem.model, tensors, None, seed=problem.case.seed, dtype=problem.case.dtype, watch=watch)
    return values


def _windows(blamed: int, count: int) -> Iterator[tuple[int, int]]:
    """Yield (first, last) positions around a node, the narrowest first."""
    reaches = [0, 1, 2, 3, 4, 6, 8, *(2**power for power in range(4, count.bit_length() + 1))]
    windows = {(max(blamed - back, 0), min(blamed + ahead, count - 1)) for back in reaches for ahead in reaches}
    by_width = sorted(windows, key=lambda window: (window[1] - window[0], window))
    return iter([*by_width[:48], *by_width[48::4], by_width[-1]])
