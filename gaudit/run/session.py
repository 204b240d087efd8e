"""A whole run: from paths and options to a report."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from gaudit.engine.threads import usable_cores
from gaudit.options.spelling import repeat_words, starting_run
from gaudit.records.case import Case
from gaudit.records.options import Options
from gaudit.records.results import CaseResult, Report
from gaudit.run import jobs
from gaudit.run.backlog import Backlog
from gaudit.run.dispatch import Dispatcher, Keep, Work
from gaudit.run.files import require_writable_folder
from gaudit.run.local import LocalRunner, one_blas_thread, to_standard_error
from gaudit.run.patterns.rules import sweep_patterns
from gaudit.run.selection import find_files, idle_keywords, idle_known_entries, select_cases
from gaudit.run.staffing import AsManyAsPay, as_asked
from gaudit.run.task import Job, Outcome, Runner, Task

_LOST = ("crashed", "timeout", "output-flood")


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


def run(paths: Sequence[Path], options: Options) -> Report:
    """Audit the cases under `paths`. Raises `GauditError` for a wrong call, and `Interrupted` for Ctrl-C."""
    report, _ = run_job(jobs.audit_case, paths, options)
    return report


def run_job(
    job: Job, paths: Sequence[Path], options: Options, *, progress: Progress | None = None
) -> tuple[Report, list[Outcome]]:
    """Do a job to the cases under `paths`, and return the report with the outcome of each of its cases."""
    started, this_run = time.perf_counter(), starting_run(options)
    progress = progress or Progress()
    if options.repro is not None:
        require_writable_folder(options.repro)
    try:
        found = find_files(paths, options)
    except KeyboardInterrupt:
        raise Interrupted(Report(cases=(), complete=False)) from None
    backlog = Backlog(select_cases(found.files, options), options.fail_fast, progress.finished)
    progress.begin(lambda: sum(1 for _ in select_cases(found.files, options)))
    work_off = work_here if options.scheduler is None else _work_on_cluster
    complete = True
    try:
        work_off(backlog, partial(perform, job, options), options, progress.echo)
    except KeyboardInterrupt:
        complete = False

    outcomes = backlog.close()
    outcomes += map(Outcome, _for_a_forgotten_dtype([outcome.result for outcome in outcomes], options))
    results = tuple(outcome.result for outcome in outcomes)
    try:
        patterns = sweep_patterns(results)
    except KeyboardInterrupt:
        patterns, complete = (), False
    idle = (*idle_keywords(results, options), *idle_known_entries(found.files, results, options)) if complete else ()
    report = Report(
        cases=results,
        seconds=time.perf_counter() - started,
        patterns=patterns,
        complete=complete,
        passed_over=found.passed_over,
        json_specs=found.json_specs,
        allow_inconclusive=options.allow_inconclusive,
        warnings=idle,
        repeat_options=repeat_words(options),
        run=this_run,
    )
    if not complete:
        raise Interrupted(report)
    return report, outcomes


def _for_a_forgotten_dtype(results: Sequence[CaseResult], options: Options) -> list[CaseResult]:
    """The few cases that state float32 themselves must not stand for all those that run in float64 by default."""
    skips = [each for each in results if each.unsupported and "float64" in (each.reason or "")]
    if options.dtype or not options.subject or len(skips) == len(results) or 2 * len(skips) <= len(results):
        return []
    reason = f"the subject lacks float64, so {len(skips):,} cases were skipped: give --dtype float32"
    return [CaseResult(id="<run>::float64", file="<run>", name="float64", verdict="inconclusive", reason=reason)]


def perform(job: Job, options: Options, runner: Runner, cases: Sequence[Case], keep: Keep) -> list[Outcome]:
    """Do the job to the first few cases, and under `--repro` shrink those that fail."""
    task = Task(job, options.timeout, options.tracebacks)
    outcomes = runner.run(task, cases)
    for position, (failure, _) in enumerate(outcomes):
        if options.subject and any(finding.code in _LOST for finding in failure.findings) and not failure.functions:
            # A case that took its worker down still counts against its functions.
            listing = task._replace(job=partial(jobs.list_functions, failure))
            (listed,) = runner.run(listing, [cases[position]._replace(subject=None)])
            outcomes[position] = Outcome(failure._replace(functions=listed.result.functions))
        if options.repro is not None and failure.verdict == "fail":
            keep(outcomes)
            # A task of its own: a crash or a hang at some smaller shape must not cost the verdict.
            shrinking = task._replace(job=partial(jobs.shrink_case, failure, options.repro))
            (shrunk,) = runner.run(shrinking, [cases[position]])
            outcomes[position] = shrunk if shrunk.result.verdict == "fail" else _not_shrunk(failure, shrunk.result)
    return outcomes


def _not_shrunk(failure: CaseResult, trouble: CaseResult) -> Outcome:
    cause = trouble.findings[0]
    warning = cause._replace(severity="warning", message=f"no smaller spec was written: {cause.message}")
    return Outcome(failure._replace(findings=(*failure.findings, warning)))


def work_here(backlog: Backlog, work: Work, options: Options, echo: Callable[[str], None]) -> None:
    def new_runner() -> Runner:
        from gaudit.run.workers.worker import Worker

        return Worker(echo)

    wanted = AsManyAsPay(backlog) if options.jobs is None else partial(as_asked, backlog, options.jobs)
    here = LocalRunner(echo, usable_cores() if backlog.look_ahead(2) < 2 else 1)
    with one_blas_thread():
        Dispatcher(backlog, work, new_runner).run(here, None if options.jobs == 1 else wanted)


def _work_on_cluster(backlog: Backlog, work: Work, options: Options, echo: Callable[[str], None]) -> None:
    from gaudit.run.cluster.client import Cluster

    assert options.scheduler is not None
    with Cluster(options.scheduler, echo) as cluster:

        def wanted(size: int) -> int:
            return as_asked(backlog, options.jobs or cluster.threads(), size)

        Dispatcher(backlog, work, lambda: cluster).run(cluster, wanted, in_chunks=True)
