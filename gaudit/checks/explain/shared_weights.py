"""Notes on the weights whose gradient is not what their name suggests, because of what the exporter did."""

from collections.abc import Iterator

from gaudit.onnx_import.sharing import split_weights
from gaudit.problems.problem import Problem
from gaudit.records.findings import Finding, first_few

_NAMED = 3


def shared_weights(problem: Problem) -> Iterator[Finding]:
    assert problem.model
    model = problem.model
    for name in problem.wrt:
        if others := model.merged.get(name):
            message = f"the exporter has merged {first_few(others, _NAMED)} into {name}, whose gradient is their sum"
            hint = "that is right for tied weights; if they were only equal, make them differ and export again"
            yield Finding("shared-weight", "note", message, name, hint=hint)
    for a, b in split_weights(model.initializers, [name for name in model.initializers if name not in model.literals]):
        if differentiated := [name for name in (a, b) if name in problem.wrt]:
            message = f"{b} is the transpose of {a}: if they are one tied weight, each has only a part of its gradient"
            hint = "add one gradient to the transpose of the other, or export without folding constants"
            yield Finding("shared-weight", "note", message, differentiated[0], hint=hint)
