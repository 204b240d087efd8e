"""Results as text, JSON, JUnit XML and HTML. Reports draw and never decide.

Each format is imported when it is asked for, to keep start-up short.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gaudit.records.errors import GauditError, did_you_mean
from gaudit.records.results import Report

if TYPE_CHECKING:
    from gaudit.records.flow import Flow

FORMATS = ("text", "json", "junit", "html")
FLOW_FORMATS = ("text", "json")


def render(report: Report, format: str, *, verbosity: int = 0, colour: bool = False, width: int = 80) -> str:
    """Return a whole report, ending in a newline. Only text heeds the keywords; a negative `verbosity` is quiet."""
    match format:
        case "text":
            from gaudit.report.text import report_text

            return report_text(report, verbosity, colour, width)
        case "json":
            from gaudit.report.json import report_json

            return report_json(report)
        case "junit":
            from gaudit.report.junit import report_junit

            return report_junit(report)
        case "html":
            from gaudit.report.html import report_html

            return report_html(report)
    raise GauditError(f"unknown report format '{format}'", hint=did_you_mean(format, FORMATS))


def render_flow(
    flows: Sequence["Flow"], format: str, *, verbosity: int = 0, colour: bool = False, width: int = 80
) -> str:
    """Return what `gaudit flow` prints for these cases, ending in a newline."""
    match format:
        case "text":
            from gaudit.report.flow import flows_text

            return flows_text(flows, verbosity, colour, width)
        case "json":
            from gaudit.report.json import flows_json

            return flows_json(flows)
    raise GauditError(f"unknown flow format '{format}'", hint=did_you_mean(format, FLOW_FORMATS))


def render_error(error: GauditError, colour: bool = False) -> str:
    """Return a mistake that stopped a command, in the shape of a finding and ending in a newline."""
    from gaudit.report.diagnostics import error_text

    return error_text(error, colour)


def report_schema() -> dict[str, Any]:
    """Return the JSON Schema of the JSON report."""
    from gaudit.report.schema import schema

    return schema()
