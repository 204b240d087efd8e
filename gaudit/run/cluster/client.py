"""This end of a run on a Dask cluster."""

import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from gaudit.records.case import Case
from gaudit.records.errors import GauditError
from gaudit.records.findings import Finding
from gaudit.run.cluster.remote import release_workers, run_chunk
from gaudit.run.task import Outcome, Task, lost

_SECONDS_TO_CONNECT = 10
_SECONDS_WITHOUT_WORKERS = 60
_TICK = 0.5
_HINT = "see that the cluster is up, and that its workers have the same version of gaudit"


class Cluster:
    """A connection to a scheduler, and a runner that any number of threads may use at once."""

    def __init__(self, address: str, echo: Callable[[str], None]) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise GauditError("--scheduler needs Dask", hint="install it with: pip install distributed") from None
        try:
            self._client: Any = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise GauditError(f"cannot reach a Dask scheduler at '{address}'", hint=str(error)) from None
        self._echo = echo
        self._run = uuid.uuid4().hex
        self._last_staffed = time.monotonic()
        self._last_counted = -math.inf
        self._threads = 0
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        with suppress(Exception):  # A cluster that has gone has nothing left to release.
            self._client.run(release_workers, self._run, on_error="ignore", callback_timeout=_SECONDS_TO_CONNECT)
        self._client.close()

    def threads(self) -> int:
        """How many cases the cluster can run at once. It may grow and shrink."""
        now = time.monotonic()
        if now > self._last_counted + _TICK:
            self._threads = self._count_threads()
            self._last_counted = now
            if self._threads:
                self._last_staffed = now
        return self._threads

    def prepare(self, case: Case) -> bool:
        return True

    def run(self, task: Task, cases: Sequence[Case]) -> list[Outcome]:
        try:
            outcomes, printed = self._compute(task, cases)
        except Exception as error:
            from distributed import KilledWorker

            if isinstance(error, KilledWorker) and len(cases) > 1:
                return self.run(task, cases[:1])
            message = f"the Dask cluster could not run this case: {type(error).__name__}: {error}"
            finding = Finding("cluster-error", "error", message, hint=_HINT)
            return [lost(case, finding) for case in cases]
        if printed:
            self._echo(printed)
        return outcomes

    def close(self) -> None:
        pass  # The connection outlives its runners.

    def _count_threads(self) -> int:
        try:
            return int(sum(self._client.nthreads(callback_timeout=_SECONDS_TO_CONNECT).values()))
        except Exception:  # A scheduler that does not answer has none to offer.
            return 0

    def _compute(self, task: Task, cases: Sequence[Case]) -> tuple[list[Outcome], str]:
        self._require_workers()
        # Dask repeats a task whose worker has died. It would search arguments for its own keys, so they are bound.
        bound = partial(run_chunk, self._run, task, cases, os.getcwd())
        future = self._client.submit(bound, key=f"gaudit-{uuid.uuid4().hex}")
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        while not done.wait(_TICK):
            self._require_workers()
        result: tuple[list[Outcome], str] = future.result()
        return result

    def _require_workers(self) -> None:
        if self._closed.is_set() or self._client.status in ("closing", "closed"):
            raise ConnectionError("the connection to the scheduler is lost")
        if not self.threads() and time.monotonic() > self._last_staffed + _SECONDS_WITHOUT_WORKERS:
            raise TimeoutError(f"it has had no worker for {_SECONDS_WITHOUT_WORKERS} s")
