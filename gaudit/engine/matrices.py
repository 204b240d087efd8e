"""Primitives on stacks of matrices."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gaudit.engine import buffers
from gaudit.engine.graph import Primitive, Role, Tensor
from gaudit.engine.memory import reserve
from gaudit.engine.movement import same_batch, sum_to
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal


def _nan_on_failure(routine: Callable[..., Array]) -> Callable[..., Array]:
    """Let one singular or indefinite matrix spoil its own result only. That has the last argument's shape."""

    def kernel(*arrays: Array) -> Array:
        try:
            return routine(*arrays)
        except np.linalg.LinAlgError:
            stacks = same_batch(*arrays)
            result = np.full(stacks[-1].shape, np.nan)
            for at in np.ndindex(result.shape[:-2]):
                with suppress(np.linalg.LinAlgError):
                    result[at] = routine(*(stack[at] for stack in stacks))
            return result

    return kernel


def _decompose(a: Array) -> tuple[Array, Array, Array, Array]:
    """A singular value decomposition, and the sign that its two rotations give the determinant."""
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError
    left, singular, right = np.linalg.svd(a)
    return left, singular, right, np.sign(np.linalg.det(left @ right))[..., None, None]


def _cofactors(a: Array) -> Array:
    """`det(a) * inv(a).T` from singular values, which holds for a singular matrix too."""
    left, singular, right, orientation = _decompose(a)
    all_but_one = np.where(np.eye(a.shape[-1], dtype=bool), 1.0, singular[..., None, :]).prod(-1)
    result: Array = orientation * (left * all_but_one[..., None, :]) @ right
    return result


def _cofactors_slope(a: Array, change: Array) -> Array:
    """How the cofactors move with a change of the matrix: the Hessian of `det`, applied to that change."""
    left, singular, right, orientation = _decompose(a)
    is_same = np.eye(a.shape[-1], dtype=bool)
    all_but_two = np.where(is_same[:, None] | is_same, 1.0, singular[..., None, None, :]).prod(-1) * ~is_same
    turned = left.mT @ change @ right.mT
    on_diagonal = all_but_two @ np.diagonal(turned, 0, -2, -1)[..., None]
    result: Array = orientation * left @ (is_same * on_diagonal - all_but_two * turned.mT) @ right
    return result


def _cholesky_rule(g: Tensor, y: Tensor, a: Tensor) -> Tensor:
    lower = np.tri(a.shape[-1])
    inner = matmul(y.mT, g * lower) * (lower - np.eye(a.shape[-1]) / 2)
    full = solve(y.mT, solve(y.mT, inner.mT).mT)
    return (full + full.mT) / 2


def _multiply(a: Array, b: Array) -> Array:
    rows = math.prod(a.shape[:-1])
    if a.ndim > 2 and a.flags.c_contiguous and b.size == b.shape[-2] * b.shape[-1] > 0:
        # One large product reads `b` once, where NumPy's loop would read it for each matrix of the stack.
        product: Array = a.reshape(rows, a.shape[-1]) @ b.reshape(b.shape[-2:])
        return product.reshape(*a.shape[:-1], b.shape[-1])
    if a.dtype.kind != "f" or a.size * b.size < buffers.SMALLEST:
        return np.asarray(a @ b)
    stacks = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return np.matmul(a, b, out=buffers.empty((*stacks, a.shape[-2], b.shape[-1])))


def _by_right_factor(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a.ndim > 2 and math.prod(b.shape[:-2]) == 1:  # Sum over the stack inside the product, not after it.
        rows = math.prod(a.shape[:-1])
        return matmul(a.reshape((rows, a.shape[-1])).mT, g.reshape((rows, g.shape[-1]))).reshape(b.shape)
    return sum_to(matmul(a.mT, g), b.shape)


_matmul = Primitive(
    "matmul", Role.SUMS, _multiply, [lambda g, y, a, b: sum_to(matmul(g, b.mT), a.shape), _by_right_factor]
)
# solve(a, b) takes stacks of the same leading shape, with b of shape (..., n, k).
solve: Primitive = Primitive(
    "solve",
    Role.FACTORS,
    _nan_on_failure(np.linalg.solve),
    [lambda g, y, a, b: -matmul(solve(a.mT, g), y.mT), lambda g, y, a, b: solve(a.mT, g)],
)
# The last derivative that second order needs, so it has no rule of its own.
cofactors_slope = Primitive("cofactors_slope", Role.FACTORS, _nan_on_failure(_cofactors_slope))
cofactors = Primitive("cofactors", Role.FACTORS, _nan_on_failure(_cofactors), [lambda g, y, a: cofactors_slope(a, g)])
det = Primitive("det", Role.FACTORS, np.linalg.det, [lambda g, y, a: g[..., None, None] * cofactors(a)])
# The lower factor of the symmetric part of a matrix.
cholesky = Primitive(
    "cholesky", Role.FACTORS, _nan_on_failure(lambda a: np.linalg.cholesky(a / 2 + a.mT / 2)), [_cholesky_rule]
)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply stacks of matrices, broadcasting the leading axes."""
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    stacks = list(zip(left[:-2], right[:-2], strict=True))
    if left[-1] != right[-2] or any(m != n and 1 not in (m, n) for m, n in stacks):
        raise Refusal(f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}")
    reserve((*map(max, stacks), left[-2], right[-1]))
    return _matmul(a.reshape(left), b.reshape(right))
