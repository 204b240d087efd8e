"""Losses that compare element with element."""

from typing import Literal, TypeAlias, TypeVar

from gaudit.engine import Tensor
from gaudit.engine.elementwise import exp, logaddexp, where, xlogy
from gaudit.engine.movement import broadcast_to, sum_over
from gaudit.functions.piecewise import abs_
from gaudit.functions.registry import function, sample
from gaudit.functions.rounding import inexact
from gaudit.records.errors import Refusal

Reduction: TypeAlias = Literal["none", "mean", "sum"]
Named = TypeVar("Named", bound=str)


def reduce_losses(losses: Tensor, reduction: Reduction, weights: Tensor | None = None) -> Tensor:
    """A mean divides by the sum of the `weights`, which the losses already include, or else by their number."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return _total(losses)
    return _total(losses) / (float(losses.size) if weights is None else _total(weights))


def _total(x: Tensor) -> Tensor:
    return sum_over(x, range(x.ndim)).reshape(())


def chosen_reduction(reduction: Named, size_average: bool | None, reduce: bool | None) -> Named | Reduction:
    """PyTorch's two older arguments overrule `reduction` when either is given."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is False:
        return "none"
    return "sum" if size_average is False else "mean"


def _weighted(losses: Tensor, x: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    if weight.shape != x.shape:
        raise Refusal(f"'weight' must have the input's shape, {list(x.shape)}, not {list(weight.shape)}")
    return losses * weight


_POSITIVE = {"shape": [2, 3], "range": [0.2, 2]}
_PROBABILITIES = {"shape": [2, 3], "range": [0.05, 0.95]}


@function(
    sample("mse_loss(x, t)", x=(2, 3), t=(2, 3)),
    sample("mse_loss(x, t, weight=w)", x=(2, 3), t=(2, 3), w=_POSITIVE),
    sample("mse_loss(x, t, reduction='none')", x=(2, 3), t=(3,)),
)
def mse_loss(
    x: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`(x - target)**2`, reduced. With a `weight`, the mean is a weighted one."""
    losses = _weighted((x - target) ** 2, x, weight)
    return reduce_losses(losses, chosen_reduction(reduction, size_average, reduce), weight)


@function(
    sample("l1_loss(x, t, reduction='sum')", x=(2, 3), t=(2, 3)),
    sample("l1_loss(x, t, weight=w)", x=(2, 3), t=(2, 3), w=_POSITIVE),
    sample("l1_loss(x, t)", x={"value": [1, 2, 3]}, t={"value": [0, 2, 4]}),
)
def l1_loss(
    x: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`abs(x - target)`, reduced, with slope 0 where they are equal. With a `weight`, the mean is a weighted one."""
    losses = _weighted(abs_(x - target), x, weight)
    return reduce_losses(losses, chosen_reduction(reduction, size_average, reduce), weight)


@function(
    sample("huber_loss(x, t)", x=(2, 3), t=(2, 3)),
    sample("huber_loss(x, t, 'none', 0.5, w)", x=(2, 3), t=(2, 3), w=_POSITIVE),
)
def huber_loss(
    x: Tensor, target: Tensor, reduction: Reduction = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line beyond it, reduced."""
    if not delta > 0:
        raise Refusal(f"'delta' must be positive, not {delta}")
    difference = x - target
    slope = where(difference >= delta, delta, where(difference <= -delta, -delta, difference))
    return reduce_losses(_weighted(slope * (difference - slope / 2.0), x, weight), reduction)


@function(
    sample("binary_cross_entropy_with_logits(x, t)", x=(2, 3), t=_PROBABILITIES),
    sample("binary_cross_entropy_with_logits(x, t)", x={"value": [0, 0, -30, 30]}, t={"value": [0, 1, 1, 0]}),
    sample(
        "binary_cross_entropy_with_logits(x, t, w, reduction='none', pos_weight=p)",
        x=(2, 3),
        t=_PROBABILITIES,
        w={"value": [[0.5], [2]], "grad": False},
        p={"value": [3, 1, 0.5], "grad": False},
    ),
)
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`-weight * (pos_weight * target * log(sigmoid(x)) + (1 - target) * log(sigmoid(-x)))`, reduced."""
    if target.shape != x.shape:
        raise Refusal(f"the target must have the input's shape, {list(x.shape)}, not {list(target.shape)}")
    positive = target * (1.0 if pos_weight is None else broadcast_to(pos_weight, x.shape))
    # Each term keeps its digits here, but honest kernels take `sigmoid(x) - target` and `x - x * target`.
    size = abs_(positive) + 1.0
    if_positive = inexact(positive, size, of=x) * logaddexp(-x, 0.0)
    if_negative = inexact(1.0 - target, size, of=x) * logaddexp(x, 0.0)
    losses = if_positive + if_negative
    if weight is not None:
        losses = losses * broadcast_to(weight, x.shape)
    return reduce_losses(losses, chosen_reduction(reduction, size_average, reduce))


@function(
    sample("kl_div(x, t, reduction='batchmean')", x=(2, 3), t=_PROBABILITIES),
    sample("kl_div(x, t, reduction='none', log_target=True)", x=(2, 3), t=(2, 3)),
    sample("kl_div(x, t, reduction='sum')", x=(3,), t={"value": [0, 0.25, 0.75], "grad": False}),
)
def kl_div(
    x: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: Literal["none", "mean", "sum", "batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - x)` for log-probabilities `x`, reduced. `batchmean` divides by the first size only."""
    losses = exp(target) * (target - x) if log_target else xlogy(target, target) - target * x
    if reduction != "batchmean":
        return reduce_losses(losses, chosen_reduction(reduction, size_average, reduce))
    total = reduce_losses(losses, chosen_reduction("sum", size_average, reduce))
    return total / float(x.shape[0]) if x.ndim else total
