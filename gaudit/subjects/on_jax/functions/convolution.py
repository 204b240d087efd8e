"""Convolution and its transpose, on `lax.conv_general_dilated`."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from gaudit.functions.sliding import both_sides, per_axis


def _convolve(x: Array, weight: Array, bias: Array | None, **settings: Any) -> Array:
    is_batch = x.ndim == weight.ndim
    y = lax.conv_general_dilated(x if is_batch else x[None], weight, **settings)
    y = y if bias is None else y + bias.reshape(-1, *[1] * (weight.ndim - 2))
    return y if is_batch else y[0]


def _conv(x: Array, weight: Array, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Array:
    rank = weight.ndim - 2
    return _convolve(
        x,
        weight,
        bias,
        window_strides=per_axis("stride", stride, rank),
        padding=padding.upper() if isinstance(padding, str) else both_sides(padding, rank),
        rhs_dilation=per_axis("dilation", dilation, rank),
        feature_group_count=groups,
    )


def _conv_transpose(
    x: Array, weight: Array, bias: Any, stride: Any, padding: Any, output_padding: Any, groups: int, dilation: Any
) -> Array:
    rank, kernel = weight.ndim - 2, weight.shape[2:]
    spacings, extra = per_axis("dilation", dilation, rank), per_axis("output_padding", output_padding, rank, least=0)
    reach = [(taps - 1) * spacing for taps, spacing in zip(kernel, spacings, strict=True)]
    margins = [far - crop for far, (crop, _) in zip(reach, both_sides(padding, rank), strict=True)]
    by_group = weight.reshape(groups, -1, *weight.shape[1:])
    swapped = by_group.swapaxes(1, 2).reshape(-1, len(weight) // groups, *kernel)  # Filters first, then channels.
    return _convolve(
        x,
        jnp.flip(swapped, tuple(range(2, weight.ndim))),
        bias,
        window_strides=(1,) * rank,
        padding=[(margin, margin + more) for margin, more in zip(margins, extra, strict=True)],
        lhs_dilation=per_axis("stride", stride, rank),
        rhs_dilation=spacings,
        feature_group_count=groups,
    )


conv1d = conv2d = conv3d = _conv
conv_transpose1d = conv_transpose2d = conv_transpose3d = _conv_transpose
