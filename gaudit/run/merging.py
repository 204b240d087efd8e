"""Finished reports put together, and one held against an earlier one."""

import re
from collections.abc import Iterable, Sequence

from gaudit.records.results import CaseResult, Change, Report, Verdict
from gaudit.run.patterns.rules import sweep_patterns

# None is a case that the report lacks. It ranks with a skip, as both leave the gradient unchecked.
_BADNESS: dict[Verdict | None, int] = {
    "pass": 0, "xfail": 1, "skip": 1, None: 1, "inconclusive": 2, "fail": 3, "error": 4,
}  # fmt: skip


def merged(reports: Sequence[Report]) -> Report:
    """A case that several reports hold stays in each time, so that a pass cannot hide a failure."""
    first, cases = reports[0], [case for report in reports for case in report.cases]
    if len(reports) > 1:
        cases.sort(key=_place)
    warnings = [warning for report in reports for warning in report.warnings]
    is_one_run = len({repr(report.run and (report.run.version, report.run.options)) for report in reports}) == 1
    if not is_one_run:
        warnings.append("these reports were made with different options, or by different versions of gaudit")
    if repeated := len(cases) - len({case.id for case in cases}):
        warnings.append(f"{repeated:,} of these results repeat the id of another")
    return Report(
        cases=tuple(cases),
        seconds=sum(report.seconds for report in reports),
        patterns=sweep_patterns(cases),
        complete=all(report.complete for report in reports),
        passed_over=max(report.passed_over for report in reports),
        warnings=tuple(dict.fromkeys(warnings)),
        allow_inconclusive=all(report.allow_inconclusive for report in reports if report.summary["inconclusive"]),
        repeat_options=first.repeat_options if is_one_run else None,
        run=first.run._replace(shard=None) if first.run and is_one_run else None,
    )


def absent_shards(reports: Sequence[Report]) -> tuple[str, ...]:
    """A job that died wrote no report, and the others must not stand for the whole run."""
    present = {report.run.shard for report in reports if report.run and report.run.shard}
    totals = sorted({int(found[1]) for shard in present if (found := re.fullmatch(r"[0-9]+/([0-9]{1,6})", shard))})
    return tuple(shard for total in totals for at in range(total) if (shard := f"{at + 1}/{total}") not in present)


def since(report: Report, earlier: Report) -> Report:
    """Keep only the cases whose verdict has changed."""
    before, after = _verdicts(earlier.cases), _verdicts(report.cases)
    changes = tuple(
        Change(id, old, new, _BADNESS[new] > _BADNESS[old])
        for id in after | before
        if (old := before.get(id)) != (new := after.get(id))
    )
    ids = {change.id for change in changes}
    cases = tuple(case for case in report.cases if case.id in ids)
    sweeps = {(case.file, case.name) for case in cases}
    warnings = report.warnings
    if not earlier.complete:
        warnings += ("the earlier report is incomplete, so a case that it lacks may have passed then",)
    if report.run and earlier.run and report.run.options != earlier.run.options:
        warnings += ("the earlier report was made with other options",)
    patterns = tuple(each for each in report.patterns if (each.file, each.name) in sweeps)
    return report._replace(cases=cases, changes=changes, patterns=patterns, warnings=warnings)


def _verdicts(cases: Iterable[CaseResult]) -> dict[str, Verdict]:
    """The worst verdict of each id."""
    verdicts: dict[str, Verdict] = {}
    for case in cases:
        verdicts[case.id] = max(case.verdict, verdicts.get(case.id, "pass"), key=_BADNESS.__getitem__)
    return verdicts


def _place(case: CaseResult) -> tuple[object, ...]:
    """Shards do not tell the order of a sweep's points, so these are sorted, with 2 before 10."""
    parts = re.split(r"([0-9]{1,18})", case.id)
    return case.file, case.line, [int(part) if position % 2 else part for position, part in enumerate(parts)]
