"""Operators, elementwise functions and products of matrices."""

import operator
from functools import partial
from typing import Any

import torch
from torch import Tensor

Operand = Tensor | float

# Python's operators take a plain number on either side.
mul, scale, pow_, remainder = operator.mul, operator.mul, operator.pow, operator.mod
equal, not_equal, less, less_equal = operator.eq, operator.ne, operator.lt, operator.le
greater, greater_equal, bitwise_and, bitwise_or = operator.gt, operator.ge, operator.and_, operator.or_
floor_divide = partial(torch.div, rounding_mode="floor")  # `//` refuses to be differentiated.
stop_gradient = torch.detach
polar = torch.polar  # `torch.linalg.polar`, which would be found first, is a decomposition.


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype)


def add(a: Any, b: Any, *, alpha: float) -> Any:
    return a + b if alpha == 1 else torch.add(a, b, alpha=alpha)


def sub(a: Any, b: Any, *, alpha: float) -> Any:
    return a - b if alpha == 1 else torch.sub(a, b, alpha=alpha)


def add_scaled(a: Operand, b: Operand, factor: Operand) -> Any:
    return a + b * factor if isinstance(factor, Tensor) else add(a, b, alpha=factor)


def affine(x: Operand, mul: Operand, add: Operand) -> Operand:
    return x * mul + add


def round_(x: Tensor, decimals: int) -> Tensor:
    if x.is_floating_point():
        return torch.round(x, decimals=decimals) if decimals else torch.round(x)
    return torch.round(x.double(), decimals=decimals).long()


def clip(x: Any, low: Any, high: Any) -> Any:
    if low is None and high is None:
        return x
    tensors = [each for each in (x, low, high) if isinstance(each, Tensor)]
    if len(tensors) == 1 and tensors[0] is x:
        return torch.clamp(x, low, high)
    # `clamp` takes two numbers or two tensors, and its backward pass fails where the bounds broadcast `x`.
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))

    def broadcast(value: Any) -> Any:
        tensor = tensors[0].new_tensor(value) if isinstance(value, int | float) else value
        return None if tensor is None else tensor.expand(shape)

    return torch.clamp(broadcast(x), broadcast(low), broadcast(high))


def outer(a: Tensor, b: Tensor) -> Tensor:
    return torch.outer(a.flatten(), b.flatten())


def einsum(equation: str, operands: list[Tensor], *, optimize: object) -> Tensor:
    return torch.einsum(equation, *operands)


def solve(a: Tensor, b: Tensor) -> Any:
    if b.ndim == a.ndim - 1 > 1:  # PyTorch could read it as a stack of vectors.
        b = b[None]
    return torch.linalg.solve(a, b)
