"""The outcome of checks, cases and runs. Reports draw these and decide nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from gaudit.records.case import Case
from gaudit.records.errors import GauditError
from gaudit.records.findings import Finding

CheckVerdict: TypeAlias = Literal["pass", "fail", "inconclusive"]
Verdict: TypeAlias = Literal["pass", "fail", "inconclusive", "error", "xfail", "skip"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


class ExitStatus(IntEnum):
    OK = 0
    FAIL = 1
    ERROR = 2
    INCONCLUSIVE = 3


class Picture(NamedTuple):
    """A failing tensor as a matrix small enough to draw. Each cell shows the worst component that it covers."""

    actual: list[list[float]]
    reference: list[list[float]]
    excess: list[list[float]]  # The error over its bound: above 1 is wrong, NaN was not judged.
    shape: tuple[int, ...]  # Of the tensor. Its last axis runs along the rows, and the others down.


class Check(NamedTuple):
    """One question asked of one gradient or output, with the evidence for the answer."""

    kind: str
    verdict: CheckVerdict
    input: str | None = None
    output: str | None = None
    components: int | None = None
    wrong: int | None = None
    unchecked: int | None = None
    method: str | None = None
    step: float | None = None
    detectable_error: float | None = None  # The smallest relative error that would not have passed.
    detectable_absolute_error: float | None = None  # In its place, for a gradient that is zero.
    excused: Mapping[str, int] = {}  # How many components each rule has set aside or let through.
    edge: str | None = None
    picture: Picture | None = None
    error_by_step: tuple[tuple[float, float], ...] = ()  # (step, |finite difference - gradient|) at a failure.
    dtype: str | None = None  # That of the check, where a graph is verified in a wider one than the case's.


class Depth(NamedTuple):
    """The size of the gradient at one node of a model."""

    node: str
    rms: float


class Weights(NamedTuple):
    """The floating-point elements that a model stores."""

    audited: int
    found: int


class CaseResult(NamedTuple):
    id: str
    file: str
    name: str
    verdict: Verdict
    params: Mapping[str, Any] = {}
    line: int = 0
    seconds: float = 0.0
    checks: tuple[Check, ...] = ()
    findings: tuple[Finding, ...] = ()
    reason: str | None = None  # Why it is `xfail`, `skip` or `inconclusive`.
    chosen: Mapping[str, str] = {}  # How a model's inputs and dynamic axes were chosen.
    profile: tuple[Depth, ...] = ()  # For a model, from its inputs to its outputs.
    repro: str | None = None  # The spec that `--repro` wrote.
    caller: str | None = None  # Under `gaudit watch`, the FILE:LINE that made the call.
    weights: Weights | None = None
    unsupported: bool = False  # Whether it is gaudit that skips the case, and not the user.
    functions: tuple[str, ...] = ()  # Under `--subject`, those that its graph calls.

    @classmethod
    def of(cls, case: Case, verdict: Verdict, **details: Any) -> "CaseResult":
        return cls(
            id=case.id, file=case.file, name=case.name, params=case.params, line=case.line, verdict=verdict, **details
        )

    @classmethod
    def of_error(cls, case: Case, error: GauditError) -> "CaseResult":
        return cls.of(case, "error", findings=(Finding.of(error), *case.remarks))


class SweepPattern(NamedTuple):
    """How the failures of one sweep are spread."""

    file: str
    name: str
    failed: int
    total: int
    rule: str | None  # Such as "m even, n even and k != m", when a short rule picks out exactly the failures.


class Change(NamedTuple):
    """A verdict that differs from that in an earlier report. None stands for a report without the case."""

    id: str
    before: Verdict | None
    after: Verdict | None
    worse: bool


class Run(NamedTuple):
    """What made a report."""

    version: str
    time: str  # Of its start, in ISO 8601.
    options: Mapping[str, Any]  # Those that bear on verdicts, and that were given.
    shard: str | None = None  # As in 1/4.


class Report(NamedTuple):
    """The results of a run, in the order in which the cases were found."""

    cases: tuple[CaseResult, ...]
    seconds: float = 0.0
    patterns: tuple[SweepPattern, ...] = ()
    complete: bool = True  # False when a signal cut the run short, or the watched program failed.
    absent_shards: tuple[str, ...] = ()  # Of a merged report, which they make incomplete.
    passed_over: int = 0  # Files in searched directories: YAML that is plainly not a spec, and specs in JSON.
    json_specs: int = 0  # How many of those are specs in JSON.
    warnings: tuple[str, ...] = ()  # About the run, and not about any one case.
    program: tuple[str, ...] = ()  # The words that name what `gaudit watch` ran.
    command: Literal["watch", "step"] = "watch"  # Or which command did.
    allow_inconclusive: bool = False
    # What a repeat of one case needs: command-line words, or Python keywords. None where a file has not kept them.
    repeat_options: tuple[str, ...] | None = ()
    from_python: bool = False  # Whether its reader called a function, and so has no flags.
    run: Run | None = None
    changes: tuple[Change, ...] | None = None  # Under `--since`. The cases are then only those that have changed.

    @property
    def checked_nothing(self) -> bool:
        """Whether every case with a gradient is a skip, and the user has not asked for all of those."""

        def has_no_gradient(case: CaseResult) -> bool:
            kinds = {check.kind for check in case.checks}
            return case.verdict == "pass" and bool(kinds) and kinds <= {"behaviour", "forward", "expect"}

        if self.changes is not None or not any(case.unsupported for case in self.cases):
            return False
        return all(case.verdict == "skip" or has_no_gradient(case) for case in self.cases)

    @property
    def summary(self) -> dict[Verdict, int]:
        return _counted(self.cases)

    @property
    def functions(self) -> dict[str, dict[Verdict, int]]:
        """The verdicts of the cases that call each function."""
        callers: dict[str, list[CaseResult]] = {}
        for case in self.cases if self.changes is None else ():
            for name in case.functions:
                callers.setdefault(name, []).append(case)
        return {name: _counted(callers[name]) for name in sorted(callers)}

    @property
    def missing_functions(self) -> dict[str, int]:
        """The functions that never ran and that a skip blames, each with the skips whose other functions have run."""
        idle = {name for name, counts in self.functions.items() if counts["skip"] == sum(counts.values())}
        skips = [(case, {*re.findall(r"\w+", case.reason or "")}) for case in self.cases if case.unsupported]
        missing = {name for case, words in skips for name in case.functions if name in idle and name in words}
        lacking = ((idle.intersection(case.functions), words) for case, words in skips)
        unlocked = Counter(name for names, words in lacking if len(names) == 1 for name in names & words)
        return {name: unlocked[name] for name in sorted(missing, key=lambda name: (-unlocked[name], name))}

    @property
    def exit_status(self) -> ExitStatus:
        if self.changes is not None and self.complete:
            return ExitStatus.FAIL if any(change.worse for change in self.changes) else ExitStatus.OK
        summary = self.summary
        if summary["error"] or not self.cases or not self.complete:
            return ExitStatus.ERROR
        if summary["fail"]:
            return ExitStatus.FAIL
        if self.checked_nothing or (summary["inconclusive"] and not self.allow_inconclusive):
            return ExitStatus.INCONCLUSIVE
        return ExitStatus.OK

    @property
    def ok(self) -> bool:
        return self.exit_status is ExitStatus.OK


def _counted(cases: Iterable[CaseResult]) -> dict[Verdict, int]:
    counts = Counter(case.verdict for case in cases)
    return {verdict: counts[verdict] for verdict in VERDICTS}
