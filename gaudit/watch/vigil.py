"""Waiting for the processes of a program and for their audits, and stopping them."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import psutil

from gaudit.records.errors import Location
from gaudit.run.workers import system
from gaudit.watch import launcher
from gaudit.watch.collector import Collector
from gaudit.watch.messages import Function, Unaudited, Way

_TICK = 0.02
_SECONDS_TO_END = 5.0  # For the other processes, once the program has ended or has been told to stop.
_SECONDS_TO_REACH_THE_STOP = 10.0  # For the other ranks, which are in the same step.
_SECONDS_BETWEEN_LOOKS = 0.3  # Less than it takes to load a framework and to use it.
_UNFOLLOWED = "the program started a Python with -I, -E or -S, or a shell replaced its PYTHONPATH: add to that instead"
_LEFT_RUNNING = "a Python process that the program started was still running when the program ended"


class Vigil:
    """Waits for the program's processes, and knows how they ended."""

    def __init__(self, program: launcher.Program, collector: Collector, timeout: float) -> None:
        self._program, self._collector, self._timeout = program, collector, timeout
        self._status: int | None = None  # The program's own, unless gaudit or an audit has ended it.
        self._is_cut_off = False

    def see_the_program_out(self, is_stopped: Callable[[], bool]) -> None:
        process, collector = self._program.process, self._collector

        def has_ended() -> bool:
            return process.poll() is not None or process.pid in collector.auditors or is_stopped()

        while not (has_ended() or self._is_cut_off):
            self._wait(has_ended, _SECONDS_BETWEEN_LOOKS)
            if self._program.unfollowed():
                self._lose_child(_UNFOLLOWED)

    def _lose_child(self, reason: str) -> None:
        self._collector.receive(Unaudited(Way(Function(None, "child process", Location("<program>"))), None, reason))

    def see_the_audits_out(self) -> None:
        program, collector = self._program, self._collector
        # The first signal was for the program, if that was still running.
        patience = min(program.interruptions, 1)
        wait = partial(self._wait, patience=patience)
        wait(lambda: program.process.poll() is not None or bool(collector.stops))
        if collector.stops:
            self._stop_the_others(wait)
        else:
            self._status = None if program.process.pid in collector.cut_short else program.process.returncode
            wait(lambda: not self._stragglers(), _SECONDS_TO_END)
            wait(lambda: not collector.auditors)
            if self._stragglers():
                self._lose_child(_LEFT_RUNNING)

    def _stop_the_others(self, wait: Callable[..., None]) -> None:
        """Each process that has stopped waits to be killed, since its peers would take its end for a crash."""
        program, collector = self._program, self._collector

        def others() -> set[int]:
            return set(self._stragglers()) - {each.process for each in collector.stops}

        wait(lambda: not others() & collector.owing(), _SECONDS_TO_REACH_THE_STOP)
        self._status = program.process.poll()
        for number in others() if hasattr(signal, "SIGURG") else ():
            with suppress(OSError):
                os.kill(number, signal.SIGURG)
        wait(lambda: not others(), _SECONDS_TO_END)
        wait(lambda: not collector.owing() & {each.process for each in collector.stops} - collector.cut_short.keys())
        wait(lambda: not collector.auditors)
        program.kill()

    def _wait(self, is_over: Callable[[], bool], seconds: float = float("inf"), patience: int = 1) -> None:
        """More signals than `patience` kill whatever still runs."""
        program, deadline = self._program, time.monotonic() + seconds
        while not self._is_cut_off:
            program.pass_on_signals()
            if program.interruptions > patience:
                self._is_cut_off = True
                program.kill()
                return
            was_over = is_over()
            self._collector.look_after_auditors(self._timeout, self._exit_code_of)
            if was_over or time.monotonic() > deadline:
                return
            time.sleep(_TICK)

    def _exit_code_of(self, number: int) -> int | None:
        return self._program.process.wait() if number == self._program.process.pid else None

    def _stragglers(self) -> list[int]:
        """The Python processes that still run the program's code."""
        auditors, found = set(self._collector.auditors.values()), []
        for number in self._program.members():
            with suppress(psutil.Error):
                process = psutil.Process(number)
                is_python = os.path.basename(process.exe()).lower().startswith("python")
                if is_python and not auditors & {number, process.ppid()}:
                    found.append(number)
        return found

    def why_owed(self, way: Way) -> Iterator[str]:
        for process in self._collector.accounts[way].owed_by:
            if self._is_cut_off:
                yield "the run was interrupted"
            elif culprit := self._collector.cut_short.get(process):
                yield f"the audit of {culprit.function.name} took the process down first; skip that with --known"
            else:
                yield "the process that called it crashed, was killed or still runs"

    def failures(self) -> Iterator[str]:
        if self._program.interruptions:
            yield "the program was interrupted"
        elif self._status:
            yield f"the program {system.violent_end(self._status) or f'ended with exit status {self._status}'}"
        if failed := max((each.failed_tests for each in self._collector.stops), default=0):
            yield f"{failed} of the program's tests had failed when it was stopped; run them without --calls"

    def stop_in_words(self, calls: int | None) -> list[str]:
        names = [each.function for each in self._collector.stops if each.function]
        return [
            f"--calls {calls} stopped the program at {name}, so what comes later is unchecked" for name in names[:1]
        ]
