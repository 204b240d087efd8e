"""Measuring the memory that Python and NumPy allocate for a subject."""

import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def traced(tell: Callable[[int], object]) -> Iterator[None]:
    """At the end, tell the most bytes that were held at once, beyond those at the start."""
    is_ours = not tracemalloc.is_tracing()
    tracemalloc.start()
    tracemalloc.reset_peak()
    before, _ = tracemalloc.get_traced_memory()
    try:
        yield
    finally:
        tell(tracemalloc.get_traced_memory()[1] - before)
        if is_ours:
            tracemalloc.stop()
