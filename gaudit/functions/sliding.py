"""The arithmetic of sliding windows that convolution and pooling share: strides, padding and counts."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.memory import reserve
from gaudit.engine.windows import Windows
from gaudit.functions.axes import as_tuple
from gaudit.records.dtypes import Array, Shape
from gaudit.records.errors import Refusal

Sizes: TypeAlias = int | Sequence[int]  # One number for all the spatial axes, or one for each.
Padding: TypeAlias = Sequence[tuple[int, int]]  # (before, after) for each spatial axis.


class Slide(NamedTuple):
    """How a window slides along one padded axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool  # Also take a last window that overhangs, if it starts before the input ends.

    @property
    def span(self) -> int:
        return span(self.kernel, self.dilation)

    @property
    def steps(self) -> int:
        """How many windows there are."""
        room = self.before + self.size + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + (last * self.stride < self.before + self.size)

    @property
    def widths(self) -> tuple[int, int]:
        """The padding that makes exactly these windows fit."""
        reach = (self.steps - 1) * self.stride + self.span
        return self.before, max(reach - self.before - self.size, min(self.after, 0))

    def positions(self) -> Array:
        """Where each tap of each window falls, counted from the start of the input."""
        reserve((self.steps, self.kernel))
        return np.arange(self.steps)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


def span(kernel: int, dilation: int) -> int:
    return dilation * (kernel - 1) + 1


def slides_over(
    sizes: Shape, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, ceil_mode: bool = False
) -> list[Slide]:
    """Check the settings of a sliding window over axes of these sizes."""
    rank = len(sizes)
    if len(padding) != rank:
        raise Refusal(f"the padding is for {len(padding)} axes, but the input has {rank} spatial axes")
    settings = (
        per_axis("kernel_size", kernel, rank),
        per_axis("stride", stride, rank),
        per_axis("dilation", dilation, rank),
    )
    slides = [
        Slide(size, taps, step, spacing, before, after, ceil_mode)
        for size, taps, step, spacing, (before, after) in zip(sizes, *settings, padding, strict=True)
    ]
    if any(slide.steps < 1 for slide in slides):
        spans = [slide.span for slide in slides]
        padded = [slide.before + slide.size + slide.after for slide in slides]
        raise Refusal(f"the kernel spans {spans}, which is larger than the padded input, {padded}")
    return slides


def windows_of(slides: Sequence[Slide]) -> Windows:
    """The same windows, over an input that is already padded by each slide's `widths`."""
    axes = [(slide.size + sum(slide.widths), slide.kernel, slide.stride, slide.dilation) for slide in slides]
    return Windows(*zip(*axes, strict=True))


def same_padding(sizes: Shape, kernel: Shape, stride: Shape, dilation: Shape) -> list[tuple[int, int]]:
    """The padding that gives `ceil(size / stride)` windows. An odd element goes at the end."""
    totals = [
        max((size - 1) // step * step + span(taps, spacing) - size, 0)
        for size, taps, step, spacing in zip(sizes, kernel, stride, dilation, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def both_sides(padding: Sizes, rank: int) -> list[tuple[int, int]]:
    return [(width, width) for width in per_axis("padding", padding, rank, least=0)]


def per_axis(name: str, setting: Sizes, rank: int, least: int = 1) -> Shape:
    """Spell a setting out for each spatial axis."""
    values = as_tuple(setting)
    if len(values) not in (1, rank):
        wanted = "one number" if rank == 1 else f"one number or {rank}"
        raise Refusal(f"'{name}' must be {wanted}, not {list(values)}")
    if min(values) < least:
        raise Refusal(f"'{name}' must be at least {least}, not {min(values)}")
    return values * (rank // len(values))


def layout(rank: int) -> str:
    """The axes of an input, for descriptions."""
    names = ["length"] if rank == 1 else ["depth", "height", "width"][-rank:]
    return f"`([batch,] channels, {', '.join(names)})`"


def check_images(x: Tensor, rank: int) -> None:
    if x.ndim not in (rank + 1, rank + 2):
        raise Refusal(f"the input must have {rank + 2} axes, or {rank + 1} without a batch, not shape {list(x.shape)}")
    if 0 in x.shape[-rank:] and x.shape[: -rank - 1] != (0,):
        raise Refusal(f"the input of shape {list(x.shape)} has an empty spatial axis")
