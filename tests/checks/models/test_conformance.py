"""The standard's own node cases: every output within ONNX's tolerance, and every gradient against differences.

This is one test, since onnx takes seconds to build the cases, and each process would do so anew.
"""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from gaudit.onnx_import import load_model, operators, read_test_data
from gaudit.records.dtypes import PRECISIONS, widen
from tests.checks.support import ROOT
from tests.onnx_import import conformance_cases as standard
from tests.onnx_import.support import Run

pytestmark = pytest.mark.slow

# Their stored outputs miss ONNX's tolerance by rounding alone, so these are held to a few roundings of the largest.
ROUNDING_APART = re.compile(
    r"attention_.*_bf16|attention_4d_causal_fp16_expanded"  # Computed with sums in the narrow type.
    r"|dft_inverse"  # Has float32 noise where the true value is 0.
    r"|logsoftmax_small_log_probability_.*_expanded"  # The graph takes log(1 + tiny), and the stored output does not.
)
DISPUTED = re.compile(
    # It counts what overhangs the input under ceil_mode. onnxruntime, PyTorch and the other pooling cases do not.
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    r"|cast(like)?_FLOAT(16)?_to_U?INT[24]"  # They cast values that are out of range, which is undefined.
)
TOO_OLD = re.compile(r"not_\dd")  # They have opset 1.
# The true gradient is not finite, or there is no room for a step inside the domain.
SINGULAR = re.compile(
    r"(acosh_example|pow|log1p_(near_negative_one|special_values)_.*|mod_float_edge_cases.*|mvn_zero_variance.*"
    r"|attention_.*(fullymasked.*|mode3_softmax_precision|structural_empty|nan_robustness|gqa_rank4_mask)_expanded"
    r"|attention_4d_causal_padded_kv_bf16_expanded)"
)
NOT_REAL_TENSORS = {TensorProto.UNDEFINED, TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128}


def can_run(graph):
    types = standard.element_types([*graph.input, *graph.output])
    is_supported = all(node.op_type in operators() for node in standard.walk(graph))
    return is_supported and standard.is_standard_and_repeatable(graph) and not types & NOT_REAL_TENSORS


def documented_verdicts(name):
    page = (ROOT / "docs/onnx-operators.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*`) \| \d+ \| `(fail|inconclusive)` \|", page, re.MULTILINE)
    return {verdict for cell, verdict in rows for glob in re.findall("`(.*?)`", cell) if fnmatchcase(name, glob)}


def reproduces(result):
    return {check["verdict"] for check in result["checks"] if check["kind"] == "test-data"} == {"pass"}


def check_on_the_engine(folder, *, gradients_too):
    """Hold the outputs to ONNX's tolerance alone, where `gaudit check` also allows its own derived bound."""
    model = load_model(folder / "model.onnx")
    data = read_test_data(folder / "test_data_set_0", model)
    run = Run(model, data.inputs)
    outputs = run.rounded()
    for name, stored in data.outputs.items():
        expected, atol = widen(stored), data.atol
        assert (outputs[name].shape, outputs[name].dtype) == (expected.shape, expected.dtype)
        if ROUNDING_APART.search(folder.name):
            atol = 4 * PRECISIONS[stored.dtype.name].roundoff * np.abs(expected).max()
        if not DISPUTED.search(folder.name):
            np.testing.assert_allclose(outputs[name], expected, data.rtol, atol)
    if gradients_too and not SINGULAR.fullmatch(folder.name):
        run.assert_gradients_match_differences()


def written_cases(root):
    """Write those in scope under `audited`, and those on integers and 8-bit floats under `other`."""
    for case in standard.node_cases():
        name, graph = case.name.removeprefix("test_"), case.model.graph
        if standard.in_scope(graph) or (can_run(graph) and not TOO_OLD.match(name)):
            folder = root / ("audited" if standard.in_scope(graph) else "other") / name
            standard.write_case(case, folder)
            yield folder


def test_every_node_case(gaudit, tmp_path):
    folders = list(written_cases(tmp_path))
    report = json.loads(gaudit("check", "audited", "--format", "json").out)
    results = {Path(result["file"]).parent.name: result for result in report["cases"]}
    passed = {name for name, result in results.items() if result["verdict"] == "pass"}
    assert len(results) >= 1577
    assert len(passed) >= 1553
    assert [name for name in results if not reproduces(results[name]) and not DISPUTED.search(name)] == []
    assert [name for name in results.keys() - passed if results[name]["verdict"] not in documented_verdicts(name)] == []

    failures = {}
    for folder in folders:
        try:
            check_on_the_engine(folder, gradients_too=folder.name not in passed)
        except Exception as error:
            failures[folder.name] = str(error)[:200]
    assert not failures
