"""Where the checks of one case write down what they found."""

from collections.abc import Callable, Collection

from gaudit.checks import policy
from gaudit.checks.policy import Rule
from gaudit.records.findings import GRADIENT_CODES, Finding
from gaudit.records.results import Check, CheckVerdict

_SEVERITIES = ("error", "warning", "note")
WORST_FIRST: tuple[CheckVerdict, ...] = ("fail", "inconclusive", "pass")


class Ledger:
    def __init__(self, allow: Collection[str] = ()) -> None:
        self.allow = allow
        self.checks: tuple[Check, ...] = ()
        self.findings: tuple[Finding, ...] = ()
        self.doubts: tuple[str, ...] = ()  # Why checks were inconclusive.

    def fresh(self) -> "Ledger":
        return Ledger(self.allow)

    def add(self, check: Check, *findings: Finding, doubt: str | None = None) -> None:
        """Record a check. One that fails only by findings that the case allows is a pass."""
        errors = [finding for finding in findings if finding.severity == "error"]
        if errors and Rule.ALLOWED in policy.RULES and all(finding.code in self.allow for finding in errors):
            check = check._replace(verdict="pass", excused={**check.excused, Rule.ALLOWED.label: check.wrong or 1})
        self.checks += (check,)
        self.note(*(finding._replace(check=finding.check or check.kind) for finding in findings))
        if doubt and doubt not in self.doubts:
            self.doubts += (doubt,)

    def note(self, *findings: Finding) -> None:
        self.findings += tuple(each._replace(severity="note") if each.code in self.allow else each for each in findings)

    def merge(
        self,
        other: "Ledger",
        label: str = "",
        reword: Callable[[Finding], Finding] = lambda same: same,
        recheck: Callable[[Check], Check] = lambda same: same,
        prefix: str = "",
    ) -> None:
        """Take over the results of a further audit, such as that of another mode or order, which `label` names."""
        suffix, prefix = label and f":{label}", prefix or (label and f"{label.replace('-', ' ')}: ")
        self.checks += tuple(recheck(check._replace(kind=check.kind + suffix)) for check in other.checks)
        self.findings += tuple(reword(each._replace(message=prefix + each.message)) for each in other.findings)
        self.doubts += tuple(prefix + doubt for doubt in other.doubts)

    def without(self, inputs: Collection[str | None], kind: str = "") -> "Ledger":
        """A copy that lacks the checks of these inputs, and their findings. With a `kind`, only those of that kind."""
        rest = self.fresh()
        rest.checks = tuple(each for each in self.checks if each.input not in inputs or not each.kind.startswith(kind))
        rest.findings = tuple(
            each for each in self.findings if each.input not in inputs or not (each.check or "").startswith(kind)
        )
        rest.doubts = self.doubts
        return rest

    def doubt_first(self, *doubts: str) -> None:
        self.doubts = (*dict.fromkeys(doubts), *self.doubts)

    def forbid_warnings(self) -> None:
        warnings = [each for each in self.findings if each.severity == "warning"]
        self.findings = tuple(each._replace(severity="error") if each in warnings else each for each in self.findings)
        self.checks += tuple(Check("strict", "fail", name) for name in dict.fromkeys(each.input for each in warnings))

    @property
    def verdict(self) -> CheckVerdict:
        verdicts = {check.verdict for check in self.checks}
        return next((verdict for verdict in WORST_FIRST if verdict in verdicts), "pass")

    def most_telling_first(self) -> tuple[Finding, ...]:
        rank = {code: position for position, code in enumerate(GRADIENT_CODES)}
        distinct: dict[tuple[str | None, ...], Finding] = {}
        for each in sorted(self.findings, key=lambda each: (_SEVERITIES.index(each.severity), rank.get(each.code, 0))):
            distinct.setdefault((each.code, each.input, each.message), each)
        return tuple(distinct.values())
