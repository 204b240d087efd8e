"""Pooling over windows and over whole planes."""

import math
from typing import Any

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.movement import broadcast_to
from gaudit.engine.rows import as_index, take_rows
from gaudit.functions import pooling
from gaudit.functions.norms import vector_norm
from gaudit.functions.piecewise import abs_
from gaudit.functions.reductions import max_, mean, root_with_flat_zero
from gaudit.functions.sliding import Padding, per_axis
from gaudit.functions.subscripts import overwrite
from gaudit.onnx_import.ops.convolution import padding_for
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.values import Context, Ints
from gaudit.records.errors import Refusal


def _window(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (1,),
    pads: Ints = (),
    strides: Ints = (1,),
) -> tuple[Ints, Ints, Padding, Ints, bool]:
    """Read the attributes that all pooling operators share."""
    padding = padding_for(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    return kernel_shape, strides, padding, dilations, bool(ceil_mode)


def _plane_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _powers(x: Tensor, p: int) -> Tensor:
    """`abs(x) ** p`. An even power is smooth at 0, so it leaves out the kink of `abs`."""
    base = abs_(x) if p % 2 else x
    return base if p == 1 else base**p


@operator("MaxPool")
def max_pool(x: Tensor, *, storage_order: int = 0, context: Context, **settings: Any) -> tuple[Tensor, ...]:
    values, positions = pooling.max_pool(x, *_window(x, **settings))
    if context.outputs == 1:
        return (values,)
    # ONNX counts positions through the whole tensor, and with `storage_order` down the columns of each plane.
    plane_size = math.prod(x.shape[2:])
    if storage_order:
        by_columns = np.arange(plane_size).reshape(x.shape[2:], order="F")
        positions = take_rows(as_tensor(by_columns.ravel()), positions)
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * (x.ndim - 2))
    return values, positions + planes * plane_size


@operator("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **settings: Any) -> Tensor:
    return pooling.average_pool(x, *_window(x, **settings), count_include_pad=bool(count_include_pad))


@operator("LpPool")
def lp_pool(x: Tensor, *, p: int = 2, **settings: Any) -> Tensor:
    return root_with_flat_zero(pooling.window_sums(_powers(x, p), *_window(x, **settings)), p)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return max_(x, _plane_axes(x), keepdims=True)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, _plane_axes(x), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return vector_norm(x, p, _plane_axes(x))


@operator("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Tensor, output_shape: Ints = (), *, kernel_shape: Ints, pads: Ints = (), strides: Ints = (1,)
) -> Tensor:
    if indices.shape != x.shape:
        raise Refusal(f"the indices must have shape {list(x.shape)}, not {list(indices.shape)}")
    padding = padding_for(x.shape[2:], kernel_shape, strides, (1,), pads, "NOTSET")
    axes = zip(x.shape[2:], per_axis("strides", strides, x.ndim - 2), kernel_shape, padding, strict=True)
    sizes = ((count - 1) * stride + kernel - sum(widths) for count, stride, kernel, widths in axes)
    zeros = broadcast_to(as_tensor(0.0), output_shape or (*x.shape[:2], *sizes))
    return overwrite(zeros, as_index(indices, zeros.size, negative=False), x)
