"""The findings and the evidence for a check that has failed, and the notes on what was not checked."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gaudit.checks.blocks import columns_of
from gaudit.checks.comparison import Comparison, finite, length
from gaudit.checks.differences.refutation import Curve, error_by_step
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.differentiable.runs import Runs
from gaudit.checks.explain import origins
from gaudit.checks.explain.causes import coarse_rounding, kinder_conditions
from gaudit.checks.explain.diagnosis import diagnose, digits_in_common, kind_of_non_finite
from gaudit.checks.explain.hypotheses import TRUE, Evidence, constant_factor
from gaudit.checks.explain.whereabouts import describe_slices
from gaudit.checks.judge import is_off_as_a_whole
from gaudit.checks.policy import Rule
from gaudit.checks.rounding.outcome import Outcome
from gaudit.checks.rounding.slices import Slices
from gaudit.checks.rounding.standing import Standing
from gaudit.checks.truth.truth import Truth
from gaudit.records.dtypes import Array, Shape
from gaudit.records.findings import Finding
from gaudit.records.pairs import natural_shape
from gaudit.records.results import Check

Failure: TypeAlias = tuple[Check, *tuple[Finding, ...]]

_MOST_CURVES = 4
_AVOID_THE_VECTORS = (
    "the output is smooth here, but the chain rule divides by the gap between equal eigenvalues or singular values: "
    "use the values alone, or a function of the whole matrix"
)
_AVOID_THE_POLE = "keep that operand off the singular value: add an epsilon, or mask it before the operation too"


class Context(NamedTuple):
    """What else is known about whoever gave the gradient."""

    runs: Runs | None = None  # Of code that can be run again under other conditions.
    absent: Collection[str] = ()
    is_other_function: bool = False
    versus: str = TRUE
    curve: Curve = ()  # Of the error against the step, where that is known already.


def failed(check: Check, comparison: Comparison, shape: Shape) -> Check:
    return check._replace(verdict="fail", wrong=int(comparison.wrong.any(0).sum()), picture=comparison.picture(shape))


def of_values(check: Check, comparison: Comparison, shape: Shape, message: str, hint: str | None = None) -> Failure:
    check = failed(check, comparison, shape)
    place = f", at {check.wrong:,} of {check.components:,} components" if comparison.actual.size > 1 else ""
    return check, Finding("forward-mismatch", "error", message + place, hint=hint, worst=comparison.worst(shape))


def unless_equal(check: Check, comparison: Comparison, shape: Shape, message: str, hint: str | None = None) -> Failure:
    """The check as a pass, or as a failure of these values."""
    return (
        of_values(check, comparison, shape, message, hint)
        if comparison.wrong.any()
        else (check._replace(verdict="pass"),)
    )


def comparison_of(standing: Standing) -> Comparison:
    """Every component at the case's own point. Just those are wrong that convict."""
    actual, true = map(columns_of, standing.pair[:2])
    true = np.where(standing.judged, finite(true), true)
    bound, is_right = standing.bounds_in_whole(true), ~standing.in_whole(standing.judgement.wrong, np.zeros(1, bool))
    np.fmax(bound, np.abs(actual - true), out=bound, where=is_right)
    return Comparison.of(actual, true, bound, standing.judged)


def _as_shown(standing: Standing, comparison: Comparison) -> Comparison:
    """Where only the norm convicts, the components that carry most of the error are shown as the wrong ones."""
    bounds, wrong, _ = standing.judgement
    if wrong.any():
        return comparison
    share = np.minimum(bounds.bias, bounds.noise) / np.sqrt(standing.errors.components)
    return Comparison.of(comparison.actual, comparison.reference, share, standing.judged & (standing.pair.at()[0] != 0))


def _is_diffuse(standing: Standing, comparison: Comparison) -> bool:
    """Whether the fault is spread over components that are each within their own bound."""
    rest = np.where(
        comparison.wrong | (comparison.actual == 0), 0.0, standing.pair.at()[0]
    )  # A small one may be missing.
    norms = np.array([[length(row)] for row in rest])
    return not standing.judgement.wrong.any() or is_off_as_a_whole(norms, standing.judgement.bounds)


def of_output(check: Check, outcome: Outcome, label: str, versus: str) -> Failure:
    truth, comparison = outcome.trial.truth, _as_shown(outcome.standing, comparison_of(outcome.standing))
    shape = truth.function.codomain.shapes[outcome.key.name]
    if rounding := coarse_rounding(outcome, comparison, label):
        return failed(check, comparison, shape), rounding._replace(worst=comparison.worst(shape))
    if digits := digits_in_common(comparison):
        hint = "the difference repeats, so it is no rounding: compare constants such as eps, and approximations"
        return of_values(check, comparison, shape, f"{label} agrees with {versus} to only about {digits} digits", hint)
    hint = "the two compute different functions: compare their arguments and defaults"
    if truth.usual and any(gap.rule is Rule.JUMP for gap in truth.gaps):
        hint = "the true output jumps at this edge: one of the two may have > for >="
    return of_values(check, comparison, shape, f"{label} differs from {versus}", hint)


def of_gradient(check: Check, outcome: Outcome, context: Context) -> Failure:
    standing, name, truth = outcome.standing, outcome.key.name, outcome.trial.truth
    if outcome.slices:
        return _of_slices(check, outcome, outcome.slices, context)
    comparison = comparison_of(standing)
    shown = _as_shown(standing, comparison)
    evidence = evidence_of(truth, name, comparison, context, comparison.part(outcome.trial.sample(outcome.key)))
    evidence = evidence._replace(at_kink=standing.at_kink, is_diffuse=_is_diffuse(standing, comparison))
    # To cross a kink is as rough as rounding is.
    if not (context.is_other_function or evidence.factor or evidence.is_wrong_only_at_kinks) and (
        rounding := coarse_rounding(outcome, shown, f"the gradient of {name}")
    ):
        findings = [rounding._replace(input=name)]
    else:
        findings = diagnose(evidence, _causes(name, comparison, context))
    return _with_evidence(check, truth, shown, findings)


def of_components(check: Check, truth: Truth, comparison: Comparison, context: Context) -> Failure:
    """Finite differences have refuted these."""
    name = check.input
    assert name
    findings = diagnose(evidence_of(truth, name, comparison, context), _causes(name, comparison, context))
    return _with_evidence(check, truth, comparison, findings, context.curve)


def _of_slices(check: Check, outcome: Outcome, slices: Slices, context: Context) -> Failure:
    """These are wrong for their own size. Each of their components gets an equal part of their bounds."""
    name, truth, comparison = outcome.key.name, outcome.trial.truth, comparison_of(outcome.standing)
    distance, columns = np.abs(comparison.actual - comparison.reference), slices.components.ravel()
    each = (slices.bound / slices.components.shape[1] ** 0.5).repeat(slices.components.shape[1], 1)
    is_wrong = np.abs(outcome.standing.pair.at(columns)[0]) > each
    distance[:, columns] = np.where(is_wrong, each, distance[:, columns])
    comparison = comparison._replace(bound=distance)
    evidence = evidence_of(truth, name, comparison, context)._replace(factor=None)
    place = describe_slices(slices.axis, slices.positions, evidence.shape)
    return _with_evidence(check, truth, comparison, diagnose(evidence, _causes(name, comparison, context), place))


def of_choices(check: Check, truth: Truth, comparison: Comparison, context: Context) -> Failure:
    name = check.input
    assert name
    evidence = evidence_of(truth, name, comparison, context)._replace(at_kink=np.ravel(comparison.wrong.any(0)))
    check, *findings = _with_evidence(check, truth, comparison, diagnose(evidence))
    finding = findings[0]
    if not isinstance(function := truth.function, GraphFunction):
        return check, finding
    origin = function.graph.nodes[min(function.ties)].origin
    hint = "each operation picks a valid slope at its own kink, but together they give one that no side has"
    return check, finding._replace(node=str(origin), location=origin.location, hint=hint)


def of_non_finite(check: Check, truth: Truth, broken: Array, context: Context) -> Failure:
    """No true value is known there."""
    name = check.input
    assert name
    function, gradients = truth.function, truth.gradients[:, truth.function.domain.slices[name]]
    if not isinstance(function, GraphFunction):
        comparison = Comparison.of(gradients, np.where(broken, 0.0, gradients), 0.0)
        check, *findings = of_components(check, truth, comparison, context)
        return check, *(
            each._replace(worst=tuple(one._replace(reference=np.nan) for one in each.worst)) for each in findings
        )
    row = int((~np.isfinite(gradients[:, broken])).any(1).argmax())
    birth = origins.birth_of_gradient(function, name, truth.upstreams.rows[row], broken)
    kind = kind_of_non_finite(gradients[:, broken])
    shape = function.domain.shapes[name]
    first = [int(at) for at in np.unravel_index(broken.argmax(), shape)][: len(natural_shape(shape))]
    place = f" at {broken.sum():,} of {broken.size:,} components, such as {first}," if broken.size > 1 else ""
    message = f"the gradient of {name} is {kind}{place} although the output is finite: it starts in {birth}"
    ambiguous = (function.graph.nodes[each.node] for each in truth.ambiguities if each.node is not None)
    is_degenerate = any(node.origin[:3] == birth.origin[:3] for node in ambiguous)
    hint = _AVOID_THE_VECTORS if is_degenerate else _AVOID_THE_POLE
    return check, origins.finding_at(birth.origin, "non-finite", "error", message, name, hint)


def evidence_of(
    truth: Truth, name: str, comparison: Comparison, context: Context, sample: Comparison | None = None
) -> Evidence:
    inputs = {other: each.natural for other, each in truth.problem.inputs.items()}
    factor, is_absent = constant_factor(sample or comparison), name in context.absent
    return Evidence(name, comparison, truth.function, truth.upstreams, inputs, factor, None, is_absent, context.versus)


def _causes(name: str, comparison: Comparison, context: Context) -> Sequence[Finding]:
    belongs = Finding("forward-mismatch", "error", f"the gradient of {name} belongs to that wrong output", name)
    return [
        *(kinder_conditions(context.runs, name, comparison) if context.runs else ()),
        *[belongs] * context.is_other_function,
    ]


def _with_evidence(
    check: Check, truth: Truth, comparison: Comparison, findings: Sequence[Finding], curve: Curve = ()
) -> Failure:
    """Add the picture, the worst components, and for the first inputs the error against the step."""
    name = check.input
    assert name
    domain, row = truth.function.domain, comparison.worst_row()
    check = failed(check, comparison, domain.shapes[name])
    if name in list(domain.shapes)[:_MOST_CURVES]:
        worst = int(finite(comparison.excess[row]).argmax())
        place, claimed = domain.slices[name].start + worst, comparison.actual[row, worst]
        curve = curve or error_by_step(truth.function, truth.upstreams.rows[row], place, claimed)
        check = check._replace(error_by_step=curve)
    shown = (findings[0]._replace(worst=comparison.worst(domain.shapes[name])), *findings[1:])
    return check, *shown


def notes_on_gaps(truth: Truth) -> Iterator[Finding]:
    function = truth.function

    def note(message: str, node: int | None, name: str | None = None) -> Finding:
        if node is not None and isinstance(function, GraphFunction):
            return origins.finding_at(function.graph.nodes[node].origin, "unchecked", "note", message, name)
        return Finding("unchecked", "note", message, name)

    for gap in (gap for gap in truth.gaps if gap.rule not in (Rule.FAULTY_TRUTH, Rule.NOT_COMPUTED)):  # Told elsewhere.
        why, node = gap.why or "it has a pole there", gap.node
        if gap.rule is Rule.NON_FINITE_OUTPUT and isinstance(function, GraphFunction):
            why, node = f"{why}, starting in {(birth := origins.birth_of_output(function))}", birth.node
        for name, part in function.domain.slices.items():
            if count := int(np.count_nonzero(gap.components[part])):
                message = (
                    f"the gradient of {name} is unchecked at {count:,} of {part.stop - part.start:,} components: {why}"
                )
                yield note(message, node, name)
    for each in truth.ambiguities:
        if count := int(np.count_nonzero(each.slopes)):
            message = (
                f"{count:,} of the {each.slopes.size:,} elements of the outputs are not checked one by one: {each.why}"
            )
            yield note(message, each.node)
    if truth.muted:
        yield Finding(
            "unchecked", "note", f"{truth.muted:,} elements of the outputs get no upstream, as their rows jump"
        )
    if truth.detached:
        message = (
            f"{truth.detached:,} elements of the outputs are marked as having no gradient, so they get no upstream"
        )
        yield Finding("unchecked", "note", message)


def note_on_untried_kinks(truth: Truth) -> Finding:
    if not isinstance(function := truth.function, GraphFunction):
        return Finding("unchecked", "note", "the inputs sit on a kink, so the gradient was checked nearby")
    origin = function.graph.nodes[min(function.ties)].origin
    message = f"{origin} sits on a kink or tie; only the piece that it picks was checked, as the graph is large"
    return origins.finding_at(origin, "unchecked", "note", message, None)
