"""Elementwise primitives. Each rule takes the form that keeps its digits in the tails."""

import math
from collections.abc import Callable

import numpy as np

from gaudit.engine.choices import equal
from gaudit.engine.graph import Primitive, Role, Rule, Tensor
from gaudit.engine.threads import by_rows
from gaudit.records.dtypes import Array


def _arithmetic(
    name: str, kernel: Callable[..., Array], *rules: Rule | None, size: Callable[..., Array] | None = None
) -> Primitive:
    return Primitive(name, Role.ROUNDS, kernel, rules, elementwise=True, size=size)


def _exact(name: str, kernel: Callable[..., Array], *rules: Rule | None) -> Primitive:
    return Primitive(name, Role.MOVES, kernel, rules, elementwise=True)


def _special(name: str) -> Callable[[Array], Array]:
    """A function of scipy.special, which is slow to import."""

    def kernel(x: Array) -> Array:
        import scipy.special

        result: Array = getattr(scipy.special, name)(x)
        return result

    return kernel


def _both_operands(y: Array, a: Array, b: Array) -> Array:
    size: Array = np.abs(a) + np.abs(b)
    return size


def _at_least_one(y: Array, x: Array) -> Array:
    """For results that honest kernels get by subtracting from 1, as in `1 - tanh(x)**2`."""
    return np.ones_like(y)


def _mix(share: Array, a: Array, b: Array) -> Array:
    mixed = np.where(share == 0, b, a)
    apart = (share == 0.5) & (a != b)
    return np.where(apart, a / 2 + b / 2, mixed) if apart.any() else mixed


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    result: Array = np.where(x >= 0, 1.0, small) / (1 + small)
    return result


def _xlogy(x: Array, y: Array) -> Array:
    return np.where((x == 0) & (y == y), 0.0, x * np.log(y))


def _power_by_base(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> Tensor:
    return g * (exponent * power(base, where(equal(exponent, 0) & equal(base, 0), 1, exponent - 1)))


def _power_by_exponent(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> Tensor:
    return g * (y * log(where(equal(base, 0) & (exponent >= 0), 1, base)))


def _over_squared_length(x: Tensor, other: Tensor) -> Tensor:
    length = hypot(x, other)
    return x / length / length


def _bell(x: Tensor) -> Tensor:
    return 2 / math.sqrt(math.pi) * exp(-(x * x))


where: Primitive = _exact(
    "where", np.where, None, lambda g, y, c, a, b: where(c, g, 0.0), lambda g, y, c, a, b: where(c, 0.0, g)
)
# a where the share is 1, b where it is 0, and their mean where it is a half.
mix: Primitive = _exact("mix", _mix, None, lambda g, y, s, a, b: mix(s, g, 0.0), lambda g, y, s, a, b: mix(s, 0.0, g))
neg = _exact("neg", np.negative, lambda g, y, x: -g)
to_float = _exact("to_float", lambda x: x.astype(np.float64, copy=False), lambda g, y, x: g)

add = _arithmetic("add", np.add, lambda g, y, a, b: g, lambda g, y, a, b: g, size=_both_operands)
sub = _arithmetic("sub", np.subtract, lambda g, y, a, b: g, lambda g, y, a, b: -g, size=_both_operands)
mul = _arithmetic("mul", by_rows(np.multiply), lambda g, y, a, b: g * b, lambda g, y, a, b: g * a)
div = _arithmetic("div", np.true_divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -g * (y / b))
power: Primitive = _arithmetic("pow", np.power, _power_by_base, _power_by_exponent)
sqrt = _arithmetic("sqrt", np.sqrt, lambda g, y, x: g / (2 * y))
hypot: Primitive = _arithmetic("hypot", np.hypot, lambda g, y, a, b: g * (a / y), lambda g, y, a, b: g * (b / y))

exp: Primitive = _arithmetic("exp", np.exp, lambda g, y, x: g * y)
expm1 = _arithmetic("expm1", np.expm1, lambda g, y, x: g * coarse(exp(x), 1.0))
log: Primitive = _arithmetic("log", np.log, lambda g, y, x: g / x)
log2 = _arithmetic("log2", np.log2, lambda g, y, x: g / (x * math.log(2)))
log10 = _arithmetic("log10", np.log10, lambda g, y, x: g / (x * math.log(10)))
xlogy = _arithmetic(
    "xlogy", _xlogy, lambda g, y, a, b: g * log(where(equal(a, 0) & (b <= 0), 1, b)), lambda g, y, a, b: g * a / b
)
log1p = _arithmetic("log1p", np.log1p, lambda g, y, x: g / (1 + x))
logaddexp = _arithmetic(
    "logaddexp",
    np.logaddexp,
    lambda g, y, a, b: g * sigmoid(a - b),
    lambda g, y, a, b: g * sigmoid(b - a),
    size=lambda y, a, b: np.abs(y) + np.abs(np.maximum(a, b)),
)

sin: Primitive = _arithmetic("sin", np.sin, lambda g, y, x: g * cos(x))
cos: Primitive = _arithmetic("cos", np.cos, lambda g, y, x: -g * sin(x))
tan = _arithmetic("tan", np.tan, lambda g, y, x: g * (1 + y * y))
asin = _arithmetic("asin", np.arcsin, lambda g, y, x: g / sqrt((1 - x) * (1 + x)))
acos = _arithmetic("acos", np.arccos, lambda g, y, x: -g / sqrt((1 - x) * (1 + x)))
atan = _arithmetic("atan", np.arctan, lambda g, y, x: g / (1 + x * x))
atan2 = _arithmetic(
    "atan2",
    np.arctan2,
    lambda g, y, a, b: g * _over_squared_length(b, a),
    lambda g, y, a, b: -g * _over_squared_length(a, b),
)

sinh: Primitive = _arithmetic("sinh", np.sinh, lambda g, y, x: g * cosh(x))
cosh: Primitive = _arithmetic("cosh", np.cosh, lambda g, y, x: g * sinh(x))
tanh: Primitive = _arithmetic("tanh", np.tanh, lambda g, y, x: g * tanh_slope(x))
tanh_slope: Primitive = _arithmetic(
    "tanh_slope", lambda x: np.square(1 / np.cosh(x)), lambda g, y, x: g * (-2 * tanh(x) * y), size=_at_least_one
)
asinh = _arithmetic("asinh", np.arcsinh, lambda g, y, x: g / hypot(x, 1.0))
acosh = _arithmetic("acosh", np.arccosh, lambda g, y, x: g / (sqrt(x - 1) * sqrt(x + 1)))
atanh = _arithmetic("atanh", np.arctanh, lambda g, y, x: g / ((1 - x) * (1 + x)))

sigmoid: Primitive = _arithmetic("sigmoid", _sigmoid, lambda g, y, x: g * coarse(tanh_slope(x / 2) / 4, 1.0))
erf = _arithmetic("erf", _special("erf"), lambda g, y, x: g * _bell(x))
# In the upper tail, honest kernels take the `exp` of a rounded `-x * x`.
erfc = _arithmetic(
    "erfc", _special("erfc"), lambda g, y, x: -g * _bell(x), size=lambda y, x: y * (1 + np.maximum(x, 0) ** 2)
)
normal_cdf = _arithmetic(
    "normal_cdf", _special("ndtr"), lambda g, y, x: g * (exp(-0.5 * x * x) / math.sqrt(math.tau)), size=_at_least_one
)

# coarse(x, size) is x. It tells the rounding bound that honest kernels get x only to within a rounding of `size`.
coarse: Primitive = _arithmetic("coarse", lambda x, size: x, lambda g, y, x, size: g, size=lambda y, x, s: np.abs(s))
