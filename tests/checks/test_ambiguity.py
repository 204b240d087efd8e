"""A subject is held to no choice of signs or basis, and to no gradient that does not exist."""

import pytest
import torch

from tests.checks.support import audited, check_of, codes, only, torch_subject
from tests.checks.test_spoilt import Spoil

SYMMETRIC = {"shape": [3, 3], "structure": "symmetric"}
REPEATED = [[3, 1, 1], [1, 3, 1], [1, 1, 3]]
IDENTITY = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]


def notes(result):
    return " ".join(finding.message for finding in result.findings if finding.code == "unchecked")


def other_eigh(a):
    values, vectors = torch.linalg.eigh(a)
    return values, vectors * torch.tensor([1, -1, -1])


def other_svd(a):
    u, values, vh = torch.linalg.svd(a)
    return -u[:, [0, 1, 3, 2]], values, -vh


KERNELS = {
    "factors": ("eigh(a)", SYMMETRIC, other_eigh, {"order": 2}),
    "a loss": ("w, v = eigh(a)", SYMMETRIC, other_eigh, {"loss": "sum(exp(v))"}),
    "a projection": ("a @ eigh(a)[1][:, 1:]", SYMMETRIC, lambda a: a @ other_eigh(a)[1][:, 1:], {"dtype": "float32"}),
    "a spare basis": ("svd(a)", {"shape": [4, 2]}, other_svd, {}),
    "zeros in a factor": ("qr(a)", [[0, 2], [3, 0], [1, 0]], torch.linalg.qr, {}),
}


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (1.01, "fail")])
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_may_choose_other_signs_and_is_still_judged(name, gain, verdict):
    graph, a, kernel, keys = KERNELS[name]
    subject = torch_subject(lambda a: kernel(a if gain == 1 else Spoil.apply(a, gain)))
    result = audited(graph, {"a": a}, subject=subject, **keys)
    assert result.verdict == verdict, (result.reason, result.findings)
    assert "forward-mismatch" not in codes(result)


def test_signs_must_agree_between_the_factors():
    def kernel(a):
        q, r = torch.linalg.qr(a)
        return -q, r

    assert "forward-mismatch" in codes(audited("qr(a)", {"a": {"shape": [3, 2]}}, subject=torch_subject(kernel)))


def test_a_sum_over_vectors_is_judged_in_a_framework_and_explained_for_a_kernel():
    graph = "eigh(a)[1].sum(1)"
    assert audited(graph, {"a": SYMMETRIC}, subject="torch").verdict == "pass"
    result = audited(graph, {"a": SYMMETRIC}, subject=torch_subject(lambda a: other_eigh(a)[1].sum(1)))
    assert result.verdict == "inconclusive"
    assert "signs" in result.reason


@pytest.mark.slow
@pytest.mark.parametrize("graph", ["svd(a)", "qr(a, 'complete')"])
def test_a_frameworks_signs_are_fixed_at_every_edge_and_size(graph):
    result = audited(graph, {"a": {"shape": [4, 3]}}, subject="torch", edges=True)
    assert result.verdict == "pass", result.findings
    assert "sizes" in check_of(result, "edges").method.split(" passed (")[1].split(")")[0]


@pytest.mark.parametrize("keys", [{}, {"subject": "torch", "dtype": "float32"}])
@pytest.mark.parametrize(
    ("graph", "a", "cause"),
    [
        ("eigh(a)", REPEATED, "equal eigenvalues"),
        ("eigh(a)[1] * zeros_like(a) + eigh(a)[1] ** 2", IDENTITY, "equal eigenvalues"),
        ("eigvalsh(a)[1]", IDENTITY, "equal eigenvalues"),
        ("svd(a)", REPEATED, "singular values"),
        ("qr(a)", [[1, 2], [2, 4], [3, 6]], "not independent"),
    ],
)
def test_a_gradient_that_does_not_exist_is_explained(graph, a, cause, keys):
    result = audited(graph, {"a": a}, **keys)
    assert (result.verdict, codes(result)) == ("inconclusive", [])
    assert cause in result.reason


def test_only_the_degenerate_matrix_of_a_stack_is_set_aside():
    result = audited("eigh(a)", {"a": [REPEATED, [[1, 2, 0], [2, 5, 1], [0, 1, -1]]]}, subject="torch")
    assert result.verdict == "pass"
    assert "unchecked at 9 of 18 components: the matrix has equal eigenvalues" in notes(result)


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (1.01, "fail"), (float("nan"), "fail")])
@pytest.mark.parametrize("a", [REPEATED, IDENTITY])
def test_equal_values_still_have_a_smooth_sum(a, gain, verdict):
    subject = torch_subject(lambda a: torch.linalg.svdvals(Spoil.apply(a, gain)))
    assert audited("svdvals(a)", {"a": a}, subject=subject).verdict == verdict


def test_a_smooth_function_that_is_built_from_the_vectors_gets_nan_as_in_a_framework():
    result = audited("w, v = eigh(a)\n(v * exp(w)) @ v.T", {"a": REPEATED})
    assert codes(result) == ["non-finite"]
    assert "equal eigenvalues" in result.findings[0].hint


def test_second_order_is_left_open_at_equal_eigenvalues():
    result = audited("sum(eigvalsh(a) ** 2)", {"a": REPEATED}, order=2)
    assert result.verdict == "inconclusive"
    assert "equal eigenvalues" in result.reason


def symmetric(a):
    return (a + a.mT) / 2


def positive_qr(a):
    q, r = torch.linalg.qr(a)
    return q * r.diagonal().sign(), r * r.diagonal().sign()[:, None]


def stock_eigh(a):
    return tuple(torch.linalg.eigh(symmetric(a)))


def eigh_that_flips_when_wide(a):
    values, vectors = stock_eigh(a)
    return values, -vectors if a.dtype is torch.float64 else vectors


WITHOUT_A_GRAPH = {
    "eigh": ([3, 3], lambda a: other_eigh(symmetric(a)), stock_eigh),
    "qr": ([4, 3], positive_qr, lambda a: tuple(torch.linalg.qr(a))),
    "a tall svd": ([4, 2], other_svd, lambda a: tuple(torch.linalg.svd(a))),
    "a wide svd alone": ([2, 2, 4], lambda a: tuple(torch.linalg.svd(a)), None),
    "other signs in float64": ([3, 3], eigh_that_flips_when_wide, None),
}


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (1.01, "fail")])
@pytest.mark.parametrize("name", WITHOUT_A_GRAPH)
def test_with_no_graph_other_signs_are_neither_turned_nor_blamed(name, gain, verdict):
    shape, kernel, reference = WITHOUT_A_GRAPH[name]
    verdict = "inconclusive" if reference and gain == 1 else verdict
    subject = torch_subject(lambda a: kernel(a if gain == 1 else Spoil.apply(a, gain)))
    keys = {"subject": subject, "reference": reference and torch_subject(reference), "dtype": "float32"}
    result = audited(inputs={"a": {"shape": shape}}, **keys)
    assert (result.verdict, codes(result)) == (verdict, [] if gain == 1 else ["scaled"])


def test_signs_must_agree_between_the_factors_beside_a_reference():
    subject = torch_subject(lambda a: (-torch.linalg.qr(a).Q, torch.linalg.qr(a).R))
    result = audited(inputs={"a": {"shape": [3, 2]}}, subject=subject, reference=torch_subject(positive_qr))
    assert "forward-mismatch" in codes(result)


@pytest.mark.parametrize(
    ("kernel", "a", "cause"),
    [
        (stock_eigh, REPEATED, "equal eigenvalues"),
        (stock_eigh, IDENTITY, "equal eigenvalues"),
        (lambda a: tuple(torch.linalg.svd(a)), REPEATED, "singular values"),
        (lambda a: tuple(torch.linalg.qr(a)), [[1, 2], [2, 4], [3, 6]], "not independent"),
    ],
)
def test_a_gradient_that_does_not_exist_is_explained_for_a_black_box(kernel, a, cause):
    result = audited(inputs={"a": a}, subject=torch_subject(kernel))
    assert (result.verdict, codes(result)) == ("inconclusive", [])
    assert cause in result.reason


def rotation(a):
    return torch.matrix_exp(a - a.T)


def test_a_negated_rotation_does_not_pass_for_a_choice_of_signs():
    keys = {"subject": torch_subject(lambda a: -rotation(a)), "reference": torch_subject(rotation)}
    result = audited(inputs={"a": {"shape": [3, 3]}}, **keys)
    assert (result.verdict, "other signs" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_a_rotation_beside_zeros_is_not_taken_for_equal_eigenvalues(gain, verdict):
    subject = torch_subject(lambda a, shift: (rotation(Spoil.apply(a, gain)), 2 * shift))
    assert audited(inputs={"a": {"shape": [3, 3]}, "shift": [0, 0, 0]}, subject=subject).verdict == verdict


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (-1, "fail")])
def test_an_output_that_mixes_signs_is_held_to_the_kernels_own_slope(gain, verdict):
    def kernel(a):
        values, vectors = stock_eigh(a)
        return values, Spoil.apply(vectors, gain) @ values

    result = audited("w, v = eigh((a + a.T) / 2)\nw, v @ w", {"a": {"shape": [2, 2]}}, subject=torch_subject(kernel))
    assert result.verdict == verdict


def svd_with_columns(a):
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    return u, values, vh.mT


def turned_qr(a):
    q, r = torch.linalg.qr(a)
    return q * 1j, r * -1j


def negated(factors):
    return tuple(-each if each.ndim > 1 else each for each in factors)


UNTURNED = {
    "phases": ([3, 2], "complex128", turned_qr, lambda a: tuple(torch.linalg.qr(a))),
    "one column": ([4, 1], "float64", lambda a: negated(torch.linalg.qr(a)), lambda a: tuple(torch.linalg.qr(a))),
    "v for vh": ([3, 5], "float32", lambda a: negated(svd_with_columns(a)), svd_with_columns),
}


@pytest.mark.parametrize(("gain", "verdict"), [(1, "inconclusive"), (1.01, "fail")])
@pytest.mark.parametrize("name", UNTURNED)
def test_signs_that_cannot_be_turned_are_not_blamed_and_hide_no_fault(name, gain, verdict):
    shape, dtype, kernel, reference = UNTURNED[name]
    keys = {"subject": torch_subject(lambda a: kernel(Spoil.apply(a, gain))), "reference": torch_subject(reference)}
    result = audited(inputs={"a": {"shape": shape}}, dtype=dtype, **keys)
    assert (result.verdict, codes(result)) == (verdict, [] if gain == 1 else ["scaled"])


def test_phases_must_agree_between_the_factors():
    subject = torch_subject(lambda a: (turned_qr(a)[0], torch.linalg.qr(a).R))
    keys = {"subject": subject, "reference": torch_subject(lambda a: tuple(torch.linalg.qr(a))), "dtype": "complex128"}
    assert "forward-mismatch" in codes(audited(inputs={"a": {"shape": [3, 2]}}, **keys))


def polar(a):
    u, _, vh = torch.linalg.svd(a)
    return u @ vh


class Polar(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, drops_zeros):
        ctx.save_for_backward(a)
        ctx.drops_zeros = drops_zeros
        return polar(a)

    @staticmethod
    def backward(ctx, g):
        (a,) = ctx.saved_tensors
        u, s, vh = torch.linalg.svd(a)
        inner = u.T @ g @ vh.T
        gradient = u @ ((inner - inner.T) / (s[:, None] + s)) @ vh
        return gradient * (a != 0) if ctx.drops_zeros else gradient, None


@pytest.mark.parametrize(("drops_zeros", "verdict"), [(False, "pass"), (True, "fail")])
def test_a_polar_factor_has_no_gradient_where_a_column_flips(drops_zeros, verdict):
    keys = {"subject": torch_subject(lambda a: Polar.apply(a, drops_zeros)), "reference": torch_subject(polar)}
    assert audited(inputs={"a": {"shape": [4, 4]}}, edges=only("zeros"), **keys).verdict == verdict


@pytest.mark.parametrize(("a", "verdict"), [([[2, 1], [1, 5]], "pass"), ([[2, 7], [1, 5]], "fail")])
def test_a_gradient_that_holds_only_for_symmetric_steps_passes_only_at_a_symmetric_matrix(a, verdict):
    result = audited(inputs={"a": a}, subject=torch_subject(torch.linalg.eigvalsh))
    assert (result.verdict, "symmetric" in result.findings[0].hint) == (verdict, True)


def test_a_reflection_beside_a_translation_is_not_turned_into_a_rotation():
    def pose(angle, shift, side=1):
        cos, sin = angle.cos(), angle.sin()
        return torch.stack([torch.stack([cos, -side * sin]), torch.stack([sin, side * cos])]), 2 * shift

    keys = {"subject": torch_subject(lambda a, shift: pose(a, shift, -1)), "reference": torch_subject(pose)}
    assert audited(inputs={"angle": 0.7, "shift": [0.3, -1.2]}, **keys).verdict == "inconclusive"


def test_symmetric_steps_say_that_no_edge_was_tried():
    result = audited(inputs={"a": [[2, 1], [1, 5]]}, subject=torch_subject(torch.linalg.eigvalsh), edges=only("zeros"))
    assert (result.verdict, "no edge was tried" in result.findings[-1].message) == ("pass", True)


def test_symmetric_steps_hide_no_failure_of_same_as():
    other = "a * a + 0.01 * (a - stop_gradient(a))"
    result = audited("a * a", {"a": [[2, 1], [1, 5]]}, subject=torch_subject(torch.square), same_as=other)
    assert (result.verdict, {each.kind for each in result.checks if each.verdict == "fail"}) == ("fail", {"same_as"})
