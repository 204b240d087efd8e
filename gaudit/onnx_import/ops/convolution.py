"""Convolutions, and the padding that pooling shares with them."""

import math

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.matrices import matmul
from gaudit.engine.movement import pad
from gaudit.engine.windows import fold, unfold
from gaudit.functions.convolution import convolve, convolve_transposed
from gaudit.functions.grids import sample_grid
from gaudit.functions.sliding import Padding, Slide, per_axis, same_padding, slides_over, span, windows_of
from gaudit.onnx_import.axes import aligned, pairs
from gaudit.onnx_import.registry import check_option, operator
from gaudit.onnx_import.values import Ints
from gaudit.records.errors import Refusal

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def padding_for(sizes: Ints, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> Padding:
    """Return the padding that `pads` states, or that `auto_pad` asks for."""
    rank = len(sizes)
    if not rank:
        raise Refusal("the input must have a batch axis, a channel axis and at least one spatial axis")
    check_option("auto_pad", auto_pad or "NOTSET", _AUTO_PADS)
    if auto_pad.startswith("SAME"):
        settings = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
        widths = same_padding(tuple(sizes), *(per_axis(name, values, rank) for name, values in settings.items()))
        return widths if auto_pad == "SAME_UPPER" else [(after, before) for before, after in widths]
    return pairs(pads, rank) if pads and auto_pad != "VALID" else [(0, 0)] * rank


def _slides(sizes: Ints, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints) -> list[Slide]:
    padding = padding_for(sizes, kernel, strides, dilations, pads, "NOTSET")
    return slides_over(tuple(sizes), kernel, strides, padding, dilations)


def _kernel_of(weight: Tensor, kernel_shape: Ints) -> Ints:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise Refusal(f"kernel_shape is {list(kernel_shape)}, but the weight has shape {list(weight.shape)}")
    return weight.shape[2:]


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (1,),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (1,),
) -> Tensor:
    padding = padding_for(x.shape[2:], _kernel_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    return convolve(x, weight, bias, strides, padding, dilations, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (1,),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (0,),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (1,),
) -> Tensor:
    sizes, rank, kernel = x.shape[2:], x.ndim - 2, _kernel_of(weight, kernel_shape)
    padding = list(padding_for(sizes, kernel, strides, dilations, pads, auto_pad))
    if output_shape or auto_pad.startswith("SAME"):
        steps, spacings = per_axis("strides", strides, rank), per_axis("dilations", dilations, rank)
        extra = per_axis("output_padding", output_padding, rank, least=0)
        for axis, size in enumerate(sizes):
            wanted = output_shape[axis - rank] if output_shape else size * steps[axis]
            total = (size - 1) * steps[axis] + span(kernel[axis], spacings[axis]) + extra[axis] - wanted
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            padding[axis] = (before, total - before)
    return convolve_transposed(x, weight, bias, strides, padding, output_padding, dilations, group)


@operator("Col2Im")
def col2im(
    columns: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints = (1,),
    pads: Ints = (),
    strides: Ints = (1,),
) -> Tensor:
    slides = _slides(image_shape, block_shape, strides, dilations, pads)
    windows = windows_of(slides)
    batch, channels = columns.shape[0], columns.shape[1] // math.prod(block_shape)
    blocks = columns.reshape((batch, channels, *block_shape, *windows.counts))
    return pad(fold(blocks, windows=windows), [(-slide.widths[0], -slide.widths[1]) for slide in slides])


def _displaced_grid(offset: Tensor, slides: list[Slide], planes: int) -> Tensor:
    """Return where each tap of each window reads, as a grid for `sample_grid`."""
    windows, rank = windows_of(slides), len(slides)
    taps, outputs = math.prod(slide.kernel for slide in slides), math.prod(windows.counts)
    # Unfolding the coordinates of a padded image gives where each tap would fall without its offset.
    margins = np.reshape([slide.before for slide in slides], (rank, *[1] * rank))
    regular = unfold(np.indices(windows.sizes) - margins, windows=windows).reshape((rank, taps, outputs))
    positions = offset.reshape((planes, taps, rank, outputs)).mT + regular.transpose((1, 2, 0))
    normalized = (2 * positions + 1) / np.array([slide.size for slide in slides]) - 1
    return normalized[..., ::-1].reshape((planes, taps * outputs, *[1] * (rank - 1), rank))


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = (1,),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (1,),
) -> Tensor:
    (batch, channels), sizes, kernel = x.shape[:2], x.shape[2:], _kernel_of(weight, kernel_shape)
    slides = _slides(sizes, kernel, strides, dilations, pads)
    counts, planes = windows_of(slides).counts, batch * offset_group
    grid = _displaced_grid(offset, slides, planes)
    samples = sample_grid(x.reshape((planes, channels // offset_group, *sizes)), grid, "bilinear", "zeros", False)
    if mask is not None:
        samples = samples * mask.reshape((planes, 1, *samples.shape[2:]))

    filters = weight.reshape((group, weight.shape[0] // group, -1))
    columns = samples.reshape((batch, group, channels // group * math.prod(kernel), math.prod(counts)))
    y = matmul(filters, columns).reshape((batch, weight.shape[0], *counts))
    return y if bias is None else y + aligned(bias, 1, y.ndim)
