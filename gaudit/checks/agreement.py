"""Holding another output or gradient against the witness's. Each bound widens only for as long as it must."""

import numpy as np

from gaudit.checks.comparison import Comparison, rms, rounding_bound, safety, stated_bound
from gaudit.checks.witness import Witness
from gaudit.records.dtypes import FLOAT64, Array, round_to

# Half types compute in float32 and round only to store, so over many components their error is well below the model's.
_SAFETY_ON_AVERAGE, _COMPONENTS_FOR_AN_AVERAGE = 2, 32
_MARGIN_FOR_WAVERING = 1.5
_FEW = 4


def compare_values(witness: Witness, actual: Array, further_noise: Array | float = 0.0) -> Comparison:
    function, precision, true = witness.function, witness.precision, witness.function.value
    judged = np.isfinite(true) & (np.abs(true) <= precision.largest)
    if witness.problem.case.tolerance:
        return _within_tolerance(witness, actual, true, judged)
    plain = witness.plain_bound(true, judged, function.codomain)
    if witness.usual:  # At tiny inputs, `exp(x) - 1` is no closer than at ordinary ones.
        plain += rounding_bound(rms(witness.usual.function.value), 0.0, precision)
    comparison = Comparison.of(actual, true, plain, judged)
    if comparison.wrong.any():
        # The question is only whether it is the same function, so a small output need not keep all its digits.
        noise = function.value_noise(precision) + further_noise + precision.roundoff * rms(true[judged])
        comparison = comparison.widened(rounding_bound(0.0, noise, precision))
    if comparison.wrong.any():
        comparison = comparison.widened(_MARGIN_FOR_WAVERING * function.value_wavering(precision))
    return comparison


def compare_gradients(
    witness: Witness, actual: Array, computed: Array | bool = True, further_noise: Array | float = 0.0
) -> tuple[Comparison, Array]:
    """Return the comparison, and a mask of the components that lie on kinks."""
    plain = _on_the_same_piece(witness, actual, computed, further_noise)
    comparison, at_kink = _on_any_piece(witness, plain)
    if witness.problem.case.tolerance or witness.precision is FLOAT64:
        return comparison, at_kink
    comparison = _tightened(witness, comparison)
    if not (was_wrong := comparison.wrong).any() or not witness.wavering.any():
        return comparison, at_kink

    shift = _MARGIN_FOR_WAVERING * witness.wavering
    comparison, at_kink = _on_any_piece(witness, plain.widened(shift))
    comparison = _tightened(witness, comparison, shift)
    tipped = was_wrong & ~comparison.wrong
    if 2 * tipped.any(0).sum() > max(comparison.judged.any(0).sum(), _FEW):
        return comparison, at_kink
    # A minority that rounding has put on another piece says little, so the other components decide.
    return comparison.without(tipped), at_kink | tipped.any(0)


def _on_the_same_piece(
    witness: Witness, actual: Array, computed: Array | bool, further_noise: Array | float
) -> Comparison:
    true, precision = witness.gradients, witness.precision
    judged = witness.judged & computed & (np.abs(true) <= precision.largest)
    if witness.tainted is not None:
        judged &= ~witness.tainted | np.isfinite(actual)
    if witness.problem.case.tolerance:
        comparison = _within_tolerance(witness, actual, true, judged)
    else:
        comparison = Comparison.of(actual, true, witness.plain_bound(true, judged, witness.function.domain), judged)
        if not witness.at_edge or comparison.wrong.any():  # A pass at an edge states no bound, so needs no replays.
            comparison = comparison.widened(rounding_bound(0.0, witness.noise + further_noise, precision))
    if witness.non_finite is None:
        return comparison
    shared = witness.non_finite & computed & ~np.isfinite(actual)  # No value is known there, but NaN is not it.
    return comparison._replace(reference=np.where(shared, 0.0, comparison.reference), judged=judged | shared)


def _on_any_piece(witness: Witness, comparison: Comparison) -> tuple[Comparison, Array]:
    if not witness.may_have_kinks:
        return comparison, np.zeros(witness.function.domain.size, bool)
    from gaudit.checks.kinks.other_choices import allow_other_choices

    return allow_other_choices(witness, comparison)


def _within_tolerance(witness: Witness, actual: Array, true: Array, judged: Array) -> Comparison:
    """The true values are rounded where that is nearer, so that a narrow dtype can be exactly right."""
    tolerance = witness.problem.case.tolerance
    assert tolerance
    rounded = round_to(true, witness.precision.name)
    nearest = np.where(np.abs(actual - rounded) < np.abs(actual - true), rounded, true)
    return Comparison.of(actual, nearest, stated_bound(true, tolerance), judged)


def _tightened(witness: Witness, comparison: Comparison, kept: Array | float = 0.0) -> Comparison:
    """Narrow the bound, but for its `kept` part, of an input whose components are all too far off, if none by much."""
    if not witness.precision.is_half or not witness.is_rigorous or witness.at_edge:
        return comparison
    share = _SAFETY_ON_AVERAGE / safety(witness.precision)
    tight = comparison._replace(bound=kept + share * (comparison.bound - kept))
    bound, excess = comparison.bound.copy(), np.minimum(tight.excess, 1 / share)
    for part in witness.function.domain.slices.values():
        counts = np.count_nonzero(comparison.judged[:, part] & (comparison.reference[:, part] != 0), 1)
        rows = (counts >= _COMPONENTS_FOR_AN_AVERAGE) & (np.square(excess[:, part]).sum(1) > counts)
        bound[rows, part] = tight.bound[rows, part]
    return comparison._replace(bound=bound)
