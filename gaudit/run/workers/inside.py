"""The functions that a worker process runs."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import loky.process_executor

from gaudit.checks.progress import watching_edges
from gaudit.records.case import Case
from gaudit.records.errors import edge_of
from gaudit.records.findings import Finding
from gaudit.run.task import Outcome, Task, attempt, foreign_kinds, lost
from gaudit.run.watchdog import Watchdog, run_watched
from gaudit.run.workers import system

END_OF_CALL = b"\0gaudit: end of call\0"  # Written to the output, so that the reader knows when it has it all.
AT_EDGE = b"\0gaudit: at edge\0"  # Then come its words, and another zero byte.
_LONGEST_EDGE = 400  # Bytes. A pipe never splits a write that is this short.
_output = -1  # The same pipe as standard error, on a descriptor that a subject has no reason to close.
_watchdog = cache(Watchdog)


def settle_in(output: Any, lifeline: Any, safe_path: str | None) -> None:
    """Set up a new process: it prints to `output`, ends when `lifeline` closes, and gets the user's PYTHONSAFEPATH."""
    global _output
    _output = system.descriptor_of(output)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _attach_streams()
    system.found_family(lifeline)
    os.environ["PYTHONSAFEPATH"] = safe_path or ""
    # loky would take the memory of a framework for a leak, and replace the worker behind our back.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    # loky makes itself the default, and a process that a subject spawns would die of not knowing that name.
    multiprocessing.set_start_method(None, force=True)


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
        with watching_edges(_tell_edge):
            if foreign_kinds(cases[0]):
                return [_run_foreign(task, cases[0])]
            return run_watched(task, cases, _watchdog())
    finally:
        _end_call()


def _tell_edge(words: str) -> None:
    os.write(_output, AT_EDGE + words.encode(errors="backslashreplace")[:_LONGEST_EDGE] + b"\0")


def _attach_streams() -> None:
    for descriptor in (1, 2):
        os.dup2(_output, descriptor)
    stream = open(2, "w", 1, encoding="utf-8", errors="backslashreplace", newline="\n", closefd=False)  # noqa: SIM115
    sys.stdout = sys.stderr = stream


def _run_foreign(task: Task, case: Case) -> Outcome:
    _attach_streams()  # The last subject may have closed or redirected them.
    try:
        return attempt(task, case)
    except SystemExit as error:
        return lost(case, Finding("crashed", "error", f"the subject called exit({error.code!r})", edge=edge_of(error)))
    except BaseException as error:
        return lost(
            case, Finding("crashed", "error", f"the subject raised {type(error).__name__}", edge=edge_of(error))
        )


def _end_call() -> None:
    with suppress(Exception):
        sys.stderr.flush()
    system.C_LIBRARY.fflush(None)
    os.write(_output, END_OF_CALL)
