"""The report for a terminal: quiet on success, and on failure all that it takes to act."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult, Report
from gaudit.report import tables, wording
from gaudit.report.diagnostics import draw_chosen, draw_field, draw_findings, draw_sentence
from gaudit.report.grouping import grouped
from gaudit.report.page import Page, Span, columns, pad
from gaudit.report.wording import PROBLEMS, count

# Without -v, how much is shown before the output stops.
_IN_FULL = 20
_IN_BRIEF = 60
_OF_A_KIND = 3


def report_text(report: Report, verbosity: int, colour: bool, width: int) -> str:
    page = Page(colour, width, has_flags=not report.from_python)
    if verbosity > 0:
        _draw_everything(page, report)
    elif verbosity == 0:
        _draw_skips(page, [case for case in report.cases if case.verdict == "skip"])
        _draw_remarkable(page, [case for case in report.cases if case.verdict in ("pass", "xfail")])
        _draw_problems(page, report)
    if verbosity >= 0:
        _draw_functions(page, report)
        _draw_changes(page, report, verbose=verbosity > 0)
    page.gap()
    _draw_summary(page, report, quiet=verbosity < 0)
    return str(page)


def draw_case(page: Page, case: CaseResult, report: Report, verbose: bool) -> None:
    """Draw one case with its findings and, if it is a problem, the way to repeat it."""
    _draw_title(page, case)
    if case.reason:
        draw_field(page, "reason", case.reason)
    _draw_weights(page, case)
    draw_chosen(page, case.chosen, verbose)
    if verbose:
        _draw_checks(page, case)
    draw_findings(page, case.findings if verbose else grouped(case.findings), verbose)
    is_placed = any(finding.location for finding in case.findings if finding.severity == "error")
    if case.verdict in PROBLEMS and case.line and not is_placed:
        page.line(Span("  case: ", "frame"), f"{case.file}:{case.line}")
    if case.caller:
        page.line(Span("  caller: ", "frame"), case.caller)
    if case.repro:
        page.line(Span("  repro: ", "frame"), case.repro)
    if case.verdict in PROBLEMS and (command := wording.repeat_command(case, report)):
        page.line(Span("  repeat: ", "frame"), command)


def _draw_title(page: Page, case: CaseResult, *more: str) -> None:
    page.line(Span(case.verdict.upper(), case.verdict), " ", Span(case.id, "strong"), *more)


def _draw_weights(page: Page, case: CaseResult) -> None:
    if case.weights:
        draw_field(page, "weights", wording.weights_sentence(case.weights))


def _and_more(alike: Sequence[CaseResult]) -> str:
    return f" and {len(alike):,} more" if alike else ""


def _draw_checks(page: Page, case: CaseResult) -> None:
    names = [f"{check.kind} {wording.check_target(check)}".rstrip() for check in case.checks]
    widest = min(max(map(columns, names), default=0), page.width // 3)
    for check, name in zip(case.checks, names, strict=True):
        label, column = Span(f"  {check.verdict} ", check.verdict), f"{pad(name, widest)}  "
        page.paragraph(label, column + wording.check_evidence(check), hang=widest + len("  pass   "))


def _draw_everything(page: Page, report: Report) -> None:
    for case in report.cases:
        if case.verdict not in PROBLEMS:
            draw_case(page, case, report, verbose=True)
    for case in report.cases:
        if case.verdict in PROBLEMS:
            page.gap()
            draw_case(page, case, report, verbose=True)
    _draw_patterns(page, report)


def _draw_skips(page: Page, skips: Sequence[CaseResult]) -> None:
    by_reason = defaultdict(list)
    for case in skips:
        by_reason[wording.headline(case)].append(case)
    for reason, (first, *alike) in list(by_reason.items())[:_OF_A_KIND]:
        _draw_title(page, first, _and_more(alike))
        draw_field(page, "reason", reason)
    if len(by_reason) > _OF_A_KIND:
        page.omitted("", f"{count(len(by_reason) - _OF_A_KIND, 'more reason')} to skip")


def _draw_remarkable(page: Page, cases: Sequence[CaseResult]) -> None:
    """Draw the first few models' choices, and warnings and notes of each code, under their cases. Count the rest."""
    models = 0
    cases_by_label: dict[str, list[str]] = defaultdict(list)  # An id for each remark.
    for case in cases:
        models += bool(case.chosen or case.weights)
        shown = case if models <= _OF_A_KIND else case._replace(chosen={}, weights=None)
        remarks = []
        for finding in _remarks(case):
            ids = cases_by_label[wording.label(finding)]
            ids.append(case.id)
            if len(ids) <= _OF_A_KIND:
                remarks.append(finding)
        if shown.chosen or shown.weights or remarks:
            _draw_remarks(page, shown, remarks)

    page.gap()
    if models > _OF_A_KIND:
        page.omitted("", f"the choices for {count(models - _OF_A_KIND, 'more case')}")
    for label, ids in cases_by_label.items():
        if rest := ids[_OF_A_KIND:]:
            page.omitted("", f"{len(rest):,} more of {label}, in {count(len(set(rest)), 'case')}")


def _remarks(case: CaseResult) -> list[Finding]:
    if case.verdict != "pass" or not case.findings:
        return []
    return [finding for finding in grouped(case.findings) if finding.severity != "error"]


def _draw_remarks(page: Page, case: CaseResult, remarks: Sequence[Finding]) -> None:
    page.gap()
    _draw_title(page, case)
    _draw_weights(page, case)
    draw_chosen(page, case.chosen, verbose=False)
    for finding in remarks:
        if finding.severity == "warning":
            draw_findings(page, [finding._replace(worst=())], verbose=False)
        else:
            draw_sentence(page, finding, verbose=False)


def _draw_problems(page: Page, report: Report) -> None:
    families: dict[Hashable, list[CaseResult]] = defaultdict(list)
    for number, case in enumerate(report.cases):
        if case.verdict in PROBLEMS:
            families[_family(case) or number].append(case)
    ordered = list(families.values())
    for family in ordered[:_IN_FULL]:
        _draw_family(page, family, report)
    if rest := ordered[_IN_FULL:]:
        page.gap()
        for first, *alike in rest[:_IN_BRIEF]:
            codes = ", ".join(wording.error_codes(first))
            _draw_title(page, first, _and_more(alike), f": {codes}" if codes else "")
        unnamed = sum(map(len, rest[_IN_BRIEF:]))
        page.omitted("", count(unnamed, "more case") if unnamed else "their details")
    _draw_patterns(page, report)


def _family(case: CaseResult) -> Hashable:
    """Return what a case shares with those that need not all be shown: the same remedy, or the same sweep."""
    if case.verdict == "error" and case.findings:
        first = case.findings[0]
        remedy = first.hint or first.message
        return (case.file, first.code, case.name if case.params else remedy)
    return (case.file, case.name, case.verdict) if case.params else None


def _draw_family(page: Page, family: Sequence[CaseResult], report: Report) -> None:
    """Draw one case of each diagnosis, and name a few of the others."""
    by_diagnosis: dict[Hashable, CaseResult] = {}
    for case in family:
        diagnosis = wording.headline(case) if case.verdict == "error" else wording.error_codes(case)
        by_diagnosis.setdefault(diagnosis, case)
    shown = list(by_diagnosis.values())[:_OF_A_KIND]
    for case in shown:
        page.gap()
        draw_case(page, case, report, verbose=False)
    rest = [case for case in family if not any(case is each for each in shown)]
    for case in rest[:_OF_A_KIND]:
        place = case.findings[0].location if case.findings and not case.params else None
        page.line(Span("  also: ", "frame"), case.id, f" at {place}" if place else "")
    if unnamed := rest[_OF_A_KIND:]:
        page.omitted("  ", count(len(unnamed), "more such case"))


def _draw_patterns(page: Page, report: Report) -> None:
    page.gap()
    for pattern in report.patterns:
        if pattern.total > 1:  # One point of a sweep, as a repeat command runs it, has no pattern.
            page.line(Span("SWEEP", "fail"), " ", Span(f"{pattern.file}::{pattern.name}", "strong"))
            page.paragraph("  ", wording.pattern_sentence(pattern))


def _draw_functions(page: Page, report: Report) -> None:
    """The missing ones, whose every case is a skip, get a sentence in place of their rows."""
    heading, rows = tables.function_table(report)
    missing = report.missing_functions
    page.gap()
    if rows := [row for row in rows if row[0] not in missing]:
        page.table("", heading, rows)
    if sentence := tables.missing_sentence(report):
        page.paragraph("", sentence)


def _draw_changes(page: Page, report: Report, verbose: bool) -> None:
    page.gap()
    changes = tables.worst_last(report)
    shown = changes if verbose else changes[-_IN_BRIEF:]
    for change in shown:
        label = Span("WORSE", "fail") if change.worse else Span("CHANGED", "note")
        page.line(label, " ", Span(change.id, "strong"), f": {tables.change_words(change)}")
    if len(shown) < len(changes):
        page.omitted("", count(len(changes) - len(shown), "more change"))


def _draw_summary(page: Page, report: Report, quiet: bool) -> None:
    if not quiet or not report.complete or report.checked_nothing:
        for caveat in wording.caveats(report):
            page.paragraph("", caveat, role="faint" if report.complete else "warning")
    if report.changes is not None:
        page.line(Span(wording.tally(report), "pass" if report.ok else "fail"))
        return
    spans = [*_tally(report), Span(f" in {wording.duration(report.seconds)}")]
    if sensitivity := wording.sensitivity(report):
        extended = [*spans, Span(f"; {sensitivity}")]
        if sum(len(span.text) for span in extended) <= page.width:
            spans = extended
        elif not quiet:
            page.paragraph("", sensitivity)
    page.line(*spans)


def _tally(report: Report) -> list[Span]:
    """Scripts search for these counts, so they have no separator of thousands."""
    spans: list[Span] = []
    for verdict, number in report.summary.items():
        if number:
            spans += [Span(", "), Span(f"{number} {verdict}", verdict)]
    return spans[1:] or [Span("no cases", "error")]
