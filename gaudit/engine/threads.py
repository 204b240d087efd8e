"""When the compiled kernels are worth loading, and how their work is shared among threads.

Work is split by output, never by input, so each sum keeps its order and each bit is the same at any thread count.
The kernels release the GIL and run on plain threads, which allows more threads than cores.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

from gaudit.engine import buffers
from gaudit.records.dtypes import Array

# NumPy handles about this many elements in the time that it takes to import Numba and load its cache.
_WORK_THAT_REPAYS_LOADING = 100_000_000
_WORK_PER_THREAD = 200_000
_WORK_FOR_NUMPY_THREADS = 2_000_000

_forced: ContextVar[int | None] = ContextVar("threads", default=None)
_work_so_far = 0


@contextmanager
def exactly(count: int) -> Iterator[None]:
    """Run every compiled kernel, at any size, on `count` threads. BLAS gets one, since its bits depend on the count."""
    from threadpoolctl import threadpool_limits

    token = _forced.set(count)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        _forced.reset(token)


def compiled_kernels(work: int) -> ModuleType | None:
    """Return the Numba kernels, or None while the NumPy path, which gives the same bits, is the cheaper one."""
    global _work_so_far
    _work_so_far += work
    if _forced.get() or _work_so_far >= _WORK_THAT_REPAYS_LOADING or "gaudit.engine.kernels" in sys.modules:
        from gaudit.engine import kernels

        return kernels
    return None


def share(kernel: Callable[..., None], outputs: int, work: int, *args: Any) -> None:
    """Call `kernel(start, stop, *args)` on ranges that together cover `outputs`, one range a thread."""
    count = _forced.get() or min(usable_cores(), outputs, work // _WORK_PER_THREAD)
    if count <= 1:
        kernel(0, outputs, *args)
        return
    from concurrent.futures import ThreadPoolExecutor

    ranges = list(pairwise(outputs * part // count for part in range(count + 1)))
    # A pool for each range, since one pool would hand a finished thread the next range.
    pools = [ThreadPoolExecutor(1) for _ in ranges[1:]]
    running = [pool.submit(kernel, *limits, *args) for pool, limits in zip(pools, ranges[1:], strict=True)]
    kernel(*ranges[0], *args)
    for pool, future in zip(pools, running, strict=True):
        pool.shutdown()
        future.result()


def by_rows(ufunc: Callable[..., Array]) -> Callable[..., Array]:
    """Share a NumPy function among threads when its arguments are large. It must treat each last axis on its own."""

    def kernel(*args: Array) -> Array:
        shape = args[0].shape
        if args[0].size < _WORK_FOR_NUMPY_THREADS or any(arg.shape != shape or arg.dtype.kind != "f" for arg in args):
            return ufunc(*args)
        result, axis = buffers.empty(shape), int(np.argmax(shape[:-1]))

        def fill(start: int, stop: int) -> None:
            rows = (*[slice(None)] * axis, slice(start, stop))
            with np.errstate(all="ignore"):
                ufunc(*(arg[rows] for arg in args), out=result[rows])

        share(fill, shape[axis], result.size)
        return result

    return kernel


def usable_cores() -> int:
    """The cores that this process may use. A worker's share of them is set in OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit)) if limit.isdigit() and int(limit) else cores
