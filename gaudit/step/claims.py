"""Each gradient that an optimizer got, with the part of the truth that it should equal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from gaudit.step.graph import Graph
from gaudit.step.matching import Match, Part, matches, overlap
from gaudit.step.tape import Held
from gaudit.step.truth import Gradients
from gaudit.step.variables import Variable


@dataclass(eq=False)
class Claim:
    name: str
    held: Held
    variable: Variable | None  # None if the loss does not reach it.
    match: Match
    clipping: float
    is_lost: bool = False  # Whether it has a gradient, and nothing in the forward pass is known to stand for it.

    @property
    def actual(self) -> Tensor:
        return gradient_of(self.held, self.match.mine)

    def share_of(self, gradients: Gradients) -> Tensor:
        """Return its part of the gradients of the replay's loss, unscaled and clipped as the program did."""
        if self.variable is None or self.variable not in gradients:
            return torch.zeros_like(self.actual, dtype=torch.float64)
        part, factor = self.match.theirs.of(gradients[self.variable]), self.held.unscaling * self.clipping
        return part if factor == 1 else part * factor

    def expected(self, gradients: Gradients) -> Tensor:
        part, most = self.share_of(gradients), self.held.clamp
        return part if most is None else part.clamp(-most, most)


def gradient_of(held: Held, part: Part) -> Tensor:
    return part.of(torch.zeros_like(held.value) if held.gradient is None else held.gradient)


def claims_of(graph: Graph, variables: Sequence[Variable]) -> Iterator[Claim]:
    by_leaf = {leaf: variable for variable in variables for leaf in variable.leaves}
    copied = [each for each in variables if not any(leaf.has_optimizer for leaf in each.leaves)]
    taken: set[tuple[int, Variable]] = set()
    for held in (each for each in graph.held if each.value.numel()):
        # One norm must serve all ranks, so the first rank's factor stands for the others'.
        own, first = graph.tapes[held.rank].clips, graph.tapes[0].clips
        clipping = prod((first if len(first) == len(own) else own)[at] for at in held.clips)
        if held.leaf in by_leaf:
            others = [by_leaf[held.leaf]]
            found = [*filter(None, [overlap(held, others[0], 0)])]
        else:  # Another rank may have used it. Or it is a master copy, a flat one, or a rank's share of one.
            others = [each for each in variables if each.name == held.name and held.rank not in each.leaves.values()]
            found = [each for each in matches(held, others) if not each.is_guess][:1]
            if not (found or held.leaf):
                others = sorted(copied, key=lambda each: (held.rank, each) in taken)
                found = matches(held, others, held.rank)
        rest = gradient_of(held, Part()).clone() if held.leaf not in by_leaf or not found else None
        for match in found:
            variable = others[match.other]
            taken.add((held.rank, variable))
            if rest is not None:
                match.mine.of(rest).zero_()
            yield Claim(variable.name, held, variable, match, clipping)
        is_lost = rest is not None and bool(rest.any()) and (held.leaf is None or held.leaf in by_leaf)
        if is_lost or not found:
            yield Claim(held.name, held, None, Match(Part(), 0, Part()), clipping, is_lost)
