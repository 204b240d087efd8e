"""What a worker needs of Windows. `posix` has the same names."""

import _winapi
import atexit
import ctypes
import msvcrt
import os
import signal
import sys
import weakref
from contextlib import nullcontext
from ctypes import wintypes
from multiprocessing import connection, reduction

assert sys.platform == "win32"

C_LIBRARY = ctypes.CDLL("ucrtbase")
_KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
_KERNEL.CreateJobObjectW.restype = wintypes.HANDLE
_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000
_NO_ERROR_DIALOGS = 0x0003  # SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX
_FIRST_ERROR_STATUS = 0xC0000000
_STATUSES = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "an integer division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000374: "a corrupted heap",
    0xC0000409: "an abort",
}

spawning = nullcontext


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


def sendable(descriptor: int) -> connection.PipeConnection:
    """Take over the writing end of a pipe, in a form that a new process can be given."""
    handle = reduction.duplicate(msvcrt.get_osfhandle(descriptor))
    os.close(descriptor)
    return connection.PipeConnection(handle, readable=False)


def descriptor_of(received: connection.PipeConnection) -> int:
    return msvcrt.open_osfhandle(reduction.duplicate(received.fileno()), os.O_WRONLY)


class Family:
    """A worker and every process that it starts, as a job. Windows ends that when its owner dies, too."""

    def __init__(self, head: int) -> None:
        job = _checked(_KERNEL.CreateJobObjectW(None, None))
        self.end = weakref.finalize(self, _winapi.CloseHandle, job)
        limits, handle = _Limits(flags=_KILL_ON_JOB_CLOSE), wintypes.HANDLE(job)
        size = ctypes.sizeof(limits)
        _checked(_KERNEL.SetInformationJobObject(handle, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), size))
        process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, head)
        try:
            _checked(_KERNEL.AssignProcessToJobObject(handle, wintypes.HANDLE(process)))
        finally:
            _winapi.CloseHandle(process)


def found_family(lifeline: connection.PipeConnection) -> None:
    """Settle this process in. Its job does what the lifeline does elsewhere."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all that share a console, and is for the parent.
    _KERNEL.SetErrorMode(_NO_ERROR_DIALOGS)  # A crash must not wait for a click.
    atexit.register(os._exit, 0)  # After the exit handlers of subjects. Unloading PyTorch takes half a second.


def violent_end(code: int) -> str | None:
    """Say how a process died, unless its exit code is one that it chose."""
    if code < 0:  # As multiprocessing gives the code with which it ends a process.
        return "was killed"
    if code < _FIRST_ERROR_STATUS:
        return None
    return f"crashed with {_STATUSES.get(code, 'an exception')} (0x{code:08X})"


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
