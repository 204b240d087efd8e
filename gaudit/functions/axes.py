"""Checking the axes that users name, and moving them to where the primitives work."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from gaudit.engine import Tensor
from gaudit.engine.rows import take_rows
from gaudit.records.dtypes import Shape
from gaudit.records.errors import Refusal

Integers: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None  # None means all of them.


def as_tuple(values: Integers) -> tuple[int, ...]:
    return (values,) if isinstance(values, int) else tuple(values)


def checked_axis(axis: int, rank: int) -> int:
    """Return the axis counted from 0."""
    if not -rank <= axis < rank:
        raise Refusal(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def checked_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(rank))
    checked = tuple(checked_axis(axis, rank) for axis in as_tuple(axes))
    if len(set(checked)) < len(checked):
        raise Refusal(f"the axes {list(as_tuple(axes))} name one axis twice")
    return checked


def reduced_axes(x: Tensor, axes: Axes) -> tuple[int, ...]:
    """The axes to reduce. As in PyTorch, 0 and -1 name the one element of a 0-d tensor, also in a list."""
    return () if x.ndim == 0 and axes is not None and as_tuple(axes) in ((0,), (-1,)) else checked_axes(axes, x.ndim)


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes)


def count_over(x: Tensor, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def ravel(x: Tensor) -> Tensor:
    return x.reshape((x.size,))


def at_least_1d(x: Tensor) -> Tensor:
    """Scans and indices take a 0-d tensor as a vector of one element."""
    return x if x.ndim else ravel(x)


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.ndim))
    moved = order.pop(source)
    order.insert(target % x.ndim, moved)
    return x.transpose(order)


def move_to_end(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.transpose([*(axis for axis in range(x.ndim) if axis not in axes), *axes])


def merge_at_end(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Make the axes into one, the last."""
    return move_to_end(x, axes).reshape((*reduced_shape(x.shape, axes, keepdims=False), count_over(x, axes)))


def along(x: Tensor, axis: int | None, on_last_axis: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of the last axis to `axis`, or with None to the flattened tensor."""
    if axis is None:
        return on_last_axis(ravel(x))
    if x.ndim == 0:
        checked_axis(axis, 1)
        result = on_last_axis(ravel(x))
        return result.reshape(()) if result.size else result
    axis = checked_axis(axis, x.ndim)
    return move_axis(on_last_axis(move_axis(x, axis, -1)), -1, axis)


def slice_along(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def take_along(x: Tensor, axis: int, ids: Tensor) -> Tensor:
    """Select along an axis by a vector of indices that are known to be in range."""
    return move_axis(take_rows(move_axis(x, axis, 0), ids), 0, axis)


def doublings(length: int) -> list[int]:
    """1, 2, 4 and so on: the shifts by which a scan of this length is done in few rounds."""
    return [1 << power for power in range(max(length - 1, 0).bit_length())]
