"""Is the truth's own gradient right? Finite differences of its forward pass decide, for each input."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np

from gaudit.checks.blocks import columns_of
from gaudit.checks.comparison import Comparison, finite, rms, stated_bound
from gaudit.checks.differences.refutation import Refutation
from gaudit.checks.differences.verification import Verification
from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.tensors import Tensors
from gaudit.checks.explain import failures
from gaudit.checks.kinks.jumps import kinks_could_explain
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import (
    BESIDE_A_KINK,
    BLUNT,
    ELEMENTS_FOR_EVIDENCE,
    FINER_THAN_MEASURED,
    MEANINGFUL,
    NEGLIGIBLE,
    QUICK_STEP,
    RESIDUE,
    SHARES_FOR_A_COMPONENT,
    Policy,
    Rule,
)
from gaudit.checks.truth.establish import glanced
from gaudit.checks.truth.glance import Resolution
from gaudit.checks.truth.truth import Truth
from gaudit.records.dtypes import FLOAT64, Array
from gaudit.records.findings import Finding
from gaudit.records.results import Check

_CLEAR_OF_THE_SLACK = 1.125  # The slack grows with the gradient, and a difference has an error of its own.


def check_differences(ledger: Ledger, truth: Truth, policy: Policy, context: failures.Context) -> None:
    """The inputs that a glance has borne out need no more. The others are probed."""
    truth, pending = glanced(truth, policy), []
    for name in truth.function.domain.shapes:
        resolution = (truth.borne_out or {}).get(name, Resolution())
        is_zero = partial(_is_residue, truth, name)
        is_resolved = resolution.is_settled and (resolution.relative <= BLUNT or is_zero())
        if is_resolved and (check := _passed(truth, policy, name, resolution, [], is_zero)):
            ledger.add(check)
        elif not (truth.function.holds_choices and _is_set_aside(ledger, truth, policy, name)):
            pending.append(name)
    if not pending:
        return None
    if len(pending) < len(truth.function.domain.shapes):
        truth, context = truth.only(pending), context._replace(runs=None)
    function, here = truth.function, ledger.fresh()
    if not (isinstance(function, SubjectFunction) and Rule.CHECKED_NEARBY in policy.rules):
        return _probe(ledger, truth, policy, context, pending, [])
    if not _is_on_kinks(truth):
        _probe(here, truth, policy, context, pending, [])
        # A jump may be too far to show as one, and yet too near for any step, as for `round` at 127.49999.
        if here.verdict != "inconclusive" or truth.source != "reference" or truth.gradients.any():
            return ledger.merge(here)
    beside = _beside_its_kinks(truth, function, policy)
    return _probe(ledger, beside, policy, context._replace(runs=None), pending, [Rule.CHECKED_NEARBY])


def _is_residue(truth: Truth, name: str) -> bool:
    largest = {name: finite(each).max() for name, each in truth.tensors.largest.items()}
    return bool(_largest_judged(truth, name) <= RESIDUE * max(largest.values()))


def _largest_judged(truth: Truth, name: str) -> float:
    if (mask := truth.mask_of(name)) is None:
        return float(truth.tensors.largest[name].max())
    return float(np.abs(columns_of(truth.tensors[name])).max(initial=0.0, where=mask))


def _is_set_aside(ledger: Ledger, truth: Truth, policy: Policy, name: str) -> bool:
    """Settle an input of which no component is left to probe."""
    check = _described(_check(truth, name, []), truth, policy, Resolution())
    if not check.components or check.unchecked != check.components:
        return False
    if check.excused.get(Rule.NOT_COMPUTED.label) == check.components and name in truth.problem.case.labels:
        ledger.note(Finding("unchecked", "note", f"the subject states no gradient of {name}", name))  # It is frozen.
    else:
        doubt = f"no component of the gradient of {name} could be judged at these inputs"
        ledger.add(check._replace(verdict="inconclusive"), doubt=doubt)
    return True


def _probe(
    ledger: Ledger, truth: Truth, policy: Policy, context: failures.Context, pending: Collection[str], rules: list[Rule]
) -> None:
    domain = truth.function.domain
    while pending:  # The first proof of a fault ends a verification, so the other inputs may need another.
        included = truth.judged & domain.vector((np.array(name in pending) for name in domain.shapes), bool)
        verification, refutation, resolutions = _verified(truth, included, policy)
        is_slack = verification.refutation and not (refutation or policy.tolerance)
        used, rest = [*rules, *([_rule_for_slack(policy)] if is_slack else [])], []
        for name in pending:
            if refutation and (own := refutation.comparison.part(domain.slices[name])).wrong.any():
                failed = failures.of_components(
                    _check(truth, name, []), truth, own, context._replace(curve=refutation.curve)
                )
                ledger.add(*failed)
            elif refutation and not verification.is_done_with(name):
                rest.append(name)
            else:
                _settle(ledger, name, verification, resolutions[name], used)
        pending = rest
        if policy.at_edge or not truth.function.affords(200 * len(pending), ELEMENTS_FOR_EVIDENCE):
            break
    for name in pending:
        doubt = f"the gradient of {name} was not pursued once another had failed"
        ledger.add(Check("numeric", "inconclusive", name, components=domain.sizes[name]), doubt=doubt)


def _rule_for_slack(policy: Policy) -> Rule:
    return Rule.INVENTED_INPUT if policy.at_edge else Rule.NARROW_CONSTANTS


def _has_slack(truth: Truth, policy: Policy) -> bool:
    is_wider = truth.function.precision.roundoff < policy.precision.roundoff
    is_granted = _rule_for_slack(policy) in policy.rules and (is_wider or policy.at_edge)
    return truth.source == "subject" and (is_granted or bool(policy.tolerance))


def _share_of_slack(policy: Policy) -> float:
    return policy.share_at_an_edge if policy.at_edge else policy.share


def _least_slack(truth: Truth, name: str, policy: Policy) -> float:
    """The smallest relative allowance of any component."""
    if not (largest := _largest_judged(truth, name)):
        return np.inf
    if policy.tolerance:
        return float(policy.tolerance.rtol + policy.tolerance.atol / largest)
    return 2 * SHARES_FOR_A_COMPONENT * _share_of_slack(policy) * _CLEAR_OF_THE_SLACK


def _slack(truth: Truth, policy: Policy, survey: Comparison | None = None) -> Array | None:
    """What a black box's gradient may be off by, even in a wide run. A `survey` shows how fine that really is."""
    if not _has_slack(truth, policy):
        return None
    if policy.tolerance:
        return stated_bound(truth.gradients, policy.tolerance)
    sizes, share = np.abs(finite(truth.gradients)), _share_of_slack(policy)
    slack: Array = share * sizes
    for part in truth.function.domain.slices.values():
        largest = sizes[:, part].max(1, keepdims=True, initial=0.0)
        beside_larger = share * np.maximum(largest, largest[-1])
        if (
            survey
            and not policy.at_edge
            and (large := survey.judged[:, part] & (sizes[:, part] > rms(sizes[:, part]))).any()
        ):
            seen = survey.error[:, part].max(initial=0.0, where=large)
            beside_larger = np.minimum(beside_larger, FINER_THAN_MEASURED * seen)
        slack[:, part] += beside_larger
    return SHARES_FOR_A_COMPONENT * slack


def _verified(
    truth: Truth, included: Array, policy: Policy
) -> tuple[Verification, Refutation | None, Mapping[str, Resolution]]:
    """Check strictly first: allowances add up along a random direction, and hide faults."""
    for whole_survey in (False, True):
        strict = Verification(truth, included, policy, whole_survey=whole_survey)
        if not strict.refutation or (slack := _slack(truth, policy, strict.refutation.comparison)) is None:
            return strict, strict.refutation, strict.resolutions
        if (survey := strict.refutation.comparison.widened(slack)).wrong.any() and (
            whole_survey or survey.wrong[:, strict.refutation.confirmed].any()
        ):
            return strict, strict.refutation._replace(comparison=survey), strict.resolutions
    if survey.judged.all(where=included):  # Each component was measured on the way.
        function, resolutions = truth.function, {}
        for name, part in function.domain.slices.items():
            step = QUICK_STEP * function.typical[name]
            resolutions[name] = Resolution(*survey.part(part).detectable(), step, is_settled=True)
        return strict, None, resolutions
    lenient = Verification(truth, included, policy, slack)
    return strict if not lenient.refutation else lenient, lenient.refutation, lenient.resolutions


def _check(truth: Truth, name: str, rules: list[Rule]) -> Check:
    size, mask = truth.function.domain.sizes[name], truth.mask_of(name)
    count = size if mask is None else int(np.count_nonzero(mask))
    excused = truth.excused(name) | {rule.label: count for rule in rules if count}
    return Check("numeric", "pass", name, components=size, unchecked=size - count or None, excused=excused)


def _described(check: Check, truth: Truth, policy: Policy, resolution: Resolution) -> Check:
    if truth.source == "graph" and policy.precision is not FLOAT64:
        check = check._replace(dtype=FLOAT64.name)
    method = "random directions" if resolution.is_directional else "each component"
    return check._replace(method=method, step=resolution.step) if resolution.step else check


def _passed(
    truth: Truth, policy: Policy, name: str, resolution: Resolution, rules: list[Rule], claims_zero: Callable[[], bool]
) -> Check | None:
    """A pass must be sharp, or show that the gradient is zero."""
    check, relative = _described(_check(truth, name, rules), truth, policy, resolution), resolution.relative
    if _has_slack(truth, policy):  # An error within it would have been forgiven.
        relative = max(relative, _least_slack(truth, name, policy))
    if resolution.is_settled and relative < MEANINGFUL:
        return check._replace(detectable_error=relative)
    if Rule.ZERO in policy.rules and _is_shown_zero(truth, name, resolution, claims_zero):
        excused = {**check.excused, Rule.ZERO.label: (check.components or 0) - (check.unchecked or 0)}
        return check._replace(excused=excused, detectable_absolute_error=resolution.absolute or None)
    return None


def _settle(ledger: Ledger, name: str, verification: Verification, resolution: Resolution, rules: list[Rule]) -> None:
    truth, policy, claims_zero = verification.truth, verification.policy, partial(verification.claims_zero, name)
    check = _described(_check(truth, name, rules), truth, policy, resolution)
    if _is_set_aside(ledger, truth, policy, name):
        return
    if not check.components:
        ledger.add(check)
    elif passed := _passed(truth, policy, name, resolution, rules, claims_zero):
        ledger.add(passed)
    else:
        if resolution.is_settled and claims_zero():
            check = check._replace(detectable_absolute_error=resolution.absolute or None)
        ledger.add(check._replace(verdict="inconclusive"), doubt=_doubt(name, verification, resolution))


def _is_shown_zero(truth: Truth, name: str, resolution: Resolution, claims_zero: Callable[[], bool]) -> bool:
    function = truth.function
    if function.holds_choices and name in function.absent:
        return True
    if function.differs_when_wider or truth.detached or not (resolution.is_settled and claims_zero()):
        return False
    if function.holds_choices:
        return True
    # An output that does not move may be hiding a slope in its rounding.
    hidden = function.precision.roundoff * np.abs(finite(function.value)).max(initial=0.0) / QUICK_STEP
    if function.precision is FLOAT64 and max(hidden, resolution.absolute * function.typical[name]) <= NEGLIGIBLE:
        return True
    if truth.tensors.largest[name].any():
        return False
    # Else it must not move at all, even under large steps.
    points, part = np.tile(function.point, (2, 1)), function.domain.slices[name]
    way = function.scale_of(part, name) * np.random.default_rng(0).uniform(0.25, 0.5, part.stop - part.start)
    points[:, part] += np.array([way, -way])
    return bool((function.values(points) == function.value).all())


def _doubt(name: str, verification: Verification, resolution: Resolution) -> str:
    function = verification.function
    if verification.step:
        fault = f"a step of {verification.step:g} is too coarse or too fine to judge the gradient of {name}"
        return f"{fault}: remove 'step'"
    if verification.claims_zero(name) and verification.truth.detached:
        return f"the gradient of {name} is zero, and may belong to an output that is marked as having none"
    if not resolution.is_settled:
        return f"finite differences for {name} settle at no step: the function is too rough, or a pole or jump too near"
    doubt = f"rounding in {function.precision.name} hides the effect of {name} on the output from finite differences"
    return f"{doubt}: add a 'graph' or a 'reference'" if verification.truth.source == "subject" else doubt


def _is_on_kinks(truth: Truth) -> bool:
    if any(gap.rule is Rule.JUMP for gap in truth.gaps):
        return True
    upstream, gradient = truth.upstreams.rows[-1], truth.gradients[-1]
    return truth.has_kinks and kinks_could_explain(truth.function, upstream, gradient, truth.judged)


def _beside_its_kinks(truth: Truth, function: SubjectFunction, policy: Policy) -> Truth:
    """The truth at a point off every kink, and on whichever side keeps it within its domain."""
    step = BESIDE_A_KINK * function.scale * np.random.default_rng([policy.seed, 5]).uniform(-1, 1, function.domain.size)
    upwards, towards_zero = np.abs(step), np.where(function.point > 0, -1, 1) * np.abs(step)
    points = function.domain.project(function.point + np.array([step, upwards, towards_zero]))
    moved = function.at(function.inside(points[np.isfinite(function.values(points)).sum(1).argmax()]))
    gaps = [gap for gap in truth.gaps if gap.rule is not Rule.JUMP]
    return truth._replace(
        function=moved, tensors=Tensors(moved.domain, moved.gradients(truth.upstreams.rows)), gaps=gaps
    )
