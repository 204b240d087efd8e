"""One verdict for a case, from those of its calls and from what was lost."""

from collections.abc import Iterable, Sequence

from gaudit.checks.audit import as_required
from gaudit.records.case import Case
from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult
from gaudit.run.task import lost, timed_out
from gaudit.run.workers.worker import manner_of_death
from gaudit.spec.known_entries import INTENDED_CODES, entry_for
from gaudit.watch.cases import short_path, shortened, shown
from gaudit.watch.collector import Account, Loss
from gaudit.watch.messages import Judged, Way

WORST_FIRST = ("fail", "error", "inconclusive", "xfail", "skip", "pass")


def result_of(case: Case, way: Way, account: Account, why_owed: Iterable[str], timeout: float) -> CaseResult:
    """A case is as bad as its worst call."""
    if case.skip is not None:
        return CaseResult.of(case, "skip", reason=case.skip)
    reasons = [*(each.reason for each in account.unaudited if not (each.unless_seen and account.is_seen)), *why_owed]
    results = [
        *(each.result for each in telling_calls(account)),
        *(_of_loss(case, way, loss, timeout) for loss in account.losses),
        *(CaseResult.of(case, "inconclusive", reason=f"not audited: {reason}") for reason in reasons),
    ] or [CaseResult.of(case, "inconclusive", reason="not audited: its id was another when its process ended")]
    worst, *others = sorted(results, key=lambda result: WORST_FIRST.index(result.verdict))
    findings = [each._replace(location=each.location and shown(each.location)) for each in _findings(worst, others)]
    caller = next((each.caller for each in account.judged if each.result is worst), account.caller)
    merged = CaseResult.of(
        case,
        worst.verdict,
        seconds=sum(each.seconds for each in results),
        checks=(*worst.checks, *(check for each in others if worst.verdict == "pass" for check in each.checks)),
        findings=tuple(each._replace(hint=each.hint and shortened(each.hint)) for each in findings),
        reason=worst.reason and shortened(worst.reason),
        caller=caller and f"{short_path(caller)}:{caller.line}",
    )
    return settled(case, merged)


def settled(case: Case, result: CaseResult) -> CaseResult:
    """Apply `xfail` to a case as a whole."""
    return as_required(case, result)


def telling_calls(account: Account) -> list[Judged]:
    """The judged calls, the worst first. That an empty one proves nothing is no doubt about the others."""
    is_filled = any(not each.is_empty for each in account.judged)
    calls = (each for each in account.judged if not (is_filled and each.is_empty) or each.result.verdict == "fail")
    return sorted(calls, key=lambda each: WORST_FIRST.index(each.result.verdict))


def with_advice(result: CaseResult, namesakes: Sequence[CaseResult], *more: str) -> CaseResult:
    """Add to a failure that may be intended `more` advice, and the line that would allow it."""
    codes = {code for each in result.findings if each.severity == "error" for code in (each.code, *each.also)}
    if result.verdict != "fail" or not codes <= INTENDED_CODES:
        return result
    first, *others = result.findings
    advice = f"if this is intended, put this line in a file for --known:\n  {entry_for(result, namesakes)}"
    hint = "\n".join(filter(None, (first.hint, *more, advice)))
    return result._replace(findings=(first._replace(hint=hint), *others))


def _findings(worst: CaseResult, others: Sequence[CaseResult]) -> list[Finding]:
    """Those of the worst call, and of the other calls those that say something else."""
    findings = list(worst.findings)
    for result in others:
        said = {(each.code, each.severity) for each in findings}
        findings += [each for each in result.findings if (each.code, each.severity) not in said]
    return sorted(findings, key=lambda each: each.severity != "error")


def _of_loss(case: Case, way: Way, loss: Loss, timeout: float) -> CaseResult:
    crash = Finding("crashed", "error", f"in its audit, the subject {manner_of_death(loss.exit_code)}")
    result = (timed_out(case, timeout) if loss.timed_out else lost(case, crash)).result
    findings = (each._replace(location=way.function.backward, edge=loss.edge) for each in result.findings)
    return result._replace(findings=tuple(findings))
