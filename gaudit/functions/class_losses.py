"""Losses over classes, for inputs of shape (classes,), (batch, classes) or (batch, classes, ...)."""

from gaudit.engine import Tensor
from gaudit.engine.choices import equal
from gaudit.engine.elementwise import where
from gaudit.engine.movement import sum_over
from gaudit.engine.rows import as_index, take_along_last, take_rows
from gaudit.functions.activations import log_softmax
from gaudit.functions.axes import move_axis
from gaudit.functions.losses import Reduction, chosen_reduction, reduce_losses
from gaudit.functions.registry import function, sample
from gaudit.records.errors import Refusal


def _classes_last(x: Tensor, weight: Tensor | None) -> Tensor:
    if not x.ndim:
        raise Refusal("the input must have an axis of classes, and is a single number")
    scores = move_axis(x, 1, -1) if x.ndim > 2 else x
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise Refusal(f"'weight' must have shape [{scores.shape[-1]}], one for each class, not {list(weight.shape)}")
    return scores


def _sum_over_classes(terms: Tensor, weight: Tensor | None) -> Tensor:
    return sum_over(terms if weight is None else terms * weight, [-1])[..., 0]


def _against_classes(
    log_probabilities: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: Reduction,
    smoothing: float = 0.0,
) -> Tensor:
    *positions, classes = log_probabilities.shape
    if list(target.shape) != positions:
        raise Refusal(f"a target of classes must have shape {positions}, not {list(target.shape)}")
    if target.is_bool:
        raise Refusal("a target of classes must hold integers, not True and False")
    ignored = equal(target, ignore_index)
    ids = as_index(where(ignored, 0, target), classes, negative=False)
    # Masked before the product, so that a -inf at an ignored position reaches neither factor's gradient.
    picked = where(ignored, 0.0, take_along_last(log_probabilities, ids[..., None])[..., 0])
    weights = where(ignored, 0.0, 1.0 if weight is None else take_rows(weight, ids))
    likelihoods = picked if weight is None else picked * weights
    if smoothing:
        uniform = _sum_over_classes(where(ignored[..., None], 0.0, log_probabilities), weight)
        likelihoods = likelihoods * (1 - smoothing) + uniform * (smoothing / classes)
    return reduce_losses(-likelihoods, reduction, weights)


_TARGETS = {"value": [2, 0, 1, 2], "dtype": "int64"}
_PIXEL_TARGETS = {"value": [[0, 2], [-100, 1]], "dtype": "int64"}
_WEIGHTS = {"value": [0.5, 1, 2], "grad": False}


@function(
    sample("nll_loss(x, t)", x=(4, 3), t=_TARGETS),
    sample("nll_loss(x, t, w, ignore_index=0)", x=(4, 3), t=_TARGETS, w=_WEIGHTS),
    sample("nll_loss(x, t, reduction='none')", x=(2, 3, 2), t=_PIXEL_TARGETS),
    selectors=["target"],
)
def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Minus the log-probability that `x` gives each target class. A mean divides by the targets' total `weight`."""
    reduction = chosen_reduction(reduction, size_average, reduce)
    return _against_classes(_classes_last(x, weight), target, weight, ignore_index, reduction)


@function(
    sample("cross_entropy(x, t)", x=(4, 3), t=_TARGETS),
    sample("cross_entropy(x, t, w, ignore_index=0, label_smoothing=0.2)", x=(4, 3), t=_TARGETS, w=_WEIGHTS),
    sample("cross_entropy(x, t, reduction='none')", x=(2, 3, 2), t=_PIXEL_TARGETS),
    sample("cross_entropy(x, t, w, label_smoothing=0.1)", x=(2, 3), t={"shape": [2, 3], "range": [0, 1]}, w=_WEIGHTS),
    selectors=["target"],
)
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of `log_softmax(x)`. A target of the same shape as `x` holds probabilities in place of classes."""
    if not 0 <= label_smoothing <= 1:
        raise Refusal(f"'label_smoothing' must be between 0 and 1, not {label_smoothing}")
    reduction = chosen_reduction(reduction, size_average, reduce)
    log_probabilities = log_softmax(_classes_last(x, weight), -1)
    if target.shape != x.shape:
        return _against_classes(log_probabilities, target, weight, ignore_index, reduction, label_smoothing)

    if not target.is_float:
        raise Refusal("a target of the input's shape holds probabilities, so it must be floating-point")
    if ignore_index >= 0:
        raise Refusal("'ignore_index' has no meaning for a target of probabilities")
    probabilities = _classes_last(target, weight)
    if label_smoothing and x.size:
        probabilities = probabilities * (1 - label_smoothing) + label_smoothing / probabilities.shape[-1]
    return reduce_losses(-_sum_over_classes(log_probabilities * probabilities, weight), reduction)
