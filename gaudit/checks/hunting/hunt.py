"""Auditing a case again at each of its edges, until one breaks it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from gaudit.build.indices import index_limits
from gaudit.build.recording import Recording, record
from gaudit.checks.examination import Examination, Parties
from gaudit.checks.hunting.edges import Edge, Knowledge, edges_of
from gaudit.checks.hunting.landmarks import landmarks
from gaudit.checks.kinks.jumps import POLES_TRIED, with_a_finite_answer
from gaudit.checks.ledger import Ledger
from gaudit.checks.progress import announce
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.engine import Graph
from gaudit.engine.graph import Role
from gaudit.records.dtypes import Precision
from gaudit.records.errors import Refusal, SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.results import Check
from gaudit.subjects.protocol import LossOutOfRange

# With a repeated index it is not defined which write wins, and frameworks differ.
_OVERWRITING = ("scatter", "setitem")


def hunt(ledger: Ledger, witness: Witness, recording: Recording | None, parties: Parties) -> None:
    edges, audited = list(edges_for(witness, recording, parties)), 0
    for done, edge in enumerate(edges):
        announce("edges", done, len(edges))
        own = Ledger(ledger.allow)
        try:
            _audit_at(edge, own, witness, parties, has_graph=recording is not None)
        except SubjectError as error:
            message = f"the subject refuses an edge: {error.message}"  # No wrong gradient, but worth knowing of.
            ledger.note(Finding("unchecked", "note", message, edge=edge.words))
            continue
        except (Refusal, Unsupported):
            continue
        audited += 1
        if own.verdict == "fail":
            own.checks = [check for check in own.checks if check.verdict == "fail"]
            own.findings, own.doubts = [each for each in own.findings if each.severity != "note"], []
            ledger.merge(own, edge=edge.words)
            return
    ledger.add(Check("edges", "pass", method=f"{audited} awkward inputs"))


def _audit_at(edge: Edge, ledger: Ledger, usual: Witness, parties: Parties, *, has_graph: bool) -> None:
    problem = usual.problem.changed(edge.changes)
    recording = record(problem) if has_graph else None
    if recording and _is_ill_conditioned(recording.graph, usual.precision):
        raise Refusal("a matrix is singular to within rounding")
    examination = Examination(ledger, problem, recording, parties, edge_of=usual, upstream_layout=edge.upstream_layout)
    if edge.masks_upstream:
        random = examination.upstreams.rows[-1]
        random[: max(len(random) // 2, 1)] = 0
    try:
        examination.run()
    except LossOutOfRange:
        raise
    except SubjectError as error:
        if edge.upstream_layout:
            code, fault = "layout-dependent", "a caller cannot choose the upstream's layout, and here"
        elif _only_the_backward_pass_fails(examination, usual):
            is_layout = any(each.layout != usual.problem.inputs[name].layout for name, each in edge.changes.items())
            code = "layout-dependent" if is_layout else "missing"
            fault = "the forward pass accepts these inputs, but in the backward pass"
        else:
            raise
        ledger.add(Check("behaviour", "fail"), Finding(code, "error", f"{fault} {error.message}", hint=error.hint))


def _only_the_backward_pass_fails(examination: Examination, usual: Witness) -> bool:
    """Whether the subject gives a finite output and no gradient, although a finite one exists."""
    subject, truth, upstreams = examination.subject, examination.truth, examination.upstreams.rows
    if not subject or not np.isfinite(subject.values(subject.point[None])).all():
        return False
    with suppress(SubjectError):
        subject.gradients(upstreams)
        return False
    if usual.is_rigorous:
        return bool(np.isfinite(truth.gradients(upstreams)).all())
    # A black box is tried for poles at one component for each value that the edge has brought in.
    (changed,) = np.nonzero(truth.point != usual.function.point)
    tried = changed[np.unique(np.abs(truth.point[changed]), return_index=True)[1][:POLES_TRIED]]
    marked = np.isin(np.arange(truth.domain.size), tried)
    return bool((with_a_finite_answer(truth, truth.values, marked) == marked).all())


def edges_for(witness: Witness, recording: Recording | None, parties: Parties) -> Iterator[Edge]:
    problem, function, knowledge = witness.problem, witness.function, Knowledge()
    if recording and isinstance(function, GraphFunction):
        data = [name for name in problem.wrt if not problem.inputs[name].is_weight]
        overwrites = recording.calls and any(call.function in _OVERWRITING for call in recording.calls.calls)
        limits = {} if overwrites else index_limits(recording.graph)
        knowledge = Knowledge({name: landmarks(function, name) for name in data}, limits)
    return edges_of(problem, knowledge, with_layouts=bool(parties.subject and parties.subject.has_forward))


def _is_ill_conditioned(graph: Graph, precision: Precision) -> bool:
    """Whether a matrix that must be inverted is singular to within rounding, so that no answer would be wrong."""
    inverted = (
        graph.values[args[0]]
        for primitive, args, _, _ in graph.nodes
        if primitive and primitive.role is Role.FACTORS and primitive.name != "det"
    )
    return any(
        matrix.size and not (np.isfinite(matrix).all() and np.linalg.cond(matrix).max() * precision.roundoff < 1e-2)
        for matrix in inverted
    )
