"""The subject compiled, in forward mode, under autocast or under `vmap`, against the same truth."""

from gaudit.checks.arithmetic import coarsest
from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import Policy
from gaudit.checks.truth.truth import Truth
from gaudit.checks.verdicts import flaws
from gaudit.checks.verdicts.calls import BackwardError, compare
from gaudit.records.dtypes import PRECISIONS
from gaudit.records.errors import Unsupported


def check_modes(ledger: Ledger, truth: Truth, subject: SubjectFunction, usual: Policy) -> None:
    case, dtype = truth.problem.case, truth.problem.dtype
    for mode in case.modes:
        if mode == "eager":
            continue
        other, policy = ledger.fresh(), usual
        if mode == "autocast" and dtype != "float64":  # Which autocast leaves alone.
            precision = coarsest([policy.precision, PRECISIONS["bfloat16"]], dtype)
            policy = Policy.of(case, precision, at_edge=usual.at_edge)
        try:
            compare(other, truth, subject.with_setting(mode=mode), policy)
            if mode == "vmap" and other.verdict == "pass":
                _outside_vmap(other, truth, subject, policy)
        except BackwardError as error:
            if usual.at_edge:
                raise
            flaws.fail_for_raising(other, error)
        except Unsupported as error:
            flaws.check_unsupported(other, truth, "subject", error.message)
        ledger.merge(other, mode)


def _outside_vmap(ledger: Ledger, truth: Truth, subject: SubjectFunction, policy: Policy) -> None:
    """Here a rule for `vmap` is itself differentiated."""
    outside = ledger.fresh()
    compare(outside, truth, subject.with_setting(mode="vmap", order="outside"), policy)
    how = "differentiated from outside"
    ledger.merge(
        outside,
        reword=lambda each: each._replace(message=f"{how}, {each.message}"),
        recheck=lambda each: each._replace(method=how),
    )
