"""One node of a model can spoil the gradient of hundreds of weights. A reader needs to hear of it once."""

from collections.abc import Hashable, Sequence

from gaudit.records.findings import Finding

_BLAMING_A_NODE = ("blocked", "non-finite", "precision-loss", "unchecked")
_NAMED = 3


def grouped(findings: Sequence[Finding]) -> list[Finding]:
    """Merge findings of one kind about one node into the first of them, which then names the others' inputs."""
    groups: dict[Hashable, list[Finding]] = {}
    for position, each in enumerate(findings):
        key = (each.code, each.severity, each.node, each.location, each.edge)
        groups.setdefault(key if each.node and each.code in _BLAMING_A_NODE else position, []).append(each)
    return [_merged(*group) for group in groups.values()]


def _merged(first: Finding, *rest: Finding) -> Finding:
    if not (names := list(dict.fromkeys(each.input for each in rest if each.input and each.input != first.input))):
        return first
    more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
    return first._replace(message=f"{first.message}; likewise for {', '.join(names[:_NAMED])}{more}")
