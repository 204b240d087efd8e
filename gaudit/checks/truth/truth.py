"""The true gradient of a case, and where there is none."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gaudit.checks.policy import Rule
from gaudit.checks.truth.ambiguity import Ambiguity
from gaudit.checks.truth.differentiable import Differentiable
from gaudit.checks.truth.graph_function import GraphFunction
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


class Truth(NamedTuple):
    problem: Problem
    source: Source
    function: Differentiable
    upstreams: Upstreams
    gradients: Array  # A row for each upstream.
    gaps: Sequence[Gap] = ()  # No two overlap.
    has_kinks: bool = False
    valid: Array | None = None  # In place of `gradients`, if those make an invalid choice at a kink.
    usual: "Truth | None" = None  # At an edge, the truth at the case's own inputs.
    detached: int = 0  # How many output elements get no upstream, as they are marked to have no gradient.
    ambiguities: Sequence[Ambiguity] = ()

    @property
    def judged(self) -> Array:
        """A mask of the components that have a true gradient."""
        return self.judged_in(slice(0, self.function.domain.size))

    def judged_in(self, part: slice) -> Array:
        judged = np.ones(part.stop - part.start, bool)
        for gap in self.gaps:
            judged &= ~gap.components[part]
        return judged

    def excused(self, name: str) -> dict[str, int]:
        part = self.function.domain.slices[name]
        counts = {gap.rule.label: int(np.count_nonzero(gap.components[part])) for gap in self.gaps}
        return {
            label: count for label, count in (counts | {Rule.DETACHED_OUTPUT.label: self.detached}).items() if count
        }

    @property
    def stated_gradients(self) -> dict[str, Array]:
        """The gradients for the case's upstream as frameworks give them: not yet confined to an input's structure."""
        function, gradients = self.function, self.gradients
        is_altered = function.domain.structures or self.gaps or self.has_kinks or self.ambiguities
        if isinstance(function, GraphFunction) and is_altered:
            gradients = function.gradients(self.upstreams.stated[None], projected=False)
        return function.domain.unpack(gradients[0])
