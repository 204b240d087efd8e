"""Resizing, one axis at a time, and sampling at a grid."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.elementwise import where
from gaudit.engine.memory import reserve
from gaudit.functions.axes import checked_axes
from gaudit.functions.grids import GridMode, GridPadding, sample_grid
from gaudit.functions.taps import TRIANGLE, cubic, filter_taps, resample
from gaudit.onnx_import.registry import operator, option
from gaudit.onnx_import.values import Floats, Ints
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda centres: np.ceil(centres - 0.5),
    "round_prefer_ceil": lambda centres: np.floor(centres + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_GRID_MODES: dict[str, GridMode] = {
    "linear": "bilinear",
    "bilinear": "bilinear",
    "nearest": "nearest",
    "cubic": "bicubic",
    "bicubic": "bicubic",
}

AspectPolicy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]


class Stretch(NamedTuple):
    """How one axis is resized. `new` is `old * scale`, rounded."""

    old: int
    new: int
    scale: float

    def centres(self, transformation: str, start: float, end: float) -> Array:
        """Where each output lies in the input. `start` and `end` bound a crop, as shares of the axis."""
        old, new, scale = self
        reserve((new,))
        x = np.arange(new, dtype=float)
        half_pixel = (x + 0.5) / scale - 0.5
        cropped = start + x * (end - start) / (new - 1) if new > 1 else x + (start + end) / 2
        transformations = {
            "half_pixel": half_pixel,
            "half_pixel_symmetric": half_pixel + old / 2 * (1 - new / (old * scale)),
            "pytorch_half_pixel": half_pixel if new > 1 else x,
            "align_corners": x * (old - 1) / max(new - 1, 1),
            "asymmetric": x / scale,
            "tf_half_pixel_for_nn": (x + 0.5) / scale,
            "tf_crop_and_resize": cropped * (old - 1),
        }
        return option("coordinate_transformation_mode", transformation, transformations)


def _stretches(old_sizes: Ints, scales: Floats, sizes: Ints, policy: AspectPolicy) -> list[Stretch]:
    if len(sizes or scales) != len(old_sizes):
        raise Refusal(f"it needs either scales or sizes for {len(old_sizes)} axes, not {list(sizes or scales)}")
    if not sizes:
        if not all(0 < scale < math.inf for scale in scales):
            raise Refusal(f"the scales must be positive, not {list(scales)}")
        # Runtimes multiply in float32, where 10 times 0.7 is 7.
        return [Stretch(old, int(np.float32(old * scale)), scale) for old, scale in zip(old_sizes, scales, strict=True)]
    exact = [Stretch(old, new, new / old if old else 1.0) for old, new in zip(old_sizes, sizes, strict=True)]
    if policy == "stretch":
        return exact
    scale = (min if policy == "not_larger" else max)(stretch.scale for stretch in exact)
    return [Stretch(old, math.floor(old * scale + 0.5), scale) for old in old_sizes]


def _nearest_sources(centres: Array, size: int, nearest_mode: str) -> Array:
    # In float32 first, so that a centre that is meant to lie on a boundary does.
    sources = option("nearest_mode", nearest_mode, _NEAREST)(centres.astype(np.float32))
    return np.clip(sources, 0, size - 1).astype(np.int64)


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Floats = (),
    scales: Floats = (),
    sizes: Ints = (),
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: AspectPolicy = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    axes = checked_axes(axes, x.ndim)
    kernel = option("mode", mode, {"nearest": None, "linear": TRIANGLE, "cubic": cubic(cubic_coeff_a)})
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    region = roi if crops and roi else [0.0] * len(axes) + [1.0] * len(axes)
    stretches = _stretches([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    outside = np.zeros((), bool)  # The outputs that a crop takes from beyond the input.
    for position, (axis, stretch) in enumerate(zip(axes, stretches, strict=True)):
        start, end = region[position :: len(axes)]
        if (stretch.scale, start, end) == (1, 0, 1):
            continue
        centres = stretch.centres(coordinate_transformation_mode, start, end)
        if crops:
            beyond = (centres < 0) | (centres > stretch.old - 1)
            outside = outside | beyond.reshape((-1,) + (1,) * (x.ndim - 1 - axis))
            centres = np.clip(centres, 0, stretch.old - 1)
        if kernel is None:
            x = resample(x, axis, _nearest_sources(centres, stretch.old, nearest_mode))
        else:
            widening = max(1 / stretch.scale, 1.0) if antialias else 1.0
            x = resample(x, axis, *filter_taps(centres, stretch.old, kernel, widening, trim=bool(exclude_outside)))
    return where(outside, extrapolation_value, x) if outside.any() else x


@operator("Upsample")
@operator("Resize")
def upsample(x: Tensor, scales: Floats, *, mode: str = "nearest") -> Tensor:
    """Before opset 11 there was one transformation. Nearest rounds down when enlarging, and up when shrinking."""
    for axis, scale in zip(range(x.ndim), scales, strict=True):
        x = resize(
            x,
            scales=[scale],
            axes=[axis],
            coordinate_transformation_mode="asymmetric",
            mode="linear" if mode == "bilinear" else mode,
            nearest_mode="floor" if scale >= 1 else "ceil",
        )
    return x


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: GridPadding = "zeros"
) -> Tensor:
    return sample_grid(x, grid, option("mode", mode, _GRID_MODES), padding_mode, bool(align_corners))
