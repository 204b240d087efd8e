"""The verdict on one tensor: rules apply one after another, for as long as it is not clear."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import Comparison, finite
from gaudit.checks.judge.rules import STEPS, Standing, Step, Tensor, first_standing
from gaudit.checks.measure.rounding import lengths
from gaudit.checks.policy import (
    ELEMENTS_FOR_EVIDENCE,
    MEANINGFUL,
    NOISE_THAT_REPEATS,
    SHARES_FOR_A_COMPONENT,
    STANDARD_ERRORS,
    Rule,
)
from gaudit.records.dtypes import Array
from gaudit.records.results import CheckVerdict


class Judgement(NamedTuple):
    verdict: CheckVerdict
    tensor: Tensor
    standing: Standing
    excused: Mapping[str, int]
    unused: Sequence[Step] = ()  # The rules that were not needed.

    def detectable(self) -> float:
        """The smallest relative error that would not have passed."""
        tensor, foreseen = self.tensor, self.standing
        detectable = _detectable(tensor, foreseen)
        # A larger error would call on further rules. Once those make the bound too wide, it no longer passes.
        for step in self.unused if tensor.policy.is_thorough else ():
            if not (step.is_foreseen or (step.rule is Rule.OWN_NOISE and _repays_sampling(tensor))):
                continue
            foreseen = step.apply(tensor, foreseen)
            if not (wider := _detectable(tensor, foreseen)) < MEANINGFUL:
                break
            detectable = wider
        return detectable

    @property
    def comparison(self) -> Comparison:
        """The case's own point, in which just those components are wrong that convict."""
        tensor, standing = self.tensor, self.standing
        true = np.where(standing.judged, finite(tensor.true), tensor.true)
        bound = np.where(standing.wrong, standing.each, np.fmax(standing.each, np.abs(tensor.actual - true)))
        return Comparison.of(tensor.actual, true, bound, standing.judged)

    @property
    def shown(self) -> Comparison:
        """Where only the norm convicts, the components that carry most of the error are shown as the wrong ones."""
        comparison, standing = self.comparison, self.standing
        if standing.wrong.any():
            return comparison
        share = np.minimum(standing.whole, standing.noise) / np.sqrt(self.tensor.size) * self.tensor.picked.weights
        return comparison._replace(
            bound=np.broadcast_to(share, standing.error.shape), judged=standing.judged & (standing.error != 0)
        )

    def in_whole(self, *, as_shown: bool) -> Comparison:
        """Either comparison for every component. Those that were not judged alone get the bound of most that were."""
        tensor, standing, own = self.tensor, self.standing, self.shown if as_shown else self.comparison
        if tensor.is_whole:
            return own
        actual, true = (each[:, tensor.part] for each in tensor.unsampled)
        is_alone, share = np.equal(tensor.picked.weights, 1), SHARES_FOR_A_COMPONENT * tensor.policy.share
        if as_shown and not standing.wrong.any():
            bound = own.bound.min(1, keepdims=True).repeat(tensor.size, 1)
        else:
            widened = (standing.each - share * np.abs(finite(tensor.true)))[:, is_alone if is_alone.any() else ...]
            bound = share * np.abs(true) + np.quantile(widened, 0.9, axis=1, keepdims=True, method="lower")
            if not (tensor.picked.unproven and standing.wrong.any()):
                np.fmax(bound, np.abs(actual - true), out=bound)
        judged, columns = np.ones(bound.shape, bool), np.asarray(tensor.picked.columns)[is_alone] - tensor.part.start
        bound[:, columns], judged[:, columns] = own.bound[:, is_alone], own.judged[:, is_alone]
        return Comparison(actual, true, bound, judged)

    def is_diffuse(self, whole: Comparison) -> bool:
        """Whether the fault is spread over components that are each within their own bound."""
        standing, wrong = self.standing, self.tensor.among_picked(whole.wrong)
        rest = np.where(wrong | (self.tensor.actual == 0), 0.0, standing.error)  # A small one may be missing too.
        return standing.is_off_as_a_whole(rest) or not standing.wrong.any()


def judge(tensor: Tensor, judged: Array, gaps: Mapping[Rule, Array]) -> Judgement:
    """`judged` marks the components that have a true value, and `gaps` those that a rule would set aside as well."""
    policy, excused = tensor.policy, Counter[str]()
    judged = np.broadcast_to(judged, tensor.actual.shape)
    excused[Rule.BESIDE_LARGER.label] = tensor.picked.beside_larger
    unpicked = tensor.size - tensor.picked.size
    for rule, gap in gaps.items():
        if rule in policy.rules:
            excused[rule.label] += _count(judged & gap)
            judged = judged & ~gap
    standing = first_standing(tensor, judged)
    steps = [step for step in STEPS if step.rule in policy.rules and (step.under_tolerance or not policy.tolerance)]
    while steps and not standing.is_clear:
        step, before = steps.pop(0), standing
        standing = step.apply(tensor, before)
        cleared = _count(before.wrong & ~standing.wrong)
        excused[step.rule.label] += cleared or (_count(standing.judged) + unpicked if standing.is_clear else 0)
    if not standing.is_clear:
        return Judgement("fail", tensor, standing, +excused)
    if tensor.kind == "values":
        return Judgement("pass", tensor, standing, +excused)

    if np.any(standing.unsettled) or (standing.judged.size and not standing.judged.any()):
        return Judgement("inconclusive", tensor, standing, +excused)
    if not _detectable(tensor, standing) < MEANINGFUL:
        is_zero = not standing.judged.size or (tensor.is_zero and Rule.CANCELLATION.label not in +excused)
        excused[Rule.ZERO.label] = (_count(standing.judged) + unpicked) * is_zero
        return Judgement("pass" if is_zero else "inconclusive", tensor, standing, +excused)
    return Judgement("pass", tensor, standing, +excused, steps)


def _repays_sampling(tensor: Tensor) -> bool:
    """Unless nearby points are tried, all of a reference's error in the dtype must be taken for its bias."""
    truth = tensor.trial.truth
    is_cheap = truth.function.affords(100, ELEMENTS_FOR_EVIDENCE)
    return is_cheap and truth.source == "reference" and tensor.policy.precision.is_half


def _count(mask: Array) -> int:
    return int(np.count_nonzero(mask.any(0)))


def _detectable(tensor: Tensor, standing: Standing) -> float:
    """The share of the true values that, added to them, would stand out from the bound and from the noise."""
    if tensor.policy.tolerance:
        true = np.where(standing.judged, tensor.true, 0.0)
        return Comparison.of(true + standing.error, true, standing.each, standing.judged).detectable()[0]
    error = lengths(standing.error)
    if scatter := standing.scatter:  # An error at the case's own point counts only where it could cancel the added one.
        along = np.abs((standing.error * finite(tensor.true / standing.size)).sum(1, keepdims=True))
        along = np.where(error * np.sqrt(1 - np.square(along / error)) > standing.whole, 0.0, along)
        margin = np.maximum(along, scatter.bias) + STANDARD_ERRORS * _spread(scatter.deviation) * scatter.noise
    else:  # Its error may be bias or noise.
        margin = error * (1 + NOISE_THAT_REPEATS + STANDARD_ERRORS * _spread(standing.error))
    return float(np.fmin.reduce((standing.whole + margin) / standing.size, None, initial=np.inf))


def _spread(errors: Array) -> Array:
    """How much of their norm random errors of these sizes have in any one direction: 1/√n for n equal ones."""
    return lengths(np.square(finite(errors / lengths(errors))))
