"""Telling jumps, poles and kinks from a smooth slope."""

from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import finite, length, typical_sizes
from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.policy import (
    ACROSS_A_KINK,
    DIRECTIONS_ACROSS_A_KINK,
    ELEMENTS_FOR_EVIDENCE,
    FARTHER,
    JITTER,
    MISS_BEYOND_A_BEND,
    NEARBY,
    POLES_TRIED,
    RESIDUE,
    SMOOTH_GAIN,
    TIES_HELD_STILL,
    WAYS_TO_BREAK_TIES,
    WELL_AWAY,
)
from gaudit.problems.space import Space, chunks
from gaudit.records.dtypes import Array, Precision


class Jumps(NamedTuple):
    components: Array  # Those at which the value jumps.
    beside: Array  # All that feed an output that jumps: no piece binds their gradient.
    outputs: Array  # Those that jump.
    node: int | None = None


def jumps_of_graph(function: GraphFunction) -> Jumps | None:
    """Among the exact ties of a graph, find those across which an output jumps."""
    if not (ties := function.ties):
        return None
    if not (jumped := _jumping_outputs(function)).any():
        return None
    feeding = function.sources_of_outputs(jumped, through_choices=True)
    components = feeding & function.sources(ties)
    is_cheap = function.affords(8 * len(function.inputs), ELEMENTS_FOR_EVIDENCE)
    clear = () if is_cheap else _clear_of_ties(function)
    for name, part in function.domain.slices.items():  # Where only other inputs make it jump, this one has a slope.
        if components[part].any():
            components[part] &= _jumping_outputs(function, [name]).any() if is_cheap else name not in clear
    at_fault = (index for index in sorted(ties) if (function.sources({index: ties[index]}) & feeding).any())
    return Jumps(components, feeding, jumped, next(at_fault, min(ties)))


def _clear_of_ties(function: GraphFunction) -> list[str]:
    """Inputs that tip no choice. Those that feed the first tie are held still, and the others are tried again."""
    names, ties = list(function.domain.shapes), function.ties
    for _ in range(TIES_HELD_STILL):
        feeding = function.sources({min(ties): ties[min(ties)]})
        names = [name for name in names if not feeding[function.domain.slices[name]].any()]
        if not (names and (ties := function.ties_of(names))):
            return names
    return []


def _jumping_outputs(function: GraphFunction, only: Collection[str] | None = None) -> Array:
    def change(distance: float) -> Array:
        changes = function.tipped(distance, only=only)
        return np.asarray(function.value_after(changes, is_free=True) - function.value_after(changes))

    ahead, behind = (_fails_to_shrink(change(side), change(side * FARTHER), np.abs(function.value)) for side in (1, -1))
    return np.asarray(ahead | behind)


def is_plainly_smooth(function: Differentiable, upstream: Array, gradient: Array) -> bool:
    """Two runs that spare a costly function the search for kinks and jumps: on either side, all but nothing changes."""
    way = np.sign(gradient) + np.random.default_rng(0).random(len(gradient), np.float32) - 0.5

    def is_close(near: Array, own: Array, space: Space) -> bool:
        largest = max((np.abs(own[each]).max() for each in chunks(slice(0, space.size))), default=0.0)
        for part in space.slices.values():
            floor = length(own[part]) / max(part.stop - part.start, 1) ** 0.5 + RESIDUE / NEARBY * largest
            for each in chunks(part):
                if not (np.abs(near[each] - own[each]) <= SMOOTH_GAIN * NEARBY * (np.abs(own[each]) + floor)).all():
                    return False
        return True

    places = ((function.inside(function.nearby(side * way)), upstream[None]) for side in (1, -1))
    return all(
        is_close(outputs.flat[0], function.value, function.codomain)
        and is_close(near.flat[0], gradient, function.domain)
        for outputs, near in function.runs(places)
    )


def jumps_of_code(function: Differentiable) -> Jumps | None:
    sizes = typical_sizes(function.codomain, function.value)
    jumped = np.zeros(function.codomain.size, bool)
    for changes in _changes_on_either_side(function, function.values, function.value):
        jumped |= _fails_to_shrink(*changes, sizes).any(0)
    if not jumped.any():
        return None
    for point in _tipping_points(function):  # Of several that tie, each may win.
        jumped |= _has_jumped(function, function.values(point[None])[0])
    feeding = function.sources_of_outputs(jumped)
    for point in _tipping_points(function):
        feeding |= np.isnan(function.gradients_at(point[None], np.where(jumped, np.nan, 0.0))[0])
    if not feeding.any():  # Autograd gives `round` and its like a gradient of zeros, which no upstream shows in.
        feeding = _tipping(function, jumped)
    return Jumps(feeding, feeding, jumped)


def with_ties_broken(function: Differentiable) -> Array:
    """The outputs at points that break ties in several ways. Those that jump at a threshold keep their own value."""
    shifts = NEARBY * max(function.typical.values()) * np.array([[1.0], [-1.0]])  # Equal inputs stay equal.
    at_threshold = _has_jumped(function, function.free_values(function.point + shifts)).any(0)
    values = np.array([function.free_values(point[None])[0] for point in _tipping_points(function)])
    return np.where(_has_jumped(function, values) & ~at_threshold, values, function.value)


def _tipping_points(function: Differentiable) -> Iterator[Array]:
    generator = np.random.default_rng(1)
    drawn = (generator.uniform(-1, 1, function.domain.size) for _ in range(WAYS_TO_BREAK_TIES // 2))
    for way in chain([np.linspace(-1, 1, function.domain.size)], drawn):  # Most code lets the first or the last win.
        yield from (function.nearby(way), function.nearby(-way))


def _has_jumped(function: Differentiable, values: Array) -> Array:
    """Whether each output has moved further, within a tipping step, than a smooth function would."""
    moved: Array = np.abs(values - function.value) > SMOOTH_GAIN * NEARBY * typical_sizes(
        function.codomain, function.value
    )
    return moved


def _tipping(function: Differentiable, jumped: Array) -> Array:
    """The components that tip these outputs, if each has one. Each run tells one bit of their positions."""
    positions, sources = np.arange(function.domain.size), np.zeros(jumped.sum(), int)

    def tipped(moved: Array) -> Array:
        values = function.values(function.nearby(np.array([[1.0], [-1.0]]) * moved))
        return np.asarray(_has_jumped(function, values)[:, jumped].any(0))

    for bit in range(function.domain.size.bit_length()):
        sources |= tipped(positions >> bit & 1) << bit
    found: Array = np.isin(positions, sources)
    return found & ~tipped(~found).any()


def on_kinks(function: Differentiable, upstream: Array, gradient: Array) -> Array:
    """A mask of the components whose gradient jumps at the point."""
    # What is left of a gradient that cancels changes at any step, and is no kink.
    sizes = typical_sizes(function.domain, gradient) + RESIDUE / NEARBY * np.abs(finite(gradient)).max(initial=0.0)
    # Random steps may leave a median where it is. Steps along the gradient move whatever was chosen.
    changes = _changes_on_either_side(
        function, lambda points: function.gradients_at(points, upstream), gradient, np.sign(finite(gradient))
    )
    return np.ravel(np.logical_or.reduce([_fails_to_shrink(near, far, sizes) for near, far in changes]))


def kinks_could_explain(function: Differentiable, upstream: Array, gradient: Array, judged: Array) -> bool:
    """Code whose gradient jumps may just be wrong here. A true kink bends the outputs by about as much as it misses."""
    random, weights = np.random.default_rng(0), np.where(np.isfinite(function.value), upstream, 0.0)
    judged = judged & ~function.on_limits

    def draw() -> Array:
        return function.domain.project(ACROSS_A_KINK * function.scale * judged * random.uniform(-1, 1, len(judged)))

    def rise(step: Array) -> float:
        (value,) = function.values((function.point + step)[None])
        return float(((value - function.value) * weights).sum(where=weights != 0))

    first = draw()
    ahead, behind = rise(first), rise(-first)
    most_bend = abs((ahead - behind) / 2 - finite(gradient) @ first) / MISS_BEYOND_A_BEND
    # A median is the same on both sides, but does not add up along two directions.
    others = (draw() for _ in range(DIRECTIONS_ACROSS_A_KINK))
    bends = chain([ahead + behind], (rise(first + other) - ahead - rise(other) for other in others))
    return not all(abs(bend) < most_bend for bend in bends)


def _changes_on_either_side(
    function: Differentiable, evaluate: Callable[[Array], Array], own: Array, *ways: Array
) -> Iterator[tuple[Array, Array]]:
    """The change at a nearby point and at a farther one, in a random direction and in these, one at a time."""
    for way in (np.random.default_rng(0).uniform(-1, 1, function.domain.size), *ways):
        for side in (1, -1):
            near, far = (evaluate(function.nearby(side * each * way[None])) - own for each in (1, FARTHER))
            yield near, far


def _fails_to_shrink(near: Array, far: Array, sizes: Array) -> Array:
    jumped: Array = (np.abs(near) > np.abs(far) / 2) & (np.abs(near) > NEARBY * sizes)
    return jumped


def close_jumps(function: Differentiable, upstream: Array | None, precision: Precision) -> Array:
    """How far the value or gradient jumps within a few roundings of the point, but not at the point itself.

    Opposite steps cancel on a smooth piece, and leave the jump where one of them crosses a choice.
    """
    largest = np.zeros(function.codomain.size if upstream is None else function.domain.size)
    random, signs = np.random.default_rng(0), np.array([[1], [-1], [NEARBY], [-NEARBY]])
    for _ in range(16 if function.affords(64, ELEMENTS_FOR_EVIDENCE) else 4):
        step = JITTER / 2 * precision.roundoff * finite(function.point) * random.standard_normal(function.domain.size)
        points = function.point + np.where(np.abs(signs) < 1, signs / precision.roundoff, signs) * step
        found = function.free_values(points) if upstream is None else function.gradients_at(points, upstream)
        np.maximum(largest, np.abs(finite(found[0] + found[1] - found[2] - found[3])), out=largest)
    return largest


def poles(function: Differentiable, marked: Array) -> Array:
    """Keep the marked components at which the slope is not seen to stay bounded. Only a sample is tried."""
    (components,) = np.nonzero(marked)
    is_finite, roundoff = np.isfinite(function.value), function.precision.roundoff
    closest = roundoff**0.5

    def rise(component: int, step: float) -> Array:
        steps = np.zeros((2, function.domain.size))
        steps[:, component] = np.array([step, -step]) * function.scale[component]
        largest: Array = np.abs(function.free_values(function.point + steps) - function.value).max(0)[is_finite]
        return largest

    kept = marked.copy()
    for component in components[np.linspace(0, len(components) - 1, min(len(components), POLES_TRIED)).astype(int)]:
        near, far = rise(component, closest), rise(component, WELL_AWAY)
        rounding = 4 * roundoff * np.abs(function.value[is_finite])
        is_representable = far / function.scale[component] < function.precision.largest / 2**20
        kept[component] = not (is_representable & (near <= 2 * far * closest / WELL_AWAY + rounding)).all()
    return kept
