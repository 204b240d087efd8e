"""What a worker needs of Linux and macOS. `windows` has the same names."""

import atexit
import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection

from gaudit.run.workers.family import end_descendants, kill_descendants

assert sys.platform != "win32"

C_LIBRARY = ctypes.CDLL(None)
_PR_SET_CHILD_SUBREAPER = 36


def sendable(descriptor: int) -> Connection:
    """Take over the writing end of a pipe, in a form that a new process can be given."""
    return Connection(descriptor, readable=False)


def descriptor_of(received: Connection) -> int:
    return os.dup(received.fileno())


@contextmanager
def spawning() -> Iterator[None]:
    """Until it has a session of its own, a worker must not see the terminal's Ctrl-C."""
    resource_tracker.ensure_running()  # Now, since starting it would undo the mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Family:
    """A worker and every process that it starts."""

    def __init__(self, head: int) -> None:
        self._head = head

    def end(self) -> None:
        kill_descendants(self._head)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._head, signal.SIGKILL)


def found_family(lifeline: Connection) -> None:
    """Make this process the head of a family that ends when it exits, or when `lifeline` closes.

    The system closes the other end of the lifeline however its owner dies. A guardian process waits for that,
    since a thread could not act while a subject hangs in native code.
    """
    os.setsid()
    if sys.platform == "linux":  # Adopt orphans, so that a daemon stays among the descendants.
        C_LIBRARY.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    family = Family(os.getpid())
    if os.fork() == 0:
        os.dup2(lifeline.fileno(), 0)
        os.closerange(1, os.sysconf("SC_OPEN_MAX"))
        os.read(0, 1)
        family.end()
    atexit.register(_leave)  # Registered first, so it runs after the exit handlers of subjects.

    # A Ctrl-C that came before this process left the terminal's session was meant for its parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def violent_end(code: int) -> str | None:
    """Say how a process died, unless its exit code is one that it chose."""
    if code >= 0:
        return None
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL), as the system does when memory runs out"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    meaning = signal.strsignal(-code) or "unknown"
    return f"crashed with {name} ({meaning.lower()})"


def _leave() -> None:
    if os.getsid(0) == os.getpid():  # Not in a subject's fork, which inherits the handler.
        end_descendants()
        os._exit(0)  # Unloading PyTorch in good order takes half a second.
