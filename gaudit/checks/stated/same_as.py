"""Does a second graph give the same output and gradients?"""

from collections.abc import Mapping

from gaudit.build.recording import record
from gaudit.checks.comparison import Comparison
from gaudit.checks.explain import failures
from gaudit.checks.judge.subject import check_gradient, check_outputs, judge_gradient, judge_outputs
from gaudit.checks.ledger import Ledger
from gaudit.checks.measure.rounding import Results, Trial
from gaudit.checks.policy import Policy
from gaudit.checks.truth.graph_function import GraphFunction
from gaudit.checks.truth.truth import Truth
from gaudit.records.case import Source
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError
from gaudit.records.findings import Finding
from gaudit.records.results import Check


class SameAs:
    def __init__(self, source: Source, truth: Truth) -> None:
        self.place = source.locate(1, 0)
        if truth.source == "subject":
            message = "'same_as' is a second graph, and the case has no first one"
            raise GauditError(message, self.place, "to hold the subject against it, write it as 'graph'")
        self.recording = record(truth.problem, source)
        self.first = f"the {truth.source}'s"
        self.function: GraphFunction | None = None  # Once its outputs are known to fit.

    def check(self, ledger: Ledger, truth: Truth, policy: Policy, outputs: Mapping[str, Array]) -> None:
        """`outputs` are all the true ones, audited or not."""
        own, other = ledger.fresh(), self.recording
        shapes, other_shapes = ([list(each.shape) for each in both.values()] for both in (outputs, other.outputs))
        if shapes != other_shapes:
            message = f"the outputs have the shapes {other_shapes}, and {self.first} have {shapes}"
            own.add(Check("same_as", "fail"), Finding("forward-mismatch", "error", message))
        else:
            renamed, true = dict(zip(outputs, other.outputs.values(), strict=True)), truth.function
            audited = {name: renamed[name] for name in true.codomain.shapes}
            self.function = GraphFunction(other.graph, other.inputs, audited, true.domain, true.point)
            trial = _trial(truth, self.function, policy)
            check_outputs(
                own, "same_as", judge_outputs(trial, policy), dict.fromkeys(audited, "the output"), self.first
            )
            for name, output in outputs.items():
                if output.dtype.kind != "f":
                    exactly = Comparison.of(renamed[name].value.ravel(), output.ravel(), 0.0)
                    check = Check("same_as", "pass", output=name, components=output.size)
                    own.add(
                        *failures.unless_equal(check, exactly, output.shape, f"the output differs from {self.first}")
                    )
            self._check_gradients(own, trial, policy)
        ledger.merge(own, reword=self._reworded)

    def check_second_order(self, ledger: Ledger, truth: Truth, policy: Policy, upstream: Array) -> None:
        """`truth` is that of the backward pass under this upstream."""
        if self.function:
            own = ledger.fresh()
            self._check_gradients(own, _trial(truth, self.function.derivative(upstream), policy), policy)
            ledger.merge(own, reword=self._reworded)

    def _check_gradients(self, ledger: Ledger, trial: Trial, policy: Policy) -> None:
        context = failures.Context(absent=trial.subject.absent, versus=self.first)
        for name, part in trial.subject.domain.slices.items():
            if (trial.actual.gradients[..., part] == trial.true.gradients[..., part]).all():
                ledger.add(Check("same_as", "pass", name, components=part.stop - part.start, method="identical"))
            else:
                check_gradient(ledger, "same_as", name, judge_gradient(trial, name, policy, {}), context)

    def _reworded(self, finding: Finding) -> Finding:
        return finding._replace(message=f"under same_as, {finding.message}", location=self.place)


def _trial(truth: Truth, second: GraphFunction, policy: Policy) -> Trial:
    second.differentiate(truth.upstreams.rows[-1])
    actual = Results(second.value[None, None], second.gradients(truth.upstreams.rows)[None])
    return Trial(truth, second, actual, policy.precision)
