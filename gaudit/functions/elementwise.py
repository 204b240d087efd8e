"""Arithmetic, and the elementwise functions that are smooth inside their domains."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from gaudit.engine import Tensor, choices
from gaudit.engine import elementwise as primitives
from gaudit.functions.registry import Sample, function, sample
from gaudit.functions.spellings import OPERANDS
from gaudit.records.errors import Refusal

_POSITIVE = {"shape": [2, 3], "range": [0.3, 3]}


def _broadcasting(graph: str) -> list[Sample]:
    return [sample(graph, a=(2, 1, 3), b=(4, 1)), sample(graph, a=(), b=(3,)), sample(graph, a=(0, 3), b=(3,))]


@function(*_broadcasting("a + b"), sample("add(a, b, alpha=2.5)", a=(3,), b=(3,)), aliases=OPERANDS)
def add(a: Tensor, b: Tensor, *, alpha: float = 1) -> Tensor:
    """`a + alpha * b`. The sum of two booleans is their `|`."""
    if alpha != 1:
        return a + b * alpha
    return a | b if a.is_bool and b.is_bool else a + b


@function(
    *_broadcasting("a - b"), sample("sub(a, b, alpha=2.5)", a=(3,), b=(3,)), aliases=OPERANDS, synonyms=["subtract"]
)
def sub(a: Tensor, b: Tensor, *, alpha: float = 1) -> Tensor:
    """`a - alpha * b`."""
    return a - (b if alpha == 1 else b * alpha)


@function(*_broadcasting("a * b"), sample("x * x", x=(3,)), aliases=OPERANDS, synonyms=["multiply"])
def mul(a: Tensor, b: Tensor) -> Tensor:
    """`a * b`."""
    return a & b if a.is_bool and b.is_bool else a * b


@function(
    sample("a / b", a=(3,), b=_POSITIVE),
    sample("a * div(a, b, rounding_mode='floor')", a=(3,), b=_POSITIVE),
    sample("a * div(a, b, rounding_mode='trunc')", a=(3,), b=_POSITIVE),
    aliases=OPERANDS,
    synonyms=["divide", "true_divide"],
)
def div(a: Tensor, b: Tensor, *, rounding_mode: Literal["floor", "trunc"] | None = None) -> Tensor:
    """`a / b`, or that quotient rounded down or towards zero."""
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return choices.floor_divide(a, b)
    return choices.trunc(a / b) if a.is_float or b.is_float else choices.to_int(a / b)


@function(sample("-x", x=(2, 3)), synonyms=["negative"])
def neg(x: Tensor) -> Tensor:
    """`-x`."""
    return -x


@function(
    sample("a ** b", a=_POSITIVE, b=(3,)),
    sample("x ** 2 + x ** 3 + 2 ** x", x=(2, 3)),
    sample("x ** 0 + x ** 1 + x ** 2 + x ** 3", x={"value": [0, -1.5]}),
    sample("0 ** b", b=_POSITIVE),
    aliases=OPERANDS | {"exponent": "b"},
    synonyms=["power"],
)
def pow_(a: Tensor, b: Tensor) -> Tensor:
    """`a ** b`. The slope in `b` is 0 where `a` is 0 and `b` is not negative."""
    squares = a.is_float and b.graph is None and b.ndim == 0 and b.value == 2
    return a * a if squares else primitives.power(a, b)


@function(sample("square(x)", x=(2, 3)))
def square(x: Tensor) -> Tensor:
    """`x * x`."""
    return x * x


@function(sample("rsqrt(x)", x=_POSITIVE))
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / primitives.sqrt(x)


@function(sample("reciprocal(x)", x=_POSITIVE))
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`."""
    return 1 / x


def _unary(
    primitive: Callable[[Tensor], Tensor],
    description: str,
    domain: tuple[float, float] = (-3, 3),
    synonyms: Sequence[str] = (),
) -> None:
    """Register a primitive as the function of the same name."""

    def apply(x: Tensor) -> Tensor:
        return primitive(x)

    apply.__doc__ = description
    inside = sample(f"{primitive}(x)", x={"shape": [2, 3], "range": list(domain)})
    function(inside, name=str(primitive), synonyms=synonyms)(apply)


_unary(primitives.sqrt, "The square root. Its slope at 0 is infinite.", (0.3, 3))
_unary(primitives.exp, "`e ** x`.")
_unary(primitives.expm1, "`exp(x) - 1`, accurate near 0.")
_unary(primitives.log, "The natural logarithm.", (0.3, 3))
_unary(primitives.log1p, "`log(1 + x)`, accurate near 0.", (-0.7, 3))
_unary(primitives.log2, "The logarithm to base 2.", (0.3, 3))
_unary(primitives.log10, "The logarithm to base 10.", (0.3, 3))
_unary(primitives.sin, "The sine of an angle in radians.")
_unary(primitives.cos, "The cosine of an angle in radians.")
_unary(primitives.tan, "The tangent of an angle in radians.", (-1.2, 1.2))
_unary(primitives.asin, "The inverse sine.", (-0.8, 0.8), ["arcsin"])
_unary(primitives.acos, "The inverse cosine.", (-0.8, 0.8), ["arccos"])
_unary(primitives.atan, "The inverse tangent.", synonyms=["arctan"])
_unary(primitives.sinh, "The hyperbolic sine.")
_unary(primitives.cosh, "The hyperbolic cosine.")
_unary(primitives.tanh, "The hyperbolic tangent.")
_unary(primitives.asinh, "The inverse hyperbolic sine.", synonyms=["arcsinh"])
_unary(primitives.acosh, "The inverse hyperbolic cosine.", (1.3, 4), ["arccosh"])
_unary(primitives.atanh, "The inverse hyperbolic tangent.", (-0.8, 0.8), ["arctanh"])
_unary(primitives.erf, "The error function.")
_unary(primitives.erfc, "`1 - erf(x)`, accurate for large `x`.")


@function(
    *_broadcasting("atan2(a, b)"),
    sample("atan2(a, b)", a={"value": [-1, 0, 2]}, b={"value": [[-2], [0], [1]]}),
    aliases={"x1": "a", "x2": "b", "y": "a", "x": "b", "other": "b"},
    synonyms=["arctan2"],
)
def atan2(a: Tensor, b: Tensor) -> Tensor:
    """The angle of the point with ordinate `a` and abscissa `b`, from -pi to pi. The slope at the origin is 0."""
    # Turning the point into the right half-plane makes a choice of the jump from pi to -pi.
    turns, origin = choices.half_turns(a, b), choices.equal(a, 0) & choices.equal(b, 0)
    flip = 1 - 2 * turns * turns
    angle = primitives.atan2(flip * a, primitives.where(origin, 1.0, flip * b))
    return primitives.where(origin, 0.0, angle) + turns * math.pi


@function(*_broadcasting("hypot(a, b)"), aliases=OPERANDS)
def hypot(a: Tensor, b: Tensor) -> Tensor:
    """`sqrt(a**2 + b**2)`, without overflow."""
    return primitives.hypot(a, b)


@function(*_broadcasting("logaddexp(a, b)"), sample("logaddexp(x, x)", x=(3,)), aliases=OPERANDS)
def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    """`log(exp(a) + exp(b))`, without overflow."""
    return primitives.logaddexp(a, b)


@function(sample("xlogy(a, b)", a={"value": [-1.5, 0, 2]}, b=_POSITIVE), aliases=OPERANDS)
def xlogy(a: Tensor, b: Tensor) -> Tensor:
    """`a * log(b)`, and 0 where `a` is 0."""
    return primitives.xlogy(a, b)


@function(sample("x * stop_gradient(x)", x=(2, 3)), synonyms=["detach"])
def stop_gradient(x: Tensor) -> Tensor:
    """`x`, as a constant to the gradient. Finite differences hold it fixed too."""
    return choices.stop_gradient(x)


@function(sample("scale(x, 2.5)", x=(2, 3)))
def scale(x: Tensor, factor: Tensor) -> Tensor:
    """`x * factor`."""
    return x * factor


@function(sample("add_scaled(a, b, -0.5)", a=(2, 3), b=(2, 3)))
def add_scaled(a: Tensor, b: Tensor, factor: Tensor) -> Tensor:
    """`a + b * factor`, for `a` and `b` of the same shape."""
    if a.shape != b.shape:
        raise Refusal(f"a and b must have the same shape, not {list(a.shape)} and {list(b.shape)}")
    return a + b * factor


@function(sample("affine(x, 3, -1)", x=(2, 3)), sample("affine(x, a, b)", x=(2, 3), a=(3,), b=()))
def affine(x: Tensor, mul: Tensor, add: Tensor) -> Tensor:
    """`x * mul + add`."""
    return x * mul + add
