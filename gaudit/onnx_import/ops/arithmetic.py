"""Arithmetic and the elementary functions. Each is the plain formula, with the poles that it has."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from gaudit.engine import Tensor, as_tensor, choices, elementwise
from gaudit.engine.elementwise import where
from gaudit.functions import piecewise
from gaudit.functions.elementwise import pow_, reciprocal
from gaudit.functions.operators import remainder
from gaudit.onnx_import.numbers import step_function
from gaudit.onnx_import.registry import binary, operator, unary
from gaudit.onnx_import.values import Typed
from gaudit.records.errors import Refusal

_truncated_quotient = choices.choice("truncated_quotient", lambda a, b: np.sign(a * np.sign(b)) * (abs(a) // abs(b)))


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add an optional input."""
    return x if bias is None else x + bias


def _folding(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name)
    def apply(*operands: Tensor) -> Tensor:
        return reduce(function, operands)


def _rounding(name: str, ufunc: np.ufunc) -> None:
    step = step_function(f"{ufunc.__name__}_in_type", ufunc)

    @operator(name)
    def apply(x: Typed) -> Tensor:
        return step(x.tensor, dtype=x.dtype)


for _name in (
    *("Neg", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
):
    unary(_name, getattr(elementwise, _name.lower()))
unary("Abs", piecewise.abs_)
unary("Sign", choices.sign)
unary("Reciprocal", reciprocal)
binary("Add", elementwise.add)
binary("Sub", elementwise.sub)
binary("Mul", elementwise.mul)
_folding("Sum", elementwise.add)
_folding("Max", piecewise.maximum)
_folding("Min", piecewise.minimum)
_rounding("Floor", np.floor)
_rounding("Ceil", np.ceil)
_rounding("Round", np.rint)


def _divisor(b: Tensor) -> Tensor:
    if not b.is_float and not b.value.all():
        raise Refusal("it divides integers by zero")
    return b


@operator("Div")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_float else _truncated_quotient(a, _divisor(b))


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The result has the sign of `b`, or with `fmod` that of `a`."""
    if not fmod:
        return remainder(a, _divisor(b))
    if a.is_float:
        return remainder(a, where(choices.equal(a < 0, b < 0), b, -b))
    return a - _truncated_quotient(a, _divisor(b)) * b


@operator("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    stays_whole = not exponent.is_float and (exponent.value >= 0).all()
    return pow_(base if stays_whole else piecewise.as_float(base), exponent)


@operator("Mean")
def mean(*operands: Tensor) -> Tensor:
    return reduce(elementwise.add, operands) / len(operands)


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    bounds = [None if bound is None else bound.reshape(()) for bound in (low, high)]
    return piecewise.clip(x, *bounds)


@operator("Clip")
def clip_to_attributes(x: Tensor, *, min: float = -np.inf, max: float = np.inf) -> Tensor:
    return piecewise.clip(x, as_tensor(min), as_tensor(max))
