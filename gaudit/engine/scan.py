"""The linear recurrence behind `cumprod` and `prod`. Its rule is the same scan run backwards, and never divides."""

import math
from functools import partial

import numpy as np

from gaudit.engine import buffers, threads
from gaudit.engine.graph import Primitive, Role, Tensor
from gaudit.engine.movement import pad, same_batch
from gaudit.records.dtypes import Array

_ELEMENTS_PER_NUMPY_CALL = 500  # What one trip of the Python loop costs, in elements.


def _scan(factors: Array, terms: Array, reverse: bool = False) -> Array:
    factors, terms = same_batch(factors, terms)
    dtype = np.result_type(factors, terms)
    result = buffers.empty(terms.shape) if dtype.kind == "f" else np.empty(terms.shape, dtype)
    if not result.size:
        return result
    length, rows = terms.shape[-1], math.prod(terms.shape[:-1])
    order = slice(None, None, -1 if reverse else 1)
    a, b, y = (array.reshape(rows, array.shape[-1])[:, order] for array in (factors, terms, result))
    work = result.size + length * _ELEMENTS_PER_NUMPY_CALL
    if a.dtype.kind == b.dtype.kind == "f" and (kernels := threads.compiled_kernels(work)):
        threads.share(kernels.scan, rows, result.size, a, b, y)
        return result
    y[:, 0] = b[:, 0]
    for t in range(1, length):
        y[:, t] = a[:, t - 1] * y[:, t - 1] + b[:, t]
    return result


def _size(y: Array, factors: Array, terms: Array, reverse: bool = False) -> Array:
    return _walked(_scan(np.abs(factors), np.abs(terms), reverse))


def _walked(carried: Array) -> Array:
    """Each step rounds all that was carried into it, and those errors add up like a random walk."""
    return np.abs(carried) * max(1.0, math.sqrt(carried.shape[-1]) / 2)


def _by_terms(g: Tensor, y: Tensor, factors: Tensor, terms: Tensor, reverse: bool = False) -> Tensor:
    return scan(factors, g, reverse=not reverse)


def _by_factors(g: Tensor, y: Tensor, factors: Tensor, terms: Tensor, reverse: bool = False) -> Tensor:
    carried = _by_terms(g, y, factors, terms, reverse)
    return carried[..., :-1] * y[..., 1:] if reverse else carried[..., 1:] * y[..., :-1]


# Along the last axis, y[0] = terms[0] and y[t] = factors[t - 1] * y[t - 1] + terms[t]: one factor fewer than terms.
scan: Primitive = Primitive("scan", Role.ROUNDS, _scan, [_by_factors, _by_terms], size=_size)
# Along a last axis that is not empty. Each element's gradient is the product before it, times a scan of those after.
cumprod = Primitive(
    "cumprod",
    Role.ROUNDS,
    threads.by_rows(partial(np.cumprod, axis=-1)),
    [lambda g, y, x: pad(y[..., :-1], [(1, 0)], 1) * scan(x[..., 1:], g, reverse=True)],
    size=lambda y, x: _walked(y),
)
