"""Measuring the memory that Python and NumPy allocate for a subject."""

import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_BYTES_PER_ELEMENT = 4 * 8  # A formula holds some four arrays of float64 at once.


@contextmanager
def traced(tell: Callable[[int], object]) -> Iterator[None]:
    """At the end, tell about how many elements the largest array had. Only the peak of all memory is known."""
    is_ours = not tracemalloc.is_tracing()
    tracemalloc.start()
    tracemalloc.reset_peak()
    before, _ = tracemalloc.get_traced_memory()
    try:
        yield
    finally:
        tell((tracemalloc.get_traced_memory()[1] - before) // _BYTES_PER_ELEMENT)
        if is_ours:
            tracemalloc.stop()
