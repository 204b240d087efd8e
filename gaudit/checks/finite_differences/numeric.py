"""Does a gradient agree with finite differences of its own function?"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaudit.build.space import chunks
from gaudit.checks.comparison import MEANINGFUL, Comparison, rounding_bound
from gaudit.checks.finite_differences.differences import (
    CLOSER_LOOK,
    COINCIDENCE,
    QUICK_STEP,
    Slopes,
    careful_slopes,
    quick_slopes,
)
from gaudit.checks.finite_differences.probes import Claims, Probes, plan_probes
from gaudit.checks.finite_differences.refutation import ELEMENTS_FOR_EVIDENCE, Search
from gaudit.checks.views.differentiable import Differentiable
from gaudit.records.dtypes import FLOAT64, Array

_SHARP = 1e-7  # A quick agreement to within this share of the largest slope needs no closer look.
_BLUNT = 2e-2  # An input that is resolved no better than this gets a closer look of its own.
_NEGLIGIBLE = 2e-4  # A gradient that both witnesses put this close to zero, for upstreams near 1, is zero.
_MOST_BISECTED = 8


class Resolution(NamedTuple):
    """The smallest error in one input's gradient that would have been caught."""

    relative: float = np.inf
    absolute: float = 0.0
    step: float | None = None
    is_directional: bool = False


class Verification:
    """Compares `gradients`, one for each of `upstreams`, with finite differences at the `included` components.

    `slack` is a further allowance for each component, and `step` a fixed step in place of the adaptive ones. In a
    `hurry`, only a fault matters: fewer probes are used, and a blunt agreement is not sharpened.
    """

    def __init__(
        self,
        function: Differentiable,
        upstreams: Array,
        gradients: Array,
        included: Array,
        *,
        seed: int,
        slack: Array | None = None,
        step: float | None = None,
        hurry: bool = False,
    ) -> None:
        self.function, self.upstreams, self.gradients, self.included = function, upstreams, gradients, included
        self.seed, self.slack, self.step, self.hurry = seed, slack, step, hurry
        self.resolutions = dict.fromkeys(function.domain.shapes, Resolution())
        self.unresolved = included.copy()  # Components that no probe has borne out.
        self.refutation: Comparison | None = None
        self._pending, self._is_wary = included, False
        for scale, quick_step in self._attempts():
            if self._pending.any() and self.refutation is None:
                self._attempt(scale, quick_step)

    def is_meaningful(self, name: str) -> bool:
        """Whether the agreement for this input rules out a gradient that is wrong by a quarter."""
        is_empty = not self.included[self.function.domain.slices[name]].any()
        return (
            self.resolutions[name].relative < MEANINGFUL
            or is_empty
            or self._is_negligible(name)
            or self._is_own_noise(name)
        )

    def forgive(self, slack: Array) -> bool:
        """Widen the bounds of the refutation. Return whether it then still settles the matter, one way or the other."""
        assert self.refutation
        self.refutation = self.refutation._replace(bound=self.refutation.bound + slack)
        if self.refutation.wrong.any():
            return True
        if not self.refutation.judged.all(where=self.included):
            return False
        for name, part in self.function.domain.slices.items():
            relative, absolute = self.refutation.part(part).detectable()
            self.resolutions[name] = Resolution(relative, absolute, QUICK_STEP * self.function.typical[name])
        self.refutation, self.unresolved = None, np.zeros_like(self.unresolved)
        return True

    def admit(self, slack: Array) -> None:
        """Own up that an error within `slack` would have been forgiven."""
        for name, part in self.function.domain.slices.items():
            sizes = np.abs(self.gradients[:, part])
            forgiven = float(np.min(slack[:, part] / sizes, initial=np.inf, where=self.included[part] & (sizes > 0)))
            old = self.resolutions[name]
            self.resolutions[name] = old._replace(relative=max(old.relative, forgiven))

    def _attempts(self) -> Iterator[tuple[Array | None, float | None]]:
        """Yield (the scale of each component's steps, the step if a quick look is to be taken), cheapest first."""
        function = self.function
        if self.step:
            yield np.ones(function.domain.size), None
            return
        if function.precision is FLOAT64:
            yield None, QUICK_STEP
            if self.hurry:  # Edges have huge and tiny values, which steps of their own size suit.
                yield function.scale, QUICK_STEP / 256
            elif not function.affords(200, ELEMENTS_FOR_EVIDENCE):
                yield None, QUICK_STEP / 32
        if not self._pending.any():
            return
        yield function.scale, None
        if self.hurry:
            return
        # Tiny values in a function of ordinary scale need larger steps, and zeros beside a tiny epsilon smaller ones.
        self._pending = self._pending & (function.scale < 1 / 16)
        self._is_wary = True
        yield np.ones(function.domain.size), None
        self._pending = self.unresolved & (function.point == 0)
        yield function.scale * 2.0**-44, None

    def _attempt(self, scale: Array | None, quick_step: float | None) -> None:
        function = self.function
        probes = plan_probes(function, self.gradients, self._pending, scale, self.seed, hurry=self.hurry)
        claims = probes.claims(function, self.gradients)
        slopes = (
            quick_slopes(function, probes, self.upstreams, quick_step) if quick_step else self._careful(probes, claims)
        )
        error = np.maximum(slopes.error, COINCIDENCE * claims.weights)
        if (is_still := (error == COINCIDENCE * claims.weights) & (slopes.value == 0)).any():
            error = np.where(is_still, np.maximum(error, self._dust * claims.strides.max(0)[:, None]), error)
        allowed = error + self._allowance(probes, self.slack)
        if ((np.abs(claims.total - slopes.value) > allowed) & (is_still | (not quick_step))).any():
            allowed = allowed + self._allowance(probes, self._own_error)
        is_close = np.abs(claims.total - slopes.value) <= allowed
        agrees = (is_close & np.isfinite(allowed)).all(1)
        is_sharp = agrees & (error.max(1) <= _SHARP * np.maximum(claims.weights.max(), claims.strides.max(0)))
        if (is_refuted := (~is_close & slopes.is_settled).any(1)).any():
            self.refutation = self._refute(probes, is_refuted, claims.total - slopes.value, scale)

        accepted = is_sharp if quick_step else agrees
        caught = 2 * (allowed + (error * CLOSER_LOOK if quick_step else 0))
        self._resolve(probes, claims, np.where(accepted[:, None], caught, np.nan), slopes.step)
        self.unresolved &= ~probes.mask(accepted)
        self._pending = probes.mask(~is_sharp)
        for name, part in function.domain.slices.items():
            if (
                self.slack is None
                and not self.hurry
                and self.resolutions[name].relative > _BLUNT
                and not self._is_negligible(name)
            ):
                self._pending[part] = self.included[part]

    def _is_negligible(self, name: str) -> bool:
        """Whether both witnesses put the gradient at zero, as when it cancels exactly."""
        absolute, part = self.resolutions[name].absolute, self.function.domain.slices[name]
        if absolute <= _NEGLIGIBLE or ("_own_error" in vars(self) and self._is_own_noise(name)):
            return True
        is_resolved = self.function.holds_choices and absolute * self.function.typical[name] <= _NEGLIGIBLE
        return is_resolved and bool((np.abs(self.gradients[:, part]) <= self._dust).all(where=self.included[part]))

    def _is_own_noise(self, name: str) -> bool:
        part = self.function.domain.slices[name]
        is_within = np.abs(self.gradients[:, part]) <= self._own_error[:, part]
        return self.function.holds_choices and bool(is_within.all(where=self.included[part]))

    @cached_property
    def _dust(self) -> float:
        """What an exact cancellation may leave of the largest gradient."""
        pieces = chunks(slice(0, self.function.domain.size))
        sizes = (
            np.abs(self.gradients[:, chunk]).max(0).max(initial=0.0, where=self.included[chunk]) for chunk in pieces
        )
        return 2.0**-46 * float(max(sizes, default=0.0))

    def _resolve(self, probes: Probes, claims: Claims, caught: Array, steps: Array) -> None:
        """Note, for each input, how small an error the accepted probes (where `caught` is not NaN) would catch."""
        relative = np.fmin.reduce(caught / np.abs(claims.slopes), 2, initial=np.inf)
        absolute = np.where(claims.strides > 0, caught.max(1) / claims.strides, np.nan)
        for position, (name, part) in enumerate(self.function.domain.slices.items()):
            if np.isnan(absolute[position]).all():
                continue
            old, accepted = self.resolutions[name], np.flatnonzero(~np.isnan(absolute[position]))
            best = accepted[relative[position, accepted].argmin()]
            probed = np.count_nonzero(probes.group[part] < probes.total)
            is_whole = old.step is not None and probed == np.count_nonzero(self.included[part])
            worst = float(np.nanmax(absolute[position]))
            self.resolutions[name] = Resolution(
                min(old.relative, float(relative[position, best])),
                min(old.absolute, worst) if is_whole else max(old.absolute, worst),
                old.step or float(steps[best, -1] * claims.strides[position, best]),
                old.is_directional or bool(np.count_nonzero(claims.strides[position]) < probed),
            )

    def _refute(self, probes: Probes, is_refuted: Array, misses: Array, scale: Array | None) -> Comparison | None:
        allowance = self._own_error if self.slack is None else self._own_error + self.slack
        scale = self.function.scale if scale is None else scale
        search = Search(self.function, self.upstreams, self.gradients, allowance, scale, self._careful)
        suspects = [
            search.bisect(probes, probe, misses[probe]) for probe in np.flatnonzero(is_refuted)[:_MOST_BISECTED]
        ]
        return search.confirm(suspects, self.included, is_quick=self.function.precision is FLOAT64 and not self.step)

    def _careful(self, probes: Probes, claims: Claims) -> Slopes:
        return careful_slopes(
            self.function, probes, self.upstreams, self._value_noise, claims.weights, self.step, wary=self._is_wary
        )

    def _allowance(self, probes: Probes, slack: Array | None) -> Array | float:
        """Independent errors in a random direction add up like a random walk, and never to more than their sum."""
        if slack is None:
            return 0.0
        claims = probes._replace(direction=np.abs(probes.direction)).claims(self.function, slack)
        allowance: Array = np.fmin(
            claims.total, 4 * np.sqrt(claims.squares.sum(0)) + claims.total * (claims.total < 1e-140)
        )
        return allowance

    @cached_property
    def _value_noise(self) -> Array:
        return self.function.value_noise(self.function.precision)

    @cached_property
    def _own_error(self) -> Array:
        """The rounding error of the gradients themselves."""
        precision = self.function.precision
        noise = np.array([self.function.own_noise(upstream) for upstream in self.upstreams])
        return rounding_bound(self.gradients, noise, precision)
