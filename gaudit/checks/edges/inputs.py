"""Awkward inputs, made from a case's own: the places where gradient bugs hide."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from gaudit.build.fills import keep_inside
from gaudit.build.problem import Input, Problem
from gaudit.records.case import Layout
from gaudit.records.dtypes import Array, round_to

_ONE_BY_ONE = 3  # How many inputs get edges of their own, beside those that change all at once.
_COMMON_LANDMARKS = (1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 6.0)
# Large enough to overflow exp, and small enough to square; and so tiny that 1 + x rounds to 1.
_EXTREMES = {
    "float64": (1000.0, 1e-20),
    "float32": (100.0, 1e-10),
    "bfloat16": (100.0, 1e-10),
    "float16": (100.0, 2**-12),
}


class Edge(NamedTuple):
    words: str  # `{}` stands for the inputs that are changed.
    changes: Mapping[str, Input] = {}
    upstream_layout: Layout | None = None
    masks_upstream: bool = False


class Knowledge(NamedTuple):
    """What a graph tells about its inputs. A black box tells nothing."""

    landmarks: Mapping[str, Sequence[float]] | None = None
    index_limits: Mapping[str, int] | None = None


def edges_of(problem: Problem, knowledge: Knowledge, *, with_layouts: bool) -> Iterator[Edge]:
    """Yield each edge that differs from the case and from all before it."""
    data = {name: each for name, each in problem.inputs.items() if each.values.size and not each.is_weight}
    has_graph = knowledge.landmarks is not None  # A black box's constants may be masks or settings, and so stay.
    floats = {name: each for name, each in data.items() if each.is_float and (each.grad or has_graph)}
    candidates = chain(
        _zero_edges(floats),
        _tie_edges(floats),
        _kink_edges(floats, knowledge.landmarks),
        _extreme_edges(floats, problem.dtype),
        _index_edges(data, knowledge.index_limits),
        _layout_edges(data) if with_layouts else (),
    )
    seen = {_fingerprint(Edge(""))}
    for edge in candidates:
        changes = {name: each for name, each in edge.changes.items() if _differs(each, data[name])}
        edge = edge._replace(changes=changes, words=edge.words.replace("{}", _listed(list(changes))))
        if (fingerprint := _fingerprint(edge)) not in seen:
            seen.add(fingerprint)
            yield edge


def _zero_edges(floats: Mapping[str, Input]) -> Iterator[Edge]:
    for alone in _one_by_one(floats):
        yield _edge("a single zero in {}", alone, lambda x: _put(x, x.size // 2, [0]))
    yield _edge("zeros at both ends of {}", floats, lambda x: _put(x, slice(None, None, max(x.size - 1, 1)), [0]))
    yield _edge("a row of zeros in {}", floats, lambda x: _rows(x)[len(_rows(x)) // 2].fill(0))
    yield _edge("a column of zeros in {}", floats, lambda x: _rows(x)[:, 0].fill(0))
    yield _edge("all zeros in {}", floats, lambda x: x.fill(0))


def _tie_edges(floats: Mapping[str, Input]) -> Iterator[Edge]:
    yield _edge("tied extremes in each row of {}", floats, _tie_extremes)
    yield _edge("equal values throughout {}", floats, lambda x: x.fill(x.flat[0]))
    yield Edge("ties with another input in {}", _tied_between(floats))


def _kink_edges(floats: Mapping[str, Input], landmarks: Mapping[str, Sequence[float]] | None) -> Iterator[Edge]:
    for name, each in list(floats.items())[:_ONE_BY_ONE]:
        points, size = [point for point in (landmarks or {}).get(name, ()) if _allows(each, point)], each.values.size
        for some in filter(None, (points[:size], points[size : 2 * size])):
            words = "{} at " + _listed([f"{point:g}" for point in some])
            yield _edge(words, {name: each}, partial(_put, where=slice(len(some)), values=some))
    # Differences meet kinks too.
    yield _edge("{} rounded to halves", floats, lambda x: np.divide(np.rint(2 * x), 2, out=x))
    if landmarks is None:
        yield _edge("small whole numbers and halves in {}", floats, _fill_with_common_landmarks)
    ends = {
        name: _altered(each, partial(_put, where=slice(None), values=each.range), clip=True)
        for name, each in floats.items()
        if each.range
    }
    yield Edge("the ends of the range of {}", {name: each for name, each in ends.items() if each})


def _extreme_edges(floats: Mapping[str, Input], dtype: str) -> Iterator[Edge]:
    (large, tiny), singles = _EXTREMES[dtype], _one_by_one(floats)
    for alone in singles[:2]:
        yield _edge(f"values of ±{large:g} in {{}}", alone, lambda x: _put(x, slice(None, None, 2), [large, -large]))
    for first in singles[:1]:
        yield _edge(f"{{}} shifted by {large:g}", first, lambda x: np.add(x, large, out=x))
        yield _edge(f"{{}} shifted by {-large:g}", first, lambda x: np.add(x, -large, out=x))
    yield _edge(f"{{}} scaled by {tiny:.2g}", floats, lambda x: np.multiply(x, tiny, out=x))


def _index_edges(data: Mapping[str, Input], limits: Mapping[str, int] | None) -> Iterator[Edge]:
    integers = {name: each for name, each in data.items() if each.values.dtype.kind == "i"}
    indices = {name: each for name, each in integers.items() if limits is None or name in limits}

    def repeating(words: str, pattern: Callable[[str], Sequence[int]]) -> Edge:
        changes = {
            name: each._replace(values=np.resize(pattern(name), each.values.shape)) for name, each in indices.items()
        }
        return Edge(words, {name: each for name, each in changes.items() if _allows(each, *np.unique(each.values))})

    yield repeating("one repeated index throughout {}", lambda name: [indices[name].values.flat[0]])
    if limits is not None:
        yield repeating("the first and last index, repeated, in {}", lambda name: [limits[name] - 1, 0])


def _layout_edges(data: Mapping[str, Input]) -> Iterator[Edge]:
    def laid_out(words: str, layout: Layout, names: Iterable[str]) -> Edge:
        return Edge(words, {name: data[name]._replace(layout=layout) for name in names})

    matrices = [name for name, each in data.items() if sum(size > 1 for size in each.values.shape) > 1]
    for names in [*([name] for name in matrices[:_ONE_BY_ONE]), matrices[_ONE_BY_ONE:]]:
        yield laid_out("{} transposed in memory", "transposed", names)
    yield laid_out("{} with channels last", "channels-last", (name for name in matrices if data[name].values.ndim > 3))
    yield laid_out("{} with gaps between elements", "strided", (name for name in data if data[name].values.ndim))
    repeated = {
        name: each._replace(values=np.repeat(each.values[:1], len(each.values), 0), layout="broadcast")
        for name, each in data.items()
        if each.is_float and each.values.ndim and not each.structure
    }
    yield Edge("{} with a zero stride", repeated)
    yield Edge("zeros in the upstream, as a masked loss gives", masks_upstream=True)
    yield Edge("the upstream transposed in memory", upstream_layout="transposed")
    yield Edge("the upstream with gaps between elements", upstream_layout="strided")
    yield Edge("the upstream with zero strides, as the gradient of a sum has", upstream_layout="broadcast")


def _one_by_one(floats: Mapping[str, Input]) -> list[dict[str, Input]]:
    return [{name: each} for name, each in floats.items()][:_ONE_BY_ONE]


def _edge(words: str, inputs: Mapping[str, Input], change: Callable[[Array], object]) -> Edge:
    return Edge(words, {name: made for name, each in inputs.items() if (made := _altered(each, change))})


def _altered(original: Input, change: Callable[[Array], object], *, clip: bool = False) -> Input | None:
    """Change a copy in place. Return it if it keeps to the input's range and structure."""
    values = np.array(original.values, order="C")
    change(values)
    if original.structure in ("lower", "upper"):
        values = np.tril(values) if original.structure == "lower" else np.triu(values)
    elif original.structure:
        values = np.tril(values) + np.tril(values, -1).mT
    if original.structure == "positive-definite" and np.linalg.eigvalsh(values).min() <= 0:
        return None
    values = np.asarray(round_to(values, original.dtype))
    is_new = values != original.values
    if original.range and clip:
        values = keep_inside(values, original.range, original.dtype)
    elif is_new.any() and not _allows(original, values[is_new].min(), values[is_new].max()):
        return None
    return original._replace(values=values)


def _allows(each: Input, *values: float) -> bool:
    return each.range is None or all(each.range[0] <= value <= each.range[1] for value in values)


def _put(x: Array, where: int | slice, values: Sequence[float] | Array) -> None:
    """Write the values, over and over, at these flat positions."""
    flat = x.reshape(-1)
    flat[where] = np.resize(values, np.shape(flat[where]))


def _fill_with_common_landmarks(x: Array) -> None:
    _put(x, slice(1 if x.size > 2 else 0, None), _COMMON_LANDMARKS)


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1] if x.ndim else 1)


def _tie_extremes(x: Array) -> None:
    """Give the largest and the smallest of each row to a neighbour too, so that windows see the tie as well."""
    rows = _rows(x)
    each, width = np.arange(len(rows)), rows.shape[1]
    for extreme in (np.argmax, np.argmin)[: 1 + (width > 3)]:
        at = extreme(rows, 1)
        partner = np.where((at ^ 1) < width, at ^ 1, max(width - 2, 0))  # The other of its pair, if it has one.
        rows[each, partner] = rows[each, at]


def _tied_between(floats: Mapping[str, Input]) -> dict[str, Input]:
    """Copy every other element of an earlier input that broadcasts to this one, or the other way round."""
    changes = {}
    for position, (name, each) in enumerate(floats.items()):
        for other, source in floats.items():
            is_earlier = list(floats).index(other) < position
            if other == name or (source.values.size == each.values.size and not is_earlier):
                continue
            try:
                values = np.broadcast_to(source.values, each.values.shape).reshape(-1)
            except ValueError:
                continue
            if made := _altered(each, partial(_put, where=slice(None, None, 2), values=values[::2])):
                changes[name] = made
                break
    return changes


def _differs(new: Input, old: Input) -> bool:
    return new.layout != old.layout or not np.array_equal(new.values, old.values, equal_nan=new.is_float)


def _fingerprint(edge: Edge) -> tuple[object, ...]:
    return (
        edge.upstream_layout,
        edge.masks_upstream,
        *((name, each.layout, hash(each.values.tobytes())) for name, each in edge.changes.items()),
    )


def _listed(names: Sequence[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else "".join(names)
