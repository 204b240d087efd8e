"""The processes of a watched program, found by a mark in their environment, whoever their parents now are.

Run as a program, this is the guardian: it waits on its standard input, and if gaudit dies it ends them all.
"""

import os
import re
import sys
from contextlib import suppress
from itertools import takewhile

import psutil

from gaudit.watch.channel import VARIABLE


def members(mark: str, head: int | None = None) -> list[psutil.Process]:
    """Some programs overwrite their environment with a title, so those below the `head` count too."""
    found = []
    if head is not None:
        with suppress(psutil.Error):
            found += [psutil.Process(head), *psutil.Process(head).children(recursive=True)]
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(VARIABLE) == mark:
                found.append(process)
    return [each for each in dict.fromkeys(found) if is_alive(each.pid)]


def has_escaped(process: psutil.Process, boot: str) -> bool:
    """Whether it runs a framework, and was started so that Python does not load the folder `boot`."""
    with suppress(psutil.Error, AttributeError):  # macOS does not list a process's libraries.
        flags = takewhile(
            lambda word: re.fullmatch(r"-[A-Za-z]+", word) and word not in ("-m", "-c"), process.cmdline()[1:]
        )
        environment = process.environ()
        is_followed = VARIABLE in environment and boot in environment.get("PYTHONPATH", "")
        is_retitled = "python" not in os.path.basename(next(iter(process.cmdline()), "")).lower()  # Then both are lost.
        if not (is_followed or is_retitled) or any(re.fullmatch(r"-[^WXmc]*[IES].*", flag) for flag in flags):
            return any(re.search("torch_python|jaxlib", each.path) for each in process.memory_maps())
    return False


def is_alive(number: int) -> bool:
    try:
        return bool(psutil.Process(number).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def kill(number: int) -> None:
    with suppress(psutil.Error):
        psutil.Process(number).kill()


def kill_all(mark: str, head: int | None = None) -> None:
    for _ in range(2):  # One may have forked in between.
        for process in members(mark, head):
            kill(process.pid)


if __name__ == "__main__":
    lines = sys.stdin.read().splitlines()  # The mark, the head's number, and a last line if gaudit has ended well.
    if 0 < len(lines) < 3:
        kill_all(lines[0], next(map(int, lines[1:]), None))
    os._exit(0)
