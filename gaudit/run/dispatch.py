"""Sharing a backlog between the calling thread and helpers, each of which is a thread that feeds one runner."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from gaudit.records.case import Case
from gaudit.run.backlog import Backlog
from gaudit.run.task import SECONDS_PER_CHUNK, Outcome, Runner

Keep: TypeAlias = Callable[[Sequence[Outcome]], None]  # Takes the outcomes so far, in case the run is interrupted.
Work: TypeAlias = Callable[[Runner, Sequence[Case], Keep], list[Outcome]]
_TICK = 0.1
_LARGEST_CHUNK = 500
_FASTEST_GROWTH = 8  # From one chunk to the next.
# While the caller computes, a helper waits this long for the GIL after each system call, and its worker idles.
_SWITCH_INTERVAL = 1e-4


class Dispatcher:
    """Before and during the run, `wanted(size)` says how many runners there should be, the caller's included."""

    def __init__(self, backlog: Backlog, work: Work, new_runner: Callable[[], Runner]) -> None:
        self._backlog = backlog
        self._work = work
        self._new_runner = new_runner
        self._helpers: list[Runner] = []
        self._over = threading.Event()
        self._adding = threading.Lock()
        self._error: Exception | None = None

    def run(self, own: Runner, wanted: Callable[[int], int] | None, *, in_chunks: bool = False) -> None:
        """Work until the backlog is done. The caller's own runner gets one case at a time unless `in_chunks`."""
        usual_interval = sys.getswitchinterval()
        try:
            if wanted is not None:
                sys.setswitchinterval(_SWITCH_INTERVAL)
                self._staff(wanted)
                self._start(self._keep_staffed, wanted)
            self._serve(own, _LARGEST_CHUNK if in_chunks else 1)
        finally:
            self._backlog.close()  # First, so that no case is blamed for the end of its worker.
            with self._adding:
                self._over.set()
            sys.setswitchinterval(usual_interval)
            for runner in (own, *self._helpers):
                runner.close()
        if self._error is not None:
            raise self._error

    def _start(self, function: Callable[..., None], *arguments: object) -> None:
        def guarded() -> None:
            try:
                function(*arguments)
            except Exception as error:  # The caller would otherwise wait for ever for this thread's chunk.
                if not self._over.is_set():
                    self._error = error
                self._backlog.close()

        threading.Thread(target=guarded, name="gaudit-dispatcher", daemon=True).start()

    def _keep_staffed(self, wanted: Callable[[int], int]) -> None:
        while not self._over.wait(_TICK):
            self._staff(wanted)

    def _staff(self, wanted: Callable[[int], int]) -> None:
        size = 1 + len(self._helpers)
        for _ in range(wanted(size) - size):
            with self._adding:
                if not self._over.is_set():
                    self._helpers.append(self._new_runner())
                    self._start(self._help, self._helpers[-1])

    def _help(self, runner: Runner) -> None:
        # A helper holds no case while it starts, so a run never waits for one that comes too late.
        if (case := self._backlog.peek()) is None or runner.prepare(case):
            self._serve(runner, _LARGEST_CHUNK)
        runner.close()

    def _serve(self, runner: Runner, largest: int) -> None:
        size = 1
        while chunk := self._backlog.take(size):
            started = time.perf_counter()
            outcomes = self._work(runner, [case for _, case in chunk], partial(self._backlog.keep, chunk))
            per_case = (time.perf_counter() - started) / len(outcomes)
            self._backlog.deliver(chunk, outcomes)
            if largest > 1:
                well_in_time = int(SECONDS_PER_CHUNK / 2 / per_case)
                size = self._fair_share(min(largest, _FASTEST_GROWTH * len(outcomes), well_in_time))

    def _fair_share(self, size: int) -> int:
        """Chunks shrink as the backlog runs out, so that all runners finish together."""
        shares = 2 + len(self._helpers)  # One more than there are runners.
        return max(1, min(size, self._backlog.look_ahead(size * shares) // shares))
