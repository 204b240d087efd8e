"""Large arrays on recycled memory. The first write to a fresh page costs more than most kernels spend on it."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from gaudit.records.dtypes import Array

SMALLEST = 1 << 19  # Elements. Smaller blocks are recycled well enough by `malloc`.
_MOST_SPARE = 1 << 25  # Elements in all the blocks that are kept while no array uses them.

_spare: deque[Array] = deque()  # Its appends and pops need no lock.


def empty(shape: Sequence[int]) -> Array:
    """A float64 array as from `np.empty`, whose memory is used again once it and all its views are gone."""
    size = math.prod(shape)
    if not SMALLEST <= size <= _MOST_SPARE:
        return np.empty(shape)
    block = _take(size)
    lease = np.asarray(block.data)  # Its base is no array, so its views hold on to it and not to the block.
    weakref.finalize(lease, _give_back, block).atexit = False
    return lease.reshape(shape)


def _take(size: int) -> Array:
    """A spare block of this size, or else a new one."""
    with suppress(IndexError):  # Another thread may empty the queue.
        for _ in range(len(_spare)):
            if (block := _spare.popleft()).size == size:
                return block
            _spare.append(block)
    return np.empty(size)


def _give_back(block: Array) -> None:
    _spare.append(block)
    with suppress(IndexError):
        while sum(each.size for each in _spare.copy()) > _MOST_SPARE:
            _spare.popleft()
