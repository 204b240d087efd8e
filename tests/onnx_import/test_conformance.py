"""The standard's own node cases: every output, and every gradient against central differences."""

import re

import numpy as np
import pytest

from gaudit.onnx_import import load_model, read_test_data
from gaudit.records.dtypes import PRECISIONS, widen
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
UNSUPPORTED = re.compile(r"test_(image_decoder|tfidfvectorizer|dequantizepacked|not_\dd)")  # The last are opset 1.
# The true gradient is not finite, or there is no room for a step inside the domain.
SINGULAR = re.compile(
    r"test_(acosh_example|pow|log1p_(near_negative_one|special_values)_.*|mod_float_edge_cases.*|mvn_zero_variance.*"
    r"|attention_.*(fullymasked.*|mode3_softmax_precision|structural_empty|nan_robustness|gqa_rank4_mask)_expanded"
    r"|attention_4d_causal_padded_kv_bf16_expanded)"
)
NOT_REAL_TENSORS = {0, 8, 14, 15}


def is_auditable(graph):
    types = standard.element_types([*graph.input, *graph.output])
    return standard.is_standard_and_repeatable(graph) and not types & NOT_REAL_TENSORS


def check(case, folder):
    standard.write_case(case, folder)
    model = load_model(folder / "model.onnx")
    data = read_test_data(folder / "test_data_set_0", model)
    run = Run(model, data.inputs)
    outputs = run.rounded()
    for name, stored in data.outputs.items():
        expected, atol = widen(stored), data.atol
        assert (outputs[name].shape, outputs[name].dtype) == (expected.shape, expected.dtype)
        if ROUNDING_APART.search(case.name):
            atol = 4 * PRECISIONS[stored.dtype.name].roundoff * np.abs(expected).max()
        if not DISPUTED.search(case.name):
            np.testing.assert_allclose(outputs[name], expected, data.rtol, atol)
    if not SINGULAR.fullmatch(case.name):
        run.assert_gradients_match_differences()


def test_every_node_case_on_real_tensors(tmp_path):
    cases = [case for case in standard.node_cases() if is_auditable(case.model.graph)]
    assert sum(standard.in_scope(case.model.graph) for case in cases) >= 1577
    failures = {}
    for case in cases:
        if not UNSUPPORTED.match(case.name):
            try:
                check(case, tmp_path / case.name)
            except Exception as error:
                failures[case.name] = str(error)[:200]
    assert not failures
