"""A page of terminal text. All that is written on it is escaped first, and coloured afterwards."""

import textwrap
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import click

from gaudit.report.escaping import visible

_COLOURS = {
    **dict.fromkeys(("fail", "error"), "red"),
    **dict.fromkeys(("inconclusive", "warning"), "yellow"),
    **dict.fromkeys(("xfail", "skip", "note"), "cyan"),
    "pass": "green",
    "frame": "blue",
}
_NARROWEST = 40


class Span(NamedTuple):
    """Text with a role: a verdict, a severity, "frame", "strong" or "faint"."""

    text: str
    role: str | None = None


class Page:
    def __init__(self, colour: bool = False, width: int = 80, has_flags: bool = True) -> None:
        self.colour = colour
        self.way_to_all = " (-v shows all)" if has_flags else ""
        self.width = max(width, _NARROWEST)
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "\n".join(self._lines).rstrip("\n") + "\n"

    def line(self, *parts: str | Span) -> None:
        """Write one line, however long."""
        self._lines.append("".join(map(self._paint, parts)).rstrip(" "))

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def paragraph(self, label: str | Span, text: str, *, hang: int | None = None, role: str | None = None) -> None:
        """Write a label and wrapped text, whose later lines are indented by `hang` or else as far as the first."""
        taken = columns(label if isinstance(label, str) else label.text)
        indent = " " * (taken if hang is None else hang)
        wrapped = textwrap.wrap(
            visible(text),
            self.width,
            initial_indent=" " * taken,
            subsequent_indent=indent,
            break_long_words=False,  # Paths and ids must survive a copy.
            break_on_hyphens=False,
        )
        first, *rest = wrapped or [""]
        self.line(label, Span(first[taken:], role))
        for later in rest:
            self.line(Span(later, role))

    def table(self, indent: str, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Write a column of names and then columns of numbers."""
        widths = [max(map(columns, cells)) for cells in zip(heading, *rows, strict=True)]
        for row in (heading, *rows):
            numbers = (cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))
            text = "  ".join([pad(row[0], widths[0]), *numbers])
            self.line(indent, Span(text, "faint" if row is heading else None))

    def omitted(self, indent: str, what: str) -> None:
        self.paragraph(indent, f"... and {what}{self.way_to_all}", role="faint")

    def _paint(self, part: str | Span) -> str:
        text, role = Span(part) if isinstance(part, str) else part
        text = visible(text)
        if not (self.colour and role and text):
            return text
        if role == "faint":
            return click.style(text, dim=True)
        return click.style(text, fg=_COLOURS.get(role), bold=True)


def columns(text: str) -> int:
    """Return how many columns of a terminal the text takes once it is escaped."""
    text = visible(text)
    if text.isascii():
        return len(text)
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def pad(text: str, width: int) -> str:
    return text + " " * (width - columns(text))
