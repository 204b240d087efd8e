"""Normalization and attention, which JAX leaves to other libraries."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaudit.functions.axes import as_tuple
from gaudit.subjects.tables.call_settings import axes_of


def _standardize(x: Array, axes: Any, eps: float) -> Array:
    # By default `jax.nn.standardize` subtracts the squared mean from the mean square, which the library does not.
    return jax.nn.standardize(x, axes, variance=jnp.var(x, axes, keepdims=True), epsilon=eps)


def _affine(y: Array, weight: Array | None, bias: Array | None) -> Array:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _by_channel(x: Array, *vectors: Array | None) -> list[Any]:
    return [None if vector is None else vector.reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors]


def _last_axes(shape: Any) -> tuple[int, ...]:
    return tuple(range(-len(as_tuple(shape)), 0))


def layer_norm(x: Array, normalized_shape: Any, weight: Array | None, bias: Array | None, eps: float) -> Array:
    return _affine(_standardize(x, _last_axes(normalized_shape), eps), weight, bias)


def rms_norm(x: Array, normalized_shape: Any, weight: Array | None, eps: float | None) -> Array:
    eps = float(np.finfo(jnp.promote_types(x.dtype, jnp.float32)).eps) if eps is None else eps
    return _affine(x * lax.rsqrt(jnp.mean(x * x, _last_axes(normalized_shape), keepdims=True) + eps), weight, None)


def group_norm(x: Array, num_groups: int, weight: Array | None, bias: Array | None, eps: float) -> Array:
    grouped = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    return _affine(_standardize(grouped, -1, eps).reshape(x.shape), *_by_channel(x, weight, bias))


def batch_norm(
    x: Array, mean: Any, variance: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Array:
    mean, variance, weight, bias = _by_channel(x, mean, variance, weight, bias)
    y = _standardize(x, (0, *range(2, x.ndim)), eps) if training else (x - mean) * lax.rsqrt(variance + eps)
    return _affine(y, weight, bias)


def normalize(x: Array, p: Any, dim: Any, eps: float) -> Array:
    return x / jnp.maximum(jnp.linalg.vector_norm(x, axis=axes_of(dim, x.ndim), keepdims=True, ord=p), eps)


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Array:
    """Composed, because `jax.nn.dot_product_attention` takes its softmax in float32 even for float64."""
    if enable_gqa:
        key, value = (jnp.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (max(query.shape[-1], 1) ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        is_boolean = attn_mask.dtype == jnp.bool_
        scores = jnp.where(attn_mask, scores, -jnp.inf) if is_boolean else scores + attn_mask.astype(scores.dtype)
    if is_causal:
        scores = jnp.where(jnp.tri(query.shape[-2], key.shape[-2], dtype=bool), scores, -jnp.inf)
    return jax.nn.softmax(scores, where=scores != -jnp.inf) @ value
