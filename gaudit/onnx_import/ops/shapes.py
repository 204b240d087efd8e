"""Operators that rearrange, join, split, repeat or pad."""

import math
from itertools import accumulate, pairwise
from typing import Literal, TypeAlias

import numpy as np

from gaudit.engine import Tensor, as_tensor, movement
from gaudit.engine.elementwise import where
from gaudit.engine.memory import reserve
from gaudit.functions import padding, shapes
from gaudit.functions.axes import checked_axes, checked_axis, slice_along
from gaudit.onnx_import.axes import as_matrix, note_bounds, note_strides, pairs
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.values import Context, Ints, Value
from gaudit.records.errors import Refusal

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "wrap"]
BlockOrder: TypeAlias = Literal["DCR", "CRD"]  # Depth, column, row: which varies slowest among the channels.


@operator("Identity")
def identity(value: Value) -> Value:
    return value


@operator("Reshape")
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    if not allowzero:  # Then 0 keeps the size that the axis has.
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return x.reshape(shape)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return as_matrix(x, axis)


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints = ()) -> Tensor:
    return shapes.squeeze(x, axes or None)


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return shapes.unsqueeze(x, axes)


@operator("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return shapes.transpose(x, perm)


@operator("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    return movement.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != x.ndim:
        raise Refusal(f"shape {list(x.shape)} needs {x.ndim} repeats, not {list(repeats)}")
    return shapes.tile(x, repeats)


@operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    # Runtimes pass over an empty part, whatever its other sizes. Exporters rely on that for an empty cache.
    return movement.concat([part for part in parts if part.size] or parts, axis)


def split_by_sizes(x: Tensor, sizes: Ints, axis: int) -> list[Tensor]:
    axis = checked_axis(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise Refusal(f"an axis of size {x.shape[axis]} cannot be split into {list(sizes)}")
    return [slice_along(x, axis, start, stop) for start, stop in pairwise([0, *accumulate(sizes)])]


@operator("Split")
def split_(x: Tensor, split: Ints = (), *, axis: int = 0, num_outputs: int = 0, context: Context) -> tuple[Tensor, ...]:
    if not split:
        length, count = x.shape[checked_axis(axis, x.ndim)], context.outputs
        size = math.ceil(length / count)
        split = [max(min(size, length - part * size), 0) for part in range(count)]
    return tuple(split_by_sizes(x, split, axis))


@operator("Slice")
def slice_(x: Tensor, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Tensor:
    key = [slice(None)] * x.ndim
    sliced = checked_axes(axes or range(len(starts)), x.ndim)
    for axis, start, end, step in zip(sliced, starts, ends, steps or [1] * len(starts), strict=True):
        note_bounds(x.shape[axis], start, end)
        note_strides([x.shape[axis]], [step])
        # Going backwards from before the first element, ONNX starts at it, where Python would give nothing.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


@operator("Pad", since=11)
def pad(
    x: Tensor, pads: Ints, value: Tensor | None = None, axes: Ints | None = None, *, mode: PadMode = "constant"
) -> Tensor:
    padded = checked_axes(axes, x.ndim)
    by_axis = dict(zip(padded, pairs(pads, len(padded)), strict=True))
    widths = np.array([by_axis.get(axis, (0, 0)) for axis in range(x.ndim)], np.int64).reshape(-1, 2)
    margins, crops = np.maximum(widths, 0), np.minimum(widths, 0).tolist()
    if mode != "constant":
        return padding.pad(movement.pad(x, crops), margins, mode)
    fill = value.reshape(()) if value is not None and value.size else None
    return movement.pad(padding.pad(x, margins, constant_values=fill), crops)  # A crop may reach into the other margin.


@operator("Pad")
def pad_by_attributes(x: Tensor, *, pads: Ints, mode: PadMode = "constant", value: float = 0.0) -> Tensor:
    return pad(x, pads, as_tensor(value), mode=mode)


@operator("Trilu")
def trilu(x: Tensor, k: int = 0, *, upper: int = 1) -> Tensor:
    if x.ndim < 2:
        raise Refusal(f"it needs matrices, not shape {list(x.shape)}")
    reserve(x.shape[-2:])
    # In tensors, so that a gradient model can compute the triangle at any size.
    above = as_tensor(np.arange(x.shape[-1])) - np.arange(x.shape[-2])[:, None]
    return where(above >= k if upper else above <= k, x, as_tensor(np.zeros((), x.outline.dtype)))


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        blocks = x.reshape((batch, blocksize, blocksize, channels, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((batch, channels, blocksize, blocksize, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: BlockOrder = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    blocks = x.reshape((batch, channels, height // blocksize, blocksize, width // blocksize, blocksize))
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape((batch, channels * blocksize**2, height // blocksize, width // blocksize))
