"""Choosing among boxes that overlap."""

import math

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.graph import Primitive, Role
from gaudit.engine.movement import concat, same_batch
from gaudit.onnx_import.registry import operator
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal


def _survivors(boxes: Array, scores: Array, limit: int, overlap: float, least: float) -> list[int]:
    """Pick boxes, best first, and drop those that overlap a picked one by more than `overlap`."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(-1)
    waiting = np.argsort(-scores, kind="stable")
    waiting, picked = waiting[scores[waiting] > least], list[int]()
    while waiting.size and len(picked) < limit:
        best, waiting = waiting[0], waiting[1:]
        picked.append(best)
        sides = np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting])
        intersection = np.maximum(sides, 0).prod(-1)
        union = areas[best] + areas[waiting] - intersection
        is_dropped = (intersection / union).astype(np.float32) > overlap  # In float32, as the threshold is.
        waiting = waiting[~is_dropped]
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
    count = int((selected.settle()[:, 0] >= 0).sum())
    return selected[:count]
