"""Convolution is `unfold` and a matrix product. Its transpose is a matrix product and `fold`."""

import math
from collections.abc import Callable
from typing import Literal

from gaudit.engine import Tensor
from gaudit.engine.matrices import matmul
from gaudit.engine.movement import pad
from gaudit.engine.windows import Windows, fold, unfold
from gaudit.functions.registry import Sample, function, sample
from gaudit.functions.sliding import (
    Padding,
    Sizes,
    both_sides,
    check_images,
    layout,
    per_axis,
    same_padding,
    slides_over,
    span,
    windows_of,
)
from gaudit.records.errors import Refusal


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Tensor:
    """Correlate (batch, channels, *sizes) with (filters, channels / groups, *kernel), in any number of axes."""
    _check_weight(weight, x.ndim - 2, groups)
    batch, filters = x.shape[0], weight.shape[0]
    _check_channels(x, weight, groups, expected=weight.shape[1] * groups)
    slides = slides_over(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    windows = windows_of(slides)
    depth = math.prod(weight.shape[1:])
    patches = unfold(pad(x, [slide.widths for slide in slides]), windows=windows)
    columns = patches.reshape((batch, groups, depth, math.prod(windows.counts)))
    product = matmul(weight.reshape((1, groups, filters // groups, depth)), columns)
    return _add_bias(product.reshape((batch, filters, *windows.counts)), bias)


def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """Spread (batch, channels, *sizes) through (channels, filters / groups, *kernel), in any number of axes.

    The result grows by `output_padding` at the end of each axis, and `padding` is then cropped from it.
    """
    rank = x.ndim - 2
    _check_weight(weight, rank, groups)
    _check_channels(x, weight, groups, expected=weight.shape[0])
    (batch, channels), counts, kernel = x.shape[:2], x.shape[2:], weight.shape[2:]
    stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    extra = per_axis("output_padding", output_padding, rank, least=0)
    full = tuple(
        (count - 1) * step + span(taps, spacing)
        for count, step, taps, spacing in zip(counts, stride, kernel, dilation, strict=True)
    )
    sizes = [size + more - sum(widths) for size, more, widths in zip(full, extra, padding, strict=True)]
    if min(sizes) < 1:
        raise Refusal(f"the padding is too large: it leaves an output of size {sizes}")

    filters = weight.reshape((1, groups, channels // groups, math.prod(weight.shape[1:])))
    columns = matmul(filters.mT, x.reshape((batch, groups, channels // groups, math.prod(counts))))
    patches = columns.reshape((batch, groups * weight.shape[1], *kernel, *counts))
    spread = fold(patches, windows=Windows(full, kernel, stride, dilation))
    grown = pad(spread, [(0, more) for more in extra])
    return _add_bias(pad(grown, [(-before, -after) for before, after in padding]), bias)


def _check_weight(weight: Tensor, rank: int, groups: int) -> None:
    if rank < 1:
        raise Refusal("the input must have a batch axis, a channel axis and at least one spatial axis")
    if weight.ndim != rank + 2:
        raise Refusal(f"the weight must have {rank + 2} axes, not shape {list(weight.shape)}")
    if groups < 1:
        raise Refusal(f"'groups' must be at least 1, not {groups}")
    if weight.shape[0] % groups:
        raise Refusal(f"the first axis of the weight, of shape {list(weight.shape)}, cannot make {groups} groups")
    if not weight.size:
        raise Refusal(f"the weight of shape {list(weight.shape)} is empty")


def _check_channels(x: Tensor, weight: Tensor, groups: int, expected: int) -> None:
    if x.shape[1] != expected:
        raise Refusal(
            f"with groups={groups}, a weight of shape {list(weight.shape)} takes {expected} input channels, "
            f"not {x.shape[1]}"
        )


def _add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    if bias.shape != y.shape[1:2]:
        raise Refusal(f"the bias must have shape [{y.shape[1]}], one for each output channel, not {list(bias.shape)}")
    return y + bias.reshape((1, *bias.shape) + (1,) * (y.ndim - 2))


def _register_conv(rank: int, *samples: Sample) -> None:
    def conv(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | Literal["same", "valid"] = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        check_images(x, rank)
        _check_weight(weight, rank, groups)
        stride, dilation = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
        if padding != "same":
            widths = both_sides(0 if isinstance(padding, str) else padding, rank)
        elif max(stride) == 1:
            widths = same_padding(x.shape[-rank:], weight.shape[2:], stride, dilation)
        else:
            raise Refusal(f"padding='same' needs a stride of 1, not {list(stride)}")
        return _batched(lambda images: convolve(images, weight, bias, stride, widths, dilation, groups), x, rank)

    conv.__doc__ = f"Correlate {layout(rank)} with a weight of shape `(filters, channels / groups, *kernel)`."
    function(*samples, name=f"conv{rank}d")(conv)


def _register_conv_transpose(rank: int, *samples: Sample) -> None:
    def conv_transpose(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        check_images(x, rank)
        extra, widths = per_axis("output_padding", output_padding, rank, least=0), both_sides(padding, rank)
        limits = map(max, per_axis("stride", stride, rank), per_axis("dilation", dilation, rank))
        if any(more >= limit for more, limit in zip(extra, limits, strict=True)):
            raise Refusal(f"'output_padding' must be smaller than the stride or the dilation, not {list(extra)}")
        return _batched(
            lambda images: convolve_transposed(images, weight, bias, stride, widths, extra, dilation, groups), x, rank
        )

    conv_transpose.__doc__ = (
        f"The transpose of `conv{rank}d`, with a weight of shape `(channels, filters / groups, *kernel)`."
    )
    function(*samples, name=f"conv_transpose{rank}d")(conv_transpose)


def _batched(layer: Callable[[Tensor], Tensor], x: Tensor, rank: int) -> Tensor:
    """Apply a layer for (batch, channels, *sizes) to an input whose batch axis may be left out."""
    return layer(x) if x.ndim == rank + 2 else layer(x[None])[0]


_register_conv(
    1,
    sample("conv1d(x, w, b, 2, 1)", x=(2, 2, 6), w=(3, 2, 3), b=(3,)),
    sample("conv1d(x, w, padding='same', dilation=[3], groups=2)", x=(4, 5), w=(2, 2, 2)),
)
_register_conv(
    2,
    sample("conv2d(x, w, b, stride=(2, 1), padding=(1, 0), dilation=(1, 2))", x=(2, 2, 4, 4), w=(3, 2, 3, 2), b=(3,)),
    sample("conv2d(x, w, padding='same', groups=2)", x=(2, 3, 4), w=(4, 1, 2, 3)),
    sample("conv2d(x, w, padding='valid')", x=(0, 2, 3, 3), w=(1, 2, 2, 2)),
)
_register_conv(3, sample("conv3d(x, w, b, (1, 2, 1), 1, (2, 1, 1), 2)", x=(1, 2, 3, 3, 2), w=(2, 1, 2, 2, 3), b=(2,)))
_register_conv_transpose(
    1,
    sample("conv_transpose1d(x, w, b, 2, 1, 1)", x=(2, 2, 4), w=(2, 3, 3), b=(3,)),
    sample("conv_transpose1d(x, w, groups=2, dilation=2)", x=(4, 3), w=(4, 1, 2)),
)
_register_conv_transpose(
    2,
    sample("conv_transpose2d(x, w, b, (2, 1), (1, 0), (1, 0))", x=(1, 2, 3, 2), w=(2, 2, 3, 2), b=(2,)),
    sample("conv_transpose2d(x, w, output_padding=1, groups=2, dilation=2)", x=(2, 2, 2), w=(2, 2, 2, 1)),
)
_register_conv_transpose(
    3,
    sample("conv_transpose3d(x, w, b, (1, 2, 1), (0, 1, 0), (0, 1, 0))", x=(1, 2, 2, 2, 2), w=(2, 1, 2, 3, 1), b=(1,)),
    sample("conv_transpose3d(x, w, groups=2, dilation=2)", x=(2, 2, 1, 2), w=(2, 1, 1, 2, 2)),
)
