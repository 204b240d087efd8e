"""What is to be done to each case, and how whatever goes wrong on the way becomes that case's result."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from gaudit.records.case import Case
from gaudit.records.errors import GauditError, LimitExceeded, Location, edge_of
from gaudit.records.findings import Finding
from gaudit.records.kinds import KINDS, SubjectKind
from gaudit.records.results import CaseResult

SECONDS_PER_CHUNK = 1.0  # Once a chunk has taken this long, its other cases are handed back.


class Outcome(NamedTuple):
    result: CaseResult
    product: Any = None  # What `gaudit grad` or `gaudit flow` wants of the case.


Job: TypeAlias = Callable[[Case], Outcome]  # It may be sent to another process.


class Task(NamedTuple):
    job: Job
    timeout: float
    tracebacks: bool = False


class Runner(Protocol):
    """A place where cases run, one after another."""

    def prepare(self, case: Case) -> bool:
        """Pay in advance for what cases like this one need, and return whether that worked."""

    def run(self, task: Task, cases: Sequence[Case]) -> list[Outcome]:
        """Return the outcomes of the first few cases: at least one."""

    def close(self) -> None:
        """Stop for good. Any thread may call this, at any time."""


def foreign_kinds(case: Case) -> set[SubjectKind]:
    """The kinds of code other than gaudit's own that the case would run, and that could take a process down."""
    subjects = () if case.reason_to_skip else filter(None, (case.subject, case.reference))
    return {each.kind for each in subjects if each.can.has_forward and (case.allow_code or not each.runs_users_code)}


def frameworks_of(case: Case) -> set[str]:
    """The frameworks that the case would import, which takes seconds."""
    return {kind for kind in foreign_kinds(case) if KINDS[kind].library}


def attempt(task: Task, case: Case) -> Outcome:
    try:
        return task.job(case)
    except Exception as error:
        return lost(case, explain(error, task.tracebacks))


def lost(case: Case, finding: Finding, seconds: float = 0.0) -> Outcome:
    """The outcome of a case that gave no result of its own."""
    if finding.location is None:
        subjects_place = case.subject.location if case.subject else None
        finding = finding._replace(location=subjects_place or Location(case.file))
    return Outcome(CaseResult.of(case, "error", findings=(finding,), seconds=seconds))


def timed_out(case: Case, timeout: float, edge: str | None = None) -> Outcome:
    message = f"the case timed out: it was still running after {timeout:g} s"
    hint = "if it is only slow, raise --timeout"
    return lost(case, Finding("timeout", "error", message, hint=hint, edge=edge), timeout)


def explain(error: Exception, tracebacks: bool) -> Finding:
    if isinstance(error, MemoryError):
        full = LimitExceeded("the case ran out of memory", hint="use smaller shapes, or fewer workers with -j")
        return Finding.of(full)._replace(edge=edge_of(error))
    if isinstance(error, GauditError):
        return Finding.of(error)
    import traceback

    message = f"this is a bug in gaudit, not a verdict on your gradient: {type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error)).rstrip()
    hint = trace if tracebacks else "please report it, with the traceback that -v shows"
    return Finding("internal-error", "error", message, hint=hint, edge=edge_of(error))
