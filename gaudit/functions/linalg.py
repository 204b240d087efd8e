"""Products and factorizations of matrices, and of stacks of them."""

from typing import Literal

import numpy as np

from gaudit.engine import Tensor, as_tensor, matrices
from gaudit.engine.choices import stop_gradient
from gaudit.engine.elementwise import coarse, where
from gaudit.engine.movement import broadcast_to, concat
from gaudit.functions.axes import checked_axis, move_axis, ravel
from gaudit.functions.elementwise import mul
from gaudit.functions.norms import vector_norm
from gaudit.functions.piecewise import as_float, as_number
from gaudit.functions.reductions import sum_
from gaudit.functions.registry import function, sample
from gaudit.functions.rounding import stored
from gaudit.functions.shapes import diagonal
from gaudit.functions.spellings import OPERANDS
from gaudit.records.errors import Refusal

_LARGEST_WRITTEN_OUT = 3  # Kernels factor a matrix with more rows than this to find its determinant.
GENERAL = {"value": [[2, -1, 0.5], [0.3, 1.5, 1], [1, 0.2, -3]]}
_DEFINITE = {"shape": [2, 3, 3], "structure": "positive-definite"}
MATRIX = {"A": "x"}


def square_matrices(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise Refusal(f"the last two axes must make a square matrix, but the shape is {list(x.shape)}")
    return as_float(x)


def mirrored(x: Tensor) -> Tensor:
    """The symmetric matrix with the lower triangle of `x`. As in PyTorch, its gradient goes to all of `x` as it is."""
    frozen = stop_gradient(x)
    return where(np.tri(x.shape[-1], dtype=bool), frozen, frozen.mT) + (x - frozen)


def _refuse_failure(result: Tensor, problem: str, *operands: Tensor) -> Tensor:
    """The primitives answer a matrix that they cannot factor with NaN."""
    if np.isnan(result.value).any() and all(np.isfinite(operand.value).all() for operand in operands):
        raise Refusal(f"the matrix is {problem}", hint="generate one with `structure: positive-definite`")
    return result


@function(
    *(
        sample("a @ b", a=a, b=b)
        for a, b in [
            *(((2, 3), (3, 4)), ((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,))),
            *(((2, 1, 2, 3), (3, 3, 2)), ((2, 2, 3), (3, 2)), ((2, 0), (0, 3))),
        ]
    ),
    aliases=OPERANDS | {"mat2": "b"},
    synonyms=["mm", "bmm"],
)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`. The leading axes broadcast, and a vector counts as a row on the left or a column on the right."""
    left = a[None] if a.ndim == 1 else a
    right = b[:, None] if b.ndim == 1 else b
    has_number = not (a.ndim and b.ndim)
    if has_number or left.shape[-1] != right.shape[-2]:
        hint = "use * to multiply by a number" if has_number else None
        raise Refusal(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)} as matrices", hint=hint)
    product = matrices.matmul(left, right)
    if a.is_bool and b.is_bool:
        product = product > 0
    rows = a.shape[-2:-1]  # A vector has none.
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return product.reshape(product.shape[:-2] + rows + columns)


@function(sample("outer(a, b)", a=(3,), b=(2,)), sample("outer(a, b)", a=(2, 2), b=()), aliases={"vec2": "b"})
def outer(a: Tensor, b: Tensor) -> Tensor:
    """The product of each element of `a` with each of `b`, both flattened."""
    return mul(ravel(a)[:, None], ravel(b))


@function(
    sample("cross(a, b)", a=(2, 1, 3), b=(4, 3)),
    sample("cross(a, b, axis=0)", a=(3, 2), b=(3, 2)),
    sample("cross(a, b, 0, -1, 0)", a=(3, 2), b=(2, 3)),
    aliases=OPERANDS,
)
def cross(a: Tensor, b: Tensor, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    """The cross product of vectors of 3, along `axisa`, `axisb` and the result's `axisc`, or all along `axis`."""
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = (move_axis(as_number(x), checked_axis(along, x.ndim), -1) for x, along in ((a, axisa), (b, axisb)))
    if u.shape[-1] != 3 or v.shape[-1] != 3:
        raise Refusal(f"the vectors must have 3 elements, not {u.shape[-1]} and {v.shape[-1]}")
    u, v = (concat([x, x], -1) for x in (u, v))
    product = u[..., 1:4] * v[..., 2:5] - u[..., 2:5] * v[..., 1:4]
    return move_axis(product, -1, checked_axis(axisc, product.ndim))


@function(
    sample("cdist(a, b)", a=(2, 3, 2), b=(4, 2)),
    sample("cdist(a, b, compute_mode='use_mm_for_euclid_dist')", a=(3, 2), b=(2, 2)),
    *(sample(f"cdist(a, b, {p})", a=(3, 3), b={"shape": [2, 3], "range": [4, 6]}) for p in (0.5, 1, 1.5, 3, "inf")),
    sample("cdist(a, b, p=0) @ b", a=(3, 3), b=(2, 3)),
    aliases={"x1": "a", "x2": "b"},
)
def cdist(
    a: Tensor,
    b: Tensor,
    p: float = 2.0,
    compute_mode: Literal[
        "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"
    ] = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The distance in the `p`-norm from each row of `a` to each row of `b`. Its slope at 0 is 0."""
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise Refusal(f"shapes {list(a.shape)} and {list(b.shape)} must be those of matrices with rows of one length")
    if not p >= 0:
        raise Refusal(f"'p' must not be negative, and is {p}")
    differences = as_float(a)[..., :, None, :] - b[..., None, :, :]
    return vector_norm(stored(differences) if p == np.inf else differences, p, (differences.ndim - 1,))[..., 0]


@function(
    sample("linear(x, w, b)", x=(2, 2, 3), w=(4, 3), b=(4,)),
    sample("linear(x, w)", x=(3,), w=(4, 3)),
    sample("linear(x, weight=w)", x=(2, 3), w=(3,)),
)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise Refusal(f"a weight of shape {list(weight.shape)} does not fit an input of shape {list(x.shape)}")
    product = matmul(as_number(x), weight.mT if weight.ndim == 2 else weight)
    return product if bias is None else product + bias


@function(sample("trace(x)", x=(3, 4)), sample("trace(x, -1, axis1=1, axis2=2)", x=(2, 3, 3)))
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: str | None = None) -> Tensor:
    """The sum of `diagonal(x, offset, axis1, axis2)`."""
    return sum_(diagonal(x, offset, axis1, axis2), -1, dtype)


@function(sample("inv(x)", x=GENERAL), sample("inv(x)", x=_DEFINITE), aliases=MATRIX, synonyms=["inverse"])
def inv(x: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return solve(x, as_tensor(np.eye(square_matrices(x).shape[-1])))


@function(
    sample("solve(a, b)", a=GENERAL, b=(3,)),
    sample("solve(a, b)", a=GENERAL, b=(2, 3, 2)),
    sample("solve(a, b)", a=_DEFINITE, b=(3,)),
    sample("solve(a, b)", a=_DEFINITE, b=(3, 1)),
    aliases={"A": "a", "B": "b"},
)
def solve(a: Tensor, b: Tensor) -> Tensor:
    """The `x` for which `a @ x` is `b`. As in NumPy, `b` is a vector only if it has one axis."""
    a, columns = square_matrices(a), as_float(b[:, None] if b.ndim == 1 else b)
    if b.ndim == 0 or columns.shape[-2] != a.shape[-1]:
        raise Refusal(f"a right-hand side of shape {list(b.shape)} does not fit a matrix of shape {list(a.shape)}")
    stack = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    solution = matrices.solve(*(broadcast_to(x, stack + x.shape[-2:]) for x in (a, columns)))
    _refuse_failure(solution, "singular", a, b)
    return solution[..., 0] if b.ndim == 1 else solution


@function(
    sample("solve_triangular(a, b, upper=True)", a=GENERAL, b=(2, 3, 2)),
    sample("solve_triangular(a, b, upper=False, left=False)", a=_DEFINITE, b=(2, 3)),
    sample("solve_triangular(a, b, upper=False, unitriangular=True)", a=GENERAL, b=(3, 1)),
    aliases={"A": "a", "B": "b"},
)
def solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """The `x` for which `a @ x` is `b`, or without `left`, `x @ a`. It reads one triangle of `a`.

    `unitriangular` takes the diagonal to be 1.
    """
    size = square_matrices(a).shape[-1]
    if b.ndim < 2 or b.shape[-2 if left else -1] != size:
        raise Refusal(f"a right-hand side of shape {list(b.shape)} does not fit a matrix of shape {list(a.shape)}")
    is_read = np.tri(size, k=-unitriangular, dtype=bool)
    triangle = where(is_read.T if upper else is_read, a, np.eye(size))
    return solve(triangle, b) if left else solve(triangle.mT, b.mT).mT


@function(sample("det(x)", x=GENERAL), sample("det(x)", x=_DEFINITE), aliases=MATRIX)
def det(x: Tensor) -> Tensor:
    """The determinant of each matrix. Its gradient is right for a singular one too."""
    determinant = matrices.det(square_matrices(x))
    if x.shape[-1] > _LARGEST_WRITTEN_OUT:
        return determinant
    # Honest kernels write a small one out as a sum of products, which rounds even where every cofactor is 0.
    return coarse(determinant, np.abs(as_float(x).value).max(-1, initial=0).prod(-1))


@function(sample("cholesky(x)", x=_DEFINITE), sample("cholesky(x, upper=True)", x=_DEFINITE), aliases=MATRIX)
def cholesky(x: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `L @ L.T` is `x`, or with `upper` its transpose.

    The value reads one triangle of `x`, and the gradient is symmetric, as in PyTorch.
    """
    matrix = square_matrices(x).mT if upper else square_matrices(x)
    factor = _refuse_failure(matrices.cholesky(mirrored(matrix)), "not positive definite", x)
    return factor.mT if upper else factor
