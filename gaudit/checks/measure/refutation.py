"""From a probe that disagrees to components that are wrong on their own. Only those make a failure."""

from collections.abc import Callable, Sequence

import numpy as np

from gaudit.checks.comparison import Comparison
from gaudit.checks.measure.differences import Slopes, careful_slopes, quick_slopes
from gaudit.checks.measure.probes import Claims, Probes, single_probes
from gaudit.checks.policy import CLOSER_LOOK, COINCIDENCE, ELEMENTS_FOR_EVIDENCE, QUICK_STEP
from gaudit.checks.truth.differentiable import Differentiable
from gaudit.records.dtypes import Array

_MOST_SINGLES, _SAMPLE, _CONFIRMED_PER_INPUT = 2048, 64, 4


class Search:
    """`allowance` is how far each component may be off, beside the error of the differences themselves."""

    def __init__(
        self,
        function: Differentiable,
        upstreams: Array,
        gradients: Array,
        allowance: Array,
        scale: Array,
        careful: Callable[[Probes, Claims], Slopes],
    ) -> None:
        self.function, self.upstreams, self.gradients = function, upstreams, gradients
        self.allowance, self.scale, self.careful = allowance, scale, careful
        self.numeric, self.bound = np.zeros((2, *gradients.shape))
        self.measured = np.zeros(function.domain.size, bool)

    def bisect(self, probes: Probes, probe: int, miss: Array) -> int:
        """Halve a refuted probe, keeping the half that misses by more, down to one component."""
        function, members = self.function, np.flatnonzero(probes.group == probe)
        while len(members) > 1:
            first, second = np.array_split(members, 2)
            half = Probes(np.ones(len(probes.group), np.int8), probes.direction, 1)
            half.group[first] = 0
            claims = half.claims(function, self.gradients)
            if function.affords(2000, ELEMENTS_FOR_EVIDENCE):
                slopes = self.careful(half, claims)
            else:
                slopes = quick_slopes(function, half, self.upstreams, QUICK_STEP / 8)
            first_miss = (claims.total - slopes.value)[0]
            is_in_first = np.abs(first_miss).max() >= np.abs(miss - first_miss).max()
            members, miss = (first, first_miss) if is_in_first else (second, miss - first_miss)
        return int(members[0])

    def confirm(self, suspects: Sequence[int], included: Array, *, is_quick: bool) -> Comparison | None:
        """Survey as many components as is affordable, for the diagnosis, and look closely at the worst."""
        function, others = self.function, np.flatnonzero(included)
        affordable = int(min(_MOST_SINGLES, ELEMENTS_FOR_EVIDENCE / 6 / function.cost)) // (1 if is_quick else 8)
        if len(others) > affordable:
            others = np.random.default_rng(0).choice(others, min(affordable, _SAMPLE), replace=False)
        excess = self._measure(others, is_quick)
        worst = set(suspects)
        for part in function.domain.slices.values():
            (own,) = np.nonzero((others >= part.start) & (others < part.stop) & (excess > 1))
            worst.update(others[own[np.argsort(-excess[own])[:_CONFIRMED_PER_INPUT]]])

        closely, confirmed = np.array(sorted(worst)), np.zeros(function.domain.size, bool)
        confirmed[closely] = self._measure(closely, is_quick=False) > 1
        if not confirmed.any():
            return None
        agrees = (np.abs(self.numeric - self.gradients) <= self.bound).all(0)
        for part in function.domain.slices.values():  # A survey alone convicts no input.
            self.measured[part] &= confirmed[part].any() | agrees[part]
        return Comparison.of(self.gradients, self.numeric, self.bound, self.measured)

    def _measure(self, components: Array, is_quick: bool) -> Array:
        """Fill in the evidence at these components, and return how many times its bound each is off."""
        singles = single_probes(components, self.scale)
        claims = singles.claims(self.function, self.gradients)
        slopes = quick_slopes(self.function, singles, self.upstreams) if is_quick else self.careful(singles, claims)
        stride = singles.direction[components]
        error = np.maximum(slopes.error, COINCIDENCE * claims.weights) * (CLOSER_LOOK if is_quick else 1)
        self.numeric[:, components] = slopes.value.T / stride
        self.bound[:, components] = error.T / stride + self.allowance[:, components]
        self.measured[components] = (np.isfinite(slopes.error) if is_quick else slopes.is_settled).all(1)
        misses = np.abs(self.numeric[:, components] - self.gradients[:, components])
        return np.where(self.measured[components], (misses / self.bound[:, components]).max(0), 0.0)


def pinpoint(
    function: Differentiable, upstreams: Array, gradients: Array, probes: Probes, probe: int, miss: Array
) -> int | None:
    """Where one component causes a probe's whole miss, a ramp along the probe misses by the ramp's height there."""
    members, row = np.flatnonzero(probes.group == probe), int(np.abs(miss).argmax())
    while len(members) > 1:
        ramp = Probes(np.ones(len(probes.group), np.int8), probes.direction.astype(float), 1)
        ramp.group[members] = 0
        ramp.direction[members] *= np.linspace(0, 1, len(members))
        slopes = quick_slopes(function, ramp, upstreams[[row]], QUICK_STEP / 8)
        height = (ramp.claims(function, gradients[[row]]).total - slopes.value).item() / miss[row]
        doubt = max(slopes.error.item() / abs(miss[row]), 1 / CLOSER_LOOK**2)
        if not doubt < 1 / 8:
            return None
        members = members[np.abs(np.linspace(0, 1, len(members)) - height) <= doubt]
    return int(members[0]) if len(members) else None


def error_by_step(
    function: Differentiable, upstream: Array, component: int, claimed: float
) -> tuple[tuple[float, float], ...]:
    """How far plain central differences at one component are from a claimed value, at each step."""
    if not np.isfinite(claimed) or not function.affords(50, ELEMENTS_FOR_EVIDENCE):
        return ()
    probes = single_probes(np.array([component]), function.scale)
    slopes = careful_slopes(function, probes, upstream[None], np.zeros(function.codomain.size), np.zeros((1, 1)))
    stride = probes.direction[component]
    return tuple(
        (float(step * stride), float(abs(central.item() / stride - claimed))) for step, central in slopes.by_step
    )
