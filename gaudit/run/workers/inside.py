"""The functions that a worker process runs."""

import ctypes
import importlib
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection

import loky.process_executor

from gaudit.records.case import Case
from gaudit.records.findings import Finding
from gaudit.run.local import run_watched
from gaudit.run.task import Outcome, Task, attempt, foreign_kinds, lost
from gaudit.run.watchdog import Watchdog
from gaudit.run.workers.family import found_family

END_OF_CALL = b"\0gaudit: end of call\0"  # Written to the output, so that the reader knows when it has it all.
_LIBC = ctypes.CDLL(None)
_output = -1  # The same pipe as standard error, on a descriptor that a subject has no reason to close.
_watchdog = cache(Watchdog)


def settle_in(output: Connection, lifeline: Connection, safe_path: str | None) -> None:
    """Set up a new process: it prints to `output`, ends when `lifeline` closes, and gets the user's PYTHONSAFEPATH."""
    global _output
    _output = os.dup(output.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _attach_streams()
    found_family(lifeline.fileno())

    # A Ctrl-C that came before this process left the terminal's session was meant for its parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    os.environ["PYTHONSAFEPATH"] = safe_path or ""
    # loky would take the memory of a framework for a leak, and replace the worker behind our back.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize


def load(modules: Iterable[str]) -> None:
    """Import modules before any case's clock starts."""
    for module in modules:
        with suppress(Exception):  # The case that needs the module reports this.
            importlib.import_module(module)
    _end_call()


def run_cases(task: Task, cases: Sequence[Case], folder: str) -> list[Outcome]:
    with suppress(OSError):
        os.chdir(folder)  # Paths start there, wherever the last subject went.
    try:
        if foreign_kinds(cases[0]):
            return [_run_foreign(task, cases[0])]
        return run_watched(task, cases, _watchdog())
    finally:
        _end_call()


def _attach_streams() -> None:
    for descriptor in (1, 2):
        os.dup2(_output, descriptor)
    stream = open(2, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.stdout = sys.stderr = stream


def _run_foreign(task: Task, case: Case) -> Outcome:
    _attach_streams()  # The last subject may have closed or redirected them.
    try:
        return attempt(task, case)
    except SystemExit as error:
        return lost(case, Finding("crashed", "error", f"the subject called exit({error.code!r})"))
    except BaseException as error:
        return lost(case, Finding("crashed", "error", f"the subject raised {type(error).__name__}"))


def _end_call() -> None:
    with suppress(Exception):
        sys.stderr.flush()
    _LIBC.fflush(None)
    os.write(_output, END_OF_CALL)
