"""Inputs and upstreams near the case's own, at which everything rounds anew."""

from collections.abc import Collection, Iterator

import numpy as np

from gaudit.checks.comparison import finite
from gaudit.checks.differentiable.base import Place
from gaudit.checks.policy import ELEMENTS_FOR_POINTS, FEWEST_POINTS, JITTER, JITTER_NEARBY, MEANINGFUL, MOST_POINTS
from gaudit.checks.truth.truth import Truth
from gaudit.problems.fills import keep_inside
from gaudit.problems.space import chunks
from gaudit.records.dtypes import Array, Precision, round_to

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def jitter_of(precision: Precision) -> float:
    """Further away, a fault that hangs on an index or a threshold would move about, and be taken for noise."""
    return min(JITTER_NEARBY * precision.roundoff, MEANINGFUL) if precision.is_half else float(precision.roundoff**0.5)


def count_of_points(truth: Truth) -> int:
    size = (truth.function.domain.size + truth.function.codomain.size) * len(truth.upstreams.rows)
    return int(np.clip(ELEMENTS_FOR_POINTS / (size + 1), FEWEST_POINTS, MOST_POINTS))


def scattered(truth: Truth, precision: Precision, dtype: str | None, refused: Collection[int] = ()) -> Iterator[Place]:
    """Random places. At those that the subject has `refused`, only the upstreams move."""
    point, jitter = truth.function.point, jitter_of(precision)
    random = np.random.default_rng([truth.problem.case.seed, 6])
    for at, (first, second) in enumerate(random.integers(2**63, size=(2, count_of_points(truth)), dtype=np.uint64).T):
        moved = point.copy() if at in refused else _shrunk(point, first, jitter)
        yield _rounded(truth, moved, _shrunk(truth.upstreams.rows, second, jitter), dtype)


def along_a_line(truth: Truth, precision: Precision, dtype: str | None) -> Iterator[Place]:
    """Five places at even steps, a few roundings of this precision apart."""
    for step in np.linspace(0.2, 1, 5) * min(JITTER * precision.roundoff, MEANINGFUL):
        point, upstreams = (_shrunk(each, np.uint64(1), step) for each in (truth.function.point, truth.upstreams.rows))
        yield _rounded(truth, point, upstreams, dtype)


def rough_part(line: Array) -> Array:
    """The rounding in five errors along a line. It is as large in their fourth difference as in their second ones."""
    second, fourth = (np.abs(np.hypot.reduce(np.diff(line, order, axis=0), 0)) for order in (2, 4))
    second, fourth = second / 18**0.5, fourth / 70**0.5
    smoothness = finite(np.hypot.reduce(fourth, 1, keepdims=True) / np.hypot.reduce(second, 1, keepdims=True))
    return np.asarray(second * np.minimum(1, 2 * smoothness))


def _rounded(truth: Truth, point: Array, upstreams: Array, dtype: str | None) -> Place:
    """As the subject receives them. `dtype` is that of its run, if that is not the case's."""
    problem = truth.problem
    for name, part in truth.function.domain.slices.items():
        each = problem.inputs.get(name)  # At second order, the upstream is an input too.
        point[part] = round_to(point[part], dtype or (each.dtype if each else problem.dtype))
        if each and each.range:
            point[part] = keep_inside(point[part], each.range, each.dtype)
    return point, round_to(upstreams, dtype or problem.dtype)


def _shrunk(values: Array, salt: np.uint64, jitter: float) -> Array:
    """Shrink each value by a share that depends on its magnitude alone, so that ties stay ties.

    Shrinking keeps zeros and signs, and stays inside the usual domains, such as 0 to 1.
    """
    flat, shrunk = values.reshape(-1), np.empty(values.size)
    for chunk in chunks(slice(0, values.size)):
        bits = np.abs(flat[chunk]).view(np.uint64) ^ salt
        for _ in range(2):
            bits = (bits ^ (bits >> np.uint64(32))) * _MIXER
        shrunk[chunk] = flat[chunk] * (1 - jitter * 2.0**-63 * (bits >> np.uint64(1)).view(np.int64))
    return shrunk.reshape(values.shape)
