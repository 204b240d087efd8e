"""The streaming comparison: from a tensor and its true values to the few numbers that the judge needs."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gaudit.checks.blocks import Namespace, Rows, columns_of, in_blocks, mask_of
from gaudit.checks.comparison import finite
from gaudit.checks.judge import Errors, Norms, Scatter
from gaudit.checks.policy import FEWEST_POINTS, STANDARD_ERRORS
from gaudit.records.dtypes import FLOAT64, Array, Shape
from gaudit.records.tensors import LARGE, Tensor, to_numpy

_SAMPLED = 1 << 12


class Pair(NamedTuple):
    """One tensor beside its true values. The masks have a row for each upstream, or one for all."""

    actual: Rows
    true: Rows
    judged: Array | None = None  # None for all components.
    room: Array | None = None  # How far a value may lie from the true one and still be valid, as at a kink.

    @property
    def size(self) -> int:
        return len(self.true[0])

    def at(self, columns: Array | slice = slice(None)) -> tuple[Array, Array]:
        """The errors and the true values of some components."""
        return _errors(np, *(None if each is None else columns_of(each, columns) for each in self))


class Nearby(NamedTuple):
    """One tensor at nearby points."""

    errors: Sequence[Rows]
    # These have shape (points, upstreams, 1).
    gains: Array  # The share of the true values there that is error, times their norm at the case's own point.
    moved: Array  # How far the true values there are from those at the case's own point.


def _errors(xp: Namespace, actual: Tensor, true: Tensor, judged: Tensor, room: Tensor) -> tuple[Tensor, Tensor]:
    """The error is infinite where either value is not finite. It is 0, as the truth is, where nothing is judged."""
    error = actual - true
    if not xp.isfinite(error.sum()):
        error, true = xp.where(xp.isfinite(error), error, math.inf), xp.where(xp.isfinite(true), true, 0.0)
    if room is not None:
        error = error - xp.clip(error, -room, room)
    return (error, true) if judged is None else (xp.where(judged, error, 0.0), xp.where(judged, true, 0.0))


def norms_of(pair: Pair, relative: float = 0.0) -> Norms:
    """Read both tensors once. `relative` is the share of its own size by which a component may err."""

    def of_block(xp: Namespace, *block: Tensor) -> Array:
        error, true = _errors(xp, *block)
        distance, sizes = abs(error), abs(true)
        worst, largest, excess = (xp.amax(each, 1) for each in (distance, sizes, distance - relative * sizes))
        # No square of these overflows or vanishes.
        error, true = error / (worst[:, None] + FLOAT64.underflow), true / (largest[:, None] + FLOAT64.underflow)
        products = (error * error).sum(1), (true * true).sum(1), (error * true).sum(1)
        return to_numpy(xp.stack([worst, largest, excess, *products]))

    if not pair.size:
        return Norms(*np.zeros((6, len(pair.true), 1)))
    worst, largest, excess, squares, true_squares, products = np.stack(in_blocks(of_block, *pair), -1)
    errors = np.where(worst < np.inf, (worst + FLOAT64.underflow) * np.sqrt(squares), np.inf)
    sizes = (largest + FLOAT64.underflow) * np.sqrt(true_squares)
    error, size = (np.hypot.reduce(each, 1, keepdims=True) for each in (errors, sizes))
    along = finite(worst * products / np.sqrt(true_squares) * (sizes / size)).sum(1, keepdims=True)
    return Norms(size, error, along, *(each.max(1, keepdims=True) for each in (largest, worst, excess)))


def errors_of(pair: Pair, norms: Norms, relative: float, floor: Array) -> Errors:
    """List the components that err by more than a `relative` share of themselves plus the `floor`."""

    def is_beyond(xp: Namespace, *block: Tensor) -> Tensor:
        error, true = _errors(xp, *block[:-1])
        return (abs(error) > relative * abs(true) + block[-1]).any(0)

    if pair.size <= _SAMPLED:  # To list them all is quicker than to look.
        suspects = np.arange(pair.size)
    elif (norms.excess > floor).any():
        suspects = np.flatnonzero(mask_of(is_beyond, *pair, lambda _: floor))
    else:
        suspects = np.empty(0, int)
    return Errors(pair.size, norms, suspects, *pair.at(suspects))


def slice_norms(pair: Pair, shape: Shape) -> list[Array]:
    """The norms of the error and of the truth in the slices of each axis, and then in the rows: (2, upstreams, n)."""

    def of_block(xp: Namespace, *block: Tensor) -> tuple[Array, Array]:
        squares = xp.stack([(each * each).reshape(len(each), -1, shape[-1]) for each in _errors(xp, *block)])
        return to_numpy(squares.sum(3)), to_numpy(squares.sum(2))

    of_rows, of_columns = zip(*in_blocks(of_block, *pair, multiple=shape[-1]), strict=True)
    leading = np.concatenate(of_rows, -1).reshape(2, -1, *shape[:-1])
    axes = range(2, leading.ndim)
    sums = [leading.sum(tuple(other for other in axes if other != axis)) for axis in axes]
    return [np.sqrt(each) for each in (*sums, sum(of_columns), leading.reshape(*leading.shape[:2], -1))]


def difference(actual: Rows, true: Rows, *, is_fine: bool) -> Rows:
    """The error, to be kept. That of a large tensor is float32, unless it is as fine as float64's rounding."""
    is_narrowed = len(true[0]) > LARGE and not is_fine

    def of_block(xp: Namespace, actual: Tensor, true: Tensor) -> tuple[Namespace, Tensor]:
        return xp, xp.asarray(actual - true, dtype=xp.float32 if is_narrowed else xp.float64)

    (xp, *_), blocks = zip(*in_blocks(of_block, actual, true), strict=True)
    return xp.concatenate(blocks, 1)


def errors_nearby(pair: Pair, nearby: Nearby, columns: Array) -> Array:
    """The errors of some components, with shape (points, upstreams, components)."""
    operands = (*pair, *nearby.errors)
    return np.asarray(_stacked(np, *(None if each is None else columns_of(each, columns) for each in operands)))


def _stacked(xp: Namespace, actual: Tensor, true: Tensor, judged: Tensor, room: Tensor, *nearby: Tensor) -> Tensor:
    """Where an error is not finite, that at the case's own point stands for it."""
    errors = xp.stack(nearby)
    if not xp.isfinite(errors.sum()):
        own = actual - true
        errors = xp.where(xp.isfinite(errors), errors, xp.where(xp.isfinite(own), own, 0.0))
    return _errors(xp, errors, 0.0 * errors[:1], judged, room)[0]


def scatter_of(pair: Pair, nearby: Nearby, suspects: Array) -> Scatter:
    """Part the errors at nearby points into bias, which they have in common, and noise."""

    def of_block(xp: Namespace, *block: Tensor) -> tuple[Array, Array, Array]:
        errors = _stacked(xp, *block).swapaxes(0, 1)
        unit = xp.amax(abs(errors), (1, 2))[:, None, None] + FLOAT64.underflow
        errors = errors / unit
        stray = xp.amax(abs(errors - errors.mean(1)[:, None]), (1, 2))[:, None]
        return to_numpy(unit), to_numpy(stray), to_numpy(xp.einsum("upc,uqc->upq", errors, errors))

    units, strays, grams = map(np.array, zip(*in_blocks(of_block, *pair, *nearby.errors), strict=True))
    unit, points = units.max(0), len(nearby.errors)
    products, unit = (grams * np.square(units / unit)).sum(0), unit[:, 0]
    pairs = products[:, *np.triu_indices(points, 1)]
    common = np.median(pairs, 1, keepdims=True)
    noise = np.median(products.diagonal(0, 1, 2), 1, keepdims=True) - common
    # At the fewest points the median is hardly surer than one product. Each further point adds to it.
    proven = common - STANDARD_ERRORS * pairs.std(1, keepdims=True) * FEWEST_POINTS / points
    bias, proven, noise = (unit * np.sqrt(square.clip(0)) for square in (common, proven, noise))

    # A share of the true values repeats too, even where those change from point to point.
    gain, spread = np.abs(np.median(nearby.gains, 0)), _deviation(nearby.gains)
    if pair.room is None:
        bias, proven = np.maximum(bias, gain), np.maximum(proven, gain - STANDARD_ERRORS * spread)
    each = [errors_nearby(pair, nearby, some) for some in np.array_split(suspects, len(suspects) // LARGE + 1)]
    repeated, deviation = (np.concatenate([*map(of, each)], 1) for of in (partial(np.median, axis=0), _deviation))
    usual = np.quantile(_deviation(errors_nearby(pair, nearby, spread_over(pair.size))), 0.9, 1, keepdims=True)
    largest = (strays * units[..., 0]).max(0) * points / (points - 1)
    return Scatter(repeated, deviation, usual, largest, bias, proven, noise, spread)


def _deviation(errors: Array) -> Array:
    unit = np.abs(errors).max(0) + FLOAT64.underflow
    return np.asarray(unit * (errors / unit).std(0, ddof=1))


def spread_over(size: int) -> Array:
    """All components of a small tensor, and a fixed random sample of a large one."""
    return np.arange(size) if size <= _SAMPLED else np.unique(np.random.default_rng(0).integers(size, size=_SAMPLED))
