"""How many processes a run deserves."""

from functools import cache
from time import monotonic

from gaudit.run.backlog import Backlog
from gaudit.run.task import frameworks_of

# Roughly what a worker spends before its first case.
_SECONDS_TO_START = 1.0
_SECONDS_TO_LOAD_A_FRAMEWORK = 3.0
_PAYBACK = 2  # A worker must get work worth this many of its start-ups.
_PATIENCE = 3  # For this many start-ups, a first case that is still running may only be paying for imports.
_FURTHEST_LOOK_AHEAD = 20_000
_LEAST_BYTES_PER_WORKER = 1 << 30


def as_asked(backlog: Backlog, jobs: int, size: int) -> int:
    """`-j N`: but no more than there are cases to work on."""
    if size >= jobs:
        return size
    return min(jobs, backlog.look_ahead(jobs) + backlog.chunks_out)


class AsManyAsPay:
    """The default: start alone, and add workers while each would get work that repays its start-up."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._since = monotonic()
        self._delivered = 0

    def __call__(self, size: int) -> int:
        elapsed = monotonic() - self._since
        if elapsed < _SECONDS_TO_START or (case := self._backlog.peek()) is None:
            return size
        if case.device:  # A GPU's memory is not ours to share out.
            return size
        start_up = _SECONDS_TO_START + (_SECONDS_TO_LOAD_A_FRAMEWORK if frameworks_of(case) else 0)
        delivered = self._backlog.delivered - self._delivered
        if not delivered and elapsed < _PATIENCE * start_up:
            return size
        self._since += elapsed
        self._delivered += delivered
        cases_per_second = delivered / (elapsed * size)  # Of one runner.
        return self._size_for(max(1, int(_PAYBACK * start_up * cases_per_second)), size)

    def _size_for(self, cases_worth_a_worker: int, size: int) -> int:
        if self._backlog.look_ahead(cases_worth_a_worker) < cases_worth_a_worker or size >= (most := _most_workers()):
            return size
        horizon = min(cases_worth_a_worker * most, _FURTHEST_LOOK_AHEAD)
        waiting = self._backlog.look_ahead(horizon)
        return most if waiting >= horizon else min(most, 1 + waiting // cases_worth_a_worker)


@cache
def _most_workers() -> int:
    import loky
    import psutil

    each = max(_LEAST_BYTES_PER_WORKER, 2 * psutil.Process().memory_info().rss)
    return int(min(loky.cpu_count(), 1 + psutil.virtual_memory().available // each))
