"""Import this before Triton, to run real Triton 3.9 kernels in its interpreter on the CPU, in bfloat16 too."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

Builder, Handle = interpreter.InterpreterBuilder, interpreter.TensorHandle


# In the interpreter, libdevice's functions return None.
def _lifted(function):
    return lambda x: tl.tensor(Handle(function(x.handle.data).astype(x.handle.data.dtype), x.handle.dtype), x.type)


libdevice.rsqrt, libdevice.tanh = _lifted(lambda a: 1 / np.sqrt(a)), _lifted(np.tanh)

# On a GPU, a Python float argument becomes a float32 scalar.
_convert = interpreter._implicit_cvt
interpreter._implicit_cvt = lambda value: (
    tl.tensor(Handle(np.array([value], np.float32), tl.float32), tl.float32)
    if isinstance(value, float)
    else _convert(value)
)

# The interpreter keeps bfloat16 as uint16, does integer arithmetic on the bits, and truncates in casts.
_binary, _unary, _cast, _dot = Builder.binary_op, Builder.unary_op, Builder.cast_impl, Builder.create_dot
_sum = interpreter.ReduceOps.sum


def _is_narrow(handle):
    return handle.dtype.scalar == tl.bfloat16


def _widened(handle):
    return Handle(handle.data.view(ml_dtypes.bfloat16).astype(np.float32), tl.float32) if _is_narrow(handle) else handle


def _narrowed(values):
    return Handle(np.asarray(values).astype(np.float32).astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)


def _binary_op(self, a, b, operation):
    if not _is_narrow(a):
        return _binary(self, a, b, operation)
    result = operation(_widened(a).data, _widened(b).data)
    return Handle(result, a.dtype.scalar) if result.dtype == np.bool_ else _narrowed(result)


def _unary_op(self, a, operation):
    return _narrowed(operation(_widened(a).data)) if _is_narrow(a) else _unary(self, a, operation)


def _cast_impl(self, source, target):
    return _narrowed(_widened(source).data) if target.scalar == tl.bfloat16 else _cast(self, _widened(source), target)


def _reduce_sum(self, x):
    if not _is_narrow(x.handle):
        return _sum(self, x)
    total = np.sum(_widened(x.handle).data, axis=self.axis, keepdims=self.keep_dims)
    return self.to_tensor(_narrowed(total).data, x.dtype)


Builder.binary_op, Builder.unary_op, Builder.cast_impl = _binary_op, _unary_op, _cast_impl
Builder.create_dot = lambda self, a, b, *rest: _dot(self, _widened(a), _widened(b), *rest)
interpreter.ReduceOps.sum = _reduce_sum
