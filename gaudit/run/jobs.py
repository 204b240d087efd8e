"""What the commands do to one case. A job may run in another process."""

from pathlib import Path

from gaudit.checks.audit import audit
from gaudit.checks.flow import flow
from gaudit.checks.reference_values import reference_values
from gaudit.records.case import Case
from gaudit.records.results import CaseResult
from gaudit.run.task import Outcome


def audit_case(case: Case) -> Outcome:
    return Outcome(audit(case))


def shrink_case(failure: CaseResult, folder: Path, case: Case) -> Outcome:
    from gaudit.run.shrinking.shrinker import write_repro

    return Outcome(write_repro(case, failure, folder))


def compute_reference(case: Case) -> Outcome:
    return Outcome(*reference_values(case))


def write_gradient(path: Path, case: Case) -> Outcome:
    from gaudit.checks.gradient_model import write_gradient_model

    result = write_gradient_model(case, path)
    return Outcome(result, path if result.verdict == "pass" else None)


def trace_flow(case: Case) -> Outcome:
    return Outcome(CaseResult.of(case, "pass"), flow(case))
