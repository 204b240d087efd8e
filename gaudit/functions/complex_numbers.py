"""Making complex numbers, and taking them apart."""

import math
from typing import Any

from gaudit.engine import Tensor, as_tensor, choices
from gaudit.engine.elementwise import cos, sin, where
from gaudit.functions.complex_tensor import Complex
from gaudit.functions.constants import zeros_like
from gaudit.functions.elementwise import atan2
from gaudit.functions.registry import function, sample
from gaudit.records.errors import Refusal

_PARTS: dict[str, Any] = {"a": (2, 3), "b": (3,)}


@function(
    sample("view_as_real(complex(a, b))", **_PARTS),
    twins={"jax": lambda jax, real, imag: jax.lax.complex(*jax.numpy.broadcast_arrays(real, imag))},
)
def complex_(real: Tensor, imag: Tensor) -> Tensor:
    """`real + 1j * imag`, for two real tensors."""
    return Complex(real, imag)


@function(sample("real((a + 1j * b) ** 2) + real(a)", **_PARTS), aliases={"val": "x"})
def real(x: Tensor) -> Tensor:
    """The real part."""
    return x.real if isinstance(x, Complex) else x


@function(
    sample("imag((a + 1j * b) ** 2) + imag(a)", **_PARTS),
    aliases={"val": "x"},
    twins={"torch": lambda torch, x: x.imag if x.is_complex() else torch.zeros_like(x)},
)
def imag(x: Tensor) -> Tensor:
    """The imaginary part. As in NumPy, that of a real tensor is 0."""
    return x.imag if isinstance(x, Complex) else zeros_like(x)


@function(sample("imag(conj(a + 1j * b) * (1 + 2j)) + conj(a)", **_PARTS), synonyms=["conjugate", "conj_physical"])
def conj(x: Tensor) -> Tensor:
    """The complex conjugate."""
    return x.conj() if isinstance(x, Complex) else x


@function(
    sample("angle(a + 1j * b)", **_PARTS),
    sample("angle(a + 1j * b, deg=True) + a * angle(a)", **_PARTS),
    aliases={"z": "x"},
    twins={"torch": lambda torch, x, deg: x.angle().rad2deg() if deg else x.angle()},
)
def angle(x: Tensor, deg: bool = False) -> Tensor:
    """The angle from the positive real axis, from -pi to pi, or in degrees. The slope at 0 is 0."""
    if isinstance(x, Complex):
        radians = atan2(x.imag, x.real)
    else:
        radians = where(choices.isnan(x), math.nan, where(x < 0, math.pi, as_tensor(0.0)))
    return radians * (180 / math.pi) if deg else radians


@function(
    sample("view_as_real(polar(r, t))", r={"shape": [2, 3], "range": [0.3, 3]}, t=(3,)),
    twins={"jax": lambda jax, abs, angle: jax.lax.complex(abs * jax.numpy.cos(angle), abs * jax.numpy.sin(angle))},
)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(1j * angle)`, for two real tensors."""
    return Complex(abs * cos(angle), abs * sin(angle))


@function(
    sample("view_as_real(conj(a * 1j + b))", **_PARTS),
    twins={
        "torch": lambda torch, x: torch.view_as_real(x.resolve_conj()),
        "jax": lambda jax, x: jax.numpy.stack([x.real, x.imag], -1),
    },
)
def view_as_real(x: Tensor) -> Tensor:
    """The real and imaginary parts of a complex tensor, along a new last axis."""
    if not isinstance(x, Complex):
        raise Refusal("the tensor must be complex")
    return x.pairs()


@function(
    sample("abs(view_as_complex(x))", x=(3, 2)),
    twins={
        "torch": lambda torch, x: torch.view_as_complex(x.clone(memory_format=torch.contiguous_format)),
        "jax": lambda jax, x: jax.lax.complex(x[..., 0], x[..., 1]),
    },
)
def view_as_complex(x: Tensor) -> Tensor:
    """The complex tensor whose real and imaginary parts lie along the last axis, which has size 2."""
    if x.shape[-1:] != (2,):
        raise Refusal(f"the last axis must have size 2, but the shape is {list(x.shape)}")
    return Complex.from_pairs(x)
