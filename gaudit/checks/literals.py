"""The gradients of a model's literals: the exponents, masks and settings that exporters store like weights.

A model need not be smooth in them. They are audited apart, so that they can neither fail it nor blunt the rest.
"""

from collections.abc import Iterator

from gaudit.checks.examination import Examination
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import Rule
from gaudit.checks.preparation import Implementations
from gaudit.checks.truth.truth import Truth
from gaudit.problems.problem import Problem
from gaudit.problems.recording import record
from gaudit.records.dtypes import Array
from gaudit.records.findings import Finding, first_few
from gaudit.records.results import Check

_NAMED = 4


def check_literals(ledger: Ledger, truth: Truth) -> dict[str, Array]:
    """Return the gradients that finite differences bear out, and note the other literals as unchecked."""
    problem, own = _of_literals(truth.problem), Ledger()
    examination = Examination(problem, record(problem), Implementations())
    second = examination.verify(own)
    if Rule.CONSTANT not in examination.policy.rules:
        ledger.merge(own)
    doubted = {check.input for check in own.checks if check.verdict != "pass" or check.unchecked}
    verified = {check.input: check for check in own.checks if check.kind == "numeric" and check.input not in doubted}
    for name, size in problem.space.sizes.items():
        excused = Check("numeric", "pass", name, components=size, unchecked=size, excused={Rule.CONSTANT.label: size})
        ledger.add(verified.get(name, excused))
    gradients = {name: each for name, each in second.stated_gradients.items() if name in verified}
    ledger.note(*_nan_if_trained(problem, own))
    if others := [name for name in problem.wrt if name not in gradients]:
        names = first_few([_described(problem, name) for name in others], _NAMED)
        message = f"no gradient is checked for {names}: a model need not be smooth in a mask, an exponent or the like"
        ledger.note(Finding("unchecked", "note", message))
    return gradients


def _described(problem: Problem, name: str) -> str:
    """A name such as `val_36` tells nothing, so say what it holds and which node reads it."""
    assert problem.model
    values = problem.inputs[name].values
    reader = next((node for _, node in problem.model.main.body.walk() if name in node.inputs), None)
    if not (reader and problem.inputs[name].is_weight):
        return name
    what = f"the number {values.item():.4g}" if values.size == 1 else f"a constant of shape {list(values.shape)}"
    return f"{name} ({what} in the {reader.op_type} node {reader.name})"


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
