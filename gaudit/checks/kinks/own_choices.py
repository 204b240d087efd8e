"""Is the witness's own gradient a valid choice at the kinks on which its point lies?"""

import numpy as np

from gaudit.checks.comparison import Comparison, rounding_bound, typical_sizes
from gaudit.checks.kinks.jumps import Jumps
from gaudit.checks.kinks.pieces import can_sample
from gaudit.checks.kinks.validity import Claim, find_invalid
from gaudit.checks.ledger import Ledger
from gaudit.checks.naming.diagnosis import diagnose
from gaudit.checks.naming.origins import finding_at
from gaudit.checks.verdicts import Causes, settle_gradients
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.engine import Origin
from gaudit.records.dtypes import FLOAT64, Array
from gaudit.records.findings import Finding, Severity
from gaudit.records.results import Check

_GROSS = 1e-9  # In float64, a share of the gradient's size that no rounding reaches.


def check_graphs_choices(
    ledger: Ledger, witness: Witness, function: GraphFunction, jumps: Jumps | None, severity: Severity
) -> None:
    """Finite differences hold the choices, and so see one piece. Here it must be among those that can be reached."""
    origin, upstreams = function.graph.nodes[min(function.ties)].origin, witness.upstreams
    if not can_sample(function):
        message = f"{origin} sits on a kink or tie; only the piece that it picks was checked, as the graph is large"
        if not jumps:  # Which have a note of their own.
            ledger.note(finding_at(origin, "unchecked", "note", message, None))
        return
    suspects = witness.judged & ~jumps.beside if jumps else witness.judged
    seed, hurry = witness.problem.case.seed, witness.at_edge
    for row in (-1,) if hurry else (upstreams.ones, -1):
        claimed = witness.gradients[row]
        bound = np.full(len(claimed), _GROSS * np.abs(claimed).max(initial=0.0, where=witness.judged))
        claim = Claim(claimed, suspects, bound)
        pieces, invalid = find_invalid(function, upstreams.rows[row], claim, seed=seed, hurry=hurry)
        if invalid.any():  # A gradient that has all but cancelled is little more than its own rounding.
            bound += rounding_bound(claimed, function.own_noise(upstreams.rows[row]), FLOAT64)
            claim = Claim(claimed, suspects, bound)
            pieces, invalid = find_invalid(function, upstreams.rows[row], claim, seed=seed, hurry=hurry)
        if invalid.any():
            witness.invalid, valid = invalid, witness.gradients.copy()
            valid[row, invalid] = pieces.centre[invalid]
            comparison = Comparison.of(witness.gradients, valid, bound, witness.judged)
            _blame_graph(ledger, witness, comparison, invalid, origin, severity)
            return
    if count := int(pieces.varies.sum()):
        ledger.add(Check("kink", "pass", components=count))


def _blame_graph(
    ledger: Ledger, witness: Witness, comparison: Comparison, invalid: Array, origin: Origin, severity: Severity
) -> None:
    domain = witness.function.domain
    hint = "each operation picks a valid slope at its own kink, but together they give one that no side has"
    for name in comparison.wrong_tensors(domain):
        finding, *_ = diagnose(witness.evidence(name, comparison, invalid))
        finding = finding._replace(severity=severity, node=str(origin), location=origin.location, hint=hint)
        if severity == "error":
            wrong = int(invalid[domain.slices[name]].sum())
            ledger.add(Check("kink", "fail", name, components=domain.sizes[name], wrong=wrong), finding)
        else:
            ledger.note(finding._replace(message=f"in the graph itself, {finding.message}"))


def check_opaque_choices(ledger: Ledger, witness: Witness, slack: Array | None, causes: Causes) -> None:
    """The same for a function with no graph, whose gradient may also be off by `slack`."""
    function, gradients, upstreams = witness.function, witness.gradients, witness.upstreams
    if not can_sample(function):
        ledger.note(Finding("unchecked", "note", "the inputs sit on a kink, so the gradient was checked nearby"))
        return
    valid, judged, at_kink = gradients.copy(), np.zeros(gradients.shape, bool), np.zeros(function.domain.size, bool)
    bound = _GROSS * typical_sizes(function.domain, gradients) + (0 if slack is None else slack)
    seed, hurry = witness.problem.case.seed, witness.at_edge
    for row in (upstreams.ones, -1):
        claim = Claim(gradients[row], witness.judged, bound[row])
        pieces, invalid = find_invalid(function, upstreams.rows[row], claim, seed=seed, hurry=hurry)
        valid[row, invalid], judged[row] = pieces.centre[invalid], witness.judged
        at_kink |= pieces.varies
    comparison = Comparison.of(gradients, valid, bound, judged)
    if wrong := comparison.wrong_tensors(function.domain):
        settle_gradients(ledger, "kink", witness, comparison, at_kink, names=wrong, causes=causes)
    else:
        ledger.add(Check("kink", "pass", components=int(at_kink.sum())))
