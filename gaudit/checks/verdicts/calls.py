"""Calling a subject under the truth's upstreams, and judging what it gives and how it behaves."""

from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.runs import Runs
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import Policy
from gaudit.checks.truth.truth import Truth
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.verdicts import flaws
from gaudit.checks.verdicts.subject import check_subject
from gaudit.records.errors import SubjectError
from gaudit.records.findings import Finding
from gaudit.records.results import Check
from gaudit.subjects.protocol import LossOutOfRange, WrongKindOfGradient, WrongOutputs


class BackwardError(SubjectError):
    """The forward pass works, and the backward pass raises."""


def compare(
    ledger: Ledger, truth: Truth, subject: SubjectFunction, policy: Policy, first: Runs | None = None
) -> Runs | None:
    """Hold the subject against the truth. `first` is its very first call, if that has been made."""
    try:
        first = first or last_run_of(subject, truth.upstreams)
        runs = runs_of(subject, truth.upstreams)
    except WrongOutputs as error:
        ledger.add(Check("forward", "fail"), Finding("forward-mismatch", "error", error.message))
        return None
    flaws.check_conduct(ledger, runs, policy, first)
    check_subject(ledger, truth, runs, policy)
    return runs


def last_run_of(subject: SubjectFunction, upstreams: Upstreams) -> Runs:
    """Under a random upstream alone, since under ones a gradient may be zero however often it is added up."""
    return runs_of(subject, upstreams._replace(rows=upstreams.rows[-1:]))


def runs_of(subject: SubjectFunction, upstreams: Upstreams) -> Runs:
    try:
        return Runs(subject, upstreams)
    except (WrongOutputs, LossOutOfRange):
        raise
    except SubjectError as error:
        is_a_fault = subject.subject.has_forward or isinstance(error, WrongKindOfGradient)
        if not is_a_fault or subject.codomain is not subject.audited:
            raise
        subject.at(subject.point)
        raise BackwardError(error.message, error.location, error.hint) from error
