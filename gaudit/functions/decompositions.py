"""Decompositions of matrices, and what is computed from them.

Each entry whose factors are unique only up to signs has a `convention`, which gives a framework's the engine's signs.
"""

from typing import Literal

import numpy as np

from gaudit.engine import Tensor, as_tensor, decompositions
from gaudit.engine.decompositions import leaves_open
from gaudit.engine.elementwise import where
from gaudit.engine.matrices import matmul
from gaudit.engine.memory import reserve
from gaudit.engine.movement import broadcast_to, concat, pad
from gaudit.functions.linalg import GENERAL, MATRIX, mirrored, square_matrices
from gaudit.functions.piecewise import as_float, maximum
from gaudit.functions.registry import Caller, function, sample, working_dtype
from gaudit.records.dtypes import FLOAT64, PRECISIONS
from gaudit.records.errors import Refusal

_NEGLIGIBLE = 2.0**-44  # A singular value with this share of the largest is zero to within rounding.
_SYMMETRIC = {"shape": [2, 3, 3], "structure": "symmetric"}
_SHAPES = [(3, 3), (2, 4, 2), (2, 3)]


def _matrices(x: Tensor, hermitian: bool = False) -> Tensor:
    if x.ndim < 2:
        raise Refusal(f"the last two axes must make a matrix, but the shape is {list(x.shape)}")
    return mirrored(square_matrices(x)) if hermitian else as_float(x)


def _free_signs(columns: Tensor) -> Tensor:
    """A factor of 1 for each column, where -1 would be as right."""
    ones = as_tensor(np.ones((*columns.shape[:-2], 1, columns.shape[-1])))
    return leaves_open(columns.graph.adopt(ones), what="signs") if columns.graph else ones


def _completed(columns: Tensor) -> Tensor:
    rows, count = columns.shape[-2:]
    if rows == count:
        return columns
    reserve((*columns.shape[:-1], rows))
    return concat([columns, leaves_open(decompositions.complement(columns), what="basis")], -1)


def _keys(call: Caller, columns: Tensor) -> Tensor:
    """Each column's product with sin(1), sin(2) and so on. The calls name no size, so they hold at other sizes too."""
    weights = call("sin", call("cumsum", call("ones_like", columns), -2))
    return call("sum", call("mul", columns, weights), -2)


def _diagonal_by_row(call: Caller, matrix: Tensor) -> Tensor:
    """With a 0 for each row that the diagonal does not reach."""
    return call("sum", call("tril", call("triu", matrix)), -1)


def _turned(call: Caller, vectors: Tensor, axis: int, keys: Tensor) -> Tensor:
    """Negate the vectors along `axis` whose key is negative."""
    return call("where", call("less", call("unsqueeze", keys, axis), 0), call("neg", vectors), vectors)


def _eigh_signs(call: Caller, values: Tensor, vectors: Tensor) -> tuple[Tensor, ...]:
    return values, _turned(call, vectors, -2, _keys(call, vectors))


def _svd_signs(call: Caller, *factors: Tensor) -> tuple[Tensor, ...]:
    if len(factors) == 1:
        return factors
    u, values, vh = factors
    keys, each_row = _keys(call, u), call("unsqueeze", call("ones_like", call("sum", vh, -1)), -1)
    keys_of_rows = _diagonal_by_row(call, call("mul", each_row, call("unsqueeze", keys, -2)))
    return _turned(call, u, -2, keys), values, _turned(call, vh, -1, keys_of_rows)


def _qr_signs(call: Caller, *factors: Tensor) -> tuple[Tensor, ...]:
    *q, r = factors
    keys = _diagonal_by_row(call, r)
    return *(_turned(call, each, -2, keys) for each in q), _turned(call, r, -1, keys)


def _symmetric(x: Tensor, triangle: str) -> Tensor:
    square = square_matrices(x)
    return leaves_open(mirrored(square if triangle.upper() == "L" else square.mT), what="eigenvalues")


@function(sample("eigvalsh(x)", x=_SYMMETRIC), sample("eigvalsh(x, 'U')", x=GENERAL), aliases=MATRIX)
def eigvalsh(x: Tensor, UPLO: Literal["L", "U", "l", "u"] = "L") -> Tensor:
    """The eigenvalues of a symmetric matrix, in ascending order.

    The value reads the lower or the upper triangle of `x`, and the gradient is symmetric, as in PyTorch.
    """
    return decompositions.eigenvalues(_symmetric(x, UPLO))


@function(
    sample("eigh(x)", x=_SYMMETRIC), sample("eigh(x, UPLO='U')", x=GENERAL), aliases=MATRIX, convention=_eigh_signs
)
def eigh(x: Tensor, UPLO: Literal["L", "U", "l", "u"] = "L") -> tuple[Tensor, Tensor]:
    """`eigvalsh(x)`, and the eigenvectors as columns."""
    matrix = _symmetric(x, UPLO)
    vectors = decompositions.eigenvectors(matrix, lenient=False)
    return decompositions.eigenvalues(matrix), vectors * _free_signs(vectors)


@function(*(sample("svdvals(x)", x=shape) for shape in _SHAPES), aliases=MATRIX)
def svdvals(x: Tensor) -> Tensor:
    """The singular values, in descending order."""
    return decompositions.singular_values(leaves_open(_matrices(x), what="singular values"))


@function(
    *(sample("svd(x, full_matrices=False)", x=shape) for shape in _SHAPES),
    sample("u, s, vh = svd(x)\nu[:, :2], s, vh", x=(4, 2)),
    sample("u, s, vh = svd(x)\nu, s, vh[:2]", x=(2, 3)),
    sample("svd(x, compute_uv=False)", x=(3, 2)),
    sample("svd(x, hermitian=True)", x=GENERAL),
    aliases=MATRIX,
    convention=_svd_signs,
)
def svd(
    x: Tensor, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """`u, s, vh` for which `(u * s) @ vh` is `x`, or without `compute_uv` only `s`.

    `full_matrices` adds spare vectors to make `u` and `vh` square. No gradient passes through those.
    """
    matrix = leaves_open(_matrices(x, hermitian), what="singular values")
    values = decompositions.singular_values(matrix)
    if not compute_uv:
        return values
    u, v = decompositions.singular_vectors(matrix, lenient=False)
    signs = _free_signs(u)
    u, v = u * signs, v * signs
    return (_completed(u), values, _completed(v).mT) if full_matrices else (u, values, v.mT)


@function(
    *(sample("qr(x)", x=shape) for shape in _SHAPES),
    sample("qr(x, 'r')", x=(3, 2)),
    sample("q, r = qr(x, mode='complete')\nq[:, :2], r", x=(4, 2)),
    aliases=MATRIX,
    convention=_qr_signs,
)
def qr(x: Tensor, mode: Literal["reduced", "complete", "r"] = "reduced") -> Tensor | tuple[Tensor, Tensor]:
    """`q, r` for which `q @ r` is `x`: orthonormal columns, and an upper triangle whose diagonal is not negative.

    The mode "r" gives `r` alone. "complete" adds spare columns to make `q` square. No gradient passes through those.
    """
    matrix = _matrices(x)
    rows, columns = matrix.shape[-2:]
    q = decompositions.orthonormal(leaves_open(matrix[..., :rows], what="rank"))
    q = q * _free_signs(q)
    r = where(np.tri(columns, q.shape[-1], dtype=bool).T, matmul(q.mT, matrix), 0.0)
    if mode == "complete":
        return _completed(q), pad(r, [(0, rows - q.shape[-1]), (0, 0)])
    return r if mode == "r" else (q, r)


@function(sample("slogdet(x)", x=GENERAL), sample("slogdet(x)[1]", x=(2, 4, 4)), aliases=MATRIX)
def slogdet(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sign of the determinant, and the logarithm of its magnitude."""
    matrix = square_matrices(x)
    return decompositions.sign_of_det(matrix), decompositions.log_abs_det(matrix)


def _cutoff(values: Tensor, longest: int, rtol: Tensor | None, atol: Tensor | None) -> Tensor:
    stack, absolute = values.shape[:-1], as_tensor(0.0) if atol is None else atol
    if rtol is None:
        epsilon = 2 * PRECISIONS.get(working_dtype.get(), FLOAT64).accumulator_roundoff
        rtol = where(absolute > 0, 0.0, max(1e-15, longest * epsilon))
    return maximum(broadcast_to(rtol, stack)[..., None] * values[..., :1], broadcast_to(absolute, stack)[..., None])


@function(
    *(sample("pinv(x)", x=shape) for shape in _SHAPES),
    sample("pinv(a @ b, 1e-9)", a=(4, 2), b=(2, 3)),
    sample("pinv(x, rtol=1e-6)", x={"value": [[2, 0, 0], [0, 2, 0]]}),
    sample("pinv(x, hermitian=True, atol=1e-6)", x=_SYMMETRIC),
    aliases=MATRIX | {"rtol": "rcond"},
    synonyms=["pinverse"],
    selectors=["rcond", "atol"],
)
def pinv(x: Tensor, rcond: Tensor | None = None, hermitian: bool = False, *, atol: Tensor | None = None) -> Tensor:
    """The pseudoinverse. Singular values up to `rcond` times the largest, or up to `atol`, count as zero.

    Without either, `rcond` is the dtype's epsilon times the longer side, and at least 1e-15.
    """
    matrix = _matrices(x, hermitian)
    values = decompositions.singular_values(matrix)
    kept = values > _cutoff(values, max(x.shape[-2:]), rcond, atol)
    if (~kept.value & (values.value > _NEGLIGIBLE * values.value[..., :1])).any():
        # The primitive's gradient takes what is dropped to be zero, so make it that.
        _, right = decompositions.singular_vectors(matrix, lenient=True)
        matrix = matmul(where(kept[..., None, :], matmul(matrix, right), 0.0), right.mT)
    return decompositions.pseudoinverse(matrix, kept)


@function(
    sample("matrix_exp(x)", x=(2, 3, 3)),
    sample("matrix_exp(x)", x={"value": [[0, 0], [0, 0]]}),
    sample("matrix_exp(x)", x={"value": [[2, 1], [0, 2]]}),
    aliases=MATRIX,
    synonyms=["expm"],
)
def matrix_exp(x: Tensor) -> Tensor:
    """The exponential of each matrix: the sum of its powers over their factorials."""
    return decompositions.exponential(square_matrices(x))
