"""Axes as ONNX's operators name and rearrange them."""

import math
from collections.abc import Sequence

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import exact_remainder
from gaudit.engine.graph import is_unfolded
from gaudit.functions.axes import checked_axis
from gaudit.records.errors import Refusal

_SLICED_DIRECTLY = 4


def aligned(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shape a vector so that it broadcasts along one axis of a tensor of this rank."""
    return vector.reshape((vector.size,) + (1,) * (rank - 1 - checked_axis(axis, rank)))


def as_matrix(x: Tensor, axis: int) -> Tensor:
    """Merge the axes before `axis` into rows, and the others into columns."""
    split = axis if axis == x.ndim else checked_axis(axis, x.ndim)
    return x.reshape((math.prod(x.shape[:split]), math.prod(x.shape[split:])))


def axes_from(axis: int, rank: int) -> tuple[int, ...]:
    return tuple(range(checked_axis(axis, rank), rank))


def unstacked(x: Tensor) -> list[Tensor]:
    """Split along the first axis. It halves, since the gradient of each slice is as large as what it was cut from."""
    count = x.shape[0]
    if count <= _SLICED_DIRECTLY:
        return [x[position] for position in range(count)]
    return unstacked(x[: count // 2]) + unstacked(x[count // 2 :])


def pairs(pads: Sequence[int], rank: int) -> list[tuple[int, int]]:
    """Turn ONNX's list of all beginnings and then all ends into (before, after) for each axis."""
    if len(pads) != 2 * rank:
        raise Refusal(f"the pads must be {2 * rank} numbers, not {list(pads)}")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def note_strides(sizes: Sequence[int], strides: Sequence[int]) -> None:
    """What a stride leaves over decides a shape. Settle it, for a recording that must hold at other sizes."""
    for size, stride in zip(sizes, strides, strict=False) if is_unfolded() else ():
        if abs(stride) > 1:
            exact_remainder(size, stride).settle()


def note_bounds(size: int, *bounds: int) -> None:
    """So does whether a slice reaches past the end of its axis."""
    for bound in bounds if is_unfolded() else ():
        (as_tensor(size) < min(abs(bound), 2**62)).settle()
