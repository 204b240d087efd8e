"""The true gradient of a step, the checks that it is true, and the yardstick of rounding."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial, reduce
from typing import Any, TypeAlias

import psutil
import torch
from torch import Tensor

from gaudit.records.dtypes import FLOAT64
from gaudit.records.results import Check
from gaudit.step.graph import Graph, nodes_of
from gaudit.step.replay import CannotFollow, Move, Replay, unmoved
from gaudit.step.tape import Leaf, Mark, Node, norm, operands, sample_of
from gaudit.step.variables import Variable

Key: TypeAlias = Variable | tuple[Node, int]  # Or an output of an opaque node.
Gradients: TypeAlias = dict[Key, Tensor]
POINTS = 3  # Of the yardstick: the step's own, and others that are a few roundings away.
_COPIES_OF_WEIGHTS = 7  # In float64: the values, a gradient, and what a second replay and a comparison need.
_STEPS = (1e-6, 1e-8)
_BESIDE = 1e-4
_MISS = 1e-5  # Of a difference, as a share of the slope's terms.


class Truth:
    """Raises `CannotFollow` unless the replay gives the program's values, and a difference bears its gradient out."""

    def __init__(self, graph: Graph, variables: Sequence[Variable], most_bytes: int | None) -> None:
        self.graph, self.variables, self.precision = graph, variables, graph.precision
        self._seeds = {leaf: seed for seed, variable in enumerate(variables) for leaf in variable.leaves}
        self.errors_at: Callable[[int], Gradients] = cache(self._errors_at)
        self.of_batch: Callable[[int], Gradients] = cache(self._of_batch)
        self.tipped: Callable[[float], Gradients] = cache(self._tipped)
        self._require_a_loss()
        self._require_memory(most_bytes)
        scopes = [scope for tape in graph.tapes for scope in tape.scopes]
        self._outputs = {mark: f"the output of {scope.name}" for scope in scopes for mark in scope.outputs}
        self._outputs |= {Mark(each.ref, sample_of(each.value)): "the loss" for each in graph.roots if each.ref}
        self.replay = Replay(graph, marks=[*self._outputs, *(mark for scope in scopes for mark in scope.inputs)])
        self.gradients = self._summed(self.replay)
        self._require_the_programs_values()
        self.check = self._verified()

    def errors(self, select: Callable[[Gradients], Tensor]) -> Sequence[Tensor]:
        """Return what rounding does to one gradient. Each replay is made when it is first needed."""
        return Lazy(lambda point: select(self.errors_at(point)), POINTS)

    def _require_a_loss(self) -> None:
        if obstacle := next((tape.obstacle for tape in self.graph.tapes if tape.obstacle), None):
            raise CannotFollow(obstacle)
        if not self.graph.roots:
            raise CannotFollow("backward was not called since the last step, so there is no loss")
        if not math.isfinite(self.graph.loss):
            raise CannotFollow("its loss is not finite", self.graph.roots[0].caller)

    def _require_memory(self, most_bytes: int | None) -> None:
        def numbers(nodes: Sequence[Node]) -> int:
            constants = {id(each): each for node in nodes for each in operands([*node.arguments.values()])}
            kept = sum(each.numel() for each in constants.values() if isinstance(each, Tensor))
            return kept + sum(output.size for node in nodes if node.op != "leaf" for output in node.outputs)

        weights = sum(node.arguments["value"].numel() for node in self.graph.leaves)
        needed = 8 * (_COPIES_OF_WEIGHTS * weights + max(numbers(nodes_of(each)) for each in self.graph.batches))
        if needed > (room := most_bytes or psutil.virtual_memory().available):
            sizes = f"about {needed / 2**20:,.0f} MiB of memory, and there are {room / 2**20:,.0f}"
            raise CannotFollow(f"its replay needs {sizes}: use a smaller model or micro-batch")

    def _require_the_programs_values(self) -> None:
        def strays(replay: Replay) -> Iterator[Mark]:
            for mark in self._outputs:
                if mark in replay.values and len(mark.value):
                    is_finite = mark.value.isfinite() & (mark.value.abs() < self.precision.largest / 2)
                    error = norm((replay.values[mark] - mark.value)[is_finite])
                    if not error <= 2 * math.sqrt(self.precision.roundoff) * norm(mark.value[is_finite]):
                        yield mark

        if suspects := set(strays(self.replay)):  # Cancellation may be to blame, which the own dtypes repeat.
            for mark in (each for each in strays(self._narrow) if each in suspects):
                raise CannotFollow(f"something that it did not see has changed {self._outputs[mark]}")

    def _verified(self) -> Check:
        """The step's own point may lie on a kink, where a difference is the mean of two slopes."""
        is_whole = all(each.inputs is None for each in self.graph.roots)
        moves: list[Move] = [unmoved, partial(self._moved, POINTS, _BESIDE)]
        for move in moves:
            centre = self.replay if is_whole and move is unmoved else Replay(self.graph, is_whole=True, move=move)
            for step in _STEPS:
                if (check := self._difference(centre, move, step)) is not None:
                    return check
        raise CannotFollow("a finite difference does not bear out the gradient of its replay")

    def _difference(self, centre: Replay, move: Move, step: float) -> Check | None:
        directions: dict[Leaf, Tensor] = {}
        slope = squares = 0.0
        for variable in self.variables:
            direction = self._direction(next(iter(variable.leaves)), variable.value)
            gradients = [centre.gradients[leaf] for leaf in variable.leaves if leaf in centre.gradients]
            for gradient in gradients:
                direction.masked_fill_(~gradient.isfinite(), 0)
            for terms in ((each * direction).nan_to_num_(0.0) for each in gradients):
                slope, squares = slope + float(terms.sum()), squares + norm(terms) ** 2
            directions |= dict.fromkeys(variable.leaves, direction)

        def loss_at(distance: float) -> float:
            def moved(leaf: Leaf, value: Tensor) -> Tensor:
                return move(leaf, value).add(directions[leaf], alpha=distance)

            return Replay(self.graph, move=moved, beside=centre).loss

        difference = (loss_at(step) - loss_at(-step)) / (2 * step)
        bound = _MISS * math.sqrt(squares) + 64 * FLOAT64.roundoff * centre.terms / step
        if not abs(difference - slope) <= bound:
            return None
        detects = bound / math.sqrt(squares) if squares else None
        return Check("truth", "pass", method="central difference", step=step, detectable_error=detects, dtype="float64")

    def _direction(self, leaf: Leaf, value: Tensor, point: int = 0) -> Tensor:
        """Return random numbers of about the value's size, which are the same for all copies of a variable."""
        return self._random(leaf, value, point).mul_(max(norm(value) / math.sqrt(value.numel() or 1), 0.01))

    def _random(self, leaf: Leaf, value: Tensor, point: int) -> Tensor:
        generator = torch.Generator().manual_seed(self._seeds[leaf] * (POINTS + 1) + point)
        return torch.empty(value.shape).uniform_(-1, 1, generator=generator)

    def _moved(self, point: int, distance: float, leaf: Leaf, value: Tensor) -> Tensor:
        return value.add(self._direction(leaf, value, point), alpha=distance)

    @cached_property
    def _narrow(self) -> Replay:
        return Replay(self.graph, is_wide=False, marks=self._outputs)

    def _errors_at(self, point: int) -> Gradients:
        dtypes = {node.arguments["leaf"]: node.arguments["value"].dtype for node in self.graph.leaves}

        def move(leaf: Leaf, value: Tensor) -> Tensor:
            change = self._random(leaf, value, point + 1).double().mul_(4 * self.precision.roundoff).add_(1)
            return (value * change).to(dtypes[leaf]).to(value.dtype)

        if self.precision is FLOAT64:  # There is nothing wider, so see what a few roundings of the weights change.
            narrow, wide = Replay(self.graph, move=move), self.gradients
        elif point:
            narrow, wide = Replay(self.graph, is_wide=False, move=move), self._summed(Replay(self.graph, move=move))
        else:
            narrow, wide = self._narrow, self.gradients
        wire = next((tape.wire for tape in self.graph.tapes if tape.wire), None)
        errors = {key: (each - wide[key]).float() for key, each in self._summed(narrow, wire).items() if key in wide}
        narrow.gradients.clear()
        return errors

    def _tipped(self, nearness: float) -> Gradients:
        """Return what changes if every ReLU that is so near to its kink goes the other way."""
        tipped = self._summed(Replay(self.graph, tipping=nearness))
        return {key: (each - self.gradients[key]).float() for key, each in tipped.items() if key in self.gradients}

    def _of_batch(self, at: int) -> Gradients:
        return self._summed(Replay(self.graph, batches=[self.graph.batches[at]]))

    def _summed(self, replay: Replay, wire: torch.dtype | None = None) -> Gradients:
        sums: Gradients = dict(replay.upstreams.items())
        for variable in self.variables:
            shares = [replay.gradients[leaf] for leaf in variable.leaves if leaf in replay.gradients]
            if shares:
                sums[variable] = reduce(torch.add, (each.to(wire or each.dtype) for each in shares))
        return sums


class Lazy(Sequence[Tensor]):
    """Tensors that are made when they are asked for."""

    def __init__(self, make: Callable[[int], Tensor], size: int) -> None:
        self._make, self._size = make, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, at: Any) -> Any:
        chosen = range(self._size)[at]
        return [*map(self._make, chosen)] if isinstance(chosen, range) else self._make(chosen)
