"""Reductions and scans, with NumPy's arguments."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gaudit.records.errors import Unsupported
from gaudit.subjects.tables.call_settings import axes_of, softmax_axes

Dtype = torch.dtype | None


def _reduce(function: Callable[..., Tensor], x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """No axes mean every axis to PyTorch, and none to NumPy."""
    axes = axes_of(axis, x.ndim)
    return function(x, dim=axes, keepdim=keepdims) if axes else function(x[..., None], dim=(-1,), keepdim=False)


def _merged(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Make the axes one, at the end, for the operators that take only one."""
    return x.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes))


def _masked(x: Tensor, mask: Tensor | None, neutral: float) -> Tensor:
    return x if mask is None else torch.where(mask, x, neutral)


def _product(x: Tensor, dim: tuple[int, ...], keepdim: bool) -> Tensor:
    if len(dim) == 1:
        return x.prod(dim[0], keepdim)
    product = x.prod() if len(dim) == x.ndim else _merged(x, dim).prod(-1)
    return product.reshape([1 if axis in dim else size for axis, size in enumerate(x.shape)]) if keepdim else product


def sum_(x: Tensor, axis: Any, dtype: Dtype, out: None, keepdims: bool, initial: Any, where: Tensor | None) -> Any:
    total = _reduce(partial(torch.sum, dtype=dtype), _masked(x, where, False), axis, keepdims)
    return total if initial is None else total + total.new_tensor(initial)


def prod(x: Tensor, axis: Any, dtype: Dtype, out: None, keepdims: bool, initial: Any, where: Tensor | None) -> Any:
    product = _reduce(_product, _masked(x.to(dtype), where, True), axis, keepdims)
    return product if initial is None else product * product.new_tensor(initial)


def mean(x: Tensor, axis: Any, dtype: Dtype, out: None, keepdims: bool, *, where: Tensor | None) -> Tensor:
    if where is None:
        return _reduce(partial(torch.mean, dtype=dtype), x, axis, keepdims)
    count = _reduce(torch.sum, where.expand(x.shape), axis, keepdims)
    return _reduce(torch.sum, _masked(x.to(dtype), where, 0), axis, keepdims) / count


_mean = mean  # `var` has an argument of that name.


def _extreme(largest: bool, x: Tensor, axis: Any, out: None, keepdims: bool, initial: Any, where: Tensor | None) -> Any:
    function, pair = (torch.amax, torch.maximum) if largest else (torch.amin, torch.minimum)
    if initial is None:
        return _reduce(function, x, axis, keepdims)
    if not x.numel():
        return _reduce(torch.sum, x, axis, keepdims) + initial
    infinity = -math.inf if largest else math.inf
    beaten = infinity if x.is_floating_point() else int(initial)
    return pair(_reduce(function, _masked(x, where, beaten), axis, keepdims), x.new_tensor(initial))


max_, min_ = partial(_extreme, True), partial(_extreme, False)


def argmax(x: Tensor, axis: int | None, out: None, *, keepdims: bool) -> Tensor:
    return x.argmax(axis, keepdims)


def argmin(x: Tensor, axis: int | None, out: None, *, keepdims: bool) -> Tensor:
    return x.argmin(axis, keepdims)


def var(x: Tensor, axis: Any, dtype: Dtype, out: None, ddof: float, keepdims: bool, *, where: Any, mean: Any) -> Tensor:
    x = x.to(dtype)
    if where is None and mean is None:
        return _reduce(partial(torch.var, correction=ddof), x, axis, keepdims)
    if mean is None:
        mean = _mean(x, axis, None, None, keepdims=True, where=where)
    centred = _masked(x - mean, where, 0)
    count = _reduce(torch.sum, _masked(torch.ones_like(x.real), where, 0), axis, keepdims)
    return _reduce(torch.sum, (centred * centred.conj()).real, axis, keepdims) / (count - ddof).clamp(min=0)


def std(x: Tensor, axis: Any, dtype: Dtype, out: None, ddof: float, keepdims: bool, *, where: Any, mean: Any) -> Tensor:
    if where is None and mean is None:
        return _reduce(partial(torch.std, correction=ddof), x.to(dtype), axis, keepdims)
    variance = var(x, axis, dtype, out, ddof, keepdims, where=where, mean=mean)
    is_flat = variance == 0  # There `torch.std` has slope 0, and a bare root NaN.
    return torch.where(is_flat, 0, torch.where(is_flat, 1, variance).sqrt())


def logsumexp(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return _reduce(torch.logsumexp, x, axis, keepdims)


def norm(x: Tensor, ord: Any, axis: Any, keepdims: bool, *, p: Any) -> Any:
    axes, order = axes_of(axis, x.ndim), ord if p is None else p
    if len(axes) == 2 and (order == "nuc" or ord is not None):
        return torch.linalg.matrix_norm(x, order, axes, keepdims)
    return _reduce(partial(torch.linalg.vector_norm, ord=2 if order in (None, "fro") else order), x, axis, keepdims)


def _softmax(function: Callable[..., Tensor], x: Tensor, axis: Any, dtype: Dtype) -> Any:
    axes = softmax_axes(axis, x.ndim)
    if len(axes) == 1:
        return function(x, axes[0], dtype)
    if not axes:
        return function(x[..., None], -1, dtype)[..., 0]
    last = tuple(range(-len(axes), 0))
    rows = function(_merged(x, axes), -1, dtype)
    return rows.unflatten(-1, [x.shape[each] for each in axes]).movedim(last, axes)


softmax, log_softmax = partial(_softmax, torch.softmax), partial(_softmax, torch.log_softmax)


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (x.flatten(), 0) if axis is None or not x.ndim else (x, axis)


def cumsum(x: Tensor, axis: int | None, dtype: Dtype, out: None) -> Tensor:
    return torch.cumsum(*_along(x, axis), dtype=dtype)


def cumprod(x: Tensor, axis: int | None, dtype: Dtype, out: None) -> Tensor:
    return torch.cumprod(*_along(x, axis), dtype=dtype)


def cummax(x: Tensor, axis: int) -> Tensor:
    return torch.cummax(x, axis).values


def cummin(x: Tensor, axis: int) -> Tensor:
    return torch.cummin(x, axis).values


def sort(x: Tensor, axis: int | None, kind: object, *, stable: object, descending: bool) -> Tensor:
    x, axis = _along(x, None) if axis is None else (x, axis)
    return torch.sort(x, dim=axis, descending=descending, stable=True).values


def topk(x: Tensor, k: int, axis: int, largest: bool, sorted: bool) -> Tensor:
    return torch.topk(x, k, axis, largest).values


def trace(x: Tensor, offset: int, axis1: int, axis2: int, dtype: Dtype) -> Tensor:
    # `torch.trace` lacks the half types on the CPU.
    if x.ndim == 2 and offset == 0 and dtype is None and x.element_size() > 2:
        return torch.trace(x)
    return x.diagonal(offset, axis1, axis2).sum(-1, dtype=dtype)


def _as_rows(x: Tensor, axis: Any, keepdims: bool) -> tuple[Tensor, list[int]]:
    """Return `x` with the axes made one at the end, and the shape that reducing them gives."""
    axes = axes_of(axis, x.ndim)
    shape = [1 if each in axes else size for each, size in enumerate(x.shape) if keepdims or each not in axes]
    return _merged(x, axes) if axes else x[..., None], shape


def median(x: Tensor, axis: Any, out: None, overwrite_input: bool, keepdims: bool, *, lower: bool) -> Tensor:
    """Of two middle values, `torch.median` takes the lower."""
    rows, shape = _as_rows(x, axis, keepdims)
    takes_one = lower or rows.shape[-1] % 2
    if axis is None:
        return (x.median() if takes_one else x.median() / 2 - (-x).median() / 2).reshape(shape)
    return (rows.median(-1).values if takes_one else rows.quantile(0.5, -1)).reshape(shape)


def quantile(
    x: Tensor, q: Tensor, axis: Any, out: None, overwrite_input: bool, method: str, keepdims: bool, *, weights: Any
) -> Tensor:
    if method not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise Unsupported(f"PyTorch's quantile has no method '{method}'")
    rows, shape = _as_rows(x, axis, keepdims)
    return rows.quantile(q.flatten(), -1, interpolation=method).reshape([*q.shape, *shape])
