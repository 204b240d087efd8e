"""Making sure that a worker, and every process that it starts, ends with the run."""

import atexit
import ctypes
import os
import signal
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def found_family(lifeline: int) -> None:
    """Make this process the head of a family that ends when it exits, or when `lifeline` closes.

    The system closes the other end of the lifeline however its owner dies. A guardian process waits for that,
    since a thread could not act while a subject hangs in native code.
    """
    os.setsid()
    if sys.platform == "linux":  # Adopt orphans, so that a daemon stays among the descendants.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    head = os.getpid()
    if os.fork() == 0:
        os.dup2(lifeline, 0)
        os.closerange(1, os.sysconf("SC_OPEN_MAX"))
        os.read(0, 1)
        end_family(head)
    atexit.register(_leave)  # Registered first, so it runs after the exit handlers of subjects.


def end_family(head: int) -> None:
    _kill_descendants(head)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(head, signal.SIGKILL)


def end_descendants() -> None:
    psutil.wait_procs(_kill_descendants(os.getpid()), timeout=1)


def _kill_descendants(head: int) -> list[psutil.Process]:
    """The process group alone would miss those that have started a session of their own."""
    try:
        descendants = psutil.Process(head).children(recursive=True)
    except psutil.Error:
        return []
    for process in descendants:
        if process.pid != os.getpid():
            with suppress(psutil.Error):
                process.kill()
    return list(descendants)


def _leave() -> None:
    if os.getsid(0) == os.getpid():  # Not in a subject's fork, which inherits the handler.
        end_descendants()
        os._exit(0)  # Unloading PyTorch in good order takes half a second.
