"""Selections whose size depends on the data. That size is a shape, so it stays as it was recorded."""

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.choices import argsort, floor_divide
from gaudit.engine.graph import Primitive, Role
from gaudit.engine.movement import cumsum
from gaudit.engine.rows import in_range, take_rows
from gaudit.functions.axes import checked_axis, move_axis, ravel, take_along
from gaudit.functions.shapes import stack
from gaudit.onnx_import.axes import as_matrix
from gaudit.onnx_import.numbers import as_kind
from gaudit.onnx_import.ops.indexing import gather, occurrences
from gaudit.onnx_import.registry import operator
from gaudit.records.dtypes import Array


def _true_positions(mask: Tensor) -> Tensor:
    return argsort(~mask)[: int(mask.settle().sum())]


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return gather(ravel(x) if axis is None else x, _true_positions(ravel(condition)), axis=axis or 0)


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    flat = _true_positions(ravel(as_kind(x, "bool")))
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
    """Return the distinct slices, where each first occurs, which of them each slice is, and their counts."""
    x, axis = (ravel(x), 0) if axis is None else (x, checked_axis(axis, x.ndim))
    groups = _group(as_matrix(move_axis(x, axis, 0), 1))
    distinct = int(groups.settle().max(initial=-1)) + 1
    counts = occurrences(groups, groups.size)[:distinct]
    firsts = take_rows(argsort(groups), in_range(cumsum(counts) - counts, size=groups.size))
    if not sorted:
        order = argsort(firsts)
        firsts, counts = take_rows(firsts, order), take_rows(counts, order)
        groups = take_rows(argsort(order), in_range(groups, size=order.size))
    return take_along(x, axis, firsts), firsts, groups, counts
