"""Is the gradient of a graph right? Where it is, it becomes the witness for everything else."""

import numpy as np

from gaudit.build.problem import Problem
from gaudit.checks.comparison import Comparison, length
from gaudit.checks.finite_differences.numeric import Verification
from gaudit.checks.kinks import Jumps, find_jumps, with_a_finite_answer
from gaudit.checks.ledger import Ledger
from gaudit.checks.naming import origins
from gaudit.checks.naming.diagnosis import diagnose
from gaudit.checks.pieces import can_sample, find_invalid
from gaudit.checks.progress import announce
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.verdicts import settle_verification
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import Array, Precision
from gaudit.records.findings import Finding, Severity
from gaudit.records.results import Check


def graph_witness(
    ledger: Ledger,
    problem: Problem,
    function: GraphFunction,
    upstreams: Upstreams,
    precision: Precision,
    *,
    blame: bool,
    at_edge: bool,
) -> Witness:
    """Differentiate the graph, and find the components at which it has no gradient or a faulty one.

    Without `blame` a subject is under audit, and the graph's own faults are warnings.
    """
    announce("the backward pass")
    upstreams = upstreams.only_at(is_finite := np.isfinite(function.value))
    function.differentiate(upstreams.rows[-1])
    gradients = function.gradients(upstreams.rows)
    witness = Witness(problem, function, upstreams, gradients, precision, np.isfinite(function.point), at_edge)
    _leave_out(ledger, witness, ~witness.judged, "its value there is not finite", always=True)
    if not is_finite.all():
        birth = origins.birth_of_output(function)
        why = f"the output is not finite, starting in {birth}"
        witness.tainted = function.sources_of_outputs(~is_finite)
        can_be_judged = function.sources_of_outputs(is_finite) & np.isfinite(gradients).all(0)
        _leave_out(ledger, witness, witness.tainted & ~can_be_judged, why, birth.node)

    if problem.model and not problem.case.wrt:
        _leave_out_constants(ledger, witness, function)
    announce("kinks")
    jumps = find_jumps(function) if function.ties else None
    if jumps:
        _leave_out(ledger, witness, jumps.components, "the output jumps there, so it has no derivative", jumps.node)
    severity: Severity = "error" if blame else "warning"
    _check_finite(ledger, witness, function, severity)
    if function.ties:
        witness.may_have_kinks = True
        _check_kinks(ledger, witness, function, jumps, severity)
    return witness


def verify(ledger: Ledger, witness: Witness, function: GraphFunction) -> Verification:
    case = witness.problem.case
    verification = Verification(
        function,
        witness.upstreams.rows,
        witness.gradients,
        witness.judged,
        seed=case.seed,
        step=case.step,
        hurry=witness.at_edge,
    )
    settle_verification(ledger, witness, verification, absent=function.absent)
    return verification


def note_blocked(ledger: Ledger, witness: Witness, function: GraphFunction) -> None:
    """Warn of inputs that no gradient reaches. In a model, a gradient of zeros alone counts too."""
    case = witness.problem.case
    for name, part in function.domain.slices.items():
        if name in case.expect.grad or part.stop == part.start:
            continue
        if name in function.absent or (witness.problem.model and not witness.gradients[-1, part].any()):
            ledger.note(origins.blocked(function, name))


def _leave_out(
    ledger: Ledger, witness: Witness, components: Array, why: str, node: int | None = None, *, always: bool = False
) -> None:
    if not components.any():
        return
    function = witness.function
    assert isinstance(function, GraphFunction)
    for name, part in function.domain.slices.items():
        if count := np.count_nonzero(components[part] & (witness.judged[part] | always)):
            message = (
                f"the gradient of {name} is unchecked at {count:,} of {part.stop - part.start:,} components: {why}"
            )
            finding = Finding("unchecked", "note", message, name)
            origin = None if node is None else function.graph.nodes[node].origin
            ledger.note(finding._replace(node=str(origin), location=origin.location) if origin else finding)
    witness.judged &= ~components


def _leave_out_constants(ledger: Ledger, witness: Witness, function: GraphFunction) -> None:
    """Exporters store exponents and mask values as initializers too, and the model is not meant to vary with those."""
    rigid = np.zeros(function.domain.size, bool)
    for (name, part), index in zip(function.domain.slices.items(), function.inputs, strict=True):
        if witness.problem.inputs[name].is_weight and part.stop - part.start == 1 and witness.judged[part.start]:
            value = function.graph.values[index]
            changes = {
                index: np.concatenate([value + side * 2.0**-10 * (np.abs(value) + (value == 0)) for side in (1, -1)])
            }
            results = function.codomain.pack(Replay(function.graph, changes, function.outputs)(changes), 2)
            ahead, behind = (results - function.value)[:, np.isfinite(function.value)]
            rigid[part] = not length(ahead + behind) <= length(ahead - behind) / 8 + 1e-12 * length(
                function.value[np.isfinite(function.value)]
            )
    _leave_out(ledger, witness, rigid, "it is a constant, such as an exponent, around which the output is not smooth")


def _check_finite(ledger: Ledger, witness: Witness, function: GraphFunction, severity: Severity) -> None:
    is_broken = ~np.isfinite(witness.gradients) & witness.judged
    if not is_broken.any():
        return
    broken = np.ravel(is_broken.any(0))
    at_fault = with_a_finite_answer(function, function.free_values, broken) if witness.at_edge else broken
    for name, part in function.domain.slices.items():
        if not (marked := at_fault[part]).any():
            continue
        blamed = part.start + np.flatnonzero(marked)
        row = int(is_broken[:, blamed].any(1).argmax())
        birth = origins.birth_of_gradient(function, name, witness.upstreams.rows[row], marked)
        kind = "NaN" if np.isnan(witness.gradients[row, blamed]).any() else "infinite"
        size, count = part.stop - part.start, int(broken[part].sum())
        first = [int(at) for at in np.unravel_index(blamed[0] - part.start, function.domain.shapes[name])]
        place = f" at {count:,} of {size:,} components, such as {first}," if size > 1 else ""
        owner = "the gradient" if severity == "error" else "the graph's own gradient"
        message = f"{owner} of {name} is {kind}{place} although the output is finite: it starts in {birth}"
        hint = (
            "keep that operand off the singular value: add an epsilon, or mask it before the operation as well as after"
        )
        finding = origins.finding_at(birth.origin, "non-finite", severity, message, name, hint)
        if severity == "error":
            ledger.add(Check("finite", "fail", name, components=size, wrong=count), finding)
        else:
            ledger.note(finding)
    witness.judged &= ~broken
    witness.non_finite = None if severity == "error" else at_fault


def _check_kinks(
    ledger: Ledger, witness: Witness, function: GraphFunction, jumps: Jumps | None, severity: Severity
) -> None:
    """With choices held, both witnesses see one piece. Here the gradient must lie among those that can be reached."""
    origin = function.graph.nodes[min(function.ties)].origin
    upstreams = witness.upstreams
    suspects = witness.judged & ~jumps.beside if jumps else witness.judged
    if not can_sample(function):
        message = f"{origin} sits on a kink or tie; only the piece that it picks was checked, as the graph is large"
        if not jumps:  # Which have a note of their own.
            ledger.note(origins.finding_at(origin, "unchecked", "note", message, None))
        return
    seed, last = witness.problem.case.seed, len(upstreams.rows) - 1
    for row in (last,) if witness.at_edge else (upstreams.ones, last):
        claimed = witness.gradients[row]
        bound = np.full(len(claimed), 1e-9 * np.abs(claimed).max(initial=0.0, where=witness.judged))
        pieces, invalid = find_invalid(
            function, upstreams.rows[row], claimed, suspects, bound, seed=seed, hurry=witness.at_edge
        )
        if invalid.any():
            break
    else:
        if count := int(pieces.varies.sum()):
            ledger.add(Check("kink", "pass", components=count))
        return

    witness.invalid = invalid
    reference = witness.gradients.copy()
    reference[row, invalid] = pieces.centre[invalid]
    comparison = Comparison.of(witness.gradients, reference, bound, witness.judged)
    for name, part in function.domain.slices.items():
        if comparison.part(part).wrong.any():
            finding, *_ = diagnose(witness.evidence(name, comparison, invalid))
            hint = "each operation picks a valid slope at its own kink, but together they give one that no side has"
            finding = finding._replace(severity=severity, node=str(origin), location=origin.location, hint=hint)
            if severity == "error":
                ledger.add(
                    Check("kink", "fail", name, components=part.stop - part.start, wrong=int(invalid[part].sum())),
                    finding,
                )
            else:
                ledger.note(finding._replace(message=f"in the graph itself, {finding.message}"))
