"""Getting a case ready: its inputs, its graph, its subject and its reference."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from gaudit.checks import policy
from gaudit.checks.progress import announce
from gaudit.engine import Graph, Tensor
from gaudit.engine.decompositions import left_open
from gaudit.engine.memory import memory_limit
from gaudit.expressions import names_read
from gaudit.functions.complex_tensor import held_constant, marked
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording, record
from gaudit.problems.spec_inputs import problem_with_graph, problem_without_graph
from gaudit.records.calls import CallList
from gaudit.records.case import Case, SubjectSpec, TensorSpec
from gaudit.records.dtypes import COMPLEX, PRECISIONS, Array, widen
from gaudit.records.errors import GauditError, Unsupported
from gaudit.records.findings import Finding, first_few
from gaudit.subjects import Forward, open_subject
from gaudit.subjects.on_torch.saved_programs import with_example_inputs
from gaudit.subjects.protocol import Request, Subject, default_names
from gaudit.subjects.wrappers.aligned import Aligned
from gaudit.subjects.wrappers.exported import Exported, Twin, twins
from gaudit.subjects.wrappers.with_loss import WithLoss


class Implementations(NamedTuple):
    """The code that a case runs, beside its graph."""

    subject: Subject | None = None
    reference: Subject | None = None


@contextmanager
def working_on(case: Case) -> Iterator[None]:
    with np.errstate(all="ignore"), memory_limit(case.max_memory):
        yield


@contextmanager
def prepared(case: Case) -> Iterator[tuple[Problem, Recording | None, Implementations]]:
    """Make the inputs, record the graph, and open the subject and the reference."""
    _check_combination(case)
    case = with_example_inputs(case)
    with ExitStack() as stack:
        opened = partial(_opened, stack, case)
        # A module comes first, as its parameters are inputs.
        subject = None if _opens_last(case) else opened(case.subject)
        reference = opened(case.reference)
        parameters = {**(reference.parameters() if reference else {}), **(subject.parameters() if subject else {})}
        paths = {**(reference.paths() if reference else {}), **(subject.paths() if subject else {})}
        case = case._replace(labels={**paths, **case.labels})
        if subject and reference:
            _require_the_same_ties(subject, reference)
        if subject and reference and (own := reference.parameters()):
            case = _remarking_on_weights(
                case, "reference", [name for name in own if not np.array_equal(own[name], parameters[name])]
            )
        if case.onnx and subject and parameters:
            case, subject = _against_its_export(case, subject, parameters)
        if case.loss and not (case.graph or case.onnx):
            problem, outputs = _problem_with_loss_alone(case, parameters, reference or subject)
            recording = None
        else:
            problem, recording = build(case, parameters)
            outputs = recording.before_loss if recording else {}
        del parameters  # The problem has its own copy, and they may be large.
        followed = partial(_followed_by_loss, problem, outputs)
        reference = followed(case.reference, reference)
        if _opens_last(case):
            calls = recording and _calls_to_run(problem, recording)
            subject = opened(case.subject, calls, partial(_forward_pass, problem, reference))
        if subject and recording and _has_own_signs(case, recording):
            subject = Aligned(subject, problem)
        yield problem, recording, Implementations(followed(case.subject, subject), reference)


def build(case: Case, parameters: Mapping[str, Array]) -> tuple[Problem, Recording | None]:
    if case.onnx:
        announce("reading the model")
        from gaudit.problems.model_inputs import problem_with_model

        return problem_with_model(case)
    return problem_with_graph(case, parameters) if case.graph else (problem_without_graph(case, parameters), None)


class UnlikeTies(GauditError):
    """Two weights are one in the subject or in its reference, and not in both."""


def _require_the_same_ties(subject: Subject, reference: Subject) -> None:
    for tied, apart, one, other in (
        (subject, reference, "subject", "reference"),
        (reference, subject, "reference", "subject"),
    ):
        for path, first in tied.ties().items():
            if {path, first} <= set(apart.paths().values()):
                message = f"{first} and {path} are one weight in the {one}, and two in the {other}"
                raise UnlikeTies(f"{message}, where each gets only a part of its gradient", hint="tie them in both")


def _remarking_on_weights(case: Case, other: str, names: Sequence[str]) -> Case:
    listed = first_few([case.labels.get(name, name) for name in names], 4)
    message = f"the {other} has other weights than the subject, so both were run with the subject's: {listed}"
    return case._replace(remarks=(*case.remarks, Finding("other-weights", "warning", message))) if names else case


def _against_its_export(case: Case, module: Subject, parameters: Mapping[str, Array]) -> tuple[Case, Subject]:
    """The model's inputs take the call's in order, unless the names agree. Its initializers get the module's values."""
    from gaudit.onnx_import import load_model

    assert case.onnx
    model = load_model(case.onnx)
    given = [
        name for name, spec in case.inputs.items() if spec and name not in parameters and name not in model.initializers
    ]
    declared = [each.name for each in model.inputs if each.name not in model.initializers]
    arguments = (
        dict(zip(declared, given, strict=False))
        if set(given) - set(declared)
        else {name: name for name in [*given, *declared]}
    )
    weights = twins(model.initializers, parameters, case.labels)
    values = {
        key: parameters[twin.name].T if twin.is_transposed else parameters[twin.name] for key, twin in weights.items()
    }
    differing = [key for key, each in values.items() if not np.array_equal(each, widen(model.initializers[key]))]
    inputs = {key: case.inputs[name] for key, name in arguments.items() if name in case.inputs}
    inputs |= {key: TensorSpec(values[key]) for key in differing}
    is_float = {each.name: each.dtype in PRECISIONS for each in model.inputs}
    varied = [
        key for key in arguments if is_float.get(key) and (key not in inputs or ((spec := inputs[key]) and spec.grad))
    ]
    case = case._replace(inputs=inputs, wrt=case.wrt or (*varied, *weights))
    case = case._replace(labels={key: case.labels[twin.name] for key, twin in weights.items()} | dict(case.labels))
    if unpaired := [case.labels[name] for name in parameters if name not in {twin.name for twin in weights.values()}]:
        message = (
            f"the export has merged, split or folded away {first_few(unpaired, 4)}, so those gradients are unchecked"
        )
        case = case._replace(remarks=(*case.remarks, Finding("unchecked", "note", message)))
    exported = Exported(module, {key: Twin(name) for key, name in arguments.items()} | weights)
    return _remarking_on_weights(case, "export", differing), exported


def _check_combination(case: Case) -> None:
    subject = case.subject
    if case.onnx and case.dtype in COMPLEX:
        raise Unsupported(f"an ONNX model cannot run in {case.dtype}")
    if case.onnx and subject and subject.needs_graph:
        raise Unsupported(f"the {subject.kind} subject runs a graph, and this case is an ONNX model")


def _opened(
    stack: ExitStack,
    case: Case,
    spec: SubjectSpec | None,
    calls: CallList | None = None,
    forward: Forward | None = None,
) -> Subject | None:
    if spec is None:
        return None
    subject = open_subject(spec, case, calls, forward)
    stack.callback(subject.close)
    return subject


def _opens_last(case: Case) -> bool:
    """Whether the subject runs the case's graph, or may read the true outputs."""
    subject = case.subject
    if subject is None:
        return False
    return not subject.can.has_forward or (subject.runs_graph and bool(case.graph or case.onnx))


def _has_own_signs(case: Case, recording: Recording) -> bool:
    """Whether the graph has a decomposition, whose signs a kernel need not share. A program may be a single kernel."""
    is_kernel = case.subject and case.subject.stands_alone
    return bool(is_kernel and policy.Rule.OTHER_SIGNS in policy.RULES and left_open(recording.graph, "signs"))


def _calls_to_run(problem: Problem, recording: Recording) -> CallList | None:
    """A framework runs the loss as well. A program does not, since it may have no more than one kernel."""
    case = problem.case
    if not (case.loss and case.graph and case.subject and case.subject.runs_graph and case.subject.stands_alone):
        return recording.calls
    inputs = {name: problem.inputs.get(name) for name in problem.order}
    return record(Problem(case._replace(loss=None), problem.dtype, inputs)).calls


def _forward_pass(problem: Problem, reference: Subject | None, inputs: Mapping[str, Array]) -> Recording:
    moved = problem.changed({name: problem.inputs[name]._replace(values=values) for name, values in inputs.items()})
    recording = _outputs_of(reference, moved) if reference else record(moved)
    return recording._replace(outputs=recording.audited(problem.case))


def _outputs_of(reference: Subject, problem: Problem) -> Recording:
    """The engine cannot see into a reference, so its outputs are constants."""
    graph = Graph()
    inputs = {name: marked(graph.input(name, each.values), each.shape) for name, each in problem.inputs.items()}
    values = reference.run(Request.for_outputs(problem)).natural_outputs
    outputs = dict(zip(default_names(len(values)), map(held_constant, values), strict=True))
    return Recording(graph, inputs, outputs, outputs, None)


def _problem_with_loss_alone(
    case: Case, parameters: Mapping[str, Array], code: Subject | None
) -> tuple[Problem, Mapping[str, Tensor]]:
    """With no graph it is the loss that shows which inputs are labels. Also return the outputs of the code."""
    assert code
    problem, of_loss = problem_with_graph(case, parameters, WithLoss(code, case).record)
    return problem, of_loss.before_loss


def _followed_by_loss(
    problem: Problem, outputs: Mapping[str, Tensor], spec: SubjectSpec | None, implementation: Subject | None
) -> Subject | None:
    """Put the loss after the user's code. Other subjects have it in the graph that they run or differentiate."""
    if not (problem.case.loss and implementation and spec and spec.stands_alone):
        return implementation
    shapes = {name: output.shape for name, output in outputs.items()}
    return WithLoss(implementation, problem.case, shapes, _inputs_read(problem))


def _inputs_read(problem: Problem) -> Collection[str] | None:
    """What the case's graph or model reads, if it has one."""
    if problem.model:
        return {*(each.name for each in problem.model.inputs), *problem.model.initializers}
    return names_read(problem.case.graph) if problem.case.graph else None
