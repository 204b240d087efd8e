"""One case, from its statement to its verdict."""

import time
from collections.abc import Callable

from gaudit.build.problem import Problem
from gaudit.build.recording import Recording
from gaudit.checks.examination import Examination, precision_of
from gaudit.checks.ledger import Ledger
from gaudit.checks.preparation import build, prepared, working_on
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.expressions.unused import unused_findings
from gaudit.records.case import Case
from gaudit.records.errors import GauditError, NotInstalled, Refusal, SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult, Check, Depth

Inspector = Callable[[Examination, Witness], None]
_DOUBTS_SHOWN = 3


def audit(case: Case, inspect: Inspector | None = None) -> CaseResult:
    """Audit a case. `inspect` sees the finished examination of its own inputs, before that is thrown away."""
    started = time.perf_counter()
    if case.skip is not None:
        return CaseResult.of(case, "skip", reason=case.skip)
    try:
        with working_on(case):
            result = _audit_refusal(case) if case.expect.error is not None else _audit(case, inspect)
    except Unsupported as error:
        result = CaseResult.of(case, "skip", reason=error.message)
    except NotInstalled as error:  # A known fault of a framework is no reason to demand that framework.
        result = CaseResult.of(case, "skip", reason=error.message) if case.xfail else CaseResult.of_error(case, error)
    except GauditError as error:
        result = CaseResult.of_error(case, error)
    return _as_required(case, result)._replace(seconds=time.perf_counter() - started)


def _audit(case: Case, inspect: Inspector | None = None) -> CaseResult:
    ledger = Ledger(case.allow)
    ledger.note(*unused_findings(case))
    with prepared(case) as (problem, recording, parties):
        if case.test_data and recording:
            _check_test_data(ledger, problem, recording)
        examination = Examination(ledger, problem, recording, parties)
        witness = examination.run()
        profile = _check_model(ledger, witness) if problem.model else ()
        _refuse_an_empty_pass(ledger, witness)
        _warn_of_an_idle_device(ledger, case)
        if inspect:
            inspect(examination, witness)
        if case.edges and ledger.verdict != "fail":
            from gaudit.checks.hunting.hunt import hunt

            hunt(ledger, witness, recording, parties)
    return CaseResult.of(
        case,
        ledger.verdict,
        checks=tuple(ledger.checks),
        findings=tuple(_located(case, finding) for finding in ledger.most_telling_first()),
        reason="; ".join(ledger.doubts[:_DOUBTS_SHOWN]) if ledger.verdict == "inconclusive" else None,
        chosen=problem.chosen,
        profile=profile,
    )


def _check_test_data(ledger: Ledger, problem: Problem, recording: Recording) -> None:
    """Test data were computed in the model's own types, whatever dtype the case audits."""
    from gaudit.checks.stated.model_data import check_test_data

    if problem.case.dtype:
        problem, in_own_types = build(problem.case._replace(dtype=None), {})
        assert in_own_types
        recording = in_own_types
    check_test_data(ledger, problem, recording, precision_of(problem, None))


def _refuse_an_empty_pass(ledger: Ledger, witness: Witness) -> None:
    if witness.problem.space.size and not witness.judged.any() and ledger.verdict == "pass":
        doubt = "no component of any gradient could be judged at these inputs"
    elif not witness.problem.wrt and all(check.kind == "behaviour" for check in ledger.checks):
        doubt = "there is nothing to check: no input is differentiated"
    else:
        return
    ledger.add(Check("numeric", "inconclusive"), doubt=doubt)


def _check_model(ledger: Ledger, witness: Witness) -> tuple[Depth, ...]:
    """Ask what only a model raises, and return the size of the gradient along its depth."""
    from gaudit.checks.flow import profile_of
    from gaudit.checks.kinks.branches import note_tied_conditions
    from gaudit.checks.literals import check_literals

    problem, function = witness.problem, witness.function
    assert isinstance(function, GraphFunction)
    if not problem.case.subject and any(each.is_literal for each in problem.inputs.values()):
        witness.of_literals = check_literals(ledger, witness)
    note_tied_conditions(ledger, function)
    return profile_of(function)


def _warn_of_an_idle_device(ledger: Ledger, case: Case) -> None:
    """A pass under `--device cuda` must not be taken for a pass on that device."""
    if case.device not in (None, "cpu") and (not case.subject or case.subject.kind in ("formula", "onnx", "numpy")):
        message = f"this ran on the CPU, not on {case.device}"
        hint = "a device needs a torch, jax or command subject, such as --subject torch"
        ledger.note(Finding("device-ignored", "warning", message, hint=hint))


def _located(case: Case, finding: Finding) -> Finding:
    """A fault with no place of its own is shown at the rule, or else the subject, that has it."""
    subject = case.subject
    if finding.location or finding.node or finding.severity != "error" or not subject:
        return finding
    if case.loss and subject.kind in ("formula", "onnx") and finding.code == "mismatch":
        finding = finding._replace(hint="with a 'loss', the rule must give the gradient of the loss, not of the graph")
    formula = subject.formulas.get(finding.input or "")
    return finding._replace(location=formula.locate(1, 0) if formula else subject.location)


def _audit_refusal(case: Case) -> CaseResult:
    """`expect.error`: whatever is under audit must refuse the inputs, and in these words."""
    expected, subject = case.expect.error or "", case.subject
    is_own_code = bool(subject and subject.target and subject.kind != "onnx")
    try:
        _audit(case._replace(graph=None, reference=None, same_as=None) if is_own_code else case)
        message = f"the inputs were accepted, and an error with '{expected}' is expected"
    except Refusal as error:
        if expected.casefold() not in error.message.casefold():
            message = f"the error does not hold '{expected}': {error.message}"
        elif subject and subject.kind not in ("formula", "onnx") and not isinstance(error, SubjectError):
            raise Unsupported("the graph refuses these inputs before the subject sees them") from None
        else:
            return CaseResult.of(case, "pass", checks=(Check("expect", "pass"),))
    finding = Finding("mismatch", "error", message, location=case.places.get("expect.error"))
    return CaseResult.of(case, "fail", checks=(Check("expect", "fail"),), findings=(finding,))


def _as_required(case: Case, result: CaseResult) -> CaseResult:
    """Apply `require` and `xfail`."""
    if result.verdict == "inconclusive" and case.require == "no-mismatch":
        result = result._replace(verdict="pass")
    if case.xfail is None:
        return result
    if result.verdict == "fail" or (result.verdict == "error" and result.findings[0].code == SubjectError.code):
        return result._replace(verdict="xfail", reason=case.xfail)
    if result.verdict == "pass" and case.xfail_is_strict:
        message = f"the case passes, but is marked xfail: {case.xfail}"
        finding = Finding("unexpected-pass", "error", message, location=case.places.get("xfail"), hint="remove 'xfail'")
        return result._replace(verdict="fail", findings=(finding, *result.findings))
    return result
