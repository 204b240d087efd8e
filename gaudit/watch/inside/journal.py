"""Which calls this process keeps, until its end. gaudit hears of each way at once, so that none is lost unnoticed."""

import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from gaudit.records.errors import Location
from gaudit.watch import limits
from gaudit.watch.channel import Orders
from gaudit.watch.inside import places
from gaudit.watch.inside.calls import Call, Obstacle, in_words
from gaudit.watch.inside.ways import without_numbers
from gaudit.watch.messages import Function, Seen, Unaudited, Way

LEFT_OUT = "left-out"
_FIRST_CALLS = 4  # Of one kind, that are all recorded.
_NAN = "the program got a NaN gradient from a finite upstream, in a call that may not be among those that were kept"
_CALLS_OF_A_STEP = 10_000  # A program that makes so many more with no backward pass has no steps.


class Kind(NamedTuple):
    """What a recorder can tell of a call without reading its tensors."""

    function: Function
    way: Hashable
    sizes: Hashable  # And the switches that its objects hold.
    state: Hashable


class Series:
    """The calls of one kind. For each set of outputs that got an upstream it keeps the first, a late one, and one
    that made a NaN.

    It also keeps a few others, which are audited only if making them again does not give what the program got.
    """

    def __init__(self) -> None:
        self.way: Way | None = None
        self.kept: dict[Hashable, Call] = {}
        self.others: list[Call] = []
        self.nans: Any = 0  # How many more gradients were NaN than upstreams were not finite. It may be a tensor.
        self._count, self._latest, self._blanks = 0, 0, 1

    def is_due(self) -> bool:
        """Count a call. Ever fewer are recorded, but more while none has had a telling backward pass."""
        self._count += 1
        if self._count <= self._latest + self._latest // (8 if self._blanks else 2) and self._count > _FIRST_CALLS:
            return False
        self._latest = self._count
        return True

    def offer(self, call: Call) -> None:
        """Offer a call when it has returned, and again when its backward pass has."""
        if not call.upstream:
            if not self.kept:
                self.kept[None] = call
        else:
            fed, blanks = call.audited_outputs, call.blanks
            self.kept.pop(None, None)
            if call.made_a_nan:
                self.kept.setdefault((fed, "nan"), call)
            elif self.kept.setdefault((fed, "first"), call) is not call:
                late = self.kept.get((fed, "late"))
                self.kept[fed, "late"], other = (late, call) if late and late.blanks < blanks else (call, late)
                size = sum(each.values.nbytes for each in call.inputs.values())
                if other and len(self.others) < limits.MOST_OTHER_CALLS and size <= limits.MOST_BYTES_OF_ANOTHER_CALL:
                    self.others.append(other)
            self._blanks = min(self._blanks, blanks)
        if self.way:
            _book.announce(self.way, call.caller)


class _Book:
    """What one process has seen."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.series: dict[Kind, Series] = {}
        self.ways: dict[Hashable, Way] = {}
        self.distinct: dict[Hashable, set[Hashable]] = {}  # For each limit, what counts against it.
        self.told: set[Hashable] = set()
        self.unsent: list[object] = []
        self.calls: Counter[Function] = Counter()
        self.spent: Function | None = None  # The function that has reached the limit of `--calls`.
        self.is_step_over = False
        self.bytes = 0

    def admits(self, group: Hashable, member: Hashable, most: int) -> bool:
        members = self.distinct.setdefault(group, set())
        if len(members) < most:
            members.add(member)
        return member in members

    def announce(self, way: Way, caller: Location | None) -> None:
        if way not in self.told:
            self.told.add(way)
            tell(Seen(os.getpid(), way, caller))


orders: Orders
is_recording = False
on_first_call: list[Callable[[], None]] = []
_book = _Book()


def open_with(text: str) -> None:
    global orders, is_recording
    if "orders" not in globals():
        orders, is_recording = Orders.of(text), True
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_forget)  # The parent audits what it has kept.


def _forget() -> None:
    global _book
    _book = _Book()


def take() -> dict[Way, list[Call]]:
    """Return the calls that were kept, and start afresh."""
    global _book
    book, _book = _book, _Book()
    calls: dict[Way, list[Call]] = {}
    for series in list(book.series.values()):
        if series.way and series.kept:
            for other in series.others:
                other.is_spare = True
            calls.setdefault(series.way, []).extend([*series.kept.values(), *series.others])
            with suppress(Exception):  # Its device may be gone.
                if series.nans > 0 and not any(each.made_a_nan for each in series.kept.values()):
                    tell(Unaudited(series.way, None, _NAN))
    return calls


def series_of(kind: Kind) -> Series | None:
    """Return None for a call that is past a limit."""
    if series := _book.series.get(kind):
        return series
    function, way, sizes, state = kind
    with _book.lock:
        if not _book.admits((function, without_numbers(way)), way, limits.MOST_VALUES_OF_NUMBERS):
            reason = f"it got more than {limits.MOST_VALUES_OF_NUMBERS} values of a number"
        elif not _book.admits(function, way, limits.MOST_WAYS):
            reason = f"it was called in more than {limits.MOST_WAYS} ways"
        elif not _book.admits((function, way, "sizes"), sizes, limits.MOST_SIZES):
            reason = f"it was called at more than {limits.MOST_SIZES} sizes"
        elif not _book.admits((function, way, sizes), state, limits.MOST_STATES):
            return _book.series[kind._replace(state=next(iter(_book.distinct[function, way, sizes])))]
        else:
            for hook in on_first_call if not _book.series else ():
                hook()
            return _book.series.setdefault(kind, Series())
    leave_out(Way(function, label=LEFT_OUT), f"{reason}, and these are the later calls")
    return None


def way_of(kind: Kind, traits: Mapping[str, str], dtype: str) -> Way:
    with _book.lock:
        if (key := (kind.function, kind.way)) not in _book.ways:
            scope = kind.function.qualified_name.replace("<locals>.", "").removesuffix(kind.function.name).rstrip(".")
            way = Way(kind.function, (*([("in", scope)] if scope else []), *traits.items()), 0, dtype)
            _book.ways[key] = way._replace(twin=sum(each._replace(twin=0) == way for each in _book.ways.values()))
        return _book.ways[key]


def count_call(function: Function) -> None:
    if orders.most_calls:
        _book.calls[function] += 1
        if _book.calls[function] >= orders.most_calls:
            _book.spent = _book.spent or function
        _book.is_step_over |= _book.calls[function] >= orders.most_calls + _CALLS_OF_A_STEP


def end_step() -> None:
    _book.is_step_over = _book.spent is not None


def reason_to_stop() -> Function | None:
    """The function that has reached the limit of `--calls`, once the step in which it did so is over."""
    return _book.spent if _book.is_step_over else None


def reserve(call: object, size: int, what: str) -> None:
    """Count the memory of copies for as long as the call that holds them is kept."""
    import psutil

    book = _book
    if size > limits.MOST_BYTES_OF_A_CALL:
        raise Obstacle(f"{what} take more than the {limits.MOST_BYTES_OF_A_CALL >> 20} MiB that are kept of one call")
    if (total := book.bytes + size) > 1 << 20:
        room = min(limits.MOST_BYTES, limits.SHARE_OF_FREE_MEMORY * (book.bytes + psutil.virtual_memory().available))
        if total > room:
            raise Obstacle(f"the calls before it have filled the {int(room) >> 20:,} MiB that are kept in all")
    book.bytes = total
    weakref.finalize(call, lambda: setattr(book, "bytes", book.bytes - size)).atexit = False


def leave_out(way: Way, reason: str, caller: Location | None = None, *, unless_seen: bool = False) -> None:
    """Have the report say that calls were not audited, and why."""
    if is_recording and (way, reason) not in _book.told:
        _book.told.add((way, reason))
        tell(Unaudited(way, caller or places.find_caller(), reason, unless_seen))


@contextmanager
def recording(function: Function, series: Series | None = None, caller: Location | None = None) -> Iterator[None]:
    """Whatever goes wrong in a recorder is for the report to say, and never for the program to see."""
    try:
        yield
    except Exception as error:
        is_a_later_call = series and any(each.upstream for each in series.kept.values())
        if not is_a_later_call:
            leave_out((series and series.way) or Way(function), in_words(error), caller)


@contextmanager
def installing(module: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        distrust(module.partition(".")[0], in_words(error))


def distrust(framework: str, why: str) -> None:
    reason = f"gaudit cannot watch this version of {framework}, so calls may have gone unseen: {why}"
    leave_out(Way(Function(None, framework, Location("<program>"))), reason)


def tell(message: object) -> Any:
    """Return gaudit's answer. A message that cannot be sent, as with no descriptor left, goes with the next."""
    with _book.lock, suppress(OSError, EOFError):
        _book.unsent.append(message)
        while True:
            answer = orders.send(_book.unsent[0])
            del _book.unsent[0]
            if not _book.unsent:
                return answer
    return None
