"""Special functions. Where each derivative is the next of a series, one primitive has the `order` as a setting."""

import math

import numpy as np

from gaudit.engine.elementwise import exp
from gaudit.engine.graph import Primitive, Role, Tensor
from gaudit.records.dtypes import Array

_SINC_SERIES_REACH, _SINC_SERIES_TERMS = 0.5, 14


def _sin_and_cos_of_pi_times(x: Array) -> tuple[Array, Array]:
    """Whole turns are taken off first, which is exact, so that each keeps its digits near its zeros."""
    nearest = np.rint(x)
    rest, sign = x - nearest, 1 - 2 * (nearest % 2)
    return sign * np.sin(np.pi * rest), sign * np.sin(np.pi * (0.5 - np.abs(rest)))


def _lgamma(x: Array) -> Array:
    import scipy.special

    result = np.array(scipy.special.gammaln(x))
    near_a_zero = np.abs(np.abs(x - 1.5) - 0.5) < 0.1  # Only the complex routine has series around 1 and 2.
    result[near_a_zero] = scipy.special.loggamma(x[near_a_zero] + 0j).real
    return np.where(x == -np.inf, np.inf, result)


def _polygamma(x: Array, order: int) -> Array:
    """Below zero it is reflected: `digamma(x) = digamma(1 - x) - pi * cot(pi * x)`, and so for each derivative."""
    import scipy.special

    is_reflected = x < 0
    positive = np.where(is_reflected, 1 - x, x)
    direct: Array = scipy.special.polygamma(order, positive) if order else scipy.special.digamma(positive)
    if not is_reflected.any():
        return direct
    sine, cosine = _sin_and_cos_of_pi_times(x)
    in_cotangents = np.polynomial.Polynomial([0, np.pi])
    for _ in range(order):
        in_cotangents = in_cotangents.deriv() * np.polynomial.Polynomial([-np.pi, 0, -np.pi])
    reflected = (-1) ** order * direct - in_cotangents(cosine / sine)
    return np.where(is_reflected, np.where(sine == 0, np.inf if order % 2 else np.nan, reflected), direct)


def _polygamma_size(y: Array, x: Array, order: int) -> Array:
    """Digamma's terms cancel near its zero. Below 0, honest kernels round `pi * x`."""
    size: Array = np.abs(y) + (order == 0) + np.abs(np.where(x < 0, x * _polygamma(x, order + 1), 0.0))
    return size


def _erfinv(x: Array) -> Array:
    import scipy.special

    return np.asarray(scipy.special.erfinv(x))


def _logit(x: Array) -> Array:
    result: Array = np.where(np.abs(x - 0.5) < 0.25, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))
    return result


def _sinc(x: Array, order: int) -> Array:
    """Differentiating `x * sinc(x) = sin(pi * x) / pi` gives each order from the last. Near 0 that cancels."""
    sine, cosine = _sin_and_cos_of_pi_times(x)
    far = np.zeros(x.shape)
    for each in range(order + 1):
        far = (np.pi ** (each - 1) * (sine, cosine, -sine, -cosine)[each % 4] - each * far) / x
    series = np.zeros(2 * _SINC_SERIES_TERMS)
    series[::2] = [(-(np.pi**2)) ** n / math.factorial(2 * n + 1) for n in range(_SINC_SERIES_TERMS)]
    return np.where(np.abs(x) < _SINC_SERIES_REACH, np.polynomial.Polynomial(series).deriv(order)(x), far)


def _bessel_i(x: Array, order: int) -> Array:
    import scipy.special

    if order > 1:
        return np.asarray(scipy.special.iv(order, x))
    half = np.exp(np.abs(x) / 2)  # The whole would overflow a little before the result does.
    return np.asarray((scipy.special.i1e if order else scipy.special.i0e)(x) * half * half)


def _bessel_i_rule(g: Tensor, y: Tensor, x: Tensor, order: int) -> Tensor:
    above = bessel_i(x, order=order + 1)
    return g * (above / 2 + bessel_i(x, order=order - 1) / 2 if order else above)


lgamma = Primitive(
    "lgamma",
    Role.ROUNDS,
    _lgamma,
    [lambda g, y, x: g * polygamma(x, order=0)],
    elementwise=True,
    size=lambda y, x: np.abs(y) + 1,  # Its terms cancel near its zeros.
)
polygamma: Primitive = Primitive(
    "polygamma",
    Role.ROUNDS,
    _polygamma,
    [lambda g, y, x, order: g * polygamma(x, order=order + 1)],
    elementwise=True,
    size=_polygamma_size,
)
erfinv = Primitive(
    "erfinv", Role.ROUNDS, _erfinv, [lambda g, y, x: g * (math.sqrt(math.pi) / 2 * exp(y * y))], elementwise=True
)
logit = Primitive(
    "logit",
    Role.ROUNDS,
    _logit,
    [lambda g, y, x: g / (x * (1 - x))],
    elementwise=True,
    size=lambda y, x: np.abs(y) + 1,  # Honest kernels take the logarithm of a rounded quotient.
)
sinc: Primitive = Primitive(
    "sinc",
    Role.ROUNDS,
    _sinc,
    [lambda g, y, x, order: g * sinc(x, order=order + 1)],
    elementwise=True,
    size=lambda y, x, order: np.full_like(y, np.pi**order),  # Honest kernels round `pi * x`.
)
# The modified Bessel function of the first kind.
bessel_i: Primitive = Primitive("bessel_i", Role.ROUNDS, _bessel_i, [_bessel_i_rule], elementwise=True)
