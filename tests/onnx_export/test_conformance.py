"""The standard's node cases: how many can be written, and what onnxruntime makes of those."""

from collections import Counter

import numpy as np
import pytest

from gaudit.build.gradient_ports import gradient_ports
from gaudit.checks.gradient_model import write_gradient_model
from gaudit.checks.preparation import build, working_on
from gaudit.records.dtypes import PRECISIONS
from tests.checks.support import case_of
from tests.onnx_export.support import assert_close, run
from tests.onnx_import import conformance_cases as standard

pytestmark = pytest.mark.slow


def assert_onnxruntime_agrees(case, path):
    """The engine's values are held against the standard's in tests/models."""
    with working_on(case):
        _, inputs, weights, outputs = gradient_ports(build(case, {})[0])
    if any(port.dtype not in np.sctypeDict or port.dtype == "bfloat16" for port in (*inputs, *weights, *outputs)):
        return  # onnxruntime's Python interface takes only NumPy's own types.
    results = run(path, {port.name: port.tensor.value.astype(port.dtype) for port in inputs})
    roundoff = max(PRECISIONS[port.dtype].roundoff for port in (*inputs, *outputs) if port.dtype in PRECISIONS)
    for name, tensor, _ in outputs:
        assert_close(results[name], tensor.value, max(roundoff**0.5, 1e-3), name, scale=1.0)


def test_the_node_cases(tmp_path):
    outcomes, failures = Counter(), {}
    for each in standard.node_cases():
        if standard.in_scope(each.model.graph):
            folder = tmp_path / each.name
            standard.write_case(each, folder)
            case = case_of(onnx=str(folder / "model.onnx"))._replace(test_data=folder / "test_data_set_0")
            result = write_gradient_model(case, folder / "grad.onnx")
            said = result.findings[0].message if result.verdict != "pass" and result.findings else result.reason
            outcomes[result.verdict] += 1
            if result.verdict != "pass":
                print("NOT", each.name, result.verdict, said)
                continue
            try:
                assert_onnxruntime_agrees(case, folder / "grad.onnx")
            except Exception as error:
                print("ORT", each.name, " ".join(str(error).split())[:300])
    print(outcomes)
