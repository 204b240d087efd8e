"""PyTorch's losses, composed from `jnp` and `jax.nn`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy

from gaudit.functions.losses import chosen_reduction


def _reduce(losses: Array, reduction: str, weights: Array | None = None) -> Array:
    if reduction == "mean":
        return losses.mean() if weights is None else losses.sum() / weights.sum()
    return losses.sum() if reduction == "sum" else losses


def _weighted(losses: Array, weight: Array | None) -> Array:
    return losses if weight is None else losses * weight


def mse_loss(x: Array, target: Array, size_average: Any, reduce: Any, reduction: str, weight: Any) -> Array:
    return _reduce(_weighted(jnp.square(x - target), weight), chosen_reduction(reduction, size_average, reduce), weight)


def l1_loss(x: Array, target: Array, size_average: Any, reduce: Any, reduction: str, weight: Any) -> Array:
    return _reduce(_weighted(jnp.abs(x - target), weight), chosen_reduction(reduction, size_average, reduce), weight)


def huber_loss(x: Array, target: Array, reduction: str, delta: float, weight: Any) -> Array:
    error = x - target
    losses = jnp.where(jnp.abs(error) < delta, jnp.square(error) / 2, delta * (jnp.abs(error) - delta / 2))
    return _reduce(_weighted(losses, weight), reduction)


def binary_cross_entropy_with_logits(
    x: Array, target: Array, weight: Any, size_average: Any, reduce: Any, reduction: str, pos_weight: Any
) -> Array:
    losses = -_weighted(target, pos_weight) * jax.nn.log_sigmoid(x) - (1 - target) * jax.nn.log_sigmoid(-x)
    return _reduce(_weighted(losses, weight), chosen_reduction(reduction, size_average, reduce))


def kl_div(x: Array, target: Array, size_average: Any, reduce: Any, reduction: str, log_target: bool) -> Array:
    losses = jnp.exp(target) * (target - x) if log_target else xlogy(target, target) - target * x
    if reduction != "batchmean":
        return _reduce(losses, chosen_reduction(reduction, size_average, reduce))
    return _reduce(losses, chosen_reduction("sum", size_average, reduce)) / (len(x) if x.ndim else 1)


def _classes_last(x: Array) -> Array:
    return jnp.moveaxis(x, 1, -1) if x.ndim > 1 else x


def _picked(scores: Array, target: Array, weight: Array | None, ignore_index: int) -> tuple[Array, Array]:
    """The loss of each target, and the weight that it has in a mean."""
    target = target.reshape(scores.shape[:-1])
    counts = target != ignore_index
    classes = jnp.where(counts, target, 0)
    weights = jnp.where(counts, jnp.ones((), scores.dtype) if weight is None else weight[classes], 0)
    picked = jnp.take_along_axis(scores, classes[..., None], -1)[..., 0]
    return -jnp.where(counts, picked, 0) * weights, weights


def nll_loss(
    x: Array, target: Array, weight: Any, size_average: Any, ignore_index: int, reduce: Any, reduction: str
) -> Array:
    losses, weights = _picked(_classes_last(x), target, weight, ignore_index)
    return _reduce(losses, chosen_reduction(reduction, size_average, reduce), weights)


def cross_entropy(
    x: Array,
    target: Array,
    weight: Any,
    size_average: Any,
    ignore_index: int,
    reduce: Any,
    reduction: str,
    label_smoothing: float,
) -> Array:
    reduction = chosen_reduction(reduction, size_average, reduce)
    scores = jax.nn.log_softmax(_classes_last(x))
    if jnp.issubdtype(target.dtype, jnp.floating):
        shares = _classes_last(target) * (1 - label_smoothing) + label_smoothing / scores.shape[-1]
        return _reduce(-_weighted(scores * shares, weight).sum(-1), reduction)
    losses, weights = _picked(scores, target, weight, ignore_index)
    if label_smoothing:
        spread = jnp.where(target.reshape(losses.shape) == ignore_index, 0, -_weighted(scores, weight).mean(-1))
        losses = (1 - label_smoothing) * losses + label_smoothing * spread
    return _reduce(losses, reduction, weights)


def ctc_loss(
    log_probs: Array,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> Array:
    batched, lengths = log_probs if log_probs.ndim == 3 else log_probs[:, None], target_lengths.ravel()
    if targets.ndim == 1:
        targets = jnp.take(targets, (lengths.cumsum() - lengths)[:, None] + jnp.arange(len(targets)), mode="clip")
    labels = jnp.where(jnp.arange(targets.shape[1]) < lengths[:, None], targets, blank)
    losses = jax.vmap(_ctc_loss_of_one, (1, 0, 0, 0, None))(batched, labels, input_lengths.ravel(), lengths, blank)
    if zero_infinity:
        losses = jnp.where(losses == jnp.inf, 0, losses)
    if reduction == "mean":
        losses = losses / jnp.maximum(lengths, 1).astype(losses.dtype)
    return _reduce(losses.reshape(log_probs.shape[1:-1]), reduction)


@jax.jit  # Else its loop would be compiled anew at each call.
def _ctc_loss_of_one(log_probs: Array, labels: Array, steps: Array, length: Array, blank: int) -> Array:
    def total(terms: Array) -> Array:
        is_possible = (terms != -jnp.inf).any(0)
        return jnp.where(is_possible, jax.nn.logsumexp(jnp.where(is_possible, terms, 0), 0), -jnp.inf)

    def advance(paths: Array, step: Array) -> tuple[Array, None]:
        before = jnp.pad(paths, (2, 0), constant_values=-jnp.inf)
        arrived = total(jnp.stack([paths, before[1:-1], jnp.where(may_skip, before[:-2], -jnp.inf)]))
        return jnp.where(step < steps, arrived + log_probs[step, states], paths), None

    states = jnp.full(2 * len(labels) + 1, blank).at[1::2].set(labels)
    places, may_skip = jnp.arange(len(states)), states != jnp.roll(states, 2)
    start = jnp.where(places == 0, 0, -jnp.inf).astype(log_probs.dtype)
    paths, _ = jax.lax.scan(advance, start, jnp.arange(len(log_probs)))
    return -total(jnp.where((places == 2 * length) | (places == 2 * length - 1), paths, -jnp.inf))
