"""From a probe that disagrees to components that are wrong on their own. Only those make a failure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gaudit.checks.comparison import Comparison
from gaudit.checks.differences.probes import Claims, Probes, single_probes
from gaudit.checks.differences.slopes import Slopes, careful_slopes
from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.policy import COINCIDENCE, ELEMENTS_FOR_EVIDENCE
from gaudit.records.dtypes import Array

Curve: TypeAlias = tuple[tuple[float, float], ...]  # The error of a central difference at each step.

_CONFIRMED_PER_INPUT = 4


class Estimator(NamedTuple):
    """A way to take differences, and how many times its own error a gradient must miss them by."""

    slopes: Callable[[Probes, Claims], Slopes]
    margin: float = 1.0
    can_convict: bool = False


class Refutation(NamedTuple):
    comparison: Comparison
    confirmed: Array  # A mask of the components that a ladder of steps has shown to be wrong.
    curve: Curve  # At one of those.


class Search:
    """`allowance` is how far each component may be off, beside the error of the differences themselves."""

    def __init__(self, function: Differentiable, gradients: Array, allowance: Array, scale: Array) -> None:
        self.function, self.gradients, self.allowance, self.scale = function, gradients, allowance, scale
        self.numeric, self.bound = np.zeros((2, *gradients.shape))
        self.measured, self.confirmed = np.zeros((2, function.domain.size), bool)
        self.curve: Curve = ()
        self.step = 0.0  # The best one for the component of that curve.

    def bisect(self, probes: Probes, probe: int, miss: Array, estimator: Estimator) -> int:
        """Halve a refuted probe, keeping the half that misses by more, down to one component."""
        members = np.flatnonzero(probes.group == probe)
        while len(members) > 1:
            first, second = np.array_split(members, 2)
            half = Probes(np.ones(len(probes.group), np.int8), probes.direction, 1)
            half.group[first] = 0
            claims = half.claims(self.function, self.gradients)
            first_miss = (claims.total - estimator.slopes(half, claims).value)[0]
            is_in_first = np.abs(first_miss).max() >= np.abs(miss - first_miss).max()
            members, miss = (first, first_miss) if is_in_first else (second, miss - first_miss)
        return int(members[0])

    def measure(self, components: Array, estimator: Estimator) -> Array:
        """Fill in the evidence at these components, and return how many times its bound each is off."""
        if not len(components):
            return np.zeros(0)
        singles = single_probes(components, self.scale)
        slopes = estimator.slopes(singles, claims := singles.claims(self.function, self.gradients))
        stride, error = singles.direction[components], np.maximum(slopes.error, COINCIDENCE * claims.weights)
        self.numeric[:, components] = slopes.value.T / stride
        self.bound[:, components] = estimator.margin * error.T / stride + self.allowance[:, components]
        self.measured[components] = (slopes.is_settled if estimator.can_convict else np.isfinite(error)).all(1)
        misses = np.abs(self.numeric[:, components] - self.gradients[:, components])
        excess = np.where(self.measured[components], np.fmax.reduce(misses / self.bound[:, components]), 0.0)
        if estimator.can_convict and (excess > 1).any():
            self.confirmed[components[excess > 1]], at = True, np.nanargmax(excess)
            row = int((misses[:, at] > self.bound[:, components[at]]).argmax())
            claimed, self.step = self.gradients[row, components[at]], float(slopes.step[at, row])
            self.curve = _curve([(step, each[at, row]) for step, each in slopes.by_step], stride[at], claimed)
        return excess

    def worst_of_each_input(self, components: Array, excess: Array) -> Array:
        worst = []
        for part in self.function.domain.slices.values():
            (own,) = np.nonzero((components >= part.start) & (components < part.stop) & (excess > 1))
            worst += list(components[own[np.argsort(-excess[own])[:_CONFIRMED_PER_INPUT]]])
        return np.array(worst, np.intp)

    def forget_the_blunt(self) -> None:
        """A component is not shown to be right by a bound under which the confirmed fault would pass."""
        misses = np.abs(self.numeric - self.gradients)
        is_blunt = self.bound.min(0) > misses[:, self.confirmed].max()
        self.measured &= ~(is_blunt & (misses <= self.bound).all(0))

    def refutation(self) -> Refutation | None:
        if not self.confirmed.any():
            return None
        agrees = (np.abs(self.numeric - self.gradients) <= self.bound).all(0)
        parts = self.function.domain.slices.values()
        for part in parts:  # A survey alone convicts no input.
            self.measured[part] &= self.confirmed[part].any() | agrees[part]
        is_lone = sum(self.confirmed[part].any() for part in parts) == 1
        comparison = Comparison.of(self.gradients, self.numeric, self.bound, self.measured)
        return Refutation(comparison, self.confirmed, self.curve if is_lone else ())


def error_by_step(function: Differentiable, upstream: Array, component: int, claimed: float) -> Curve:
    """How far plain central differences at one component are from a claimed value, at each step."""
    if not np.isfinite(claimed) or not function.affords(50 * len(function.domain.shapes), ELEMENTS_FOR_EVIDENCE):
        return ()
    probes = single_probes(np.array([component]), function.scale)
    slopes = careful_slopes(function, probes, upstream[None], np.zeros(function.codomain.size), np.zeros((1, 1)))
    return _curve(slopes.by_step, probes.direction[component], claimed)


def _curve(by_step: Sequence[tuple[float, Array]], stride: float, claimed: float) -> Curve:
    return tuple((float(step * stride), float(abs(each.item() / stride - claimed))) for step, each in by_step)
