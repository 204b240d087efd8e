"""Further runs of a subject that is wrong, to see what makes it right."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from gaudit.checks.comparison import Comparison, finite, length, rms
from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.runs import Runs
from gaudit.checks.explain.hypotheses import constant_factor
from gaudit.checks.judge import is_broad
from gaudit.checks.policy import BLUNT, JITTER_NEARBY, MEANINGFUL, SHARES_BETWEEN_CALLS, share_of
from gaudit.checks.rounding.nearby import jitter_of
from gaudit.checks.rounding.outcome import Outcome
from gaudit.records.dtypes import ARITHMETICS, FLOAT64, PRECISIONS
from gaudit.records.errors import LimitExceeded, SubjectError, Unsupported
from gaudit.records.findings import Finding

# Each coarser arithmetic, with the largest relative error that points at it.
_COARSER = (
    (PRECISIONS["float32"], 1e-5),
    (ARITHMETICS["tf32"], 1e-3),
    (PRECISIONS["bfloat16"], 3e-2),
    (ARITHMETICS["float8_e4m3fn"], 0.5),
)
_USUAL_LOSSES = "a sum kept in the narrow dtype, an intermediate that overflows, or a formula that cancels"


def kinder_conditions(runs: Runs, name: str, comparison: Comparison) -> Sequence[Finding]:
    """Does the gradient hang on new random numbers? Is it right for contiguous tensors, or in float64?"""
    function, part = runs.function, runs.function.domain.slices[name]

    def is_right_with(**setting: str) -> bool:
        try:
            other = comparison._replace(actual=runs.again_with(**setting)[:, part])
        except (SubjectError, Unsupported, LimitExceeded):  # The verdict stands, with one cause fewer to name.
            return False
        return not other.wrong.any() and length(other.error) < length(comparison.error) / 4

    if _draws_anew(runs, part, comparison):
        message = f"the gradient of {name} follows random numbers that the backward pass draws anew"
        hint = "its dropout mask is then not that of the forward pass: save the mask, or the generator's state"
        return [Finding("stateful", "error", message, name, hint=hint)]
    if function.odd_layouts and is_right_with(layout="contiguous"):
        return [layout_dependent(f"the gradient of {name} is right for contiguous tensors, but not", function, name)]
    dtype = function.setting.dtype or function.problem.dtype
    if dtype != "float64" and is_right_with(dtype="float64"):
        if _is_another_formula(runs, name, comparison):
            message = f"the gradient of {name} is right in float64, but in {dtype} it has an error that is no rounding"
            hint = f"compare the code for {dtype} with that for float64, or look for an intermediate that overflows"
            return [Finding("mismatch", "error", message, name, hint=hint)]
        message = f"the gradient of {name} is right in float64, but not in {dtype}, even allowing for its rounding"
        return [Finding("precision-loss", "error", message, name, hint=f"usually {_USUAL_LOSSES}")]
    return []


def _is_another_formula(runs: Runs, name: str, comparison: Comparison) -> bool:
    """Rounding is small, flushes a small value, overflows, or changes when the upstream is scaled a little."""
    function, part, last = runs.function, runs.function.domain.slices[name], comparison.row(len(comparison.actual) - 1)
    precision = PRECISIONS[function.setting.dtype or function.problem.dtype]
    is_flushed = (last.actual == 0) & (np.abs(last.reference) < MEANINGFUL * rms(last.reference))
    kept = (last.wrong & np.isfinite(last.actual) & ~is_flushed)[0]
    error = (last.actual - last.reference)[0, kept]
    if length(error) <= max(SHARES_BETWEEN_CALLS * share_of(precision), BLUNT) * length(finite(last.reference)):
        return False
    wide, nearby = (
        function.with_setting(dtype="float64"),
        function.point
        * (1 - JITTER_NEARBY * precision.roundoff * np.random.default_rng(0).uniform(0, 1, (1, function.domain.size))),
    )
    upstream = 0.7 * runs.upstreams.rows[-1]
    again = (function.gradients_at(nearby, upstream) - wide.gradients_at(nearby, upstream))[0, part][kept] / 0.7
    return length(again - error) < MEANINGFUL * length(error)


def _is_sparse_and_gross(comparison: Comparison, roundoff: float) -> bool:
    """Rounding is dense and small. Is the error in a few components, and there as large as the values are?"""
    wrong, error, sizes = comparison.wrong, comparison.error, np.abs(finite(comparison.reference)) * comparison.judged
    nonzero = np.count_nonzero(sizes) or 1
    if np.count_nonzero((error > roundoff / 16 * sizes) & (sizes > 0)) < nonzero / 2:
        return True
    typical = np.maximum(sizes[wrong], length(sizes) / nonzero**0.5)
    return bool(0 < wrong.sum() < nonzero / 16 and (error[wrong] > MEANINGFUL * typical).mean() > 1 / 2)


def _draws_anew(runs: Runs, part: slice, comparison: Comparison) -> bool:
    subject = runs.function.subject
    if "calls" not in subject.ways or runs.function.setting.order != "alone":
        return False
    with suppress(SubjectError, Unsupported):
        runs.function.forward()
        if subject.drew_random_numbers():
            moved = runs.again_with(order="reseeded")[:, part] - runs.gradients[:, part]
            return length(moved) > length(comparison.error) / 4
    return False


def in_the_first_call(finding: Finding, comparison: Comparison) -> Finding:
    """Reword a difference between calls, where the later ones agree. `comparison` holds the first against those."""
    factor = constant_factor(comparison)
    how = f"is {factor:.4g} times that of" if factor else "differs from that of"
    message = f"the gradient of {finding.input} is off in the first call alone: it {how} later, equal calls"
    hint = "usually an autotuner's trial runs add to a buffer: name that in 'reset_to_zero' or 'restore_value'"
    return finding._replace(code="stateful", message=message, hint=hint)


def layout_dependent(what: str, function: SubjectFunction, name: str | None = None) -> Finding:
    message = f"{what} when {' and '.join(function.odd_layouts)}"
    hint = "usually a kernel that reads memory in order and ignores strides: use them, or copy first"
    return Finding("layout-dependent", "error", message, name, hint=hint)


def coarse_rounding(outcome: Outcome, comparison: Comparison, what: str) -> Finding | None:
    """Is the error rounding? Then it changes when the inputs move by as much as an arithmetic of its size resolves."""
    trial, own = outcome.trial, outcome.standing.policy.precision
    error = comparison.part(slice(None), slice(-1, None)).relative_error
    level = next((each for each, most in _COARSER if error <= most), None)
    level = own if level and level.roundoff <= own.roundoff else level
    if level is None or _is_sparse_and_gross(comparison, level.roundoff):
        return None
    norms = outcome.standing.errors.norms
    if level is not own and is_broad(norms) and abs(norms.along[-1]) > norms.error[-1] / 2:
        return None  # Rounding does not multiply.
    if (scatter := outcome.standing.judgement.bounds.scatter) and trial.truth.function.is_costly:
        # Even the small steps to nearby points have made this share of so many roundings fall the other way.
        flipped = min(jitter_of(own) / level.roundoff, 1.0)
        if length(scatter.noise) < flipped**0.5 / 16 * length(outcome.standing.errors.norms.error):
            return None
    comparison = comparison.part(trial.sample(outcome.key))
    roughness = np.where(comparison.judged, trial.roughness(outcome.key, level), 0.0)
    if not length(roughness) > length(comparison.error) / 3:
        return None
    # In a large tensor, the honest rounding of the other components outweighs a few gross errors.
    if length(roughness[comparison.wrong]) < length(comparison.error[comparison.wrong]) / 32:
        return None
    digits = round(-math.log10(error or own.roundoff))
    kept = f"keeps only about {digits} digits" if digits > 1 else "loses most of its digits"
    message = f"{what} {kept}: its error is rounding, but more than that of {own.name}"
    if level is own:
        return Finding("precision-loss", "error", message, hint=f"usually {_USUAL_LOSSES}")
    key = "dtype" if own is FLOAT64 and level.name == "float32" else "compute"
    hint = f"if it is meant to compute in {level.name} inside, add '{key}: {level.name}'; else look for {_USUAL_LOSSES}"
    return Finding("precision-loss", "error", message, hint=hint)
