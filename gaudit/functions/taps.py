"""Resizing one axis: which elements each output reads, with what weights, and the weighted sum itself."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.memory import reserve
from gaudit.engine.rows import add_rows, take_rows
from gaudit.functions.axes import move_axis
from gaudit.functions.rounding import inexact, wide_rounding
from gaudit.records.dtypes import Array

Values = TypeVar("Values", Array, Tensor)

BICUBIC_A = -0.75  # The `a` of `cubic` in PyTorch's mode "bicubic", unless it antialiases.


class Taps(NamedTuple):
    """Arrays of shape (outputs, taps)."""

    sources: Array  # Positions along the axis, in range.
    weights: Array
    slack: Array | None = None  # Honest kernels know each weight only to within a rounding of this.


class Filter(NamedTuple):
    radius: int
    weigh: Callable[[Array], Array]  # Of distances from 0 to the radius.
    terms: float = 0.0  # The size of the terms that cancel when a kernel evaluates it.


def resample(x: Tensor, axis: int, sources: Array, weights: Array | None = None, slack: Array | None = None) -> Tensor:
    """Make output `i` along the axis `sum(weights[i] * x[sources[i]])`, or without weights `x[sources[i]]`."""
    rows = move_axis(x, axis, 0)
    if weights is None:
        resized = take_rows(rows, as_tensor(sources))
    else:
        used = weights != 0 if slack is None else (weights != 0) | (slack != 0)
        column = (-1,) + (1,) * (x.ndim - 1)
        factors = as_tensor(weights[used].reshape(column))
        if slack is not None:
            factors = inexact(factors, slack[used].reshape(column), of=x)
        terms = take_rows(rows, as_tensor(sources[used])) * factors
        resized = add_rows(terms, as_tensor(used.nonzero()[0]), len(sources))
    return move_axis(resized, 0, axis)


def area_taps(old: int, new: int) -> Taps:
    """Each output is the mean of the elements that its share of the axis touches."""
    width = -(-old // new) + 1
    reserve((new, width))
    outputs = np.arange(new)[:, None]
    starts, stops = outputs * old // new, -(-(outputs + 1) * old // new)
    sources = starts + np.arange(width)
    return Taps(np.minimum(sources, old - 1), (sources < stops) / (stops - starts))


def filter_taps(centres: Array, size: int, shape: Filter, stretch: float = 1.0, *, trim: bool = False) -> Taps:
    """Read an axis of `size` through a filter, `stretch` times as wide, at each of the fractional `centres`.

    Taps beyond the ends read the end elements, or with `trim` are dropped. The weights are scaled to add up to 1.
    """
    reach = shape.radius * stretch
    width = math.ceil(2 * reach) + 2
    reserve((len(centres), width))
    centres = centres[:, None]
    sources = np.floor(centres - reach).astype(np.int64) + np.arange(width)
    distances = np.abs(sources - centres) / stretch
    magnitudes = (np.abs(centres) + 1) / stretch
    # A rounded centre can just reach a tap whose true weight is 0.
    reached = distances <= shape.radius + 4 * np.finfo(np.float32).eps * magnitudes
    if trim:
        reached &= (sources >= 0) & (sources < size)
    weights = np.where(reached & (distances < shape.radius), shape.weigh(distances), 0.0)
    totals = weights.sum(-1, keepdims=True)
    slack = reached * (1 + (shape.terms + magnitudes) * wide_rounding())
    return Taps(np.clip(sources, 0, size - 1), weights / totals, slack / np.abs(totals))


def cubic_near(distance: Values, a: float) -> Values:
    """Keys' cubic convolution kernel, for distances up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Values, a: float) -> Values:
    """The same, for distances from 1 to 2."""
    weights: Values = (((distance - 5) * distance + 8) * distance - 4) * a
    return weights


def cubic(a: float) -> Filter:
    def weigh(distance: Array) -> Array:
        return np.where(distance <= 1, cubic_near(distance, a), cubic_far(distance, a))

    return Filter(2, weigh, terms=3.0)


TRIANGLE = Filter(1, lambda distance: 1 - distance)
LANCZOS = Filter(3, lambda distance: np.sinc(distance) * np.sinc(distance / 3))
