"""Products and factorizations of matrices, and of stacks of them."""

import numpy as np

from gaudit.engine import Tensor, as_tensor, matrices
from gaudit.engine.choices import stop_gradient
from gaudit.engine.elementwise import coarse, where
from gaudit.engine.movement import broadcast_to
from gaudit.functions.axes import ravel
from gaudit.functions.elementwise import mul
from gaudit.functions.piecewise import as_float, as_number
from gaudit.functions.reductions import sum_
from gaudit.functions.registry import function, sample
from gaudit.functions.shapes import diagonal
from gaudit.functions.spellings import OPERANDS
from gaudit.records.errors import Refusal

_LARGEST_WRITTEN_OUT = 3  # Kernels factor a matrix with more rows than this to find its determinant.
_GENERAL = {"value": [[2, -1, 0.5], [0.3, 1.5, 1], [1, 0.2, -3]]}
_DEFINITE = {"shape": [2, 3, 3], "structure": "positive-definite"}
_MATRIX = {"A": "x"}


def _square(x: Tensor) -> Tensor:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise Refusal(f"the last two axes must make a square matrix, but the shape is {list(x.shape)}")
    return as_float(x)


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


@function(sample("inv(x)", x=_GENERAL), sample("inv(x)", x=_DEFINITE), aliases=_MATRIX, synonyms=["inverse"])
def inv(x: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return solve(x, as_tensor(np.eye(_square(x).shape[-1])))


@function(
    sample("solve(a, b)", a=_GENERAL, b=(3,)),
    sample("solve(a, b)", a=_GENERAL, b=(2, 3, 2)),
    sample("solve(a, b)", a=_DEFINITE, b=(3,)),
    sample("solve(a, b)", a=_DEFINITE, b=(3, 1)),
    aliases={"A": "a", "B": "b"},
)
def solve(a: Tensor, b: Tensor) -> Tensor:
    """The `x` for which `a @ x` is `b`. As in NumPy, `b` is a vector only if it has one axis."""
    a, columns = _square(a), as_float(b[:, None] if b.ndim == 1 else b)
    if b.ndim == 0 or columns.shape[-2] != a.shape[-1]:
        raise Refusal(f"a right-hand side of shape {list(b.shape)} does not fit a matrix of shape {list(a.shape)}")
    stack = np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])
    solution = matrices.solve(*(broadcast_to(x, stack + x.shape[-2:]) for x in (a, columns)))
    _refuse_failure(solution, "singular", a, b)
    return solution[..., 0] if b.ndim == 1 else solution


@function(sample("det(x)", x=_GENERAL), sample("det(x)", x=_DEFINITE), aliases=_MATRIX)
def det(x: Tensor) -> Tensor:
    """The determinant of each matrix. Its gradient is right for a singular one too."""
    determinant = matrices.det(_square(x))
    if x.shape[-1] > _LARGEST_WRITTEN_OUT:
        return determinant
    # Honest kernels write a small one out as a sum of products, which rounds even where every cofactor is 0.
    return coarse(determinant, np.abs(as_float(x).value).max(-1, initial=0).prod(-1))


@function(sample("cholesky(x)", x=_DEFINITE), sample("cholesky(x, upper=True)", x=_DEFINITE), aliases=_MATRIX)
def cholesky(x: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `L @ L.T` is `x`, or with `upper` its transpose.

    The value reads one triangle of `x`, and the gradient is symmetric, as in PyTorch.
    """
    matrix = _square(x).mT if upper else _square(x)
    frozen = stop_gradient(matrix)
    mirrored = where(np.tri(x.shape[-1], dtype=bool), frozen, frozen.mT) + (matrix - frozen)
    factor = _refuse_failure(matrices.cholesky(mirrored), "not positive definite", x)
    return factor.mT if upper else factor
