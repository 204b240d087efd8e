"""How many of a model's weights were audited, and which lie in a branch that was not taken."""

from collections.abc import Collection, Iterator

from gaudit.checks.truth.truth import Truth
from gaudit.engine.graph import Origin
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording
from gaudit.records.findings import Finding
from gaudit.records.results import Check, Weights

_OF_A_GRADIENT = ("numeric", "subject", "finite", "kink")


def count_weights(truth: Truth, checks: Collection[Check]) -> Weights:
    """A weight that gets no gradient, or only zeros, is not audited. Nor is a component that a rule has set aside."""
    problem = truth.problem
    assert problem.model
    absent = {name for name, largest in truth.tensors.largest.items() if not largest.any()}
    absent -= {check.input for check in checks if check.detectable_error or check.verdict == "fail"}
    found = {name: problem.model.initializers[name].size for name in problem.model.weights}
    audited: dict[str, int] = {}
    for check in checks:
        is_decided = check.kind in _OF_A_GRADIENT and check.verdict != "inconclusive"
        if is_decided and check.input in found and check.input not in absent:
            count = check.wrong if check.kind in ("finite", "kink") else found[check.input] - (check.unchecked or 0)
            audited[check.input] = min(audited.get(check.input, 0) + (count or 0), found[check.input])
    return Weights(sum(audited.values()), sum(found.values()))


def idle_weights(problem: Problem, recording: Recording, absent: Collection[str]) -> set[str]:
    """The weights that get no gradient because their branch was not taken."""
    if not (model := problem.model):
        return set()
    read = set[str]().union(*(model.read_by(branch.body) for branch in recording.untaken))
    return read.intersection(absent, model.weights)


def untaken_branches(
    problem: Problem, recording: Recording, absent: Collection[str], taken_at_edges: Collection[tuple[Origin, str]] = ()
) -> Iterator[Finding]:
    assert problem.model
    model, idle = problem.model, idle_weights(problem, recording, absent)
    for branch in (each for each in recording.untaken if (each.origin, each.attribute) not in taken_at_edges):
        count = sum(model.initializers[name].size for name in model.read_by(branch.body) & idle)
        message = f"the {branch.attribute} of {branch.origin} was not taken at these inputs"
        message += f", so its {count:,} weights are not audited" if count else ", so it is not audited"
        hint = "give inputs that take it" if problem.case.edges else "give inputs that take it, or try --edges"
        yield Finding("unchecked", "note", message, node=str(branch.origin), hint=hint)
