"""Rearranging, joining and repeating, with NumPy's arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gaudit.functions.axes import as_tuple
from gaudit.subjects.tables.call_settings import axes_of, broadcast_shape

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
    if len(shifts) != len(axes):  # Then there is only one of either, which goes with each of the others.
        shifts, axes = shifts * len(axes), axes * len(shifts)
    return x.roll(shifts, axes)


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
