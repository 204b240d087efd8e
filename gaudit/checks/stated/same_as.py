"""Does a second graph give the same output and gradients?"""

from collections.abc import Mapping

import numpy as np

from gaudit.build.recording import record
from gaudit.checks.agreement import compare_gradients, compare_values
from gaudit.checks.comparison import Comparison
from gaudit.checks.ledger import Ledger
from gaudit.checks.verdicts import settle_gradients, settle_output
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.records.case import Source
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError
from gaudit.records.findings import Finding
from gaudit.records.results import Check


class SameAs:
    def __init__(self, source: Source, witness: Witness) -> None:
        self.place = source.locate(1, 0)
        if not witness.is_rigorous:
            message = "'same_as' is a second graph, and the case has no first one"
            raise GauditError(message, self.place, "to hold the subject against it, write it as 'graph'")
        self.recording = record(witness.problem, source)
        self.first = "the reference's" if witness.problem.case.reference else "the graph's"
        self.function: GraphFunction | None = None  # Once its outputs are known to fit.

    def check(self, ledger: Ledger, witness: Witness, outputs: Mapping[str, Array]) -> None:
        """`outputs` are all the true ones, audited or not."""
        own, other = Ledger(ledger.allow), self.recording
        shapes, other_shapes = ([list(each.shape) for each in both.values()] for both in (outputs, other.outputs))
        if shapes != other_shapes:
            message = f"the outputs have the shapes {other_shapes}, and {self.first} have {shapes}"
            own.add(Check("same_as", "fail"), Finding("forward-mismatch", "error", message))
        else:
            renamed, true = dict(zip(outputs, other.outputs.values(), strict=True)), witness.function
            audited = {name: renamed[name] for name in true.codomain.shapes}
            self.function = GraphFunction(other.graph, other.inputs, audited, true.domain, true.point)
            self._compare_values(own, witness, self.function)
            for name, output in outputs.items():
                if output.dtype.kind != "f":
                    exactly = Comparison.of(renamed[name].value.ravel(), output.ravel(), 0.0)
                    self._settle_output(own, name, output, exactly)
            self._compare_gradients(own, witness, self.function)
        self._report(ledger, own)

    def check_second_order(self, ledger: Ledger, witness: Witness, upstream: Array) -> None:
        """`witness` is that of the true backward pass under this upstream."""
        if self.function:
            own = Ledger(ledger.allow)
            self._compare_gradients(own, witness, self.function.derivative(upstream))
            self._report(ledger, own)

    def _compare_values(self, ledger: Ledger, witness: Witness, second: GraphFunction) -> None:
        values = compare_values(witness, second.value)
        if values.wrong.any():
            values = compare_values(witness, second.value, second.value_noise(witness.precision))
        for name, output in second.codomain.unpack(second.value).items():
            self._settle_output(ledger, name, output, values.part(second.codomain.slices[name]))

    def _settle_output(self, ledger: Ledger, name: str, output: Array, comparison: Comparison) -> None:
        settle_output(ledger, "same_as", name, output.shape, comparison, f"the output differs from {self.first}")

    def _compare_gradients(self, ledger: Ledger, witness: Witness, second: GraphFunction) -> None:
        rows = witness.upstreams.rows
        second.differentiate(rows[-1])
        actual = second.gradients(rows)
        if np.array_equal(actual, witness.gradients):
            for name, size in second.domain.sizes.items():
                ledger.add(Check("same_as", "pass", name, components=size, method="identical"))
            return
        noise = np.array([second.gradient_noise(row, witness.precision) for row in rows])
        comparison, at_kink = compare_gradients(witness, actual, further_noise=noise)
        names, absent = second.domain.shapes, second.absent
        settle_gradients(ledger, "same_as", witness, comparison, at_kink, names=names, absent=absent, versus=self.first)

    def _report(self, ledger: Ledger, own: Ledger) -> None:
        for position, finding in enumerate(own.findings):
            own.findings[position] = finding._replace(message=f"under same_as, {finding.message}", location=self.place)
        ledger.merge(own)
