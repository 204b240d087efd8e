"""Where in a tensor the wrong components lie, in words. A description is given only if it is exactly true."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from gaudit.records.dtypes import Array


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
    return f"at {share}"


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


def _slabs(wrong: Array) -> Iterator[tuple[str, Array]]:
    for axis, size in enumerate(wrong.shape):
        along = _positions(wrong, axis)
        first, last = int(along[wrong].min()), int(along[wrong].max())
        noun = {(1, 0): "element", (2, 0): "row", (2, 1): "column"}.get((wrong.ndim, axis), "position")
        of_axis = f" along axis {axis}" if noun == "position" else ""
        count = last - first + 1
        some = f"{noun}{of_axis}" if count == 1 else f"{count} {noun}s{of_axis}"
        if last == size - 1:
            yield f"in the last {some}", along >= first
        elif first == 0:
            yield f"in the first {some}", along <= last
        elif count == 1:
            yield f"in {noun} {first}{of_axis}", along == first
        else:
            yield f"in {noun}s {first} to {last}{of_axis}", (along >= first) & (along <= last)
    if wrong.ndim >= 2:
        diagonal = _positions(wrong, -2) == _positions(wrong, -1)
        yield "on the diagonal", diagonal
        yield "off the diagonal", ~diagonal
