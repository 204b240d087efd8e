"""Running a problem's graph or model on the engine."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gaudit.engine import Graph, Tensor, as_tensor
from gaudit.expressions import Interpreter, evaluate, name_among
from gaudit.functions.complex_tensor import marked
from gaudit.problems.problem import Problem
from gaudit.problems.tensors import lay_out
from gaudit.records.calls import CallList
from gaudit.records.case import Case, OutputKey, Source
from gaudit.records.errors import GauditError, Location, did_you_mean

if TYPE_CHECKING:
    from gaudit.onnx_import import Model
    from gaudit.onnx_import.branches import Branch
    from gaudit.onnx_import.recorder import Watch


class Recording(NamedTuple):
    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]  # All of them; with a `loss`, that alone.
    before_loss: dict[str, Tensor]
    calls: CallList | None  # None for a model.
    untaken: Sequence["Branch"] = ()  # A model's subgraphs that did not run.

    def audited(self, case: Case) -> dict[str, Tensor]:
        names = audited_outputs(case, {name: output.is_float for name, output in self.outputs.items()})
        return {name: self.outputs[name] for name in names}


def record(
    problem: Problem, source: Source | None = None, watch: "Watch | None" = None, graph: Graph | None = None
) -> Recording:
    """Record the case's graph or model, or `source` in its place, and then its loss."""
    case, graph = problem.case, graph or Graph(lean=bool(problem.model))
    inputs: dict[str, Tensor] = {}
    for name, each in problem.inputs.items():
        if each.same_as:
            inputs[name] = inputs[each.same_as]
            continue
        values = each.values
        if each.layout not in ("contiguous", "far-strided") and not each.is_complex:
            values = lay_out(values, values.dtype.name, each.layout)
        is_constant = each.is_weight and name not in problem.wrt
        inputs[name] = marked(as_tensor(values) if is_constant else graph.input(name, values, each.dtype), each.shape)

    if source := source or case.graph:
        scope = {**case.constants, **dict.fromkeys(problem.order), **inputs}
        interpreter = Interpreter(source, scope, graph, problem.dtype)
        outputs, calls = interpreter.run()
        if not case.loss:
            return Recording(graph, inputs, outputs, outputs, calls)
        loss, calls = interpreter.run_next(case.loss, names_for_loss(case, outputs))
        return Recording(graph, inputs, loss, outputs, calls)

    assert problem.model
    return run_model(problem, problem.model, inputs, graph, watch)


def run_model(
    problem: Problem, model: "Model", inputs: dict[str, Tensor], graph: Graph, watch: "Watch | None" = None
) -> Recording:
    """Record a model, and then the case's loss."""
    from gaudit.onnx_import import record_model
    from gaudit.onnx_import.branches import Branches

    case, branches = problem.case, Branches()
    outputs = record_model(
        model, inputs, graph, seed=case.seed, dtype=case.dtype, wide=case.wide, watch=watch, branches=branches
    )
    if not case.loss:
        return Recording(graph, inputs, outputs, outputs, None, branches.untaken)
    scope = {**case.constants, **dict.fromkeys(problem.order), **inputs, **names_for_loss(case, outputs)}
    loss, _ = evaluate(case.loss, with_identifiers(scope), graph, problem.dtype)
    return Recording(graph, inputs, loss, outputs, None, branches.untaken)


def with_identifiers(scope: Mapping[str, Any]) -> dict[str, Any]:
    """Let expressions write a model's `fc.weight` as `fc_weight`."""
    return {re.sub(r"\W|^(?=\d)", "_", name): value for name, value in scope.items()} | dict(scope)


def audited_outputs(case: Case, is_float: Mapping[str, bool]) -> list[str]:
    """Return the names of the outputs to audit, given all of them in order."""
    if case.outputs is None or case.loss:
        return [name for name, floating in is_float.items() if floating]
    place = case.places.get("outputs")
    names = [output_named(key, list(is_float), place) for key in case.outputs]
    if exact := [name for name in names if not is_float[name]]:
        raise GauditError(f"the output '{exact[0]}' is not floating-point, so it has no gradient", place)
    return [name for name in is_float if name in names]


def output_named(key: OutputKey, names: list[str], place: Location | None) -> str:
    if isinstance(key, str) and (name := name_among(key, names)) in names:
        return name
    if re.fullmatch(r"-?\d+", str(key)) and -len(names) <= int(key) < len(names):
        return names[int(key)]
    raise GauditError(f"there is no output {key!r} among the {len(names)}", place, did_you_mean(str(key), names))


def names_for_loss(case: Case, outputs: dict[str, Tensor]) -> dict[str, Any]:
    """What a loss may call the outputs."""
    keys = range(len(outputs)) if case.outputs is None else case.outputs
    picked = [outputs[output_named(key, list(outputs), case.places.get("outputs"))] for key in keys]
    return {"output": picked[0] if len(picked) == 1 else tuple(picked), **outputs}
