"""Quantized operators. They run as a runtime runs them, and the rounding stops the gradient."""

from typing import Any

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import choice, stop_gradient, to_int
from gaudit.engine.elementwise import to_float, where
from gaudit.functions.axes import checked_axis
from gaudit.functions.indexing import index_select
from gaudit.functions.linalg import matmul
from gaudit.functions.reductions import max_, min_
from gaudit.onnx_import.axes import aligned
from gaudit.onnx_import.numbers import in_type, limits, nearest_in
from gaudit.onnx_import.ops.convolution import conv
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.tensors import dtype_or, kind_of
from gaudit.onnx_import.values import Typed
from gaudit.records.dtypes import Array

_STEPS_OF_UINT8 = 255


def _quantized(x: Array, scale: Array, zero_point: Array, dtype: str, precision: str, saturate: bool = True) -> Array:
    steps = in_type(x / scale, precision)
    if kind_of(dtype) == "float":
        return nearest_in(steps + zero_point, dtype, saturate)
    levels: Array = np.clip(np.nan_to_num(np.rint(steps)) + zero_point, *limits(dtype))
    return levels.astype(np.int64)


_quantize = choice("quantize", _quantized)


def _spread(parameter: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Shape a scale or a zero point, for the whole tensor, an axis or blocks along it, to broadcast against x."""
    if parameter is None:
        return as_tensor(0)
    if parameter.size == 1:
        return parameter.reshape(())
    if not block_size:
        return aligned(parameter, axis, x.ndim)
    axis = checked_axis(axis, x.ndim)
    return index_select(parameter, axis, as_tensor(np.arange(x.shape[axis]) // block_size))


@operator("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Typed,
    zero_point: Typed | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Typed:
    dtype = zero_point.dtype if zero_point else dtype_or(output_dtype, "uint8")
    step = _spread(scale.tensor, x, axis, block_size)
    zero = _spread(zero_point.tensor if zero_point else None, x, axis, block_size)
    dividing_in = dtype_or(precision, scale.dtype)
    return Typed(_quantize(x, step, zero, dtype=dtype, precision=dividing_in, saturate=bool(saturate)), dtype)


@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Typed,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Typed:
    steps = x if zero_point is None else x - _spread(zero_point, x, axis, block_size)
    dtype = dtype_or(output_dtype, scale.dtype)
    return Typed(to_float(steps) * _spread(scale.tensor, x, axis, block_size), dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The scale is calibration: like a framework's observer, it passes no gradient back to the extremes of x."""
    observed = stop_gradient(x)
    lowest, highest = min_(observed, initial=0.0), max_(observed, initial=0.0)
    scale = where(highest > lowest, (highest - lowest) / _STEPS_OF_UINT8, 1.0)
    zero_point = _quantize(-lowest, scale, 0, dtype="uint8", precision="float32")
    return _quantize(x, scale, zero_point, dtype="uint8", precision="float32"), scale, zero_point


def _centred(x: Tensor, zero_point: Tensor | None, axis: int) -> Tensor:
    """Subtract the zero point, in float64: that holds the sums exactly, and has fast matrix products."""
    return to_float(x) - _by_rows_or_columns(zero_point, x, axis)


def _by_rows_or_columns(parameter: Tensor | None, x: Tensor, axis: int) -> Tensor:
    """As `_spread`, but a matrix product may also have a parameter that is already shaped to broadcast."""
    return parameter if parameter is not None and parameter.ndim > 1 else _spread(parameter, x, axis)


@operator("MatMulInteger")
def mat_mul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return to_int(matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1)))


@operator("ConvInteger")
def conv_integer(
    x: Tensor, weight: Tensor, x_zero: Tensor | None = None, weight_zero: Tensor | None = None, **settings: Any
) -> Tensor:
    return to_int(conv(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), **settings))


def _requantized(y: Tensor, scale: Tensor, zero_point: Typed) -> Typed:
    step, zero = (_by_rows_or_columns(parameter, y, -2) for parameter in (scale, zero_point.tensor))
    return Typed(_quantize(y, step, zero, dtype=zero_point.dtype, precision="float32"), zero_point.dtype)


@operator("QLinearMatMul")
def q_linear_mat_mul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Typed
) -> Typed:
    sums = matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))
    return _requantized(sums * _by_rows_or_columns(a_scale, a, -2) * _by_rows_or_columns(b_scale, b, -1), scale, zero)


@operator("QLinearConv")
def q_linear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Typed,
    bias: Tensor | None = None,
    **settings: Any,
) -> Typed:
    sums = conv(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), bias, **settings)
    return _requantized(sums * _spread(x_scale, sums, 1) * _spread(weight_scale, sums, 1), scale, zero)
