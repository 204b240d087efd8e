"""JUnit XML, for CI servers: a suite for each file and a test for each case."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gaudit.records.results import CaseResult, Change, Report
from gaudit.report import wording
from gaudit.report.escaping import visible
from gaudit.report.page import Page
from gaudit.report.tables import change_words
from gaudit.report.text import draw_case

_OUTCOMES = {"fail": "failure", "inconclusive": "failure", "error": "error", "xfail": "skipped", "skip": "skipped"}
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_WIDTH = 120


def report_junit(report: Report) -> str:
    """Jenkins's schema allows no `skipped` on the root, and no `file` or `line` on a test."""
    worse = {change.id: change for change in report.changes or () if change.worse}
    by_file = defaultdict(list)
    for case in report.cases:
        by_file[case.file].append(_test(case, report, worse.get(case.id)))
    for change in worse.values():
        if change.after is None:
            file, _, name = change.id.partition("::")
            by_file[file].append(_test(CaseResult(change.id, file, name, "skip"), report, change))
    root = Element("testsuites", name="gaudit", time=f"{report.seconds:.3f}")
    root.extend([_suite(file, tests) for file, tests in by_file.items()])
    root.extend(_about_the_run(report))
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    del root.attrib["skipped"]
    indent(root)
    # Character references make the file right in whatever encoding it is printed.
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="us-ascii").decode()}\n'


def _about_the_run(report: Report) -> list[Element]:
    suite = Element("testsuite", name="gaudit", time="0")
    if report.checked_nothing or not (report.complete and (report.cases or report.changes is not None)):
        # A server that reads only this file must not take such a run for a success.
        test = SubElement(suite, "testcase", classname="gaudit", name="run", time="0")
        why = wording.NOTHING_CHECKED if report.cases else "no case was found"
        SubElement(
            test, "error", message=why if report.complete else "incomplete: it was interrupted, or lacks a shard"
        )
    if caveats := wording.caveats(report):
        SubElement(suite, "system-err").text = "\n".join(map(visible, caveats))
    return [suite] if len(suite) else []


def _suite(file: str, tests: Sequence[Element]) -> Element:
    seconds = sum(float(test.attrib["time"]) for test in tests)
    suite = Element("testsuite", name=visible(file), file=visible(file), time=f"{seconds:.3f}")
    suite.extend(tests)
    return suite


def _test(case: CaseResult, report: Report, worsening: Change | None) -> Element:
    file = visible(case.file)
    name = visible(case.id.removeprefix(f"{case.file}::")) or file
    test = Element("testcase", classname=_class_name(file), name=name, time=f"{case.seconds:.3f}")
    outcome = None if case.verdict == "inconclusive" and report.allow_inconclusive else _OUTCOMES.get(case.verdict)
    if worsening and outcome in (None, "skipped"):
        failure = SubElement(test, "failure", type="worse", message=change_words(worsening))
        failure.text = worsening.after and _details(case, report)
    elif outcome == "skipped" or (outcome and (worsening or report.changes is None)):
        codes = () if outcome == "skipped" else wording.error_codes(case)
        kind = visible(codes[0]) if codes else case.verdict
        SubElement(test, outcome, type=kind, message=visible(wording.headline(case))).text = _details(case, report)
    elif case.findings or case.chosen or case.weights or case.reason:
        SubElement(test, "system-out").text = _details(case, report)
    return test


def _class_name(file: str) -> str:
    """Jenkins takes what follows the last dot for the class, and the rest for its package, as in `specs.conv`."""
    path = PurePath(file)
    folders = [part for part in path.parent.parts if part not in (path.anchor, "..")]
    name = path.stem if path.suffix == ".yaml" else path.name  # `net.onnx` may lie beside `net.yaml`.
    return ".".join(part.replace(".", "_") for part in (*folders, name))


def _details(case: CaseResult, report: Report) -> str:
    page = Page(width=_WIDTH)
    draw_case(page, case, report, verbose=False)
    return str(page)
