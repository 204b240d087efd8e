"""The true gradient of a case, with what is known about where it holds and how finely."""

from functools import cached_property

import numpy as np

from gaudit.build.problem import Problem
from gaudit.build.space import Space
from gaudit.checks.comparison import Comparison, rounding_bound, typical_sizes
from gaudit.checks.naming.hypotheses import Evidence
from gaudit.checks.upstreams import Upstreams
from gaudit.checks.views.differentiable import Differentiable
from gaudit.checks.views.graph_function import GraphFunction
from gaudit.records.dtypes import Array, Precision

# A bound that was measured from outside misses what cancels inside, so only an error this many times larger fails.
BEYOND_DOUBT = 16


class Witness:
    """`gradients` has a row for each upstream. `precision` is that of whatever is held against them."""

    def __init__(
        self,
        problem: Problem,
        function: Differentiable,
        upstreams: Upstreams,
        gradients: Array,
        precision: Precision,
        judged: Array,
        at_edge: bool,
        is_rigorous: bool = True,
    ) -> None:
        self.problem, self.function, self.upstreams = problem, function, upstreams
        self.gradients, self.precision = gradients, precision
        self.judged = judged  # The components at which there is a true gradient.
        self.at_edge = at_edge  # Whether gaudit invented the inputs: then only a gross error convicts.
        self.is_rigorous = is_rigorous  # False when its rounding error was measured from outside, and may be too small.

        # What the audit finds out later. The arrays are masks of components.
        self.usual: Witness | None = None  # At an edge, the witness at the case's own inputs.
        self.may_have_kinks = False
        self.has_untested_choices = False  # Whether another gradient's choices at kinks were too many to test jointly.
        self.invalid: Array | None = None  # Where its own gradient is no valid choice at a kink.
        self.non_finite: Array | None = None  # Where its own gradient is not finite, though it should be.
        self.tainted: Array | None = None  # Those that also feed an output that is not finite, and may catch its NaN.
        self.of_literals: dict[str, Array] = {}  # A model's verified gradients beside these, for the case's upstream.

    def elsewhere(self, function: Differentiable, gradients: Array) -> "Witness":
        """A witness of the same kind for the same function around another point."""
        judged = self.judged & np.isfinite(gradients).all(0)
        return Witness(
            self.problem, function, self.upstreams, gradients, self.precision, judged, self.at_edge, self.is_rigorous
        )

    def evidence(
        self, name: str, comparison: Comparison, at_kink: Array | None = None, *, is_absent: bool = False
    ) -> Evidence:
        part = self.function.domain.slices[name]
        values = {other: each.values for other, each in self.problem.inputs.items()}
        kinks = None if at_kink is None else at_kink[part]
        return Evidence(name, comparison.part(part), self.function, self.upstreams, values, kinks, is_absent)

    @property
    def stated_gradients(self) -> dict[str, Array]:
        """The gradients for the case's upstream as frameworks give them: not yet confined to an input's structure."""
        function, gradients = self.function, self.gradients
        if isinstance(function, GraphFunction) and (function.domain.structures or self.tainted is not None):
            gradients = function.gradients(self.upstreams.stated[None], projected=False)
        return function.domain.unpack(gradients[0]) | self.of_literals

    @cached_property
    def noise(self) -> Array:
        """The RMS rounding error that the gradients would have in `precision`."""
        return np.array([self.function.gradient_noise(upstream, self.precision) for upstream in self.upstreams.rows])

    @cached_property
    def wavering(self) -> Array:
        """How far the gradients move if rounding in `precision` tips choices that are close."""
        return np.array([self.function.gradient_wavering(upstream, self.precision) for upstream in self.upstreams.rows])

    def plain_bound(self, true: Array, judged: Array, space: Space) -> Array:
        """The bound before any noise. At an edge a formula may lose half its digits, as honest ones there do."""
        bound = rounding_bound(true, 0.0, self.precision)
        if self.at_edge:
            share = max(2 * self.precision.roundoff, self.precision.accumulator_roundoff**0.5)
            bound += share * typical_sizes(space, np.where(judged, true, 0.0))
        return bound
