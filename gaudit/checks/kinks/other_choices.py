"""At a kink, another implementation may choose another slope than the witness, as long as that one is valid too."""

import numpy as np

from gaudit.checks.comparison import Comparison, safety
from gaudit.checks.kinks.pieces import can_sample
from gaudit.checks.kinks.validity import Claim, find_invalid
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import BEYOND_DOUBT, Witness
from gaudit.records.dtypes import Array

_CHEAP = 300  # Elements: so small a function has its pieces sampled thoroughly at an edge too.


def allow_other_choices(witness: Witness, comparison: Comparison) -> tuple[Comparison, Array]:
    """Leave out the components that made another valid choice. Also return a mask of those that lie on kinks."""
    function, suspects = witness.function, _suspects(witness, comparison)
    at_kink = np.zeros(function.domain.size, bool)
    if not suspects.any():
        return comparison, at_kink
    if not can_sample(function, insist=True):
        at_kink = function.sources(function.ties) if isinstance(function, GraphFunction) else at_kink
        witness.has_untested_choices = True
        return comparison.without(suspects & at_kink), at_kink

    seed, hurry = witness.problem.case.seed, witness.at_edge and not function.affords(1, _CHEAP)
    actual, reference, bound, judged = (array.copy() for array in comparison)
    for row in np.flatnonzero(suspects.any(1)):
        claim = Claim(actual[row], suspects[row], bound[row], _relative_bound(witness, reference[row], bound[row]))
        upstream = witness.upstreams.rows[row]
        pieces, invalid = find_invalid(function, upstream, claim, seed=seed, hurry=hurry, must_vary=True)
        on_kink = pieces.varies if witness.invalid is None else pieces.varies | witness.invalid
        at_kink |= on_kink
        witness.has_untested_choices |= not pieces.is_exhaustive and bool((suspects[row] & on_kink).any())
        judged[row] &= ~(suspects[row] & on_kink & ~invalid)
        if witness.invalid is not None:
            reference[row, invalid & witness.invalid] = pieces.centre[invalid & witness.invalid]
    return Comparison(actual, reference, bound, judged), at_kink


def _suspects(witness: Witness, comparison: Comparison) -> Array:
    """The components that differ from the witness, or at which agreeing with it would be no credit."""
    suspects = comparison.wrong
    if witness.invalid is not None:
        suspects |= comparison.judged & witness.invalid
    if witness.at_edge and not witness.is_rigorous and not witness.problem.case.tolerance:
        # Less than this is at most a doubt, which an edge does not report.
        floor = safety(witness.precision) * witness.precision.roundoff
        suspects &= comparison.error > BEYOND_DOUBT * (comparison.bound + floor)
    suspects &= np.isfinite(comparison.actual)
    return suspects


def _relative_bound(witness: Witness, reference: Array, bound: Array) -> float:
    """The share of its size by which a gradient may be off on a piece whose noise was not measured."""
    is_clear = np.abs(reference) > 4 * bound
    usual = float(np.median((bound / np.abs(reference))[is_clear])) if is_clear.any() else 0.0
    return max(usual, 2 * safety(witness.precision) * witness.precision.roundoff)
