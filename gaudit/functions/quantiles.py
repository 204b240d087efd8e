"""Medians and quantiles, with NumPy's signatures."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from gaudit.engine import Tensor, as_tensor, choices
from gaudit.engine.elementwise import where
from gaudit.engine.movement import broadcast_to, cumsum, mean_of_marked, sum_over
from gaudit.engine.rows import take_along_last
from gaudit.functions.axes import Axes, count_over, merge_at_end, move_axis, ravel, reduced_axes, reduced_shape
from gaudit.functions.piecewise import as_float, as_number, clip
from gaudit.functions.registry import Spelling, function, sample
from gaudit.functions.spellings import keepdims_after_axis
from gaudit.records.errors import Refusal

Method: TypeAlias = Literal[
    "linear",
    "lower",
    "higher",
    "midpoint",
    "nearest",
    "inverted_cdf",
    "averaged_inverted_cdf",
    "closest_observation",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "median_unbiased",
    "normal_unbiased",
]
# Hyndman and Fan's alpha and beta: the k-th of n values is the quantile (k - alpha) / (n + 1 - alpha - beta).
_PLOTTING_POSITIONS = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_TIES = {"value": [[1, 3, 3, 0, 3], [2, 2, -1, 2, 5]]}


def _rows(x: Tensor, axes: Sequence[int]) -> Tensor:
    if not count_over(x, axes):
        raise Refusal(f"an empty axis of shape {list(x.shape)} has no quantile")
    return merge_at_end(as_number(x), axes)


def _ranked(rows: Tensor, ranks: Tensor) -> Tensor:
    """The elements that have these ranks in each row. Equal ones keep their order, and a NaN takes every rank."""
    order, last = choices.argsort(rows), rows.shape[-1] - 1
    ranks = choices.to_int(clip(ranks, as_tensor(0), as_tensor(last)))
    has_nan = sum_over(choices.isnan(rows), [-1]) > 0
    return take_along_last(rows, take_along_last(order, where(has_nan, last, ranks)))


@function(
    *(sample(f"median(x{more})", x=(2, 3, 2)) for more in ("", ", 1", ", axis=(0, -1)", ", dim=-1, keepdim=True")),
    sample("median(x) + median(x, 1) + median(x[0])", x=_TIES),
    sample("torch.median(x) + torch.median(x, 1)", x=(2, 4)),
    sample("median(x)", x=()),
    respell=keepdims_after_axis,
)
def median(
    x: Tensor,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    *,
    lower: bool = False,
) -> Tensor:
    """The middle value over the axes, by default all. Of two, it is their mean, or with `lower` PyTorch's choice.

    With no `axis`, equal values share the gradient. Otherwise it goes to the one that a stable sort puts there.
    """
    axes = reduced_axes(x, axis)
    rows = _rows(x, axes)

    def at(rank: int) -> Tensor:
        found = _ranked(rows, as_tensor([rank]))
        shares = axis is None and x.is_float
        return mean_of_marked(rows, choices.equal(rows, found) | choices.isnan(rows)) if shares else found

    count = rows.shape[-1]
    middle = at((count - 1) // 2)
    if not lower:
        middle = as_float(middle) if count % 2 else middle / 2 + at(count // 2) / 2
    return middle.reshape(reduced_shape(x.shape, axes, keepdims))


def _interpolated(rows: Tensor, q: Tensor, alpha: float, beta: float) -> Tensor:
    last = rows.shape[-1] - 1
    rank = q * (last + 2 - alpha - beta) + (alpha - 1)
    if (alpha, beta) != (1, 1):
        rank = clip(rank, as_tensor(0), as_tensor(last))
    below = clip(choices.floor(rank), None, as_tensor(max(last - 1, 0)))
    low, high, share = _ranked(rows, below), _ranked(rows, below + 1), rank - below
    return where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))


def _nearest_ranks(count: int, q: Tensor, method: Method) -> list[Tensor]:
    """For the methods that do not interpolate: the one rank to take, or the two to average."""
    rank, share = q * (count - 1), q * count
    match method:
        case "lower":
            return [choices.floor(rank)]
        case "higher":
            return [choices.ceil(rank)]
        case "midpoint":
            return [choices.floor(rank), choices.ceil(rank)]
        case "nearest":
            return [choices.rint(rank)]
        case "inverted_cdf":
            return [choices.ceil(share) - 1]
        case "averaged_inverted_cdf":
            return [choices.ceil(share) - 1, choices.floor(share)]
    return [choices.rint(share) - 1]


def _weighted_rank(x: Tensor, axes: Sequence[int], q: Tensor, weights: Tensor) -> Tensor:
    """The first rank at which the running share of the weights reaches `q`."""
    rows = merge_at_end(x, axes)
    if weights.shape not in (x.shape, tuple(x.shape[axis] for axis in axes)):
        raise Refusal(f"'weights' must have the shape of x or of the reduced axes, not {list(weights.shape)}")
    weights = merge_at_end(weights, axes) if weights.shape == x.shape else broadcast_to(ravel(weights), rows.shape)
    if (weights.value < 0).any() or not weights.value.any(-1).all():
        raise Refusal("'weights' must not be negative, nor all zero")
    running = cumsum(take_along_last(weights, choices.argsort(rows)))[..., None, :]
    return sum_over((running / running[..., -1:] < q[:, None]) | choices.equal(running, 0), [-1])[..., 0]


def _keepdims_after_q_and_axis(args: list[Any], keywords: dict[str, Any]) -> Spelling:
    rest, keywords = keepdims_after_axis(args[1:], keywords)
    return [*args[:1], *rest], keywords


@function(
    sample("quantile(x, 0.3)", x=(2, 3)),
    sample("quantile(x, [0, 0.4, 0.5, 1], 1, keepdims=True)", x=_TIES),
    sample("quantile(x, q, axis=(0, -1))", x=(2, 3, 2), q={"value": [0.2, 0.9]}),
    sample("quantile(x, 0.6, 0, True, interpolation='nearest')", x=(4, 2)),
    *(sample(f"quantile(x, [0.3, 1], -1, method='{each}')", x=(2, 5)) for each in ("lower", "higher", "midpoint")),
    sample("quantile(x, [0.05, 0.4], 1, method='hazen')", x=(2, 5)),
    aliases={"interpolation": "method"},
    respell=_keepdims_after_q_and_axis,
)
def quantile(
    x: Tensor,
    q: Tensor,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    method: Method = "linear",
    keepdims: bool = False,
    *,
    weights: Tensor | None = None,
) -> Tensor:
    """The values below which the shares `q` of the elements lie, over the axes, by default all.

    The axes of `q` come first in the result. Only `method="inverted_cdf"` takes `weights`.
    """
    if not np.all((q.value >= 0) & (q.value <= 1)):
        raise Refusal("'q' must be between 0 and 1")
    if weights is not None and method != "inverted_cdf":
        raise Refusal(f"'weights' need method='inverted_cdf', not '{method}'")
    axes, shares = reduced_axes(x, axis), as_float(ravel(q))
    rows = _rows(x, axes)
    if weights is not None:
        found = _ranked(rows, _weighted_rank(x, axes, shares, weights))
    elif method in _PLOTTING_POSITIONS:
        found = _interpolated(rows, shares, *_PLOTTING_POSITIONS[method])
    else:
        found, *others = (_ranked(rows, ranks) for ranks in _nearest_ranks(rows.shape[-1], shares, method))
        found = found / 2 + others[0] / 2 if others else found
    return move_axis(found, -1, 0).reshape(q.shape + reduced_shape(x.shape, axes, keepdims))
