"""The true gradient of a case, and how another one is held against it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaudit.build.problem import Problem
from gaudit.checks.comparison import Comparison, rounding_bound, safety, stated_bound
from gaudit.checks.diagnosis import Evidence
from gaudit.checks.differentiable import Differentiable
from gaudit.checks.graph_function import GraphFunction
from gaudit.checks.pieces import Pieces
from gaudit.checks.upstreams import Upstreams
from gaudit.records.dtypes import FLOAT64, Array, Precision, round_to

# Half types compute in float32 and round only to store, so over many components their error is well below the model's.
_SAFETY_ON_AVERAGE, _COMPONENTS_FOR_AN_AVERAGE = 2, 32
_MARGIN_FOR_WAVERING = 1.5
_FEW = 4


@dataclass
class Witness:
    problem: Problem
    function: Differentiable
    upstreams: Upstreams
    gradients: Array
    precision: Precision  # That of whatever is held against it.
    judged: Array  # The components at which there is a true gradient.
    may_have_kinks: bool = False
    invalid: Array | None = None  # The components at which its own gradient is no valid choice at a kink.
    non_finite: Array | None = None  # The components at which its own gradient is not finite, though it should be.
    has_untested_choices: bool = False  # Whether another gradient's choices at kinks were too many to test jointly.
    is_rigorous: bool = True  # False when its rounding error was measured from outside, and may be too small.

    def evidence(
        self, name: str, comparison: Comparison, at_kink: Array | None = None, *, is_absent: bool = False
    ) -> Evidence:
        part = self.function.domain.slices[name]
        values = {other: each.values for other, each in self.problem.inputs.items()}
        kinks = None if at_kink is None else at_kink[part]
        return Evidence(name, comparison.part(part), self.function, self.upstreams, values, kinks, is_absent)

    def compare_values(self, actual: Array, further_noise: Array | float = 0.0) -> Comparison:
        true = self.function.value
        judged = np.isfinite(true) & (np.abs(true) <= self.precision.largest)
        if tolerance := self.problem.case.tolerance:
            return Comparison.of(actual, self._as_stored(true, actual), stated_bound(true, tolerance), judged)
        comparison = Comparison.of(actual, true, rounding_bound(true, 0.0, self.precision), judged)
        if comparison.wrong.any():
            noise = self.function.value_noise(self.precision) + further_noise
            comparison = Comparison.of(actual, true, rounding_bound(true, noise, self.precision), judged)
        if comparison.wrong.any():
            comparison = comparison._replace(
                bound=comparison.bound + _MARGIN_FOR_WAVERING * self.function.value_wavering(self.precision)
            )
        return comparison

    def compare_gradients(
        self, actual: Array, computed: Array | bool = True, further_noise: Array | float = 0.0, *, lazily: bool = False
    ) -> tuple[Comparison, Array]:
        """Return the comparison, and a mask of the components that lie on kinks.

        With `lazily`, a gradient that is right to a few roundings is spared the cost of the full bound.
        """
        true, tolerance = self.gradients, self.problem.case.tolerance
        judged = self.judged & computed & (np.abs(true) <= self.precision.largest)
        if tolerance:
            comparison = Comparison.of(actual, self._as_stored(true, actual), stated_bound(true, tolerance), judged)
        else:
            comparison = Comparison.of(actual, true, rounding_bound(true, 0.0, self.precision), judged)
            if not lazily or comparison.wrong.any():
                comparison = comparison._replace(bound=rounding_bound(true, self.noise + further_noise, self.precision))
        if self.non_finite is not None:  # No value is known there, but NaN is not it.
            shared = self.non_finite & computed & ~np.isfinite(actual)
            comparison = comparison._replace(
                reference=np.where(shared, 0.0, comparison.reference), judged=judged | shared
            )
        allowed, at_kink = self._allow_other_pieces(comparison)
        if tolerance or self.precision is FLOAT64:
            return allowed, at_kink
        if (allowed := self._tightened(allowed)).wrong.any():
            shift = _MARGIN_FOR_WAVERING * self._wavering
            if shift.any():
                was_wrong = allowed.wrong
                allowed, at_kink = self._allow_other_pieces(comparison._replace(bound=comparison.bound + shift))
                allowed = self._tightened(allowed, shift)
                tipped = was_wrong & ~allowed.wrong  # They lie on another piece, and the other components decide.
                if 2 * tipped.any(0).sum() <= max(allowed.judged.any(0).sum(), _FEW):
                    allowed, at_kink = allowed._replace(judged=allowed.judged & ~tipped), at_kink | tipped.any(0)
        return allowed, at_kink

    @property
    def stated_gradients(self) -> dict[str, Array]:
        """The gradients for the case's upstream as frameworks give them: not yet confined to an input's structure."""
        function, gradients = self.function, self.gradients
        if isinstance(function, GraphFunction) and function.domain.structures:
            gradients = function.gradients(self.upstreams.rows[:1], projected=False)
        return function.domain.unpack(gradients[0])

    @cached_property
    def noise(self) -> Array:
        return np.array([self.function.gradient_noise(upstream, self.precision) for upstream in self.upstreams.rows])

    @cached_property
    def _wavering(self) -> Array:
        return np.array([self.function.gradient_wavering(upstream, self.precision) for upstream in self.upstreams.rows])

    def _as_stored(self, true: Array, actual: Array) -> Array:
        """The true values, rounded where that is nearer, so that a narrow dtype can be exactly right."""
        rounded = round_to(true, self.precision.name)
        return np.where(np.abs(actual - rounded) < np.abs(actual - true), rounded, true)

    def _allow_other_pieces(self, comparison: Comparison) -> tuple[Comparison, Array]:
        """At a kink, leave out the components that made another valid choice."""
        at_kink = np.zeros(self.function.domain.size, bool)
        suspects = (
            comparison.wrong | (comparison.judged & (False if self.invalid is None else self.invalid))
        ) & np.isfinite(comparison.actual)
        if not self.may_have_kinks or not suspects.any():
            return comparison, at_kink
        actual, reference, bound, judged = (array.copy() for array in comparison)
        relative = 2 * safety(self.precision) * self.precision.roundoff
        for row in np.flatnonzero(suspects.any(1)):
            pieces = Pieces(self.function, self.upstreams.rows[row], self.problem.case.seed)
            if not pieces.is_sampled:
                break
            is_clear = np.abs(reference[row]) > 4 * bound[row]
            usual = float(np.median((bound[row] / np.abs(reference[row]))[is_clear])) if is_clear.any() else 0.0
            invalid = pieces.invalid(actual[row], suspects[row], bound[row], max(relative, usual))
            on_kink = pieces.varies if self.invalid is None else pieces.varies | self.invalid
            at_kink |= on_kink
            self.has_untested_choices |= not pieces.is_exhaustive and bool((suspects[row] & on_kink).any())
            judged[row] &= ~(suspects[row] & on_kink & ~invalid)
            if self.invalid is not None:
                reference[row, invalid & self.invalid] = pieces.centre[invalid & self.invalid]
        return Comparison(actual, reference, bound, judged), at_kink

    def _tightened(self, comparison: Comparison, kept: Array | float = 0.0) -> Comparison:
        """Narrow the bound of an input whose components are all too far off, though none is by much."""
        if (
            self.precision.roundoff == self.precision.accumulator_roundoff
            or not self.is_rigorous
            or "noise" not in vars(self)
        ):
            return comparison
        share = _SAFETY_ON_AVERAGE / safety(self.precision)
        tight = comparison._replace(bound=kept + share * (comparison.bound - kept))
        bound, excess = comparison.bound.copy(), np.minimum(tight.excess, 1 / share)
        for part in self.function.domain.slices.values():
            counts = np.count_nonzero(comparison.judged[:, part] & (comparison.reference[:, part] != 0), 1)
            rows = (counts >= _COMPONENTS_FOR_AN_AVERAGE) & (np.square(excess[:, part]).sum(1) > counts)
            bound[rows, part] = tight.bound[rows, part]
        return comparison._replace(bound=bound)
