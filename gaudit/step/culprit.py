"""Where the gradients first go wrong: the innermost call that gets a right gradient and hands on a wrong one."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from gaudit.records.errors import Location
from gaudit.step.tape import Leaf, Mark, Node, Scope, factor_between, leaves_behind, norm
from gaudit.step.truth import Truth
from gaudit.watch.cases import short_path

_STARVED = "with use_reentrant=True a checkpoint needs an input that needs a gradient: pass use_reentrant=False"
_RECOMPUTED = "a checkpoint must recompute under the same hooks, flags and random numbers as it first ran"
_HOOKED = "look for a hook on a tensor or a parameter there, or for a write through .data"
_INTENDED = 'if that is intended, put this line in a file for --known:\n  "{}": {{xfail: a surrogate gradient}}'
_NO_BACKWARD = "call it through torch.distributed.nn.functional, or under no_grad if no gradient is meant to cross it"


class Culprit(NamedTuple):
    name: str
    sentence: str
    place: Location | None
    hint: str | None = None


class _Suspect(NamedTuple):
    rank: int
    scope: Scope
    evidence: str


class Inquiry:
    """Compares the samples of gradients that the program had with the true ones, given which leaves came out wrong."""

    def __init__(self, truth: Truth, wrong: Collection[Leaf], right: Collection[Leaf]) -> None:
        self._graph, self._wrong, self._right = truth.graph, wrong, right
        self._true = {mark: torch.zeros_like(each) for mark, each in truth.replay.values.items()}
        self._true |= truth.replay.mark_gradients
        self._tolerance = math.sqrt(truth.precision.roundoff)  # Half of the digits.
        self._twins: dict[Mark, list[Mark]] = {}  # The same place on every rank.
        alike: dict[Hashable, list[Mark]] = defaultdict(list)
        for tape in truth.graph.tapes:
            calls: Counter[str] = Counter()
            for scope in tape.scopes:
                calls[scope.name] += 1
                for at, mark in enumerate((*scope.inputs, *scope.outputs)):
                    self._twins[mark] = alike[scope.name, calls[scope.name], at, mark.ref.view.shape]
                    self._twins[mark].append(mark)

    def culprit(self) -> Culprit | None:
        innermost = self._innermost()
        is_in_no_function = all(each.scope.kind == "module" for each in innermost)
        return (self._bare_collective(innermost) if is_in_no_function else None) or self._latest(innermost)

    def is_after_the_backward_passes(self) -> bool:
        """Whether every sample is right, and the parameters of several modules are wrong: no one of them did that."""
        scopes = [scope for tape in self._graph.tapes for scope in tape.scopes]
        readings = (self._readings(mark) for scope in scopes for mark in (*scope.inputs, *scope.outputs))
        if len({module_of(each.name) for each in self._wrong}) < 2 or not all(any(each) for each in readings if each):
            return False
        suspects = self._innermost()
        return all(each.scope.kind == "module" for each in suspects) and len({each.scope.name for each in suspects}) > 1

    def function_that_does_not_sum(self) -> Culprit | None:
        """Return the last one whose input is the same on all ranks, and which hands on only its own rank's share."""

        def keeps_its_share(mark: Mark) -> bool:
            twins = self._twins[mark]
            is_replicated = len(twins) > 1 and all(each.value.equal(mark.value) for each in twins)
            return is_replicated and self._readings(mark) == (True, False) and self._spoils([mark.ref.value.node])

        evidence = "its input is the same on all ranks, and it does not sum their gradients"
        scopes = ((rank, scope) for rank, tape in enumerate(self._graph.tapes) for scope in tape.scopes)
        functions = ((rank, scope) for rank, scope in scopes if scope.kind == "function")
        return self._latest(
            [_Suspect(*each, evidence) for each in functions if any(map(keeps_its_share, each[1].inputs))]
        )

    def _innermost(self) -> list[_Suspect]:
        suspects = [each for rank in range(len(self._graph.tapes)) for each in self._suspects(rank)]
        return [each for each in suspects if not any(self._lies_in(other, each) for other in suspects)]

    def _suspects(self, rank: int) -> Iterator[_Suspect]:
        nodes = (each for each in self._graph.nodes if self._graph.rank_of[each] == rank)
        reads = [(node.number, each.arguments.get("leaf")) for node in nodes for each in node.inputs]
        reads, scopes = [each for each in reads if each[1] in self._wrong], self._graph.tapes[rank].scopes

        def read_in(scope: Scope) -> set[Leaf | None]:
            return {leaf for number, leaf in reads if scope.first <= number < scope.last}

        # A tied weight that gets a wrong gradient from one of its uses says nothing against the others.
        misfed = [each for each in scopes if (False, False) in map(self._readings, each.outputs) and read_in(each)]
        explained = {leaf for each in misfed for leaf in read_in(each)}
        for scope in scopes:
            holds_wrong_leaf = bool(read_in(scope))
            if scope.kind == "checkpoint" and scope.is_starved and holds_wrong_leaf:
                yield _Suspect(rank, scope, "none of its inputs needs a gradient, so its backward pass never runs")
            elif {any(each) for each in map(self._readings, scope.outputs) if each} == {True}:
                if self._spoils(each.ref.value.node for each in scope.inputs if self._readings(each) == (False, False)):
                    yield _Suspect(rank, scope, "the gradient is right at its output, and wrong at its input")
                elif read_in(scope) - explained or any(scope.first <= e.first < e.last <= scope.last for e in misfed):
                    yield _Suspect(rank, scope, "the gradient is right at its output, and wrong at its parameters")

    def _bare_collective(self, suspects: list[_Suspect]) -> Culprit | None:
        """Return the last collective in no function that has a wrong leaf behind it, and lies in a suspect if any."""
        bare = (each for each in self._graph.nodes if each.op == "receive" and each.arguments["caller"])
        for node in sorted(bare, key=lambda each: -each.number):
            is_inside = any(each.scope.first <= node.number < each.scope.last for each in suspects)
            if (is_inside or not suspects) and not leaves_behind([node]).isdisjoint(self._wrong):
                name = node.arguments["name"]
                return Culprit(name, f"{name}, which has no backward pass", node.arguments["caller"], _NO_BACKWARD)
        return None

    def _spoils(self, nodes: Iterable[Node]) -> bool:
        """Whether wrong leaves lie behind these nodes, and no right ones."""
        reached = leaves_behind(nodes)
        return not reached.isdisjoint(self._wrong) and reached.isdisjoint(self._right)

    def _readings(self, mark: Mark) -> tuple[bool, bool] | None:
        """Whether its gradient is right as this rank's share, and as the sum of all ranks'. None is no evidence."""
        twins = [each for each in self._twins[mark] if each.is_watched and each in self._true]
        if mark not in twins or not (self._actual(mark).any() or self._true[mark].any()):
            return None
        total = torch.stack([self._true[each] for each in twins]).sum(0)
        return self._fits(mark, {each: self._true[each] for each in twins}), self._fits(
            mark, dict.fromkeys(twins, total)
        )

    def _fits(self, mark: Mark, true: Mapping[Mark, Tensor]) -> bool:
        """The program may average over some of its ranks only later, but then on all of them alike."""
        factors, ranks = [factor_between(self._actual(each), true[each]) for each in true], len(self._graph.tapes)
        wholes = (n for n in range(1, ranks + 1) if ranks % n == 0)
        whole = min(
            wholes, key=lambda n: min(abs(n / (each or math.inf) - 1) for each in factors) + n * self._tolerance
        )
        return norm(self._actual(mark) - whole * true[mark]) < self._tolerance * norm(self._actual(mark))

    def _actual(self, mark: Mark) -> Tensor:
        zeros = torch.zeros_like(self._true[mark])
        return mark.gradient if mark.gradient is not None and mark.gradient.shape == zeros.shape else zeros

    def _lies_in(self, inner: _Suspect, outer: _Suspect) -> bool:
        if (
            inner.rank != outer.rank
            or not outer.scope.first <= inner.scope.first <= inner.scope.last <= outer.scope.last
        ):
            return False
        order = self._graph.tapes[inner.rank].scopes.index  # An inner call ends first.
        return order(inner.scope) < order(outer.scope)

    def _latest(self, suspects: list[_Suspect]) -> Culprit | None:
        if not suspects:
            return None
        _, scope, evidence = max(suspects, key=lambda each: (each.scope.kind != "module", each.scope.last))
        where = on_ranks({each.rank for each in suspects if each.scope.name == scope.name}, len(self._graph.tapes))
        name = scope.name.rpartition("<locals>.")[2]
        if scope.kind == "function":
            return Culprit(name, f"the backward pass of {name}{where}: {evidence}", scope.place, _INTENDED.format(name))
        if scope.kind == "checkpoint":
            hint = _STARVED if scope.is_starved else _RECOMPUTED
            return Culprit(name, f"this checkpoint{where}: {evidence}", scope.place, hint)
        if place := scope.checkpoint:
            under = f"which runs under the checkpoint at {short_path(place)}:{place.line}"
            return Culprit(name, f"the module {name}{where}, {under}: {evidence}", place, _RECOMPUTED)
        return Culprit(name, f"the module {name}{where}: {evidence}", scope.place, _HOOKED)


def on_ranks(ranks: Collection[int], count: int) -> str:
    names = ", ".join(map(str, sorted(ranks)))
    return "" if count == 1 else f" on rank {names}" if len(ranks) == 1 else f" on ranks {names}"


def with_place(sentence: str, place: Location | None) -> str:
    return f"{sentence}, at {short_path(place)}:{place.line}" if place else sentence


def module_of(parameter: str) -> str:
    return parameter.rpartition(".")[0] or parameter
