"""The verified gradient of a case, as an ONNX model. It is the written file that is audited."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from gaudit.checks.audit import audit
from gaudit.checks.examination import Examination
from gaudit.checks.ledger import Ledger
from gaudit.checks.preparation import prepared, working_on
from gaudit.checks.progress import announce
from gaudit.checks.stated.same_as import compare_outputs
from gaudit.checks.truth.truth import Truth
from gaudit.engine import Graph, as_tensor
from gaudit.functions.complex_tensor import marked
from gaudit.onnx_export import save
from gaudit.onnx_import import load_model, record_model
from gaudit.problems.fills import keep_inside
from gaudit.problems.gradient_draft import gradient_draft
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording
from gaudit.problems.spec_inputs import is_left_to_chance
from gaudit.records.case import Case, SubjectSpec, TensorSpec
from gaudit.records.dtypes import Array, round_to
from gaudit.records.errors import GauditError, Location
from gaudit.records.findings import Finding
from gaudit.records.pairs import held_shape, natural
from gaudit.records.results import CaseResult

_KEYS_OF_THE_FUNCTION = (  # With those that say where it is stated, and how it is to be judged.
    *("graph", "onnx", "params", "dims", "outputs", "loss", "wrt", "dtype", "wide"),
    *("file", "name", "line", "places", "allow", "tolerance", "step", "max_memory"),
)
_MOVED = 0.1  # The largest share by which a stated value is changed, to make it a fresh one.


def write_gradient_model(case: Case, path: Path) -> CaseResult:
    """Audit the case, write its gradient to `path`, and audit that file. It may be kept only after a pass."""
    case, problems, started = case._replace(require=None), list[Problem](), time.perf_counter()
    if not (case.graph or case.onnx or case.reason_to_skip):
        error = GauditError("only a 'graph' or an 'onnx' model can be written as ONNX", Location(case.file))
        return CaseResult.of_error(case, error)
    result = audit(case, lambda examination, *_: problems.append(examination.problem))
    if result.verdict != "pass":
        return result
    try:
        if not problems:
            raise GauditError("the case expects an error, so it has no gradient", case.places.get("expect.error"))
        with working_on(case):
            announce("writing the gradient")
            warnings = _write(problems[0], path)
            ledger = _audit_of_file(problems.pop(), path)
    except GauditError as error:
        error.location = error.location or Location(str(case.onnx or case.file))
        return CaseResult.of_error(case, error)
    except OSError as error:
        return CaseResult.of_error(case, GauditError(f"cannot write the model: {str(error.strerror).lower()}"))
    faults = [each for each in ledger.most_telling_first() if each.severity == "error"]
    return result._replace(
        verdict=ledger.verdict,
        checks=result.checks + ledger.checks,
        findings=(*faults, *warnings, *result.findings),
        reason=ledger.doubts[0] if ledger.verdict == "inconclusive" else None,
        seconds=time.perf_counter() - started,
    )


def _write(problem: Problem, path: Path) -> list[Finding]:
    (draft, *ports), warnings = gradient_draft(problem)
    save(draft, path, *ports)
    return warnings


def _audit_of_file(problem: Problem, path: Path) -> Ledger:
    fresh = _at_fresh_inputs(problem, path)
    ledger, own = Ledger(fresh.allow), Ledger(fresh.allow)
    del problem  # A large model need not be held twice.
    with prepared(fresh) as parts:
        examination = Examination(*parts)
        _check_outputs(own, path, examination, examination.verify(own))
    ledger.merge(own, "in-the-written-model", recheck=lambda each: each._replace(detectable_error=None))
    return ledger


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
            inputs[name] = _holding(spec or TensorSpec(), natural(np.asarray(values), each.shape), each.natural_dtype)
    function: dict[str, Any] = {key: getattr(case, key) for key in _KEYS_OF_THE_FUNCTION}
    subject = SubjectSpec("onnx", path.name, folder=path.parent)
    return Case(**function, inputs=inputs, subject=subject, seed=case.seed + 1)


def _is_drawn(spec: TensorSpec) -> bool:
    return is_left_to_chance(spec._replace(range=None))


def _holding(spec: TensorSpec, values: Array, dtype: str) -> TensorSpec:
    return spec._replace(value=values, dtype=dtype, file=None, key=None, shape=None, fill=None)


def _check_outputs(ledger: Ledger, path: Path, examination: Examination, truth: Truth) -> None:
    """A gradient graph is judged by its gradients alone, so its outputs are held against the true ones here."""
    problem, graph = truth.problem, Graph(lean=True)
    audited = truth.function.codomain.shapes
    true = {name: each for name, each in examination.outputs.items() if name in audited or not problem.case.outputs}
    model = load_model(path)
    model = model.giving(model.outputs[: len(true)])
    inputs = {name: graph.input(name, each.values, each.dtype) for name, each in problem.inputs.items()}
    constants = {name: as_tensor(values) for name, values in model.initializers.items() if name not in inputs}
    upstreams = {each.name: as_tensor(0.0) for each in model.inputs if each.name not in inputs}  # No output reads them.
    outputs = record_model(model, inputs | constants | upstreams, graph, seed=problem.case.seed)
    outputs = {name: marked(each, held_shape(true[name])) for name, each in zip(true, outputs.values(), strict=True)}
    compare_outputs(ledger, truth, examination.policy, true, Recording(graph, inputs, outputs, outputs, None))
