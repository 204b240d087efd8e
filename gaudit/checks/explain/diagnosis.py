"""Naming what is wrong with a gradient. Each code is a hypothesis that the evidence must bear out."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from gaudit.checks.comparison import Comparison, finite, length
from gaudit.checks.explain.conjugates import HINT, LACKS, lost_conjugate
from gaudit.checks.explain.hypotheses import (
    EXPECTED,
    TRUE,
    Evidence,
    has_the_symmetric_part,
    misreading,
    rearrangement,
    the_one_contribution,
)
from gaudit.checks.explain.whereabouts import (
    describe_complex_place,
    describe_concentration,
    describe_place,
    describe_sampled_place,
)
from gaudit.records.dtypes import Array
from gaudit.records.findings import Finding
from gaudit.records.pairs import is_complex

USUAL_CAUSES = {
    "non-finite": "usually a division by a value that can be 0, or 0 * inf from a branch that is masked too late",
    "bad-subgradient": "at a tie the tied elements must share one gradient, and at a kink the slope must lie "
    "between those of the two sides",
    "sign-flipped": "usually a lost minus sign, or two operands' gradients swapped",
    "scaled": "usually a wrong constant, a mean taken for a sum, or one of several equal terms left out",
    "permuted": "usually a transpose, flip or shift that the backward pass repeats instead of undoing",
    "not-accumulated": "usually '=' where '+=' is needed: an assignment to repeated indices, or a racing write",
    "ignores-upstream": "usually the incoming gradient is not multiplied in, or is read in the wrong order; a test of "
    "sum(output) cannot see this",
    "missing": "usually a detached value, a forgotten input, or a mask or loop that leaves these components out",
    "spurious": "usually a mask that the forward pass applies and the backward pass does not",
    "mismatch": "compare the worst components with the derivative worked out by hand; a fault in one region "
    "usually lies in a boundary, tail or block case",
}
_ONLY_THE_DIAGONAL = "has only what each element sends to its own output, not to the others"

_WORTH_TELLING = 1e-5  # Of the largest true value.

Statement: TypeAlias = tuple[str, str]  # A finding's code, and what is so.


def diagnose(evidence: Evidence, causes: Sequence[Finding] = (), place: str | None = None) -> list[Finding]:
    """Return every finding that is true of the gradient, after the `causes` that other tests have found."""
    name, comparison = evidence.name, evidence.comparison
    statements = list(_statements(evidence))
    if any(code in ("scaled", "sign-flipped") for code, _ in statements) and comparison.actual.shape[1] > 1:
        causes = [each for each in causes if each.code != "precision-loss"]  # Rounding does not multiply.
    if any(each.code == "layout-dependent" for each in causes):  # Then these are coincidences of equal values.
        statements = [each for each in statements if each[0] not in ("scaled", "ignores-upstream")]
    if causes:
        statements = [each for each in statements if each[0] not in ("mismatch", "ignores-upstream")]
    elif not statements:
        statements = [("mismatch", _how_far(evidence))]

    findings = list(causes)
    for code, statement in statements:
        is_everywhere = code in ("scaled", "sign-flipped", "permuted", "ignores-upstream") or evidence.is_absent
        is_everywhere |= statement.startswith(LACKS)
        statement, where = (
            statement.replace(TRUE, evidence.versus),
            "" if is_everywhere else _where(code, evidence, place),
        )
        message = f"the gradient of {name} {statement}" + (where and f", {where}")
        findings.append(Finding(code, "error", message, name, hint=_hint(code, statement, evidence)))
    first, row = findings[0], comparison.worst_row()
    if row > evidence.upstreams.ones and first.code != "ignores-upstream":
        first = first._replace(message=f"{first.message}, under a random upstream")
    return [first, *findings[1:]]


def digits_in_common(comparison: Comparison) -> int | None:
    """How many digits of their largest the wrong values share with the reference, if that is as many as 4."""
    error = comparison.error.max(initial=0.0) / np.abs(finite(comparison.reference)).max(initial=0.0)
    return (
        round(-math.log10(error))
        if 0 < error < 1e-4 and comparison.part(np.flatnonzero(comparison.wrong.any(0))).relative_error < 1e-2
        else None
    )


def _how_far(evidence: Evidence) -> str:
    if digits := digits_in_common(evidence.comparison):
        return f"agrees with the true one to only about {digits} digits"
    if evidence.is_diffuse and 0 < evidence.comparison.relative_error < 1e-4:
        return f"agrees with the true one to only about {round(-math.log10(evidence.comparison.relative_error))} digits"
    if evidence.is_diffuse and evidence.comparison.relative_error < 1:
        percent = float(f"{100 * evidence.comparison.relative_error:.2g}")
        return f"differs from the true one by {percent:g}% of its norm, at nearby inputs too"
    return "differs from the true one"


def _hint(code: str, statement: str, evidence: Evidence) -> str:
    name, versus = evidence.name, evidence.versus
    if statement.startswith(LACKS):
        return HINT
    if versus == EXPECTED:
        return "'expect.grad' is the gradient under the case's 'upstream', which is ones unless it is stated"
    if versus != TRUE:
        return "two ways to write one function can differ in their gradients by a stop_gradient or a cast"
    if statement.startswith("agrees"):
        return (
            "usually an approximation, a short constant, or a solver that stops early: if that is meant, state a "
            "'tolerance'"
        )
    if statement == _ONLY_THE_DIAGONAL:
        return "usually an elementwise rule for an operation, such as a softmax or a norm, whose outputs share a sum"
    if code in ("mismatch", "missing", "spurious") and has_the_symmetric_part(evidence.comparison, evidence.shape):
        return (
            f"it is right as long as {name} stays symmetric: if the function is meant only for such matrices, "
            f"state 'structure: symmetric' in a spec, or audit it on ({name} + {name}.mT) / 2"
        )
    is_everywhere = code == "mismatch" and evidence.comparison.wrong.any(0).all()
    return USUAL_CAUSES[code].partition(";")[0] if is_everywhere else USUAL_CAUSES[code]


def _where_most(evidence: Evidence) -> str:
    comparison = evidence.comparison
    if not comparison.judged.all() or is_complex(evidence.shape):
        return ""
    return describe_concentration(
        finite(comparison.error[-1]).reshape(evidence.shape), finite(comparison.reference[-1]).reshape(evidence.shape)
    )


def _where(code: str, evidence: Evidence, place: str | None) -> str:
    """Say where a statement holds. Some hold for only a part of the wrong components."""
    (actual, reference, _, _), wrong = evidence.comparison, evidence.comparison.wrong
    meant = wrong
    if code == "non-finite":
        meant = wrong & ~np.isfinite(actual)
    elif code in ("missing", "spurious"):
        meant = wrong & (actual == 0 if code == "missing" else is_all_but_zero(reference, actual))
    meant = np.ravel(meant.any(0))
    if code == "missing":  # A small value that is dropped may be within its bound.
        is_there = np.abs(finite(reference)) > _WORTH_TELLING * np.abs(finite(reference)).max(initial=0.0)
        meant = meant | ((actual == 0).all(0) & (is_there & evidence.comparison.judged).any(0))
    if not (others := int(np.count_nonzero(wrong.any(0) & ~meant))):
        is_spread = evidence.is_diffuse and code != "non-finite"
        return place or (_where_most(evidence) if is_spread else _place(evidence, meant))
    if is_complex(evidence.shape):
        others = int(np.count_nonzero(wrong.any(0).reshape(-1, 2).any(1) & ~meant.reshape(-1, 2).any(1)))
    return _place(evidence, meant, is_all=False) + f", and wrong in another way at {others:,} more" * bool(others)


def _place(evidence: Evidence, wrong: Array, *, is_all: bool = True) -> str:
    actual, reference, _, judged = evidence.comparison
    examined = judged.any(0).sum()
    matters, shape = (judged & ((reference != 0) | (actual != 0))).any(0) | wrong, evidence.shape
    if examined < len(wrong) / 2:
        slab = "" if is_complex(shape) else describe_sampled_place(wrong.reshape(shape), matters.reshape(shape))
        return f"at {wrong.sum():,} of the {examined:,} components that were examined{slab}"
    place = (describe_complex_place if is_complex(shape) else describe_place)(
        evidence.name, wrong.reshape(shape), matters.reshape(shape), evidence.inputs
    )
    is_told = place.startswith(("only", "at all")) or ", all " in place or not is_all
    return place if is_told else ", ".join(filter(None, (place, _where_most(evidence))))


def _statements(evidence: Evidence) -> Iterator[Statement]:
    """Yield what is true of the gradient, the most telling first."""
    comparison, wrong = evidence.comparison, evidence.comparison.wrong
    if (is_broken := wrong & ~np.isfinite(comparison.actual)).any():
        yield "non-finite", f"is {kind_of_non_finite(comparison.actual[is_broken])} where the output is finite"
        return
    if evidence.is_wrong_only_at_kinks:
        yield "bad-subgradient", "is none of the valid choices at a kink or tie"
        return
    if factor := evidence.factor:
        yield ("sign-flipped", "is the negative of the true one") if factor == -1 else ("scaled", _times(factor))
    elif lacking := lost_conjugate(evidence):
        yield "mismatch", lacking
        return
    elif evidence.is_diffuse:
        return
    elif order := rearrangement(comparison, evidence.shape):
        yield "permuted", f"holds the right values {order}"
    elif evidence.versus != EXPECTED and (kept := the_one_contribution(evidence)):
        if kept == "own":
            yield "mismatch", _ONLY_THE_DIAGONAL
        else:
            yield "not-accumulated", "keeps one contribution where several must be added"
    else:
        yield from _misplaced_zeros(evidence)
    yield from _ignored_upstream(evidence)


def kind_of_non_finite(values: Array) -> str:
    """Say what the values that are not finite are."""
    return " or ".join(word for word, test in (("NaN", np.isnan), ("infinite", np.isinf)) if test(values).any())


def is_all_but_zero(true: Array, actual: Array, where: Array | slice = slice(None)) -> Array:
    """Whether true values are nothing beside the actual ones, nor beside the largest true one unless that is too."""
    largest = np.abs(finite(true)).max(initial=0.0)
    true, actual = true[where], actual[where]
    is_zero: Array = np.abs(true) <= np.maximum(1e-6 * np.minimum(largest, np.abs(actual)), 1e-14 * np.abs(actual))
    return is_zero


def _misplaced_zeros(evidence: Evidence) -> Iterator[Statement]:
    actual, reference, _, _ = evidence.comparison
    wrong = evidence.comparison.wrong
    is_missing, is_spurious = actual[wrong] == 0, is_all_but_zero(reference, actual, wrong)
    if not (is_missing | is_spurious).all():
        return
    if is_missing.any():
        yield "missing", "is absent" if evidence.is_absent else "is zero where the true one is not"
    if is_spurious.any():
        yield "spurious", "is not zero where the true one is"


def _ignored_upstream(evidence: Evidence) -> Iterator[Statement]:
    actual, reference, bound, judged = evidence.comparison
    wrong, ones = evidence.comparison.wrong, evidence.upstreams.ones
    is_telling = (judged[ones] & (np.abs(reference[ones]) > bound[ones]) & wrong.any(0)).any()
    is_gross = length((actual - reference)[-1, wrong[-1]]) > length(reference[-1, wrong[-1]]) / 64  # Not rounding.
    if is_telling and is_gross and not wrong[ones].any() and wrong[evidence.upstreams.random].any(1).all():
        if (actual[-1] == actual[ones]).all():
            yield "ignores-upstream", "is right only when the upstream is all ones: it is the same for any other"
        elif how := misreading(evidence):
            yield "ignores-upstream", f"is right only when the upstream is all ones: it takes any other {how}"


def _times(factor: float) -> str:
    digits = max(4, 2 - int(np.floor(np.log10(abs(factor - 1)))))
    return f"is {factor:.{digits}g} times the true one"
