"""A complex value in an expression: two real tensors, and their arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from gaudit.engine import Operand, Tensor, as_tensor, choices
from gaudit.engine.elementwise import hypot, to_float, where
from gaudit.engine.movement import broadcast_to, concat
from gaudit.records.dtypes import Array, Shape
from gaudit.records.errors import Refusal
from gaudit.records.pairs import PairShape, as_complex, as_pairs, held_shape, is_complex


class Complex(Tensor):
    """It goes wherever an expression has a tensor, but it is no node of a graph, and every primitive refuses it."""

    __slots__ = ("imag", "real")

    def __init__(self, real: Operand, imag: Operand = 0.0) -> None:
        parts = [part if part.is_float else to_float(part) for part in map(as_tensor, (real, imag))]
        self.shape = np.broadcast_shapes(*(part.shape for part in parts))
        self.real, self.imag = (broadcast_to(part, self.shape) for part in parts)
        recorded = self.real if self.real.graph else self.imag
        self.graph, self.index = recorded.graph, recorded.index

    @classmethod
    def of(cls, x: Operand) -> Complex:
        return x if isinstance(x, Complex) else cls(x)

    @classmethod
    def from_pairs(cls, pairs: Tensor) -> Complex:
        return cls(pairs[..., 0], pairs[..., 1])

    def pairs(self) -> Tensor:
        return concat([self.real[..., None], self.imag[..., None]], -1)

    @property
    def batched(self) -> NoReturn:
        raise Refusal("a complex tensor cannot stand where a real one is expected")

    @property
    def value(self) -> Array:
        return as_complex(np.stack([self.real.value, self.imag.value], -1))

    @property
    def size(self) -> int:
        return self.real.size

    @property
    def is_float(self) -> bool:
        return True

    @property
    def is_bool(self) -> bool:
        return False

    def map(self, linear: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(linear(self.real), linear(self.imag))

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def modulus(self) -> Tensor:
        """It has no slope at 0."""
        return hypot(self.real, self.imag)

    def is_zero(self) -> Tensor:
        """One choice, since one for each part would put every point of the two axes on a tie."""
        return choices.equal(self.modulus(), 0)

    def reshape(self, shape: Sequence[int]) -> Complex:
        return self.map(lambda part: part.reshape(shape))

    def transpose(self, axes: Sequence[int]) -> Complex:
        return self.map(lambda part: part.transpose(axes))

    def __getitem__(self, key: Any) -> Complex:
        return self.map(lambda part: part[key])

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __add__(self, other: Operand) -> Complex:
        other = Complex.of(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Operand) -> Complex:
        other = Complex.of(other)
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Operand) -> Complex:
        if not isinstance(other, Complex):
            return self.map(lambda part: part * other)
        (a, b), (c, d) = (self.real, self.imag), (other.real, other.imag)
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Operand) -> Complex:
        if not isinstance(other, Complex):
            return self.map(lambda part: part / other)
        scale = choices.binary_scale(other.modulus(), axes=())  # So that the squares neither overflow nor vanish.
        scaled = other / scale
        return self * (scaled.conj() / (scaled.real * scaled.real + scaled.imag * scaled.imag)) / scale

    def __rsub__(self, other: Operand) -> Complex:
        return Complex.of(other) - self

    def __rtruediv__(self, other: Operand) -> Complex:
        return Complex.of(other) / self

    __radd__, __rmul__ = __add__, __mul__


def select(condition: Operand, a: Operand, b: Operand) -> Complex:
    a, b = Complex.of(a), Complex.of(b)
    return Complex(where(condition, a.real, b.real), where(condition, a.imag, b.imag))


def parts_of(x: Tensor) -> tuple[Tensor, ...]:
    return (x.real, x.imag) if isinstance(x, Complex) else (x,)


def holds_complex(value: Any) -> bool:
    return any(map(holds_complex, value)) if isinstance(value, list | tuple) else isinstance(value, Complex)


def marked(tensor: Tensor, shape: Shape) -> Tensor:
    """Return the tensor, as a handle that says so if `shape` is that of pairs."""
    if not is_complex(shape):
        return tensor
    handle = Tensor(tensor.batched, tensor.graph, tensor.index)
    handle.shape = shape
    return handle


def held(x: Tensor) -> Tensor:
    """Return an expression's value as the checks hold it: a complex one as marked pairs."""
    return marked(x.pairs(), PairShape((*x.shape, 2))) if isinstance(x, Complex) else x


def unheld(x: Tensor) -> Tensor:
    if not is_complex(x.shape):
        return x
    if x.graph:  # Taking the pairs apart belongs to whatever made them.
        x.graph.origin = x.graph.nodes[x.index].origin
    return Complex.from_pairs(x)


def held_constant(values: Array) -> Tensor:
    return marked(as_tensor(as_pairs(values)), held_shape(values))
