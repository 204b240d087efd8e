"""Tensors made from a shape or a range, with NumPy's arguments."""

from typing import Any

import torch
from torch import Tensor

from gaudit.functions.axes import as_tuple


def zeros(shape: Any, dtype: torch.dtype) -> Tensor:
    return torch.zeros(as_tuple(shape), dtype=dtype)


def ones(shape: Any, dtype: torch.dtype) -> Tensor:
    return torch.ones(as_tuple(shape), dtype=dtype)


def full(shape: Any, fill_value: Tensor, dtype: torch.dtype | None) -> Tensor:
    return fill_value.to(dtype).expand(as_tuple(shape)).contiguous()


def zeros_like(x: Tensor, dtype: torch.dtype | None, *, shape: Any) -> Tensor:
    return x.new_zeros(x.shape if shape is None else as_tuple(shape), dtype=dtype)


def ones_like(x: Tensor, dtype: torch.dtype | None, *, shape: Any) -> Tensor:
    return x.new_ones(x.shape if shape is None else as_tuple(shape), dtype=dtype)


def arange(start: float, stop: float | None, step: float, dtype: torch.dtype | None) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    stop = stop if (stop - start) * step > 0 else start  # NumPy gives no numbers where PyTorch refuses.
    whole = all(isinstance(number, int) for number in (start, stop, step))
    return torch.arange(start, stop, step, dtype=torch.int64 if whole else torch.float64).to(dtype)


def eye(n: int, m: int | None, k: int, dtype: torch.dtype) -> Tensor:
    return torch.ones(n, n if m is None else m, dtype=dtype).tril(k).triu(k)
