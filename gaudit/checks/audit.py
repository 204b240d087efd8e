"""One case, from its statement to its verdict."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gaudit.checks.arithmetic import precision_of
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.edges.hunt import hunt
from gaudit.checks.edges.site import Site
from gaudit.checks.examination import Examination
from gaudit.checks.explain.layers import with_the_layer_named
from gaudit.checks.explain.merging import one_for_each_cause
from gaudit.checks.explain.weights import count_weights, untaken_branches
from gaudit.checks.flow import profile_of
from gaudit.checks.ledger import Ledger
from gaudit.checks.literals import check_literals
from gaudit.checks.open_signs import check_mixed_signs, examined_apart_from_open_signs
from gaudit.checks.other_points import along_symmetric_steps, check_beside_zeros
from gaudit.checks.own_reference import examined_by_own_forward
from gaudit.checks.preparation import UnlikeTies, build, prepared, working_on
from gaudit.checks.truth.truth import Truth
from gaudit.checks.verdicts.calls import BackwardError
from gaudit.checks.verdicts.flaws import fail_for_raising
from gaudit.expressions.unused import unused_findings
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording
from gaudit.records.case import Case
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError, NotInstalled, Refusal, SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult, Check, Depth

# Its last argument holds the gradients of a model's literals.
Inspector = Callable[[Examination, Truth | None, dict[str, Array]], None]
_DOUBTS_SHOWN = 3


def audit(case: Case, inspect: Inspector | None = None, *, names_layers: bool = True) -> CaseResult:
    """Audit a case. `inspect` sees the finished examination of its own inputs, before that is thrown away."""
    started = time.perf_counter()
    if case.reason_to_skip is not None:
        return CaseResult.of(case, "skip", reason=case.reason_to_skip, unsupported=case.skip is None)
    try:
        with working_on(case):
            result = _audit_refusal(case) if case.expect.error is not None else _audit(case, inspect, names_layers)
    except Unsupported as error:
        result = CaseResult.of(case, "skip", reason=error.message, unsupported=True)
    except UnlikeTies as error:
        finding = Finding("not-accumulated", "error", error.message, hint=error.hint)
        result = CaseResult.of(case, "fail", checks=(Check("behaviour", "fail"),), findings=(finding,))
    except NotInstalled as error:  # A known fault of a framework is no reason to demand that framework.
        skipped = CaseResult.of(case, "skip", reason=error.message, unsupported=True)
        result = skipped if case.xfail else CaseResult.of_error(case, error)
    except GauditError as error:
        result = CaseResult.of_error(case, error)
    return as_required(case, result)._replace(seconds=time.perf_counter() - started)


def _audit(case: Case, inspect: Inspector | None = None, names_layers: bool = False) -> CaseResult:
    ledger, profile, of_literals = Ledger(case.allow), tuple[Depth, ...](), dict[str, Array]()
    weights = None
    ledger.note(*unused_findings(case))
    with prepared(case) as (problem, recording, code):
        if case.test_data and recording:
            _check_test_data(ledger, problem, recording)
        ledger.note(*problem.case.remarks)
        remarks = ledger.findings
        by_own_forward = None if recording else examined_by_own_forward(ledger, problem, code)
        examination = by_own_forward[0] if by_own_forward else Examination(problem, recording, code)
        if case.reference:
            examination = examined_apart_from_open_signs(ledger, examination, code)
        try:
            truth = by_own_forward[1] if by_own_forward else examination.run(ledger)
        except BackwardError as error:
            if case.expect.error is not None:
                raise
            fail_for_raising(ledger, error)
            if inspect:
                inspect(examination, None, {})
        else:
            if ledger.verdict == "fail" and (symmetric := along_symmetric_steps(ledger, examination)):
                ledger = symmetric
                ledger.note(*remarks)
                case = case._replace(edges=None)  # They would leave the symmetric matrices.
            if ledger.verdict != "fail":
                check_mixed_signs(ledger, examination, truth)
                check_beside_zeros(ledger, examination, truth)
            if problem.model and recording:
                profile, of_literals = _check_model(ledger, truth)
                weights = count_weights(truth, ledger.checks)
            if all(check.kind == "behaviour" for check in ledger.checks):
                ledger.add(
                    Check("numeric", "inconclusive"), doubt="there is nothing to check: no input is differentiated"
                )
            if inspect:
                inspect(examination, truth, of_literals)
            site = Site(examination, truth) if case.edges and ledger.verdict != "fail" else None
            if site:
                hunt(ledger, site)
            if problem.model and recording:
                taken = site.branches_taken if site else ()
                ledger.note(*untaken_branches(problem, recording, truth.function.absent, taken))
        _warn_of_an_idle_device(ledger, case)
        if case.strict:
            ledger.forbid_warnings()
        findings: Sequence[Finding] = ledger.most_telling_first()
        if names_layers and ledger.verdict == "fail" and code.subject and case.subject and case.subject.target:
            audit_layer = partial(audit, names_layers=False)
            findings = with_the_layer_named(findings, problem, code.subject, code.reference, audit_layer)
    dotted, doubts = _dotting(problem.case.labels), list(dict.fromkeys(ledger.doubts))[:_DOUBTS_SHOWN]
    return CaseResult.of(
        case,
        ledger.verdict,
        checks=tuple(ledger.checks),
        findings=tuple(
            _located(case, each._replace(message=dotted(each.message))) for each in one_for_each_cause(findings)
        ),
        reason=dotted("; ".join(doubts)) if ledger.verdict == "inconclusive" else None,
        chosen=problem.chosen,
        profile=profile,
        weights=weights,
    )


def _dotting(labels: Mapping[str, str]) -> Callable[[str], str]:
    """Messages call a weight by its path, as its owner does."""
    return lambda text: (
        re.sub(r"(?<=[ (])[\w:]*\w", lambda word: labels.get(word[0], word[0]), text) if labels else text
    )


def _check_test_data(ledger: Ledger, problem: Problem, recording: Recording) -> None:
    """Test data were computed in the model's own types, whatever dtype the case audits."""
    from gaudit.checks.stated.model_data import check_test_data

    if problem.case.dtype:
        problem, in_own_types = build(problem.case._replace(dtype=None), {})
        assert in_own_types
        recording = in_own_types
    check_test_data(ledger, problem, recording, precision_of(problem, None))


def _check_model(ledger: Ledger, truth: Truth) -> tuple[tuple[Depth, ...], dict[str, Array]]:
    """Ask what only a model raises. Return the size of the gradient along its depth, and its literals' gradients."""
    from gaudit.checks.explain.branches import note_tied_conditions
    from gaudit.checks.explain.shared_weights import shared_weights

    problem, function = truth.problem, truth.function
    assert isinstance(function, GraphFunction)
    has_literals = not problem.case.subject and any(each.is_literal for each in problem.inputs.values())
    note_tied_conditions(ledger, function)
    ledger.note(*shared_weights(problem))
    return profile_of(function), check_literals(ledger, truth) if has_literals else {}


def _warn_of_an_idle_device(ledger: Ledger, case: Case) -> None:
    """A pass under `--device cuda` must not be taken for a pass on that device."""
    if case.device not in (None, "cpu") and not (case.subject and case.subject.can.takes_device):
        message = f"this ran on the CPU, not on {case.device}"
        hint = "a device needs a torch, jax or command subject, such as --subject torch"
        ledger.note(Finding("device-ignored", "warning", message, hint=hint))


def _located(case: Case, finding: Finding) -> Finding:
    """A fault with no place of its own is shown at the rule, or else the subject, that has it."""
    subject = case.subject
    if finding.location or finding.node or finding.severity != "error" or not subject:
        return finding
    if case.loss and not subject.can.has_forward and finding.code == "mismatch":
        finding = finding._replace(hint="with a 'loss', the rule must give the gradient of the loss, not of the graph")
    formula = subject.formulas.get(finding.input or "")
    return finding._replace(location=formula.locate(1, 0) if formula else subject.location)


def _audit_refusal(case: Case) -> CaseResult:
    """`expect.error`: whatever is under audit must refuse the inputs, and in these words."""
    expected, subject = case.expect.error or "", case.subject
    is_own_code = bool(subject and subject.names_a_function)
    try:
        _audit(case._replace(graph=None, reference=None, same_as=None) if is_own_code else case)
        message = f"the inputs were accepted, and an error with '{expected}' is expected"
    except Refusal as error:
        if expected.casefold() not in error.message.casefold():
            message = f"the error does not hold '{expected}': {error.message}"
        elif subject and subject.can.has_forward and not isinstance(error, SubjectError):
            raise Unsupported("the graph refuses these inputs before the subject sees them") from None
        else:
            return CaseResult.of(case, "pass", checks=(Check("expect", "pass"),))
    finding = Finding("mismatch", "error", message, location=case.places.get("expect.error"))
    return CaseResult.of(case, "fail", checks=(Check("expect", "fail"),), findings=(finding,))


def as_required(case: Case, result: CaseResult) -> CaseResult:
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
