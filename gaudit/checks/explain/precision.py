"""Does the graph itself survive its dtype?"""

import math
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import length
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.errors import norms_of
from gaudit.checks.explain.harm import HELD, Cause, Damage, Harm, harm, narrow_values
from gaudit.checks.explain.origins import finding_at
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import MEANINGFUL, Rule
from gaudit.checks.progress import announce
from gaudit.checks.rounding.outcome import Outcome
from gaudit.checks.truth.truth import Truth
from gaudit.engine import Graph, Origin
from gaudit.engine.graph import Role
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Precision
from gaudit.records.findings import Finding
from gaudit.records.results import Check

_ELEMENTS_FOR_TWO_RUNS = 1e7
_RESIDUE = 1e-12


class _Effect(NamedTuple):
    name: str | None  # The input whose gradient is harmed, or None for an output.
    harm: Harm
    cause: Cause


def warn_of_lost_digits(ledger: Ledger, truth: Truth, precision: Precision, outcomes: Sequence[Outcome]) -> None:
    """Say so where a subject is not blamed, because the function itself does not survive the dtype."""

    def is_lost(outcome: Outcome) -> bool:
        if Rule.SAME_IN_DTYPE in outcome.excused:
            norms = norms_of(outcome.standing.pair._replace(room=None))
            if length(norms.error) > MEANINGFUL / 4 * length(norms.size):
                return True
        return bool(outcome.excused.keys() & {Rule.LOST_IN_DTYPE, Rule.BEYOND_RANGE})

    lost = dict.fromkeys(each.key.name if each.key.kind == "gradient" else None for each in outcomes if is_lost(each))
    if isinstance(function := truth.function, GraphFunction):
        if precision is not FLOAT64 and (lost or any(each.verdict == "inconclusive" for each in outcomes)):
            warn_of_precision_loss(ledger, truth, precision, function, function.domain.shapes)
        return
    for name in lost:
        what = f"the gradient of {name}" if name else "the output"
        message = f"{what} overflows or loses most of its digits in {precision.name}, as the plain function does"
        ledger.note(Finding("precision-loss", "warning", message, name, hint="rescale, or keep this in a wider dtype"))


def warn_of_precision_loss(
    ledger: Ledger, truth: Truth, precision: Precision, function: GraphFunction, names: Collection[str] = ()
) -> list[Cause]:
    """A zero has no digits to lose. `names` are inputs whose gradient is known not to be zero, however small.

    A model fails if it is not finite in its dtype.
    """
    announce(f"a run in {precision.name}")
    problem, graph, names = truth.problem, function.graph, {*names, *_more_than_residue(truth)}
    must_be_finite = bool(problem.model and not problem.case.subject)
    is_on_trial = must_be_finite and bool(problem.case.dtype or precision.is_half)
    if is_on_trial and (causes := _fail_unless_finite(ledger, truth, precision, function)):
        return causes
    # The case's own upstream may cancel to zero, so under it only an overflow counts.
    has_second = not is_on_trial and function.affords(1, _ELEMENTS_FOR_TWO_RUNS)
    for row, with_digits in ({-1: names, 0: set()} if has_second else {-1: names}).items():
        spoilt = _spoilt(truth, precision, function, row, with_digits, HELD)
        if must_be_finite:
            is_suspect = not is_on_trial and not all(found.is_finite for _, _, found in spoilt)
            if is_suspect and (causes := _fail_unless_finite(ledger, truth, precision, function)):
                return causes
            spoilt = [each for each in spoilt if each[2].is_finite]
        if effects := _effects(truth, precision, function, row, spoilt, HELD):
            ledger.note(*(_of_a_model if problem.model else _of_a_graph)(graph, effects))
            return [effect.cause for effect in effects]
    return []


def _fail_unless_finite(ledger: Ledger, truth: Truth, precision: Precision, function: GraphFunction) -> list[Cause]:
    """No choice is held here: a clamp or a test for NaN may save a model, as it would in a real run."""
    for row in (-1, 0):
        if effects := _effects(truth, precision, function, row, _spoilt(truth, precision, function, row, (), ()), ()):
            for finding in _of_a_model(function.graph, effects):
                if "non-finite" in truth.problem.case.allow:
                    ledger.note(finding)
                    continue
                message = f"the model is not finite in {precision.name}: {finding.message}"
                finding = finding._replace(code="non-finite", severity="error", message=message)
                ledger.add(Check("finite", "fail", finding.input, method=f"a run in {precision.name}"), finding)
            return [effect.cause for effect in effects]
    return []


def _effects(
    truth: Truth,
    precision: Precision,
    function: GraphFunction,
    row: int,
    spoilt: Sequence[tuple[str | None, int, Harm]],
    hold: Collection[Role],
) -> list[_Effect]:
    if not spoilt:
        return []
    damage, effects = Damage(function, truth.upstreams.rows[row], precision, hold), []
    for name, index, found in spoilt:
        cause = damage.cause(index, found)
        is_weight = truth.problem.model and name and truth.problem.inputs[name].is_weight
        if not (is_weight and found.is_finite and _shares_cancel(function.graph, index, cause)):
            effects.append(_Effect(name, found, cause))
    return effects


def _more_than_residue(truth: Truth) -> list[str]:
    """The inputs whose gradient is more than what an exact cancellation leaves."""
    sizes = {name: float(each[-1]) for name, each in truth.tensors.largest.items()}
    largest = max(filter(math.isfinite, [np.abs(truth.upstreams.rows[-1]).max(initial=0.0), *sizes.values()]))
    return [name for name, size in sizes.items() if size > _RESIDUE * largest]


def _spoilt(
    truth: Truth,
    precision: Precision,
    function: GraphFunction,
    row: int,
    with_digits: Collection[str],
    hold: Collection[Role],
) -> list[tuple[str | None, int, Harm]]:
    """Return (the input, or None for an output; the node; the harm) under one upstream."""
    domain, outputs = function.domain, [(None, index) for index in function.outputs]
    results: list[tuple[str | None, int]] = [*outputs, *zip(domain.shapes, function.gradient_nodes, strict=True)]
    names, harms = defaultdict[int, list[str | None]](list), dict[tuple[str | None, int], Harm]()
    for name, index in results:
        names[index].append(name)
    for index, narrow in narrow_values(function, truth.upstreams.rows[row], list(names), hold):
        for name in names[index]:
            if name is None:
                found = harm(function.graph.values[index], narrow, precision)
            else:
                exact, judged = truth.tensors.row(row, name), truth.mask_of(name)
                exact = exact if judged is None else np.where(judged, exact, np.nan)
                found = harm(exact, domain.projected(name, narrow), precision)
            if found and (name in with_digits or not found.is_finite):
                harms[name, index] = found
    return [(*each, harms[each]) for each in results if each in harms]


def _shares_cancel(graph: Graph, gradient: int, cause: Cause) -> bool:
    """Whether the harm starts only where the gradients from a weight's several uses are added up.

    Exporters merge tensors that are equal, such as a new bias and a running mean, whose gradients are opposite.
    """
    while (primitive := graph.nodes[gradient].primitive) and primitive.name == "add":
        if gradient == cause.node:
            return True
        gradient = graph.nodes[gradient].args[0]
    return False


def _of_a_graph(graph: Graph, effects: Sequence[_Effect]) -> Iterator[Finding]:
    for name, found, cause in effects:
        subject = "the output" if name is None else f"the gradient of {name}"
        effect = str(found) if found.is_finite else f"is not finite in {found.dtype}"
        message = f"{subject} {effect}: {_in_words(graph, cause)}{cause.sequel}"
        hint = "rescale there, or keep that operation in a wider dtype"
        yield finding_at(graph.nodes[cause.node].origin, "precision-loss", "warning", message, name, hint)


def _of_a_model(graph: Graph, effects: Sequence[_Effect]) -> Iterator[Finding]:
    """One node can spoil the gradients of hundreds of weights, so each node gets one finding, which counts them."""
    by_node = defaultdict[Origin, list[_Effect]](list)
    for effect in effects:
        by_node[graph.nodes[effect.cause.node].origin._replace(backward=False)].append(effect)
    for origin, own in by_node.items():
        names, cause = [effect.name for effect in own if effect.name], own[0].cause
        spoilt = ["the output"] * (len(names) < len(own))
        if names:
            spoilt.append(f"the gradient of {names[0]}" if len(names) == 1 else f"{len(names):,} gradients")
        message = f"{_in_words(graph, cause)}, which spoils {' and '.join(spoilt)}"
        hint = "rescale there, or keep that operation in a wider dtype"
        if origin.name and origin.operator != "input" and PRECISIONS[cause.harm.dtype].is_half:
            hint = f"rescale there, or try it in float32 with --wide {shlex.quote(origin.name)}"
        yield finding_at(origin, "precision-loss", "warning", message, next(iter(names), None), hint)


def _in_words(graph: Graph, cause: Cause) -> str:
    primitive, args, _, origin = graph.nodes[cause.node]
    if primitive is None:
        what = f"the input {origin.name}"
    elif primitive.name == "to_float" and graph.nodes[args[0]].primitive is None and args[0] not in graph.inputs:
        what = f"a constant of {origin}"
    else:
        what = f"the gradient through {origin}" if origin.backward else f"the result of {origin}"
    return f"{what}, of size {cause.size:.3g}, {cause.harm}"
