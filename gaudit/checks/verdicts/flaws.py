"""Faults that show without a comparison: values that are not finite, invalid slopes, and a subject's conduct."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gaudit.checks.blocks import Rows, are_equal, columns_of
from gaudit.checks.comparison import Comparison, finite, rounding_bound, typical_sizes
from gaudit.checks.differentiable.code import SubjectFunction
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.differentiable.runs import Runs
from gaudit.checks.differentiable.tensors import Tensors
from gaudit.checks.explain import failures, origins
from gaudit.checks.explain.causes import in_the_first_call, layout_dependent
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import SHARES_BETWEEN_CALLS, Policy, Rule
from gaudit.checks.truth.truth import Truth
from gaudit.records.dtypes import Array
from gaudit.records.errors import SubjectError
from gaudit.records.findings import Finding
from gaudit.records.pairs import flagged, is_complex, natural_shape
from gaudit.records.results import Check

_CALLS_THAT_MUST_AGREE = 3  # For the first one alone to be at fault.


def check_flaws(ledger: Ledger, truth: Truth, policy: Policy, context: failures.Context, *, is_audited: bool) -> None:
    """The faults of a graph or reference that only serves as the truth are warnings: the subject is not to blame."""
    function, flaws, own = truth.function, truth.flaws, ledger.fresh()
    ledger.note(*failures.notes_on_gaps(truth))
    for name, part in function.domain.slices.items():
        if flaws.non_finite is not None and (broken := flaws.non_finite[part]).any():
            check = Check("finite", "fail", name, components=broken.size, wrong=int(broken.sum()))
            own.add(*failures.of_non_finite(check, truth, broken, context))
        if flaws.invalid and (invalid := flaws.invalid.part(part)).wrong.any():
            own.add(
                *failures.of_choices(
                    Check("kink", "fail", name, components=part.stop - part.start), truth, invalid, context
                )
            )
    if flaws.on_kinks is None:
        ledger.note(failures.note_on_untried_kinks(truth))
    if flaws.on_kinks != 0 and not flaws.invalid:
        count = flaws.on_kinks or function.domain.size
        excused = {} if flaws.on_kinks and flaws.is_exhaustive else {Rule.MANY_KINKS.label: count}
        check = Check("kink", "pass", components=count, excused=excused)
        if excused and Rule.MANY_KINKS not in policy.rules:
            check = check._replace(verdict="inconclusive")
        ledger.add(check)
    if is_audited:
        ledger.merge(own)
    else:
        owner = f"in the {truth.source} itself"
        ledger.note(*(each._replace(severity="warning", message=f"{owner}, {each.message}") for each in own.findings))


def check_nan_output(
    ledger: Ledger, truth: Truth, value: Array, gradients: Tensors, at_finite_inputs: Callable[[], Array]
) -> None:
    """`value` and `gradients` are those of whatever is under audit, at the case's own inputs."""
    problem, function = truth.problem, truth.function
    if not (is_nan := np.isnan(value) & np.isnan(function.value)).any():
        return
    broken = np.ravel((~np.isfinite(gradients.flat)).any(0)) & np.isfinite(function.point)
    if not broken.any() or problem.case.expect.output or problem.case.test_data:
        return  # Expected values that are not NaN there fail in their own check.
    if not (is_nan := is_nan & np.isnan(at_finite_inputs())).any():
        return
    message = f"the output is NaN at finite inputs, at {is_nan.sum():,} of {is_nan.size:,} components"
    finding = Finding(
        "non-finite", "error", message, hint="mask or clamp the operand before the operation that gives NaN"
    )
    if isinstance(function, GraphFunction):
        birth = origins.birth_of_output(function)
        finding = origins.finding_at(
            birth.origin, "non-finite", "error", f"{message}: it starts in {birth}", None, finding.hint
        )
    if problem.model and any(
        each.name not in problem.case.inputs and not problem.inputs[each.name].is_weight
        for each in problem.model.inputs
    ):
        ledger.add(
            Check("finite", "inconclusive"), doubt=f"{finding.message}; the inputs were made up, so give real ones"
        )
        return
    names = [name for name, part in function.domain.slices.items() if broken[part].any()]
    ledger.add(
        Check("finite", "fail", names[0]),
        finding._replace(message=f"{finding.message}, and the gradient of {names[0]} is not finite", input=names[0]),
    )
    for name in names[1:] if "non-finite" not in ledger.allow else ():
        ledger.add(Check("finite", "fail", name))


def check_masked(ledger: Ledger, truth: Truth, runs: Runs | None, *, may_be_hidden: bool = False) -> None:
    """What a mask hides has a finite gradient, as a NaN there flows on into whatever computed it.

    An output that `may_be_hidden` is -inf, and has an upstream of 0.
    """
    function, gradients = truth.function, runs.gradients if runs else truth.gradients
    if np.isnan(function.value).any():
        hint = "if that can happen, give such a row a result of its own, such as zeros"
        ledger.note(Finding("non-finite", "warning", "the output is NaN where a mask hides everything", hint=hint))
    elif (np.isfinite(function.value) | may_be_hidden & np.isneginf(function.value)).all() and ledger.verdict != "fail":
        spoilt = np.ravel(~np.isfinite(gradients).all(0)) & np.isneginf(function.point)
        for name in (name for name, part in function.domain.slices.items() if spoilt[part].any()):
            why = "the output is finite" if np.isfinite(function.value).all() else "the upstream is 0 there"
            message = f"the gradient of {name} is not finite where {name} is -inf, although {why}"
            hint = "usually 0 * inf: clean the operand before the product, not the result after it"
            ledger.add(Check("finite", "fail", name), Finding("non-finite", "error", message, name, hint=hint))


def fail_for_raising(ledger: Ledger, error: SubjectError) -> None:
    message = f"the forward pass works, but in the backward pass {error.message}"
    finding = Finding("backward-error", "error", message, location=error.location, hint=error.hint)
    ledger.add(Check("behaviour", "fail"), finding)
    if ledger.verdict == "pass":
        ledger.add(Check("subject", "inconclusive"), doubt="no gradient can be checked, as the backward pass raises")


def check_shapes_and_writes(ledger: Ledger, runs: Runs) -> None:
    function, findings = runs.function, []
    for name, shape in runs.misshapen.items():
        due = function.domain.shapes[name]
        found = natural_shape(flagged(shape, is_complex(due)))
        message = f"the gradient of {name} has shape {list(found)}, and {name} has {list(natural_shape(due))}"
        hint = "a gradient must be summed over the axes along which its input was broadcast"
        findings.append(Finding("wrong-shape", "error", message, name, hint=hint))
    for name in runs.mutated:
        is_input = name in function.problem.inputs
        hint = "its caller may read that again; if the write is intended, add 'allow: [mutates-input]'"
        message = f"the subject writes to {'its input ' + name if is_input else 'the upstream'}"
        findings.append(Finding("mutates-input", "error", message, name if is_input else None, hint=hint))
    ledger.add(Check("behaviour", "fail" if findings else "pass"), *findings)


def check_conduct(ledger: Ledger, runs: Runs, policy: Policy, first: Runs | None = None) -> None:
    """Check shapes and writes, and that equal calls agree. `first` is a call that was made before all others."""
    check_shapes_and_writes(ledger, runs)
    function, earlier = runs.function, first or runs
    upstream = earlier.upstreams.rows[-1]
    firsts = {name: earlier.tensors[name][-1:] for name in function.domain.shapes}

    def another_call() -> dict[str, Rows]:
        return {name: each[None] for name, each in function.ask(function.point, upstream).gradients.items()}

    is_repeated = first and np.array_equal(upstream, runs.upstreams.rows[-1])
    again = {name: runs.tensors[name][-1:] for name in firsts} if is_repeated else another_call()
    is_cheap = not (policy.at_edge or function.is_costly)
    if is_repeated and is_cheap and all(are_equal(each, again[name]) for name, each in firsts.items()):
        again = another_call()  # What changes with a period may have come round.
    differing = [name for name, each in firsts.items() if not are_equal(each, again[name])]
    largest = max(np.abs(finite(columns_of(each))).max(initial=0.0) for each in again.values()) if differing else 0.0
    rounding = SHARES_BETWEEN_CALLS * policy.share * largest * (Rule.BETWEEN_CALLS in policy.rules)
    later = cache(lambda: [another_call() for _ in range(_CALLS_THAT_MUST_AGREE)])
    for name in differing:
        own = Comparison.of(columns_of(firsts[name]), columns_of(again[name]), rounding, runs.masks.get(name, True))
        if not (count := int(np.count_nonzero(own.error))):
            continue
        finding = Finding("nondeterministic", "error", f"the gradient of {name} differs between two equal calls", name)
        if own.wrong.any():
            hint = "usually memory that is read before it is written, state kept between calls, or a race"
            finding = finding._replace(hint=hint, worst=own.worst(function.domain.shapes[name]))
            if first and not any(own._replace(actual=columns_of(each[name])).wrong.any() for each in later()):
                finding = in_the_first_call(finding, own)
            ledger.add(Check("behaviour", "fail", name), finding)
        elif function.problem.case.threads:
            ledger.add(Check("threads", "fail", name), finding._replace(message=f"{finding.message}, by rounding"))
        else:
            check = Check("behaviour", "pass", name, excused={Rule.BETWEEN_CALLS.label: count})
            ledger.add(check, finding._replace(severity="warning", message=f"{finding.message}, but only by rounding"))


def check_layouts(ledger: Ledger, function: SubjectFunction) -> None:
    """A black box that ignores strides in both passes agrees with itself. Only its contiguous run gives it away."""
    if all(each.layout == "contiguous" for each in function.problem.inputs.values()):
        return
    try:
        plain = function.with_setting(layout="contiguous").at(function.point)
    except SubjectError:
        return
    if np.array_equal(function.value, plain.value, equal_nan=True):
        return
    if function.subject.drew_random_numbers():  # Those fill memory in its order.
        message = "it draws random numbers, so its output was not held to that for contiguous tensors"
        ledger.note(Finding("unchecked", "note", message))
        return
    sizes, noise = typical_sizes(plain.codomain, plain.value), plain.noise_in(function.precision)
    bound = SHARES_BETWEEN_CALLS * rounding_bound(sizes, noise, function.precision)
    if Comparison.of(function.value, plain.value, bound, np.isfinite(plain.value)).wrong.any():
        finding = layout_dependent("the output differs from that for contiguous tensors", function)
        ledger.add(Check("behaviour", "fail"), finding)


def check_unsupported(ledger: Ledger, truth: Truth, kind: str, why: str) -> None:
    """A check that the subject cannot take leaves doubt if the user asked it of their own code, and else a note."""
    if (subject := truth.problem.case.subject) and subject.target:
        ledger.add(Check(kind, "inconclusive"), doubt=why)
    else:
        ledger.note(Finding("unchecked", "note", why))
