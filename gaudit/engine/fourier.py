"""The discrete Fourier transform, as a real linear map of pairs. Its transpose is the transform the other way."""

import math

import numpy as np

from gaudit.engine.graph import Primitive, Role
from gaudit.records.dtypes import Array
from gaudit.records.pairs import as_complex


def _transform(x: Array, inverse: bool) -> Array:
    signal = as_complex(x)
    spectrum = np.fft.ifft(signal, norm="forward") if inverse else np.fft.fft(signal)
    return spectrum[..., None].view(np.float64)


def _size(y: Array, x: Array, inverse: bool) -> Array:
    """Every stage mixes all of the input into each output, so even an output of 0 has the error of a typical one."""
    length = np.hypot.reduce(x.reshape(*x.shape[:-2], 2 * x.shape[-2]), -1)[..., None, None]
    size: Array = np.abs(y) + length * math.sqrt(math.log2(x.shape[-2]))
    return size


# Of shape (..., n, 2), along the axis of size n. Neither direction divides by n.
fourier: Primitive = Primitive(
    "fourier", Role.ROUNDS, _transform, [lambda g, y, x, inverse: fourier(g, inverse=not inverse)], size=_size
)
