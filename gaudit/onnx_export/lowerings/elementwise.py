"""Elementwise functions. Where ONNX lacks one, or onnxruntime lacks it in float64, it is composed of the others."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from gaudit.onnx_export.lowerings.choices import has_sign_bit, is_finite, is_nan
from gaudit.onnx_export.wires import Wire, equal, maximum, minimum, where

_ERFC_CENTRE, _ERFC_DEGREE = 4.0, 22  # The variable (x - 4) / (x + 4) makes a short polynomial fit all x >= 0.
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]  # To 0.5.


def _standard(op_type: str, in_float64: Callable[[Wire], Wire] | None = None) -> Callable[[Wire], Wire]:
    return lambda x: in_float64(x.to("f")) if in_float64 and x.draft.is_double else x.to("f").op(op_type)


sqrt, exp, log, sin, cos = map(_standard, ("Sqrt", "Exp", "Log", "Sin", "Cos"))


def _with_sign_of(x: Wire, magnitude: Wire) -> Wire:
    return where(has_sign_bit(x), -magnitude, magnitude)


def _polynomial(x: Wire, coefficients: Sequence[float]) -> Wire:
    """The constant term comes first."""
    return reduce(lambda total, each: total * x + each, coefficients[-2::-1], x.draft.constant(coefficients[-1]))


def _expm1(x: Wire) -> Wire:
    """Kahan's form, in which the rounding of the exponential cancels."""
    power = exp(x)
    return where(abs(x) < 1, where(equal(power, 1), x, (power - 1) * (x / log(power))), power - 1)


def _log1p(x: Wire) -> Wire:
    total = 1.0 + x
    return where(abs(x) < 1, where(equal(total, 1), x, log(total) * (x / (total - 1))), log(total))


def _hypot(a: Wire, b: Wire) -> Wire:
    a, b = abs(a.to("f")), abs(b.to("f"))
    larger = maximum(a, b)
    ratio = where(equal(a, b), 1.0, minimum(a, b) / larger)
    return larger * sqrt(1 + ratio * ratio)


def _sigmoid(x: Wire) -> Wire:
    """onnxruntime's own is right only to within a rounding of 1, which leaves no digits in the lower tail."""
    small = exp(-abs(x))
    return where(x >= 0, 1.0, small) / (1 + small)


def _tanh_slope(x: Wire) -> Wire:
    small = exp(-2 * abs(x))
    return 4 * small / ((1 + small) * (1 + small))


def _refined_atan(x: Wire) -> Wire:
    """From float32's answer. What is added is the tangent of its error, so the correct digits treble."""
    rough = x.cast("float32").op("Atan").back()
    return where(
        is_finite(x),
        rough + (x * cos(rough) - sin(rough)) / (cos(rough) + x * sin(rough)),
        x.op("Sign") * (math.pi / 2),
    )


_atan = _standard("Atan", _refined_atan)


def _atan2(y: Wire, x: Wire) -> Wire:
    y, x = y.to("f"), x.to("f")
    acute = _atan(where(equal(y, 0), 0.0, where(equal(abs(y), abs(x)), 1.0, abs(y / x))))
    return _with_sign_of(y, where(has_sign_bit(x), math.pi - acute, acute))


def _sinh(x: Wire) -> Wire:
    grown = _expm1(abs(x))
    return _with_sign_of(x, (grown + 1 / (1 + 1 / grown)) / 2)


def _asinh(x: Wire) -> Wire:
    size = abs(x)
    return _with_sign_of(x, _log1p(size + size * (size / (1 + _hypot(size, x.draft.constant(1.0))))))


@cache
def _erfc_coefficients() -> list[float]:
    from scipy.special import erfcx

    def scaled(t: np.ndarray) -> np.ndarray:
        x = _ERFC_CENTRE * (1 + t) / (1 - t)
        return np.asarray(erfcx(x) * (1 + 2 * x))

    fit = np.polynomial.Chebyshev.interpolate(scaled, _ERFC_DEGREE)
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))


def _erfc(x: Wire) -> Wire:
    size = abs(x.to("f"))
    fitted = _polynomial(1 - 2 * _ERFC_CENTRE / (size + _ERFC_CENTRE), _erfc_coefficients())
    tail = fitted / (1 + 2 * size) * exp(-(size * size))
    return where(x < 0, 2 - tail, tail)


def _erf(x: Wire) -> Wire:
    return where(abs(x) < 0.5, x * _polynomial(x * x, _ERF_SERIES), _with_sign_of(x, 1 - _erfc(abs(x))))


def _normal_cdf(x: Wire) -> Wire:
    scaled = x * math.sqrt(0.5)
    return 0.5 * (_erfc(-scaled) if x.draft.is_double else 1 + scaled.op("Erf"))


def _mix(share: Wire, a: Wire, b: Wire) -> Wire:
    return where(
        equal(share, 0),
        b,
        where(equal(share, 0.5) & ~equal(a, b), a * 0.5 + b * 0.5, a) if "f" in (a.kind, b.kind) else a,
    )


LOWERINGS: dict[str, Callable[..., Wire]] = {
    "where": where,
    "mix": _mix,
    "neg": operator.neg,
    "to_float": lambda x: x,
    "leaves_open": lambda x, what: x,
    "coarse": lambda x, size: x,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: a.to("f") / b,
    "pow": operator.pow,
    "sqrt": sqrt,
    "hypot": _hypot,
    "exp": exp,
    "expm1": _expm1,
    "log": log,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p": _log1p,
    "xlogy": lambda x, y: where(equal(x, 0) & ~is_nan(y), 0.0, x * log(y)),
    "logaddexp": lambda a, b: maximum(a, b) + _log1p(exp(where(equal(a, b), 0.0, -abs(a - b)))),
    "sin": sin,
    "cos": cos,
    "tan": _standard("Tan", lambda x: sin(x) / cos(x)),
    "asin": _standard("Asin", lambda x: _atan2(x, sqrt((1 - x) * (1 + x)))),
    "acos": _standard("Acos", lambda x: _atan2(sqrt((1 - x) * (1 + x)), x)),
    "atan": _atan,
    "atan2": _atan2,
    "sinh": _standard("Sinh", _sinh),
    "cosh": _standard("Cosh", lambda x: (exp(x) + exp(-x)) / 2),
    "tanh": _standard("Tanh"),
    "tanh_slope": _tanh_slope,
    "asinh": _standard("Asinh", _asinh),
    "acosh": _standard("Acosh", lambda x: _log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))),
    "atanh": _standard("Atanh", lambda x: (_log1p(x) - _log1p(-x)) / 2),
    "sigmoid": _sigmoid,
    "logit": lambda x: where(abs(x - 0.5) < 0.25, _log1p(2 * x - 1) - _log1p(1 - 2 * x), log(x / (1 - x))),
    "erf": _standard("Erf", _erf),
    "erfc": _erfc,
    "normal_cdf": _normal_cdf,
}
