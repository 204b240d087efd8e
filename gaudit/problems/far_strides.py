"""Rows so far apart that an offset passes 2**31, in memory that is reserved and never touched."""

import math
import mmap
import sys
from contextlib import suppress

from gaudit.records.dtypes import Shape
from gaudit.records.errors import LimitExceeded

FAR = 2**31  # Elements.
_MOST_ROWS = 2**14  # Each touches a page of its own.
_ALIGNMENT = 64
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def far_strides(shape: Shape) -> tuple[list[int], int]:
    """Return strides that stretch each axis but the last, and how many elements they span."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if shape[axes[0]] > _MOST_ROWS:
        raise LimitExceeded(f"{shape[axes[0]]:,} rows are too many to hold far apart")
    unit = math.lcm(math.prod(shape), _ALIGNMENT)  # With gaps that are multiples of this, no two elements meet.
    for axis in axes[:-1] or axes:
        if math.prod(shape[: axis + 1]) <= _MOST_ROWS:
            strides[axis] += -(-FAR // ((shape[axis] - 1) * unit)) * unit
    strides[: axes[0]] = [strides[axes[0]] * shape[axes[0]]] * axes[0]
    return strides, 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def untouched(span: int, itemsize: int) -> memoryview:
    """Reserve zeros for so many elements. As many lie before them, where an offset that wraps will land."""
    if sys.platform == "win32":
        raise LimitExceeded("Windows commits all the memory that is mapped")
    before = -(-span // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        memory = mmap.mmap(-1, 2 * before * itemsize, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    except (OSError, OverflowError) as error:
        raise LimitExceeded(f"the system does not reserve that much memory: {error}") from None
    for advice in ("MADV_NOHUGEPAGE", "MADV_DONTDUMP"):
        with suppress(AttributeError, OSError):
            memory.madvise(getattr(mmap, advice))
    return memoryview(memory)[before * itemsize :]
