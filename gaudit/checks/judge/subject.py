"""Does a subject, or a second graph, agree with the truth? Each output and each input gets a check of its own."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from gaudit.checks.comparison import Comparison, finite, length
from gaudit.checks.explain import failures
from gaudit.checks.explain.diagnosis import is_all_but_zero
from gaudit.checks.explain.precision import warn_of_lost_digits
from gaudit.checks.judge.rules import Tensor
from gaudit.checks.judge.slices import Slices, wrong_slices
from gaudit.checks.judge.tensor import Judgement, judge
from gaudit.checks.ledger import Ledger
from gaudit.checks.measure.conduct import Runs
from gaudit.checks.measure.rounding import Trial
from gaudit.checks.measure.sample import Picked, Sample
from gaudit.checks.policy import (
    COMPONENTS_SAMPLED,
    MEANINGFUL,
    SHARES_FOR_AN_OUTPUT,
    SHARES_IN_A_WIDER_RUN,
    Policy,
    Rule,
)
from gaudit.checks.truth.graph_function import GraphFunction
from gaudit.checks.truth.truth import Source, Truth
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Array
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.results import Check

# These codes describe only some components. Allowing one must not hide a fault in the others.
_DESCRIBED: dict[str, Callable[[Judgement], Array | bool]] = {
    "non-finite": lambda each: ~np.isfinite(each.tensor.actual),
    "missing": lambda each: each.tensor.actual == 0,
    "spurious": lambda each: is_all_but_zero(each.tensor.true, each.tensor.actual),
    "bad-subgradient": lambda each: each.standing.at_kink,
}


def sampled(trial: Trial, policy: Policy, computed: Array, fineness: Mapping[str, float] = {}) -> Trial:
    """The same trial, in which samples stand for the large tensors."""
    function = trial.truth.function
    if policy.tolerance or function.domain.size + function.codomain.size <= 8 * COMPONENTS_SAMPLED:
        return trial
    everywhere, judged = np.isfinite(function.value), trial.judged & computed
    outputs = [Tensor(trial, "values", part, _for_outputs(policy)) for part in function.codomain.slices.values()]
    gradients = [
        Tensor(trial, "gradients", part, policy, fineness.get(name, np.inf))
        for name, part in function.domain.slices.items()
    ]
    return _of_picks(trial, [each.pick(everywhere) for each in outputs], [each.pick(judged) for each in gradients])


def _of_picks(trial: Trial, outputs: Sequence[Picked], gradients: Sequence[Picked]) -> Trial:
    values, inputs = (
        list(space.slices.values()) for space in (trial.truth.function.codomain, trial.truth.function.domain)
    )
    return trial.of_samples({"values": Sample(values, outputs), "gradients": Sample(inputs, gradients)})


def _settled(tensor: Tensor, judge_one: Callable[[Tensor], Judgement]) -> Judgement:
    """What a sample leaves open is asked of the whole tensor. Only there can the slopes at kinks be tried."""
    judgement = judge_one(tensor)
    is_cleared = judgement.verdict == "pass" and not tensor.picked.unproven
    is_convicted = judgement.verdict == "fail" and not tensor.trial.truth.has_kinks
    if is_cleared or is_convicted or tensor.is_whole:
        return judgement
    samples = tensor.trial.samples or {}
    outputs, gradients = (
        [Picked.whole(tensor.part) if each is tensor.picked else each for each in sample.picks]
        for sample in samples.values()
    )
    return judge_one(tensor._replace(trial=_of_picks(tensor.trial, outputs, gradients)))


def _for_outputs(policy: Policy) -> Policy:
    return policy._replace(share=SHARES_FOR_AN_OUTPUT * policy.share)


def judge_outputs(trial: Trial, policy: Policy) -> dict[str, Judgement]:
    def judge_one(tensor: Tensor) -> Judgement:
        is_lost = tensor.whole_numbers(~np.isfinite(tensor.true))
        gaps = {Rule.NON_FINITE_OUTPUT: is_lost, Rule.BEYOND_RANGE: _is_beyond_range(tensor)}
        if found := trial.truth.ambiguities:
            gaps[Rule.NOT_UNIQUE] = np.logical_or.reduce([each.values[tensor.picked.columns] for each in found])
        return judge(tensor, np.array(True), gaps)

    parts = trial.truth.function.codomain.slices.items()
    return {name: _settled(Tensor(trial, "values", part, _for_outputs(policy)), judge_one) for name, part in parts}


def judge_gradient(
    trial: Trial, name: str, policy: Policy, gaps: Mapping[Rule, Array], fineness: float = np.inf
) -> Judgement:
    truth = trial.truth

    def judge_one(tensor: Tensor) -> Judgement:
        columns, own = tensor.picked.columns, {rule: tensor.among_picked(gap) for rule, gap in gaps.items()}
        judged, own[Rule.BEYOND_RANGE] = trial.judged[columns], _is_beyond_range(tensor)
        if (is_broken := ~np.isfinite(tensor.actual)).any():
            for gap in truth.gaps:  # Where the truth is at fault no value is known, but NaN is not it.
                judged = judged | (is_broken & gap.components[columns] & (gap.rule is Rule.FAULTY_TRUTH))
            if (is_lost := ~np.isfinite(truth.function.value) | _overflows(truth.function.value, policy)).any():
                is_lost = truth.function.codomain.whole_numbers(is_lost)
                is_behind = truth.function.sources_of_outputs(is_lost) | _masked_before_nan(truth, policy)
                own[Rule.NON_FINITE_OUTPUT] = is_broken & is_behind[columns]
        return judge(tensor, judged, own)

    return _settled(Tensor(trial, "gradients", truth.function.domain.slices[name], policy, fineness), judge_one)


def _masked_before_nan(truth: Truth, policy: Policy) -> Array:
    """A mask that is multiplied or added in passes the NaN of an output back, where a `where` stops it."""
    function, is_nan = truth.function, np.isnan(truth.function.value)
    is_masked = np.ravel(~truth.gradients.any(0))
    if isinstance(function, GraphFunction):
        return np.asarray(is_masked & function.sources_of_outputs(is_nan, through_choices=True))
    # Code does not tell which output a masked component belongs to. Other edges try it where no output is NaN.
    return np.asarray(is_masked & (is_nan.any() and not policy.is_thorough))


def _is_beyond_range(tensor: Tensor) -> Array:
    return tensor.whole_numbers(_overflows(tensor.true / tensor.picked.weights, tensor.policy))


def _overflows(true: Array, policy: Policy) -> Array:
    overflows: Array = np.abs(finite(true)) > policy.precision.largest
    return overflows


def check_outputs(
    ledger: Ledger, kind: str, judgements: Mapping[str, Judgement], labels: Mapping[str, str], versus: str
) -> None:
    for name, judgement in judgements.items():
        check = Check(kind, judgement.verdict, output=name, components=judgement.tensor.size, excused=judgement.excused)
        if judgement.verdict == "fail":
            ledger.add(*failures.of_output(check, judgement, labels[name], versus))
        else:
            ledger.add(check)


def check_gradient(ledger: Ledger, kind: str, name: str, judgement: Judgement, context: failures.Context) -> None:
    truth, standing = judgement.tensor.trial.truth, judgement.standing
    unjudged = int(np.count_nonzero(~standing.judged.any(0)))
    check = Check(kind, judgement.verdict, name, components=judgement.tensor.size, unchecked=unjudged or None)
    check = check._replace(excused={**truth.excused(name), **judgement.excused})
    if judgement.verdict == "fail":
        ledger.add(*failures.of_gradient(check, judgement, context))
    elif judgement.verdict == "inconclusive":
        ledger.add(check, doubt=_doubt(name, judgement))
    elif (detectable := judgement.detectable()) < MEANINGFUL:
        ledger.add(check._replace(detectable_error=detectable))
    else:
        widest = (standing.each + standing.once).max(initial=0.0, where=standing.judged)
        ledger.add(check._replace(detectable_absolute_error=float(widest) or None))


def _doubt(name: str, judgement: Judgement) -> str:
    standing, dtype = judgement.standing, judgement.tensor.policy.precision.name
    if np.any(standing.unsettled):
        return f"the gradient of {name} differs from the true one at more kinks than could be tried: use smaller inputs"
    if not standing.judged.any():
        return f"no component of the gradient of {name} could be judged at these inputs"
    if judgement.tensor.policy.tolerance:
        return f"the tolerance would let an error of a quarter in the gradient of {name} through"
    doubt = f"in {dtype}, rounding could hide an error of a quarter in the gradient of {name}"
    if judgement.tensor.trial.truth.source == "subject":
        return f"{doubt}: add a 'graph' or a 'reference'"
    return f"{doubt}: try a wider dtype, or inputs at which less cancels or saturates"


def check_subject(ledger: Ledger, truth: Truth, runs: Runs, policy: Policy) -> None:
    subject = runs.function
    trial = Trial(truth, subject, runs.results, policy.precision)
    trial = sampled(trial, policy, runs.computed) if _DESCRIBED.keys().isdisjoint(ledger.allow) else trial
    outputs: dict[str, Judgement] = {}
    if subject.subject.has_forward and subject.codomain is subject.audited and truth.source != "subject":
        outputs = judge_outputs(trial, policy)
        labels = {name: "the output" if len(subject.outputs) == 1 else f"the output {name}" for name in outputs}
        check_outputs(ledger, "forward", outputs, labels, "the true one")
    is_other_function = any(each.code == "forward-mismatch" and each.severity == "error" for each in ledger.findings)
    context, judgements = failures.Context(runs, runs.absent, is_other_function), {}
    for name, part in subject.domain.slices.items():
        if name in runs.misshapen or (runs.computed[part].size and not runs.computed[part].any()):
            _check_unstated(ledger, name, runs)
            continue
        gaps = {Rule.NOT_COMPUTED: ~runs.computed[part]}
        judgement = judgements[name] = judge_gradient(trial, name, policy, gaps)
        if faint := _faint_faults(judgement, name, runs):
            check = Check("subject", "fail", name, components=judgement.tensor.size)
            ledger.add(*failures.of_slices(check, truth, *faint, context))
            continue
        check_gradient(ledger, "subject", name, judgement, context)
        if judgement.verdict == "fail" and (allowed := _allowed_components(judgement, ledger.allow)).any():
            rest = judge_gradient(trial, name, policy, gaps | {Rule.ALLOWED: allowed})
            if rest.verdict == "fail" or not np.isfinite(rest.tensor.actual).any():
                check_gradient(ledger, "subject", name, rest, context._replace(absent=()))
    if policy.is_thorough:
        _warn_of_nan_at_infinity(ledger, truth, runs)
        warn_of_lost_digits(ledger, truth, policy.precision, outputs, judgements)
    if policy.is_thorough and not policy.tolerance and subject.setting.mode == "eager" and ledger.verdict != "fail":
        for dtype, name, judgement in _in_a_wider_run(truth.source, runs, judgements):
            own = ledger.fresh()
            check_gradient(own, "subject", name, judgement, failures.Context())
            ledger.merge(own, f"in-{dtype}" if dtype != truth.problem.dtype else "")


def _faint_faults(judgement: Judgement, name: str, runs: Runs) -> tuple[Slices, Comparison] | None:
    """Slices that pass only beside larger ones. What is right in a wider dtype is rounding after all."""
    tensor, shape = judgement.tensor, runs.function.domain.shapes[name]
    is_widened = judgement.excused.keys() - {Rule.NOT_COMPUTED.label, Rule.OTHER_SLOPE.label}
    if judgement.verdict != "pass" or not is_widened or len(shape) < 2 or not runs.computed.all():
        return None
    if tensor.trial.truth.source == "subject" or tensor.policy.tolerance or not tensor.policy.is_thorough:
        return None
    if not (found := wrong_slices(judgement, shape)):
        return None
    if (wide := _widest_runs(runs)) and wide is not runs:
        comparison = found[1]
        errors = (
            length((each[:, tensor.part] - comparison.reference)[comparison.wrong])
            for each in (wide.gradients, runs.gradients)
        )
        if next(errors) < MEANINGFUL * next(errors):
            return None
    return found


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


def _allowed_components(judgement: Judgement, allow: Collection[str]) -> Array:
    described = (describe(judgement) for code, describe in _DESCRIBED.items() if code in allow)
    return reduce(np.logical_or, described, np.zeros(judgement.tensor.actual.shape, bool))


def _in_a_wider_run(
    source: Source, runs: Runs, judgements: Mapping[str, Judgement]
) -> Iterator[tuple[str, str, Judgement]]:
    """Yield the faults that rounding hid. An honest error shrinks when the same code runs in a wider dtype."""
    # Finite differences have judged the wide run of a black box.
    hidden = {name: each for name, each in judgements.items() if each.excused.keys() - {Rule.OTHER_SLOPE.label}}
    if not hidden or source == "subject" or not (wide := _widest_runs(runs)):
        return
    first = next(iter(hidden.values())).tensor
    truth, policy, dtype = first.trial.truth, first.policy, wide.function.setting.dtype or "float64"
    inside = policy.precision if policy.precision is FLOAT64 else PRECISIONS["float32"]  # What it may still compute in.
    own, policy = policy.precision, policy._replace(precision=inside, share=SHARES_IN_A_WIDER_RUN * policy.share)
    fineness = {name: found for name, each in hidden.items() if (found := _fineness(each, wide, dtype)) is not None}
    if not fineness:
        return
    trial = sampled(Trial(truth, wide.function, wide.results, inside), policy, runs.computed, fineness)
    for name in fineness:
        narrow = hidden[name]
        unjudged = np.zeros(truth.gradients.shape, bool)
        unjudged[:, narrow.tensor.picked.columns] = ~narrow.standing.judged
        gaps = {Rule.NOT_COMPUTED: unjudged[:, narrow.tensor.part]}
        judgement = judge_gradient(trial, name, policy, gaps, fineness[name])
        if judgement.verdict != "fail" or not _error_of(judgement) <= 2 * _error_of(narrow):
            continue
        if length(judgement.tensor.of(judgement.tensor.trial.roughness(own))) < _error_of(judgement) / 4:
            yield dtype, name, judgement  # Else it rounds to the case's dtype inside, whatever it is given.


def _error_of(judgement: Judgement) -> float:
    return length(np.where(judgement.standing.judged, judgement.tensor.actual - judgement.tensor.true, 0.0))


def _fineness(narrow: Judgement, wide: Runs, dtype: str) -> float | None:
    """The error of the large components in the wide run. None if it does not agree with the narrow run."""
    tensor, judged = narrow.tensor, narrow.standing.judged
    weights = tensor.picked.weights
    true = np.where(judged, tensor.true, 0.0)
    error = np.where(judged, wide.gradients[:, tensor.picked.columns] * weights - true, 0.0)
    if not length(error) <= 2 * _error_of(narrow):
        return None
    roundoff = PRECISIONS[dtype].roundoff
    if tensor.is_zero:
        return roundoff * float(np.abs(finite(tensor.trial.truth.gradients)).max(initial=1.0))
    sizes, typical = np.abs(true / weights), length(true) / math.sqrt(max(len(true) * tensor.size, 1))
    is_large, largest = (sizes >= typical) & (sizes > 0), sizes.max(initial=0.0)
    errors = np.abs(error / weights)[is_large]
    # An error in only a few of them is no measure of the arithmetic, unless float32 accounts for it.
    usual = max(float(np.median(errors / sizes[is_large])) if errors.size else 0.0, PRECISIONS["float32"].roundoff)
    return float(max(min(errors.max(initial=0.0), usual * largest), roundoff * largest))


def _widest_runs(runs: Runs) -> Runs | None:
    own = PRECISIONS[runs.function.problem.dtype]
    if own is FLOAT64:
        return runs
    for dtype in ("float64", "float32")[: 1 + own.is_half]:
        try:
            return Runs(runs.function.with_setting(dtype=dtype), runs.upstreams)
        except (SubjectError, Unsupported):
            continue
    return None


def _warn_of_nan_at_infinity(ledger: Ledger, truth: Truth, runs: Runs) -> None:
    """The gradient at an infinite input, such as a masked logit, is not judged. A NaN there still does harm."""
    function = truth.function
    if np.isfinite(function.value).all() and (is_infinite := np.isinf(function.point)).any():
        spoilt = np.ravel((is_infinite & np.isfinite(truth.gradients) & np.isnan(runs.gradients)).any(0))
        for name in (name for name, part in function.domain.slices.items() if spoilt[part].any()):
            message = f"the gradient of {name} is NaN where {name} is infinite, although the output is finite"
            ledger.note(Finding("non-finite", "warning", message, name))
