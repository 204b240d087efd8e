"""Eigenvalues, singular values, QR, and the functions of a matrix that are computed by decomposing it.

A vector is determined only up to its sign. The kernels pick one by a rule that is continuous almost everywhere, so
that finite differences do not see it flip.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from gaudit.engine.choices import binary_scale, choice
from gaudit.engine.elementwise import where
from gaudit.engine.graph import Graph, Primitive, Role, Tensor
from gaudit.engine.matrices import matmul, solve
from gaudit.engine.movement import concat, pad
from gaudit.records.dtypes import Array

_ROUNDING_OF_A_GAP = 2.0**-47  # Of the largest value. A smaller gap is all rounding.

# What a decomposition leaves open: signs, the basis of spare columns, and the vectors of a matrix that is degenerate.
Open: TypeAlias = Literal["signs", "basis", "eigenvalues", "singular values", "rank"]


def _signs_of(columns: Array) -> Array:
    """Those that give each column a positive product with sin(1), sin(2) and so on, which no pattern makes 0."""
    return np.where(np.sin(np.arange(1, columns.shape[-2] + 1)) @ columns < 0, -1.0, 1.0)[..., None, :]


def _of_finite(routine: Callable[..., Array]) -> Callable[..., Array]:
    """Give NaN for each matrix that is not finite, where LAPACK would refuse the whole stack."""

    def kernel(a: Array, *more: Array, **_: Any) -> Array:
        finite = np.asarray(np.isfinite(a).all((-2, -1)))
        result = routine(np.where(finite[..., None, None], a, 0.0), *more)
        return np.where(finite.reshape(finite.shape + (1,) * (result.ndim - finite.ndim)), result, np.nan)

    return kernel


def _factoring(name: str, routine: Callable[..., Array], rule: Callable[..., Tensor]) -> Primitive:
    return Primitive(name, Role.FACTORS, _of_finite(routine), [rule])


def _divisors(gaps: Tensor, values: Tensor, lenient: bool) -> Tensor:
    """Gaps between values, or to zero. To divide by one that vanishes gives NaN, or if `lenient` 0."""
    scale = binary_scale(values[..., None], axes=(values.ndim - 1, values.ndim))
    return where(_vanishes(gaps, scale), np.inf if lenient else 0.0, gaps)


def _pairwise(values: Tensor, sign: int, lenient: bool) -> Tensor:
    """Divisors for `values[j] + sign * values[i]` at [i, j]. Those on the diagonal are infinite."""
    divisors = _divisors(values[..., None, :] + sign * values[..., None], values, lenient)
    return where(np.eye(values.shape[-1], dtype=bool), np.inf, divisors)


def _eigenvectors(a: Array) -> Array:
    vectors: Array = np.linalg.eigh(a / 2 + a.mT / 2).eigenvectors
    return np.asarray(vectors * _signs_of(vectors))


def _eigenvalues_rule(g: Tensor, y: Tensor, a: Tensor) -> Tensor:
    vectors = eigenvectors(a, lenient=True)
    return matmul(vectors * g[..., None, :], vectors.mT)


def _eigenvectors_rule(g: Tensor, y: Tensor, a: Tensor, lenient: bool) -> Tensor:
    full = matmul(matmul(y, matmul(y.mT, g) / _pairwise(eigenvalues(a), -1, lenient)), y.mT)
    return (full + full.mT) / 2


def _singular_vectors(a: Array) -> Array:
    left, _, right = np.linalg.svd(a, full_matrices=False)
    return np.asarray(np.concatenate([left, right.mT], -2) * _signs_of(left))


def _halves(stacked: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    return stacked[..., : a.shape[-2], :], stacked[..., a.shape[-2] :, :]


def singular_vectors(a: Tensor, *, lenient: bool) -> tuple[Tensor, Tensor]:
    """The left and the right ones, as columns. The left ones decide the signs."""
    return _halves(_stacked_vectors(a, lenient=lenient), a)


def _singular_values_rule(g: Tensor, y: Tensor, a: Tensor) -> Tensor:
    left, right = singular_vectors(a, lenient=True)
    return matmul(left * g[..., None, :], right.mT)


def _singular_vectors_rule(g: Tensor, y: Tensor, a: Tensor, lenient: bool) -> Tensor:
    (u, v), (gu, gv), values = _halves(y, a), _halves(g, a), singular_values(a)
    along_u, along_v = matmul(u.mT, gu), matmul(v.mT, gv)
    turn_u, turn_v = along_u - along_u.mT, along_v - along_v.mT
    core = (turn_u + turn_v) / _pairwise(values, -1, lenient) + (turn_u - turn_v) / _pairwise(values, 1, lenient)
    inside = matmul(matmul(u, core / 2), v.mT)
    if a.shape[-2] == a.shape[-1]:
        return inside
    divisors = _divisors(values[..., None, :], values, lenient)
    if a.shape[-2] > a.shape[-1]:
        return inside + matmul((gu - matmul(u, along_u)) / divisors, v.mT)
    return inside + matmul(u, ((gv - matmul(v, along_v)) / divisors).mT)


def _orthonormal(a: Array) -> Array:
    q, r = np.linalg.qr(a)
    return np.asarray(q * np.where(np.diagonal(r, 0, -2, -1) < 0, -1.0, 1.0)[..., None, :])


def _orthonormal_rule(g: Tensor, y: Tensor, a: Tensor) -> Tensor:
    is_lower, along = np.tri(a.shape[-1], dtype=bool), matmul(g.mT, y)
    triangle = where(is_lower.T, matmul(y.mT, a), 0.0)
    return solve(triangle, (g - matmul(y, where(is_lower, along, along.mT))).mT).mT


def _pseudoinverse(a: Array, kept: Array) -> Array:
    left, values, right = np.linalg.svd(a, full_matrices=False)
    return np.asarray((right.mT * np.where(kept, 1 / values, 0.0)[..., None, :]) @ left.mT)


def _pseudoinverse_rule(g: Tensor, y: Tensor, a: Tensor, kept: Tensor) -> Tensor:
    """Golub and Pereyra's formula. It divides by no gap, and holds where the values that are not kept are zero."""
    off_columns, off_rows = g.mT - matmul(a, matmul(y, g.mT)), g.mT - matmul(matmul(g.mT, y), a)
    inside = matmul(matmul(y.mT, g), y.mT)
    return matmul(matmul(off_columns, y), y.mT) + matmul(y.mT, matmul(y, off_rows)) - inside


def _exponential(a: Array) -> Array:
    import scipy.linalg

    return np.asarray(scipy.linalg.expm(a)) if a.size else a


def _exponential_rule(g: Tensor, y: Tensor, a: Tensor) -> Tensor:
    """The exponential of [[a, g], [0, a]] has the change of that of `a` in its corner."""
    size, scale = a.shape[-1], binary_scale(g, axes=(g.ndim - 2, g.ndim - 1))
    block = concat([concat([a.mT, g / scale], -1), pad(a.mT, [(size, 0)])], -2)
    return exponential(block)[..., :size, size:] * scale


def _log_abs_det_rule(g: Tensor, y: Tensor, a: Tensor) -> Tensor:
    return solve(a.mT, g[..., None, None] * np.eye(a.shape[-1]))


_vanishes = choice("vanishes", lambda gaps, scale: np.abs(gaps) <= _ROUNDING_OF_A_GAP * scale)
# Of the symmetric part of a matrix, in ascending order.
eigenvalues = _factoring("eigenvalues", lambda a: np.linalg.eigvalsh(a / 2 + a.mT / 2), _eigenvalues_rule)
# With `lenient=True`, the gradient leaves out turns among the vectors of equal values. Otherwise it is NaN there.
eigenvectors = _factoring("eigenvectors", _eigenvectors, _eigenvectors_rule)
singular_values = _factoring("singular_values", np.linalg.svdvals, _singular_values_rule)
_stacked_vectors = _factoring("singular_vectors", _singular_vectors, _singular_vectors_rule)
# The Q of a matrix that is not wide, for which the diagonal of R is not negative.
orthonormal = _factoring("orthonormal", _orthonormal, _orthonormal_rule)
# pseudoinverse(a, kept) inverts the singular values that the mask marks.
pseudoinverse = _factoring("pseudoinverse", _pseudoinverse, _pseudoinverse_rule)
exponential = _factoring("matrix_exp", _exponential, _exponential_rule)
log_abs_det = _factoring("log_abs_det", lambda a: np.linalg.slogdet(a).logabsdet, _log_abs_det_rule)
sign_of_det = Primitive("sign_of_det", Role.CHOOSES, _of_finite(lambda a: np.linalg.slogdet(a).sign))
# Columns that complete orthonormal ones to a square.
complement = Primitive(
    "complement", Role.FREEZES, _of_finite(lambda q: np.linalg.qr(q, "complete").Q[..., q.shape[-1] :])
)

# leaves_open(x, what=) is x. It shows the checks where another implementation may rightly differ.
leaves_open = Primitive("leaves_open", Role.MOVES, lambda x, what: x, [lambda g, y, x, what: g], elementwise=True)


def left_open(graph: Graph, *kinds: Open) -> list[int]:
    """Return the nodes that `leaves_open` has marked as one of these."""
    nodes = enumerate(graph.nodes)
    return [index for index, node in nodes if node.primitive is leaves_open and node.params["what"] in kinds]
