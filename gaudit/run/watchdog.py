"""A time limit for work in this process. Unlike an alarm signal, it serves any thread and leaves pytest's alone."""

import ctypes
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from gaudit.records.case import Case
from gaudit.records.errors import edge_of
from gaudit.run.task import SECONDS_PER_CHUNK, Outcome, Task, attempt, foreign_kinds, timed_out

T = TypeVar("T")
_TICK = 0.05
_SECONDS_TO_UNWIND = 1.0


class TimedOut(BaseException):
    """Not an `Exception`, so that nothing on the way takes it for a fault of the case."""


class Watchdog:
    """Raises `TimedOut` in a call that lasts too long, as soon as that call next runs Python code."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._caller = 0
        self._deadline = math.inf
        threading.Thread(target=self._watch, name="gaudit-watchdog", daemon=True).start()

    def call(self, function: Callable[[], T], seconds: float) -> T:
        try:
            with self._lock:
                self._caller, self._deadline = threading.get_ident(), time.monotonic() + seconds
            return function()
        finally:
            self.stand_down()

    def stand_down(self) -> None:
        """Whoever catches `TimedOut` calls this too, since it may have struck just as the call was ending."""
        with self._lock:
            self._deadline = math.inf

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(_TICK):
            with self._lock:
                # A library that is cut off halfway through its import would spoil the cases that follow.
                if time.monotonic() > self._deadline and not _is_importing(self._caller):
                    self._deadline = time.monotonic() + _SECONDS_TO_UNWIND  # A `__del__` would swallow it.
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._caller), ctypes.py_object(TimedOut))


def run_watched(task: Task, cases: Sequence[Case], watchdog: Watchdog) -> list[Outcome]:
    """Run cases in this thread, up to the first that has foreign code or until the chunk's time is up."""
    outcomes: list[Outcome] = []
    end = time.monotonic() + SECONDS_PER_CHUNK
    for case in cases:
        if outcomes and (foreign_kinds(case) or time.monotonic() > end):
            break
        try:
            outcome = watchdog.call(partial(attempt, task, case), task.timeout)
        except TimedOut as error:
            watchdog.stand_down()
            outcome = timed_out(case, task.timeout, edge_of(error))
        outcomes.append(outcome)
    return outcomes


def _is_importing(thread: int) -> bool:
    """Whether the watched call, as opposed to its caller, is in the middle of an import."""
    frame = sys._current_frames().get(thread)
    while frame is not None and frame.f_code is not Watchdog.call.__code__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False
