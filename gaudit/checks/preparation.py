"""Getting a case ready: its inputs, its graph, its subject and its reference."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from gaudit.build.problem import Problem
from gaudit.build.recording import Recording, audited_outputs, record
from gaudit.build.spec_inputs import problem_with_graph, problem_without_graph
from gaudit.checks.examination import Parties
from gaudit.checks.progress import announce
from gaudit.engine.memory import memory_limit
from gaudit.records.case import Case, SubjectSpec
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError, Unsupported
from gaudit.subjects import open_subject
from gaudit.subjects.protocol import Subject


@contextmanager
def working_on(case: Case) -> Iterator[None]:
    with np.errstate(all="ignore"), memory_limit(case.max_memory):
        yield


@contextmanager
def prepared(case: Case) -> Iterator[tuple[Problem, Recording | None, Parties]]:
    """Make the inputs, record the graph, and open the subject and the reference."""
    with ExitStack() as stack:

        def opened(spec: SubjectSpec | None) -> Subject | None:
            if spec is None:
                return None
            subject = open_subject(spec, case, recording and recording.calls, forward if recording else None)
            stack.callback(subject.close)
            return subject

        def forward(inputs: Mapping[str, Array]) -> Sequence[Array]:
            changes = {name: problem.inputs[name]._replace(values=values) for name, values in inputs.items()}
            outputs = record(problem.changed(changes)).outputs
            return [
                outputs[name].value
                for name in audited_outputs(case, {name: each.is_float for name, each in outputs.items()})
            ]

        _check_combination(case)
        recording: Recording | None = None
        # A module's parameters are inputs of the graph, while the other subjects need the recorded graph.
        is_python = bool(case.subject and case.subject.target and case.subject.kind != "onnx")
        parties = Parties(opened(case.subject) if is_python else None, opened(case.reference))
        parameters = {name: values for party in parties[::-1] if party for name, values in party.parameters().items()}
        problem, recording = build(case, parameters)
        yield problem, recording, parties if is_python else parties._replace(subject=opened(case.subject))


def build(case: Case, parameters: Mapping[str, Array]) -> tuple[Problem, Recording | None]:
    if case.onnx:
        announce("reading the model")
        from gaudit.build.model_inputs import problem_with_model

        return problem_with_model(case)
    return problem_with_graph(case, parameters) if case.graph else (problem_without_graph(case, parameters), None)


def _check_combination(case: Case) -> None:
    subject = case.subject
    if case.loss and (case.reference or (subject and subject.target and subject.kind != "onnx")):
        hint = "compute the loss in the subject and in its graph or reference"
        raise GauditError("a 'loss' cannot follow a Python subject or reference", case.places.get("loss"), hint)
    if case.onnx and subject and subject.kind in ("torch", "jax") and not subject.target:
        raise Unsupported(f"the {subject.kind} subject runs a graph, and this case is an ONNX model")
