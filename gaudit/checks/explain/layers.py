"""Naming the innermost submodule, or hand-written function, at which a fault starts."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeAlias

import numpy as np

from gaudit.checks.comparison import finite, length
from gaudit.problems.problem import Problem
from gaudit.records.case import Case
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError
from gaudit.records.findings import Finding, first_few
from gaudit.records.results import CaseResult
from gaudit.subjects.live.cases import cases_of_call
from gaudit.subjects.live.tensors import to_array
from gaudit.subjects.protocol import Layer, Request, Subject

Audit: TypeAlias = Callable[[Case], CaseResult]

_LEAST_GROWTH = 16  # A right layer may amplify a difference by less.
_OF_ONE_LEVEL = 48  # Calls that are audited alone.
_OF_THE_WHOLE = {
    "mutates-input",
    "wrong-shape",
    "nondeterministic",
    "unused",
    "blocked",
}  # Codes that stay as they are.


def with_the_layer_named(
    findings: Sequence[Finding], problem: Problem, subject: Subject, reference: Subject | None, audit: Audit
) -> Sequence[Finding]:
    """One finding at that layer takes the place of those of all the gradients that pass through it."""
    faults = [
        each for each in findings if each.severity == "error" and each.code not in _OF_THE_WHOLE and not each.edge
    ]
    request, case = Request.for_outputs(problem), problem.case
    wrong = list(dict.fromkeys(case.labels.get(each.input, each.input) for each in faults if each.input))
    lead = None
    with suppress(GauditError), subject.layers(request) as layers:
        if (
            len(layers) == 1 and layers[0].place and not layers[0].children and not subject.paths()
        ):  # Then it needs no search.
            return [
                each._replace(location=each.location or layers[0].place)
                if each in faults and each.code != "forward-mismatch"
                else each
                for each in findings
            ]
        if faults and layers:
            lead = _first_not_finite(layers, faults) or _first_to_part(layers, faults, reference, request)
            lead = lead or _audited_alone(layers, wrong, case, audit)
    if not lead:
        return findings
    spoilt = f"; this spoils the gradient of {first_few(wrong, 6)}" if wrong else ""
    lead = lead._replace(message=lead.message + spoilt, input=faults[0].input)
    return [lead, *(each for each in findings if each not in faults)]


def in_order_of_ending(layers: Sequence[Layer]) -> Iterator[Layer]:
    for layer in layers:
        yield from in_order_of_ending(layer.children)
        yield layer


def is_first_not_finite(layer: Layer) -> bool:
    is_given_finite = all(bool(each.isfinite().all()) for each in layer.inputs.values())
    return is_given_finite and any((np.isnan(each) | (each == np.inf)).any() for each in layer.outputs)


def _first_not_finite(layers: Sequence[Layer], faults: Sequence[Finding]) -> Finding | None:
    layer = next(filter(is_first_not_finite, in_order_of_ending(layers)), None)
    if not layer or faults[0].code not in ("non-finite", "forward-mismatch", "precision-loss"):
        return None
    how = "NaN" if any(np.isnan(each).any() for each in layer.outputs) else "too large for its dtype"
    return _at(layer, faults[0]._replace(message=f"the output first becomes {how}"))


def _first_to_part(
    layers: Sequence[Layer], faults: Sequence[Finding], reference: Subject | None, request: Request
) -> Finding | None:
    """The layer at which the distance from the reference's output grows by the largest factor."""
    if not reference or faults[0].code != "forward-mismatch":
        return None
    with reference.layers(request) as others:
        twins: dict[str, list[Layer]] = {}
        for other in (each for each in in_order_of_ending(others) if not each.place):
            twins.setdefault(other.path, []).append(other)
    own = [each for each in in_order_of_ending(layers) if not each.place]
    calls = Counter(each.path for each in own)
    parted, growth, so_far = None, float(_LEAST_GROWTH), float(np.finfo(float).eps)
    for layer in [each for each in own if len(twins.get(each.path, ())) == calls[each.path]]:
        twin = twins[layer.path].pop(0)
        # A layer is not to blame for what it is given.
        given = _apart(*([to_array(tensor) for tensor in each.inputs.values()] for each in (layer, twin)))
        so_far, apart = max(so_far, layer.roundoff, given), _apart(layer.outputs, twin.outputs)
        if apart / so_far > growth:
            parted, growth = layer, apart / so_far
        so_far = max(so_far, apart)
    return parted and _at(
        parted, faults[0]._replace(message=f"the model first parts from its reference; {faults[0].message}")
    )


def _apart(first: Sequence[Array], second: Sequence[Array]) -> float:
    pairs = zip(first, second, strict=False)
    distances = (length(finite(a - b)) / (length(finite(b)) or 1) if a.shape == b.shape else 1.0 for a, b in pairs)
    return max(distances, default=0.0)


def _audited_alone(layers: Sequence[Layer], wrong: Collection[str], case: Case, audit: Audit) -> Finding | None:
    """Descend into the call that fails at the inputs that it really got."""
    # The weights after a fault are right, so it lies at or after the last layer that has a wrong one.
    holds = [at for at, layer in enumerate(layers) if any(name.startswith(f"{layer.path}.") for name in wrong)]
    start = max(holds, default=0)
    for layer in islice([*layers[start:], *reversed(layers[:start])], _OF_ONE_LEVEL):
        keys = {
            "seed": case.seed,
            "compute": case.compute,
            "allow": ["mutates-input", *case.allow],
            "order": case.order,
        }
        (alone,) = cases_of_call(layer.alone, (), layer.inputs, {key: value for key, value in keys.items() if value})
        result = audit(alone)
        if result.verdict != "pass" and (inner := _audited_alone(layer.children, wrong, case, audit)):
            return inner
        if result.verdict == "fail":
            return _at(layer, result.findings[0])
    return None


def _at(layer: Layer, finding: Finding) -> Finding:
    if layer.place:
        where = f"{layer.path}, in {layer.kind}" if layer.path else layer.kind
    else:
        where = f"{layer.path} ({layer.kind})"
    return finding._replace(
        message=f"in {where}, {finding.message}", node=layer.path or layer.kind, location=layer.place
    )
