"""Ending the processes that a process has started."""

import os
from contextlib import suppress

import psutil


def end_descendants() -> None:
    psutil.wait_procs(kill_descendants(os.getpid()), timeout=1)


def kill_descendants(head: int) -> list[psutil.Process]:
    """A process group alone would miss those that have started a session of their own."""
    try:
        descendants = psutil.Process(head).children(recursive=True)
    except psutil.Error:
        return []
    for process in descendants:
        if process.pid != os.getpid():
            with suppress(psutil.Error):
                process.kill()
    return list(descendants)
