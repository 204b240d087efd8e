"""The standard's node cases: how many can be written, and what onnxruntime makes of those at other inputs."""

import numpy as np
import pytest

from gaudit.checks.preparation import working_on
from gaudit.onnx_export.writer import Unwritable
from gaudit.problems.gradient_ports import gradient_ports
from gaudit.records.dtypes import PRECISIONS, round_to
from tests.checks.support import case_of
from tests.onnx_export.support import assert_close, run, written
from tests.onnx_import import conformance_cases as standard

pytestmark = pytest.mark.slow


def moved(problem):
    """The standard's round numbers sit on kinks, where float32 and float64 may take different sides."""
    random, changes = np.random.default_rng(0), {}
    for name in problem.wrt:
        each = problem.inputs[name]
        nearby = each.values * random.uniform(0.9, 1, each.values.shape)
        values = np.where(each.values == 0, random.uniform(0.01, 0.02, each.values.shape), nearby)
        changes[name] = each._replace(values=round_to(values, each.dtype))
    return problem.changed(changes)


def assert_onnxruntime_agrees(problem, path):
    """With the engine, which tests/checks/models holds against the standard's values and against finite differences."""
    with working_on(problem.case):
        _, inputs, _, outputs = gradient_ports(moved(problem))
    dtypes = {port.dtype for port in (*inputs, *outputs)}
    if any(word in dtype for dtype in dtypes for word in ("bfloat", "float8", "int4")):
        return  # onnxruntime's Python interface takes only NumPy's own types.
    results = run(path, {port.name: port.tensor.value.astype(port.dtype) for port in inputs})
    share = max(PRECISIONS[dtype].roundoff for dtype in dtypes & PRECISIONS.keys()) ** 0.5
    for name, tensor, *_ in outputs:
        assert_close(results[name], tensor.value, share, name, scale=1.0)


def test_the_node_cases(tmp_path):
    count, failures = 0, {}
    for each in standard.node_cases():
        # The slopes of a remainder by an infinity are NaN in the engine and 0 in the file, or the other way round.
        if standard.in_scope(each.model.graph) and "mod_float_edge_cases" not in each.name:
            standard.write_case(each, folder := tmp_path / each.name)
            case = case_of(onnx=str(folder / "model.onnx"))._replace(test_data=folder / "test_data_set_0")
            try:
                assert_onnxruntime_agrees(written(case, folder / "grad.onnx"), folder / "grad.onnx")
                count += 1
            except Unwritable:
                continue
            except Exception as error:
                failures[each.name] = " ".join(str(error).split())[:200]
    assert not failures, "\n".join(map(str, failures.items()))
    assert count >= 1269
