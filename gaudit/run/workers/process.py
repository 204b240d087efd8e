"""One worker process, from its start to its end. It is a pool of its own, so that its death breaks no other."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any, Literal, TypeVar

from loky import BrokenProcessPool, ProcessPoolExecutor
from loky.process_executor import ShutdownExecutorError

from gaudit.records.blas import ONE_BLAS_THREAD
from gaudit.run.workers import inside, system
from gaudit.run.workers.relay import Relay

T = TypeVar("T")
_TICK = 0.05
_SECONDS_TO_LEAVE = 2.0
_UNLESS_SET = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # JAX would take three quarters of a GPU for each worker.
_spawning = threading.Lock()


class WorkerLost(Exception):
    def __init__(self, cause: Literal["died", "timed out", "flooded"]) -> None:
        super().__init__(cause)
        self.cause = cause


class WorkerProcess:
    def __init__(self, echo: Callable[[str], None], cores: int = 1) -> None:
        output, writing = os.pipe()
        workers_output = system.sendable(writing)
        workers_lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        defaults = _UNLESS_SET | {"OMP_NUM_THREADS": str(cores)}
        environment = {name: os.environ.get(name) or value for name, value in defaults.items()} | ONE_BLAS_THREAD
        environment["MKL_NUM_THREADS"] = environment["OMP_NUM_THREADS"]  # PyTorch puts this one first.
        with workers_output, workers_lifeline, _safe_to_spawn() as safe_path:
            arguments = (workers_output, workers_lifeline, safe_path)
            self._pool = ProcessPoolExecutor(1, initializer=inside.settle_in, initargs=arguments, env=environment)
            with system.spawning():
                self._call: Future[Any] = self._pool.submit(os.getpid)
        self._process: BaseProcess = next(iter(self._pool._processes.values()))
        assert self._process.pid is not None
        self._family = system.Family(self._process.pid)
        self._stopping = threading.Lock()
        self.relay = Relay(output, echo)
        self.modules: set[str] = set()  # Those that it has been asked to import.
        self.has_run_subjects = False

    @property
    def exit_code(self) -> int | None:
        """None while it runs, and minus the signal's number if one ended it."""
        return self._process.exitcode

    @property
    def is_running(self) -> bool:
        return self.exit_code is None and not self._lifeline.closed

    def call(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """Return the function's result, or stop the process and raise `WorkerLost`."""
        self.relay.begin_call()
        try:
            self._call = call = self._pool.submit(function, *arguments)
            self._await(call, time.monotonic() + seconds)
            result: T = call.result()
        except (BrokenProcessPool, ShutdownExecutorError):
            self.stop()
            raise WorkerLost("died") from None
        except WorkerLost:
            self.stop()
            raise
        return result

    def _await(self, call: Future[Any], deadline: float) -> None:
        while not wait([call], _TICK).done and not self.relay.is_flooded:
            if self.exit_code is not None:  # loky misses this while a fork of the worker lives on.
                raise WorkerLost("died")
            if time.monotonic() > deadline:
                raise WorkerLost("timed out")
        if call.done() and call.exception() is None:
            self.relay.await_end_of_call(_SECONDS_TO_LEAVE)
        if self.relay.is_flooded:
            raise WorkerLost("flooded")

    def stop(self) -> None:
        """End the process and all that it started. An idle one gets a moment to run its exit handlers."""
        with self._stopping:
            if self._lifeline.closed:
                return
            if self.exit_code is not None:
                self._family.end()
            is_idle = self._call.done() and self.exit_code is None
            self._pool.shutdown(wait=not is_idle, kill_workers=not is_idle)
            if is_idle:
                self.relay.await_last_writer(_SECONDS_TO_LEAVE)
            self._family.end()
            self._lifeline.close()
            self.relay.await_last_writer(_SECONDS_TO_LEAVE)


@contextmanager
def _safe_to_spawn() -> Iterator[str | None]:
    """Yield the user's own PYTHONSAFEPATH, while it is set for the processes that loky starts.

    Without it they import from the current directory first, where a stranger's `argparse.py` would run unasked.
    """
    with _spawning:
        safe_path = os.environ.get("PYTHONSAFEPATH")
        os.environ["PYTHONSAFEPATH"] = "1"
        # Dask's workers are daemons, which may have no children lest they be orphaned. Ours have a lifeline.
        this_process = multiprocessing.current_process()
        was_daemon, this_process.daemon = this_process.daemon, False
        try:
            yield safe_path
        finally:
            this_process.daemon = was_daemon
            if safe_path is None:
                del os.environ["PYTHONSAFEPATH"]
            else:
                os.environ["PYTHONSAFEPATH"] = safe_path
