"""Hand-written NumPy kernels, correct unless a case's `args` plant a `fault`.

float64 and float32 are computed as they are; float16 and bfloat16 are computed in float32 and rounded on the way out.
"""

import functools
import inspect
import math

import numpy as np

ERF_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)


def kernel(f):
    """Give `f` its working precision, and plant a fault in the gradient of input number `of`.

    `scale` multiplies that gradient by 1 + size, `one` does so to its flat component `at` alone, and `drop` zeroes
    it. Any other fault is `f`'s own. If `f` takes `store`, it gets a function that rounds to the storage type.
    """
    takes_store = "store" in inspect.signature(f).parameters

    @functools.wraps(f)
    def run(*inputs, fault=None, size=0.0, of=0, at=0, **args):
        dtype = inputs[0].dtype
        work = np.float64 if dtype == np.float64 else np.float32
        if takes_store:
            args["store"] = lambda a: a.astype(dtype).astype(work)
        if fault not in (None, "scale", "one", "drop"):
            args["fault"] = fault
        output, backward = f(*(a if a.dtype.kind in "iub" else a.astype(work) for a in inputs), **args)

        def vjp(upstream):
            grads = [g if g is None else np.array(g) for g in backward(np.asarray(upstream).astype(work))]
            if fault == "scale":
                grads[of] *= 1 + size
            elif fault == "one":
                grads[of].flat[at] *= 1 + size
            elif fault == "drop":
                grads[of][...] = 0
            return tuple(g if g is None else g.astype(dtype) for g in grads)

        return np.asarray(output).astype(dtype), vjp

    return run


def _erf(x):
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _gelu_slope(x, approximate):
    if not approximate:
        return 0.5 * (1 + _erf(x / math.sqrt(2))) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    c = math.sqrt(2 / math.pi)
    t = np.tanh(c * (x + 0.044715 * x**3))
    return 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * c * (1 + 3 * 0.044715 * x * x)


@kernel
def mul(a, b):
    return a * b, lambda g: (g * b, g * a)


@kernel
def exp(x, store):
    y = np.exp(x)
    return y, lambda g: (g * store(y),)


@kernel
def log(x):
    return np.log(x), lambda g: (g / x,)


@kernel
def sine(x, rate):
    return np.sin(rate * x), lambda g: (g * rate * np.cos(rate * x),)


@kernel
def tanh(x, store):
    y = store(np.tanh(x))
    return y, lambda g: (g * (1 - y * y),)


@kernel
def erf(x, constant=ERF_SLOPE_AT_ZERO):
    return _erf(x), lambda g: (g * constant * np.exp(-x * x),)


@kernel
def gelu(x, fault=None):
    y = 0.5 * x * (1 + _erf(x / math.sqrt(2)))
    return y, lambda g: (g * _gelu_slope(x, fault == "approximate"),)


@kernel
def softmax(x, store):
    e = np.exp(x - x.max(-1, keepdims=True))
    y = store(e / e.sum(-1, keepdims=True))
    return y, lambda g: (y * (g - (g * y).sum(-1, keepdims=True)),)


@kernel
def layer_norm(x, w, eps=1e-5, fault=None):
    """Rows of a matrix, with a weight and no bias."""
    centred = x - x.mean(1, keepdims=True)
    var = (centred * centred).mean(1, keepdims=True)
    unit = centred / np.sqrt(var + eps)

    def backward(g):
        h = g * w
        h = h - h.mean(1, keepdims=True) - unit * (h * unit).mean(1, keepdims=True)
        return h / np.sqrt(var if fault == "no-eps" else var + eps), (g * unit).sum(0)

    return unit * w, backward


@kernel
def matmul(a, b):
    return a @ b, lambda g: (g @ b.T, a.T @ g)


@kernel
def add_bias(x, b):
    return x + b, lambda g: (g, g.sum(0))


@kernel
def relu(x, slope_at_zero=0.0):
    return np.maximum(x, 0), lambda g: (np.where(x == 0, g * slope_at_zero, g * (x > 0)),)


@kernel
def row_max(x, tie="first", fault=None):
    y = x.max(1)
    hit = x == y[:, None]
    if fault != "all-tied":
        hit &= hit.cumsum(1) == (1 if tie == "first" else hit.sum(1, keepdims=True))
    return y, lambda g: (g[:, None] * hit,)


@kernel
def gather_rows(table, ids):
    def backward(g):
        total = np.zeros_like(table)
        np.add.at(total, ids, g)
        return total, None

    return table[ids], backward


@kernel
def round_straight_through(x):
    return np.round(x), lambda g: (g,)
