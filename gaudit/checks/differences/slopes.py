"""Finite differences along probes, each with an estimate of its own error."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import finite
from gaudit.checks.differences.probes import Probes
from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.policy import MEANINGFUL, QUICK_STEP, RUNGS_THAT_MUST_AGREE, SAFETY
from gaudit.checks.progress import announce
from gaudit.records.dtypes import FLOAT64, Array

_MOST_COPIED = 2**25  # Components.


class Slopes(NamedTuple):
    """Derivatives of (upstream . value) along probes. Arrays have shape (probes, upstreams)."""

    value: Array
    error: Array
    step: Array
    is_settled: Array  # Whether the error is reliable enough to refute a gradient.
    by_step: Sequence[tuple[float, Array]] = ()  # Each step that was tried, with its plain central differences.


def quick_slopes(function: Differentiable, probes: Probes, upstreams: Array, step: float = QUICK_STEP) -> Slopes:
    """Extrapolate from three steps. Agreement with this means something; disagreement calls for a closer look."""
    value, error = np.empty((2, probes.total, len(upstreams)))
    steps = step * np.array([1.0, 2.0, 4.0])
    magnitudes, scratch = np.abs(upstreams * function.value).T, _scratch(function)
    for which in function.batches(probes.total, each=2 * len(steps)):
        announce("finite differences", which.start, probes.total)
        ahead, behind = _either_side(function, probes, which, steps, scratch)
        rises = _finite_outputs(function, np.subtract(ahead, behind, out=ahead))
        fine, middle, coarse = rises @ upstreams.T / (2 * steps[:, None, None])
        better, worse = fine + (fine - middle) / 3, middle + (middle - coarse) / 3
        value[which] = better + (better - worse) / 15
        rounding = SAFETY * function.precision.roundoff * _length(rises[-1] != 0, magnitudes) / step
        error[which] = 4 * np.abs(better - worse) + rounding
    return Slopes(value, error, np.full_like(value, step), np.zeros(value.shape, bool))


def single_slopes(
    function: Differentiable, probes: Probes, upstreams: Array, noise: Array, weights: Array, step: float
) -> tuple[Slopes, Array]:
    """One central difference. Also return the error that the best rung of a ladder would have."""
    (central,), (bends,), spread = _climb(function, probes, upstreams, np.array([step]), noise, wary=True)
    rounding, rungs = SAFETY * (spread + function.precision.roundoff * weights), _ladder(function, 2.0)[:-3, None, None]
    error, least = rounding / step + bends / (2 * step), (rounding / rungs + bends / (2 * step**2) * rungs).min(0)
    return Slopes(central, error, np.full_like(central, step), np.zeros(central.shape, bool)), least


def careful_slopes(
    function: Differentiable,
    probes: Probes,
    upstreams: Array,
    noise: Array,
    weights: Array,
    fixed: float | None = None,
    *,
    wary: bool = False,
) -> Slopes:
    """Difference on a ladder of steps, and keep the best estimate that all smaller steps bear out.

    Small steps are noisy but unbiased, so climbing stops where an estimate leaves their intervals: that is where a
    kink, a pole or an oscillation begins. `noise` is that of the outputs, and `weights` the size of each slope's terms.
    Be `wary` when even the smallest step may cross a kink or leave the domain.
    """
    is_fine = function.precision is FLOAT64
    ratio = 4.0 if is_fine and not fixed else 2.0
    steps = fixed * ratio ** np.arange(2) if fixed else _ladder(function, ratio)
    central, bends, spread = _climb(function, probes, upstreams, steps, noise, wary=wary)
    rounding = SAFETY * (spread + function.precision.roundoff * weights) / steps[:, None, None]
    # A kink cannot be told from a curve, so any slope between the two sides' will do.
    sides = bends / (2 * steps[:, None, None]) if wary or not is_fine else np.zeros_like(bends)
    if fixed:
        error = 2 * np.abs(central[1] - central[0]) + (blur := rounding[0] + sides[0])
        is_settled = error <= 1e-2 * np.abs(central[0]) + 4 * blur
        return Slopes(central[0], error, np.full_like(error, fixed), is_settled)

    extrapolated = central[:-1] + (central[:-1] - central[1:]) / (ratio**2 - 1)
    truncation = 2 * np.abs(np.diff(extrapolated, axis=0))
    value, error, rung, is_settled = _best_rung(extrapolated[:-1], truncation, rounding[:-2], sides[:-2], is_fine)
    if is_fine:
        is_settled &= ~_is_on_a_spike(function, upstreams, bends, rung)
    return Slopes(value, error, steps[rung], is_settled, list(zip(steps, central, strict=True)))


def _ladder(function: Differentiable, ratio: float) -> Array:
    """Relative steps, from the smallest that the function resolves up to about a half."""
    smallest = 2.0**-44 if function.precision is FLOAT64 else 2 * function.precision.roundoff
    steps: Array = smallest * ratio ** np.arange(np.log(0.5 / smallest) / np.log(ratio) + 0.5)
    return steps


def _climb(
    function: Differentiable,
    probes: Probes,
    upstreams: Array,
    steps: Array,
    noise: Array,
    *,
    wary: bool,
) -> tuple[Array, Array, Array]:
    """Return the central and the second differences at each step, and the rounding of what each probe reaches."""
    central, bends = np.zeros((2, len(steps), probes.total, len(upstreams)))
    spread = np.empty((probes.total, len(upstreams)))
    rounding = _finite_outputs(function, noise + function.precision.roundoff * np.abs(function.value))
    sizes, scratch, is_finite = np.abs(upstreams * rounding).T, _scratch(function), np.isfinite(function.value)
    for which in function.batches(probes.total, each=2 * len(steps)):
        announce("finite differences at more steps", which.start, probes.total)
        moved = np.zeros((which.stop - which.start, function.codomain.size), bool)
        for rungs in function.batches(len(steps), each=2 * len(moved)):
            values = _either_side(function, probes, which, steps[rungs], scratch)
            moved |= (changed := (values != function.value).any((0, 1)))
            some = _few(changed.any(0) & is_finite) if function.is_costly else slice(None)
            ahead, behind = np.where(is_finite[some], values[..., some] - function.value[some], 0.0)
            if not wary:  # At the end of the function's domain, the side that exists stands for both.
                ahead, behind = np.where(np.isnan(ahead), -behind, ahead), np.where(np.isnan(behind), -ahead, behind)
            central[rungs, which] = (ahead - behind) @ upstreams[:, some].T / (2 * steps[rungs, None, None])
            bends[rungs, which] = np.abs(ahead + behind) @ np.abs(upstreams[:, some].T)
        if (reached := function.reached(probes.members(which)) if function.holds_choices else None) is None:
            reached = moved | ~moved.any(1, keepdims=True)
        # Errors that share a cause add up in full under an upstream of one sign.
        spread[which] = np.where((upstreams >= 0).all(1), reached @ sizes, _length(reached, sizes))
    return central, bends, spread


def _few(marked: Array) -> Array | slice:
    """One component moves few of a large function's outputs, and the others need no arithmetic."""
    return np.flatnonzero(marked) if 8 * np.count_nonzero(marked) < len(marked) else slice(None)


def _is_on_a_spike(function: Differentiable, upstreams: Array, bends: Array, rung: Array) -> Array:
    """On a spike narrower than the step, the two sides agree with each other and not with the point."""
    near, far = _at(bends, np.maximum(rung - 2, 0)), _at(bends, np.maximum(rung, 2))
    noticeable = 1e-3 * np.abs(upstreams) @ _finite_outputs(function, np.abs(function.value))
    is_spike: Array = (near > far / 4) & (near > noticeable)
    return is_spike


def _best_rung(
    estimates: Array, truncation: Array, rounding: Array, sides: Array, is_fine: bool
) -> tuple[Array, Array, Array, Array]:
    """Return (value, error, rung, is_settled) from the run of rungs whose worst error is least."""
    errors = np.where(np.isfinite(estimates + truncation), truncation + rounding + sides, np.inf)
    centres = np.where(np.isfinite(errors), estimates, 0.0)
    is_borne_out = np.maximum.accumulate(centres - errors) <= np.minimum.accumulate(centres + errors)
    run = RUNGS_THAT_MUST_AGREE if is_fine else 2
    runs = np.lib.stride_tricks.sliding_window_view(errors, run, axis=0)
    candidates = np.where(is_borne_out[run - 1 :], runs.max(-1), np.inf)
    first = candidates.argmin(0)
    rung = first + _at(runs.argmin(-1), first)
    value, error = _at(centres, rung), _at(candidates, first)
    # Where a function levels off, long steps lose a large part of the slope at each rung, and settle nothing.
    drift = np.minimum(_at(sides, first), MEANINGFUL * np.abs(value)) + 1e-3 * np.abs(value)
    is_settled = _at(truncation, first) <= _at(rounding, first) + drift
    return value, error, rung, is_settled & np.isfinite(error)


def _at(by_rung: Array, rung: Array) -> Array:
    picked: Array = np.take_along_axis(by_rung, rung[None], 0)[0]
    return picked


def _scratch(function: Differentiable) -> Array | None:
    """A copy of the point to move about. A large graph moves one input at a time, and needs none."""
    return (
        None if isinstance(function, GraphFunction) and function.domain.size > _MOST_COPIED else function.point.copy()
    )


def _either_side(function: Differentiable, probes: Probes, which: slice, steps: Array, scratch: Array | None) -> Array:
    """The values ahead and behind, with shape (2, steps, probes, outputs)."""
    if function.limits:
        return _within_limits(function, probes.direction * probes.members(which), steps)
    offsets = np.concatenate([steps, -steps])
    values = np.empty((len(offsets), which.stop - which.start, function.codomain.size))
    if scratch is None:
        assert isinstance(function, GraphFunction)
        for row, offset in zip(values, offsets, strict=True):
            row[...] = function.value_after(function.moving(partial(probes.moved, function.point, which.start, offset)))
        return values.reshape(2, len(steps), *values.shape[1:])
    if function.batch == 1:
        for row, point in zip(values, probes.walk(function.point, scratch, which.start, offsets), strict=True):
            row[...] = function.values(point[None])
        return values.reshape(2, len(steps), *values.shape[1:])
    directions = probes.direction * probes.members(which)
    for some in function.batches(len(offsets), each=len(directions)):
        points = offsets[some, None, None] * directions
        points += function.point
        values[some] = function.values(points.reshape(-1, points.shape[-1])).reshape(values[some].shape)
    return values.reshape(2, len(steps), *values.shape[1:])


def _within_limits(function: Differentiable, directions: Array, steps: Array) -> Array:
    """Where one side would leave the limits, both are taken further inside, twice, and extrapolated back."""
    values = np.empty((2, len(steps), len(directions), function.codomain.size))
    for at, probe in np.ndindex(values.shape[1:3]):
        way = steps[at] * directions[probe].astype(float)
        shifts, sides = function.shifts(np.abs(way)), np.array([way, -way])
        values[:, at, probe] = found = function.values(function.point + (shifts + sides))
        if shifts.any():
            values[:, at, probe] += _finite_outputs(
                function, found - function.values(function.point + (2 * shifts + sides))
            )
    return values


def _finite_outputs(function: Differentiable, changes: Array) -> Array:
    """Leave out the outputs that are not finite to begin with."""
    is_finite = np.isfinite(function.value)
    return changes if is_finite.all() else np.where(is_finite, changes, 0.0)


def _length(masks: Array, sizes: Array) -> Array:
    """The Euclidean length of each column of `sizes` over the rows that each mask picks."""
    some = _few(np.ravel(masks.any(0)))
    masks, sizes = masks[:, some], finite(sizes[some])
    largest = sizes.max(initial=0.0) or 1.0
    squares = masks @ np.square(sizes / largest)
    length: Array = np.where(squares > 1e-290, largest * np.sqrt(squares), masks @ sizes)
    return length
