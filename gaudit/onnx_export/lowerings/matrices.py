"""Products, Fourier transforms and determinants. ONNX has no operator that solves or factors."""

import math
from collections.abc import Callable

import numpy as np

from gaudit.onnx_export.wires import Wire, alike
from gaudit.records.errors import Refusal

_MOST_IN_MINORS = 2**22  # One matrix of 45 by 45.


def _matmul(a: Wire, b: Wire) -> Wire:
    a, b = alike(a, b)
    if not a.shape[-1]:
        return a.draft.constant(np.broadcast_to(0, (*map(max, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])))
    # A plain matrix on the right lets a runtime take the whole stack in one product.
    return a.op("MatMul", b.reshape(b.shape[-2:]) if set(b.shape[:-2]) == {1} else b)


def _det(a: Wire) -> Wire:
    if a.draft.is_double:
        raise Refusal("onnxruntime has no determinant in float64", hint="write it with --dtype float32")
    return a.op("Det")


def _cofactors(a: Wire) -> Wire:
    """From the determinants of the minors, which holds for a singular matrix too."""
    *outer, _, size = a.shape
    if size == 1:
        return a.draft.constant(np.ones(a.shape))
    if (elements := math.prod(outer) * (size * (size - 1)) ** 2) > _MOST_IN_MINORS:
        reason = f"ONNX has no inverse, and the minors that the gradient needs in its place have {elements:,} elements"
        raise Refusal(reason, hint="write the values with -o FILE.npz, or use a smaller matrix")
    others = np.array([np.delete(np.arange(size), each) for each in range(size)])
    places = others[:, None, :, None] * size + others[None, :, None, :]
    minors = a.reshape((*outer, size * size)).op("Gather", a.draft.constant(places), axis=-1)
    return _det(minors) * (-1.0) ** np.add.outer(range(size), range(size))


def _fourier(x: Wire, inverse: bool) -> Wire:
    """ONNX wants an axis before the signal's. Its own inverse is divided by the length, in onnxruntime in float32."""
    if inverse:
        conjugate = np.array([1.0, -1.0])
        return _fourier((x * conjugate).shaped(x.shape), inverse=False) * conjugate
    return x.reshape((-1, x.shape[-2], 2)).op("DFT").reshape(x.shape)


LOWERINGS: dict[str, Callable[..., Wire]] = {
    "matmul": _matmul,
    "det": _det,
    "cofactors": _cofactors,
    "fourier": _fourier,
}
