"""A whole `gaudit watch`: from the words that name a program to a report."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gaudit.options.spelling import repeat_words
from gaudit.records.blas import USERS_BLAS_THREADS
from gaudit.records.case import Case
from gaudit.records.errors import GauditError
from gaudit.records.findings import GRADIENT_CODES
from gaudit.records.options import Options
from gaudit.records.results import CaseResult, Report
from gaudit.run.backlog import Backlog
from gaudit.run.session import Progress, perform, work_here
from gaudit.run.workers import system
from gaudit.spec.known import idle_entries
from gaudit.spec.known_entries import entry_for
from gaudit.watch.calls import Journal, read_journal
from gaudit.watch.cases import Watched, cases_of, shown
from gaudit.watch.replay import audit_call
from gaudit.watch.saving import save

_SECONDS_TO_END = 2.0
_WORST_FIRST = ("fail", "error", "inconclusive", "xfail", "skip", "pass")


def run_program(words: Sequence[str], options: Options) -> tuple[Journal, str | None]:
    """Return what the program did, and how it failed if it did."""
    environment = {name: value for name, value in (os.environ | USERS_BLAS_THREADS).items() if value is not None}
    with tempfile.TemporaryDirectory(prefix="gaudit-watch-") as folder:
        launcher = str(Path(__file__).with_name("program.py"))
        command = [sys.executable, launcher, folder, str(options.calls or 0), *words]
        process = subprocess.Popen(command, env=environment, close_fds=False)
        try:
            status = process.wait()
            failure = (system.violent_end(status) or f"ended with exit status {status}") if status else None
        except KeyboardInterrupt:
            _end(process)
            failure = "was interrupted"
        return read_journal(Path(folder)), failure and f"the program {failure}"


def audit_journal(
    journal: Journal, failure: str | None, words: Sequence[str], options: Options, progress: Progress
) -> Report:
    started = time.perf_counter()
    everything = list(cases_of(journal.calls, options))
    selected = {each.case.id: each for each in _selected(everything, options.keyword)}
    warnings = [*journal.warnings, *idle_entries(options.known, (each.case for each in everything))]
    unsaved = _save(list(selected.values()), options.save) if options.save else []

    backlog = Backlog(map(_to_do, selected.values()), False, progress.finished)
    progress.begin(selected.__len__)
    complete = failure is None and not any(isinstance(each, GauditError) for each in unsaved)
    try:
        work_here(backlog, partial(perform, audit_call, options), options, progress.echo)
    except KeyboardInterrupt:
        complete = False
    results = [_explained(result, selected[result.id]) for result, _ in backlog.close()]
    return Report(
        cases=tuple(sorted(results, key=lambda result: _WORST_FIRST.index(result.verdict))),
        seconds=time.perf_counter() - started,
        complete=complete,
        warnings=(*warnings, *map(_sentence, unsaved), *filter(None, [failure])),
        program=tuple(words),
        allow_inconclusive=options.allow_inconclusive,
        repeat_options=repeat_words(options),
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    """The program has had the terminal's Ctrl-C too, but not a signal that was sent to gaudit alone."""
    for insist in (process.terminate, process.kill):
        try:
            process.wait(_SECONDS_TO_END)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            insist()
    process.wait()


def _selected(everything: Sequence[Watched], keyword: str | None) -> list[Watched]:
    named = [each for each in everything if each.case.id == keyword]
    return named or [each for each in everything if (keyword or "") in each.case.id]


def _save(selected: Sequence[Watched], folder: Path) -> list[str | GauditError]:
    """A full disk must not cost the audit."""
    try:
        return list(filter(None, (save(each, folder) for each in selected)))
    except GauditError as error:
        return [error]


def _sentence(trouble: str | GauditError) -> str:
    return trouble if isinstance(trouble, str) else f"{trouble.location}: {trouble.message}"


def _to_do(watched: Watched) -> Case | CaseResult:
    call, case = watched
    if case.skip is not None:
        return CaseResult.of(case, "skip", reason=case.skip)
    return CaseResult.of(case, "inconclusive", reason=f"not audited: {call.obstacle}") if call.obstacle else case


def _explained(result: CaseResult, watched: Watched) -> CaseResult:
    """Add the caller, and to a failure the line that would make it known."""
    placed = (each._replace(location=each.location and shown(each.location)) for each in result.findings)
    result = result._replace(findings=tuple(placed))
    if caller := watched.call.caller:
        result = result._replace(caller=f"{shown(caller).file}:{caller.line}")
    if result.verdict != "fail" or result.findings[0].code not in GRADIENT_CODES:
        return result
    first, *others = result.findings
    advice = f"if this is intended, put this line in a file for --known:\n  {entry_for(result, [])}"
    return result._replace(findings=(first._replace(hint="\n".join(filter(None, (first.hint, advice)))), *others))
