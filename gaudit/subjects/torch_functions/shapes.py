"""Rearranging and indexing, with NumPy's arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaudit.records.errors import Unsupported
from gaudit.subjects.call_settings import as_tuple, axes_of, broadcast_shape

_PAD_MODES = {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}

diagonal = torch.diagonal  # The one in `torch.linalg` takes other arguments.


def split(x: Tensor, indices_or_sections: Any, axis: int) -> tuple[Tensor, ...]:
    return tuple(torch.tensor_split(x, indices_or_sections, axis))


def reshape(x: Tensor, shape: Any, order: str) -> Tensor:
    if order == "C":
        return x.reshape(as_tuple(shape))
    return transpose(transpose(x, None).reshape(as_tuple(shape)[::-1]), None)


def transpose(x: Tensor, axes: Any) -> Tensor:
    return x.permute(tuple(range(x.ndim))[::-1] if axes is None else as_tuple(axes))


permute = transpose


def squeeze(x: Tensor, axis: Any) -> Tensor:
    return x.squeeze(axes_of(axis, x.ndim))


def unsqueeze(x: Tensor, axis: Any) -> Tensor:
    for place in sorted(axes_of(axis, x.ndim + len(as_tuple(axis)))):
        x = x.unsqueeze(place)
    return x


def broadcast_to(x: Tensor, shape: Any) -> Tensor:
    return x.expand(broadcast_shape(x.shape, shape))


def concat(tensors: list[Tensor], axis: int | None) -> Tensor:
    return torch.cat([x.flatten() for x in tensors]) if axis is None else torch.cat(tensors, axis)


def flip(x: Tensor, axis: Any) -> Tensor:
    return x.flip(axes_of(axis, x.ndim))


def roll(x: Tensor, shift: Any, axis: Any) -> Tensor:
    shifts = as_tuple(shift)
    if axis is None:
        return x.roll(sum(shifts))
    axes = as_tuple(axis)
    return x.roll(shifts * len(axes) if len(shifts) == 1 else shifts, axes * len(shifts) if len(axes) == 1 else axes)


def tile(x: Tensor, reps: Any) -> Tensor:
    return x.tile(as_tuple(reps))


def repeat(x: Tensor, repeats: Any, axis: int | None) -> Tensor:
    counts = as_tuple(repeats)
    if len(counts) == 1:
        return x.repeat_interleave(counts[0], axis if x.ndim else None)
    return x.repeat_interleave(torch.tensor(counts, dtype=torch.int64), axis, output_size=sum(counts))


def _triangle(function: Callable[[Tensor, int], Tensor], x: Tensor, k: int) -> Tensor:
    return function(x.expand(len(x), -1) if x.ndim == 1 else x, k)


tril, triu = partial(_triangle, torch.tril), partial(_triangle, torch.triu)


def pad(x: Tensor, pad_width: Any, mode: Any, *, constant_values: Tensor | None, reflect_type: Any, **_: Any) -> Tensor:
    widths = _per_side(torch.tensor(pad_width, device="cpu"), x.ndim).tolist()
    backwards = [side for width in reversed(widths) for side in width]
    if mode in ("constant", "empty"):
        if constant_values is None:
            return F.pad(x, backwards)
        if not (constant_values.ndim or constant_values.requires_grad) and x.is_floating_point():
            return F.pad(x, backwards, value=constant_values.item())
        return _pad_with(x, widths, _per_side(constant_values, x.ndim))
    if reflect_type == "odd" or mode not in (*_PAD_MODES, "symmetric"):
        raise Unsupported(f"PyTorch cannot pad in mode '{mode}'{' with an odd reflection' * (reflect_type == 'odd')}")

    padded = [axis for axis, width in enumerate(widths) if any(width)]
    first = min(padded, default=x.ndim)
    fits = mode == "edge" or all(max(widths[axis]) < x.shape[axis] for axis in padded)
    if mode in _PAD_MODES and fits and 1 <= x.ndim - first <= 3 and x.numel():
        planes = F.pad(x.reshape(1, -1, *x.shape[first:]), backwards[: 2 * (x.ndim - first)], _PAD_MODES[mode])
        return planes.reshape(*x.shape[:first], *planes.shape[2:])
    for axis in padded:
        x = x.index_select(axis, torch.tensor(np.pad(np.arange(x.shape[axis]), widths[axis], mode)))
    return x


def _per_side(values: Tensor, rank: int) -> Tensor:
    return (values.flatten() if values.shape == (2, 1) and rank != 2 else values).expand(rank, 2)


def _pad_with(x: Tensor, widths: list[list[int]], values: Tensor) -> Tensor:
    for axis, width in enumerate(widths):
        before, after = (
            values[axis, side].expand(*x.shape[:axis], count, *x.shape[axis + 1 :]) for side, count in enumerate(width)
        )
        x = torch.cat([before, x, after], axis)
    return x


def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return torch.where(mask, value, x) if value.ndim else x.masked_fill(mask, value)


def _covering(index: Tensor, src: Tensor) -> Tensor:
    """PyTorch has no gradient for a `src` that is larger than the index."""
    return src[tuple(map(slice, index.shape))] if src.ndim and index.ndim else src.expand(index.shape)


def scatter(x: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    return x.scatter(axis, index, _covering(index, src))


def scatter_add(x: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    return x.scatter_add(axis, index, _covering(index, src))


def gather_rows(table: Tensor, ids: Tensor) -> Tensor:
    return table.index_select(0, ids.flatten()).reshape((*ids.shape, *table.shape[1:]))


def index_add_rows(dst: Tensor, ids: Tensor, src: Tensor) -> Tensor:
    return dst.index_add(0, ids.flatten(), src.reshape(ids.numel(), *dst.shape[1:]))


def embedding(ids: Tensor, table: Tensor, padding_idx: int | None, max_norm: float | None, *more: Any) -> Tensor:
    return F.embedding(ids, table if max_norm is None else table.clone(), padding_idx, max_norm, *more)


def getitem(x: Tensor, key: Any) -> Tensor:
    flipped, items = _forwards(x, key)
    return (x.flip(flipped) if flipped else x)[items]


def setitem(x: Tensor, key: Any, value: Tensor) -> Tensor:
    flipped, items = _forwards(x, key)
    result = x.flip(flipped) if flipped else x.clone()
    result[items] = value
    return result.flip(flipped) if flipped else result


def _forwards(x: Tensor, key: Any) -> tuple[list[int], tuple[Any, ...]]:
    """PyTorch has no negative steps: return the axes to flip, and the key for the flipped tensor."""
    items = [_as_index(item) for item in (key if isinstance(key, tuple) else (key,))]
    spans = [_span(item) for item in items]
    is_advanced = any(isinstance(item, Tensor) for item in items)
    flipped, axis = [], 0
    for place, item in enumerate(items):
        if isinstance(item, slice) and (item.step or 1) < 0:
            last = x.shape[axis] - 1
            start, stop, step = item.indices(last + 1)
            items[place] = slice(last - start, last - stop, -step)
            flipped.append(axis)
        elif is_advanced and _is_scalar(item):  # NumPy counts it among the advanced indices, which decides their place.
            items[place] = torch.as_tensor(item).expand([1] * _advanced_rank(items))
        axis += x.ndim - sum(spans) if item is ... else spans[place]
    return flipped, tuple(items)


def _as_index(item: Any) -> Any:
    if isinstance(item, list | tuple):
        item = torch.stack([torch.as_tensor(_as_index(each)) for each in item]) if item else torch.zeros(0)
    return item.long() if isinstance(item, Tensor) and item.dtype is not torch.bool else item


def _span(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is torch.bool:
        return item.ndim
    return 0 if item is None or item is ... or isinstance(item, bool) else 1


def _is_scalar(item: Any) -> bool:
    return type(item) is int or (isinstance(item, Tensor) and item.dtype is not torch.bool and not item.ndim)


def _advanced_rank(items: list[Any]) -> int:
    return max(1 if item.dtype is torch.bool else item.ndim for item in items if isinstance(item, Tensor))
