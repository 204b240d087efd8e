"""Confident predictions: in each row, a logit far above the others, at the label."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from gaudit.checks.edges.edge import Edge
from gaudit.checks.edges.site import Site
from gaudit.problems.problem import Input
from gaudit.records.dtypes import Array, round_to

# The odds against the label: where a half type rounds its probability to 1, and where every type does.
_ODDS = {"float16": (2.0**-12, 2.0**-56)}
_USUAL_ODDS = (2.0**-10, 2.0**-56)
_MOST_STEPS, _MOST_TRIED = 8, 2


class _Classifier(NamedTuple):
    """An input that holds a row of logits for each label, or one that a `head` turns into those."""

    name: str
    axis: int  # Along which its rows lie.
    labels: Array
    head: Array | None = None  # A row for each class, as in a loss that is fused with the last layer.
    temperature: float = 1.0  # By which the rows are divided to give logits.


def confident(site: Site) -> Iterator[Edge]:
    for found in islice(chain(_by_their_gradients(site), _classifiers(site)), _MOST_TRIED):
        each = site.floats[found.name]
        for odds in _ODDS.get(each.dtype, _USUAL_ODDS):
            moved = np.moveaxis(each.values, found.axis, -1)
            rows = moved.reshape(len(found.labels), -1)
            rows = found.temperature * _made_confident(rows / found.temperature, found, odds)
            values = round_to(np.ascontiguousarray(np.moveaxis(rows.reshape(moved.shape), -1, found.axis)), each.dtype)
            if each.allows(values) and np.isfinite(values[np.isfinite(each.values)]).all():
                words = f"confident predictions in {{}}: each label has a probability of about 1 - {odds:.0e}"
                yield Edge(words, {found.name: each._replace(values=values)}, is_confident=True)


def _by_their_gradients(site: Site) -> Iterator[_Classifier]:
    """A row of a cross entropy's gradient is negative at its label alone, and elsewhere an exponential of the row.

    That holds however the labels reach the loss: shifted, masked, or not as an input at all.
    """
    truth = site.truth
    for name, each in site.floats.items():
        if not (name in site.problem.wrt and _is_plain(each) and (classes := each.values.shape[-1]) > 2):
            continue
        gradient = truth.tensors.row(truth.upstreams.ones, name).reshape(-1, classes)
        is_labelled = ((gradient < 0).sum(1) == 1) & ((gradient > 0).sum(1) == classes - 1)
        if not is_labelled.any() or gradient[~is_labelled].any():
            continue
        others = gradient[first := is_labelled.argmax()] > 0
        values, logarithms = each.values.reshape(-1, classes)[first, others], np.log(gradient[first, others])
        if 0 < (temperature := float(f"{np.ptp(values) / np.ptp(logarithms):.3g}")) < np.inf:
            labels = np.where(is_labelled, gradient.argmin(1), -1)
            yield _Classifier(name, each.values.ndim - 1, labels, temperature=temperature)


def _classifiers(site: Site) -> Iterator[_Classifier]:
    """Tell them by their shapes. Labels are whole numbers, of which a negative one is ignored, or one-hot rows."""
    inputs = site.problem.inputs
    real = (name for name, each in site.floats.items() if name in site.problem.wrt and _is_plain(each))
    for name in real:
        shape = inputs[name].values.shape
        for axis in dict.fromkeys((len(shape) - 1, min(1, len(shape) - 1))):
            for labels in _labels(site, name, axis):
                matrices = [each.values for other, each in inputs.items() if other != name and _is_plain(each)]
                heads = [head for each in matrices if each.ndim == 2 for head in (each, each.T)]
                for head in heads:
                    if head.shape[1] == shape[axis] and labels.max() < len(head) != len(labels):
                        yield _Classifier(name, axis, labels, head)
                if labels.max() < shape[axis]:
                    yield _Classifier(name, axis, labels)


def _is_plain(each: Input) -> bool:
    is_real = each.is_float and not each.is_complex and each.values.dtype.kind == "f"
    return is_real and each.values.size > 1 and not each.structure


def _labels(site: Site, name: str, axis: int) -> Iterator[Array]:
    own = site.problem.inputs[name].values
    given = [each.values for each in site.problem.inputs.values() if own.shape[axis] > 1]
    for values in sorted(given, key=lambda each: bool(np.isin(each, (0, 1)).all())):  # Those may be masks.
        if values.dtype.kind == "i" and values.size * own.shape[axis] == own.size:
            yield values.ravel()
        elif values.shape == own.shape and np.isin(values, (0, 1)).all() and (values.sum(axis) == 1).all():
            yield values.argmax(axis).ravel()


def _made_confident(rows: Array, found: _Classifier, odds: float) -> Array:
    """Move each row towards its label, by Newton's method on the logarithm of the odds."""
    head = found.head
    is_label = found.labels[:, None] == np.arange(rows.shape[1] if head is None else len(head))
    if head is None:
        way = slopes = is_label.astype(float)
    else:
        way = is_label @ (head - head.mean(0))
        slopes = way @ head.T
    logits = rows if head is None else rows @ head.T
    gaps, closing = (each - each.sum(1, keepdims=True, where=is_label) for each in (logits, slopes))
    # A row whose label can never lead stays as it is.
    moves = is_label.any(1) & ((closing < 0) | is_label).all(1)
    distance = np.zeros((len(rows), 1))
    for _ in range(_MOST_STEPS):
        others = np.where(is_label, -np.inf, gaps + distance * closing)
        total = np.logaddexp.reduce(others, 1, keepdims=True)
        distance -= (total - np.log(odds)) / (np.exp(others - total) * closing).sum(1, keepdims=True)
    return np.where(moves[:, None] & np.isfinite(distance), rows + distance * way, rows)
