"""Sampling the gradients of the smooth pieces that meet at a point."""

from typing import NamedTuple

import numpy as np

from gaudit.checks.views.differentiable import NEARBY, Differentiable
from gaudit.records.dtypes import Array

_PUSH = 2.0**10  # How much further a component moves when it is to win or lose all its ties.
_ELEMENTS_FOR_PIECES = 1.5e8
_FEWEST_SAMPLES = 24
_RARE = 0.1  # An extreme that fewer samples than this share reach may not be the true one.


class Effort(NamedTuple):
    random: int  # Directions at random.
    operands: int  # Inputs that each get to win all their ties.
    pushed: int  # Components that each get to win, and to lose, all their ties.


def can_sample(function: Differentiable, *, insist: bool = False) -> bool:
    """Whether the pieces are affordable. To `insist` is worth more time, when a subject's verdict hangs on it."""
    return function.affords(4 * _FEWEST_SAMPLES, _ELEMENTS_FOR_PIECES * (16 if insist else 1))


class Pieces:
    """Gradients of the pieces around the point, for one upstream, with shape (parts, samples, components).

    The parts are the outputs with positive and with negative upstream, since each output may choose for itself.
    """

    def __init__(self, function: Differentiable, upstream: Array, seed: int, effort: Effort) -> None:
        self.function, self.effort = function, effort
        self.parts = [part for part in (np.maximum(upstream, 0), np.minimum(upstream, 0)) if part.any()] or [upstream]
        self.random = np.random.default_rng([seed, 4])
        self.room = max(int(_ELEMENTS_FOR_PIECES / (4 * len(self.parts) * function.cost)), _FEWEST_SAMPLES)
        self.samples = np.empty((len(self.parts), 0, function.domain.size))
        self.drift = np.zeros(function.domain.size)  # What of their variation is due to the steps' length alone.
        self.is_exhaustive = True  # Whether every kink in question could be taken apart.
        self.add_random(min(effort.random, self.room // 3))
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
        are_rare: Array = (shares < _RARE).any(0)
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
        directions[:, component] = (_PUSH, -_PUSH)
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
        self.drift = np.fmax(self.drift, 4 * np.fmax.reduce(np.abs(far - near).sum(0)))
        self.samples = np.concatenate([self.samples, near], 1)

    def add_random(self, count: int) -> None:
        half = self.random.uniform(-1, 1, (count // 2, self.function.domain.size))
        self.add(np.concatenate([half, -half]))

    def add_pushed(self, components: Array) -> None:
        """Let each of these components win all its ties, and lose them all."""
        directions = self.random.uniform(-1, 1, (len(components), 2, self.function.domain.size))
        directions[np.arange(len(components)), :, components] = (_PUSH, -_PUSH)
        self.add(directions.reshape(-1, self.function.domain.size))

    def _add_conventions(self) -> None:
        """The pieces that kernels commonly pick: the first or last of a tie, one side of all kinks, or one operand."""
        domain = self.function.domain
        rising = np.linspace(1, 2, domain.size)
        ways = [rising, rising[::-1]]
        for part in list(domain.slices.values())[: self.effort.operands]:
            ways.append(rising.copy())
            ways[-1][part] *= _PUSH
        self.add(np.array([side * way for way in ways for side in (1, -1)]))

    def _add_closer_to_zeros(self) -> None:
        """A zero has no scale of its own, and the piece around it may be as small as an epsilon of 1e-12 or less."""
        if (is_zero := self.function.point == 0).any():
            self.add(self.random.uniform(-1, 1, (2, len(is_zero))) * np.where(is_zero, 2.0**-64, 1.0))

    def _gradients(self, directions: Array) -> Array:
        return np.array([self.function.gradients_at(self.function.nearby(directions), part) for part in self.parts])
