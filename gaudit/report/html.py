"""One self-contained page. This module words the data, and the scripts in `assets` draw it."""

import base64
import hashlib
import html
import json
import math
from collections.abc import Iterator
from importlib.resources import files
from string import Template
from typing import Any

from gaudit import __version__
from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult, Check, Report
from gaudit.report import wording
from gaudit.report.diagnostics import LONGEST_SOURCE, excerpt
from gaudit.report.escaping import visible
from gaudit.report.grids import sweep_grids
from gaudit.report.json import plain
from gaudit.report.text import report_text

_SCRIPTS = ("elements.js", "heat_maps.js", "charts.js", "sweeps.js", "cases.js", "report.js")
_FIGURES_OF_A_CASE = 3
_MOST_MARKS = 300_000  # Cells and points in all figures together, which keeps the file small enough to open.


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
        text=html.escape(report_text(report, verbosity=0, colour=False, width=100)),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _asset(name: str) -> str:
    return (files("gaudit.report") / "assets" / name).read_text(encoding="ascii")


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _data(report: Report) -> dict[str, Any]:
    cases = [_case(case, report) for case in report.cases]
    remaining = _MOST_MARKS
    for position in sorted(range(len(cases)), key=lambda each: report.cases[each].verdict not in wording.PROBLEMS):
        case = report.cases[position]
        figures = _figured(case)
        marks = len(case.profile) + sum(map(_marks, figures))
        if marks > remaining:
            cases[position]["undrawn"] = True
        elif marks:
            remaining -= marks
            profile = [(depth.node, _rounded(depth.rms, 3)) for depth in case.profile]
            cases[position] |= {"figures": list(map(_figure, figures)), "profile": profile}
    facts = [f"{wording.count(len(cases), 'case')} in {wording.duration(report.seconds)}", wording.sensitivity(report)]
    return {
        "ok": report.ok,
        "tally": wording.tally(report),
        "facts": [fact for fact in facts if fact],
        "caveats": wording.caveats(report),
        "summary": report.summary,
        "problems": wording.PROBLEMS,
        "sweeps": list(_sweeps(report)),
        "cases": cases,
    }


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
        "chosen": list(case.chosen.items()),
        "findings": list(map(_finding, case.findings)),
        "checks": [
            (check.verdict, check.kind, wording.check_target(check), wording.check_evidence(check))
            for check in case.checks
        ],
        "repro": case.repro,
        "repeat": wording.repeat_command(case, report),
    }
    return {key: value for key, value in fields.items() if value}


def _finding(finding: Finding) -> dict[str, Any]:
    fields = finding._asdict() | {
        "location": finding.location and str(finding.location),
        "hint": finding.hint and finding.hint.rstrip().split("\n"),
        "worst": wording.component_rows(finding),
    }
    if (place := finding.location) and place.source.strip():
        before, after = excerpt(place, LONGEST_SOURCE)
        fields["source"] = (before, after[:1], after[1:])
    return {key: value for key, value in fields.items() if value}


def _figured(case: CaseResult) -> list[Check]:
    """Return the first checks that have something to draw, one of each kind for a tensor."""
    firsts: dict[tuple[str, str], Check] = {}
    for check in case.checks:
        if check.picture or check.error_by_step:
            firsts.setdefault((check.kind, wording.check_target(check)), check)
    return list(firsts.values())[:_FIGURES_OF_A_CASE]


def _marks(check: Check) -> int:
    return len(check.error_by_step) + (3 * sum(map(len, check.picture.excess)) if check.picture else 0)


def _figure(check: Check) -> dict[str, Any]:
    figure = {"kind": check.kind, "target": wording.check_target(check), "edge": check.edge}
    picture = check.picture and {
        "shape": check.picture.shape,
        "actual": [[_rounded(value, 9) for value in row] for row in check.picture.actual],
        "reference": [[_rounded(value, 9) for value in row] for row in check.picture.reference],
        "excess": [[_rounded_up(value) for value in row] for row in check.picture.excess],
    }
    return {**figure, "picture": picture, "curve": check.error_by_step}


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _rounded_up(excess: float) -> float:
    """Shorten an error over its bound, and keep it above 1 if it was."""
    return max(_rounded(excess, 3), math.nextafter(1, 2)) if excess > 1 else _rounded(excess, 3)
