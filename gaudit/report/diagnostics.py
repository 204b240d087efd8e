"""The one shape of findings and mistakes: a code, a sentence, the place, the evidence and a hint."""

import re
import sys
from collections.abc import Mapping, Sequence

from gaudit.records.errors import GauditError, Location
from gaudit.records.findings import Finding
from gaudit.report.escaping import visible
from gaudit.report.page import Page, Span, columns
from gaudit.report.wording import component_rows, count

_FINDINGS_SHOWN = 5
_HINT_LINES_SHOWN = 16
_CHOICES_SHOWN = 6
_LONGEST_SENTENCE = 1000  # Characters. A subject's exception can hold a whole tensor.
LONGEST_SOURCE = 120


def error_text(error: GauditError, colour: bool) -> str:
    page = Page(colour, width=sys.maxsize)  # Standard error is often searched, so its sentences stay whole.
    page.line(Span("error: ", "error"), Span(error.message, "strong"))
    if error.location:
        _draw_location(page, error.location, "error")
    if error.hint:
        _draw_hint(page, error.hint, verbose=True)
    return str(page)


def draw_findings(page: Page, findings: Sequence[Finding], verbose: bool) -> None:
    """Draw the findings of one case, errors first, without repeating the evidence that neighbours share."""
    ordered = sorted(findings, key=lambda finding: finding.severity != "error")
    shown = ordered if verbose else ordered[:_FINDINGS_SHOWN]
    previous = None
    for finding in shown:
        _draw_finding(page, _news(finding, previous) if previous else finding, verbose)
        previous = finding
    if rest := ordered[len(shown) :]:
        codes = ", ".join(dict.fromkeys(finding.code for finding in rest))
        page.omitted("  ", f"{count(len(rest), 'more finding')}: {codes}")


def draw_sentence(page: Page, finding: Finding, verbose: bool) -> None:
    label = Span(f"  {finding.severity}[{finding.code}]: ", finding.severity)
    role = "strong" if finding.severity == "error" else None
    page.paragraph(label, _abridge(finding.message, verbose), hang=4, role=role)


def draw_chosen(page: Page, chosen: Mapping[str, str], verbose: bool) -> None:
    shown = list(chosen.items())[: None if verbose else _CHOICES_SHOWN]
    for name, how in shown:
        draw_field(page, "chosen", f"{name}: {how}")
    if len(shown) < len(chosen):
        page.omitted("  ", count(len(chosen) - len(shown), "more choice"))


def draw_field(page: Page, name: str, text: str) -> None:
    page.paragraph(Span(f"  {name}: ", "frame"), text)


def _news(finding: Finding, previous: Finding) -> Finding:
    return finding._replace(
        location=None if finding.location == previous.location else finding.location,
        hint=None if finding.hint == previous.hint else finding.hint,
        # By their spelling, since NaN does not equal itself.
        worst=() if repr((finding.input, finding.worst)) == repr((previous.input, previous.worst)) else finding.worst,
    )


def _draw_finding(page: Page, finding: Finding, verbose: bool) -> None:
    draw_sentence(page, finding, verbose)
    if finding.location:
        _draw_location(page, finding.location, finding.severity)
    if finding.node and not _mentions(finding.message, finding.node):
        draw_field(page, "node", finding.node)
    if finding.edge:
        draw_field(page, "edge", finding.edge)
    if finding.worst:
        page.table("    ", ("worst at", "actual", "true", "bound"), component_rows(finding))
    if finding.hint:
        _draw_hint(page, finding.hint, verbose)


def _mentions(message: str, name: str) -> bool:
    return re.search(rf"(?<!\S){re.escape(name)}[,:;]?(?!\S)", message) is not None


def _draw_location(page: Page, location: Location, severity: str) -> None:
    page.line(Span("    --> ", "frame"), str(location))
    if not (location.line and location.source.strip()):
        return
    gutter = f"  {location.line:>3} | "
    room = min(page.width, LONGEST_SOURCE) - len(gutter)
    before, after = excerpt(location, room)
    page.line(Span(gutter, "frame"), before, after)
    if location.column:
        page.line(Span("| ".rjust(len(gutter)), "frame"), " " * columns(before), Span("^", severity))


def excerpt(location: Location, room: int) -> tuple[str, str]:
    """Split the source line at the column, cutting its far ends if it does not fit."""
    source, offset = location.source.rstrip(), max(location.column - 1, 0)
    before, after = visible(source[:offset]), visible(source[offset:])
    room_before = max(room // 2, room - len(after))
    if len(before) > room_before:
        before = "..." + before[3 - room_before :]
    if len(before) + len(after) > room:
        after = after[: room - len(before) - 3] + "..."
    return before, after


def _draw_hint(page: Page, hint: str, verbose: bool) -> None:
    lines = hint.rstrip().split("\n")
    shown = lines if verbose else lines[:_HINT_LINES_SHOWN]
    draw_field(page, "hint", _abridge(shown[0], verbose))
    margin = " " * len("  hint: ")
    for line in shown[1:]:
        if line.startswith(" "):  # Code, as in a traceback, which wrapping would garble.
            page.line(margin, _abridge(line, verbose))
        else:
            page.paragraph(margin, _abridge(line, verbose))
    if len(shown) < len(lines):
        page.omitted(margin, count(len(lines) - len(shown), "more line"))


def _abridge(text: str, verbose: bool) -> str:
    return text if verbose or len(text) <= _LONGEST_SENTENCE else f"{text[:_LONGEST_SENTENCE]}... (-v shows all)"
