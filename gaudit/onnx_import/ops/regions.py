"""Pooling regions of interest."""

import itertools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import argmax, ceil, floor, to_int
from gaudit.engine.elementwise import where
from gaudit.engine.memory import reserve, reserve_parts
from gaudit.engine.movement import broadcast_to, concat
from gaudit.engine.rows import as_index, take_along_last, take_rows
from gaudit.functions.axes import move_axis
from gaudit.functions.reductions import max_, sum_
from gaudit.functions.shapes import stack
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.values import Floats, Ints
from gaudit.records.dtypes import Array

_NUDGES = (2.0**-32, 2.0**-32 / math.pi)  # Down and across. Their ratio is irrational, so that they never cancel.


class Taps(NamedTuple):
    """The two pixels around each sample of each region along one axis, as (regions, bins, 2 * samples)."""

    pixels: Tensor
    weights: Tensor
    slopes: Tensor  # Of the weights, as the sample moves right.


def _axis_taps(start: Tensor, extent: Tensor, bins: int, samples: int, size: int) -> Taps:
    reserve((start.size, bins, samples))
    fractions = (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) / bins
    position = start[:, None, None] + extent[:, None, None] * fractions
    near = (position >= -1) & (position <= size)
    # Each kink takes the slope on its right, as `floor` does, so that together they give that of one real piece.
    slope = where((position >= 0) & (position < size - 1), 1.0, 0.0)
    position = where(position >= 0, where(position < size - 1, position, size - 1.0), 0.0)
    low = floor(position)
    pixels = to_int(concat([low, where(low < size - 1, low + 1, low)], -1))
    weights = concat([where(near, 1 - (position - low), 0.0), where(near, position - low, 0.0)], -1)
    return Taps(pixels, weights, concat([-slope, slope], -1))


def _weighted(values: Tensor, row_weights: Tensor, column_weights: Tensor) -> Tensor:
    """Weigh values of shape (regions, rows of bins, their taps, columns of bins, their taps, channels)."""
    return values * (row_weights[..., None, None] * column_weights[:, None, None])[..., None]


def _largest_term(values: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """A tie goes to the term that grows as the region moves right and down, the side that the kinks take too."""

    def by_bin(terms: Tensor) -> Tensor:
        terms = terms.transpose((0, 1, 3, 5, 2, 4))
        return terms.reshape((*terms.shape[:4], terms.shape[4] * terms.shape[5]))

    nudged = (taps.weights + nudge * taps.slopes for taps, nudge in zip((rows, columns), _NUDGES, strict=True))
    winners = argmax(by_bin(_weighted(values, *nudged)))
    return take_along_last(by_bin(_weighted(values, rows.weights, columns.weights)), winners)[..., 0]


def _pixels_at(x: Tensor, images: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """Read each region's image at each pair of its taps, in the shape that `_weighted` takes."""
    batch, channels, height, width = x.shape
    table = move_axis(x, 1, -1).reshape((batch * height * width, channels))
    lines = images[:, None, None] * height + rows.pixels
    return take_rows(table, lines[..., None, None] * width + columns.pixels[:, None, None])


def _samples_per_bin(extents: Tensor, bins: tuple[int, int], sampling_ratio: int) -> Array:
    """Return (across, down) for each region: `sampling_ratio` if it is set, and else one sample for each pixel."""
    if sampling_ratio > 0:
        return np.full(extents.shape, sampling_ratio)
    return np.maximum(to_int(ceil(extents / np.array(bins))).settle(), 0)


@operator("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    (batch, channels, height, width), count = x.shape, rois.shape[0]
    if not count:
        return as_tensor(np.empty((0, channels, output_height, output_width)))
    corners = rois.reshape((count, 2, 2)) * spatial_scale
    starts, extents = corners[:, 0], corners[:, 1] - corners[:, 0]
    if coordinate_transformation_mode == "half_pixel":
        starts = starts - 0.5
    else:
        extents = where(extents < 1, 1.0, extents)
    # How many samples a bin takes is a shape. Regions that agree on it are pooled together.
    samples = _samples_per_bin(extents, (output_width, output_height), sampling_ratio)
    grids, grid_of = np.unique(samples, axis=0, return_inverse=True)

    images = as_index(batch_indices, batch)
    parts = []
    for number, (across, down) in enumerate(grids.tolist()):
        members = as_tensor(np.flatnonzero(grid_of == number))
        if not across * down:  # An empty or inverted box has no sample, and runtimes give zeros.
            parts.append(broadcast_to(as_tensor(0.0), (members.size, output_height, output_width, channels)))
            continue
        start, extent, image = (take_rows(whole, members) for whole in (starts, extents, images))
        rows = _axis_taps(start[:, 1], extent[:, 1], output_height, down, height)
        columns = _axis_taps(start[:, 0], extent[:, 0], output_width, across, width)
        values = _pixels_at(x, image, rows, columns)
        if mode == "max":  # Runtimes take the largest of the weighted pixels, not of the interpolated samples.
            parts.append(_largest_term(values, rows, columns))
        else:
            parts.append(sum_(_weighted(values, rows.weights, columns.weights), (2, 4)) / (across * down))
    original_order = np.argsort(np.argsort(grid_of.reshape(-1), kind="stable"))
    return move_axis(take_rows(concat(parts, 0), as_tensor(original_order)), -1, 1)


@operator("RoiAlign")
def roi_align_unshifted(x: Tensor, rois: Tensor, batch_indices: Tensor, **settings: Any) -> Tensor:
    return roi_align(x, rois, batch_indices, coordinate_transformation_mode="output_half_pixel", **settings)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Floats, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Tensor:
    reserve((len(rois), x.shape[1], *pooled_shape))
    reserve_parts(len(rois) // 5 * math.prod(pooled_shape))
    cells = []
    for image, *box in np.reshape(rois, (-1, 5)):  # Each is its image's number, and then its four edges.
        left, top, right, bottom = (_nearest_pixel(edge * spatial_scale) for edge in box)
        down, across = _bins(top, bottom, pooled_shape[0]), _bins(left, right, pooled_shape[1])
        for rows, columns in itertools.product(down, across):
            cell = x[int(image), :, rows, columns]
            cells.append(max_(cell, (1, 2)) if cell.size else as_tensor(np.zeros(x.shape[1])))
    return move_axis(stack(cells).reshape((-1, *pooled_shape, x.shape[1])), -1, 1)


def _nearest_pixel(number: float) -> int:
    """Round halves away from zero, as runtimes do."""
    return int(math.copysign(abs(number) + 0.5, number))


def _bins(first: int, last: int, count: int) -> list[slice]:
    """Cover the pixels from `first` to `last` with so many slices, which overlap where they share a pixel."""
    extent = max(last - first + 1, 1)
    starts = (first + number * extent // count for number in range(count))
    stops = (first + math.ceil(number * extent / count) for number in range(1, count + 1))
    return [slice(max(start, 0), max(stop, 0)) for start, stop in zip(starts, stops, strict=True)]
