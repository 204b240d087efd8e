"""What each rule makes of a tensor that is beyond the plain bound. Nothing else touches a subject's bounds."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gaudit.checks import policy as limits
from gaudit.checks.blocks import Namespace, columns_of, mask_of
from gaudit.checks.comparison import finite, length, rms
from gaudit.checks.errors import Pair, norms_of, scatter_of
from gaudit.checks.judge import Allowance, floor_of, is_broad, relative_bound
from gaudit.checks.kinks.jumps import close_jumps, with_ties_broken
from gaudit.checks.policy import Rule
from gaudit.checks.rounding.nearby import jitter_of
from gaudit.checks.rounding.standing import Standing
from gaudit.checks.rounding.trial import Trial
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Array, round_to
from gaudit.records.tensors import Tensor


def rounded_truth(trial: Trial, standing: Standing) -> Standing:
    """So that a tolerance of 0 can hold."""
    if not standing.policy.tolerance:
        return standing
    (error, true), name = standing.pair.at(), standing.policy.precision.name
    stored = round_to(true, name if name in PRECISIONS else trial.truth.problem.dtype) - true
    return standing.with_room(Rule.ROUNDED_TRUTH, finite(np.abs(error) - np.abs(error - stored)).clip(0))


def invented_input(trial: Trial, standing: Standing) -> Standing:
    """What saturates or vanishes at an edge is still computed from terms of the usual size."""
    (kind, name), policy, usual = standing.key, standing.policy, trial.truth.usual
    terms, function = 0.0, trial.truth.function
    growth = rms(function.point) / max(rms(usual.function.point), FLOAT64.underflow) if usual else 1.0
    growth = growth or 1.0  # Zeros have no digits to keep.
    if usual and kind == "output":  # Tiny inputs must keep their digits, as they must when they are typed.
        terms = policy.share * rms(usual.function.value) * min(growth, 1.0)
        if not function.holds_choices:  # A reference may lose them itself.
            terms += limits.SAFETY * rms(function.noise_in(function.precision)[trial.part(standing.key)])
    elif usual and function.domain.shapes.keys() <= usual.function.domain.shapes.keys():  # At first order.
        terms = policy.accumulator_share_at_an_edge * rms(columns_of(usual.tensors[name])[-1]) * growth
    share, width = policy.share_at_an_edge, math.sqrt(standing.errors.components)
    more = Allowance.of_errors(
        Rule.INVENTED_INPUT, share * standing.largest + terms, share * standing.size + terms * width
    )
    return standing.allowing(more._replace(noise=more.noise + limits.MEANINGFUL * standing.size))


def zero(trial: Trial, standing: Standing) -> Standing:
    """A graph tells how large the terms are that cancel. Else they are taken to be as large as the other gradients."""
    if trial.truth.source == "graph" or not trial.is_zero(standing):
        return standing
    terms = trial.largest_gradient
    if trial.is_all_zero:
        terms = np.abs(trial.truth.upstreams.rows).max(1, keepdims=True, initial=0.0)
    error = np.minimum(standing.policy.share * terms, standing.policy.most_left_by_cancelling)
    more = Allowance.of_errors(Rule.ZERO, error, error * math.sqrt(standing.errors.components))
    is_exactly_zero = not standing.errors.norms.largest.any()  # Then nothing cancels, so it allows noise and no bias.
    return standing.allowing(Allowance(Rule.ZERO, outlier=error, noise=more.noise) if is_exactly_zero else more)


def other_tie(trial: Trial, standing: Standing) -> Standing:
    if standing.key.kind != "output" or not any(gap.rule is Rule.JUMP for gap in trial.truth.gaps):
        return standing
    others = with_ties_broken(trial.truth.function)[:, trial.part(standing.key)]
    nearest = np.fmin.reduce(np.abs(standing.pair.actual - others), 0)
    return standing.with_room(Rule.OTHER_TIE, finite(np.abs(standing.pair.at()[0]) - nearest).clip(0))


def lost_in_dtype(trial: Trial, standing: Standing) -> Standing:
    def is_lost(xp: Namespace, actual: Tensor, true: Tensor, narrow: Tensor) -> Tensor:
        # What the truth lacks in float64 too is no loss of the dtype's.
        lost = xp.isfinite(true) & ~xp.isfinite(narrow) & ~(xp.isfinite(actual) & (actual != 0))
        if not standing.policy.tolerance:  # The user has said how many digits must survive.
            lost = lost | ((narrow == 0) & (actual == 0))
        return lost & (actual != true)

    if not trial.narrow:
        return standing
    lost = mask_of(is_lost, standing.pair.actual, standing.pair.true, trial.narrow.of(standing.key))
    if standing.key.kind == "gradient" and (known := trial.truth.mask_of(standing.key.name)) is not None:
        lost &= known
    return standing.without(Rule.LOST_IN_DTYPE, lost)


def same_in_dtype(trial: Trial, standing: Standing) -> Standing:
    relative, floor = relative_bound(standing.policy), floor_of(standing.policy, standing.largest)

    def is_same(xp: Namespace, actual: Tensor, true: Tensor, narrow: Tensor, floor: Tensor) -> Tensor:
        return abs(actual - narrow) <= xp.minimum(relative * abs(true) + floor, abs(narrow - true)) / 4

    if not trial.narrow:
        return standing
    (actual, true, *_), narrow, suspects = standing.pair, trial.narrow.of(standing.key), standing.errors.suspects
    same = mask_of(is_same, actual, true, narrow, lambda _: floor)
    here, own = columns_of(narrow, suspects), columns_of(actual, suspects)
    nearest = np.minimum(standing.judgement.bounds.component, np.abs(here - standing.errors.true)) / 4
    same[:, suspects] = np.abs(own - here) <= nearest
    # Some components agree by chance, so those within their bounds count only if all agree.
    if not same.all(where=standing.judged):
        same &= standing.in_whole(standing.judgement.wrong, np.zeros(1, bool))
    same[:, suspects] &= here != 0
    return (
        standing.with_room(Rule.SAME_IN_DTYPE, np.where(same, np.float32(np.inf), np.float32(0)))
        if same.any()
        else standing
    )


def own_noise(trial: Trial, standing: Standing) -> Standing:
    nearby, noise = trial.nearby[standing.key], np.zeros(1)
    scatter = scatter_of(standing.pair, nearby, standing.errors.suspects)
    if trial.truth.source != "graph" and not trial.narrow:  # Then the truth shows only how it reacts to its inputs.
        noise = (
            limits.NOISE_BEYOND_THE_TRUTHS
            * nearby.moved.mean(0)
            * trial.precision.roundoff
            / jitter_of(trial.precision)
            * 3**0.5
        )
    # An error in a few components that is as large as they are is never rounding, whether or not it moves.
    gross = np.maximum(limits.MEANINGFUL * standing.largest, limits.OUTLIER * scatter.usual)
    component = np.minimum(limits.DEVIATIONS_FOR_A_COMPONENT * scatter.deviation, gross)
    outlier = np.minimum(limits.OUTLIER * scatter.largest, gross - component)
    bias = limits.NOISE_THAT_REPEATS * scatter.noise
    return standing.allowing(Allowance(Rule.OWN_NOISE, component, outlier, bias, noise, scatter))


def subnormal(trial: Trial, standing: Standing) -> Standing:
    """Nearby inputs do not round such values anew, so their noise repeats as a bias does."""
    precision = standing.policy.precision
    if not (precision.is_half and 0 < standing.largest[-1] < precision.underflow / (2 * precision.roundoff)):
        return standing
    lost = limits.SUBNORMAL_ROUNDINGS * precision.underflow
    return standing.allowing(Allowance.of_errors(Rule.SUBNORMAL, lost, lost * math.sqrt(standing.errors.components)))


def truth_in_dtype(trial: Trial, standing: Standing) -> Standing:
    """Allow noise in proportion to its noise, and bias in proportion to its bias."""
    if not trial.narrow:
        return standing
    pair, suspects = (
        Pair(trial.narrow.of(standing.key), standing.pair.true, standing.pair.judged),
        standing.errors.suspects,
    )
    if not (norms := norms_of(pair)).error.max() < np.inf:
        pair = pair._replace(judged=standing.judged & mask_of(lambda xp, narrow: xp.isfinite(narrow), pair.actual))
        norms = norms_of(pair)
    own = limits.MARGIN * np.abs(pair.at(suspects)[0])
    if not standing.judgement.bounds.scatter or _is_far_beyond(trial, standing, norms.error):
        return standing.allowing(Allowance(Rule.TRUTH_IN_DTYPE, own, bias=limits.MARGIN * norms.error))
    scatter = scatter_of(pair, trial.narrow_nearby[standing.key], suspects)
    component, bias = limits.MARGIN * np.abs(scatter.repeated), limits.MARGIN * scatter.bias
    noise = limits.NOISE_BEYOND_THE_TRUTHS * np.maximum(scatter.noise, scatter.bias)
    return standing.allowing(Allowance(Rule.TRUTH_IN_DTYPE, component, own, bias, noise))


def graph_rounding(trial: Trial, standing: Standing) -> Standing:
    def allowance(*, for_norms: bool) -> Allowance | None:
        if (model := trial.modelled(standing.key, for_norms=for_norms)) is None:
            return None
        model = np.where(standing.judged, np.nan_to_num(model, nan=np.inf, posinf=np.inf), 0.0)
        norm = limits.MODEL_FOR_A_NORM * np.array([[length(row)] for row in model])
        component = limits.MODEL_FOR_A_COMPONENT * model[:, standing.errors.suspects]
        return Allowance(Rule.GRAPH_ROUNDING, component, 0.0, norm, limits.NOISE_BEYOND_THE_TRUTHS * norm)

    if not (rough := allowance(for_norms=True)):
        return standing
    is_enough = not standing.judgement.wrong.any() or _is_far_beyond(trial, standing, rough.bias)
    return standing.allowing(rough if is_enough else allowance(for_norms=False) or rough)


def _is_far_beyond(trial: Trial, standing: Standing, yardstick: Array | float) -> bool:
    bounds, norms = standing.judgement.bounds, standing.errors.norms
    if not (bounds.scatter and trial.truth.function.is_costly):
        return False
    margin = limits.BEYOND_A_YARDSTICK if is_broad(norms) else limits.BEYOND_A_YARDSTICK_OF_FEW
    return bool(
        np.minimum(norms.error, bounds.scatter.proven_bias)[-1] > np.asarray(bounds.bias + margin * yardstick)[-1]
    )


def close_choice(trial: Trial, standing: Standing) -> Standing:
    bounds, wrong, _ = standing.judgement
    if standing.policy.precision is FLOAT64 or not bounds.scatter:
        return standing
    if not (wrong & (np.abs(bounds.scatter.repeated) <= bounds.component) & np.isfinite(standing.errors.error)).any():
        return standing
    upstreams = trial.truth.upstreams.rows if standing.key.kind == "gradient" else [None]
    jumps = np.array([close_jumps(trial.truth.function, each, standing.policy.precision) for each in upstreams])
    outlier = limits.MARGIN * jumps[:, trial.part(standing.key)][:, standing.errors.suspects]
    return standing.allowing(Allowance(Rule.CLOSE_CHOICE, outlier=outlier))


def other_slope(trial: Trial, standing: Standing) -> Standing:
    """Only the part of an error that lies within the range of the slopes is forgiven, so a kink hides no fault."""
    if standing.key.kind == "output" or not (trial.truth.has_kinks or _is_wrong_only_on_limits(trial, standing)):
        return standing
    part, found = trial.part(standing.key), trial.validities(standing)
    invalid, unsettled, on_kink, width = (np.array([each[:4] for each in found])[:, field, part] for field in range(4))
    invalid, unsettled, on_kink = invalid > 0, unsettled > 0, on_kink > 0
    room = np.where(unsettled, np.inf, np.where(invalid, 0.0, limits.MARGIN * width))
    standing = standing.with_room(Rule.OTHER_SLOPE, room, even_if_idle=True)
    if Rule.OTHER_SLOPE in standing.corrected and not all(each.is_exhaustive for each in found):
        standing = standing._replace(corrected={**standing.corrected, Rule.MANY_KINKS: int(on_kink.any(0).sum())})
    is_settled = Rule.MANY_KINKS in standing.policy.rules or Rule.MANY_KINKS not in standing.corrected
    standing = standing._replace(
        at_kink=np.ravel(on_kink.any(0)), is_settled=is_settled and not (unsettled & standing.judged).any()
    )
    if earlier := next((each for each in standing.allowances if each.scatter), None):
        scatter = scatter_of(standing.pair, trial.nearby[standing.key], standing.errors.suspects)
        return standing.allowing(earlier._replace(scatter=scatter))
    return standing


def _is_wrong_only_on_limits(trial: Trial, standing: Standing) -> bool:
    """No step has shown whether there is a kink, such as that of a clamp at 0 or 1."""
    function, wrong = trial.truth.function, standing.errors.suspects[standing.judgement.wrong.any(0)]
    if standing.key.name not in function.limits or function.precision is not FLOAT64 or not len(wrong):
        return False
    return bool(function.on_limits[trial.part(standing.key)][wrong].all())


def cancellation(trial: Trial, standing: Standing) -> Standing:
    """A backward pass reads its own outputs, as in `1 - y * y`, and so is no better than they are."""
    if trial.truth.source != "subject":
        return standing
    function, precision = trial.truth.function, standing.policy.precision
    outputs, largest_input, off, output_size = trial.around_the_outputs
    scale = function.scale_of(trial.part(standing.key), standing.key.name)
    if usual := trial.truth.usual:  # Tiny inputs at an edge do not make the outputs any rougher.
        scale = np.maximum(scale, min(usual.function.typical.values()))
    as_a_slope = precision.roundoff * outputs / min(length(scale), math.sqrt(scale.size))
    # An output that cancels loses digits, but no more than the rounding of terms as large as the inputs, or as 1.
    terms = precision.roundoff * largest_input
    lost = np.divide(off, output_size) if 0 < off <= limits.OUTPUT_ROUNDINGS * terms else 0.0
    error = limits.OUTPUT_ROUNDINGS * (as_a_slope + lost * standing.size)
    more = Allowance.of_errors(
        Rule.CANCELLATION, error * np.where(standing.size > 0, standing.largest / standing.size, 1.0), error
    )
    # Nothing tells how noisy the function must be in a half type, so there noise only makes the check blunt.
    return standing.allowing(more._replace(noise=np.inf) if precision.is_half else more)


class Step(NamedTuple):
    rule: Rule
    apply: Callable[[Trial, Standing], Standing]
    counts_in_detectable: bool = False  # Whether `detectable_error` includes it even when it was not used.
    under_tolerance: bool = False  # Whether it applies beside a stated tolerance.


# Cheap ones first, and those that say least about the subject last.
STEPS = (
    Step(Rule.ROUNDED_TRUTH, rounded_truth, under_tolerance=True),
    Step(Rule.INVENTED_INPUT, invented_input),
    Step(Rule.ZERO, zero),
    Step(Rule.OTHER_TIE, other_tie, under_tolerance=True),
    Step(Rule.LOST_IN_DTYPE, lost_in_dtype, under_tolerance=True),
    Step(Rule.SAME_IN_DTYPE, same_in_dtype),
    Step(Rule.OWN_NOISE, own_noise),
    Step(Rule.TRUTH_IN_DTYPE, truth_in_dtype, counts_in_detectable=True),
    Step(Rule.GRAPH_ROUNDING, graph_rounding, counts_in_detectable=True),
    Step(Rule.SUBNORMAL, subnormal, counts_in_detectable=True),
    Step(Rule.CLOSE_CHOICE, close_choice),
    Step(Rule.OTHER_SLOPE, other_slope, under_tolerance=True),
    Step(Rule.CANCELLATION, cancellation, counts_in_detectable=True),
)
