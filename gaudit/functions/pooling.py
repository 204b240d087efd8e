"""Pooling. A maximum is a choice of position and a gather, and an average is a sum over `unfold`."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.elementwise import where
from gaudit.engine.memory import reserve
from gaudit.engine.movement import broadcast_to, pad, sum_over
from gaudit.engine.rows import take_along_last
from gaudit.engine.windows import unfold, window_argmax
from gaudit.functions.registry import Sample, function, sample
from gaudit.functions.sliding import (
    Padding,
    Sizes,
    Slide,
    both_sides,
    check_images,
    layout,
    per_axis,
    slides_over,
    windows_of,
)
from gaudit.functions.taps import area_taps, resample
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal


def max_pool(
    x: Tensor, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes = 1, ceil_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the first largest element of each window over the last axes, and its flat position within them."""
    outer, sizes = x.shape[: -len(padding)], x.shape[-len(padding) :]
    slides = slides_over(sizes, kernel, stride, padding, dilation, ceil_mode)
    taps, is_empty = _real_taps(slides)
    planes = x.reshape((*outer, math.prod(sizes)))
    best = window_argmax(planes, taps=taps)
    values = take_along_last(planes, best)
    if is_empty.any():
        values = where(is_empty, -math.inf if x.is_float else np.iinfo(np.int64).min, values)
    shape = outer + windows_of(slides).counts
    return values.reshape(shape), best.reshape(shape)


def _real_taps(slides: Sequence[Slide]) -> tuple[Array, Array]:
    """The flat positions that each window reads, and whether it reads only padding.

    A tap in the padding repeats the nearest real one, which changes neither the maximum nor which is first.
    """
    taps, is_empty = np.zeros((1, 1), np.int64), np.zeros((), bool)
    for slide in slides:
        positions = slide.positions()
        positions[positions >= slide.size] = -1
        reserve((taps.size, positions.size))
        first = np.where(positions >= 0, positions, slide.size).min(-1, keepdims=True)
        # Taps in the padding are negative now. Those before the input become the first, and those after it the last.
        real = np.maximum.accumulate(np.maximum(positions, np.minimum(first, slide.size - 1)), -1)
        combined = taps[:, None, :, None] * slide.size + real[:, None]  # Each earlier window and tap with each new one.
        taps = combined.reshape(len(taps) * len(real), -1)
        is_empty = np.logical_or.outer(is_empty, first[:, 0] >= slide.size)
    return taps, is_empty.ravel()


def window_sums(
    x: Tensor, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes = 1, ceil_mode: bool = False
) -> Tensor:
    """Add up each window over the last axes, padded with zeros."""
    outer = x.ndim - len(padding)
    slides = slides_over(x.shape[outer:], kernel, stride, padding, dilation, ceil_mode)
    windows = windows_of(slides)
    patches = unfold(pad(x, [slide.widths for slide in slides]), windows=windows)
    return sum_over(patches, range(outer, x.ndim)).reshape(x.shape[:outer] + windows.counts)


def average_pool(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Average each window over the last axes. What overhangs the padding under `ceil_mode` is never counted."""
    sums = window_sums(x, kernel, stride, padding, dilation, ceil_mode)
    counted = []
    for slide in slides_over(x.shape[-len(padding) :], kernel, stride, padding, dilation, ceil_mode):
        start, stop = (-slide.before, slide.size + slide.after) if count_include_pad else (0, slide.size)
        positions = slide.positions()
        counted.append(((positions >= start) & (positions < stop)).sum(-1))
    return sums / as_tensor(reduce(np.multiply.outer, counted).astype(float))


def adaptive_average_pool(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Average the last axes down, or up, to these sizes."""
    if 0 in sizes:
        return broadcast_to(x[(..., *[slice(1)] * len(sizes))], (*x.shape[: -len(sizes)], *sizes))
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        if size != x.shape[axis]:
            x = resample(x, axis, *area_taps(x.shape[axis], size))
    return x


def _settings(
    rank: int, x: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes
) -> tuple[Sizes, Sizes, Padding]:
    check_images(x, rank)
    kernel, widths = per_axis("kernel_size", kernel_size, rank), both_sides(padding, rank)
    if any(2 * width > taps for (width, _), taps in zip(widths, kernel, strict=True)):
        raise Refusal(f"'padding' must be at most half of the kernel size, {list(kernel)}")
    if stride is None or stride == ():
        stride = kernel
    return kernel, stride, widths


def _register_max_pool(rank: int, *samples: Sample) -> None:
    def pool(
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        values, positions = max_pool(x, *_settings(rank, x, kernel_size, stride, padding), dilation, ceil_mode)
        return (values, positions) if return_indices else values

    pool.__doc__ = f"The largest element of each window over {layout(rank)}. At a tie the first gets the gradient."
    function(*samples, name=f"max_pool{rank}d")(pool)


def _register_avg_pool(rank: int, *samples: Sample) -> None:
    def pool(
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        settings = _settings(rank, x, kernel_size, stride, padding)
        if divisor_override is None:
            return average_pool(x, *settings, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
        if divisor_override == 0:
            raise Refusal("'divisor_override' must not be 0")
        return window_sums(x, *settings, ceil_mode=ceil_mode) / divisor_override

    pool.__doc__ = f"The mean of each window over {layout(rank)}, or its sum over `divisor_override`."
    function(*samples, name=f"avg_pool{rank}d")(pool)


_register_max_pool(
    1,
    sample("max_pool1d(x, 3, 2, 1, 2, True)", x=(2, 2, 8)),
    sample("max_pool1d(x, 2, stride=1)", x={"value": [[1, 3, 3, 0]]}),
)
_register_max_pool(
    2,
    sample("max_pool2d(x, 2)", x=(2, 4, 5)),
    sample("max_pool2d(x, (3, 2), stride=2, padding=1, dilation=(1, 2), ceil_mode=True)", x=(1, 2, 4, 5)),
    sample("max_pool2d(x, 3, 2, 1, return_indices=True)", x=(1, 1, 4, 4)),
)
_register_max_pool(3, sample("max_pool3d(x, 2, (1, 2, 2), (0, 1, 0), ceil_mode=True)", x=(1, 2, 3, 3, 3)))


@function(sample("avg_pool1d(x, 3, 2, 1, True)", x=(2, 2, 6)), sample("avg_pool1d(x, 3, 1, 1, False, False)", x=(2, 5)))
def avg_pool1d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window over `([batch,] channels, length)`."""
    settings = _settings(1, x, kernel_size, stride, padding)
    return average_pool(x, *settings, ceil_mode=ceil_mode, count_include_pad=count_include_pad)


_register_avg_pool(
    2,
    sample("avg_pool2d(x, (3, 2), 2, 1, ceil_mode=True, count_include_pad=False)", x=(1, 2, 4, 5)),
    sample("avg_pool2d(x, 2, divisor_override=3)", x=(2, 4, 4)),
)
_register_avg_pool(3, sample("avg_pool3d(x, 2, (1, 2, 2), (1, 0, 0), ceil_mode=True)", x=(1, 2, 2, 3, 3)))


def _register_adaptive_avg_pool(rank: int, *samples: Sample) -> None:
    def pool(x: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
        check_images(x, rank)
        wanted = [output_size] * rank if isinstance(output_size, int) else list(output_size)
        if len(wanted) != rank:
            raise Refusal(f"'output_size' must be one number or {rank}, not {wanted}")
        sizes = [old if new is None else new for old, new in zip(x.shape[-rank:], wanted, strict=True)]
        return adaptive_average_pool(x, per_axis("output_size", sizes, rank, least=0))

    pool.__doc__ = f"Average {layout(rank)} over as many even windows as `output_size` asks for. None keeps a size."
    function(*samples, name=f"adaptive_avg_pool{rank}d")(pool)


_register_adaptive_avg_pool(
    1, sample("adaptive_avg_pool1d(x, 3)", x=(2, 2, 7)), sample("adaptive_avg_pool1d(x, [5])", x=(2, 3))
)
_register_adaptive_avg_pool(
    2,
    sample("adaptive_avg_pool2d(x, (2, 3))", x=(1, 2, 5, 4)),
    sample("adaptive_avg_pool2d(x, (None, 5))", x=(2, 2, 3)),
    sample("adaptive_avg_pool2d(x, 1)", x=(2, 2, 3, 3)),
)
_register_adaptive_avg_pool(
    3,
    sample("adaptive_avg_pool3d(x, (2, None, 3))", x=(1, 2, 3, 2, 4)),
    sample("adaptive_avg_pool3d(x, 2)", x=(1, 3, 1, 5)),
)
