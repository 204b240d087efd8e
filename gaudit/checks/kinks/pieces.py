"""Sampling the gradients of the smooth pieces that meet at a point."""

from typing import NamedTuple

import numpy as np

from gaudit.checks.differentiable.base import Differentiable
from gaudit.checks.policy import ELEMENTS_FOR_PIECES, NEARBY, PUSH, RARE
from gaudit.engine.memory import reserve, room_for
from gaudit.records.dtypes import FLOAT64, Array

_FEWEST_SAMPLES = 24
_FINEST_RISE = 8 * FLOAT64.roundoff / NEARBY  # From one component's step to the next, so that float64 holds it.


class Effort(NamedTuple):
    random: int  # Directions at random.
    operands: int  # Inputs that each get to win all their ties.
    pushed: int  # Components that each get to win, and to lose, all their ties.


def can_sample(function: Differentiable) -> bool:
    """Whether the pieces are affordable when no subject's verdict hangs on them."""
    size = 2 * function.domain.size
    return function.affords(4 * _FEWEST_SAMPLES, ELEMENTS_FOR_PIECES) and room_for(size) >= _FEWEST_SAMPLES


class Pieces:
    """Gradients of the pieces around the point, for one upstream, with shape (parts, samples, components).

    The parts are the outputs with positive and with negative upstream, since each output may choose for itself.
    """

    def __init__(self, function: Differentiable, upstream: Array, seed: int, effort: Effort) -> None:
        self.function, self.effort = function, effort
        self.parts = [part for part in (np.maximum(upstream, 0), np.minimum(upstream, 0)) if part.any()] or [upstream]
        self.random = np.random.default_rng([seed, 4])
        affordable = int(ELEMENTS_FOR_PIECES / (4 * len(self.parts) * function.cost))
        self.room = max(min(affordable, room_for(2 * function.domain.size)), _FEWEST_SAMPLES)
        reserve((2 * self.room, function.domain.size))
        self.samples = np.empty((len(self.parts), 0, function.domain.size))
        self.drift = np.zeros(function.domain.size)  # What of their variation is due to the steps' length alone.
        self.is_exhaustive = True  # Whether every kink in question could be taken apart.
        self.add_random(min(effort.random, self.room // 4))
        self.random_count = self.samples.shape[1]
        self._add_conventions()
        self._add_closer_to_zeros()

    @property
    def range(self) -> tuple[Array, Array]:
        """The least and the greatest slope that was seen at each component."""
        return np.fmin.reduce(self.samples, 1).sum(0), np.fmax.reduce(self.samples, 1).sum(0)

    @property
    def varies(self) -> Array:
        """The components whose gradient depends on the piece."""
        low, high = self.range
        varies: Array = high - low > 2 * self.drift + NEARBY * np.maximum(np.abs(low), np.abs(high))
        return varies

    @property
    def extremes_are_rare(self) -> Array:
        """Where many kinks add up, samples seldom repeat and do not reach the true extremes."""
        low, high = np.fmin.reduce(self.samples, 1, keepdims=True), np.fmax.reduce(self.samples, 1, keepdims=True)
        close = self.drift + (high - low) * 1e-6
        shares = np.minimum((self.samples - low <= close).mean(1), (high - self.samples <= close).mean(1))
        are_rare: Array = (shares < RARE).any(0)
        return are_rare

    @property
    def centre(self) -> Array:
        """One valid gradient: the mean of the pieces."""
        is_known = np.isfinite(self.samples)
        centre: Array = (np.where(is_known, self.samples, 0.0).sum(1) / is_known.sum(1)).sum(0)
        return centre

    def slopes_alone(self, component: int) -> Array:
        """A component's slope on either side, when nothing else moves."""
        directions = np.zeros((2, self.function.domain.size))
        directions[:, component] = (PUSH, -PUSH)
        slopes: Array = self._gradients(directions)[..., component].sum(0)
        return slopes

    def add(self, directions: Array) -> None:
        """Sample the piece in each direction, as far as there is room."""
        directions = directions[: max(self.room, 0)]
        if not len(directions):
            return
        self.room -= len(directions)
        near, far = self._gradients(directions), self._gradients(4 * directions)
        near = np.where(np.isfinite(near), near, np.nan)
        drift = np.abs(far - near).sum(0)
        if (is_large := drift > np.abs(near).sum(0) / PUSH).any():
            # A curve goes on changing. A tie that the shorter step was too small to tip changes only once.
            beyond = PUSH * np.abs(self._gradients(16 * directions) - far).sum(0)
            is_late = is_large & (beyond < drift)
            near, drift = np.where(is_late & np.isfinite(far), far, near), np.where(is_late, beyond, drift)
        self.drift = np.fmax(self.drift, 4 * np.fmax.reduce(drift))
        self.samples = np.concatenate([self.samples, near], 1)

    def add_random(self, count: int) -> None:
        half = self.random.uniform(-1, 1, (max(min(count, self.room), 0) // 2, self.function.domain.size))
        self.add(np.concatenate([half, -half]))

    def add_pushed(self, components: Array) -> None:
        """Let each of these components win all its ties, and lose them all."""
        directions = self.random.uniform(-1, 1, (len(components), 2, self.function.domain.size))
        directions[np.arange(len(components)), :, components] = (PUSH, -PUSH)
        self.add(directions.reshape(-1, self.function.domain.size))

    def add_towards(self, signs: Array) -> None:
        """Let the components with a sign of 1 win their ties all at once, and those with -1 lose; and the reverse."""
        direction = PUSH * signs + self.random.uniform(-1, 1, len(signs))
        self.room += 2
        self.add(np.array([direction, -direction]))

    def _add_conventions(self) -> None:
        """The pieces that kernels commonly pick: the first or last of a tie, one side of all kinks, or one operand."""
        domain = self.function.domain
        rising = np.linspace(1, max(2, _FINEST_RISE * domain.size), domain.size)
        ways = [rising, rising[::-1]]
        for part in list(domain.slices.values())[: self.effort.operands]:
            ways.append(rising.copy())
            ways[-1][part] *= PUSH
        self.add(np.array([side * way for way in ways for side in (1, -1)]))

    def _add_closer_to_zeros(self) -> None:
        """A zero has no scale of its own, and the piece around it may be as small as an epsilon of 1e-12 or less."""
        if (is_zero := self.function.point == 0).any():
            self.add(self.random.uniform(-1, 1, (2, len(is_zero))) * np.where(is_zero, 2.0**-64, 1.0))

    def _gradients(self, directions: Array) -> Array:
        return np.array([self.function.gradients_at(self.function.nearby(directions), part) for part in self.parts])
