"""Symmetric, positive-definite and triangular matrices, in the last two axes. Complex symmetry is Hermitian."""

import numpy as np

from gaudit.problems.fills import random_kind
from gaudit.records.case import Structure, TensorSpec
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError

# Of the largest element. A product such as a @ a.T, saved from float32, may be this far from symmetric.
_ASYMMETRY_FROM_ROUNDING = 1e-6


def impose_structure(values: Array, spec: TensorSpec) -> Array:
    """Make generated values symmetric or well conditioned. A triangle's zeros come later, as no range holds them."""
    assert spec.structure is not None
    _check_axes(values, spec.structure)
    is_random = random_kind(spec) is not None
    if not values.size:
        return values
    if spec.structure == "symmetric":
        return hermitian(values)
    if spec.structure == "positive-definite":
        return values if not is_random and _is_positive_definite(values) else _positive_definite(values, spec.range)
    return _dominant_diagonal(values, spec.range) if is_random and values.dtype.kind in "fc" else values


def check_structure(values: Array, structure: Structure, mask: bool = False) -> Array:
    """Return rounded values with their structure exact. With `mask`, a triangle's other side is set to zero."""
    _check_axes(values, structure)
    if structure in ("lower", "upper"):
        kept = np.tril(values) if structure == "lower" else np.triu(values)
        slack = np.inf if mask else 0.0
    else:
        kept = hermitian(values)
        slack = _ASYMMETRY_FROM_ROUNDING * np.abs(values[np.isfinite(values)]).max(initial=0)
    if not mask and (broken := np.argwhere(~np.isclose(values, kept, rtol=0, atol=slack, equal_nan=True))).size:
        position = tuple(broken[0].tolist())
        found = f"the element at {list(position)} is {values[position]}, not {kept[position]}"
        raise GauditError(f"the values do not have the structure '{structure}': {found}")
    if structure == "positive-definite" and not _is_positive_definite(kept):
        hint = "widen the range, or use a wider dtype" if mask else None
        raise GauditError("the values are not positive-definite once rounded to their dtype", hint=hint)
    return kept


def _check_axes(values: Array, structure: Structure) -> None:
    if values.ndim < 2 or (structure not in ("lower", "upper") and values.shape[-1] != values.shape[-2]):
        needs = "two axes or more" if values.ndim < 2 else "a square in the last two axes"
        raise GauditError(f"the structure '{structure}' needs {needs}, but the shape is {list(values.shape)}")


def hermitian(values: Array) -> Array:
    """Mirror the lower triangle."""
    size = values.shape[-1]
    mirrored = np.where(np.tri(size, dtype=np.bool_), values, _adjoint(values))
    return np.where(np.eye(size, dtype=np.bool_), values.real, mirrored)


def _adjoint(values: Array) -> Array:
    return values.mT.conj() if values.dtype.kind == "c" else values.mT


def _is_positive_definite(values: Array) -> bool:
    if not (np.isfinite(values).all() and np.array_equal(values, _adjoint(values))):
        return False
    try:
        np.linalg.cholesky(values.astype(np.result_type(values, np.float64)))
    except np.linalg.LinAlgError:
        return False
    return True


def _positive_definite(values: Array, ends: tuple[float, float] | None) -> Array:
    if ends is not None:
        if ends[1] <= 0:
            raise GauditError("a positive-definite matrix has a positive diagonal, which the range rules out")
        if ends[0] < 0 and (largest := np.abs(values).max()) > ends[1]:
            values = values * (ends[1] / largest)  # So that a diagonal within the range can outweigh the rest.
        return hermitian(_dominant_diagonal(values, (max(ends[0], -ends[1]), ends[1])))
    size = values.shape[-1]
    gram = np.einsum("...ik,...jk->...ij", values, _adjoint(values).mT)  # Unlike BLAS, the same bits on every machine.
    return hermitian((gram / size if values.dtype.kind in "fc" else gram) + np.eye(size))


def _dominant_diagonal(values: Array, ends: tuple[float, float] | None) -> Array:
    """Move the diagonal away from zero and the rest towards it, as far as the range allows."""
    rows, columns = values.shape[-2:]
    diagonal = np.eye(rows, columns, dtype=np.bool_)
    if ends is None:
        return np.where(diagonal, 1 + np.abs(values), values / max(rows, columns) ** 0.5)
    low, high = ends
    nearest = min(max(low, 0.0), high)
    if values.dtype.kind == "c":
        imag = nearest + (values.imag - nearest) / (4 * max(rows, columns))
        return np.asarray(_dominant_diagonal(values.real, ends) + 1j * imag)
    offsets = values - nearest
    reach = max(high - nearest, low - nearest, key=abs)
    if np.isinf(reach):
        reach = np.sign(reach) * (1 + np.abs(offsets).max())
    on_diagonal = 0.75 * reach + 0.25 * np.sign(reach) * np.abs(offsets)
    return np.asarray(nearest + np.where(diagonal, on_diagonal, offsets / (2 * max(rows, columns))))
