"""The cases of a run, as several threads share them: drawn lazily, handed out in chunks, and put back in order."""

import heapq
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gaudit.records.case import Case
from gaudit.records.results import CaseResult
from gaudit.run.selection import Loaded
from gaudit.run.task import Outcome


class Numbered(NamedTuple):
    number: int
    case: Case


class Backlog:
    """With `fail_fast` the run ends at the first failure in the order of the cases, whichever finishes first."""

    def __init__(self, cases: Iterator[Loaded], fail_fast: bool, finished: Callable[[CaseResult], None]) -> None:
        self._undrawn = cases
        self._fail_fast = fail_fast
        self._finished = finished
        self._changed = threading.Condition()
        self._outcomes: list[Outcome | None] = []  # A place for each case that has been drawn.
        self._waiting: list[Numbered] = []  # A heap.
        self._running: set[int] = set()  # The first number of each chunk that is out.
        self._last_wanted = math.inf
        self._closed = False
        self.delivered = 0

    @property
    def chunks_out(self) -> int:
        return len(self._running)

    def look_ahead(self, count: int) -> int:
        """Draw cases until `count` are waiting or none is left, and return how many are waiting."""
        with self._changed:
            while len(self._waiting) < count and len(self._outcomes) <= self._last_wanted and not self._closed:
                if (case := next(self._undrawn, None)) is None:
                    break
                number = len(self._outcomes)
                self._outcomes.append(None)
                if isinstance(case, CaseResult):
                    self._record(number, Outcome(case))
                else:
                    heapq.heappush(self._waiting, Numbered(number, case))
            return len(self._waiting)

    def peek(self) -> Case | None:
        with self._changed:
            return self._waiting[0].case if self._has_work() else None

    def take(self, most: int) -> list[Numbered]:
        """Return the next chunk, or nothing once the run is over. Others may yet hand cases back, so this waits."""
        with self._changed:
            while not self._has_work():
                if self._closed or all(number > self._last_wanted for number in self._running):
                    return []
                self._changed.wait()
            chunk = [heapq.heappop(self._waiting) for _ in range(min(most, self.look_ahead(most)))]
            self._running.add(chunk[0].number)
            return chunk

    def keep(self, chunk: Sequence[Numbered], outcomes: Sequence[Outcome]) -> None:
        """Let these outcomes stand if the run ends before the chunk is delivered."""
        with self._changed:
            if not self._closed:
                for (number, _), outcome in zip(chunk, outcomes, strict=False):
                    self._outcomes[number] = outcome

    def deliver(self, chunk: Sequence[Numbered], outcomes: Sequence[Outcome]) -> None:
        """Accept the outcomes of the chunk's first cases, and take the other cases back."""
        with self._changed:
            if self._closed:
                return
            for (number, _), outcome in zip(chunk, outcomes, strict=False):
                self._record(number, outcome)
            for numbered in chunk[len(outcomes) :]:
                heapq.heappush(self._waiting, numbered)
            self._running.remove(chunk[0].number)
            self._changed.notify_all()

    def close(self) -> list[Outcome]:
        """End the run, and return the outcomes so far."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            return [outcome for n, outcome in enumerate(self._outcomes) if outcome and n <= self._last_wanted]

    def _has_work(self) -> bool:
        return not self._closed and self.look_ahead(1) > 0 and self._waiting[0].number <= self._last_wanted

    def _record(self, number: int, outcome: Outcome) -> None:
        self._outcomes[number] = outcome
        self.delivered += 1
        if self._fail_fast and outcome.result.verdict in ("fail", "error"):
            self._last_wanted = min(self._last_wanted, number)
        self._finished(outcome.result)
