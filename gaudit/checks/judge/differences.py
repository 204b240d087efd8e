"""Is the truth's own gradient right? Finite differences of its forward pass decide, for each input."""

from collections.abc import Mapping

import numpy as np

from gaudit.checks.comparison import Comparison, finite, rms, stated_bound
from gaudit.checks.explain import failures
from gaudit.checks.ledger import Ledger
from gaudit.checks.measure.jumps import kinks_could_explain
from gaudit.checks.measure.verification import Resolution, Verification
from gaudit.checks.policy import (
    BESIDE_A_KINK,
    ELEMENTS_FOR_EVIDENCE,
    FINER_THAN_MEASURED,
    MEANINGFUL,
    NEGLIGIBLE,
    QUICK_STEP,
    SHARES_FOR_A_COMPONENT,
    Policy,
    Rule,
)
from gaudit.checks.truth.subject_function import SubjectFunction
from gaudit.checks.truth.truth import Truth
from gaudit.records.dtypes import FLOAT64, Array
from gaudit.records.findings import Finding
from gaudit.records.results import Check


def check_differences(ledger: Ledger, truth: Truth, policy: Policy, context: failures.Context) -> None:
    function, here = truth.function, ledger.fresh()
    if not (isinstance(function, SubjectFunction) and Rule.CHECKED_NEARBY in policy.rules):
        return _difference(ledger, truth, policy, context, [])
    if not _is_on_kinks(truth):
        _difference(here, truth, policy, context, [])
        # A jump may be too far to show as one, and yet too near for any step, as for `round` at 127.49999.
        if here.verdict != "inconclusive" or truth.source != "reference" or truth.gradients.any():
            return ledger.merge(here)
    beside = _beside_its_kinks(truth, function, policy)
    return _difference(ledger, beside, policy, context._replace(runs=None), [Rule.CHECKED_NEARBY])


def _difference(ledger: Ledger, truth: Truth, policy: Policy, context: failures.Context, rules: list[Rule]) -> None:
    domain = truth.function.domain
    pending = list(domain.shapes)
    while pending:  # The first proof of a fault ends a verification, so the other inputs need another.
        included = truth.judged & domain.vector((np.array(name in pending) for name in domain.shapes), bool)
        verification, refutation, resolutions = _verified(truth, included, policy)
        used = [*rules, *([_rule_for_slack(policy)] if verification.refutation and not policy.tolerance else [])]
        refuted = [name for name in pending if refutation and refutation.part(domain.slices[name]).wrong.any()]
        for name in refuted or pending:
            check = _check(truth, name, [] if refuted else used)
            if refuted and refutation:
                ledger.add(*failures.of_components(check, truth, refutation.part(domain.slices[name]), context))
            else:
                _settle(ledger, check, name, verification, resolutions[name])
        pending = [name for name in pending if refuted and name not in refuted]
        if not (policy.is_thorough and truth.function.affords(200 * len(pending), ELEMENTS_FOR_EVIDENCE)):
            break
    for name in pending:
        doubt = f"the gradient of {name} was not pursued once another had failed"
        ledger.add(Check("numeric", "inconclusive", name, components=domain.sizes[name]), doubt=doubt)


def _rule_for_slack(policy: Policy) -> Rule:
    return Rule.NARROW_CONSTANTS if policy.is_thorough else Rule.INVENTED_INPUT


def _has_slack(truth: Truth, policy: Policy) -> bool:
    is_wider = truth.function.precision.roundoff < policy.precision.roundoff
    is_granted = _rule_for_slack(policy) in policy.rules and (is_wider or not policy.is_thorough)
    return truth.source == "subject" and (is_granted or bool(policy.tolerance))


def _share_of_slack(policy: Policy) -> float:
    return policy.share if policy.is_thorough else policy.share_at_an_edge


def _least_slack(gradients: Array, included: Array, policy: Policy) -> float:
    """As a share of the component that has it, which is the largest."""
    largest = max(gradients.max(initial=0.0, where=included), -gradients.min(initial=0.0, where=included))
    if not largest:
        return np.inf
    if policy.tolerance:
        return float(policy.tolerance.rtol + policy.tolerance.atol / largest)
    return 2 * SHARES_FOR_A_COMPONENT * _share_of_slack(policy)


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
            and policy.is_thorough
            and (large := survey.judged[:, part] & (sizes[:, part] > rms(sizes[:, part]))).any()
        ):
            seen = (survey.error + survey.bound)[:, part].max(initial=0.0, where=large)
            beside_larger = np.minimum(beside_larger, FINER_THAN_MEASURED * seen)
        slack[:, part] += beside_larger
    return SHARES_FOR_A_COMPONENT * slack


def _verified(
    truth: Truth, included: Array, policy: Policy
) -> tuple[Verification, Comparison | None, Mapping[str, Resolution]]:
    """Slack blunts a random direction far more than one component, so it is granted only once it is needed."""
    strict = Verification(truth, included, policy)
    if not strict.refutation or (slack := _slack(truth, policy, strict.refutation)) is None:
        return strict, strict.refutation, strict.resolutions
    if (refutation := strict.refutation.widened(slack)).wrong.any():
        return strict, refutation, strict.resolutions
    if refutation.judged.all(where=included):  # Each component was measured on the way.
        function = truth.function
        steps = {name: QUICK_STEP * size for name, size in function.typical.items()}
        parts = function.domain.slices.items()
        return (
            strict,
            None,
            {
                name: Resolution(*refutation.part(part).detectable(), steps[name], is_settled=True)
                for name, part in parts
            },
        )
    lenient = Verification(truth, included, policy, slack)
    return strict, lenient.refutation, lenient.resolutions


def _check(truth: Truth, name: str, rules: list[Rule]) -> Check:
    judged = truth.judged_in(truth.function.domain.slices[name])
    count = int(np.count_nonzero(judged))
    excused = truth.excused(name) | {rule.label: count for rule in rules if count}
    return Check(
        "numeric", "pass", name, components=judged.size, unchecked=judged.size - count or None, excused=excused
    )


def _settle(ledger: Ledger, check: Check, name: str, verification: Verification, resolution: Resolution) -> None:
    part = verification.function.domain.slices[name]
    relative, included = resolution.relative, verification.included[part]
    if _has_slack(verification.truth, policy := verification.policy):  # An error within it would have been forgiven.
        relative = max(relative, _least_slack(verification.gradients[:, part], included, policy))
    if verification.truth.source == "graph" and policy.precision is not FLOAT64:
        check = check._replace(dtype=FLOAT64.name)
    if resolution.step:
        method = "random directions" if resolution.is_directional else "each component"
        check = check._replace(method=method, step=resolution.step)
    if not included.size:
        ledger.add(check)
    elif check.excused.get(Rule.NOT_COMPUTED.label) == included.size and name in verification.truth.problem.case.labels:
        ledger.note(Finding("unchecked", "note", f"the subject states no gradient of {name}", name))  # It is frozen.
    elif not included.any():
        doubt = f"no component of the gradient of {name} could be judged at these inputs"
        ledger.add(check._replace(verdict="inconclusive"), doubt=doubt)
    elif resolution.is_settled and relative < MEANINGFUL:
        ledger.add(check._replace(detectable_error=relative))
    elif Rule.ZERO in verification.policy.rules and _is_shown_zero(name, verification, resolution):
        excused = {**check.excused, Rule.ZERO.label: int(np.count_nonzero(included))}
        ledger.add(check._replace(excused=excused, detectable_absolute_error=resolution.absolute or None))
    else:
        if resolution.is_settled and verification.claims_zero(name):
            check = check._replace(detectable_absolute_error=resolution.absolute or None)
        ledger.add(check._replace(verdict="inconclusive"), doubt=_doubt(name, verification, resolution))


def _is_shown_zero(name: str, verification: Verification, resolution: Resolution) -> bool:
    function = verification.function
    if function.holds_choices and name in function.absent:
        return True
    if (
        function.differs_when_wider
        or verification.truth.detached
        or not (resolution.is_settled and verification.claims_zero(name))
    ):
        return False
    if function.holds_choices:
        return True
    # An output that does not move may be hiding a slope in its rounding.
    hidden = function.precision.roundoff * np.abs(finite(function.value)).max(initial=0.0) / QUICK_STEP
    if function.precision is FLOAT64 and max(hidden, resolution.absolute * function.typical[name]) <= NEGLIGIBLE:
        return True
    # Else it must not move at all, even under large steps.
    points, part = np.tile(function.point, (2, 1)), function.domain.slices[name]
    points[:, part] += (
        np.array([[0.5], [-0.5]])
        * function.scale[part]
        * np.random.default_rng(0).uniform(0.5, 1, part.stop - part.start)
    )
    return not verification.gradients[:, part].any() and bool((function.values(points) == function.value).all())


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
    moved = function.at(points[np.isfinite(function.values(points)).sum(1).argmax()])
    gaps = [gap for gap in truth.gaps if gap.rule is not Rule.JUMP]
    return truth._replace(function=moved, gradients=moved.gradients(truth.upstreams.rows), gaps=gaps)
