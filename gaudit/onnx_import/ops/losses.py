"""Losses over classes."""

from gaudit.engine import Tensor
from gaudit.functions.activations import log_softmax
from gaudit.functions.class_losses import nll_loss
from gaudit.functions.losses import Reduction
from gaudit.onnx_import.registry import operator

_NO_CLASS = -(2**63)  # Unlike PyTorch, ONNX ignores no target by default.


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = _NO_CLASS,
    reduction: Reduction = "mean",
) -> Tensor:
    return nll_loss(x, target, weight, ignore_index=ignore_index, reduction=reduction)


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = _NO_CLASS,
    reduction: Reduction = "mean",
) -> tuple[Tensor, Tensor]:
    log_probabilities = log_softmax(scores, 1)
    loss = nll_loss(log_probabilities, labels, weight, ignore_index=ignore_index, reduction=reduction)
    return loss, log_probabilities
