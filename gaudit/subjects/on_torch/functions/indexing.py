"""Gathering, scattering and subscripts, with NumPy's meaning where PyTorch's is another."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

unfold = Tensor.unfold  # `F.unfold` is another function.


def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return torch.where(mask, value, x) if value.ndim else x.masked_fill(mask, value)


def _covering(index: Tensor, src: Tensor) -> Tensor:
    """PyTorch has no gradient for a `src` that is larger than the index."""
    return src[tuple(map(slice, index.shape))] if src.ndim and index.ndim else src.expand(index.shape)


def scatter(x: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    return x.scatter(axis, index, _covering(index, src))


def scatter_add(x: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    return x.scatter_add(axis, index, _covering(index, src))


def scatter_reduce(x: Tensor, axis: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool) -> Tensor:
    return x.scatter_reduce(axis, index, _covering(index, src), reduce, include_self=include_self)


def gather_rows(table: Tensor, ids: Tensor) -> Tensor:
    return table.index_select(0, ids.flatten()).reshape((*ids.shape, *table.shape[1:]))


def index_add_rows(dst: Tensor, ids: Tensor, src: Tensor) -> Tensor:
    return dst.index_add(0, ids.flatten(), src.reshape(ids.numel(), *dst.shape[1:]))


def embedding(ids: Tensor, table: Tensor, padding_idx: int | None, max_norm: float | None, *more: Any) -> Tensor:
    return F.embedding(ids, table if max_norm is None else table.clone(), padding_idx, max_norm, *more)


def getitem(x: Tensor, key: Any) -> Tensor:
    flipped, items = _without_negative_steps(x, key)
    view, items = _in_numpys_order(x.flip(flipped) if flipped else x, items)
    return view[tuple(items)]


def setitem(x: Tensor, key: Any, value: Tensor) -> Tensor:
    flipped, items = _without_negative_steps(x, key)
    result = x.flip(flipped) if flipped else x.clone()
    view, items = _in_numpys_order(result, items)
    view[tuple(items)] = value
    return result.flip(flipped) if flipped else result


def _without_negative_steps(x: Tensor, key: Any) -> tuple[list[int], list[Any]]:
    """PyTorch has no negative steps: return the axes to flip, and the key for the flipped tensor."""
    items = [_as_index(item) for item in (key if isinstance(key, tuple) else (key,))]
    spans = [_span(item) for item in items]
    flipped, axis = [], 0
    for place, item in enumerate(items):
        if isinstance(item, slice) and (item.step or 1) < 0:
            last = x.shape[axis] - 1
            start, stop, step = item.indices(last + 1)
            items[place] = slice(last - start, last - stop, -step)
            flipped.append(axis)
        axis += x.ndim - sum(spans) if item is ... else spans[place]
    return flipped, items


def _in_numpys_order(x: Tensor, items: list[Any]) -> tuple[Tensor, list[Any]]:
    """Return a view and a key with which PyTorch puts the axes of advanced indices where NumPy does.

    They go in front if the indices stand apart. Only NumPy counts single integers among those indices, and only
    NumPy sees them as apart across a `...` that stands for no axes.
    """
    ranks = [1 if _is_mask(item) else item.ndim for item in items if isinstance(item, Tensor)]
    if not any(ranks):
        return x, items
    places = [place for place, item in enumerate(items) if isinstance(item, Tensor | int)]
    if places[-1] - places[0] < len(places):
        return x, items
    return x[None], [torch.zeros(1, dtype=torch.int64), *items]  # An index of the first axis draws them all there.


def _as_index(item: Any) -> Any:
    if isinstance(item, bool):
        return torch.tensor(item)
    if isinstance(item, list | tuple):
        item = torch.stack([torch.as_tensor(_as_index(each)) for each in item]) if item else torch.zeros(0)
    return item.long() if isinstance(item, Tensor) and not _is_mask(item) else item


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is torch.bool


def _span(item: Any) -> int:
    """How many axes an item other than `...` consumes."""
    if _is_mask(item):
        return int(item.ndim)
    return 0 if item is None or item is ... else 1
