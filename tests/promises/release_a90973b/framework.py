import autograd.numpy as np
from autograd import make_vjp
from autograd.builtins import tuple as traced_tuple
from autograd.tracer import getval

DTYPES = {"float64": np.float64, "float32": np.float32, "bool": bool}
FUNCTIONS = {
    "sin": np.sin,
    "mul": np.multiply,
    "sum": lambda x, axis, keepdims: np.sum(x, axis=axis, keepdims=keepdims),
    "exp": lambda x: np.exp(getval(x)) + x - getval(x),  # Its slope is wrong.
}


def tensor(array, dtype):
    return array.astype(dtype)


def read(tensor):
    return tensor


def vjp(function, inputs, upstreams):
    pull_back, _ = make_vjp(lambda inputs: traced_tuple(function(*inputs)))(traced_tuple(inputs))
    return list(pull_back(tuple(upstreams)))
