"""The memory limit, asked before a tensor is allocated."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from gaudit.records.errors import LimitExceeded

_BYTES_PER_ELEMENT = 8
# An audit holds its recorded values, and beside them gradients, probes and replays of the same size.
_WORKING_COPIES = 4
# What Python holds to record, differentiate and report one part of a tensor, even an empty one.
_BYTES_PER_PART = 6 << 10
_limit: ContextVar[int | None] = ContextVar("memory_limit", default=None)


class OutOfMemory(LimitExceeded):
    """`needed` is in bytes."""

    needed = 0


@contextmanager
def memory_limit(size: int | None) -> Iterator[None]:
    """Limit the work inside to `size` bytes, or with None to what the machine offers."""
    token = _limit.set(size)
    try:
        yield
    finally:
        _limit.reset(token)


def reserve(shape: Sequence[int], beside: int = 0) -> None:
    """Refuse a tensor of this shape if it would not fit `beside` so many elements that are already held.

    An empty axis counts as 1, since a sum over it or a loop over the others costs that much.
    """
    elements = math.prod(shape) or math.prod(size or 1 for size in shape)
    if (needed := (elements + beside) * _BYTES_PER_ELEMENT * _WORKING_COPIES) > _current_limit():
        raise exceeded(f"a tensor of shape {list(shape)}{' beside those before it' * bool(beside)}", needed)


def reserve_parts(count: int) -> None:
    """Refuse to cut a tensor into more parts than can be kept track of."""
    reserve_bytes(count * _BYTES_PER_PART, f"a tensor in {count:,} parts")


def reserve_vectors(count: int, size: int) -> None:
    reserve_bytes(count * size * _BYTES_PER_ELEMENT, f"{size:,} elements of inputs and outputs")


def reserve_bytes(needed: int, what: str) -> None:
    if not fits(needed):
        raise exceeded(what, needed)


def fits(needed: int) -> bool:
    return needed <= _current_limit()


def _current_limit() -> int:
    return _limit.get() or _available()


def exceeded(what: str, needed: int) -> OutOfMemory:
    error = OutOfMemory(
        f"with {what} the audit needs about {_spell(needed)} of memory, "
        f"which is more than the limit of {_spell(_current_limit())}",
        hint="use smaller shapes, or raise --max-memory",
    )
    error.needed = needed
    return error


def room_for(size: int) -> int:
    """How many tensors of so many elements `reserve` would admit."""
    return (_limit.get() or _available()) // (max(size, 1) * _BYTES_PER_ELEMENT * _WORKING_COPIES)


@cache
def _available() -> int:
    try:
        import resource

        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        return min([physical, *_container_caps(), *(cap for cap in caps if cap > 0)])
    except (ImportError, ValueError):
        return 16 << 30


def _container_caps() -> Iterator[int]:
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # Control groups, versions 2 and 1.
        with suppress(OSError, ValueError):
            yield int(Path("/sys/fs/cgroup", name).read_text())


def _spell(size: int) -> str:
    if size >= 1 << 70:
        return "more than a zettabyte"
    return f"{size / (1 << 30):,.1f} GiB" if size >= 1 << 30 else f"{size / (1 << 20):.3g} MiB"
