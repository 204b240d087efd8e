"""Each finding code, from a planted fault, beside a twin without the fault. Then the keys that change a verdict."""

import itertools

import numpy as np
import pytest
import torch

from gaudit.checks.audit import audit
from gaudit.records.findings import GRADIENT_CODES
from gaudit.spec.known_entries import entries_for
from tests.checks.support import audited, case_of, codes, numpy_subject, torch_subject
from tests.checks.test_other_calls import function_of

MATRIX = "{x: {shape: [6, 6]}}"


def elementwise(forward, backward):
    return numpy_subject(lambda x: (forward(x), lambda upstream: backward(x, upstream)))


def sine(fault):
    """The sine, with `fault(gradient, x, upstream)` applied to its true gradient."""
    return elementwise(np.sin, lambda x, upstream: fault(np.cos(x) * upstream, x, upstream))


def honest(gradient, x, upstream):
    return gradient


def planted_in_sine(fault, inputs=MATRIX):
    return lambda is_faulty: {"graph": "sin(x)", "inputs": inputs, "subject": sine(fault if is_faulty else honest)}


def planted(graph, inputs, forward, *, wrong, right, **keys):
    def case(is_faulty):
        subject = elementwise(forward, wrong if is_faulty else right)
        return {"graph": graph, "inputs": inputs, "subject": subject, **keys}

    return case


def overwrite_upstream(gradient, x, upstream):
    upstream[...] = gradient
    return upstream


def add_leftovers(gradient, x, upstream, calls=itertools.count()):  # noqa: B008
    return gradient + next(calls)


def read_in_memory_order(gradient, x, upstream):
    return np.cos(x.ravel("K").reshape(x.shape)) * upstream


def assign_windows(x, upstream):
    gradient = np.zeros_like(x)
    gradient[:-1] = upstream
    gradient[1:] = upstream
    return gradient


def wrong_forward(is_faulty):
    offset = 0.01 if is_faulty else 0.0
    subject = elementwise(lambda x: np.sin(x) + offset, lambda x, upstream: np.cos(x) * upstream)
    return {"graph": "sin(x)", "inputs": MATRIX, "subject": subject}


FAULTS = {
    "scaled": planted_in_sine(lambda gradient, *_: 2 * gradient),
    "sign-flipped": planted_in_sine(lambda gradient, *_: -gradient),
    "missing": planted_in_sine(lambda gradient, *_: None),
    "permuted": planted_in_sine(lambda gradient, *_: gradient.T),
    "wrong-shape": planted_in_sine(lambda gradient, *_: gradient.sum(0)),
    "ignores-upstream": planted_in_sine(lambda gradient, x, upstream: np.cos(x)),
    "mismatch": planted_in_sine(lambda gradient, x, upstream: gradient + 0.1 * x * upstream),
    "backward-error": planted_in_sine(lambda gradient, *_: gradient[99]),
    "mutates-input": planted_in_sine(overwrite_upstream),
    "nondeterministic": planted_in_sine(add_leftovers),
    "layout-dependent": planted_in_sine(read_in_memory_order, "{x: {shape: [3, 4], layout: transposed}}"),
    "forward-mismatch": wrong_forward,
    "non-finite": planted(
        "x ** 3",
        "{x: [1.5, 0, -2]}",
        lambda x: x**3,
        wrong=lambda x, upstream: 3 * x**3 / x * upstream,
        right=lambda x, upstream: 3 * x**2 * upstream,
    ),
    "spurious": planted(
        "relu(x)",
        MATRIX,
        lambda x: np.maximum(x, 0),
        wrong=lambda x, upstream: upstream,
        right=lambda x, upstream: upstream * (x > 0),
    ),
    "not-accumulated": planted(
        "x[:-1] + x[1:]",
        "{x: {shape: [7]}}",
        lambda x: x[:-1] + x[1:],
        wrong=assign_windows,
        right=lambda x, upstream: np.convolve(upstream, [1, 1]),
    ),
    "bad-subgradient": planted(
        "max(x)",
        "{x: [3, 1, 3, -2]}",
        np.max,
        wrong=lambda x, upstream: upstream * (x == x.max()),
        right=lambda x, upstream: upstream * (np.arange(len(x)) == x.argmax()),
    ),
    "precision-loss": planted(
        "broadcast_to(x, [4096, 2])",
        "{x: [1, 2]}",
        lambda x: np.broadcast_to(x, (4096, 2)),
        wrong=lambda x, upstream: upstream.cumsum(0)[-1],
        right=lambda x, upstream: upstream.sum(0, float).astype(x.dtype),
        dtype="float16",
    ),
}
# Codes that do not fail a case: the severity, a case that gets the code, and one that does not.
REMARKS = {
    "blocked": ("warning", ("x * floor(y)", "{x: [1, 2], y: [1.5, 2.5]}"), ("x * y", "{x: [1, 2], y: [1.5, 2.5]}")),
    "unused": ("warning", ("x * 0,5", "{x: [1, 2]}"), ("x * 0.5", "{x: [1, 2]}")),
    "unchecked": ("note", ("x * x", "{x: [1, nan, 2]}"), ("x * x", "{x: [1, 3, 2]}")),
}


def test_every_code_is_tested():
    elsewhere = {"shared-weight", "other-weights", "stateful", "hidden-by-zeros", "untrained"}  # In other files.
    assert FAULTS.keys() | REMARKS.keys() | elsewhere == GRADIENT_CODES.keys()


@pytest.mark.parametrize("code", FAULTS)
def test_a_fault_gets_its_code_first(code):
    result = audited(**FAULTS[code](True))
    assert (result.verdict, codes(result)[0]) == ("fail", code)


@pytest.mark.parametrize("code", [code for code in FAULTS if code != "forward-mismatch"])
def test_a_fault_is_named_with_no_graph_too(code):
    result = audited(**FAULTS[code](True) | {"graph": None})
    assert result.verdict == "fail"
    assert code in codes(result)


@pytest.mark.parametrize("has_graph", [True, False])
@pytest.mark.parametrize("code", FAULTS)
def test_the_twin_without_the_fault_passes(code, has_graph):
    result = audited(**FAULTS[code](False) | ({} if has_graph else {"graph": None}))
    assert result.verdict == "pass"
    assert code not in [finding.code for finding in result.findings]


@pytest.mark.parametrize("code", REMARKS)
def test_a_remark_leaves_the_case_passing(code):
    severity, remarkable, plain = REMARKS[code]
    result = audited(*remarkable)
    assert (result.verdict, set(codes(result, severity))) == ("pass", {code})
    assert audited(*plain).findings == ()


def test_a_graph_that_overflows_its_own_dtype_gets_a_warning():
    result = audited("log(exp(x))", "{x: [1, 20]}", dtype="float16")
    assert (result.verdict, set(codes(result, "warning"))) == ("pass", {"precision-loss"})
    assert "exp" in result.findings[0].node
    assert audited("log(exp(x))", "{x: [1, 20]}", dtype="float32").findings == ()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda gradient, *_: 2.5 * gradient, "is 2.5 times the true one"),
        (lambda gradient, *_: gradient.T, "holds the right values transposed"),
        (lambda gradient, *_: gradient[:, ::-1], "flipped along axis 1"),
        (lambda gradient, *_: np.roll(gradient, 1, 0), "shifted by 1 along axis 0"),
    ],
)
def test_the_message_says_how(fault, words):
    assert words in audited("sin(x)", MATRIX, subject=sine(fault)).findings[0].message


ROW, COLUMN = np.indices((6, 6))


@pytest.mark.parametrize(
    ("region", "words"),
    [
        (lambda x: ROW >= 4, "only in the last 2 rows (12 of 36 components)"),
        (lambda x: COLUMN == 0, "only in the first column (6 of 36 components)"),
        (lambda x: ROW == 2, "only in row 2 (6 of 36 components)"),
        (lambda x: COLUMN % 2 == 1, "only at odd positions along axis 1 (18 of 36 components)"),
        (lambda x: (ROW == 1) & (COLUMN == 3), "only at [1, 3] (1 of 36 components)"),
        (lambda x: x == 0, "only where x is 0 (5 of 36 components)"),
        (lambda x: x < 0, "only where x is negative"),
        (lambda x: ROW >= 0, "at all 36 components"),
        (lambda x: np.isin(6 * ROW + COLUMN, (2, 9, 28)), "one, at 3 of 36 components"),
    ],
)
def test_the_message_says_where(region, words):
    subject = sine(lambda gradient, x, upstream: gradient + region(x) * upstream)
    result = audited("sin(x)", {"x": {"shape": [6, 6], "fill": "normal * (i % 8 != 0)"}}, subject=subject)
    assert words in result.findings[0].message


def test_a_fault_that_only_an_edge_shows_names_the_edge():
    case = FAULTS["non-finite"](True) | {"inputs": MATRIX}
    assert audited(**case).verdict == "pass"
    finding = audited(**case, edges=True).findings[0]
    assert (finding.code, finding.edge) == ("non-finite", "a single zero in x")


def test_edges_keep_to_the_range():
    case = FAULTS["non-finite"](True) | {"inputs": "{x: {shape: [5], range: [1, 2]}}"}
    assert audited(**case, edges=True).verdict == "pass"


def test_allow_turns_a_code_into_a_note():
    result = audited(**FAULTS["mutates-input"](True), allow=["mutates-input"])
    assert (result.verdict, codes(result, "note")) == ("pass", ["mutates-input"])


def test_allow_excuses_nothing_else():
    subject = sine(lambda *arguments: 2 * overwrite_upstream(*arguments))
    result = audited("sin(x)", MATRIX, subject=subject, allow=["mutates-input"])
    assert (result.verdict, codes(result)) == ("fail", ["scaled"])


@pytest.mark.parametrize(
    ("expect", "found"),
    [
        ({"output": [1, 4, 9], "grad": {"x": [2, 4, 6]}}, []),
        ({"grad": {"x": "2 * x * upstream"}}, []),
        ({"output": [1, 4, 10]}, ["forward-mismatch"]),
        ({"grad": {"x": [1, 2, 3]}}, ["scaled"]),
        ({"grad": {"x": [2, 4, 7]}}, ["mismatch"]),
        ({"grad": {"x": "none"}}, ["spurious"]),
        ({"error": "out of range"}, ["mismatch"]),
    ],
)
def test_expect(expect, found):
    result = audited("x * x", "{x: [1, 2, 3]}", expect=expect)
    assert (result.verdict, codes(result)) == ("fail" if found else "pass", found)


def test_expect_error_holds_the_refusal_to_its_words():
    assert audited("x[5]", "{x: [1, 2]}", expect={"error": "Out Of Range"}).verdict == "pass"
    assert audited("x[5]", "{x: [1, 2]}", expect={"error": "same shape"}).verdict == "fail"


@pytest.mark.parametrize(
    ("other", "first"), [("x ** 2", []), ("x * stop_gradient(x)", ["scaled"]), ("x * x + 1", ["forward-mismatch"])]
)
def test_same_as(other, first):
    result = audited("x * x", MATRIX, same_as=other)
    assert (result.verdict, codes(result)[:1]) == ("fail" if first else "pass", first)


@pytest.mark.parametrize(
    ("tolerance", "verdict"), [(None, "fail"), ({"rtol": 1e-2, "atol": 0}, "pass"), ({"rtol": 1e-4, "atol": 0}, "fail")]
)
def test_tolerance_replaces_the_bound(tolerance, verdict):
    subject = sine(lambda gradient, *_: 1.001 * gradient)
    assert audited("sin(x)", MATRIX, subject=subject, tolerance=tolerance).verdict == verdict


def test_xfail_keeps_the_findings_of_a_case_that_fails():
    result = audited(**FAULTS["scaled"](True), xfail="known")
    assert (result.verdict, result.reason, codes(result)) == ("xfail", "known", ["scaled"])


def test_xfail_fails_a_case_that_passes():
    result = audited(**FAULTS["scaled"](False), xfail="known")
    assert (result.verdict, codes(result)) == ("fail", ["unexpected-pass"])


@pytest.mark.parametrize(("device", "warnings"), [("cuda", ["device-ignored"]), ("cpu", [])])
def test_a_pass_on_the_engine_is_not_taken_for_one_on_a_device(device, warnings):
    result = audit(case_of("sin(x)", "{x: [1, 2]}")._replace(device=device))
    assert (result.verdict, codes(result, "warning")) == ("pass", warnings)


def test_strict_lets_a_warning_fail_its_case():
    case = case_of("x * floor(y)", "{x: [1, 2], y: [1.5, 2.5]}")._replace(strict=True)
    assert (audit(case).verdict, codes(audit(case))) == ("fail", ["blocked"])
    assert audit(case._replace(allow=frozenset(["blocked"]))).verdict == "pass"


def test_an_expected_value_from_float32_is_said_to_be_close():
    expected = {"grad": {"x": "cos(x) * (1 + 3e-7)"}}
    (finding,) = audited("sin(x)", "{x: [1, 2]}", expect=expected).findings
    assert (finding.code, finding.message[-14:]) == ("mismatch", "about 7 digits")
    assert "'dtype'" in finding.hint
    assert "'tolerance'" in finding.hint


def test_a_nan_output_fails_unless_it_is_expected():
    assert codes(audited("sqrt(x)", "{x: [-1, 4]}")) == ["non-finite"]
    assert audited("sqrt(x)", "{x: [-1, 4]}", expect={"output": [np.nan, 2]}).verdict == "pass"


def test_an_edge_with_no_verdict_is_not_counted_as_passed():
    (check,) = (each for each in audited("floor(x) + x", "{x: [0.3]}", edges=True).checks if each.kind == "edges")
    assert "had no verdict" in check.method


@pytest.mark.parametrize("graph", ["softmax(x, 1)", None])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("is_per_dtype", [True, False])
def test_a_fault_in_the_first_call_alone_says_so(graph, dtype, is_per_dtype):
    tuned = set()

    def softmax(x):
        y = np.exp(x) / np.exp(x).sum(1, keepdims=True)

        def vjp(g):
            runs = 1 if (key := is_per_dtype and g.dtype.name) in tuned else 3
            tuned.add(key)
            return [runs * y * (g - (g * y).sum(1, keepdims=True))]

        return y, vjp

    (finding,) = audited(graph, MATRIX, subject=numpy_subject(softmax), dtype=dtype).findings
    assert (finding.code, "first call alone: it is 3 times" in finding.message) == ("stateful", True)


@pytest.mark.parametrize(("returns_it_too", "found"), [(False, []), (True, ["is 2 times the true one"])])
@pytest.mark.filterwarnings("error")
def test_what_a_nested_backward_pass_adds_counts(returns_it_too, found):
    def forward(ctx, x):
        ctx.x = x
        return x.sin()

    def backward(ctx, g):
        with torch.enable_grad():
            ctx.x.sin().backward(g)
        return ctx.x.grad if returns_it_too else None

    result = audited("sin(x)", MATRIX, subject=torch_subject(function_of(forward, backward)))
    assert [each.message.removeprefix("the gradient of x ") for each in result.findings] == found


@pytest.mark.parametrize("graph", ["relu(x)", None])
def test_each_statement_has_its_own_count(graph):
    inverted = elementwise(lambda x: x.clip(0), lambda x, upstream: upstream * (x < 0))
    (finding,) = audited(graph, {"x": [1, -2, 3, -4, 5, 6]}, subject=inverted).findings
    assert (finding.code, finding.also) == ("missing", ("spurious",))
    assert "4 of 6 components" in finding.message
    assert "2 of 6 components" in finding.hint


def test_a_nan_among_other_errors_is_counted_alone():
    subject = sine(lambda gradient, x, upstream: np.where(x == 3, np.nan, gradient + upstream))
    (finding,) = audited("sin(x)", {"x": [1, 2, 3, 4, 5]}, subject=subject).findings
    assert finding.message.endswith("only at [2] (1 of 5 components), and wrong in another way at 4 more")


def test_a_wrong_output_is_one_finding_however_many_gradients_follow_it():
    subject = numpy_subject(lambda a, b: (2 * a * b, lambda g: (2 * g * b, 2 * g * a)))
    (finding,) = audited("a * b", {"a": [1, 2], "b": [3, 4]}, subject=subject).findings
    assert (finding.code, "the gradient of a, b is wrong with it" in finding.hint) == ("forward-mismatch", True)


def test_the_entry_for_a_merged_finding_allows_all_its_codes():
    keys = {"subject": elementwise(lambda x: x.clip(0), lambda x, upstream: upstream * (x < 0))}
    (entry,) = entries_for([audited("relu(x)", MATRIX, **keys)])
    assert "allow: [missing, spurious]" in entry
    assert audited("relu(x)", MATRIX, allow=["missing"], **keys).verdict == "fail"
