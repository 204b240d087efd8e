"""Reading images at positions that are themselves differentiable, in any number of axes."""

import math
from typing import Literal, TypeAlias

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import floor, floor_divide, rint, to_int
from gaudit.engine.elementwise import where
from gaudit.engine.movement import concat, pad, sum_over
from gaudit.engine.rows import take_rows
from gaudit.functions.axes import move_axis
from gaudit.functions.rounding import stored
from gaudit.functions.taps import BICUBIC_A, cubic_far, cubic_near
from gaudit.records.errors import Refusal

GridMode: TypeAlias = Literal["bilinear", "nearest", "bicubic"]
GridPadding: TypeAlias = Literal["zeros", "border", "reflection"]


def sample_grid(x: Tensor, grid: Tensor, mode: GridMode, padding_mode: GridPadding, align_corners: bool) -> Tensor:
    """Read (batch, channels, *sizes) at a grid (batch, *outputs, axes), in which -1 and 1 are the ends of an axis.

    The grid lists the last axis first, as in (x, y).
    """
    _check_shapes(x, grid)
    (batch, channels), sizes, outputs = x.shape[:2], x.shape[2:], grid.shape[1:-1]
    rank, count = len(sizes), math.prod(outputs)
    points = grid.reshape((batch * count, rank))

    # Each spatial axis adds an axis of taps to these, so that they end as (points, *taps).
    pixels = as_tensor(np.arange(batch).repeat(count).reshape((-1,) + (1,) * rank))
    inside = as_tensor(True)
    weights: Tensor | None = None
    for axis, size in enumerate(sizes):
        position = _unnormalize(points[:, rank - 1 - axis, None], size, align_corners)
        taps, factors = _read_axis(position, size, mode, padding_mode, align_corners)
        shape = (batch * count, *(taps.shape[1] if other == axis else 1 for other in range(rank)))
        taps = taps.reshape(shape)
        pixels = pixels * size + taps
        inside = inside & (taps >= 0) & (taps < size)
        if factors is not None:
            weights = factors.reshape(shape) if weights is None else weights * factors.reshape(shape)

    rows = batch * math.prod(sizes)
    table = move_axis(x, 1, -1).reshape((rows, channels))
    values = take_rows(pad(table, [(0, 1), (0, 0)]), where(inside, pixels, rows))  # The extra row holds zeros.
    if weights is not None:
        values = sum_over(values * weights[..., None], range(1, rank + 1))
    return move_axis(values.reshape((batch, *outputs, channels)), -1, 1)


def _check_shapes(x: Tensor, grid: Tensor) -> None:
    rank = x.ndim - 2
    if rank < 1 or 0 in x.shape[2:]:
        raise Refusal(f"the input must have a batch, channels and spatial axes that are not empty, not {list(x.shape)}")
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        wanted = ", ".join([str(x.shape[0]), *["any"] * rank, str(rank)])
        raise Refusal(f"for an input of shape {list(x.shape)} the grid must be [{wanted}], not {list(grid.shape)}")


def _unnormalize(coordinate: Tensor, size: int, align_corners: bool) -> Tensor:
    shifted = stored(coordinate + 1.0)
    return stored(shifted * ((size - 1) / 2) if align_corners else stored(shifted * (size / 2)) - 0.5)


def _read_axis(
    position: Tensor, size: int, mode: GridMode, padding_mode: GridPadding, align_corners: bool
) -> tuple[Tensor, Tensor | None]:
    """Return the integer taps around a column of positions, and their weights."""
    if mode != "bicubic":  # A cubic pads each of its taps instead.
        position = _bring_inside(position, size, padding_mode, align_corners)
    if mode == "nearest":
        return to_int(rint(position)), None
    left = floor(position)
    t = position - left
    if mode == "bilinear":
        return to_int(left) + np.arange(2), concat([1.0 - t, t], 1)
    taps = _bring_inside(to_int(left) + np.arange(-1, 3), size, padding_mode, align_corners)
    weights = [
        cubic_far(t + 1.0, BICUBIC_A),
        cubic_near(t, BICUBIC_A),
        cubic_near(1.0 - t, BICUBIC_A),
        cubic_far(2.0 - t, BICUBIC_A),
    ]
    return taps, concat(weights, 1)


def _bring_inside(position: Tensor, size: int, padding_mode: GridPadding, align_corners: bool) -> Tensor:
    """Apply the padding to positions or to integer taps. At the centre of an end pixel the slope is 0."""
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection" and size > 1:
        # The mirrors stand at the centres of the end pixels, or else at their outer edges.
        period = 2 * (size - 1) if align_corners else 2 * size
        gap = 0 if align_corners else 1
        position = position - period * floor_divide(2 * position + gap, 2 * period)
        position = where(2 * position + gap > period, period - gap - position, position)
    return where(position <= 0, 0, where(position >= size - 1, size - 1, position))
