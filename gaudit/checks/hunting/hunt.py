"""Auditing a case again at each of its edges, until one breaks it."""

from collections.abc import Iterator

import numpy as np

from gaudit.build.indices import index_limits
from gaudit.build.recording import Recording, record
from gaudit.checks.examination import Examination, Parties
from gaudit.checks.hunting.edges import Edge, Knowledge, edges_of
from gaudit.checks.hunting.landmarks import landmarks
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
            if not edge.upstream_layout:  # A refusal of inputs is no wrong gradient, but worth knowing of.
                message = f"the subject refuses an edge: {error.message}"
                ledger.note(Finding("unchecked", "note", message, edge=edge.words))
                continue
            message = f"a caller cannot choose the upstream's layout, and here {error.message}"
            own.add(Check("behaviour", "fail"), Finding("layout-dependent", "error", message, hint=error.hint))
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
    examination.run()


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
