"""Which gradients are valid where the function has no single slope.

A valid gradient is a convex combination of the gradients of the pieces that nearby inputs reach. Those are sampled,
so only what the samples prove counts against a gradient.
"""

from typing import NamedTuple

import numpy as np

from gaudit.checks.views.differentiable import NEARBY, Differentiable
from gaudit.records.dtypes import FLOAT64, Array

_PUSH = 2.0**10  # How much further a component moves when it is to win or lose all its ties.
_ELEMENTS_FOR_PIECES = 1.5e8
_FEWEST_SAMPLES = 24


class Effort(NamedTuple):
    random: int  # Directions at random.
    operands: int  # Inputs that each get to win all their ties.
    pushed: int  # Components that each get to win, and to lose, all their ties.


_THOROUGH, _HURRIED = Effort(32, 4, 192), Effort(4, 0, 6)


def can_sample(function: Differentiable, *, insist: bool = False) -> bool:
    """Whether the pieces are affordable. To `insist` is worth more time, when a subject's verdict hangs on it."""
    return function.affords(4 * _FEWEST_SAMPLES, _ELEMENTS_FOR_PIECES * (16 if insist else 1))


def find_invalid(
    function: Differentiable,
    upstream: Array,
    claimed: Array,
    suspects: Array,
    bound: Array,
    *,
    seed: int,
    relative: float = 0.0,
    hurry: bool = False,
    must_vary: bool = False,
) -> tuple["Pieces", Array]:
    """Return the pieces, and the suspects at which `claimed` is proven to be no valid choice.

    It may be off by `bound`, and by `relative` times a piece's gradient. In a `hurry` few samples may acquit it.
    With `must_vary`, a suspect that lies on no kink is wrong too, so few samples cannot settle that either.
    """
    for effort in (_HURRIED, _THOROUGH) if hurry else (_THOROUGH,):
        pieces = Pieces(function, upstream, seed, effort)
        invalid = pieces.invalid(claimed, suspects, bound, relative)
        if not (invalid.any() or (must_vary and (suspects & ~pieces.varies).any())):
            break
    return pieces, invalid


class Pieces:
    """Gradients of the pieces around the point, for one upstream.

    The outputs with positive and with negative upstream are sampled apart, since each output may choose for itself.
    """

    def __init__(self, function: Differentiable, upstream: Array, seed: int, effort: Effort) -> None:
        self.function, self.effort = function, effort
        self.parts = [part for part in (np.maximum(upstream, 0), np.minimum(upstream, 0)) if part.any()] or [upstream]
        self.random = np.random.default_rng([seed, 4])
        self.room = max(int(_ELEMENTS_FOR_PIECES / (4 * len(self.parts) * function.cost)), _FEWEST_SAMPLES)
        self.samples = np.empty((len(self.parts), 0, function.domain.size))
        self.drift = np.zeros(function.domain.size)  # What of their variation is due to the steps' length alone.
        self.is_exhaustive = True  # Whether every kink in question could be taken apart.
        self._add_random(min(effort.random, self.room // 3))
        self.random_count = self.samples.shape[1]
        self._add_conventions()
        self._add_closer_to_zeros()

    @property
    def varies(self) -> Array:
        """The components whose gradient depends on the piece."""
        low, high = self._range()
        varies: Array = high - low > 2 * self.drift + NEARBY * np.maximum(np.abs(low), np.abs(high))
        return varies

    @property
    def centre(self) -> Array:
        """One valid gradient: the mean of the pieces."""
        is_known = np.isfinite(self.samples)
        centre: Array = (np.where(is_known, self.samples, 0.0).sum(1) / is_known.sum(1)).sum(0)
        return centre

    def invalid(self, claimed: Array, suspects: Array, bound: Array, relative: float) -> Array:
        outside = suspects & self._outside_range(claimed, bound, relative, False)
        involved = np.flatnonzero(self.varies | outside)
        is_complete = len(involved) <= min(self.effort.pushed, self.room // 4)
        self.is_exhaustive &= is_complete
        pushed = involved if is_complete else np.flatnonzero(outside)[: min(self.effort.pushed, self.room // 2)]
        self._add_pushed(pushed)
        if is_complete and self.varies.any():
            self._add_random(2 * len(involved))
        if (suspects & self._outside_range(claimed, bound, relative, False)).any():
            self._add_random(8 * self.effort.random)  # A push gives the first or last rank of a tie, but none between.
        was_pushed = np.isin(np.arange(len(claimed)), pushed)
        outside = suspects & self._outside_range(claimed, bound, relative, self._extremes_are_rare())
        tolerance = self._tolerance(bound, relative)
        outside[self._right_on_their_own(claimed, np.flatnonzero(outside & was_pushed), tolerance)] = False
        if (outside & was_pushed).any():
            return outside

        varies = self.varies
        test = self._breaks_a_constraint if is_complete else self._breaks_the_total
        breaks = test(claimed, tolerance, varies)
        invalid: Array = suspects & (breaks | self._leaves_the_cone(claimed, tolerance, varies & suspects))
        return invalid

    def _add(self, directions: Array) -> None:
        directions = directions[: max(self.room, 0)]
        if not len(directions):
            return
        self.room -= len(directions)
        near, far = self._gradients(directions), self._gradients(4 * directions)
        near = np.where(np.isfinite(near), near, np.nan)
        self.drift = np.fmax(self.drift, 4 * np.fmax.reduce(np.abs(far - near).sum(0)))
        self.samples = np.concatenate([self.samples, near], 1)

    def _gradients(self, directions: Array) -> Array:
        return np.array([self.function.gradients_at(self.function.nearby(directions), part) for part in self.parts])

    def _add_random(self, count: int) -> None:
        half = self.random.uniform(-1, 1, (count // 2, self.function.domain.size))
        self._add(np.concatenate([half, -half]))

    def _add_conventions(self) -> None:
        """The pieces that kernels commonly pick: the first or last of a tie, one side of all kinks, or one operand."""
        domain = self.function.domain
        rising = np.linspace(1, 2, domain.size)
        ways = [rising, rising[::-1]]
        for part in list(domain.slices.values())[: self.effort.operands]:
            ways.append(rising.copy())
            ways[-1][part] *= _PUSH
        self._add(np.array([side * way for way in ways for side in (1, -1)]))

    def _add_closer_to_zeros(self) -> None:
        """A zero has no scale of its own, and the piece around it may be as small as an epsilon of 1e-12 or less."""
        if (is_zero := self.function.point == 0).any():
            self._add(self.random.uniform(-1, 1, (2, len(is_zero))) * np.where(is_zero, 2.0**-64, 1.0))

    def _add_pushed(self, components: Array) -> None:
        directions = self.random.uniform(-1, 1, (len(components), 2, self.function.domain.size))
        directions[np.arange(len(components)), :, components] = (_PUSH, -_PUSH)
        self._add(directions.reshape(-1, self.function.domain.size))

    def _right_on_their_own(self, claimed: Array, components: Array, tolerance: Array) -> Array:
        """Keep the components that have the claimed slope when nothing else moves, as x has in `x * (a == b)` at 0."""
        kept = []
        for component in components:
            directions = np.zeros((2, len(claimed)))
            directions[:, component] = (_PUSH, -_PUSH)
            slopes = self._gradients(directions)[..., component].sum(0)
            if (np.abs(slopes - claimed[component]) <= tolerance[component]).all():
                kept.append(component)
            elif not kept:  # One that is wrong settles the matter.
                break
        return np.array(kept, np.intp)

    def _range(self) -> tuple[Array, Array]:
        return np.fmin.reduce(self.samples, 1).sum(0), np.fmax.reduce(self.samples, 1).sum(0)

    def _tolerance(self, bound: Array, relative: float) -> Array:
        largest = np.fmax.reduce(np.abs(self.samples), 1).sum(0)
        tolerance: Array = bound + self.drift + (relative + NEARBY) * largest + FLOAT64.underflow
        return tolerance

    def _extremes_are_rare(self) -> Array:
        """Where many kinks add up, samples seldom repeat and do not reach the true extremes."""
        low, high = np.fmin.reduce(self.samples, 1, keepdims=True), np.fmax.reduce(self.samples, 1, keepdims=True)
        close = self.drift + (high - low) * 1e-6
        shares = np.minimum((self.samples - low <= close).mean(1), (high - self.samples <= close).mean(1))
        are_rare: Array = (shares < 0.1).any(0)
        return are_rare

    def _outside_range(self, claimed: Array, bound: Array, relative: float, is_loose: Array | bool) -> Array:
        low, high = self._range()
        margin = self._tolerance(bound, relative) + np.where(is_loose, high - low, 0.0)
        outside: Array = (claimed < low - margin) | (claimed > high + margin)
        return outside

    def _breaks_a_constraint(self, claimed: Array, tolerance: Array, varies: Array) -> Array:
        """Every piece keeps certain sums, as tied maxima share one gradient, and so does any combination of them."""
        breaks = np.zeros(len(claimed), bool)
        samples = self.samples[..., varies]
        samples = samples[:, np.isfinite(samples).all((0, 2))]
        if not varies.any() or samples.shape[1] < 2 * varies.sum() or not np.isfinite(tolerance[varies]).all():
            return breaks
        differences = (samples - samples[:, :1]).reshape(-1, samples.shape[-1])
        width = np.maximum(np.abs(differences).max(0), FLOAT64.underflow)
        _, strengths, ways = np.linalg.svd(differences / width, full_matrices=False)
        free = ways[strengths > 1e-5 * strengths[0]] * width / tolerance[varies]
        basis = np.linalg.qr(free.T).Q
        offset = (claimed[varies] - samples[:, 0].sum(0)) / tolerance[varies]
        breaks[varies] = np.abs(offset - basis @ (basis.T @ offset)) > 1.5
        return breaks

    def _breaks_the_total(self, claimed: Array, tolerance: Array, varies: Array) -> Array:
        """Among too many kinks to take apart, the one constraint that can be tried: the sum over all components."""
        included = np.isfinite(self.samples).all((0, 1)) & np.isfinite(claimed + tolerance)
        totals = self.samples[..., included].sum(-1)
        drift, size = self.drift[included].sum(), np.abs(self.samples[:, 0, included]).sum()
        is_constant = np.ptp(totals, axis=1).sum() <= drift + NEARBY * size
        allowed = 4 * np.linalg.norm(tolerance[included]) + tolerance[included & varies].sum() + drift
        breaks: Array = varies & is_constant & (abs(claimed[included].sum() - totals[:, 0].sum()) > allowed)
        return breaks

    def _leaves_the_cone(self, claimed: Array, tolerance: Array, suspects: Array) -> Array:
        """At the tip of a cone, such as a norm at zero, no valid gradient is steeper than the cone along itself."""
        ordered = np.sort(self.samples[0, : self.random_count], 0)
        on_cone = suspects & (np.diff(ordered, axis=0) > self.drift).all(0) & np.isfinite(claimed)
        if len(self.parts) > 1 or not (claimed[on_cone] != 0).any() or self.room < 2:
            return np.zeros_like(on_cone)
        way = np.where(on_cone, claimed, 0.0)
        along = way / self.function.scale.clip(FLOAT64.underflow)
        self._add(np.array([along, -along]) / np.abs(along).max())
        slopes = self.samples[0][:, on_cone] @ way[on_cone]
        is_cone = slopes[-2:].max() >= np.nanmax(slopes)
        leaves: Array = on_cone & is_cone & (way @ way > slopes[-2:].max() + np.abs(way[on_cone]) @ tolerance[on_cone])
        return leaves
