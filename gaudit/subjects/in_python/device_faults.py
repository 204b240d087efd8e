"""Errors of a GPU that are no refusals of the inputs: it has crashed, or it is full."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gaudit.records.errors import DeviceFault, GauditError, LimitExceeded

# As CUDA and HIP describe them. PyTorch, Triton, JAX and CuPy pass these words on, in exceptions of many types.
_STICKY = re.compile(
    r"(cuda|\bhip).*?(illegal[ _](memory access|address|instruction)|misaligned[ _]address|device-side assert"
    r"|unspecified launch failure|error_launch_failed|launch timed out|hardware stack error|invalid program counter"
    r"|not supported on global/shared address space|uncorrectable ECC error)( was encountered| triggered)?",
    re.IGNORECASE,
)
_FULL = re.compile(r"OutOfMemoryError|RESOURCE_EXHAUSTED|(CUDA|HIP|XPU|MPS).{0,30}out of memory")
_LONGEST_SEARCH = 4_000


@contextmanager
def device_faults() -> Iterator[None]:
    """A GPU runs behind its caller, so the error may arise in the subject's code or as we read its results."""
    try:
        yield
    except Exception as error:
        if _FULL.search(str(error)[:_LONGEST_SEARCH]):
            raise LimitExceeded(
                "the device ran out of memory", hint="use smaller shapes, or free some of it"
            ) from error
        if not (found := _STICKY.search(str(error)[:_LONGEST_SEARCH])):
            raise
        location, hint = (error.location, error.hint) if isinstance(error, GauditError) else (None, None)
        raise DeviceFault(f"the subject crashed its device: {found[0]}", location, hint) from error
