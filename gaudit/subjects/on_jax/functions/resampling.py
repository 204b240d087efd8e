"""Resizing and reading images, on `jax.image` and `map_coordinates`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates

from gaudit.engine import as_tensor
from gaudit.functions import resampling
from gaudit.records.errors import Unsupported


def _average_to(x: Array, sizes: Any) -> Array:
    """Multiply each of the last axes by a matrix that averages its windows. None keeps a size."""
    for axis, new in enumerate(sizes, x.ndim - len(sizes)):
        if new is None:
            continue
        old = x.shape[axis]
        sources, places = np.arange(old)[:, None], np.arange(new)
        inside = ((sources + 1) * new > places * old) & (sources * new < (places + 1) * old)
        weights = (inside / inside.sum(0)).astype(x.dtype)
        x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ weights, -1, axis)
    return x


def _adaptive_avg_pool(rank: int, x: Array, output_size: Any) -> Array:
    return _average_to(x, [output_size] * rank if isinstance(output_size, int) else output_size)


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (partial(_adaptive_avg_pool, n) for n in (1, 2, 3))


def interpolate(
    x: Array, size: Any, scale_factor: Any, mode: resampling.Mode, align_corners: Any, recompute: Any, antialias: bool
) -> Array:
    old = np.array(x.shape[2:])
    new = np.floor(old * scale_factor).astype(int) if size is None else np.broadcast_to(size, old.shape)
    if mode == "area":
        return _average_to(x, new.tolist())
    if mode.startswith("nearest"):
        # Which pixel is nearest is a convention, and `jax.image.resize` has another. So ask the library for its picks.
        pixels = as_tensor(np.arange(old.prod()).reshape(1, 1, *old))
        picks = resampling.interpolate(pixels, size, scale_factor, mode, None, recompute).value[0, 0].astype(int)
        return jnp.take(x.reshape(*x.shape[:2], old.prod()), picks, -1)
    if (mode == "bicubic" and not antialias) or (align_corners and (antialias or 1 in old or 1 in new)):
        raise Unsupported(f"JAX has no kernel for this '{mode}' interpolation")

    if align_corners:
        scales = (new - 1) / (old - 1)
        shifts = (1 - scales) / 2
    else:
        factors = new / old if size is not None or recompute else scale_factor
        scales = np.where(new == old, 1.0, factors)
        shifts = np.zeros(len(old))
    method = "lanczos3" if mode == "lanczos" else mode
    shape, axes = (*x.shape[:2], *new.tolist()), range(2, x.ndim)
    resized: Array = jax.image.scale_and_translate(x, shape, axes, scales, shifts, method, antialias)
    return resized.astype(x.dtype)


def grid_sample(x: Array, grid: Array, mode: str, padding_mode: str, align_corners: Any) -> Array:
    if mode == "bicubic":
        raise Unsupported("JAX's map_coordinates has no cubic mode")
    points = [
        (grid[..., axis] + 1) / 2 * (size - 1) if align_corners else ((grid[..., axis] + 1) * size - 1) / 2
        for axis, size in zip(reversed(range(x.ndim - 2)), x.shape[2:], strict=True)
    ]
    beyond = {"zeros": "constant", "border": "nearest", "reflection": "mirror" if align_corners else "reflect"}

    def read(plane: Array, points: list[Array]) -> Array:
        whole = [jnp.round(each) for each in points] if mode == "nearest" else points
        return jnp.asarray(map_coordinates(plane, whole, int(mode != "nearest"), beyond[padding_mode]))

    return jax.vmap(jax.vmap(read, (0, None)))(x, points)
