"""Every sample of every function, written at one input and run in onnxruntime at another."""

from importlib import import_module

import numpy as np
import pytest
import scipy.special

from gaudit.checks.preparation import build, working_on
from gaudit.engine import as_tensor
from gaudit.engine.backward import gradients
from gaudit.engine.graph import PRIMITIVES
from gaudit.onnx_export.lowerings import LOWERINGS
from gaudit.onnx_export.writer import Unwritable
from gaudit.onnx_import.registry import registered
from gaudit.records.dtypes import numpy_dtype
from tests.checks.support import ROOT, case_of, cases_in
from tests.onnx_export.support import assert_close, run, upstreams_for, written

UNWRITABLE = {
    *("solve", "cholesky", "eigenvalues", "eigenvectors", "cofactors_slope", "vanishes", "singular_values"),
    *("singular_vectors", "orthonormal", "complement", "pseudoinverse", "matrix_exp", "log_abs_det", "sign_of_det"),
    *("lgamma", "polygamma", "erfinv", "sinc", "bessel_i"),
    *("group_equal_rows", "non_max_suppression", "bit_cast", "to_narrow_float", "to_power_of_two"),
}


def test_each_primitive_is_lowered_or_known_not_to_be():
    registered()
    import_module("gaudit.functions.special")  # Which loads its primitives only when a spec calls them.
    own = set(PRIMITIVES)
    assert (own - LOWERINGS.keys(), LOWERINGS.keys() - own) == (UNWRITABLE, set())


def compare_with_the_engine(case, path, share):
    """The engine is held against PyTorch on the same specs, in tests/functions."""
    written(case, path)
    with working_on(case):
        problem, recording = build(case._replace(seed=case.seed + 7), {})
        feeds = {name: np.asarray(each.values).astype(numpy_dtype(each.dtype)) for name, each in problem.inputs.items()}
        upstreams = upstreams_for(path)
        results = run(path, feeds | upstreams)
        seeds = zip(recording.audited(case).values(), map(as_tensor, upstreams.values()), strict=True)
        found = gradients(recording.graph, seeds, [recording.inputs[name] for name in problem.wrt])
    for actual, true in zip(results.values(), recording.outputs.values(), strict=False):
        assert_close(actual, true.value, share, "output", scale=1.0)
    for name, true in zip(problem.wrt, found, strict=True):
        expected = np.zeros(feeds[name].shape) if true is None else true.value
        assert_close(results[f"{name}_grad"], expected, share, name, scale=1.0)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "share"), [("float64", 1e-12), ("float32", 1e-4)])
def test_the_specs_of_the_library(tmp_path, dtype, share):
    cases = [case for path in sorted(ROOT.glob("specs/functions/*.yaml")) for case in cases_in(path, dtype=dtype)]
    failures, refused = {}, []
    for case in cases:
        try:
            compare_with_the_engine(case, tmp_path / "grad.onnx", share)
        except Unwritable as error:
            refused.append(error.message)
        except Exception as error:
            failures[f"{case.id} {case.graph.text}"] = " ".join(str(error).split())[:260]
    assert not failures, "\n".join(map(str, failures.items()))
    unforeseen = [message for message in refused if not any(f"'{name}'" in message for name in UNWRITABLE)]
    assert len(unforeseen) < len(cases) / 25, unforeseen


WIDE = np.concatenate([-np.logspace(-12, 1.3, 60), np.logspace(-12, 1.3, 60)])
INSIDE = np.tanh(WIDE / 3)
COMPOSED = {
    **{name: (getattr(np, name), WIDE) for name in ("expm1", "tan", "atan", "sinh", "cosh", "asinh")},
    **{name: (getattr(np, name), INSIDE) for name in ("log1p", "asin", "acos", "atanh")},
    **{name: (getattr(scipy.special, name), WIDE) for name in ("erf", "erfc")},
    "sigmoid": (scipy.special.expit, WIDE),
    "acosh": (np.acosh, 1 + np.abs(WIDE)),
}


@pytest.mark.parametrize("name", COMPOSED)
def test_a_composed_function_keeps_the_digits_of_float64(tmp_path, name):
    function, x = COMPOSED[name]
    written(case_of(f"{name}(x)", {"x": {"shape": [x.size]}}), tmp_path / "grad.onnx")
    results = run(tmp_path / "grad.onnx", {"x": x, "upstream": np.ones(x.size)})
    np.testing.assert_allclose(results["output"], function(x), rtol=1e-13)


def test_a_formula_that_suits_the_audited_input_is_not_written(tmp_path):
    written(case_of("log_softmax(x, 0)", "x: [40, 0, 0]", dtype="float32"), tmp_path / "grad.onnx")
    x = np.float32([0, 40, 0])
    results = run(tmp_path / "grad.onnx", {"x": x, "upstream": np.float32([1, 0, 0])})
    assert_close(results["output"], scipy.special.log_softmax(x), 1e-6)
    assert_close(results["x_grad"], [1, -1, 0], 1e-6)
