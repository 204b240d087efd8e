"""Auditing a case again at each of its edges, until one breaks it."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, TypeAlias

import numpy as np

from gaudit.build.indices import index_limits
from gaudit.build.recording import record
from gaudit.checks.edges.inputs import Edge, Knowledge, edges_of
from gaudit.checks.edges.landmarks import landmarks
from gaudit.checks.examination import BackwardError, Examination
from gaudit.checks.ledger import Ledger
from gaudit.checks.measure.jumps import poles
from gaudit.checks.policy import ILL_CONDITIONED, POLES_TRIED
from gaudit.checks.progress import announce
from gaudit.checks.truth.graph_function import GraphFunction
from gaudit.checks.truth.truth import Truth
from gaudit.engine import Graph
from gaudit.engine.graph import Role
from gaudit.records.dtypes import Precision
from gaudit.records.errors import Refusal, SubjectError, Unsupported
from gaudit.records.findings import Finding
from gaudit.records.results import Check

Outcome: TypeAlias = Literal["passed", "had no verdict", "refused"]

# With a repeated index it is not defined which write wins, and frameworks differ.
_OVERWRITING = ("scatter", "setitem", "index_copy")


def hunt(ledger: Ledger, usual: Examination, truth: Truth) -> None:
    edges, outcomes, excused = list(edges_for(usual)), Counter[Outcome](), Counter[str]()
    for done, edge in enumerate(edges):
        announce("edges", done, len(edges))
        own = ledger.fresh()
        try:
            _audit_at(edge, own, usual, truth)
        except (Refusal, Unsupported) as error:
            outcomes["refused"] += 1
            if isinstance(error, SubjectError):  # No wrong gradient, but worth knowing of.
                message = f"the subject refuses an edge: {error.message}"
                ledger.note(Finding("unchecked", "note", message, edge=edge.words))
            continue
        if own.verdict == "fail":
            ledger.merge_faults(own, edge.words)
            return
        for check in own.checks:
            excused.update(check.excused)
        outcomes["passed" if own.verdict == "pass" else "had no verdict"] += 1
    method = f"{len(edges)} awkward inputs: " + ", ".join(
        f"{count} {outcome}" for outcome, count in outcomes.most_common()
    )
    if outcomes["passed"] or not edges:
        ledger.add(Check("edges", "pass", method=method.removesuffix(": "), excused=dict(excused)))
    else:
        ledger.add(Check("edges", "inconclusive", method=method), doubt=f"no edge could be judged, of {method}")


def _audit_at(edge: Edge, ledger: Ledger, usual: Examination, truth: Truth) -> None:
    problem = usual.problem.changed(edge.changes)
    recording = record(problem) if usual.recording else None
    if recording and _is_ill_conditioned(recording.graph, usual.policy.precision):
        raise Refusal("a matrix is singular to within rounding")
    examination = Examination(problem, recording, usual.parties, truth, edge.upstream_layout)
    if edge.masks_upstream:
        random = examination.upstreams.rows[-1]
        random[: max(len(random) // 2, 1)] = 0
    try:
        examination.run(ledger)
    except BackwardError as error:
        if edge.upstream_layout:
            code, fault = "layout-dependent", "a caller cannot choose the upstream's layout, and here"
        elif _has_a_finite_gradient(examination, truth):
            is_layout = any(each.layout != usual.problem.inputs[name].layout for name, each in edge.changes.items())
            code = "layout-dependent" if is_layout else "backward-error"
            fault = "the forward pass accepts these inputs, but in the backward pass"
        else:
            raise
        ledger.add(Check("behaviour", "fail"), Finding(code, "error", f"{fault} {error.message}", hint=error.hint))


def _has_a_finite_gradient(examination: Examination, usual: Truth) -> bool:
    function = examination.function
    if not np.isfinite(function.value).all():
        return False
    if usual.source != "subject":
        return bool(np.isfinite(function.gradients(examination.upstreams.rows)).all())
    # A black box is tried for poles at one component for each value that the edge has brought in.
    (changed,) = np.nonzero(function.point != usual.function.point)
    tried = changed[np.unique(np.abs(function.point[changed]), return_index=True)[1][:POLES_TRIED]]
    return not poles(function, np.isin(np.arange(function.domain.size), tried)).any()


def edges_for(examination: Examination) -> Iterator[Edge]:
    problem, recording, function, knowledge = (
        examination.problem,
        examination.recording,
        examination.function,
        Knowledge(),
    )
    if recording and isinstance(function, GraphFunction):
        data = [name for name in problem.wrt if not problem.inputs[name].is_weight]
        overwrites = recording.calls and any(call.function in _OVERWRITING for call in recording.calls.calls)
        limits = {} if overwrites else index_limits(recording.graph)
        knowledge = Knowledge({name: landmarks(function, name) for name in data}, limits)
    subject = examination.parties.subject
    return edges_of(problem, knowledge, with_layouts=bool(subject and subject.has_forward))


def _is_ill_conditioned(graph: Graph, precision: Precision) -> bool:
    """Whether a matrix that must be inverted is singular to within rounding, so that no answer would be wrong."""
    inverted = (
        graph.values[args[0]]
        for primitive, args, _, _ in graph.nodes
        if primitive and primitive.role is Role.FACTORS and primitive.name not in ("det", "matrix_exp")
    )
    limit = ILL_CONDITIONED / precision.roundoff
    return any(
        matrix.size and not (np.isfinite(matrix).all() and np.linalg.cond(matrix).max() < limit) for matrix in inverted
    )
