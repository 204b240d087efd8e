"""Decompositions against NumPy and mpmath. tests/checks/test_ambiguity.py has what they leave open."""

import re

import mpmath as mp
import numpy as np
import pytest

from gaudit.records.errors import Refusal
from tests.functions.support import Recording, assert_close, assert_derivatives_match_differences, normal, slopes, value

REPEATED = np.eye(3) * 2 + 1  # Its eigenvalues are 2, 2 and 5.


def outputs(text, x):
    return [output.value for output in Recording(text, x=x).outputs]


@pytest.mark.parametrize("shape", [(2, 4, 2), (2, 5), (3, 3), (0, 3), (0, 2, 2)])
def test_the_full_factors_are_orthogonal_and_give_the_matrix(shape):
    x, count = normal(shape), min(shape[-2:])
    (u, s, vh), (q, r) = outputs("svd(x)", x), outputs("qr(x, 'complete')", x)
    for factor in (u, vh, q):
        assert_close(factor @ factor.mT, np.broadcast_to(np.eye(factor.shape[-1]), factor.shape))
    assert_close(s, np.linalg.svdvals(x))
    assert_close((u[..., :count] * s[..., None, :]) @ vh[..., :count, :], x)
    assert_close(q @ r, x)
    assert_close(np.abs(r), np.abs(np.linalg.qr(x, "complete").R))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("eigvalsh(x)", np.eye(3)),
        ("eigvalsh(x) ** 2", 2 * REPEATED),
        ("svdvals(x)[0]", np.full((3, 3), 1 / 3)),
        ("log(svdvals(x))", np.linalg.inv(REPEATED)),
        ("pinv(x)", np.full((3, 3), -1 / 25)),
        ("matrix_exp(x)", np.full((3, 3), np.exp(5))),
    ],
)
def test_a_gradient_that_exists_at_equal_eigenvalues_is_right(text, expected):
    assert_close(slopes(text, x=REPEATED)["x"], expected)


@pytest.mark.parametrize("x", [np.diag([2, 2, 0.1]), np.diag([3, 0.1, 0.1]), normal((4, 3)) * [3, 2, 0.1]])
def test_a_pseudoinverse_that_drops_more_than_rounding(x):
    recording = Recording("pinv(x, 0.2)", x=x)
    assert_close(recording.outputs[0].value, np.linalg.pinv(x, 0.2))
    assert_derivatives_match_differences(recording, order=1)


@pytest.mark.parametrize("upstream", [1e-30, 1e30])
def test_the_slope_of_the_exponential_keeps_its_digits_under_any_upstream(upstream):
    x = normal((2, 2)) * 3
    with mp.workdps(50):

        def slope(at):
            return mp.diff(lambda t: mp.expm(mp.matrix(x) + t * mp.matrix(np.eye(4)[at].reshape(2, 2)))[0, 1], 0)

        expected = [float(slope(at)) for at in range(4)]
    assert_close(slopes(f"matrix_exp(x)[0, 1] * {upstream}", x=x)["x"].ravel() / upstream, expected)


@pytest.mark.parametrize("name", ["eigvalsh", "svdvals", "pinv", "matrix_exp"])
def test_a_matrix_that_is_not_finite_spoils_only_its_own_result(name):
    found = value(f"{name}(x)", x=np.array([np.full((3, 3), np.inf), REPEATED]))
    assert np.isnan(found[0]).all()
    assert np.isfinite(found[1]).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("eigh(x)", "must make a square matrix"),
        ("svd(x[0])", "must make a matrix"),
        ("qr(x, 'raw')", "'mode' must be 'reduced' or 'complete' or 'r'"),
        ("torch.svd(x)", "PyTorch's function of this name is not supported"),
        ("solve_triangular(x[:, :2], x.T, upper=True)", "does not fit a matrix"),
        ("solve_triangular(x[:, :2] * 0, x, upper=True)", "singular"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(Refusal, match=re.escape(cause)):
        Recording(text, x=normal((2, 3)))
