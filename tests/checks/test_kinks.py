"""Kinks, jumps and poles."""

import numpy as np
import pytest

from tests.checks.support import audited, codes, numpy_subject


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("graph", "x"),
    [
        ("relu(x)", [0, 1, -1]),
        ("abs(x)", [0]),
        ("max(x)", [2, 2, 1, 2]),
        ("sort(x)", [1, 1, 0, 1, 2]),
        ("sort(x)[2]", [1, 1, 1, 1, 1]),
        ("max_pool1d(x, 3, 1)", [[[1, 1, 1, 1, 1, 1, 0, 1]]]),
        ("max_pool2d(x, 3, 1, 1)", {"shape": [1, 2, 20, 20], "fill": 1}),
        ("clip(x, -1, 1)", [-1, 1, 0]),
        ("norm(x, axis=1)", [[0, 0, 0], [1, 2, 3]]),
        ("normalize(x)", [[0, 0, 0], [1, 2, 3]]),
        ("x * relu(x)", [0, 1]),
        ("relu(x) ** 2 - relu(-x) ** 2", [0, 1]),
        ("concat([relu(x), abs(x)])", [0, 0, 0, 0, 0, 0]),
        ("x + stop_gradient(round(x) - x)", [0.5, 1.5]),
        ("relu(x)", {"shape": [100_000], "fill": "i % 3 - 1"}),
    ],
)
def test_valid_choices_pass(graph, x, order):
    result = audited(graph, {"x": x}, order=order)
    for check in result.checks:  # Where every component lies on a kink, the gradient jumps and has no slope of its own.
        has_no_slope = check.kind == "numeric:order-2" and check.excused.get("jump") == check.components
        assert check.verdict == ("inconclusive" if has_no_slope else "pass"), (result.reason, result.findings)


@pytest.mark.parametrize("x", [[0], [-1, 0, 2], {"shape": [10_000], "fill": "i % 3 - 1"}])
def test_kinks_that_cancel_have_one_slope(x):
    result = audited("relu(x) - relu(-x)", {"x": x})
    assert codes(result) == ["bad-subgradient"]
    assert result.findings[0].worst[0][1:3] == (0, pytest.approx(1))


def test_a_subject_is_not_blamed_for_the_graphs_bad_choice():
    assert audited("relu(x) - relu(-x)", {"x": [0, 1]}, subject={"formula": {"x": "upstream"}}).verdict == "pass"
    assert (
        audited("relu(x) - relu(-x)", {"x": [0, 1]}, subject={"formula": {"x": "upstream * (x != 0)"}}).verdict
        == "fail"
    )


def test_a_tie_in_other_inputs_is_not_blamed_on_a_smooth_one():
    assert audited("x * (a != b)", {"x": 0, "a": [0, 1], "b": [0, 0]}).verdict == "pass"


def test_a_jump_is_explained():
    result = audited("floor(x) + x * x", {"x": [1, 0.5]})
    (note,) = result.findings
    assert (result.verdict, note.code, note.node) == ("pass", "unchecked", "floor at line 1")
    assert "1 of 2 components" in note.message
    assert audited("floor(x)", {"x": [1]}).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("graph", "x", "node"),
    [
        ("where(x > 0, sqrt(x), 0)", [-1, 4], "sqrt"),
        ("sqrt(x)", [0, 1], "sqrt"),
        ("sqrt(sum(x * x))", [0, 0], "sqrt"),
        ("where(x != 0, 1 / x, 0) * x", [0, 2], None),
    ],
)
def test_a_non_finite_gradient_names_its_node(graph, x, node):
    result = audited(graph, {"x": x})
    if node is None:  # The output jumps there, so there is no gradient to be wrong.
        assert codes(result, "note") == ["unchecked"]
    else:
        assert (codes(result), result.findings[0].node) == (["non-finite"], f"{node} at line 1")


def test_components_behind_a_non_finite_output_are_unchecked_and_the_rest_decide():
    inputs = {"x": [-1, 2, float("nan")]}
    assert audited("log(x)", inputs).verdict == "pass"
    assert audited("log(x)", inputs, subject={"formula": {"x": "2 * upstream / x"}}).verdict == "fail"


def at_ties(share):
    def row_max(x):
        y = x.max(1)
        tied = x == y[:, None]
        return y, lambda g: ((g[:, None] * share(tied)).astype(x.dtype),)

    return numpy_subject(row_max)


@pytest.mark.parametrize("graph", ["max(x, axis=1)", None])
@pytest.mark.parametrize("rows", [3, 300])
@pytest.mark.parametrize(
    ("share", "verdict"),
    [
        (lambda tied: tied / tied.sum(1, keepdims=True), "pass"),
        (lambda tied: tied & (tied.cumsum(1) == 1), "pass"),
        (lambda tied: tied * tied.cumsum(1) / (tied * tied.cumsum(1)).sum(1, keepdims=True), "pass"),
        (lambda tied: tied, "fail"),
        (lambda tied: tied & (tied.sum(1, keepdims=True) == 1), "fail"),
        (lambda tied: tied / tied.sum(1, keepdims=True) ** 2, "fail"),
    ],
)
def test_tied_maxima_must_share_one_gradient(graph, rows, share, verdict):
    result = audited(graph, {"x": {"shape": [rows, 5], "fill": "i * 7 % 3"}}, subject=at_ties(share))
    assert (result.verdict, codes(result)) == (verdict, ["bad-subgradient"] if verdict == "fail" else [])


@pytest.mark.parametrize(("at_zero", "verdict"), [(0.0, "pass"), (0.5, "pass"), (0.9, "fail")])
def test_at_the_tip_of_a_norm_any_gradient_in_the_unit_ball_is_valid(at_zero, verdict):
    def norm(x):
        y = np.linalg.norm(x, axis=1)
        return y, lambda g: (g[:, None] * np.where(y[:, None] > 0, x / y[:, None].clip(1e-300), at_zero),)

    assert audited("norm(x, axis=1)", {"x": [[0, 0, 0], [1, 2, 2]]}, subject=numpy_subject(norm)).verdict == verdict


def test_a_threshold_that_the_dtype_rounds_is_a_kink_too():
    def clip(x):
        limit = x.dtype.type(0.1)
        return np.minimum(x, limit), lambda g: (g * (x <= limit),)

    assert (
        audited("minimum(x, 0.1)", {"x": [0.1, 0, 1]}, subject=numpy_subject(clip), dtype="float32").verdict == "pass"
    )


def test_masked_logits_leave_the_other_components_judged():
    inputs, rule = {"x": [1, -np.inf, 2]}, "upstream - {} * exp(output) * sum(upstream)"
    assert audited("log_softmax(x, 0)", inputs, subject={"formula": {"x": rule.format(1)}}).verdict == "pass"
    assert audited("log_softmax(x, 0)", inputs, subject={"formula": {"x": rule.format(1.01)}}).verdict == "fail"


@pytest.mark.slow
def test_another_valid_slope_passes_among_a_million_kinks():
    inputs = {"x": {"shape": [1_000_000], "fill": "i % 3 - 1"}}
    assert audited("relu(x)", inputs, subject={"formula": {"x": "upstream * (x >= 0)"}}).verdict == "pass"


@pytest.mark.parametrize("seed", range(6))
def test_any_rank_within_a_tie_is_valid(seed):
    def top_three(x):
        order = np.argsort(-x + 1e-9 * np.sin(np.arange(x.size)).reshape(x.shape), axis=1)[:, :3]

        def vjp(g):
            gradient = np.zeros_like(x)
            np.put_along_axis(gradient, order, g, 1)
            return (gradient,)

        return np.take_along_axis(x, order, 1), vjp

    inputs = {"x": {"shape": [40, 12], "fill": "i % 2"}}
    assert audited("topk(x, 3)", inputs, subject=numpy_subject(top_three), seed=seed).verdict == "pass"


@pytest.mark.parametrize("x", [[[3, 1, 1], [1, 3, 1], [1, 1, 3]], np.eye(3).tolist()])
@pytest.mark.parametrize(("is_right", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_gradient_that_jumps_where_the_outputs_are_smooth_has_no_kink_to_blame(x, is_right, verdict):
    """The exponential of a symmetric matrix. A common guard gives 0 for equal eigenvalues, where exp is right."""

    def kernel(x):
        w, v = np.linalg.eigh((x + x.T) / 2)
        gaps = w[:, None] - w
        is_close = np.abs(gaps) < 1e-4
        slopes = np.exp(w) * np.where(gaps == 0, 1, np.expm1(gaps) / np.where(gaps == 0, 1, gaps))
        slopes = slopes if is_right else np.where(is_close & ~np.eye(3, dtype=bool), 0, slopes)
        return (v * np.exp(w)) @ v.T, lambda g: [v @ (slopes * (v.T @ (g + g.T) @ v / 2)) @ v.T]

    assert audited(None, {"x": x}, subject=numpy_subject(kernel)).verdict == verdict
