"""Asking for verdicts on a case's terms, and writing down what they come to."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from gaudit.checks.ledger import WORST_FIRST
from gaudit.checks.policy import Policy
from gaudit.checks.rounding.replayed import Verdict, verdict_on
from gaudit.records.case import Case
from gaudit.records.dtypes import ARITHMETICS, PRECISIONS, Precision
from gaudit.records.findings import Finding, first_few
from gaudit.records.results import Check
from gaudit.step.graph import Graph, coarsest
from gaudit.step.truth import Gradients, Lazy, Truth


@dataclass
class Outcome:
    checks: list[Check] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # Each makes the case inconclusive, unless it fails.

    def add_verdicts(self, kind: str, verdicts: Iterable[tuple[str, int, Verdict]]) -> list[Check]:
        """Add and return one check for each name, which is as bad as its worst rank's. The number is of components."""
        by_name = defaultdict(list)
        for name, size, verdict in verdicts:
            by_name[name].append((size, verdict))
        checks = [_check(kind, name, *min(each, key=lambda pair: _badness(pair[1]))) for name, each in by_name.items()]
        self.checks += checks
        return checks


class Judge:
    def __init__(self, case: Case, graphs: Sequence[Graph]) -> None:
        declared = [(PRECISIONS | ARITHMETICS)[case.compute]] if case.compute else []
        self._computed: Precision = coarsest(*declared, *(each.precision for each in graphs))
        wires = [
            PRECISIONS[str(tape.wire).removeprefix("torch.")] for each in graphs for tape in each.tapes if tape.wire
        ]
        self.precision = coarsest(self._computed, *wires)
        self._policy = Policy.of(case, self.precision)

    def __call__(self, actual: Tensor, true: Tensor, errors: Sequence[Tensor]) -> Verdict:
        return verdict_on(actual, true, errors, self._policy)

    def coarseness(self, replayed: Precision) -> float:
        """Return how many times coarser than a replay's the real arithmetic is, as under `--compute`."""
        return self._computed.roundoff / replayed.roundoff

    def errors(self, truth: Truth, select: Callable[[Gradients], Tensor], factor: float = 1.0) -> Sequence[Tensor]:
        """Return the yardstick for one gradient, or for a multiple of it."""
        errors, factor = truth.errors(select), factor * self.coarseness(truth.precision)
        return errors if factor == 1 else Lazy(lambda at: factor * errors[at], len(errors))


def listed(names: Iterable[str]) -> str:
    return first_few(list(dict.fromkeys(names)), 3)


def _check(kind: str, name: str, size: int, verdict: Verdict) -> Check:
    excused = {rule.label: count for rule, count in verdict.excused.items()}
    check = Check(kind, verdict.verdict, name, components=size, excused=excused)
    if verdict.verdict != "pass" or not verdict.detectable_error:
        return check
    if verdict.is_zero:
        return check._replace(detectable_absolute_error=verdict.detectable_error)
    return check._replace(detectable_error=verdict.detectable_error)


def _badness(verdict: Verdict) -> tuple[int, bool, float]:
    return WORST_FIRST.index(verdict.verdict), verdict.is_zero, -verdict.detectable_error
