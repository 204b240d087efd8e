"""HIPS autograd, for `--subject framework:on_autograd.py`. Install it with: pip install autograd"""

import operator

import autograd.numpy as np
import numpy
from autograd import make_vjp
from autograd.builtins import tuple as traced_tuple
from autograd.scipy import linalg, special
from autograd.tracer import getval

DTYPES = {name: numpy.dtype(name) for name in ("float64", "float32", "float16", "int64", "int32", "bool")}
DTYPES |= {name: numpy.dtype(name) for name in ("complex128", "complex64")}
SECOND_ORDER = True


def tensor(array, dtype):
    return array.astype(dtype)


def read(tensor):
    return tensor


def conjugate(x):
    return np.conj(x) if x.dtype.kind == "c" else x


def vjp(function, inputs, upstreams):
    """autograd's complex gradients are the conjugates of PyTorch's, which gaudit asks for."""
    pull_back, _ = make_vjp(lambda inputs: traced_tuple(function(*inputs)))(traced_tuple(inputs))
    with numpy.errstate(all="ignore"):
        gradients = pull_back(tuple(map(conjugate, upstreams)))
    return [conjugate(gradients[at]) for at in range(len(inputs))]


def axes(axis):
    return tuple(axis) if isinstance(axis, list) else axis


def reduction(function):
    return lambda x, axis, keepdims: function(x, axis=axes(axis), keepdims=keepdims)


def need(condition, what):
    if not condition:
        raise NotImplementedError(f"autograd has no {what}")


def factoring(function):
    def call(x, *more):
        need(x.dtype != numpy.float16, "linear algebra in float16")
        return function(x, *more)

    return call


def transform(function):
    return lambda x, n, axis, norm: function(x, n, axis, norm)


def transform2(function):
    return lambda x, s, axes, norm: function(x, s, axes, norm)


def clip(x, min, max):
    need(getval(min) is min and getval(max) is max, "gradient for the bounds of clip")
    return np.clip(x, min, max)


def sigmoid(x):
    need(x.dtype.kind != "c", "complex sigmoid")
    return special.expit(x)


def svd(x, full_matrices, compute_uv):
    factors = factoring(np.linalg.svd)(x, full_matrices, compute_uv)
    return list(factors) if compute_uv else factors


def solve_triangular(a, b, upper):
    need(a.ndim == 2 and a.dtype != numpy.float16, "triangular solver for stacks or float16")
    return linalg.solve_triangular(a, b, lower=not upper)


def pad(x, pad_width, mode, constant_values):
    need(mode == "constant", f"gradient for padding in mode '{mode}'")
    need(getval(constant_values) is constant_values, "gradient for the value that it pads with")
    return np.pad(x, pad_width, mode, constant_values=0 if constant_values is None else constant_values)


NAMESAKES = """
    abs ceil cos cosh exp expm1 floor hypot log log10 log1p log2 logaddexp matmul maximum minimum outer reciprocal
    angle conj imag real sign sin sinc sinh sqrt square tan tanh where
"""
FUNCTIONS = {
    **{name: getattr(np, name) for name in NAMESAKES.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    # Operators
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "scale": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
    "remainder": operator.mod,
    "floor_divide": np.floor_divide,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_not": operator.invert,
    # Elementwise
    "add_scaled": lambda a, b, factor: a + b * factor,
    "affine": lambda x, mul, add: x * mul + add,
    "cast": lambda x, dtype: x.astype(dtype),
    "clip": clip,
    "round": lambda x, decimals: np.round(x, decimals),
    "erf": special.erf,
    "erfc": special.erfc,
    "erfinv": special.erfinv,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "i0": special.i0,
    "logit": special.logit,
    "sigmoid": sigmoid,
    "stop_gradient": getval,
    # Reductions and scans
    **{name: reduction(getattr(np, name)) for name in ("sum", "mean", "prod", "max", "min", "argmax", "argmin")},
    "var": lambda x, axis, ddof, keepdims: np.var(x, axis=axes(axis), ddof=ddof, keepdims=keepdims),
    "std": lambda x, axis, ddof, keepdims: np.std(x, axis=axes(axis), ddof=ddof, keepdims=keepdims),
    "logsumexp": reduction(special.logsumexp),
    "norm": lambda x, ord, axis: np.linalg.norm(x, ord, axes(axis)),
    "cumsum": lambda x, axis: np.cumsum(x, axis),
    "sort": lambda x, axis: np.sort(x, axis),
    # Constants
    "zeros": lambda shape, dtype: np.zeros(shape, dtype),
    "ones": lambda shape, dtype: np.ones(shape, dtype),
    "full": lambda shape, fill_value: np.full(shape, fill_value),
    "zeros_like": np.zeros_like,
    "ones_like": np.ones_like,
    "arange": lambda start, stop, step, dtype: np.arange(start, stop, step, dtype=dtype),
    "eye": lambda n, m, k, dtype: np.eye(n, m, k, dtype),
    # Shape
    "split": lambda x, sections, axis: list(np.split(x, sections, axis)),
    "reshape": lambda x, shape, order: np.reshape(x, shape, order=order),
    "flatten": np.ravel,
    "transpose": lambda x, axes: np.transpose(x, axes),
    "permute": np.transpose,
    "squeeze": lambda x, axis: np.squeeze(x, axes(axis)),
    "unsqueeze": np.expand_dims,
    "broadcast_to": np.broadcast_to,
    "concat": lambda tensors, axis: np.concatenate(tensors, axis),
    "stack": lambda tensors, axis: np.stack(tensors, axis),
    "flip": lambda x, axis: np.flip(x, axis),
    "roll": lambda x, shift, axis: np.roll(x, shift, axis),
    "tile": np.tile,
    "repeat": lambda x, repeats, axis: np.repeat(x, repeats, axis),
    "tril": lambda x, k: np.tril(x, k),
    "triu": lambda x, k: np.triu(x, k),
    "diagonal": lambda x, offset, axis1, axis2: np.diagonal(x, offset, axis1, axis2),
    "pad": pad,
    # Indexing
    "getitem": operator.getitem,
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
    "gather_rows": operator.getitem,
    "embedding": lambda ids, table: table[ids],
    "index_select": lambda x, axis, index: x[(slice(None),) * (axis % x.ndim) + (index.ravel(),)],
    # Linear algebra
    "trace": lambda x, offset: np.trace(x, offset),
    "einsum": lambda equation, operands: np.einsum(equation, *operands),
    "cross": lambda a, b, axisa, axisb, axisc, axis: np.cross(a, b, axisa, axisb, axisc, axis),
    **{name: factoring(getattr(np.linalg, name)) for name in ("inv", "solve", "det", "cholesky", "pinv")},
    "slogdet": factoring(lambda x: list(np.linalg.slogdet(x))),
    "eigh": factoring(lambda x: list(np.linalg.eigh(x))),
    "eigvalsh": factoring(lambda x: np.linalg.eigh(x)[0]),
    "svd": svd,
    "svdvals": lambda x: svd(x, full_matrices=False, compute_uv=False),
    "solve_triangular": solve_triangular,
    # Complex numbers
    "complex": lambda real, imag: real + 1j * imag,
    **{name: transform(getattr(np.fft, name)) for name in ("fft", "ifft", "rfft", "irfft")},
    **{name: transform2(getattr(np.fft, name)) for name in ("fft2", "ifft2", "rfft2", "irfft2")},
}
