"""Gathering and scattering by index tensors. As in PyTorch, a negative index is out of range here."""

import math
from typing import Literal

import numpy as np

from gaudit.engine import Tensor, as_tensor, choices
from gaudit.engine.elementwise import where
from gaudit.engine.movement import broadcast_to, concat, pad
from gaudit.engine.rows import add_rows, as_condition, as_index, last_writer, take_rows
from gaudit.functions.axes import at_least_1d, checked_axis, doublings, move_axis, ravel, take_along
from gaudit.functions.norms import vector_norm
from gaudit.functions.piecewise import as_kind_of, as_number
from gaudit.functions.registry import function, sample
from gaudit.functions.subscripts import overwrite, positions_of
from gaudit.records.errors import Refusal

RENORM_EPS = 1e-7  # PyTorch adds this to a row's length before it shrinks the row to `max_norm`.

_IDS = {"value": [2, 0, 2, 1], "dtype": "int64"}
_REPEATED = {"value": [[2, 0, 2], [1, 1, 1]], "dtype": "int64"}
_DISTINCT = {"value": [[2, 0], [1, 2]], "dtype": "int64"}
_TIES_AND_ZEROS = {"value": [2, 0, 0, 0]}
_ONE = {"value": 0, "dtype": "int64"}


def _flat_positions(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Where in the flattened `x` each element of `index` points: its own place, except along `axis`."""
    shape = at_least_1d(x).shape
    axis = checked_axis(axis, len(shape))
    ids = at_least_1d(as_index(index, shape[axis], negative=False))
    if ids.ndim != len(shape):
        raise Refusal(f"the index must have the rank of x, but the shapes are {list(index.shape)} and {list(x.shape)}")
    if any(ids.shape[other] > size for other, size in enumerate(shape) if other != axis):
        raise Refusal(f"an index of shape {list(index.shape)} is out of range for shape {list(x.shape)}")
    strides = [math.prod(shape[other + 1 :]) for other in range(len(shape))]
    places = np.indices(ids.shape, sparse=True)
    offsets = sum(places[other] * stride for other, stride in enumerate(strides) if other != axis)
    return (ids * strides[axis] + offsets).reshape(index.shape)


def _source_for(index: Tensor, src: Tensor) -> Tensor:
    """The part of `src` that the index covers. A single number stands for all of it."""
    if src.ndim == 0:
        return broadcast_to(src, index.shape)
    shape = at_least_1d(index).shape
    if src.ndim != len(shape) or any(needed > size for needed, size in zip(shape, src.shape, strict=True)):
        raise Refusal(f"an index of shape {list(index.shape)} is out of range for src of shape {list(src.shape)}")
    return src[tuple(map(slice, shape))].reshape(index.shape)


def _row_ids(table: Tensor, ids: Tensor) -> Tensor:
    if table.ndim == 0:
        raise Refusal("a 0-d tensor has no rows")
    return as_index(ids, table.shape[0], negative=False)


def _vector_of_ids(index: Tensor, size: int) -> Tensor:
    if index.ndim > 1:
        raise Refusal(f"the index must be a vector, not of shape {list(index.shape)}")
    return ravel(as_index(index, size, negative=False))


def _slices_for(x: Tensor, axis: int, index: Tensor, src: Tensor) -> tuple[int, int, Tensor]:
    """Check that `src` has a slice of `x` for each index. Return the axis, its size and the indices."""
    shape = at_least_1d(x).shape
    axis = checked_axis(axis, len(shape))
    ids = _vector_of_ids(index, shape[axis])
    needed = (*shape[:axis], ids.size, *shape[axis + 1 :])
    if at_least_1d(src).shape != needed:
        raise Refusal(f"src must have shape {list(needed)}, not {list(src.shape)}")
    return axis, shape[axis], ids


@function(
    sample("masked_fill(x, x > 0, -2.5)", x=(2, 3)),
    sample("masked_fill(x, mask, v)", x=(2, 3), mask={"value": [1, 0, 1], "dtype": "bool"}, v=()),
)
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    """`value` where the mask holds, else `x`."""
    return where(as_condition(mask), as_kind_of(value, x), x)


@function(
    sample("gather(x, 1, index)", x=(3, 4), index=_REPEATED),
    sample("gather(x, dim=-2, index=index)", x=(3, 4), index=_REPEATED),
    sample("gather(x, 0, index)", x=(), index=_ONE),
)
def gather(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """For axis 1, `result[i, j] = x[i, index[i, j]]`, and likewise for the others."""
    return take_rows(ravel(x), _flat_positions(x, axis, index))


@function(
    sample("scatter(x, 1, index, src)", x=(3, 4), index=_DISTINCT, src=(2, 2)),
    sample("scatter(x, 0, index, value=1.5)", x=(3, 4), index=_REPEATED),
    aliases={"value": "src"},
)
def scatter(x: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    """For axis 1, `x` with `x[i, index[i, j]] = src[i, j]`. Of writes to one place, only the last has a gradient."""
    return overwrite(x, _flat_positions(x, axis, index), _source_for(index, src))


@function(
    sample("scatter_add(x, 1, index, src)", x=(3, 4), index=_REPEATED, src=(2, 3)),
    sample("scatter_add(x, -2, index, src)", x=(3, 4), index=_REPEATED, src=(2, 3)),
)
def scatter_add(x: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    """For axis 1, `x` with `x[i, index[i, j]] += src[i, j]`, and likewise for the others."""
    positions = _flat_positions(x, axis, index)
    return x + add_rows(_source_for(index, src), positions, x.size).reshape(x.shape)


def _products_by_place(values: Tensor, places: Tensor, count: int) -> Tensor:
    """Sort by place, and multiply along each run of one place. Nothing divides, so the gradient is right at zeros."""
    order = choices.argsort(places)
    values, places = take_rows(values, order), take_rows(places, order)
    for reach in doublings(values.size - count + 1):
        is_same = choices.equal(places[reach:], places[:-reach])
        values = values * pad(where(is_same, values[:-reach], 1), [(reach, 0)], 1)
    return take_rows(values, last_writer(places, count=count) - count)


def _extremes_by_place(values: Tensor, places: Tensor, counts: Tensor, count: int, largest: bool) -> Tensor:
    """Of the values that `counts` marks. Ties share the gradient."""
    order = choices.argsort(values if largest else -values)
    winners = last_writer(where(take_rows(counts, order), take_rows(places, order), count), count=count + 1)
    best = take_rows(values, take_rows(order, winners[:count] - (count + 1)))
    if not values.is_float:
        return best
    wins = counts & (choices.equal(values, take_rows(best, places)) | choices.isnan(values))
    return add_rows(where(wins, values, 0.0), places, count) / add_rows(as_number(wins), places, count)


@function(
    *(
        sample(f"scatter_reduce(x, 1, index, src, '{reduce}'{more})", x=(3, 4), index=_REPEATED, src=(2, 3))
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for more in ("", ", include_self=False")
    ),
    *(
        sample(
            f"scatter_reduce(x, 0, [0, 0, 1, 1], src, reduce='{reduce}')", x={"value": [2, 3, 0]}, src=_TIES_AND_ZEROS
        )
        for reduce in ("prod", "amax", "amin")
    ),
)
def scatter_reduce(
    x: Tensor,
    axis: int,
    index: Tensor,
    src: Tensor,
    reduce: Literal["sum", "prod", "mean", "amax", "amin"],
    *,
    include_self: bool = True,
) -> Tensor:
    """`scatter`, where all that goes to one place is reduced, with what was there if `include_self`.

    Ties share the gradient.
    """
    if reduce == "mean" and x.is_bool:
        raise Refusal("True and False have no mean")
    positions, size = ravel(_flat_positions(x, axis, index)), x.size
    values = as_number(concat([ravel(x), ravel(as_kind_of(_source_for(index, src), x))], 0))
    places = concat([as_tensor(np.arange(size)), positions], 0)
    is_untouched = last_writer(positions, count=size) < size
    counts = pad(is_untouched | include_self, [(0, positions.size)], True)
    if reduce in ("amax", "amin"):
        result = _extremes_by_place(values, places, counts, size, reduce == "amax")
    elif reduce == "prod":
        result = _products_by_place(where(counts, values, 1), places, size)
    else:
        result = add_rows(where(counts, values, 0), places, size)
    if reduce == "mean":
        terms = add_rows(as_number(counts), places, size)
        result = result / terms if x.is_float else choices.floor_divide(result, terms)
    return as_kind_of(result, x).reshape(x.shape)


@function(
    sample("x[nonzero(x > 0)]", x=(2, 3)),
    sample("index_select(x, 0, nonzero(ids)[0])", x=(4, 2), ids=_IDS),
    sample("x * sum(torch.nonzero(ids), 0)", x=(2,), ids=_REPEATED),
)
def nonzero(x: Tensor, *, as_tuple: bool = True) -> Tensor | tuple[Tensor, ...]:
    """The indices of the elements that are not zero: a vector for each axis, or without `as_tuple` a row for each."""
    x = at_least_1d(x) if as_tuple else x
    places = positions_of(choices.to_bool(x))
    indices = take_rows(as_tensor(np.indices(x.shape).reshape(x.ndim, x.size).T), places)
    return tuple(indices[:, axis] for axis in range(x.ndim)) if as_tuple else indices


@function(
    sample("index_select(x, 0, ids)", x=(3, 2), ids=_IDS),
    sample("index_select(x, -2, [1, 1])", x=(2, 3, 2)),
    sample("index_select(x, 1, ids)", x=(3, 2), ids=_ONE),
)
def index_select(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """The slices along an axis that a vector of indices names."""
    table = at_least_1d(x)
    axis = checked_axis(axis, table.ndim)
    selected = take_along(table, axis, _vector_of_ids(index, table.shape[axis]))
    return selected if x.ndim else selected.reshape(())


@function(
    sample("index_add(x, 0, ids, src)", x=(3, 2), ids=_IDS, src=(4, 2)),
    sample("index_add(x, -1, ids, src, alpha=-2)", x=(2, 3), ids=_IDS, src=(2, 4)),
    aliases={"source": "src"},
)
def index_add(x: Tensor, axis: int, index: Tensor, src: Tensor, *, alpha: float = 1) -> Tensor:
    """`x` with `alpha` times each slice of `src` along the axis added at its index."""
    axis, size, ids = _slices_for(x, axis, index, src)
    rows = move_axis(at_least_1d(src if alpha == 1 else src * alpha), axis, 0)
    return x + move_axis(add_rows(rows, ids, size), 0, axis).reshape(x.shape)


@function(
    sample("index_copy(x, 0, [2, 0], src)", x=(3, 2), src=(2, 2)),
    sample("index_copy(x, -1, ids, source=src)", x=(2, 3), ids=_ONE, src=(2, 1)),
    aliases={"source": "src"},
)
def index_copy(x: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    """`x` with each slice of `src` along the axis written at its index. Of writes to one place, the last counts."""
    axis, size, ids = _slices_for(x, axis, index, src)
    pool = concat([at_least_1d(x), at_least_1d(as_kind_of(src, x))], axis)
    return take_along(pool, axis, last_writer(ids, count=size)).reshape(x.shape)


@function(
    sample("gather_rows(table, ids)", table=(4, 2), ids=_IDS),
    sample("gather_rows(table, ids)", table=(3,), ids=_REPEATED),
)
def gather_rows(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]`: the row for each id."""
    return take_rows(table, _row_ids(table, ids))


@function(sample("index_add_rows(dst, ids, src)", dst=(4, 2), ids=_IDS, src=(4, 2)))
def index_add_rows(dst: Tensor, ids: Tensor, src: Tensor) -> Tensor:
    """`dst` with each row of `src` added at its id."""
    checked = _row_ids(dst, ids)
    if src.shape != (needed := ids.shape + dst.shape[1:]):
        raise Refusal(f"src must have shape {list(needed)}, not {list(src.shape)}")
    return dst + add_rows(src, checked, dst.shape[0])


@function(
    *(
        sample(f"embedding(ids, table{more})", ids=_REPEATED, table=(4, 3))
        for more in ("", ", padding_idx=-2", ", scale_grad_by_freq=True", ", max_norm=1.5, norm_type=1")
    ),
    aliases={"weight": "table"},
    unsupported=["sparse"],
)
def embedding(
    ids: Tensor,
    table: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """The table's row for each id. The row `padding_idx` gets no gradient, and `max_norm` shrinks only the values."""
    if table.ndim != 2:
        raise Refusal(f"the table must be a matrix, not of shape {list(table.shape)}")
    count, ids = table.shape[0], _row_ids(table, ids)
    rows = take_rows(table, ids)
    if padding_idx is not None:
        if not -count <= padding_idx < count:
            raise Refusal(f"padding_idx {padding_idx} is out of range for {count} rows")
        is_padding = choices.equal(ids, padding_idx % count)
        rows = where(is_padding[..., None], choices.stop_gradient(rows), rows)
    if scale_grad_by_freq:
        frozen = choices.stop_gradient(rows)
        frequency = take_rows(add_rows(as_tensor(np.ones(ids.shape, int)), ids, count), ids)
        rows = frozen + (rows - frozen) / frequency[..., None]
    if max_norm is not None:
        length = vector_norm(rows, norm_type, (rows.ndim - 1,))
        change = rows * (max_norm / (length + RENORM_EPS) - 1)
        rows = rows + choices.stop_gradient(where(length > max_norm, change, 0.0))
    return rows
