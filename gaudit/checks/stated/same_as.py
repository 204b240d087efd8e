"""Does a second graph or model give the same output and gradients?"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from gaudit.checks.blocks import are_equal
from gaudit.checks.comparison import Comparison, finite, length
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.differentiable.tensors import Key, Results, Tensors
from gaudit.checks.explain import failures
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import RESIDUE, Policy, Rule
from gaudit.checks.rounding.outcome import outcome_of
from gaudit.checks.rounding.trial import Trial
from gaudit.checks.truth.truth import Truth
from gaudit.checks.verdicts.subject import check_gradient, check_output, outputs_to_judge
from gaudit.problems.recording import Recording, record
from gaudit.records.case import Source
from gaudit.records.dtypes import PRECISIONS, Array, Shape
from gaudit.records.errors import GauditError, Location
from gaudit.records.findings import Finding, first_few
from gaudit.records.pairs import held_shape, is_complex, natural_shape
from gaudit.records.results import Check

_NAMED = 4


class SameAs:
    def __init__(self, second: Source | Path, truth: Truth) -> None:
        self.place = Location(str(second)) if isinstance(second, Path) else second.locate(1, 0)
        if truth.source == "subject" or (isinstance(second, Path) and truth.source != "graph"):
            message = "'same_as' is a second graph, and the case has no first one"
            raise GauditError(message, self.place, "to hold the subject against it, write it as 'graph'")
        self.model = SecondModel(second, truth) if isinstance(second, Path) else None
        self.recording = self.model.recording if self.model else record(truth.problem, truth.problem.case.second_graph)
        self.function: GraphFunction | None = None  # Once its outputs are known to fit.

    def check(self, ledger: Ledger, truth: Truth, policy: Policy, outputs: Mapping[str, Array]) -> None:
        """`outputs` are all the true ones, audited or not."""
        own, node = ledger.fresh(), None
        if model := self.model:
            policy = model.policy(policy)
            own.note(*model.unpaired())
        # At the judge's nearby points both models must move alike, so what only one has is held still.
        paired = truth.only(
            [name for name in truth.function.domain.shapes if not model or name in model.pairing.paired]
        )
        trial = compare_outputs(own, paired, policy, outputs, self.recording)
        # Where a model's outputs differ, so do the gradients of hundreds of weights, and that is no news.
        if trial and not (model and own.verdict == "fail"):
            assert isinstance(trial.subject, GraphFunction)
            self.function = trial.subject
            _check_gradients(own, paired, trial.subject, trial.actual, policy)
        if model and own.verdict == "fail":
            node = model.parting(truth, policy)
        ledger.merge(own, reword=lambda each: self._reworded(model.explained(each, trial) if model else each, node))

    def check_second_order(self, ledger: Ledger, truth: Truth, policy: Policy, upstream: Array) -> None:
        """`truth` is that of the backward pass under this upstream."""
        own = ledger.fresh()
        if self.model and self.model.pairing.only_first:
            own.note(Finding("unchecked", "note", "nothing is compared, as not all inputs and weights pair up"))
        elif self.function:
            policy = self.model.policy(policy) if self.model else policy
            second = self.function.derivative(upstream)
            _check_gradients(own, truth, second, _results_of(second, truth), policy)
        ledger.merge(own, reword=self._reworded)

    def _reworded(self, finding: Finding, node: str | None = None) -> Finding:
        if node and finding.severity == "error":
            finding = finding._replace(message=f"{finding.message}; the two part ways at {node}", node=node)
        return finding._replace(message=f"under same_as, {finding.message}", location=self.place)


class SecondModel:
    """What a second model needs and a second graph does not. Only this imports onnx."""

    def __init__(self, path: Path, truth: Truth) -> None:
        from gaudit.onnx_import import load_model
        from gaudit.problems.second_model import pair_up, record_second

        self.model = load_model(path)
        self.case = truth.problem.case
        self.pairing = pair_up(truth.problem, self.model)
        self.recording = record_second(truth.problem, self.model, self.pairing)

    def policy(self, first: Policy) -> Policy:
        """That of the coarser model."""
        own = PRECISIONS[self.model.narrowest_float or "float64"]
        is_coarser = own.roundoff > first.precision.roundoff
        return Policy.of(self.case, own, at_edge=first.at_edge) if is_coarser else first

    def unpaired(self) -> list[Finding]:
        sides = {"first": self.pairing.only_first, "second": self.pairing.only_second}
        return [
            Finding(
                "unchecked",
                "note",
                f"no gradient is compared for {first_few(names, _NAMED)} of the {side} model, "
                "as the other has nothing of that name, shape and use",
                hint="\n".join(names) if len(names) > _NAMED else None,
            )
            for side, names in sides.items()
            if names
        ]

    def explained(self, finding: Finding, trial: Trial | None) -> Finding:
        """Say how far apart the outputs are. A second model states its own types, so `compute` is no advice."""
        if finding.severity != "error":
            return finding
        if self.model.is_quantized:
            hint = "a quantized copy is not held to be the same function: decide whether this distance is small enough"
            finding = finding._replace(hint=hint)
        elif "'compute:" in (finding.hint or ""):
            finding = finding._replace(hint="look for weights or steps that the second model holds more coarsely")
        true = finite(trial.truth.function.value) if trial and not finding.input else np.zeros(0)
        if not (trial and true.any()):
            return finding
        distance = length(finite(trial.subject.value) - true) / length(true)
        return finding._replace(message=f"{finding.message}; overall the outputs are {100 * distance:.3g}% apart")

    def parting(self, truth: Truth, policy: Policy) -> str | None:
        from gaudit.checks.explain.parting import parting_node

        origin = parting_node(truth, self.model, self.pairing, policy.precision) if truth.problem.model else None
        return str(origin) if origin else None


def compare_outputs(
    ledger: Ledger, truth: Truth, policy: Policy, outputs: Mapping[str, Array], other: Recording
) -> Trial | None:
    """Outputs pair up by name if they can, and else by position. Return None if they do not even fit."""
    first, true = f"the {truth.source}'s", truth.function
    by_name = truth.problem.model and outputs.keys() <= other.outputs.keys()
    theirs = [other.outputs[name] for name in outputs] if by_name else list(other.outputs.values())
    shapes, other_shapes = _in_words(map(held_shape, outputs.values())), _in_words(each.shape for each in theirs)
    if shapes != other_shapes:
        message = f"the outputs have the shapes {other_shapes}, and {first} have {shapes}"
        ledger.add(Check("same_as", "fail"), Finding("forward-mismatch", "error", message))
        return None
    renamed = dict(zip(outputs, theirs, strict=True))
    audited = {name: renamed[name] for name in true.codomain.shapes}
    second = GraphFunction(other.graph, other.inputs, audited, true.domain, true.point)
    trial = Trial(truth, second, _results_of(second, truth), policy, outputs_to_judge(truth))
    for key in trial.standings:
        label = f"the output {key.name}" if truth.problem.model else "the output"
        check_output(ledger, "same_as", outcome_of(trial, key), label, first)
    for name, output in outputs.items():
        if output.dtype.kind not in "fc":
            exactly = Comparison.of(renamed[name].value.ravel(), output.ravel(), 0.0)
            check = Check("same_as", "pass", output=name, components=output.size)
            ledger.add(*failures.unless_equal(check, exactly, output.shape, f"the output differs from {first}"))
    return trial


def _in_words(shapes: Iterable[Shape]) -> str:
    return f"[{', '.join('complex ' * is_complex(shape) + str(list(natural_shape(shape))) for shape in shapes)}]"


def _check_gradients(ledger: Ledger, truth: Truth, second: GraphFunction, actual: Results, policy: Policy) -> None:
    context = failures.Context(absent=second.absent, versus=f"the {truth.source}'s")
    settled, sizes = dict[str, Check](), second.domain.sizes
    for name, size in sizes.items():
        if are_equal(actual.gradients[name], truth.results.gradients[name]):
            settled[name] = Check("same_as", "pass", name, components=size, method="identical")
        elif Rule.ZERO in policy.rules and not policy.tolerance and _is_zero_in_both(name, truth, actual):
            settled[name] = Check("same_as", "pass", name, components=size, excused={Rule.ZERO.label: size})
    trial = Trial(truth, second, actual, policy, {Key("gradient", name): {} for name in sizes if name not in settled})
    for name in sizes:
        if name in settled:
            ledger.add(settled[name])
        else:
            check_gradient(ledger, "same_as", outcome_of(trial, Key("gradient", name)), context)


def _is_zero_in_both(name: str, truth: Truth, actual: Results) -> bool:
    """Whether each graph cancels a gradient to its float64 rounding. To measure that would take a model minutes."""
    return truth.function.is_costly and all(
        each.is_finite and each.largest[name][-1] <= RESIDUE * max(own[-1] for own in each.largest.values())
        for each in (truth.tensors, actual.gradients)
    )


def _results_of(second: GraphFunction, truth: Truth) -> Results:
    second.differentiate(truth.upstreams.rows[-1])
    return Results(Tensors(second.codomain, second.value[None]), second.gradient_tensors(truth.upstreams.rows))
