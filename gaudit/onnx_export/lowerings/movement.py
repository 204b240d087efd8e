"""Rearranging, repeating and adding up."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gaudit.onnx_export.lowerings.choices import argmax
from gaudit.onnx_export.wires import Wire, alike, equal, where
from gaudit.records.dtypes import Shape


def _ranges(key: tuple[Any, ...], shape: Shape) -> list[range]:
    """The positions that an index of integers, slices, `None` and `...` takes along each axis."""
    parts = [part for part in key if part is not None]
    at = parts.index(...) if ... in parts else len(parts)
    parts[at : at + 1] = [slice(None)] * (len(shape) - len(parts) + (... in parts))
    taken = (range(size)[part] for part, size in zip(parts, shape, strict=True))
    return [each if isinstance(each, range) else range(each, each + 1) for each in taken]


def sliced(x: Wire, key: tuple[Any, ...]) -> Wire:
    ranges = _ranges(key, x.shape)
    shape = np.broadcast_to(False, x.shape)[key].shape
    if cut := {axis: taken for axis, taken in enumerate(ranges) if taken != range(x.shape[axis])}:
        starts, steps = [each.start for each in cut.values()], [each.step for each in cut.values()]
        stops = [each.stop if each.stop >= 0 else -x.shape[axis] - 1 for axis, each in cut.items()]
        x = x.op("Slice", starts, stops, list(cut), steps).shaped(list(map(len, ranges)))
    return x.reshape(shape)


def padded(x: Wire, axis: int, before: int, after: int, fill: float) -> Wire:
    """It gives the widths of all axes: onnxruntime fails to move a Transpose past a Pad that names its axes."""
    widths = np.zeros((2, len(x.shape)), int)
    widths[:, axis] = before, after
    shape = (x.shape + widths.sum(0)).tolist()
    return x.op("Pad", widths.ravel().tolist(), x.draft.constant(fill, x.kind)).shaped(shape) if widths.any() else x


def _embed(x: Wire, key: tuple[Any, ...], shape: Shape, fill: float = 0) -> Wire:
    ranges = _ranges(key, shape)
    x = x.reshape(list(map(len, ranges)))
    for axis, (taken, size) in enumerate(zip(ranges, shape, strict=True)):
        if taken.step == 1:
            x = padded(x, axis, taken.start, size - taken.stop, fill)
        else:  # Each place reads its own element, or else one of `fill` that is put after them.
            sources = np.full(size, len(taken))
            sources[taken] = np.arange(len(taken))
            grown = (*x.shape[:axis], size, *x.shape[axis + 1 :])
            x = padded(x, axis, 0, 1, fill).op("Gather", x.draft.constant(sources), axis=axis).shaped(grown)
    return x


def _concat(*parts: Wire, axis: int) -> Wire:
    first, *others = alike(*(part for part in parts if part.shape[axis]))
    return first.op("Concat", *others, axis=axis)


def _sum(x: Wire, axes: Sequence[int]) -> Wire:
    return x.op("ReduceSum", axes)


def _mean_of_marked(x: Wire, marked: Wire) -> Wire:
    first = x.op("GatherElements", argmax(marked), axis=-1)
    apart = where(marked & ~equal(x, first), x - first, 0)
    return first + _sum(apart, [-1]) / _sum(marked.to(x.kind), [-1])


LOWERINGS: dict[str, Callable[..., Wire]] = {
    "reshape": Wire.reshape,
    "transpose": lambda x, axes: x.op("Transpose", perm=axes),
    "slice": sliced,
    "embed": _embed,
    "concat": _concat,
    "broadcast": Wire.expand,
    "sum": _sum,
    "cumsum": lambda x: x.op("CumSum", x.draft.constant(-1)),
    "mean_of_marked": _mean_of_marked,
}
