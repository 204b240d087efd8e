"""The true gradient of a case, and how another one is held against it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaudit.build.problem import Problem
from gaudit.build.space import Space
from gaudit.checks.comparison import Comparison, rms, rounding_bound, safety, stated_bound, typical_sizes
from gaudit.checks.naming.diagnosis import Evidence
from gaudit.checks.pieces import can_sample, find_invalid
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.views.differentiable import Differentiable
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.records.dtypes import FLOAT64, Array, Precision, round_to

# Half types compute in float32 and round only to store, so over many components their error is well below the model's.
_SAFETY_ON_AVERAGE, _COMPONENTS_FOR_AN_AVERAGE = 2, 32
_MARGIN_FOR_WAVERING = 1.5
# A bound that was measured from outside misses what cancels inside, so only an error this many times larger fails.
BEYOND_DOUBT = 16
_FEW = 4
_CHEAP = 300  # Elements: so small a function has its pieces sampled thoroughly at an edge too.


@dataclass
class Witness:
    problem: Problem
    function: Differentiable
    upstreams: Upstreams
    gradients: Array
    precision: Precision  # That of whatever is held against it.
    judged: Array  # The components at which there is a true gradient.
    at_edge: bool = False  # Whether gaudit invented the inputs: then only a gross error convicts.
    usual: "Witness | None" = None  # At an edge, the witness at the case's own inputs.
    may_have_kinks: bool = False
    invalid: Array | None = None  # The components at which its own gradient is no valid choice at a kink.
    non_finite: Array | None = None  # The components at which its own gradient is not finite, though it should be.
    tainted: Array | None = None  # The components that also feed an output that is not finite, and may catch its NaN.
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
        plain = self.plain_bound(true, judged, self.function.codomain)
        if self.usual:  # At tiny inputs, `exp(x) - 1` is no closer than at ordinary ones.
            plain += rounding_bound(rms(self.usual.function.value), 0.0, self.precision)
        comparison = Comparison.of(actual, true, plain, judged)
        if comparison.wrong.any():
            # The question is only whether it is the same function, so a small output need not keep all its digits.
            noise = (
                self.function.value_noise(self.precision) + further_noise + self.precision.roundoff * rms(true[judged])
            )
            comparison = Comparison.of(actual, true, plain + rounding_bound(0.0, noise, self.precision), judged)
        if comparison.wrong.any():
            shift = _MARGIN_FOR_WAVERING * self.function.value_wavering(self.precision)
            comparison = comparison._replace(bound=comparison.bound + shift)
        return comparison

    def compare_gradients(
        self, actual: Array, computed: Array | bool = True, further_noise: Array | float = 0.0
    ) -> tuple[Comparison, Array]:
        """Return the comparison, and a mask of the components that lie on kinks."""
        true, tolerance = self.gradients, self.problem.case.tolerance
        judged = self.judged & computed & (np.abs(true) <= self.precision.largest)
        if self.tainted is not None:
            judged &= ~self.tainted | np.isfinite(actual)
        if tolerance:
            comparison = Comparison.of(actual, self._as_stored(true, actual), stated_bound(true, tolerance), judged)
        else:
            comparison = Comparison.of(actual, true, self.plain_bound(true, judged, self.function.domain), judged)
            if not self.at_edge or comparison.wrong.any():  # A pass at an edge states no bound, so needs no replays.
                for_noise = rounding_bound(0.0, self.noise + further_noise, self.precision)
                comparison = comparison._replace(bound=comparison.bound + for_noise)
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
        if isinstance(function, GraphFunction) and (function.domain.structures or self.tainted is not None):
            gradients = function.gradients(self.upstreams.stated[None], projected=False)
        return function.domain.unpack(gradients[0])

    @cached_property
    def noise(self) -> Array:
        return np.array([self.function.gradient_noise(upstream, self.precision) for upstream in self.upstreams.rows])

    @cached_property
    def _wavering(self) -> Array:
        return np.array([self.function.gradient_wavering(upstream, self.precision) for upstream in self.upstreams.rows])

    def plain_bound(self, true: Array, judged: Array, space: Space) -> Array:
        """The bound before any noise. At an edge a formula may lose half its digits, as honest ones there do."""
        bound = rounding_bound(true, 0.0, self.precision)
        if self.at_edge:
            share = max(2 * self.precision.roundoff, self.precision.accumulator_roundoff**0.5)
            bound += share * typical_sizes(space, np.where(judged, true, 0.0))
        return bound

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
        if (
            self.at_edge and not self.is_rigorous and not self.problem.case.tolerance
        ):  # Less is at most a doubt, which an edge does not report.
            suspects &= comparison.error > BEYOND_DOUBT * (
                comparison.bound + safety(self.precision) * self.precision.roundoff
            )
        if not self.may_have_kinks or not suspects.any():
            return comparison, at_kink
        function, seed = self.function, self.problem.case.seed
        if not can_sample(function, insist=True):
            at_kink = function.sources(function.ties) if isinstance(function, GraphFunction) else at_kink
            self.has_untested_choices = True
            return comparison._replace(judged=comparison.judged & ~(suspects & at_kink)), at_kink
        actual, reference, bound, judged = (array.copy() for array in comparison)
        for row in np.flatnonzero(suspects.any(1)):
            is_clear = np.abs(reference[row]) > 4 * bound[row]
            usual = float(np.median((bound[row] / np.abs(reference[row]))[is_clear])) if is_clear.any() else 0.0
            relative = max(usual, 2 * safety(self.precision) * self.precision.roundoff)
            hurry = self.at_edge and not function.affords(1, _CHEAP)
            pieces, invalid = find_invalid(
                function,
                self.upstreams.rows[row],
                actual[row],
                suspects[row],
                bound[row],
                seed=seed,
                relative=relative,
                hurry=hurry,
                must_vary=True,
            )
            on_kink = pieces.varies if self.invalid is None else pieces.varies | self.invalid
            at_kink |= on_kink
            self.has_untested_choices |= not pieces.is_exhaustive and bool((suspects[row] & on_kink).any())
            judged[row] &= ~(suspects[row] & on_kink & ~invalid)
            if self.invalid is not None:
                reference[row, invalid & self.invalid] = pieces.centre[invalid & self.invalid]
        return Comparison(actual, reference, bound, judged), at_kink

    def _tightened(self, comparison: Comparison, kept: Array | float = 0.0) -> Comparison:
        """Narrow the bound of an input whose components are all too far off, though none is by much."""
        if not self.precision.is_half or not self.is_rigorous or self.at_edge:
            return comparison
        share = _SAFETY_ON_AVERAGE / safety(self.precision)
        tight = comparison._replace(bound=kept + share * (comparison.bound - kept))
        bound, excess = comparison.bound.copy(), np.minimum(tight.excess, 1 / share)
        for part in self.function.domain.slices.values():
            counts = np.count_nonzero(comparison.judged[:, part] & (comparison.reference[:, part] != 0), 1)
            rows = (counts >= _COMPONENTS_FOR_AN_AVERAGE) & (np.square(excess[:, part]).sum(1) > counts)
            bound[rows, part] = tight.bound[rows, part]
        return comparison._replace(bound=bound)
