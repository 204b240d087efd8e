"""The one numerical decision of `gaudit step`: is this gradient the true one, but for rounding?"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm

from gaudit.records.dtypes import FLOAT64, Precision
from gaudit.records.results import CheckVerdict

_LARGEST_HIDDEN_ERROR = 0.25
_SHARES = {"float32": 1.5e-5, "float64": 2.3e-11}  # Any other arithmetic gets one roundoff.


class Verdict(NamedTuple):
    verdict: CheckVerdict
    error: float  # As a share of the true gradient's norm.
    detectable_error: float  # Likewise. Both are absolute if `rules` has `zero`.
    rules: tuple[str, ...] = ()


def compare(actual: Tensor, true: Tensor, in_dtype: Callable[[], Sequence[Tensor]], precision: Precision) -> Verdict:
    """Judge one gradient. `in_dtype` gives the errors of replays in the program's dtypes, the first at this very point.

    Each of those costs a replay, so no more are taken than it needs to pass.
    """
    true = _as_matrix(true.double())
    error, size = _as_matrix(actual) - true, float(vector_norm(true))
    distance, share = float(vector_norm(error)), _SHARES.get(precision.name, precision.roundoff)
    if not math.isfinite(size + distance):
        return Verdict("inconclusive" if actual.isfinite().all() else "fail", math.inf, math.inf)
    if not size + distance:
        return Verdict("pass", 0.0, 0.0, ("zero",))
    for noise in _growing(in_dtype, torch.zeros(1, 1).expand_as(true)):
        bound = share * size + _margin(4, true.numel()) * float(vector_norm(noise, dtype=torch.float64))
        is_zero = size <= (bound - share * size) * max(1e-6, 8 * FLOAT64.roundoff / precision.roundoff)
        if is_zero and distance <= 4 * bound:  # What is left of a cancellation has no pattern to hold it to.
            return Verdict("pass", distance, 4 * bound, ("zero",))
        if distance <= bound and _is_even(error, true, noise, share, precision):
            detectable, rules = (bound + distance) / size, ("truth-in-dtype",) * (bound > share * size)
            verdict: CheckVerdict = "pass" if detectable <= _LARGEST_HIDDEN_ERROR else "inconclusive"
            return Verdict(verdict, distance / size, detectable, rules)
    if is_zero:
        return Verdict("fail", distance, 4 * bound, ("zero",))
    return Verdict("fail", distance / size, bound / size)


def _growing(in_dtype: Callable[[], Sequence[Tensor]], noise: Tensor) -> Iterable[Tensor]:
    """Yield no noise, and then each component's largest error in ever more replays."""
    yield noise
    for errors in in_dtype():
        yield (noise := torch.maximum(noise, _as_matrix(errors).abs().nan_to_num(0.0, 0.0)))


def _is_even(error: Tensor, true: Tensor, noise: Tensor, share: float, precision: Precision) -> bool:
    """Whether no row, column or component is far more wrong than its own size and its own noise explain."""
    typical = torch.zeros((), dtype=torch.float64)
    for axis in (0, 1):
        errors, sizes, noises = (vector_norm(each, dim=axis, keepdim=True) for each in (error, true, noise))
        length = true.shape[axis]
        floor = 16 * precision.accumulator_roundoff * float(sizes.max()) + precision.underflow * math.sqrt(length)
        bounds = 8 * share * sizes + _margin(8, length) * noises + floor
        if length >= 4 and (errors > bounds).any():
            return False
        if length >= min(4, max(true.shape)):
            typical = torch.maximum(typical, bounds / math.sqrt(length))
    return bool((error.abs() <= true.abs().mul_(2 * share).add_(typical).add_(noise, alpha=8)).all())


def _margin(least: float, components: int) -> float:
    """The fewer the components, the more their noise varies from one run to the next."""
    return least + 12 / math.sqrt(components)


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor) if tensor.ndim > 1 else 1, -1)
