"""Gathering rows by id, and adding them back. Every other kind of indexing is built on this pair."""

import math
from typing import Literal

import numpy as np

from gaudit.engine import buffers, threads
from gaudit.engine.choices import choice
from gaudit.engine.graph import Graph, Primitive, Role, Tensor
from gaudit.engine.memory import reserve
from gaudit.engine.movement import same_batch
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal


def _ids_across_batch(ids: Array, count: int) -> Array:
    """Number the rows of all the batch's tables in one sequence."""
    flat: Array = np.ravel(ids if len(ids) == 1 else ids + count * np.arange(len(ids))[:, None])
    return flat


def _take_rows(table: Array, ids: Array) -> Array:
    reserve((ids.shape[1], table.shape[2]))
    if len(ids) == 1 and len(table) > 1:
        return np.asarray(table.take(ids[0], axis=1))
    table, ids = (table, ids) if len(table) == 1 else same_batch(table, ids)
    batch, count, width = table.shape
    rows, flat = table.reshape(batch * count, width), _ids_across_batch(ids, count if batch > 1 else 0)
    work = len(flat) * width
    if table.dtype.kind == "f" and (kernels := threads.compiled_kernels(0)):
        result = buffers.empty((len(flat), width))
        threads.share(kernels.take_rows, len(flat), work, np.ascontiguousarray(rows), flat, result)
    else:
        result = rows.take(flat, axis=0)
    return result.reshape(*ids.shape, width)


def _add_rows(rows: Array, ids: Array, count: int) -> Array:
    reserve((count, rows.shape[2]))
    rows, ids = same_batch(rows, ids)
    batch, _, width = rows.shape
    flat = _ids_across_batch(ids, count)
    if rows.dtype.kind == "f" and (kernels := threads.compiled_kernels(rows.size)):
        result = buffers.empty((batch * count, width))
        source = np.ascontiguousarray(rows).reshape(len(flat), width)
        threads.share(kernels.add_rows, len(result), rows.size, source, flat, result)
    else:
        shape = (batch * count, width)
        result = buffers.empty(shape) if rows.dtype.kind == "f" else np.empty(shape, rows.dtype)
        result.fill(0)
        np.add.at(result.reshape(-1), (flat[:, None] * width + np.arange(width)).reshape(-1), rows.reshape(-1))
    return result.reshape(batch, count, width)


def _last_writer(positions: Array, count: int) -> Array:
    sources = np.tile(np.arange(count), len(positions))
    writes = np.tile(count + np.arange(positions.shape[1]), len(positions))
    np.maximum.at(sources, _ids_across_batch(positions, count), writes)
    return sources.reshape(len(positions), count)


# For each of `count` places, its own number, or `count + i` if `positions[i]` is the last to name it.
last_writer = Primitive("last_writer", Role.CHOOSES, _last_writer)
_take: Primitive = Primitive(
    "take_rows", Role.MOVES, _take_rows, [lambda g, y, table, ids: _add(g, ids, count=table.shape[0])]
)
_add: Primitive = Primitive("add_rows", Role.SUMS, _add_rows, [lambda g, y, rows, ids, count: _take(g, ids)])
# Clipped, since a disturbed replay may compute an index that the recording would have refused.
# `lowest` is the least that a user's index may be. Without it, the clipping is meant.
in_range = choice(
    "in_range", lambda ids, size, lowest=None: np.clip(np.where(ids < 0, ids + size, ids), 0, max(size - 1, 0))
)


class WrongKind(Refusal):
    """A floating-point tensor was used as an index or a condition.

    `inputs` names the inputs that it was computed from, so that those with no stated dtype can be given the right one.
    """

    def __init__(self, tensor: Tensor, dtype: Literal["int64", "bool"]) -> None:
        wanted = "an index must hold integers" if dtype == "int64" else "a condition must hold True or False"
        super().__init__(f"{wanted}, not floating-point numbers", hint=f'convert it with cast(..., "{dtype}")')
        self.dtype = dtype
        self.inputs = _float_inputs(tensor.graph, tensor.index) if tensor.graph else []


def _float_inputs(graph: Graph, index: int) -> list[str]:
    found = {index}
    for at in range(index, -1, -1):
        node = graph.nodes[at]
        if at in found and node.primitive and node.primitive.role is not Role.CHOOSES:
            found.update(arg for arg in node.args if graph.tensor(arg).is_float)
    return [name for at, name in graph.inputs.items() if at in found]


def as_index(ids: Tensor, size: int, *, negative: bool = True) -> Tensor:
    """Check the user's indices into an axis of `size`, and count `negative` ones from the end.

    The node that this records tells later analyses which inputs are indices, and their range.
    """
    if ids.is_bool:
        raise Refusal("an index must hold integers, not True and False")
    if ids.is_float and (ids.size or ids.graph):
        raise WrongKind(ids, "int64")
    lowest = -size if negative else 0
    outside = ids.value[(ids.value >= size) | (ids.value < lowest)]
    if outside.size:
        raise Refusal(f"index {outside[0]} is out of range for an axis of size {size}")
    return in_range(Tensor(ids.batched.astype(np.int64)) if ids.is_float else ids, size=size, lowest=lowest)


def as_condition(mask: Tensor) -> Tensor:
    """Check the user's condition. Integers count as true where they are not zero."""
    if mask.is_float:
        raise WrongKind(mask, "bool")
    return mask if mask.is_bool else (mask < 0) | (mask > 0)


def take_rows(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]`, for ids of any shape that are known to be in range."""
    rows = table.reshape((table.shape[0], math.prod(table.shape[1:])))
    return _take(rows, ids.reshape((ids.size,))).reshape(ids.shape + table.shape[1:])


def add_rows(rows: Tensor, ids: Tensor, count: int) -> Tensor:
    """The transpose of `take_rows`: `count` rows of zeros, with each of `rows` added at its id."""
    row_shape = rows.shape[ids.ndim :]
    total = _add(rows.reshape((ids.size, math.prod(row_shape))), ids.reshape((ids.size,)), count=count)
    return total.reshape((count, *row_shape))


def take_along_last(x: Tensor, positions: Tensor) -> Tensor:
    """NumPy's `take_along_axis` on the last axis, for positions that are known to be in range."""
    starts = np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1) * x.shape[-1]
    return take_rows(x.reshape((x.size,)), positions + starts)
