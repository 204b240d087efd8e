"""Does a subject, or a second graph, agree with the truth? Each output and each input gets a check of its own."""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial, reduce

import numpy as np

from gaudit.checks.blocks import columns_of
from gaudit.checks.differentiable.runs import Runs
from gaudit.checks.differentiable.tensors import Key
from gaudit.checks.explain import failures
from gaudit.checks.explain.diagnosis import is_all_but_zero
from gaudit.checks.explain.precision import warn_of_lost_digits
from gaudit.checks.judge import is_scaled
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import Policy, Rule, share_of
from gaudit.checks.rounding.outcome import Outcome, outcome_of
from gaudit.checks.rounding.trial import Gaps, Trial
from gaudit.checks.rounding.wider import faults_when_wider, is_right_when_wider, widest_runs
from gaudit.checks.truth.truth import Truth
from gaudit.records.dtypes import ARITHMETICS, PRECISIONS, Array
from gaudit.records.findings import Finding
from gaudit.records.results import Check

# These codes describe only some components. Allowing one must not hide a fault in the others.
_DESCRIBED: dict[str, Callable[[Array, Array, Array | None], Array | bool]] = {
    "non-finite": lambda actual, true, at_kink: ~np.isfinite(actual),
    "missing": lambda actual, true, at_kink: actual == 0,
    "spurious": lambda actual, true, at_kink: is_all_but_zero(true, actual),
    "bad-subgradient": lambda actual, true, at_kink: at_kink is not None and at_kink,
}


def check_subject(ledger: Ledger, truth: Truth, runs: Runs, policy: Policy) -> None:
    subject, wide = runs.function, cache(partial(widest_runs, ledger, runs))
    unstated = [name for name, mask in runs.masks.items() if not mask.any()]
    asked: dict[Key, Gaps] = {}
    if subject.subject.has_forward and subject.codomain is subject.audited and truth.source != "subject":
        asked |= outputs_to_judge(truth)
    for name in (name for name in subject.domain.shapes if name not in unstated and name not in runs.misshapen):
        asked[Key("gradient", name)] = {Rule.NOT_COMPUTED: ~runs.masks[name]} if name in runs.masks else {}

    def judged(truth: Truth, asked: Mapping[Key, Gaps]) -> dict[Key, Outcome]:
        trial = Trial(truth, subject, runs.results, policy, asked)
        return {key: _unless_right_when_wider(outcome_of(trial, key), runs, wide) for key in asked}

    outcomes = judged(truth, asked)
    if truth.searched and any(each.verdict != "pass" for each in outcomes.values()):
        gaps, truth = truth.gaps, truth.searched()
        if truth.has_kinks or len(truth.gaps) > len(gaps):
            outcomes = judged(truth, asked)
            ledger.note(*failures.notes_on_gaps(truth))

    outputs = [each for each in outcomes.values() if each.key.kind == "output"]
    for each in outputs:
        label = "the output" if len(subject.outputs) == 1 else f"the output {each.key.name}"
        turned = {Rule.OTHER_SIGNS: each.standing.errors.components} if runs.turned else {}
        check_output(ledger, "forward", each._replace(excused={**each.excused, **turned}), label, "the true one")
    is_other_function = any(each.code == "forward-mismatch" and each.severity == "error" for each in ledger.findings)
    context = failures.Context(runs, runs.absent, is_other_function)
    for name in subject.domain.shapes:
        if not (outcome := outcomes.get(key := Key("gradient", name))):
            _check_unstated(ledger, name, runs)
            continue
        check_gradient(ledger, "subject", outcome, context)
        if outcome.verdict == "fail" and (allowed := _allowed_components(outcome, ledger.allow)).any():
            rest = judged(truth, {key: {**asked[key], Rule.ALLOWED: allowed}})[key]
            if rest.verdict == "fail" or not np.isfinite(columns_of(rest.standing.pair.actual)).any():
                check_gradient(ledger, "subject", rest, context._replace(absent=()))
    if policy.at_edge:
        return
    _warn_of_nan_at_infinity(ledger, truth, runs)
    warn_of_lost_digits(ledger, truth, policy.precision, list(outcomes.values()))
    # Finite differences have judged the wide run of a black box.
    if (
        truth.source != "subject"
        and not policy.tolerance
        and subject.setting.mode == "eager"
        and ledger.verdict != "fail"
    ):
        strained = [each for each in outcomes.values() if each.key.kind == "gradient" and each.is_strained]
        if strained and (wider := wide()):
            dtype, own = wider.function.setting.dtype or truth.problem.dtype, ledger.fresh()
            for fault in faults_when_wider(strained, wider):
                check_gradient(own, "subject", fault, failures.Context())
            ledger.merge(own, f"in-{dtype}" if dtype != truth.problem.dtype else "")


def outputs_to_judge(truth: Truth) -> dict[Key, Gaps]:
    left_open = np.logical_or.reduce([each.values for each in truth.ambiguities]) if truth.ambiguities else None
    parts = truth.function.codomain.slices.items()
    return {
        Key("output", name): {} if left_open is None else {Rule.NOT_UNIQUE: left_open[part]} for name, part in parts
    }


def _unless_right_when_wider(outcome: Outcome, runs: Runs, wide: Callable[[], Runs | None]) -> Outcome:
    if not outcome.slices or Rule.RIGHT_WHEN_WIDER not in outcome.standing.policy.rules:
        return outcome
    if not (wider := wide()) or wider is runs or not is_right_when_wider(outcome, wider):
        return outcome
    right = outcome_of(outcome.trial, outcome.key, by_slices=False)
    return right._replace(excused={**right.excused, Rule.RIGHT_WHEN_WIDER: outcome.slices.components.size})


def check_output(ledger: Ledger, kind: str, outcome: Outcome, label: str, versus: str) -> None:
    size = outcome.standing.errors.components
    check = Check(kind, outcome.verdict, output=outcome.key.name, components=size, excused=_labelled(outcome))
    ledger.add(*failures.of_output(check, outcome, label, versus) if outcome.verdict == "fail" else (check,))


def check_gradient(ledger: Ledger, kind: str, outcome: Outcome, context: failures.Context) -> None:
    standing, name = outcome.standing, outcome.key.name
    check = Check(
        kind, outcome.verdict, name, components=standing.errors.components, unchecked=standing.unjudged or None
    )
    check = check._replace(excused=outcome.trial.truth.excused(name) | _labelled(outcome))
    if outcome.verdict == "fail":
        ledger.add(*failures.of_gradient(check, outcome, context))
    elif outcome.verdict == "inconclusive":
        ledger.add(check, doubt=_doubt(outcome))
    elif outcome.detectable is not None:
        ledger.add(check._replace(detectable_error=outcome.detectable))
    else:
        ledger.add(check._replace(detectable_absolute_error=standing.widest_bound or None))


def _labelled(outcome: Outcome) -> dict[str, int]:
    """What each rule has excused. That includes the share of a coarser dtype than the tensor's own."""
    (kind, name), problem, errors = outcome.key, outcome.trial.truth.problem, outcome.standing.errors
    excused = {rule.label: count for rule, count in outcome.excused.items() if count}
    own = problem.inputs[name].dtype if kind == "gradient" and name in problem.inputs else problem.dtype
    share = max(share_of((PRECISIONS | ARITHMETICS)[each]) for each in (own, problem.case.compute or own))
    is_coarser = (
        kind == "gradient" and share_of(outcome.trial.precision) > share and outcome.trial.subject.dtype is None
    )
    if is_coarser and outcome.verdict == "pass" and (errors.norms.error > share * outcome.standing.size).any():
        excused[Rule.COARSEST_DTYPE.label] = errors.components
    return excused


def _doubt(outcome: Outcome) -> str:
    standing, name = outcome.standing, outcome.key.name
    dtype = standing.policy.precision.name
    if not standing.is_settled:
        return f"the gradient of {name} differs from the true one at more kinks than could be tried: use smaller inputs"
    if standing.unjudged == standing.errors.components:
        return f"no component of the gradient of {name} could be judged at these inputs"
    if standing.policy.tolerance:
        return f"the tolerance would let an error of a quarter in the gradient of {name} through"
    if outcome.detectable is not None and is_scaled(standing.errors.norms, standing.policy):
        factor = 1 + (standing.errors.norms.along / standing.errors.norms.size)[-1].item()
        return f"the gradient of {name} is {factor:.6g} times the true one, which rounding in {dtype} may explain"
    doubt = f"in {dtype}, rounding could hide an error of a quarter in the gradient of {name}"
    if outcome.trial.truth.source == "subject":
        return f"{doubt}: add a 'graph' or a 'reference'"
    return f"{doubt}: try a wider dtype, or inputs at which less cancels or saturates"


def _check_unstated(ledger: Ledger, name: str, runs: Runs) -> None:
    size = runs.function.domain.sizes[name]
    check = Check(
        "subject", "inconclusive", name, components=size, unchecked=size, excused={Rule.NOT_COMPUTED.label: size}
    )
    if runs.misshapen:
        ledger.add(check, doubt=f"the gradient of {name} cannot be compared while one has the wrong shape")
    elif runs.function.subject.has_forward:  # A frozen parameter, which is not differentiated after all.
        ledger.note(Finding("unchecked", "note", f"the subject states no gradient of {name}", name))
    else:
        ledger.add(check, doubt=f"the subject states no gradient of {name}: add it, or leave {name} out with 'wrt'")


def _allowed_components(outcome: Outcome, allow: Collection[str]) -> Array:
    if _DESCRIBED.keys().isdisjoint(allow):
        return np.zeros(1, bool)
    actual, true = map(columns_of, outcome.standing.pair[:2])
    described = (of(actual, true, outcome.standing.at_kink) for code, of in _DESCRIBED.items() if code in allow)
    return reduce(np.logical_or, described, np.zeros(actual.shape, bool))


def _warn_of_nan_at_infinity(ledger: Ledger, truth: Truth, runs: Runs) -> None:
    """The gradient at an infinite input, such as a masked logit, is not judged. A NaN there still does harm."""
    function = truth.function
    if not truth.problem.is_finite and np.isfinite(function.value).all():
        spoilt = np.ravel((np.isinf(function.point) & np.isfinite(truth.gradients) & np.isnan(runs.gradients)).any(0))
        for name in (name for name, part in function.domain.slices.items() if spoilt[part].any()):
            message = f"the gradient of {name} is NaN where {name} is infinite, although the output is finite"
            ledger.note(Finding("non-finite", "warning", message, name))
