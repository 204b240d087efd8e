"""One node of a model can spoil the gradient of hundreds of weights. A reader needs to hear of it once."""

from collections.abc import Hashable, Sequence

from gaudit.records.findings import Finding, first_few

_BLAMING_A_NODE = ("blocked", "non-finite", "precision-loss", "unchecked")
_NAMED = 3


def groups(findings: Sequence[Finding]) -> list[tuple[Finding, list[str]]]:
    """Return the first finding of each kind about each node, with the other inputs that it holds for."""
    alike: dict[Hashable, list[Finding]] = {}
    for position, each in enumerate(findings):
        blames_a_node = each.node and each.code in _BLAMING_A_NODE
        key = (each.code, each.severity, each.node, each.location, each.edge) if blames_a_node else position
        alike.setdefault(key, []).append(each)
    return [(first, _other_inputs(first, rest)) for first, *rest in alike.values()]


def grouped(findings: Sequence[Finding]) -> list[Finding]:
    """Return a finding for each group, whose sentence names a few of the other inputs."""
    return [_likewise(first, others) if others else first for first, others in groups(findings)]


def _other_inputs(first: Finding, rest: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(each.input for each in rest if each.input and each.input != first.input))


def _likewise(finding: Finding, inputs: Sequence[str]) -> Finding:
    names = first_few(inputs, _NAMED)
    if finding.input is None:  # Its own sentence is about an output.
        names = f"the gradient of {names}"
    return finding._replace(message=f"{finding.message}; likewise for {names}")
