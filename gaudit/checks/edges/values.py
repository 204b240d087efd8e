"""Awkward values, made from a case's own: the places where gradient bugs hide."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from gaudit.checks.edges.branches import branches
from gaudit.checks.edges.confidence import confident
from gaudit.checks.edges.edge import Edge, listed
from gaudit.checks.edges.landmarks import landmarks
from gaudit.checks.edges.shifts import ignores_a_shift, output_at
from gaudit.checks.edges.site import Site
from gaudit.checks.edges.still import are_alike
from gaudit.checks.policy import INPUTS_TRIED_ALONE
from gaudit.engine.graph import Role
from gaudit.problems.fills import keep_inside
from gaudit.problems.indices import index_limits
from gaudit.problems.problem import Input
from gaudit.problems.structures import hermitian
from gaudit.records.dtypes import Array, round_to
from gaudit.records.errors import Refusal, Unsupported

_COMMON_LANDMARKS = (1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 6.0)
_BRANCH_POINTS = (1, -1, 1j, complex(0, -1))
_BESIDE = {"bfloat16": 2**-7}  # A relative step off a landmark. In other dtypes it is 2**-10.
_MODERATE = 10.25  # Past where special functions change their formula, short of overflow, and on no pole.
_LARGE = {"float64": 1000.0}  # Enough to overflow exp, and small enough to square. In other dtypes it is 100.
_LONE = {"float16": 1e4}  # In other dtypes it is 1e6.
# So tiny that 1 + x rounds to 1, and a few times the epsilon of the type in which kernels compute.
_TINY = {"float64": (1e-20, 2**-50), "float32": (1e-10, 2**-21), "bfloat16": (1e-10, 2**-21), "float16": (2**-12,)}


def zeros(site: Site) -> Iterator[Edge]:
    floats = site.floats
    for alone in _one_by_one(floats):
        yield _edge("a single zero in {}", alone, lambda x: _put(x, x.size // 2, [0]))
    yield _edge("zeros at both ends of {}", floats, lambda x: _put(x, slice(None, None, max(x.size - 1, 1)), [0]))
    yield _edge("a row of zeros in {}", floats, lambda x: rows_of(x)[len(rows_of(x)) // 2].fill(0))
    yield _edge("a column of zeros in {}", floats, lambda x: rows_of(x)[:, 0].fill(0))
    yield _edge("all zeros in {}", floats, lambda x: x.fill(0))
    yield Edge("zeros in the upstream, as a masked loss gives", masks_upstream=site.has_code)


def ties(site: Site) -> Iterator[Edge]:
    yield _edge("tied extremes in each row of {}", site.floats, _tie_extremes)
    yield _edge("equal values throughout {}", site.floats, lambda x: x.fill(x.flat[0]))
    yield Edge("ties with another input in {}", _tied_between(site.floats))


def kinks(site: Site) -> Iterator[Edge]:
    floats = site.floats
    for name, each in list(floats.items())[:INPUTS_TRIED_ALONE]:
        for points in _points_of_interest(site, name, each):
            words = "{} at " + listed([f"{point:g}" for point in points])
            yield _edge(words, {name: each}, partial(_put, where=slice(len(points)), values=points))
    # Branch cuts lie on the axes.
    complex_ = {name: each for name, each in floats.items() if each.values.dtype.kind == "c"}
    yield _edge("{} on the real axis", complex_, lambda x: x.imag.fill(0))
    yield _edge("{} on the imaginary axis", complex_, lambda x: x.real.fill(0))
    on_axes = {name: each for name, each in complex_.items() if not (each.values.real * each.values.imag).any()}
    yield _edge("{} turned off the axes", on_axes, partial(_scale, factor=0.8 + 0.6j))
    # Differences meet kinks too.
    yield _edge("{} rounded to halves", floats, lambda x: np.divide(np.rint(2 * x), 2, out=x))
    if not site.graph:
        yield _edge("small whole numbers and halves in {}", floats, _fill_with_common_landmarks)
    ends = {
        name: _altered(each, partial(_put, where=slice(None), values=each.range), clip=True)
        for name, each in floats.items()
        if each.range
    }
    yield Edge("the ends of the range of {}", {name: each for name, each in ends.items() if each})


def _points_of_interest(site: Site, name: str, each: Input) -> Iterator[list[complex]]:
    """Landmarks, and then values beside them: a slope that is clamped to stay finite is wrong just before its pole."""
    known: Sequence[complex] = landmarks(site.graph, name) if site.graph and name in site.problem.wrt else []
    step, size = _BESIDE.get(each.dtype, 2**-10), each.values.size
    beside = [point * (1 + side * step) for side in (-1, 1) for point in (known if site.graph else (1, -1)) if point]
    if each.values.dtype.kind == "c":
        known, beside = _BRANCH_POINTS, []
    on, off = (list(filter(each.allows, points)) for points in (known, beside))
    return filter(None, (on[:size], on[size : 2 * size], off[:size]))


def large(site: Site) -> Iterator[Edge]:
    size, singles = _LARGE.get(site.problem.dtype, 100.0), _one_by_one(site.floats)
    for alone in singles[:2]:
        yield _edge(f"values of ±{size:g} in {{}}", alone, partial(_scatter, values=[size, -size], share=0.5))
    for first in singles[:1]:
        moderate = partial(_scatter, values=[_MODERATE, -_MODERATE], share=0.5)
        yield _edge(f"values of ±{_MODERATE} in {{}}", first, moderate)
        # One shift for all leaves rows that are nearly equal, and a half type cannot tell their products apart.
        is_even = not site.usual.policy.precision.is_half or ignores_a_shift(site, *first)
        for shift in (size, -size):
            words = f"{{}} shifted by {shift:g}" + ("" if is_even else f" to {2 * shift:g}")
            yield _edge(words, first, partial(_shift, least=shift, most=shift if is_even else 2 * shift))
    yield from confident(site)
    yield from lone_and_large(site, Edge(""))


def lone_and_large(site: Site, plain: Edge) -> Iterator[Edge]:
    """Where the first input has rows of one element that the outputs ignore, as a layer norm's do, make those large."""
    name = next(iter(site.floats), "")
    each = plain.changes.get(name, site.floats.get(name))
    if not (site.has_code and each and each.values.shape[-1:] == (1,)):
        return
    factor = _LONE.get(each.dtype, 1e6)
    scaled = _edge("", {name: each}, partial(_scale, factor=factor)).changes
    words = ", and ".join(filter(None, [plain.words, f"{name} scaled by {factor:g}"]))
    edge = plain._replace(words=words, changes={**plain.changes, **scaled}, lone=plain)
    with suppress(Refusal, Unsupported):
        if scaled and are_alike(output_at(site, edge), output_at(site, plain)):
            yield edge


def tiny(site: Site) -> Iterator[Edge]:
    for factor in _TINY[site.problem.dtype]:
        edge = _edge(f"{{}} scaled by {factor:.2g}", site.floats, partial(_scale, factor=factor))
        yield edge._replace(is_tiny=True)


def indices(site: Site) -> Iterator[Edge]:
    integers = {name: each for name, each in site.data.items() if each.values.dtype.kind == "i"}
    limits, recording = dict[str, int](), site.usual.recording
    if recording:
        limits = {} if site.overwrites else index_limits(recording.graph)
        integers = {name: each for name, each in integers.items() if name in limits}

    def repeating(words: str, pattern: Callable[[str], Sequence[int]]) -> Edge:
        changes = {
            name: each._replace(values=np.resize(pattern(name), each.values.shape)) for name, each in integers.items()
        }
        return Edge(words, {name: each for name, each in changes.items() if each.allows(*np.unique(each.values))})

    yield repeating("one repeated index throughout {}", lambda name: [integers[name].values.flat[0]])
    if limits:
        yield repeating("the first and last index, repeated, in {}", lambda name: [limits[name] - 1, 0])
    if recording and site.problem.model:
        yield from branches(site, recording)


def matrices(site: Site) -> Iterator[Edge]:
    """Both have equal eigenvalues and singular values in exact arithmetic, so that no dtype rounds them apart."""
    if site.graph and not any(
        node.primitive and node.primitive.role is Role.FACTORS for node in site.graph.graph.nodes
    ):
        return
    found = {
        name: each for name, each in site.floats.items() if each.values.ndim > 1 and min(each.values.shape[-2:]) > 1
    }
    for alone in _one_by_one(found)[:2]:
        yield _edge("equal eigenvalues in {}, which is twice the identity", alone, lambda x: _near_identity(x, 2, 0))
        yield _edge(
            "equal eigenvalues in {}, which is the identity plus 1/2", alone, lambda x: _near_identity(x, 1, 0.5)
        )


def _near_identity(x: Array, diagonal: float, everywhere: float) -> None:
    x[...] = diagonal * np.eye(*x.shape[-2:]) + everywhere


def _shift(x: Array, least: float, most: float) -> None:
    x += least + (most - least) * np.random.default_rng(x.size).random(x.shape)


def _scale(x: Array, factor: complex) -> None:
    x *= factor


def _one_by_one(floats: Mapping[str, Input]) -> list[dict[str, Input]]:
    return [{name: each} for name, each in floats.items()][:INPUTS_TRIED_ALONE]


def _edge(words: str, inputs: Mapping[str, Input], change: Callable[[Array], object]) -> Edge:
    return Edge(words, {name: made for name, each in inputs.items() if (made := _altered(each, change))})


def _altered(original: Input, change: Callable[[Array], object], *, clip: bool = False) -> Input | None:
    """Change a copy in place. Return it if it keeps to the input's range and structure."""
    values = np.array(original.values, order="C")
    change(values)
    if original.structure in ("lower", "upper"):
        values = np.tril(values) if original.structure == "lower" else np.triu(values)
    elif original.structure:
        values = hermitian(values)
    if original.structure == "positive-definite" and np.linalg.eigvalsh(values).min() <= 0:
        return None
    values = np.asarray(round_to(values, original.dtype))
    is_new = values != original.values
    if original.range and clip:
        values = keep_inside(values, original.range, original.dtype)
    elif is_new.any() and not original.allows(values[is_new]):
        return None
    return original._replace(values=values)


def _put(x: Array, where: int | slice, values: Sequence[complex] | Array) -> None:
    """Write the values, over and over, at these flat positions."""
    flat = x.reshape(-1)
    flat[where] = np.resize(values, np.shape(flat[where]))


def _fill_with_common_landmarks(x: Array) -> None:
    _scatter(x, _COMMON_LANDMARKS, share=0.5 if x.size > 2 * len(_COMMON_LANDMARKS) else 1.0)


def _scatter(x: Array, values: Sequence[complex], share: float) -> None:
    """Write the values, over and over, at a random share of the positions.

    A period would make rows equal, and then a gradient such as attention's is only what its terms leave by rounding.
    """
    positions = np.random.default_rng(x.size).permutation(x.size)[: math.ceil(share * x.size)]
    x.reshape(-1)[positions] = np.resize(values, len(positions))


def rows_of(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1] if x.ndim else 1)


def _tie_extremes(x: Array) -> None:
    """Give the largest and the smallest of each row to a neighbour too, so that windows see the tie as well."""
    rows = rows_of(x)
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
            if source.values.dtype != each.values.dtype:  # One is complex.
                continue
            try:
                values = np.broadcast_to(source.values, each.values.shape).reshape(-1)
            except ValueError:
                continue
            if made := _altered(each, partial(_put, where=slice(None, None, 2), values=values[::2])):
                changes[name] = made
                break
    return changes
