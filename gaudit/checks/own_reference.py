"""A `forward` that is written in PyTorch's operators is its own reference, once autograd differentiates that."""

from contextlib import suppress

import numpy as np

from gaudit.checks.comparison import rms
from gaudit.checks.differentiable.base import FURTHER
from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.tensors import Tensors
from gaudit.checks.examination import Examination
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import BLUNT, GLANCE_STEPS, MEANINGFUL, Rule
from gaudit.checks.preparation import Implementations
from gaudit.checks.truth.glance import claims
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
        if not (problem.wrt and _has_its_own_slope(examination)):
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
        if is_sound and trial.verdict != "inconclusive":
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
    assert isinstance(function, SubjectFunction)
    (answer,) = function.answers(upstream[None], is_last=False)
    moving = {name: answer.computed.get(name) for name in function.domain.shapes}
    slopes, (terms,) = claims(function, Tensors(function.domain, [answer.gradients]), moving)
    # To one side of the point, which may itself lie on a jump.
    near, far = function.ahead(GLANCE_STEPS[0], moving)
    is_flat = not terms and 2 * np.count_nonzero(far != near) < len(near)  # A few may cross a stair.
    slope = np.sum((far - near) * upstream) / ((FURTHER - 1) * GLANCE_STEPS[0])
    return bool(is_flat or abs(slope - sum(slopes.values())) <= BLUNT * terms)
