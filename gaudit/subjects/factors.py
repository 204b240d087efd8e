"""Telling from their values that the outputs of code are the factors of a decomposition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaudit.records.dtypes import Array

_ORTHONORMAL = 1e-3  # Far above the rounding of float32, in which the narrowest decompositions compute.


class Factors(NamedTuple):
    """Positions among the outputs."""

    vectors: int  # Orthonormal columns: those of `eigh`, `u` or `q`.
    values: int | None  # Eigenvalues or singular values, in order.
    rows: int | None  # `vh` or `r`, whose rows take the signs of those columns.


def factors_among(outputs: Sequence[Array]) -> Factors | None:
    floats = {at: each for at, each in enumerate(outputs) if each.dtype.kind == "f" and each.size and each.ndim}
    vectors = next((at for at, each in floats.items() if _is_orthonormal(each) and each.shape[-1] > 1), None)
    if vectors is None or any(each.dtype.kind == "c" for each in outputs):
        return None
    stack = floats.pop(vectors).shape[:-2]
    values = (at for at, each in floats.items() if each.shape[:-1] == stack and _is_sorted(each))
    matrices = {at: each for at, each in floats.items() if each.ndim > 1 and each.shape[:-2] == stack}
    rows = (at for at, each in matrices.items() if _is_orthonormal(each.mT) or not np.tril(each, -1).any())
    return Factors(vectors, next(values, None), next(rows, None))


def _is_orthonormal(columns: Array) -> bool:
    # One column's length rules out nearly every output, for next to nothing.
    if columns.ndim < 2 or not abs(np.linalg.norm(columns[(0,) * (columns.ndim - 2)][:, 0]) - 1) < _ORTHONORMAL:
        return False
    rows, count = columns.shape[-2:]
    return count <= rows and np.allclose(columns.mT @ columns, np.eye(count), rtol=0, atol=_ORTHONORMAL)


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
