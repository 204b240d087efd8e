"""Comparisons, logic and bits."""

import numpy as np

from gaudit.engine import Tensor, choices, elementwise
from gaudit.functions.operators import greater, greater_equal
from gaudit.onnx_import.registry import binary, operator, option, unary
from gaudit.onnx_import.values import Typed
from gaudit.records.dtypes import Array

binary("Equal", choices.equal)
binary("Less", choices.less)
binary("LessOrEqual", choices.less_equal)
binary("Greater", greater)
binary("GreaterOrEqual", greater_equal)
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
_is_among = choices.choice("is_among", lambda x, values: np.isin(x, values))


@operator("BitShift")
def bit_shift(x: Typed, amount: Tensor, *, direction: str) -> Tensor:
    ufunc = option("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift})
    return _shift(x.tensor, amount, ufunc=ufunc, dtype=x.dtype)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    is_sought = {-np.inf: detect_negative, np.inf: detect_positive}
    return _is_among(x, values=[infinity for infinity in is_sought if is_sought[infinity]])


@operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return elementwise.where(condition, x, y)
