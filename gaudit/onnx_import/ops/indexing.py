"""Gathering and scattering, and the selections whose size depends on the data."""

import math

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import argsort, equal, floor_divide, to_bool, to_int
from gaudit.engine.elementwise import where
from gaudit.engine.graph import Primitive, Role
from gaudit.engine.memory import reserve
from gaudit.engine.movement import broadcast_to, cumsum, pad
from gaudit.engine.rows import add_rows, as_index, in_range, take_rows
from gaudit.functions import indexing
from gaudit.functions.axes import checked_axis, move_axis, ravel, take_along
from gaudit.functions.reductions import max_, min_, prod
from gaudit.functions.shapes import stack
from gaudit.functions.subscripts import overwrite
from gaudit.onnx_import.axes import aligned, as_matrix
from gaudit.onnx_import.ops.reductions import neutral_for
from gaudit.onnx_import.registry import one_of, operator, option
from gaudit.onnx_import.values import Typed
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal


def _numbered(x: Tensor) -> Tensor:
    """The flat position of each element. Gathering from these tells a scatter where to write."""
    return as_tensor(np.arange(x.size).reshape(x.shape))


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    taken = take_along(x, axis, ravel(as_index(indices, x.shape[axis])))
    return taken.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather(x, axis, as_index(indices, x.shape[checked_axis(axis, x.ndim)]))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch, indexed = x.shape[:batch_dims], batch_dims + indices.shape[-1]
    if indexed > x.ndim or not 0 <= batch_dims < indices.ndim or indices.shape[:batch_dims] != batch:
        raise Refusal(f"indices of shape {list(indices.shape)} do not fit shape {list(x.shape)}")
    rows = as_tensor(np.arange(math.prod(batch)).reshape(batch + (1,) * (indices.ndim - 1 - batch_dims)))
    for position, size in enumerate(x.shape[batch_dims:indexed]):
        rows = rows * size + as_index(indices[..., position], size)
    table = x.reshape((math.prod(x.shape[:indexed]), *x.shape[indexed:]))
    return take_rows(table, broadcast_to(rows, indices.shape[:-1]))


def _scattered(x: Typed, positions: Tensor, updates: Tensor, reduction: str) -> Tensor:
    data = x.tensor
    if positions.shape != updates.shape:
        raise Refusal(f"the updates must have shape {list(positions.shape)}, not {list(updates.shape)}")
    if one_of("reduction", reduction, ("none", "add", "mean", "mul", "max", "min")) == "none":
        return overwrite(data, positions, updates)
    positions, updates = ravel(positions), ravel(updates if not updates.is_bool else to_int(updates))
    counts = add_rows(as_tensor(np.ones(positions.shape, np.int64)), positions, data.size)
    if reduction in ("add", "mean"):
        total = ravel(data) + add_rows(updates, positions, data.size)
        mean = total / (counts + 1) if data.is_float else floor_divide(total, counts + 1)
        return (total if reduction == "add" else mean).reshape(data.shape)

    # Give each element a row: its own value, then its updates, then values that change nothing.
    most = int(counts.value.max(initial=0))
    turns = argsort(argsort(positions)) - take_rows(cumsum(counts) - counts, positions)
    neutral = 1 if reduction == "mul" else neutral_for(x.dtype, largest=reduction == "max")
    rows = pad(ravel(data)[:, None], [(0, most)], neutral)
    rows = overwrite(rows, positions * (most + 1) + 1 + where(turns < most, turns, most - 1), updates)
    return option("reduction", reduction, {"mul": prod, "max": max_, "min": min_})(rows, -1).reshape(data.shape)


@operator("Scatter", "ScatterElements")
def scatter_elements(x: Typed, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scattered(x, gather_elements(_numbered(x.tensor), indices, axis=axis), updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Typed, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(x, gather_nd(_numbered(x.tensor), indices), updates, reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Typed, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    rank = update.ndim
    capacity, length = cache.tensor.shape[checked_axis(axis, rank)], update.shape[axis]
    first = as_tensor(0) if starts is None else aligned(starts, 0, rank)
    if one_of("mode", mode, ("linear", "circular")) == "linear":
        first = as_index(first, capacity - length + 1, negative=False)
    places = first + aligned(as_tensor(np.arange(length)), axis, rank)
    places = places - floor_divide(places, capacity) * capacity
    return scatter_elements(cache, broadcast_to(places, update.shape), update, axis=axis)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    steps = x.shape[checked_axis(time_axis, x.ndim)]
    times = aligned(as_tensor(np.arange(steps)), time_axis, x.ndim)
    ends = aligned(as_index(lengths, steps + 1, negative=False), batch_axis, x.ndim)
    return gather_elements(x, broadcast_to(where(times < ends, ends - 1 - times, times), x.shape), axis=time_axis)


@operator("OneHot")
def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    ids = (to_int(indices) if indices.is_float else indices)[..., None]
    reserve((ids.size, depth))
    # An index that is out of range is allowed here, and marks nothing.
    hot = equal(in_range(ids, size=depth), np.arange(depth)) & (ids >= -depth) & (ids < depth)
    return move_axis(where(hot, values[1], values[0]), -1, checked_axis(axis, ids.ndim))


def _true_positions(mask: Tensor) -> Tensor:
    """Where a vector is true. The count is a shape, and stays as it was recorded."""
    return argsort(~mask)[: int(mask.value.sum())]


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return gather(ravel(x) if axis is None else x, _true_positions(ravel(condition)), axis=axis or 0)


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    flat = _true_positions(ravel(x if x.is_bool else to_bool(x)))
    coordinates: list[Tensor] = []
    for size in reversed(x.shape or (1,)):
        outer = floor_divide(flat, size)
        coordinates.insert(0, flat - outer * size)
        flat = outer
    return stack(coordinates)


def _groups_of_rows(rows: Array) -> Array:
    """Number the distinct rows in ascending order. All NaNs count as one value, the largest."""
    ranks = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
    return np.array([np.unique(matrix, axis=0, return_inverse=True)[1].reshape(-1) for matrix in ranks])


_group = Primitive("group_equal_rows", Role.CHOOSES, _groups_of_rows)


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, axis = (ravel(x), 0) if axis is None else (x, checked_axis(axis, x.ndim))
    groups = _group(as_matrix(move_axis(x, axis, 0), 1))
    counts = add_rows(as_tensor(np.ones(groups.shape, np.int64)), groups, groups.size)
    counts = counts[: int(groups.value.max(initial=-1)) + 1]
    firsts = take_rows(argsort(groups), in_range(cumsum(counts) - counts, size=groups.size))
    if not sorted:
        order = argsort(firsts)
        firsts, counts = take_rows(firsts, order), take_rows(counts, order)
        groups = take_rows(argsort(order), in_range(groups, size=order.size))
    return take_along(x, axis, firsts), firsts, groups, counts
