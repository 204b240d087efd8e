"""Rearranging and indexing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gaudit.functions.axes import as_tuple
from gaudit.functions.indexing import RENORM_EPS
from gaudit.records.errors import Unsupported
from gaudit.subjects.tables.call_settings import axes_of, broadcast_shape

unsqueeze, concat = jnp.expand_dims, jnp.concatenate


def split(x: Array, indices_or_sections: Any, axis: int) -> list[Array]:
    if isinstance(indices_or_sections, int):
        return jnp.split(x, indices_or_sections, axis)
    ends = zip([0, *indices_or_sections], [*indices_or_sections, None], strict=True)  # They may lie beyond the axis.
    return [x[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)] for start, stop in ends]


def flatten(x: Array, start_dim: int, end_dim: int) -> Array:
    return lax.collapse(x, start_dim % x.ndim, end_dim % x.ndim + 1) if x.ndim else x.ravel()


def transpose(x: Array, axes: Any) -> Array:
    return jnp.transpose(x, None if axes is None else as_tuple(axes))


permute = transpose


def squeeze(x: Array, axis: Any) -> Array:
    return jnp.squeeze(x, None if axis is None else axes_of(axis, x.ndim))


def broadcast_to(x: Array, shape: Any) -> Array:
    return jnp.broadcast_to(x, broadcast_shape(x.shape, shape))


def repeat(x: Array, repeats: Any, axis: int | None) -> Array:
    counts = as_tuple(repeats)
    return jnp.repeat(x, counts[0] if len(counts) == 1 else np.array(counts, int), axis if x.ndim else None)


def _triangle(function: Callable[[Array, int], Array], x: Array, k: int) -> Array:
    return function(jnp.broadcast_to(x, x.shape * 2) if x.ndim == 1 else x, k)


tril, triu = partial(_triangle, jnp.tril), partial(_triangle, jnp.triu)


def pad(x: Array, pad_width: Any, mode: str, **settings: Any) -> Array:
    given = {name: value for name, value in settings.items() if value is not None}
    if (ends := given.get("end_values")) is not None:
        if isinstance(ends, jax.core.Tracer):
            raise Unsupported("JAX takes only constants for 'end_values'")
        given["end_values"] = tuple(map(tuple, np.broadcast_to(ends, (x.ndim, 2)).tolist()))
    return jnp.pad(x, pad_width, mode, **given)


def _as_key(key: Any) -> Any:
    def as_index(item: Any) -> Any:
        if not isinstance(item, list | tuple):
            return item
        return jnp.array(item) if item else np.zeros(0, int)

    return tuple(map(as_index, key if isinstance(key, tuple) else (key,)))


def getitem(x: Array, key: Any) -> Array:
    return x[_as_key(key)]


def setitem(x: Array, key: Any, value: Array) -> Array:
    if isinstance(key, Array) and key.dtype == jnp.bool_ and value.size == 1:  # This form has a fixed shape.
        return jnp.where(key.reshape(key.shape + (1,) * (x.ndim - key.ndim)), value.reshape(()), x)
    while value.shape[:1] == (1,):
        value = value[0]
    return x.at[_as_key(key)].set(value)


def masked_fill(x: Array, mask: Array, value: Array) -> Array:
    return jnp.where(mask, value, x)


def _places(axis: int, index: Array) -> tuple[Any, ...]:
    """The key in which each element of the index points at its own place, except along the axis."""
    index = jnp.atleast_1d(index)
    own = np.indices(index.shape, sparse=True)
    return tuple(index if each == axis % index.ndim else own[each] for each in range(index.ndim))


def _covering(index: Array, src: Array) -> Array:
    return src[tuple(map(slice, index.shape))] if src.ndim else src


def gather(x: Array, axis: int, index: Array) -> Array:
    return jnp.atleast_1d(x)[_places(axis, index)].reshape(index.shape)


def scatter(x: Array, axis: int, index: Array, src: Array) -> Array:
    return jnp.atleast_1d(x).at[_places(axis, index)].set(_covering(index, src)).reshape(x.shape)


def scatter_add(x: Array, axis: int, index: Array, src: Array) -> Array:
    return jnp.atleast_1d(x).at[_places(axis, index)].add(_covering(index, src)).reshape(x.shape)


def _multiply_at(x: Array, step: tuple[tuple[Array, ...], Array]) -> tuple[Array, None]:
    key, factors = step
    return x.at[key].multiply(factors, unique_indices=True), None


def scatter_reduce(x: Array, axis: int, index: Array, src: Array, reduce: str, *, include_self: bool) -> Array:
    start, places, values = jnp.atleast_1d(x), _places(axis, index), _covering(index, src)
    if not include_self:
        start = start.at[places].set({"prod": 1, "amax": -np.inf, "amin": np.inf}.get(reduce, 0))
    if reduce == "prod":  # JAX differentiates a product only where no index repeats, so take one slice at a time.
        *key, values = (jnp.moveaxis(each, axis, 0) for each in jnp.broadcast_arrays(*places, values))
        return lax.scan(_multiply_at, start, (tuple(key), values))[0].reshape(x.shape)
    result: Array = getattr(start.at[places], {"amax": "max", "amin": "min"}.get(reduce, "add"))(values)
    if reduce == "mean":
        counts = jnp.full(start.shape, include_self, int).at[places].add(1)  # bfloat16 would stop counting at 256.
        result /= jnp.maximum(counts, 1).astype(result.dtype)
    return result.reshape(x.shape)


def nonzero(x: Array, *, as_tuple: bool) -> Any:
    return jnp.nonzero(x) if as_tuple else jnp.argwhere(x)


def index_copy(x: Array, axis: int, index: Array, src: Array) -> Array:
    key = (slice(None),) * (axis % max(x.ndim, 1)) + (index.ravel(),)
    return jnp.atleast_1d(x).at[key].set(src).reshape(x.shape)


def unfold(x: Array, axis: int, size: int, step: int) -> Array:
    if not x.ndim:
        return x[None][:size]
    windows = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return jnp.moveaxis(jnp.take(x, windows, axis), axis % x.ndim + 1, -1)


def pixel_shuffle(x: Array, upscale_factor: int) -> Array:
    (*outer, channels, height, width), factor = x.shape, upscale_factor
    blocks = x.reshape(*outer, channels // factor**2, factor, factor, height, width)
    return jnp.moveaxis(blocks, (-4, -3), (-3, -1)).reshape(*blocks.shape[:-4], height * factor, width * factor)


def index_select(x: Array, axis: int, index: Array) -> Array:
    return jnp.take(x, index.ravel(), axis) if x.ndim else x


def index_add(x: Array, axis: int, index: Array, src: Array, *, alpha: float) -> Array:
    key = (slice(None),) * (axis % max(x.ndim, 1)) + (index.ravel(),)
    return jnp.atleast_1d(x).at[key].add(src if alpha == 1 else src * alpha).reshape(x.shape)


def gather_rows(table: Array, ids: Array) -> Array:
    return table[ids]


def index_add_rows(dst: Array, ids: Array, src: Array) -> Array:
    return dst.at[ids].add(src)


def embedding(
    ids: Array, table: Array, padding_idx: int | None, max_norm: float | None, norm_type: Any, by_frequency: bool
) -> Array:
    rows = table[ids]
    frozen = lax.stop_gradient(rows)
    if padding_idx is not None:
        rows = jnp.where((ids == padding_idx % len(table))[..., None], frozen, rows)
    if by_frequency:
        frequencies = jnp.bincount(ids.ravel(), length=len(table)).astype(rows.dtype)
        rows = frozen + (rows - frozen) / frequencies[ids, None]
    if max_norm is not None:
        length = jnp.linalg.vector_norm(frozen, axis=-1, keepdims=True, ord=norm_type)
        rows = jnp.where(length > max_norm, frozen * (max_norm / (length + RENORM_EPS)), frozen) + (rows - frozen)
    return rows
