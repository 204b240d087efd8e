"""Regions of interest, and choosing among boxes."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import argmax, floor, to_int
from gaudit.engine.elementwise import where
from gaudit.engine.graph import Primitive, Role
from gaudit.engine.memory import reserve
from gaudit.engine.movement import concat, same_batch
from gaudit.engine.rows import as_index, take_along_last, take_rows
from gaudit.functions.axes import move_axis
from gaudit.functions.reductions import max_, sum_
from gaudit.functions.shapes import stack
from gaudit.onnx_import.registry import one_of, operator
from gaudit.onnx_import.values import Floats, Ints
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal

_NUDGES = (2.0**-32, 2.0**-32 / math.pi)  # Down and across.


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
    return values * (row_weights[..., None, None] * column_weights[:, None, None])[..., None]


def _largest_term(values: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """A tie goes to the term that grows as the region moves right and down, the side that the kinks take too."""

    def by_bin(terms: Tensor) -> Tensor:
        terms = terms.transpose((0, 1, 3, 5, 2, 4))
        return terms.reshape((*terms.shape[:4], terms.shape[4] * terms.shape[5]))

    nudged = (taps.weights + nudge * taps.slopes for taps, nudge in zip((rows, columns), _NUDGES, strict=True))
    winners = argmax(by_bin(_weighted(values, *nudged)))
    return take_along_last(by_bin(_weighted(values, rows.weights, columns.weights)), winners)[..., 0]


@operator("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    one_of("mode", mode, ("avg", "max"))
    one_of("coordinate_transformation_mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel"))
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
    adaptive = to_int(-floor(-extents / np.array([output_width, output_height]))).value if sampling_ratio <= 0 else 0
    grids, grid_of = np.unique(
        np.maximum(adaptive, np.full((count, 2), max(sampling_ratio, 1))), axis=0, return_inverse=True
    )

    table, images = move_axis(x, 1, -1).reshape((batch * height * width, channels)), as_index(batch_indices, batch)
    parts = []
    for number, (across, down) in enumerate(grids.tolist()):
        members = as_tensor(np.flatnonzero(grid_of == number))
        start, extent, image = (take_rows(whole, members) for whole in (starts, extents, images))
        rows = _axis_taps(start[:, 1], extent[:, 1], output_height, down, height)
        columns = _axis_taps(start[:, 0], extent[:, 0], output_width, across, width)
        pixels = (image[:, None, None] * height + rows.pixels)[..., None, None] * width + columns.pixels[:, None, None]
        values = take_rows(table, pixels)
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
    cells = []
    for image, *box in np.reshape(rois, (-1, 5)):
        left, top, right, bottom = (int(math.copysign(abs(edge * spatial_scale) + 0.5, edge)) for edge in box)
        for rows, columns in itertools.product(
            _bins(top, bottom, pooled_shape[0]), _bins(left, right, pooled_shape[1])
        ):
            cell = x[int(image), :, rows, columns]
            cells.append(max_(cell, (1, 2)) if cell.size else as_tensor(np.zeros(x.shape[1])))
    return move_axis(stack(cells).reshape((-1, *pooled_shape, x.shape[1])), -1, 1)


def _bins(first: int, last: int, count: int) -> list[slice]:
    extent = max(last - first + 1, 1)
    edges = ((first + at * extent // count, first - (-(at + 1) * extent // count)) for at in range(count))
    return [slice(max(start, 0), max(stop, 0)) for start, stop in edges]


def _survivors(boxes: Array, scores: Array, limit: int, overlap: float, least: float) -> list[int]:
    """Pick boxes, best first, and drop those that overlap a picked one by more than `overlap`."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(-1)
    waiting = np.argsort(-scores, kind="stable")
    waiting, picked = waiting[scores[waiting] > least], list[int]()
    while waiting.size and len(picked) < limit:
        best, waiting = waiting[0], waiting[1:]
        picked.append(best)
        shared = np.maximum(np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting]), 0).prod(-1)
        waiting = waiting[~((shared / (areas[best] + areas[waiting] - shared)).astype(np.float32) > overlap)]
    return picked


def _selected(boxes: Array, scores: Array, limit: int, overlap: float, least: float) -> Array:
    """List (image, class, box) for each survivor. The list is as long as it could be, and ends in rows of -1."""
    boxes, scores = same_batch(boxes, scores)
    replays, images, classes, count = scores.shape
    selected = np.full((replays, images * classes * min(limit, count), 3), -1)
    for replay in range(replays):
        rows = [
            (image, label, box)
            for image, label in np.ndindex(images, classes)
            for box in _survivors(boxes[replay, image], scores[replay, image, label], limit, overlap, least)
        ]
        selected[replay, : len(rows)] = np.reshape(rows, (-1, 3))
    return selected


_suppress = Primitive("non_max_suppression", Role.CHOOSES, _selected)


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: int = 0,
    iou_threshold: float = 0.0,
    score_threshold: float = -math.inf,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise Refusal(f"boxes of shape {list(boxes.shape)} do not fit scores of shape {list(scores.shape)}")
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = concat([centres - halves, centres + halves], -1)
    limit = max(max_output_boxes_per_class, 0)
    selected = _suppress(boxes, scores, limit=limit, overlap=iou_threshold, least=score_threshold)
    return selected[: int((selected.value[:, 0] >= 0).sum())]
