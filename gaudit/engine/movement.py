"""Primitives that rearrange, repeat or add up elements. They come in pairs, each the rule of the other."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from gaudit.engine import buffers
from gaudit.engine.elementwise import to_float, where
from gaudit.engine.graph import Primitive, Role, Rule, Tensor
from gaudit.engine.memory import reserve
from gaudit.records.dtypes import Array, Shape
from gaudit.records.errors import Refusal


def same_batch(*arrays: Array) -> list[Array]:
    """Stretch batch axes of size 1, for kernels that do not broadcast."""
    size = max(map(len, arrays))
    return [array if len(array) == size else np.broadcast_to(array, (size, *array.shape[1:])) for array in arrays]


def _reshape(x: Array, shape: Shape) -> Array:
    if x.size < buffers.SMALLEST or x.dtype.kind != "f":
        return x.reshape(len(x), *shape)
    try:
        return x.reshape(len(x), *shape, copy=False)
    except ValueError:
        copy = buffers.empty(x.shape)
        copy[...] = x
        return copy.reshape(len(x), *shape)


def _embed(x: Array, key: tuple[Any, ...], shape: Shape, fill: float = 0) -> Array:
    reserve(shape)
    full = (len(x), *shape)
    result = np.zeros(full, x.dtype) if fill == 0 else np.full(full, fill, x.dtype)
    result[(slice(None), *key)] = x
    return result


def _concat(*parts: Array, axis: int) -> Array:
    reserve([sum(part[0].size for part in parts)])
    return np.concatenate(same_batch(*parts), axis + 1)


def _concat_rule(position: int) -> Rule:
    def rule(g: Tensor, y: Tensor, *parts: Tensor, axis: int) -> Tensor:
        starts = [0, *accumulate(part.shape[axis] for part in parts[: position + 1])]
        return g[(*[slice(None)] * axis, slice(*starts[-2:]))]

    return rule


def _mean_of_marked(x: Array, marked: Array) -> Array:
    x, marked = same_batch(x, marked)
    first = np.take_along_axis(x, marked.argmax(-1, keepdims=True), -1)
    apart = np.where(marked & (x != first), x - first, 0)
    mean: Array = first + apart.sum(-1, keepdims=True) / marked.sum(-1, keepdims=True)
    return mean


Primitive("reshape", Role.MOVES, _reshape, [lambda g, y, x, shape: g.reshape(x.shape)])
Primitive(
    "transpose",
    Role.MOVES,
    lambda x, axes: x.transpose(0, *[axis + 1 for axis in axes]),
    [lambda g, y, x, axes: g.transpose([axes.index(axis) for axis in range(len(axes))])],
)
Primitive(
    "slice", Role.MOVES, lambda x, key: x[(slice(None), *key)], [lambda g, y, x, key: embed(g, key=key, shape=x.shape)]
)
# embed(x, key=, shape=, fill=0) is a tensor full of `fill`, with x at `[key]`.
embed: Primitive = Primitive("embed", Role.MOVES, _embed, [lambda g, y, x, key, **_: g[key]])
_concatenate = Primitive("concat", Role.MOVES, _concat, _concat_rule)
_broadcast = Primitive(
    "broadcast",
    Role.MOVES,
    lambda x, shape: np.broadcast_to(x, (len(x), *shape)),
    [lambda g, y, x, shape: sum_to(g, x.shape)],
)
_sum = Primitive(
    "sum",
    Role.SUMS,
    lambda x, axes: np.add.reduce(x, tuple([axis + 1 for axis in axes]), keepdims=True),
    [lambda g, y, x, axes: broadcast_to(g, x.shape)],
)
# Along the last axis.
cumsum: Primitive = Primitive(
    "cumsum", Role.SUMS, lambda x: np.cumsum(x, -1), [lambda g, y, x: cumsum(g[..., ::-1])[..., ::-1]]
)
# The mean of the marked elements along the last axis, exact when they are equal: a maximum that shares its gradient.
mean_of_marked = Primitive(
    "mean_of_marked",
    Role.MOVES,
    _mean_of_marked,
    [lambda g, y, x, marked: where(marked, g / sum_over(to_float(marked), [-1]), 0.0)],
)


def sum_over(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Sum over the axes, and keep each with size 1."""
    return _sum(x, axes=tuple(axis % x.ndim for axis in axes)) if axes else x


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo the broadcasting of a tensor of the same rank."""
    return x if x.shape == shape else sum_over(x, [axis for axis, size in enumerate(shape) if size != x.shape[axis]])


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    target = tuple(shape)
    if x.shape == target:
        return x
    padded = (1,) * (len(target) - x.ndim) + x.shape
    if x.ndim > len(target) or any(new < 0 or old not in (1, new) for old, new in zip(padded, target, strict=True)):
        raise Refusal(f"cannot broadcast shape {list(x.shape)} to {list(target)}")
    reserve(target)
    return _broadcast(x.reshape(padded), shape=target)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    rank = parts[0].ndim
    if not -rank <= axis < rank:
        raise Refusal(f"axis {axis} is out of range for shape {list(parts[0].shape)}")
    axis %= rank
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise Refusal(f"cannot join shapes {', '.join(str(list(part.shape)) for part in parts)} along axis {axis}")
    return _concatenate(*parts, axis=axis)


def pad(x: Tensor, widths: Sequence[tuple[int, int]], fill: float = 0) -> Tensor:
    """Put (before, after) elements of `fill` around each of the last axes. A negative width crops."""
    sizes = x.shape[x.ndim - len(widths) :]
    if any(min(width) < 0 for width in widths):
        if any(size + min(before, 0) + min(after, 0) < 0 for size, (before, after) in zip(sizes, widths, strict=True)):
            raise Refusal(f"cannot crop {list(widths)} from shape {list(x.shape)}")
        kept = (
            slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in zip(sizes, widths, strict=True)
        )
        return pad(x[(..., *kept)], [(max(before, 0), max(after, 0)) for before, after in widths], fill)
    if not any(map(any, widths)):
        return x
    key = (..., *(slice(before, before + size) for size, (before, _) in zip(sizes, widths, strict=True)))
    grown = (size + before + after for size, (before, after) in zip(sizes, widths, strict=True))
    return embed(x, key=key, shape=(*x.shape[: x.ndim - len(widths)], *grown), fill=fill)
