"""The phrases and numbers that several formats share."""

import math
from collections.abc import Iterable

from gaudit.records.case import LIBRARY_MARK
from gaudit.records.findings import Finding, first_few
from gaudit.records.results import CaseResult, Check, Report, SweepPattern, Verdict, Weights
from gaudit.report.escaping import shell_word

PROBLEMS: tuple[Verdict, ...] = ("fail", "error", "inconclusive")
NOTHING_CHECKED = "nothing was checked: every case with a gradient was skipped"

_USUAL_DIGITS = 6
_DIGITS_OF_FLOAT64 = 17
_SIDES = {  # For the kinds of check that do not compare with the true values.
    "expect": ("actual", "expected"),
    "test-data": ("actual", "expected"),
    "same_as": ("same_as", "graph"),
    "threads": ("second count", "first count"),
    "behaviour": ("second call", "first call"),
    "finite": ("actual",),
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(value: float) -> str:
    """Return a magnitude to two digits."""
    return f"{value:.2g}"


def distinguish(actual: complex, reference: complex) -> tuple[str, str]:
    """Return two numbers with the usual digits, or as many more as it takes to show how they differ."""
    digits = _USUAL_DIGITS
    difference = _magnitude(actual - reference)
    if 0 < difference < math.inf:
        shared = math.log10(max(_magnitude(actual), _magnitude(reference))) - math.log10(difference)
        digits = min(max(digits, math.ceil(shared) + 2), _DIGITS_OF_FLOAT64)
    return f"{actual:z.{digits}g}", f"{reference:z.{digits}g}"


def _magnitude(value: complex) -> float:
    """`abs` of a complex number raises where it overflows."""
    return math.hypot(value.real, value.imag)


def sides(kind: str | None) -> tuple[str, ...]:
    """Name the values that a kind of check has judged, and then those that it held them against, if any."""
    question, _, _variant = (kind or "").partition(":")
    return _SIDES.get(question, ("actual", "true"))


def worst_table(finding: Finding) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """Return the heading and the rows of a finding's worst components."""
    names = sides(finding.check)
    heading = ("worst at", *names, "bound") if len(names) > 1 else ("worst at", *names)
    rows = []
    for position, actual, reference, bound in finding.worst:
        cells = (str(list(map(int, position))), *distinguish(actual, reference), size(bound))
        rows.append(cells[: len(heading)])
    return heading, rows


def shape_text(shape: Iterable[int]) -> str:
    return f"[{','.join(map(str, shape))}]"


def headline(case: CaseResult) -> str:
    """Return the one sentence that best explains a verdict."""
    errors = (finding.message for finding in case.findings if finding.severity == "error")
    return case.reason or next(errors, case.verdict)


def label(finding: Finding) -> str:
    return f"{finding.severity}[{finding.code}]"


def error_codes(case: CaseResult) -> tuple[str, ...]:
    return tuple(dict.fromkeys(finding.code for finding in case.findings if finding.severity == "error"))


def repeat_command(case: CaseResult, report: Report) -> str | None:
    """Return the command that runs one case again, or None for a case from no file and for a whole file's mistake."""
    if report.repeat_options is None:
        return None
    if report.program:
        words = ["gaudit", report.command, "-k", case.id, *report.repeat_options, *report.program]
        return " ".join(map(shell_word, words))
    is_live = case.file.startswith("<") or case.file.endswith(".py") or case.caller
    if is_live or (case.verdict == "error" and case.id == case.file):
        return None
    in_library = case.file.startswith(LIBRARY_MARK)
    if report.from_python:
        source = "library=True" if in_library else repr(case.file)
        return f"gaudit.check({', '.join([source, f'keyword={case.id!r}', *report.repeat_options])})"
    path = "--library" if in_library else f"./{case.file}" if case.file.startswith("-") else case.file
    return " ".join(map(shell_word, ["gaudit", "check", path, "-k", case.id, *report.repeat_options]))


def pattern_sentence(pattern: SweepPattern) -> str:
    share = f"{pattern.failed:,} of {pattern.total:,} {'fails' if pattern.failed == 1 else 'fail'}"
    return f"{share}, all with {pattern.rule}" if pattern.rule else share


def weights_sentence(weights: Weights) -> str:
    return f"{weights.audited:,} of {weights.found:,} audited"


def check_target(check: Check) -> str:
    """Return the gradient or output that a check is about."""
    return " of ".join(name for name in (check.input, check.output) if name)


def check_evidence(check: Check) -> str:
    parts = []
    if check.components is not None:
        components = count(check.components, "component")
        parts.append(f"{check.wrong:,} of {components} wrong" if check.wrong else components)
    if check.unchecked:
        parts.append(f"{check.unchecked:,} unchecked")
    if check.method:
        parts.append(check.method)
    if check.dtype:
        parts.append(f"in {check.dtype}")
    if check.step is not None:
        parts.append(f"step {size(check.step)}")
    if check.detectable_error is not None:
        parts.append(f"detects {size(check.detectable_error)}")
    if check.detectable_absolute_error is not None:
        parts.append(f"true gradient zero, a value of {size(check.detectable_absolute_error)} would fail")
    parts += [f"the rule '{rule}' applied to {number:,}" for rule, number in check.excused.items()]
    if check.edge:
        parts.append(f"edge: {check.edge}")
    return ", ".join(parts)


def tally(report: Report) -> str:
    if report.changes is not None:
        worse = sum(change.worse for change in report.changes)
        return f"{len(report.changes)} changed, {worse} worse" if report.changes else "nothing changed"
    return ", ".join(f"{number:,} {verdict}" for verdict, number in report.summary.items() if number) or "no cases"


def sensitivity(report: Report) -> str | None:
    """Say how large an error the weakest pass could have let through."""
    passes = [check for case in report.cases if case.verdict == "pass" for check in case.checks]
    is_verified_wider = any(check.dtype for check in passes)
    passes = [check for check in passes if not check.dtype]  # Those say nothing of the case's own dtype.
    relative = [check.detectable_error for check in passes if check.detectable_error is not None]
    if relative:
        return f"the weakest pass detects a relative error of {size(max(relative))}"
    if any(check.detectable_absolute_error is not None for check in passes):
        return "each true gradient is zero here, so a wrong factor or sign would not show"
    return "the gradient was verified in float64, and no kernel was audited" if is_verified_wider else None


def caveats(report: Report) -> list[str]:
    """Return what a reader must know before trusting the counts."""
    notes = [f"warning: {warning}" for warning in report.warnings]
    if others := report.passed_over - report.json_specs:
        specs = "is not a spec" if others == 1 else "are not specs"
        notes.append(f"passed over {count(others, 'YAML file')} that {specs}")
    if report.json_specs:
        notes.append(f"passed over {count(report.json_specs, 'JSON spec')}: a .json file runs only when it is named")
    if report.checked_nothing:
        notes.append(NOTHING_CHECKED)
    if report.allow_inconclusive and report.summary["inconclusive"]:
        notes.append("inconclusive cases are allowed")
    if not report.complete:
        cause = "the program or its audit ended early" if report.program else "the run was interrupted"
        if report.absent_shards:
            cause = f"there is no report of shard {first_few(report.absent_shards, 8)}"
        notes.append(f"incomplete: {cause}, and these are the results so far")
    return notes


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s"
