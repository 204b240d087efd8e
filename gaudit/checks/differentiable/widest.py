"""The run of a reference or a black box that serves as the truth: in the widest dtype in which it is still itself."""

from contextlib import suppress

import numpy as np

from gaudit.checks.comparison import finite, length, rms
from gaudit.checks.differentiable.base import FURTHER
from gaudit.checks.differentiable.code import SubjectFunction, roughness
from gaudit.checks.policy import GLANCE_STEPS, SHARES_BETWEEN_CALLS, share_of
from gaudit.records.dtypes import FLOAT64, PRECISIONS, Precision, round_to
from gaudit.records.errors import SubjectError, Unsupported
from gaudit.subjects.wrappers.factors import differ_by_phases

_FLOAT32 = PRECISIONS["float32"]
_LARGE = 1 << 22  # Components.


def widest_reference(reference: SubjectFunction) -> SubjectFunction:
    """It runs in float64, unless it then draws other random numbers."""
    plain = reference.with_setting(layout="contiguous", upstream_layout="contiguous", threads=None, is_reference=True)
    wide = plain.with_setting(dtype="float64").at(plain.point)
    if not wide.subject.can_stay_wide:  # It may cast to a narrower type inside.
        wide = _computing_in(wide, _measured(wide))
    if plain.problem.dtype == "float64" or not plain.subject.drew_random_numbers():
        return wide
    return wide if _agrees(narrow := plain.at(plain.point), wide) else _computing_in(narrow, _measured(narrow))


def widest_black_box(narrow: SubjectFunction, like: SubjectFunction | None = None) -> SubjectFunction:
    """`narrow` has been run as it is stated. `like` is the result at other inputs, where this was found out already."""
    if like:
        wide = narrow.with_setting(dtype=like.setting.dtype, stays_wide=like.setting.stays_wide)
        wide = wide if wide.setting == narrow.setting else wide.at(wide.point)
        if not _has_other_signs(narrow, wide):
            return _computing_in(wide, like.precision)
    own, narrow = PRECISIONS[narrow.problem.dtype], narrow.with_setting()
    if narrow.domain.size > _LARGE and (wider := _without_narrow_casts(narrow.with_setting(dtype="float64"), narrow)):
        return wider  # Whether it has any casts is not worth a run.
    for dtype in (name for name in ("float64", "float32") if PRECISIONS[name].roundoff <= own.roundoff):
        with suppress(SubjectError, Unsupported):
            wide = narrow.with_setting(dtype=dtype)
            is_mixed = any(each.is_float and each.dtype != dtype for each in narrow.problem.inputs.values())
            is_same = _agrees(narrow, wide := wide.at(wide.point) if is_mixed or not wide.is_as_stated else wide)
            if is_same and (wider := _without_narrow_casts(wide, wide)):
                return wider
            wide.try_backward()
            if is_same:
                return _computing_in(wide, _measured(wide))
            narrow.differs_when_wider = True
    return _computing_in(narrow, own if own.is_half else _measured(narrow))


def _without_narrow_casts(wide: SubjectFunction, known: SubjectFunction) -> SubjectFunction | None:
    """Much code calls `.float()`, and so computes in float32 even when it is given float64."""
    if not (wide.setting.dtype == "float64" != wide.problem.dtype and wide.subject.can_stay_wide):
        return None
    with suppress(SubjectError, Unsupported):
        wider = wide.with_setting(stays_wide=True).at(wide.point)
        is_other = not np.array_equal(wider.value, known.value, equal_nan=True)
        if is_other and _agrees(known, wider) and _measured(wider) is FLOAT64:
            wider.try_backward()
            return _computing_in(wider, FLOAT64)
    return None


def _computing_in(function: SubjectFunction, precision: Precision) -> SubjectFunction:
    function.precision = precision
    return function


def _has_other_signs(narrow: SubjectFunction, wide: SubjectFunction) -> bool:
    """A decomposition may give a vector another sign in another dtype."""
    return differ_by_phases(narrow.first.natural_outputs, wide.first.natural_outputs)


def _agrees(narrow: SubjectFunction, wide: SubjectFunction) -> bool:
    """A kernel may read any memory as its own dtype, or draw other random numbers in another."""
    is_finite, own = np.isfinite(narrow.value), PRECISIONS[narrow.problem.dtype]
    difference, size = length((narrow.value - wide.value)[is_finite]), length(narrow.value[is_finite])
    if difference <= SHARES_BETWEEN_CALLS * share_of(own) * size + own.underflow * is_finite.size:
        return True
    if _has_other_signs(narrow, wide):
        return False
    # A larger difference is rounding only if it changes from one input to the next, in any arithmetic down to bfloat16.
    spacing = PRECISIONS["bfloat16"].roundoff
    bends = np.diff(narrow.line(spacing, 5) - wide.line(spacing, 5), 2, axis=0)
    return difference <= 2 * length(finite(bends))


def _is_plainly_fine(function: SubjectFunction) -> bool:
    """Whether most outputs move, and more smoothly than float32 could. A glance uses the same two runs."""
    moving, value = dict.fromkeys(function.domain.shapes), function.value
    near, far = function.ahead(GLANCE_STEPS[0], moving) - value
    # A deep model bends more. Among many outputs, float32 does not look that smooth by chance.
    is_smooth = np.abs(far - FURTHER * near) < (2.0**-29 if len(value) > 64 else 2.0**-34) * np.maximum(
        np.abs(value), rms(value)
    )
    return bool(2 * np.count_nonzero(is_smooth & (near != 0)) > len(value))


def _measured(function: SubjectFunction) -> Precision:
    """How finely code really computes, whatever dtype it is given."""
    value, given = function.value, PRECISIONS[function.setting.dtype or function.problem.dtype]
    if given is FLOAT64 and _is_plainly_fine(function):
        return FLOAT64
    line = function.line(2.0**-6, 2)
    moves, is_finer = (line != value).any(0) & np.isfinite(value), (round_to(line, "float32") != finite(line)).any()
    if not finite(
        function.gradients_at(function.point[None], np.random.default_rng(0).uniform(0.5, 1, len(value)))
    ).any():
        if (is_finer and (function.line(2.0**-16, 1) != value).any()) or 2 * moves.sum() <= len(
            value
        ):  # It is flat here, or has stairs that are wider than any rounding.
            return given
    elif not moves.any():  # It claims a slope, so it may be too coarse to move.
        return _FLOAT32 if given is FLOAT64 and not is_finer else given

    def resolves(spacing: float) -> bool:
        return bool((function.line(spacing, 2) != value).any(0)[moves].mean() > 0.2)

    if given is FLOAT64 and resolves(2.0**-36):
        relative = (roughness(function.line(2.0**-20)) / np.maximum(np.abs(value), rms(value)))[moves]
        if not np.isfinite(relative).any() or np.median(relative[np.isfinite(relative)]) < 2.0**-34:
            return FLOAT64
    if resolves(2.0**-18):
        return _FLOAT32
    own = PRECISIONS[function.problem.dtype]
    return own if own.is_half else PRECISIONS["bfloat16"]
