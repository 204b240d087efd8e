"""Running sums, products and extremes, and sorting."""

import math
from typing import Literal

from gaudit.engine import Tensor, choices, movement
from gaudit.engine.elementwise import logaddexp, where
from gaudit.engine.rows import take_along_last
from gaudit.functions.axes import along, at_least_1d, doublings
from gaudit.functions.piecewise import as_float, as_number, cast_if_given
from gaudit.functions.reductions import running_product
from gaudit.functions.registry import Sample, function, sample
from gaudit.records.errors import Refusal

_TIES = {"value": [[1, 3, 3, 0, 1], [2, 2, -1, -1, 2]]}


def _along_axes(name: str) -> list[Sample]:
    return [
        sample(f"{name}(x, 1)", x=(2, 3, 2)),
        sample(f"{name}(x, dim=-1)", x=_TIES),
        sample(f"{name}(x, axis=0)", x=(1, 3)),
        sample(f"{name}(x, axis=1)", x=(2, 0)),
    ]


@function(*_along_axes("cumsum"), sample("cumsum(x)", x=(2, 3)))
def cumsum(x: Tensor, axis: int | None = None, dtype: str | None = None, out: None = None) -> Tensor:
    """The running sum along the axis, or of the flattened tensor."""
    return cast_if_given(along(at_least_1d(cast_if_given(x, dtype)), axis, movement.cumsum), dtype)


@function(
    *_along_axes("cumprod"),
    sample("cumprod(x)", x=(2, 3)),
    sample("cumprod(x, 1)", x={"value": [[2, 0, 3, 4], [0, 2, 0, 3]]}),
)
def cumprod(x: Tensor, axis: int | None = None, dtype: str | None = None, out: None = None) -> Tensor:
    """The running product along the axis, or of the flattened tensor. Its gradient is right at zeros."""
    return cast_if_given(along(at_least_1d(cast_if_given(x, dtype)), axis, running_product), dtype)


def add_logs(a: Tensor, b: Tensor) -> Tensor:
    """`logaddexp`, with a gradient of zero where both are -inf."""
    neither = choices.equal(a, -math.inf) & choices.equal(b, -math.inf)
    return where(neither, -math.inf, logaddexp(where(neither, 0.0, a), b))


@function(*_along_axes("logcumsumexp"))
def logcumsumexp(x: Tensor, axis: int) -> Tensor:
    """`log(cumsum(exp(x)))` along the axis, without overflow."""

    def running(rows: Tensor) -> Tensor:
        # No one shift suits every prefix, so they are joined in pairs. Each round doubles the reach.
        for reach in doublings(rows.shape[-1]):
            rows = movement.concat([rows[..., :reach], add_logs(rows[..., reach:], rows[..., :-reach])], -1)
        return rows

    return along(as_float(x), axis, running)


@function(*_along_axes("cummax"))
def cummax(x: Tensor, axis: int) -> Tensor:
    """The running maximum, without PyTorch's indices. The latest of equal values gets the gradient."""
    return along(x, axis, lambda rows: take_along_last(rows, choices.running_argmax(rows)))


@function(*_along_axes("cummin"))
def cummin(x: Tensor, axis: int) -> Tensor:
    """The running minimum, without PyTorch's indices. The latest of equal values gets the gradient."""
    return along(x, axis, lambda rows: take_along_last(rows, choices.running_argmax(-as_number(rows))))


def _sorted(rows: Tensor, descending: bool, count: int | None = None) -> Tensor:
    """The first `count` in order. Equal values keep their order, and NaN is the largest."""
    if not descending:
        return take_along_last(rows, choices.argsort(rows)[..., :count])
    backwards = rows[..., ::-1]
    return take_along_last(backwards, choices.argsort(backwards)[..., ::-1][..., :count])


@function(*_along_axes("sort"), sample("sort(x, descending=True)", x=_TIES), sample("sort(x, None)", x=(2, 3)))
def sort(
    x: Tensor,
    axis: int | None = -1,
    kind: Literal["quicksort", "mergesort", "heapsort", "stable"] | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """The sorted values, without PyTorch's indices. The sort is stable whatever `kind` and `stable` allow."""
    return along(x, axis, lambda rows: _sorted(rows, descending))


@function(
    sample("topk(x, 2)", x=(2, 5)),
    sample("topk(x, 2, 0, largest=False)", x=(4, 3)),
    sample("topk(x, 0)", x=(2, 3)),
)
def topk(x: Tensor, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> Tensor:
    """The `k` largest or smallest values, always in order, without PyTorch's indices. Of equal ones, the first."""

    def best(rows: Tensor) -> Tensor:
        if not 0 <= k <= rows.shape[-1]:
            raise Refusal(f"k = {k} is out of range for an axis of size {rows.shape[-1]}")
        return _sorted(rows, largest, k)

    return along(x, axis, best)
