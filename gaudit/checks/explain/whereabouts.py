"""Where in a tensor the wrong components lie, in words. A description is given only if it is exactly true."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from gaudit.records.dtypes import Array, Shape
from gaudit.records.findings import first_few
from gaudit.records.pairs import natural_shape

_NEARLY_ALL = 0.9  # Of the sum of squares.
_MOST_LISTED = 4
_FEWEST_IN_A_SAMPLE = 4


def describe_place(name: str, wrong: Array, matters: Array, inputs: Mapping[str, Array]) -> str:
    """`wrong` is a mask in the input's shape. `matters` marks the components at which a fault could show at all."""
    count = int(wrong.sum())
    if wrong.size == 1:
        return ""
    if count == wrong.size:
        return f"at all {count:,} components"
    share = f"{count:,} of {wrong.size:,} components"
    for words, region in _regions(name, wrong, inputs):
        if not (wrong & ~region).any() and not (region & matters & ~wrong).any() and (matters & ~region).any():
            return f"only {words} ({share})"
    if count == 1:
        return f"only at {list(map(int, np.argwhere(wrong)[0]))} ({share})"
    slabs = [(slab.sum(), words) for words, slab in _slabs(wrong) if not (wrong & ~slab).any()]
    size, words = min(slabs, default=(wrong.size, ""))
    return f"at {share}" + f", all {words}" * bool(count >= _FEWEST_IN_A_SAMPLE and 4 * size <= wrong.size)


def describe_sampled_place(wrong: Array, examined: Array) -> str:
    """Name a slab that holds the wrong components of a sample and no right one, if chance would hardly make it so."""
    if min(wrong.sum(), (examined & ~wrong).sum()) < _FEWEST_IN_A_SAMPLE:
        return ""
    return next((f", all {words}" for words, slab in _slabs(wrong) if np.array_equal(slab & examined, wrong)), "")


def describe_complex_place(name: str, wrong: Array, matters: Array, inputs: Mapping[str, Array]) -> str:
    """The masks are of pairs. A number is wrong if either of its parts is."""
    place = describe_place(name, np.asarray(wrong.any(-1)), np.asarray(matters.any(-1)), inputs)
    for part, word in enumerate(("real", "imaginary")):
        if not wrong[..., 1 - part].any() and matters[..., 1 - part].any():
            return f"only in the {word} part" + (f", {place}" if place else "")
    return place


def _regions(name: str, wrong: Array, inputs: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    alike = {other: values for other, values in inputs.items() if values.shape == wrong.shape}
    x = alike.get(name)
    for other in sorted(alike, key=lambda other: other != name):
        yield f"where {other} is 0", alike[other] == 0
        if x is not None and other != name:
            yield f"where {name} equals {other}", x == alike[other]
    if wrong.sum() < 2:
        return
    yield from _slabs(wrong)
    if x is not None and x.dtype.kind != "c":
        yield from _value_ranges(name, x, wrong)
    for axis, size in enumerate(wrong.shape):
        along = _positions(wrong, axis)
        for parity, word in enumerate(("even", "odd") if size > 3 else ()):
            yield f"at {word} positions along axis {axis}", along % 2 == parity


def _value_ranges(name: str, x: Array, wrong: Array) -> Iterator[tuple[str, Array]]:
    if math.comb(min(wrong.size, 64), int(min(wrong.sum(), (~wrong).sum(), 32))) >= 10:  # Else a sign fits by chance.
        yield f"where {name} is negative", x < 0
        yield f"where {name} is positive", x > 0
    if len(np.unique(x[wrong])) == 1:
        yield f"where {name} is {x[wrong][0]:.6g}", x == x[wrong][0]
    if min(wrong.sum(), (~wrong).sum()) < 2 + (wrong.size > 16):  # Any threshold would fit so few.
        return
    for text, values in ((f"|{name}|", np.abs(x)), (name, x)):
        yield f"where {text} >= {values[wrong].min():.6g}", values >= values[wrong].min()
        yield f"where {text} <= {values[wrong].max():.6g}", values <= values[wrong].max()


def _positions(like: Array, axis: int) -> Array:
    """Each element's position along an axis."""
    return np.broadcast_to(list(np.indices(like.shape, sparse=True))[axis], like.shape)


def describe_slices(axis: int | None, positions: Array, shape: Shape) -> str:
    return f"in {_slices(axis, positions, natural_shape(shape))}, whose values are small beside the others"


def describe_concentration(error: Array, true: Array) -> str:
    """Name the few slices that hold nearly all of an error, unless they hold most of the gradient too."""
    found = []
    for axis in (*range(error.ndim), *[None] * (error.ndim > 2)) if error.any() and true.any() else ():
        others = -1 if axis is None else tuple(other for other in range(error.ndim) if other != axis)
        errors, sizes = (np.square(each / np.abs(each).max()).sum(others).ravel() for each in (error, true))
        order = np.argsort(-errors)
        positions = np.sort(order[: 1 + np.searchsorted(np.cumsum(errors[order]), _NEARLY_ALL * errors.sum())])
        is_run = positions[-1] - positions[0] < 2 * len(positions)
        positions = np.arange(positions[0], positions[-1] + 1) if is_run else positions
        is_few = 2 * len(positions) <= len(errors) and (is_run or len(positions) <= _MOST_LISTED)
        if is_few and 2 * sizes[positions].sum() <= sizes.sum():
            found.append((len(positions) / len(errors), f"mostly in {_slices(axis, positions, error.shape)}"))
    return min(found, default=(0, ""))[1]


def _slices(axis: int | None, positions: Array, shape: Shape) -> str:
    """Such as "the last 3 columns" or "positions 1 and 5 along axis 0". With no axis they are rows, counted through."""
    if axis is None:
        rows = [str(each) for each in np.transpose(np.unravel_index(positions, shape[:-1])).tolist()]
        return f"the row{'s' * (len(rows) > 1)} {first_few(rows, _MOST_LISTED)}"
    noun = {(1, 0): "element", (2, 0): "row", (2, 1): "column"}.get((len(shape), axis), "position")
    of_axis = f" along axis {axis}" if noun == "position" else ""
    first, last, count = int(positions[0]), int(positions[-1]), len(positions)
    if last - first >= count:
        return f"{noun}s {first_few(list(map(str, positions)), _MOST_LISTED)}{of_axis}"
    if first == 0 or last == shape[axis] - 1:
        some = noun if count == 1 else f"{count} {noun}s"
        return f"the {'last' if last == shape[axis] - 1 else 'first'} {some}{of_axis}"
    return f"{noun} {first}{of_axis}" if count == 1 else f"{noun}s {first} to {last}{of_axis}"


def _slabs(wrong: Array) -> Iterator[tuple[str, Array]]:
    for axis in range(wrong.ndim):
        along = _positions(wrong, axis)
        first, last = int(along[wrong].min()), int(along[wrong].max())
        yield f"in {_slices(axis, np.arange(first, last + 1), wrong.shape)}", (along >= first) & (along <= last)
    if wrong.ndim > 2 and len(rows := np.flatnonzero(wrong.any(-1))) <= _MOST_LISTED:
        yield f"in {_slices(None, rows, wrong.shape)}", np.broadcast_to(wrong.any(-1, keepdims=True), wrong.shape)
    if wrong.ndim >= 2:
        diagonal = _positions(wrong, -2) == _positions(wrong, -1)
        yield "on the diagonal", diagonal
        yield "off the diagonal", ~diagonal
