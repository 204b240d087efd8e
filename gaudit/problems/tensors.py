"""The values of one tensor of a spec, and copies of them in a dtype and memory layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gaudit.engine.memory import reserve
from gaudit.problems.far_strides import far_strides, untouched
from gaudit.problems.fills import generate, integer_limits, keep_inside
from gaudit.problems.structures import check_structure, impose_structure
from gaudit.records.case import Layout, Strides, TensorSpec
from gaudit.records.dtypes import COMPLEX, PRECISIONS, Array, Shape, numpy_dtype, round_to, widen
from gaudit.records.errors import GauditError, Refusal
from gaudit.spec.shapes import reshaped


@np.errstate(all="ignore")  # A fill may overflow or divide by zero on purpose.
def make_tensor(
    spec: TensorSpec,
    name: str,
    *,
    dtype: str,
    seed: int,
    params: Mapping[str, Any],
    shape: Shape | None = None,
    default_range: tuple[float, float] | None = None,
) -> Array:
    """Return float64, complex128, int64 or bool values, rounded to `dtype`.

    Complex values stay so in a floating-point `dtype`, unless it is the spec's own.
    `shape` serves a spec that has none, and `default_range` generated integers whose spec has no range.
    """
    shape = shape if spec.shape is None else spec.shape
    if (
        spec.exact is not None
        and spec.exact is spec.value
        and (dtype, spec.shape, spec.structure) == (spec.dtype, None, None)
    ):
        reserve(spec.exact.shape)
        return spec.exact
    try:
        if spec.value is not None or spec.file is not None:
            values = _convert(_given(spec, name, shape), dtype, spec)
            return check_structure(values, spec.structure) if spec.structure else values
        if shape is None:
            raise GauditError("the tensor has no shape", hint="add 'shape', 'value' or 'file'")
        reserve(shape)
        values = generate(spec, f"{seed}/{name}", shape, dtype, params, default_range)
        if spec.structure:
            values = impose_structure(values, spec)
        values = _convert(values, dtype, spec)
        if spec.range:
            values = keep_inside(values, spec.range, dtype)
        return check_structure(values, spec.structure, mask=True) if spec.structure else values
    except GauditError as error:
        # A faulty tensor is a mistake in the spec, and must never satisfy `expect.error`.
        kind = GauditError if isinstance(error, Refusal) else type(error)
        raise kind(f"{name}: {error.message}", error.location or spec.location, error.hint) from None


def read_stored(spec: TensorSpec, name: str) -> Array:
    """Return the values in a tensor's file, in their own dtype."""
    from gaudit.problems.tensor_files import read_tensor_file

    assert spec.file
    try:
        return read_tensor_file(spec.file, spec.key, likely_keys=(name, f"input.{name}"))
    except GauditError as error:
        error.location = spec.location or error.location
        raise


def _given(spec: TensorSpec, name: str, shape: Shape | None) -> Array:
    values = spec.value
    if values is None:
        stored = read_stored(spec, name)
        if stored.dtype == np.uint64 and stored.size and stored.max() >= 2**63:
            raise GauditError(f"{stored.max()} is too large: gaudit holds integers as int64")
        values = widen(stored)
    if values.ndim == 0 and shape is not None and -1 not in shape:
        reserve(shape)
        return np.broadcast_to(values, shape)
    reserve(values.shape)
    return values if spec.shape is None else reshaped(values, spec.shape)


def _convert(values: Array, dtype: str, spec: TensorSpec) -> Array:
    if dtype in COMPLEX or (values.dtype.kind == "c" and dtype in PRECISIONS and spec.dtype is None):
        return round_to(np.array(values, np.complex128, order="C"), dtype)
    if values.dtype.kind == "c":
        raise GauditError(f"the values are complex, but the dtype is {dtype}", hint="use complex64 or complex128")
    if dtype in PRECISIONS:
        return round_to(np.array(values, np.float64, order="C", copy=dtype == "float64" or None), dtype)
    if values.dtype.kind == "f" and (fractional := values[values != np.floor(values)]).size:
        hint = "use whole numbers (// and floor() give them), or a floating-point dtype"
        raise GauditError(f"{fractional[0]} is not a whole number, but the dtype is {dtype}", hint=hint)
    low, high = integer_limits(dtype)
    if values.size:
        for extreme in (values.min().item(), values.max().item()):
            if not low <= extreme <= high:
                raise GauditError(f"{extreme} is outside {dtype}, which holds {low} to {high}")
    return np.array(values, np.bool_ if dtype == "bool" else np.int64, order="C")


def lay_out(values: Array, dtype: str, layout: Layout) -> Array:
    """Return a fresh, writable copy of values that `dtype` holds exactly."""
    copy = np.array(values, numpy_dtype(dtype), order="F" if layout == "transposed" else "C")
    if isinstance(layout, Strides):
        return _with_strides(copy, layout) if copy.size and copy.ndim == len(layout) else copy
    if layout == "channels-last" and copy.ndim > 2:
        return np.moveaxis(np.moveaxis(copy, 1, -1).copy(), -1, 1)
    if layout == "strided" and copy.ndim:
        spaced = np.zeros((*copy.shape[:-1], 2 * copy.shape[-1]), copy.dtype)[..., ::2]
        spaced[...] = copy
        return spaced
    if layout == "far-strided" and copy.size > 1:
        strides, span = far_strides(copy.shape)
        memory = untouched(span, copy.itemsize)
        spaced = np.ndarray(copy.shape, copy.dtype, memory, strides=[each * copy.itemsize for each in strides])
        spaced[...] = copy
        return spaced
    if layout == "broadcast" and copy.size and copy.ndim:
        for axis in range(copy.ndim):
            first = copy.take([0], axis)
            if np.broadcast_to(first, copy.shape).tobytes() == copy.tobytes():
                copy = first
        return np.ndarray(values.shape, copy.dtype, copy, strides=np.broadcast_to(copy, values.shape).strides)
    return copy


def _with_strides(values: Array, wanted: Strides) -> Array:
    """Strides outlive the shape and values that they were stated for, so they give way where elements would collide."""
    kept = values[tuple(slice(None if stride else 1) for stride in wanted)]
    if np.broadcast_to(kept, values.shape).tobytes() != values.tobytes():
        return values
    strides, span = list(wanted), 1
    for axis in sorted(range(kept.ndim), key=wanted.__getitem__):
        if kept.shape[axis] > 1:
            strides[axis] = max(wanted[axis], span)
            span += (kept.shape[axis] - 1) * strides[axis]
    reserve((span,))
    memory = np.zeros(span, values.dtype)
    spaced = np.ndarray(values.shape, values.dtype, memory, strides=[each * values.itemsize for each in strides])
    spaced[...] = values
    return spaced
