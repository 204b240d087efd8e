"""A whole run: from paths and options to a report."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from gaudit.records.case import Case
from gaudit.records.findings import Finding
from gaudit.records.options import Options
from gaudit.records.results import CaseResult, Report
from gaudit.run import jobs
from gaudit.run.backlog import Backlog
from gaudit.run.crew import Crew, Work
from gaudit.run.discovery import discover
from gaudit.run.local import LocalRunner, one_blas_thread, to_standard_error
from gaudit.run.selection import select_cases
from gaudit.run.staffing import AsManyAsPay, as_asked
from gaudit.run.task import Outcome, Runner, Task


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the report of the cases that had finished."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


class Progress:
    """Told how a run is going, from any thread. This one tells nobody."""

    def begin(self, count_cases: Callable[[], int]) -> None:
        """The run starts. Counting its cases means loading them all once more."""

    def finished(self, result: CaseResult) -> None:
        """One more case is done."""

    def echo(self, text: str) -> None:
        """A subject has printed something."""
        to_standard_error(text)


def run(
    paths: Sequence[Path], options: Options, *, progress: Progress | None = None, repeat_options: Sequence[str] = ()
) -> Report:
    """Audit the cases under `paths`. Raises `GauditError` for a wrong call, and `Interrupted` for Ctrl-C."""
    return run_job(jobs.audit_case, paths, options, progress=progress, repeat_options=repeat_options)[0]


def run_job(
    job: Callable[[Case], Outcome],
    paths: Sequence[Path],
    options: Options,
    *,
    progress: Progress | None = None,
    repeat_options: Sequence[str] = (),
) -> tuple[Report, list[Outcome]]:
    started = time.perf_counter()
    progress = progress or Progress()
    try:
        found = discover(paths)
    except KeyboardInterrupt:
        raise Interrupted(Report(cases=(), complete=False)) from None
    backlog = Backlog(select_cases(found.files, options), options.fail_fast, progress.finished)
    progress.begin(lambda: sum(1 for _ in select_cases(found.files, options)))
    complete = True
    try:
        _work_off(backlog, partial(perform, job, options), options, progress.echo)
    except KeyboardInterrupt:
        complete = False

    outcomes = backlog.close()
    results = tuple(outcome.result for outcome in outcomes)
    report = Report(
        cases=results,
        seconds=time.perf_counter() - started,
        complete=complete,
        passed_over=found.passed_over,
        allow_inconclusive=options.allow_inconclusive,
        repeat_options=tuple(repeat_options),
    )
    if any(result.params and result.verdict == "fail" for result in results):
        from gaudit.run.patterns import sweep_patterns

        report = report._replace(patterns=sweep_patterns(results))
    if not complete:
        raise Interrupted(report)
    return report, outcomes


def perform(job: Callable[[Case], Outcome], options: Options, runner: Runner, cases: Sequence[Case]) -> list[Outcome]:
    """Do the job to the first few cases, and under `--repro` shrink those that fail."""
    task = Task(job, options.timeout, options.tracebacks)
    outcomes = runner.run(task, cases)
    for position, (failure, _) in enumerate(outcomes):
        if options.repro is not None and failure.verdict == "fail":
            # A task of its own: a crash or a hang at some smaller shape must not cost the verdict.
            shrinking = task._replace(job=partial(jobs.shrink_case, failure, options.repro))
            (shrunk,) = runner.run(shrinking, [cases[position]])
            outcomes[position] = shrunk if shrunk.result.verdict == "fail" else _not_shrunk(failure, shrunk.result)
    return outcomes


def _not_shrunk(failure: CaseResult, trouble: CaseResult) -> Outcome:
    cause = trouble.findings[0]
    warning = Finding(cause.code, "warning", f"no smaller spec was written: {cause.message}", hint=cause.hint)
    return Outcome(failure._replace(findings=(*failure.findings, warning)))


def _work_off(backlog: Backlog, work: Work, options: Options, echo: Callable[[str], None]) -> None:
    if options.scheduler is not None:
        from gaudit.run.cluster import Cluster

        with Cluster(options.scheduler, echo) as cluster:
            wanted = lambda size: as_asked(backlog, options.jobs or cluster.threads(), size)  # noqa: E731
            Crew(backlog, work, lambda: cluster).run(cluster, wanted, in_chunks=True)
        return

    def hire() -> Runner:
        from gaudit.run.worker import Worker

        return Worker(echo)

    staffing = AsManyAsPay(backlog) if options.jobs is None else partial(as_asked, backlog, options.jobs)
    with one_blas_thread():
        Crew(backlog, work, hire).run(LocalRunner(echo), None if options.jobs == 1 else staffing)
