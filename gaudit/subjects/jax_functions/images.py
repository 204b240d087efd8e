"""Convolution, pooling and resampling, on `lax` and `jax.image`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates

from gaudit.engine import as_tensor
from gaudit.functions import resampling
from gaudit.functions.sliding import Slide, both_sides, per_axis, slides_over
from gaudit.records.errors import Unsupported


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
    swapped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(-1, len(weight) // groups, *kernel)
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
conv_transpose1d = conv_transpose2d = _conv_transpose


def _slides(rank: int, x: Array, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
    return slides_over(x.shape[-rank:], kernel, stride or kernel, both_sides(padding, rank), dilation, ceil_mode)


def _reduce_windows(x: Array, start: float, combine: Callable[..., Array], slides: list[Slide]) -> Array:
    outer = x.ndim - len(slides)
    settings = [(1, 1, 1)] * outer + [(slide.kernel, slide.stride, slide.dilation) for slide in slides]
    taps, strides, dilations = zip(*settings, strict=True)
    widths = [(0, 0)] * outer + [(slide.widths[0], max(slide.widths[1], 0)) for slide in slides]
    pooled: Array = lax.reduce_window(x, start, combine, taps, strides, widths, window_dilation=dilations)
    return pooled


def _max_pool(
    rank: int, x: Array, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, return_indices: bool
) -> Array:
    if return_indices:
        raise Unsupported("JAX's pooling gives no indices")
    return _reduce_windows(x, -math.inf, lax.max, _slides(rank, x, kernel, stride, padding, dilation, ceil_mode))


def _avg_pool(
    rank: int, x: Array, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, counts_padding: bool, divisor: Any = 0
) -> Array:
    slides = _slides(rank, x, kernel, stride, padding, 1, ceil_mode)
    counts = np.ones(())
    for slide in slides:
        margin = slide.before if counts_padding else 0
        positions = slide.positions()
        counts = np.multiply.outer(counts, ((positions >= -margin) & (positions < slide.size + margin)).sum(-1))
    return _reduce_windows(x, 0.0, lax.add, slides) / (divisor or counts.astype(x.dtype))


max_pool1d, max_pool2d, max_pool3d = (partial(_max_pool, rank) for rank in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (partial(_avg_pool, rank) for rank in (1, 2, 3))


def _average_to(x: Array, sizes: Any) -> Array:
    for axis, new in enumerate(sizes, x.ndim - len(sizes)):
        old, places = x.shape[axis], np.arange(new or 0)[:, None]
        if new is not None:
            inside = (np.arange(old) >= places * old // max(new, 1)) & (np.arange(old) * new < (places + 1) * old)
            x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ (inside.T / inside.sum(1)).astype(x.dtype), -1, axis)
    return x


def adaptive_avg_pool2d(x: Array, output_size: Any) -> Array:
    return _average_to(x, [output_size] * 2 if isinstance(output_size, int) else output_size)


def interpolate(
    x: Array, size: Any, scale_factor: Any, mode: resampling.Mode, align_corners: Any, recompute: Any, antialias: bool
) -> Array:
    old = np.array(x.shape[2:])
    new = np.broadcast_to(np.floor(old * scale_factor).astype(int) if size is None else size, old.shape)
    scales = new / old if size is not None or recompute else np.broadcast_to(scale_factor, old.shape).astype(float)
    if mode == "area":
        return _average_to(x, new.tolist())
    if mode.startswith("nearest"):
        # Which pixel is nearest is a convention, and `jax.image.resize` has another. So ask the library for its picks.
        pixels = as_tensor(np.arange(old.prod()).reshape(1, 1, *old))
        picks = resampling.interpolate(pixels, size, scale_factor, mode, None, recompute).value[0, 0].astype(int)
        return jnp.take(x.reshape(*x.shape[:2], old.prod()), picks, -1)
    if (mode == "bicubic" and not antialias) or (align_corners and (antialias or 1 in old or 1 in new)):
        raise Unsupported(f"JAX has no kernel for this '{mode}' interpolation")
    scales = (new - 1) / (old - 1) if align_corners else np.where(new == old, 1.0, scales)
    shifts = (1 - scales) / 2 if align_corners else np.zeros(len(old))
    method = "lanczos3" if mode == "lanczos" else mode
    shape, axes = (*x.shape[:2], *new.tolist()), range(2, x.ndim)
    resized: Array = jax.image.scale_and_translate(x, shape, axes, scales, shifts, method, antialias)
    return resized.astype(x.dtype)


def grid_sample(x: Array, grid: Array, mode: str, padding_mode: str, align_corners: Any) -> Array:
    if mode == "bicubic":
        raise Unsupported("JAX's map_coordinates has no cubic mode")
    points = [
        (grid[..., axis] + 1) / 2 * (size - 1) if align_corners else ((grid[..., axis] + 1) * size - 1) / 2
        for axis, size in zip(reversed(range(x.ndim - 2)), x.shape[2:], strict=True)
    ]
    beyond = {"zeros": "constant", "border": "nearest", "reflection": "mirror" if align_corners else "reflect"}

    def read(plane: Array, points: list[Array]) -> Array:
        whole = [jnp.round(each) for each in points] if mode == "nearest" else points
        return jnp.asarray(map_coordinates(plane, whole, int(mode != "nearest"), beyond[padding_mode]))

    return jax.vmap(jax.vmap(read, (0, None)))(x, points)
