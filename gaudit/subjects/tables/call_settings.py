"""Reading the settings of library functions, for the tables of both frameworks."""

from collections.abc import Sequence

from gaudit.functions.axes import as_tuple
from gaudit.records.dtypes import Shape


def axes_of(axis: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """The axes of a reduction, none of them negative. A 0-d tensor has none, even if one is named."""
    return tuple(range(rank)) if axis is None or not rank else tuple(each % rank for each in as_tuple(axis))


def softmax_axes(axis: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    return axes_of((0 if rank in (1, 3) else 1) if axis is None else axis, rank)


def broadcast_shape(shape: Shape, wanted: int | Sequence[int]) -> Shape:
    """The shape that `broadcast_to` asks for, with each -1 filled in."""
    sizes = as_tuple(wanted)
    return tuple(shape[axis] if size == -1 else size for axis, size in enumerate(sizes, -len(sizes)))
