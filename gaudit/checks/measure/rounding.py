"""A subject beside the truth at nearby inputs. Rounding changes from one to the next, and a bug repeats."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaudit.build.fills import keep_inside
from gaudit.checks.comparison import finite, length, rounding_bound, typical_sizes
from gaudit.checks.measure.validity import Claim, validity
from gaudit.checks.policy import (
    ELEMENTS_FOR_POINTS,
    FEWEST_POINTS,
    JITTER,
    MEANINGFUL,
    MOST_POINTS,
    SHARES_FOR_A_COMPONENT,
    STANDARD_ERRORS,
    Policy,
)
from gaudit.checks.truth.differentiable import Differentiable
from gaudit.checks.truth.truth import Truth
from gaudit.engine.memory import reserve_vectors
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Array, Precision, round_to

_COPIES = 8  # Of the results at each point, at the peak.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Results(NamedTuple):
    """Arrays of shape (points, upstreams, components). Values have one row in place of the upstreams."""

    values: Array
    gradients: Array


class Scatter(NamedTuple):
    """What errors at several points have in common. Norms have shape (upstreams, 1)."""

    repeated: Array  # The median error of each component.
    deviation: Array  # And its standard deviation.
    largest: Array  # The furthest that any component strays from its median.
    bias: Array  # The norm of what repeats.
    proven_bias: Array  # As much of that as chance cannot explain.
    noise: Array  # The norm of what does not.

    @classmethod
    def of(cls, errors: Array, true: Array) -> "Scatter":
        """A share of the true value counts as repeated too, even where that changes from point to point."""
        repeated = np.median(errors, 0)
        largest = np.abs(errors - repeated).max((0, 2), initial=0.0)[:, None]
        unit = np.abs(errors).max((0, 2), initial=FLOAT64.underflow)[:, None]  # So that no square overflows.
        scaled, sizes = errors / unit, lengths(true)
        ways = finite(true / sizes)
        sizes = finite(sizes / sizes.mean(0))
        gains = finite((scaled * ways).sum(-1, keepdims=True) / sizes)
        gain = np.median(gains, 0)
        rest = (scaled - gain * sizes * ways).swapaxes(0, 1)
        products = rest @ rest.mT
        pairs = products[:, *np.triu_indices(len(errors), 1)]
        common = np.median(pairs, 1, keepdims=True)
        noise = np.median(products.diagonal(0, 1, 2), 1, keepdims=True) - common
        proven_gain = (np.abs(gain) - STANDARD_ERRORS * gains.std(0, ddof=1)).clip(0)
        proven = proven_gain**2 + (common - STANDARD_ERRORS * pairs.std(1, keepdims=True)).clip(0)
        norms = (unit * np.sqrt(square.clip(0)) for square in (gain**2 + common, proven, noise))
        return cls(repeated, unit * scaled.std(0, ddof=1), largest, *norms)


def lengths(values: Array) -> Array:
    """Euclidean lengths along the last axis, free of overflow and underflow."""
    unit = np.abs(values).max(-1, keepdims=True, initial=FLOAT64.underflow)
    found: Array = np.where(unit < np.inf, unit * np.linalg.norm(values / unit, axis=-1, keepdims=True), np.inf)
    return found


class Trial:
    """The results of a subject, the truth, and the truth in the subject's dtype. Each is computed when first needed.

    `actual` is the subject's at the case's own point.
    """

    def __init__(self, truth: Truth, subject: Differentiable, actual: Results, precision: Precision) -> None:
        self.truth, self.subject, self.actual, self.precision = truth, subject, actual, precision
        self.true = Results(
            truth.function.value[None, None], (truth.gradients if truth.valid is None else truth.valid)[None]
        )
        self._roughness: dict[Precision, Results] = {}
        self.jitter = min(max(JITTER * precision.roundoff, precision.roundoff**0.5), MEANINGFUL)
        self.roundoff_in_jitters = precision.roundoff / self.jitter * 12**0.5  # In their standard deviation.
        # No framework has TF32 or float8 for every operator, so the errors of bfloat16 are scaled to stand for those.
        self._stand_in = PRECISIONS.get(self.precision.name, PRECISIONS["bfloat16"])
        # A graph rounds to the dtypes that it states, which are not those of a wider run.
        is_wider = precision.roundoff < PRECISIONS[truth.problem.dtype].roundoff
        has_dtype = (
            precision is not FLOAT64 and truth.source != "subject" and not (is_wider and truth.source == "graph")
        )
        self._narrow = truth.function.in_dtype(self._stand_in) if has_dtype else None

    def roughness(self, precision: Precision) -> Results:
        """The part of the error that is rounding in that precision. A bug changes smoothly along a line."""
        if precision not in self._roughness:
            self._roughness[precision] = self._measure_roughness(precision)
        return self._roughness[precision]

    def _measure_roughness(self, precision: Precision) -> Results:
        function, rows = self.truth.function, self.truth.upstreams.rows
        salt, steps = (
            np.ones(1, np.uint64),
            np.linspace(0.2, 1, 5)[:, None] * min(JITTER * precision.roundoff, MEANINGFUL),
        )
        points = function.point + steps * (_shrunk(function.point, salt, 1.0) - finite(function.point))
        upstreams = rows + steps[:, None] * (_shrunk(rows, salt, 1.0) - rows)
        place = self._rounded(points, upstreams)
        pairs = zip(_run(self.subject, *place), _run(function, *place), strict=True)
        bends = (finite(np.diff(actual - true, 2, axis=0)) for actual, true in pairs)
        return Results(*(np.hypot.reduce(each, 0, keepdims=True) / (6 * len(each)) ** 0.5 for each in bends))

    def stored(self, values: Array) -> Array:
        return round_to(values, self.precision.name if self.precision.name in PRECISIONS else self.truth.problem.dtype)

    def truth_is_zero(self, part: slice) -> bool:
        """Whether the true gradient there is no more than what an exact cancellation leaves."""
        judged = self.truth.judged[part]
        size = length(self.truth.gradients[-1, part][judged])
        return not size or size <= length(self._truths_rounding[part][judged])

    @cached_property
    def _truths_rounding(self) -> Array:
        function = self.truth.function
        return rounding_bound(0.0, function.own_noise(self.truth.upstreams.rows[-1]), function.precision)

    @cached_property
    def modelled(self) -> Results | None:
        """The RMS errors of the graphs in the trial. What adds up in a long sum is left to the measured noise."""
        precision, rows = self.precision._replace(accumulator_roundoff=0.0), self.truth.upstreams.rows
        if not (graphs := [each for each in (self.truth.function, self.subject) if each.holds_choices]):
            return None
        values = np.sum([graph.noise_in(precision) for graph in graphs], 0)
        gradients = np.sum([[graph.noise_in(precision, row) for row in rows] for graph in graphs], 0)
        return Results(values[None, None], gradients[None])

    def choices(self, bound: Array, part: slice, policy: Policy) -> list[Array]:
        """The fields of `Validity` for one input's gradient, with a row for each upstream, but for the centre."""
        actual, true, found = self.actual.gradients[0], self.true.gradients[0], []
        for row, upstream in enumerate(self.truth.upstreams.rows):
            # Tied inputs share one gradient, so the others take part, with bounds as a share of their own size.
            bounds = SHARES_FOR_A_COMPONENT * policy.share * typical_sizes(self.subject.domain, true[row])
            bounds[part] = bound[row]
            suspects = np.zeros(len(bounds), bool)
            suspects[part] = (np.isfinite(actual[row]) & self.truth.judged)[part]
            claim = Claim(actual[row], suspects, bounds, SHARES_FOR_A_COMPONENT * policy.share, true[row])
            found.append(validity(self.truth.function, upstream, claim, policy)[:4])
        return [np.array(field) for field in zip(*found, strict=True)]

    @cached_property
    def narrow(self) -> Results | None:
        own = self.truth.function.point[None], self.truth.upstreams.rows[None]
        return self._scaled(_run(self._narrow, *own), self.true) if self._narrow else None

    @cached_property
    def actual_nearby(self) -> Results:
        """Where the subject refuses a point, or gives no finite value there, only the upstream moves."""
        points, upstreams = self._places
        results = _run(self.subject, points, upstreams)
        is_refused = np.flatnonzero(np.isnan(results.gradients).all((1, 2)) & ~np.isnan(self.actual.gradients).all())
        if len(is_refused) and points.size:
            points[is_refused] = self.truth.function.point
            for array, again in zip(
                results, _run(self.subject, points[is_refused], upstreams[is_refused]), strict=True
            ):
                array[is_refused] = again
        return results

    @cached_property
    def true_nearby(self) -> Results:
        assert self.actual_nearby  # Which settles the points.
        return _run(self.truth.function, *self._places)

    @cached_property
    def narrow_nearby(self) -> Results | None:
        true = self.true_nearby
        return self._scaled(_run(self._narrow, *self._places), true) if self._narrow else None

    def _scaled(self, narrow: Results, true: Results) -> Results | None:
        if np.isnan(narrow.values).all() and np.isnan(narrow.gradients).all() and not self.truth.function.holds_choices:
            return None  # The reference does not run in that dtype.
        if (ratio := self.precision.roundoff / self._stand_in.roundoff) == 1 or self.truth.function.holds_choices:
            return narrow
        return Results(*(exact + ratio * finite(rough - exact) for rough, exact in zip(narrow, true, strict=True)))

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        """Points of shape (points, components), and upstreams of shape (points, upstreams, outputs)."""
        function, problem, rows = self.truth.function, self.truth.problem, self.truth.upstreams.rows
        size = function.domain.size + function.codomain.size
        count = int(np.clip(ELEMENTS_FOR_POINTS / (size * len(rows) + 1), FEWEST_POINTS, MOST_POINTS))
        reserve_vectors(_COPIES * (count + 1) * len(rows), size)
        salts = np.random.default_rng([problem.case.seed, 6]).integers(2**63, size=(2, count), dtype=np.uint64)
        return self._rounded(_shrunk(function.point, salts[0], self.jitter), _shrunk(rows, salts[1], self.jitter))

    def _rounded(self, points: Array, upstreams: Array) -> tuple[Array, Array]:
        """As the subject receives them."""
        problem, wider = self.truth.problem, self.subject.dtype
        for name, part in self.subject.domain.slices.items():
            each = problem.inputs.get(name)  # At second order, the upstream is an input too.
            points[:, part] = round_to(points[:, part], wider or (each.dtype if each else problem.dtype))
            if each and each.range:
                points[:, part] = keep_inside(points[:, part], each.range, each.dtype)
        return points, round_to(upstreams, wider or problem.dtype)


def _shrunk(values: Array, salts: Array, jitter: float) -> Array:
    """For each salt, shrink each value by a share that depends on its magnitude alone, so that ties stay ties.

    Shrinking keeps zeros and signs, and stays inside the usual domains, such as 0 to 1.
    """
    bits = np.abs(values).view(np.uint64) ^ salts.reshape(-1, *[1] * values.ndim)
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * _MIXER
    shrunk: Array = values * (1 - jitter * 2.0**-64 * bits)
    return shrunk


def _run(function: Differentiable, points: Array, upstreams: Array) -> Results:
    count, rows, outputs = upstreams.shape
    values, gradients = function.run_at(points.repeat(rows, 0), upstreams.reshape(count * rows, outputs))
    return Results(values[::rows, None].copy(), gradients.reshape(count, rows, points.shape[1]))
