"""The audit of a program's steps against their own truths, one after another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from gaudit.checks.rounding.replayed import Verdict
from gaudit.records.case import Case
from gaudit.records.findings import Finding, Severity
from gaudit.step import factors
from gaudit.step.claims import Claim, claims_of
from gaudit.step.culprit import Inquiry, module_of, on_ranks, with_place
from gaudit.step.graph import Graph
from gaudit.step.judge import Judge, Outcome, listed
from gaudit.step.kernels import check_upstreams
from gaudit.step.looks import Look, Looks
from gaudit.step.matching import is_uniform
from gaudit.step.tape import Held, Leaf, as_real
from gaudit.step.truth import Truth
from gaudit.step.variables import Groups, variables_of

_HANDED = "backward was given a gradient for a tensor that is no single loss, and that gradient is taken on trust"
_UNREACHED, _FLAT, _CANCELS = "the loss does not reach it", "the loss does not change with it", "its terms cancel"
_AFTERWARDS = "The gradient is right at the output of every module, so it goes wrong on its way to the optimizer"
_IN_THE_LOOP = "look at where .grad is cleared, clipped, changed, or summed over ranks"
_HIDDEN = "another parameter is all zero, which may hide it: raise --steps"


class Step:
    """Raises `CannotFollow` if it has no truth."""

    def __init__(self, graph: Graph, groups: Groups, case: Case) -> None:
        variables = variables_of(graph, groups)
        self.graph, self.truth = graph, Truth(graph, variables, case.max_memory)
        self.claims = list(claims_of(graph, variables))


class Auditor:
    """Remembers what a step leaves for the next."""

    def __init__(self) -> None:
        self.groups: Groups = {}
        self._earlier: dict[tuple[int, str], Held] = {}
        self._zeros: dict[str, str] = {}  # Why each gradient was zero.
        self._proven: set[str] = set()

    def fork(self) -> "Auditor":
        """Return one that knows the same, for an audit that must leave no trace."""
        twin = Auditor()
        twin.groups, twin._earlier = dict(self.groups), dict(self._earlier)
        return twin

    def audit(self, step: Step, case: Case) -> Outcome:
        truth, judge = step.truth, Judge(case, [step.graph])
        outcome, looks = Outcome([truth.check]), Looks(truth, judge, self._earlier)
        misfed = check_upstreams(truth, judge, outcome)
        unknown = [each for each in step.claims if not _leaves([each]).isdisjoint(misfed)]
        borrowed = [each for each in step.claims if each.held.is_borrowed]
        claims = [each for each in step.claims if not (each.is_lost or each.held.is_borrowed) and each not in unknown]
        factor, verdicts = factors.judged(truth, judge, looks, claims)
        wrong = {each: looks.of(each, verdicts[each], factor) for each in claims if verdicts[each].verdict == "fail"}
        for claim in [each for each, look in wrong.items() if _may_be_mismatched(each, look, step)]:
            verdicts[claim] = verdicts[claim]._replace(verdict="inconclusive")
            outcome.doubts.append(f"{claim.name} is uniform, so its values do not tell which parameter it is a part of")
            del wrong[claim]
        outcome.add_verdicts("gradient", ((each.name, each.actual.numel(), verdicts[each]) for each in claims))
        outcome.findings += _findings(truth, wrong, verdicts) if wrong else ()
        outcome.findings += [factors.finding_of(factor, truth, claims)] if factor != 1 else ()
        outcome.findings += _remarks(step)
        outcome.doubts += dict.fromkeys(with_place(*each) for tape in step.graph.tapes for each in tape.doubts)
        if borrowed:
            outcome.doubts.append(f"the gradient of {listed(each.name for each in borrowed)} is made from that one")
        for doubt in dict.fromkeys(each.doubt for each in truth.variables if each.doubt):
            outcome.doubts.append(doubt.format(listed(each.name for each in truth.variables if each.doubt == doubt)))
        if unknown:
            outcome.doubts.append(f"the gradient of {listed(each.name for each in unknown)} comes from that upstream")
        if lost := [each.name for each in step.claims if each.is_lost]:
            outcome.doubts.append(f"{listed(lost)} has a gradient, and nothing in the forward pass has its values")
        if vague := [each.name for each in claims if verdicts[each].verdict == "inconclusive"]:
            outcome.doubts.append(f"the gradient of {listed(vague)} cannot be told from a wrong one in this arithmetic")
        if not step.claims:
            outcome.doubts.append("it left no gradient")
        self._remember(step, verdicts)
        return outcome

    def _remember(self, step: Step, verdicts: Mapping[Claim, Verdict]) -> None:
        self._earlier |= {(each.rank, each.name): each for each in step.graph.held}
        true = step.truth.gradients
        has_zeros = any(not each.value.any() and each in true and true[each].any() for each in step.truth.variables)
        for claim, verdict in verdicts.items():
            if not verdict.is_zero or verdict.verdict != "pass":
                self._proven.add(claim.name)
            elif claim.variable is None:
                self._zeros.setdefault(claim.name, _UNREACHED)
            else:
                self._zeros[claim.name] = _CANCELS if verdict.detectable_error else _HIDDEN if has_zeros else _FLAT

    def add_zeros(self, outcome: Outcome) -> None:
        """Say of the gradients that were zero in every step that they prove nothing."""
        by_reason = defaultdict(list)
        for name in (each for each in self._zeros if each not in self._proven):
            by_reason[self._zeros[name]].append(name)
        for reason, names in by_reason.items():
            message = f"the true gradient of {listed(names)} is zero in every step: {reason}"
            severity: Severity = "note" if reason == _CANCELS else "warning"
            if reason == _HIDDEN or not self._proven:
                outcome.doubts.append(message)
            else:
                outcome.findings.append(Finding("blocked", severity, message, names[0]))


def _may_be_mismatched(claim: Claim, look: Look, step: Step) -> bool:
    """Whether gaudit may have held it to the wrong thing, as it would the shards of a matrix of zeros."""
    variable, ranks = claim.variable, len(step.graph.tapes)
    is_blank = variable and variable.corner is None and variable.value.ndim > 1 and is_uniform(variable.value)
    has_shards = any(each.variable and len(each.variable.leaves) < ranks for each in step.claims)
    return claim.match.is_guess or bool(is_blank and has_shards and look.blames == "ranks")


def _findings(truth: Truth, wrong: Mapping[Claim, Look], verdicts: Mapping[Claim, Verdict]) -> Iterator[Finding]:
    """Yield one for each look, the nearest to the loss first. The first also says where the gradients go wrong."""
    alike: dict[Look, list[Claim]] = defaultdict(list)
    for claim in sorted(wrong, key=lambda each: -truth.graph.first_use(_leaves([each]))):
        alike[wrong[claim]].append(claim)
    spoilt, right = _leaves(wrong), _leaves(factors.telling(verdicts, "pass"))
    for position, (look, claims) in enumerate(alike.items()):
        where = on_ranks({each.held.rank for each in claims}, len(truth.graph.tapes))
        message = f"the gradient of {listed(each.name for each in claims)}{where} {look.phrase}"
        message += look.amount([verdicts[each] for each in claims])
        finding = Finding(look.code, "error", message, claims[0].name, hint=look.hint, check="gradient")
        if position or look.blames == "loop":
            yield finding
            continue
        inquiry = Inquiry(truth, spoilt, right - spoilt)
        if look.blames == "model" and inquiry.is_after_the_backward_passes():
            yield finding._replace(message=f"{message}. {_AFTERWARDS}", hint=look.hint or _IN_THE_LOOP)
        elif culprit := inquiry.function_that_does_not_sum() if look.blames == "ranks" else inquiry.culprit():
            message = f"{message}. It first goes wrong in {culprit.sentence}"
            yield finding._replace(
                message=message, node=culprit.name, location=culprit.place, hint=look.hint or culprit.hint
            )
        else:
            module = module_of(claims[0].name)
            yield finding._replace(
                message=f"{message}. Going back from the loss, it first shows in the module {module}", node=module
            )


def _leaves(claims: Iterable[Claim]) -> set[Leaf]:
    return {leaf for each in claims if each.variable for leaf in each.variable.leaves}


def _remarks(step: Step) -> Iterator[Finding]:
    claimed, true = {each.variable for each in step.claims}, step.truth.gradients
    loose = (each for each in step.truth.variables if each not in claimed and each in true and true[each].any())
    names = [each.name for each in loose if all(leaf.is_parameter and not leaf.has_optimizer for leaf in each.leaves)]
    if names:
        message = f"the loss reaches {listed(names)}, which no optimizer holds"
        yield Finding("untrained", "warning", message, names[0], hint="give it to the optimizer, or freeze it")
    if not all(is_uniform(as_real(each.upstream)) for each in step.graph.roots):
        yield Finding("unchecked", "note", _HANDED)
