"""Writing by indices. Each operator finds its positions by the matching gather from a numbered tensor."""

from typing import Literal, TypeAlias

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import argsort, floor_divide
from gaudit.engine.elementwise import where
from gaudit.engine.movement import broadcast_to, cumsum, pad
from gaudit.engine.rows import add_rows, as_index, take_rows
from gaudit.functions.axes import checked_axis, ravel
from gaudit.functions.piecewise import as_number
from gaudit.functions.reductions import max_, min_, prod
from gaudit.functions.subscripts import overwrite
from gaudit.onnx_import.axes import aligned
from gaudit.onnx_import.numbers import neutral_for
from gaudit.onnx_import.ops.indexing import gather_elements, gather_nd, occurrences
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.values import Typed
from gaudit.records.errors import Refusal

Reduction: TypeAlias = Literal["none", "add", "mean", "mul", "max", "min"]


def _numbered(x: Typed) -> Tensor:
    """The flat position of each element."""
    return as_tensor(np.arange(x.tensor.size).reshape(x.tensor.shape))


def _scattered(x: Typed, positions: Tensor, updates: Tensor, reduction: Reduction) -> Tensor:
    if positions.shape != updates.shape:
        raise Refusal(f"the updates must have shape {list(positions.shape)}, not {list(updates.shape)}")
    if reduction == "none":
        return overwrite(x.tensor, positions, updates)
    combined = _combined(ravel(x.tensor), ravel(positions), ravel(as_number(updates)), reduction, x.dtype)
    return combined.reshape(x.tensor.shape)


def _combined(data: Tensor, positions: Tensor, updates: Tensor, reduction: Reduction, dtype: str) -> Tensor:
    """Reduce each element of a vector together with the updates that go to it."""
    if reduction == "mul":
        return prod(_side_by_side(data, positions, updates, 1), -1)
    if reduction in ("max", "min"):
        rows = _side_by_side(data, positions, updates, neutral_for(dtype, largest=reduction == "max"))
        return max_(rows, -1) if reduction == "max" else min_(rows, -1)
    total = data + add_rows(updates, positions, data.size)
    if reduction == "add":
        return total
    terms = occurrences(positions, data.size) + 1
    return total / terms if data.is_float else floor_divide(total, terms)


def _side_by_side(data: Tensor, positions: Tensor, updates: Tensor, neutral: float) -> Tensor:
    """Give each element a row: its own value, then its updates, then `neutral` up to the length of the longest."""
    counts = occurrences(positions, data.size)
    most = int(counts.settle().max(initial=0))
    # How many earlier updates go to the same place. In a replay with other indices, that may pass the row's end.
    turns = argsort(argsort(positions)) - take_rows(cumsum(counts) - counts, positions)
    columns = 1 + where(turns < most, turns, most - 1)
    return overwrite(pad(data[:, None], [(0, most)], neutral), positions * (most + 1) + columns, updates)


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Typed, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return _scattered(x, gather_elements(_numbered(x), indices, axis=axis), updates, reduction)


@operator("ScatterND")
def scatter_nd(x: Typed, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    return _scattered(x, gather_nd(_numbered(x), indices), updates, reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Typed,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    rank = update.ndim
    capacity, length = cache.tensor.shape[checked_axis(axis, rank)], update.shape[axis]
    first = as_tensor(0) if starts is None else aligned(starts, 0, rank)
    if mode == "linear":
        first = as_index(first, capacity - length + 1, negative=False)
    places = first + aligned(as_tensor(np.arange(length)), axis, rank)
    places = places - floor_divide(places, capacity) * capacity
    return scatter_elements(cache, broadcast_to(places, update.shape), update, axis=axis)
