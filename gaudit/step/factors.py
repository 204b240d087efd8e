"""One positive factor that all gradients share, and what may explain it."""

import math
from collections.abc import Mapping, Sequence
from statistics import median

from torch import Tensor

from gaudit.checks.rounding.replayed import Verdict
from gaudit.records.findings import Finding
from gaudit.step.claims import Claim
from gaudit.step.culprit import Inquiry
from gaudit.step.judge import Judge
from gaudit.step.looks import Looks, in_digits
from gaudit.step.tape import Root, factor_between, norm
from gaudit.step.truth import Truth

_HINT = "usually a sum over ranks where their mean is meant, or gradients that are divided by hand"
_FOUR_DIGITS = 1e-4


def judged(truth: Truth, judge: Judge, looks: Looks, claims: Sequence[Claim]) -> tuple[float, dict[Claim, Verdict]]:
    """Return the factor that the gradients share, and their verdicts beside the truth times that."""

    def verdicts_at(factor: float) -> dict[Claim, Verdict]:
        def true(claim: Claim) -> Tensor:
            return claim.expected(truth.gradients) if factor == 1 else factor * claim.expected(truth.gradients)

        return {each: judge(each.actual, true(each), judge.errors(truth, each.share_of, factor)) for each in claims}

    plain = verdicts_at(1.0)
    wrong = telling(plain, "fail")
    # With the same batch twice, a gradient that was not cleared is nearly 2 times the true one.
    if not wrong or any(map(looks.is_stale, wrong)):
        return 1.0, plain
    factor = median(factor_between(each.actual, each.expected(truth.gradients)) for each in wrong)
    if not 0 < factor < math.inf:
        return 1.0, plain
    scaled = verdicts_at(factor)
    fitting = sum(each.actual.numel() for each in telling(scaled, "pass"))  # One number is a multiple of any other.
    is_shared = fitting > 1 and not (telling(scaled, "fail") and telling(plain, "pass"))
    return (factor, scaled) if is_shared else (1.0, plain)


def telling(verdicts: Mapping[Claim, Verdict], kind: str) -> list[Claim]:
    """Return those with this verdict whose true gradient is not zero."""
    return [each for each, verdict in verdicts.items() if verdict.verdict == kind and not verdict.is_zero]


def finding_of(factor: float, truth: Truth, claims: Sequence[Claim]) -> Finding:
    """Clipping by hand leaves a norm that is a round number, and a loss scaler by hand multiplies the loss last."""
    message = f"every gradient is {in_digits(factor)} times the true one"
    distinct = {(each.variable, each.held.corner, str(each.match.theirs)): each for each in claims}
    total = math.hypot(*(norm(each.actual) for each in distinct.values()))
    is_round = any(math.isclose(total * n, float(f"{total * n:.1g}"), rel_tol=_FOUR_DIGITS) for n in (1, 2))
    if factor < 1 and is_round:
        return Finding("scaled", "note", f"{message}, as clipping to a norm of {total:.2g} makes it")
    tolerance = max(4 * truth.precision.roundoff, _FOUR_DIGITS)
    undone = factor * min(each.held.unscaling for each in claims)  # A scaler has already undone its own part.
    if factor < 1 and all(math.isclose(_scale_of(each) * undone, 1, rel_tol=tolerance) for each in truth.graph.roots):
        return Finding("scaled", "note", f"{message}, which undoes the scaling of the loss")
    culprit = Inquiry(truth, {leaf for each in truth.variables for leaf in each.leaves}, ()).culprit()
    if culprit and culprit.sentence.endswith("input"):
        return Finding("scaled", "warning", f"{message}. That starts in {culprit.sentence}", location=culprit.place)
    return Finding("scaled", "warning", message, hint=_HINT)


def _scale_of(root: Root) -> float:
    node = root.ref and root.ref.value.node
    operands = node.arguments.values() if node and node.op.startswith("aten.mul") else ()
    numbers = [each for each in operands if isinstance(each, int | float | Tensor)]
    return float((root.upstream * math.prod(numbers)).abs().max())
