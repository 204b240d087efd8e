"""The verdict on one tensor. The rules apply one after another, for as long as the judge does not clear it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gaudit.checks import judge
from gaudit.checks import policy as limits
from gaudit.checks.differentiable.tensors import Key
from gaudit.checks.errors import errors_nearby
from gaudit.checks.policy import ELEMENTS_FOR_EVIDENCE, MEANINGFUL, Rule
from gaudit.checks.rounding.rules import STEPS, Step
from gaudit.checks.rounding.slices import Slices
from gaudit.checks.rounding.standing import Standing
from gaudit.checks.rounding.trial import Trial
from gaudit.records.dtypes import Array
from gaudit.records.results import CheckVerdict


class Outcome(NamedTuple):
    verdict: CheckVerdict
    trial: Trial
    standing: Standing
    excused: Mapping[Rule, int]
    detectable: float | None = None  # The smallest relative error that would not have passed.
    slices: Slices | None = None  # Those that convict a gradient which is right as a whole.

    @property
    def key(self) -> Key:
        return self.standing.key

    @property
    def is_strained(self) -> bool:
        """Whether it passes only by more than the rounding of each component's own value."""
        return self.standing.is_faint or bool(self.excused.keys() - {Rule.OTHER_SLOPE, Rule.NOT_COMPUTED})


def outcome_of(trial: Trial, key: Key, *, by_slices: bool = True) -> Outcome:
    standing = trial.standings[key]
    policy = standing.policy
    steps = [step for step in STEPS if step.rule in policy.rules and (step.under_tolerance or not policy.tolerance)]
    while steps and not standing.is_clear:
        standing = steps.pop(0).apply(trial, standing)
    if not standing.is_clear:
        return Outcome("fail", trial, standing, standing.corrected)
    errors, widened = standing.errors, judge.needed(standing.errors, standing.allowances)
    outcome = Outcome("pass", trial, standing, {**standing.corrected, **widened})
    if key.kind == "output":
        return outcome
    convicted = (_convicted(trial, standing, each) for each in (trial.slices.get(key, ()) if by_slices else ()))
    if wrong := [each for each in convicted if len(each.positions)]:
        return outcome._replace(verdict="fail", slices=min(wrong, key=lambda each: each.components.size))
    if not standing.is_settled or 0 < errors.components == standing.unjudged:
        return outcome._replace(verdict="inconclusive")
    if not (detectable := judge.detectable(errors, policy, standing.judgement.bounds)) < MEANINGFUL:
        if not (trial.is_zero(standing) and Rule.CANCELLATION not in widened):
            return outcome._replace(verdict="inconclusive" if errors.components else "pass")
        return outcome._replace(excused={**outcome.excused, Rule.ZERO: errors.components - standing.unjudged})
    if trial.truth.function.is_costly and not policy.tolerance and judge.is_broad(errors.norms):
        if len(standing.allowances) == 1:
            return outcome._replace(detectable=min(judge.detectable_factor(errors.norms, policy), MEANINGFUL))
        if judge.is_scaled(errors.norms, policy) and not policy.at_edge:
            return outcome._replace(verdict="inconclusive", detectable=detectable)
    return outcome._replace(detectable=_with_unused_rules(trial, standing, steps, detectable))


def _with_unused_rules(trial: Trial, standing: Standing, unused: Sequence[Step], detectable: float) -> float:
    """A larger error would call on further rules. Once those make the bound too wide, it no longer passes."""
    truth = trial.truth
    # Unless nearby points are tried, all of a reference's error in the dtype must be taken for its bias.
    tries_nearby = (
        truth.source == "reference" and trial.precision.is_half and truth.function.affords(200, ELEMENTS_FOR_EVIDENCE)
    )
    if Rule.SAME_IN_DTYPE in standing.corrected:  # With an error added it would not be the same.
        standing, unused = trial.standings[standing.key], [each for each in STEPS if each.rule in standing.policy.rules]
        tries_nearby = truth.function.affords(200, ELEMENTS_FOR_EVIDENCE)
    for step in () if standing.policy.at_edge else unused:
        if step.counts_in_detectable or (step.rule is Rule.OWN_NOISE and tries_nearby):
            standing = step.apply(trial, standing)
            if (
                not (wider := judge.detectable(standing.errors, standing.policy, standing.judgement.bounds))
                < MEANINGFUL
            ):
                break
            detectable = wider
    return detectable


def _convicted(trial: Trial, standing: Standing, slices: Slices) -> Slices:
    """Widen the bounds of some slices by the truth's own error in the dtype, and see if the rest repeats nearby."""
    key, pair = standing.key, standing.pair

    def own() -> Array:
        return slices.norms(pair.at(slices.components.ravel())[0])

    slices = slices.beyond(own(), np.zeros(1))
    if len(slices.positions) and trial.narrow:
        lost, _ = pair._replace(actual=trial.narrow.of(key), room=None).at(slices.components.ravel())
        slices = slices.beyond(own(), limits.TRUTHS_ERRORS_FOR_A_SLICE * slices.norms(lost))
    if len(slices.positions) and (model := trial.modelled(key, for_norms=False)) is not None:
        model = np.where(standing.judged, model, 0.0)[:, slices.components.ravel()]
        slices = slices.beyond(own(), limits.MODEL_FOR_A_COMPONENT * slices.norms(model))
    if not len(slices.positions):
        return slices
    nearby = errors_nearby(pair, trial.nearby[key], slices.components.ravel())
    noise = np.median(slices.norms(nearby - (bias := np.median(nearby, 0))), 0)
    spread = limits.NOISE_FOR_A_SLICE * (1 + 2 * (limits.SHORTEST_SLICE / slices.components.shape[1]) ** 0.5)
    return slices.beyond(np.minimum(own(), slices.norms(bias)), spread * noise)
