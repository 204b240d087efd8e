"""Functions with no graph to look into: a plain PyTorch reference, and a subject that is its own only witness."""

import math
from collections.abc import Callable

import numpy as np

from gaudit.checks.comparison import MEANINGFUL, rms, typical_sizes
from gaudit.checks.views.differentiable import Differentiable
from gaudit.checks.views.subject_function import SubjectFunction
from gaudit.engine.noise import DISTURBANCE, SAMPLES
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Array, Precision
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.subjects.protocol import Disturbance

_POINTS_ON_A_LINE = 10
_FOURTH_DIFFERENCE_GAIN = math.sqrt(70)  # Of independent errors.
_SENSITIVITY_SAMPLES = 6


class Opaque(SubjectFunction):
    def value_wavering(self, precision: Precision) -> Array:
        return self._largest_jump(self.values, precision)

    def gradient_wavering(self, upstream: Array, precision: Precision) -> Array:
        return self._largest_jump(lambda points: self.gradients_at(points, upstream), precision)

    def _largest_jump(self, evaluate: Callable[[Array], Array], precision: Precision) -> Array:
        """Opposite steps of a few roundings cancel on a smooth piece, and leave the jump where one crosses a choice."""
        _, which = np.unique(self.point, return_inverse=True)  # Equal values move together, so ties stay ties.
        normal = np.random.default_rng(0).standard_normal((SAMPLES, which.max(initial=0) + 1))[:, which]
        steps = 3 * precision.roundoff * normal * _finite(self.point)
        sides = evaluate(self.point + steps) + evaluate(self.point - steps)
        largest: Array = np.abs(_finite(sides - 2 * evaluate(self.point[None]))).max(0)
        return largest


class BlackBox(Opaque):
    """Its rounding error is measured from outside: from how rough it is, and how much it reacts to its inputs."""

    def value_noise(self, precision: Precision) -> Array:
        spacing = {"float64": 2.0**-20, "float32": 2.0**-16}.get(self.precision.name, 2.0**-6)
        line = self._line(spacing)
        value = _finite(self.value)
        # An output that does not move may be stuck on a rounding of terms as large as the inputs, or as 1.
        floor = rms(value) + (line == line[0]).all(0) * max(rms(self.point), 1.0)
        own = np.fmax(_roughness(line), self.precision.roundoff * (np.abs(value) + floor))
        if precision is self.precision:
            return np.ravel(own)
        noise: Array = own + precision.roundoff * rms(value) + self._reaction(self.values, self.value, precision)
        return noise

    def gradient_noise(self, upstream: Array, precision: Precision) -> Array:
        if len(upstream) > 1 and (upstream == 1).all():  # Under ones the terms may cancel, but not their rounding.
            signs = np.random.default_rng(0).choice([-1.0, 1.0], len(upstream))
            return np.maximum(self._gradient_noise(upstream, precision), self._gradient_noise(signs, precision))
        return self._gradient_noise(upstream, precision)

    def _gradient_noise(self, upstream: Array, precision: Precision) -> Array:
        (gradient,) = self.gradients(upstream[None])
        noise = precision.roundoff * typical_sizes(self.domain, gradient)
        if precision is self.precision:
            return noise
        shaken = upstream * (1 + precision.roundoff * np.random.default_rng(0).standard_normal((4, len(upstream))))
        by_upstream = np.sqrt(np.square(self.gradients(shaken) - gradient).mean(0))
        noise += by_upstream + self._reaction(lambda points: self.gradients_at(points, upstream), gradient, precision)
        return noise

    def finest(self, like: Differentiable | None = None) -> "BlackBox":
        """The same subject in the widest dtype that it accepts, marked with how finely it then really computes.

        `like` is the same subject at other inputs, where that was found out already.
        """
        if isinstance(like, BlackBox):
            same = self.with_setting(dtype=like.setting.dtype).at(self.point)
            same.precision = like.precision
            return same
        own = PRECISIONS[self.problem.dtype]
        for dtype in ("float64", "float32"):
            if PRECISIONS[dtype].roundoff <= own.roundoff:
                try:
                    wide = self.with_setting(dtype=dtype).at(self.point)
                    wide.gradients(np.ones((1, self.codomain.size)))
                except (SubjectError, Unsupported):
                    continue
                if dtype != own.name and self.subject.drew_random_numbers() and not self._is_same_draw(wide):
                    continue
                wide.precision = wide._measured_precision(own)
                return wide
        narrow = self.at(self.point)
        narrow.precision = own
        return narrow

    def _is_same_draw(self, wide: "BlackBox") -> bool:
        """A dropout mask is the same in any dtype, but `randn_like` gives other numbers."""
        return rms(self.at(self.point).value - wide.value) <= MEANINGFUL * rms(wide.value)

    def _measured_precision(self, own: Precision) -> Precision:
        moves = (self._line(2.0**-6, 2) != self.value).any(0) & np.isfinite(self.value)

        def resolves(spacing: float) -> bool:
            return not moves.any() or (self._line(spacing, 2) != self.value).any(0)[moves].mean() > 0.2

        if self.setting.dtype == "float64" and resolves(2.0**-36):
            relative = (_roughness(self._line(2.0**-20)) / np.maximum(np.abs(self.value), rms(self.value)))[moves]
            if not np.isfinite(relative).any() or np.median(relative[np.isfinite(relative)]) < 2.0**-34:
                return FLOAT64
        if resolves(2.0**-18):
            return PRECISIONS["float32"]
        return own if own.roundoff > PRECISIONS["float32"].roundoff else PRECISIONS["bfloat16"]

    def _line(self, spacing: float, count: int = _POINTS_ON_A_LINE) -> Array:
        """Values at even steps to one side, so that a kink at the point itself does not look like noise."""
        direction = self.scale * np.random.default_rng(0).uniform(0.5, 1, self.domain.size)
        return self.values(self.point + spacing * np.arange(1, count + 1)[:, None] * direction)

    def _reaction(self, evaluate: Callable[[Array], Array], exact: Array, precision: Precision) -> Array:
        normal = np.random.default_rng(0).standard_normal((_SENSITIVITY_SAMPLES, self.domain.size))
        changes = _finite(evaluate(self.point * (1 + precision.roundoff * normal)) - exact)
        reaction: Array = np.hypot.reduce(changes) / math.sqrt(len(changes))
        return reaction


class Reference(Opaque):
    """Runs in float64, and can disturb each of its own operations, so it bounds rounding as sharply as a graph."""

    def value_noise(self, precision: Precision) -> Array:
        noise = self._noise(precision, None)
        if precision is self.precision:  # Finite differences cannot see what a large output absorbs in its rounding.
            noise += precision.roundoff * rms(self.value)
        return noise

    def gradient_noise(self, upstream: Array, precision: Precision) -> Array:
        return self._noise(precision, upstream)

    def _noise(self, precision: Precision, upstream: Array | None) -> Array:
        runs = [self, *(self.with_setting(disturbance=Disturbance(precision, seed)) for seed in range(SAMPLES))]
        answers = [run.ask(self.point, upstream) for run in runs]
        exact, *disturbed = (answer.value if upstream is None else answer.gradient for answer in answers)
        noise: Array = np.hypot.reduce(disturbed - exact) / math.sqrt(SAMPLES) * (precision.roundoff / DISTURBANCE)
        return noise


def _roughness(line: Array) -> Array:
    roughness: Array = np.hypot.reduce(np.diff(line, 4, axis=0)) / math.sqrt(len(line) - 4) / _FOURTH_DIFFERENCE_GAIN
    return roughness


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
