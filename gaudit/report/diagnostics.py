"""The one shape of findings and mistakes: a code, a sentence, the place, the evidence and a hint."""

import re
import sys
import textwrap
from collections.abc import Mapping, Sequence

from gaudit.records.errors import GauditError, Location
from gaudit.records.findings import Finding
from gaudit.report.escaping import visible
from gaudit.report.page import Page, Span, columns
from gaudit.report.wording import count, label, worst_table

_FINDINGS_SHOWN = 5
_HINT_LINES_SHOWN = 16
_CHOICES_SHOWN = 6
_LONGEST_SENTENCE = 1000  # Characters. A subject's exception can hold a whole tensor.
LONGEST_SOURCE = 120
_CUT = "..."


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
    opening = Span(f"  {label(finding)}: ", finding.severity)
    role = "strong" if finding.severity == "error" else None
    page.paragraph(opening, _abridge(page, finding.message, verbose), hang=4, role=role)


def draw_chosen(page: Page, chosen: Mapping[str, str], verbose: bool) -> None:
    shown = list(chosen.items())[: None if verbose else _CHOICES_SHOWN]
    for name, how in shown:
        draw_field(page, "chosen", f"{name}: {how}")
    if len(shown) < len(chosen):
        page.omitted("  ", count(len(chosen) - len(shown), "more choice"))


def draw_field(page: Page, name: str, text: str) -> None:
    page.paragraph(Span(f"  {name}: ", "frame"), text)


def _news(finding: Finding, previous: Finding) -> Finding:
    """Return the finding without the place, hint and table that the previous one has just shown."""
    return finding._replace(
        location=None if finding.location == previous.location else finding.location,
        hint=None if finding.hint == previous.hint else finding.hint,
        worst=() if (finding.input, worst_table(finding)) == (previous.input, worst_table(previous)) else finding.worst,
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
        page.table("    ", *worst_table(finding))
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
        before = _CUT + before[len(_CUT) - room_before :]
    if len(before) + len(after) > room:
        after = after[: room - len(before) - len(_CUT)] + _CUT
    return before, after


def hint_lines(hint: str) -> list[str]:
    return textwrap.dedent(hint).rstrip().split("\n")


def _draw_hint(page: Page, hint: str, verbose: bool) -> None:
    lines = hint_lines(hint)
    shown = lines if verbose else lines[:_HINT_LINES_SHOWN]
    opening = Span("  hint: ", "frame")
    margin = " " * len(opening.text)
    for number, line in enumerate(shown):
        is_code = hint.startswith(" ") or line.startswith(" ")  # As in a traceback, which wrapping would garble.
        write = page.line if is_code else page.paragraph
        write(margin if number else opening, _abridge(page, line, verbose))
    if len(shown) < len(lines):
        page.omitted(margin, count(len(lines) - len(shown), "more line"))


def _abridge(page: Page, text: str, verbose: bool) -> str:
    return text if verbose or len(text) <= _LONGEST_SENTENCE else f"{text[:_LONGEST_SENTENCE]}...{page.way_to_all}"
