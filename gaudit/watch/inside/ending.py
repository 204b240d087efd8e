"""The end of a process, however it comes, and the audit of its calls that must not disturb it."""

import atexit
import gc
import io
import os
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, NoReturn

from gaudit.watch.inside import journal
from gaudit.watch.inside.calls import Call, in_words
from gaudit.watch.messages import Auditing, Done, Ending, Finished, Plan, Stopping, Way

before_audit: list[Callable[[], None]] = []  # With these a recorder gathers what is still on its way.
forbids_fork: list[Callable[[], bool]] = []
_exit = os._exit
_finishing = threading.RLock()


def install() -> None:
    """Call this once a framework has loaded, so that the audit comes before that framework's own exit handlers."""
    atexit.register(finish)
    if os._exit is _exit:  # Children of `multiprocessing` leave through it.

        @wraps(_exit)
        def finish_and_exit(status: int) -> NoReturn:
            try:
                finish()
            finally:
                _exit(status)

        os._exit = finish_and_exit
        journal.on_first_call.append(_finish_when_terminated)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_forget_the_parent)


def finish() -> None:
    """Have the calls so far audited: by a fork that outlives this process if that is safe, and else right here."""
    with _finishing:
        if not journal.is_recording:
            return
        for hook in before_audit:
            _in_a_new_thread(hook)
        process, calls = os.getpid(), journal.take()
        if not calls or not (plan := journal.tell(Ending(process, tuple(calls)))):
            return
        journal.is_recording = False
        try:
            if not _leave_to_a_fork(process, calls, plan):
                _flush_files()
                with _silenced():
                    _in_a_new_thread(lambda: _audit_all(process, calls, plan, forks=False))
        except KeyboardInterrupt:
            _exit(130)
        journal.is_recording = True


def stop(function: str | None) -> NoReturn:
    """End the program for `--calls`. An exception could be caught, and a `finally` could save over a good checkpoint."""
    with _finishing:
        _flush_files()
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
        if journal.is_recording:
            finish()
            signal.raise_signal(number)


def _forget_the_parent() -> None:
    global _finishing
    _finishing = threading.RLock()
    if signal.getsignal(signal.SIGTERM) is _on_termination:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _leave_to_a_fork(process: int, calls: Mapping[Way, Sequence[Call]], plan: Plan) -> bool:
    if sys.platform != "linux" or any(forbids() for forbids in forbids_fork):
        return False
    try:
        auditor = _fork()
    except (OSError, RuntimeError):
        return False
    if auditor:
        journal.tell(Auditing(process, auditor))
        return True
    try:
        _detach()
        _audit_all(process, calls, plan, forks=True)
    finally:
        _exit(0)


def _audit_all(process: int, calls: Mapping[Way, Sequence[Call]], plan: Plan, *, forks: bool) -> None:
    """With `forks`, each way has a process of its own, so that a crash or a hang costs no other."""
    try:
        _revive_thread_pools()
        from gaudit.watch.inside.auditor import audit_way
    except Exception as error:
        journal.is_recording = True
        for way in plan.cases:
            journal.leave_out(way, f"its process cannot load gaudit: {in_words(error)}")
    else:
        for way in plan.cases:
            if not forks:
                audit_way(process, way, calls[way], plan)
            elif runner := _fork():
                if status := os.waitstatus_to_exitcode(os.waitpid(runner, 0)[1]):
                    journal.tell(Finished(process, way, status))
            else:
                _in_a_new_thread(lambda: audit_way(process, way, calls[way], plan))  # noqa: B023
                _exit(0)
    journal.tell(Done(process))


def _in_a_new_thread(work: Callable[[], None]) -> None:
    """That has none of the program's modes, such as `no_grad`, and after a fork it gets a new team from OpenMP."""
    thread = threading.Thread(target=work, name="gaudit-audit")
    thread.start()
    thread.join()


def _fork() -> int:
    import warnings

    assert sys.platform != "win32"
    with warnings.catch_warnings(action="ignore"):  # Of other threads, which the fork does not need.
        return os.fork()


def _detach() -> None:
    """Let go of the program's terminal, handlers, pipes and output files. It then neither waits for us nor sees us."""
    assert sys.platform != "win32"
    import fcntl

    os.setsid()
    gc.freeze()  # The program's garbage is not ours to finalize.
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)) or number == signal.SIGCHLD:
            signal.signal(number, signal.SIG_DFL)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if not (is_read_only and stat.S_ISREG(os.fstat(descriptor).st_mode)):
                os.dup2(nowhere, descriptor)


@contextmanager
def _silenced() -> Iterator[None]:
    """An audit calls the function many times, and what that prints or logs is not the program's output."""
    import logging

    with ExitStack() as stack, open(os.devnull, "wb") as nowhere:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        for descriptor in (1, 2):
            with suppress(OSError):
                stack.callback(os.close, kept := os.dup(descriptor))
                stack.callback(os.dup2, kept, descriptor)
                os.dup2(nowhere.fileno(), descriptor)
        stack.callback(_flush, sys.stdout, sys.stderr)
        yield


def _instances(*kinds: Any) -> list[Any]:
    """Without `isinstance`, which a lazy proxy would answer by loading what it stands for."""
    wanted = tuple(filter(None, kinds))
    return [each for each in gc.get_objects() if issubclass(type(each), wanted)] if wanted else []


def _flush_files() -> None:
    import ctypes

    _flush(sys.stdout, sys.stderr, *_instances(io.IOBase.__base__))
    if sys.platform != "win32":
        ctypes.CDLL(None).fflush(None)


def _flush(*files: Any) -> None:
    for file in files:
        with suppress(Exception):
            if file.writable():  # A reader may be locked by a thread that waits on it.
                file.flush()


def _failed_tests() -> int:
    sessions = _instances(getattr(sys.modules.get("_pytest.main"), "Session", None))
    results = _instances(getattr(sys.modules.get("unittest"), "TestResult", None))
    return sum(each.testsfailed for each in sessions) + sum(len(each.failures + each.errors) for each in results)


def _revive_thread_pools() -> None:
    """Python has shut its pools down, or a fork has lost their threads. Kernels and compilers still need them."""
    setattr(threading, "_SHUTTING_DOWN", False)  # noqa: B010
    if pools := sys.modules.get("concurrent.futures.thread"):
        setattr(pools, "_shutdown", False)  # noqa: B010
        for pool in _instances(pools.ThreadPoolExecutor):
            if not any(thread.is_alive() for thread in pool._threads):
                pool._threads, pool._idle_semaphore = set(), threading.Semaphore(0)
                pool._work_queue = type(pool._work_queue)()
