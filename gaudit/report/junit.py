"""JUnit XML, for CI servers: a suite for each file and a test for each case."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gaudit.records.results import CaseResult, Report
from gaudit.report import wording
from gaudit.report.escaping import visible
from gaudit.report.page import Page
from gaudit.report.text import draw_case

_OUTCOMES = {"fail": "failure", "inconclusive": "failure", "error": "error", "xfail": "skipped", "skip": "skipped"}
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_WIDTH = 120


def report_junit(report: Report) -> str:
    by_file = defaultdict(list)
    for case in report.cases:
        by_file[case.file].append(case)
    root = Element("testsuites", name="gaudit", time=f"{report.seconds:.3f}")
    root.extend([_suite(file, cases, report) for file, cases in by_file.items()])
    if report.checked_nothing or not (report.complete and report.cases):
        # A server that reads only this file must not take such a run for a success.
        suite = SubElement(root, "testsuite", name="gaudit", time="0")
        test = SubElement(suite, "testcase", classname="gaudit", name="run", time="0")
        why = wording.NOTHING_CHECKED if report.cases else "no case was found"
        SubElement(test, "error", message=why if report.complete else "incomplete: it was interrupted")
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    indent(root)
    # Character references make the file right in whatever encoding it is printed.
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="us-ascii").decode()}\n'


def _suite(file: str, cases: Sequence[CaseResult], report: Report) -> Element:
    suite = Element("testsuite", name=visible(file), time=f"{sum(case.seconds for case in cases):.3f}")
    suite.extend([_test(case, report) for case in cases])
    return suite


def _test(case: CaseResult, report: Report) -> Element:
    file = visible(case.file)
    name = visible(case.id.removeprefix(f"{case.file}::")) or file
    line = str(case.line or 1)
    test = Element("testcase", classname=_class_name(file), name=name, file=file, line=line, time=f"{case.seconds:.3f}")
    is_allowed = case.verdict == "inconclusive" and report.allow_inconclusive
    if (outcome := _OUTCOMES.get(case.verdict)) and not is_allowed:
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
