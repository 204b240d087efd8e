"""Operators, elementwise functions and products of matrices."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gaudit.subjects.call_settings import as_tuple

Operand = Tensor | float

# Python's operators take a plain number on either side.
mul, scale, pow_, remainder = operator.mul, operator.mul, operator.pow, operator.mod
equal, not_equal, less, less_equal = operator.eq, operator.ne, operator.lt, operator.le
greater, greater_equal, bitwise_and, bitwise_or = operator.gt, operator.ge, operator.and_, operator.or_
floor_divide = partial(torch.div, rounding_mode="floor")  # `//` refuses to be differentiated.
stop_gradient = torch.detach


def _counted(x: Any) -> Any:
    """Booleans as 0 and 1, for the operators that refuse them."""
    if isinstance(x, Tensor):
        return x.long() if x.dtype is torch.bool else x
    return int(x) if isinstance(x, bool) else x


def _beside(value: Any, other: Any) -> Any:
    """A plain number as a tensor, for the operators that take two numbers or two tensors."""
    return value if isinstance(value, Tensor) else other.new_tensor(value)


def _whole(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(_counted(x))


abs_, sign, floor, ceil = map(_whole, (torch.abs, torch.sign, torch.floor, torch.ceil))


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype)


def add(a: Any, b: Any, *, alpha: float) -> Any:
    return a + b if alpha == 1 else torch.add(a, b, alpha=alpha)


def sub(a: Any, b: Any, *, alpha: float) -> Any:
    return _counted(a) - _counted(b) if alpha == 1 else torch.sub(_counted(a), _counted(b), alpha=alpha)


def add_scaled(a: Operand, b: Operand, factor: Operand) -> Any:
    return a + b * factor if isinstance(factor, Tensor) else add(a, b, alpha=factor)


def affine(x: Operand, mul: Operand, add: Operand) -> Operand:
    return x * mul + add


def round_(x: Tensor, decimals: int) -> Tensor:
    if x.is_floating_point():
        return torch.round(x, decimals=decimals) if decimals else torch.round(x)
    return torch.round(x.double(), decimals=decimals).long()


def clip(x: Any, low: Any, high: Any) -> Any:
    tensors = [each for each in (x, low, high) if isinstance(each, Tensor)]
    if low is None and high is None:
        return x
    if len(tensors) > 1 or not isinstance(x, Tensor):
        # The backward pass of `clamp` fails when a bound is larger than `x`, so broadcast first.
        shape = torch.broadcast_shapes(*(each.shape for each in tensors))
        x, low, high = (None if each is None else _beside(each, tensors[0]).expand(shape) for each in (x, low, high))
        # The backward of `clamp` fails where the bounds broadcast `x`.
        x = x.expand(torch.broadcast_shapes(*(each.shape for each in tensors)))
    return torch.clamp(x, low, high)


def outer(a: Tensor, b: Tensor) -> Tensor:
    return torch.outer(a.flatten(), b.flatten())


def einsum(equation: str, operands: list[Tensor], *, optimize: object) -> Tensor:
    return torch.einsum(equation, *operands)


def solve(a: Tensor, b: Tensor) -> Any:
    if b.ndim == a.ndim - 1 > 1:  # PyTorch could read it as a stack of vectors.
        b = b[None]
    return torch.linalg.solve(a, b)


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
