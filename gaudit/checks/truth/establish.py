"""Finding where a graph, a reference or a black box has no gradient, or a faulty one."""

from functools import cache, partial

import numpy as np

from gaudit.checks.comparison import Comparison, finite, rounding_bound
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.kinks.jumps import Jumps, is_plainly_smooth, jumps_of_code, jumps_of_graph, on_kinks, poles
from gaudit.checks.kinks.pieces import can_sample
from gaudit.checks.kinks.validity import Claim, validity
from gaudit.checks.policy import GROSS, Policy, Rule
from gaudit.checks.progress import announce
from gaudit.checks.truth.glance import glance
from gaudit.checks.truth.truth import Flaws, Gap, Truth
from gaudit.records.dtypes import FLOAT64, Array


def establish(truth: Truth, policy: Policy, computed: Array | None = None) -> Truth:
    """Fill in the gaps, the kinks and the flaws. `computed` marks the components that code gave, unless it gave all."""
    function = truth.function
    if computed is not None:
        truth = _set_aside(truth, Gap(Rule.NOT_COMPUTED, ~computed), policy)
    if not (truth.problem.is_finite and np.isfinite(function.point[truth.problem.space.size :]).all()):
        why = "its value there is not finite"
        truth = _set_aside(truth, Gap(Rule.NON_FINITE_INPUT, ~np.isfinite(function.point), why), policy)
    if not np.isfinite(function.value).all():
        truth = _set_aside(truth, _behind_non_finite_outputs(truth), policy)
    for each in truth.ambiguities:
        unfed = function.sources_of_outputs(each.slopes & ~truth.upstreams.rows.any(0)) & ~truth.gradients.any(0)
        truth = _set_aside(truth, Gap(Rule.NOT_UNIQUE, unfed | each.spoilt, each.why, each.node), policy)
    if not function.holds_choices and (truth := glanced(truth, policy)).borne_out:
        return truth._replace(searched=cache(partial(_searched, truth, policy)))
    return _searched(truth, policy)


def glanced(truth: Truth, policy: Policy) -> Truth:
    """Take a glance at a costly truth. One that is itself under audit in float64 needs more than that."""
    function, case = truth.function, truth.problem.case
    is_audited = truth.source == "subject" or not case.subject
    if truth.borne_out is not None or not function.is_costly or function.precision is not FLOAT64 or case.step:
        return truth
    if (is_audited and policy.precision is FLOAT64) or not (moving := truth.moving):
        return truth
    announce("finite differences")
    share = np.inf if policy.at_edge and not is_audited else policy.share  # There it only has to be smooth.
    return truth._replace(borne_out=glance(function, truth.upstreams.rows, truth.tensors, moving, share))


def rows_to_mute(truth: Truth) -> Array | None:
    """The rows of the outputs that jump, if some component feeds both those and others."""
    function, jumps = truth.function, truth.jumps
    if not jumps or jumps.outputs.all():
        return None
    by_output = function.codomain.unpack(jumps.outputs).values()
    rows = function.codomain.vector(
        (np.asarray(each.any(-1, keepdims=True)) if each.ndim > 1 else each for each in by_output), bool
    )
    (gradient,) = function.gradients(truth.upstreams.rows[-1:] * ~rows)
    return rows if finite(gradient)[jumps.beside].any() else None


def _set_aside(truth: Truth, gap: Gap, policy: Policy) -> Truth:
    components = gap.components & truth.judged
    is_needed = gap.rule in policy.rules and components.any()
    return truth._replace(gaps=(*truth.gaps, gap._replace(components=components))) if is_needed else truth


def _behind_non_finite_outputs(truth: Truth) -> Gap:
    function, is_useless = truth.function, ~np.isfinite(truth.gradients).all(0) | ~truth.gradients.any(0)
    components = is_useless & function.sources_of_outputs(function.codomain.whole_numbers(~np.isfinite(function.value)))
    # With no value at all, as for a mean over nothing, even what a mask hides has no slope to be held to.
    return Gap(Rule.NON_FINITE_OUTPUT, components | np.isnan(function.value).all(), "the output is not finite")


def _searched(truth: Truth, policy: Policy) -> Truth:
    """Look for jumps, kinks and poles."""
    announce("kinks")
    function = truth.function
    is_broken = np.False_ if truth.tensors.is_finite else np.ravel(~np.isfinite(truth.gradients).all(0))
    jumps, kinks = _jumps_and_kinks(truth, is_broken)
    if function.limits and (at_an_end := (kinks | (jumps.components if jumps else False)) & function.on_limits).any():
        if free := function.without_limits():  # Only the other side shows what kind of point this is.
            return _searched(truth._replace(function=free), policy)
        why = "it has a kink or a jump at the end of its range, beyond which no step is taken on this device"
        truth = _set_aside(truth, Gap(Rule.JUMP, at_an_end, why), policy)
    has_kinks = bool(kinks.any())
    if jumps:
        why = "the output jumps there, so it has no derivative"
        if truth.muted:  # What the other rows reach has a gradient. An empty gap still says that there are jumps.
            is_unfed = truth.judged & ~truth.gradients.any(0)
            jumps = jumps._replace(components=jumps.components & is_unfed, beside=jumps.beside & is_unfed)
            truth = truth._replace(gaps=(*truth.gaps, Gap(Rule.JUMP, jumps.components, why, jumps.node)))
        else:
            truth = _set_aside(truth._replace(jumps=jumps), Gap(Rule.JUMP, jumps.components, why, jumps.node), policy)
    non_finite: Array = is_broken & truth.judged if is_broken.any() else np.zeros(1, bool)
    if non_finite.any():
        if Rule.POLE in policy.rules:
            is_pole = poles(function, non_finite)
            for part in function.domain.slices.values():  # Only a sample was tried, so one finite slope speaks for all.
                is_pole[part] &= (is_pole[part] == non_finite[part]).all()
            truth, non_finite = _set_aside(truth, Gap(Rule.POLE, is_pole), policy), non_finite & ~is_pole
        truth = _set_aside(truth, Gap(Rule.FAULTY_TRUTH, non_finite), policy)
    flaws = _own_choices(truth, jumps, policy) if has_kinks else Flaws()
    return truth._replace(
        has_kinks=has_kinks, flaws=flaws._replace(non_finite=non_finite if non_finite.any() else None)
    )


def _jumps_and_kinks(truth: Truth, is_broken: Array | np.bool_) -> tuple[Jumps | None, Array]:
    """Of code, the kinks are a mask of components. Of a graph, they only say whether there are any."""
    if isinstance(function := truth.function, GraphFunction):
        return jumps_of_graph(function), np.array(bool(function.ties))
    if function.precision is not FLOAT64:
        return None, np.array(False)
    upstream, gradient = truth.upstreams.rows[-1], truth.gradients[-1]
    if function.is_costly and is_plainly_smooth(function, upstream, gradient):
        return None, np.array(False)
    jumps = jumps_of_code(function)
    continuous = truth.judged & ~is_broken & ~(jumps.components if jumps else np.False_)
    return jumps, continuous & on_kinks(function, upstream, gradient)


def _own_choices(truth: Truth, jumps: Jumps | None, policy: Policy) -> Flaws:
    """Finite differences see one smooth piece. Here the gradient must be valid among all that can be reached."""
    if not can_sample(truth.function):
        return Flaws(on_kinks=None)
    function, gradients, upstreams = truth.function, truth.gradients, truth.upstreams
    suspects, is_exhaustive = truth.judged & ~jumps.beside if jumps else truth.judged, True
    valid, bound, on_kink = gradients.copy(), np.zeros(gradients.shape), np.zeros(function.domain.size, bool)
    share = max(GROSS, policy.share if truth.source == "subject" else 0.0)  # A black box has its dtype's constants.
    rows = [-1] if policy.at_edge and function.holds_choices else [-1, upstreams.ones]
    for row in rows:
        claimed, upstream = gradients[row], upstreams.rows[row]
        bound[row] = share * np.abs(finite(gradients[[row, -1]])).max(initial=0.0, where=suspects)
        found = validity(function, upstream, Claim(claimed, suspects, bound[row]), policy)
        if found.invalid.any():  # A gradient that has all but cancelled is little more than its own rounding.
            bound[row] += rounding_bound(claimed, function.own_noise(upstream), FLOAT64)
            found = validity(function, upstream, Claim(claimed, suspects, bound[row]), policy)
        valid[row, found.invalid] = found.centre[found.invalid]
        on_kink, is_exhaustive = on_kink | found.on_kink, is_exhaustive and found.is_exhaustive
        if found.invalid.any():
            rows += [other for other in range(len(gradients) - 1) if other not in rows]
    comparison = Comparison.of(gradients, valid, bound, suspects)
    return Flaws(None, comparison if comparison.wrong.any() else None, int(on_kink.sum()), is_exhaustive)
