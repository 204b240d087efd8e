"""Arithmetic on large tensors, one block at a time, on the device where they lie and on all of its cores.

A function of blocks gets `xp`, which is `numpy`, `torch` or `jax.numpy`, and uses only the names that all three have.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gaudit.engine import threads
from gaudit.records.dtypes import Array
from gaudit.records.tensors import Tensor, is_torch, to_numpy

T = TypeVar("T")
Namespace: TypeAlias = Any
# The components of one tensor, with a row for each upstream: a matrix, or a list of flat tensors.
Rows: TypeAlias = Any

_IN_NUMPY, _IN_TORCH, _ON_AN_ACCELERATOR = 1 << 15, 1 << 17, 1 << 22  # Columns of a block.


def in_blocks(function: Callable[..., T], *operands: Rows, multiple: int = 1) -> list[T]:
    """Call `function(xp, *blocks)` for each block of columns, in float64. Blocks are a `multiple` of columns wide.

    An operand after the first may be None, or a function that makes the columns in a slice.
    """
    count = len(operands[0][0])
    if count <= _IN_NUMPY and all(each is None or type(each) is np.ndarray or callable(each) for each in operands):
        return [function(np, *(each(slice(0, count)) if callable(each) else each for each in operands))]
    xp, device, width = _where_they_lie([each[0] for each in operands if each is not None and not callable(each)])
    width = max(width // multiple, 1) * multiple
    parts = [slice(start, min(start + width, count)) for start in range(0, max(count, 1), width)]
    results: list[Any] = [None] * len(parts)

    def work(first: int, last: int) -> None:
        with np.errstate(all="ignore"), sys.modules["jax"].enable_x64(True) if _is_jax(xp) else nullcontext():
            for at in range(first, last):
                results[at] = function(xp, *(_block(each, parts[at], xp, device) for each in operands))

    threads.share(work, len(parts), count if xp is np else 0)  # PyTorch and JAX have threads of their own.
    return results


def mask_of(function: Callable[..., Tensor], *operands: Rows | None) -> Array:
    """Apply an elementwise test, and return its outcome as a NumPy array."""
    return np.concatenate(in_blocks(lambda xp, *blocks: to_numpy(function(xp, *blocks)), *operands), -1)


def columns_of(rows: Rows, columns: Array | slice = slice(None)) -> Array:
    """Return some of the columns, or all, as a NumPy matrix."""
    if isinstance(rows, np.ndarray):
        return to_numpy(rows[:, columns])
    return np.array([to_numpy(row[columns]) for row in rows])


def largest_of(rows: Rows) -> Array:
    """The largest magnitude in each row, which is NaN if any is."""
    if isinstance(rows, np.ndarray) or not len(rows[0]):
        return np.asarray(np.maximum(np.max(rows, 1, initial=0.0), -np.min(rows, 1, initial=0.0)))
    return np.ravel(np.max(in_blocks(lambda xp, block: to_numpy(xp.amax(abs(block), 1)), rows), 0))


def are_equal(first: Rows, second: Rows) -> bool:
    return all(in_blocks(lambda _, one, other: bool((one == other).all()), first, second))


def _where_they_lie(tensors: Sequence[Tensor]) -> tuple[Namespace, Any, int]:
    """Choose the library and the device that compute, and the width of a block."""
    for tensor in tensors:
        if is_torch(tensor) and tensor.device.type != "mps":  # Which has no float64.
            return sys.modules["torch"], tensor.device, _IN_TORCH if tensor.device.type == "cpu" else _ON_AN_ACCELERATOR
        if not (is_torch(tensor) or isinstance(tensor, np.ndarray)):
            return tensor.__array_namespace__(), tensor.device, _ON_AN_ACCELERATOR
    return np, None, _IN_NUMPY


def _is_jax(xp: Namespace) -> bool:
    return xp is sys.modules.get("jax.numpy")


def _block(operand: Rows | None, part: slice, xp: Namespace, device: Any) -> Tensor | None:
    def moved(piece: Tensor) -> Tensor:
        if not (is_torch(piece) and xp is sys.modules["torch"]) and not (_is_jax(xp) and not is_torch(piece)):
            piece = to_numpy(piece)
            piece = piece if xp is np or piece.flags.writeable else piece.copy()  # PyTorch would warn.
        return xp.asarray(piece, dtype=None if piece.dtype == np.bool_ else xp.float64, device=device)

    if operand is None:
        return None
    if isinstance(operand, list):
        return xp.stack([moved(row[part]) for row in operand])
    return moved(operand(part) if callable(operand) else operand[:, part])
