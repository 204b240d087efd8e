"""Comparisons, logic and bits."""

import numpy as np

from gaudit.engine import Tensor, choices, elementwise
from gaudit.onnx_import.ops.arithmetic import binary, unary
from gaudit.onnx_import.registry import operator, option
from gaudit.onnx_import.values import Typed
from gaudit.records.dtypes import Array

binary("Equal", choices.equal)
binary("Less", choices.less)
binary("LessOrEqual", choices.less_equal)
binary("Greater", lambda a, b: a > b)
binary("GreaterOrEqual", lambda a, b: a >= b)
unary("IsNaN", choices.isnan)
for _prefix in ("", "Bitwise"):
    binary(f"{_prefix}And", choices.bitwise_and)
    binary(f"{_prefix}Or", choices.bitwise_or)
    binary(f"{_prefix}Xor", choices.bitwise_xor)
    unary(f"{_prefix}Not", choices.invert)


def _shifted(x: Array, amount: Array, ufunc: np.ufunc, dtype: str) -> Array:
    shifted: Array = ufunc(x.astype(dtype), amount.astype(dtype))
    return shifted.astype(np.int64)


_shift = choices.choice("shift", _shifted)
_is_infinite = choices.choice("is_infinite", lambda x, signs: np.isin(x, np.multiply(signs, np.inf)))


@operator("BitShift")
def bit_shift(x: Typed, amount: Tensor, *, direction: str) -> Tensor:
    ufunc = option("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift})
    return _shift(x.tensor, amount, ufunc=ufunc, dtype=x.dtype)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return _is_infinite(x, signs=(-1,) * bool(detect_negative) + (1,) * bool(detect_positive))


@operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return elementwise.where(condition, x, y)
