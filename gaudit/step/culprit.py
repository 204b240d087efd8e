"""Where the gradients first go wrong: the innermost call that gets a right gradient and hands on a wrong one."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gaudit.records.errors import Location
from gaudit.step.tape import Leaf, Mark, Scope, behind, factor_between, norm
from gaudit.step.truth import Truth
from gaudit.watch.cases import short_path, shown

_STARVED = "with use_reentrant=True a checkpoint needs an input that needs a gradient: pass use_reentrant=False"
_RECOMPUTED = "a checkpoint must recompute under the same hooks, flags and random numbers as it first ran"
_HOOKED = "look for a hook on a tensor or a parameter there, or for a write through .data"


class Culprit(NamedTuple):
    scope: Scope
    sentence: str
    place: Location | None
    hint: str | None


class _Evidence:
    """Whether the gradient at each mark is right. None stands for no evidence."""

    def __init__(self, truth: Truth) -> None:
        self._true, self._ranks = truth.replay.mark_gradients, len(truth.graph.tapes)
        self._tolerance = math.sqrt(truth.precision.roundoff)  # Half of the digits.
        self._twins: dict[Mark, list[Mark]] = {}
        alike: dict[Hashable, list[Mark]] = defaultdict(list)
        for tape in truth.graph.tapes:
            calls: Counter[str] = Counter()
            for scope in tape.scopes:
                calls[scope.name] += 1
                for at, mark in enumerate((*scope.inputs, *scope.outputs)):
                    self._twins[mark] = alike[scope.name, calls[scope.name], at, mark.ref.view.shape]
                    self._twins[mark].append(mark)

    def is_right(self, mark: Mark) -> bool | None:
        """Ranks may each hold their share of an activation's gradient or the sum, and may average it only later."""
        if not mark.is_watched or mark not in self._true:
            return None
        own = self._true[mark]
        actual = torch.zeros_like(own) if mark.gradient is None else mark.gradient
        if actual.shape != own.shape or not (actual.any() or own.any()):
            return None
        twins = [self._true[each] for each in self._twins[mark] if each in self._true]
        return any(self._is_multiple(actual, each) for each in (own, torch.stack(twins).sum(0)))

    def _is_multiple(self, actual: Tensor, true: Tensor) -> bool:
        factor = factor_between(actual, true)
        whole = min((n for n in range(1, self._ranks + 1) if self._ranks % n == 0), key=lambda n: abs(n - factor))
        return norm(actual - whole * true) <= self._tolerance * norm(actual) != 0


def find_culprit(truth: Truth, wrong: Collection[Leaf], right: Collection[Leaf]) -> Culprit | None:
    evidence = _Evidence(truth)
    suspects = [
        each for rank in range(len(truth.graph.tapes)) for each in _suspects(truth, evidence, rank, wrong, right)
    ]

    def holds_another(rank: int, scope: Scope) -> bool:
        others = (each for at, each, _ in suspects if at == rank and each is not scope)
        order = truth.graph.tapes[rank].scopes.index  # An inner call ends first.
        return any(scope.first <= each.first and order(each) < order(scope) for each in others)

    innermost = [each for each in suspects if not holds_another(*each[:2])]
    if not innermost:
        return None
    _, scope, what = max(innermost, key=lambda each: (each[1].kind != "module", each[1].last))
    ranks = sorted({rank for rank, each, _ in innermost if each.name == scope.name})
    where = on_ranks(ranks, len(truth.graph.tapes))
    if scope.kind == "function":
        return Culprit(scope, f"the backward pass of {scope.name}{where}: {what}", scope.place, None)
    if scope.kind == "checkpoint":
        hint = _STARVED if scope.is_starved else _RECOMPUTED
        return Culprit(scope, f"this checkpoint{where}: {what}", scope.place, hint)
    if scope.checkpoint:
        under = f"which runs under the checkpoint at {short_path(scope.checkpoint)}:{scope.checkpoint.line}"
        return Culprit(scope, f"the module {scope.name}{where}, {under}: {what}", shown(scope.checkpoint), _RECOMPUTED)
    return Culprit(scope, f"the module {scope.name}{where}: {what}", scope.place, _HOOKED)


def on_ranks(ranks: Collection[int], count: int) -> str:
    if count == 1:
        return ""
    names = ", ".join(map(str, sorted(ranks)))
    return f" on rank {names}" if len(ranks) == 1 else f" on ranks {names}"


def _suspects(
    truth: Truth, evidence: _Evidence, rank: int, wrong: Collection[Leaf], right: Collection[Leaf]
) -> Iterator[tuple[int, Scope, str]]:
    nodes = [each for each in truth.graph.nodes if truth.graph.rank_of[each] == rank]
    reads = [(node.number, each.arguments["leaf"]) for node in nodes for each in node.inputs if each.op == "leaf"]
    for scope in truth.graph.tapes[rank].scopes:
        inside = {leaf for number, leaf in reads if scope.first <= number < scope.last}
        spoilt = [leaf for leaf in inside if leaf in wrong]
        if scope.kind == "checkpoint" and scope.is_starved and spoilt:
            yield rank, scope, "none of its inputs needs a gradient, so its backward pass never runs"
        outputs = {evidence.is_right(mark) for mark in scope.outputs} - {None}
        if outputs != {True}:
            continue
        inputs = [mark.ref.value.node for mark in scope.inputs if evidence.is_right(mark) is False]
        reached = {each.arguments["leaf"] for each in behind(inputs) if each.op == "leaf"}
        if not reached.isdisjoint(wrong) and reached.isdisjoint(right):
            yield rank, scope, "the gradient is right at its output, and wrong at its input"
        elif spoilt:
            yield rank, scope, "the gradient is right at its output, and wrong at its parameters"
