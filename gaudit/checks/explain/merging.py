"""One finding for each cause. This follows the verdict, and so cannot change it."""

from collections.abc import Hashable, Sequence

from gaudit.records.findings import Finding, first_few

_OF_THE_GRADIENT = ("subject", "numeric", "finite", "kink", "behaviour")  # Checks that see one fault from many sides.
_CAUSES_OF_THEIR_OWN = ("mutates-input", "wrong-shape", "backward-error")
_NAMED = 4


def one_for_each_cause(findings: Sequence[Finding]) -> list[Finding]:
    """Keep the first of the errors that have one cause, and add to it what the others say."""
    outputs = [each for each in findings if each.severity == "error" and each.check == "forward" and not each.input]
    spoilt = {each.edge: each for each in reversed(outputs) if each.code == "forward-mismatch"}
    belonging = {(each.input, each.edge) for each in findings if each.code == "forward-mismatch"}
    causes: dict[Hashable, list[Finding]] = {}
    for each in findings:
        cause: Hashable = id(each)
        if _describes_a_gradient(each):
            follows = (each.input, each.edge) in belonging and each.edge in spoilt
            cause = id(spoilt[each.edge]) if follows else (each.input, each.edge)
        causes.setdefault(cause, []).append(each)
    at_edges: dict[Hashable, list[Finding]] = {}
    for each in (_merged(*sorted(group, key=lambda each: bool(each.input))) for group in causes.values()):
        is_fault_at_edge = each.edge and each.severity == "error"
        at_edges.setdefault((each.code, each.input, each.node) if is_fault_at_edge else id(each), []).append(each)
    return [_with(first, others, [f"also at: {each.edge}" for each in others]) for first, *others in at_edges.values()]


def _describes_a_gradient(finding: Finding) -> bool:
    is_checked = finding.severity == "error" and finding.check in _OF_THE_GRADIENT
    return is_checked and bool(finding.input) and finding.code not in _CAUSES_OF_THEIR_OWN


def _merged(first: Finding, *others: Finding) -> Finding:
    """An output takes in the gradients that are wrong with it, and a gradient its further descriptions."""
    if first.input:
        lines = [f"also: {each.message}" for each in others]
    else:
        names = first_few(list(dict.fromkeys(str(each.input) for each in others)), _NAMED)
        lines = [f"also: the gradient of {names} is wrong with it"] * bool(others)
    return _with(first, others, lines)


def _with(first: Finding, others: Sequence[Finding], lines: Sequence[str]) -> Finding:
    codes = (code for each in (first, *others) for code in (each.code, *each.also) if code != first.code)
    worst = next((each.worst for each in (first, *others) if each.worst), ())
    hint = "\n".join(filter(None, [*lines, first.hint])) or None
    return first._replace(hint=hint, worst=worst, also=tuple(dict.fromkeys(codes)))
