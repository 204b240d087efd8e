"""Reading by indices."""

import math

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import equal, stop_gradient, to_int
from gaudit.engine.elementwise import where
from gaudit.engine.memory import reserve
from gaudit.engine.movement import broadcast_to
from gaudit.engine.rows import add_rows, as_index, in_range, take_rows
from gaudit.functions import indexing
from gaudit.functions.axes import checked_axis, move_axis, ravel, take_along
from gaudit.onnx_import.axes import aligned
from gaudit.onnx_import.registry import operator
from gaudit.records.errors import Refusal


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
    # Merge the batch axes and the indexed ones into the rows of a table, and find the row that each index names.
    rows = as_tensor(np.arange(math.prod(batch)).reshape(batch + (1,) * (indices.ndim - 1 - batch_dims)))
    for position, size in enumerate(x.shape[batch_dims:indexed]):
        rows = rows * size + as_index(indices[..., position], size)
    table = x.reshape((math.prod(x.shape[:indexed]), *x.shape[indexed:]))
    return take_rows(table, broadcast_to(rows, indices.shape[:-1]))


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    steps = x.shape[checked_axis(time_axis, x.ndim)]
    times = aligned(as_tensor(np.arange(steps)), time_axis, x.ndim)
    ends = aligned(as_index(lengths, steps + 1, negative=False), batch_axis, x.ndim)
    return gather_elements(x, broadcast_to(where(times < ends, ends - 1 - times, times), x.shape), axis=time_axis)


@operator("OneHot")
def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    # Indices may be stored as floats, but the standard calls them not differentiable.
    ids = (to_int(stop_gradient(indices)) if indices.is_float else indices)[..., None]
    reserve((ids.size, depth))
    # An index that is out of range is allowed here, and marks nothing.
    hot = equal(in_range(ids, size=depth), np.arange(depth)) & (ids >= -depth) & (ids < depth)
    return move_axis(where(hot, values[1], values[0]), -1, checked_axis(axis, ids.ndim))


def occurrences(ids: Tensor, size: int) -> Tensor:
    """Count how often each of the numbers below `size` is among the ids."""
    return add_rows(as_tensor(np.ones(ids.shape, np.int64)), ids, size)
