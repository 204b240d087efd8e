"""Running cases in a worker process, which is replaced whenever a case takes it down."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from itertools import takewhile

from gaudit.records.case import Case
from gaudit.records.errors import GauditError
from gaudit.records.findings import Finding
from gaudit.run.task import SECONDS_PER_CHUNK, Outcome, Task, explain, foreign_kinds, frameworks_of, lost, timed_out
from gaudit.run.workers import inside, system
from gaudit.run.workers.process import WorkerLost, WorkerProcess
from gaudit.run.workers.relay import FLOOD_BYTES

_SECONDS_TO_LOAD = 600.0
_GRACE = 5.0  # The worker's own watchdog gets this long to end a case before the process is killed.


class Worker:
    """`echo` receives what subjects print. Relative paths start in `folder`, by default the current directory."""

    def __init__(self, echo: Callable[[str], None], folder: str | None = None, cores: int = 1) -> None:
        self._echo = echo
        self._cores = cores
        self._folder = folder
        self._lock = threading.Lock()
        self._process: WorkerProcess | None = None
        self._closed = False

    def prepare(self, case: Case) -> bool:
        try:
            self._ready_for(case)
        except GauditError:
            return False
        return True

    def run(self, task: Task, cases: Sequence[Case]) -> list[Outcome]:
        has_a_past = self._process is not None and self._process.is_running and self._process.has_run_subjects
        outcomes = self._run_once(task, cases)
        if has_a_past and (crash := _crash_in(outcomes[0], cases[0])):
            # An earlier subject may have damaged the heap or the device, so only a new process can tell.
            (again,) = outcomes = self._run_once(task, cases[:1])
            if not _crash_in(again, cases[0]):
                return [_with_note_of(crash, again)]
        if (crash := _crash_in(outcomes[0], cases[0])) and crash.code == "crashed" and _may_be_widened(cases[0]):
            (narrow,) = self._run_once(task, [cases[0]._replace(stays_narrow=True)])
            if not _crash_in(narrow, cases[0]):
                message = f"it was audited in {cases[0].dtype} alone, because in a wider dtype {crash.message}"
                return [_with_finding(Finding("crashed", "note", message, edge=crash.edge), narrow)]
        return outcomes

    def _run_once(self, task: Task, cases: Sequence[Case]) -> list[Outcome]:
        first = cases[0]
        if foreign_kinds(first):  # Alone, so that there is no doubt about which case is to blame.
            chunk, seconds = [first], task.timeout
        else:
            chunk = list(takewhile(lambda case: not foreign_kinds(case), cases))
            seconds = task.timeout + SECONDS_PER_CHUNK + _GRACE
        try:
            process = self._ready_for(first)
            process.has_run_subjects |= bool(foreign_kinds(first))
            started = time.monotonic()
            outcomes = process.call(seconds, inside.run_cases, task, chunk, self._folder or os.getcwd())
        except WorkerLost as loss:
            if len(chunk) > 1:
                return self._run_once(task, [first])
            if loss.cause == "timed out":
                return [timed_out(first, task.timeout, process.relay.edge)]
            finding = _describe(loss, process, first)._replace(edge=process.relay.edge)
            return [lost(first, finding, time.monotonic() - started)]
        except Exception as error:
            return [lost(first, explain(error, task.tracebacks))]
        if _crash_in(outcomes[0], first):
            process.stop()  # After an illegal access, every later CUDA call of the process fails too.
        return outcomes

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._process is not None:
            self._process.stop()

    def _ready_for(self, case: Case) -> WorkerProcess:
        """Loading PyTorch can take longer than --timeout allows, and is no fault of the case that comes first."""
        process = self._running_process()
        needed = {"gaudit.checks.audit", *frameworks_of(case)} - process.modules
        if needed:
            try:
                process.call(_SECONDS_TO_LOAD, inside.load, sorted(needed))
            except WorkerLost:
                message = f"a worker {manner_of_death(process.exit_code)} while loading {' and '.join(sorted(needed))}"
                raise GauditError(message, hint=process.relay.last_words()) from None
            process.modules |= needed
        return process

    def _running_process(self) -> WorkerProcess:
        with self._lock:
            if self._closed:
                raise GauditError("the run is over")
            if self._process is None or not self._process.is_running:
                if self._process is not None:
                    self._process.stop()
                try:
                    self._process = WorkerProcess(self._echo, self._cores)
                except (OSError, NotImplementedError) as error:
                    raise GauditError(f"cannot start a worker process: {error}") from None
            return self._process


def _crash_in(outcome: Outcome, case: Case) -> Finding | None:
    """On a device any error counts, as each backend has its own words for a crash."""
    if outcome.result.verdict != "error":
        return None
    finding = outcome.result.findings[0]
    is_on_a_device = case.device not in (None, "cpu") and foreign_kinds(case) and finding.code != "timeout"
    return finding if finding.code == "crashed" or is_on_a_device else None


def _with_note_of(crash: Finding, outcome: Outcome) -> Outcome:
    message = f"this was run again in a new worker, because in one that had run other cases {crash.message}"
    note = Finding("crashed", "note", message, hint="the fault may be an earlier case's, or strike only at times")
    return _with_finding(note, outcome)


def _with_finding(note: Finding, outcome: Outcome) -> Outcome:
    return outcome._replace(result=outcome.result._replace(findings=(*outcome.result.findings, note)))


def _may_be_widened(case: Case) -> bool:
    return bool(case.subject and case.real_dtype != "float64")


def _describe(loss: WorkerLost, process: WorkerProcess, case: Case) -> Finding:
    if loss.cause == "flooded":
        message = f"the subject flooded its output: it printed more than {FLOOD_BYTES >> 20} MiB, and was stopped"
        return Finding("output-flood", "error", message)
    culprit = "the subject" if foreign_kinds(case) else "gaudit's worker process"
    message = f"{culprit} {manner_of_death(process.exit_code)}"
    return Finding("crashed", "error", message, hint=process.relay.last_words())


def manner_of_death(code: int | None) -> str:
    if code is None:
        return "ended its process"
    return system.violent_end(code) or f"ended its process with exit status {code}"
