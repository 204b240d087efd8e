"""Losses over classes."""

from gaudit.engine import Tensor
from gaudit.functions.class_losses import nll_loss
from gaudit.functions.losses import Reduction
from gaudit.onnx_import.ops.activations import log_softmax
from gaudit.onnx_import.registry import operator, option

_REDUCTIONS: dict[str, Reduction] = {"none": "none", "sum": "sum", "mean": "mean"}
_NO_CLASS = -(2**63)


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = _NO_CLASS, reduction: str = "mean"
) -> Tensor:
    return nll_loss(x, target, weight, ignore_index=ignore_index, reduction=option("reduction", reduction, _REDUCTIONS))


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = _NO_CLASS,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    logs = log_softmax(scores, 1)
    return negative_log_likelihood_loss(logs, labels, weight, ignore_index=ignore_index, reduction=reduction), logs
