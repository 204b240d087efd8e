"""The verdict on a gradient that a program computed once, and that cannot be asked for again.

No nearby point can tell its bias from its noise. The yardstick is the error of the truth, replayed in the same dtypes.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gaudit.checks import judge
from gaudit.checks import policy as limits
from gaudit.checks.differentiable.tensors import Key
from gaudit.checks.errors import Pair, norms_of
from gaudit.checks.judge import Allowance, Norms
from gaudit.checks.policy import Policy, Rule
from gaudit.checks.rounding.slices import Slices, suspect_slices
from gaudit.checks.rounding.standing import Standing
from gaudit.records.dtypes import FLOAT64
from gaudit.records.results import CheckVerdict
from gaudit.records.tensors import Tensor

_ONE_UPSTREAM = np.ones((1, 1))


class Verdict(NamedTuple):
    verdict: CheckVerdict
    error: float  # As a share of the true gradient's norm.
    detectable_error: float  # Likewise. Both are absolute for a gradient of zero.
    excused: Mapping[Rule, int] = {}

    @property
    def is_zero(self) -> bool:
        return Rule.ZERO in self.excused


@np.errstate(all="ignore")
def verdict_on(actual: Tensor, true: Tensor, replay_errors: Iterable[Tensor], policy: Policy) -> Verdict:
    """Judge one PyTorch tensor. Each of the errors costs a replay, so no more are taken than it needs to pass."""
    pair = Pair([actual.reshape(-1)], [true.reshape(-1)])
    norms, zero = norms_of(pair, judge.relative_bound(policy)), {Rule.ZERO: pair.size}
    error, size = norms.error.item(), norms.size.item()
    if not math.isfinite(error):
        return Verdict("inconclusive" if actual.isfinite().all() else "fail", math.inf, math.inf)
    if not (size or error):
        return Verdict("pass", 0.0, 0.0, zero)
    standing = Standing.of(Key("gradient", ""), policy, pair, norms, _ONE_UPSTREAM)
    is_in_doubt = standing.is_faint or not standing.is_clear
    slices = suspect_slices(standing, tuple(true.shape), _ONE_UPSTREAM) if is_in_doubt else []
    noise, around_zero = None, 0.0
    if slices or not standing.is_clear:
        for noise in () if policy.tolerance else _largest_so_far(replay_errors):
            standing = standing.allowing(allowance := _allowance(noise))
            around_zero = _bound_around_zero(norms, float(np.max(allowance.bias)), policy)
            if error <= around_zero:  # What is left of a cancellation has no pattern to hold it to.
                return Verdict("pass", error, around_zero, zero)
            slices = [each for each in slices if _is_beyond(each, pair, noise)]
            if standing.is_clear and not slices:
                break
        else:
            if around_zero or not size:
                return Verdict("fail", error, around_zero, zero)
            return Verdict("fail", error / size, _bias(standing) / size)
    if not size:
        return Verdict("pass", error, standing.widest_bound, zero)
    detectable = (_bias(standing) + error) / size
    if policy.tolerance:
        detectable = judge.detectable(standing.errors, policy, standing.judgement.bounds)
    excused = {} if noise is None else {Rule.TRUTH_IN_DTYPE: pair.size}
    return Verdict("pass" if detectable < limits.MEANINGFUL else "inconclusive", error / size, detectable, excused)


def _largest_so_far(errors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Each component's largest error in ever more replays."""
    return accumulate((each.reshape(-1).abs().nan_to_num(0.0, 0.0) for each in errors), lambda a, b: a.maximum(b))


def _allowance(noise: Tensor) -> Allowance:
    norms, margin = norms_of(Pair([noise], [noise])), _margin(limits.NOISE_BEYOND_THE_TRUTHS, len(noise))
    return Allowance(Rule.TRUTH_IN_DTYPE, limits.OUTLIER * norms.largest, bias=margin * norms.size)


def _is_beyond(slices: Slices, pair: Pair, noise: Tensor) -> bool:
    components = slices.components.ravel()
    errors, noises = pair.at(components)[0], Pair([noise], [noise]).at(components)[1]
    more = _margin(limits.TRUTHS_ERRORS_FOR_A_SLICE, slices.components.shape[1]) * slices.norms(noises)
    return bool(len(slices.beyond(slices.norms(errors), more).positions))


def _bound_around_zero(norms: Norms, noise: float, policy: Policy) -> float:
    """The bound of a gradient that is no more than float64's rounding of the terms that cancel in it. Else 0."""
    left = max(limits.NEGLIGIBLE, limits.SAFETY * FLOAT64.roundoff / policy.precision.roundoff)
    return limits.NOISE_AROUND_ZERO * noise if norms.size.item() <= left * noise else 0.0


def _margin(least: float, components: int) -> float:
    return least + limits.NOISE_OF_FEW / math.sqrt(components)


def _bias(standing: Standing) -> float:
    return float(np.max(standing.judgement.bounds.bias))
