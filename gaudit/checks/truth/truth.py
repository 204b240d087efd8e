"""The true gradient of a case, and where there is none."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gaudit.checks.blocks import columns_of
from gaudit.checks.comparison import Comparison, finite
from gaudit.checks.differentiable.base import Differentiable, Moving
from gaudit.checks.differentiable.graph import GraphFunction
from gaudit.checks.differentiable.tensors import Results, Tensors
from gaudit.checks.kinks.jumps import Jumps
from gaudit.checks.policy import Rule
from gaudit.checks.truth.ambiguity import Ambiguity
from gaudit.checks.truth.glance import Resolution
from gaudit.checks.upstreams import Upstreams
from gaudit.problems.problem import Problem
from gaudit.records.dtypes import Array

Source: TypeAlias = Literal["graph", "reference", "subject"]


class Gap(NamedTuple):
    """Components that a rule sets aside."""

    rule: Rule
    components: Array
    why: str = ""  # In place of the rule's own reason.
    node: int | None = None


class Flaws(NamedTuple):
    """What is wrong with the function's own gradient, short of differencing it."""

    non_finite: Array | None = None  # Components at which it should be finite, and is not.
    invalid: Comparison | None = None  # Its choices at kinks, beside valid ones.
    on_kinks: int | None = 0  # How many components lie on kinks. None if they were too costly to try.
    is_exhaustive: bool = True  # Whether each of those kinks was taken apart.


class Truth(NamedTuple):
    problem: Problem
    source: Source
    function: Differentiable
    upstreams: Upstreams
    tensors: Tensors  # Its gradients.
    ambiguities: Sequence[Ambiguity] = ()
    usual: "Truth | None" = None  # At an edge, the truth at the case's own inputs.
    detached: int = 0  # How many output elements get no upstream, as they are marked to have no gradient.
    muted: int = 0  # And how many get none, as their rows jump.
    gaps: Sequence[Gap] = ()  # No two overlap.
    jumps: Jumps | None = None
    has_kinks: bool = False
    flaws: Flaws = Flaws()
    borne_out: Mapping[str, Resolution] | None = None  # By a glance, if one was taken.
    # Code that a glance has borne out is searched for kinks and jumps only when something disagrees with it.
    searched: "Callable[[], Truth] | None" = None
    largest_elsewhere: float = 0.0  # Of the gradients of the inputs that are held still.

    @property
    def gradients(self) -> Array:
        return self.tensors.flat

    @property
    def valid(self) -> Array | None:
        """In place of `gradients`, if those make an invalid choice at a kink. To agree with that must be no credit."""
        return self.flaws.invalid.reference if self.flaws.invalid and self.source != "subject" else None

    @property
    def results(self) -> Results:
        gradients = self.tensors if self.valid is None else Tensors(self.function.domain, self.valid)
        return Results(Tensors(self.function.codomain, self.function.value[None]), gradients)

    @property
    def judged(self) -> Array:
        """A mask of the components that have a true gradient."""
        judged = np.ones(self.function.domain.size, bool)
        for gap in self.gaps:
            judged &= ~gap.components
        return judged

    def mask_of(self, name: str) -> Array | None:
        """The same for one input, or None if all of its components have one."""
        gaps = [own for gap in self.gaps if (own := gap.components[self.function.domain.slices[name]]).any()]
        return ~np.logical_or.reduce(gaps) if gaps else None

    @property
    def moving(self) -> Moving:
        """What a glance moves."""
        masks = {name: self.mask_of(name) for name, size in self.function.domain.sizes.items() if size}
        return {name: mask for name, mask in masks.items() if mask is None or mask.any()}

    def excused(self, name: str) -> dict[str, int]:
        part = self.function.domain.slices[name]
        counts = {gap.rule.label: int(np.count_nonzero(gap.components[part])) for gap in self.gaps}
        return {
            label: count for label, count in (counts | {Rule.DETACHED_OUTPUT.label: self.detached}).items() if count
        }

    def only(self, names: Collection[str]) -> "Truth":
        """The truth with all other inputs held still."""
        whole = self.function.domain
        if len(names) == len(whole.shapes) or (function := self.function.only(names)) is self.function:
            return self
        rows = [
            np.empty((len(self.upstreams.rows), 0)),
            *(columns_of(self.tensors[name]) for name in function.domain.shapes),
        ]
        invalid = self.flaws.invalid and Comparison(*(whole.part_of(each, names) for each in self.flaws.invalid))
        return self._replace(
            function=function,
            tensors=Tensors(function.domain, np.concatenate(rows, 1)),
            gaps=[gap._replace(components=whole.part_of(gap.components, names)) for gap in self.gaps],
            flaws=Flaws(invalid=invalid),
            usual=self.usual and self.usual.only(names),
            jumps=None,
            searched=None,
            largest_elsewhere=max(float(finite(each).max()) for each in self.tensors.largest.values()),
        )

    @property
    def stated_gradients(self) -> dict[str, Array]:
        """The gradients for the case's upstream as frameworks give them: not yet confined to an input's structure."""
        function, gradients = self.function, self.gradients
        is_altered = function.domain.structures or self.gaps or self.has_kinks or self.ambiguities
        if isinstance(function, GraphFunction) and is_altered:
            gradients = function.gradients(self.upstreams.stated[None], projected=False)
        return function.domain.unpack(gradients[0])
