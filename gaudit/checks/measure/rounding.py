"""A subject beside the truth at nearby inputs. Rounding changes from one to the next, and a bug repeats."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gaudit.checks.comparison import finite, length, rms, rounding_bound, typical_sizes
from gaudit.checks.measure.sample import Sample
from gaudit.checks.measure.validity import Claim, validity
from gaudit.checks.policy import (
    COMPONENTS_SAMPLED,
    ELEMENTS_FOR_POINTS,
    FEWEST_POINTS,
    JITTER,
    JITTER_NEARBY,
    MEANINGFUL,
    MOST_POINTS,
    SHARES_FOR_A_COMPONENT,
    STANDARD_ERRORS,
    Policy,
)
from gaudit.checks.truth.differentiable import Differentiable
from gaudit.checks.truth.graph_function import GraphFunction
from gaudit.checks.truth.truth import Truth
from gaudit.engine.memory import reserve_vectors
from gaudit.problems.fills import keep_inside
from gaudit.problems.space import chunks
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Array, Precision, round_to

Kind: TypeAlias = Literal["values", "gradients"]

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
    plain: Array = np.sqrt(np.vecdot(values, values))[..., None]
    if ((plain > 1e-140) & (plain < 1e140)).all():
        return plain
    unit = np.abs(values).max(-1, keepdims=True, initial=FLOAT64.underflow)
    found: Array = np.where(unit < np.inf, unit * np.linalg.norm(values / unit, axis=-1, keepdims=True), np.inf)
    return found


class Trial:
    """The results of a subject, the truth, and the truth in the subject's dtype. Each is computed when first needed.

    `actual` is the subject's at the case's own point. With `samples`, all results hold only those components.
    """

    def __init__(
        self,
        truth: Truth,
        subject: Differentiable,
        actual: Results,
        precision: Precision,
        samples: Mapping[Kind, Sample] | None = None,
    ) -> None:
        self.truth, self.subject, self.precision, self.samples = truth, subject, precision, samples
        self.all_actual = actual
        self.all_true = Results(
            truth.function.value[None, None], (truth.gradients if truth.valid is None else truth.valid)[None]
        )
        self.actual, self.true = self._kept(self.all_actual), self._kept(self.all_true)
        self._roughness: dict[tuple[Precision, int | None], Results] = {}
        self._modelled: dict[tuple[Kind, int | None], Array | None] = {}
        self._refused: Array = np.empty(0, int)  # Which of the nearby points.
        # Further away, a fault that hangs on an index or a threshold would move about, and be taken for noise.
        self.jitter = (
            min(JITTER_NEARBY * precision.roundoff, MEANINGFUL) if precision.is_half else precision.roundoff**0.5
        )
        self.roundoff_in_jitters = precision.roundoff / self.jitter * 12**0.5  # In their standard deviation.
        # No framework has TF32 or float8 for every operator, so the errors of bfloat16 are scaled to stand for those.
        self._stand_in = PRECISIONS.get(self.precision.name, PRECISIONS["bfloat16"])
        # A graph rounds to the dtypes that it states, which are not those of a wider run.
        is_wider = precision.roundoff < PRECISIONS[truth.problem.dtype].roundoff
        has_dtype = (
            precision is not FLOAT64 and truth.source != "subject" and not (is_wider and truth.source == "graph")
        )
        self._narrow = truth.function.in_dtype(self._stand_in) if has_dtype else None

    def of_samples(self, samples: Mapping[Kind, Sample]) -> "Trial":
        return Trial(self.truth, self.subject, self.all_actual, self.precision, samples)

    @cached_property
    def upstream_sizes(self) -> Array:
        return lengths(self.truth.upstreams.rows)

    @cached_property
    def judged(self) -> Array:
        return self.truth.judged

    @cached_property
    def sizes_around_the_outputs(self) -> tuple[Array, float, float, float]:
        """The total size of their terms under each upstream, the largest input or 1, their RMS error, and their RMS."""
        function = self.truth.function
        terms = np.abs(self.truth.upstreams.rows * finite(function.value)).sum(1, keepdims=True)
        largest = (np.abs(finite(function.point[each])).max() for each in chunks(slice(0, function.domain.size)))
        return terms, max([1.0, *largest]), rms(self.all_actual.values - function.value), rms(function.value)

    def roughness(self, precision: Precision, row: int | None = None) -> Results:
        """The part of the error that is rounding in that precision. A bug changes smoothly along a line."""
        if (key := (precision, row)) not in self._roughness:
            rows = self.truth.upstreams.rows
            self._roughness[key] = self._measure_roughness(precision, rows if row is None else rows[[row]])
        return self._roughness[key]

    def _measure_roughness(self, precision: Precision, rows: Array) -> Results:
        function = self.truth.function
        salt, steps = (
            np.ones(1, np.uint64),
            np.linspace(0.2, 1, 5)[:, None] * min(JITTER * precision.roundoff, MEANINGFUL),
        )
        way, turn = _shrunk(function.point, salt, 1.0) - finite(function.point), _shrunk(rows, salt, 1.0) - rows

        def along(implementation: Differentiable) -> Results:
            places = ((function.point + some * way, rows + some[:, None] * turn) for some in self._batches(steps))
            return _joined(self._run(implementation, *self._rounded(*place)) for place in places)

        pairs = zip(along(self.subject), along(function), strict=True)
        return Results(*(_rough_part(finite(actual - true)) for actual, true in pairs))

    def stored(self, values: Array) -> Array:
        return round_to(values, self.precision.name if self.precision.name in PRECISIONS else self.truth.problem.dtype)

    def truth_is_zero(self, part: slice) -> bool:
        """Whether the true gradient there is no more than what an exact cancellation leaves."""
        judged, true = self.judged[part], self.truth.gradients[-1, part]
        if self.samples and len(true) > COMPONENTS_SAMPLED**0.5:  # Two arithmetics do not agree on so much rounding.
            kept, actual = (
                each.gradients[0, -1, self.samples["gradients"][part][1]] for each in (self.true, self.actual)
            )
            if length(actual - kept) < MEANINGFUL * length(kept):
                return False
        size = length(true[judged])
        return not size or size <= length(self._truths_rounding[part][judged])

    @cached_property
    def _truths_rounding(self) -> Array:
        function = self.truth.function
        return rounding_bound(0.0, function.own_noise(self.truth.upstreams.rows[-1]), function.precision)

    def modelled(self, kind: Kind, *, for_norms: bool) -> Array | None:
        """The RMS errors of the graphs in the trial. What adds up in a long sum is left to the measured noise."""
        # In the norm of a large tensor the components supply the averaging, so one replay is enough.
        key = kind, 1 if for_norms and self.samples else None
        if key not in self._modelled:
            self._modelled[key] = self._model(*key)
        return self._modelled[key]

    def _model(self, kind: Kind, replays: int | None) -> Array | None:
        precision = self.precision._replace(accumulator_roundoff=0.0)
        if not (graphs := [each for each in (self.truth.function, self.subject) if isinstance(each, GraphFunction)]):
            return None

        def noise(upstream: Array | None) -> Array:
            total = np.asarray(sum(graph.noise_in(precision, upstream, replays=replays) for graph in graphs))
            return self.samples[kind].of(total) if self.samples else total

        return np.array([noise(row) for row in (self.truth.upstreams.rows if kind == "gradients" else [None])])

    def choices(self, bound: Array, part: slice, policy: Policy) -> list[Array]:
        """The fields of `Validity` for one input's gradient, with a row for each upstream, but for the centre."""
        actual, true, found = self.all_actual.gradients[0], self.all_true.gradients[0], []
        for row, upstream in enumerate(self.truth.upstreams.rows):
            # Tied inputs share one gradient, so the others take part, with bounds as a share of their own size.
            bounds = SHARES_FOR_A_COMPONENT * policy.share * typical_sizes(self.subject.domain, true[row])
            bounds[part] = bound[row]
            suspects = np.zeros(len(bounds), bool)
            suspects[part] = (np.isfinite(actual[row]) & self.judged)[part]
            claim = Claim(actual[row], suspects, bounds, SHARES_FOR_A_COMPONENT * policy.share, true[row])
            found.append(validity(self.truth.function, upstream, claim, policy)[:4])
        return [np.array(field) for field in zip(*found, strict=True)]

    @cached_property
    def narrow(self) -> Results | None:
        own = self.truth.function.point[None], self.truth.upstreams.rows[None]
        return self._scaled(self._run(self._narrow, *own), self.true) if self._narrow else None

    @cached_property
    def actual_nearby(self) -> Results:
        """Where the subject refuses a point, or gives no finite value there, only the upstream moves."""
        results = self._nearby(self.subject)
        is_refused = np.isnan(results.gradients).all((1, 2)) & ~np.isnan(self.actual.gradients).all()
        if is_refused.any() and self.truth.function.point.size:
            self._refused = np.flatnonzero(is_refused)
            return self._nearby(self.subject)
        return results

    @cached_property
    def true_nearby(self) -> Results:
        _ = self.actual_nearby  # Which settles the points.
        return self._nearby(self.truth.function)

    @cached_property
    def narrow_nearby(self) -> Results | None:
        true = self.true_nearby
        return self._scaled(self._nearby(self._narrow), true) if self._narrow else None

    def _scaled(self, narrow: Results, true: Results) -> Results | None:
        if np.isnan(narrow.values).all() and np.isnan(narrow.gradients).all() and not self.truth.function.holds_choices:
            return None  # The reference does not run in that dtype.
        if (ratio := self.precision.roundoff / self._stand_in.roundoff) == 1 or self.truth.function.holds_choices:
            return narrow
        return Results(*(exact + ratio * finite(rough - exact) for rough, exact in zip(narrow, true, strict=True)))

    def _nearby(self, implementation: Differentiable) -> Results:
        function, problem, rows = self.truth.function, self.truth.problem, self.truth.upstreams.rows
        size = function.domain.size + function.codomain.size
        count = int(np.clip(ELEMENTS_FOR_POINTS / (size * len(rows) + 1), FEWEST_POINTS, MOST_POINTS))
        reserve_vectors(_COPIES * (count + 1) * len(rows), self.true.gradients.shape[-1] + self.true.values.size)
        salts = np.random.default_rng([problem.case.seed, 6]).integers(2**63, size=(2, count), dtype=np.uint64)

        def at(some: Array) -> Results:
            shrunk = _shrunk(function.point, salts[0, some], self.jitter), _shrunk(rows, salts[1, some], self.jitter)
            points, upstreams = self._rounded(*shrunk)
            points[np.isin(some, self._refused)] = function.point
            return self._run(implementation, points, upstreams)

        return _joined(map(at, self._batches(np.arange(count))))

    def _batches(self, points: Array) -> list[Array]:
        """The points of a large trial are made, run and cut down one at a time."""
        return np.split(points, len(points) if self.samples else 1)

    def _run(self, function: Differentiable, points: Array, upstreams: Array) -> Results:
        """Take points of shape (points, components), and upstreams of shape (points, upstreams, outputs)."""
        count, rows, outputs = upstreams.shape
        if self.samples:
            found = [self._kept(Results(*function.run_at(points, upstream[None]))) for upstream in upstreams[0]]
            return Results(found[0].values[None], np.stack([each.gradients for each in found], 1))
        values, gradients = function.run_at(points.repeat(rows, 0), upstreams.reshape(count * rows, outputs))
        return Results(values[::rows, None].copy(), gradients.reshape(count, rows, points.shape[1]))

    def _kept(self, results: Results) -> Results:
        if not self.samples:
            return results
        return Results(self.samples["values"].of(results.values), self.samples["gradients"].of(results.gradients))

    def _rounded(self, points: Array, upstreams: Array) -> tuple[Array, Array]:
        """As the subject receives them."""
        problem, wider = self.truth.problem, self.subject.dtype
        for name, part in self.subject.domain.slices.items():
            each = problem.inputs.get(name)  # At second order, the upstream is an input too.
            points[:, part] = round_to(points[:, part], wider or (each.dtype if each else problem.dtype))
            if each and each.range:
                points[:, part] = keep_inside(points[:, part], each.range, each.dtype)
        return points, round_to(upstreams, wider or problem.dtype)


def _rough_part(line: Array) -> Array:
    """Of five errors at even steps. Rounding is as large in their fourth difference as in their second ones."""
    second, fourth = (np.hypot.reduce(np.diff(line, order, axis=0), 0, keepdims=True) for order in (2, 4))
    second, fourth = np.abs(second) / 18**0.5, np.abs(fourth) / 70**0.5
    return np.asarray(second * np.minimum(1, 2 * finite(lengths(fourth) / lengths(second))))


def _shrunk(values: Array, salts: Array, jitter: float) -> Array:
    """For each salt, shrink each value by a share that depends on its magnitude alone, so that ties stay ties.

    Shrinking keeps zeros and signs, and stays inside the usual domains, such as 0 to 1.
    """
    flat, shrunk = values.reshape(-1), np.empty((len(salts), values.size))
    for chunk in chunks(slice(0, values.size)):
        bits = np.abs(flat[chunk]).view(np.uint64) ^ salts[:, None]
        for _ in range(2):
            bits = (bits ^ (bits >> np.uint64(32))) * _MIXER
        shrunk[:, chunk] = flat[chunk] * (1 - jitter * 2.0**-63 * (bits >> np.uint64(1)).view(np.int64))
    return shrunk.reshape(len(salts), *values.shape)


def _joined(results: Iterable[Results]) -> Results:
    return Results(*map(np.concatenate, zip(*results, strict=True)))
