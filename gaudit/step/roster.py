"""What the program's ranks have told so far, and whether one of them has died or hangs."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from gaudit.step.messages import Asking, Brief, Compiled, Joined, Left, Loaded, Stepped
from gaudit.watch import family
from gaudit.watch.collector import Collector
from gaudit.watch.messages import Function, Judged, Plan, Way

_SECONDS_TO_FOLLOW = 10.0  # For a launcher to end the other ranks, and to say why, once one has gone.


class Roster(Collector):
    """Of the functions that `watch` records, it keeps only those that are opaque to a step."""

    def __init__(
        self,
        brief: Brief,
        is_surrogate: Callable[[Function], bool],
        plan: Callable[[Collection[Way], Sequence[Way]], Plan],
        finished: Callable[[Judged], None],
    ) -> None:
        super().__init__(plan, finished)
        self._brief, self._is_surrogate = brief, is_surrogate
        self.joined: dict[int, Joined] = {}
        self.steps: dict[int, list[Stepped]] = defaultdict(list)
        self.compiled: Compiled | None = None
        self.opaque: set[str] = set()
        self._left: set[int] = set()
        self._gone: dict[int, float] = {}  # When each process was first missed.
        self._heard = time.monotonic()

    def receive(self, message: Any) -> Any:
        match message:
            case Asking(function):
                return self._is_surrogate(function)
            case Compiled():
                self.compiled = self.compiled or message
            case Left(process):
                self._left.add(process)
            case Joined(process):
                self.joined = self.joined | {process: message}
            case Stepped(process, opaque=opaque):
                self.steps[process].append(message)
                self.opaque = self.opaque.union(opaque)
            case Loaded():
                self._heard = self._heard if self.joined else time.monotonic()  # It may be a loader's worker.
                return self._brief
            case _:
                return super().receive(message)
        self._heard = time.monotonic()
        return None

    def ways(self) -> list[Way]:
        functions = ((way, way.function) for way in super().ways())
        return [way for way, each in functions if each.qualified_name in self.opaque or each.framework is None]

    def jobs(self) -> list[list[Joined]]:
        """Return the processes that train together, by rank. A program may run several such jobs."""
        jobs: dict[tuple[int, int], list[Joined]] = defaultdict(list)
        seen: Counter[tuple[int, int]] = Counter()
        for each in self.joined.values():
            seen[each.ranks, each.rank] += 1
            jobs[each.ranks, seen[each.ranks, each.rank]].append(each)
        busy = (job for job in jobs.values() if job[0].ranks > 1 or self.steps[job[0].process])
        return [sorted(job, key=lambda each: each.rank) for job in busy]

    def have_all_stopped(self) -> bool:
        stopped = {each.process for each in self.stops}
        ours = [job for job in self.jobs() if any(each.process in stopped for each in job)]
        return bool(ours) and all(len(job) == job[0].ranks and self._left >= {p.process for p in job} for job in ours)

    def trouble(self, timeout: float) -> str | None:
        """Say why it is no use waiting any longer."""
        now, stopped = time.monotonic(), {each.process for each in self.stops}
        for process in self.joined.keys() - stopped:
            if process in self._left or not family.is_alive(process):
                self._gone.setdefault(process, now)
        if death := self.first_death(now - _SECONDS_TO_FOLLOW):
            return death
        if now < self._heard + timeout or self.auditors:
            return None
        late = sorted(each.rank for each in self.joined.values() if each.process not in stopped and each.ranks > 1)
        who = f"{'ranks' if late[1:] else 'rank'} {', '.join(map(str, late))}" if late else "the program"
        return f"{who} made no step in {timeout:g} s; if that is only slow, raise --timeout"

    def first_death(self, before: float = math.inf) -> str | None:
        """Name the first rank that ended with no word, or after fewer steps than another."""
        for process in (each for each, when in self._gone.items() if when < before):
            rank, done = self.joined[process], len(self.steps[process])
            peers = next((job for job in self.jobs() if rank in job), [])
            is_behind = any(len(self.steps[each.process]) > done for each in peers)
            if rank.ranks > 1 and (process not in self._left or is_behind):
                return f"rank {rank.rank} {'ended' if process in self._left else 'died'} before step {done + 1}"
        return None
