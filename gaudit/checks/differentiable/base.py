"""What the checks need of a graph, a reference or a black box: a function of one vector, and its gradient."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from gaudit.checks.differentiable.tensors import Results, Tensors
from gaudit.checks.policy import ELEMENTS_FOR_EVIDENCE, EVALUATIONS_OF_A_CAREFUL_LOOK, NEARBY
from gaudit.problems.space import Space, chunks
from gaudit.records.dtypes import FLOAT64, Array, Precision

_ELEMENTS_PER_BATCH = 1 << 16  # Larger batches fall out of the cache.
_PERIOD = 32_749  # Of a direction. It is a prime, so that it fits no axis.
# The second of two steps ahead is so many times the first. No ratio of small whole numbers is near it, so that values
# which are rounded to a coarser type cannot seem to lie on a line.
FURTHER = 5**0.5

Place: TypeAlias = tuple[Array, Array]  # A point, and the upstreams there.
Moving: TypeAlias = Mapping[str, Array | None]  # The inputs that move, each with a mask of its components or None.


class Differentiable:
    """A function from `domain` to `codomain`, around `point`. Arguments and results have a leading batch axis."""

    domain: Space
    codomain: Space
    point: Array
    value: Array
    cost: int  # About how many elements one evaluation touches.
    widest: int  # The size of the largest array in one evaluation.
    precision: Precision = FLOAT64  # How finely it computes.
    holds_choices = False  # Whether `values` stays on one smooth piece, whatever kinks lie nearby.
    differs_when_wider = False  # Whether it is another function in a wider dtype, as where it overflows in its own.
    absent: Collection[str] = ()  # The inputs to which it gives no gradient.
    limits: Mapping[str, tuple[float, float]] = {}  # The ranges that no step may take an input out of.

    def values(self, points: Array) -> Array:
        raise NotImplementedError

    def gradients(self, upstreams: Array) -> Array:
        """The gradient at `point` for each upstream."""
        raise NotImplementedError

    def gradients_at(self, points: Array, upstream: Array) -> Array:
        """The gradient at each of `points`, on whichever piece that lies."""
        raise NotImplementedError

    def free_values(self, points: Array) -> Array:
        """The values on whichever piece each point lies."""
        return self.values(points)

    def runs(self, places: Iterable[Place]) -> Iterator[Results]:
        """Run afresh at each place, with one forward pass for all its upstreams if that is safe."""
        raise NotImplementedError

    def results(self, value: Array, gradients: Array) -> Results:
        return Results(Tensors(self.codomain, value[None]), Tensors(self.domain, gradients))

    def ahead(self, step: float, moving: Moving) -> Array:
        """The values after a relative step along `direction`, and after one that goes `FURTHER`."""
        raise NotImplementedError

    def only(self, names: Collection[str]) -> Self:
        """The function of just these inputs, or of all if it cannot hold the others still."""
        raise NotImplementedError

    def in_dtype(self, precision: Precision) -> "Differentiable":
        """The same function as it computes when it is run in that precision."""
        raise NotImplementedError

    def noise_in(self, precision: Precision, upstream: Array | None = None) -> Array:
        """The RMS error that computing in that precision gives the value, or with an upstream the gradient."""
        raise NotImplementedError

    def own_noise(self, upstream: Array) -> Array:
        """The rounding error of the gradient as it is computed. Upstreams a few roundings apart make it round anew."""
        random, noise = np.random.default_rng(0), np.zeros(self.domain.size)
        (exact,) = self.gradients(upstream[None])
        for _ in range(3):
            shaken = upstream * (1 + 8 * self.precision.roundoff * random.standard_normal((1, len(upstream))))
            np.fmax(noise, np.abs(self.gradients(shaken)[0] - exact), out=noise)
        return noise

    def sources_of_outputs(self, marked: Array) -> Array:
        """A mask of the components that feed the marked outputs: those that a NaN in their upstream reaches."""
        (gradient,) = self.gradients_at(self.point[None], np.where(marked, np.nan, 0.0))
        is_reached: Array = np.isnan(gradient)
        return is_reached

    def reached(self, marked: Array) -> Array | None:
        """Masks of the outputs that depend on the marked components, if that is known."""
        return None

    def derivative(self, upstream: Array) -> "Differentiable":
        """The gradient as a function of the point and of the upstream, around this one."""
        raise NotImplementedError

    @property
    def dtype(self) -> str | None:
        """The dtype in which it is run, if that is not the case's."""
        return None

    @property
    def batch(self) -> int:
        return max(1, _ELEMENTS_PER_BATCH // max(self.widest, 1))

    def batches(self, count: int, each: int = 1) -> Iterator[slice]:
        """Split `count` items, of `each` evaluations, into batches."""
        size = max(1, self.batch // each)
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def nearby(self, directions: Array) -> Array:
        points: Array = self.point + NEARBY * self.scale * directions
        return points

    @property
    def is_costly(self) -> bool:
        """Whether a careful look would pass the budget, so that quicker ones are worth a try."""
        return not self.affords(EVALUATIONS_OF_A_CAREFUL_LOOK, ELEMENTS_FOR_EVIDENCE)

    def affords(self, evaluations: int, elements: float) -> bool:
        return evaluations * self.cost <= elements

    @cached_property
    def typical(self) -> dict[str, float]:
        """The usual magnitude of each input, or 1 for an input of zeros."""
        sizes = {}
        for name, part in self.domain.slices.items():
            some = np.abs(self.point[part][:: max(1, (part.stop - part.start) // 1021)])
            some = some[(some > 0) & (some < np.inf)]
            sizes[name] = float(np.partition(some, len(some) // 2)[len(some) // 2]) if len(some) else 1.0
        return sizes

    @cached_property
    def scale(self) -> Array:
        """Each component's own magnitude. A zero takes its input's typical one, and what is not finite stays put."""
        return np.concatenate([self.point[:0], *map(self.scale_of, self.domain.slices.values())])

    def scale_of(self, part: slice, name: str | None = None) -> Array:
        """The scale of one input, or of a piece of the one with this name."""
        name = name or next(name for name, own in self.domain.slices.items() if own == part)
        scale: Array = np.abs(self.point[part])
        if scale.size and not 0 < scale.min() <= scale.max() < np.inf:
            scale = np.where(scale == 0, self.typical[name], np.where(np.isfinite(scale), scale, 0.0))
        return scale

    def direction(self, name: str, mask: Array | None = None) -> Callable[[slice], Array]:
        """A random direction for one input, always the same and within its limits, made a piece at a time."""
        random = np.random.default_rng([9, list(self.domain.shapes).index(name)])
        drawn = random.uniform(-0.5, 0.5, min(self.domain.sizes[name], _PERIOD))
        drawn = self.typical[name] * (drawn + np.copysign(0.5, drawn))
        twice = np.tile(drawn, 2)

        def piece(some: slice) -> Array:
            start, count = some.start % _PERIOD, some.stop - some.start
            steps = twice[start : start + count]
            steps = steps if len(steps) == count else np.resize(twice[start : start + _PERIOD], count)
            steps = np.abs(steps) * self.inwards(name, some) if name in self.limits else steps
            return steps if mask is None else steps * mask[some]

        return piece

    def moved(self, name: str, step: float, mask: Array | None, out: Array) -> Array:
        """One input after a relative step along its `direction`."""
        start, direction = self.point[self.domain.slices[name]], self.direction(name, mask)
        for chunk in chunks(slice(0, len(start))):
            np.add(start[chunk], step * direction(chunk), out=out[chunk])
        return out

    def inwards(self, name: str, some: slice = slice(None)) -> Array | float:
        """For some components of an input, the sign of the steps that lead away from its nearer limit."""
        if name not in self.limits or (middle := sum(self.limits[name]) / 2) == np.inf:
            return 1.0
        return np.where(self.point[self.domain.slices[name]][some] > middle, -1.0, 1.0)

    def inside(self, point: Array) -> Array:
        """The point, with each value that lies beyond a limit mirrored in it."""
        for name, (low, high) in self.limits.items():
            if (values := point[self.domain.slices[name]]).min() < low or values.max() > high:
                point = point.copy()
                mirrored = np.where(values > high, 2 * high - values, np.maximum(values, 2 * low - values))
                point[self.domain.slices[name]] = mirrored.clip(low, high)
        return point

    def shifts(self, reach: Array) -> Array:
        """How far to move the centre of a difference, so that steps of this `reach` stay within the limits."""
        shifts = np.zeros(reach.shape)
        for name, (low, high) in self.limits.items():
            values, own = self.point[part := self.domain.slices[name]], reach[..., part]
            shifts[..., part] = own * (values - own <= low) - own * (values + own >= high)
        return shifts

    @property
    def on_limits(self) -> Array:
        """A mask of the components that can take a step to one side only."""
        parts = self.domain.unpack(self.point).items()
        return self.domain.vector((np.isin(each, self.limits.get(name, ())) for name, each in parts), bool)

    def without_limits(self) -> Self | None:
        """The same function, to be stepped anywhere. None if an assertion there could end the caller's process."""
        return self


def second_order_domain(function: Differentiable) -> Space:
    names = function.codomain.shapes
    upstreams = {("upstream" if len(names) == 1 else f"upstream.{name}"): shape for name, shape in names.items()}
    taken = function.domain.shapes
    upstreams = {(f"({name})" if name in taken else name): shape for name, shape in upstreams.items()}
    return Space({**taken, **upstreams}, function.domain.structures)
