"""A progress bar on a terminal. It appears, and Rich is loaded, only once a run has lasted a moment."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gaudit.checks.progress import watching
from gaudit.records.results import CaseResult
from gaudit.report.escaping import visible
from gaudit.run.session import Progress
from gaudit.terminal import streams

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BEFORE_SHOWING = 0.7
_SECONDS_BETWEEN_FRAMES = 0.15
_LONGEST_LABEL = 40


@contextmanager
def progress_for(verbosity: int) -> Iterator[Progress]:
    if verbosity < 0 or not streams.is_terminal(sys.stderr):
        yield _Log()
        return
    bar = _Bar()
    try:
        with watching(bar.within_case):
            yield bar
    finally:
        bar.close()


class _Log(Progress):
    def echo(self, text: str) -> None:
        streams.tell(text)


class _Bar(Progress):
    """The run only counts; a thread of the bar's own draws."""

    def __init__(self) -> None:
        self._done = 0
        self._failed = 0
        self._total: int | None = None
        self._step: tuple[str, int, int] | None = None
        self._display: rich.progress.Progress | None = None
        self._closed = threading.Event()
        self._drawing = threading.Lock()

    def begin(self, count_cases: Callable[[], int]) -> None:
        threading.Thread(target=self._draw, args=(count_cases,), daemon=True).start()

    def finished(self, result: CaseResult) -> None:
        self._done += 1
        self._failed += result.verdict in ("fail", "error")
        self._step = None

    def within_case(self, text: str, done: int, total: int) -> None:
        self._step = (text, done, total)

    def echo(self, text: str) -> None:
        with self._drawing:
            if self._display is None:
                streams.tell(text)
            else:
                self._display.console.out(text.removesuffix("\n"), highlight=False)

    def close(self) -> None:
        self._closed.set()
        with self._drawing:
            if self._display is not None:
                self._display.stop()

    def _count(self, count_cases: Callable[[], int]) -> None:
        self._total = count_cases()

    def _draw(self, count_cases: Callable[[], int]) -> None:
        if self._closed.wait(_SECONDS_BEFORE_SHOWING):
            return
        threading.Thread(target=self._count, args=(count_cases,), daemon=True).start()
        display = _display()
        cases, step = display.add_task("", total=None), display.add_task("", visible=False)
        while not self._closed.wait(_SECONDS_BETWEEN_FRAMES):
            label = f"cases ({self._failed} failing)" if self._failed else "cases"
            display.update(cases, description=label, completed=self._done, total=self._total)
            text, done, total = self._step or ("", 0, 0)
            display.update(
                step, description=visible(text)[:_LONGEST_LABEL], completed=done, total=total, visible=total > 0
            )
            with self._drawing:
                if not self._closed.is_set():
                    self._display = display
                    display.start()
                    display.refresh()


def _display() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True, color_system="auto" if streams.has_colour(sys.stderr) else None),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
