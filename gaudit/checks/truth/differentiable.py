"""What the checks need of a graph, a reference or a black box: a function of one vector, and its gradient."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

import numpy as np

from gaudit.checks.policy import ELEMENTS_FOR_EVIDENCE, EVALUATIONS_OF_A_CAREFUL_LOOK, NEARBY
from gaudit.problems.space import CHUNK, Space, chunks
from gaudit.records.dtypes import FLOAT64, Array, Precision

_ELEMENTS_PER_BATCH = 1 << 16  # Larger batches fall out of the cache.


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

    def run_at(self, points: Array, upstreams: Array) -> tuple[Array, Array]:
        """The value and the gradient of a fresh run at each point, under an upstream of its own."""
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

    def moved(self, shares: Callable[[slice], Array], sizes: Iterable[float]) -> Iterator[Array]:
        """For each size, the point with each component moved by so many shares of its scale. All use one array."""
        point = np.empty(self.domain.size)
        for size in sizes:
            for name, part in self.domain.slices.items():
                for chunk in chunks(part):
                    step = self.scale_of(chunk, name)
                    step *= size * shares(chunk)
                    np.add(self.point[chunk], step, out=point[chunk])
            yield point

    def uniform(self, low: float, high: float) -> Callable[[slice], Array]:
        """Random numbers for any chunk of the domain, always the same ones. In a large domain they repeat."""
        drawn = np.random.default_rng(0).uniform(low, high, min(self.domain.size, 2 * CHUNK))
        return lambda chunk: drawn[chunk.start % (CHUNK + 1) :][: chunk.stop - chunk.start]


def second_order_domain(function: Differentiable) -> Space:
    names = function.codomain.shapes
    upstreams = {("upstream" if len(names) == 1 else f"upstream.{name}"): shape for name, shape in names.items()}
    taken = function.domain.shapes
    upstreams = {(f"({name})" if name in taken else name): shape for name, shape in upstreams.items()}
    return Space({**taken, **upstreams}, function.domain.structures)
