"""The audit of a program's steps against their own truths, one after another."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import torch
from torch import Tensor

from gaudit.records.case import Case
from gaudit.records.findings import Finding
from gaudit.step.claims import Claim, claims_of
from gaudit.step.culprit import find_culprit, on_ranks
from gaudit.step.graph import Graph
from gaudit.step.judge import Judge, Outcome, listed
from gaudit.step.looks import Look, Looks, in_digits
from gaudit.step.matching import is_uniform
from gaudit.step.tape import Held, Leaf, Node, as_real, factor_between, norm
from gaudit.step.truth import Gradients, Truth
from gaudit.step.variables import Groups, variables_of
from gaudit.step.verdict import Verdict

_COMMON = "usually a sum over ranks where their mean is meant, or gradients that are divided by hand"
_HANDED = "backward was given a gradient for a tensor that is no single loss, and that gradient is taken on trust"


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
        self._zeros: dict[
            str, tuple[str, bool]
        ] = {}  # Why each gradient was zero, and whether it is zeros that hid it.
        self._proven: set[str] = set()

    def audit(self, step: Step, case: Case) -> Outcome:
        truth, judge = step.truth, Judge(case, [step.graph])
        outcome, looks = Outcome([truth.check]), Looks(truth, judge, self._earlier)
        claims = [each for each in step.claims if not each.is_lost]
        factor, verdicts = _verdicts(truth, judge, looks, claims)
        wrong = {
            each: looks.of(each, verdict, factor) for each, verdict in verdicts.items() if verdict.verdict == "fail"
        }
        for claim in [each for each, look in wrong.items() if _is_doubtful(each, look, step)]:
            verdicts[claim] = verdicts[claim]._replace(verdict="inconclusive")
            outcome.doubts.append(f"{claim.name} is uniform, so its values do not tell which parameter it is a part of")
            del wrong[claim]
        outcome.add_verdicts("gradient", ((each.name, each.actual.numel(), v) for each, v in verdicts.items()))
        outcome.findings += _findings(truth, wrong, verdicts)
        if factor != 1:
            outcome.findings.append(_common_factor(truth, claims, factor))
        _check_kernels(truth, judge, outcome)
        outcome.findings += _remarks(step)
        if lost := [each.name for each in step.claims if each.is_lost]:
            outcome.doubts.append(f"{listed(lost)} has a gradient, and nothing in the forward pass has its values")
        if vague := [each.name for each, verdict in verdicts.items() if verdict.verdict == "inconclusive"]:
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
            if "zero" not in verdict.rules or verdict.verdict != "pass":
                self._proven.add(claim.name)
            elif claim.variable is None:
                self._zeros.setdefault(claim.name, ("the loss does not reach it", False))
            elif verdict.detectable_error:
                self._zeros[claim.name] = "its terms cancel", False
            else:
                self._zeros[claim.name] = "the loss does not change with it", has_zeros

    def add_zeros(self, outcome: Outcome) -> None:
        """Say of the gradients that were zero in every step that they prove nothing."""
        by_reason = defaultdict(list)
        for name in (each for each in self._zeros if each not in self._proven):
            by_reason[self._zeros[name]].append(name)
        for (reason, is_hidden), names in by_reason.items():
            message = f"the true gradient of {listed(names)} is zero in every step"
            if is_hidden or not self._proven:
                why = "while another parameter is all zero: raise --steps" if is_hidden else "as are all the others"
                outcome.doubts.append(f"{message}, {why}")
            else:
                severity = "note" if "cancel" in reason else "warning"
                outcome.findings.append(Finding("blocked", severity, f"{message}: {reason}", names[0]))  # type: ignore[arg-type]


def _verdicts(truth: Truth, judge: Judge, looks: Looks, claims: Sequence[Claim]) -> tuple[float, dict[Claim, Verdict]]:
    """Return the factor that the gradients share, and their verdicts beside the truth times that."""

    def at(factor: float) -> dict[Claim, Verdict]:
        def true(claim: Claim) -> Tensor:
            return claim.expected(truth.gradients) if factor == 1 else factor * claim.expected(truth.gradients)

        return {each: judge(each.actual, true(each), judge.errors(truth, each.share_of, factor)) for each in claims}

    def telling(verdicts: dict[Claim, Verdict], kind: str) -> list[Claim]:
        return [each for each, verdict in verdicts.items() if verdict.verdict == kind and "zero" not in verdict.rules]

    plain = at(1.0)
    wrong = telling(plain, "fail")
    if not wrong or any(map(looks.is_stale, wrong)):  # With the same batch twice, that is nearly a factor of 2.
        return 1.0, plain
    factor = median(factor_between(each.actual, each.expected(truth.gradients)) for each in wrong)
    if not 0 < factor < math.inf:
        return 1.0, plain
    scaled = at(factor)
    is_shared = not telling(scaled, "fail") or (telling(scaled, "pass") and not telling(plain, "pass"))
    return (factor, scaled) if is_shared else (1.0, plain)


def _common_factor(truth: Truth, claims: Sequence[Claim], factor: float) -> Finding:
    message = f"every gradient is {in_digits(factor)} times the true one"
    tolerance = max(4 * truth.precision.roundoff, 1e-4)
    distinct = {(each.variable, str(each.match.theirs)): each for each in claims}
    total = math.hypot(*(norm(each.actual) for each in distinct.values()))
    if factor < 1 and any(math.isclose(total, float(f"{total * n:.1g}") / n, rel_tol=1e-4) for n in (1, 2)):
        return Finding("scaled", "note", f"{message}, as clipping to a norm of {total:.2g} makes it")
    scales = [
        _multiplier(each.ref.value.node) * float(each.upstream.abs().max()) for each in truth.graph.roots if each.ref
    ]
    if factor < 1 and all(math.isclose(scale * factor, 1, rel_tol=tolerance) for scale in scales):
        return Finding("scaled", "note", f"{message}, which undoes the scaling of the loss")
    culprit = find_culprit(truth, {leaf for each in truth.variables for leaf in each.leaves}, ())
    if culprit and culprit.scope.kind == "function":
        return Finding("scaled", "warning", f"{message}, from {culprit.sentence}", location=culprit.place)
    return Finding("scaled", "warning", message, hint=_COMMON)


def _multiplier(node: Node) -> float:
    """Return the constant by which this node multiplies its operand, or 1."""
    operands = node.arguments.values() if node.op.startswith("aten.mul") else ()
    numbers = (
        each for each in operands if isinstance(each, int | float) or (isinstance(each, Tensor) and each.numel() == 1)
    )
    return float(next(numbers, 1.0))


def _is_doubtful(claim: Claim, look: Look, step: Step) -> bool:
    """Whether it may be gaudit that has matched it with the wrong thing, as with shards of a matrix of zeros."""
    variable, ranks = claim.variable, len(step.graph.tapes)
    is_blank = variable and variable.corner is None and variable.value.ndim > 1 and is_uniform(variable.value)
    has_shards = any(each.variable and len(each.variable.leaves) < ranks for each in step.claims)
    return claim.match.is_guess or bool(is_blank and has_shards and "share alone" in look.phrase)


def _findings(truth: Truth, wrong: Mapping[Claim, Look], verdicts: Mapping[Claim, Verdict]) -> Iterator[Finding]:
    """Yield one for each look, the nearest to the loss first. The first also says where the gradients go wrong."""
    last_use = {each.arguments.get("leaf"): node.number for node in truth.graph.nodes for each in node.inputs}
    alike: dict[Look, list[Claim]] = defaultdict(list)
    for claim in sorted(
        wrong, key=lambda each: -max(map(last_use.__getitem__, _leaves([each]) & last_use.keys()), default=0)
    ):
        alike[wrong[claim]].append(claim)
    spoilt = _leaves([each for each, look in wrong.items() if not look.is_of_the_loop])
    right = _leaves([each for each, v in verdicts.items() if v.verdict == "pass" and "zero" not in v.rules])
    culprit = find_culprit(truth, spoilt, right - spoilt) if spoilt else None
    for look, claims in alike.items():
        where = on_ranks({each.held.rank for each in claims}, len(truth.graph.tapes))
        message = f"the gradient of {listed(each.name for each in claims)}{where} {look.phrase}"
        message += look.amount([verdicts[each] for each in claims])
        finding = Finding(look.code, "error", message, claims[0].name, hint=look.hint, check="gradient")
        if culprit and not look.is_of_the_loop:
            scope, message = culprit.scope, f"{message}. It first goes wrong in {culprit.sentence}"
            entry = f'if that is intended, put this line in a file for --known:\n  "{scope.name.rpartition(".")[2]}": '
            hint = entry + "{xfail: a surrogate gradient}" if scope.kind == "function" else culprit.hint
            finding, culprit = (
                finding._replace(message=message, node=scope.name, location=culprit.place, hint=hint),
                None,
            )
        yield finding


def _leaves(claims: Sequence[Claim]) -> set[Leaf]:
    return {leaf for each in claims if each.variable for leaf in each.variable.leaves}


def _check_kernels(truth: Truth, judge: Judge, outcome: Outcome) -> None:
    """An opaque node is true to its function only if the upstream that the program gave it was a multiple of the true one.

    Where ranks repeat one call, each may have been given the sum of their upstreams.
    """
    calls = sorted((each for each in truth.graph.nodes if each.op == "opaque"), key=lambda each: each.number)
    verdicts = []
    for node in calls:
        first = node.arguments["values"][0]
        twins = [each for each in calls if each is not node and truth.graph.rank_of[each] != truth.graph.rank_of[node]]
        twins = [each for each in twins if each.arguments["values"][0].equal(first)]
        verdict = _upstream_verdict(truth, judge, node, [node])
        if verdict.verdict == "fail" and twins:
            verdict = _upstream_verdict(truth, judge, node, [node, *twins])
        verdicts.append((node.arguments["name"], first.numel(), verdict))
    outcome.add_verdicts("upstream", verdicts)
    for check in (each for each in outcome.checks if each.kind == "upstream"):
        if check.verdict == "fail":
            message = f"the gradient that reaches {check.input} is not the true one"
            outcome.findings.append(Finding("mismatch", "error", message, node=check.input, check="upstream"))
        elif check.verdict == "inconclusive":
            outcome.doubts.append(f"the gradient that reaches {check.input} is lost in rounding")


def _upstream_verdict(truth: Truth, judge: Judge, node: Node, summed: Sequence[Node]) -> Verdict:
    zeros = [torch.zeros_like(as_real(each), dtype=torch.float64) for each in node.arguments["values"]]

    def joined(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([each.reshape(-1) for each in parts])

    def select(gradients: Gradients) -> Tensor:
        return joined([sum((gradients.get((each, at), 0.0) for each in summed), zero) for at, zero in enumerate(zeros)])

    actual = joined(
        [z if each is None else as_real(each) for each, z in zip(node.arguments["upstreams"], zeros, strict=True)]
    )
    true = select(truth.gradients)
    factor = factor_between(actual, true) or 1.0  # The parameters behind it will show a wrong one.
    return judge(actual, factor * true, judge.errors(truth, select, abs(factor)))


def _remarks(step: Step) -> Iterator[Finding]:
    claimed, true = {each.variable for each in step.claims}, step.truth.gradients
    loose = (each for each in step.truth.variables if each not in claimed and each in true and true[each].any())
    if names := [
        each.name for each in loose if all(leaf.is_parameter and not leaf.has_optimizer for leaf in each.leaves)
    ]:
        message = f"the loss reaches {listed(names)}, which no optimizer holds"
        yield Finding("untrained", "warning", message, names[0], hint="give it to the optimizer, or freeze it")
    notes = [note for tape in step.graph.tapes for note in tape.notes]
    notes += [_HANDED for each in step.graph.roots if not is_uniform(as_real(each.upstream))]
    yield from (Finding("unchecked", "note", note) for note in dict.fromkeys(notes))
