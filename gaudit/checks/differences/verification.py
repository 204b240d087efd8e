"""Does a gradient agree with finite differences of its own function?"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaudit.checks.comparison import length, rounding_bound
from gaudit.checks.differences.probes import Claims, Probes, plan_probes
from gaudit.checks.differences.refutation import Estimator, Refutation, Search
from gaudit.checks.differences.slopes import Slopes, careful_slopes, quick_slopes, single_slopes
from gaudit.checks.policy import (
    BLUNT,
    CALLS_FOR_A_SURVEY,
    CLOSER_LOOK,
    COARSE_GLANCE_STEPS,
    COINCIDENCE,
    ELEMENTS_FOR_EVIDENCE,
    MARGIN,
    NEGLIGIBLE,
    QUICK_STEP,
    RESIDUE,
    SHARP,
    Policy,
)
from gaudit.checks.truth.glance import Resolution
from gaudit.checks.truth.truth import Truth
from gaudit.problems.space import chunks
from gaudit.records.dtypes import FLOAT64, Array

_MOST_BISECTED, _MOST_SURVEYED, _SAMPLE, _FIRST_SAMPLE = 8, 2048, 64, 40
_SINGLE_STEP = 2.0**-22  # In float64.
_GROSS_WHEN_COARSE = 4  # So many times what a glance allows.


class _Look(NamedTuple):
    """One pass of finite differences over the components that are still in question."""

    scale: Array | None  # Of each component's steps. None follows each input's typical magnitude.
    quick_step: float | None = None  # None for a careful look, on a ladder of steps.
    is_glance: bool = False  # Whether it takes one difference at that step, which can only bear a probe out.


class Verification:
    """Compares the `included` gradients with finite differences. `slack` is a further allowance for each component.

    At an edge only a fault matters, so fewer probes are used, and a blunt agreement is not sharpened. A gross miss is
    followed up at once, and with few calls, unless a `whole_survey` is wanted.
    """

    def __init__(
        self, truth: Truth, included: Array, policy: Policy, slack: Array | None = None, *, whole_survey: bool = False
    ) -> None:
        self._is_hasty = truth.function.is_costly or not (whole_survey or truth.function.holds_choices)
        self.function, self.upstreams, self.gradients = truth.function, truth.upstreams.rows, truth.gradients
        self.truth = truth
        self.included, self.policy, self.slack, self.step = included, policy, slack, truth.problem.case.step
        self.resolutions = dict.fromkeys(self.function.domain.shapes, Resolution())
        self.unresolved = self.included.copy()  # Components that no probe has borne out.
        self.refutation: Refutation | None = None
        self._pending = self.included  # Components that the next look is to probe.
        self._is_wary = False
        for look in self._looks():
            if self._pending.any() and self.refutation is None:
                self._take(look)
        for name, part in self.function.domain.slices.items():
            self.resolutions[name] = self.resolutions[name]._replace(is_settled=not self.unresolved[part].any())

    def is_done_with(self, name: str) -> bool:
        """Whether no further look at this input was due when a refutation ended the looks."""
        return self.resolutions[name].is_settled and not self._pending[self.function.domain.slices[name]].any()

    def claims_zero(self, name: str) -> bool:
        """Whether the gradient of this input is no more than what an exact cancellation leaves."""
        part = self.function.domain.slices[name]
        claimed, included = self.gradients[:, part], self.included[part]
        is_residue = self.function.holds_choices and (np.abs(claimed) <= self._residue).all(where=included)
        if is_residue or not claimed.any(where=included):
            return True
        return length(claimed[:, included]) <= length(self._own_error[:, part][:, included])

    def _looks(self) -> Iterator[_Look]:
        """Yield the looks to take, cheapest first. Between them, this narrows what is pending."""
        function = self.function
        if self.step:
            yield _Look(np.ones(function.domain.size))
            return
        if function.precision.name == "float32":
            yield from (_Look(function.scale, step, is_glance=True) for step in COARSE_GLANCE_STEPS)
        if function.precision is FLOAT64:
            yield _Look(None, QUICK_STEP)
            if self.policy.at_edge:  # Edges have huge and tiny values, which steps of their own size suit.
                yield _Look(function.scale, QUICK_STEP / 256)
            elif function.is_costly:
                yield _Look(None, QUICK_STEP / 32)
        if not self._pending.any():
            return
        yield _Look(function.scale)
        # Tiny values in a function of ordinary scale need larger steps, and zeros beside a tiny epsilon smaller ones.
        self._pending = self._pending & (function.scale < 1 / 16)
        self._is_wary = True
        yield _Look(np.ones(function.domain.size))
        if self.policy.at_edge:
            return
        self._pending = self.unresolved & (function.point == 0)
        yield _Look(function.scale * 2.0**-44)

    def _take(self, look: _Look) -> None:
        function, is_quick = self.function, look.quick_step is not None
        probes = plan_probes(function, self.gradients, self._pending, look.scale, self.policy)
        claims = probes.claims(function, self.gradients)
        if look.quick_step and look.is_glance:
            self._glance(probes, claims, look.quick_step)
            return
        if look.quick_step:
            slopes = quick_slopes(function, probes, self.upstreams, look.quick_step)
        else:
            slopes = self._careful(probes, claims)
        error, allowed = self._margins(probes, claims, slopes, is_quick=is_quick)

        misses = claims.total - slopes.value
        is_close = np.abs(misses) <= allowed
        if (is_refuted := (~is_close & slopes.is_settled).any(1)).any():
            self.refutation = self._refute(probes, is_refuted, misses, look.scale)
            if self.refutation and self._is_wary and self._shorter_steps_deny(self.refutation):
                self.refutation = None
        elif is_quick:
            self._follow_up(probes, misses, CLOSER_LOOK * allowed, look.scale, _SINGLE_STEP)
        agrees = (is_close & np.isfinite(allowed)).all(1)
        is_sharp = agrees & (error.max(1) <= SHARP * np.maximum(claims.weights.max(), claims.strides.max(0)))
        accepted = is_sharp if is_quick else agrees
        caught = 2 * (allowed + (error * CLOSER_LOOK if is_quick else 0))
        self._resolve(probes, claims, np.where(accepted[:, None], caught, np.nan), slopes.step)
        self.unresolved &= ~probes.mask(accepted)
        self._pending = probes.mask(~is_sharp)
        if self.slack is None and not self.policy.at_edge:
            self._reopen_blunt_inputs()

    def _shorter_steps_deny(self, refutation: Refutation) -> bool:
        """Whether long steps have gone across a cusp, so that steps of each component's own size give another slope."""
        search, (components,), long = self._search(None), np.nonzero(refutation.confirmed), refutation.comparison
        search.measure(components, Estimator(self._careful, can_convict=True))
        is_apart = np.abs(search.numeric - long.reference) > search.bound + long.bound
        return bool((is_apart.any(0) & search.measured & ~search.confirmed)[components].all())

    def _glance(self, probes: Probes, claims: Claims, step: float) -> None:
        """A probe is borne out if it misses by no more than a longer look would allow it."""
        slopes, least = single_slopes(self.function, probes, self.upstreams, self._value_noise, claims.weights, step)
        misses, allowed = claims.total - slopes.value, least / 2
        accepted = ((np.abs(misses) <= allowed) & np.isfinite(allowed)).all(1)
        if step == COARSE_GLANCE_STEPS[-1]:
            self._follow_up(probes, misses, _GROSS_WHEN_COARSE * allowed, self.function.scale, step)
        self._resolve(probes, claims, np.where(accepted[:, None], 4 * allowed, np.nan), slopes.step)
        self.unresolved &= ~probes.mask(accepted)
        self._pending = probes.mask(~accepted)
        if self.slack is None and not self.policy.at_edge:
            self._reopen_blunt_inputs()

    def _margins(self, probes: Probes, claims: Claims, slopes: Slopes, *, is_quick: bool) -> tuple[Array, Array]:
        """Return the error of each slope, and how far its claim may be from it."""
        coincidence = COINCIDENCE * claims.weights
        error = np.maximum(slopes.error, coincidence)
        if (is_still := (error == coincidence) & (slopes.value == 0)).any():  # The output did not move at all.
            error = np.where(is_still, np.maximum(error, self._residue * claims.strides.max(0)[:, None]), error)
        allowed = error + self._allowance(probes, self.slack)
        # The gradient's own rounding is costly to find, so a miss that a careful look may explain does not ask for it.
        is_missed = np.abs(claims.total - slopes.value) > allowed
        if (is_missed & is_still if is_quick else is_missed).any():
            allowed = allowed + self._allowance(probes, self._own_error)
        return error, allowed

    def _reopen_blunt_inputs(self) -> None:
        for name, part in self.function.domain.slices.items():
            # To find that a gradient is zero is costly, and can wait while more looks are due anyway.
            function, resolution = self.function, self.resolutions[name]
            is_due = function.is_costly and self._pending[part].any()
            is_far_from_zero = not function.holds_choices and resolution.absolute * function.typical[name] > NEGLIGIBLE
            if resolution.relative > BLUNT and (is_due or is_far_from_zero or not self.claims_zero(name)):
                self._pending[part] = self.included[part]

    @cached_property
    def _residue(self) -> float:
        """What an exact cancellation may leave of the largest gradient."""
        parts = chunks(slice(0, self.function.domain.size))
        sizes = (np.abs(self.gradients[:, part]).max(initial=0.0, where=self.included[part]) for part in parts)
        return RESIDUE * float(max([self.truth.largest_elsewhere, *sizes]))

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

    def _refute(self, probes: Probes, is_refuted: Array, misses: Array, scale: Array | None) -> Refutation | None:
        """Survey as many components as is affordable, for the diagnosis, and look closely at the worst."""
        function, search, refuted = self.function, self._search(scale), np.flatnonzero(is_refuted)[:_MOST_BISECTED]
        careful, is_fine = Estimator(self._careful, can_convict=True), function.precision is FLOAT64 and not self.step
        quick = Estimator(lambda probes, _: quick_slopes(function, probes, self.upstreams), CLOSER_LOOK)
        halving = (
            careful
            if function.affords(2000, ELEMENTS_FOR_EVIDENCE)
            else self._single(QUICK_STEP / 128)
            if is_fine
            else careful
        )
        most = int(min(_MOST_SURVEYED, ELEMENTS_FOR_EVIDENCE / 6 / function.cost)) // (1 if is_fine else 8)
        others = self._surveyed(np.flatnonzero(self.included), most, _SAMPLE)
        worst = search.worst_of_each_input(
            others, search.measure(others, quick if is_fine else Estimator(self._settled))
        )
        # Bisecting every probe names every wrong input. Where that is dear, the first proof of a fault is enough.
        for some in refuted[:, None] if function.is_costly else [refuted]:
            search.measure(
                np.union1d(worst, [search.bisect(probes, each, misses[each], halving) for each in some]), careful
            )
            if refutation := search.refutation():
                return refutation
            worst = worst[:0]
        return None

    def _follow_up(self, probes: Probes, misses: Array, gross: Array, scale: Array | None, step: float) -> None:
        """Narrow the worst probe down at once, if it misses grossly. That spares the closer looks at all the others."""
        excess = np.fmax.reduce(np.abs(misses) / gross, 1, initial=0.0)
        if not (self._is_hasty and (excess > 1).any()):
            return
        search, probe, function = self._search(scale), int(excess.argmax()), self.function
        (members,) = np.nonzero(probes.group == probe)
        suspect = members[len(members) // 2]  # A fault that is everywhere needs no search.
        if len(members) > 1 and not search.measure(np.array([suspect]), self._single(step)) > _GROSS_WHEN_COARSE:
            suspect = search.bisect(probes, probe, misses[probe], self._single(step))
        if not search.measure(np.array([suspect]), Estimator(self._careful, can_convict=True)) > 1:
            return
        part = next(part for part in function.domain.slices.values() if part.start <= suspect < part.stop)
        single = self._single(step if function.precision is FLOAT64 else search.step)
        most = int(min(CALLS_FOR_A_SURVEY, ELEMENTS_FOR_EVIDENCE / 3 / function.cost)) // 2
        for count in (
            min(most, _FIRST_SAMPLE),
            most - _FIRST_SAMPLE,
        ):  # A fault that is everywhere has no place to find.
            others = part.start + np.flatnonzero((self.included & ~search.measured)[part])
            if count <= 0 or (search.measure(self._surveyed(others, count, count), single) > 1).all():
                break
        search.forget_the_blunt()
        self.refutation = search.refutation()

    def _surveyed(self, components: Array, most: int, sample: int) -> Array:
        """All of them if there are at `most` so many. Else a sample, and the largest, where a factor shows best."""
        if len(components) <= most:
            return components
        some = np.random.default_rng(0).choice(components, min(most, sample), replace=False)
        return np.union1d(some, components[np.abs(self.gradients[-1, components]).argmax()])

    def _search(self, scale: Array | None) -> Search:
        allowance = self._own_error if self.slack is None else self._own_error + self.slack
        return Search(self.function, self.gradients, allowance, self.function.scale if scale is None else scale)

    def _single(self, step: float) -> Estimator:
        def slopes(probes: Probes, claims: Claims) -> Slopes:
            return single_slopes(self.function, probes, self.upstreams, self._value_noise, claims.weights, step)[0]

        return Estimator(slopes, MARGIN)

    def _careful(self, probes: Probes, claims: Claims) -> Slopes:
        return careful_slopes(
            self.function, probes, self.upstreams, self._value_noise, claims.weights, self.step, wary=self._is_wary
        )

    def _settled(self, probes: Probes, claims: Claims) -> Slopes:
        slopes = self._careful(probes, claims)
        return slopes._replace(error=np.where(slopes.is_settled, slopes.error, np.inf))

    def _allowance(self, probes: Probes, slack: Array | None) -> Array | float:
        """Independent errors in a random direction add up like a random walk, and never to more than their sum."""
        if slack is None:
            return 0.0
        claims = probes._replace(direction=np.abs(probes.direction)).claims(self.function, slack)
        walk, squares_underflow = 4 * np.sqrt(claims.squares.sum(0)), claims.total < 1e-140
        allowance: Array = np.fmin(claims.total, walk + claims.total * squares_underflow)
        return allowance

    @cached_property
    def _value_noise(self) -> Array:
        return self.function.noise_in(self.function.precision)

    @cached_property
    def _own_error(self) -> Array:
        """The rounding error of the gradients themselves."""
        noise = np.array([self.function.own_noise(upstream) for upstream in self.upstreams])
        return rounding_bound(self.gradients, noise, self.function.precision)
