"""A `forward` that is written in PyTorch's operators is its own reference, once autograd differentiates that."""

from contextlib import suppress

import numpy as np

from gaudit.checks.comparison import rms
from gaudit.checks.examination import Examination, Implementations
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import BLUNT, MEANINGFUL, QUICK_STEP, Rule
from gaudit.checks.truth.subject_function import SubjectFunction
from gaudit.checks.truth.truth import Truth
from gaudit.problems.problem import Problem
from gaudit.records.errors import GauditError
from gaudit.records.results import Check


def examined_by_own_forward(
    ledger: Ledger, problem: Problem, implementations: Implementations
) -> tuple[Examination, Truth] | None:
    """It counts only if it gives the subject's output, and differences bear out all of its gradient.

    Else nothing is written down, and the subject is a black box, as a Triton or NumPy kernel always is.
    """
    subject, reference = implementations
    if reference or not subject or not (own := subject.by_autograd(problem)):
        return None
    trial = ledger.fresh()
    with suppress(GauditError):
        examination = Examination(problem, None, Implementations(subject, own))
        if not _has_its_own_slope(examination):
            return None
        truth = examination.run(trial)
        of_the_reference = [each for each in trial.checks if each.kind.startswith(("forward", "numeric"))]
        # A jump, as of `round` at a half, takes nothing from a fault that is shown elsewhere.
        harmless = (Rule.NOT_COMPUTED, Rule.JUMP) if trial.verdict == "fail" else (Rule.NOT_COMPUTED,)
        is_sound = (
            truth.valid is None
            and all(gap.rule in harmless for gap in truth.gaps)
            and all(each.verdict == "pass" or _resolves_the_fault(each, examination) for each in of_the_reference)
        )
        if is_sound and trial.verdict != "inconclusive" and problem.wrt:
            ledger.merge(trial)
            return examination, truth
    return None


def _resolves_the_fault(check: Check, examination: Examination) -> bool:
    """Differences that cannot prove a slope to be zero may still show it to be far below what the subject claims."""
    if not (check.verdict == "inconclusive" and check.input and check.detectable_absolute_error and examination.runs):
        return False
    claimed = examination.runs.gradients[-1, examination.function.domain.slices[check.input]]
    return check.detectable_absolute_error < MEANINGFUL * rms(claimed)


def _has_its_own_slope(examination: Examination) -> bool:
    """One difference spares the whole audit where autograd cannot follow the forward pass, as in a bisection."""
    function, upstream = examination.function, examination.upstreams.rows[-1]
    step = QUICK_STEP**2 * function.scale * np.random.default_rng(0).uniform(-1, 1, function.domain.size)
    assert isinstance(function, SubjectFunction)
    answer = function.ask(function.point, upstream)
    step = function.domain.project(step * answer.computed)
    # To one side of the point, which may itself lie on a jump.
    near, far = function.values(function.point + np.array([step, 3 * step]))
    terms = answer.gradient * step
    is_flat = not terms.any() and 2 * np.count_nonzero(far != near) < len(near)  # A few may cross a stair.
    return is_flat or bool(abs((far - near) @ upstream / 2 - terms.sum()) <= BLUNT * np.linalg.norm(terms))
