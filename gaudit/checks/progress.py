"""Lets a caller watch one long case. Checks still print nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Watcher: TypeAlias = Callable[[str, int, int], None]  # (what is being done, steps done, steps in all)

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_edge_watcher: ContextVar[Callable[[str], object] | None] = ContextVar("edge_watcher", default=None)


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


@contextmanager
def watching_edges(watcher: Callable[[str], object]) -> Iterator[None]:
    """Tell the words of each edge before it is tried, and "" after it. A process that dies there can say no more."""
    token = _edge_watcher.set(watcher)
    try:
        yield
    finally:
        _edge_watcher.reset(token)


@contextmanager
def trying(edge: str) -> Iterator[None]:
    """Mark whatever is raised inside with the words of this edge."""
    tell = _edge_watcher.get() or (lambda _: None)
    tell(edge)
    try:
        yield
    except BaseException as error:
        vars(error)["edge"] = edge
        raise
    finally:
        tell("")
