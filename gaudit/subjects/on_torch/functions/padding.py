"""NumPy's `pad`, on PyTorch's own kernels wherever it has one."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaudit.records.errors import Unsupported

_PYTORCH_MODES = {"edge": "replicate", "reflect": "reflect", "wrap": "circular"}
_MOST_AXES = 3  # That `F.pad` extends in those modes.

Widths = list[list[int]]  # [before, after] for each axis.


def pad(x: Tensor, pad_width: Any, mode: Any, *, constant_values: Tensor | None, reflect_type: Any, **_: Any) -> Tensor:
    widths = _per_side(torch.tensor(pad_width, device="cpu"), x.ndim).tolist()
    if mode in ("constant", "empty"):
        return _pad_with_values(x, widths, constant_values)
    if reflect_type == "odd":
        raise Unsupported(f"PyTorch cannot pad in mode '{mode}' with an odd reflection")
    if mode not in (*_PYTORCH_MODES, "symmetric"):
        raise Unsupported(f"PyTorch cannot pad in mode '{mode}'")
    return _pad_with_copies(x, widths, mode)


def _per_side(values: Tensor, rank: int) -> Tensor:
    if values.shape == (2, 1) and rank != 2:  # NumPy reads this as one pair.
        values = values.flatten()
    return values.expand(rank, 2)


def _from_last_axis(widths: Widths) -> list[int]:
    return [side for width in reversed(widths) for side in width]


def _pad_with_values(x: Tensor, widths: Widths, values: Tensor | None) -> Tensor:
    if values is None:
        return F.pad(x, _from_last_axis(widths))
    if x.is_floating_point() and not (values.ndim or values.requires_grad):
        return F.pad(x, _from_last_axis(widths), value=values.item())
    for axis, (pair, width) in enumerate(zip(_per_side(values, x.ndim), widths, strict=True)):
        shapes = [(*x.shape[:axis], count, *x.shape[axis + 1 :]) for count in width]
        x = torch.cat([pair[0].expand(shapes[0]), x, pair[1].expand(shapes[1])], axis)
    return x


def _pad_with_copies(x: Tensor, widths: Widths, mode: Any) -> Tensor:
    padded = [axis for axis, width in enumerate(widths) if any(width)]
    first = min(padded, default=x.ndim)
    fits = mode == "edge" or all(max(widths[axis]) < x.shape[axis] for axis in padded)
    if mode in _PYTORCH_MODES and fits and 1 <= x.ndim - first <= _MOST_AXES and x.numel():
        planes = x.reshape(1, -1, *x.shape[first:])
        planes = F.pad(planes, _from_last_axis(widths[first:]), _PYTORCH_MODES[mode])
        return planes.reshape(*x.shape[:first], *planes.shape[2:])
    for axis in padded:
        sources = np.pad(np.arange(x.shape[axis]), widths[axis], mode)
        x = x.index_select(axis, torch.tensor(sources))
    return x
