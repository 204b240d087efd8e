"""The end of a process, however it comes: by an exit, by SIGTERM, or by `--calls`. Its calls are then audited."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import NoReturn

from gaudit.watch.inside import journal
from gaudit.watch.inside.isolation import audit_apart, exit_at_once, flush_files, in_a_new_thread, instances
from gaudit.watch.messages import Ending, Stopping

_ARCHIVES = [("tarfile", "TarFile"), ("zipfile", "ZipFile"), ("gzip", "GzipFile"), ("bz2", "BZ2File")]
_ARCHIVES += [("lzma", "LZMAFile"), ("compression.zstd", "ZstdFile"), ("h5py", "File")]

before_audit: list[Callable[[], None]] = []  # With these a recorder gathers what is still on its way.
_signals_in_wait: list[int | None] = []  # It is not empty while `finish` runs.
_finishing = threading.RLock()


def install() -> None:
    """Call this once a framework has loaded, so that the audit comes before that framework's own exit handlers."""
    atexit.register(finish)
    if os._exit is exit_at_once:  # Children of `multiprocessing` leave through it.

        @wraps(exit_at_once)
        def finish_and_exit(status: int) -> NoReturn:
            try:
                finish()
            finally:
                exit_at_once(status)

        os._exit = finish_and_exit
        journal.on_first_call.append(_finish_when_terminated)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_forget_the_parent)


def finish() -> None:
    """Have the calls so far audited."""
    with _finishing:
        if _signals_in_wait or not journal.is_recording:
            return
        _signals_in_wait.append(None)
        try:
            for hook in before_audit:
                in_a_new_thread(hook)
            process, calls = os.getpid(), journal.take()
            if calls and (plan := journal.tell(Ending(process, tuple(calls)))):
                journal.is_recording = False
                audit_apart(process, calls, plan)
        except KeyboardInterrupt:
            exit_at_once(128 + signal.SIGINT)
        finally:
            journal.is_recording, numbers = True, list(filter(None, _signals_in_wait))
            _signals_in_wait.clear()
        for number in numbers:
            signal.raise_signal(number)


def stop(function: str | None) -> NoReturn:
    """End the program for `--calls`. An exception could be caught, or let a `finally` save a checkpoint."""
    with _finishing:
        flush_files()
        _close_archives()
        journal.tell(Stopping(os.getpid(), function, _failed_tests()))
        finish()
        while True:  # gaudit kills all processes at once, since each would take the end of another for a crash.
            time.sleep(1)


def stop_if_due() -> None:
    if function := journal.reason_to_stop():
        stop(function.name)


def _finish_when_terminated() -> None:
    """A pool ends its workers with SIGTERM."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_termination)


def _on_termination(number: int, frame: object) -> None:
    if signal.getsignal(number) is _on_termination:  # Else the program's own handler has called the one before it.
        signal.signal(number, signal.SIG_DFL)
        if _signals_in_wait:
            _signals_in_wait.append(number)
        else:
            finish()
            signal.raise_signal(number)


def _forget_the_parent() -> None:
    global _finishing
    _finishing = threading.RLock()
    if signal.getsignal(signal.SIGTERM) is _on_termination:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _failed_tests() -> int:
    sessions = instances(getattr(sys.modules.get("_pytest.main"), "Session", None))
    results = instances(getattr(sys.modules.get("unittest"), "TestResult", None))
    return sum(each.testsfailed for each in sessions) + sum(len(each.failures + each.errors) for each in results)


def _close_archives() -> None:
    """Without its last bytes an archive cannot be read at all, not even the members that it had before."""
    for module, name in _ARCHIVES:
        for archive in instances(getattr(sys.modules.get(module), name, None)):
            with suppress(Exception):
                archive.close()
    flush_files()
