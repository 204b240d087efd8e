"""Do the output and the gradients equal the values that the case expects?"""

from collections.abc import Mapping

import numpy as np

from gaudit.build.stated import by_output, place_of, stated_values
from gaudit.checks.comparison import Comparison, rounding_bound, stated_bound
from gaudit.checks.ledger import Ledger
from gaudit.checks.naming.diagnosis import diagnose
from gaudit.checks.naming.hypotheses import EXPECTED, Evidence
from gaudit.checks.verdicts import failure, settle_output
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.records.case import Stated, TensorSpec
from gaudit.records.dtypes import Array, round_to
from gaudit.records.errors import GauditError, Location, did_you_mean
from gaudit.records.findings import Finding
from gaudit.records.results import Check


def check_expected_outputs(ledger: Ledger, witness: Witness, outputs: Mapping[str, Array]) -> None:
    """`outputs` are those of the implementation under audit."""
    case, codomain = witness.problem.case, witness.function.codomain
    key_place = case.places.get("expect.output")
    for name, stated in by_output(case.expect.output, list(outputs), list(codomain.shapes), key_place).items():
        actual, place = outputs[name], place_of(stated)
        label = "the output" if len(outputs) == 1 else f"the output {name}"
        expected = _values_of(witness, stated, "expect.output", actual, outputs)
        if not _same_shape(actual, expected):
            message = f"{label} has shape {list(actual.shape)}, and {list(expected.shape)} is expected"
            finding = Finding("forward-mismatch", "error", message, location=place)
            ledger.add(Check("expect", "fail", output=name), finding)
            continue
        comparison = _compare(witness, actual, expected, stated, 0.0)
        if comparison.wrong.any() and name in codomain.slices:
            noise = _noise(witness, of_gradient=False)[codomain.slices[name]]
            comparison = _compare(witness, actual, expected, stated, noise)
        settle_output(ledger, "expect", name, actual.shape, comparison, f"{label} differs from the expected one", place)


def check_expected_gradients(ledger: Ledger, witness: Witness, gradients: Mapping[str, Array]) -> None:
    """`gradients` are those that the implementation under audit gives for the case's upstream."""
    problem = witness.problem
    for name, stated in problem.case.expect.grad.items():
        place = problem.case.places.get(f"expect.grad.{name}") or (place_of(stated) if stated else None)
        if name not in problem.inputs:
            message = f"expect.grad names '{name}', which is not an input"
            raise GauditError(message, place, did_you_mean(name, problem.inputs))
        if name in gradients:
            _check_gradient(ledger, witness, name, gradients[name], stated, place)
        elif stated is None:
            ledger.add(Check("expect", "pass", name))
        elif not (problem.inputs[name].grad and problem.inputs[name].is_float):
            message = f"a gradient of {name} is expected, but {name} is a constant"
            ledger.add(Check("expect", "fail", name), Finding("missing", "error", message, name, location=place))
        else:
            message = f"a gradient of {name} is expected, but 'wrt' leaves it out"
            ledger.note(Finding("unchecked", "note", message, name))


def _check_gradient(
    ledger: Ledger, witness: Witness, name: str, actual: Array, stated: Stated | None, place: Location | None
) -> None:
    expected = _values_of(witness, stated, f"expect.grad.{name}", actual, {}) if stated else np.zeros(actual.shape)
    if not _same_shape(actual, expected):
        shapes = f"{list(expected.shape)}, and {name} has {list(actual.shape)}"
        raise GauditError(f"the expected gradient of {name} has shape {shapes}", place)
    comparison = _compare(witness, actual, expected, stated, 0.0)
    if comparison.wrong.any() and stated:
        noise = _noise(witness, of_gradient=True)[witness.function.domain.slices[name]]
        comparison = _compare(witness, actual, expected, stated, noise)
    check = Check("expect", "pass", name, components=actual.size)
    if not comparison.wrong.any():
        ledger.add(check)
        return
    inputs = {other: each.values for other, each in witness.problem.inputs.items()}
    own_upstream = witness.upstreams._replace(rows=witness.upstreams.rows[:1], ones=0)
    findings = diagnose(Evidence(name, comparison, witness.function, own_upstream, inputs, versus=EXPECTED))
    ledger.add(failure(check, comparison, actual.shape), *(each._replace(location=place) for each in findings))


def _values_of(witness: Witness, stated: Stated, key: str, like: Array, outputs: Mapping[str, Array]) -> Array:
    unpack = witness.function.codomain.unpack
    output, upstream = unpack(witness.function.value) or outputs, unpack(witness.upstreams.stated)
    return stated_values(witness.problem, stated, key, like.shape, output=output, upstream=upstream)


def _noise(witness: Witness, *, of_gradient: bool) -> Array:
    """Expected values were worked out from the inputs as typed, so in a graph the rounding of those counts too."""
    function = witness.function
    as_typed = {"inputs_too": True} if isinstance(function, GraphFunction) else {}
    if of_gradient:
        return function.gradient_noise(witness.upstreams.stated, witness.precision, **as_typed)
    return function.value_noise(witness.precision, **as_typed)


def _same_shape(actual: Array, expected: Array) -> bool:
    return actual.shape == expected.shape or actual.size == expected.size <= 1


def _compare(
    witness: Witness, actual: Array, expected: Array, stated: Stated | None, noise: Array | float
) -> Comparison:
    true, precision = expected.ravel().astype(float), witness.precision
    if actual.dtype.kind != "f":
        return Comparison.of(actual.ravel(), true, 0.0)
    if tolerance := witness.problem.case.tolerance:
        is_same_when_stored = round_to(actual.ravel(), precision.name) == round_to(true, precision.name)
        return Comparison.of(np.where(is_same_when_stored, true, actual.ravel()), true, stated_bound(true, tolerance))
    bound = rounding_bound(true, noise, precision)
    if isinstance(stated, TensorSpec) and stated.decimals is not None:
        bound = bound + 0.5 * 10.0 ** -stated.decimals.ravel()
    return Comparison.of(actual.ravel(), true, bound)
