"""Is a gradient valid where the function has no single slope?

A valid gradient is a convex combination of the gradients of the pieces that nearby inputs reach. Those are sampled,
so only what the samples prove counts against a gradient.
"""

from typing import NamedTuple

import numpy as np

from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.kinks.pieces import Effort, Pieces
from gaudit.checks.policy import MARGIN, NEARBY, WEAKEST_FREEDOM, Policy
from gaudit.records.dtypes import FLOAT64, Array

_THOROUGH, _HURRIED = Effort(random=32, operands=4, pushed=192), Effort(random=4, operands=0, pushed=6)


class Claim(NamedTuple):
    """A gradient whose `suspects` are in question. It may be off by `bound`, and by `relative` times a piece's own."""

    gradient: Array
    suspects: Array
    bound: Array
    relative: float = 0.0
    true: Array | None = None


class Validity(NamedTuple):
    """Masks of components, and for each the range of the pieces' slopes and one valid gradient."""

    invalid: Array  # Proven to be no valid choice.
    unsettled: Array  # Outside the range that was sampled, but too many to be tried one by one.
    on_kink: Array
    width: Array
    centre: Array
    is_exhaustive: bool  # Whether every kink in question was taken apart.


def validity(function: Differentiable, upstream: Array, claim: Claim, policy: Policy) -> Validity:
    """Steps leave an input's limits only if the gradient on a limit is none of the slopes that lie within them."""
    found = _validity(function, upstream, claim, policy)
    if not function.limits or not (on_limits := (found.invalid | found.unsettled) & function.on_limits).any():
        return found
    if free := function.without_limits():
        return _validity(free, upstream, claim, policy)
    return found._replace(invalid=found.invalid & ~on_limits, unsettled=found.unsettled | on_limits)


def _validity(function: Differentiable, upstream: Array, claim: Claim, policy: Policy) -> Validity:
    """At an edge, a few samples are enough where they show that all is well."""
    for effort in (_HURRIED, _THOROUGH) if policy.at_edge else (_THOROUGH,):
        pieces = Pieces(function, upstream, policy.seed, effort)
        invalid, unsettled = _examine(pieces, claim)
        if not (invalid | unsettled).any():
            break
    (low, high), varies = pieces.range, pieces.varies
    if claim.true is not None:  # It is valid too, and may lie on a piece that no sample has reached.
        low, high = np.fmin(low, claim.true), np.fmax(high, claim.true)
        varies |= high - low > 2 * pieces.drift + NEARBY * np.maximum(np.abs(low), np.abs(high))
    width = np.where(varies, (high - low) * np.where(pieces.extremes_are_rare, 2, 1), 0.0)
    return Validity(invalid, unsettled, varies, width, pieces.centre, pieces.is_exhaustive)


def _examine(pieces: Pieces, claim: Claim) -> tuple[Array, Array]:
    was_pushed = _sample_what_is_in_question(pieces, claim)
    outside, tolerance = _outside_range(pieces, claim, pieces.extremes_are_rare), _tolerance(pieces, claim)
    outside[_right_on_their_own(pieces, claim.gradient, np.flatnonzero(outside & was_pushed), tolerance)] = False
    if (outside & was_pushed).any():
        return outside, np.zeros_like(outside)

    varies = pieces.varies
    joint_test = _breaks_a_constraint if pieces.is_exhaustive else _breaks_the_total
    breaks = joint_test(pieces, claim.gradient, tolerance, varies)
    is_steep = _leaves_the_cone(pieces, claim.gradient, tolerance, varies & claim.suspects)
    return claim.suspects & (breaks | is_steep), outside


def _sample_what_is_in_question(pieces: Pieces, claim: Claim) -> Array:
    """Take every kink apart if that is affordable, else the suspicious ones. Return a mask of those components."""
    if (outside := _outside_range(pieces, claim)).any():
        pieces.add_towards(np.where(outside, np.sign(claim.gradient - pieces.centre), 0.0))
        outside = _outside_range(pieces, claim)
    involved, most = np.flatnonzero(pieces.varies | outside), pieces.effort.pushed
    pieces.is_exhaustive = len(involved) <= min(most, pieces.room // 4)
    pushed = involved if pieces.is_exhaustive else np.flatnonzero(outside)[: min(most, max(pieces.room // 2, 1))]
    pieces.room = max(pieces.room, 2)
    pieces.add_pushed(pushed)
    if pieces.is_exhaustive and pieces.varies.any():
        pieces.add_random(2 * len(involved))
    if _outside_range(pieces, claim).any():
        pieces.add_random(8 * pieces.effort.random)  # A push gives the first or last rank of a tie, but none between.
    return np.isin(np.arange(len(outside)), pushed)


def _tolerance(pieces: Pieces, claim: Claim) -> Array:
    largest = np.fmax.reduce(np.abs(pieces.samples), 1).sum(0)
    tolerance: Array = claim.bound + pieces.drift + (claim.relative + NEARBY) * largest + FLOAT64.underflow
    return tolerance


def _outside_range(pieces: Pieces, claim: Claim, is_loose: Array | bool = False) -> Array:
    """Where the range `is_loose`, a suspect must lie outside it by more than its width."""
    low, high = pieces.range
    margin = _tolerance(pieces, claim) + np.where(is_loose, high - low, 0.0)
    outside: Array = claim.suspects & ((claim.gradient < low - margin) | (claim.gradient > high + margin))
    return outside


def _right_on_their_own(pieces: Pieces, claimed: Array, components: Array, tolerance: Array) -> Array:
    """Keep the components that have the claimed slope when nothing else moves, as x has in `x * (a == b)` at 0."""
    kept = []
    for component in components:
        if (np.abs(pieces.slopes_alone(component) - claimed[component]) <= tolerance[component]).all():
            kept.append(component)
        elif not kept:  # One that is wrong settles the matter.
            break
    return np.array(kept, np.intp)


def _breaks_a_constraint(pieces: Pieces, claimed: Array, tolerance: Array, varies: Array) -> Array:
    """Every piece keeps certain sums, as tied maxima share one gradient, and so does any combination of them."""
    breaks = np.zeros(len(claimed), bool)
    samples = pieces.samples[..., varies]
    samples = samples[:, np.isfinite(samples).all((0, 2))]
    if not varies.any() or samples.shape[1] < 2 * varies.sum() or not np.isfinite(tolerance[varies]).all():
        return breaks
    # The directions in which the pieces differ are free. What is left of the claim's offset from one piece is not.
    differences = (samples - samples[:, :1]).reshape(-1, samples.shape[-1])
    width = np.maximum(np.abs(differences).max(0), FLOAT64.underflow)
    _, strengths, ways = np.linalg.svd(differences / width, full_matrices=False)
    free = ways[strengths > WEAKEST_FREEDOM * strengths[0]] * width / tolerance[varies]
    basis = np.linalg.qr(free.T).Q
    offset = (claimed[varies] - samples[:, 0].sum(0)) / tolerance[varies]
    breaks[varies] = np.abs(offset - basis @ (basis.T @ offset)) > MARGIN
    return breaks


def _breaks_the_total(pieces: Pieces, claimed: Array, tolerance: Array, varies: Array) -> Array:
    """Among too many kinks to take apart, the one constraint that can be tried: the sum over all components."""
    included = np.isfinite(pieces.samples).all((0, 1)) & np.isfinite(claimed + tolerance)
    totals = pieces.samples[..., included].sum(-1)
    drift, size = pieces.drift[included].sum(), np.abs(pieces.samples[:, 0, included]).sum()
    is_constant = np.ptp(totals, axis=1).sum() <= drift + NEARBY * size
    offset, others = claimed - pieces.samples[:, 0].sum(0), included & ~varies
    on_kinks, allowed = offset[included & varies].sum(), tolerance[included & varies].sum() + drift
    # What the others are off by is either their rounding, or their share of a tie that no sample gave them.
    rounding = 4 * np.linalg.norm(np.minimum(np.abs(offset), tolerance)[others])
    is_off = abs(on_kinks) > allowed and abs(on_kinks + offset[others].sum()) > allowed + rounding
    breaks: Array = varies & is_constant & is_off
    return breaks


def _leaves_the_cone(pieces: Pieces, claimed: Array, tolerance: Array, suspects: Array) -> Array:
    """At the tip of a cone, such as a norm at zero, no valid gradient is steeper than the cone along itself."""
    ordered = np.sort(pieces.samples[0, : pieces.random_count], 0)
    never_repeats = (np.diff(ordered, axis=0) > pieces.drift).all(0)
    on_cone = suspects & never_repeats & np.isfinite(claimed)
    if len(pieces.parts) > 1 or not (claimed[on_cone] != 0).any() or pieces.room < 2:
        return np.zeros_like(on_cone)
    way = np.where(on_cone, claimed, 0.0)
    along = way / pieces.function.scale.clip(FLOAT64.underflow)
    pieces.add(np.array([along, -along]) / np.abs(along).max())
    slopes = pieces.samples[0][:, on_cone] @ way[on_cone]
    along_itself = slopes[-2:].max()
    is_cone = along_itself >= np.nanmax(slopes)
    leaves: Array = on_cone & is_cone & (way @ way > along_itself + np.abs(way[on_cone]) @ tolerance[on_cone])
    return leaves
