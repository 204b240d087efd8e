"""What the program's processes have told so far, and what they still owe."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gaudit.records.errors import Location
from gaudit.watch import family
from gaudit.watch.messages import (
    AtEdge,
    Auditing,
    Done,
    Ending,
    Finished,
    Judged,
    Message,
    Plan,
    Seen,
    Started,
    Stopping,
    Unaudited,
    Way,
)

_SECONDS_OF_GRACE = 5.0  # For the auditor's own watchdog to end a case, before its process is killed.


class Loss(NamedTuple):
    """An audit that took its process down."""

    exit_code: int | None  # If it is known.
    timed_out: bool
    edge: str | None = None


class Account:
    """All that is known of one way."""

    def __init__(self) -> None:
        self.caller: Location | None = None
        self.is_seen = False
        self.judged: list[Judged] = []
        self.unaudited: list[Unaudited] = []
        self.losses: list[Loss] = []
        self.owed_by: set[int] = set()


class Collector:
    """`receive` is called from the channel's thread."""

    def __init__(self, plan: Callable[[Collection[Way], Sequence[Way]], Plan], finished: Callable[[Judged], None]):
        self._plan, self._finished = plan, finished
        self._lock = threading.Lock()
        self.accounts: dict[Way, Account] = defaultdict(Account)
        self.stops: list[Stopping] = []
        self.auditors: dict[int, int] = {}  # By the process whose calls they audit.
        self.cut_short: dict[int, Way] = {}  # The processes that an audit has taken down, and its way.
        self._running: dict[int, tuple[Started, float]] = {}
        self._timed_out: set[int] = set()
        self._edges: dict[int, str] = {}

    def receive(self, message: Message) -> Plan | None:
        with self._lock:
            match message:
                case Seen(process, way, caller):
                    account = self.accounts[way]
                    account.caller, account.is_seen = account.caller or caller, True
                    account.owed_by.add(process)
                case Unaudited(way, caller):
                    self.accounts[way].caller = self.accounts[way].caller or caller
                    self.accounts[way].unaudited.append(message)
                case Stopping():
                    self.stops.append(message)
                case Ending(process, ways):
                    self.auditors[process] = process
                    plan = self._plan(self.ways(), ways)
                    for way in set(ways) - plan.cases.keys():
                        self.accounts[way].owed_by.discard(process)
                    return plan
                case Auditing(process, auditor) if process in self.auditors:
                    self.auditors[process] = auditor
                case Started(process):
                    self._running[process] = message, time.monotonic()
                case AtEdge(process, words):
                    self._edges[process] = words
                case Judged(way=way):
                    self.accounts[way].judged.append(message)
                    self._finished(message)
                case Finished(process, way, exit_code):
                    self._finish(process, way, exit_code)
                case Done(process):
                    self.auditors.pop(process, None)
        return None

    def ways(self) -> list[Way]:
        """Those that become cases."""
        seen = {way.function for way, account in self.accounts.items() if account.is_seen}
        return [
            way
            for way, account in self.accounts.items()
            if account.is_seen or not (way.function in seen and all(each.unless_seen for each in account.unaudited))
        ]

    def owing(self) -> set[int]:
        with self._lock:
            return {process for account in self.accounts.values() for process in account.owed_by}

    def look_after_auditors(self, timeout: float, exit_code_of: Callable[[int], int | None]) -> None:
        """Kill an audit that hangs in native code, and notice those that have died."""
        with self._lock:
            for process, (started, since) in self._running.items():
                if time.monotonic() > since + timeout + _SECONDS_OF_GRACE and process not in self._timed_out:
                    self._timed_out.add(process)
                    family.kill(started.runner)
            for process, auditor in list(self.auditors.items()):
                if not family.is_alive(auditor):
                    del self.auditors[process]
                    if process in self._running:
                        way = self.cut_short[process] = self._running[process][0].way
                        self._finish(process, way, exit_code_of(auditor) or None)

    def _finish(self, process: int, way: Way, exit_code: int | None) -> None:
        self._running.pop(process, None)
        edge = self._edges.pop(process, None) or None
        self.accounts[way].owed_by.discard(process)
        if exit_code != 0:
            self.accounts[way].losses.append(Loss(exit_code, process in self._timed_out, edge))
        self._timed_out.discard(process)
