"""Rows by id, and sliding windows."""

import math
from collections.abc import Callable

import numpy as np

from gaudit.engine.windows import Windows
from gaudit.onnx_export.lowerings.choices import argmax, clip
from gaudit.onnx_export.wires import Draft, Wire, where
from gaudit.records.dtypes import Array, Shape


def _in_range(ids: Wire, size: int, lowest: int | None = None) -> Wire:
    """ONNX has no assertion, so a bad index reads past a table of one zero, which stops a runtime as it did before."""
    from_start = where(ids < 0, ids + size, ids)
    if lowest is None:
        return clip(from_start, 0, max(size - 1, 0))
    is_outside = (ids < lowest) | (ids >= size)
    ids.draft.scope += "/index_out_of_range"
    return from_start + ids.draft.constant([0]).op("Gather", is_outside.to("i"))


def _added_up(parts: Wire, places: Wire, shape: Shape, axis: int) -> Wire:
    """Not by ScatterND, whose threads in onnxruntime may add to one place at the same time."""
    zeros = parts.draft.constant(np.broadcast_to(0, shape), parts.kind)
    return zeros.op("ScatterElements", places.expand(parts.shape), parts, axis=axis, reduction="add")


def _add_rows(rows: Wire, ids: Wire, count: int) -> Wire:
    return _added_up(rows, ids.reshape((*ids.shape, 1)), (count, rows.shape[1]), 0)


def _last_writer(positions: Wire, count: int) -> Wire:
    own, writes = map(positions.draft.constant, (np.arange(count), count + np.arange(*positions.shape)))
    return own.op("ScatterElements", positions, writes, reduction="max")


def _places(draft: Draft, windows: Windows) -> Wire:
    """The flat position that each tap reads in each window."""
    corners, taps = windows.offsets()
    return (draft.constant(taps[:, None].copy()) + corners).reshape((taps.size * corners.size,))


def _unfold(x: Wire, windows: Windows) -> Wire:
    outer = x.shape[: len(x.shape) - len(windows.sizes)]
    planes = x.reshape((math.prod(outer), math.prod(windows.sizes)))
    return planes.op("Gather", _places(x.draft, windows), axis=1).reshape((*outer, *windows.kernel, *windows.counts))


def _fold(parts: Wire, windows: Windows) -> Wire:
    outer = parts.shape[: len(parts.shape) - 2 * len(windows.sizes)]
    planes, taps, count = math.prod(outer), math.prod(windows.kernel), math.prod(windows.counts)
    if len(windows.sizes) == 2 and parts.kind == "f" and not parts.draft.is_double:  # What onnxruntime's Col2Im takes.
        columns = parts.reshape((1, planes * taps, count))
        total = columns.op("Col2Im", windows.sizes, windows.kernel, strides=windows.stride, dilations=windows.dilation)
    else:
        rows = parts.reshape((planes, taps * count))
        total = _added_up(rows, _places(parts.draft, windows), (planes, math.prod(windows.sizes)), 1)
    return total.reshape((*outer, *windows.sizes))


def _window_argmax(x: Wire, taps: Array) -> Wire:
    table = x.draft.constant(taps)
    best = argmax(x.op("Gather", table, axis=-1), keepdims=0)
    return table.reshape((taps.size,)).op("Gather", best + np.arange(len(taps)) * taps.shape[1])


LOWERINGS: dict[str, Callable[..., Wire]] = {
    "in_range": _in_range,
    "take_rows": lambda table, ids: table.op("Gather", ids),
    "add_rows": _add_rows,
    "last_writer": _last_writer,
    "unfold": _unfold,
    "fold": _fold,
    "window_argmax": _window_argmax,
}
