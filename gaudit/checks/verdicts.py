"""From comparisons to checks and findings, one for each input or output."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from gaudit.checks.comparison import MEANINGFUL, Comparison, length, rounding_bound
from gaudit.checks.finite_differences.numeric import Verification
from gaudit.checks.finite_differences.refutation import error_by_step
from gaudit.checks.ledger import Ledger
from gaudit.checks.naming.diagnosis import diagnose
from gaudit.checks.naming.hypotheses import TRUE
from gaudit.checks.witness import Witness
from gaudit.records.dtypes import FLOAT64, Array, Shape
from gaudit.records.errors import Location
from gaudit.records.findings import Finding
from gaudit.records.results import Check

Causes = Callable[[str, Comparison], Sequence[Finding]]  # Further experiments on one input's wrong gradient.
_MOST_CURVES = 4


def no_causes(name: str, comparison: Comparison) -> Sequence[Finding]:
    return ()


def settle_gradients(
    ledger: Ledger,
    kind: str,
    witness: Witness,
    comparison: Comparison,
    at_kink: Array | None = None,
    *,
    names: Collection[str],
    absent: Collection[str] = (),
    causes: Causes = no_causes,
    versus: str = TRUE,
) -> None:
    for name in names:
        part = witness.function.domain.slices[name]
        own = comparison.part(part)
        check = _passing(kind, witness, name)
        if own.wrong.any():
            evidence = witness.evidence(name, comparison, at_kink, is_absent=name in absent)._replace(versus=versus)
            failed = failure(check, own, evidence.shape)
            if sum(bool(earlier.error_by_step) for earlier in ledger.checks) < _MOST_CURVES:
                failed = failed._replace(error_by_step=_curve(witness, own, part))
            ledger.add(failed, *diagnose(evidence, causes(name, own)))
        elif _differs_too_much(witness, own):
            doubt = (
                f"the gradient of {name} is off by more than a quarter, but in {witness.precision.name} the bound is "
                "wider still: try a wider dtype, or inputs at which less cancels or saturates"
            )
            ledger.add(check._replace(verdict="inconclusive"), doubt=doubt)
        else:
            ledger.add(_with_control(check, *own.detectable()) if own.judged.any() else check)


def settle_output(
    ledger: Ledger,
    kind: str,
    name: str,
    shape: Shape,
    comparison: Comparison,
    message: str,
    location: Location | None = None,
    hint: str | None = None,
) -> None:
    check = Check(kind, "pass", output=name, components=comparison.actual.size)
    if not comparison.wrong.any():
        ledger.add(check)
        return
    failed = failure(check, comparison, shape)
    place = f", at {failed.wrong:,} of {check.components:,} components" if comparison.actual.size > 1 else ""
    finding = Finding("forward-mismatch", "error", message + place, location=location, hint=hint)
    ledger.add(failed, finding._replace(worst=comparison.worst(shape)))


def settle_verification(
    ledger: Ledger,
    witness: Witness,
    verification: Verification,
    *,
    absent: Collection[str] = (),
    causes: Causes = no_causes,
) -> None:
    """`absent` names the inputs that the function gives no gradient."""
    function, refutation = verification.function, verification.refutation
    for name, part in function.domain.slices.items():
        if refutation and refutation.part(part).wrong.any():
            settle_gradients(ledger, "numeric", witness, refutation, names=[name], absent=absent, causes=causes)
            continue
        relative, absolute, step, is_directional = verification.resolutions[name]
        check = _passing("numeric", witness, name)
        if step:
            check = check._replace(method="random directions" if is_directional else "each component", step=step)
        is_proven_zero = name in absent and function.holds_choices
        is_unresolved = bool(verification.unresolved[part].any())
        if is_proven_zero or (not is_unresolved and verification.is_meaningful(name)):
            ledger.add(_with_control(check, relative, absolute) if step else check)
        elif not refutation:  # After another input's failure, this one was not pursued.
            ledger.add(check._replace(verdict="inconclusive"), doubt=_doubt(verification, name, is_unresolved))


def settle_unsupported(ledger: Ledger, witness: Witness, kind: str, why: str) -> None:
    """A check that the subject cannot take leaves doubt if the user asked it of their own code, and else a note."""
    if (subject := witness.problem.case.subject) and subject.target:
        ledger.add(Check(kind, "inconclusive"), doubt=why)
    else:
        ledger.note(Finding("unchecked", "note", why))


def _doubt(verification: Verification, name: str, is_unresolved: bool) -> str:
    function = verification.function
    if verification.step:
        fault = f"a step of {verification.step:g} is too coarse or too fine to judge the gradient of {name}"
        return f"{fault}: remove 'step'"
    if is_unresolved:
        return f"finite differences for {name} settle at no step: the function is too rough, or a pole or jump too near"
    doubt = f"rounding in {function.precision.name} hides the effect of {name} on the output from finite differences"
    return doubt if function.holds_choices else f"{doubt}: add a 'graph' or a 'reference'"


def _with_control(check: Check, relative: float, absolute: float) -> Check:
    if relative < MEANINGFUL:
        return check._replace(detectable_error=relative)
    return check._replace(detectable_absolute_error=absolute)


def _passing(kind: str, witness: Witness, name: str) -> Check:
    judged = witness.judged[witness.function.domain.slices[name]]
    return Check(kind, "pass", name, components=judged.size, unchecked=int(np.count_nonzero(~judged)) or None)


def failure(check: Check, comparison: Comparison, shape: Shape) -> Check:
    return check._replace(verdict="fail", wrong=int(comparison.wrong.any(0).sum()), picture=comparison.picture(shape))


def unchecked(name: str, count: int, size: int, why: str) -> Finding:
    message = f"the gradient of {name} is unchecked at {count:,} of {size:,} components: {why}"
    return Finding("unchecked", "note", message, name)


def _curve(witness: Witness, comparison: Comparison, part: slice) -> tuple[tuple[float, float], ...]:
    """The error against the step, at the worst component of one input."""
    row = comparison.worst_row()
    worst = int(comparison.excess[row].argmax())
    upstream, claimed = witness.upstreams.rows[row], comparison.actual[row, worst]
    return error_by_step(witness.function, upstream, part.start + worst, claimed)


def _differs_too_much(witness: Witness, comparison: Comparison) -> bool:
    """Whether a gradient that is within its bound is nonetheless far from a true one that is not zero."""
    own = comparison.part(slice(None), witness.upstreams.random)
    if (own.error[own.bound == np.inf] > MEANINGFUL * np.abs(own.reference[own.bound == np.inf])).any():
        return True  # There rounding has no bound, so nothing could have failed.
    precision, sizes = witness.precision, np.where(own.judged, np.abs(own.reference), 0.0)
    if length(own.error) <= MEANINGFUL * length(sizes):
        return False
    if witness.problem.case.tolerance:
        zero: Array | float = 1e-12 * length(np.nan_to_num(witness.gradients, posinf=0, neginf=0))
    else:  # What is within float64's own noise of zero, or underflows, has no size to be off by.
        zero = np.maximum(own.bound * (FLOAT64.roundoff / precision.roundoff), rounding_bound(0.0, 0.0, precision))
    return length(own.error[sizes > zero]) > MEANINGFUL * length(sizes[sizes > zero])
