"""Does a second graph give the same output and gradients?"""

import numpy as np

from gaudit.build.recording import Recording, record
from gaudit.checks.agreement import compare_gradients, compare_values
from gaudit.checks.comparison import Comparison
from gaudit.checks.ledger import Ledger
from gaudit.checks.verdicts import settle_gradients, settle_output
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.records.case import Source
from gaudit.records.findings import Finding
from gaudit.records.results import Check

_DIFFERS = "the output differs from the graph's"


def check_same_as(ledger: Ledger, witness: Witness, recording: Recording, source: Source) -> None:
    function, own = witness.function, Ledger(ledger.allow)
    other = record(witness.problem, source)
    shapes, other_shapes = ([list(each.shape) for each in graph.outputs.values()] for graph in (recording, other))
    if shapes != other_shapes:
        message = f"the outputs have the shapes {other_shapes}, and the graph's have {shapes}"
        own.add(Check("same_as", "fail"), Finding("forward-mismatch", "error", message))
    else:
        outputs = dict(zip(recording.outputs, other.outputs.values(), strict=True))
        audited = {name: outputs[name] for name in function.codomain.shapes}
        second = GraphFunction(other.graph, other.inputs, audited, function.domain, function.point)
        _compare_values(own, witness, second)
        for name, output in recording.outputs.items():
            if not output.is_float:
                exactly = Comparison.of(outputs[name].value.ravel(), output.value.ravel(), 0.0)
                settle_output(own, "same_as", name, output.shape, exactly, _DIFFERS)
        _compare_gradients(own, witness, second)
    place = source.locate(1, 0)
    own.findings = [each._replace(message=f"under same_as, {each.message}", location=place) for each in own.findings]
    ledger.merge(own)


def _compare_values(ledger: Ledger, witness: Witness, second: GraphFunction) -> None:
    values = compare_values(witness, second.value)
    if values.wrong.any():
        values = compare_values(witness, second.value, second.value_noise(witness.precision))
    for name, part in second.codomain.slices.items():
        settle_output(ledger, "same_as", name, second.codomain.shapes[name], values.part(part), _DIFFERS)


def _compare_gradients(ledger: Ledger, witness: Witness, second: GraphFunction) -> None:
    rows = witness.upstreams.rows
    second.differentiate(rows[-1])
    actual = second.gradients(rows)
    if np.array_equal(actual, witness.gradients):
        for name, size in second.domain.sizes.items():
            ledger.add(Check("same_as", "pass", name, components=size, method="identical"))
        return
    noise = np.array([second.gradient_noise(row, witness.precision) for row in rows])
    comparison, at_kink = compare_gradients(witness, actual, further_noise=noise)
    names = second.domain.shapes
    settle_gradients(
        ledger, "same_as", witness, comparison, at_kink, names=names, absent=second.absent, versus="the graph's"
    )
