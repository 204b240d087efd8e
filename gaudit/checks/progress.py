"""Lets a caller watch one long case. Checks still print nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Watcher: TypeAlias = Callable[[str, int, int], None]  # (what is being done, steps done, steps in all)

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def announce(text: str, done: int = 0, total: int = 1) -> None:
    if watcher := _watcher.get():
        watcher(text, done, total)
