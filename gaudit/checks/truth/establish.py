"""Differentiating a graph, a reference or a black box, and finding where it has no gradient or a faulty one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import Comparison, finite, rounding_bound
from gaudit.checks.explain import origins
from gaudit.checks.measure.jumps import Jumps, is_plainly_smooth, jumps_of_code, jumps_of_graph, poles, sits_on_a_kink
from gaudit.checks.measure.pieces import can_sample
from gaudit.checks.measure.validity import Claim, validity
from gaudit.checks.policy import GROSS, Policy, Rule
from gaudit.checks.progress import announce
from gaudit.checks.truth.ambiguity import Ambiguity
from gaudit.checks.truth.differentiable import Differentiable
from gaudit.checks.truth.graph_function import GraphFunction
from gaudit.checks.truth.truth import Gap, Source, Truth
from gaudit.checks.upstreams import Upstreams
from gaudit.problems.problem import Problem
from gaudit.records.dtypes import FLOAT64, Array


class Flaws(NamedTuple):
    """What is wrong with the function's own gradient, short of differencing it."""

    non_finite: Array  # Components at which it should be finite, and is not.
    invalid: Comparison | None = None  # Its choices at kinks, beside valid ones.
    on_kinks: int | None = 0  # How many components lie on kinks. None if they were too costly to try.


def establish(
    problem: Problem,
    source: Source,
    function: Differentiable,
    upstreams: Upstreams,
    gradients: Array,
    policy: Policy,
    computed: Array | None = None,
    ambiguities: Sequence[Ambiguity] = (),
) -> tuple[Truth, Flaws]:
    """`gradients` are those of the function, under `upstreams` that leave out the outputs that are not finite.

    `computed` marks the components that code has given.
    """
    truth = Truth(problem, source, function, upstreams, gradients, ambiguities=ambiguities)
    is_broken = np.ravel(~np.isfinite(gradients).all(0))

    def set_aside(gap: Gap) -> Truth:
        components = gap.components & truth.judged
        is_needed = gap.rule in policy.rules and components.any()
        return truth._replace(gaps=(*truth.gaps, gap._replace(components=components))) if is_needed else truth

    if computed is not None:
        truth = set_aside(Gap(Rule.NOT_COMPUTED, ~computed))
    truth = set_aside(Gap(Rule.NON_FINITE_INPUT, ~np.isfinite(function.point), "its value there is not finite"))
    if not np.isfinite(function.value).all():
        truth = set_aside(_behind_non_finite_outputs(function, is_broken | ~gradients.any(0)))
    for each in ambiguities:
        unfed = function.sources_of_outputs(each.slopes & ~upstreams.rows.any(0)) & ~gradients.any(0)
        truth = set_aside(Gap(Rule.NOT_UNIQUE, unfed | each.spoilt, each.why, each.node))
    announce("kinks")
    if isinstance(function, GraphFunction):
        jumps, has_kinks = jumps_of_graph(function), bool(function.ties)
    elif function.precision is FLOAT64 and not (
        function.is_costly and is_plainly_smooth(function, upstreams.rows[-1], gradients[-1])
    ):
        jumps = jumps_of_code(function)
        continuous = truth.judged & ~is_broken & ~(jumps.components if jumps else np.False_)
        has_kinks = sits_on_a_kink(function, upstreams.rows[-1], gradients[-1], continuous)
    else:
        jumps, has_kinks = None, False
    if jumps:
        why = "the output jumps there, so it has no derivative"
        truth = set_aside(Gap(Rule.JUMP, jumps.components, why, jumps.node))
    truth = truth._replace(has_kinks=has_kinks)

    non_finite = is_broken & truth.judged
    if non_finite.any() and Rule.POLE in policy.rules:
        is_pole = poles(function, non_finite)
        for part in function.domain.slices.values():  # Only a sample was tried, so one finite slope speaks for all.
            is_pole[part] &= (is_pole[part] == non_finite[part]).all()
        truth, non_finite = set_aside(Gap(Rule.POLE, is_pole)), non_finite & ~is_pole
    truth = set_aside(Gap(Rule.FAULTY_TRUTH, non_finite))
    invalid, on_kinks = _own_choices(truth, jumps, policy) if has_kinks else (None, 0)
    if invalid and source != "subject":  # Agreeing with an invalid slope must be no credit to a subject.
        truth = truth._replace(valid=invalid.reference)
    return truth, Flaws(non_finite, invalid, on_kinks)


def _behind_non_finite_outputs(function: Differentiable, is_useless: Array) -> Gap:
    components = is_useless & function.sources_of_outputs(function.codomain.whole_numbers(~np.isfinite(function.value)))
    # With no value at all, as for a mean over nothing, even what a mask hides has no slope to be held to.
    components |= np.isnan(function.value).all()
    if not isinstance(function, GraphFunction):
        return Gap(Rule.NON_FINITE_OUTPUT, components, "the output is not finite")
    birth = origins.birth_of_output(function)
    return Gap(Rule.NON_FINITE_OUTPUT, components, f"the output is not finite, starting in {birth}", birth.node)


def _own_choices(truth: Truth, jumps: Jumps | None, policy: Policy) -> tuple[Comparison | None, int | None]:
    """Finite differences see one smooth piece. Here the gradient must be valid among all that can be reached."""
    function, gradients, upstreams = truth.function, truth.gradients, truth.upstreams
    if not can_sample(function):
        return None, None
    suspects = truth.judged & ~jumps.beside if jumps else truth.judged
    valid, bound, on_kink = gradients.copy(), np.zeros(gradients.shape), np.zeros(function.domain.size, bool)
    share = max(GROSS, policy.share if truth.source == "subject" else 0.0)  # A black box has its dtype's constants.
    rows = [-1, *([upstreams.ones] if policy.is_thorough or not function.holds_choices else [])]
    for row in rows:
        claimed, upstream = gradients[row], upstreams.rows[row]
        bound[row] = share * np.abs(finite(gradients[[row, -1]])).max(initial=0.0, where=suspects)
        found = validity(function, upstream, Claim(claimed, suspects, bound[row]), policy)
        if found.invalid.any():  # A gradient that has all but cancelled is little more than its own rounding.
            bound[row] += rounding_bound(claimed, function.own_noise(upstream), FLOAT64)
            found = validity(function, upstream, Claim(claimed, suspects, bound[row]), policy)
        valid[row, found.invalid] = found.centre[found.invalid]
        on_kink |= found.on_kink
        if found.invalid.any():
            rows += [other for other in range(len(gradients) - 1) if other not in rows]
    comparison = Comparison.of(gradients, valid, bound, suspects)
    return comparison if comparison.wrong.any() else None, int(on_kink.sum())
