"""A subject beside the truth. Each further run that a rule asks for is made once, and serves all tensors."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import tee
from typing import TypeAlias

import numpy as np

from gaudit.checks.blocks import Namespace, Rows, columns_of, mask_of
from gaudit.checks.comparison import finite, length, rms, rounding_bound, typical_sizes
from gaudit.checks.differentiable.base import Differentiable, Place
from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.differentiable.tensors import Key, Results, Tensors
from gaudit.checks.errors import Nearby, Pair, difference, norms_of, spread_over
from gaudit.checks.judge import relative_bound
from gaudit.checks.kinks.validity import Claim, Validity, validity
from gaudit.checks.policy import MEANINGFUL, RESIDUE, SHARES_FOR_A_COMPONENT, Policy, Rule
from gaudit.checks.rounding.nearby import along_a_line, count_of_points, rough_part, scattered
from gaudit.checks.rounding.slices import Slices, suspect_slices
from gaudit.checks.rounding.standing import Standing
from gaudit.checks.truth.truth import Truth
from gaudit.engine.memory import reserve_vectors
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Array, Precision
from gaudit.records.pairs import in_both_parts, is_complex
from gaudit.records.tensors import Tensor

Gaps: TypeAlias = Mapping[Rule, Array]  # Components of one tensor that a rule sets aside.

_REPLAYS_FOR_A_NORM = 2  # In a large graph the components supply the averaging.


class Trial:
    """`actual` is what the subject gave at the case's own point. `asked` has the tensors to judge, with their gaps."""

    def __init__(
        self,
        truth: Truth,
        subject: Differentiable,
        actual: Results,
        policy: Policy,
        asked: Mapping[Key, Gaps],
        policies: Mapping[Key, Policy] = {},
    ) -> None:
        self.truth, self.subject, self.precision = truth, subject, policy.precision
        self.actual, self.true = actual, truth.results
        # At a jump each side has a finite gradient, unless the truth's own is not.
        has_sides = not policy.at_edge and truth.tensors.is_finite
        self._no_excuse_for_nan = {Rule.FAULTY_TRUTH, *[Rule.JUMP] * has_sides}
        sizes = np.array([[length(row)] for row in truth.upstreams.rows])
        self.upstreams = finite(sizes / sizes[-1])  # Their sizes, beside the last one.
        self.standings = {
            key: self._first_standing(
                key, policies.get(key, policy.for_outputs if key.kind == "output" else policy), gaps
            )
            for key, gaps in asked.items()
        }
        self._roughness: dict[Precision, dict[Key, Array]] = {}
        self._modelled: dict[tuple[str, int | None], Array | None] = {}
        self._refused: Collection[int] = ()  # Which of the nearby points.

    def part(self, key: Key) -> slice:
        return self.true.of_kind(key).space.slices[key.name]

    def _first_standing(self, key: Key, policy: Policy, gaps: Gaps) -> Standing:
        actual, true, corrected = self.actual.of(key), self.true.of(key), dict[Rule, int]()
        judged = self.truth.mask_of(key.name) if key.kind == "gradient" else None

        def without(judged: Array | None, gaps: Gaps) -> Array | None:
            for rule, gap in ((rule, gap) for rule, gap in gaps.items() if rule in policy.rules and gap.any()):
                judged = np.ones(1, bool) if judged is None else judged
                corrected[rule] = corrected.get(rule, 0) + int(np.count_nonzero(np.atleast_2d(judged & gap).any(0)))
                judged = judged & ~gap
            return None if judged is None else np.atleast_2d(judged)

        norms = norms_of(pair := Pair(actual, true, without(judged, gaps)), relative_bound(policy))
        is_faulty = judged is not None and any(gap.rule in self._no_excuse_for_nan for gap in self.truth.gaps)
        if is_faulty or not (norms.worst.max() < np.inf and norms.largest.max() <= policy.precision.largest):
            corrected.clear()
            judged, more = self._out_of_range(key, policy, judged)
            norms = norms_of(pair := Pair(actual, true, without(without(judged, gaps), more)), relative_bound(policy))
        standing = Standing.of(key, policy, pair, norms, self.upstreams if key.kind == "gradient" else np.ones((1, 1)))
        return standing._replace(corrected={rule: count for rule, count in corrected.items() if count})

    def _out_of_range(self, key: Key, policy: Policy, judged: Array | None) -> tuple[Array | None, Gaps]:
        """For a tensor with values that are not finite or too large: what is judged, and the further gaps."""
        truth, function, part = self.truth, self.truth.function, self.part(key)
        actual, true = columns_of(self.actual.of(key)), columns_of(self.true.of(key))
        whole = in_both_parts if is_complex(self.true.of_kind(key).space.shapes[key.name]) else np.asarray
        gaps = {Rule.BEYOND_RANGE: whole(np.abs(finite(true)) > policy.precision.largest)}
        if key.kind == "output":
            return judged, {Rule.NON_FINITE_OUTPUT: whole(~np.isfinite(true)), **gaps}
        if (is_broken := ~np.isfinite(actual)).any():
            for gap in truth.gaps:  # No value is known there, but NaN is not it.
                if gap.rule in self._no_excuse_for_nan and judged is not None:
                    judged = judged | (is_broken & gap.components[part])
            if (is_lost := ~(np.abs(function.value) <= policy.precision.largest)).any():
                is_behind = function.sources_of_outputs(function.codomain.whole_numbers(is_lost))
                gaps[Rule.NON_FINITE_OUTPUT] = is_broken & (is_behind | self._masked_before_nan(policy))[part]
        return judged, gaps

    def _masked_before_nan(self, policy: Policy) -> Array:
        """A mask that is multiplied or added in passes the NaN of an output back, where a `where` stops it."""
        function, is_nan = self.truth.function, np.isnan(self.truth.function.value)
        is_masked = np.ravel(~self.truth.gradients.any(0))
        if isinstance(function, GraphFunction):
            return np.asarray(is_masked & function.sources_of_outputs(is_nan, through_choices=True))
        # Code does not tell which output a masked component belongs to. Other edges try it where no output is NaN.
        return np.asarray(is_masked & (is_nan.any() and policy.at_edge))

    @cached_property
    def slices(self) -> dict[Key, list[Slices]]:
        """The rows, heads and columns that are beyond the rounding of their own values."""
        if self.truth.source == "subject":
            return {}
        shapes = self.true.gradients.space.shapes
        return {
            key: suspect_slices(standing, shapes[key.name], self.upstreams)
            for key, standing in self.standings.items()
            if key.kind == "gradient" and (standing.is_faint or not standing.is_clear)
        }

    @cached_property
    def _doubted(self) -> list[Key]:
        """The tensors whose errors at other points are kept."""
        is_cheap = not self.truth.function.is_costly
        return [key for key, each in self.standings.items() if is_cheap or not each.is_clear or self.slices.get(key)]

    @cached_property
    def _narrow(self) -> Differentiable | None:
        """The truth as it computes in the subject's dtype. No framework has TF32 or float8 for every operator."""
        truth, precision = self.truth, self.precision
        # A graph rounds to the dtypes that it states, which are not those of a wider run.
        is_wider = precision.roundoff < PRECISIONS[truth.problem.dtype].roundoff
        if precision is FLOAT64 or truth.source == "subject" or (is_wider and truth.source == "graph"):
            return None
        return truth.function.in_dtype(PRECISIONS.get(precision.name, PRECISIONS["bfloat16"]))

    def _in_dtype(self, places: Iterable[Place]) -> Iterator[tuple[Results, Results]]:
        """Pairs of the truth's results in the dtype and in float64."""
        assert self._narrow
        pairs = self._beside_the_truth(self._narrow, places)
        return ((self._as_a_yardstick(self._scaled(narrow, true), true), true) for narrow, true in pairs)

    def _scaled(self, narrow: Results, true: Results) -> Results:
        """The errors of a reference in bfloat16 are scaled to stand for those of an arithmetic that it lacks."""
        if self.precision.name in PRECISIONS or self.truth.function.holds_choices:
            return narrow
        ratio = self.precision.roundoff / PRECISIONS["bfloat16"].roundoff
        value, gradients = (b.flat + ratio * finite(a.flat - b.flat) for a, b in zip(narrow, true, strict=True))
        return self.truth.function.results(value[0], gradients)

    @cached_property
    def narrow(self) -> Results | None:
        """The truth in the dtype, at the case's own point, if it runs in that."""
        return self._narrow_here and self._as_a_yardstick(self._narrow_here, self.true)

    def _as_a_yardstick(self, narrow: Results, true: Results) -> Results:
        if self._outdone is None:
            return narrow
        gradients = np.where(self._outdone, true.gradients.flat, narrow.gradients.flat)
        return narrow._replace(gradients=Tensors(narrow.gradients.space, gradients))

    @cached_property
    def _outdone(self) -> Array | None:
        """The components that feed an output which the truth loses in the dtype, and the subject does not.

        The subject computes that in another way, so what becomes of the truth's gradient there excuses nothing.
        """
        subject, narrow = self.subject, self._narrow_here
        if not (narrow and isinstance(subject, SubjectFunction) and subject.subject.has_forward):
            return None
        if subject.codomain is not subject.audited:
            return None

        def is_kept(xp: Namespace, actual: Tensor, true: Tensor, narrow: Tensor) -> Tensor:
            is_lost = ~xp.isfinite(narrow) | ((narrow == 0) & (abs(true) > least))
            return is_lost & (abs(actual - true) < MEANINGFUL * abs(true))

        outputs = self.actual.outputs.flat, self.true.outputs.flat, narrow.outputs.flat
        least = MEANINGFUL * rms(outputs[1])  # A smaller one may have been cancelled or flushed, as any kernel's may.
        kept = mask_of(is_kept, *outputs)[0]
        return self.truth.function.sources_of_outputs(kept) if kept.any() else None

    @cached_property
    def _narrow_here(self) -> Results | None:
        if not self._narrow:
            return None
        (found,) = self._narrow.runs([(self.truth.function.point, self.truth.upstreams.rows)])
        is_refused = not self._narrow.holds_choices and _is_all_nan(found) and np.isnan(found.outputs.flat).all()
        return None if is_refused else self._scaled(found, self.true)

    @cached_property
    def nearby(self) -> dict[Key, Nearby]:
        """The subject's errors at nearby points. Where it refuses one, only the upstream moves."""
        refused = list[int]()

        def watched(pairs: Iterable[tuple[Results, Results]]) -> Iterator[tuple[Results, Results]]:
            for at, pair in enumerate(pairs):
                refused.extend([at] * _is_all_nan(pair[0]))
                yield pair

        found = self._kept(watched(self._beside_the_truth(self.subject, self._places())))
        if refused and not _is_all_nan(self.actual):
            self._refused = refused
            return self._kept(self._beside_the_truth(self.subject, self._places()))
        return found

    @cached_property
    def narrow_nearby(self) -> dict[Key, Nearby]:
        return self._kept(self._in_dtype(self._places()))

    def _places(self) -> Iterator[Place]:
        return scattered(self.truth, self.precision, self.subject.dtype, self._refused)

    def _beside_the_truth(self, function: Differentiable, places: Iterable[Place]) -> Iterator[tuple[Results, Results]]:
        first, second = tee(places)
        return zip(function.runs(first), self.truth.function.runs(second), strict=True)

    def _kept(self, pairs: Iterable[tuple[Results, Results]]) -> dict[Key, Nearby]:
        """Reduce each point's results to the errors of the doubted tensors, before the next point is run."""
        components = sum(self.standings[key].errors.components for key in self._doubted)
        reserve_vectors(count_of_points(self.truth) * len(self.upstreams), components)
        errors: dict[Key, list[Rows]] = {key: [] for key in self._doubted}
        numbers: dict[Key, list[tuple[Array, Array]]] = {key: [] for key in self._doubted}
        for actual, true in pairs:
            for key in self._doubted:
                own, size = self.standings[key].pair, self.standings[key].errors.norms.size
                errors[key].append(difference(actual.of(key), true.of(key), is_fine=self.precision is FLOAT64))
                norms = norms_of(Pair(actual.of(key), true.of(key), own.judged))
                moved = norms_of(Pair(true.of(key), own.true, own.judged)).error
                numbers[key].append((finite(norms.along / norms.size * size), finite(moved)))
            del actual, true
        return {key: Nearby(errors[key], *np.array(each).swapaxes(0, 1)) for key, each in numbers.items()}

    def sample(self, key: Key) -> Array:
        """The components that stand for a large tensor when its fault is named: some suspects, and some of all."""
        errors = self.standings[key].errors
        return np.union1d(errors.suspects[spread_over(len(errors.suspects))], spread_over(errors.components))

    def roughness(self, key: Key, precision: Precision) -> Array:
        """The part of a `sample`'s error that is rounding in that precision. A bug changes smoothly along a line."""
        if precision not in self._roughness:
            samples = {key: self.sample(key) for key in self._doubted}
            line = [
                {
                    key: columns_of(actual.of(key), some) - columns_of(true.of(key), some)
                    for key, some in samples.items()
                }
                for actual, true in self._beside_the_truth(
                    self.subject, along_a_line(self.truth, precision, self.subject.dtype)
                )
            ]
            self._roughness[precision] = {
                key: rough_part(finite(np.array([each[key] for each in line]))) for key in samples
            }
        return self._roughness[precision][key]

    def modelled(self, key: Key, *, for_norms: bool) -> Array | None:
        """The RMS errors of the graphs in the trial. What adds up in a long sum is left to the measured noise."""
        graphs = [each for each in (self.truth.function, self.subject) if isinstance(each, GraphFunction)]
        replays = _REPLAYS_FOR_A_NORM if for_norms and self.truth.function.is_costly else None
        if graphs and (key.kind, replays) not in self._modelled:
            precision = self.precision._replace(accumulator_roundoff=0.0)
            rows = self.truth.upstreams.rows if key.kind == "gradient" else [None]
            noise = [sum(graph.noise_in(precision, row, replays=replays) for graph in graphs) for row in rows]
            is_outdone = self._outdone if key.kind == "gradient" else None
            self._modelled[key.kind, replays] = np.array(
                noise if is_outdone is None else np.where(is_outdone, 0, np.array(noise))
            )
        model = self._modelled.get((key.kind, replays))
        return None if model is None else model[:, self.part(key)]

    def is_zero(self, standing: Standing) -> bool:
        """Whether a true gradient is no more than what an exact cancellation leaves."""
        if standing.key.kind == "output" or Rule.ZERO not in standing.policy.rules:
            return False
        norms, function = standing.errors.norms, self.truth.function
        if not (size := norms.size[-1].item()):
            return True
        if function.is_costly and norms.error[-1] < MEANINGFUL * size:  # Two arithmetics do not round so alike.
            return False
        if function.is_costly and norms.largest[-1] <= RESIDUE * self.largest_gradient[-1]:
            return True
        return bool(size <= length(self._truths_rounding[self.part(standing.key)][standing.judged[-1]]))

    @cached_property
    def is_all_zero(self) -> bool:
        """Whether the true gradients of all inputs are zero."""
        judged = self.truth.judged
        is_plainly_not = self.truth.function.is_costly and any(
            key.kind == "gradient" and not self.is_zero(each) for key, each in self.standings.items()
        )
        return not is_plainly_not and length(self.truth.gradients[-1, judged]) <= length(self._truths_rounding[judged])

    @cached_property
    def largest_gradient(self) -> Array:
        """The largest finite true value of all inputs, for each upstream."""
        tensors = self.truth.tensors
        largest = np.array([*tensors.largest.values()]).T if tensors.is_finite else np.abs(finite(tensors.flat))
        return np.asarray(largest.max(1, keepdims=True, initial=0.0))

    @cached_property
    def _truths_rounding(self) -> Array:
        function = self.truth.function
        return rounding_bound(0.0, function.own_noise(self.truth.upstreams.rows[-1]), function.precision)

    @cached_property
    def around_the_outputs(self) -> tuple[Array, float, float, float]:
        """The total size of their terms under each upstream, the largest input or 1, their RMS error, and their RMS."""
        function, problem = self.truth.function, self.truth.problem
        terms = np.abs(self.truth.upstreams.rows * finite(function.value)).sum(1, keepdims=True)
        is_known = problem.is_finite and function.domain is problem.space
        inputs = np.array([problem.extremes.get(name, (0, 0)) for name in problem.wrt]) if is_known else function.point
        largest = float(np.abs(finite(inputs)).max(initial=1.0))
        return terms, largest, rms(self.actual.outputs.flat - function.value), rms(function.value)

    def validities(self, standing: Standing) -> list[Validity]:
        """Whether one input's gradient is valid at kinks, for each upstream."""
        actual, true, part = self.actual.gradients.flat, self.true.gradients.flat, self.part(standing.key)
        own, relative, found = (
            standing.bounds_in_whole(true[:, part]),
            SHARES_FOR_A_COMPONENT * standing.policy.share,
            [],
        )
        for row, upstream in enumerate(self.truth.upstreams.rows):
            # Tied inputs share one gradient, so the others take part, with bounds as a share of their own size.
            bounds = relative * typical_sizes(self.subject.domain, true[row])
            bounds[part] = own[row]
            suspects = np.zeros(len(bounds), bool)
            suspects[part] = (np.isfinite(actual[row]) & self.truth.judged)[part]
            claim = Claim(actual[row], suspects, bounds, relative, true[row])
            found.append(validity(self.truth.function, upstream, claim, standing.policy))
        return found


def _is_all_nan(results: Results) -> bool:
    tensors = results.gradients
    return all(
        np.isnan(columns_of(tensors[name], spread_over(size))).all() for name, size in tensors.space.sizes.items()
    )
