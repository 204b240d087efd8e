"""Running cases from this process: gaudit's own code right here, and foreign code in a worker."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from gaudit.records.blas import ONE_BLAS_THREAD
from gaudit.records.case import Case
from gaudit.run.task import Outcome, Runner, Task, foreign_kinds
from gaudit.run.watchdog import Watchdog, run_watched


def to_standard_error(text: str) -> None:
    with suppress(OSError, ValueError, AttributeError):  # A closed or absent stream must not stop the run.
        sys.stderr.write(text)
        sys.stderr.flush()


class LocalRunner:
    """`echo` receives what subjects print. `cores` are those that a worker's framework may use."""

    def __init__(self, echo: Callable[[str], None] = to_standard_error, cores: int = 1) -> None:
        self._echo = echo
        self._cores = cores
        self._watchdog = Watchdog()
        self._worker: Runner | None = None

    def prepare(self, case: Case) -> bool:
        return True

    def run(self, task: Task, cases: Sequence[Case]) -> list[Outcome]:
        if not foreign_kinds(cases[0]):
            return run_watched(task, cases, self._watchdog)
        if self._worker is None:
            from gaudit.run.workers.worker import Worker

            self._worker = Worker(self._echo, cores=self._cores)
        return self._worker.run(task, cases)

    def close(self) -> None:
        self._watchdog.close()
        if self._worker is not None:
            self._worker.close()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS gives other bits at other thread counts, and the evidence must be the same at any `-j`."""
    if ONE_BLAS_THREAD.items() <= os.environ.items():  # The command sets these before it loads NumPy.
        yield
        return
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, user_api="blas"):
        yield
