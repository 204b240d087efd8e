"""Changes of element type. Between the four wide floating-point types, the value and its gradient pass unchanged."""

from collections.abc import Callable

import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.choices import choice
from gaudit.engine.elementwise import to_float
from gaudit.onnx_import.numbers import as_kind, limits, nearest_in, step_function, wrapped
from gaudit.onnx_import.registry import operator, option
from gaudit.onnx_import.tensors import dtype_of, kind_of, numpy_type
from gaudit.onnx_import.values import Typed
from gaudit.records.dtypes import PRECISIONS, Array, widen
from gaudit.records.errors import Refusal

_POWERS_OF_TWO = "float8_e8m0fnu"
_EXPONENTS: dict[str, Callable[[Array], Array]] = {
    "up": np.ceil,
    "down": np.floor,
    "nearest": lambda exponent: np.floor(exponent + np.log2(4 / 3)),  # Up from 1.5 times a power of two.
}


def _to_power_of_two(x: Array, saturate: bool, round_mode: str) -> Array:
    power = np.exp2(option("round_mode", round_mode, _EXPONENTS)(np.log2(np.abs(x))))
    held = np.clip(power, *limits(_POWERS_OF_TWO))
    return held if saturate else np.where(held == power, power, np.nan)


_truncate = step_function("truncate", lambda x: x.astype(np.int64))
_narrow = choice("to_narrow_float", nearest_in)
_power_of_two = choice("to_power_of_two", _to_power_of_two)
_reinterpret = choice("bit_cast", lambda x, old, new: widen(x.astype(numpy_type(old)).view(numpy_type(new))))


def _converted(x: Typed, dtype: str, saturate: bool, round_mode: str) -> Typed:
    tensor: Tensor = x.tensor
    if dtype == x.dtype:
        return x
    if dtype in PRECISIONS:
        tensor = to_float(tensor)  # A node of its own, for the graph to mark with the new type.
    elif dtype == _POWERS_OF_TWO:
        tensor = _power_of_two(tensor, saturate=saturate, round_mode=round_mode)
    elif kind_of(dtype) == "float":
        tensor = _narrow(as_kind(tensor, dtype), dtype=dtype, saturate=saturate)
    elif kind_of(dtype) == "int" and tensor.is_float:
        tensor = _truncate(tensor, dtype=x.dtype)
    return Typed(wrapped(as_kind(tensor, dtype), dtype), dtype)


@operator("Cast")
def cast(x: Typed, *, to: int, saturate: int = 1, round_mode: str = "up") -> Typed:
    return _converted(x, dtype_of(to, "its result"), bool(saturate), round_mode)


@operator("CastLike")
def cast_like(x: Typed, target: Typed, *, saturate: int = 1, round_mode: str = "up") -> Typed:
    return _converted(x, target.dtype, bool(saturate), round_mode)


@operator("BitCast")
def bit_cast(x: Typed, *, to: int) -> Typed:
    dtype = dtype_of(to, "its result")
    if numpy_type(dtype).itemsize != numpy_type(x.dtype).itemsize:
        raise Refusal(f"{x.dtype} and {dtype} differ in width")
    return Typed(_reinterpret(x.tensor, old=x.dtype, new=dtype), dtype)
