"""Is the gradient of a function with no graph right? Finite differences of its own forward pass are the witness."""

from dataclasses import replace
from functools import partial

import numpy as np

from gaudit.checks.behaviour import Runs
from gaudit.checks.comparison import Comparison, safety, stated_bound
from gaudit.checks.differentiable import NEARBY
from gaudit.checks.kinks import has_jumped, with_a_finite_answer
from gaudit.checks.ledger import Ledger
from gaudit.checks.numeric import Verification
from gaudit.checks.opaque import typical_sizes
from gaudit.checks.pieces import Pieces
from gaudit.checks.subject_function import SubjectFunction
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.verdicts import settle_gradients, settle_verification
from gaudit.checks.witness import Witness
from gaudit.records.dtypes import FLOAT64, Array, Precision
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
) -> Witness:
    """Verify `function`, which is the subject in its widest dtype or else the reference, and return it as a witness."""
    is_finite = np.isfinite(function.value)
    upstreams = upstreams._replace(rows=upstreams.rows * is_finite)
    runs = Runs(function, upstreams)
    gradients, problem = runs.gradients, function.problem
    judged = runs.computed.all(0) & np.isfinite(function.point)
    witness = Witness(problem, function, upstreams, gradients, precision, judged, is_rigorous=not is_subject)
    _check_finite(ledger, witness, runs, bool(is_finite.all()), at_edge)

    slack = _slack(witness, function) if is_subject else None
    verified = witness
    if function.precision is FLOAT64 and (witness.judged.any() and _is_singular(ledger, witness, function)):
        witness.may_have_kinks = True
        _check_kinks(ledger, witness, runs, slack)
        nudged = _nudged(function, problem.case.seed)
        runs = Runs(nudged, upstreams)
        verified = replace(
            witness,
            function=nudged,
            gradients=runs.gradients,
            judged=witness.judged & np.isfinite(runs.gradients).all(0),
        )

    verification = _verify(verified, _slack(verified, runs.function) if is_subject else None)
    own = Ledger(ledger.allow)
    settle_verification(own, verified, verification, absent=runs.absent, causes=runs.causes)
    if not is_subject:
        own.findings = [each._replace(message=f"in the reference, {each.message}") for each in own.findings]
    ledger.merge(own)
    if (
        is_subject
        and witness.judged.any()
        and not verification.refutation
        and not np.nan_to_num(gradients).any()
        and not np.nan_to_num(verified.gradients).any()
    ):
        doubt = (
            "the subject is flat in every component, so nothing could have failed: try other inputs, or give a graph"
        )
        ledger.add(Check("numeric", "inconclusive"), doubt=doubt)
    return witness


def _slack(witness: Witness, function: SubjectFunction) -> Array | None:
    """What the gradient may be off by even in a wide run: code for a narrow dtype may use constants to match."""
    gradients, precision = witness.gradients, witness.precision
    if tolerance := witness.problem.case.tolerance:
        return stated_bound(gradients, tolerance)
    if precision is function.precision:
        return None
    typical = np.array([typical_sizes(function, row) for row in gradients])
    slack: Array = precision.roundoff * (safety(precision) * np.abs(gradients) + 2 * typical)
    return slack


def _verify(witness: Witness, slack: Array | None) -> Verification:
    """Slack blunts a random direction far more than one component, so it is granted only once it is needed."""
    case = witness.problem.case
    verify = partial(Verification, witness.function, witness.upstreams.rows, witness.gradients, witness.judged)
    verification = verify(seed=case.seed, step=case.step)
    if slack is None:
        return verification
    if verification.refutation and not verification.forgive(slack):
        verification = verify(seed=case.seed, step=case.step, slack=slack)
    verification.admit(slack)
    return verification


def _check_finite(ledger: Ledger, witness: Witness, runs: Runs, has_finite_output: bool, at_edge: bool) -> None:
    function = witness.function
    broken = ~np.isfinite(witness.gradients).all(0) & witness.judged
    blamed = broken & has_finite_output
    if at_edge and blamed.any():
        blamed = with_a_finite_answer(function, function.values, blamed)
    for name, part in function.domain.slices.items():
        if blamed[part].any():
            true = np.where(blamed, 0.0, witness.gradients)
            alone = Ledger(ledger.allow)
            settle_gradients(
                alone, "finite", witness, Comparison.of(witness.gradients, true, 0.0), names=[name], causes=runs.causes
            )
            alone.findings = [
                each._replace(worst=tuple(one._replace(reference=np.nan) for one in each.worst))
                for each in alone.findings
            ]
            ledger.merge(alone)
        elif count := np.count_nonzero(broken[part] | ~np.isfinite(function.point[part])):
            why = "an input or the output is not finite, or has a pole there"
            ledger.note(
                Finding(
                    "unchecked",
                    "note",
                    f"the gradient of {name} is unchecked at {count:,} of {part.stop - part.start:,} components: {why}",
                    name,
                )
            )
    witness.judged &= ~broken


def _is_singular(ledger: Ledger, witness: Witness, function: SubjectFunction) -> bool:
    """Whether the gradient or the value fails to approach its own at nearby points."""
    direction = np.random.default_rng([witness.problem.case.seed, 3]).uniform(-1, 1, function.domain.size) * np.array(
        [[1], [-1]]
    )
    near, far = function.nearby(direction), function.nearby(16 * direction)
    if has_jumped(function, function.values(near) - function.value, function.values(far) - function.value).any():
        ledger.note(
            Finding("unchecked", "note", "the output jumps at these inputs, so the gradient was checked beside them")
        )
        return True
    gradient, upstream = witness.gradients[-1], witness.upstreams.rows[-1]
    near, far = (function.gradients_at(points, upstream) - gradient for points in (near, far))
    return bool(
        (
            witness.judged
            & (np.abs(near) > np.abs(far) / 2)
            & (np.abs(near) > NEARBY * typical_sizes(function, gradient))
        ).any()
    )


def _check_kinks(ledger: Ledger, witness: Witness, runs: Runs, slack: Array | None) -> None:
    function, upstreams = runs.function, witness.upstreams
    reference, at_kink = witness.gradients.copy(), np.zeros(function.domain.size, bool)
    bound = 1e-9 * np.array([typical_sizes(function, row) for row in witness.gradients]) + (
        0 if slack is None else slack
    )
    for row, upstream in enumerate(upstreams.rows):
        pieces = Pieces(function, upstream, witness.problem.case.seed)
        if not pieces.is_sampled:
            ledger.note(
                Finding("unchecked", "note", "the inputs sit on a kink, so the gradient was checked beside them")
            )
            return
        invalid = pieces.invalid(witness.gradients[row], witness.judged, bound[row], 0.0)
        reference[row, invalid] = pieces.centre[invalid]
        at_kink |= pieces.varies
    comparison = Comparison.of(witness.gradients, reference, bound, witness.judged)
    wrong = [name for name, part in function.domain.slices.items() if comparison.part(part).wrong.any()]
    settle_gradients(ledger, "kink", witness, comparison, at_kink, names=wrong)
    if not wrong:
        ledger.add(Check("kink", "pass", components=int(at_kink.sum())))


def _nudged(function: SubjectFunction, seed: int) -> SubjectFunction:
    """The function at a point off every kink, and on whichever side keeps it within its domain."""
    step = _NUDGE * function.scale * np.random.default_rng([seed, 5]).uniform(-1, 1, function.domain.size)
    points = function.domain.project(
        function.point + np.array([step, np.abs(step), np.where(function.point > 0, -1, 1) * np.abs(step)])
    )
    finite = np.isfinite(function.values(points)).sum(1)
    return function.at(points[finite.argmax()])
