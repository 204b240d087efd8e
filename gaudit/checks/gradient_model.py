"""The verified gradient of a case, as an ONNX model. It is the written file that is audited."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gaudit.build.fills import keep_inside
from gaudit.build.gradient_ports import GradientPorts, gradient_ports
from gaudit.build.problem import Problem
from gaudit.build.recording import Recording
from gaudit.build.space import by_size
from gaudit.build.spec_inputs import is_left_to_chance
from gaudit.checks.audit import audit
from gaudit.checks.examination import Examination
from gaudit.checks.ledger import Ledger
from gaudit.checks.preparation import working_on
from gaudit.checks.progress import announce
from gaudit.checks.stated.same_as import compare_outputs
from gaudit.checks.truth.truth import Truth
from gaudit.engine import Graph, as_tensor
from gaudit.onnx_export import lower, save
from gaudit.onnx_import import load_model, record_model
from gaudit.records.case import Case, SubjectSpec, TensorSpec
from gaudit.records.dtypes import Array, round_to
from gaudit.records.errors import GauditError, Location
from gaudit.records.findings import Finding
from gaudit.records.results import CaseResult

_KEYS_OF_THE_FUNCTION = (  # With those that say where it is stated, and how it is to be judged.
    *("graph", "onnx", "params", "dims", "outputs", "loss", "wrt", "dtype", "wide"),
    *("file", "name", "line", "places", "allow", "tolerance", "step", "max_memory"),
)
_MOVED = 0.1  # The largest share by which a stated value is changed, to make it a fresh one.


def write_gradient_model(case: Case, path: Path) -> CaseResult:
    """Audit the case, write its gradient to `path`, and audit that file. It may be kept only after a pass."""
    case, problems = case._replace(require=None), list[Problem]()
    if not (case.graph or case.onnx or case.skip):
        error = GauditError("only a 'graph' or an 'onnx' model can be written as ONNX", Location(case.file))
        return CaseResult.of_error(case, error)
    result = audit(case, lambda examination, *_: problems.append(examination.problem))
    if result.verdict != "pass":
        return result
    try:
        if not problems:
            raise GauditError("the case expects an error, so it has no gradient", case.places.get("expect.error"))
        announce("writing the gradient")
        with working_on(case):
            _write(gradient_ports(problems[0]), path)
    except GauditError as error:
        error.location = error.location or Location(str(case.onnx or case.file))
        return CaseResult.of_error(case, error)
    except OSError as error:
        return CaseResult.of_error(case, GauditError(f"cannot write the model: {str(error.strerror).lower()}"))
    fresh, groups = _at_fresh_inputs(problems[0], path), by_size(problems.pop().space.sizes)
    for position, names in enumerate(groups):
        if result.verdict == "pass":
            part = fresh._replace(wrt=tuple(names)) if len(groups) > 1 else fresh
            result = _with_audit_of_file(result, part, path, outputs_too=not position)
    return result


def _write(ports: GradientPorts, path: Path) -> None:
    graph, *sides = ports
    save(lower(graph, ports.inputs, ports.weights, ports.outputs), path, *sides)


def _with_audit_of_file(result: CaseResult, fresh: Case, path: Path, *, outputs_too: bool) -> CaseResult:
    ledger = Ledger(fresh.allow)
    second = audit(fresh, partial(_check_outputs, ledger, path) if outputs_too else None)
    checks = tuple(each._replace(kind=f"{each.kind}:written") for each in (*second.checks, *ledger.checks))
    result = result._replace(checks=result.checks + checks, seconds=result.seconds + second.seconds)
    verdict = ledger.verdict if second.verdict == "pass" else second.verdict
    if verdict == "pass":
        return result

    def reworded(finding: Finding) -> Finding:
        return finding._replace(message=f"in the written model, at fresh inputs, {finding.message}")

    faults = [reworded(each) for each in (*second.findings, *ledger.findings) if each.severity == "error"]
    reason = second.reason and f"in the written model, at fresh inputs, {second.reason}"
    return result._replace(verdict=verdict, findings=(*faults, *result.findings), reason=reason)


def _at_fresh_inputs(problem: Problem, path: Path) -> Case:
    """A case that has the file as its subject. Generated inputs are drawn anew, and stated ones are moved."""
    case, random = problem.case, np.random.default_rng(problem.case.seed)
    inputs = dict(case.inputs)
    for name, each in problem.inputs.items():
        spec = inputs.get(name)
        is_generated = _is_drawn(spec) if spec else problem.model and (each.is_weight or not case.test_data)
        if not is_generated:
            values = each.values
            if name in problem.wrt:  # A structure survives only if all its values move together.
                values = round_to(
                    values * (1 - random.uniform(0, _MOVED, () if each.structure else values.shape)), each.dtype
                )
                values = keep_inside(values, each.range, each.dtype) if each.range else values
            inputs[name] = _holding(spec or TensorSpec(), np.asarray(values), each.dtype)
    function: dict[str, Any] = {key: getattr(case, key) for key in _KEYS_OF_THE_FUNCTION}
    subject = SubjectSpec("onnx", path.name, folder=path.parent)
    return Case(**function, inputs=inputs, subject=subject, seed=case.seed + 1)


def _is_drawn(spec: TensorSpec) -> bool:
    return is_left_to_chance(spec._replace(range=None))


def _holding(spec: TensorSpec, values: Array, dtype: str) -> TensorSpec:
    return spec._replace(value=values, dtype=dtype, file=None, key=None, shape=None, fill=None)


def _check_outputs(ledger: Ledger, path: Path, examination: Examination, truth: Truth, _: object) -> None:
    """A gradient graph is judged by its gradients alone, so its outputs are held against the true ones here."""
    problem, graph = truth.problem, Graph()
    audited = truth.function.codomain.shapes
    true = {name: each for name, each in examination.outputs.items() if name in audited or not problem.case.outputs}
    model = load_model(path)
    model = model.giving(model.outputs[: len(true)])
    inputs = {name: graph.input(name, each.values, each.dtype) for name, each in problem.inputs.items()}
    constants = {name: as_tensor(values) for name, values in model.initializers.items() if name not in inputs}
    upstreams = {each.name: as_tensor(0.0) for each in model.inputs if each.name not in inputs}  # No output reads them.
    outputs = record_model(model, inputs | constants | upstreams, graph, seed=problem.case.seed)
    outputs = dict(zip(true, outputs.values(), strict=True))
    compare_outputs(ledger, truth, examination.policy, true, Recording(graph, inputs, outputs, outputs, None))
