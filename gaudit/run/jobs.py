"""What the commands do to one case. A job may run in another process."""

from contextlib import suppress
from pathlib import Path

from gaudit.checks.audit import audit
from gaudit.checks.flow import flow
from gaudit.checks.preparation import build, working_on
from gaudit.checks.reference_values import reference_values
from gaudit.records.case import Case
from gaudit.records.errors import GauditError
from gaudit.records.results import CaseResult
from gaudit.run.task import Outcome
from gaudit.spec.slips import with_hint_on_range


def audit_case(case: Case) -> Outcome:
    result = audit(case)
    findings = tuple(with_hint_on_range(finding, case) for finding in result.findings)
    functions = functions_called(case) if case.subject and case.subject.from_option else ()
    return Outcome(result._replace(findings=findings, functions=functions))


def list_functions(failure: CaseResult, case: Case) -> Outcome:
    return Outcome(failure._replace(functions=functions_called(case)))


def functions_called(case: Case) -> tuple[str, ...]:
    """Only a recording tells these: an operator on plain numbers is no call, and `svd` brings further ones."""
    if not case.graph or case.skip is not None:
        return ()
    with suppress(GauditError), working_on(case):
        _, recording = build(case, {})
        if recording and recording.calls:
            return tuple(dict.fromkeys(call.function for call in recording.calls.calls))
    return ()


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
