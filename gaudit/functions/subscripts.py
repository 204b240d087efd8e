"""`x[key]` and `x[key] = value`, with NumPy's basic and advanced indexing."""

import math
from typing import Any

import numpy as np

from gaudit.engine import Tensor, as_tensor, choices
from gaudit.engine.elementwise import where
from gaudit.engine.movement import broadcast_to, concat, embed
from gaudit.engine.rows import as_index, last_writer, take_rows
from gaudit.functions.axes import count_over, ravel, reduced_shape
from gaudit.functions.piecewise import as_kind_of
from gaudit.functions.registry import function, sample
from gaudit.functions.shapes import stack
from gaudit.records.dtypes import Shape
from gaudit.records.errors import Refusal

_IDS = {"value": [[2, 0], [-1, 2]], "dtype": "int64"}
_MASK = {"value": [[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], "dtype": "bool"}


def _as_array_index(item: Any) -> Tensor:
    if isinstance(item, list | tuple) and any(isinstance(each, Tensor | list | tuple) for each in item):
        return stack([_as_array_index(each) for each in item])
    if not isinstance(item, Tensor | list | tuple | int):
        raise Refusal(f"an index must be an integer, a slice, None, ..., a list or a tensor, not {item!r}")
    return as_tensor(item)


def _items(key: Any) -> list[Any]:
    """The key as a list in which every advanced index is a tensor."""
    return [
        item if item is None or item is ... or type(item) in (int, slice) else _as_array_index(item)
        for item in (key if isinstance(key, tuple) else (key,))
    ]


def _span(item: Any) -> int:
    """How many axes an item other than `...` consumes."""
    if isinstance(item, Tensor) and item.is_bool:
        return item.ndim
    return 0 if item is None or item is ... else 1


def _with_sizes(items: list[Any], shape: Shape) -> list[tuple[Any, Shape]]:
    """Pair each item with the sizes of the axes that it consumes, and check plain integers against them."""
    spare = len(shape) - sum(map(_span, items))
    if spare < 0:
        raise Refusal(f"{len(shape) - spare} indices are too many for shape {list(shape)}")
    if sum(item is ... for item in items) > 1:
        raise Refusal("an index can hold only one '...'")
    paired, axis = [], 0
    for item in items:
        sizes = shape[axis : axis + (spare if item is ... else _span(item))]
        if isinstance(item, int) and not -sizes[0] <= item < sizes[0]:
            raise Refusal(f"index {item} is out of range for an axis of size {sizes[0]}")
        paired.append((item, sizes))
        axis += len(sizes)
    return paired


def _flat_ids(index: Tensor, sizes: Shape) -> Tensor:
    """The positions that an advanced index selects in its axes, taken as one."""
    if not index.is_bool:
        return as_index(index, sizes[0])
    if index.shape != sizes:
        raise Refusal(f"a mask of shape {list(index.shape)} does not match axes of sizes {list(sizes)}")
    return positions_of(index)


def positions_of(mask: Tensor) -> Tensor:
    """Where the flattened mask holds."""
    # A graph's shapes are fixed, so the count is too. Sorting keeps the mask among the result's choices.
    return choices.argsort(~ravel(mask))[: int(mask.settle().sum())]


def _advanced(x: Tensor, paired: list[tuple[Any, Shape]]) -> Tensor:
    """Apply the slices, then gather with all the other indices at once."""
    basic: list[Any] = []
    places: list[int] = []  # Where the advanced indices stand in the key.
    axes: list[int] = []  # Their axes, after slicing.
    ids = as_tensor(0)  # The positions that they select in those axes, taken as one.
    start = 0  # How many axes come before the first of them.
    for place, (item, sizes) in enumerate(paired):
        if isinstance(item, Tensor | int):
            own = _flat_ids(as_tensor(item), sizes)
            if places:
                ids = ids * math.prod(sizes) + own
            else:
                ids, start = own, len(basic)
            places.append(place)
            axes.extend(range(len(basic), len(basic) + len(sizes)))
        basic.extend([item] if item is None or isinstance(item, slice) else [slice(None)] * len(sizes))

    sliced = x if all(item == slice(None) for item in basic) else x[tuple(basic)]
    others = [axis for axis in range(sliced.ndim) if axis not in axes]
    table_shape = (count_over(sliced, axes), *reduced_shape(sliced.shape, axes, keepdims=False))
    taken = take_rows(sliced.transpose([*axes, *others]).reshape(table_shape), ids)
    if places[-1] - places[0] >= len(places):  # NumPy leaves the axes of indices that stand apart in front.
        return taken
    before = range(ids.ndim, ids.ndim + start)
    return taken.transpose([*before, *range(ids.ndim), *range(before.stop, taken.ndim)])


def overwrite(x: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    """Write the values at flat positions of the same shape. Where a position repeats, the last write wins."""
    pool = concat([ravel(x), ravel(as_kind_of(values, x))], 0)
    return take_rows(pool, last_writer(ravel(positions), count=x.size)).reshape(x.shape)


@function(
    *(
        sample(f"x[{key}]", x=(3, 4, 3), ids=_IDS, mask=_MASK)
        for key in (
            *("1", "-1, 1:3", "::-1, None, ..., ::2", "2:1", "0, 1, 2"),
            *("ids", ":, ids, 1:", "ids, :, [0, 1]", "0, :, ids", "None, ..., ids, ids", "[]"),
            *("mask", "mask, [0]", "x > 0", ":, [True, False, True, True]"),
        )
    )
)
def getitem(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, as in NumPy: integers, slices, `None`, `...`, lists, integer tensors and masks."""
    items = _items(key)
    paired = _with_sizes(items, x.shape)
    return _advanced(x, paired) if any(isinstance(item, Tensor) for item in items) else x[tuple(items)]


@function(
    sample("x[1:3] = v", x=(4, 3), v=(3,)),
    sample("x[::-1, 0] = v", x=(4, 3), v=(1, 4)),
    sample("x[x > 0] = 0.5", x=(4, 3)),
    sample("x[mask] = v", x=(3, 4), mask=_MASK, v=(4,)),
    sample("x[[2, 0], 1:] = v", x=(4, 3), v=(2, 1)),
    sample("x[0] *= x[1]", x=(2, 3)),
)
def setitem(x: Tensor, key: Any, value: Tensor) -> Tensor:
    """`x[key] = value`, which gives `x` a new value. Of writes to one place, only the last has a gradient."""
    items = _items(key)
    paired = _with_sizes(items, x.shape)
    value = as_kind_of(value, x)
    match paired:
        case [(Tensor(is_bool=True) as mask, sizes)] if mask.shape == sizes and value.size == 1:
            return where(mask.reshape(sizes + (1,) * (x.ndim - mask.ndim)), value.reshape(()), x)

    positions = getitem(as_tensor(np.arange(x.size).reshape(x.shape)), tuple(items))
    extra = max(value.ndim - positions.ndim, 0)
    if math.prod(value.shape[:extra]) == 1:
        value = value.reshape(value.shape[extra:])
    value = broadcast_to(value, positions.shape)
    if any(isinstance(item, Tensor) for item in items):
        return overwrite(x, positions, value)
    written = np.zeros(x.shape, bool)
    written[tuple(items)] = True
    return where(written, embed(value, key=tuple(items), shape=x.shape), x)
