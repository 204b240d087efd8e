"""A second run of the subject in a wider dtype. An honest error shrinks there, and a fault that rounding hid stays."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gaudit.checks.comparison import length
from gaudit.checks.differentiable.runs import Runs
from gaudit.checks.errors import Pair, norms_of, spread_over
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import FINER_THAN_MEASURED, MEANINGFUL, SHARES_IN_A_WIDER_RUN, Rule
from gaudit.checks.rounding.outcome import Outcome, outcome_of
from gaudit.checks.rounding.trial import Trial
from gaudit.records.dtypes import FLOAT64, PRECISIONS
from gaudit.records.errors import LimitExceeded, SubjectError, Unsupported
from gaudit.records.findings import Finding


def widest_runs(ledger: Ledger, runs: Runs) -> Runs | None:
    own = PRECISIONS[runs.function.problem.dtype]
    if own is FLOAT64:
        return runs
    for dtype in ("float64", "float32")[: 1 + own.is_half]:
        try:
            return Runs(runs.function.with_setting(dtype=dtype), runs.upstreams)
        except (SubjectError, Unsupported):
            continue
        except LimitExceeded as error:
            message = f"small components were not checked again in {dtype}: {error.message}"
            ledger.note(Finding("unchecked", "note", message))
    return None


def is_right_when_wider(outcome: Outcome, wide: Runs) -> bool:
    """Whether the slices that convict a gradient have lost most of their error."""
    assert outcome.slices
    slices, pair = outcome.slices, outcome.standing.pair
    pairs = pair, pair._replace(actual=wide.results.of(outcome.key))
    own, wider = (length(slices.norms(each.at(slices.components.ravel())[0])[slices.bound < np.inf]) for each in pairs)
    return wider < MEANINGFUL * own


def faults_when_wider(passes: Sequence[Outcome], wide: Runs) -> Iterator[Outcome]:
    """Judge these gradients again. The run counts only where it agrees with the narrow one."""
    truth, own = passes[0].trial.truth, passes[0].standing.policy
    inside = own.precision if own.precision is FLOAT64 else PRECISIONS["float32"]  # What it may still compute in.
    policy = own._replace(precision=inside, share=SHARES_IN_A_WIDER_RUN * own.share)
    narrow = {each.key: each for each in passes}
    fineness = {key: found for key, each in narrow.items() if (found := _fineness(each, wide)) is not None}
    policies = {
        key: policy._replace(most_left_by_cancelling=FINER_THAN_MEASURED * each) for key, each in fineness.items()
    }
    masks = {key: narrow[key].standing.pair.judged for key in policies}
    asked = {key: {} if mask is None else {Rule.NOT_COMPUTED: ~mask} for key, mask in masks.items()}
    trial = Trial(truth, wide.function, wide.results, policy, asked, policies)
    for key in (key for key, standing in trial.standings.items() if not standing.is_clear):
        outcome = outcome_of(trial, key)
        if outcome.verdict != "fail" or outcome.slices:
            continue
        error, _ = outcome.standing.pair._replace(room=None).at(trial.sample(key))
        if length(trial.roughness(key, own.precision)) < length(error) / 4:
            yield outcome  # Else it rounds to the case's dtype inside, whatever it is given.


def _fineness(narrow: Outcome, wide: Runs) -> float | None:
    """The error of the large components in the wide run. None if that does not agree with the narrow run."""
    standing, trial = narrow.standing, narrow.trial
    own = standing.pair._replace(room=None)
    pair = Pair(wide.results.of(narrow.key), own.true, own.judged)
    norms = standing.errors.norms if standing.pair.room is None else norms_of(own)
    if not length(norms_of(pair).error) <= 2 * length(norms.error):
        return None
    roundoff = PRECISIONS[wide.function.setting.dtype or "float64"].roundoff
    if trial.is_zero(standing):
        return roundoff * max(float(trial.largest_gradient.max()), 1.0)
    errors, sizes = np.abs(pair.at(spread_over(pair.size)))
    typical, largest = length(norms.size) / math.sqrt(len(sizes) * pair.size), float(norms.largest.max())
    is_large = (sizes >= typical) & (sizes > 0)
    errors, sizes = errors[is_large], sizes[is_large]
    # An error in only a few of them is no measure of the arithmetic, unless float32 accounts for it.
    usual = max(float(np.median(errors / sizes)) if errors.size else 0.0, PRECISIONS["float32"].roundoff)
    seen = errors.max(initial=0.0) if pair.size == len(is_large[0]) else np.inf  # A sample may lack the largest ones.
    return float(max(min(seen, usual * largest), roundoff * largest))
