"""One self-contained page. This module words the data, and the scripts in `assets` draw it."""

import base64
import hashlib
import html
import json
import math
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from gaudit import __version__
from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult, Check, Picture, Report
from gaudit.report import tables, wording
from gaudit.report.diagnostics import LONGEST_SOURCE, excerpt, hint_lines
from gaudit.report.escaping import visible
from gaudit.report.grids import sweep_grids
from gaudit.report.grouping import groups
from gaudit.report.json import plain
from gaudit.report.text import report_text

_SCRIPTS = ("elements.js", "heat_maps.js", "charts.js", "sweeps.js", "cases.js", "report.js")
_FIGURES_OF_A_CASE = 3
_MOST_MARKS = 300_000  # Cells and points in all figures together, which keeps the file small enough to open.
_MAPS_OF_A_PICTURE = 3
_DIGITS_OF_A_VALUE = 9
_DIGITS_OF_A_SIZE = 3
_WIDTH_OF_TEXT = 100


def report_html(report: Report) -> str:
    style = _asset("report.css")
    script = "\n".join(map(_asset, _SCRIPTS))
    data = json.dumps(plain(_data(report), visible), allow_nan=False, separators=(",", ":"))
    page = Template(_asset("report.html")).substitute(
        # The browser itself then refuses the network, and any script or style but these.
        policy=f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        title=wording.tally(report),
        version=__version__,
        style=style,
        script=script,
        data=data.replace("<", "\\u003c").replace(">", "\\u003e"),
        text=html.escape(report_text(report, verbosity=0, colour=False, width=_WIDTH_OF_TEXT)),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _asset(name: str) -> str:
    return (files("gaudit.report") / "assets" / name).read_text(encoding="ascii")


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _data(report: Report) -> dict[str, Any]:
    drawings = _drawings(report.cases)
    cases = [_case(case, report) | drawings.get(position, {}) for position, case in enumerate(report.cases)]
    facts = [f"{wording.count(len(cases), 'case')} in {wording.duration(report.seconds)}", wording.sensitivity(report)]
    return {
        "ok": report.ok,
        "tally": wording.tally(report),
        "facts": [fact for fact in facts if fact],
        "caveats": wording.caveats(report),
        "summary": report.summary,
        "problems": wording.PROBLEMS,
        "tables": list(_tables(report)),
        "sweeps": list(_sweeps(report)),
        "cases": cases,
    }


def _drawings(cases: Sequence[CaseResult]) -> dict[int, dict[str, Any]]:
    """Return the figures of each case by its position. Problems have the first call on the room for them."""
    drawings: dict[int, dict[str, Any]] = {}
    remaining = _MOST_MARKS
    for position, case in sorted(enumerate(cases), key=lambda pair: pair[1].verdict not in wording.PROBLEMS):
        checks = _figured(case)
        marks = len(case.profile) + sum(map(_marks, checks))
        if marks > remaining:
            drawings[position] = {"undrawn": True}
        elif marks:
            remaining -= marks
            profile = [(depth.node, _rounded(depth.rms, _DIGITS_OF_A_SIZE)) for depth in case.profile]
            drawings[position] = {"figures": list(map(_figure, checks)), "profile": profile}
    return drawings


def _tables(report: Report) -> Iterator[dict[str, Any]]:
    if changes := tables.worst_last(report)[::-1]:
        rows = [[change.id, tables.change_words(change), "worse" if change.worse else ""] for change in changes]
        yield {"title": "Changes", "heading": ["case", "verdict", ""], "rows": rows, "open": True}
    heading, rows = tables.function_table(report)
    if rows:
        yield {"title": "Functions", "heading": heading, "rows": rows, "note": tables.missing_sentence(report)}


def _sweeps(report: Report) -> Iterator[dict[str, Any]]:
    sentences = {(each.file, each.name): wording.pattern_sentence(each) for each in report.patterns}
    for grid in sweep_grids(report.cases):
        yield {
            "title": f"{grid.file}::{grid.name}",
            "pattern": sentences.get((grid.file, grid.name)),
            "rows": grid.rows and grid.rows._asdict(),
            "columns": grid.columns and grid.columns._asdict(),
            "facets": [facet._asdict() for facet in grid.facets],
        }


def _case(case: CaseResult, report: Report) -> dict[str, Any]:
    fields = {
        "id": case.id,
        "verdict": case.verdict,
        "time": wording.duration(case.seconds),
        "reason": case.reason,
        "weights": case.weights and wording.weights_sentence(case.weights),
        "chosen": list(case.chosen.items()),
        "findings": [_finding(*group) for group in groups(case.findings)],
        "checks": [
            (check.verdict, check.kind, wording.check_target(check), wording.check_evidence(check))
            for check in case.checks
        ],
        "caller": case.caller,
        "repro": case.repro,
        "repeat": wording.repeat_command(case, report),
    }
    return _without_empty(fields)


def _finding(finding: Finding, other_inputs: Sequence[str]) -> dict[str, Any]:
    fields = {
        "code": finding.code,
        "severity": finding.severity,
        "message": finding.message,
        "likewise": other_inputs,
        "location": finding.location and str(finding.location),
        "node": finding.node,
        "edge": finding.edge,
        "worst": finding.worst and wording.worst_table(finding),
        "hint": finding.hint and hint_lines(finding.hint),
    }
    if (place := finding.location) and place.source.strip():
        before, after = excerpt(place, LONGEST_SOURCE)
        fields["source"] = (before.lstrip(), after[:1], after[1:])
    return _without_empty(fields)


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _figured(case: CaseResult) -> list[Check]:
    """Return the first checks that have something to draw, one of each kind for a tensor."""
    firsts: dict[tuple[str, str], Check] = {}
    for check in case.checks:
        if check.picture or check.error_by_step:
            firsts.setdefault((check.kind, wording.check_target(check)), check)
    return list(firsts.values())[:_FIGURES_OF_A_CASE]


def _marks(check: Check) -> int:
    cells = sum(map(len, check.picture.excess)) if check.picture else 0
    return len(check.error_by_step) + _MAPS_OF_A_PICTURE * cells


def _figure(check: Check) -> dict[str, Any]:
    return {
        "kind": check.kind,
        "input": check.input,
        "output": check.output,
        "edge": check.edge,
        "sides": wording.sides(check.kind),
        "picture": check.picture and _picture(check.picture),
        "curve": check.error_by_step,
    }


def _picture(picture: Picture) -> dict[str, Any]:
    return {
        "shape": picture.shape,
        "actual": [[_rounded(value, _DIGITS_OF_A_VALUE) for value in row] for row in picture.actual],
        "reference": [[_rounded(value, _DIGITS_OF_A_VALUE) for value in row] for row in picture.reference],
        "excess": [[_rounded_excess(value) for value in row] for row in picture.excess],
    }


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _rounded_excess(excess: float) -> float:
    """Shorten an error over its bound, and keep it above 1 if it was."""
    short = _rounded(excess, _DIGITS_OF_A_SIZE)
    return max(short, math.nextafter(1, 2)) if excess > 1 else short
