"""Does a subject agree with the witness, within what rounding in its dtype can explain?"""

from collections.abc import Sequence

import numpy as np

from gaudit.checks.agreement import compare_gradients, compare_values
from gaudit.checks.behaviour import Runs
from gaudit.checks.comparison import Comparison, length, rms, rounding_bound, safety, slack_for_constants
from gaudit.checks.ledger import Ledger
from gaudit.checks.precision import narrow_run, warn_of_precision_loss
from gaudit.checks.verdicts import settle_gradients, settle_output
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import BEYOND_DOUBT, Witness
from gaudit.records.dtypes import FLOAT64, Array
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.results import Check


def audit_subject(ledger: Ledger, witness: Witness, runs: Runs) -> None:
    function = runs.function
    runs.check_conduct(ledger)
    _warn_of_nan_at_infinity(ledger, witness, runs)
    gradients, at_kink = compare_gradients(witness, runs.gradients, runs.computed)
    checks_forward = function.subject.has_forward and function.codomain is function.audited
    values = compare_values(witness, runs.value) if checks_forward else Comparison.of(runs.value, runs.value, 0.0)
    if witness.precision is not FLOAT64:
        values, gradients = _excuse_the_dtype(ledger, witness, values, gradients)
    doubtful: list[str] = []
    if not witness.is_rigorous and not witness.problem.case.tolerance:
        values, gradients, doubtful = _only_beyond_doubt(witness, values, gradients)
    runs.check_repeatable(ledger, gradients.bound[-1])

    if checks_forward:
        _settle_outputs(ledger, witness, runs, values)

    is_other_function = values.wrong.any() and "forward-mismatch" not in ledger.allow  # Else it would excuse all.

    def causes(name: str, comparison: Comparison) -> Sequence[Finding]:
        belongs = Finding("forward-mismatch", "error", f"the gradient of {name} belongs to that wrong output", name)
        return [*runs.causes(name, comparison), *([belongs] if is_other_function else [])]

    names = [name for name in runs.stated if name not in doubtful]
    settle_gradients(ledger, "subject", witness, gradients, at_kink, names=names, absent=runs.absent, causes=causes)
    is_right = not (values.wrong.any() or gradients.wrong.any() or runs.misshapen)
    if is_right and checks_forward and witness.is_rigorous and not witness.at_edge:
        _check_in_float32(ledger, witness, runs, gradients.judged & ~at_kink)
    is_compared = bool(gradients.judged.any() or at_kink.any() or runs.misshapen)
    _state_gaps(ledger, witness, runs, doubtful, is_compared=is_compared)


def _settle_outputs(ledger: Ledger, witness: Witness, runs: Runs, values: Comparison) -> None:
    codomain = runs.function.codomain
    for name, part in codomain.slices.items():
        label = "the output" if len(runs.function.outputs) == 1 else f"the output {name}"
        own, message = values.part(part), f"{label} differs from the true one"
        settle_output(ledger, "forward", name, codomain.shapes[name], own, message, hint=_forward_hint(witness, own))


def _state_gaps(ledger: Ledger, witness: Witness, runs: Runs, doubtful: Sequence[str], *, is_compared: bool) -> None:
    """Say what the comparison left open, so that no pass claims more than it has shown."""
    for name in doubtful:
        doubt = (
            f"in {witness.precision.name} the gradient of {name} is further from the wider run's than is usual, but "
            "with no graph that may be rounding: add a 'graph' or a 'reference'"
        )
        ledger.add(Check("subject", "inconclusive", name), doubt=doubt)
    for name in runs.function.domain.shapes:
        if name not in runs.stated and name not in runs.misshapen:
            ledger.note(Finding("unchecked", "note", f"the subject states no gradient of {name}", name))
    if witness.has_untested_choices:
        message = "at so many kinks, the subject's choices were tested one by one and in total, not in all combinations"
        ledger.note(Finding("unchecked", "note", message))
    if witness.judged.any() and not is_compared:
        dtype = witness.precision.name
        doubt = f"the subject gives no gradient that is within the range of {dtype} and can be compared"
        ledger.add(Check("subject", "inconclusive"), doubt=doubt)


def _forward_hint(witness: Witness, values: Comparison) -> str:
    if witness.precision is FLOAT64 and length(values.error) < 1e-5 * rms(values.reference) * values.error.size**0.5:
        return "the difference is small: if the subject computes in float32 inside, audit it with 'dtype: float32'"
    return "the subject and the graph or reference compute different functions: compare their arguments and defaults"


def _warn_of_nan_at_infinity(ledger: Ledger, witness: Witness, runs: Runs) -> None:
    """The gradient at an infinite input, such as a masked logit, is not judged. A NaN there still does harm."""
    function = witness.function
    if np.isfinite(function.value).all() and (is_infinite := np.isinf(function.point)).any():
        spoilt = (is_infinite & np.isfinite(witness.gradients) & np.isnan(runs.gradients)).any(0)
        for name, part in function.domain.slices.items():
            if np.ravel(spoilt)[part].any():
                message = f"the gradient of {name} is NaN where {name} is infinite, although the output is finite"
                ledger.note(Finding("non-finite", "warning", message, name))


def _check_in_float32(ledger: Ledger, witness: Witness, runs: Runs, judged: Array) -> None:
    """Half precision hides small faults in its rounding. The same code in float32, if it takes that, shows them."""
    precision, function, true = witness.precision, runs.function, witness.function.value
    if not precision.is_half or witness.problem.case.tolerance or function.setting.mode != "eager":
        return
    try:
        wide = Runs(function.with_setting(dtype="float32"), witness.upstreams)
    except (SubjectError, Unsupported):
        return
    if not length(wide.value - true) <= precision.roundoff / 64 * length(true):
        return  # It rounds to half precision inside, whatever it is given.
    bound = slack_for_constants(function.domain, np.nan_to_num(witness.gradients), precision) + witness.noise / 2
    comparison = Comparison.of(wide.gradients, witness.gradients, bound + precision.underflow, judged & wide.computed)
    if wrong := comparison.wrong_tensors(function.domain):
        own = Ledger(ledger.allow)
        settle_gradients(own, "subject", witness, comparison, names=wrong, absent=wide.absent)
        ledger.merge(own, "in-float32")


def _excuse_the_dtype(
    ledger: Ledger, witness: Witness, values: Comparison, gradients: Comparison
) -> tuple[Comparison, Comparison]:
    """Leave out what the graph itself cannot compute in this dtype: no subject is to blame for that."""
    function = witness.function
    overflows = np.isfinite(function.value) & (np.abs(function.value) > witness.precision.largest)
    if not isinstance(function, GraphFunction):
        return values, gradients.without(~np.isfinite(gradients.actual) & overflows.any())
    is_too_steep = witness.judged & (np.abs(witness.gradients) > witness.precision.largest)
    is_out_of_range = overflows.any() or is_too_steep.any() or _a_gradient_underflows(witness)
    if not (values.wrong.any() or gradients.wrong.any() or is_out_of_range):
        return values, gradients
    runs = [narrow_run(function, upstream) for upstream in witness.upstreams.rows]
    value = function.codomain.pack(runs[0][0])
    narrow = np.concatenate([function.pack_gradients(each) for _, each in runs])
    lost_values = values._replace(actual=value).wrong | overflows
    feeds_an_overflow = function.sources_of_outputs((lost_values & ~np.isfinite(value))[0])
    lost = gradients._replace(actual=narrow).wrong | feeds_an_overflow
    if witness.problem.case.tolerance:  # The user has said how many digits must survive, so only overflow excuses.
        lost_values, lost = ~np.isfinite(value) | overflows, ~np.isfinite(narrow) | feeds_an_overflow
    if lost.any() or lost_values.any() or is_out_of_range:
        warn_of_precision_loss(ledger, witness, function, function.domain.shapes)
    return values.without(lost_values), gradients.without(lost)


def _a_gradient_underflows(witness: Witness) -> bool:
    """Whether some input's whole gradient is too small for the dtype, so that right and wrong ones look alike."""
    if witness.at_edge:
        return False
    smallest = rounding_bound(0.0, 0.0, witness.precision)
    gradients = witness.function.domain.unpack(witness.gradients[-1]).values()
    return any(0 < np.abs(each).max(initial=0.0) < smallest for each in gradients)


def _only_beyond_doubt(
    witness: Witness, values: Comparison, gradients: Comparison
) -> tuple[Comparison, Comparison, list[str]]:
    """Return wider comparisons, and the names of the inputs that fail them but not by enough to be sure."""
    precision, value = witness.precision, witness.function.value
    # Kernels subtract from 1 and from their own outputs, and in float32 they also add up long sums.
    floor = safety(precision) * precision.roundoff
    usual_floor = floor * min(1.0, float(np.abs(value).max(initial=0.0, where=np.isfinite(value)))) / 4
    factor = 1 if precision.is_half else 4
    usual = gradients._replace(bound=factor * gradients.bound + usual_floor)
    for part in witness.function.domain.slices.values():  # A gradient that cancels keeps the others' rounding.
        if rms(witness.gradients[:, part]) < precision.roundoff * rms(witness.gradients):
            usual.bound[:, part] += factor * floor * np.abs(np.nan_to_num(witness.gradients)).max()
    # What cancels inside may be as large as the largest gradient, or as the largest product of input and output.
    largest = max(_at_least_one(witness.gradients), _at_least_one(value) * _at_least_one(witness.function.point))
    wide = gradients._replace(bound=BEYOND_DOUBT * (gradients.bound + floor * largest))
    certain = wide.wrong_tensors(witness.function.domain)
    doubtful = [name for name in usual.wrong_tensors(witness.function.domain) if name not in certain]
    return values._replace(bound=BEYOND_DOUBT * (values.bound + floor)), usual, doubtful


def _at_least_one(values: Array) -> float:
    """The largest finite magnitude, or 1 if that is larger."""
    return float(np.abs(values).max(initial=1.0, where=np.isfinite(values)))
