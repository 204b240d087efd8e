"""The engine is never trusted unverified: finite differences pass its right rules and reject planted wrong ones."""

import numpy as np
import pytest

from gaudit.engine import as_tensor, elementwise
from gaudit.engine.graph import PRIMITIVES
from tests.checks.support import audited, check_of, codes


@pytest.fixture
def plant(monkeypatch):
    def multiply_rule(primitive, factor):
        (right,) = PRIMITIVES[primitive].rules
        monkeypatch.setattr(PRIMITIVES[primitive], "rules", [lambda *args, **params: right(*args, **params) * factor])

    return multiply_rule


@pytest.mark.parametrize("size", [1, 6, 300, pytest.param(300_000, marks=pytest.mark.slow)])
def test_a_rule_off_by_one_part_in_a_million_is_rejected(plant, size):
    assert audited("sin(x)", {"x": {"shape": [size]}}).verdict == "pass"
    plant("sin", 1 + 1e-6)
    result = audited("sin(x)", {"x": {"shape": [size]}})
    assert check_of(result, "numeric").verdict == "fail"
    worst = result.findings[0].worst[0]
    assert worst.actual / worst.reference == pytest.approx(1 + 1e-6, abs=1e-8)


@pytest.mark.parametrize("graph", [pytest.param("sin(x)", marks=pytest.mark.slow), "sum(sin(x))"])
def test_one_wrong_component_among_a_million_is_found(plant, graph):
    factor = np.ones(1_000_000)
    factor[765_432] = 1.01
    plant("sin", as_tensor(factor))
    result = audited(graph, {"x": {"shape": [1_000_000], "range": [-1, 1]}})
    assert result.verdict == "fail"
    assert result.findings[0].worst[0].position == (765_432,)


def test_a_tiny_wrong_component_is_not_drowned_by_large_ones(plant):
    factor = np.ones(200)
    factor[3] = -1
    plant("exp", as_tensor(factor))
    result = audited("exp(x)", {"x": {"shape": [200], "fill": "0.2 * i - 25"}})
    assert result.findings[0].worst[0].position == (3,)


def test_a_lost_rule_is_missing_not_proven_zero(monkeypatch):
    monkeypatch.setattr(elementwise.sin, "rules", [])
    assert codes(audited("sin(x)", {"x": {"shape": [100]}})) == ["missing"]


@pytest.mark.parametrize("size", [3, 500])
@pytest.mark.parametrize("graph", ["tanh(x) * x", "sum(tanh(3 * x)) + 100", "softmax(tanh(x), 0)"])
def test_the_stated_detectable_error_is_detected(plant, graph, size):
    detectable = check_of(audited(graph, {"x": {"shape": [size]}}), "numeric").detectable_error
    assert detectable < 1e-5
    plant("neg", 1 + 1.01 * detectable)
    assert (
        audited(f"y = -x\n{graph.replace('(x', '(y').replace('* x', '* y')}", {"x": {"shape": [size]}}).verdict
        == "fail"
    )


@pytest.mark.parametrize(
    ("graph", "x"),
    [
        ("log(x)", [1e-30, 1e-8, 1, 1e12]),
        ("log(x)", {"shape": [5000], "range": [0, 1]}),
        ("1 / x", {"shape": [5000]}),
        ("exp(x)", [1e-12, -1e-15]),
        ("exp(x)", [600, -600]),
        ("sin(1e5 * x)", {"shape": [100]}),
        ("sin(x)", [1e6, -3e7]),
        ("tanh(x)", [20, -40]),
        ("x + 1e9", {"shape": [4]}),
        ("layer_norm(x + 1e6, [50])", {"shape": [50]}),
        ("asin(x)", [0.999999, -0.5]),
        ("x ** 2.5", [0, 1, 2]),
        ("1e-200 * sin(x)", {"shape": [50]}),
        ("1e200 * sin(x)", {"shape": [50]}),
        ("x / sqrt(x * x + 1e-30)", [0.0, 1.0]),
        ("sum(softmax(x, 0))", {"shape": [50]}),
        ("std(x)", [1e-12, 1.00000001e-12, 1.00000002e-12]),
        ("log_softmax(x, 0)", [1, -np.inf, 2]),
        ("x - x", {"shape": [3]}),
        ("relu(x)", [-1, -2]),
        ("x * 2", {"shape": [0, 3]}),
        ("x * x", 3),
    ],
)
def test_right_gradients_that_are_hard_to_difference_pass(graph, x):
    result = audited(graph, {"x": x})
    assert result.verdict == "pass", (result.reason, result.findings)


def test_a_gradient_that_rounding_hides_is_inconclusive():
    assert audited("1 + 1e-17 * x", {"x": [1, 2]}).verdict == "inconclusive"
    assert audited("sin(x) + 1e20", {"x": [1, 2]}).verdict == "inconclusive"
    assert audited("sin(x) + 1e20", {"x": [1, 2]}, require="no-mismatch").verdict == "pass"


@pytest.mark.parametrize(("graph", "inputs"), [("tan(x)", {"x": np.pi / 2}), ("x ** y", {"x": 5e-21, "y": 1e-20})])
def test_a_pole_nearer_than_any_step_convicts_nobody(graph, inputs):
    assert audited(graph, inputs).verdict == "inconclusive"


@pytest.mark.parametrize("a", [[[1, 2], [2, 4]], [[0, 0, 0], [1, 2, 3], [2, 4, 6]], [[0]]])
def test_det_has_a_second_derivative_at_a_singular_matrix(a):
    assert audited("det(a)", {"a": a}, order=2).verdict == "pass"


def test_a_fixed_step_is_used_and_never_blames_a_right_gradient(plant):
    assert check_of(audited("sin(x)", {"x": [1, 2]}, step=1e-3), "numeric").step == 1e-3
    assert audited("sin(x)", {"x": [1, 2]}, step=1e-17).verdict == "inconclusive"
    assert audited("sin(50 * x)", {"x": [1, 2]}, step=0.5).verdict == "inconclusive"
    plant("sin", 1.01)
    assert audited("sin(x)", {"x": [1, 2]}, step=1e-3).verdict == "fail"


def test_a_chain_of_3000_lines():
    assert audited("\n".join(["x = x + sin(x) / 3000"] * 3000), {"x": [0.5, 1]}).verdict == "pass"


def test_second_order_finds_what_first_order_cannot(plant):
    assert audited("sin(x)", {"x": {"shape": [5]}}, order=2).verdict == "pass"
    plant("cos", 2.0)
    assert audited("sin(x)", {"x": {"shape": [5]}}).verdict == "pass"
    result = audited("sin(x)", {"x": {"shape": [5]}}, order=2)
    assert check_of(result, "numeric:order-2").verdict == "fail"


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("graph", "structure"),
    [("cholesky(a)", "positive-definite"), ("det(a)", "symmetric"), ("inv(a)", "lower"), ("solve(a, a.T)", "upper")],
)
def test_steps_keep_the_structure(graph, structure, order):
    assert audited(graph, {"a": {"shape": [7, 7], "structure": structure}}, order=order).verdict == "pass"


def test_a_symmetric_input_is_judged_on_its_symmetric_part():
    inputs = {"a": {"shape": [3, 3], "structure": "symmetric"}}
    assert audited("a @ a", inputs, subject={"formula": {"a": "(upstream @ a + a @ upstream).T"}}).verdict == "pass"
    assert audited("a @ a", inputs, subject={"formula": {"a": "2 * upstream @ a"}}).verdict == "fail"


def test_equal_huge_logits_have_a_zero_gradient():
    graph = "softmax((x * 1e19) @ full([8, 16], 0.02), axis=-1)"
    assert audited(graph, {"x": {"shape": [1, 8], "range": [1, 2]}}).verdict == "pass"


def test_a_bound_that_is_infinite_passes_no_wrong_gradient():
    rule = {"formula": {"x": "upstream * 3 * (x - 1) / abs(x - 1)"}}
    assert audited("sqrt(x * x - 2 * x + 1)", {"x": [1 + 2e-7]}, subject=rule).verdict != "pass"
