"""ONNX's element types and stored tensors, as NumPy's."""

import math
from functools import cache
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from gaudit.engine.memory import reserve, reserve_vectors
from gaudit.onnx_import.files import blaming, read_external, read_proto
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError, Refusal

_NOT_REAL = (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128)
_NUMPY_TYPES = {
    code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes() if code not in _NOT_REAL
}
_CODES = {dtype.name: code for code, dtype in _NUMPY_TYPES.items()}


def dtype_of(code: int, subject: str = "a tensor") -> str:
    """Return NumPy's name for an ONNX element type."""
    if code in _NOT_REAL:
        held = "strings" if code == TensorProto.STRING else "complex numbers"
        raise Refusal(f"{subject} holds {held}, and only real numbers can be audited")
    if code not in _NUMPY_TYPES:
        raise Refusal(f"{subject} has the unknown element type {code}")
    return _NUMPY_TYPES[code].name


def dtype_or(code: int, default: str) -> str:
    """Return the type that an attribute names, or the default where the attribute is not set."""
    return default if code == TensorProto.UNDEFINED else dtype_of(code)


def code_of(dtype: str) -> int:
    return _CODES[dtype]


def numpy_type(dtype: str) -> np.dtype[np.generic]:
    return _NUMPY_TYPES[_CODES[dtype]]


@cache
def kind_of(dtype: str) -> str:
    """Return `float`, `int` or `bool`: the engine's type for the values."""
    return next((kind for kind in ("bool", "int") if kind in dtype), "float")


def decode(tensor: TensorProto, owner: Path) -> Array:
    """Return the values of a tensor of the file `owner`. They hold no reference to the protobuf."""
    subject = f"tensor '{tensor.name}'" if tensor.name else "a tensor"
    itemsize = numpy_type(dtype_of(tensor.data_type, subject)).itemsize
    shape = list(tensor.dims)
    if min(shape, default=0) < 0:
        raise GauditError(f"{subject} has the invalid shape {shape}")
    is_external = tensor.data_location == TensorProto.EXTERNAL
    if 0 in shape:  # The size of the file bounds any other.
        reserve(shape)
    if is_external:
        reserve_vectors(1, math.prod(shape))
        content = read_external(tensor, owner, math.prod(shape) * itemsize)
        tensor = TensorProto(data_type=tensor.data_type, dims=shape, raw_data=content)
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError, MemoryError):
        raise GauditError(f"{subject} does not hold the values that its shape {shape} needs") from None


def decode_sparse(tensor: SparseTensorProto, owner: Path) -> Array:
    values, indices = decode(tensor.values, owner), decode(tensor.indices, owner)
    reserve(tensor.dims)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        positions = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.flat[positions] = values
    except (ValueError, TypeError, IndexError):
        raise GauditError(f"the indices of sparse tensor '{tensor.values.name}' do not fit its shape") from None
    return dense


def read_named_tensor(path: Path) -> tuple[str, Array]:
    with blaming(path):
        tensor = read_proto(path, TensorProto(), "tensor")
        return tensor.name, decode(tensor, path)


def read_tensor(path: Path) -> Array:
    """Read a `.pb` file, in its own dtype."""
    return read_named_tensor(path)[1]
