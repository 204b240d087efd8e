"""Complex matrices. Writing each element as the block [[a, -b], [b, a]] keeps sums, products and inverses."""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from gaudit.engine import Tensor, choices, decompositions
from gaudit.engine.elementwise import where
from gaudit.engine.movement import broadcast_to
from gaudit.engine.rows import take_along_last
from gaudit.functions import decompositions as real
from gaudit.functions import linalg
from gaudit.functions.complex_forms.elementwise import sign
from gaudit.functions.complex_forms.general import Real
from gaudit.functions.complex_tensor import Complex, select
from gaudit.functions.shapes import stack
from gaudit.records.errors import Refusal


def as_blocks(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise Refusal(f"the last two axes must make a matrix, but the shape is {list(x.shape)}")
    z, (*outer, rows, columns) = Complex.of(x), x.shape
    return stack([z.conj().pairs(), stack([z.imag, z.real], -1)], -3).reshape((*outer, 2 * rows, 2 * columns))


def from_blocks(blocks: Tensor) -> Complex:
    return Complex(blocks[..., ::2, ::2], blocks[..., 1::2, ::2])


def square(x: Tensor) -> Complex:
    """Checked here, so that a refusal names the shape that the user knows."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise Refusal(f"the last two axes must make a square matrix, but the shape is {list(x.shape)}")
    return Complex.of(x)


def _real_on_diagonal(z: Complex) -> Complex:
    """Only the value is. Like the triangle that `mirrored` does not read, that part keeps its gradient."""
    return Complex(z.real, z.imag - where(np.eye(z.shape[-1], dtype=bool), choices.stop_gradient(z.imag), 0.0))


def by_blocks(function: Real, x: Tensor, **settings: Any) -> Complex:
    """For a function of a square matrix that is made of sums, products and inverses."""
    return from_blocks(function(x=as_blocks(square(x)), **settings))


def solve(_: Real, a: Tensor, b: Tensor) -> Tensor:
    columns = b[:, None] if b.ndim == 1 else b
    if columns.shape[-2:-1] != square(a).shape[-1:]:
        raise Refusal(f"a right-hand side of shape {list(b.shape)} does not fit a matrix of shape {list(a.shape)}")
    stacked = linalg.solve(as_blocks(a), as_blocks(columns)[..., ::2])
    solution = Complex(stacked[..., ::2, :], stacked[..., 1::2, :])
    return solution[..., 0] if b.ndim == 1 else solution


def solve_triangular(function: Real, a: Tensor, b: Tensor, upper: bool, left: bool, unitriangular: bool) -> Tensor:
    size = square(a).shape[-1]
    if b.ndim < 2 or b.shape[-2 if left else -1] != size:
        raise Refusal(f"a right-hand side of shape {list(b.shape)} does not fit a matrix of shape {list(a.shape)}")
    is_read = np.tri(size, k=-unitriangular, dtype=bool)
    triangle = select(is_read.T if upper else is_read, a, np.eye(size))
    return solve(function, triangle, b) if left else solve(function, triangle.mT, b.mT).mT


def pinv(function: Real, x: Tensor, hermitian: bool, **cutoffs: Any) -> Complex:
    blocks = as_blocks(_real_on_diagonal(square(x)) if hermitian else x)
    return from_blocks(function(x=blocks, hermitian=hermitian, **cutoffs))


def _as_diagonal(twice: Tensor) -> Tensor:
    """The blocks have each value twice, and the mean of the two is smooth. This real matrix has each of them once.

    The real function then finds values that are truly equal, and tells the checks.
    """
    once = (twice[..., ::2] + twice[..., 1::2]) / 2
    return where(np.eye(once.shape[-1], dtype=bool), once[..., None], 0.0)


def eigvalsh(_: Real, x: Tensor, UPLO: str) -> Tensor:
    blocks = as_blocks(_real_on_diagonal(square(x)))
    twice = decompositions.eigenvalues(linalg.mirrored(blocks if UPLO.upper() == "L" else blocks.mT))
    return real.eigvalsh(_as_diagonal(twice))


def svdvals(_: Real, x: Tensor) -> Tensor:
    return real.svdvals(_as_diagonal(decompositions.singular_values(as_blocks(x))))


def cholesky(function: Real, x: Tensor, upper: bool) -> Complex:
    factor = by_blocks(function, _real_on_diagonal(square(x)), upper=upper)
    return select(np.eye(x.shape[-1], dtype=bool), factor.real, factor)


def det(_: Real, x: Tensor) -> Tensor:
    return reduce(operator.mul, _factors_of_det(square(x)))


def slogdet(function: Real, x: Tensor) -> tuple[Tensor, Tensor]:
    return reduce(operator.mul, map(sign, _factors_of_det(square(x)))), function(x=as_blocks(x))[1] / 2


def _factors_of_det(z: Complex) -> Iterator[Complex]:
    """The blocks would give only the modulus of a determinant, so this eliminates.

    With the largest element as each pivot, one is 0 only if all that is left is 0. While three rows or more are left,
    the first and second derivatives are then 0 too, so they are right for a singular matrix.
    """
    while (size := z.shape[-1]) > 2:
        place = choices.argmax(z.modulus().reshape((*z.shape[:-2], size * size)))
        row = choices.floor_divide(place, size)
        for first in (place - row * size, row):  # Two transposes bring a column to the front, and then a row.
            z = Complex.of(_with_column_first(z, first).mT)
            yield Complex(where(choices.equal(first[..., 0], 0), 1.0, -1.0))
        pivot = z[..., :1, :1]
        yield pivot[..., 0, 0]
        z = z[..., 1:, 1:] - z[..., 1:, :1] / select(pivot.is_zero(), 1.0, pivot) * z[..., :1, 1:]
    if size == 2:
        yield z[..., 0, 0] * z[..., 1, 1] - z[..., 0, 1] * z[..., 1, 0]
    else:
        yield z[..., 0, 0] if size else Complex(np.ones(z.shape[:-2]))


def _with_column_first(z: Complex, column: Tensor) -> Complex:
    places = np.arange(z.shape[-1])
    order = where(places == 0, column, where(choices.equal(column, places), 0, places))
    return z.map(lambda part: take_along_last(part, broadcast_to(order[..., None, :], z.shape)))
