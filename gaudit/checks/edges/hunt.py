"""Auditing a case again at each of its edges, and reporting each distinct fault once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np

from gaudit.checks.edges.edge import Edge, Outcome
from gaudit.checks.edges.kinds import edges_of
from gaudit.checks.edges.site import Site
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import Rule
from gaudit.records.case import EdgeKind, Edges
from gaudit.records.findings import Finding
from gaudit.records.results import Check

# These kinds all put zeros and equal values into the inputs, so one fault shows under several of them.
_ALIKE = ("zeros", "ties", "kinks", "matrices", "layouts")
# One wrong formula may be `missing` at one edge and `scaled` at the next. These codes mean another fault.
_DISTINCT = ("non-finite", "forward-mismatch", "backward-error", "layout-dependent", "wrong-shape", "mutates-input")
_MOST_TRIED_ALONE = 8


class _Identity(NamedTuple):
    """Findings that agree in all of this are taken for one fault."""

    kind: EdgeKind | None
    code: str | None
    input: str | None
    node: str | None


class _Fault(NamedTuple):
    """The first edge at which it showed, and the one of them that changed the most inputs."""

    kind: EdgeKind
    first: Edge
    widest: Edge


def hunt(ledger: Ledger, site: Site) -> None:
    outcomes: dict[Outcome, Counter[str]] = {outcome: Counter() for outcome in get_args(Outcome)}
    excused, faults = Counter[str](), dict[_Identity, _Fault]()
    for kind, edge in edges_of(site):
        if outcomes["failed"][kind] and {key.input for key in faults if faults[key].kind == kind} >= {
            *site.problem.wrt
        }:
            continue  # Failures are dear, and this kind has broken every gradient already.
        outcome, own = site.attempt(edge)
        outcomes[outcome][kind] += 1
        if outcome == "failed":
            for key in (_identity(kind, each) for each in own.findings if each.severity == "error"):
                fault = faults.setdefault(key, _Fault(kind, edge, edge))
                faults[key] = fault._replace(widest=max(fault.widest, edge, key=lambda each: len(each.changes)))
        elif outcome == "refused" or edge.is_mask:
            told = (each for each in own.findings if outcome == "refused" or each.severity == "warning")
            ledger.note(*(each._replace(edge=edge.words) for each in told))
        elif outcome == "had no verdict" and site.case.subject and site.case.subject.names_a_function:
            ledger.note(*_losses(site, own, edge))
        for check in own.checks if outcome in ("passed", "refused") else ():
            excused.update(check.excused)
    ledger.note(*site.remarks)
    for words in dict.fromkeys(fault.first.words for fault in faults.values()):
        _report(ledger, site, {key: fault for key, fault in faults.items() if fault.first.words == words})

    check = Check("edges", "pass", method=_tally(outcomes), excused=dict(excused))
    if outcomes["failed"]:
        ledger.add(check._replace(verdict="fail"))
    elif outcomes["passed"] or not any(outcomes.values()):
        ledger.add(check)
    else:
        ledger.add(check._replace(verdict="inconclusive"), doubt=f"no edge could be judged, of {check.method}")


def _losses(site: Site, own: Ledger, edge: Edge) -> Iterator[Finding]:
    """That the truth loses a gradient in the dtype too is an excuse, and no comfort."""
    for check in own.checks:
        if check.input and check.verdict == "inconclusive" and Rule.LOST_IN_DTYPE.label in check.excused:
            message = (
                f"the gradient of {check.input} overflows or vanishes in {site.problem.dtype}, as the true one does"
            )
            yield Finding("precision-loss", "warning", message, check.input, edge=edge.words)


def _identity(kind: EdgeKind, finding: Finding) -> _Identity:
    code = finding.code if finding.code in _DISTINCT else None
    if (
        code == "forward-mismatch"
        and not finding.input
        and not np.isfinite([each.actual for each in finding.worst]).all()
    ):
        code = "non-finite"
    return _Identity(None if kind in _ALIKE else kind, code, finding.input, finding.node)


def _report(ledger: Ledger, site: Site, faults: Mapping[_Identity, _Fault]) -> None:
    """All of these faults first showed at the same edge."""
    kind, edge, _ = fault = next(iter(faults.values()))
    attempt = site.attempt(edge)
    own = attempt.ledger
    if attempt.has_other_output and all(key.input for key in faults):
        return  # These gradients only follow a wrong output, which has been reported at another edge.
    errors = [each for each in own.most_telling_first() if each.severity == "error" and _identity(kind, each) in faults]
    if kind == "calls":
        errors = list({each.input: _as_stateful(each) for each in reversed(errors)}.values())[::-1]
    errors[0] = errors[0]._replace(hint="\n".join(filter(None, [errors[0].hint, _way_out(site, fault)])))
    ledger.note(*(each._replace(edge=edge.words) for each in errors))
    for check in own.checks:
        if check.verdict == "fail" and check.input in {None, *(each.input for each in errors)}:
            ledger.add(check._replace(edge=edge.words))


def _as_stateful(finding: Finding) -> Finding:
    if finding.code == "backward-error":
        return finding
    message = f"the gradient of {finding.input} is right for a lone call, but not among others"
    hint = "usually what the backward pass needs is kept outside the call, or it writes to a buffer that outlives it"
    return finding._replace(code="stateful", message=message, hint=hint) if finding.input else finding


def _way_out(site: Site, fault: _Fault) -> str:
    """The line to add if the subject was never meant for this edge."""
    keep, skip = site.case.edges or Edges()
    changes = fault.widest.changes if fault.kind not in ("sizes", "aliases") else {}
    culprits = [
        name
        for name in list(changes)[:_MOST_TRIED_ALONE]
        if site.attempt(fault.widest._replace(changes={name: changes[name]})).outcome == "failed"
    ]
    lines = [_line(keep, (*skip, fault.kind))]
    if culprits and set(culprits) < set(site.data):
        lines.insert(0, _line((*keep, *culprits), skip))
    return f"if such calls never happen, add {', or '.join(lines)}"


def _line(keep: Sequence[str], skip: Sequence[str]) -> str:
    keys = (f"{key}: [{', '.join(names)}]" for key, names in (("keep", keep), ("skip", skip)) if names)
    return f"'edges: {{{', '.join(keys)}}}'"


def _tally(outcomes: Mapping[Outcome, Counter[str]]) -> str:
    parts = [f"{kinds.total()} {outcome} ({', '.join(kinds)})" for outcome, kinds in outcomes.items() if kinds]
    return f"{sum(kinds.total() for kinds in outcomes.values())} awkward inputs: {', '.join(parts)}".removesuffix(": ")
