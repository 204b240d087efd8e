"""Elementwise functions of a complex number, from its parts.

A branch cut is the jump of `atan2`, or of the choice behind it, so the sign of a zero picks the side, as in C and
PyTorch. The inverse functions follow Kahan, "Branch cuts for complex elementary functions".
"""

import math
from collections.abc import Callable

from gaudit.engine import Tensor, choices
from gaudit.engine import elementwise as real
from gaudit.engine.elementwise import where
from gaudit.functions.complex_tensor import Complex, select
from gaudit.functions.elementwise import atan2

_LARGEST_MULTIPLIED_OUT = 100  # As in NumPy.


def abs_(z: Complex) -> Tensor:
    zero = z.is_zero()
    return where(zero, 0.0, select(zero, 1.0, z).modulus())


def sign(z: Complex) -> Complex:
    zero = z.is_zero()
    safe = select(zero, 1.0, z)
    return select(zero, 0.0, safe / safe.modulus())


def exp(z: Complex) -> Complex:
    return Complex(real.cos(z.imag), real.sin(z.imag)) * real.exp(z.real)


def expm1(z: Complex) -> Complex:
    less_one = real.expm1(z.real) * real.cos(z.imag) - 2 * real.sin(z.imag / 2) ** 2
    return Complex(less_one, real.exp(z.real) * real.sin(z.imag))


def _log(z: Complex, less_one: Complex) -> Complex:
    is_near = less_one.modulus() < 0.4
    near = select(is_near, less_one, 0.0)
    close = real.log1p(near.real * (2 + near.real) + near.imag**2) / 2
    return Complex(where(is_near, close, real.log(z.modulus())), atan2(z.imag, z.real))


def log(z: Complex) -> Complex:
    return _log(z, _shifted(z, -1))


def log1p(z: Complex) -> Complex:
    return _log(_shifted(z, 1), z)


def _shifted(z: Complex, by: float) -> Complex:
    """Unlike a sum, this keeps the sign of an imaginary zero."""
    return Complex(z.real + by, z.imag)


def sqrt(z: Complex) -> Complex:
    turns = choices.half_turns(z.imag, z.real)
    is_right = choices.equal(turns, 0)
    larger = real.sqrt(z.modulus() / 2 + where(is_right, z.real, -z.real) / 2)
    smaller = z.imag / (2 * where(z.is_zero(), 1.0, larger))
    return select(is_right, Complex(larger, smaller), Complex(smaller, larger) * turns)


def power(a: Tensor, b: Tensor) -> Complex:
    base, exponent = Complex.of(a), Complex.of(b)
    if b.graph is None and not b.ndim:
        number = complex(b.value)
        if not number.imag and number.real.is_integer() and abs(number) <= _LARGEST_MULTIPLIED_OUT:
            return _multiplied_out(base if number.real >= 0 else 1 / base, int(abs(number)))
    zero = base.is_zero()
    return select(zero, _power_of_zero(base, exponent, zero), exp(log(select(zero, 1.0, base)) * b))


def _multiplied_out(z: Complex, count: int) -> Complex:
    if count < 2:
        return z if count else select(False, z, 1.0)
    half = _multiplied_out(z, count // 2)
    return half * half * z if count % 2 else half * half


def _power_of_zero(base: Complex, exponent: Complex, zero: Tensor) -> Complex:
    """Up to an exponent of 1 there is no slope, except at 0 and 1. Above it the slope is 0."""
    is_0, is_1, is_2 = ((exponent - whole).is_zero() for whole in range(3))
    is_steep = zero & (exponent.real <= 1) & ~is_0 & ~is_1
    steep = real.power(select(is_steep, base, 1.0).modulus(), exponent.real)
    return select(is_0, 1.0, select(is_1, base, select(is_2, base * base, where(is_steep, steep, 0.0))))


def sinh(z: Complex) -> Complex:
    return Complex(real.sinh(z.real) * real.cos(z.imag), real.cosh(z.real) * real.sin(z.imag))


def cosh(z: Complex) -> Complex:
    return Complex(real.cosh(z.real) * real.cos(z.imag), real.sinh(z.real) * real.sin(z.imag))


def tanh(z: Complex) -> Complex:
    level, slope = real.tanh(z.real), real.tanh_slope(z.real)
    sin, cos = real.sin(z.imag), real.cos(z.imag)
    # The two are equal. The first keeps the gradient's digits in the tails, and the second its own near the poles.
    divisor = where(slope < 0.5, 1 - slope * sin**2, cos**2 + (level * sin) ** 2)
    return Complex(level, slope * sin * cos) / divisor


def sigmoid(z: Complex) -> Complex:
    is_left = z.real < 0
    small = exp(select(is_left, z, -z))
    return select(is_left, small, 1.0) / (1 + small)


def asin(z: Complex) -> Complex:
    below, above = sqrt(_shifted(-z, 1)), sqrt(_shifted(z, 1))
    return Complex(atan2(z.real, (below * above).real), real.asinh((below.conj() * above).imag))


def acos(z: Complex) -> Complex:
    below, above = sqrt(_shifted(-z, 1)), sqrt(_shifted(z, 1))
    return Complex(2 * atan2(below.real, above.real), real.asinh((above.conj() * below).imag))


def acosh(z: Complex) -> Complex:
    below, above = sqrt(_shifted(z, -1)), sqrt(_shifted(z, 1))
    return Complex(real.asinh((below.conj() * above).real), 2 * atan2(below.imag, above.real))


def atanh(z: Complex) -> Complex:
    side = where(z.real < 0, -1.0, 1.0)  # It is odd, and the logarithm keeps its digits on the right.
    a, b = side * z.real, z.imag
    return Complex(side * real.log1p(4 * a / ((1 - a) ** 2 + b**2)) / 4, atan2(2 * b, (1 - a) * (1 + a) - b**2) / 2)


def _mirrored(odd: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """Swapping the parts before and after turns a hyperbolic function into the circular one, and back."""

    def swapped(z: Complex) -> Complex:
        return Complex(z.imag, z.real)

    return lambda z: swapped(odd(swapped(z)))


UNARY: dict[str, Callable[[Complex], Tensor]] = {
    **{each.__name__: each for each in (sign, exp, expm1, log, log1p, sqrt, sinh, cosh, tanh, sigmoid)},
    **{each.__name__: each for each in (asin, acos, acosh, atanh)},
    "abs": abs_,
    "rsqrt": lambda z: 1 / sqrt(z),
    "log2": lambda z: log(z) / math.log(2),
    "log10": lambda z: log(z) / math.log(10),
    "sin": _mirrored(sinh),
    "cos": lambda z: cosh(Complex(-z.imag, z.real)),
    "tan": _mirrored(tanh),
    "asinh": _mirrored(asin),
    "atan": _mirrored(atanh),
}
