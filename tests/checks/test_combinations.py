"""No key is dropped, and no fault is excused, because of another key beside it."""

import numpy as np
import pytest
import torch

from gaudit.records.case import SubjectSpec
from tests.checks.support import audited, codes, numpy_subject, torch_subject

MATRIX = "{x: {shape: [3, 4]}}"
TRANSPOSED = "{x: {shape: [3, 4], layout: transposed}}"


def sine(x):
    return np.sin(x), lambda g: [g * np.cos(x)]


@pytest.mark.parametrize(("second", "verdict"), [("sin(x)", "pass"), ("cos(x)", "fail")])
def test_same_as_is_held_against_a_reference(second, verdict):
    assert audited(None, MATRIX, reference=torch_subject(lambda x: x.sin()), same_as=second).verdict == verdict


def test_same_as_needs_something_to_be_the_same_as():
    result = audited(None, MATRIX, subject=numpy_subject(sine), same_as="sin(x)")
    assert (result.verdict, codes(result)) == ("error", ["invalid-input"])


@pytest.mark.parametrize(
    ("key", "graph", "right", "wrong"),
    [
        ({"edges": True}, "relu(x)", "maximum(x, 0)", "relu(x) + 5 * (x == 0)"),
        ({"order": 2}, "x * x", "square(x)", "2 * x * stop_gradient(x) - stop_gradient(x * x)"),
    ],
)
def test_same_as_at_edges_and_at_second_order(key, graph, right, wrong):
    assert audited(graph, MATRIX, same_as=wrong).verdict == "pass"
    assert [audited(graph, MATRIX, same_as=second, **key).verdict for second in (right, wrong)] == ["pass", "fail"]


def raising_at_zero(function, slope, in_forward=False):
    def refuse_zeros(x):
        if (x == 0).any():
            raise ZeroDivisionError("zero")

    def kernel(x):
        if in_forward:
            refuse_zeros(x)
        return function(x), lambda g: refuse_zeros(x) or [g * slope(x)]

    return numpy_subject(kernel)


@pytest.mark.parametrize("has_graph", [True, False])
@pytest.mark.parametrize(
    ("graph", "subject", "found"),
    [
        ("sin(x)", raising_at_zero(np.sin, np.cos), ["backward-error"]),
        ("sin(x)", raising_at_zero(np.sin, np.cos, in_forward=True), []),
        ("sqrt(x)", raising_at_zero(np.sqrt, lambda x: 0.5 / np.sqrt(x)), []),
    ],
)
def test_a_backward_pass_that_raises_at_an_edge_fails_if_a_gradient_exists(graph, subject, found, has_graph):
    result = audited(graph if has_graph else None, "{x: {shape: [5], range: [0, 3]}}", subject=subject, edges=True)
    assert (result.verdict, codes(result)) == ("fail" if found else "pass", found)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize(
    ("kernel", "found"),
    [
        (lambda x: x.as_strided(x.shape, (4, 1)).softmax(-1), ["layout-dependent"]),
        (lambda x: x.softmax(-1), []),
        (lambda x: x * torch.rand_like(x, dtype=torch.float32), []),
        (lambda x: x * torch.randn_like(x), []),
        (lambda x: torch.manual_seed(3) and torch.dropout(x, 0.5, True), []),
    ],
)
def test_a_black_box_that_ignores_strides_in_both_passes(kernel, found, dtype):
    assert codes(audited(None, TRANSPOSED, subject=torch_subject(kernel), dtype=dtype)) == found


def test_an_expected_gradient_counts_where_the_subject_states_none():
    keys = {"subject": {"formula": {"x": "upstream * y"}}}
    verdicts = [audited("x * y", "{x: 2, y: 3}", expect={"grad": {"y": value}}, **keys).verdict for value in (2, 5)]
    assert verdicts == ["inconclusive", "fail"]


def test_a_stated_tolerance_holds_where_the_graph_loses_its_digits():
    def kernel(x):
        return 1 - np.cos(x), lambda g: [g * np.sin(x)]

    keys = {"dtype": "float16", "subject": numpy_subject(kernel), "tolerance": {"rtol": 1e-2, "atol": 0}}
    assert codes(audited("1 - cos(x)", "{x: [0.01, 0.02]}", **keys)) == ["forward-mismatch"]


@pytest.mark.parametrize(("factor", "found"), [(1, []), (3, ["scaled"])])
def test_an_allowed_output_excuses_no_gradient(factor, found):
    subject = numpy_subject(lambda x: (np.sin(x) + 1, lambda g: [factor * g * np.cos(x)]))
    assert codes(audited("sin(x)", MATRIX, subject=subject, allow=["forward-mismatch"])) == found


@pytest.mark.parametrize(("graph", "verdict"), [("2 * x", "inconclusive"), ("x + x + x - stop_gradient(x)", "fail")])
def test_jax_is_audited_although_its_threads_cannot_be_set(graph, verdict):
    assert audited(graph, MATRIX, subject=SubjectSpec("jax", lambda x: 2 * x), threads=[1, 2]).verdict == verdict


def test_init_may_stand_within_args():
    args = {"init": {"in_features": 4, "out_features": 2}}
    assert audited("x @ weight.T + bias", MATRIX, subject=torch_subject(torch.nn.Linear), args=args).verdict == "pass"


def test_a_reference_is_not_refuted_by_what_a_large_output_absorbs():
    assert audited(None, "{x: [100, 0, -1]}", reference=torch_subject(lambda x: x.softmax(-1))).verdict != "fail"


def test_a_gradient_that_underflows_is_inconclusive_and_gets_a_warning():
    result = audited("sin(x)", MATRIX, subject=numpy_subject(sine), loss="1e-9 * sum(output)", dtype="float16")
    assert (result.verdict, codes(result, "warning")) == ("inconclusive", ["precision-loss"])


def test_a_tie_beside_a_saturated_softmax_is_no_bad_subgradient():
    graph = "softmax(x + relu(t) * [0, 0, 0, 1], -1)"
    assert audited(graph, "{x: [[31, 0, 1, 2], [0, 33, 2, 1]], t: 0}").findings == ()
