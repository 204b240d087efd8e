"""Faults that are a little beyond a threshold, so that loosening it does not go unseen."""

from itertools import count

import numpy as np
import pytest
import torch

from gaudit.engine.graph import PRIMITIVES
from tests.checks.support import audited, check_of, codes, numpy_subject, torch_subject

X = {"x": {"shape": [200], "range": [1, 1.5]}}
FIRST = np.arange(200) == 0


def sine(dtype, change=lambda gradient, x: gradient, forward=np.sin, takes_others=False):
    def kernel(x):
        assert takes_others or x.dtype.name == dtype
        wide = x.astype(float)
        return forward(wide).astype(x.dtype), lambda g: [change(g.astype(float) * np.cos(wide), wide).astype(x.dtype)]

    return numpy_subject(kernel)


def noise(x):
    """A number from -1 to 1 that is another at any other input."""
    return np.sin(1e12 * x)


def tanh_at_scale(factor, dtype):
    return numpy_subject(
        lambda x: (np.tanh(x), lambda g: [g * (1 - np.tanh(x) ** 2) * (factor if x.dtype.name == dtype else 1)])
    )


FAULTS = {
    "a factor": ("float32", lambda g, x: g * 1.0002),
    "a factor in a half type": ("float16", lambda g, x: g * 1.02),
    "one component": ("float32", lambda g, x: g * (1 + 6e-4 * FIRST)),
    "noise": ("float32", lambda g, x: g * (1 + 5e-4 * noise(x))),
    "a factor under noise": ("float32", lambda g, x: g * (1 + 2e-4 + 1e-4 * noise(x))),
    "one component under noise": ("float32", lambda g, x: g * (1 + 8e-4 * FIRST + 5e-5 * noise(x))),
    "noise in a half type": ("float16", lambda g, x: g * (1 + 0.2 * noise(x))),
    "one component in a half type": ("float16", lambda g, x: g * (1 + 0.1 * FIRST)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_small_fault_fails(fault):
    dtype, change = FAULTS[fault]
    assert audited("sin(x)", X, subject=sine(dtype), dtype=dtype).verdict == "pass"
    assert audited("sin(x)", X, subject=sine(dtype, change), dtype=dtype).verdict == "fail"


def test_a_fault_at_the_cases_own_point_alone_stands_out_from_noise():
    inputs = {"x": {"shape": [200], "fill": "1 + i / 400"}}
    subject = sine("float32", lambda g, x: g * (1 + 3e-3 * (x == 1) + 5e-5 * noise(x)))
    assert audited("sin(x)", inputs, subject=subject, dtype="float32").verdict == "fail"


def test_a_slightly_other_function_fails():
    subject = sine("float32", forward=lambda x: 1.001 * np.sin(x))
    assert codes(audited("sin(x)", X, subject=subject, dtype="float32")) == ["forward-mismatch"]


@pytest.mark.parametrize(("dtype", "factor"), [("float16", 1.1), ("float32", 1.01)])
def test_a_moderate_fault_at_an_edge_fails(dtype, factor):
    subject = sine(dtype, lambda g, x: g * np.where(x == 0, factor, 1))
    assert audited("sin(x)", {"x": {"shape": [8]}}, subject=subject, dtype=dtype, edges=True).verdict == "fail"


def test_a_wider_run_shows_a_fault_that_the_dtype_hides():
    subject = sine("float16", lambda g, x: g * (1 + 0.004 * FIRST), takes_others=True)
    assert check_of(audited("sin(x)", X, subject=subject, dtype="float16"), "subject:in-float64").verdict == "fail"


def test_a_wider_run_shows_a_fault_in_a_component_of_1e_12():
    subject = numpy_subject(lambda x: (np.exp(x), lambda g: [g * np.exp(x) * np.where(x < -20, -1, 1)]))
    assert audited("exp(x)", "x: [-27, 0, 0.1]", subject=subject, dtype="float32").verdict == "fail"


def test_a_black_box_that_is_wrong_in_its_own_dtype_alone():
    assert audited(None, X, subject=tanh_at_scale(1.0002, "float32"), dtype="float32").verdict == "fail"
    assert audited(None, X, subject=tanh_at_scale(1.05, "float16"), dtype="float16").verdict == "fail"


def test_calls_that_differ_by_a_little_more_than_rounding():
    calls = count()
    subject = sine("float32", lambda g, x: g * (1 + 2e-3 * FIRST * (next(calls) % 2)))
    assert "nondeterministic" in codes(audited("sin(x)", X, subject=subject, dtype="float32"))


@pytest.mark.parametrize(("dtype", "factor"), [("float32", "1.00003"), ("float64", "(1 + 3e-12)")])
def test_an_expected_gradient_is_held_to_the_dtypes_digits(dtype, factor):
    assert audited("sin(x)", "x: [0.5]", expect={"grad": {"x": f"cos(x) * {factor}"}}, dtype=dtype).verdict == "fail"


def test_a_slope_that_rounding_hides_is_not_shown_to_be_zero():
    assert audited("x + 1e-13 * y + 10", "{x: 1, y: 1}").verdict == "inconclusive"
    subject = numpy_subject(lambda x: (x * 1e-6 + 1e8, lambda g: [0 * g]))
    assert audited(None, "x: [1]", subject=subject).verdict != "pass"


def test_finite_differences_resolve_a_part_in_ten_million(monkeypatch):
    assert check_of(audited("sin(x)", X), "numeric").detectable_error < 1e-7
    (right,) = PRIMITIVES["sin"].rules
    monkeypatch.setattr(PRIMITIVES["sin"], "rules", [lambda *args: right(*args) * (1 + 1e-7)])
    assert audited("sin(x)", X).verdict == "fail"


def test_a_slightly_invalid_slope_fails():
    assert codes(audited("x + 2e-8 * (relu(x) - relu(-x))", "x: [0, 1]")) == ["bad-subgradient"]
    rule = {"formula": {"x": "upstream * ((x > 0) + 1.5 * (x == 0))"}}
    assert codes(audited("relu(x)", "x: [0, 1]", subject=rule)) == ["bad-subgradient"]


def test_a_check_that_would_miss_a_half_has_no_verdict():
    assert audited("sin(x)", X, subject=sine("float64"), tolerance={"rtol": 0.5}).verdict == "inconclusive"


def in_torch(change):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            assert x.dtype == torch.bfloat16
            context.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(context, g):
            x = context.saved_tensors[0].double()
            return torch.from_numpy(change((g * x.cos()).numpy(), (x * g).numpy())).to(g.dtype)

    return torch_subject(Kernel)


@pytest.mark.parametrize(
    "truth", [{"graph": "sin(x)"}, {"reference": torch_subject(torch.sin)}], ids=["graph", "reference"]
)
@pytest.mark.parametrize(
    "change",
    [
        lambda g, x: g * 1.04,
        lambda g, x: g * (1 + 0.3 * FIRST),
        lambda g, x: g * (1 + 0.06 * np.cos(np.arange(200)) + 0.02 * noise(x)),
        lambda g, x: g * (1 + 0.25 * noise(x)),
    ],
    ids=["a factor", "one component", "a pattern under noise", "noise"],
)
def test_a_fault_in_a_kernel_that_takes_bfloat16_alone(truth, change):
    keys = {"inputs": {"x": {"shape": [200], "range": [0.1, 0.6]}}, "dtype": "bfloat16", **truth}
    assert audited(subject=in_torch(lambda g, x: g), **keys).verdict == "pass"
    assert audited(subject=in_torch(change), **keys).verdict == "fail"


def test_a_weak_constraint_among_ties_still_binds():
    rule = {"formula": {"x": "upstream * [1, 1, 0] * 0.5005"}}
    assert codes(audited("max(x)", "x: [2, 2, 1]", subject=rule)) == ["bad-subgradient"]


def test_an_error_of_1e_8_in_one_component_of_a_black_box_is_refuted():
    subject = numpy_subject(lambda x: (x * x, lambda g: [2 * x * g * (1 + 1e-8)]))
    assert audited(None, "x: [1, 2]", subject=subject).verdict == "fail"
