"""How many processes a run deserves."""

from functools import cache
from time import monotonic

from gaudit.run.backlog import Backlog
from gaudit.run.task import FRAMEWORKS, foreign_kinds

# Roughly what a worker spends before its first case.
_SECONDS_TO_START = 1.0
_SECONDS_TO_LOAD_A_FRAMEWORK = 3.0
_FURTHEST_LOOK_AHEAD = 20_000
_LEAST_BYTES_PER_WORKER = 1 << 30


def as_asked(backlog: Backlog, jobs: int, size: int) -> int:
    """`-j N`: but no more than there are cases to work on."""
    return size if size >= jobs else min(jobs, backlog.look_ahead(jobs) + backlog.chunks_out)


class AsManyAsPay:
    """The default: start alone, and add workers while each would get work worth twice its start-up."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._since = monotonic()
        self._delivered = 0

    def __call__(self, size: int) -> int:
        elapsed = monotonic() - self._since
        if elapsed < _SECONDS_TO_START or (case := self._backlog.peek()) is None:
            return size
        start_up = _SECONDS_TO_START + _SECONDS_TO_LOAD_A_FRAMEWORK * bool(foreign_kinds(case) & FRAMEWORKS)
        delivered = self._backlog.delivered - self._delivered
        if not delivered and elapsed < 3 * start_up:  # The first case pays for imports, and tells little.
            return size
        self._since, self._delivered = self._since + elapsed, self._delivered + delivered

        cases_worth_a_worker = max(1, int(2 * start_up * delivered / (elapsed * size)))
        if case.device:  # A GPU's memory is not ours to share out.
            return size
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
