"""Is the gradient of a graph right? Where it is, it becomes the witness for everything else."""

import numpy as np

from gaudit.build.problem import Problem
from gaudit.checks.comparison import length
from gaudit.checks.finite_differences.differences import QUICK_STEP
from gaudit.checks.finite_differences.numeric import Verification
from gaudit.checks.kinks.jumps import find_jumps, with_a_finite_answer
from gaudit.checks.ledger import Ledger
from gaudit.checks.naming import origins
from gaudit.checks.progress import announce
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.verdicts import settle_verification, unchecked
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.engine.replay import Replay
from gaudit.records.dtypes import Array, Precision
from gaudit.records.findings import Severity
from gaudit.records.results import Check

_AVOID_THE_POLE = "keep that operand off the singular value: add an epsilon, or mask it before the operation too"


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
    witness = Witness(problem, function, upstreams, gradients, precision, np.isfinite(function.point), at_edge=at_edge)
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
        from gaudit.checks.kinks.own_choices import check_graphs_choices

        witness.may_have_kinks = True
        check_graphs_choices(ledger, witness, function, jumps, severity)
    return witness


def verify(ledger: Ledger, witness: Witness, function: GraphFunction) -> Verification:
    verification = Verification(witness)
    settle_verification(ledger, witness, verification, absent=function.absent)
    return verification


def note_blocked(ledger: Ledger, witness: Witness, function: GraphFunction) -> None:
    """Warn of inputs that no gradient reaches. In a model, a gradient of zeros alone counts too."""
    case = witness.problem.case
    for name, part in function.domain.slices.items():
        if name in case.expect.grad or not function.domain.sizes[name]:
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
        if count := int(np.count_nonzero(components[part] & (witness.judged[part] | always))):
            finding = unchecked(name, count, function.domain.sizes[name], why)
            origin = None if node is None else function.graph.nodes[node].origin
            ledger.note(finding._replace(node=str(origin), location=origin.location) if origin else finding)
    witness.judged &= ~components


def _leave_out_constants(ledger: Ledger, witness: Witness, function: GraphFunction) -> None:
    """Not every constant of an export is known for one. A gradient that is not finite is never excused, though."""
    rigid = np.zeros(function.domain.size, bool)
    weights = {name for name, each in witness.problem.inputs.items() if each.is_weight}
    for (name, part), index in zip(function.domain.slices.items(), function.inputs, strict=True):
        if name in weights and function.domain.sizes[name] == 1 and witness.judged[part.start]:
            rigid[part] = np.isfinite(witness.gradients[:, part]).all() and not _is_smooth_in(function, index)
    _leave_out(ledger, witness, rigid, "the output is not smooth in it, so it is taken for a constant")


def _is_smooth_in(function: GraphFunction, index: int) -> bool:
    """Whether small steps of one number, to either side, change the output by nearly opposite amounts."""
    value, is_finite = function.graph.values[index], np.isfinite(function.value)
    step = QUICK_STEP * (np.abs(value) + (value == 0))
    changes = {index: np.concatenate([value + step, value - step])}
    results = function.codomain.pack(Replay(function.graph, changes, function.outputs)(changes), 2)
    ahead, behind = (results - function.value)[:, is_finite]
    return length(ahead + behind) <= length(ahead - behind) / 8 + 1e-12 * length(function.value[is_finite])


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
        size, count = function.domain.sizes[name], int(broken[part].sum())
        first = [int(at) for at in np.unravel_index(blamed[0] - part.start, function.domain.shapes[name])]
        place = f" at {count:,} of {size:,} components, such as {first}," if size > 1 else ""
        owner = "the gradient" if severity == "error" else "the graph's own gradient"
        message = f"{owner} of {name} is {kind}{place} although the output is finite: it starts in {birth}"
        finding = origins.finding_at(birth.origin, "non-finite", severity, message, name, _AVOID_THE_POLE)
        if severity == "error":
            ledger.add(Check("finite", "fail", name, components=size, wrong=count), finding)
        else:
            ledger.note(finding)
    witness.judged &= ~broken
    witness.non_finite = None if severity == "error" else at_fault
