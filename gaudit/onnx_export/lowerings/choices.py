"""Comparisons, rounding and conversions. They stay nodes, so the model decides them anew at each input."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from gaudit.onnx_export.wires import Wire, alike, equal, logical, maximum, minimum, where
from gaudit.onnx_import.numbers import limits
from gaudit.onnx_import.tensors import kind_of
from gaudit.records.errors import Refusal


def is_nan(x: Wire) -> Wire:
    return x.to("f").op("IsNaN", kind="b")


def is_finite(x: Wire) -> Wire:
    return abs(x.to("f")) < math.inf


def has_sign_bit(x: Wire) -> Wire:
    return (x < 0) | (1.0 / x < 0)


def clip(x: Wire, low: float, high: float) -> Wire:
    return minimum(maximum(x, low), high)


def _rounding(op_type: str) -> Callable[..., Wire]:
    return lambda x, dtype="float64": x.rounded(dtype).op(op_type) if x.kind == "f" else x


def _trunc(x: Wire) -> Wire:
    return where(x < 0, x.op("Ceil"), x.op("Floor")) if x.kind == "f" else x


def _divmod(a: Wire, b: Wire) -> tuple[Wire, Wire]:
    """As Python's. For floating-point numbers, ONNX has only the remainder with the sign of `a`."""
    a, b = alike(a, b, least="i")
    if a.kind == "i":
        return (a - a % b) / b, a % b
    rest = a.op("Mod", b, fmod=1)
    is_opposite = rest.op("Sign") * b < 0
    return ((a - rest) / b).op("Round") - is_opposite, where(is_opposite, rest + b, rest)


def _argsort(x: Wire) -> Wire:
    """Of equal values, TopK takes the first first."""
    return alike(x, least="i")[0].op("TopK", [x.shape[-1]], kind="i", unused_outputs=1, largest=0)


def argmax(x: Wire, keepdims: int = 1) -> Wire:
    return alike(x, least="i")[0].op("ArgMax", kind="i", axis=-1, keepdims=keepdims)


def _is_largest(x: Wire) -> Wire:
    (x,) = alike(x, least="i")
    return equal(x, x.op("ReduceMax", [-1])) | is_nan(x)


def _peak(x: Wire, axes: Sequence[int]) -> Wire:
    largest = x.to("f").op("ReduceMax", axes, noop_with_empty_axes=1)
    return where(is_finite(largest), largest, 0.0)


def _binary_scale(x: Wire, axes: Sequence[int]) -> Wire:
    largest = _peak(abs(x), axes)
    exponent = (largest.op("Log") / math.log(2)).op("Ceil") - 1
    return where(largest > 0, maximum(x.draft.constant(2.0) ** exponent, largest / 4), 0.5)


def _quantize(x: Wire, scale: Wire, zero_point: Wire, dtype: str, precision: str, saturate: bool = True) -> Wire:
    if kind_of(dtype) == "float":
        raise Refusal(f"it rounds to {dtype}")
    steps = (x.to("f") / scale).rounded(precision).op("Round")
    return clip(where(is_nan(steps), 0.0, steps) + zero_point, *limits(dtype))


def _shift(x: Wire, amount: Wire, ufunc: np.ufunc, dtype: str) -> Wire:
    direction = "LEFT" if ufunc is np.left_shift else "RIGHT"
    return x.cast("uint64").op("BitShift", amount.cast("uint64"), direction=direction).cast(dtype).back()


LOWERINGS: dict[str, Callable[..., Wire]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": equal,
    "isnan": is_nan,
    "isfinite": is_finite,
    "is_among": lambda x, values: reduce(operator.or_, (equal(x, each) for each in values), x < x),
    "and": operator.and_,
    "or": operator.or_,
    "xor": partial(logical, "Xor"),
    "invert": operator.invert,
    "shift": _shift,
    "sign": lambda x: x.op("Sign"),
    **dict.fromkeys(("floor", "floor_in_type"), _rounding("Floor")),
    **dict.fromkeys(("ceil", "ceil_in_type"), _rounding("Ceil")),
    **dict.fromkeys(("rint", "rint_in_type"), _rounding("Round")),
    "trunc": _trunc,
    "truncate": lambda x, dtype: x.rounded(dtype),
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "truncated_quotient": operator.truediv,
    "exact_remainder": lambda a, b: _divmod(a, b)[1],
    **dict.fromkeys(("to_int", "to_bool", "stop_gradient", "steer"), lambda x: x),
    "wrap": lambda x, dtype: x.cast(dtype).back("i"),
    "wrap_between": lambda x, low, high: (x - low) % (high - low + 1) + low,
    "quantize": _quantize,
    "rounding_error": lambda x, dtype: where(is_finite(x), x.rounded(dtype) - x, 0.0),
    "half_turns": lambda y, x: where(has_sign_bit(x), where(has_sign_bit(y), -1.0, 1.0), 0.0),
    "share_of_larger": lambda a, b: where((a > b) | is_nan(a), 1.0, 0.5 * equal(a, b)),
    "argmax": argmax,
    "argsort": _argsort,
    "is_largest": _is_largest,
    "peak": _peak,
    "binary_scale": _binary_scale,
}
