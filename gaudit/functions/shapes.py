"""Functions that rearrange, join, split or repeat elements."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from gaudit.engine import Tensor, as_tensor, movement
from gaudit.engine.elementwise import where
from gaudit.engine.memory import reserve, reserve_parts
from gaudit.engine.rows import take_rows
from gaudit.functions.axes import (
    Axes,
    Integers,
    as_tuple,
    at_least_1d,
    checked_axes,
    checked_axis,
    merge_at_end,
    move_axis,
    ravel,
    reduced_axes,
    reduced_shape,
    slice_along,
    take_along,
)
from gaudit.functions.piecewise import as_kind_of
from gaudit.functions.registry import Spelling, function, sample
from gaudit.functions.spellings import spread_from
from gaudit.records.errors import Refusal

_MOST_EMPTY_PARTS = 1024  # Any number of parts divides an empty axis.
_ARRAYS = {"arrays": "tensors"}
_TRIANGLE_ALIASES = {"m": "x", "diagonal": "k"}


@function(
    sample("split(x, 2)", x=(4, 3)),
    sample("split(x, [1, 3, 9], axis=-1)", x=(2, 4)),
    sample("a, b = split(x, 2, 1)\na * b", x=(2, 4)),
    aliases={"ary": "x"},
)
def split(x: Tensor, indices_or_sections: Integers, axis: int = 0) -> tuple[Tensor, ...]:
    """Cut into so many equal parts, or at the listed indices. PyTorch's `split` takes the parts' sizes instead."""
    axis = checked_axis(axis, x.ndim)
    size = x.shape[axis]
    if isinstance(parts := indices_or_sections, int):
        if not 0 < parts <= max(size, _MOST_EMPTY_PARTS) or size % parts:
            raise Refusal(f"an axis of size {size} cannot be cut into {parts} equal parts")
        reserve_parts(parts)
        parts = [size // parts * part for part in range(1, parts)]
    reserve_parts(len(parts) + 1)
    return tuple(slice_along(x, axis, start, stop) for start, stop in pairwise([0, *parts, size]))


@function(
    sample("reshape(x, (3, -1))", x=(2, 3, 2)),
    sample("x.reshape(3, 2)", x=(2, 3)),
    sample("reshape(x, (3, 2), order='F')", x=(2, 3)),
    sample("reshape(x, ())", x=(1, 1)),
    aliases={"newshape": "shape"},
    synonyms=["view"],
    respell=spread_from(1),
)
def reshape(x: Tensor, shape: Integers, order: Literal["C", "F"] = "C") -> Tensor:
    """The same elements in another shape, in which one size may be -1."""
    if order == "C":
        return x.reshape(as_tuple(shape))
    return transpose(transpose(x).reshape(as_tuple(shape)[::-1]))


@function(
    sample("flatten(x)", x=(2, 3, 2)),
    sample("flatten(x, 1)", x=(2, 3, 2)),
    sample("flatten(x, start_dim=0, end_dim=-2)", x=(2, 3, 2)),
    sample("flatten(x)", x=()),
    synonyms=["ravel"],
)
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim`, both included."""
    first, last = (checked_axis(axis, max(x.ndim, 1)) for axis in (start_dim, end_dim))
    if first > last:
        raise Refusal(f"start_dim ({start_dim}) comes after end_dim ({end_dim})")
    return x.reshape((*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]))


def _swap_as_order(args: list[Any], keywords: dict[str, Any]) -> Spelling:
    """Read two integers as the axes to swap, and more of them as the new order."""
    named = [name for name in ("dim0", "axis1", "dim1", "axis2") if name in keywords]
    pair = [*args[1:], *(keywords[name] for name in named)]
    if not args or len(pair) != 2 or not all(isinstance(axis, int) for axis in pair):
        return spread_from(1)(args, keywords)
    rank = args[0].ndim if isinstance(args[0], Tensor) else np.ndim(args[0])
    first, second = (checked_axis(axis, max(rank, 1)) for axis in pair)
    order = tuple({first: second, second: first}.get(axis, axis) for axis in range(rank))
    return [args[0], order], {name: value for name, value in keywords.items() if name not in named}


@function(
    sample("x.T", x=(2, 3, 4)),
    sample("transpose(x, (1, -1, 0))", x=(2, 3, 4)),
    sample("swapaxes(x, 0, -1) + x.transpose(2, 1, 0)", x=(2, 3, 4)),
    synonyms=["swapaxes"],
    respell=_swap_as_order,
)
def transpose(x: Tensor, axes: Integers | None = None) -> Tensor:
    """Put the axes in the listed order, by default reversed. `transpose(x, i, j)` swaps two, as in PyTorch."""
    return x.transpose(range(x.ndim)[::-1] if axes is None else as_tuple(axes))


@function(
    sample("permute(x, (1, -1, 0))", x=(2, 3, 4)),
    sample("x.permute(1, 0)", x=(2, 3)),
    aliases={"dims": "axes"},
    synonyms=["permute_dims"],
    respell=spread_from(1),
)
def permute(x: Tensor, axes: Integers) -> Tensor:
    """Put the axes in the listed order."""
    return x.transpose(as_tuple(axes))


@function(
    sample("squeeze(x)", x=(1, 3, 1)), sample("squeeze(x, -1)", x=(1, 3, 1)), sample("squeeze(x, (0, 2))", x=(1, 1, 1))
)
def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """Drop axes of size 1, by default all. Naming a longer one is refused, where PyTorch would leave it."""
    axes = [axis for axis, size in enumerate(x.shape) if size == 1] if axis is None else reduced_axes(x, axis)
    if any(x.shape[axis] != 1 for axis in axes):
        raise Refusal(f"axis {axis} of shape {list(x.shape)} cannot be dropped, as its size is not 1")
    return x.reshape(reduced_shape(x.shape, axes, keepdims=False))


@function(sample("unsqueeze(x, -1)", x=(2, 3)), sample("expand_dims(x, (0, 2))", x=(2, 3)), synonyms=["expand_dims"])
def unsqueeze(x: Tensor, axis: Integers) -> Tensor:
    """Insert axes of size 1 at these places in the result."""
    rank = x.ndim + len(as_tuple(axis))
    inserted, sizes = checked_axes(axis, rank), iter(x.shape)
    return x.reshape([1 if place in inserted else next(sizes) for place in range(rank)])


@function(
    sample("broadcast_to(x, (2, 3, 4))", x=(3, 1)),
    sample("broadcast_to(x, 3)", x=()),
    aliases={"array": "x", "size": "shape"},
    synonyms=["expand"],
    respell=spread_from(1),
)
def broadcast_to(x: Tensor, shape: Integers) -> Tensor:
    """Repeat along new leading axes and axes of size 1. A size of -1 keeps the axis as it is."""
    sizes = list(as_tuple(shape))
    for axis in range(-min(x.ndim, len(sizes)), 0):
        if sizes[axis] == -1:
            sizes[axis] = x.shape[axis]
    return movement.broadcast_to(x, sizes)


@function(
    sample("concat([a, b, a])", a=(2, 3), b=(1, 3)),
    sample("concat((a, b), axis=-1)", a=(2, 3), b=(2, 0)),
    sample("concat([a, b], None)", a=(2, 3), b=(2,)),
    sample("concat([x, [1.5, 2]])", x=(2,)),
    aliases=_ARRAYS,
    synonyms=["concatenate", "cat"],
    unsupported=["out"],
)
def concat(tensors: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    """Join along an axis, or with None end to end, flattened."""
    if not tensors:
        raise Refusal("there must be at least one tensor to join")
    return movement.concat([ravel(x) for x in tensors], 0) if axis is None else movement.concat(tensors, axis)


@function(
    sample("stack([a, b, a])", a=(2, 3), b=(2, 3)),
    sample("stack((a, b), -1)", a=(), b=()),
    aliases=_ARRAYS,
    unsupported=["out"],
)
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of the same shape along a new axis."""
    if len({x.shape for x in tensors}) > 1:
        raise Refusal(f"the tensors must have the same shape, not {', '.join(str(list(x.shape)) for x in tensors)}")
    return concat([unsqueeze(x, axis) for x in tensors], axis)


@function(
    *(sample(f"flip(x{axes})", x=(2, 3, 2)) for axes in ("", ", 1", ", (0, -1)")),
    aliases={"m": "x", "dims": "axis"},
    respell=spread_from(1),
)
def flip(x: Tensor, axis: Axes = None) -> Tensor:
    """Reverse the order along the axes, by default all."""
    axes = checked_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


@function(
    *(sample(f"roll(x, {how})", x=(3, 4)) for how in ("5", "-1, 1", "(1, 2), (0, 1)", "1, (0, 1)", "(1, 2), (1, 1)")),
    aliases={"shifts": "shift", "dims": "axis"},
)
def roll(x: Tensor, shift: Integers, axis: Axes = None) -> Tensor:
    """Shift along the axes, or in the flattened tensor. What leaves one end enters at the other."""
    if axis is None:
        return roll(ravel(x), shift, 0).reshape(x.shape)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise Refusal(f"there are {len(shifts)} shifts for {len(axes)} axes")
    for places, each in zip(*np.broadcast_arrays(shifts, axes), strict=True):
        each = checked_axis(int(each), x.ndim)
        if cut := -int(places) % max(x.shape[each], 1):
            x = movement.concat([slice_along(x, each, cut, None), slice_along(x, each, None, cut)], each)
    return x


@function(
    *(sample(f"tile(x, {reps})", x=(2, 3)) for reps in (2, (2, 1, 2), (0, 2))),
    aliases={"A": "x", "dims": "reps"},
    respell=spread_from(1),
)
def tile(x: Tensor, reps: Integers) -> Tensor:
    """Repeat the whole tensor so many times along each of the last axes."""
    counts = as_tuple(reps)
    if min(counts, default=0) < 0:
        raise Refusal(f"the repetitions {list(counts)} cannot be negative")
    rank = max(x.ndim, len(counts))
    counts = (1,) * (rank - len(counts)) + counts
    sizes = (1,) * (rank - x.ndim) + x.shape
    pairs = list(zip(counts, sizes, strict=True))
    # Put a new axis before each one, broadcast along the new axes, and merge each pair.
    spaced = x.reshape([each for size in sizes for each in (1, size)])
    tiled = movement.broadcast_to(spaced, [each for pair in pairs for each in pair])
    return tiled.reshape([count * size for count, size in pairs])


@function(
    *(sample(f"repeat(x, {how})", x=(2, 3)) for how in ("2", "3, axis=0", "[2, 0, 1], -1")),
    synonyms=["repeat_interleave"],
)
def repeat(x: Tensor, repeats: Integers, axis: int | None = None) -> Tensor:
    """Repeat each element, as NumPy's `repeat` and PyTorch's `repeat_interleave` do. PyTorch's `repeat` is `tile`."""
    if axis is None or x.ndim == 0:
        x = ravel(x)
    axis = checked_axis(axis or 0, x.ndim)
    counts, size = as_tuple(repeats), x.shape[axis]
    if len(counts) not in (1, size) or min(counts, default=0) < 0:
        raise Refusal(f"an axis of size {size} takes one count, or {size}, and none of them negative")
    reserve([sum(counts) * (size if len(counts) == 1 else 1)])
    sources = np.repeat(np.arange(size), np.array(counts, int))
    return take_along(x, axis, as_tensor(sources))


def _on_or_below(x: Tensor, k: int) -> Tensor:
    if x.ndim == 0:
        raise Refusal("a 0-d tensor has no triangle")
    rows, columns = (x.shape * 2)[-2:]  # NumPy reads a vector as each row of a square matrix.
    reserve((rows, columns))
    return as_tensor(np.tri(rows, columns, k, dtype=bool))


@function(sample("tril(x)", x=(3, 4)), sample("tril(x, -1)", x=(2, 3, 3)), aliases=_TRIANGLE_ALIASES)
def tril(x: Tensor, k: int = 0) -> Tensor:
    """Zero the elements above the diagonal that is `k` places above the main one."""
    return where(_on_or_below(x, k), x, as_kind_of(as_tensor(0), x))


@function(sample("triu(x)", x=(3, 4)), sample("triu(x, k=1)", x=(2, 3, 3)), aliases=_TRIANGLE_ALIASES)
def triu(x: Tensor, k: int = 0) -> Tensor:
    """Zero the elements below the diagonal that is `k` places above the main one."""
    return where(_on_or_below(x, k - 1), as_kind_of(as_tensor(0), x), x)


@function(
    *(sample(f"diagonal(x{how})", x=(3, 4, 2)) for how in ("", ", 1", ", -1, 2, 0", ", offset=5")),
    aliases={"dim1": "axis1", "dim2": "axis2"},
)
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal of two axes, `offset` places above the main one, as the last axis."""
    axes = checked_axes((axis1, axis2), x.ndim)
    rows, columns = (x.shape[axis] for axis in axes)
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(rows - row, columns - column), 0)
    start, step = row * columns + column, columns + 1  # In the flattened matrix.
    return merge_at_end(x, axes)[..., start : start + length * step : step]


@function(
    sample("x.unfold(1, 3, 2)", x=(2, 6, 2)),
    sample("unfold(x, dimension=-1, size=2, step=3)", x=(2, 6)),
    sample("unfold(x, 0, 1, 1)", x=()),
    aliases={"dimension": "axis"},
)
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    """PyTorch's method: windows of `size` along the axis, `step` apart. A new last axis runs through each."""
    rows = at_least_1d(x)
    axis = checked_axis(axis, rows.ndim)
    if not 0 <= size <= rows.shape[axis]:
        raise Refusal(f"a window of size {size} does not fit an axis of size {rows.shape[axis]}")
    if step < 1:
        raise Refusal(f"'step' must be at least 1, not {step}")
    starts = np.arange(0, rows.shape[axis] - size + 1, step)
    reserve((len(starts), size))
    windows = take_rows(move_axis(rows, axis, 0), as_tensor(starts[:, None] + np.arange(size)))
    return move_axis(move_axis(windows, 1, -1), 0, axis) if x.ndim else windows[0]


@function(sample("pixel_shuffle(x, 2)", x=(2, 8, 2, 3)), sample("pixel_shuffle(x, upscale_factor=3)", x=(9, 1, 2)))
def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    """Turn `(..., channels * r * r, height, width)` into `(..., channels, height * r, width * r)`."""
    factor = upscale_factor
    if factor < 1:
        raise Refusal(f"'upscale_factor' must be at least 1, not {factor}")
    if x.ndim < 3 or x.shape[-3] % factor**2:
        raise Refusal(f"the third axis from the end must be a multiple of {factor**2}, in shape {list(x.shape)}")
    *outer, channels, height, width = x.shape
    planes = x.reshape((math.prod(x.shape[:-2]) // factor**2, factor, factor, height, width))
    return planes.transpose((0, 3, 1, 4, 2)).reshape((*outer, channels // factor**2, height * factor, width * factor))
