"""Reductions, running sums and products, and ranking."""

from collections.abc import Callable
from typing import TypeAlias

from gaudit.engine import Tensor, as_tensor, choices
from gaudit.engine.elementwise import log, sqrt
from gaudit.engine.movement import broadcast_to, cumsum, pad
from gaudit.engine.rows import take_along_last
from gaudit.functions import reductions
from gaudit.functions.axes import along, checked_axes, checked_axis, count_over, move_axis, reduced_shape
from gaudit.functions.piecewise import abs_
from gaudit.functions.shapes import flip
from gaudit.onnx_import.numbers import neutral_for
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.values import Ints, Typed
from gaudit.records.errors import Refusal

Reducer: TypeAlias = Callable[[Tensor, tuple[int, ...]], Tensor]


def _reduction(name: str, reducer: Reducer) -> None:
    @operator(name)
    def apply(x: Typed, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        tensor = x.tensor
        over = checked_axes(axes if axes or noop_with_empty_axes else None, tensor.ndim)
        shape = reduced_shape(tensor.shape, over, bool(keepdims))
        if name in ("ReduceMax", "ReduceMin") and not count_over(tensor, over):
            return broadcast_to(as_tensor(neutral_for(x.dtype, largest=name == "ReduceMax")), shape)
        return reducer(tensor, over).reshape(shape)


_reduction("ReduceSum", reductions.sum_)
_reduction("ReduceMean", reductions.mean)
_reduction("ReduceProd", reductions.prod)
_reduction("ReduceMax", reductions.max_)
_reduction("ReduceMin", reductions.min_)
_reduction("ReduceLogSumExp", reductions.logsumexp)
_reduction("ReduceLogSum", lambda x, axes: log(reductions.sum_(x, axes)))
_reduction("ReduceSumSquare", lambda x, axes: reductions.sum_(x * x, axes))
_reduction("ReduceL1", lambda x, axes: reductions.sum_(abs_(x), axes))
# The standard's formula, whose gradient at zero is NaN.
_reduction("ReduceL2", lambda x, axes: sqrt(reductions.sum_(x * x, axes)))


def _position(name: str, search: Callable[..., Tensor]) -> None:
    @operator(name)
    def apply(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        found = search(flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found


_position("ArgMax", reductions.argmax)
_position("ArgMin", reductions.argmin)


def _running(name: str, accumulate: Callable[[Tensor], Tensor], start: int) -> None:
    @operator(name)
    def apply(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        def on_rows(rows: Tensor) -> Tensor:
            rows = rows[..., ::-1] if reverse else rows
            totals = accumulate(pad(rows, [(1, 0)], start)[..., :-1] if exclusive else rows)
            return totals[..., ::-1] if reverse else totals

        return along(x, axis, on_rows)


_running("CumSum", cumsum, 0)
_running("CumProd", reductions.running_product, 1)


@operator("TopK")
def top_k(x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    rows = move_axis(x, checked_axis(axis, x.ndim), -1)
    size = rows.shape[-1]
    if not 0 <= k <= size:
        raise Refusal(f"k = {k} is out of range for an axis of size {size}")
    # Sorting backwards keeps the first of equal values first, and NaN largest.
    order = size - 1 - choices.argsort(rows[..., ::-1])[..., ::-1] if largest else choices.argsort(rows)
    best = order[..., :k]
    return move_axis(take_along_last(rows, best), -1, axis), move_axis(best, -1, axis)
