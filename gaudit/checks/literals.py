"""The gradients of a model's literals: the exponents, masks and settings that exporters store like weights.

A model need not be smooth in them. They are audited apart, so that they can neither fail it nor blunt the rest.
"""

from collections.abc import Iterator

from gaudit.build.problem import Problem
from gaudit.build.recording import record
from gaudit.checks import graph_audit
from gaudit.checks.ledger import Ledger
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.checks.witness import Witness
from gaudit.records.dtypes import FLOAT64, Array
from gaudit.records.findings import Finding, first_few

_NAMED = 4


def check_literals(ledger: Ledger, witness: Witness) -> dict[str, Array]:
    """Return the gradients that finite differences bear out, and note the other literals as unchecked."""
    problem, own = _of_literals(witness.problem), Ledger()
    function = GraphFunction.of(problem, record(problem))
    second = graph_audit.graph_witness(own, problem, function, witness.upstreams, FLOAT64, blame=True, at_edge=False)
    graph_audit.verify(own, second, function)

    doubted = {check.input for check in own.checks if check.verdict != "pass" or check.unchecked}
    verified = {check.input: check for check in own.checks if check.kind == "numeric" and check.input not in doubted}
    ledger.checks += verified.values()
    gradients = {name: each for name, each in second.stated_gradients.items() if name in verified}
    ledger.note(*_nan_if_trained(problem, own))
    if others := [name for name in problem.wrt if name not in gradients]:
        names = first_few(others, _NAMED)
        message = f"no gradient is checked for {names}: a model need not be smooth in a mask, an exponent or the like"
        ledger.note(Finding("unchecked", "note", message))
    return gradients


def _nan_if_trained(problem: Problem, own: Ledger) -> Iterator[Finding]:
    """What only looks like a constant may be a parameter, such as the exponent of a generalized mean."""
    assert problem.model
    for finding in own.findings:
        if finding.code == "non-finite" and not problem.model.literals.get(finding.input or "", True):
            hint = "it looks like a constant, for which that does no harm; if it is trained, name it in 'wrt'"
            yield finding._replace(severity="warning", hint=hint)


def _of_literals(problem: Problem) -> Problem:
    inputs = {name: each._replace(grad=each.is_literal) for name, each in problem.inputs.items()}
    return Problem(problem.case, problem.dtype, inputs, problem.model)
