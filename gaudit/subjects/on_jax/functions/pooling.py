"""Pooling, on `lax.reduce_window`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import Array, lax

from gaudit.functions.sliding import Slide, both_sides, slides_over


def _slides(rank: int, x: Array, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
    return slides_over(x.shape[-rank:], kernel, stride or kernel, both_sides(padding, rank), dilation, ceil_mode)


def _reduce_windows(x: Array, start: float, combine: Callable[..., Array], slides: list[Slide]) -> Array:
    outer = x.ndim - len(slides)
    settings = [(1, 1, 1)] * outer + [(slide.kernel, slide.stride, slide.dilation) for slide in slides]
    taps, strides, dilations = zip(*settings, strict=True)
    widths = [(0, 0)] * outer + [(slide.widths[0], max(slide.widths[1], 0)) for slide in slides]
    pooled: Array = lax.reduce_window(x, start, combine, taps, strides, widths, window_dilation=dilations)
    return pooled


def _max_pool(rank: int, x: Array, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Array:
    return _reduce_windows(x, -math.inf, lax.max, _slides(rank, x, kernel, stride, padding, dilation, ceil_mode))


def _avg_pool(
    rank: int, x: Array, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, counts_padding: bool, divisor: Any = 0
) -> Array:
    slides = _slides(rank, x, kernel, stride, padding, 1, ceil_mode)
    counts = np.ones(())
    for slide in slides:
        margin = slide.before if counts_padding else 0
        positions = slide.positions()
        is_counted = (positions >= -margin) & (positions < slide.size + margin)
        counts = np.multiply.outer(counts, is_counted.sum(-1))
    return _reduce_windows(x, 0.0, lax.add, slides) / (divisor or counts.astype(x.dtype))


max_pool1d, max_pool2d, max_pool3d = (partial(_max_pool, rank) for rank in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (partial(_avg_pool, rank) for rank in (1, 2, 3))
