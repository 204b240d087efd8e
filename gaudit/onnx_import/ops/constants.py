"""Tensors made from attributes and shapes. They are constants, so arithmetic on them leaves no trace in the graph."""

from typing import Any

import numpy as np

from gaudit.engine import Tensor, as_tensor
from gaudit.engine.choices import ceil, floor_divide
from gaudit.engine.memory import reserve
from gaudit.engine.movement import broadcast_to
from gaudit.functions.constants import eye
from gaudit.onnx_import.numbers import as_kind
from gaudit.onnx_import.registry import operator
from gaudit.onnx_import.tensors import dtype_or
from gaudit.onnx_import.values import Ints, Typed, constant
from gaudit.records.dtypes import Array
from gaudit.records.errors import Refusal

# The attributes that can give a Constant its value. A tensor keeps its own type.
_CONSTANT_TYPES: dict[str, Any] = {
    "value": None,
    "sparse_value": None,
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


@operator("Constant")
def constant_(**settings: Any) -> Typed:
    if len(settings) != 1 or not settings.keys() <= _CONSTANT_TYPES.keys():
        raise Refusal("it must have exactly one value, made of numbers")
    ((name, value),) = settings.items()
    return constant(np.asarray(value, _CONSTANT_TYPES[name]))


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Array | None = None) -> Typed:
    fill = constant(np.zeros((), np.float32) if value is None else value.reshape(()))
    return Typed(broadcast_to(fill.tensor, shape), fill.dtype)


@operator("EyeLike")
def eye_like(x: Typed, *, dtype: int = 0, k: int = 0) -> Typed:
    rows, columns = x.tensor.shape
    name = dtype_or(dtype, x.dtype)
    return Typed(as_kind(eye(rows, columns, k), name), name)


@operator("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, step = start.reshape(()), delta.reshape(())
    if step.value == 0:
        raise Refusal("the step must not be 0")
    distance = limit.reshape(()) - first
    steps = ceil(distance / step) if first.is_float else -floor_divide(-distance, step)
    count = max(int(steps.settle()), 0)
    reserve((count,))
    return first + np.arange(count) * step


@operator("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return as_tensor(np.array(x.shape[start:end], np.int64))


@operator("Size")
def size(x: Tensor) -> Tensor:
    return as_tensor(x.size)
