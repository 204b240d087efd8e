"""What the edges convict, and what they leave alone."""

import numpy as np
import pytest
import torch

from tests.checks.support import audited, check_of, codes, numpy_subject, only, torch_subject

MATRIX = {"x": {"shape": [3, 4]}}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_tiny_values_count_in_the_forward_pass(dtype):
    def elu(below):
        return numpy_subject(lambda x: (np.where(x > 0, x, below(x)), lambda g: (g * np.exp(np.minimum(x, 0)),)))

    right = audited("elu(x)", MATRIX, subject=elu(lambda x: np.expm1(np.minimum(x, 0))), dtype=dtype, edges=True)
    lossy = audited("elu(x)", MATRIX, subject=elu(lambda x: np.exp(np.minimum(x, 0)) - 1), dtype=dtype, edges=True)
    assert (right.verdict, lossy.verdict) == ("pass", "fail")
    assert "scaled by" in lossy.findings[0].edge


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_reference_that_loses_tiny_values_convicts_no_one(dtype):
    keys = {"subject": torch_subject(torch.expm1), "reference": torch_subject(lambda x: x.exp() - 1)}
    assert audited(None, MATRIX, dtype=dtype, edges=only("tiny"), **keys).verdict == "pass"


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("has_series", [True, False])
def test_a_slope_that_cancels_near_epsilon_fails_in_a_black_box(dtype, has_series):
    def sinc(x):
        slope = np.where(has_series & (abs(x) < 1e-2), -x / 3 + x**3 / 30, np.cos(x) / x - np.sin(x) / x**2)
        return np.sinc(x / np.pi), lambda g: (g * slope,)

    inputs = {"x": {"shape": [64], "fill": "1 + uniform"}}
    result = audited(None, inputs, subject=numpy_subject(sinc), dtype=dtype, edges=only("tiny", "ties"))
    assert result.verdict == ("pass" if has_series else "fail")


def test_a_backward_pass_that_refuses_a_strided_upstream_fails():
    def double(x):
        def vjp(g):
            assert g.flags.c_contiguous
            return (2 * g,)

        return 2 * x, vjp

    assert codes(audited("2 * x", MATRIX, subject=numpy_subject(double), edges=True)) == ["layout-dependent"]


def test_a_forward_pass_may_demand_contiguous_inputs():
    def double(x):
        assert x.flags.c_contiguous
        return 2 * x, lambda g: (2 * g,)

    result = audited("2 * x", MATRIX, subject=numpy_subject(double), edges=True)
    assert (result.verdict, set(codes(result, "note"))) == ("pass", {"unchecked"})


def test_zeros_in_the_upstream_are_an_edge():
    subject = numpy_subject(lambda x: (2 * x, lambda g: (2 * g * g / g,)))
    assert audited("2 * x", MATRIX, subject=subject).verdict == "pass"
    result = audited("2 * x", MATRIX, subject=subject, edges=True)
    assert (codes(result), result.findings[0].edge) == (["non-finite"], "zeros in the upstream, as a masked loss gives")


def test_edges_keep_to_the_range_and_spare_true_poles():
    dividing = {"formula": {"x": "upstream * output / x"}}
    assert audited("prod(x)", {"x": {"shape": [4], "range": [0.5, 2]}}, subject=dividing, edges=True).verdict == "pass"
    assert audited("prod(x)", {"x": {"shape": [4], "range": [0, 2]}}, subject=dividing, edges=True).verdict == "fail"
    assert audited("sqrt(x)", {"x": {"shape": [4], "range": [0, 2]}}, edges=True).verdict == "pass"
    assert codes(audited("sqrt(sum(x * x))", {"x": {"shape": [4]}}, edges=True)) == ["non-finite"]


def test_the_graph_tells_where_its_kinks_are():
    wrong_at_the_kink = {"formula": {"x": "upstream * where(x == 3.5, 7, 2 * (x > 3.5))"}}
    result = audited("relu(2 * x - 7)", MATRIX, subject=wrong_at_the_kink, edges=True)
    assert (codes(result), result.findings[0].edge) == (["bad-subgradient"], "x at 3.5")


def test_nan_at_a_masked_logit_is_a_warning():
    rule = {"formula": {"x": "upstream * exp(x - output) * (x / x)"}}
    result = audited("logsumexp(x, 0)", {"x": [1, -np.inf, 2]}, subject=rule)
    assert (result.verdict, codes(result, "warning")) == ("pass", ["non-finite"])


def test_the_kink_of_a_difference_is_visited():
    rule = "upstream * (where(abs(a - b) < 1, a - b, 0) + where(abs(a - b) > 1, sign(a - b), 0))"
    inputs = {"a": {"shape": [4, 8]}, "b": {"shape": [4, 8], "grad": False}}
    result = audited("huber_loss(a, b, reduction='none')", inputs, subject={"formula": {"a": rule}}, edges=True)
    assert result.verdict == "fail"


def test_the_largest_size_is_too_large_for_the_exponential_of_a_matrix():
    result = audited("matrix_exp(x)", {"x": {"shape": [3, 3]}}, subject="torch", edges=only("sizes"))
    assert result.verdict == "pass"
    assert "2 too large" in check_of(result, "edges").method


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("block", [None, 64])
def test_a_running_product_may_stay_infinite_but_must_carry_over_blocks(block, dtype):
    def cumprod(x):
        products = [x[0]]
        for at in range(1, len(x)):
            products.append(x[at] if at == block else products[-1] * x[at])
        return torch.stack(products)

    # Among 128 such values, the product leaves float32 and comes back.
    inputs = {"x": {"shape": [4], "fill": "2.5 - 2 * (i >= 100)"}}
    result = audited("cumprod(x)", inputs, subject=torch_subject(cumprod), dtype=dtype, edges=only("sizes"))
    assert result.verdict == ("fail" if block else "pass")


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_a_tiny_sampling_position_may_round_onto_the_border_of_its_cell(factor, verdict):
    def sample(x, grid):
        return torch.grid_sampler(x, grid.detach() + factor * (grid - grid.detach()), 0, 0, False)

    inputs = {"x": {"shape": [1, 2, 3, 5]}, "grid": [[[[-1e-10, 0.3], [0.5, -1e-10]]]]}
    graph = "grid_sample(x, grid, align_corners=False)"
    assert audited(graph, inputs, subject=torch_subject(sample), dtype="float32").verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.2, "fail")])
def test_differences_may_round_to_a_tie_in_the_maximum_norm(factor, verdict):
    def distance(a, b):
        return (a.detach() + factor * (a - a.detach()) - b).abs().amax(-1, keepdim=True)

    inputs = {"a": [[-100, -100], [3, 1]], "b": [[0.125, 0.0625]]}
    result = audited("cdist(a, b, p=inf)", inputs, subject=torch_subject(distance), dtype="bfloat16")
    assert result.verdict == verdict


@pytest.mark.parametrize("truth", ["graph", "reference"])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.1, "fail")])
def test_a_mean_over_no_targets_has_no_gradient_to_be_held_to(truth, factor, verdict):
    """At the size 1 every target is ignored, and a mask that is multiplied in gives NaN where PyTorch gives 0."""

    def kernel(x, target):
        kept, x = target != 0, x * factor - x.detach() * (factor - 1)
        return -(x.gather(1, target[:, None])[:, 0] * kept).sum() / kept.sum()

    truths = {
        "graph": "nll_loss(x, target, ignore_index=0)",
        "reference": torch_subject(lambda x, target: torch.nn.functional.nll_loss(x, target, ignore_index=0)),
    }
    inputs = {"x": {"shape": [4, 3]}, "target": {"value": [0, 2, 1, 2], "dtype": "int64"}}
    result = audited(inputs=inputs, subject=torch_subject(kernel), edges=only("sizes"), **{truth: truths[truth]})
    assert result.verdict == verdict


def test_an_output_that_is_all_nan_proves_nothing():
    inputs = {"x": {"shape": [2, 3]}, "target": {"value": [0, 0], "dtype": "int64"}}
    assert audited("nll_loss(x, target, ignore_index=0)", inputs).verdict == "inconclusive"


@pytest.mark.parametrize("truth", ["graph", "reference"])
@pytest.mark.parametrize(("spoils_other_rows", "verdict"), [(False, "pass"), (True, "fail")])
def test_an_added_mask_may_pass_back_the_nan_of_an_empty_row(truth, spoils_other_rows, verdict):
    def kernel(x, keep):
        if spoils_other_rows and x.requires_grad:
            x.register_hook(lambda g: g if keep.any(1).all() else g.masked_fill(keep, torch.nan))
        return (x + torch.where(keep, 0, -torch.inf)).softmax(1)

    truths = {
        "graph": "softmax(where(keep, x, -inf), 1)",
        "reference": torch_subject(lambda x, keep: x.masked_fill(~keep, -torch.inf).softmax(1)),
    }
    inputs = {"x": {"shape": [2, 3]}, "keep": {"value": [[True, False, True], [True, True, False]], "dtype": "bool"}}
    result = audited(inputs=inputs, subject=torch_subject(kernel), edges=only("masks"), **{truth: truths[truth]})
    assert result.verdict == verdict
    assert "all False" in result.findings[0].edge


@pytest.mark.parametrize("truth", ["graph", "reference"])
def test_a_nan_in_one_row_excuses_none_at_the_masked_logits_of_another(truth):
    def kernel(x, keep):
        return torch.where(keep, (x * keep).square().sqrt(), 0).sum(1)

    truths = {
        "graph": "where(keep, x, 0).sum(1)",
        "reference": torch_subject(lambda x, keep: torch.where(keep, x, 0).sum(1)),
    }
    inputs = {"x": [[np.nan, 1], [2, 3]], "keep": {"value": [[True, True], [True, False]], "dtype": "bool"}}
    assert codes(audited(inputs=inputs, subject=torch_subject(kernel), **{truth: truths[truth]})) == ["non-finite"]


def router(x, w):
    return (x @ w).softmax(1).max(1).values


ROUTERS = {
    "graph": {"graph": "max(softmax(x @ w, 1), 1)"},
    "reference": {"reference": torch_subject(lambda x, w: (x @ w).softmax(1).amax(1))},
    "none": {},
}


@pytest.mark.parametrize("truth", ROUTERS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_any_choice_is_right_among_values_in_which_tiny_inputs_vanish(truth, dtype):
    keys = {"subject": torch_subject(router), "dtype": dtype, "edges": only("tiny", "zeros"), **ROUTERS[truth]}
    assert audited(inputs={"x": {"shape": [4, 3]}, "w": {"shape": [3, 5]}}, **keys).verdict == "pass"


def with_the_gradient_of(other, function):
    return torch_subject(lambda *inputs: function(*inputs).detach() + (other(*inputs) - other(*inputs).detach()))


WRONG_WHEN_TINY = {
    "a loose tie": ("max(x, 1)", lambda x: x.amax(1), lambda x: (x * (x > x.amax(1, True) - 1e-7)).sum(1)),
    "a threshold": ("relu(x) + 1", lambda x: x.relu() + 1, lambda x: x * (x > 1e-7)),
    "a lost epsilon": ("normalize(x)", torch.nn.functional.normalize, lambda x: x / x.norm(dim=1, keepdim=True)),
    "a NaN in a router": (
        "max(softmax(x, 1), 1)",
        lambda x: x.softmax(1).amax(1),
        lambda x: x.softmax(1).amax(1) + 0 * (x.exp() - 1).abs().log().sum(1).nan_to_num(),
    ),
}


@pytest.mark.parametrize("fault", WRONG_WHEN_TINY)
def test_a_fault_at_tiny_inputs_is_not_taken_for_a_choice_that_rounding_made(fault):
    graph, function, wrong = WRONG_WHEN_TINY[fault]
    result = audited(graph, MATRIX, subject=with_the_gradient_of(wrong, function), edges=only("tiny"))
    assert result.verdict == "fail"
    assert "scaled by" in result.findings[0].edge


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.1, "fail")])
def test_a_tie_that_only_a_longer_step_tips_is_still_a_tie(factor, verdict):
    subject = with_the_gradient_of(lambda x: factor * x[0], lambda x: (x + 30).max())
    assert audited("max(x + 30)", {"x": [1e-3, 1e-3]}, subject=subject).verdict == verdict


WRONG_IN_A_TAIL = {
    "erfinv(x)": ("kinks", torch.erfinv, lambda x: (x.clamp(-0.99, 0.99).detach() + x - x.detach()).erfinv()),
    "logit(x)": ("kinks", torch.logit, lambda x: torch.logit(x, 0.01)),
    "i0(x)": ("large", torch.i0, lambda x: x.clamp(-3.75, 3.75).i0()),
    "digamma(x)": ("large", torch.digamma, lambda x: x.clamp(max=6).digamma()),
}


@pytest.mark.parametrize("graph", WRONG_IN_A_TAIL)
def test_a_slope_that_is_wrong_only_in_a_tail_is_found(graph):
    kind, function, wrong = WRONG_IN_A_TAIL[graph]
    keys = {"inputs": {"x": [0.2, 0.4, 0.5, 0.7, 0.8, 0.85]}, "dtype": "float32", "edges": only(kind)}
    assert audited(graph, subject=torch_subject(function), **keys).verdict == "pass"
    result = audited(graph, subject=with_the_gradient_of(wrong, function), **keys)
    assert (result.verdict, bool(result.findings[0].edge)) == ("fail", True)


def test_a_missing_conjugate_is_found_from_inputs_on_the_real_axis():
    sine = numpy_subject(lambda x: (np.sin(x), lambda g: [g * np.cos(x)]))
    result = audited("sin(x)", {"x": [0.3, -0.7]}, subject=sine, dtype="complex128", edges=only("kinks"))
    assert "lacks a conjugate" in result.findings[0].message


def test_a_tie_may_be_broken_another_way():
    first = torch_subject(lambda scores, experts: experts[scores.argmax()] * scores.amax())
    last = torch_subject(lambda scores, experts: experts.flip(0)[scores.flip(0).argmax()] * scores.amax())
    keys = {"inputs": {"scores": [0.1, 0.9, 0.4], "experts": [1, 2, 3]}, "subject": last, "reference": first}
    # Any of the scores may win, so no gradient is left to judge.
    result = audited(edges=only("ties") | {"keep": ["experts"]}, **keys)
    assert (result.verdict, result.findings) == ("inconclusive", ())


def test_a_threshold_may_not_be_taken_another_way():
    above, from_there = (torch_subject(lambda x, past=past: x.exp() * past(x, 1)) for past in (torch.gt, torch.ge))
    assert audited(inputs={"x": [1, 2, 0]}, subject=above, reference=from_there).findings[0].code == "forward-mismatch"


UPSTREAM_FAULTS = {
    "a mean over many tokens": lambda g: np.where(abs(g) < 1e-6, 0, g),
    "a loss scaler": lambda g: g.clip(-100, 100),
}


@pytest.mark.parametrize("graph", ["sin(x)", None])
@pytest.mark.parametrize("edge", UPSTREAM_FAULTS)
def test_a_fault_at_the_upstreams_of_training_is_found(edge, graph):
    subject = numpy_subject(lambda x: (np.sin(x), lambda g: [UPSTREAM_FAULTS[edge](g) * np.cos(x)]))
    assert audited(graph, MATRIX, subject=subject, dtype="float32").verdict == "pass"
    result = audited(graph, MATRIX, subject=subject, dtype="float32", edges=only("upstreams"))
    assert (result.verdict, edge in result.findings[0].edge) == ("fail", True)


@pytest.mark.parametrize(("limit", "verdict"), [(np.inf, "pass"), (16, "fail")])
def test_upstreams_stay_within_the_range_of_float16(limit, verdict):
    subject = numpy_subject(lambda x: (np.exp(x), lambda g: [g.clip(-limit, limit) * np.exp(x)]))
    assert audited("exp(x)", MATRIX, subject=subject, dtype="float16", edges=only("upstreams")).verdict == verdict
