"""The recorded steps as cases, with their results."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import psutil
import torch

from gaudit.engine.threads import usable_cores
from gaudit.records.case import Case
from gaudit.records.findings import Finding
from gaudit.records.options import Options
from gaudit.records.results import CaseResult, Check, Verdict
from gaudit.run.task import explain, lost, timed_out
from gaudit.run.watchdog import TimedOut, Watchdog
from gaudit.step.audit import Auditor, Step
from gaudit.step.clearing import Clearing, clearing_of
from gaudit.step.culprit import with_place
from gaudit.step.graph import Graph, as_cleared
from gaudit.step.judge import Outcome, listed
from gaudit.step.messages import Stepped
from gaudit.step.replay import CannotFollow
from gaudit.step.same_as import Side, compare_programs
from gaudit.watch.cases import shown
from gaudit.watch.verdicts import settled

_PERCENT_WORTH_FREEING = 5
_DRY_RUN = "a backward whose gradient was cleared, and that no later step calls, is taken for a dry run"
_UNCLEAR = "the optimizer does not get a gradient that was cleared, which is right only if this backward is a dry run"


class Recorded(NamedTuple):
    case: Case
    tapes: Sequence[Stepped]  # By rank.


def results_of(steps: Sequence[Recorded], other: Sequence[Stepped] | None, options: Options) -> Iterator[CaseResult]:
    """Audit the steps of one job. With the tapes of `other`, the first is also held to those."""
    auditor = Auditor()
    torch.set_num_threads(usable_cores())  # gaudit starts with one thread for BLAS.
    with closing(Watchdog()) as watchdog:
        for at, (case, tapes) in enumerate(steps):
            if case.skip is not None:
                yield CaseResult.of(case, "skip", reason=case.skip)
                continue
            started = time.perf_counter()
            clearing = clearing_of([each.tapes for each in steps], at)
            work = partial(_outcome, auditor, case, tapes, clearing, None if at else other, at == len(steps) - 1)
            try:
                result = settled(case, _result(case, watchdog.call(work, options.timeout)))
            except TimedOut:
                watchdog.stand_down()
                result = timed_out(case, options.timeout).result
            except Exception as error:
                result = lost(case, explain(error, options.tracebacks)).result
            if psutil.Process().memory_percent() > _PERCENT_WORTH_FREEING:
                gc.collect()  # A truth is in a cycle with its caches.
            yield result._replace(seconds=time.perf_counter() - started)


def _outcome(
    auditor: Auditor,
    case: Case,
    tapes: Sequence[Stepped],
    clearing: Clearing,
    other: Sequence[Stepped] | None,
    is_last: bool,
) -> Outcome:
    if obstacle := next((each.obstacle for each in (*tapes, *(other or ())) if each.obstacle), None):
        return Outcome(doubts=[f"not audited: {obstacle}"])
    doubt = _doubt_of_clearing(auditor, case, tapes) if clearing is Clearing.UNCLEAR else None
    graph, step, outcome = _graph(tapes, bool(doubt) or clearing is Clearing.DRY_RUN), None, Outcome()
    try:
        step = Step(graph, auditor.groups, case)
        outcome = auditor.audit(step, case)
    except CannotFollow as error:
        step, reason = None, _in_words(error)
        if other is None:
            return Outcome(doubts=[f"not audited: {reason}"])
        outcome.findings.append(Finding("unchecked", "note", f"it is held only to the other program, since {reason}"))
    if doubt:
        outcome.doubts.insert(0, doubt)
    elif clearing is Clearing.DRY_RUN:
        outcome.findings.append(Finding("unchecked", "note", _DRY_RUN))
    if other is not None:
        try:
            _compare(
                auditor, Side(graph, step), _graph(other, clearing_of([other], 0) is Clearing.UNCLEAR), case, outcome
            )
        except CannotFollow as error:
            outcome.doubts.append(f"not compared with the other program: {_in_words(error)}")
    if is_last:
        auditor.add_zeros(outcome)
        if waiting := [name for tape in graph.tapes for name in tape.waiting]:
            outcome.doubts.append(f"the optimizer of {listed(waiting)} has not stepped yet: raise --steps")
    return outcome


def _doubt_of_clearing(auditor: Auditor, case: Case, tapes: Sequence[Stepped]) -> str | None:
    """Return None if the gradient is that of all its losses after all, as where the program sums them by hand."""
    graph, trial = _graph(tapes), auditor.fork()
    with suppress(CannotFollow):
        if all(each.severity != "error" for each in trial.audit(Step(graph, trial.groups, case), case).findings):
            return None
    callers = (root.caller for tape in graph.tapes for root in tape.roots if root.cleared)
    return with_place(_UNCLEAR, next(callers, None))


def _compare(auditor: Auditor, ours: Side, graph: Graph, case: Case, outcome: Outcome) -> None:
    """A step that has no truth of its own is only as right as the other program's."""
    try:
        step = Step(graph, {}, case)
    except CannotFollow:
        if ours.step is None:
            raise
        step = None
    if step and ours.step is None and (verdict := _result(case, auditor.audit(step, case)).verdict) != "pass":
        outcome.doubts.append(f"the other program's own verdict is {verdict}: audit that first")
    if ours.step is None and (kernels := [each.arguments["name"] for each in graph.nodes if each.op == "opaque"]):
        outcome.doubts.append(f"the other program's step takes {listed(kernels)} on trust: audit that first")
    compare_programs((ours, Side(graph, step)), case, outcome)


def _graph(tapes: Sequence[Stepped], is_clearing_meant: bool = False) -> Graph:
    """The tapes are gaudit's own, in a folder that only this user can read."""
    loaded = [torch.load(each.path, weights_only=False, mmap=True) for each in tapes]
    return Graph([*map(as_cleared, loaded)] if is_clearing_meant else loaded)


def _in_words(error: CannotFollow) -> str:
    return with_place(str(error), error.place)


def _result(case: Case, outcome: Outcome) -> CaseResult:
    """Apply `allow` and `--strict`, and give the worst verdict."""
    findings = [_as_asked(each, case) for each in outcome.findings]
    fails = any(each.severity == "error" for each in findings)
    checks = [each if fails or each.verdict != "fail" else _allowed(each) for each in outcome.checks]
    verdict: Verdict = "fail" if fails else "inconclusive" if outcome.doubts else "pass"
    reason = outcome.doubts[0] if verdict == "inconclusive" else None
    findings += [Finding("unchecked", "note", each) for each in outcome.doubts if each != reason]
    return CaseResult.of(case, verdict, checks=tuple(checks), findings=tuple(findings), reason=reason)


def _as_asked(finding: Finding, case: Case) -> Finding:
    finding = finding._replace(location=finding.location and shown(finding.location))
    if finding.code in case.allow:
        return finding._replace(severity="note")
    return finding._replace(severity="error") if case.strict and finding.severity == "warning" else finding


def _allowed(check: Check) -> Check:
    return check._replace(verdict="pass", excused={"allowed": check.components or 1})
