"""ONNX's element types on an engine that has only float64, int64 and bool."""

import math
from collections.abc import Callable
from functools import cache

import ml_dtypes
import numpy as np

from gaudit.engine import Tensor
from gaudit.engine.choices import choice, to_bool, to_int
from gaudit.engine.graph import Primitive
from gaudit.functions.piecewise import as_float
from gaudit.functions.rounding import suits_the_values
from gaudit.onnx_import.tensors import kind_of, numpy_type
from gaudit.records.dtypes import PRECISIONS, Array, round_to


def in_type(values: Array, dtype: str) -> Array:
    """Round values as a model of this type holds them."""
    return round_to(values, dtype) if dtype in PRECISIONS else values


def step_function(name: str, kernel: Callable[[Array], Array]) -> Primitive:
    """Define a step function that sees its argument in the model's own `dtype`.

    Shapes depend on that: in float32, 10 times 0.7 is 7, where the exact product would be floored to 6.
    """
    return choice(name, lambda x, dtype: kernel(in_type(x, dtype)))


def as_kind(x: Tensor, dtype: str) -> Tensor:
    """Convert to the engine's type for `dtype`, unless the tensor has it already."""
    match kind_of(dtype):
        case "float":
            return as_float(x)
        case "int":
            return to_int(x) if x.is_float or x.is_bool else x
    return x if x.is_bool else to_bool(x)


@cache
def limits(dtype: str) -> tuple[float, float]:
    """Return the lowest and the highest finite value of a numeric type."""
    if kind_of(dtype) == "int":
        integers = ml_dtypes.iinfo(numpy_type(dtype))  # type: ignore[no-untyped-call]
        return int(integers.min), int(integers.max)
    floats = ml_dtypes.finfo(numpy_type(dtype))  # type: ignore[no-untyped-call]
    return float(floats.min), float(floats.max)


def neutral_for(dtype: str, *, largest: bool) -> float:
    """Return the value that never wins a maximum, or else a minimum."""
    match kind_of(dtype):
        case "float":
            return -math.inf if largest else math.inf
        case "int":
            lowest, highest = limits(dtype)
            return lowest if largest else min(highest, limits("int64")[1])  # The engine holds a uint64 as int64.
    return not largest


_wrap = choice("wrap_between", lambda x, low, high: (x - low) % (high - low + 1) + low)


def wrapped(x: Tensor, dtype: str) -> Tensor:
    """Let the integers of a narrow type overflow as that type does."""
    if kind_of(dtype) != "int" or dtype.endswith("64") or not x.size:
        return x
    low, high = limits(dtype)
    may_overflow = x.graph and not suits_the_values.get()  # At other inputs than the recorded ones.
    return x if not may_overflow and low <= x.value.min() and x.value.max() <= high else _wrap(x, low=low, high=high)


def nearest_in(values: Array, dtype: str, saturate: bool) -> Array:
    """Round to a floating-point type of 8 bits or fewer."""
    held = np.clip(values, *limits(dtype)) if saturate else values
    return held.astype(numpy_type(dtype)).astype(np.float64)
