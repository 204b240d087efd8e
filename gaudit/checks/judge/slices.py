"""Each row, head and column of a gradient, held to its own size.

The bounds of a whole tensor grant each component the rounding of the largest one. A dropped tail of small values, or
garbage where a slice should be empty, hides under that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gaudit.checks import policy as limits
from gaudit.checks.comparison import Comparison, finite
from gaudit.checks.judge.rules import Tensor
from gaudit.checks.judge.tensor import Judgement
from gaudit.checks.measure.sample import Picked, Sample
from gaudit.records.dtypes import Array, Shape
from gaudit.records.pairs import natural_shape


class Slices(NamedTuple):
    """Some slices along one axis."""

    axis: int
    positions: Array
    components: Array  # A row for each slice: where its components lie in the tensor.
    bound: Array  # Of the norm of each one's error, with a row for each upstream.


def wrong_slices(judgement: Judgement, shape: Shape) -> tuple[Slices, Comparison] | None:
    """Return the slices along one axis whose error repeats and is large for their size, and the evidence."""
    tensor = judgement.tensor
    actual, true = (each[:, tensor.part] for each in tensor.unsampled)
    judged = np.broadcast_to(tensor.trial.judged[tensor.part], true.shape).copy()
    columns = np.arange(tensor.size) if tensor.is_whole else np.asarray(tensor.picked.columns) - tensor.part.start
    judged[:, columns] = judgement.standing.judged
    error = np.where(judged, finite(actual - true), 0.0)
    error[:, columns] = judgement.standing.error / tensor.picked.weights  # Less what is a valid slope at a kink.
    found = [
        wrong
        for suspects in _suspects(tensor, shape, error, true if judged.all() else np.where(judged, finite(true), 0.0))
        if len((wrong := _convicted(tensor, suspects, error, judged)).positions)
    ]
    if not found:
        return None
    wrong = min(found, key=lambda each: each.components.size)
    bound = np.abs(error)
    is_over = _norms(error[:, wrong.components]) > wrong.bound
    each = np.where(is_over, wrong.bound / wrong.components.shape[1] ** 0.5, np.inf)[..., None]
    bound[:, wrong.components] = np.minimum(bound[:, wrong.components], each)
    return wrong, Comparison(actual, true, np.where(bound < np.abs(error), bound, np.abs(actual - true)), judged)


def _suspects(tensor: Tensor, shape: Shape, error: Array, true: Array) -> Iterator[Slices]:
    """For each axis, the slices that are furthest beyond the rounding of their own values."""
    precision, sizes = tensor.policy.precision, tensor.trial.upstream_sizes
    largest = np.abs(true).max(1, keepdims=True, initial=0.0)
    if not 1e-140 < largest.max() < 1e140:  # Their squares would not be safe.
        return
    beside = finite(sizes / sizes[-1]) if len(true) > 1 else 1.0  # Ones may cancel, so the random upstream counts too.
    floor = limits.ROUNDINGS_UNDER_A_SLICE * precision.accumulator_roundoff * np.maximum(largest, beside * largest[-1])
    squares = [np.square(each).reshape(len(true), *shape) for each in (error, true)]
    for axis, count in enumerate(natural_shape(shape)):
        if count < 2 or (length := tensor.size // count) < limits.SHORTEST_SLICE:
            continue
        others = tuple(1 + other for other in range(len(shape)) if other != axis)
        errors, norms = (np.sqrt(each.sum(others)) for each in squares)
        bound = limits.SHARES_FOR_A_SLICE * tensor.policy.share * np.maximum(norms, beside * norms[-1])
        bound += (floor + precision.underflow) * length**0.5
        excess = (errors / bound).max(0)
        worst = np.argsort(-excess)[: max(1, min(np.count_nonzero(excess > 1), limits.COMPONENTS_OF_SLICES // length))]
        if excess[worst[0]] > 1:
            positions = np.sort(worst)
            components = np.moveaxis(np.arange(tensor.size).reshape(shape).take(positions, axis), axis, 0)
            yield Slices(axis, positions, components.reshape(len(positions), -1), bound[:, positions])


def _convicted(tensor: Tensor, suspects: Slices, error: Array, judged: Array) -> Slices:
    """Widen the bounds by the truth's own error in the dtype, and then ask whether the rest repeats nearby."""
    tensor, columns = _holding(tensor, suspects.components)
    trial, is_judged = tensor.trial, judged[:, suspects.components]

    def of_slices(values: Array) -> Array:
        return np.where(is_judged, values[..., columns], 0.0)

    own, bound = _norms(error[:, suspects.components]), suspects.bound
    if trial.narrow:
        lost = _norms(of_slices(tensor.of(trial.narrow)[0] - tensor.true))
        bound = bound + limits.TRUTHS_ERRORS_FOR_A_SLICE * np.where(np.isfinite(lost), lost, np.inf)
    if (own > bound).any() and (model := trial.modelled("gradients", for_norms=False)) is not None:
        bound = bound + limits.MODEL_FOR_A_COMPONENT * _norms(of_slices(model[:, tensor.place]))
    is_wrong = own > bound
    if is_wrong.any():
        nearby = finite(of_slices(tensor.of(trial.actual_nearby) - tensor.of(trial.true_nearby)))
        bias = np.median(nearby, 0)
        noise = np.median(_norms(nearby - bias), 0)
        spread = limits.NOISE_FOR_A_SLICE * (1 + 2 * (limits.SHORTEST_SLICE / columns.shape[1]) ** 0.5)
        bound = bound + spread * noise
        is_wrong = np.minimum(own, _norms(bias)) > bound
    kept = is_wrong.any(0)
    return Slices(
        suspects.axis, suspects.positions[kept], suspects.components[kept], np.where(is_wrong, bound, np.inf)[:, kept]
    )


def _holding(tensor: Tensor, components: Array) -> tuple[Tensor, Array]:
    """The tensor in a trial that holds these components, and where they lie in its results."""
    if tensor.is_whole:
        return tensor, components
    function, nothing = tensor.trial.truth.function, Picked(np.empty(0, int), 0)
    picked = Picked(tensor.part.start + components.ravel(), components.size, largest=tensor.picked.largest)
    outputs, inputs = (list(space.slices.values()) for space in (function.codomain, function.domain))
    trial = tensor.trial.of_samples(
        {
            "values": Sample(
                outputs, [Picked(np.arange(min(1, part.stop - part.start)) + part.start, 1) for part in outputs]
            ),
            "gradients": Sample(inputs, [picked if part == tensor.part else nothing for part in inputs]),
        }
    )
    return tensor._replace(trial=trial), np.arange(components.size).reshape(components.shape)


def _norms(values: Array) -> Array:
    norms: Array = np.sqrt(np.vecdot(values, values))
    return norms
