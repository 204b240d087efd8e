"""Which calls to keep, and keeping them. They go to disk at once, so they cost no memory and outlive a crash."""

import itertools
import os
import pickle
import sys
import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from gaudit.watch import orders
from gaudit.watch.calls import Call, Function, Tensor
from gaudit.watch.limits import MOST_BYTES, MOST_BYTES_OF_A_CALL, MOST_VALUES_OF_NUMBERS, MOST_WAYS
from gaudit.watch.ways import without_numbers

_numbers = itertools.count()
_lock = threading.RLock()
_seen: set[Hashable] = set()
_ways: Counter[Hashable] = Counter()  # Of each function, and of each of its ways with the numbers left out.
_calls: Counter[Hashable] = Counter()
_warnings: set[str] = set()
_bytes = 0


class Obstacle(Exception):
    """Says why a call cannot be recorded."""


def count_call(function: Hashable) -> None:
    """Stop in place of the call after the last, so that the step with the last one still has its backward pass."""
    if orders.most_calls:
        _calls[function] += 1
        if _calls[function] > orders.most_calls and os.getpid() == orders.process:
            _stop_program()


def is_new(function: Function, way: Hashable) -> bool:
    """Whether this way of calling is to be recorded. That is true only once."""
    if (function, way) in _seen or os.getpid() != orders.process:
        return False
    family = function, without_numbers(way)
    with _lock:
        if _ways[function] >= MOST_WAYS:
            warn(f"{function.name} was called in more than {MOST_WAYS} ways, and only the first were audited")
        elif _ways[family] >= MOST_VALUES_OF_NUMBERS:
            warn(
                f"{function.name} was called with changing numbers, and the first {MOST_VALUES_OF_NUMBERS} were audited"
            )
        elif (function, way) not in _seen:
            _seen.add((function, way))
            _ways.update((function, family))
            return True
    return False


def require_room(size: int, what: str) -> None:
    if size > MOST_BYTES_OF_A_CALL:
        raise Obstacle(f"{what} take more than the {MOST_BYTES_OF_A_CALL >> 20} MiB that are kept of one call")
    if _bytes + size > MOST_BYTES:
        raise Obstacle(f"the calls before it have filled the {MOST_BYTES >> 30} GiB that are kept in all")


def add_call(call: Call) -> int:
    """Return the number by which more can be said of it."""
    return _write(call)


def add_outputs(number: int, outputs: tuple[int, ...]) -> None:
    _write((number, "outputs", outputs))


def add_upstream(number: int, position: int, upstream: Tensor) -> None:
    _write((number, position, upstream))


def warn(warning: str) -> None:
    if warning not in _warnings:
        _warnings.add(warning)
        with suppress(OSError):
            _write(warning)


@contextmanager
def recording(call: Call) -> Iterator[None]:
    """Whatever goes wrong in a recorder is for the report to say, and never for the program to see."""
    try:
        yield
    except Exception as error:
        try:
            add_call(call._replace(obstacle=_in_words(error)))
        except OSError as lost:
            print(f"gaudit: a call of {call.function.name} is lost: {lost.strerror}", file=sys.stderr)


@contextmanager
def installing(module: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"this version of {module} cannot be watched in full: {_in_words(error)}")


def _in_words(error: Exception) -> str:
    return str(error) if isinstance(error, Obstacle) else f"{type(error).__name__}: {' '.join(str(error).split())}"


def _write(entry: Any) -> int:
    global _bytes
    number = next(_numbers)
    path = os.path.join(orders.folder, str(number))
    with open(path, "wb") as file:
        pickle.dump(entry, file, pickle.HIGHEST_PROTOCOL)
        _bytes += file.tell()
    os.replace(path, f"{path}.entry")
    return number


def _stop_program() -> NoReturn:
    """An exception could be caught, as pytest would, and a `finally` could save a checkpoint over a good one."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError):
            stream and stream.flush()
    if multiprocessing := sys.modules.get("multiprocessing"):
        for child in multiprocessing.active_children():
            child.kill()
    os._exit(0)
