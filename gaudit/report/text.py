"""The report for a terminal: quiet on success, and on failure all that it takes to act."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult, Report
from gaudit.report import wording
from gaudit.report.diagnostics import draw_chosen, draw_field, draw_findings, draw_sentence
from gaudit.report.grouping import grouped
from gaudit.report.page import Page, Span, columns, pad
from gaudit.report.wording import PROBLEMS, count

# Without -v, how much is shown before the output stops.
_IN_FULL = 20
_IN_BRIEF = 60
_OF_A_KIND = 3


def report_text(report: Report, verbosity: int, colour: bool, width: int) -> str:
    page = Page(colour, width)
    if verbosity > 0:
        _draw_everything(page, report)
    elif verbosity == 0:
        others = [case for case in report.cases if case.verdict not in PROBLEMS]
        _draw_choices(page, others)
        _draw_skips(page, others)
        _draw_remarks(page, others)
        _draw_problems(page, report)
    page.gap()
    _draw_summary(page, report, quiet=verbosity < 0)
    return str(page)


def draw_case(page: Page, case: CaseResult, report: Report, verbose: bool) -> None:
    """Draw one case with its findings and, if it is a problem, the way to repeat it."""
    _draw_title(page, case)
    if case.reason:
        draw_field(page, "reason", case.reason)
    draw_chosen(page, case.chosen, verbose)
    if verbose:
        _draw_checks(page, case)
    draw_findings(page, case.findings if verbose else grouped(case.findings), verbose)
    is_placed = any(finding.location for finding in case.findings if finding.severity == "error")
    if case.verdict in PROBLEMS and case.line and not is_placed:
        page.line(Span("  case: ", "frame"), f"{case.file}:{case.line}")
    if case.repro:
        page.line(Span("  repro: ", "frame"), case.repro)
    if case.verdict in PROBLEMS and (command := wording.repeat_command(case, report)):
        page.line(Span("  repeat: ", "frame"), command)


def _draw_title(page: Page, case: CaseResult, *more: str) -> None:
    page.line(Span(case.verdict.upper(), case.verdict), " ", Span(case.id, "strong"), *more)


def _draw_checks(page: Page, case: CaseResult) -> None:
    names = [f"{check.kind} {wording.check_target(check)}".rstrip() for check in case.checks]
    widest = min(max(map(columns, names), default=0), page.width // 3)
    for check, name in zip(case.checks, names, strict=True):
        label = Span(f"  {check.verdict} ", check.verdict)
        page.paragraph(label, f"{pad(name, widest)}  {wording.check_evidence(check)}", hang=widest + len("  pass   "))


def _draw_everything(page: Page, report: Report) -> None:
    for case in report.cases:
        if case.verdict not in PROBLEMS:
            draw_case(page, case, report, verbose=True)
    for case in report.cases:
        if case.verdict in PROBLEMS:
            page.gap()
            draw_case(page, case, report, verbose=True)
    _draw_patterns(page, report)


def _draw_choices(page: Page, cases: Sequence[CaseResult]) -> None:
    models = [case for case in cases if case.chosen]
    for case in models[:_OF_A_KIND]:
        _draw_title(page, case)
        draw_chosen(page, case.chosen, verbose=False)
    if rest := models[_OF_A_KIND:]:
        page.omitted("", f"the choices for {count(len(rest), 'more case')}")


def _draw_skips(page: Page, cases: Sequence[CaseResult]) -> None:
    by_reason = defaultdict(list)
    for case in cases:
        if case.verdict == "skip":
            by_reason[wording.headline(case)].append(case)
    for reason, (first, *alike) in list(by_reason.items())[:_OF_A_KIND]:
        _draw_title(page, first, f" and {len(alike):,} more" if alike else "")
        draw_field(page, "reason", reason)
    if len(by_reason) > _OF_A_KIND:
        page.omitted("", f"{count(len(by_reason) - _OF_A_KIND, 'more reason')} to skip")


def _draw_remarks(page: Page, cases: Sequence[CaseResult]) -> None:
    """Draw the first few warnings and notes of each kind under their cases, and count the rest."""
    kinds: dict[tuple[str, str], list[tuple[CaseResult, Finding]]] = defaultdict(list)
    for case in cases:
        for finding in grouped(case.findings):
            if finding.severity != "error" and case.verdict == "pass":
                kinds[finding.severity, finding.code].append((case, finding))
    for (severity, code), remarks in sorted(kinds.items(), key=lambda kind: kind[0][0] == "warning"):
        page.gap()
        titled = None
        for case, finding in remarks[:_OF_A_KIND]:
            if case is not titled:
                _draw_title(page, titled := case)
            if severity == "warning":
                draw_findings(page, [finding._replace(worst=())], verbose=False)
            else:
                draw_sentence(page, finding, verbose=False)
        if rest := remarks[_OF_A_KIND:]:
            where = count(len({case.id for case, _ in rest}), "case")
            page.omitted("", f"{len(rest):,} more of {severity}[{code}], in {where}")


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
            _draw_title(page, first, f" and {len(alike):,} more" if alike else "", f": {codes}" if codes else "")
        unnamed = sum(map(len, rest[_IN_BRIEF:]))
        page.omitted("", count(unnamed, "more case") if unnamed else "their details")
    _draw_patterns(page, report)


def _family(case: CaseResult) -> Hashable:
    """Return what a case shares with those that need not all be shown: the same remedy, or the same sweep."""
    if case.verdict == "error" and case.findings:
        first = case.findings[0]
        return (case.file, first.code, case.name if case.params else first.hint or first.message)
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
        page.line(Span("SWEEP", "fail"), " ", Span(f"{pattern.file}::{pattern.name}", "strong"))
        page.paragraph("  ", wording.pattern_sentence(pattern))


def _draw_summary(page: Page, report: Report, quiet: bool) -> None:
    for caveat in [] if quiet and report.complete else wording.caveats(report):
        page.paragraph("", caveat, role="faint" if report.complete else "warning")
    spans: list[Span] = []
    for verdict, number in report.summary.items():
        if number:
            spans += [Span(", "), Span(f"{number} {verdict}", verdict)]
    spans = [*(spans[1:] or [Span("no cases", "error")]), Span(f" in {wording.duration(report.seconds)}")]
    sensitivity = wording.sensitivity(report)
    if sensitivity and sum(len(span.text) for span in spans) + len(sensitivity) + 2 <= page.width:
        spans.append(Span(f"; {sensitivity}"))
    elif sensitivity and not quiet:
        page.paragraph("", sensitivity)
    page.line(*spans)
