"""What each rule does to the standing of one tensor. Nothing else touches a bound."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gaudit.checks import policy as limits
from gaudit.checks.comparison import finite, length, rms
from gaudit.checks.measure.jumps import close_jumps, with_ties_broken
from gaudit.checks.measure.rounding import Kind, Results, Scatter, Trial, lengths
from gaudit.checks.measure.sample import Picked, pick
from gaudit.checks.policy import Policy, Rule
from gaudit.records.dtypes import FLOAT64, Array
from gaudit.records.pairs import in_both_parts


class Tensor(NamedTuple):
    """One output or gradient in a trial. Its arrays have a row for each upstream."""

    trial: Trial
    kind: Kind
    part: slice
    policy: Policy
    fineness: float = math.inf  # In a wider run, the error that its large components are seen to have.

    def of(self, results: Results) -> Array:
        found: Array = getattr(results, self.kind)[..., self.place]
        return found

    @property
    def place(self) -> slice:
        """Where it lies in the results of the trial."""
        return self.trial.samples[self.kind][self.part][1] if self.trial.samples else self.part

    @property
    def picked(self) -> Picked:
        return self.trial.samples[self.kind][self.part][0] if self.trial.samples else Picked.whole(self.part)

    @property
    def is_whole(self) -> bool:
        return self.picked.largest is None

    @property
    def size(self) -> int:
        return int(self.part.stop - self.part.start)

    @property
    def is_complex(self) -> bool:
        function = self.trial.truth.function
        return self.part in (function.codomain if self.kind == "values" else function.domain).complex_parts

    def whole_numbers(self, marked: Array) -> Array:
        return in_both_parts(marked) if self.is_complex else marked

    def among_picked(self, mask: Array) -> Array:
        """Cut a mask of all of its components down to those that the trial holds."""
        columns = self.picked.columns
        cut: Array = mask if isinstance(columns, slice) or not mask.ndim else mask[..., columns - self.part.start]
        return cut

    def pick(self, judged: Array) -> Picked:
        """Choose the components that are to stand for it. The others are within the bounds of `beside_larger`."""
        if self.is_complex:  # The two parts of a number must stay side by side.
            return Picked.whole(self.part)
        shares, policy = limits.SHARES_FOR_A_COMPONENT, self.policy

        def floor(largest: Array) -> Array:
            beside = _left_by_cancelling(self, _or_that_of_the_last_row(self, largest))
            return np.asarray(shares * (policy.precision.underflow + beside * (Rule.BESIDE_LARGER in policy.rules)))

        return pick(*self.unsampled, self.part, judged, shares * policy.share, floor, policy.precision.largest)

    @property
    def unsampled(self) -> tuple[Array, Array]:
        """The actual and the true values of all tensors of its kind."""
        return getattr(self.trial.all_actual, self.kind)[0], getattr(self.trial.all_true, self.kind)[0]

    @property
    def actual(self) -> Array:
        return np.atleast_2d(self.of(self.trial.actual)[0])

    @property
    def true(self) -> Array:
        return np.atleast_2d(self.of(self.trial.true)[0])

    @property
    def is_zero(self) -> bool:
        return self.kind == "gradients" and Rule.ZERO in self.policy.rules and self.trial.truth_is_zero(self.part)


class Standing(NamedTuple):
    """Errors beside their bounds. It is the error at the case's own point that convicts. Nearby ones are evidence."""

    error: Array  # Zero where it is not judged, and infinite where the subject is not finite.
    judged: Array
    size: Array  # The norm of each row of true values.
    each: Array  # The bound of each component.
    whole: Array  # The bound of the norm of what repeats.
    once: Array | float = 0.0  # How much further a component may be off at the case's own point alone.
    noise: Array | float = 0.0  # The bound of the norm of what does not repeat.
    nearby: Array | None = None  # The errors at nearby points, once they are needed.
    scatter: Scatter | None = None
    at_kink: Array | bool = False
    unsettled: Array | bool = False  # Components at kinks that could be neither cleared nor convicted.

    @property
    def wrong(self) -> Array:
        distance = np.abs(self.error)
        wrong: Array = distance > self.each
        if self.scatter:
            wrong &= (np.abs(self.scatter.repeated) > self.each) | (distance > self.each + self.once)
        wrong |= distance == np.inf
        return wrong

    def is_off_as_a_whole(self, error: Array) -> bool:
        norm = lengths(error)
        if not self.scatter:
            return bool((norm > self.whole).any())
        is_biased = np.minimum(norm, self.scatter.proven_bias) > self.whole
        return bool((is_biased | (np.minimum(norm, self.scatter.noise) > self.noise)).any())

    @property
    def is_clear(self) -> bool:
        return not (self.wrong.any() or self.is_off_as_a_whole(self.error))

    def widened(self, **more: Array | float) -> "Standing":
        """What has no bound, as a model that overflows, makes the check blunt."""
        wider = {name: getattr(self, name) + np.where(np.isnan(by), np.inf, by) for name, by in more.items()}
        return self._replace(**wider)

    def without(self, left_out: Array, true: Array) -> "Standing":
        judged = self.judged & ~left_out
        return self._replace(error=np.where(judged, self.error, 0.0), judged=judged, size=_norms(true, judged))

    def with_nearby(self, tensor: Tensor, nearby: Array) -> "Standing":
        nearby = np.where(self.judged, nearby, 0.0)
        true = np.where(self.judged, finite(tensor.of(tensor.trial.true_nearby)), 0.0)
        return self._replace(nearby=nearby, scatter=Scatter.of(nearby, true))


def first_standing(tensor: Tensor, judged: Array) -> Standing:
    """The bounds before any rule: a share of each component and of the norm, or else the stated tolerance."""
    true, policy = np.where(judged, finite(tensor.true), 0.0), tensor.policy
    error, size = np.where(judged, tensor.actual - true, 0.0), lengths(true)
    if tolerance := policy.tolerance:  # The true values are rounded where that is nearer, so a tolerance of 0 can hold.
        stored = tensor.actual - tensor.trial.stored(true)
        error = np.where(np.abs(stored) < np.abs(error), stored, error)
        each, whole = tolerance.atol + tolerance.rtol * np.abs(true), np.full_like(size, np.inf)
    else:
        underflow = policy.precision.underflow
        each = limits.SHARES_FOR_A_COMPONENT * (policy.share * np.abs(true) + underflow)
        each = np.where(tensor.picked.weights > 1, np.fmax(each, np.abs(error)), each)  # Those count in norms alone.
        whole = policy.share * size + underflow * math.sqrt(tensor.size)
    return Standing(
        np.where(np.isnan(error), np.inf, error), judged, size, each, whole, noise=limits.SHARES_OF_NOISE * whole
    )


def _norms(values: Array, judged: Array) -> Array:
    return lengths(np.where(judged, finite(values), 0.0))


def _by_share(standing: Standing, largest: Array | float, norm: Array | float) -> Standing:
    """Widen all bounds by errors of these sizes, in one component and in all."""
    return standing.widened(
        each=limits.SHARES_FOR_A_COMPONENT * largest, whole=norm, noise=limits.SHARES_OF_NOISE * norm
    )


def _scales(tensor: Tensor, standing: Standing) -> tuple[Array, Array]:
    """The largest true value and the norm of each row. Ones may cancel, so those of the random upstream count too."""
    if (largest := tensor.picked.largest) is None:
        largest = np.abs(finite(tensor.true)).max(1, keepdims=True, initial=0.0, where=standing.judged)
    return _or_that_of_the_last_row(tensor, largest), _or_that_of_the_last_row(tensor, standing.size)


def _or_that_of_the_last_row(tensor: Tensor, sizes: Array) -> Array:
    if len(sizes) == 1 or not (upstreams := tensor.trial.upstream_sizes)[-1]:
        return sizes
    return np.asarray(np.maximum(sizes, upstreams / upstreams[-1] * sizes[-1]))


def _left_by_cancelling(tensor: Tensor, largest: Array) -> Array:
    return np.asarray(np.minimum(tensor.policy.share * largest, limits.FINER_THAN_MEASURED * tensor.fineness))


def beside_larger(tensor: Tensor, standing: Standing) -> Standing:
    largest, size = _scales(tensor, standing)
    return _by_share(standing, _left_by_cancelling(tensor, largest), tensor.policy.share * (size - standing.size))


def invented_input(tensor: Tensor, standing: Standing) -> Standing:
    """What saturates or vanishes at an edge is still computed from terms of the usual size."""
    (largest, size), policy, usual = _scales(tensor, standing), tensor.policy, tensor.trial.truth.usual
    terms, function = 0.0, tensor.trial.truth.function
    growth = rms(function.point) / max(rms(usual.function.point), FLOAT64.underflow) if usual else 1.0
    growth = growth or 1.0  # Zeros have no digits to keep.
    if usual and tensor.kind == "values":  # Tiny inputs must keep their digits, as they must when they are typed.
        terms = policy.share * rms(usual.function.value) * min(growth, 1.0)
        if not function.holds_choices:  # A reference may lose them itself.
            terms += limits.SAFETY * rms(function.noise_in(function.precision)[tensor.part])
    elif usual and function.domain.shapes.keys() <= usual.function.domain.shapes.keys():  # At first order.
        name = next(name for name, part in function.domain.slices.items() if part == tensor.part)
        terms = policy.accumulator_share_at_an_edge * rms(usual.gradients[-1, usual.function.domain.slices[name]])
        terms *= growth
    share, width = policy.share_at_an_edge, math.sqrt(tensor.size)
    return _by_share(standing, share * largest + terms, share * size + terms * width).widened(
        noise=limits.MEANINGFUL * size
    )


def zero(tensor: Tensor, standing: Standing) -> Standing:
    """A graph tells how large the terms are that cancel. Else they are taken to be as large as the other gradients."""
    truth = tensor.trial.truth
    if truth.source == "graph" or not tensor.is_zero:
        return standing
    terms = np.abs(finite(truth.gradients)).max(1, keepdims=True)
    if tensor.trial.truth_is_zero(slice(None)):
        terms = np.abs(truth.upstreams.rows).max(1, keepdims=True, initial=0.0)
    error = np.minimum(tensor.policy.share * terms, limits.FINER_THAN_MEASURED * tensor.fineness)
    norm = error * math.sqrt(tensor.size)
    if tensor.true.any():
        return _by_share(standing, error, norm)
    return standing.widened(once=error, noise=limits.SHARES_OF_NOISE * norm)  # Nothing cancels, so nothing may repeat.


def lost_in_dtype(tensor: Tensor, standing: Standing) -> Standing:
    if not (results := tensor.trial.narrow):
        return standing
    narrow, actual = tensor.of(results)[0], tensor.actual
    is_lost = ~np.isfinite(narrow) & ~(np.isfinite(actual) & (actual != 0))
    if not tensor.policy.tolerance:  # The user has said how many digits must survive.
        is_lost |= (narrow == 0) & (actual == 0)
    return standing.without(is_lost & (standing.error != 0), tensor.true)


def same_in_dtype(tensor: Tensor, standing: Standing) -> Standing:
    if not (results := tensor.trial.narrow):
        return standing
    narrow = tensor.of(results)[0]
    is_same = np.abs(tensor.actual - narrow) <= np.minimum(standing.each, np.abs(narrow - tensor.true)) / 4
    # Some components agree by chance, so those within their bounds count only if all agree.
    is_same &= (narrow != 0) & (standing.wrong | is_same.all(where=standing.judged))
    return standing._replace(error=np.where(is_same, 0.0, standing.error))


def own_noise(tensor: Tensor, standing: Standing) -> Standing:
    trial = tensor.trial
    true = tensor.of(trial.true_nearby)
    errors = tensor.of(trial.actual_nearby) - true
    standing = standing.with_nearby(tensor, np.where(np.isfinite(errors), errors, finite(standing.error)))
    scatter = standing.scatter
    assert scatter
    if trial.truth.source != "graph" and not trial.narrow:  # Then the truth shows only how it reacts to its inputs.
        reaction = lengths(np.where(standing.judged, finite(true - true.mean(0)), 0.0)).mean(0)
        standing = standing.widened(noise=limits.NOISE_BEYOND_THE_TRUTHS * reaction * trial.roundoff_in_jitters)
    # An error in a few components that is as large as they are is never rounding, whether or not it moves.
    gross = np.maximum(limits.MEANINGFUL * _scales(tensor, standing)[0], limits.OUTLIER * _usual(scatter, standing))
    each = np.minimum(limits.DEVIATIONS_FOR_A_COMPONENT * scatter.deviation, gross)
    return standing.widened(
        each=each,
        once=np.minimum(limits.OUTLIER * scatter.largest, gross - each),
        whole=limits.NOISE_THAT_REPEATS * scatter.noise,
    )


def _usual(scatter: Scatter, standing: Standing) -> Array:
    """The deviation that a tenth of the components reach. Where all is noise, that is larger than any true value."""
    return np.quantile(scatter.deviation, 0.9, axis=1, keepdims=True) if standing.judged.size else np.zeros((1, 1))


def other_tie(tensor: Tensor, standing: Standing) -> Standing:
    truth = tensor.trial.truth
    if tensor.kind != "values" or not any(gap.rule is Rule.JUMP for gap in truth.gaps):
        return standing
    others = with_ties_broken(truth.function)[:, tensor.picked.columns] * tensor.picked.weights
    errors = np.vstack([standing.error, np.where(standing.judged, tensor.actual - others, 0.0)])
    return standing._replace(
        error=np.take_along_axis(errors, np.nan_to_num(np.abs(errors), nan=np.inf).argmin(0)[None], 0)
    )


def truth_in_dtype(tensor: Tensor, standing: Standing) -> Standing:
    """Its noise excuses noise, and only what repeats in its error excuses what repeats."""
    if not (narrow := (trial := tensor.trial).narrow):
        return standing
    own = np.where(standing.judged, np.abs(finite(tensor.of(narrow)[0] - tensor.true)), 0.0)
    if not (standing.scatter and (nearby := trial.narrow_nearby)):
        return standing.widened(each=limits.MARGIN * own, whole=limits.MARGIN * lengths(own))
    true = np.where(standing.judged, finite(tensor.of(trial.true_nearby)), 0.0)
    scatter = Scatter.of(np.where(standing.judged, finite(tensor.of(nearby) - true), 0.0), true)
    return standing.widened(
        each=limits.MARGIN * np.abs(scatter.repeated),
        once=limits.MARGIN * own,
        whole=limits.MARGIN * scatter.bias,
        noise=limits.NOISE_BEYOND_THE_TRUTHS * np.maximum(scatter.noise, scatter.bias),
    )


def graph_rounding(tensor: Tensor, standing: Standing) -> Standing:
    if (modelled := tensor.trial.modelled(tensor.kind, for_norms=standing.is_clear)) is None:
        return standing
    model = np.where(standing.judged, modelled[:, tensor.place], 0.0)
    norm = limits.MODEL_FOR_A_NORM * lengths(np.where(np.isnan(model), np.inf, model))
    return standing.widened(
        each=limits.MODEL_FOR_A_COMPONENT * model, whole=norm, noise=limits.NOISE_BEYOND_THE_TRUTHS * norm
    )


def close_choice(tensor: Tensor, standing: Standing) -> Standing:
    if tensor.policy.precision is FLOAT64 or not standing.scatter:
        return standing
    if not (standing.wrong & (np.abs(standing.scatter.repeated) <= standing.each) & np.isfinite(standing.error)).any():
        return standing
    truth = tensor.trial.truth
    upstreams = [None] if tensor.kind == "values" else truth.upstreams.rows
    jumps = [
        close_jumps(truth.function, upstream, tensor.policy.precision)[tensor.picked.columns] for upstream in upstreams
    ]
    return standing.widened(once=limits.MARGIN * np.array(jumps))


def other_slope(tensor: Tensor, standing: Standing) -> Standing:
    """Only the part of an error that lies within the range of the slopes is forgiven, so a kink hides no fault."""
    if tensor.kind == "values" or not tensor.trial.truth.has_kinks or not tensor.is_whole:
        return standing
    part, (invalid, unsettled, on_kink, width) = (
        tensor.part,
        tensor.trial.choices(standing.each, tensor.part, tensor.policy),
    )
    room = np.where(invalid[:, part], 0.0, limits.MARGIN * width[:, part])
    standing = standing._replace(
        error=np.where(unsettled[:, part], 0.0, standing.error - np.clip(standing.error, -room, room)),
        at_kink=np.ravel(on_kink[:, part].any(0)),
        unsettled=unsettled[:, part] & standing.judged,
    )
    if standing.nearby is None:
        return standing
    return standing.with_nearby(tensor, standing.nearby - np.clip(standing.nearby, -room, room))


def cancellation(tensor: Tensor, standing: Standing) -> Standing:
    """A backward pass reads its own outputs, as in `1 - y * y`, and so is no better than they are."""
    trial = tensor.trial
    if trial.truth.source != "subject":
        return standing
    function, precision = trial.truth.function, tensor.policy.precision
    outputs, largest_input, off, output_size = trial.sizes_around_the_outputs
    scale = function.scale_of(tensor.part)
    if usual := trial.truth.usual:  # Tiny inputs at an edge do not make the outputs any rougher.
        scale = np.maximum(scale, min(usual.function.typical.values()))
    as_a_slope = precision.roundoff * outputs / min(length(scale), math.sqrt(scale.size))
    # An output that cancels loses digits, but no more than the rounding of terms as large as the inputs, or as 1.
    terms = precision.roundoff * largest_input
    lost = np.divide(off, output_size) if 0 < off <= limits.OUTPUT_ROUNDINGS * terms else 0.0
    largest, size = _scales(tensor, standing)
    error = limits.OUTPUT_ROUNDINGS * (as_a_slope + lost * size)
    standing = _by_share(standing, error * np.where(size > 0, largest / size, 1.0), error)
    # Nothing tells how noisy the function must be in a half type, so there noise only makes the check blunt.
    return standing.widened(noise=np.inf) if precision.is_half else standing


class Step(NamedTuple):
    rule: Rule
    apply: Callable[[Tensor, Standing], Standing]
    is_foreseen: bool = False  # Whether a pass that does not need it counts it too, in the error that it would detect.
    under_tolerance: bool = False  # Whether it applies beside a stated tolerance.


# Cheap ones first, and those that say least about the subject last.
STEPS = (
    Step(Rule.BESIDE_LARGER, beside_larger, is_foreseen=True),
    Step(Rule.INVENTED_INPUT, invented_input),
    Step(Rule.ZERO, zero),
    Step(Rule.OTHER_TIE, other_tie, under_tolerance=True),
    Step(Rule.LOST_IN_DTYPE, lost_in_dtype, under_tolerance=True),
    Step(Rule.SAME_IN_DTYPE, same_in_dtype),
    Step(Rule.OWN_NOISE, own_noise),
    Step(Rule.TRUTH_IN_DTYPE, truth_in_dtype, is_foreseen=True),
    Step(Rule.GRAPH_ROUNDING, graph_rounding, is_foreseen=True),
    Step(Rule.CLOSE_CHOICE, close_choice),
    Step(Rule.OTHER_SLOPE, other_slope, under_tolerance=True),
    Step(Rule.CANCELLATION, cancellation, is_foreseen=True),
)
