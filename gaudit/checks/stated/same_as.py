"""Does a second graph or model give the same output and gradients?"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from gaudit.checks.comparison import Comparison, finite, length
from gaudit.checks.explain import failures
from gaudit.checks.judge.subject import check_gradient, check_outputs, judge_gradient, judge_outputs, sampled
from gaudit.checks.ledger import Ledger
from gaudit.checks.measure.rounding import Results, Trial
from gaudit.checks.policy import GROSS, Policy, Rule
from gaudit.checks.truth.graph_function import GraphFunction
from gaudit.checks.truth.truth import Truth
from gaudit.engine import Tensor
from gaudit.problems.recording import Recording, record
from gaudit.problems.space import Space, by_size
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
        own, node, groups = ledger.fresh(), None, [list(truth.function.domain.shapes)]
        if model := self.model:
            paired = {name: size for name, size in truth.function.domain.sizes.items() if name in model.pairing.paired}
            groups, policy = by_size(paired), model.policy(policy)
            # To state the smallest error that a pass would have caught takes minutes for a large model.
            policy = policy._replace(is_thorough=policy.is_thorough and len(groups) == 1)
            own.note(*model.unpaired())
        trial = compare_outputs(own, _only_of(truth, groups[0]), policy, outputs, self.recording)
        # Where a model's outputs differ, so do the gradients of hundreds of weights, and that is no news.
        if trial and not (model and own.verdict == "fail"):
            assert isinstance(trial.subject, GraphFunction)
            second = _outputs_of(trial.subject)
            self.function = _like(truth, self.recording, second)
            _check_gradients(own, trial, policy)
            for names in groups[1:]:
                part = _only_of(truth, names)
                _check_gradients(own, _trial(part, _like(part, self.recording, second), policy), policy)
        if len(groups) > 1:
            own.checks = tuple(each._replace(detectable_error=None) for each in own.checks)
        if model and own.verdict == "fail":
            node = model.parting(truth, policy)
            own.findings = tuple(model.explained(each, trial) for each in own.findings)
        ledger.merge(own, reword=lambda finding: self._reworded(finding, node))

    def check_second_order(self, ledger: Ledger, truth: Truth, policy: Policy, upstream: Array) -> None:
        """`truth` is that of the backward pass under this upstream."""
        own = ledger.fresh()
        if self.model and self.model.pairing.only_first:
            own.note(Finding("unchecked", "note", "nothing is compared, as not all inputs and weights pair up"))
        elif self.function:
            policy = self.model.policy(policy) if self.model else policy
            _check_gradients(own, _trial(truth, self.function.derivative(upstream), policy), policy)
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
        return Policy.of(self.case, own, at_edge=not first.is_thorough) if is_coarser else first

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
            hint = "a quantized copy is not held to be the same function: judge the distance against what you can bear"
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
    trial = _trial(truth, _like(truth, other, audited), policy)
    labels = {name: f"the output {name}" if truth.problem.model else "the output" for name in audited}
    check_outputs(ledger, "same_as", judge_outputs(trial, policy), labels, first)
    for name, output in outputs.items():
        if output.dtype.kind not in "fc":
            exactly = Comparison.of(renamed[name].value.ravel(), output.ravel(), 0.0)
            check = Check("same_as", "pass", output=name, components=output.size)
            ledger.add(*failures.unless_equal(check, exactly, output.shape, f"the output differs from {first}"))
    return trial


def _in_words(shapes: Iterable[Shape]) -> str:
    return f"[{', '.join('complex ' * is_complex(shape) + str(list(natural_shape(shape))) for shape in shapes)}]"


def _check_gradients(ledger: Ledger, trial: Trial, policy: Policy) -> None:
    context = failures.Context(absent=trial.subject.absent, versus=f"the {trial.truth.source}'s")
    picked, zeros = sampled(trial, policy, np.array(True)), _zero_in_both(trial, policy)
    for name, part in trial.subject.domain.slices.items():
        if (trial.actual.gradients[..., part] == trial.true.gradients[..., part]).all():
            ledger.add(Check("same_as", "pass", name, components=part.stop - part.start, method="identical"))
        elif name in zeros:
            size = part.stop - part.start
            ledger.add(Check("same_as", "pass", name, components=size, excused={Rule.ZERO.label: size}))
        else:
            check_gradient(ledger, "same_as", name, judge_gradient(picked, name, policy, {}), context)


def _zero_in_both(trial: Trial, policy: Policy) -> list[str]:
    """The gradients that each graph cancels to its float64 rounding. To judge those would take a model minutes."""
    truth, actual = trial.truth, trial.actual.gradients[0]
    if (
        Rule.ZERO not in policy.rules
        or policy.tolerance
        or not truth.function.is_costly
        or not np.isfinite(actual).all()
    ):
        return []
    second = Trial(
        truth._replace(function=trial.subject, gradients=actual), trial.subject, trial.actual, policy.precision
    )
    tiny = GROSS * length(finite(truth.gradients[-1]))  # Only these are worth measuring that rounding for.
    return [
        name
        for name, part in truth.function.domain.slices.items()
        if length(actual[-1, part]) < tiny and truth.judged_in(part).all()
        if trial.truth_is_zero(part) and second.truth_is_zero(part)
    ]


def _like(truth: Truth, other: Recording, outputs: Mapping[str, Tensor]) -> GraphFunction:
    """The second graph, as a function of the truth's inputs."""
    return GraphFunction(other.graph, other.inputs, outputs, truth.function.domain, truth.function.point)


def _outputs_of(function: GraphFunction) -> dict[str, Tensor]:
    return dict(zip(function.codomain.shapes, map(function.graph.tensor, function.outputs), strict=True))


def _trial(truth: Truth, second: GraphFunction, policy: Policy) -> Trial:
    second.differentiate(truth.upstreams.rows[-1])
    actual = Results(second.value[None, None], second.gradients(truth.upstreams.rows)[None])
    return Trial(truth, second, actual, policy.precision)


def _only_of(truth: Truth, names: Collection[str]) -> Truth:
    """The truth with all other inputs held still: at the judge's nearby points, both models must move alike."""
    whole = truth.function
    shapes = {name: shape for name, shape in whole.domain.shapes.items() if name in names}
    if len(shapes) == len(whole.domain.shapes):
        return truth
    assert isinstance(whole, GraphFunction)
    kept = whole.domain.vector((np.array(name in shapes) for name in whole.domain.shapes), bool)
    domain = Space(shapes, {name: each for name, each in whole.domain.structures.items() if name in shapes})
    inputs = dict(zip(whole.domain.shapes, map(whole.graph.tensor, whole.inputs), strict=True))
    function = GraphFunction(whole.graph, inputs, _outputs_of(whole), domain, whole.point[kept])
    function.differentiate(truth.upstreams.rows[-1])
    return truth._replace(
        function=function,
        gradients=truth.gradients[:, kept],
        gaps=[gap._replace(components=gap.components[kept]) for gap in truth.gaps],
        valid=None if truth.valid is None else truth.valid[:, kept],
        usual=truth.usual and _only_of(truth.usual, names),
    )
