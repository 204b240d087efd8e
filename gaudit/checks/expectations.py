"""Do the output and the gradients equal the values that the case expects, or those of its second graph?"""

from collections.abc import Collection, Mapping

import numpy as np

from gaudit.build.problem import Problem
from gaudit.build.recording import Recording, record
from gaudit.build.stated import by_output, place_of, stated_values
from gaudit.checks.comparison import Comparison, rounding_bound, stated_bound
from gaudit.checks.diagnosis import diagnose
from gaudit.checks.graph_function import GraphFunction
from gaudit.checks.ledger import Ledger
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.verdicts import settle_gradients, settle_output
from gaudit.checks.witness import Witness
from gaudit.engine.noise import Disturbed, rounded
from gaudit.engine.replay import Replay
from gaudit.records.case import Stated, TensorSpec
from gaudit.records.dtypes import Array, Precision, round_to, widen
from gaudit.records.errors import GauditError, did_you_mean
from gaudit.records.findings import Finding
from gaudit.records.results import Check


def check_expectations(
    ledger: Ledger, witness: Witness, outputs: Mapping[str, Array], gradient: Array, stated: Collection[str]
) -> None:
    """`outputs` and `gradient` are those of the implementation under audit, which gives the `stated` gradients."""
    problem, function = witness.problem, witness.function
    expect, places = problem.case.expect, problem.case.places
    scope = {
        "output": function.codomain.unpack(function.value) or outputs,
        "upstream": function.codomain.unpack(witness.upstreams.stated),
    }
    # Expected values were worked out from the inputs as typed, so the rounding of those counts too.
    as_typed = {"inputs_too": True} if isinstance(function, GraphFunction) else {}

    for name, each in by_output(
        expect.output, list(outputs), list(function.codomain.shapes), places.get("expect.output")
    ).items():
        actual, label = outputs[name], "the output" if len(outputs) == 1 else f"the output {name}"
        expected = stated_values(problem, each, "expect.output", actual.shape, **scope)
        if not _same_shape(actual, expected):
            message = f"{label} has shape {list(actual.shape)}, and {list(expected.shape)} is expected"
            ledger.add(
                Check("expect", "fail", output=name),
                Finding("forward-mismatch", "error", message, location=place_of(each)),
            )
            continue
        comparison = _compare(witness, actual, expected, each, 0.0)
        if comparison.wrong.any() and (part := function.codomain.slices.get(name)):
            comparison = _compare(
                witness, actual, expected, each, function.value_noise(witness.precision, **as_typed)[part]
            )
        settle_output(
            ledger,
            "expect",
            name,
            actual.shape,
            comparison,
            f"{label} differs from the expected one",
            location=place_of(each),
        )

    for name, tensor in expect.grad.items():
        place = places.get(f"expect.grad.{name}") or (tensor and place_of(tensor))
        if name not in problem.inputs:
            raise GauditError(
                f"expect.grad names '{name}', which is not an input", place, did_you_mean(name, problem.inputs)
            )
        if name not in problem.wrt:
            if tensor is None:
                ledger.add(Check("expect", "pass", name))
            elif not (problem.inputs[name].grad and problem.inputs[name].is_float):
                message = f"a gradient of {name} is expected, but {name} is a constant"
                ledger.add(Check("expect", "fail", name), Finding("missing", "error", message, name, location=place))
            continue
        if name not in stated:
            continue
        part = function.domain.slices[name]
        actual = function.domain.unpack(gradient)[name]
        each = tensor or TensorSpec(value=np.zeros(()))
        expected = stated_values(problem, each, f"expect.grad.{name}", actual.shape, **scope)
        if not _same_shape(actual, expected):
            message = (
                f"the expected gradient of {name} has shape {list(expected.shape)}, and {name} has {list(actual.shape)}"
            )
            raise GauditError(message, place)
        comparison = _compare(witness, actual, expected, each, 0.0)
        if comparison.wrong.any() and tensor:
            noise = function.gradient_noise(witness.upstreams.stated, witness.precision, **as_typed)[part]
            comparison = _compare(witness, actual, expected, each, noise)
        check = Check("expect", "pass", name, components=actual.size)
        if comparison.wrong.any():
            whole = Comparison.of(witness.gradients, witness.gradients, 0.0)
            evidence = witness.evidence(name, whole)._replace(
                comparison=comparison, upstreams=Upstreams(witness.upstreams.rows[:1], 0), versus="expected"
            )
            check = check._replace(
                verdict="fail", wrong=int(comparison.wrong.sum()), picture=comparison.picture(actual.shape)
            )
            ledger.add(check, *(finding._replace(location=place) for finding in diagnose(evidence)))
        else:
            ledger.add(check)


def check_same_as(ledger: Ledger, witness: Witness, recording: Recording) -> None:
    problem, function = witness.problem, witness.function
    source = problem.case.same_as
    assert source
    other = record(problem, source)
    own_shapes, other_shapes = ([list(each.shape) for each in graph.outputs.values()] for graph in (recording, other))
    if own_shapes != other_shapes:
        message = f"same_as gives the shapes {other_shapes}, and the graph {own_shapes}"
        ledger.add(
            Check("same_as", "fail"), Finding("forward-mismatch", "error", message, location=source.locate(1, 0))
        )
        return
    outputs = dict(zip(recording.outputs, other.outputs.values(), strict=True))
    second = GraphFunction(
        other.graph,
        other.inputs,
        {name: outputs[name] for name in function.codomain.shapes},
        function.domain,
        function.point,
    )
    second.differentiate(witness.upstreams.rows[-1])

    own = Ledger(ledger.allow)
    values = witness.compare_values(second.value)
    if values.wrong.any():
        values = witness.compare_values(second.value, second.value_noise(witness.precision))
    for name, output in recording.outputs.items():
        part = function.codomain.slices.get(name)
        if part is None and output.is_float:
            continue
        comparison = (
            values.part(part) if part else Comparison.of(outputs[name].value.ravel(), output.value.ravel(), 0.0)
        )
        settle_output(own, "same_as", name, output.shape, comparison, "the output differs from the graph's")
    actual = second.gradients(witness.upstreams.rows)
    is_identical = np.array_equal(actual, witness.gradients)
    noise = (
        0.0
        if is_identical
        else np.array([second.gradient_noise(row, witness.precision) for row in witness.upstreams.rows])
    )
    comparison, at_kink = witness.compare_gradients(
        actual, further_noise=noise, lazily=is_identical and not function.affords(48, 1e7)
    )
    settle_gradients(
        own, "same_as", witness, comparison, at_kink, names=problem.wrt, absent=second.absent, versus="graph's"
    )
    own.findings = [
        each._replace(
            message=f"under same_as, {each.message}".replace("graph's one", "graph's"), location=source.locate(1, 0)
        )
        for each in own.findings
    ]
    ledger.merge(own)


def check_test_data(ledger: Ledger, problem: Problem, recording: Recording, precision: Precision) -> None:
    """Compare a run in the model's own types with the outputs of its `test_data_set_N` folder."""
    from gaudit.onnx_import import read_test_data

    assert problem.case.test_data and problem.model
    data, graph = read_test_data(problem.case.test_data, problem.model), recording.graph
    names = [name for name in recording.before_loss if name in data.outputs]
    wanted = [graph.adopt(recording.before_loss[name]).index for name in names]
    results = Replay.of_everything(graph, wanted, hold=())({}, rounded(graph))
    for name, index, (actual,) in zip(names, wanted, results, strict=True):
        expected = widen(data.outputs[name])
        if actual.shape != expected.shape:
            message = f"the output {name} has shape {list(actual.shape)}, and the test data have {list(expected.shape)}"
            ledger.add(Check("test-data", "fail", output=name), Finding("forward-mismatch", "error", message))
            continue
        is_float, true = expected.dtype.kind == "f", expected.ravel()
        tolerance = problem.case.tolerance
        bound = stated_bound(true, tolerance) if tolerance else data.atol + data.rtol * np.abs(true)
        comparison = Comparison.of(actual.ravel(), true, bound if is_float else 0.0)
        if comparison.wrong.any() and is_float and not tolerance:
            (noise,) = Disturbed(graph, precision, 1).noise([index], {})
            comparison = comparison._replace(
                bound=np.fmax(comparison.bound, rounding_bound(true, noise.ravel(), precision))
            )
        settle_output(
            ledger, "test-data", name, actual.shape, comparison, f"the output {name} differs from the test data"
        )


def _same_shape(actual: Array, expected: Array) -> bool:
    return actual.shape == expected.shape or actual.size == expected.size <= 1


def _compare(witness: Witness, actual: Array, expected: Array, stated: Stated, noise: Array | float) -> Comparison:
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
