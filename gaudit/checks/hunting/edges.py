"""Awkward inputs, made from a case's own: the places where gradient bugs hide."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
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
    words: str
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
    floats = {
        name: each for name, each in data.items() if each.is_float and (each.grad or knowledge.landmarks is not None)
    }
    candidates = [_value_edges(floats, knowledge, problem.dtype), _index_edges(data, knowledge)]
    seen = {_fingerprint(Edge(""))}
    for group in [*candidates, _layout_edges(data)] if with_layouts else candidates:
        for edge in group:
            changes = {name: each for name, each in edge.changes.items() if _differs(each, data[name])}
            edge = edge._replace(changes=changes, words=edge.words.replace("{}", _listed(list(changes))))
            if (fingerprint := _fingerprint(edge)) not in seen:
                seen.add(fingerprint)
                yield edge


def _value_edges(floats: Mapping[str, Input], knowledge: Knowledge, dtype: str) -> Iterator[Edge]:
    def edge(words: str, change: Callable[[Array], object], names: Sequence[str] | None = None) -> Edge:
        chosen = {name: floats[name] for name in (floats if names is None else names)}
        return Edge(words, {name: made for name, each in chosen.items() if (made := _altered(each, change))})

    def put(where: Callable[[int], int | slice], *values: float) -> Callable[[Array], None]:
        def change(x: Array) -> None:
            flat = x.reshape(-1)
            flat[where(x.size)] = np.resize(values, np.shape(flat[where(x.size)]))

        return change

    def middle(size: int) -> int:
        return size // 2

    def most(size: int) -> slice:
        return slice(1 if size > 2 else 0, None)

    few = [[name] for name in floats][:_ONE_BY_ONE]
    for names in few:
        yield edge("a single zero in {}", put(middle, 0), names)
    yield edge("zeros at both ends of {}", put(lambda size: slice(None, None, max(size - 1, 1)), 0))
    yield edge("a row of zeros in {}", lambda x: _rows(x)[len(_rows(x)) // 2].fill(0))
    yield edge("a column of zeros in {}", lambda x: _rows(x)[:, 0].fill(0))
    yield edge("all zeros in {}", lambda x: x.fill(0))
    yield edge("tied extremes in each row of {}", _tie_extremes)
    yield edge("equal values throughout {}", lambda x: x.fill(x.flat[0]))
    yield Edge("ties with another input in {}", _tied_between(floats))

    for (name,) in few if knowledge.landmarks is not None else ():
        if points := [point for point in (knowledge.landmarks or {}).get(name, ()) if _allows(floats[name], point)]:
            size = floats[name].values.size
            for start in range(0, len(points), size)[:2]:
                some = points[start : start + size]
                words = _listed([f"{point:g}" for point in some])
                yield edge(f"{{}} at {words}", partial(np.put, ind=range(len(some)), v=some), [name])
    yield edge("{} rounded to halves", lambda x: np.divide(np.rint(2 * x), 2, out=x))  # Differences meet kinks too.
    if knowledge.landmarks is None:
        yield edge("small whole numbers and halves in {}", put(most, *_COMMON_LANDMARKS))
    bounded = {name: each for name, each in floats.items() if each.range}
    ends = {
        name: _altered(each, put(lambda _: slice(None), *(each.range or ())), clip=True)
        for name, each in bounded.items()
    }
    yield Edge("the ends of the range of {}", {name: each for name, each in ends.items() if each})

    large, tiny = _EXTREMES[dtype]
    for names in few[:2]:
        yield edge(f"values of ±{large:g} in {{}}", put(lambda _: slice(None, None, 2), large, -large), names)
    yield edge(f"{{}} shifted by {large:g}", lambda x: np.add(x, large, out=x), few[0] if few else [])
    yield edge(f"{{}} shifted by {-large:g}", lambda x: np.add(x, -large, out=x), few[0] if few else [])
    yield edge(f"{{}} scaled by {tiny:.2g}", lambda x: np.multiply(x, tiny, out=x))


def _index_edges(data: Mapping[str, Input], knowledge: Knowledge) -> Iterator[Edge]:
    limits = knowledge.index_limits
    indices = {
        name: each
        for name, each in data.items()
        if each.values.dtype.kind == "i" and (limits is None or name in limits)
    }

    def edge(words: str, change: Callable[[str, Array], Array]) -> Edge:
        changed = {name: each._replace(values=change(name, each.values)) for name, each in indices.items()}
        return Edge(
            words, {name: each for name, each in changed.items() if _allows(each, each.values.min(), each.values.max())}
        )

    yield edge("one repeated index throughout {}", lambda _, ids: np.full_like(ids, ids.flat[0]))
    if limits is not None:
        yield edge(
            "the first and last index, repeated, in {}", lambda name, ids: np.resize([limits[name] - 1, 0], ids.shape)
        )


def _layout_edges(data: Mapping[str, Input]) -> Iterator[Edge]:
    matrices = [name for name, each in data.items() if sum(size > 1 for size in each.values.shape) > 1]
    for names in [*([name] for name in matrices[:_ONE_BY_ONE]), matrices[_ONE_BY_ONE:]]:
        yield Edge("{} transposed in memory", {name: data[name]._replace(layout="transposed") for name in names})
    yield Edge(
        "{} with channels last",
        {name: data[name]._replace(layout="channels-last") for name in matrices if data[name].values.ndim > 3},
    )
    yield Edge(
        "{} with gaps between elements",
        {name: each._replace(layout="strided") for name, each in data.items() if each.values.ndim},
    )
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


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1] if x.ndim else 1)


def _tie_extremes(x: Array) -> None:
    """Give the largest and the smallest of each row to a neighbour too, so that windows see the tie as well."""
    rows = _rows(x)
    each, width = np.arange(len(rows)), rows.shape[1]
    for extreme in (np.argmax, np.argmin)[: 1 + (width > 3)]:
        at = extreme(rows, 1)
        rows[each, np.minimum(at ^ 1, width - 1) - (at == width - 1) * (width % 2) * (width > 1)] = rows[each, at]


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
            if made := _altered(each, partial(np.put, ind=np.arange(0, len(values), 2), v=values[::2])):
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
