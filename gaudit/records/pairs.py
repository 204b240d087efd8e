"""Complex tensors as the engine and the checks hold them: real ones, with the two parts along a last axis.

The gradient of such a pair is the complex gradient in PyTorch's convention. Beside the pairs there is the `natural`
form, a complex array, which is what users state and what subjects get.
"""

import numpy as np

from gaudit.records.dtypes import Array, Shape


class PairShape(tuple[int, ...]):
    """The shape of pairs that stand for a complex tensor. It equals the plain tuple, which ends in 2."""


def is_complex(shape: Shape) -> bool:
    return isinstance(shape, PairShape)


def flagged(shape: Shape, holds_pairs: bool) -> Shape:
    return PairShape(shape) if holds_pairs else shape


def held_shape(values: Array) -> Shape:
    """The shape of `as_pairs(values)`."""
    return PairShape((*values.shape, 2)) if values.dtype.kind == "c" else values.shape


def natural_shape(shape: Shape) -> Shape:
    return shape[:-1] if is_complex(shape) else shape


def as_pairs(values: Array) -> Array:
    """Return complex values as pairs, and any others as they are."""
    return np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values


def as_complex(pairs: Array) -> Array:
    """Unlike `re + 1j * im`, this keeps infinities and the signs of zeros."""
    return np.array(pairs, np.float64, order="C").view(np.complex128).reshape(pairs.shape[:-1])


def natural(values: Array, shape: Shape) -> Array:
    """Undo `as_pairs`."""
    return as_complex(values) if is_complex(shape) else values


def kind_in_words(shape: Shape) -> str:
    return "complex" if is_complex(shape) else "real"


def in_both_parts(marked: Array) -> Array:
    """In flat pairs, mark both parts of a number if one is marked. Beside an infinite part the other is void."""
    return np.repeat(marked[..., ::2] | marked[..., 1::2], 2, -1)
