"""Resizing images, and reading them at arbitrary positions."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.memory import reserve
from gaudit.functions.grids import GridMode, GridPadding, sample_grid
from gaudit.functions.pooling import adaptive_average_pool
from gaudit.functions.registry import function, sample, working_dtype
from gaudit.functions.sliding import Sizes, per_axis
from gaudit.functions.taps import BICUBIC_A, LANCZOS, TRIANGLE, Taps, cubic, filter_taps, resample
from gaudit.records.dtypes import Array, Shape
from gaudit.records.errors import Refusal

Mode: TypeAlias = Literal["nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic", "lanczos"]

# The interpolating modes, and how many spatial axes each is for.
_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}
_ANTIALIASING = {"bilinear": TRIANGLE, "bicubic": cubic(-0.5), "lanczos": LANCZOS}
_SMALL_IMAGE = 128  # Up to this height plus width, PyTorch picks nearest pixels with another kernel.


@function(
    sample("interpolate(x, scale_factor=2)", x=(1, 2, 3)),
    sample("interpolate(x, (2, 5), mode='nearest-exact')", x=(1, 1, 3, 3)),
    sample("interpolate(x, 3, mode='area')", x=(1, 2, 7)),
    sample("interpolate(x, 7, mode='linear', align_corners=True)", x=(2, 1, 4)),
    sample("interpolate(x, scale_factor=(1.7, 0.6), mode='bilinear')", x=(1, 2, 3, 4)),
    sample("interpolate(x, None, 1.7, 'bicubic', False, True)", x=(1, 1, 3, 4)),
    sample("interpolate(x, (3, 2, 4), mode='trilinear')", x=(1, 1, 2, 3, 3)),
    sample("interpolate(x, (2, 3), mode='bilinear', antialias=True)", x=(1, 1, 5, 7)),
    sample("interpolate(x, (2, 7), mode='bicubic', antialias=True)", x=(1, 1, 5, 4)),
)
def interpolate(
    x: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the one to three axes after `(batch, channels)`, to `size` or by `scale_factor`."""
    _check_mode(x, mode, align_corners, antialias)
    sizes, steps = _sizes_and_steps(x.shape[2:], size, scale_factor, bool(recompute_scale_factor))
    reserve(x.shape[:2] + sizes)
    if mode == "area":
        return adaptive_average_pool(x, sizes)
    small_image = len(sizes) == 2 and sum(sizes) <= _SMALL_IMAGE
    for axis, (new, step) in enumerate(zip(sizes, steps, strict=True), start=2):
        reserve((new,))
        old = x.shape[axis]
        if mode not in _RANKS:
            x = resample(x, axis, _nearest(old, new, step, mode == "nearest-exact", small_image))
        elif new != old or (mode == "bicubic" and not antialias and step != 1):  # Otherwise PyTorch copies.
            x = resample(x, axis, *_interpolating(old, new, step, mode, bool(align_corners), antialias))
    return x


def _sizes_and_steps(
    old_sizes: Shape, size: Sizes | None, scale_factor: float | Sequence[float] | None, recompute: bool
) -> tuple[Shape, list[float]]:
    """The new sizes, and how far one step along each new axis goes along the old one."""
    if size is not None and scale_factor is None:
        if recompute:
            raise Refusal("'recompute_scale_factor' has no meaning beside 'size'")
        sizes = per_axis("size", size, len(old_sizes))
    elif size is None and scale_factor is not None:
        factors = _factors(scale_factor, len(old_sizes))
        sizes = _scaled(old_sizes, factors)
        if not recompute:
            return sizes, [1 / factor for factor in factors]
    else:
        raise Refusal("give either 'size' or 'scale_factor'")
    return sizes, [old / new for old, new in zip(old_sizes, sizes, strict=True)]


def _check_mode(x: Tensor, mode: Mode, align_corners: bool | None, antialias: bool) -> None:
    if not 3 <= x.ndim <= 5 or 0 in x.shape[1:]:
        raise Refusal(f"the input must be (batch, channels) and 1 to 3 axes that are not empty, not {list(x.shape)}")
    if mode in _RANKS and x.ndim != _RANKS[mode] + 2:
        raise Refusal(f"mode '{mode}' takes an input with {_RANKS[mode] + 2} axes, not shape {list(x.shape)}")
    if align_corners is not None and mode not in _RANKS:
        raise Refusal(f"'align_corners' has no meaning in mode '{mode}'")
    if antialias and mode not in _ANTIALIASING:
        raise Refusal(f"'antialias' is for the modes {', '.join(_ANTIALIASING)}, not '{mode}'")
    if mode == "lanczos" and (align_corners or not antialias):
        raise Refusal("mode 'lanczos' needs antialias=True and align_corners=False")


def _factors(scale_factor: float | Sequence[float], rank: int) -> tuple[float, ...]:
    factors = tuple(scale_factor) if isinstance(scale_factor, Sequence) else (scale_factor,) * rank
    if len(factors) != rank or not all(0 < factor < math.inf for factor in factors):
        raise Refusal(f"'scale_factor' must be a positive number, or one for each of {rank} axes, not {scale_factor}")
    return factors


def _scaled(sizes: Shape, factors: Sequence[float]) -> Shape:
    scaled = tuple(math.floor(size * factor) for size, factor in zip(sizes, factors, strict=True))
    if 0 in scaled:
        raise Refusal(f"'scale_factor' shrinks the sizes {list(sizes)} to {list(scaled)}, which is empty")
    return scaled


def _nearest(old: int, new: int, step: float, exact: bool, small_image: bool) -> Array:
    """Round as PyTorch's forward pass does, since a position just short of an integer picks another pixel."""
    if small_image and not exact and new in (old, 2 * old):
        step = old / new
    if small_image or working_dtype.get() != "float64":
        step = float(np.float32(step))
    positions = ((np.arange(new) + (0.5 if exact else 0.0)) * step).astype(np.float32)
    sources: Array = np.minimum(positions.astype(np.int64), old - 1)
    return sources


def _interpolating(old: int, new: int, step: float, mode: Mode, align_corners: bool, antialias: bool) -> Taps:
    if align_corners:
        step = (old - 1) / (new - 1) if new > 1 else 0.0
    # PyTorch's antialiasing takes only the step from `align_corners`, and always centres the pixels.
    offset = 0.0 if align_corners and not antialias else 0.5
    centres = (np.arange(new) + offset) * step - offset
    if antialias:
        return filter_taps(centres, old, _ANTIALIASING[mode], max(step, 1.0), trim=True)
    return filter_taps(centres, old, cubic(BICUBIC_A) if mode == "bicubic" else TRIANGLE)


_GRID = {"shape": [1, 2, 3, 2], "range": [-1.4, 1.4]}


@function(
    sample("grid_sample(x, grid, align_corners=False)", x=(1, 2, 3, 4), grid=_GRID),
    sample("grid_sample(x, grid, 'nearest', 'border', True)", x=(1, 2, 3, 4), grid=_GRID),
    sample("grid_sample(x, grid, 'bicubic', 'reflection', False)", x=(1, 2, 3, 4), grid=_GRID),
    sample(
        "grid_sample(x, grid, padding_mode='reflection', align_corners=True)", x=(2, 1, 2, 3, 3), grid=(2, 1, 2, 2, 3)
    ),
)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: GridMode = "bilinear",
    padding_mode: GridPadding = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read images or volumes at the `(x, y[, z])` points of `grid`, where -1 and 1 are the ends of each axis."""
    if x.ndim not in (4, 5):
        raise Refusal(f"the input must have 4 or 5 axes, not shape {list(x.shape)}")
    return sample_grid(x, grid, mode, padding_mode, bool(align_corners))
