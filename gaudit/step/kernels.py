"""The check that an opaque node stands for its function: the program fed it a multiple of the true upstream."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gaudit.checks.rounding.replayed import Verdict
from gaudit.records.findings import Finding
from gaudit.step.judge import Judge, Outcome
from gaudit.step.tape import Leaf, Node, as_real, factor_between, leaves_behind
from gaudit.step.truth import Gradients, Truth


def check_upstreams(truth: Truth, judge: Judge, outcome: Outcome) -> set[Leaf]:
    """Return the leaves behind a call that was fed another upstream, whose truth is therefore not known.

    Where ranks repeat one call, each may have been given the sum of their upstreams.
    """
    calls, rank_of = [each for each in truth.graph.nodes if each.op == "opaque"], truth.graph.rank_of
    verdicts = []
    for node in calls:
        first, verdict = node.arguments["values"][0], _verdict(truth, judge, node, [node])
        twins = (each for each in calls if rank_of[each] != rank_of[node] and each.arguments["values"][0].equal(first))
        if verdict.verdict == "fail" and len(summed := [node, *twins]) > 1:
            verdict = _verdict(truth, judge, node, summed)
        verdicts.append((node.arguments["name"], first.numel(), verdict))
    for check in outcome.add_verdicts("upstream", verdicts):
        if check.verdict == "fail":
            message = f"the gradient that reaches {check.input} is not the true one"
            outcome.findings.append(Finding("mismatch", "error", message, node=check.input, check="upstream"))
        elif check.verdict == "inconclusive":
            outcome.doubts.append(f"the gradient that reaches {check.input} is lost in rounding")
    return leaves_behind(node for node, (*_, each) in zip(calls, verdicts, strict=True) if each.verdict == "fail")


def _verdict(truth: Truth, judge: Judge, node: Node, summed: Sequence[Node]) -> Verdict:
    zeros = [torch.zeros_like(as_real(each), dtype=torch.float64) for each in node.arguments["values"]]

    def select(gradients: Gradients) -> Tensor:
        return _joined(sum((gradients.get((each, at), zero) for each in summed), zero) for at, zero in enumerate(zeros))

    upstreams = zip(node.arguments["upstreams"], zeros, strict=True)
    actual, true = _joined(zero if each is None else as_real(each) for each, zero in upstreams), select(truth.gradients)
    factor = factor_between(actual, true) or 1.0  # The parameters behind it will show a wrong one.
    return judge(actual, factor * true, judge.errors(truth, select, abs(factor)))


def _joined(parts: Iterable[Tensor]) -> Tensor:
    return torch.cat([each.reshape(-1) for each in parts])
