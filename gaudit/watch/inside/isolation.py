"""Auditing within the program's process without disturbing it: in a fork if that is safe, and else in a thread."""

import gc
import io
import mmap
import os
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from gaudit.watch.inside import journal
from gaudit.watch.inside.calls import Call, in_words
from gaudit.watch.messages import Auditing, Done, Finished, Plan, Unaudited, Way

_MAP_FIXED = 0x10

forbids_fork: list[Callable[[], bool]] = []
exit_at_once = os._exit


def audit_apart(process: int, calls: Mapping[Way, Sequence[Call]], plan: Plan) -> None:
    """A fork outlives this process, which so exits as soon as it would have, and with its own status."""
    auditor = None
    if sys.platform == "linux" and not any(forbids() for forbids in forbids_fork):
        with suppress(OSError, RuntimeError):
            auditor = _fork()
    if auditor is None:
        flush_files()
        with _silenced():
            in_a_new_thread(partial(_audit_all, process, calls, plan, _in_turn))
    elif auditor:
        journal.tell(Auditing(process, auditor))
    else:
        try:
            _detach()
            _unshare_mapped_files()
            _audit_all(process, calls, plan, partial(_in_forks, process))
        finally:
            exit_at_once(0)


def _audit_all(process: int, calls: Mapping[Way, Sequence[Call]], plan: Plan, run: Callable[..., None]) -> None:
    try:
        _revive_thread_pools()
        _name_the_script_again()
        from gaudit.watch.inside.auditor import audit_way
        from gaudit.watch.inside.shadows import writes_shadowed
    except Exception as error:
        for way in plan.cases:
            journal.tell(Unaudited(way, None, f"its process cannot load gaudit: {in_words(error)}"))
            journal.tell(Finished(process, way))
    else:
        with writes_shadowed():
            run(lambda way: audit_way(process, way, calls[way], plan), list(plan.cases))
    journal.tell(Done(process))


def _in_turn(audit: Callable[[Way], None], ways: Sequence[Way]) -> None:
    for way in ways:
        audit(way)


def _in_forks(process: int, audit: Callable[[Way], None], ways: Sequence[Way]) -> None:
    """When one dies or is killed, another goes on with the next way."""
    gc.freeze()  # The program's garbage is not ours to finalize.
    gc.enable()
    finished = memoryview(mmap.mmap(-1, 8)).cast("q")  # The forks share this count.

    def audit_and_count(way: Way) -> None:
        audit(way)
        finished[0] += 1

    while finished[0] < len(ways):
        if not (runner := _fork()):
            in_a_new_thread(partial(_in_turn, audit_and_count, ways[finished[0] :]))
            exit_at_once(0)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(runner, 0)[1])
        if finished[0] < len(ways):
            journal.tell(Finished(process, ways[finished[0]], exit_code or None))
            finished[0] += 1


def in_a_new_thread(work: Callable[[], None]) -> None:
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

    gc.disable()
    os.setsid()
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


def instances(*kinds: Any) -> list[Any]:
    """Without `isinstance`, which a lazy proxy would answer by loading what it stands for."""
    wanted = tuple(filter(None, kinds))
    return [each for each in gc.get_objects() if issubclass(type(each), wanted)] if wanted else []


def flush_files() -> None:
    import ctypes

    _flush(sys.stdout, sys.stderr, *instances(io.IOBase.__base__))
    if sys.platform != "win32":
        ctypes.CDLL(None).fflush(None)


def _flush(*files: Any) -> None:
    for file in files:
        with suppress(Exception):
            if file.writable():  # A reader may be locked by a thread that waits on it.
                file.flush()


def _revive_thread_pools() -> None:
    """Python has shut its pools down, or a fork has lost their threads. Kernels and compilers still need them."""
    setattr(threading, "_SHUTTING_DOWN", False)  # noqa: B010
    if pools := sys.modules.get("concurrent.futures.thread"):
        setattr(pools, "_shutdown", False)  # noqa: B010
        for pool in instances(pools.ThreadPoolExecutor):
            if not any(thread.is_alive() for thread in pool._threads):
                pool._threads, pool._idle_semaphore = set(), threading.Semaphore(0)
                pool._work_queue, pool._shutdown = type(pool._work_queue)(), False


def _name_the_script_again() -> None:
    """Python takes `__file__` away once the script has run."""
    main = vars(sys.modules["__main__"])
    if path := getattr(main.get("__loader__"), "path", None):
        main.setdefault("__file__", path)


def _unshare_mapped_files() -> None:
    """Map anew, as a private copy, each file that the program writes to through memory."""
    assert sys.platform == "linux"
    import ctypes

    remap = ctypes.CDLL(None).mmap
    remap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    with open("/proc/self/maps", "rb") as maps:
        mappings = [line.rstrip(b"\n").split(maxsplit=5) for line in maps]
    for span, access, offset, _, _, *path in mappings:
        if access == b"rw-s" and path and os.path.isfile(path[0]):
            start, end = (int(each, 16) for each in span.split(b"-"))
            with suppress(OSError), open(path[0], "rb") as file:
                flags = mmap.MAP_PRIVATE | _MAP_FIXED
                remap(start, end - start, mmap.PROT_READ | mmap.PROT_WRITE, flags, file.fileno(), int(offset, 16))
