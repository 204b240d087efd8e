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

    @property
    def is_lone(self) -> bool:
        """Orthonormal columns alone may as well be a rotation, whose signs are not open."""
        return self.values is None and self.rows is None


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


def holds_vectors(outputs: Sequence[Array]) -> bool:
    return _vectors_among(outputs) is not None


def differ_by_phases(first: Sequence[Array], second: Sequence[Array]) -> bool:
    """Whether they are the same factors but for a sign or phase of each vector, however the vectors are laid out."""
    if (at := _vectors_among(first)) is None or [each.shape for each in first] != [each.shape for each in second]:
        return False
    first, second = _without_spare_vectors(first), _without_spare_vectors(second)

    def is_turned(one: Array, other: Array, phases: Array) -> bool:
        if one.ndim <= phases.ndim or one.shape[:-2] != phases.shape[:-1]:
            return are_close(one, other)
        ways = (np.expand_dims(phases, axis) for axis in (-2, -1) if one.shape[-3 - axis] == phases.shape[-1])
        return any(are_close(one * way, other) or are_close(one * way.conj(), other) for way in ways)

    candidates = (np.sign((first[at].conj() * second[at]).sum(axis)) for axis in (-2, -1))
    return any(
        not are_close(phases, np.ones(1)) and all(is_turned(*pair, phases) for pair in zip(first, second, strict=True))
        for phases in candidates
    )


def _without_spare_vectors(outputs: Sequence[Array]) -> Sequence[Array]:
    """A full decomposition may complete its basis in any way."""
    if not (factors := factors_among(outputs)) or factors.rows is None:
        return outputs
    kept, rows = list(outputs), outputs[factors.rows]
    count = min(rows.shape[-1], outputs[factors.vectors].shape[-2])
    kept[factors.vectors], kept[factors.rows] = kept[factors.vectors][..., :count], rows[..., :count, :]
    return kept


def are_close(one: Array, other: Array) -> bool:
    return np.allclose(one, other, rtol=0, atol=_ORTHONORMAL * np.abs(other).max(initial=0.0))


def _vectors_among(outputs: Sequence[Array]) -> int | None:
    """One unit vector with nothing beside it is what any normalization gives."""
    matrices = {at: each for at, each in enumerate(outputs) if each.dtype.kind in "fc" and each.size and each.ndim > 1}
    found = (at for at, each in matrices.items() if _is_orthonormal(each) or _is_orthonormal(each.mT))
    return next((at for at in found if len(matrices) > 1 or min(outputs[at].shape[-2:]) > 1), None)


def _is_orthonormal(columns: Array) -> bool:
    # One column's length rules out nearly every output, for next to nothing.
    if columns.ndim < 2 or not abs(np.linalg.norm(columns[(0,) * (columns.ndim - 2)][:, 0]) - 1) < _ORTHONORMAL:
        return False
    rows, count = columns.shape[-2:]
    return count <= rows and np.allclose(columns.mT.conj() @ columns, np.eye(count), rtol=0, atol=_ORTHONORMAL)


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
