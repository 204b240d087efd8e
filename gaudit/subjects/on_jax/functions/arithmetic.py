"""Elementwise functions, reductions, scans and matrices."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gaudit.functions.axes import as_tuple
from gaudit.records.errors import Unsupported
from gaudit.subjects.tables.call_settings import axes_of, softmax_axes

mul, scale, pow_ = jnp.multiply, jnp.multiply, operator.pow
cast, neg = jnp.astype, jnp.negative
logsigmoid, hardsigmoid, hardswish = jax.nn.log_sigmoid, jax.nn.hard_sigmoid, jax.nn.hard_swish


def add(a: Any, b: Any, *, alpha: float) -> Array:
    return jnp.add(a, b if alpha == 1 else b * alpha)


def sub(a: Any, b: Any, *, alpha: float) -> Array:
    return jnp.subtract(a, b if alpha == 1 else b * alpha)


def div(a: Any, b: Any, *, rounding_mode: str | None) -> Array:
    if rounding_mode == "floor":
        return jnp.floor_divide(a, b)
    return jnp.trunc(a / b).astype(jnp.result_type(a, b)) if rounding_mode else jnp.divide(a, b)


def add_scaled(a: Any, b: Any, factor: Any) -> Array:
    return jnp.add(a, b * factor)


def affine(x: Any, mul: Any, add: Any) -> Array:
    return jnp.add(x * mul, add)


def round_(x: Array, decimals: int) -> Array:
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    return jnp.round(x if is_float else x.astype(float), decimals).astype(x.dtype)


def gelu(x: Array, approximate: str) -> Array:
    return jax.nn.gelu(x, approximate == "tanh")


def softplus(x: Array, beta: float, threshold: float) -> Array:
    return jnp.where(x * beta > threshold, x, jax.nn.softplus(x * beta) / beta)


def hardtanh(x: Array, min_val: float, max_val: float) -> Array:
    return jax.nn.hard_tanh(x) if (min_val, max_val) == (-1, 1) else jnp.clip(x, min_val, max_val)


def _softmax(function: Callable[..., Array], x: Array, axis: Any, dtype: Any) -> Array:
    return function(x.astype(dtype or x.dtype), softmax_axes(axis, x.ndim))


softmax, log_softmax = partial(_softmax, jax.nn.softmax), partial(_softmax, jax.nn.log_softmax)


def _reduce(function: Callable[..., Array], x: Array, axis: Any, *more: Any, **keywords: Any) -> Array:
    return function(x, axes_of(axis, x.ndim), *more, **keywords)


sum_, mean, prod = (partial(_reduce, function) for function in (jnp.sum, jnp.mean, jnp.prod))
max_, min_, var, std = (partial(_reduce, function) for function in (jnp.max, jnp.min, jnp.var, jnp.std))


def logsumexp(x: Array, axis: Any, keepdims: bool) -> Array:
    return jax.nn.logsumexp(x, axes_of(axis, x.ndim), keepdims=keepdims)


def norm(x: Array, ord: Any, axis: Any, keepdims: bool, *, p: Any) -> Any:
    axes, order = axes_of(axis, x.ndim), ord if p is None else p
    if len(axes) == 2 and (order == "nuc" or ord is not None):
        return jnp.linalg.norm(x, order, axes, keepdims)
    return jnp.linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if order in (None, "fro") else order)


@partial(jax.jit, static_argnames=("function", "axis"))  # Else each step of its derivative would be compiled alone.
def _running(function: Callable[[Array, int], Array], x: Array, axis: int) -> Array:
    return function(x, axis % x.ndim) if x.ndim else x


cummax, cummin, logcumsumexp = (partial(_running, each) for each in (lax.cummax, lax.cummin, lax.cumlogsumexp))


def logit(x: Array, eps: float | None) -> Array:
    return jax.scipy.special.logit(x if eps is None or eps < 0 else jnp.clip(x, eps, 1 - eps))


def median(x: Array, axis: Any, out: None, overwrite_input: bool, keepdims: bool, *, lower: bool) -> Array:
    axes = axes_of(axis, x.ndim) if x.ndim else None
    return (
        jnp.quantile(x, 0.5, axes, method="lower", keepdims=keepdims)
        if lower
        else jnp.median(x, axes, keepdims=keepdims)
    )


def quantile(
    x: Array, q: Array, axis: Any, out: None, overwrite_input: bool, method: str, keepdims: bool, *, weights: Any
) -> Array:
    if method not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise Unsupported(f"JAX's quantile has no method '{method}'")
    shares = q.ravel().astype(jnp.promote_types(q.dtype, jnp.float32))  # JAX finds the positions in this type.
    found = jnp.quantile(x, shares, axes_of(axis, x.ndim) if x.ndim else None, method=method, keepdims=keepdims)
    return found.reshape(q.shape + found.shape[1:])


def sort(x: Array, axis: int | None, kind: object, *, stable: object, descending: bool) -> Array:
    return jnp.sort(x, axis, descending=descending) if x.ndim or axis is None else x


def topk(x: Array, k: int, axis: int, largest: bool, sorted: bool) -> Array:
    rows = jnp.moveaxis(x, axis, -1)
    best = lax.top_k(rows, k)[0] if largest else -lax.top_k(-rows, k)[0]
    return jnp.moveaxis(best, -1, axis)


def einsum(equation: str, operands: list[Array], *, optimize: object) -> Array:
    return jnp.einsum(equation, *operands)


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    return x @ weight.T if bias is None else x @ weight.T + bias


def full(shape: Any, fill_value: Array, dtype: Any) -> Array:
    return jnp.broadcast_to(fill_value.astype(dtype or fill_value.dtype), as_tuple(shape))


def arange(start: float, stop: float | None, step: float, dtype: Any) -> Array:
    numbers = jnp.arange(0, start, step) if stop is None else jnp.arange(start, stop, step)
    return numbers.astype(dtype or numbers.dtype)
