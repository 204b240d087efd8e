"""Is the gradient of a function with no graph right? Finite differences of its own forward pass are the witness."""

import numpy as np

from gaudit.checks.behaviour import Runs, layout_dependent
from gaudit.checks.comparison import Comparison, rounding_bound, slack_for_constants, stated_bound, typical_sizes
from gaudit.checks.finite_differences.numeric import Verification
from gaudit.checks.kinks.jumps import FARTHER, has_jumped, with_a_finite_answer
from gaudit.checks.kinks.own_choices import check_opaque_choices
from gaudit.checks.ledger import Ledger
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.verdicts import settle_gradients, settle_verification, unchecked
from gaudit.checks.views.differentiable import NEARBY
from gaudit.checks.views.subject_function import SubjectFunction
from gaudit.checks.witness import BEYOND_DOUBT, Witness
from gaudit.records.dtypes import FLOAT64, Array, Precision
from gaudit.records.errors import SubjectError
from gaudit.records.findings import Finding
from gaudit.records.results import Check

_NUDGE = 2.0**-8  # How far from a kink finite differences are taken, relative to each component.


def opaque_witness(
    ledger: Ledger,
    function: SubjectFunction,
    upstreams: Upstreams,
    precision: Precision,
    *,
    is_subject: bool,
    at_edge: bool,
) -> tuple[Witness, Runs]:
    """Return `function`, which is the subject in its widest dtype or else the reference, as a witness to `verify`."""
    is_finite = np.isfinite(function.value)
    upstreams = upstreams.only_at(is_finite)
    runs = Runs(function, upstreams)
    judged = runs.computed.all(0) & np.isfinite(function.point)
    witness = Witness(
        function.problem, function, upstreams, runs.gradients, precision, judged, at_edge, is_rigorous=not is_subject
    )
    _check_finite(ledger, witness, runs, bool(is_finite.all()))
    if function.precision is FLOAT64 and witness.judged.any():
        if _value_jumps(function):
            witness.may_have_kinks = True
            ledger.note(Finding("unchecked", "note", "the output jumps here, so the gradient was checked nearby"))
        elif _gradient_jumps(witness, function):
            witness.may_have_kinks = True
            check_opaque_choices(ledger, witness, _slack(witness, function), runs.causes)
    return witness, runs


def verify(ledger: Ledger, witness: Witness, runs: Runs) -> None:
    """Difference the function, and where it sits on a kink, at a point beside that."""
    is_subject, own = not witness.is_rigorous, Ledger(ledger.allow)
    is_flat = not np.nan_to_num(witness.gradients).any()
    if witness.may_have_kinks:
        runs = Runs(_nudged(runs.function, witness.problem.case.seed), witness.upstreams)
        witness = witness.elsewhere(runs.function, runs.gradients)
    verification = _verification(witness, _slack(witness, runs.function))
    settle_verification(own, witness, verification, absent=runs.absent, causes=runs.causes)
    if not is_subject:
        own.findings = [each._replace(message=f"in the reference, {each.message}") for each in own.findings]
    elif is_flat and not np.nan_to_num(witness.gradients).any() and witness.judged.any() and own.verdict == "pass":
        doubt = "the subject is flat in every component, so nothing could have failed: try other inputs, or add a graph"
        own.add(Check("numeric", "inconclusive"), doubt=doubt)
    ledger.merge(own)


def check_layouts(ledger: Ledger, function: SubjectFunction) -> None:
    """A black box that ignores strides in both passes agrees with itself. Only its contiguous run gives it away."""
    if all(each.layout == "contiguous" for each in function.problem.inputs.values()):
        return
    try:
        plain = function.with_setting(layout="contiguous").at(function.point)
    except SubjectError:
        return
    bound = BEYOND_DOUBT * rounding_bound(typical_sizes(plain.codomain, plain.value), 0.0, function.precision)
    comparison = Comparison.of(function.value, plain.value, bound, np.isfinite(plain.value))
    if comparison.wrong.any():
        noise = plain.value_noise(function.precision)
        comparison = comparison.widened(BEYOND_DOUBT * rounding_bound(0.0, noise, function.precision))
    if not comparison.wrong.any() or function.subject.drew_random_numbers():  # Those fill memory in its order.
        return
    finding = layout_dependent("the output differs from that for contiguous tensors", function)
    ledger.add(Check("behaviour", "fail"), finding)


def _slack(witness: Witness, function: SubjectFunction) -> Array | None:
    """What a subject's gradient may be off by even in a wide run."""
    gradients, precision = witness.gradients, witness.precision
    if witness.is_rigorous:
        return None
    if tolerance := witness.problem.case.tolerance:
        return stated_bound(gradients, tolerance)
    if witness.at_edge:
        return witness.plain_bound(gradients, witness.judged, function.domain)
    return None if precision is function.precision else slack_for_constants(function.domain, gradients, precision)


def _verification(witness: Witness, slack: Array | None) -> Verification:
    """Slack blunts a random direction far more than one component, so it is granted only once it is needed."""
    verification = Verification(witness)
    if slack is None:
        return verification
    if verification.refutation and not verification.forgive(slack):
        verification = Verification(witness, slack)
    verification.admit(slack)
    return verification


def _check_finite(ledger: Ledger, witness: Witness, runs: Runs, has_finite_output: bool) -> None:
    function = witness.function
    broken = ~np.isfinite(witness.gradients).all(0) & witness.judged
    blamed = broken & has_finite_output
    if witness.at_edge and blamed.any():
        blamed = with_a_finite_answer(function, function.values, blamed)
    for name, part in function.domain.slices.items():
        if blamed[part].any():
            blamed[part] = broken[part]  # Only a sample was tried for poles.
            _blame_for_non_finite(ledger, witness, runs, name, blamed)
        elif count := int((broken[part] | ~np.isfinite(function.point[part])).sum()):
            why = "an input or the output is not finite, or has a pole there"
            ledger.note(unchecked(name, count, function.domain.sizes[name], why))
    witness.judged &= ~broken


def _blame_for_non_finite(ledger: Ledger, witness: Witness, runs: Runs, name: str, blamed: Array) -> None:
    """No true value is known there. A zero stands in for it, and is taken out of the findings again."""
    own = Ledger(ledger.allow)
    comparison = Comparison.of(witness.gradients, np.where(blamed, 0.0, witness.gradients), 0.0)
    settle_gradients(own, "finite", witness, comparison, names=[name], causes=runs.causes)
    for position, finding in enumerate(own.findings):
        own.findings[position] = finding._replace(worst=tuple(one._replace(reference=np.nan) for one in finding.worst))
    ledger.merge(own)


def _either_side(function: SubjectFunction) -> tuple[Array, Array]:
    """Two nearby points, and two that are farther in the same directions."""
    directions = np.random.default_rng(0).uniform(-1, 1, function.domain.size) * np.array([[1], [-1]])
    return function.nearby(directions), function.nearby(FARTHER * directions)


def _value_jumps(function: SubjectFunction) -> bool:
    near, far = (function.values(points) - function.value for points in _either_side(function))
    return bool(has_jumped(function, near, far).any())


def _gradient_jumps(witness: Witness, function: SubjectFunction) -> bool:
    gradient, upstream = witness.gradients[-1], witness.upstreams.rows[-1]
    near, far = (np.abs(function.gradients_at(points, upstream) - gradient) for points in _either_side(function))
    return bool((witness.judged & (near > far / 2) & (near > NEARBY * typical_sizes(function.domain, gradient))).any())


def _nudged(function: SubjectFunction, seed: int) -> SubjectFunction:
    """The function at a point off every kink, and on whichever side keeps it within its domain."""
    step = _NUDGE * function.scale * np.random.default_rng([seed, 5]).uniform(-1, 1, function.domain.size)
    upwards, towards_zero = np.abs(step), np.where(function.point > 0, -1, 1) * np.abs(step)
    points = function.domain.project(function.point + np.array([step, upwards, towards_zero]))
    finite = np.isfinite(function.values(points)).sum(1)
    return function.at(points[finite.argmax()])
