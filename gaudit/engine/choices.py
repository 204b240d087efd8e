"""Primitives with no gradient: comparisons, rounding, argmax, and values held constant.

A piecewise function selects on one of these. Holding them fixed in a replay leaves a smooth function.
"""

from collections.abc import Callable

import numpy as np

from gaudit.engine.graph import Primitive, Role
from gaudit.records.dtypes import Array, round_to


def choice(name: str, kernel: Callable[..., Array]) -> Primitive:
    """Define an elementwise primitive that is constant between jumps."""
    return Primitive(name, Role.CHOOSES, kernel, elementwise=True)


def _keeping_integers(ufunc: np.ufunc) -> Callable[[Array], Array]:
    return lambda x: ufunc(x) if x.dtype.kind == "f" else x


less = choice("less", np.less)
less_equal = choice("less_equal", np.less_equal)
equal = choice("equal", np.equal)
isnan = choice("isnan", np.isnan)
isfinite = choice("isfinite", np.isfinite)
bitwise_and = choice("and", np.bitwise_and)
bitwise_or = choice("or", np.bitwise_or)
bitwise_xor = choice("xor", np.bitwise_xor)
invert = choice("invert", np.invert)
sign = choice("sign", np.sign)
floor = choice("floor", _keeping_integers(np.floor))
ceil = choice("ceil", _keeping_integers(np.ceil))
rint = choice("rint", _keeping_integers(np.rint))
trunc = choice("trunc", _keeping_integers(np.trunc))
floor_divide = choice("floor_divide", np.floor_divide)
to_int = choice("to_int", lambda x: x.astype(np.int64))
wrap = choice("wrap", lambda x, dtype: x.astype(dtype).astype(np.int64))  # Overflows as a narrow integer type does.
to_bool = choice("to_bool", lambda x: x != 0)
# 1 in the upper left quadrant, -1 in the lower left, and 0 on the right. Zeros count by their signs.
half_turns = choice("half_turns", lambda y, x: np.where(np.signbit(x), np.copysign(1.0, y), 0.0))
# 1 where a is larger or NaN, 0 where b is, and a half at a tie: the share of a in `mix`.
share_of_larger = choice("share_of_larger", lambda a, b: ((a > b) | (a != a)) + 0.5 * (a == b))


def _running_argmax(x: Array) -> Array:
    leads = (x == np.maximum.accumulate(x, -1)) | (x != x)
    return np.maximum.accumulate(np.where(leads, np.arange(x.shape[-1]), 0), -1)


# These work along the last axis, and count NaN as the largest value.
argmax = Primitive("argmax", Role.CHOOSES, lambda x: x.argmax(-1, keepdims=True))
argsort = Primitive("argsort", Role.CHOOSES, lambda x: x.argsort(-1, kind="stable"))
running_argmax = Primitive("running_argmax", Role.CHOOSES, _running_argmax)  # The last of equal values.
is_largest = Primitive("is_largest", Role.CHOOSES, lambda x: (x == x.max(-1, keepdims=True)) | (x != x))

stop_gradient = Primitive("stop_gradient", Role.FREEZES, lambda x: x, elementwise=True)
exact_remainder = Primitive("exact_remainder", Role.FREEZES, np.remainder, elementwise=True)
# What rounding to `dtype` adds to a value.
rounding_error = Primitive(
    "rounding_error",
    Role.FREEZES,
    lambda x, dtype: np.where(np.isfinite(x), round_to(x, dtype) - x, 0.0),
    elementwise=True,
)


def _peak(x: Array, axes: tuple[int, ...]) -> Array:
    largest = np.max(x.astype(float, copy=False), tuple(axis + 1 for axis in axes), keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(largest), largest, 0.0)


def _binary_scale(x: Array, axes: tuple[int, ...]) -> Array:
    scale: Array = np.ldexp(1.0, np.frexp(_peak(np.abs(x), axes))[1] - 1)
    return scale


# A power of two near the largest magnitude over non-negative `axes`. Dividing by it is exact, and averts overflow.
binary_scale = Primitive("binary_scale", Role.CANCELS, _binary_scale)
# The largest value over non-negative `axes`, or 0 if that is not finite: for shifts and scales that cancel out.
peak = Primitive("peak", Role.CANCELS, _peak)
