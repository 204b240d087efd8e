"""Where the checks of one case write down what they found."""

from collections.abc import Collection

from gaudit.records.findings import GRADIENT_CODES, Finding
from gaudit.records.results import Check, CheckVerdict

_SEVERITIES = ("error", "warning", "note")
_WORST_FIRST: tuple[CheckVerdict, ...] = ("fail", "inconclusive")


class Ledger:
    def __init__(self, allow: Collection[str] = ()) -> None:
        self.allow = allow
        self.checks: list[Check] = []
        self.findings: list[Finding] = []
        self.doubts: list[str] = []  # Why checks were inconclusive.

    def add(self, check: Check, *findings: Finding, doubt: str | None = None) -> None:
        """Record a check. One that fails only by findings that the case allows is a pass."""
        errors = [finding for finding in findings if finding.severity == "error"]
        if errors and all(finding.code in self.allow for finding in errors):
            check = check._replace(verdict="pass")
        self.checks.append(check)
        self.note(*(finding._replace(check=check.kind) for finding in findings))
        if doubt and doubt not in self.doubts:
            self.doubts.append(doubt)

    def note(self, *findings: Finding) -> None:
        self.findings += [each._replace(severity="note") if each.code in self.allow else each for each in findings]

    def merge(self, other: "Ledger", label: str | None = None, *, edge: str | None = None) -> None:
        """Take over the results of a further audit: of another mode or order (`label`), or at an edge."""
        suffix, prefix = (f":{label}", f"{label.replace('-', ' ')}: ") if label else ("", "")
        self.checks += [check._replace(kind=check.kind + suffix, edge=edge) for check in other.checks]
        self.findings += [each._replace(message=prefix + each.message, edge=edge) for each in other.findings]
        self.doubts += [prefix + doubt for doubt in other.doubts]

    @property
    def verdict(self) -> CheckVerdict:
        verdicts = {check.verdict for check in self.checks}
        return next((verdict for verdict in _WORST_FIRST if verdict in verdicts), "pass")

    def most_telling_first(self) -> tuple[Finding, ...]:
        rank = {code: position for position, code in enumerate(GRADIENT_CODES)}
        distinct: dict[tuple[str | None, ...], Finding] = {}
        for each in sorted(self.findings, key=lambda each: (_SEVERITIES.index(each.severity), rank.get(each.code, 0))):
            distinct.setdefault((each.code, each.input, each.message), each)
        return tuple(distinct.values())
