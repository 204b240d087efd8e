"""The judge: from the errors of one tensor, and what the rules allow, to whether it is right. It runs nothing.

Arrays have a row for each upstream. Those of components have a column for each of the tensor's suspects.
Only an error at the case's own point convicts. Nearby points tell whether it is bias, as a bug's is, or noise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaudit.checks import policy as limits
from gaudit.checks.policy import Policy, Rule
from gaudit.records.dtypes import Array


class Norms(NamedTuple):
    size: Array  # Of the true values.
    error: Array
    along: Array  # The part of the error that is a multiple of the true values, with its sign.
    largest: Array  # True value.
    worst: Array  # Error of a component.
    excess: Array  # The most by which a component errs beyond a share of its own size.


class Errors(NamedTuple):
    components: int
    norms: Norms
    suspects: Array  # They include every component that is beyond the plain bound.
    error: Array
    true: Array


class Scatter(NamedTuple):
    """What the errors at nearby points have in common."""

    repeated: Array  # The median error of each suspect.
    deviation: Array  # And its standard deviation.
    usual: Array  # The deviation that a tenth of all components reach.
    largest: Array  # The furthest that any component strays.
    bias: Array  # The norm of what repeats.
    proven_bias: Array  # As much of that as chance cannot explain.
    noise: Array  # The norm of what does not repeat.
    spread: Array  # The deviation of the part of the error that lies along the true values.


class Allowance(NamedTuple):
    """How much error one rule explains. The plain bound is an allowance with no rule."""

    rule: Rule | None
    component: Array | float = 0.0
    outlier: Array | float = 0.0  # How much further a component may be off, if that does not repeat.
    bias: Array | float = 0.0
    noise: Array | float = 0.0
    scatter: Scatter | None = None  # Without one, all error counts as bias.

    @classmethod
    def of_errors(cls, rule: Rule | None, largest: Array | float, norm: Array | float) -> "Allowance":
        """Allow for errors of these sizes, in one component and in all."""
        return cls(rule, limits.SHARES_FOR_A_COMPONENT * largest, 0.0, norm, limits.SHARES_OF_NOISE * norm)


class Judgement(NamedTuple):
    bounds: Allowance  # The sum of all allowances.
    wrong: Array  # A mask of the suspects.
    is_off_as_a_whole: bool

    @property
    def is_clear(self) -> bool:
        return not (self.is_off_as_a_whole or self.wrong.any())


def relative_bound(policy: Policy) -> float:
    """The share of its own size by which a component may always err."""
    return policy.tolerance.rtol if policy.tolerance else limits.SHARES_FOR_A_COMPONENT * policy.share


def floor_of(policy: Policy, largest: Array) -> Array:
    """What it may err by beside that: a formula that cancels leaves the rounding of large values in small ones."""
    if policy.tolerance:
        return np.full_like(largest, policy.tolerance.atol)
    left = np.minimum(policy.share * largest, policy.most_left_by_cancelling)
    return np.asarray(limits.SHARES_FOR_A_COMPONENT * (policy.precision.underflow + left))


def plain_bound(errors: Errors, policy: Policy, floor: Array, size: Array) -> Allowance:
    """What rounding may always take, or else the stated tolerance."""
    norm = policy.share * size + policy.precision.underflow * math.sqrt(errors.components)
    whole = Allowance.of_errors(None, 0.0, np.full_like(size, np.inf) if policy.tolerance else norm)
    return whole._replace(component=relative_bound(policy) * np.abs(errors.true) + floor)


def judge(errors: Errors, allowances: Sequence[Allowance]) -> Judgement:
    bounds = _sum(allowances)
    distance = np.abs(errors.error)
    wrong = distance > bounds.component
    if scatter := bounds.scatter:
        wrong &= (np.abs(scatter.repeated) > bounds.component) | (distance > bounds.component + bounds.outlier)
    return Judgement(bounds, wrong | (distance == np.inf), is_off_as_a_whole(errors.norms.error, bounds))


def is_off_as_a_whole(norm: Array, bounds: Allowance) -> bool:
    if not (scatter := bounds.scatter):
        return bool((norm > bounds.bias).any())
    is_biased = np.minimum(norm, scatter.proven_bias) > bounds.bias
    return bool((is_biased | (np.minimum(norm, scatter.noise) > bounds.noise)).any())


def needed(errors: Errors, allowances: Sequence[Allowance]) -> dict[Rule, int]:
    """The fewest of these rules that clear the tensor, each with the components that would be wrong without it."""
    kept, counts = list(allowances), {}
    for allowance in allowances:
        others = [each for each in kept if each is not allowance]
        if not allowance.rule:
            continue
        if (without := judge(errors, others)).is_clear:
            kept = others
        else:
            counts[allowance.rule] = int(np.count_nonzero(without.wrong.any(0))) or errors.components
    return counts


def detectable(errors: Errors, policy: Policy, bounds: Allowance) -> float:
    """The share of the true values that, added to them, would stand out from the bounds and from the noise."""
    norms = errors.norms
    if tolerance := policy.tolerance:
        rounding = 2 * policy.precision.roundoff  # A smaller change is lost when the gradient is stored.
        return _least(tolerance.rtol + rounding + (tolerance.atol + norms.worst) / norms.largest)
    if scatter := bounds.scatter:  # The error here counts only where it could cancel the added one.
        along = np.where(_across(norms) > bounds.bias, 0.0, np.abs(norms.along))
        margin = np.maximum(along, scatter.bias) + limits.STANDARD_ERRORS * limits.MARGIN * scatter.spread
    else:  # It may be bias or noise, and noise has no more in one direction than its worst component.
        margin = norms.error * (1 + limits.NOISE_THAT_REPEATS) + limits.STANDARD_ERRORS * norms.worst
    return _least((bounds.bias + margin) / norms.size)


def is_broad(norms: Norms) -> bool:
    """Whether so many components share the gradient that their rounding cannot all go one way."""
    return bool(norms.size[-1] >= limits.COMPONENTS_OF_A_BROAD_GRADIENT**0.5 * norms.largest[-1] > 0)


def is_scaled(norms: Norms, policy: Policy) -> bool:
    """Whether the gradient is a multiple of the true one but for plain rounding, and the factor is not near 1."""
    share = policy.share * norms.size[-1]
    is_multiple = _across(norms)[-1] <= limits.SHARES_BESIDE_A_FACTOR * share
    return bool(is_multiple and abs(norms.along[-1]) > limits.SHARES_FOR_A_FACTOR * share)


def detectable_factor(norms: Norms, policy: Policy) -> float:
    """The share of the true values that, added to a gradient within the plain bound, would make it `is_scaled`."""
    offset = abs(norms.along[-1]) + limits.STANDARD_ERRORS * norms.worst[-1]
    return float(limits.SHARES_FOR_A_FACTOR * policy.share + (offset / norms.size[-1]).item())


def _across(norms: Norms) -> Array:
    """The norm of the error once the multiple of the true values is taken from it."""
    return np.asarray(norms.error * np.sqrt(np.fmax(1 - np.square(norms.along / norms.error), 0.0)))


def _least(shares: Array) -> float:
    return float(np.fmin.reduce(shares, None, initial=np.inf))


def _sum(allowances: Sequence[Allowance]) -> Allowance:
    """What has no bound, as a model that overflows, makes the check blunt."""
    if len(allowances) == 1:
        return allowances[0]
    totals = (sum(each[field] for each in allowances) for field in range(1, 5))  # type: ignore[misc]
    component, outlier, bias, noise = (np.where(np.isnan(total), np.inf, total) for total in totals)
    return Allowance(
        None, component, outlier, bias, noise, next((each.scatter for each in allowances if each.scatter), None)
    )
